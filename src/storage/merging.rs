//! Decides which runs to merge, and merges them in the background.
//!
//! Scans do not mind many runs, and the key check does not look at them. So while a table is only being
//! loaded, merges wait until they can be wide, which writes each row few times. Many lookups, or a pause
//! in the writing, make them eager.

use std::{
    cell::Cell, collections::BTreeMap, future::poll_fn, pin::pin, rc::Rc, sync::Arc, task::Poll,
    time::Duration,
};

use ampdb_bynet::{Priority, at_priority, sleep, spawn};

use ampdb_rows::Table;

use crate::{
    FileError, LiveRun, Signal, Store, TableStore,
    table::{MOST_MERGED_ROWS, Merged, Span, merge},
};

/// A table is at rest from the second tick after its last write.
const TICK: Duration = Duration::from_millis(500);
const MOST_INPUTS: usize = 256;
const MOST_BYTES: u64 = 8 << 30;
/// Merging starts at this many runs, if they are inline or have lately been probed so many times.
const EAGER_RUNS: usize = 8;
const EAGER_PROBES: usize = 16 << 10;
const URGENT_RUNS: usize = 24;

/// What has happened to a table lately.
#[derive(Default)]
pub(crate) struct Activity {
    /// Counts down a tick at a time.
    written: Cell<u8>,
    /// Halves at each tick.
    probes: Cell<usize>,
    /// Something changed since a lane last found nothing to merge.
    due: [Cell<bool>; 2],
    merging: [Cell<bool>; 2],
}

/// Each has a task of its own, so that a long merge of files does not hold up the memory table.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Inline,
    Files,
}

#[derive(Default)]
pub(crate) struct Merging {
    pub(crate) wake: Signal,
    due: [Cell<bool>; 2],
    ticking: Cell<bool>,
    pub(crate) merges: Cell<u64>,
}

impl Activity {
    pub(crate) fn added_run(&self) {
        self.due.iter().for_each(|due| due.set(true));
    }

    pub(crate) fn probed(&self, more: usize) {
        self.probes.update(|probes| (probes + more).min(8 * EAGER_PROBES));
    }
}

impl Store {
    pub(crate) fn start_merging(self: &Rc<Self>) {
        [Lane::Inline, Lane::Files]
            .into_iter()
            .for_each(|lane| spawn(Priority::Query, self.clone().run_lane(lane)));
        self.tables().iter().for_each(|table| self.touch(table));
    }

    /// Takes note that a table was written, or that a scan sealed its tail.
    pub fn touch(self: &Rc<Self>, table: &TableStore) {
        table.activity.written.set(2);
        if table.activity.due[Lane::Inline as usize].get() {
            self.wake_lanes();
        }
        if !self.merging.ticking.replace(true) {
            spawn(Priority::Query, self.clone().tick());
        }
    }

    fn wake_lanes(&self) {
        self.merging.due.iter().for_each(|due| due.set(true));
        self.merging.wake.notify();
    }

    /// Runs only while some table is in use, so an idle daemon sets no timer.
    async fn tick(self: Rc<Self>) {
        while self.merging.ticking.get() {
            sleep(TICK).await;
            self.merging.ticking.set(false);
            for table in self.tables().iter().filter(|table| table.activity.written.get() > 0) {
                table.activity.written.update(|ticks| ticks - 1);
                table.activity.probes.update(|probes| probes / 2);
                table.activity.added_run();
                self.merging.ticking.set(true);
            }
            self.wake_lanes();
        }
    }

    async fn run_lane(self: Rc<Self>, lane: Lane) {
        loop {
            self.merging.wake.until(|| self.merging.due[lane as usize].take()).await;
            for table in self.tables() {
                let Some(definition) = table.definition.borrow().clone() else { continue };
                let is_due = table.activity.due[lane as usize].take();
                let Some((runs, split)) = is_due.then(|| choose(&table, &definition, lane)).flatten() else {
                    continue;
                };
                table.activity.merging[lane as usize].set(true);
                let priority = priority(&table, lane);
                let merging = unless_emptied(table.clone(), definition.clone(), runs, split);
                match at_priority(priority, merging).await {
                    None => {}
                    // A column added meanwhile is missing from the output as it was from the inputs.
                    Some(Ok(merged)) => {
                        table.install(merged).await;
                        self.merging.merges.update(|merges| merges + 1);
                        table.activity.added_run();
                        self.wake_lanes();
                        self.checkpoints.wake.notify();
                    }
                    Some(Err(error)) => {
                        tracing::warn!("a merge of {} failed: {error}", definition.name);
                        sleep(TICK).await;
                    }
                }
                table.activity.merging[lane as usize].set(false);
            }
        }
    }

