//! A simulated machine, whose disk and clients outlive its daemon's crashes.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use ampdb_bynet::{Halted, OnNode, Priority, Simulation, call, sleep};
use ampdb_engine::{
    Edit, Memory, Placement, Report, Reservation, Session, Setup, Transaction, boot, catalog, check, locks,
};
use ampdb_rows::{Code, Error};
use ampdb_storage::{Tuning, disk::SimulatedDisk};
use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use crate::{
    client::{self, Ledgers},
    model::{self, CLIENTS, Ledger, SHARED, State},
};

const MEMORY: u64 = 1 << 30;

pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Machine {
    seed: u64,
    pub random: SmallRng,
    pub disk: SimulatedDisk,
    pub amps: usize,
    pub tuning: Tuning,
    pub keys: u32,
    pub ledgers: Ledgers,
    placement: Placement,
    /// Whether the making of the shared tables was acknowledged.
    has_tables: bool,
    daemon: Option<Simulation>,
    pub ballast: Option<Reservation>,
}

/// Why a step did not end well.
#[derive(Debug)]
pub enum Stop {
    Halted(Halted),
    Failed(Error),
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Halted(cause) => cause.fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl Machine {
    /// The seed also chooses its shape. The sizes are small, so that a few rows reach every path.
    pub fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut any = |choices: &[usize]| *choices.choose(&mut random).expect("there are some");
        // A few have runs of several pages.
        let scale = if seed % 256 == 31 { 200 } else { 1 };
        let tuning = Tuning {
            tail_rows: any(&[2, 8, 32]),
            inline_bytes: any(&[256, 2048, 16384]),
            stage_rows: any(&[4, 16, 64]) * scale,
            logged_deletes: any(&[2, 32]) * scale,
            checkpoint_bytes: any(&[16 << 10, 48 << 10, 1 << 20]) as u64,
            busy_runs: any(&[2, 4, 16]),
        };
        let (amps, placement) =
            (any(&[1, 2, 2, 3, 3, 5]), [Placement::Dedicated, Placement::Hashed][any(&[0, 1])]);
        let tables = SHARED.iter().map(|&name| (name.into(), Rc::default())).collect();
        let history = vec![State { tables, note: None }];
        let ledger =
            |_| RefCell::new(Ledger { history: history.clone(), seed: random.random(), ..Ledger::default() });
        let (ledgers, disk) = ((0..CLIENTS).map(ledger).collect(), SimulatedDisk::new(seed));
        let keys = 32 * scale as u32;
        Self {
            seed,
            random,
            disk,
            amps,
            tuning,
            keys,
            ledgers,
            placement,
            has_tables: false,
            daemon: None,
            ballast: None,
        }
    }

    pub fn setup(&mut self) -> Setup {
        let (disk, memory) = (OnNode::new(self.disk.clone()), Memory::new(MEMORY));
        // Half the time the cache is left no room, so that every read reaches the disk.
        self.ballast = self.random.random_bool(0.5).then(|| memory.reserve(MEMORY / 8 * 7).expect("it fits"));
        Setup {
            disk: Arc::new(move || Rc::new(disk.clone())),
            placement: self.placement,
            memory,
            tuning: self.tuning,
            spool: Default::default(),
            identity: self.random.random(),
        }
    }

    /// Starts the nodes, with nothing on them.
    pub fn power_on(&mut self) {
        self.daemon = None;
        self.daemon =
            Some(Simulation::new(self.amps, self.placement == Placement::Dedicated, self.random.random()));
    }

    pub fn run<T: 'static>(&self, task: impl Future<Output = Result<T, Error>> + 'static) -> Result<T, Stop> {
        let daemon = self.daemon.as_ref().expect("it is on");
        daemon.run_on(0, task).map_err(Stop::Halted)?.map_err(Stop::Failed)
    }

    pub fn boot(&mut self) -> Result<(), Stop> {
        self.power_on();
        let setup = self.setup();
        self.run(boot(setup))
    }

    /// Starts the daemon, and sees that it has what was acknowledged, and all or none of what was in doubt.
    pub fn start(&mut self) -> Result<(), Stop> {
        self.boot()?;
        if !self.has_tables {
            self.run(make_tables())?;
            self.has_tables = true;
        }
        self.verify()
    }

    pub fn verify(&self) -> Result<(), Stop> {
        for (client, (ledger, found)) in
            self.ledgers.iter().zip(self.run(client::read_everything())?).enumerate()
        {
            let ledger = &mut *ledger.borrow_mut();
            if ledger.in_doubt.take().as_ref() != Some(&found) {
                assert_eq!(found, *ledger.current(), "client {client} lost a commit, or has part of one");
            }
            ledger.history = vec![found];
        }
        Ok(())
    }

    /// Has each client run so many transactions, and gives the disk's errors that they met.
    pub fn work(&mut self, transactions: usize) -> Result<Vec<Code>, Stop> {
        let homes: Vec<_> = (0..CLIENTS).map(|_| self.random.random_range(0..self.amps)).collect();
        let (ledgers, keys) = (self.ledgers.clone(), self.keys);
        self.run(async move {
            let start = |(number, home)| {
                let ledgers = OnNode::new(ledgers.clone());
                call(home, Priority::Latency, move || {
                    client::work(number, ledgers.clone(), keys, transactions)
                })
            };
            let failures = join_all((0..).zip(homes).map(start)).await.concat();
            sleep(Duration::from_millis(50)).await;
            let left = locks().await;
            assert!(left.is_empty(), "locks outlive their sessions: {left:?}");
            Ok(failures)
        })
    }

    /// Lets merges and checkpoints finish.
    pub fn rest(&self) {
        self.run(async {
            sleep(Duration::from_secs(30)).await;
            Ok(())
        })
        .expect("no fault is planned");
    }

    /// Stops the daemon, and runs `ampdb check`.
    pub fn check(&mut self) -> Result<Report, Stop> {
        self.power_on();
        let setup = self.setup();
        self.run(check(setup))
    }

    /// Stops the daemon, and gives the machine a new disk with these files.
    pub fn install(&mut self, files: &Files) {
        self.kill();
        self.disk = SimulatedDisk::new(self.random.random());
        files.iter().for_each(|(path, bytes)| self.disk.put(path, bytes));
    }

    /// As `kill -9`: what the daemon wrote stays, flushed or not.
    pub fn kill(&mut self) {
        self.daemon = None;
        self.disk.plan(None);
    }

    pub fn cut_power(&mut self) {
        self.kill();
        self.disk.cut_power();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The seed was {0}. To run it again, set AMPDB_SEED={0}.", self.seed);
            // The engine is in no state to be taken apart.
            std::mem::forget(self.daemon.take());
        }
    }
}

async fn make_tables() -> Result<(), Error> {
    let session = Session::open("dbc", "simulation");
    let mut txn = Transaction::begin(&session);
    if catalog().tables().next().is_none() {
        SHARED
            .iter()
            .enumerate()
            .for_each(|(kind, name)| txn.edit(Edit::PutTable(model::define(name, kind))));
    }
    txn.commit().await
}

/// The seeds for a test: `count` from 0, unless `AMPDB_SEED` gives the first and `AMPDB_SEEDS` how many.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().expect("a number"));
    let first = number("AMPDB_SEED");
    first.unwrap_or(0)..first.unwrap_or(0) + number("AMPDB_SEEDS").or(first.map(|_| 1)).unwrap_or(count)
}
