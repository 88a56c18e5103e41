//! Explores every order in which a few statements' lock messages can arrive, on two AMPs.

use std::collections::{BTreeMap, HashSet, VecDeque};

use ampdb_rows::{BucketMap, RowHash, TableName};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{Severity::*, *};

const AMPS: usize = 2;
const ON_AMP_0: RowHash = RowHash(1);
const ON_AMP_1: RowHash = RowHash(u32::MAX);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Message {
    Try(Step),
    Acquire(Step),
    Release(Site),
}

/// A one-statement transaction. It sends a round of messages, and the next when all are answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Statement {
    rounds: VecDeque<Vec<Message>>,
    /// What it does instead if a try is refused.
    fallback: VecDeque<Vec<Message>>,
    in_flight: Vec<Message>,
    unanswered: usize,
    refused: bool,
}

#[derive(Clone)]
struct World {
    statements: Vec<Statement>,
    sites: BTreeMap<Site, LockTable<(usize, Step)>>,
}

fn release(steps: &[Step]) -> Vec<Message> {
    let amps = (0..AMPS).map(Site::Amp).filter(|_| steps.iter().any(|step| step.then_all_amps));
    let sites: std::collections::BTreeSet<_> = steps.iter().map(|step| step.site).chain(amps).collect();
    sites.into_iter().map(Message::Release).collect()
}

fn one_by_one(steps: &[Step]) -> VecDeque<Vec<Message>> {
    steps.iter().map(|step| vec![Message::Acquire(step.clone())]).chain([release(steps)]).collect()
}

/// What the engine does with a lock set.
fn with_gatekeeper(locks: &LockSet, layout: Layout<'_>) -> Statement {
    let ordered = one_by_one(&locks.ordered_steps(layout));
    match locks.direct_steps(layout) {
        None => Statement { rounds: ordered, ..Statement::default() },
        Some(steps) if steps.len() == 1 => Statement { rounds: one_by_one(&steps), ..Statement::default() },
        Some(steps) => Statement {
            rounds: [steps.iter().cloned().map(Message::Try).collect(), release(&steps)].into(),
            fallback: [release(&steps)].into_iter().chain(ordered).collect(),
            ..Statement::default()
        },
    }
}

/// The same locks, asked of the AMPs directly.
fn without_gatekeeper(locks: &LockSet, layout: Layout<'_>) -> Statement {
    let steps =
        locks.direct_steps(layout).unwrap_or_else(|| all_amps(&locks.ordered_steps(layout).pop().unwrap()));
    let rounds = [steps.iter().cloned().map(Message::Acquire).collect(), release(&steps)].into();
    Statement { rounds, ..Statement::default() }
}

fn all_amps(step: &Step) -> Vec<Step> {
    let requests = vec![*step.requests.last().unwrap()];
    (0..AMPS)
        .map(|amp| Step { site: Site::Amp(amp), requests: requests.clone(), then_all_amps: false })
        .collect()
}

impl World {
    fn deliver(&mut self, from: usize, place: usize) {
        let txn = TxnId { started: from as u64, session: 0 };
        let mut granted = Vec::new();
        match self.statements[from].in_flight.remove(place) {
            Message::Try(step) => {
                let table = self.sites.entry(step.site).or_default();
                self.statements[from].refused |=
                    !step.requests.iter().all(|&request| table.try_acquire(txn, request));
                self.statements[from].unanswered -= 1;
            }
            Message::Acquire(step) => {
                granted.extend(self.sites.entry(step.site).or_default().acquire(
                    txn,
                    step.requests.clone(),
                    (from, step),
                ));
            }
            Message::Release(site) => {
                self.sites.entry(site).or_default().release(txn, &mut granted);
                self.statements[from].unanswered -= 1;
            }
        }
        for (owner, step) in granted {
            let statement = &mut self.statements[owner];
            statement.unanswered -= 1;
            if step.then_all_amps {
                statement.in_flight.extend(all_amps(&step).into_iter().map(Message::Acquire));
                statement.unanswered += AMPS;
            }
        }
        self.start_rounds();
    }

