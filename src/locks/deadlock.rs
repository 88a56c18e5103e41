//! Finds the cycles in who waits for whom, across all sites.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Mode, Object, Site, TxnId};

/// One transaction that is held up by another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub waiter: TxnId,
    pub blocker: TxnId,
    pub site: Site,
    pub ticket: u64,
    pub object: Object,
    pub mode: Mode,
}

/// The cycles to break, each starting with the wait of its youngest transaction, the victim.
/// With the victims gone there is no cycle left.
pub fn deadlocks(waits: &[Wait]) -> Vec<Vec<Wait>> {
    let mut edges = BTreeMap::<TxnId, Vec<Wait>>::new();
    waits.iter().for_each(|&wait| edges.entry(wait.waiter).or_default().push(wait));
    let mut cycles = Vec::new();
    // A depth-first search that uses up edges: one that led to no cycle never will.
    while let Some(&start) = edges.keys().next() {
        let (mut path, mut on_path) = (Vec::<Wait>::new(), BTreeSet::new());
        loop {
            let current = path.last().map_or(start, |wait| wait.blocker);
            if on_path.contains(&current) {
                let mut cycle = path.split_off(
                    path.iter().position(|wait| wait.waiter == current).expect("it is on the path"),
                );
                let youngest =
                    (0..cycle.len()).max_by_key(|&at| cycle[at].waiter).expect("a cycle has edges");
                cycle.rotate_left(youngest);
                edges.remove(&cycle[0].waiter);
                cycles.push(cycle);
                break;
            }
            if let Some(&wait) = edges.get(&current).and_then(|waits| waits.last()) {
                on_path.insert(current);
                path.push(wait);
                continue;
            }
            edges.remove(&current);
            let Some(dead_end) = path.pop() else { break };
            on_path.remove(&dead_end.waiter);
            edges.get_mut(&dead_end.waiter).expect("the edge is its last").pop();
        }
    }
    cycles
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(edges: &[(u32, u32)]) -> Vec<Vec<u32>> {
        let txn = |number: u32| TxnId { started: number.into(), session: number };
        let (site, object, mode) = (Site::Amp(0), Object::database(&"d".into()), Mode::default());
        let wait = |&(waiter, blocker): &(u32, u32)| Wait {
            waiter: txn(waiter),
            blocker: txn(blocker),
            site,
            ticket: 0,
            object,
            mode,
        };
        let found = deadlocks(&edges.iter().map(wait).collect::<Vec<_>>());
        found.iter().map(|cycle| cycle.iter().map(|wait| wait.waiter.session).collect()).collect()
    }

    #[test]
    fn the_youngest_of_each_cycle_is_its_victim() {
        assert!(cycles(&[(1, 2), (1, 3), (2, 4), (3, 4)]).is_empty());
        assert_eq!(cycles(&[(9, 1), (1, 3), (3, 2), (2, 1)]), [[3, 2, 1]]);
        assert_eq!(cycles(&[(1, 3), (3, 1), (2, 3), (3, 2)]).len(), 1, "one victim ends both cycles");
        assert_eq!(cycles(&[(1, 2), (2, 1), (1, 3), (3, 1)]), [[3, 1], [2, 1]]);
    }
}
