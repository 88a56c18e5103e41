//! One client: random transactions, each checked against the model as it goes.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use ampdb_bynet::{Priority, broadcast, here, sleep};
use ampdb_engine::{
    Lock, ScanSpec, Session, Severity, Snapshot, Target, Transaction, Wait, bucket_map, catalog, checkpoint,
    reserve_numbers,
};
use ampdb_rows::{Code, Result, Row, Table};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::model::{self, CLIENTS, Item, Ledger, NOTE, Rows, SHARED, State};

pub type Ledgers = Rc<[RefCell<Ledger>]>;

/// One transaction under way.
pub struct Client {
    pub number: u32,
    pub ledgers: Ledgers,
    /// How many keys each client has.
    pub keys: u32,
    pub random: SmallRng,
    pub txn: Transaction,
    /// With the transaction's changes.
    pub state: State,
}

/// Runs transactions, and gives the codes of those that failed for any reason but another client.
pub async fn work(number: u32, ledgers: Ledgers, keys: u32, transactions: usize) -> Vec<Code> {
    let (session, ledger) = (Session::open("dbc", "simulation"), &ledgers[number as usize]);
    let mut failures = Vec::new();
    for _ in 0..transactions {
        let (random, state) =
            (SmallRng::seed_from_u64(ledger.borrow().seed), ledger.borrow().current().clone());
        let txn = Transaction::begin(&session);
        let mut client = Client { number, ledgers: ledgers.clone(), keys, random, txn, state };
        let outcome = client.transaction().await;
        let ledger = &mut *ledger.borrow_mut();
        ledger.seed += 1;
        ledger.history.extend(ledger.in_doubt.take().filter(|_| outcome.is_ok()));
        match outcome.map_err(|error| (error.code(), error)) {
            Ok(()) | Err((Code::Deadlock | Code::LockTimeout | Code::LockRefused, _)) => {}
            Err((Code::Stale | Code::ConcurrentChange | Code::DuplicateKey | Code::DuplicateRow, _)) => {}
            Err((code @ (Code::Io | Code::DiskFull), _)) => failures.push(code),
            Err((_, error)) => panic!("client {number} got: {error}"),
        }
    }
    failures
}

impl Client {
    async fn transaction(&mut self) -> Result<()> {
        match self.random.random_range(0..40) {
            // Long enough for tables to come to rest, which makes merging eager.
            0 => sleep(Duration::from_millis(1200)).await,
            1 => checkpoint().await?,
            2 => self.take_numbers().await?,
            3..20 => {
                let table = self.any_table();
                return self.points(&table, true).await;
            }
            _ => {}
        }
        let mut saved = None;
        for _ in 0..[1, 1, 2, 5][self.random.random_range(0..4)] {
            if self.random.random_bool(0.1) {
                saved = Some((self.txn.savepoint(), self.state.clone()));
                let inner = self.txn.savepoint();
                self.txn.release(&inner);
            }
            let outcome = self.statement().await;
            let is_duplicate = outcome.as_ref().is_err_and(|error| error.code() == Code::DuplicateKey);
            match &saved {
                Some((savepoint, state))
                    if is_duplicate || outcome.is_ok() && self.random.random_bool(0.3) =>
                {
                    self.txn.rollback_to(savepoint);
                    self.state = state.clone();
                }
                _ => outcome?,
            }
        }
        if self.random.random_bool(0.1) {
            return Ok(());
        }
        self.expect_commit();
        self.txn.commit().await
    }

    async fn statement(&mut self) -> Result<()> {
        let table = self.any_table();
        match self.random.random_range(0..20) {
            0..5 => self.points(&table, false).await,
            5..11 => self.load(&table).await,
            11..15 => self.change_in_bulk(&table).await,
            15..17 => self.scan().await,
            17 => self.alter(&table).await,
            _ => self.create_empty_or_drop().await,
        }
    }

    pub fn expect_commit(&self) {
        self.ledgers[self.number as usize].borrow_mut().in_doubt = Some(self.state.clone());
    }

    fn any_table(&mut self) -> Arc<Table> {
        let name = self.state.tables.keys().nth(self.random.random_range(0..self.state.tables.len()));
        self.table(name.expect("it is within the count"))
    }

    pub fn table(&self, name: &str) -> Arc<Table> {
        self.txn.catalog().table(&model::name(name)).expect("the model has this table").clone()
    }

    pub fn rows(&mut self, table: &Table) -> &mut Rows {
        Rc::make_mut(self.state.tables.get_mut(table.name.table.as_str()).expect("the model has this table"))
    }

