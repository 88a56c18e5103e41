//! Backups among writers, reconfiguration among crashes, and what a check finds in well-formed files.

use std::{collections::BTreeSet, time::Duration};

use ampdb_bynet::{Priority, sleep, spawn};
use ampdb_engine::{Edit, Session, Transaction, backup, catalog, reconfig};
use ampdb_rows::{Result, Table};
use ampdb_storage::disk::Fault;
use futures::{FutureExt, TryStreamExt};
use rand::RngExt;

use crate::{
    client,
    crashes::expect_cause,
    machine::{Files, Machine, seeds},
    model::{self, Item},
};

#[test]
fn a_backup_among_writers_holds_a_whole_state_of_each() {
    for seed in seeds(16) {
        let mut machine = Machine::new(seed);
        machine.start().unwrap();
        let (delay, ledgers) =
            (Duration::from_millis(machine.random.random_range(0..500)), machine.ledgers.clone());
        let (copy, copied) = async move {
            sleep(delay).await;
            let starts: Vec<_> = ledgers.iter().map(|ledger| ledger.borrow().history.len() - 1).collect();
            let (mut pieces, mut files) = (Box::pin(backup().await), Files::new());
            while let Some((path, bytes)) = pieces.try_next().await? {
                files.entry(path).or_default().extend(bytes);
                // Slowly, so that runs are merged away and tables dropped meanwhile.
                sleep(Duration::from_millis(100)).await;
            }
            Ok((starts, files))
        }
        .remote_handle();
        machine
            .run(async {
                spawn(Priority::Query, copy);
                Ok(())
            })
            .and_then(|()| machine.work(40))
            .unwrap();
        let (starts, files) = machine.run(copied).unwrap();
        machine.install(&files);
        assert_eq!(machine.check().unwrap().faults, [""; 0]);
        machine.boot().unwrap();
        let found = machine.run(client::read_everything()).unwrap();
        for ((ledger, start), found) in machine.ledgers.iter().zip(starts).zip(found) {
            assert!(ledger.borrow().since(start).any(|state| *state == found));
        }
    }
}

async fn rows_with_ids() -> Result<Vec<Vec<(u64, Item)>>> {
    let (session, tables) = (Session::open("dbc", "simulation"), Vec::from_iter(catalog().tables().cloned()));
    let snapshot = Transaction::begin(&session).pin(&tables, None, true).await;
    futures::future::try_join_all(tables.iter().map(|table| client::read(&snapshot, table))).await
}

fn amp_directories(machine: &Machine) -> BTreeSet<String> {
    machine.disk.files().keys().filter_map(|path| Some(path.split_once('/')?.0.to_owned())).collect()
}

#[test]
fn reconfiguration_keeps_row_ids_and_survives_a_fault_at_any_operation() {
    for seed in seeds(1) {
        let mut machine = Machine::new(seed);
        machine.start().and_then(|()| machine.work(15)).unwrap();
        let (rows, old_amps) = (machine.run(rows_with_ids()).unwrap(), machine.amps);
        machine.kill();
        let (files, new_amps) =
            (machine.disk.files(), (old_amps + machine.random.random_range(0..6)) % 7 + 1);
        for step in 0.. {
            let fault = if machine.random.random_bool(0.8) { Fault::Crash } else { Fault::NoSpace };
            machine.install(&files);
            machine.disk.plan(Some((step, fault)));
            machine.amps = new_amps;
            machine.power_on();
            let setup = machine.setup();
            let outcome = machine.run(reconfig(setup)).inspect_err(|stop| expect_cause(stop, fault));
            let was_struck = machine.disk.operations() > step;
            machine.cut_power();
            let switched = machine.disk.files()["system"] != files["system"];
            assert!(switched || outcome.is_err());
            machine.amps = if switched { new_amps } else { old_amps };
            machine.start().unwrap();
            assert_eq!(machine.run(rows_with_ids()).unwrap(), rows);
            assert_eq!(amp_directories(&machine).len(), machine.amps);
            if !was_struck {
                break;
            }
        }
        machine.work(15).unwrap();
        machine.cut_power();
        machine.start().unwrap();
    }
}

/// Gives a table a definition that its rows do not keep to, as only a fault in ampdb itself could.
fn faults_after(change: fn(&mut Table)) -> Vec<String> {
    let mut machine = Machine::new(1);
    machine.start().and_then(|()| machine.work(60)).unwrap();
    let redefine = async move {
        let session = Session::open("dbc", "simulation");
        let mut table = Table::clone(catalog().table(&model::name("multiset")).unwrap());
        change(&mut table);
        let mut txn = Transaction::begin(&session);
        txn.edit(Edit::PutTable(table));
        txn.commit().await
    };
    machine.run(redefine).unwrap();
    machine.check().unwrap().faults
}

#[test]
fn a_check_names_the_pages_of_repeated_keys_and_misplaced_rows() {
    let all_say = |faults: Vec<String>, what: &str| {
        let is_named =
            |fault: &String| fault.starts_with("amp-") && fault.contains(", page ") && fault.ends_with(what);
        assert!(!faults.is_empty() && faults.iter().all(is_named), "{faults:?}");
    };
    all_say(faults_after(|table| table.unique = true), "shares a unique key with another");
    all_say(faults_after(|table| table.primary_index = vec![3]), "has the wrong hash or AMP");
}