    /// Holds a load back while merges are far behind it.
    pub async fn wait_for_merges(&self, table: &TableStore) {
        let most = 4 * table.volume.tuning.busy_runs;
        let is_crowded = || table.run_count() > most && spans(table).values().any(|runs| runs.len() > most);
        while table.activity.merging.iter().any(Cell::get) && is_crowded() {
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// How many runs are waiting to be merged, or being merged.
    pub fn merge_backlog(&self) -> usize {
        let backlog = |table: &Rc<TableStore>| -> usize {
            let chosen = |(span, runs)| choose_from(table, span, runs, 2, true);
            spans(table).into_iter().filter_map(chosen).map(|(runs, _)| runs.len()).sum()
        };
        self.tables().iter().map(backlog).sum()
    }
}

/// Inline runs are merged in a writer's pauses, unless they pile up or slow lookups down.
fn priority(table: &TableStore, lane: Lane) -> Priority {
    let inline = table.runs().iter().filter(|live| live.run.file().is_none()).count();
    let is_urgent = inline > URGENT_RUNS || table.activity.probes.get() >= EAGER_PROBES;
    if lane == Lane::Inline && is_urgent { Priority::Query } else { Priority::Background }
}

async fn unless_emptied(
    table: Rc<TableStore>,
    definition: Arc<Table>,
    runs: Vec<LiveRun>,
    split: Option<Span>,
) -> Option<Result<Merged, FileError>> {
    let mut merging = pin!(merge(&table.volume, &definition, runs, split));
    poll_fn(|context| match table.run_count() {
        0 => Poll::Ready(None),
        _ => merging.as_mut().poll(context).map(Some),
    })
    .await
}

fn spans(table: &TableStore) -> BTreeMap<Span, Vec<LiveRun>> {
    table
        .definition
        .borrow()
        .as_ref()
        .map(|definition| Span::group(definition, table.runs()))
        .unwrap_or_default()
}

/// Runs to merge, and the span of partitions to split them by.
type Choice = Option<(Vec<LiveRun>, Option<Span>)>;

fn choose(table: &TableStore, definition: &Table, lane: Lane) -> Choice {
    let Activity { written, probes, .. } = &table.activity;
    let at_rest = written.get() == 0;
    let (files, inline): (Vec<_>, Vec<_>) =
        table.runs().into_iter().partition(|live| live.run.file().is_some());
    let tuning = table.volume.tuning;
    let least = match lane {
        _ if at_rest => 2,
        Lane::Files if probes.get() < EAGER_PROBES => tuning.busy_runs,
        _ => EAGER_RUNS.min(tuning.busy_runs),
    };
    let oversized = |live: &LiveRun| live.run.bytes() > 2 * tuning.inline_bytes as u64;
    match lane {
        Lane::Inline if inline.iter().any(oversized) || at_rest && inline.len() > 1 => Some((inline, None)),
        Lane::Inline => choose_from(table, Span::default(), inline, least, at_rest),
        Lane::Files => (Span::group(definition, files).into_iter().rev())
            .find_map(|(span, runs)| choose_from(table, span, runs, least, at_rest)),
    }
}

/// The most runs of like size, smallest first, so that each merge makes a row's run much larger.
fn choose_from(
    table: &TableStore,
    span: Span,
    mut runs: Vec<LiveRun>,
    least: usize,
    at_rest: bool,
) -> Choice {
    // A merge needs 4 bytes of memory a row, and a page of each input.
    let share = table.volume.memory_share();
    let most_rows = (share / 64).min(MOST_MERGED_ROWS);
    runs.sort_by_key(LiveRun::live_rows);
    let (mut rows, mut live_rows, mut bytes, mut pages, mut count) = (0, 0, 0, 0, 0);
    let mut split = None;
    for (taken, live) in (1..=MOST_INPUTS).zip(&runs) {
        (rows, live_rows, bytes) =
            (rows + live.run.rows, live_rows + live.live_rows(), bytes + live.run.bytes());
        pages += live.run.bytes() / live.run.directory.pages.len() as u64;
        if rows > most_rows || bytes > MOST_BYTES || taken > 2 && pages > share / 16 {
            break;
        }
        let grows_enough =
            if at_rest { 4 * live_rows >= 5 * live.live_rows() } else { live_rows >= 3 * live.live_rows() };
        // Parts small enough to be inline are mixed again. With this much, they are half at most.
        if span.can_split() && bytes >= 32 * table.volume.tuning.inline_bytes as u64 {
            split = Some(span);
        }
        if split.is_some() || taken >= 2 && grows_enough {
            count = taken;
        }
    }
    let mergeable = runs.iter().filter(|live| live.run.rows <= most_rows / 2).count();
    if at_rest && split.is_some() || mergeable >= least && count >= (least / 4).max(2) {
        runs.truncate(count);
        return Some((runs, split));
    }
    // Or one run that is worth rewriting for its deleted rows alone.
    let wasteful = |live: &LiveRun| 5 * live.dead.count() >= live.run.rows * if at_rest { 1 } else { 4 };
    runs.into_iter().find(wasteful).map(|live| (vec![live], None))
}
