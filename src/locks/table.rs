//! Who holds and who waits for what, at one site. An AMP and the gatekeeper each have one.

use std::collections::VecDeque;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::{Mode, Object, TxnId};

pub type Request = (Object, Mode);

/// Requests are served in arrival order, and one passes a waiter only if it is compatible with it.
/// A holder's upgrade goes first, since whoever it passes may be waiting for it.
///
/// `W` is what a waiter leaves to be given back when it has all its locks.
#[derive(Clone)]
pub struct LockTable<W> {
    queues: HashMap<Object, Queue>,
    held: HashMap<TxnId, SmallVec<Object, 3>>,
    waiters: HashMap<TxnId, Waiter<W>>,
    tickets: u64,
}

#[derive(Clone, Default)]
struct Queue {
    holders: SmallVec<(TxnId, Mode), 1>,
    waiting: VecDeque<(TxnId, Mode)>,
}

#[derive(Clone)]
struct Waiter<W> {
    object: Object,
    ticket: u64,
    rest: std::vec::IntoIter<Request>,
    token: W,
}

/// One lock that is held or waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub txn: TxnId,
    pub object: Object,
    pub mode: Mode,
    /// For a waiter: a number that no other wait at this site has, and who is in its way.
    pub waits: Option<(u64, Vec<TxnId>)>,
}

impl Queue {
    fn mode_of(&self, txn: TxnId) -> Option<Mode> {
        self.holders.iter().find(|holder| holder.0 == txn).map(|holder| holder.1)
    }

    /// Who keeps `txn` from `mode`, if `ahead` waiters came before it.
    fn blockers(&self, txn: TxnId, mode: Mode, ahead: usize) -> impl Iterator<Item = TxnId> {
        let ahead = if ahead > 0 && self.mode_of(txn).is_some() { 0 } else { ahead };
        let others = self.holders.iter().chain(self.waiting.range(..ahead));
        others.filter(move |other| other.0 != txn && !other.1.allows(mode)).map(|other| other.0)
    }

    /// A waiter's blockers, less the waiters that a nearer one waits for too. So a long queue for one
    /// row is a chain, and not a wait for every pair.
    fn nearest_blockers(&self, place: usize) -> Vec<TxnId> {
        let (txn, mode) = self.waiting[place];
        let mut blockers: Vec<_> = self.blockers(txn, mode, 0).collect();
        let ahead = if self.mode_of(txn).is_some() { 0 } else { place };
        for &(other, wanted) in self.waiting.range(..ahead).rev().filter(|other| !other.1.allows(mode)) {
            blockers.push(other);
            if wanted.covers(mode) && self.mode_of(other).is_none() {
                break;
            }
        }
        blockers
    }

    /// True if the transaction held nothing here before.
    fn grant(&mut self, txn: TxnId, mode: Mode) -> bool {
        let holder = self.holders.iter_mut().find(|holder| holder.0 == txn);
        holder
            .map(|holder| holder.1 = holder.1.join(mode))
            .ok_or_else(|| self.holders.push((txn, mode)))
            .is_err()
    }
}

impl<W> Default for LockTable<W> {
    fn default() -> Self {
        Self { queues: HashMap::new(), held: HashMap::new(), waiters: HashMap::new(), tickets: 0 }
    }
}

impl<W> LockTable<W> {
    /// Grants one request, unless it would have to wait.
    pub fn try_acquire(&mut self, txn: TxnId, (object, mode): Request) -> bool {
        let queue = self.queues.entry(object).or_default();
        if queue.mode_of(txn).is_some_and(|held| held.covers(mode)) {
            return true;
        }
        let free = queue.blockers(txn, mode, queue.waiting.len()).next().is_none();
        if free && queue.grant(txn, mode) {
            self.held.entry(txn).or_default().push(object);
        }
        free
    }

    /// Takes the locks in order, waiting where it must. Gives the token back once it has them all:
    /// now, or from a later `release` or `withdraw`.
    pub fn acquire(&mut self, txn: TxnId, requests: Vec<Request>, token: W) -> Option<W> {
        self.advance(txn, requests.into_iter(), token)
    }

    fn advance(&mut self, txn: TxnId, mut rest: std::vec::IntoIter<Request>, token: W) -> Option<W> {
        let Some((object, mode)) = rest.find(|&request| !self.try_acquire(txn, request)) else {
            return Some(token);
        };
        let queue = self.queues.get_mut(&object).expect("something is in the way");
        let upgrades = queue.waiting.iter().take_while(|waiter| queue.mode_of(waiter.0).is_some()).count();
        let place = if queue.mode_of(txn).is_some() { upgrades } else { queue.waiting.len() };
        queue.waiting.insert(place, (txn, mode));
        self.tickets += 1;
        let earlier = self.waiters.insert(txn, Waiter { object, ticket: self.tickets, rest, token });
        assert!(earlier.is_none(), "a transaction waits once at a site");
        None
    }

    /// Ends a transaction's wait, if it has one here, and gives its token. It keeps what it holds.
    pub fn withdraw(&mut self, txn: TxnId, granted: &mut Vec<W>) -> Option<W> {
        let waiter = self.waiters.remove(&txn)?;
        self.queues.get_mut(&waiter.object)?.waiting.retain(|waiting| waiting.0 != txn);
        self.serve(waiter.object, granted);
        Some(waiter.token)
    }