    fn start_rounds(&mut self) {
        for statement in self.statements.iter_mut().filter(|statement| statement.unanswered == 0) {
            if std::mem::take(&mut statement.refused) {
                statement.rounds = std::mem::take(&mut statement.fallback);
            }
            statement.in_flight = statement.rounds.pop_front().unwrap_or_default();
            statement.unanswered = statement.in_flight.len();
        }
    }
}

/// Whether any interleaving ends with statements that wait for ever.
fn can_deadlock(
    statements: &[Vec<(Object, Severity)>],
    placement: Placement,
    protocol: fn(&LockSet, Layout<'_>) -> Statement,
) -> bool {
    let layout = Layout { buckets: &BucketMap::even(AMPS), placement };
    let statement =
        |locks: &Vec<_>| protocol(&LockSet::new(locks.iter().copied(), &LockSet::default()), layout);
    let mut start = World { statements: statements.iter().map(statement).collect(), sites: BTreeMap::new() };
    start.start_rounds();
    let (mut unexplored, mut seen) = (vec![start], HashSet::new());
    while let Some(world) = unexplored.pop() {
        let entries = world
            .sites
            .iter()
            .flat_map(|(&site, table)| table.entries(true).into_iter().map(move |entry| (site, entry)));
        let locks: Vec<_> = entries
            .map(|(site, entry)| (site, entry.txn, entry.object, entry.mode, entry.waits.is_some()))
            .collect();
        if !seen.insert((world.statements.clone(), locks)) {
            continue;
        }
        if world.statements.iter().all(|statement| statement.in_flight.is_empty())
            && world.statements.iter().any(|statement| statement.unanswered > 0)
        {
            return true;
        }
        for (from, statement) in world.statements.iter().enumerate() {
            for place in 0..statement.in_flight.len() {
                let mut next = world.clone();
                next.deliver(from, place);
                unexplored.push(next);
            }
        }
    }
    false
}

fn only_the_gatekeeper_prevents_deadlock(statements: &[Vec<(Object, Severity)>]) {
    for placement in [Placement::Dedicated, Placement::Hashed] {
        assert!(can_deadlock(statements, placement, without_gatekeeper));
        assert!(!can_deadlock(statements, placement, with_gatekeeper));
    }
}

#[test]
fn a_reader_against_a_deleter() {
    let table = Object::table(&TableName::new("d", "t"));
    only_the_gatekeeper_prevents_deadlock(&[vec![(table, Read)], vec![(table, Write)]]);
}

#[test]
fn a_multi_row_insert_against_a_scan() {
    let name = TableName::new("d", "t");
    let insert = [ON_AMP_0, ON_AMP_1].map(|hash| (Object::row(&name, hash), Write)).to_vec();
    only_the_gatekeeper_prevents_deadlock(&[insert, vec![(Object::table(&name), Read)]]);
}

#[test]
fn no_mix_of_statements_deadlocks() {
    let mut objects = vec![Object::database(&"d".into())];
    for name in ["t", "u"].map(|table| TableName::new("d", table)) {
        objects.extend([Object::table(&name), Object::row(&name, ON_AMP_0), Object::row(&name, ON_AMP_1)]);
    }
    let mut random = StdRng::seed_from_u64(7);
    for round in 0..120 {
        let mut lock = || {
            (
                objects[random.random_range(0..objects.len())],
                [Access, Read, Write, Write, Exclusive][random.random_range(0..5)],
            )
        };
        let mut statements = vec![vec![lock(), lock()], vec![lock(), lock(), lock()]];
        if round % 10 == 0 {
            statements.push(vec![lock()]);
        }
        let placement = if round % 3 == 0 { Placement::Hashed } else { Placement::Dedicated };
        assert!(!can_deadlock(&statements, placement, with_gatekeeper), "{statements:?}");
    }
}
