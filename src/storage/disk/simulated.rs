//! A disk in memory that keeps only the promises that `docs/reliability.md` assumes of a real one.
//!
//! At a power cut each unflushed sector is written, not written or garbled, independently of the
//! others, and each unflushed change to a directory is kept or forgotten.

use std::{cell::RefCell, collections::BTreeMap, io, rc::Rc, sync::Arc, time::Duration};

use ampdb_bynet::{Priority, halt, sleep, spawn};
use futures::{FutureExt, channel::oneshot};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::{Device, Disk, Io, IoBuffer, SECTOR};

/// What happens to one chosen operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The daemon stops while the operation is under way.
    Crash,
    IoError,
    NoSpace,
    ShortWrite,
}

#[derive(Clone)]
pub struct SimulatedDisk(Rc<RefCell<State>>);

type Sector = Rc<[u8]>;
type Change = Rc<[(String, Option<Inode>)]>;
type Inode = Rc<RefCell<Contents>>;

struct State {
    random: SmallRng,
    operations: u64,
    fault: Option<(u64, Fault)>,
    full: bool,
    /// Directories are entries too, with no contents.
    entries: BTreeMap<String, Inode>,
    durable_entries: BTreeMap<String, Inode>,
    /// Each change is whole or not at all: a rename has two parts.
    unsynced: Vec<Change>,
}

#[derive(Default)]
struct Contents {
    current: BTreeMap<u64, Sector>,
    durable: BTreeMap<u64, Sector>,
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(parent, _)| parent)
}

fn apply(entries: &mut BTreeMap<String, Inode>, change: &[(String, Option<Inode>)]) {
    for (path, inode) in change {
        match inode {
            Some(inode) => entries.insert(path.clone(), inode.clone()),
            None => entries.remove(path),
        };
    }
}

impl State {
    fn change(&mut self, change: Vec<(String, Option<Inode>)>) {
        apply(&mut self.entries, &change);
        self.unsynced.push(change.into());
    }

    fn inode(&self, path: &str) -> io::Result<Inode> {
        self.entries.get(path).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        let (entries, durable_entries, unsynced) = Default::default();
        let random = SmallRng::seed_from_u64(seed);
        Self(Rc::new(RefCell::new(State {
            random,
            operations: 0,
            fault: None,
            full: false,
            entries,
            durable_entries,
            unsynced,
        })))
    }

    /// How many operations have been started.
    pub fn operations(&self) -> u64 {
        self.0.borrow().operations
    }

    /// Has a fault strike after so many more operations, in place of any that has not struck yet.
    pub fn plan(&self, fault: Option<(u64, Fault)>) {
        let state = &mut *self.0.borrow_mut();
        state.fault = fault.map(|(after, fault)| (state.operations + after, fault));
    }

    /// While it is full, no file can be made or made longer.
    pub fn set_full(&self, full: bool) {
        self.0.borrow_mut().full = full;
    }

    /// Loses what a power cut may lose. Without it, a crash is that of the process alone.
    pub fn cut_power(&self) {
        let state = &mut *self.0.borrow_mut();
        // With nothing kept or torn, files also lose their unflushed length.
        let fates = [(0.0, 0.0), (0.0, 0.2), (0.5, 0.2), (0.5, 0.2), (0.9, 0.2)];
        let (keep, tear) = fates[state.random.random_range(0..fates.len())];
        for change in state.unsynced.drain(..).filter(|_| state.random.random_bool(keep)) {
            apply(&mut state.durable_entries, &change);
        }
        let directories: Vec<_> = state.durable_entries.keys().cloned().chain([".".into()]).collect();
        state.durable_entries.retain(|path, _| directories.iter().any(|directory| directory == parent(path)));
        state.entries = state.durable_entries.clone();
        for inode in state.entries.values() {
            let Contents { current, durable } = &mut *inode.borrow_mut();
            for (&number, sector) in current.iter() {
                if durable.get(&number).is_some_and(|flushed| Rc::ptr_eq(flushed, sector)) {
                    continue;
                }
                if state.random.random_bool(keep) {
                    durable.insert(number, sector.clone());
                } else if state.random.random_bool(tear) {
                    let mut torn = sector.to_vec();
                    torn[state.random.random_range(0..8) * 512..][..512].fill(0xA5);
                    durable.insert(number, torn.into());
                }
            }
            current.clone_from(durable);
        }
    }

