//! The statements that change the database, each done to the engine and to the model.

use std::sync::Arc;

use ampdb_engine::{Action, Conflict, Edit, LoadCounts, Point, Severity, Verdict};
use ampdb_rows::{Code, Column, DataType, Error, Result, Row, Table, Value};
use rand::RngExt;

use crate::{
    client::{Client, read},
    model::{self, CLIENTS, FIXED_COLUMNS, Item, NOTE},
};

/// Every client tries for these keys, and whoever commits first has one.
fn is_contested(key: u32) -> bool {
    key % (CLIENTS + 1) == CLIENTS
}

/// What the model says of a statement's new rows.
#[derive(Default)]
struct Forecast {
    new: u64,
    must_fail: bool,
    may_fail: bool,
}

impl Forecast {
    fn judge<T>(&self, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => assert!(!self.must_fail, "a duplicate was let in"),
            Err(error) if matches!(error.code(), Code::DuplicateKey | Code::DuplicateRow) => {
                assert!(self.must_fail || self.may_fail, "a new row was refused: {error}");
            }
            Err(_) => {}
        }
        outcome
    }
}

impl Client {
    fn key(&mut self, contested: bool) -> u32 {
        let place = if contested && self.random.random_bool(0.2) { CLIENTS } else { self.number };
        self.random.random_range(0..self.keys) * (CLIENTS + 1) + place
    }

    fn conflict(&mut self) -> Conflict {
        match self.random.random_range(0..5) {
            0 => Conflict::Skip,
            1 => Conflict::Replace,
            2 => Conflict::Update(Arc::new(|_, new| Ok(Some(new.clone())))),
            _ => Conflict::Error,
        }
    }

    /// Makes up a row and gives it to the model. It seldom gives one that would fail the statement.
    fn new_item(&mut self, table: &Table, conflict: &Conflict, forecast: &mut Forecast) -> Option<Item> {
        let strict = matches!(conflict, Conflict::Error);
        let value = if self.random.random_bool(0.2) { 0 } else { self.random.random_range(0..1000) };
        let item = Item { key: self.key(strict), owner: self.number, value };
        let replace = matches!(conflict, Conflict::Replace | Conflict::Update(_));
        let new = model::insert(self.rows(table), table, item, replace);
        if strict && !new && self.random.random_bool(0.97) {
            return None;
        }
        forecast.new += u64::from(new);
        forecast.must_fail |= strict && !new;
        forecast.may_fail |= table.unique && is_contested(item.key);
        Some(item)
    }

    /// A few inserts, changes and lookups by key, in one trip.
    pub async fn points(&mut self, table: &Arc<Table>, commit: bool) -> Result<()> {
        let (mut points, mut expected, mut forecast) = (Vec::new(), Vec::new(), Forecast::default());
        for _ in 0..[1, 1, 2, 6][self.random.random_range(0..4)] {
            if let Some((action, values)) = self.action(table, &mut forecast) {
                points.push(Point { table: table.clone(), action });
                expected.push(values);
            }
        }
        if points.is_empty() {
            return Ok(());
        }
        if commit {
            self.expect_commit();
        }
        let wait = self.wait();
        let outcome = self.txn.points(points, wait, commit).await.map_err(|failure| failure.error);
        for (result, expected) in forecast.judge(outcome)?.iter().zip(expected) {
            let found = model::rows_of(self.number, result.rows.iter().map(|row| Item::of(row, table)));
            assert_eq!(
                found.into_values().next().unwrap_or_default(),
                expected,
                "a lookup in {}",
                table.name
            );
        }
        Ok(())
    }

    /// With the values that it should find.
    fn action(&mut self, table: &Arc<Table>, forecast: &mut Forecast) -> Option<(Action, Vec<u32>)> {
        let (choice, number) = (self.random.random_range(0..6), self.key(true));
        let key = Row::from_iter([model::primary_index(number)]);
        if choice < 3 || table.primary_index.is_empty() {
            let conflict = self.conflict();
            let row = self.new_item(table, &conflict, forecast)?.row(table);
            return Some((Action::Insert { row, conflict }, Vec::new()));
        }
        if choice == 3 {
            let select =
                Action::Select { key, columns: (0..table.columns.len()).collect(), severity: Severity::Read };
            return Some((select, self.rows(table).get(&number).cloned().unwrap_or_default()));
        }
        let (delete, owner, definition) = (choice == 4, self.number, table.clone());
        model::change(self.rows(table), number, delete);
        let rewrite = Arc::new(move |row: &Row| {
            Ok(match Item::of(row, &definition) {
                item if item.owner != owner => Verdict::Keep,
                _ if delete => Verdict::Delete,
                item => Verdict::Replace(Item { value: item.value + 1, ..item }.row(&definition)),
            })
        });
        Some((Action::Change { key, rewrite }, Vec::new()))
    }

