//! Makes or recovers a database, on all AMPs together.

use std::{
    cell::{Cell, RefCell},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

use ampdb_bynet::{self as bynet, Priority, broadcast};
use ampdb_locks::Placement;
use ampdb_rows::{BucketMap, Code, Error, Result};
use ampdb_storage::{
    Edit, FileError, Memory, Recovery, Store, Tuning, Volume,
    disk::{Directory, Disk},
    sealed,
};

use crate::{
    Catalog, DATABASE,
    amp::{Amp, System},
    layout::{SYSTEM, SystemFile, UNFINISHED, is_amp_directory},
    locking::LockSite,
    numbers::NUMBERS,
};

/// What the engine runs on: a real directory, or a simulated disk.
#[derive(Clone)]
pub struct Setup {
    /// Called on each AMP.
    pub disk: Arc<dyn Fn() -> Rc<dyn Disk> + Send + Sync>,
    pub placement: Placement,
    pub memory: Memory,
    pub tuning: Tuning,
    pub spool: PathBuf,
    /// For the database, if it is new.
    pub identity: u64,
}

impl Setup {
    /// The first step, on every AMP.
    pub(crate) async fn connect_disks(&self) {
        let make_disk = self.disk.clone();
        let connect = async move || {
            let (volume, recovery, store) = Default::default();
            bynet::install(Rc::new(Starting { disk: make_disk(), volume, recovery, store }));
        };
        bynet::broadcast(Priority::Latency, connect).await;
    }
}

/// What an AMP has between the steps of starting.
struct Starting {
    disk: Rc<dyn Disk>,
    volume: RefCell<Option<Rc<Volume>>>,
    recovery: RefCell<Option<Recovery>>,
    store: RefCell<Option<Rc<Store>>>,
}

fn starting() -> Rc<Starting> {
    bynet::local().expect("the first step installs it")
}

pub(crate) fn disk() -> Rc<dyn Disk> {
    starting().disk.clone()
}

pub(crate) fn root() -> Directory {
    Directory::new(disk(), ".")
}

fn volume() -> Rc<Volume> {
    starting().volume.borrow().clone().expect("an earlier step makes it")
}

async fn on_all<T, F>(step: impl FnOnce() -> F + Clone + Send + 'static) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + 'static,
{
    broadcast(Priority::Query, step).await.into_iter().collect()
}

/// Run on AMP 0.
pub async fn boot(setup: Setup) -> Result<()> {
    setup.connect_disks().await;
    let (root, names) = (root(), root().list()?);
    let has = |name: &str| names.iter().any(|found| found == name);
    let file = Arc::new(match has(SYSTEM) {
        true => SystemFile::read(&root).await?,
        false if names.iter().any(|name| is_amp_directory(name)) && !has(UNFINISHED) => {
            return Err(FileError::damaged(SYSTEM, "it is missing").into());
        }
        false => {
            SystemFile { identity: setup.identity, reconfigs: 0, buckets: BucketMap::even(bynet::amps()) }
        }
    });
    let (layout, terms) = (file.clone(), setup.clone());
    on_all(async move || {
        starting().volume.replace(Some(layout.volume(bynet::here(), &disk(), &terms)));
        Ok(())
    })
    .await?;
    if !has(SYSTEM) {
        create(&root, &file).await?;
    }
    // Also for a rename that a killed process left unflushed.
    root.sync().await;
    recover(setup, file.buckets.clone()).await?;
    file.sweep(&disk()).await
}

async fn create(root: &Directory, file: &SystemFile) -> Result<()> {
    sealed::write(root, UNFINISHED, &file.encode()).await?;
    root.sync().await;
    on_all(async || {
        volume().directory.make()?;
        let first_database = Edit::Put { kind: DATABASE.into(), key: "dbc".into(), value: "dbc".into() };
        Ok(Recovery::create(&volume(), vec![first_database], Vec::new()).await?)
    })
    .await?;
    root.sync().await;
    Ok(root.rename(UNFINISHED, SYSTEM).await?)
}

async fn recover(setup: Setup, buckets: BucketMap) -> Result<()> {
    let marks = on_all(async || {
        let recovery = Recovery::read(volume()).await?;
        let marks = recovery.marks().to_vec();
        starting().recovery.replace(Some(recovery));
        Ok(marks)
    });
    let marks = Arc::new(marks.await?);
    let all_marks = marks.clone();
    let catalogs = on_all(async move || {
        let store = starting().recovery.take().expect("it was read").finish(&all_marks).await?;
        starting().store.replace(Some(store.clone()));
        Ok(store.catalog())
    });
    let catalog = Arc::new(catalogs.await?.swap_remove(0));
    let highest = |part: fn(&Edit) -> Option<u64>| catalog.iter().filter_map(part).max().unwrap_or(0) + 1;
    let table_ids = highest(|edit| match edit {
        Edit::PutTable(table) => Some(table.id.0),
        Edit::Put { kind, key, .. } if kind == NUMBERS => key.parse().ok(),
        _ => None,
    });
    let versions =
        highest(|edit| if let Edit::PutTable(table) = edit { Some(table.version.into()) } else { None });
    let system = Arc::new(System {
        buckets: Arc::new(buckets),
        placement: setup.placement,
        memory: setup.memory,
        spool: setup.spool,
        serial: 1.into(),
        sessions: 1.into(),
        table_ids: table_ids.into(),
        versions: versions.into(),
    });
    if system.placement == Placement::Dedicated {
        bynet::ask(bynet::amps(), LockSite::install).await;
    }
    let install = async move || {
        let (number, store) = (bynet::here(), starting().store.take().expect("it was recovered"));
        let own = Catalog::default().edited(&store.catalog(), 0);
        if !own.tables().eq(Catalog::default().edited(&catalog, 0).tables()) {
            let message = format!("the files of amp-{number} and amp-0 are from different moments");
            return Err(Error::new(Code::Damaged, message));
        }
        LockSite::install();
        bynet::install(Rc::new(Amp {
            number,
            store,
            catalog: RefCell::new(own),
            first_hashes: (0..bynet::amps()).map(|amp| system.buckets.first_hash(amp)).collect(),
            system,
            works: Default::default(),
            keys: Default::default(),
            intakes: Default::default(),
            staging_turn: Default::default(),
            pins: Default::default(),
            sessions: Default::default(),
            sequence: Cell::new(marks.iter().map(|marks| marks[number]).max().unwrap_or(0)),
            publishing: Default::default(),
            dealer: Cell::new(number),
            commits: Cell::new(0),
            numbers_turn: Default::default(),
        }));
        Ok(())
    };
    on_all(install).await.map(drop)
}
