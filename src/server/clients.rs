//! All open connections: their limits, their cancel keys, and ending them from outside.
//! No statement passes through here.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ampdb_bynet::{Priority, send, sleep, spawn};
use ampdb_engine::Interrupt;
use ampdb_rows::{Code, Error, Result};
use futures::future::AbortHandle;
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use crate::connection::{self, Access};
use crate::metrics::{AmpLatencies, Latencies};
use crate::net::readable;
use crate::{Config, limits};

/// An interrupt is raised again this often, in case it came while a cancel request stood in its place.
const INSIST: Duration = Duration::from_millis(20);
/// How long a stop waits for connections that it has interrupted.
const LAST_WAIT: Duration = Duration::from_secs(10);

pub struct Clients {
    pub config: Config,
    pub latencies: AmpLatencies,
    /// An epoll instance that reports only hang-ups. A connection that waits for a lock is not
    /// reading its socket, so it would not notice one by itself.
    hang_ups: OwnedFd,
    draining: AtomicBool,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    last_number: u64,
    all: BTreeMap<u64, Arc<Client>>,
    /// Those that have not logged in, oldest first.
    logins: BTreeMap<u64, AbortHandle>,
    sessions: usize,
    on_amp: Vec<usize>,
}

#[derive(Default)]
struct Client {
    session: OnceLock<Keys>,
    /// It waits for a request, outside any transaction.
    idle: AtomicBool,
}

struct Keys {
    session: u32,
    secret: u32,
    interrupt: Interrupt,
}

impl Client {
    fn interrupt(&self, code: Code, message: &str) {
        if let Some(keys) = self.session.get() {
            keys.interrupt.raise(Error::new(code, message));
        }
    }
}

/// A connection's place among the clients, given up on drop.
pub struct Seat {
    pub clients: Arc<Clients>,
    /// The client's address.
    pub peer: String,
    client: Arc<Client>,
    number: u64,
    amp: usize,
}

impl Clients {
    pub fn new(config: Config, amps: usize) -> io::Result<Clients> {
        Ok(Clients {
            config,
            latencies: (0..amps).map(|_| Default::default()).collect(),
            hang_ups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            draining: AtomicBool::new(false),
            registry: Mutex::new(Registry { on_amp: vec![0; amps], ..Registry::default() }),
        })
    }

    /// Hands a new connection to the AMP that has the fewest.
    pub fn deal(self: &Arc<Self>, socket: OwnedFd, access: Access, peer: String) -> io::Result<()> {
        let (login, abort) = AbortHandle::new_pair();
        let client = Arc::<Client>::default();
        let mut registry = self.registry.lock();
        registry.last_number += 1;
        let (number, amps) = (registry.last_number, registry.on_amp.len());
        let in_turn = (0..amps).map(|step| (number as usize + step) % amps);
        let amp = in_turn.min_by_key(|&amp| registry.on_amp[amp]).expect("there is an AMP");
        registry.on_amp[amp] += 1;
        registry.all.insert(number, client.clone());
        registry.logins.insert(number, login);
        // Silent connections must not be able to keep everybody else out.
        let oldest = (registry.logins.len() > limits::PENDING_LOGINS).then(|| registry.logins.pop_first());
        drop(registry);
        if let Some((_, login)) = oldest.flatten() {
            login.abort();
        }
        let seat = Seat { clients: self.clone(), peer, client, number, amp };
        let events = epoll::EventFlags::RDHUP | epoll::EventFlags::ONESHOT;
        epoll::add(&self.hang_ups, &socket, epoll::EventData::new_u64(number), events)?;
        send(amp, move || connection::start(socket, access, seat, abort));
        Ok(())
    }

    pub async fn watch_hang_ups(self: Arc<Self>) {
        let mut events = Vec::with_capacity(64);
        loop {
            readable(&self.hang_ups).await.expect("an epoll instance can be polled");
            epoll::wait(&self.hang_ups, spare_capacity(&mut events), Some(&Timespec::default()))
                .expect("a wait of no time cannot be interrupted");
            for event in events.drain(..) {
                let Some(client) = self.registry.lock().all.get(&event.data.u64()).map(Arc::downgrade) else {
                    continue;
                };
                spawn(Priority::Latency, async move {
                    let interrupt =
                        |client: Arc<Client>| client.interrupt(Code::ConnectionLost, "the client hung up");
                    while client.upgrade().map(interrupt).is_some() {
                        sleep(INSIST).await;
                    }
                });
            }
        }
    }

    pub fn cancel(&self, session: u32, secret: u32) {
        let registry = self.registry.lock();
        let named = |keys: &Keys| (keys.session, keys.secret) == (session, secret);
        let client = registry.all.values().find(|client| client.session.get().is_some_and(named)).cloned();
        drop(registry);
        if let Some(client) = client.filter(|client| !client.idle.load(Relaxed)) {
            client.interrupt(Code::Cancelled, "the statement was cancelled at the client's request");
        }
    }

    /// Ends each connection once it is idle, and all of them when the time is up.
    pub async fn drain(&self) {
        self.draining.store(true, Relaxed);
        let logins = std::mem::take(&mut self.registry.lock().logins);
        logins.values().for_each(AbortHandle::abort);
        let started = Instant::now();
        loop {
            let clients: Vec<_> = self.registry.lock().all.values().cloned().collect();
            let overdue = started.elapsed().checked_sub(self.config.drain_timeout);
            if clients.is_empty() {
                return;
            } else if overdue > Some(LAST_WAIT) {
                return tracing::warn!(connections = clients.len(), "stopping with statements still running");
            }
            for client in clients.into_iter().filter(|client| overdue.is_some() || client.idle.load(Relaxed))
            {
                client.interrupt(Code::Terminated, STOPPING);
            }
            sleep(INSIST).await;
        }
    }
}

const STOPPING: &str = "the daemon is stopping";

impl Seat {
    /// Counts it as logged in, and gives the secret that a cancel request must show.
    pub fn take_session(&self, session: u32, interrupt: Interrupt) -> Result<u32> {
        let limit = self.clients.config.max_connections;
        let mut registry = self.clients.registry.lock();
        if registry.sessions >= limit {
            let message = format!("the limit of {limit} connections has been reached");
            return Err(Error::new(Code::TooManyConnections, message).with_hint("--max-connections sets it."));
        }
        registry.sessions += 1;
        registry.logins.remove(&self.number);
        Ok(self.client.session.get_or_init(|| Keys { session, secret: rand::random(), interrupt }).secret)
    }

    pub fn latencies(&self) -> &Latencies {
        &self.clients.latencies[self.amp]
    }

    pub fn set_idle(&self, idle: bool) -> Result<()> {
        self.client.idle.store(idle, Relaxed);
        match idle && self.clients.draining.load(Relaxed) {
            true => Err(Error::new(Code::Terminated, STOPPING)),
            false => Ok(()),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut registry = self.clients.registry.lock();
        registry.all.remove(&self.number);
        registry.logins.remove(&self.number);
        registry.sessions -= usize::from(self.client.session.get().is_some());
        registry.on_amp[self.amp] -= 1;
    }
}
