//! Opens an AMP's files: the manifest, then the commits logged since.
//!
//! It takes two steps, because a commit on several AMPs counts only if all of them logged it.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use ampdb_rows::TableId;
use rkyv::rancor;

use crate::{
    Draft, Edit, FileError, LiveRun, Store, Volume,
    checkpoint::{Checkpoints, MANIFEST, write_manifest},
    disk::{File, SECTOR},
    log::{Log, file_name, read_generation},
    merging::Merging,
    record::{Commit, Manifest},
    replay::{Step, replay},
    run::RunFile,
    sealed,
    store::Contents,
};

/// An AMP whose files are read, and whose commits are not yet replayed.
pub struct Recovery {
    pub(crate) volume: Rc<Volume>,
    manifest: Manifest,
    commits: Vec<Commit>,
    files: [File; 2],
    lengths: [u64; 2],
    /// The run files in its directory.
    on_disk: BTreeSet<u64>,
}

impl Recovery {
    /// Makes the files of a new AMP, whose directory must exist.
    pub async fn create(
        volume: &Rc<Volume>,
        catalog: Vec<Edit>,
        runs: Vec<(TableId, LiveRun)>,
    ) -> Result<(), FileError> {
        Log::create(volume).await?;
        let contents = Contents::new(volume.clone());
        catalog.into_iter().for_each(|edit| contents.edit(edit));
        for (table, run) in runs {
            let draft = Draft::new(contents.table(table));
            draft.add_run(run);
            draft.publish();
        }
        write_manifest(volume, &contents, Manifest::first()).await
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
        futures::join!(files[0].sync(), files[1].sync());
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
        let on_disk: BTreeSet<_> = directory.list()?.iter().filter_map(|name| RunFile::id_of(name)).collect();
        volume.last_run.set(on_disk.last().copied().unwrap_or(0));
        Ok(Self { volume, manifest, commits, files, lengths, on_disk })
    }

    /// For each coordinator, the highest of its commits that this AMP logged.
    pub fn marks(&self) -> &[u64] {
        &self.manifest.marks
    }

    /// The manifest's state and then the commits that count, given every AMP's marks.
    pub(crate) fn history(&self, marks: &[Vec<u64>]) -> Result<Vec<Step<'_>>, FileError> {
        let counts = |commit: &&Commit| {
            commit.shared.iter().all(|shared| {
                let has_it = |&amp: &u32| marks[amp as usize][shared.coordinator as usize] >= shared.sequence;
                shared.participants.iter().all(has_it)
            })
        };
        let parse = |json: &String| {
            serde_json::from_str(json)
                .map_err(|cause| FileError::damaged(&self.volume.directory.path_of(MANIFEST), cause))
        };
        let logged = self.commits.iter().filter(counts).map(|commit| &commit.changes);
        // The files of an emptied or dropped table go at once, so its earlier changes must not be replayed.
        let (mut history, mut emptied) = (Vec::new(), BTreeSet::new());
        for changes in [&self.manifest.state].into_iter().chain(logged).rev() {
            let edits: Vec<Edit> = changes.edits.iter().map(parse).collect::<Result<_, _>>()?;
            emptied.extend(
                edits
                    .iter()
                    .filter_map(|edit| if let Edit::DropTable(id) = edit { Some(id.0) } else { None }),
            );
            history.push((
                edits,
                changes.tables.iter().filter(|change| !emptied.contains(&change.table)).collect(),
            ));
            emptied
                .extend(changes.tables.iter().filter(|change| change.truncated).map(|change| change.table));
        }
        history.reverse();
        Ok(history)
    }

    /// Replays what counts, and writes a manifest that settles it for good. No AMP may commit anything
    /// new until all have done this.
    pub async fn finish(self, marks: &[Vec<u64>]) -> Result<Rc<Store>, FileError> {
        let contents = replay(&self.volume, self.history(marks)?).await?;
        let Self { volume, manifest, commits, files, lengths, on_disk } = self;
        let next_record = commits.last().map_or(0, |last| last.number + 1).max(manifest.next_record);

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
