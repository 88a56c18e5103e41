//! A full disk, and space that must come back.

use ampdb_engine::{Edit, Session, Transaction, catalog, memory};
use ampdb_rows::{Code, Result};
use ampdb_storage::disk::Fault;
use rand::RngExt;

use crate::machine::{Machine, seeds};

async fn drop_all_tables() -> Result<()> {
    let session = Session::open("dbc", "simulation");
    let mut txn = Transaction::begin(&session);
    catalog().tables().for_each(|table| txn.edit(Edit::DropTable(table.id)));
    txn.commit().await
}

fn run_files(machine: &Machine) -> usize {
    machine.disk.files().keys().filter(|path| path.ends_with(".run")).count()
}

#[test]
fn a_full_disk_fails_writes_and_nothing_else() {
    for seed in seeds(16) {
        let mut machine = Machine::new(seed);
        machine.start().and_then(|()| machine.work(10)).unwrap();
        machine.disk.set_full(true);
        let failures = machine.work(60).unwrap();
        assert!(!failures.is_empty() && failures.iter().all(|&code| code == Code::DiskFull), "{failures:?}");
        machine.verify().unwrap();
        machine.disk.set_full(false);
        assert_eq!(machine.work(10).unwrap(), []);
        machine.cut_power();
        machine.start().unwrap();
    }
}

#[test]
fn tables_can_be_dropped_to_make_room() {
    for seed in seeds(16) {
        let mut machine = Machine::new(seed);
        machine.start().and_then(|()| machine.work(20)).unwrap();
        machine.disk.set_full(true);
        machine.work(60).and_then(|_| machine.run(drop_all_tables())).unwrap();
        machine.rest();
        assert_eq!(run_files(&machine), 0);
    }
}

#[test]
fn no_file_and_no_memory_outlives_its_use() {
    for seed in seeds(16) {
        let mut machine = Machine::new(seed);
        machine.start().unwrap();
        machine.disk.plan(Some((machine.random.random_range(0..500), Fault::Crash)));
        machine.work(30).ok();
        machine.cut_power();
        machine.start().and_then(|()| machine.work(30)).unwrap();
        machine.run(ampdb_engine::checkpoint()).unwrap();
        machine.rest();
        assert_eq!(run_files(&machine), machine.check().unwrap().run_files);

        machine.start().and_then(|()| machine.work(30)).and_then(|_| machine.run(drop_all_tables())).unwrap();
        machine.ballast = None;
        machine.rest();
        let in_memory = machine.run(async { Ok((memory().reserved(), memory().cached())) }).unwrap();
        assert_eq!((run_files(&machine), in_memory), (0, (0, 0)));
    }
}
