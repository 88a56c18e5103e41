//! Work on the files of a stopped daemon, which changes none of them.

use std::{ops::RangeInclusive, rc::Rc};

use ampdb_rows::Table;

use crate::{
    Chunk, Edit, FileError, Gathered, LiveRun, Part, Recovery, ScanSpec, Selection, View, Volume,
    record::StoredHome,
    replay::replay,
    run::{ROW_ID_CHUNKS, RunWriter},
};

/// How much of a run is decoded at a time to copy it.
const COPY_BYTES: usize = 16 << 20;

/// What an AMP would have after its next start.
pub struct Holdings {
    pub catalog: Vec<Edit>,
    pub tables: Vec<(Table, View)>,
}

impl Recovery {
    /// Replays in memory only.
    pub async fn holdings(&self, marks: &[Vec<u64>]) -> Result<Holdings, FileError> {
        let contents = replay(&self.volume, self.history(marks)?).await?;
        let catalog = contents.catalog();
        let with_rows = |edit: &Edit| match edit {
            Edit::PutTable(table) => Some((table.clone(), contents.table(table.id).view())),
            _ => None,
        };
        Ok(Holdings { tables: catalog.iter().filter_map(with_rows).collect(), catalog })
    }

    /// Reads the whole of every run file that a start would need. Gives their number, and their faults.
    pub async fn check_runs(&self, marks: &[Vec<u64>]) -> Result<(usize, Vec<FileError>), FileError> {
        let changes = self.history(marks)?.into_iter().flat_map(|(_, changes)| changes);
        let runs = changes.flat_map(|change| change.tombstones.iter().chain(&change.runs));
        let (mut count, mut faults) = (0, Vec::new());
        for stored in runs.filter(|stored| matches!(stored.home, StoredHome::File(_))) {
            count += 1;
            match LiveRun::open(&self.volume, stored.clone()).await {
                Ok(live) => live.check(&mut faults).await,
                Err(fault) => faults.push(fault),
            }
        }
        Ok((count, faults))
    }
}

impl LiveRun {
    /// Adds the first fault of each stripe.
    async fn check(&self, faults: &mut Vec<FileError>) {
        let (run, mut first, mut last_id) = (&self.run, 0, 0);
        let slots = ROW_ID_CHUNKS + run.directory.column_ids.len();
        for stripe in run.directory.pages.chunk_by(|a, b| a.stripe == b.stripe) {
            let indexes = (first * slots..(first + stripe.len()) * slots).collect();
            let checked = run.clone().fetch(indexes, None).await.and_then(|chunks| {
                for ((entry, chunks), page) in stripe.iter().zip(chunks.chunks(slots)).zip(first..) {
                    let ids = row_ids(chunks, entry.rows as usize);
                    let is_sorted = last_id <= entry.first && ids.is_sorted();
                    if !is_sorted || [ids.first(), ids.last()] != [Some(&entry.first), Some(&entry.last)] {
                        let fault = format!("the Row IDs in page {page} are out of order");
                        return Err(FileError::damaged(&run.path(), fault));
                    }
                    last_id = entry.last;
                }
                Ok(())
            });
            faults.extend(checked.err());
            first += stripe.len();
        }
    }

    /// Writes its live rows with some hashes as a run of another AMP.
    pub async fn copy_to(
        &self,
        volume: &Rc<Volume>,
        table: &Table,
        hashes: RangeInclusive<u32>,
    ) -> Result<LiveRun, FileError> {
        let types: Vec<_> = table.columns.iter().map(|column| column.data_type.arrow()).collect();
        let spec =
            ScanSpec { columns: (0..types.len()).collect(), row_ids: true, hashes, ..ScanSpec::default() };
        let (mut scan, mut writer) =
            (View { runs: vec![self.clone()] }.scan(table, spec), RunWriter::new(volume, Some(table)));
        loop {
            let (mut parts, mut ids, mut bytes) = (Vec::new(), Vec::new(), 0);
            while bytes < COPY_BYTES
                && let Some(page) = scan.next_page().await?
            {
                let mut rows = Vec::new();
                for (row, id) in page.row_ids().into_iter().enumerate().filter(|&(row, _)| page.is_live(row))
                {
                    rows.push(row as u32);
                    ids.push(id);
                }
                let decode = |(index, data_type)| {
                    page.column(index).to_arrow(data_type, Selection::Range(0..page.rows()))
                };
                let arrays: Vec<_> = types.iter().enumerate().map(decode).collect();
                bytes += arrays.iter().map(|array| array.get_buffer_memory_size()).sum::<usize>();
                parts.push(Part { columns: arrays, rows });
            }
            if parts.is_empty() {
                return writer.finish().await;
            }
            let order: Vec<_> = (0..ids.len() as u32).collect();
            writer.append(Gathered { parts: &parts, order: &order, ids: &ids }).await?;
        }
    }
}

fn row_ids(chunks: &[Chunk], rows: usize) -> Vec<u64> {
    let (hashes, uniquenesses) = (chunks[0].packed(), chunks[1].packed());
    (0..rows).map(|row| (hashes.get(row) as u64) << 32 | uniquenesses.get(row) as u64).collect()
}
