//! The log's hard cases, each brought about on purpose.

use std::sync::Arc;

use ampdb_engine::{Action, Conflict, Point, Session, Transaction, Wait, bucket_map, catalog, statistics};
use ampdb_rows::{DataType, Table, hash};
use ampdb_storage::{
    Tuning,
    disk::{Fault, SECTOR},
};

use crate::{
    client,
    machine::{Files, Machine, Stop},
    model::{self, CLIENTS, Item},
};

/// Two AMPs, whose rows stay in the log until it is `checkpoint_bytes` long.
fn two_amps(checkpoint_bytes: u64) -> Machine {
    let mut machine = Machine::new(0);
    (machine.amps, machine.tuning) = (2, Tuning { checkpoint_bytes, ..Tuning::default() });
    machine.start().unwrap();
    machine
}

fn table() -> Arc<Table> {
    catalog().table(&model::name("multiset")).unwrap().clone()
}

/// One commit of a row with this value on each of these AMPs.
fn try_commit(machine: &Machine, amps: &'static [usize], value: u32) -> Result<(), Stop> {
    let insert = move |&amp: &usize| {
        let home =
            |key| bucket_map().amp_of(hash::of_values([(model::primary_index(key), DataType::BigInt)]));
        let item = Item { key: (0..).find(|&key| home(key) == amp).unwrap(), owner: CLIENTS, value };
        Point {
            table: table(),
            action: Action::Insert { row: item.row(&table()), conflict: Conflict::Error },
        }
    };
    let commit = async move {
        let (session, points) = (Session::open("dbc", "simulation"), amps.iter().map(insert).collect());
        Transaction::begin(&session)
            .points(points, Wait::default(), true)
            .await
            .map_err(|failure| failure.error)
    };
    machine.run(commit).map(drop)
}

fn commit(machine: &Machine, amps: &'static [usize], value: u32) {
    try_commit(machine, amps, value).unwrap();
}

fn values_after_a_power_cut(machine: &mut Machine) -> Vec<u32> {
    machine.cut_power();
    machine.start().unwrap();
    let read = async {
        let session = Session::open("dbc", "simulation");
        client::read(&Transaction::begin(&session).pin(&[table()], None, true).await, &table()).await
    };
    let mut values: Vec<_> = machine.run(read).unwrap().iter().map(|row| row.1.value).collect();
    values.sort_unstable();
    values
}

fn checkpoints(machine: &Machine) -> Vec<u64> {
    let nodes = machine.run(async { Ok(statistics().await) }).unwrap();
    nodes
        .iter()
        .flat_map(|node| &node.counters)
        .filter(|counter| counter.0 == "checkpoints")
        .map(|counter| counter.1)
        .collect()
}

/// The sectors that `after` has changed or added, unless to zeros.
fn written(before: &Files, after: &Files) -> Vec<(String, usize)> {
    let mut written = Vec::new();
    for (path, bytes) in after {
        for (number, sector) in bytes.chunks(SECTOR).enumerate() {
            if before[path].chunks(SECTOR).nth(number).unwrap_or(&[0; SECTOR]) != sector {
                written.push((path.clone(), number));
            }
        }
    }
    written
}

#[test]
fn a_commit_that_only_one_amp_logged_never_comes_back() {
    let mut machine = two_amps(1 << 20);
    let before = machine.disk.files();
    commit(&machine, &[0, 1], 1);
    let mut files = machine.disk.files();
    files.extend(before.into_iter().filter(|file| file.0.starts_with("amp-1/")));
    machine.install(&files);
    assert_eq!(values_after_a_power_cut(&mut machine), [0; 0]);
    // This raises the mark of the AMP that missed the first.
    commit(&machine, &[0, 1], 2);
    assert_eq!(values_after_a_power_cut(&mut machine), [2, 2]);
}

#[test]
fn recovery_relies_on_no_record_that_a_power_cut_could_still_take() {
    let mut machine = two_amps(1 << 20);
    for round in 0..300 {
        // The first commit grows the logs, so that the second's only operations are its two writes.
        commit(&machine, &[0, 1], 0);
        machine.rest();
        machine.disk.plan(Some((0, Fault::Crash)));
        try_commit(&machine, &[0, 1], 1).unwrap_err();
        machine.kill();
        machine.disk.plan(Some((15 + round % 15, Fault::Crash)));
        machine.boot().ok();
        assert!(values_after_a_power_cut(&mut machine).len().is_multiple_of(2));
    }
}

#[test]
fn a_commit_outlives_the_trimming_of_one_amps_log() {
    let mut machine = two_amps(32 << 10);
    commit(&machine, &[0, 1], 1);
    (0..30).for_each(|_| commit(&machine, &[0], 2));
    machine.rest();
    assert!(
        matches!(checkpoints(&machine)[..], [first, 0] if first >= 2),
        "AMP 0 has used both its files again"
    );
    assert_eq!(values_after_a_power_cut(&mut machine), [&[1; 2][..], &[2; 30]].concat());
}

#[test]
fn stale_records_in_a_reused_file_are_not_replayed() {
    let mut machine = two_amps(32 << 10);
    // Equal records, so that the stale ones start just where the next new one would.
    for count in 1..=40 {
        (0..count % 13).for_each(|_| commit(&machine, &[0], 1));
        let expected = (1..=count).map(|count| count % 13).sum();
        assert_eq!(values_after_a_power_cut(&mut machine), vec![1; expected]);
    }
}

#[test]
fn a_sector_with_an_acknowledged_record_is_not_written_again() {
    let (machine, mut sectors) = (two_amps(1 << 20), Vec::new());
    for value in 0..40 {
        let before = machine.disk.files();
        commit(&machine, &[0, 1], value);
        let new = written(&before, &machine.disk.files());
        assert!(new.len() >= 2 && new.iter().all(|sector| !sectors.contains(sector)), "{new:?}");
        sectors.extend(new);
    }
}

#[test]
fn damage_in_the_middle_of_the_log_is_not_taken_for_a_torn_end() {
    let mut machine = two_amps(1 << 20);
    let mut write = |value| {
        let before = machine.disk.files();
        commit(&machine, &[0], value);
        written(&before, &machine.disk.files()).remove(0)
    };
    let ([_, middle, last], sound) = ([1, 2, 3].map(&mut write), machine.disk.files());
    let without = |(path, sector): &(String, usize)| {
        let mut files = sound.clone();
        files.get_mut(path).unwrap()[sector * SECTOR..][..SECTOR].fill(0);
        files
    };
    machine.install(&without(&middle));
    let refusal = machine.start().unwrap_err().to_string();
    assert!(refusal.contains(&middle.0) && refusal.contains("later ones follow"), "{refusal}");
    machine.install(&without(&last));
    assert_eq!(values_after_a_power_cut(&mut machine), [1, 2]);
}
