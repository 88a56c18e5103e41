//! Opens an AMP's files: the manifest, then the commits logged since.
//!
//! It takes two steps, because a commit on several AMPs counts only if all of them logged it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use ampdb_rows::{Row, RowId, TableId};
use futures::{StreamExt, TryStreamExt, stream};
use rkyv::rancor;

use crate::{
    Draft, Edit, FileError, LiveRun, ScanSpec, Store, View, Volume,
    checkpoint::{Checkpoints, MANIFEST, write_manifest},
    disk::{File, SECTOR},
    log::{Log, file_name, read_generation},
    merging::Merging,
    record::{Changes, Commit, Manifest, StoredRun, TableChange},
    run::RunFile,
    sealed,
    store::Contents,
};

/// An AMP whose files are read, and whose commits are not yet replayed.
pub struct Recovery {
    volume: Rc<Volume>,
    manifest: Manifest,
    commits: Vec<Commit>,
    files: [File; 2],
    lengths: [u64; 2],
}

impl Recovery {
    /// Makes the files of an AMP that has only a first catalog. Its directory must exist.
    pub async fn create(volume: &Rc<Volume>, catalog: Vec<Edit>) -> Result<(), FileError> {
        Log::create(volume).await?;
        let contents = Contents::new(volume.clone());
        catalog.into_iter().for_each(|edit| contents.edit(edit));
        // Generations 0 and 1 are those of the files' first sectors.
        let manifest = Manifest {
            generation: 2,
            next_record: 1,
            marks: vec![0; ampdb_bynet::amps()],
            ..Manifest::default()
        };
        write_manifest(volume, &contents, manifest).await
    }

    pub async fn read(volume: Rc<Volume>) -> Result<Self, FileError> {
        let directory = &volume.directory;
        let decode = |body: &[u8]| {
            rkyv::from_bytes::<Manifest, rancor::Failure>(body)
                .ok()
                .filter(|manifest| manifest.stamp == volume.stamp)
        };
        let mut manifest = sealed::read(directory, MANIFEST, decode).await?;
        let files =
            [directory.open(&file_name(0), false).await?, directory.open(&file_name(1), false).await?];
        // A killed process may have left writes unflushed. Other AMPs are about to rely on them.
        futures::join!(directory.sync(), files[0].sync(), files[1].sync());
        let (mut commits, mut lengths, mut end) = (Vec::new(), [0; 2], None);
        for generation in [manifest.generation, manifest.generation + 1] {
            let parity = (generation % 2) as usize;
            lengths[parity] = files[parity].size()? / SECTOR as u64 * SECTOR as u64;
            let bytes = files[parity].read(0, lengths[parity] as usize).await?;
            let read = read_generation(&bytes, files[parity].path(), volume.stamp, generation)?;
            if let Some((end, _)) = end.zip(read.previous_end).filter(|(end, expected)| end != expected) {
                return Err(FileError::damaged(
                    files[1 - parity].path(),
                    format_args!("the records at byte {end} are unreadable"),
                ));
            }
            commits.extend(read.commits);
            end = Some(read.end);
        }
        for shared in commits.iter().filter_map(|commit| commit.shared.as_ref()) {
            let mark = &mut manifest.marks[shared.coordinator as usize];
            *mark = shared.sequence.max(*mark);
        }
        commits.retain(|commit| {
            commit.number >= manifest.next_record || manifest.unapplied.contains(&commit.number)
        });
        Ok(Self { volume, manifest, commits, files, lengths })
    }

    /// For each coordinator, the highest of its commits that this AMP logged.
    pub fn marks(&self) -> &[u64] {
        &self.manifest.marks
    }

