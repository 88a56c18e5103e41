//! One table's rows on one AMP: the committed ones, and each open transaction's draft.

mod draft;
mod id_list;
mod lookup;
mod merge;
mod partitions;
mod row_set;
mod tail;

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    sync::Arc,
};

use ampdb_rows::{Table, TableId};
pub use draft::Draft;
use draft::Workspace;
pub use lookup::{Found, Lookup};
pub(crate) use merge::{MOST_MERGED_ROWS, Merged, merge};
pub(crate) use partitions::Span;
use row_set::RowSet;

use crate::{LiveRun, Signal, View, Volume, record::TableChange, run::RunFile};

pub struct TableStore {
    pub id: TableId,
    pub volume: Rc<Volume>,
    /// None until its creation commits, and after it is dropped.
    pub(crate) definition: RefCell<Option<Arc<Table>>>,
    committed: RefCell<RowSet>,
    /// The drafts that have deleted committed rows, whose places must follow those rows.
    deleters: RefCell<Vec<Weak<RefCell<Workspace>>>>,
    /// Files that only recovery needs, until the next checkpoint.
    pub(crate) retired: RefCell<Vec<Rc<RunFile>>>,
    /// While anyone works with places across waits, finished merges queue here.
    holds: Cell<usize>,
    unheld: Signal,
    finished: RefCell<Vec<Merged>>,
    pub(crate) activity: crate::merging::Activity,
}

/// Keeps committed rows in their places.
pub struct Hold(Rc<TableStore>);

impl TableStore {
    pub(crate) fn new(volume: Rc<Volume>, id: TableId) -> Rc<Self> {
        let (definition, committed, deleters, retired, holds, unheld, finished, activity) =
            Default::default();
        Rc::new(Self {
            id,
            volume,
            definition,
            committed,
            deleters,
            retired,
            holds,
            unheld,
            finished,
            activity,
        })
    }

    /// The committed rows.
    pub fn view(&self) -> View {
        self.seal();
        View { runs: self.runs() }
    }

    pub(crate) fn runs(&self) -> Vec<LiveRun> {
        self.committed.borrow().runs.clone()
    }

    pub fn rows(&self) -> u64 {
        self.committed.borrow().rows()
    }

    pub fn is_empty(&self) -> bool {
        let committed = self.committed.borrow();
        committed.tail.count == 0 && committed.runs.iter().all(|run| run.live_rows() == 0)
    }

    pub fn bytes(&self) -> u64 {
        self.committed.borrow().bytes()
    }

    pub fn run_count(&self) -> usize {
        self.committed.borrow().runs.len()
    }

    fn each_deleter(&self, mut action: impl FnMut(&mut Workspace)) {
        self.deleters
            .borrow_mut()
            .retain(|weak| weak.upgrade().map(|workspace| action(&mut workspace.borrow_mut())).is_some());
    }

    /// Makes the tail into a run.
    fn seal(&self) {
        if let Some(run) = self.committed.borrow_mut().seal(&self.volume) {
            self.each_deleter(|workspace| workspace.follow_tail(&run));
            self.activity.added_run();
        }
    }

    /// Takes note of searches for a key in a run, which merging would make fewer.
    pub fn count_probes(&self, probes: usize) {
        self.activity.probed(probes);
    }

    pub fn hold(self: &Rc<Self>) -> Hold {
        self.holds.update(|holds| holds + 1);
        Hold(self.clone())
    }

    /// Puts a merge's runs in the place of its inputs.
    pub(crate) async fn install(&self, merged: Merged) {
        self.finished.borrow_mut().push(merged);
        self.install_finished();
        self.unheld.until(|| self.finished.borrow().is_empty()).await;
    }

    fn install_finished(&self) {
        if self.holds.get() > 0 {
            return;
        }
        for merged in self.finished.take() {
            if self.committed.borrow_mut().install(&merged) {
                self.each_deleter(|workspace| workspace.follow_merge(&merged));
                self.retire(merged.inputs());
            }
        }
        self.unheld.notify();
    }

    fn retire<'a>(&self, runs: impl Iterator<Item = &'a LiveRun>) {
        let files = runs.filter_map(|live| live.run.file()).filter(|file| file.is_named());
        self.retired.borrow_mut().extend(files.cloned());
    }

    /// Forgets every row. The files can go at once: recovery skips all that came before this.
    pub(crate) fn clear(&self) {
        let runs = self.committed.take().runs;
        runs.iter()
            .filter_map(|live| live.run.file())
            .chain(&self.retired.take())
            .for_each(|file| file.release());
    }

    /// All its rows, as a manifest holds them.
    pub(crate) fn capture(&self) -> TableChange {
        self.committed.borrow().store(self.id)
    }

    /// Seals the tail, unless its rows have the columns that `table` has.
    pub(crate) fn conform(&self, table: &Arc<Table>) {
        if !self.committed.borrow().tail.suits(table) {
            self.seal();
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.update(|holds| holds - 1);
        self.0.install_finished();
    }
}
