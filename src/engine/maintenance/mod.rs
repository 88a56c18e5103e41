//! Backing up a running database, and checking or reconfiguring a stopped one.

mod backup;
mod check;
mod reconfig;

use ampdb_bynet::{self as bynet, Priority, broadcast};
use ampdb_rows::Result;
use ampdb_storage::Recovery;
pub use backup::backup;
pub use check::{Report, check};
pub use reconfig::reconfig;

use crate::{
    Setup,
    boot::{disk, root},
    layout::SystemFile,
};

/// A stopped database. The nodes that work on it need not be as many as its AMPs.
#[derive(Clone)]
struct Stopped {
    setup: Setup,
    file: SystemFile,
}

impl Stopped {
    async fn open(setup: Setup) -> Result<Self> {
        setup.connect_disks().await;
        Ok(Self { file: SystemFile::read(&root()).await?, setup })
    }

    async fn read(&self, amp: usize) -> Result<Recovery> {
        Ok(Recovery::read(self.file.volume(amp, &disk(), &self.setup)).await?)
    }

    /// Runs a task for each stored AMP, spread over the nodes, and gives the answers in AMP order.
    async fn for_each_amp<T, F>(&self, task: impl Fn(Self, usize) -> F + Clone + Send + 'static) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (stopped, amps) = (self.clone(), self.file.buckets.amps());
        let share = async move || {
            let mut answers = Vec::new();
            for amp in (0..amps).filter(|amp| amp * bynet::amps() / amps == bynet::here()) {
                answers.push(task(stopped.clone(), amp).await);
            }
            answers
        };
        broadcast(Priority::Query, share).await.into_iter().flatten().collect()
    }

    /// Every AMP's marks, which tell the commits that count.
    async fn marks(&self) -> Vec<Result<Vec<u64>>> {
        self.for_each_amp(|stopped, amp| async move { Ok(stopped.read(amp).await?.marks().to_vec()) }).await
    }
}
