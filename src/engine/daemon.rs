//! Starts and stops the engine on a real data directory.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use ampdb_bynet::{Bynet, Priority, StartError, available_cores, broadcast};
use ampdb_locks::Placement;
use ampdb_rows::{Code, Error, Result};
use ampdb_storage::{Memory, Tuning, disk::UringDisk, sealed};

use crate::{
    amp::amp,
    boot::{Setup, boot},
    layout::{SYSTEM, SystemFile},
    maintenance::{Report, check, reconfig},
};

const MOST_AMPS: usize = 1024;
const SPOOL: &str = "spool";
/// Work on a stopped database reads each page once, so a larger cache would not help it.
const OFFLINE_MEMORY: u64 = 256 << 20;
const LEAST_MEMORY: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Options {
    pub data: PathBuf,
    /// For a new database. By default one for each core, less one for the gatekeeper if there are six.
    pub amps: Option<usize>,
    /// In bytes. By default half of what the machine, or the cgroup, has.
    pub memory: Option<u64>,
    pub gatekeeper: Placement,
}

pub struct Engine {
    bynet: Bynet,
    /// The directory itself, locked until the AMPs have stopped.
    _lock: File,
}

fn refusal(message: String) -> Error {
    Error::new(Code::Startup, message)
}

fn cannot_start(cause: StartError) -> Error {
    refusal("cannot start".into()).with_source(cause)
}

impl Engine {
    /// Opens the database, making it if there is none, and recovers what was committed.
    pub fn start(options: Options) -> Result<Self> {
        let Options { data, amps, memory, gatekeeper } = options;
        let memory = memory.unwrap_or_else(default_memory);
        if memory < LEAST_MEMORY {
            return Err(refusal(format!("--memory must be at least {}M", LEAST_MEMORY >> 20)));
        }
        amps.map(check_amp_count).transpose()?;
        let (lock, spool) = (claim(&data)?, data.join(SPOOL));
        let amps = count_amps(&data, amps)?;
        empty(&spool)
            .map_err(|cause| refusal(format!("cannot empty {}", spool.display())).with_source(cause))?;
        let (bynet, ()) = launch(&data, amps, gatekeeper, memory, boot)?;
        Ok(Self { bynet, _lock: lock })
    }

    /// Verifies a database that no daemon is using.
    pub fn check(data: &Path) -> Result<Report> {
        let _lock = lock_database(data)?;
        let nodes = count_amps(data, None)?.min(available_cores().len());
        Ok(launch(data, nodes, Placement::Hashed, default_memory().min(OFFLINE_MEMORY), check)?.1)
    }

    /// Changes the AMP count of a database that no daemon is using. Gives the count that it had.
    pub fn reconfig(data: &Path, amps: usize) -> Result<usize> {
        check_amp_count(amps)?;
        let _lock = lock_database(data)?;
        Ok(launch(data, amps, Placement::Hashed, default_memory().min(OFFLINE_MEMORY), reconfig)?.1)
    }

    pub fn amps(&self) -> usize {
        self.bynet.amps()
    }

    /// Runs a task on an AMP, and blocks until it ends.
    pub fn run_on<T, F>(&self, amp: usize, start: impl FnOnce() -> F + Send + 'static) -> T
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        self.bynet.run_on(amp, start)
    }

    /// Checkpoints, so that the next start has nothing to replay. Open transactions are lost.
    pub fn stop(self) -> Result<()> {
        self.run_on(0, checkpoint)
    }
}

fn check_amp_count(amps: usize) -> Result<()> {
    let is_allowed = (1..=MOST_AMPS).contains(&amps);
    is_allowed.then_some(()).ok_or_else(|| refusal(format!("--amps must be from 1 to {MOST_AMPS}")))
}