    /// Lets go of everything that a transaction holds or waits for here.
    pub fn release(&mut self, txn: TxnId, granted: &mut Vec<W>) {
        self.withdraw(txn, granted);
        // Parts before their parents, so that whoever gets a table finds its rows free.
        for object in self.held.remove(&txn).into_iter().flatten().rev() {
            self.queues.get_mut(&object).expect("it is held").holders.retain(|holder| holder.0 != txn);
            self.serve(object, granted);
        }
    }

    fn serve(&mut self, object: Object, granted: &mut Vec<W>) {
        let queue = self.queues.get_mut(&object).expect("it has just changed");
        let (mut served, mut place) = (Vec::new(), 0);
        while let Some(&(txn, mode)) = queue.waiting.get(place) {
            if queue.blockers(txn, mode, place).next().is_some() {
                place += 1;
                continue;
            }
            queue.waiting.remove(place);
            if queue.grant(txn, mode) {
                self.held.entry(txn).or_default().push(object);
            }
            served.push(txn);
        }
        if queue.holders.is_empty() {
            self.queues.remove(&object);
        }
        for txn in served {
            let waiter = self.waiters.remove(&txn).expect("it was queued");
            granted.extend(self.advance(txn, waiter.rest, waiter.token));
        }
    }

    /// How many waits have begun here.
    pub fn waits_begun(&self) -> u64 {
        self.tickets
    }

    /// Whether a transaction's wait is still the one with this ticket.
    pub fn is_waiting(&self, txn: TxnId, ticket: u64) -> bool {
        self.waiters.get(&txn).is_some_and(|waiter| waiter.ticket == ticket)
    }

    /// The waiters and, if asked, the holders, each object's in arrival order.
    pub fn entries(&self, holders: bool) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (&object, queue) in &self.queues {
            let held = queue.holders.iter().filter(|_| holders);
            entries.extend(held.map(|&(txn, mode)| Entry { txn, object, mode, waits: None }));
            entries.extend(queue.waiting.iter().enumerate().map(|(place, &(txn, mode))| {
                let waits = (self.waiters[&txn].ticket, queue.nearest_blockers(place));
                Entry { txn, object, mode, waits: Some(waits) }
            }));
        }
        entries.sort_by_key(|entry| entry.object);
        entries
    }
}

#[cfg(test)]
mod tests {
    use ampdb_rows::TableName;

    use super::*;
    use crate::Severity::{self, *};

    fn txn(number: u32) -> TxnId {
        TxnId { started: number.into(), session: number }
    }

    fn ask(table: &mut LockTable<u32>, number: u32, severity: Severity) -> bool {
        let request = (Object::table(&TableName::new("d", "t")), Mode::whole(severity));
        table.acquire(txn(number), vec![request], number).is_some()
    }

    fn release(table: &mut LockTable<u32>, number: u32) -> Vec<u32> {
        let mut granted = Vec::new();
        table.release(txn(number), &mut granted);
        granted
    }

    #[test]
    fn a_request_passes_only_waiters_that_it_is_compatible_with() {
        let table = &mut LockTable::default();
        let requests = [(1, Read), (2, Write), (3, Read), (4, Access), (5, Exclusive), (6, Access)];
        assert_eq!(
            requests.map(|(number, severity)| ask(table, number, severity)),
            [true, false, false, true, false, false]
        );
        assert_eq!(
            [1, 2, 3, 4, 5, 6].map(|number| release(table, number)),
            [&[2][..], &[3], &[], &[5], &[6], &[]]
        );
        assert!(table.queues.is_empty() && table.held.is_empty());
    }

    #[test]
    fn a_queue_of_writers_is_reported_as_a_chain() {
        let table = &mut LockTable::default();
        (1..=5).for_each(|number| _ = ask(table, number, if number == 3 { Read } else { Write }));
        let blockers = |entry: Entry| Vec::from_iter(entry.waits.unwrap().1.iter().map(|txn| txn.session));
        let found: Vec<_> = table.entries(false).into_iter().map(blockers).collect();
        assert_eq!(found, [&[1][..], &[1, 2], &[1, 3, 2], &[1, 4]]);
    }

    #[test]
    fn an_upgrade_goes_before_waiters() {
        let table = &mut LockTable::default();
        let requests = [(1, Read), (2, Read), (3, Write), (1, Write)];
        assert_eq!(
            requests.map(|(number, severity)| ask(table, number, severity)),
            [true, true, false, false]
        );
        assert_eq!([2, 1].map(|number| release(table, number)), [[1], [3]]);
    }

    #[test]
    fn a_withdrawn_waiter_frees_those_behind_it() {
        let table = &mut LockTable::default();
        assert_eq!([ask(table, 1, Read), ask(table, 2, Write), ask(table, 3, Read)], [true, false, false]);
        let mut granted = Vec::new();
        assert_eq!(table.withdraw(txn(2), &mut granted), Some(2));
        assert_eq!(granted, [3]);
    }
}