    /// Every file and its bytes.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let bytes = |inode: &Inode| {
            let contents = inode.borrow();
            let mut bytes = vec![0; contents.size() as usize];
            contents.read(0, &mut bytes);
            bytes
        };
        let state = self.0.borrow();
        state
            .entries
            .iter()
            .map(|(path, inode)| (path.clone(), bytes(inode)))
            .filter(|file| !file.1.is_empty())
            .collect()
    }

    /// Puts a file there behind the daemon's back.
    pub fn put(&self, path: &str, bytes: &[u8]) {
        let current: BTreeMap<_, _> = (0..).zip(bytes.chunks(SECTOR).map(Sector::from)).collect();
        let inode = Rc::new(RefCell::new(Contents { durable: current.clone(), current }));
        let state = &mut *self.0.borrow_mut();
        let directory = (parent(path) != ".").then(|| (parent(path).to_owned(), Some(Inode::default())));
        let change: Vec<_> = directory.into_iter().chain([(path.to_owned(), Some(inode))]).collect();
        apply(&mut state.entries, &change);
        apply(&mut state.durable_entries, &change);
    }

    /// Runs an operation in two halves with random delays, so that others overtake it. The first half
    /// says whether it should write short.
    fn start<A: 'static, T: 'static>(
        &self,
        begin: impl FnOnce(&mut State, bool) -> io::Result<A> + 'static,
        end: impl FnOnce(&mut State, A) -> T + 'static,
    ) -> Io<T> {
        let (disk, (done, result)) = (self.0.clone(), oneshot::channel());
        let (fault, delays) = {
            let state = &mut *self.0.borrow_mut();
            state.operations += 1;
            let longest = if state.random.random_bool(0.1) { 20_000 } else { 300 };
            let fault = state.fault.take_if(|fault| fault.0 < state.operations).map(|fault| fault.1);
            (fault, [(); 2].map(|()| Duration::from_micros(state.random.random_range(0..longest))))
        };
        spawn(Priority::Latency, async move {
            sleep(delays[0]).await;
            let begun = match fault {
                Some(Fault::IoError) => Err(io::Error::from_raw_os_error(libc::EIO)),
                Some(Fault::NoSpace) => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
                _ => begin(&mut disk.borrow_mut(), fault == Some(Fault::ShortWrite)),
            };
            sleep(delays[1]).await;
            if fault == Some(Fault::Crash) {
                halt(io::Error::other("simulated crash")).await
            }
            let outcome = begun.map(|begun| end(&mut disk.borrow_mut(), begun));
            done.send(outcome).ok();
        });
        result.map(|outcome| outcome.expect("the operation ends before the simulation")).boxed_local()
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &str, create: bool) -> Io<Rc<dyn Device>> {
        let (path, disk) = (path.to_owned(), self.clone());
        let open = move |state: &mut State, _| {
            if create && state.full {
                return Err(io::ErrorKind::StorageFull.into());
            }
            if create {
                state.change(vec![(path.clone(), Some(Inode::default()))]);
            }
            state.inode(&path)
        };
        self.start(open, |_, inode| Rc::new(SimulatedFile { disk, inode }) as Rc<dyn Device>)
    }

    fn rename(&self, from: &str, to: &str) -> Io<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.start(
            |state, _| state.inode(&from).map(|inode| state.change(vec![(from, None), (to, Some(inode))])),
            |_, ()| (),
        )
    }

    fn remove(&self, path: &str) -> Io<()> {
        let path = path.to_owned();
        self.start(|state, _| state.inode(&path).map(|_| state.change(vec![(path, None)])), |_, ()| ())
    }

    fn create_directory(&self, path: &str) -> io::Result<()> {
        self.0.borrow_mut().change(vec![(path.to_owned(), Some(Inode::default()))]);
        Ok(())
    }

    fn remove_directory(&self, path: &str) -> io::Result<()> {
        let state = &mut *self.0.borrow_mut();
        state.unsynced.retain(|change| parent(&change[0].0) != path);
        let known = state.entries.keys().chain(state.durable_entries.keys());
        let files = known.filter(|file| parent(file) == path).cloned();
        state.change([path.to_owned()].into_iter().chain(files).map(|path| (path, None)).collect());
        Ok(())
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let state = self.0.borrow();
        let paths = state.entries.keys().filter(|path| parent(path) == directory);
        Ok(paths.filter_map(|path| Some(path.rsplit('/').next()?.to_owned())).collect())
    }

    fn sync_directory(&self, path: &str) -> Io<()> {
        // Covers only the changes made before it was asked for.
        let before: Vec<_> =
            self.0.borrow().unsynced.iter().filter(|change| parent(&change[0].0) == path).cloned().collect();
        let sync = move |state: &mut State, ()| {
            for change in
                state.unsynced.extract_if(.., |change| before.iter().any(|early| Rc::ptr_eq(early, change)))
            {
                apply(&mut state.durable_entries, &change);
            }
        };
        self.start(|_, _| Ok(()), sync)
    }
}

