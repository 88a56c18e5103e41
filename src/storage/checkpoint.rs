//! Writes the manifest, so that the log before it and the runs merged away can go.

use std::{cell::Cell, rc::Rc, time::Duration};

use ampdb_bynet::{Priority, sleep, spawn};
use futures::lock::Mutex;
use rkyv::{rancor, util::AlignedVec};

use crate::{
    Edit, FileError, Signal, Store, Volume,
    record::{Changes, Manifest},
    sealed,
    store::Contents,
};

pub(crate) const MANIFEST: &str = "manifest";
/// The least time between checkpoints that only free files, or that follow a failure.
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Checkpoints {
    pub(crate) wake: Signal,
    turn: Mutex<()>,
    draining: Cell<bool>,
    /// The generation that the durable manifest starts from.
    generation: Cell<u64>,
    pub(crate) done: Cell<u64>,
}

impl Checkpoints {
    pub(crate) fn new(generation: u64) -> Self {
        Self {
            wake: Signal::default(),
            turn: Mutex::new(()),
            draining: Cell::new(false),
            generation: Cell::new(generation),
            done: Cell::new(0),
        }
    }
}

/// Fills `manifest` with the contents as they are now.
pub(crate) fn encode_manifest(contents: &Contents, stamp: u64, manifest: Manifest) -> AlignedVec {
    let state = Changes {
        edits: contents.catalog().iter().map(Edit::to_json).collect(),
        tables: contents.tables().iter().map(|table| table.capture()).collect(),
    };
    rkyv::to_bytes::<rancor::Panic>(&Manifest { stamp, state, ..manifest }).expect("it cannot fail")
}

pub(crate) async fn write_manifest(
    volume: &Volume,
    contents: &Contents,
    manifest: Manifest,
) -> Result<(), FileError> {
    let (tables, body) = (contents.tables(), encode_manifest(contents, volume.stamp, manifest));
    let retired: Vec<_> = tables.iter().flat_map(|table| table.retired.borrow().clone()).collect();
    sealed::replace(&volume.directory, MANIFEST, &body).await?;
    retired.iter().for_each(|file| file.release());
    tables.iter().for_each(|table| table.retired.borrow_mut().retain(|file| file.is_named()));
    Ok(())
}

impl Store {
    pub(crate) fn start_checkpoints(self: &Rc<Self>) {
        let store = self.clone();
        spawn(Priority::Query, async move {
            loop {
                let holds_files = || store.tables().iter().any(|table| !table.retired.borrow().is_empty());
                store.checkpoints.wake.until(|| store.log_is_long() || holds_files()).await;
                if let Err(error) = store.checkpoint().await {
                    tracing::warn!("a checkpoint failed: {error}");
                    sleep(PAUSE).await;
                }
                for _ in (0..20).take_while(|_| !store.log_is_long()) {
                    sleep(PAUSE / 20).await;
                }
            }
        });
    }

    fn log_is_long(&self) -> bool {
        self.log.position.get() > self.volume.tuning.checkpoint_bytes
    }

    pub(crate) fn published(&self) {
        if self.checkpoints.draining.get() || self.log_is_long() {
            self.checkpoints.wake.notify();
        }
    }

    /// Commits go on meanwhile.
    pub async fn checkpoint(&self) -> Result<(), FileError> {
        let (log, checkpoints) = (&self.log, &self.checkpoints);
        let _turn = checkpoints.turn.lock().await;
        // After a failed try the log has switched already, and the old manifest still needs both files.
        if log.generation.get() == checkpoints.generation.get() {
            log.switch().await?;
        }
        checkpoints.draining.set(true);
        checkpoints
            .wake
            .until(|| {
                self.unpublished.borrow().first().is_none_or(|&first| first >= log.generation_start.get())
            })
            .await;
        checkpoints.draining.set(false);
        let manifest = Manifest {
            generation: log.generation.get(),
            next_record: log.next_record.get(),
            unapplied: self.unpublished.borrow().iter().copied().collect(),
            marks: log.marks.borrow().clone(),
            ..Manifest::default()
        };
        write_manifest(&self.volume, &self.contents, manifest).await?;
        checkpoints.generation.set(log.generation.get());
        checkpoints.done.update(|done| done + 1);
        Ok(())
    }
}
