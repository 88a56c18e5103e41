//! Crashes and failed operations, at random and at every step of one scenario.

use ampdb_rows::Code;
use ampdb_storage::disk::Fault;
use rand::RngExt;

use crate::machine::{Machine, Stop, seeds};

const CRASHES_PER_SEED: usize = 20;
const RECOVERY_STRIDE: u64 = 8;

/// Only a fault that was planned may stop the daemon or fail its start.
pub fn expect_cause(stop: &Stop, fault: Fault) {
    let expected = match (fault, stop) {
        (Fault::Crash, Stop::Halted(cause)) => cause.to_string() == "simulated crash",
        (Fault::Crash, _) => false,
        (_, Stop::Halted(cause)) => {
            let cause = cause.to_string();
            cause.starts_with("could not flush")
                || cause.starts_with("could not write amp-") && cause.contains("/log-")
        }
        (_, Stop::Failed(error)) => matches!(error.code(), Code::Io | Code::DiskFull),
    };
    assert!(expected, "after {fault:?}: {stop}");
}

/// Starts, works and meets one fault, in recovery or later.
fn live_once(machine: &mut Machine, fault: Fault) -> Result<(), Stop> {
    let in_recovery = machine.random.random_bool(0.2);
    let after = machine.random.random_range(0..if in_recovery { 25 * machine.amps as u64 } else { 250 });
    machine.disk.plan(in_recovery.then_some((after, fault)));
    machine.start()?;
    machine.disk.plan(Some((after, fault)));
    let failures = machine.work(8)?;
    assert!(fault != Fault::Crash || failures.is_empty(), "{failures:?} on a sound disk");
    machine.verify()
}

#[test]
fn random_crashes_lose_nothing_and_tear_nothing() {
    for seed in seeds(40) {
        let mut machine = Machine::new(seed);
        for _ in 0..CRASHES_PER_SEED {
            let faults = [Fault::IoError, Fault::NoSpace, Fault::ShortWrite];
            let fault = faults.get(machine.random.random_range(0..12)).copied().unwrap_or(Fault::Crash);
            if let Err(stop) = live_once(&mut machine, fault) {
                expect_cause(&stop, fault);
            }
            if machine.random.random_bool(0.7) { machine.cut_power() } else { machine.kill() }
        }
        assert_eq!(machine.check().expect("no fault is planned").faults, [""; 0]);
        machine.start().expect("no fault is planned");
    }
}

/// Has `fault` strike operation `step` of a life that starts with an empty disk. None if there are fewer.
fn strike(seed: u64, step: u64, fault: Fault) -> Option<Machine> {
    let mut machine = Machine::new(seed);
    machine.disk.plan(Some((step, fault)));
    if let Err(stop) = machine.start().and_then(|()| machine.work(3)).and_then(|_| machine.verify()) {
        expect_cause(&stop, fault);
    }
    (machine.disk.operations() > step).then_some(machine)
}

#[test]
fn any_one_operation_may_fail() {
    for seed in seeds(1) {
        for fault in [Fault::IoError, Fault::NoSpace, Fault::ShortWrite] {
            for mut machine in (0..).map_while(|step| strike(seed, step, fault)) {
                machine.cut_power();
                machine.start().expect("the fault has passed");
            }
        }
    }
}

#[test]
fn a_crash_may_come_at_any_operation_and_again_in_its_recovery() {
    for seed in seeds(1) {
        for mut machine in (0..).map_while(|step| strike(seed, step, Fault::Crash)) {
            // Each try gets a little further, on what the tries before it left.
            for step in (machine.random.random_range(0..RECOVERY_STRIDE)..).step_by(RECOVERY_STRIDE as usize)
            {
                if machine.random.random_bool(0.5) {
                    machine.cut_power()
                } else {
                    machine.kill()
                }
                machine.disk.plan(Some((step, Fault::Crash)));
                let Err(stop) = machine.start() else { break };
                expect_cause(&stop, Fault::Crash);
            }
            machine.cut_power();
            machine.start().expect("no fault is planned");
        }
    }
}