    /// Replays what counts, given every AMP's marks, and writes a manifest that settles it for good.
    /// No AMP may commit anything new until all have done this.
    pub async fn finish(self, marks: &[Vec<u64>]) -> Result<Rc<Store>, FileError> {
        let Self { volume, manifest, commits, files, lengths } = self;
        let on_disk: BTreeSet<_> =
            volume.directory.list()?.iter().filter_map(|name| RunFile::id_of(name)).collect();
        volume.last_run.set(on_disk.last().copied().unwrap_or(0));
        let next_record = commits.last().map_or(0, |last| last.number + 1).max(manifest.next_record);
        let counts = |commit: &Commit| {
            commit.shared.iter().all(|shared| {
                shared
                    .participants
                    .iter()
                    .all(|&amp| marks[amp as usize][shared.coordinator as usize] >= shared.sequence)
            })
        };
        let history = [manifest.state]
            .into_iter()
            .chain(commits.into_iter().filter(counts).map(|commit| commit.changes));
        let contents = replay(&volume, history.collect()).await?;

        // Both generations that may have been written are skipped, so that no torn batch comes back.
        let generation = manifest.generation + 2;
        let fresh =
            Manifest { generation, next_record, marks: manifest.marks.clone(), ..Manifest::default() };
        write_manifest(&volume, &contents, fresh).await?;
        let live: BTreeSet<_> =
            contents.tables().iter().flat_map(|table| table.runs()).map(|run| run.id()).collect();
        on_disk.difference(&live).for_each(|&id| RunFile::discard(&volume, id));

        let store = Rc::new(Store {
            log: Log::start(volume.clone(), files, lengths, generation, next_record, manifest.marks),
            volume,
            contents,
            unpublished: RefCell::default(),
            merging: Merging::default(),
            checkpoints: Checkpoints::new(generation),
        });
        store.start_merging();
        store.start_checkpoints();
        Ok(store)
    }
}

async fn replay(volume: &Rc<Volume>, history: Vec<Changes>) -> Result<Contents, FileError> {
    let parse = |json: &String| {
        serde_json::from_str(json)
            .map_err(|cause| FileError::damaged(&volume.directory.path_of(MANIFEST), cause))
    };
    let edits = history
        .iter()
        .map(|changes| changes.edits.iter().map(parse).collect())
        .collect::<Result<Vec<Vec<Edit>>, _>>()?;
    // The files of an emptied or dropped table go at once, so its earlier changes must not be replayed.
    let mut first_needed = BTreeMap::new();
    for (step, (changes, edits)) in history.iter().zip(&edits).enumerate() {
        first_needed.extend(
            changes.tables.iter().filter(|change| change.truncated).map(|change| (change.table, step)),
        );
        first_needed.extend(
            edits.iter().filter_map(|edit| {
                if let Edit::DropTable(id) = edit { Some((id.0, step + 1)) } else { None }
            }),
        );
    }
    let contents = Contents::new(volume.clone());
    for (step, (changes, edits)) in history.into_iter().zip(edits).enumerate() {
        edits.into_iter().for_each(|edit| contents.edit(edit));
        for change in changes
            .tables
            .into_iter()
            .filter(|change| first_needed.get(&change.table).is_none_or(|&first| first <= step))
        {
            replay_table(Draft::new(contents.table(TableId(change.table))), change).await?;
        }
    }
    Ok(contents)
}

async fn replay_table(draft: Draft, change: TableChange) -> Result<(), FileError> {
    let volume = draft.table.volume.clone();
    let table = draft.table.definition.borrow().clone().expect("a table is defined before it is changed");
    let open = |runs: Vec<StoredRun>| {
        stream::iter(runs).map(|run| LiveRun::open(&volume, run)).buffered(16).try_collect::<Vec<_>>()
    };
    draft.delete_ids(&table, &change.deleted).await?;
    for run in open(change.tombstones).await? {
        let (mut scan, mut ids) = (
            View { runs: vec![run] }.scan(&table, ScanSpec { row_ids: true, ..ScanSpec::default() }),
            Vec::new(),
        );
        while let Some(page) = scan.next_page().await? {
            ids.extend(page.row_ids());
        }
        draft.delete_ids(&table, &ids).await?;
    }
    for range in change.deleted_ranges {
        draft.delete_range(&table, range).await?;
    }
    open(change.runs).await?.into_iter().for_each(|run| draft.add_run(run));
    change.rows.iter().for_each(|(id, row)| draft.insert(&table, RowId(*id), Row::from_bytes(row)));
    draft.publish();
    Ok(())
}
