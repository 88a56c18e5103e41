//! Merges runs into one, or into one for each part of a span of partitions, a window of Row IDs at a time.
//!
//! Each window's rows are sorted and encoded as a load's are, so a wide merge costs little more a row
//! than a narrow one.

use std::rc::Rc;

use ampdb_bynet::yield_if_needed;
use ampdb_rows::Table;
use futures::future::try_join_all;

use super::partitions::{Span, WAYS};
use crate::{
    BLOCK, FileError, Gathered, LiveRun, Page, Part, Scan, ScanSpec, Selection, View, Volume, dead::Dead,
    order, run::RunWriter,
};

const WINDOW_ROWS: u64 = 64 << 10;
const WINDOW_BYTES: u64 = 4 << 20;

/// A row's new place is one word: its output, and then its number there.
const NUMBER_BITS: u32 = u32::BITS - WAYS.ilog2();
pub(crate) const MOST_MERGED_ROWS: u64 = 1 << NUMBER_BITS;

pub(crate) struct Merged {
    pub(super) outputs: Vec<LiveRun>,
    output_starts: Vec<Vec<u32>>,
    inputs: Vec<Input>,
}

struct Input {
    /// As it was when the merge began.
    live: LiveRun,
    starts: Vec<u32>,
    /// Where each of its rows went.
    moved_to: Vec<u32>,
}

/// The number of each page's first row.
fn page_starts(live: &LiveRun) -> Vec<u32> {
    live.run
        .directory
        .pages
        .iter()
        .scan(0, |next, page| Some(std::mem::replace(next, *next + page.rows)))
        .collect()
}

impl Merged {
    pub(super) fn inputs(&self) -> impl Iterator<Item = &LiveRun> {
        self.inputs.iter().map(|input| &input.live)
    }

    /// Adds to `into` the outputs' places for those of a run's `dead` rows that the merge kept. False
    /// if that run was no input.
    pub(super) fn carry(&self, run: u64, dead: &Dead, into: &mut [Dead; WAYS]) -> bool {
        let Some(input) = self.inputs.iter().find(|input| input.live.id() == run) else { return false };
        dead.since(&input.live.dead, |page, row| {
            let place = input.moved_to[input.starts[page as usize] as usize + row];
            let (output, number) = ((place >> NUMBER_BITS) as usize, place % MOST_MERGED_ROWS as u32);
            let starts = &self.output_starts[output];
            let page = starts.partition_point(|&start| start <= number) - 1;
            into[output].insert(page as u32, (number - starts[page]) as usize);
        });
        true
    }
}

struct Cursor {
    scan: Scan,
    page: Option<Page>,
    row: usize,
}

/// One output's rows of one window, as they come.
#[derive(Default)]
struct Window {
    parts: Vec<Part>,
    ids: Vec<u64>,
    /// Each part's input, and the number there of the first row of its arrays.
    origins: Vec<(usize, u32)>,
}

/// The last Row ID of each window. Windows end where pages do, so the directories are enough to tell.
fn window_ends(runs: &[LiveRun]) -> Vec<u64> {
    let (rows, bytes) =
        runs.iter().fold((0, 0), |(rows, bytes), live| (rows + live.run.rows, bytes + live.run.bytes()));
    // Each input should give a window a block of rows, which is the least that is unpacked.
    let window_rows =
        WINDOW_ROWS.max((runs.len() * BLOCK) as u64).min(WINDOW_BYTES * rows / bytes.max(1)).max(1);
    // Pages that all end near one Row ID would make one huge window, so count each in even steps.
    let steps = (runs.len() as u64 / 2).max(1);
    let mut marks: Vec<_> = (runs.iter().flat_map(|live| &live.run.directory.pages))
        .flat_map(|page| {
            (0..steps).map(move |step| (page.last - (page.last - page.first) / steps * step, page.rows))
        })
        .collect();
    marks.sort_unstable();
    let mut filled = 0;
    let full = |&(_, rows): &(u64, u32)| {
        filled = if filled >= window_rows * steps { 0 } else { filled } + u64::from(rows);
        filled >= window_rows * steps
    };
    marks.into_iter().filter(full).map(|(id, _)| id).chain([u64::MAX]).collect()
}