/// Starts the nodes, and runs a first task on them.
fn launch<T: Send + 'static, F: Future<Output = Result<T>> + 'static>(
    data: &Path,
    amps: usize,
    placement: Placement,
    memory: u64,
    task: fn(Setup) -> F,
) -> Result<(Bynet, T)> {
    let bynet = Bynet::start(amps, placement == Placement::Dedicated).map_err(cannot_start)?;
    let root = data.to_owned();
    let setup = Setup {
        disk: Arc::new(move || Rc::new(UringDisk::new(root.clone()))),
        placement,
        memory: Memory::new(memory),
        tuning: Tuning::default(),
        spool: data.join(SPOOL),
        identity: rand::random(),
    };
    let outcome = bynet.run_on(0, move || task(setup)).map_err(|error| error.with_context(data.display()))?;
    Ok((bynet, outcome))
}

/// For commands that must not make a new database where there is none.
pub fn expect_database(data: &Path) -> Result<()> {
    let path = data.join(SYSTEM);
    let missing = |cause| {
        refusal(format!("{} holds no database: cannot read {SYSTEM}", data.display())).with_source(cause)
    };
    fs::metadata(path).map(drop).map_err(missing)
}

/// Keeps daemons out of an existing database until the file is dropped.
pub fn lock_database(data: &Path) -> Result<File> {
    expect_database(data).and_then(|()| claim(data))
}

/// Has every AMP write its manifest.
pub async fn checkpoint() -> Result<()> {
    Ok(broadcast(Priority::Query, async || amp().store.checkpoint().await)
        .await
        .into_iter()
        .collect::<Result<(), _>>()?)
}

/// Makes the directory if need be, and keeps any other daemon out of it.
fn claim(data: &Path) -> Result<File> {
    let open = || {
        let missing: Vec<_> = std::path::absolute(data)?
            .ancestors()
            .take_while(|path| !path.exists())
            .map(Path::to_owned)
            .collect();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(data)?;
        missing
            .iter()
            .filter_map(|made| made.parent())
            .try_for_each(|parent| File::open(parent)?.sync_all())?;
        File::open(data)
    };
    let unusable =
        |cause| refusal(format!("cannot use {} as the data directory", data.display())).with_source(cause);
    let directory = open().map_err(unusable)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        Err(TryLockError::WouldBlock) => {
            Err(refusal(format!("another ampdb is already using {}", data.display()))
                .with_hint("Stop it first, or reach it with --url."))
        }
    }
}

/// The threads must be there before the AMPs can read their files, so this one read is an ordinary one.
fn count_amps(data: &Path, asked: Option<usize>) -> Result<usize> {
    let path = data.join(SYSTEM);
    let stored = match fs::read(&path) {
        Ok(bytes) => sealed::unseal(&bytes, &path.to_string_lossy(), SystemFile::decode)?.buckets.amps(),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let cores =
                available_cores().len().min(std::thread::available_parallelism().map_or(1, usize::from));
            return Ok(asked.unwrap_or(cores - usize::from(cores >= 6)));
        }
        Err(cause) => return Err(refusal(format!("cannot read {}", path.display())).with_source(cause)),
    };
    match asked {
        Some(asked) if asked != stored => {
            Err(refusal(format!("{} has {stored} AMPs, not {asked}", data.display()))
                .with_hint("Leave out --amps, or change the count with `ampdb reconfig`."))
        }
        _ => Ok(stored),
    }
}

/// Spool files have no names while they are in use, but a crash can leave one that was just made.
fn empty(spool: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(spool)?;
    fs::read_dir(spool)?.try_for_each(|entry| match entry?.path() {
        path if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp")) => {
            fs::remove_file(path)
        }
        _ => Ok(()),
    })
}

fn default_memory() -> u64 {
    machine_memory() / 2
}

/// The machine's memory, or the tightest limit of this process's cgroups.
fn machine_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let files = Path::new(group)
        .ancestors()
        .map(|group| group.join("memory.max"))
        .chain(["memory/memory.limit_in_bytes".into()]);
    let limits = files.filter_map(|file| {
        fs::read_to_string(Path::new("/sys/fs/cgroup").join(file)).ok()?.trim().parse().ok()
    });
    limits.fold(info.totalram * u64::from(info.mem_unit), u64::min)
}
