//! A node's lock tables: the gatekeeper's pseudo tables, an AMP's real locks, or both.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Instant,
};

use ampdb_bynet::{self as bynet, Reply, on};
use ampdb_locks::{Entry, LockTable, Mode, Request, Site, Step, TxnId};
use ampdb_rows::{Code, Error, Result};

use super::{describe, detector};

/// Why a step did not get its locks.
#[derive(Clone)]
pub(crate) enum Denied {
    /// It would have had to wait for this.
    Busy(Request),
    Withdrawn(Error),
}

/// Who to tell about a step: the coordinator itself, or every AMP, which each tell the coordinator.
struct Waiter {
    txn: TxnId,
    replies: Vec<Reply<Result<(), Denied>>>,
    then_all_amps: Option<Request>,
    at_gatekeeper: bool,
    nowait: bool,
    since: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct LockSite {
    gatekeeper: RefCell<LockTable<Waiter>>,
    amp: RefCell<LockTable<Waiter>>,
    /// How many waits had begun when the detector was last told, and whether it has looked since.
    reported: Cell<u64>,
    unseen: Cell<bool>,
    pub(super) detector: detector::Detector,
    messages: Cell<u64>,
    grants: Cell<u64>,
    waited_micros: Cell<u64>,
}

pub(crate) fn lock_site() -> Rc<LockSite> {
    bynet::local().expect("every node has one")
}

/// NOWAIT's error. Only an AMP can name the object.
pub(crate) fn refusal((object, mode): Request) -> Error {
    Error::new(
        Code::LockRefused,
        format!("a {mode} lock on {} is not free, and NOWAIT was given", describe(object)),
    )
}

impl Denied {
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Busy(request) => refusal(request),
            Self::Withdrawn(error) => error,
        }
    }
}

impl LockSite {
    pub(crate) fn install() {
        bynet::install(Rc::new(Self::default()));
    }

    fn table(&self, site: Site) -> &RefCell<LockTable<Waiter>> {
        match site {
            Site::Gatekeeper(_) => {
                self.messages.update(|messages| messages + 1);
                &self.gatekeeper
            }
            Site::Amp(_) => &self.amp,
        }
    }

    /// Takes an AMP's locks up to the first that is not free.
    pub(crate) fn try_on_amp(
        &self,
        txn: TxnId,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<(), Request> {
        let mut table = self.amp.borrow_mut();
        requests.into_iter().find(|&request| !table.try_acquire(txn, request)).map_or(Ok(()), Err)
    }

    /// There is one reply, or one for each AMP if the step goes on to them.
    pub(crate) fn request(
        &self,
        txn: TxnId,
        step: Step,
        nowait: bool,
        replies: Vec<Reply<Result<(), Denied>>>,
    ) {
        let Step { site, mut requests, then_all_amps } = step;
        let then_all_amps = requests.last().copied().filter(|_| then_all_amps);
        let at_gatekeeper = matches!(site, Site::Gatekeeper(_));
        let waiter = Waiter { txn, replies, then_all_amps, at_gatekeeper, nowait, since: None };
        let mut table = self.table(site).borrow_mut();
        let Some(busy) = requests.iter().position(|&request| !table.try_acquire(txn, request)) else {
            drop(table);
            return self.answer(waiter, Ok(()));
        };
        if nowait {
            drop(table);
            return self.answer(waiter, Err(Denied::Busy(requests[busy])));
        }
        let granted =
            table.acquire(txn, requests.split_off(busy), Waiter { since: Some(Instant::now()), ..waiter });
        drop(table);
        self.grant(granted);
    }

    pub(crate) fn release(&self, site: Site, txn: TxnId) {
        let mut granted = Vec::new();
        self.table(site).borrow_mut().release(txn, &mut granted);
        self.grant(granted);
    }

    /// Ends a transaction's wait here, if it has one.
    pub(crate) fn withdraw(&self, site: Site, txn: TxnId, cause: Error) {
        let mut granted = Vec::new();
        let waiter = self.table(site).borrow_mut().withdraw(txn, &mut granted);
        waiter.into_iter().for_each(|waiter| self.answer(waiter, Err(Denied::Withdrawn(cause.clone()))));
        self.grant(granted);
    }

    pub(super) fn is_waiting(&self, site: Site, txn: TxnId, ticket: u64) -> bool {
        self.table(site).borrow().is_waiting(txn, ticket)
    }

    fn grant(&self, waiters: impl IntoIterator<Item = Waiter>) {
        waiters.into_iter().for_each(|waiter| self.answer(waiter, Ok(())));
        self.report_waits();
    }

    fn answer(&self, waiter: Waiter, outcome: Result<(), Denied>) {
        let Waiter { txn, replies, then_all_amps, at_gatekeeper, nowait, since } = waiter;
        since
            .inspect(|since| self.waited_micros.update(|micros| micros + since.elapsed().as_micros() as u64));
        self.grants.update(|grants| grants + u64::from(at_gatekeeper && outcome.is_ok()));
        for (amp, reply) in replies.into_iter().enumerate() {
            match then_all_amps.filter(|_| outcome.is_ok()) {
                Some((object, mode)) => {
                    // With the database's intention, or a lock on the database that the gatekeeper
                    // grants next could reach an AMP before this transaction's commit is published there.
                    let intention = Mode { whole: None, intention: mode.whole.max(mode.intention) };
                    let parent = object.parent().map(|database| (database, intention));
                    let requests = parent.into_iter().chain([(object, mode)]).collect();
                    let step = Step { site: Site::Amp(amp), requests, then_all_amps: false };
                    on(amp, move || lock_site().request(txn, step, nowait, vec![reply]));
                }
                None => reply.send(outcome.clone()),
            }
        }
    }

    fn waits_begun(&self) -> u64 {
        self.gatekeeper.borrow().waits_begun() + self.amp.borrow().waits_begun()
    }

    /// Only a new wait can close a cycle, so the detector sleeps until there is one.
    fn report_waits(&self) {
        if self.reported.replace(self.waits_begun()) != self.waits_begun() && !self.unseen.replace(true) {
            bynet::send(0, detector::wake);
        }
    }

    /// Without the `holders`, this is the detector's look.
    pub(super) fn entries(&self, holders: bool) -> Vec<(Site, Entry)> {
        self.unseen.update(|unseen| unseen && holders);
        let sites =
            [(Site::Gatekeeper(bynet::here()), &self.gatekeeper), (Site::Amp(bynet::here()), &self.amp)];
        sites
            .into_iter()
            .flat_map(|(site, table)| {
                table.borrow().entries(holders).into_iter().map(move |entry| (site, entry))
            })
            .collect()
    }

    pub(crate) fn counters(&self) -> [(&'static str, u64); 5] {
        [
            ("gatekeeper_messages", self.messages.get()),
            ("gatekeeper_grants", self.grants.get()),
            ("lock_waits", self.waits_begun()),
            ("lock_wait_microseconds", self.waited_micros.get()),
            ("lock_deadlocks", self.detector.deadlocks.get()),
        ]
    }
}
