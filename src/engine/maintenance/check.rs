//! Verifies a stopped database: first every file by itself, and then the rows that they hold together.

use std::sync::Arc;

use ampdb_rows::{BucketMap, Result, Row, RowHash, Table};
use ampdb_storage::{Page, ScanSpec, View};

use super::Stopped;
use crate::{
    Setup,
    keys::{Key, fingerprint, same_values},
};

/// About how many rows are compared with each other at a time.
const WINDOW_ROWS: u64 = 512 << 10;

#[derive(Debug, Default)]
pub struct Report {
    pub tables: usize,
    pub rows: u64,
    pub run_files: usize,
    /// Each names its file.
    pub faults: Vec<String>,
}

/// Run on AMP 0. It changes nothing.
pub async fn check(setup: Setup) -> Result<Report> {
    let stopped = Stopped::open(setup).await?;
    // An AMP whose log cannot be read is taken to have every commit, so that the others can be checked.
    let everything = vec![u64::MAX; stopped.file.buckets.amps()];
    let marks: Arc<[_]> =
        stopped.marks().await.into_iter().map(|marks| marks.unwrap_or(everything.clone())).collect();
    let check_one = move |stopped, amp| {
        let marks = marks.clone();
        async move {
            let mut report = Report::default();
            let outcome = check_amp(&stopped, amp, &marks, &mut report).await;
            report.faults.extend(
                outcome.err().map(|error| error.cause().map_or(error.to_string(), ToString::to_string)),
            );
            report
        }
    };
    let add = |all: Report, one: Report| Report {
        tables: all.tables.max(one.tables),
        rows: all.rows + one.rows,
        run_files: all.run_files + one.run_files,
        faults: [all.faults, one.faults].concat(),
    };
    Ok(stopped.for_each_amp(check_one).await.into_iter().fold(Report::default(), add))
}

async fn check_amp(stopped: &Stopped, amp: usize, marks: &[Vec<u64>], report: &mut Report) -> Result<()> {
    let recovery = stopped.read(amp).await?;
    let (run_files, faults) = recovery.check_runs(marks).await?;
    (report.run_files, report.faults) = (run_files, faults.iter().map(ToString::to_string).collect());
    if !faults.is_empty() {
        return Ok(());
    }
    for (table, view) in recovery.holdings(marks).await?.tables {
        (report.tables, report.rows) = (report.tables + 1, report.rows + view.rows());
        report.faults.extend(check_rows(&table, &view, &stopped.file.buckets, amp).await?);
    }
    Ok(())
}

/// Some rows of a table, with the columns that their keys need.
struct Window<'a> {
    table: &'a Table,
    view: &'a View,
    columns: &'a [usize],
    pages: Vec<Page>,
}

/// A page of the window, and a row of that page.
type At = (u32, u32);

/// Rows that share a Row ID or a key share their hash, so they meet in one window of hashes.
async fn check_rows(table: &Table, view: &View, buckets: &BucketMap, amp: usize) -> Result<Vec<String>> {
    let keys = Key::all_of(table);
    let mut columns: Vec<_> =
        keys.iter().flat_map(|key| &key.columns).chain(&table.primary_index).copied().collect();
    columns.sort_unstable();
    columns.dedup();
    let (windows, mut faults) = ((view.rows() * buckets.amps() as u64).div_ceil(WINDOW_ROWS), Vec::new());
    for number in 0..windows {
        let hashes = ((number << 32) / windows) as u32..=((((number + 1) << 32) / windows) - 1) as u32;
        let spec = ScanSpec { columns: columns.clone(), row_ids: true, hashes, ..ScanSpec::default() };
        let (mut scan, mut window) =
            (view.scan(table, spec), Window { table, view, columns: &columns, pages: Vec::new() });
        while let Some(page) = scan.next().await? {
            window.pages.push(page);
        }
        faults.extend(window.misplaced(buckets, amp));
        faults.extend(window.repeated(
            |at| window.page(at).row_id(at.1 as usize).0,
            |_, _| true,
            "its Row ID",
        ));
        for Key { columns, .. } in &keys {
            let print = |at| fingerprint(table, columns, window.values(at, columns));
            let same =
                |a, b| same_values(table, columns, window.values(a, columns), window.values(b, columns));
            faults.extend(window.repeated(print, same, "a unique key"));
        }
    }
    Ok(faults)
}

impl Window<'_> {
    fn page(&self, at: At) -> &Page {
        &self.pages[at.0 as usize]
    }

    fn rows(&self) -> impl Iterator<Item = At> {
        let live = |(page, number): (&'_ Page, u32)| -> Vec<At> {
            (0..page.rows()).filter(|&row| page.is_live(row)).map(|row| (number, row as u32)).collect()
        };
        self.pages.iter().zip(0..).flat_map(live)
    }

    fn values<'a>(&'a self, at: At, columns: &'a [usize]) -> impl Iterator<Item = ampdb_rows::Value<'a>> {
        let place = |position| self.columns.binary_search(position).expect("it was read");
        columns.iter().map(move |position| self.page(at).column(place(position)).value(at.1 as usize))
    }

    fn fault(&self, at: At, what: &str) -> String {
        let (place, index) = (self.page(at).place(0), &self.table.primary_index);
        let run =
            self.view.runs.iter().find(|run| run.id() == place.run).expect("the page is one of the view's");
        let key: Row = self.values(at, index).collect();
        let (id, key) = (self.page(at).row_id(at.1 as usize).0, self.table.show_key(index, key.values()));
        format!("{}, page {}: row {id:016X} of {}, {key}, {what}", run.path(), place.page, self.table.name)
    }

    /// The first row of each page that is not where its primary index says.
    fn misplaced(&self, buckets: &BucketMap, amp: usize) -> Vec<String> {
        let index = &self.table.primary_index;
        let is_misplaced = |&at: &At| {
            let hash = self.page(at).row_id(at.1 as usize).hash();
            let computed = || RowHash::of_fingerprint(fingerprint(self.table, index, self.values(at, index)));
            buckets.amp_of(hash) != amp || !index.is_empty() && computed() != hash
        };
        self.first_of_each_page(self.rows().filter(is_misplaced).collect(), "has the wrong hash or AMP")
    }

    /// The first row of each page that is the `same` as another with its `mark`.
    fn repeated(&self, mark: impl Fn(At) -> u64, same: impl Fn(At, At) -> bool, what: &str) -> Vec<String> {
        let mut marks: Vec<_> = self.rows().map(|at| (mark(at), at)).collect();
        marks.sort_unstable();
        let mut repeats = Vec::new();
        for group in marks.chunk_by(|a, b| a.0 == b.0) {
            let has_twin =
                |&later: &usize| group[..later].iter().any(|earlier| same(earlier.1, group[later].1));
            repeats.extend((1..group.len()).filter(has_twin).map(|later| group[later].1));
        }
        self.first_of_each_page(repeats, &format!("shares {what} with another"))
    }

    fn first_of_each_page(&self, mut rows: Vec<At>, what: &str) -> Vec<String> {
        rows.sort_unstable();
        rows.dedup_by_key(|at| at.0);
        rows.into_iter().map(|at| self.fault(at, what)).collect()
    }
}
