//! Changes the number of AMPs.
//!
//! Each new AMP copies the rows of its buckets into a directory of its own. Replacing the `system` file
//! then switches to them all at once, so a crash leaves the old AMPs or the new ones.

use std::sync::Arc;

use ampdb_bynet::{self as bynet, Priority, broadcast};
use ampdb_rows::{BucketMap, Result, RowHash};
use ampdb_storage::{Recovery, sealed};

use super::Stopped;
use crate::{
    Setup,
    boot::{disk, root},
    layout::{SYSTEM, SystemFile},
};

/// Run on AMP 0 of as many nodes as there are to be AMPs. Gives how many there were.
pub async fn reconfig(setup: Setup) -> Result<usize> {
    let old = Stopped::open(setup).await?;
    let marks = Arc::new(old.marks().await.into_iter().collect::<Result<Vec<_>>>()?);
    root().sync().await;
    old.file.sweep(&disk()).await?;
    let before = old.file.buckets.amps();
    if before == bynet::amps() {
        return Ok(before);
    }
    let (identity, reconfigs) = (old.setup.identity, old.file.reconfigs + 1);
    let new = SystemFile { identity, reconfigs, buckets: BucketMap::even(bynet::amps()) };
    let (from, to) = (old.clone(), new.clone());
    let copied = broadcast(Priority::Query, async move || copy_buckets(&from, &marks, &to).await).await;
    if let Some(error) = copied.into_iter().find_map(Result::err) {
        // Gives the space back, since the likeliest cause is a full disk. The next start tries again.
        old.file.sweep(&disk()).await.ok();
        return Err(error);
    }
    root().sync().await;
    sealed::replace(&root(), SYSTEM, &new.encode()).await?;
    new.sweep(&disk()).await.map(|()| before)
}

async fn copy_buckets(old: &Stopped, marks: &[Vec<u64>], new: &SystemFile) -> Result<()> {
    let (amp, volume) = (bynet::here(), new.volume(bynet::here(), &disk(), &old.setup));
    let last = if amp + 1 < bynet::amps() { new.buckets.first_hash(amp + 1).0 - 1 } else { u32::MAX };
    let hashes = new.buckets.first_hash(amp).0..=last;
    let [first_source, last_source] =
        [*hashes.start(), *hashes.end()].map(|hash| old.file.buckets.amp_of(RowHash(hash)));
    volume.directory.make()?;
    let (mut catalog, mut runs) = (None, Vec::new());
    for source in first_source..=last_source {
        let holdings = old.read(source).await?.holdings(marks).await?;
        for (table, view) in &holdings.tables {
            for run in &view.runs {
                runs.push((table.id, run.copy_to(&volume, table, hashes.clone()).await?));
            }
        }
        // From the first, since AMP 0 alone has the counters of identity columns.
        catalog.get_or_insert(holdings.catalog);
    }
    Ok(Recovery::create(&volume, catalog.expect("every bucket had an owner"), runs).await?)
}
