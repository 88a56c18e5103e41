//! The rows that the clients write, and what each client expects to find.

use std::{collections::BTreeMap, rc::Rc};

use ampdb_engine::new_table_id;
use ampdb_rows::{Column, ColumnBuilder, DataType, Partitioning, Rounding, Row, Table, TableName, Value};
use arrow::array::RecordBatch;

pub const CLIENTS: u32 = 3;
/// The tables that all clients write to, one of each kind.
pub const SHARED: [&str; 4] = ["unique", "multiset", "set", "heap"];
/// Columns after these come and go.
pub const FIXED_COLUMNS: usize = 5;
/// The kind of catalog entry that the clients write.
pub const NOTE: &str = "note";

/// All that tells one row from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub key: u32,
    pub owner: u32,
    pub value: u32,
}

/// One client's rows of one table: for each key, its values in order.
pub type Rows = BTreeMap<u32, Vec<u32>>;

/// What one client has in the database. No other client changes it, so its history is a plain list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub tables: BTreeMap<String, Rc<Rows>>,
    pub note: Option<String>,
}

#[derive(Default)]
pub struct Ledger {
    /// The acknowledged states since the last start.
    pub history: Vec<State>,
    /// What a commit that is under way would make.
    pub in_doubt: Option<State>,
    /// Of the next transaction. It stays until that has an answer, so a crash brings an identical retry.
    pub seed: u64,
    /// The lowest identity number that the client could still be given.
    pub next_number: u64,
}

impl Ledger {
    pub fn current(&self) -> &State {
        self.history.last().expect("it starts with one")
    }

    /// The states that the client may have had since entry `from` of its history.
    pub fn since(&self, from: usize) -> impl Iterator<Item = &State> {
        self.history[from..].iter().chain(&self.in_doubt)
    }
}

pub fn name(table: &str) -> TableName {
    TableName::new("dbc", table)
}

/// The table that only one client uses, and so may empty and drop.
pub fn private(client: u32) -> String {
    format!("private{client}")
}

/// `kind` is a place in `SHARED`.
pub fn define(table: &str, kind: usize) -> Table {
    let types = [DataType::BigInt, DataType::Integer, DataType::Integer, DataType::Integer, DataType::Text];
    let columns = (1..).zip(types).map(|(id, data_type)| Column::new(id, &*format!("c{id}"), data_type));
    Table {
        primary_index: if kind == 3 { Vec::new() } else { vec![0] },
        unique: kind == 0,
        set: kind == 2,
        // By the key's number.
        partitioning: (kind < 2 && table != SHARED[0])
            .then(|| Partitioning { column: 2, starts: (1..40).map(|part| part * 3).collect() }),
        ..Table::new(new_table_id(), name(table), columns.collect())
    }
}

/// The stored form of a key. Low keys come in eights that share a row hash, and in pairs among those
/// that the key index cannot tell apart. This undoes the hash of an integer.
pub fn primary_index(key: u32) -> Value<'static> {
    let (group, member) = (u64::from(key / 8), u64::from(key % 8));
    if group >= 12 {
        return Value::Int(key.into());
    }
    let mut bits = (group * 0x1555_5555) << 32 | member << 16 | (member % 4);
    bits = (bits ^ bits >> 31 ^ bits >> 62).wrapping_mul(0x3196_42B2_D24D_8EC3);
    bits = (bits ^ bits >> 27 ^ bits >> 54).wrapping_mul(0x96DE_1B17_3F11_9089);
    Value::Int(((bits ^ bits >> 30 ^ bits >> 60) as i64).into())
}

impl Item {
    pub fn row(self, table: &Table) -> Row {
        // Some rows are long, so that log writes span sectors.
        let length = if self.value % 97 == 96 { 3000 } else { self.value as usize % 20 };
        let text = [b'a' + (self.value % 26) as u8].repeat(length);
        let text = if self.value.is_multiple_of(7) { Value::Null } else { Value::Bytes(&text) };
        let numbers = [self.key, self.owner, self.value].map(|number| Value::Int(number.into()));
        let added = table.columns[FIXED_COLUMNS..].iter().map(Column::fill_value);
        [primary_index(self.key)].into_iter().chain(numbers).chain([text]).chain(added).collect()
    }

    /// # Panics
    /// If no client could have written the row.
    pub fn of(row: &Row, table: &Table) -> Self {
        let [key, owner, value] = [1, 2, 3].map(|position| match row.get(position) {
            Value::Int(number) => number as u32,
            _ => panic!("{} has the row {row:?}", table.name),
        });
        let item = Self { key, owner, value };
        assert_eq!(*row, item.row(table), "in {}", table.name);
        item
    }
}

pub fn batch(items: &[Item], table: &Table) -> RecordBatch {
    let mut builders: Vec<_> =
        table.columns.iter().map(|column| ColumnBuilder::new(column.data_type, items.len())).collect();
    for item in items {
        builders.iter_mut().zip(item.row(table).values()).for_each(|(builder, value)| builder.push(value));
    }
    let arrays: Vec<_> = builders.iter_mut().map(ColumnBuilder::finish).collect();
    table.conform(&arrays, Rounding::Refuse).expect("the values fit")
}

pub fn rows_of(owner: u32, items: impl IntoIterator<Item = Item>) -> Rows {
    let mut rows = Rows::new();
    for item in items.into_iter().filter(|item| item.owner == owner) {
        rows.entry(item.key).or_default().push(item.value);
    }
    rows.values_mut().for_each(|values| values.sort_unstable());
    rows
}

/// Adds a row, unless its key is taken. With `replace` it takes the other row's place. True if it was new.
pub fn insert(rows: &mut Rows, table: &Table, item: Item, replace: bool) -> bool {
    let values = rows.entry(item.key).or_default();
    let taken = table.unique && !values.is_empty() || table.set && values.contains(&item.value);
    if !taken {
        values.insert(values.partition_point(|&value| value < item.value), item.value);
    } else if replace && table.unique {
        values[0] = item.value;
    }
    !taken
}

/// Deletes a key's rows, or adds one to their values. Gives their number.
pub fn change(rows: &mut Rows, key: u32, delete: bool) -> u64 {
    let values = rows.remove(&key).unwrap_or_default();
    if !delete && !values.is_empty() {
        rows.insert(key, values.iter().map(|value| value + 1).collect());
    }
    values.len() as u64
}

#[test]
fn low_keys_share_their_hashes() {
    let hash = |key| ampdb_rows::hash::of_values([(primary_index(key), DataType::BigInt)]).0;
    assert_eq!([8, 15, 16].map(hash), [0x1555_5555, 0x1555_5555, 0x2AAA_AAAA]);
}
