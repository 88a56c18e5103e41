//! Which tables have a key index in memory. One is built at a table's first write after a start.

use std::{cell::RefCell, rc::Rc};

use ampdb_locks::TxnId;
use ampdb_rows::{Result, Table, TableId};
use ampdb_storage::TableStore;
use futures::lock::Mutex;

use super::Keys;
use crate::{
    Catalog,
    amp::{Amp, Map},
};

#[derive(Default)]
pub(crate) struct KeySlots(RefCell<Map<TableId, Slot>>);

#[derive(Default)]
struct Slot {
    /// With the last version of the table that it was seen to suit.
    keys: Option<(Rc<Keys>, u32)>,
    building: Rc<Mutex<()>>,
}

impl KeySlots {
    fn get(&self, table: &Table) -> Option<Rc<Keys>> {
        let mut slots = self.0.borrow_mut();
        let (keys, version) = slots.get_mut(&table.id)?.keys.as_mut()?;
        (*version == table.version || keys.suits(table)).then(|| {
            *version = table.version;
            keys.clone()
        })
    }

    /// False if another index has taken its place, after a change to the table's keys.
    pub(crate) fn is_current(&self, keys: &Rc<Keys>) -> bool {
        self.0
            .borrow()
            .get(&keys.table)
            .and_then(|slot| slot.keys.as_ref())
            .is_some_and(|current| Rc::ptr_eq(&current.0, keys))
    }

    /// After a commit of rows that only `keys` knows of: any other index for the table lacks them.
    pub(crate) fn check_current(&self, keys: &Rc<Keys>) {
        if !self.is_current(keys) {
            self.0.borrow_mut().get_mut(&keys.table).map(|slot| slot.keys.take());
        }
    }

    /// Drops an index that nobody is using, if most of the keys that it remembers are gone.
    pub(crate) fn drop_if_stale(&self, table: &TableStore) {
        const SLACK: u64 = 64 << 10;
        let mut slots = self.0.borrow_mut();
        let Some(slot) = slots.get_mut(&table.id) else { return };
        let is_stale = |keys: &Rc<Keys>| {
            table.is_empty() || keys.entries() > SLACK && keys.entries() > 2 * table.rows() + SLACK
        };
        slot.keys.take_if(|(keys, _)| Rc::strong_count(keys) == 1 && is_stale(keys));
        if slot.keys.is_none() && Rc::strong_count(&slot.building) == 1 {
            slots.remove(&table.id);
        }
    }

    /// Drops the unused indexes of tables that no longer exist.
    pub(crate) fn retain(&self, catalog: &Catalog) {
        let in_use = |slot: &Slot| slot.keys.as_ref().is_none_or(|(keys, _)| Rc::strong_count(keys) > 1);
        self.0.borrow_mut().retain(|&id, slot| catalog.table_by_id(id).is_some() || in_use(slot));
    }
}

impl Amp {
    /// The table's key index. Whoever has added keys to it holds it until its rows are committed or gone.
    pub(crate) async fn keys_of(&self, table: &Table, txn: TxnId) -> Result<Rc<Keys>> {
        match self.keys.get(table) {
            Some(keys) => Ok(keys),
            None => Box::pin(self.build_keys(table, txn)).await,
        }
    }

    async fn build_keys(&self, table: &Table, txn: TxnId) -> Result<Rc<Keys>> {
        let building = self.keys.0.borrow_mut().entry(table.id).or_default().building.clone();
        let _turn = building.lock().await;
        if let Some(keys) = self.keys.get(table) {
            return Ok(keys);
        }
        // Nobody may add keys to an index that this one is about to replace.
        self.keys.0.borrow_mut().entry(table.id).or_default().keys = None;
        let mut view = self.store.table(table.id).view();
        view.runs
            .extend(self.existing_draft(txn, table.id).into_iter().flat_map(|draft| draft.own_view().runs));
        let (definition, first_hash, memory) =
            (table.clone(), self.first_hashes[self.number], self.system.memory.nothing());
        let build = async move { Keys::build(&definition, &view, first_hash, memory).await };
        let keys = Rc::new(ampdb_bynet::at_priority(ampdb_bynet::Priority::Query, build).await?);
        self.keys.0.borrow_mut().entry(table.id).or_default().keys = Some((keys.clone(), table.version));
        Ok(keys)
    }
}
