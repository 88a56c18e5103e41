//! Open sessions, and the means to interrupt one.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker},
    time::SystemTime,
};

use ampdb_bynet::{Priority, broadcast};
use ampdb_rows::{Code, Error, Name, Result};
use parking_lot::Mutex;

use crate::amp::amp;

/// Tells whatever works for a statement, on any AMP, to stop with an error.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<Flag>);

/// Each with the number of its wait.
type Wakers = Vec<(u64, Waker)>;

#[derive(Debug, Default)]
struct Flag {
    raised: AtomicBool,
    state: Mutex<(Option<Error>, Wakers)>,
    waits: AtomicU64,
}

/// Takes its waker away when it is dropped, so that a long session gathers none.
struct Waiting<'a> {
    flag: &'a Flag,
    number: Option<u64>,
}

impl Future for Waiting<'_> {
    type Output = Error;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Error> {
        let flag = self.flag;
        let (cause, wakers) = &mut *flag.state.lock();
        if let Some(cause) = cause {
            return Poll::Ready(cause.clone());
        }
        let number = *self.number.get_or_insert_with(|| flag.waits.fetch_add(1, Ordering::Relaxed));
        match wakers.iter_mut().find(|(known, _)| *known == number) {
            Some((_, waker)) => waker.clone_from(context.waker()),
            None => wakers.push((number, context.waker().clone())),
        }
        Poll::Pending
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.flag.state.lock().1.retain(|(known, _)| *known != number);
        }
    }
}

impl Interrupt {
    /// The first cause stays, unless the new one ends the session.
    pub fn raise(&self, cause: Error) {
        let mut state = self.0.state.lock();
        if state.0.is_none() || cause.code() == Code::Terminated {
            state.0 = Some(cause);
        }
        self.0.raised.store(true, Ordering::Release);
        state.1.drain(..).for_each(|(_, waker)| waker.wake());
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.raised.load(Ordering::Acquire) {
            self.0.state.lock().0.clone().map_or(Ok(()), Err)
        } else {
            Ok(())
        }
    }

    pub fn wait(&self) -> impl Future<Output = Error> + Unpin {
        Waiting { flag: &self.0, number: None }
    }

    /// For the next statement. The end of the session cannot be cleared.
    pub fn clear(&self) {
        if self.0.raised.load(Ordering::Acquire) {
            let mut state = self.0.state.lock();
            state.0.take_if(|cause| cause.code() != Code::Terminated);
            self.0.raised.store(state.0.is_some(), Ordering::Release);
        }
    }
}

#[derive(Clone, Debug)]
pub struct SessionInfo {
    pub id: u32,
    pub user: Name,
    pub client: String,
    /// The AMP that has its connection.
    pub amp: usize,
    pub started: SystemTime,
    /// What it is running now.
    pub statement: Option<Arc<str>>,
}

pub(crate) type Registry = RefCell<BTreeMap<u32, Rc<State>>>;

pub(crate) struct State {
    info: RefCell<SessionInfo>,
    interrupt: Interrupt,
}

pub struct Session {
    id: u32,
    state: Rc<State>,
}

impl Session {
    pub fn open(user: impl Into<Name>, client: impl Into<String>) -> Self {
        let amp = amp();
        let id = (amp.system.sessions.fetch_add(1, Ordering::Relaxed) % (1 << 31)) as u32;
        let (user, client) = (user.into(), client.into());
        let info =
            SessionInfo { id, user, client, amp: amp.number, started: SystemTime::now(), statement: None };
        let state = Rc::new(State { info: RefCell::new(info), interrupt: Interrupt::default() });
        amp.sessions.borrow_mut().insert(id, state.clone());
        Self { id, state }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.state.interrupt
    }

    pub fn set_statement(&self, statement: Option<Arc<str>>) {
        self.state.info.borrow_mut().statement = statement;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        amp().sessions.borrow_mut().remove(&self.id);
    }
}

/// In order of number.
pub async fn sessions() -> Vec<SessionInfo> {
    let list = async || {
        amp().sessions.borrow().values().map(|state| state.info.borrow().clone()).collect::<Vec<_>>()
    };
    let mut sessions = broadcast(Priority::Latency, list).await.concat();
    sessions.sort_by_key(|session| session.id);
    sessions
}

/// False if there is no such session.
pub async fn interrupt_session(id: u32, cause: Error) -> bool {
    let raise =
        async move || amp().sessions.borrow().get(&id).map(|state| state.interrupt.raise(cause)).is_some();
    broadcast(Priority::Latency, raise).await.contains(&true)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_waits_that_go_on_keep_a_waker() {
        let (interrupt, mut context) = (Interrupt::default(), Context::from_waker(Waker::noop()));
        let mut lasting = interrupt.wait();
        for _ in 0..100 {
            assert!(lasting.poll_unpin(&mut context).is_pending());
            assert!(interrupt.wait().poll_unpin(&mut context).is_pending());
        }
        assert_eq!(interrupt.0.state.lock().1.len(), 1);
        interrupt.raise(Error::new(Code::Cancelled, "stop"));
        assert!(lasting.poll_unpin(&mut context).is_ready());
    }
}
