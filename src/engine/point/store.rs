//! Stores single rows in a transaction's draft, with their keys checked. The caller holds the lock.

use std::{rc::Rc, sync::Arc};

use ampdb_locks::TxnId;
use ampdb_rows::{Code, Error, Result, Row, RowHash, RowId, Table};
use ampdb_storage::{Draft, Found, Lookup};
use smallvec::SmallVec;

use crate::{
    Conflict,
    amp::Amp,
    keys::{Key, Keys, Ruling, pick, same_values},
};

pub(crate) struct Writer<'a> {
    amp: &'a Amp,
    txn: TxnId,
    table: &'a Arc<Table>,
    pub draft: Draft,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(amp: &'a Amp, txn: TxnId, table: &'a Arc<Table>) -> Self {
        Self { amp, txn, table, draft: amp.draft(txn, table.id) }
    }

    async fn keys(&self) -> Result<Rc<Keys>> {
        let keys = self.amp.keys_of(self.table, self.txn).await?;
        self.amp.with_work(self.txn, |work| work.rely_on(&keys, None));
        keys.make_room(1).map(|()| keys)
    }

    fn offer_secondary(&self, keys: &Keys, hash: RowHash, row: &Row) -> bool {
        Key::any_secondary(self.table)
            && keys.offer_secondary(|key| vec![(hash, key.fingerprint(self.table, row))])
    }

    /// The stored rows that share a key with `row` and, under a unique primary index, its synonyms.
    async fn neighbours(&self, keys: &Keys, hash: RowHash, row: &Row) -> Result<SmallVec<Found, 1>> {
        let wanted =
            |stored: &Row| self.table.unique || keys.keys.iter().any(|key| key.same(self.table, stored, row));
        let lookup = Lookup { table: self.table, hash, columns: None, wanted: &wanted, most: usize::MAX };
        Ok(self.draft.table.find(Some(&self.draft), &lookup).await?)
    }

    /// Those of `neighbours` that share a key with `row`, each with that key, in the order of the keys.
    fn rivals<'b>(&self, keys: &'b Keys, neighbours: &'b [Found], row: &Row) -> Vec<(&'b Key, &'b Found)> {
        let pairs = keys.keys.iter().flat_map(|key| neighbours.iter().map(move |found| (key, found)));
        pairs.filter(|(key, found)| key.same(self.table, &found.row, row)).collect()
    }

    /// False if the row was skipped.
    pub(crate) async fn insert(&self, row: Row, fingerprint: u64, conflict: &Conflict) -> Result<bool> {
        let (keys, hash, mut id) = (self.keys().await?, RowHash::of_fingerprint(fingerprint), [fingerprint]);
        if (self.table.unique && keys.number(&mut id)?) | self.offer_secondary(&keys, hash, &row) {
            let mut neighbours = Box::pin(self.neighbours(&keys, hash, &row)).await?;
            let rivals = self.rivals(&keys, &neighbours, &row);
            if let Some(&(key, first)) = rivals.first() {
                match conflict.rule(self.table, key, &first.row, &row)? {
                    Ruling::Skip => return Ok(false),
                    Ruling::Update(new) => {
                        self.draft.delete(first.id, first.place);
                        return Box::pin(self.update(first.id, &first.row, new)).await.map(|()| true);
                    }
                    Ruling::Replace => {
                        let gone: std::collections::BTreeMap<_, _> =
                            rivals.iter().map(|(_, rival)| (rival.id, rival.place)).collect();
                        gone.iter().for_each(|(&id, &place)| _ = self.draft.delete(id, place));
                        neighbours.retain(|found| !gone.contains_key(&found.id));
                    }
                }
            }
            let taken = |id: RowId| neighbours.iter().any(|found| found.id == id);
            if self.table.unique && taken(RowId(id[0])) {
                id = [keys.number_apart(fingerprint, taken).0];
            }
        }
        if !self.table.unique {
            keys.number(&mut id)?;
            self.amp.with_work(self.txn, |work| work.rely_on(&keys, keys.counts().then_some(RowId(id[0]))));
        }
        self.draft.insert(self.table, RowId(id[0]), row);
        Ok(true)
    }

    /// Stores the new form of a row that was just deleted.
    pub(crate) async fn update(&self, id: RowId, old: &Row, new: Row) -> Result<()> {
        let index = &self.table.primary_index;
        if !same_values(self.table, index, pick(old, index), pick(&new, index)) {
            return Err(Error::new(Code::Unsupported, "this update cannot change the primary index"));
        }
        if Key::any_secondary(self.table) {
            let keys = self.keys().await?;
            if self.offer_secondary(&keys, id.hash(), &new) {
                let neighbours = self.neighbours(&keys, id.hash(), &new).await?;
                if let Some((key, rival)) = self.rivals(&keys, &neighbours, &new).first() {
                    Conflict::Error.rule(self.table, key, &rival.row, &new)?;
                }
            }
        }
        self.draft.insert(self.table, id, new);
        Ok(())
    }

    /// Keeps the draft small enough for a log record.
    pub(crate) async fn finish(&self) -> Result<()> {
        Ok(self.draft.spill(self.table).await?)
    }
}