    pub fn wait(&mut self) -> Wait {
        let timeout = self.random.random_bool(0.03).then_some(Duration::from_millis(1));
        Wait { nowait: self.random.random_bool(0.02), timeout }
    }

    /// Locks tables, or now and then their whole database.
    pub async fn lock(&mut self, tables: &[&str], severity: Severity) -> Result<()> {
        let targets = match self.random.random_bool(0.1) {
            true => vec![Target::Database("dbc".into())],
            false => tables.iter().map(|table| Target::Table(model::name(table))).collect(),
        };
        let wait = self.wait();
        self.txn.lock(targets.into_iter().map(|target| Lock { target, severity }).collect(), wait).await
    }

    async fn take_numbers(&mut self) -> Result<()> {
        let least = self.ledgers.iter().map(|ledger| ledger.borrow().next_number).max();
        let first = reserve_numbers(&self.table(SHARED[0]), 10).await?;
        assert!(Some(first) >= least, "the number {first} was given before");
        self.ledgers[self.number as usize].borrow_mut().next_number = first + 10;
        Ok(())
    }

    /// Sees its own changes, and of every other client one whole state that is not out of date.
    async fn scan(&mut self) -> Result<()> {
        let starts: Vec<_> = self.ledgers.iter().map(|ledger| ledger.borrow().history.len() - 1).collect();
        let access = self.random.random_bool(0.5);
        self.lock(&SHARED, if access { Severity::Access } else { Severity::Read }).await?;
        let tables = SHARED.map(|name| self.table(name));
        let snapshot = self.txn.pin(&tables, None, access).await;
        for (owner, found) in (0..).zip(read_states(&snapshot, &tables).await?) {
            let agrees = |state: &State| SHARED.iter().all(|&name| state.tables[name] == found.tables[name]);
            let ledger = self.ledgers[owner as usize].borrow();
            let known = match owner == self.number {
                true => agrees(&self.state),
                false => ledger.since(starts[owner as usize]).any(agrees),
            };
            assert!(known, "client {} saw a state that client {owner} never had", self.number);
        }
        Ok(())
    }
}

/// A table's Row IDs and rows, which must be on their own AMPs and keep their keys.
pub async fn read(snapshot: &Snapshot, table: &Arc<Table>) -> Result<Vec<(u64, Item)>> {
    let (snapshot, shared) = (snapshot.clone(), table.clone());
    let read_here = async move || {
        let (table, buckets, mut found) = (&shared, bucket_map(), Vec::new());
        let columns = (0..table.columns.len()).collect();
        let mut scan = snapshot.scan(table, ScanSpec { columns, row_ids: true, ..ScanSpec::default() });
        while let Some(page) = scan.next().await? {
            for number in (0..page.rows()).filter(|&number| page.is_live(number)) {
                let row: Row =
                    (0..table.columns.len()).map(|index| page.column(index).value(number)).collect();
                assert_eq!(buckets.amp_of(page.row_id(number).hash()), here());
                found.push((page.row_id(number).0, Item::of(&row, table)));
            }
        }
        Ok(found)
    };
    let mut found =
        broadcast(Priority::Query, read_here).await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    found.sort_unstable_by_key(|row| row.1);
    let repeats_key = found.windows(2).find(|pair| table.unique && pair[0].1.key == pair[1].1.key);
    assert_eq!(repeats_key, None, "{} has a key twice", table.name);
    found.sort_unstable();
    assert_eq!(
        found.windows(2).find(|pair| pair[0].0 == pair[1].0),
        None,
        "{} has a Row ID twice",
        table.name
    );
    Ok(found)
}

async fn read_states(snapshot: &Snapshot, tables: &[Arc<Table>]) -> Result<Vec<State>> {
    let mut states = vec![State::default(); CLIENTS as usize];
    for table in tables {
        let (name, found) = (table.name.table.as_str(), read(snapshot, table).await?);
        for (owner, state) in (0..).zip(&mut states) {
            if SHARED.contains(&name) || name == model::private(owner) {
                state.tables.insert(name.into(), model::rows_of(owner, found.iter().map(|row| row.1)).into());
            }
        }
    }
    Ok(states)
}

/// Every client's state, while none of them is at work.
pub async fn read_everything() -> Result<Vec<State>> {
    let (session, catalog) = (Session::open("dbc", "simulation"), catalog());
    let tables: Vec<_> = catalog.tables().cloned().collect();
    let snapshot = Transaction::begin(&session).pin(&tables, None, true).await;
    let mut states = read_states(&snapshot, &tables).await?;
    for (owner, state) in states.iter_mut().enumerate() {
        state.note = catalog.entry(NOTE, &owner.to_string()).map(String::from);
    }
    Ok(states)
}