impl Contents {
    fn size(&self) -> u64 {
        self.current.last_key_value().map_or(0, |(last, _)| (last + 1) * SECTOR as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(self.size().saturating_sub(offset) as usize);
        for (number, part) in (offset / SECTOR as u64..).zip(buffer[..count].chunks_mut(SECTOR)) {
            self.current.get(&number).inspect(|sector| part.copy_from_slice(sector));
        }
        count
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: Inode,
}

impl Device for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.borrow().size())
    }

    fn read(&self, offset: u64, mut buffer: IoBuffer, skip: usize) -> Io<(IoBuffer, usize)> {
        let inode = self.inode.clone();
        self.disk.start(
            move |_, _| Ok((inode.borrow().read(offset, &mut buffer[skip..]), buffer)),
            |_, (count, buffer)| (buffer, count),
        )
    }

    fn write(&self, offset: u64, buffer: Arc<IoBuffer>, skip: usize, durable: bool) -> Io<usize> {
        let (inode, flushed) = (self.inode.clone(), self.inode.clone());
        let write = move |state: &mut State, short| {
            let mut sectors: Vec<_> =
                (offset / SECTOR as u64..).zip(buffer[skip..].chunks(SECTOR).map(Sector::from)).collect();
            sectors.truncate(if short { sectors.len() / 2 } else { usize::MAX });
            let contents = &mut *inode.borrow_mut();
            if state.full && offset + (sectors.len() * SECTOR) as u64 > contents.size() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            contents.current.extend(sectors.clone());
            Ok(sectors)
        };
        self.disk.start(write, move |_, sectors| {
            let count = sectors.len() * SECTOR;
            flushed.borrow_mut().durable.extend(sectors.into_iter().filter(|_| durable));
            count
        })
    }

    /// Covers only what was written before it was asked for.
    fn sync(&self) -> Io<()> {
        let (inode, before) = (self.inode.clone(), self.inode.borrow().current.clone());
        self.disk.start(
            |_, _| Ok(()),
            move |_, ()| {
                let Contents { current, durable } = &mut *inode.borrow_mut();
                durable.extend(
                    before.into_iter().filter(|(number, sector)| Rc::ptr_eq(&current[number], sector)),
                );
            },
        )
    }
}
