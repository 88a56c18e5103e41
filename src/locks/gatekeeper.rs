//! The order in which a statement takes its locks, so that one-statement transactions never deadlock.
//!
//! A lock on a whole table is first taken on its *pseudo table* at the gatekeeper, so that those who
//! go on to wait at several AMPs never conflict with each other there. Rows on several AMPs may be
//! *tried* without the gatekeeper, but to *wait* for them a statement passes it too.

use std::collections::BTreeMap;

use ampdb_rows::BucketMap;

use crate::{Mode, Object, Request, Severity};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// On a thread of its own.
    #[default]
    Dedicated,
    /// On the AMP that the table's name hashes to.
    Hashed,
}

/// A lock table, by the node that it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site {
    Gatekeeper(usize),
    Amp(usize),
}

impl Site {
    pub fn node(self) -> usize {
        let (Self::Gatekeeper(node) | Self::Amp(node)) = self;
        node
    }
}

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub buckets: &'a BucketMap,
    pub placement: Placement,
}

impl Layout<'_> {
    /// Where an object's pseudo table is. The dedicated gatekeeper is the node after the AMPs.
    pub fn gatekeeper(self, object: Object) -> Site {
        Site::Gatekeeper(match self.placement {
            Placement::Dedicated => self.buckets.amps(),
            Placement::Hashed => self.buckets.amp_of(object.pseudo_hash()),
        })
    }
}

/// Locks to take at one site, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub site: Site,
    pub requests: Vec<Request>,
    /// Whether the gatekeeper then has every AMP take the last of them.
    pub then_all_amps: bool,
}

/// Locks with the intentions that they imply, each object once, at its final severity.
#[derive(Clone, Debug, Default)]
pub struct LockSet(BTreeMap<Object, Mode>);

impl LockSet {
    /// What `wanted` adds to the locks in `held`.
    pub fn new(wanted: impl IntoIterator<Item = (Object, Severity)>, held: &Self) -> Self {
        let mut wanted: Vec<_> = wanted.into_iter().collect();
        wanted.sort_unstable();
        let mut set = Self::default();
        for (object, severity) in wanted {
            if !held.covers(object, severity) && !set.covers(object, severity) {
                set.add(object, Mode::whole(severity));
                object.lineage().skip(1).for_each(|parent| set.add(parent, Mode::intention(severity)));
            }
        }
        set
    }

    fn add(&mut self, object: Object, mode: Mode) {
        let joined = self.0.entry(object).or_default();
        *joined = joined.join(mode);
    }

    /// Whether the object, or something that contains it, is locked at least this strongly.
    pub fn covers(&self, object: Object, severity: Severity) -> bool {
        object.lineage().any(|object| self.0.get(&object).is_some_and(|mode| mode.whole >= Some(severity)))
    }

    /// Remembers the tables and databases of a set that was granted. Rows are cheap to ask for again.
    pub fn keep(&mut self, granted: &Self) {
        granted.tables_and_databases().for_each(|(object, mode)| self.add(object, mode));
    }

    fn tables_and_databases(&self) -> impl Iterator<Item = Request> {
        self.0.iter().map(|(&object, &mode)| (object, mode)).filter(|(object, _)| object.row_hash().is_none())
    }

    /// For a set of row hashes only: one step for each of their AMPs, with no gatekeeper. A single
    /// step may wait. Several must only be tried.
    pub fn direct_steps(&self, layout: Layout<'_>) -> Option<Vec<Step>> {
        if self.tables_and_databases().any(|(_, mode)| mode.whole.is_some()) {
            return None;
        }
        let mut by_amp = BTreeMap::<usize, BTreeMap<Object, Mode>>::new();
        for (&object, hash) in self.0.keys().filter_map(|object| Some((object, object.row_hash()?))) {
            by_amp
                .entry(layout.buckets.amp_of(hash))
                .or_default()
                .extend(object.lineage().map(|object| (object, self.0[&object])));
        }
        let step = |(amp, requests): (usize, BTreeMap<_, _>)| Step {
            site: Site::Amp(amp),
            requests: requests.into_iter().collect(),
            then_all_amps: false,
        };
        Some(by_amp.into_iter().map(step).collect())
    }

    /// Steps that may each wait, to be taken one after another.
    pub fn ordered_steps(&self, layout: Layout<'_>) -> Vec<Step> {
        let mut steps = Vec::<Step>::new();
        for (&object, &mode) in &self.0 {
            let site = object
                .row_hash()
                .map_or_else(|| layout.gatekeeper(object), |hash| Site::Amp(layout.buckets.amp_of(hash)));
            if steps.last().is_none_or(|last| last.site != site || last.then_all_amps) {
                // The gatekeeper holds the database's intention, so an AMP needs only the table's.
                let table = object.row_hash().and(object.parent()).map(|table| (table, self.0[&table]));
                steps.push(Step { site, requests: table.into_iter().collect(), then_all_amps: false });
            }
            let step = steps.last_mut().expect("there is one now");
            step.requests.push((object, mode));
            step.then_all_amps = object.row_hash().is_none() && mode.whole.is_some();
        }
        steps
    }
}
