//! Flipped bits, and missing, short or swapped files. Each gives the right rows or an error that names it.

use ampdb_engine::{Edit, Session, Transaction};
use ampdb_storage::disk::SECTOR;
use rand::RngExt;

use crate::machine::{Files, Machine, seeds};

/// A machine that was killed with rows in its runs, manifests and logs.
fn killed(seed: u64) -> (Machine, Files) {
    let mut machine = Machine::new(seed);
    machine.start().and_then(|()| machine.work(25)).unwrap();
    machine.rest();
    // Damage to a log's very last write looks like a torn one, so that write is made one of no account.
    let last = async {
        let session = Session::open("dbc", "simulation");
        let mut txn = Transaction::begin(&session);
        txn.edit(Edit::Remove { kind: "nothing".into(), key: String::new() });
        txn.commit().await
    };
    machine.work(3).and_then(|_| machine.run(last)).unwrap();
    machine.kill();
    let files = machine.disk.files();
    (machine, files)
}

/// True if the damage was noticed. If it was not, `start` has compared every row with the model.
fn is_reported(machine: &mut Machine, files: &Files, damaged: &[&str]) -> bool {
    machine.install(files);
    let faults = machine.check().map_or_else(|stop| vec![stop.to_string()], |report| report.faults);
    let Err(stop) = machine.start() else { return false };
    let names_it = |error: &String| damaged.iter().any(|path| error.contains(path));
    assert!(names_it(&stop.to_string()), "{damaged:?} gave: {stop}");
    assert!(faults.iter().any(names_it), "{damaged:?} gave: {stop}, but a check found: {faults:?}");
    true
}

#[test]
fn a_flipped_bit_is_never_returned_as_data() {
    for seed in seeds(2) {
        let ((mut machine, sound), mut reported) = (killed(seed), 0);
        for (path, bytes) in &sound {
            for (number, sector) in bytes.chunks(SECTOR).enumerate() {
                // Most go where there is more than padding.
                let used = sector.iter().rposition(|&byte| byte != 0).map(|last| last + 1);
                let ends = used.map(|used| [used.min(64), used, used, used]).into_iter().flatten();
                for end in ends.chain(machine.random.random_bool(0.2).then_some(SECTOR)) {
                    let (mut files, bit) = (sound.clone(), machine.random.random_range(0..8 * end));
                    files.get_mut(path).unwrap()[number * SECTOR + bit / 8] ^= 1 << (bit % 8);
                    reported += usize::from(is_reported(&mut machine, &files, &[path]));
                }
            }
        }
        assert!(reported > 100);
    }
}

#[test]
fn a_missing_short_or_swapped_file_is_named() {
    for seed in seeds(2) {
        let (mut machine, sound) = killed(seed);
        for (path, bytes) in &sound {
            let mut files = sound.clone();
            files.remove(path);
            // A run that was merged away is no longer needed.
            assert!(
                is_reported(&mut machine, &files, &[path])
                    || path.ends_with(".run")
                    || path.ends_with(".new")
            );
            for length in (0..bytes.len()).step_by(SECTOR).take(12) {
                files.insert(path.clone(), bytes[..length].to_vec());
                is_reported(&mut machine, &files, &[path]);
            }
            for (other, other_bytes) in sound.iter().filter(|other| other.0 > path).take(12) {
                let mut files = sound.clone();
                files.extend([(path.clone(), other_bytes.clone()), (other.clone(), bytes.clone())]);
                is_reported(&mut machine, &files, &[path, other]);
            }
        }
    }
}
