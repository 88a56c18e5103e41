//! The `system` file, and the AMPs' directories that it names.

use std::rc::Rc;

use ampdb_rows::{BucketMap, Result};
use ampdb_storage::{
    FileError, Volume,
    disk::{Directory, Disk},
    sealed,
};

use crate::Setup;

/// A directory is a database once it has this file.
pub const SYSTEM: &str = "system";
/// Its name while the AMPs' files are being made.
pub(crate) const UNFINISHED: &str = "system.new";
const AMP_PREFIX: &str = "amp-";

#[derive(Clone)]
pub(crate) struct SystemFile {
    pub identity: u64,
    /// How often the AMP count was changed. Each change makes new directories.
    pub reconfigs: u64,
    pub buckets: BucketMap,
}

impl SystemFile {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let owners: Vec<_> = self.buckets.owners().iter().map(|amp| amp.to_le_bytes()).collect();
        [&self.identity.to_le_bytes(), &self.reconfigs.to_le_bytes(), owners.as_flattened()].concat()
    }

    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        let (identity, rest) = body.split_first_chunk()?;
        let (reconfigs, owners) = rest.split_first_chunk()?;
        let owners = owners.as_chunks().0.iter().map(|&amp| u16::from_le_bytes(amp)).collect();
        let [identity, reconfigs] = [*identity, *reconfigs].map(u64::from_le_bytes);
        Some(Self { identity, reconfigs, buckets: BucketMap::from_owners(owners)? })
    }

    pub(crate) async fn read(root: &Directory) -> Result<Self, FileError> {
        sealed::read(root, SYSTEM, Self::decode).await
    }

    pub(crate) fn directory(&self, amp: usize) -> String {
        match self.reconfigs {
            0 => format!("{AMP_PREFIX}{amp}"),
            reconfigs => format!("{AMP_PREFIX}{amp}.{reconfigs}"),
        }
    }

    pub(crate) fn stamp(&self, amp: usize) -> u64 {
        self.identity.wrapping_add(amp as u64)
    }

    pub(crate) fn volume(&self, amp: usize, disk: &Rc<dyn Disk>, setup: &Setup) -> Rc<Volume> {
        let directory = Directory::new(disk.clone(), &self.directory(amp));
        Volume::new(directory, self.stamp(amp), setup.memory.clone(), setup.tuning)
    }

    /// Removes what a reconfiguration left behind, before or after its switch. This file must be durable,
    /// and its own directories must have proved sound.
    pub(crate) async fn sweep(&self, disk: &Rc<dyn Disk>) -> Result<()> {
        let root = Directory::new(disk.clone(), ".");
        let own: Vec<_> = (0..self.buckets.amps()).map(|amp| self.directory(amp)).collect();
        for name in root.list()? {
            if name == UNFINISHED {
                root.remove(&name).await?;
            } else if is_amp_directory(&name) && !own.contains(&name) {
                disk.remove_directory(&name).map_err(FileError::io("remove", &name))?;
            } else {
                continue;
            }
            root.sync().await;
        }
        Ok(())
    }
}

/// Whether a name is like `amp-3`, or `amp-3.1`.
pub fn is_amp_directory(name: &str) -> bool {
    let numbers = name.strip_prefix(AMP_PREFIX).map(|numbers| numbers.splitn(2, '.'));
    numbers.is_some_and(|mut numbers| numbers.all(|number| number.parse::<u64>().is_ok()))
}
