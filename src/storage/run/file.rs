//! A run's file, which is removed when neither a reader nor recovery could still need it.

use std::{cell::Cell, rc::Rc};

use ampdb_bynet::{Priority, spawn};
use futures::channel::oneshot;

use crate::{FileError, Volume, disk::File};

const SUFFIX: &str = ".run";

pub(crate) struct RunFile {
    pub(crate) id: u64,
    volume: Rc<Volume>,
    /// Whether the log or a manifest may name it.
    named: Cell<bool>,
}

impl RunFile {
    pub(crate) fn name(id: u64) -> String {
        format!("{id:010}{SUFFIX}")
    }

    pub(crate) fn id_of(name: &str) -> Option<u64> {
        name.strip_suffix(SUFFIX)?.parse().ok()
    }

    pub(super) fn existing(volume: &Rc<Volume>, id: u64) -> Rc<Self> {
        Rc::new(Self { id, volume: volume.clone(), named: Cell::new(true) })
    }

    /// Removes a file that no run owns.
    pub(crate) fn discard(volume: &Rc<Volume>, id: u64) {
        Self::existing(volume, id).release();
    }

    pub(super) async fn create(volume: &Rc<Volume>) -> Result<(Rc<Self>, File), FileError> {
        let (volume, id, (done, created)) = (volume.clone(), volume.new_run_id(), oneshot::channel());
        // In a task of its own, so that the file gets an owner even if the caller gives up.
        spawn(Priority::Latency, async move {
            let opened = volume.directory.open(&Self::name(id), true).await;
            done.send(opened.map(|file| (Rc::new(Self { id, volume, named: Cell::new(false) }), file))).ok();
        });
        let Ok(created) = created.await else { return std::future::pending().await };
        created
    }

    pub(super) async fn open(&self) -> Result<File, FileError> {
        let file = match self.volume.cache.take_file(self.id) {
            Some(file) => file,
            None => self.volume.directory.open(&Self::name(self.id), false).await?,
        };
        self.volume.cache.keep_file(self.id, file.clone());
        Ok(file)
    }

    pub(super) fn name_durably(&self) -> u64 {
        self.named.set(true);
        self.id
    }

    pub(crate) fn is_named(&self) -> bool {
        self.named.get()
    }

    /// Recovery will never open it.
    pub(crate) fn release(&self) {
        self.named.set(false);
    }
}

impl Drop for RunFile {
    fn drop(&mut self) {
        self.volume.cache.take_file(self.id);
        if !self.named.get() {
            let (directory, name) = (self.volume.directory.clone(), Self::name(self.id));
            spawn(Priority::Query, async move {
                if let Err(error) = directory.remove(&name).await {
                    tracing::warn!("{error}; the next start removes it");
                }
            });
        }
    }
}