    /// Stages rows, and only then locks the table.
    pub async fn load(&mut self, table: &Arc<Table>) -> Result<()> {
        let (conflict, mut forecast) = (self.conflict(), Forecast::default());
        let count = self.random.random_range(0..self.keys);
        let items: Vec<_> =
            (0..count).filter_map(|_| self.new_item(table, &conflict, &mut forecast)).collect();
        let load = self.txn.load(table, conflict);
        let mut writer = load.writer();
        for items in items.chunks(self.random.random_range(self.keys / 8..self.keys) as usize) {
            writer.insert(model::batch(items, table)).await?;
        }
        writer.finish().await?;
        self.txn.stage(&load).await?;
        self.lock(&[table.name.table.as_str()], Severity::Write).await?;
        let counts = forecast.judge(self.txn.admit(load).await)?;
        let others = items.len() as u64 - forecast.new;
        assert_eq!((counts.inserted, counts.skipped + counts.replaced), (forecast.new, others));
        Ok(())
    }

    /// Deletes or updates some of its rows, found by a scan.
    pub async fn change_in_bulk(&mut self, table: &Arc<Table>) -> Result<()> {
        self.lock(&[table.name.table.as_str()], Severity::Write).await?;
        if !self.txn.catalog().is_current(table) {
            return Err(Error::new(Code::Stale, "the table was altered"));
        }
        let (delete, step) = (self.random.random_bool(0.7), self.random.random_range(1..4));
        let (owner, chosen) = (self.number, move |key: u32| (key / (CLIENTS + 1)).is_multiple_of(step));
        let snapshot = self.txn.pin(std::slice::from_ref(table), None, false).await;
        let load = self.txn.load(table, Conflict::Error);
        let (mut writer, mut found) = (load.writer(), read(&snapshot, table).await?);
        let own = model::rows_of(owner, found.iter().map(|row| row.1));
        assert_eq!(own, *self.rows(table), "in {}", table.name);
        found.retain(|(_, item)| item.owner == owner && chosen(item.key));
        for found in found.chunks(self.keys as usize / 2) {
            let (ids, items): (Vec<_>, Vec<_>) =
                found.iter().map(|&(id, item)| (id, Item { value: item.value + 1, ..item })).unzip();
            match delete {
                true => writer.delete(&ids).await?,
                false => writer.update(&ids, model::batch(&items, table)).await?,
            }
        }
        writer.finish().await?;
        self.txn.stage(&load).await?;
        let LoadCounts { deleted, updated, .. } = self.txn.admit(load).await?;
        let keys = own.into_keys().filter(|&key| chosen(key));
        assert_eq!(
            deleted + updated,
            keys.map(|key| model::change(self.rows(table), key, delete)).sum::<u64>()
        );
        Ok(())
    }

    /// Adds or drops a column, and leaves a note in the catalog.
    pub async fn alter(&mut self, table: &Arc<Table>) -> Result<()> {
        let name = table.name.table.as_str();
        self.lock(&[name], Severity::Exclusive).await?;
        let mut table = Table::clone(&self.table(name));
        if table.columns.len() > FIXED_COLUMNS + self.random.random_range(0..2) {
            table.columns.remove(FIXED_COLUMNS);
        } else {
            let id = table.properties.get("last").map_or(10, |last| last.parse().expect("a number")) + 1;
            table.properties.insert("last".into(), id.to_string());
            let fill = Row::from_iter([Value::Int(id.into())]);
            table.columns.push(Column { fill, ..Column::new(id, &*format!("c{id}"), DataType::Integer) });
        }
        self.txn.edit(Edit::PutTable(table));
        let note = self.random.random::<u32>().to_string();
        self.txn.edit(Edit::Put { kind: NOTE.into(), key: self.number.to_string(), value: note.clone() });
        self.state.note = Some(note);
        Ok(())
    }

    pub async fn create_empty_or_drop(&mut self) -> Result<()> {
        let name = model::private(self.number);
        let (exists, empty) = (self.state.tables.contains_key(&name), self.random.random_bool(0.6));
        self.lock(&[&name], if exists && empty { Severity::Write } else { Severity::Exclusive }).await?;
        match self.state.tables.insert(name.clone(), Default::default()) {
            None => self.txn.edit(Edit::PutTable(model::define(&name, self.random.random_range(0..4)))),
            Some(rows)
                if empty && self.table(&name).partitioning.is_some() && self.random.random_bool(0.7) =>
            {
                let first = self.random.random_range(0..self.keys * 3);
                let (keys, table) = (first..=first + self.keys, self.table(&name));
                let count = self.txn.delete_range(&table, first.into()..=(*keys.end()).into()).await?;
                self.state.tables.insert(name, rows);
                assert_eq!(count, keys.map(|key| model::change(self.rows(&table), key, true)).sum::<u64>());
            }
            Some(rows) if empty => {
                let count = self.txn.truncate(&self.table(&name)).await?;
                assert_eq!(count, rows.values().flatten().count() as u64);
            }
            Some(_) => {
                self.txn.edit(Edit::DropTable(self.table(&name).id));
                self.state.tables.remove(&name);
            }
        }
        Ok(())
    }
}