pub(crate) async fn merge(
    volume: &Rc<Volume>,
    table: &Table,
    runs: Vec<LiveRun>,
    split: Option<Span>,
) -> Result<Merged, FileError> {
    let mut memory = volume.memory.nothing();
    memory.force(
        runs.iter()
            .map(|live| live.run.rows * 4 + live.run.bytes() / live.run.directory.pages.len() as u64)
            .sum(),
    );
    let types: Vec<_> = table.columns.iter().map(|column| column.data_type.arrow()).collect();
    let open = |live: &LiveRun| {
        let spec = ScanSpec { columns: (0..types.len()).collect(), row_ids: true, ..ScanSpec::default() };
        Cursor { scan: View { runs: vec![live.clone()] }.scan(table, spec).frugal(), page: None, row: 0 }
    };
    let (mut cursors, ends): (Vec<_>, _) = (runs.iter().map(open).collect(), window_ends(&runs));
    let input =
        |live: LiveRun| Input { starts: page_starts(&live), moved_to: vec![0; live.run.rows as usize], live };
    let mut inputs: Vec<_> = runs.into_iter().map(input).collect();
    let mut writers: Vec<_> = (0..split.map_or(1, |_| WAYS as u32))
        .map(|output| (RunWriter::new(volume, Some(table)), output << NUMBER_BITS))
        .collect();
    for end in ends {
        let mut windows: Vec<_> = writers.iter().map(|_| Window::default()).collect();
        for (number, cursor) in cursors.iter_mut().enumerate() {
            loop {
                if cursor.page.as_ref().is_none_or(|page| cursor.row == page.rows()) {
                    (cursor.page, cursor.row) = (cursor.scan.next_page().await?, 0);
                }
                let Some(page) = &cursor.page else { break };
                let rows = cursor.row..page.rows_up_to(end).max(cursor.row);
                if rows.is_empty() {
                    break;
                }
                let decode = |(index, data_type)| {
                    page.column(index).to_part(data_type, Selection::Range(rows.clone()))
                };
                let columns: Vec<_> = types.iter().enumerate().map(decode).collect();
                let mut kept = vec![Vec::new(); windows.len()];
                let live = (0..rows.len() as u32).filter(|&row| page.is_live(rows.start + row as usize));
                match split.map(|span| span.ways(table, &columns)) {
                    Some(way) => live.for_each(|row| kept[way(row as usize)].push(row)),
                    None if page.dead().is_none() => kept[0].extend(0..rows.len() as u32),
                    None => kept[0].extend(live),
                }
                let ids = page.row_ids_in(rows.clone());
                let first = inputs[number].starts[page.first.page as usize] + rows.start as u32;
                for (window, rows) in windows.iter_mut().zip(kept).filter(|(_, rows)| !rows.is_empty()) {
                    window.ids.extend(rows.iter().map(|&row| ids[row as usize]));
                    window.origins.push((number, first));
                    window.parts.push(Part { columns: columns.clone(), rows });
                }
                cursor.row = rows.end;
                yield_if_needed().await;
            }
        }
        for ((writer, next), Window { parts, ids, origins }) in writers.iter_mut().zip(windows) {
            let (ids, order) = order::by_row_id(&ids);
            yield_if_needed().await;
            let mut places = vec![0; order.len()];
            for &row in &order {
                places[row as usize] = std::mem::replace(next, next.wrapping_add(1));
            }
            let mut places = places.into_iter();
            for (part, (input, first)) in parts.iter().zip(origins) {
                let moved_to = &mut inputs[input].moved_to[first as usize..];
                part.rows.iter().zip(&mut places).for_each(|(&row, place)| moved_to[row as usize] = place);
            }
            writer.append(Gathered { parts: &parts, order: &order, ids: &ids }).await?;
        }
    }
    let outputs = try_join_all(writers.into_iter().map(|(writer, _)| writer.finish())).await?;
    Ok(Merged { output_starts: outputs.iter().map(page_starts).collect(), outputs, inputs })
}
