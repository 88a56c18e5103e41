//! The coordinator's side of taking locks.

use std::{future::poll_fn, pin::Pin, task::Poll};

use ampdb_bynet::{self as bynet, on, reply, sleep};
use ampdb_locks::{Lock, LockSet, Object, Severity, Site, Step, TxnId};
use ampdb_rows::{Code, Error, Result};
use futures::{
    FutureExt,
    future::{MaybeDone, join_all},
};
use smallvec::SmallVec;

use super::{Wait, lock_site, site::Denied};
use crate::{Interrupt, Transaction};

/// Watches over requests that may wait at some sites, and withdraws them when there is a reason to.
pub(crate) struct Watch<'a> {
    pub txn: TxnId,
    pub interrupt: &'a Interrupt,
    pub wait: Wait,
    /// Each with whether it passes the request on to all AMPs.
    pub sites: &'a [(Site, bool)],
}

impl Watch<'_> {
    /// Waits for every answer, so that nothing is left in flight. One that `failure` finds fault with
    /// ends the others' waits.
    pub(crate) async fn all<F: Future + Unpin>(
        &self,
        answers: impl IntoIterator<Item = F>,
        failure: impl Fn(&F::Output) -> Option<Error>,
    ) -> SmallVec<F::Output, 2> {
        let mut answers: SmallVec<_, 2> = answers.into_iter().map(MaybeDone::Future).collect();
        let (mut timer, mut withdrawal) =
            (self.wait.timeout.map(|timeout| sleep(timeout).boxed_local()), None);
        let mut interrupted = self.interrupt.wait();
        poll_fn(|context| {
            if answers.iter_mut().map(|answer| answer.poll_unpin(context)).filter(Poll::is_pending).count()
                == 0
            {
                return Poll::Ready(());
            }
            if withdrawal.is_none() {
                let failed = answers.iter_mut().find_map(|answer| failure(Pin::new(answer).output_mut()?));
                let cause = match interrupted.poll_unpin(context) {
                    Poll::Ready(cause) => Some(cause),
                    _ if timer.as_mut().is_some_and(|timer| timer.poll_unpin(context).is_ready()) => {
                        Some(Error::new(
                            Code::LockTimeout,
                            "gave up waiting for a lock, as lock_timeout has passed",
                        ))
                    }
                    _ => failed,
                };
                withdrawal = cause.map(|cause| self.withdraw(&cause));
            }
            Poll::Pending
        })
        .await;
        if let Some(withdrawal) = withdrawal {
            // It must not still be on its way when the transaction asks for its next lock.
            withdrawal.await;
        }
        answers.iter_mut().filter_map(|answer| Pin::new(answer).take_output()).collect()
    }

    /// It follows each request along the same rings, so it cannot overtake one.
    fn withdraw(&self, cause: &Error) -> impl Future<Output = Vec<()>> + use<> {
        let (txn, mut done) = (self.txn, Vec::new());
        for &(site, then_all_amps) in self.sites {
            let (replies, answers): (Vec<_>, Vec<_>) =
                (0..if then_all_amps { bynet::amps() } else { 1 }).map(|_| reply()).unzip();
            done.extend(answers);
            let cause = cause.clone();
            on(site.node(), move || {
                lock_site().withdraw(site, txn, cause.clone());
                for (amp, (reply, cause)) in replies.into_iter().zip(std::iter::repeat(cause)).enumerate() {
                    if then_all_amps {
                        on(amp, move || {
                            lock_site().withdraw(Site::Amp(amp), txn, cause);
                            reply.send(());
                        });
                    } else {
                        reply.send(());
                    }
                }
            });
        }
        join_all(done)
    }
}

impl Transaction {
    /// Takes all the locks of one statement, and holds them until the transaction ends.
    pub async fn lock(&mut self, locks: Vec<Lock>, wait: Wait) -> Result<()> {
        self.lock_objects(locks.iter().map(|lock| (Object::from(&lock.target), lock.severity)), wait).await
    }

    pub(crate) async fn lock_objects(
        &mut self,
        wanted: impl Iterator<Item = (Object, Severity)>,
        wait: Wait,
    ) -> Result<()> {
        self.acquire(&LockSet::new(wanted, &self.held), true, wait).await
    }

    /// For a statement that has tried its locks already, and let go.
    pub(crate) async fn lock_in_order(
        &mut self,
        wanted: impl Iterator<Item = (Object, Severity)>,
        wait: Wait,
    ) -> Result<()> {
        self.acquire(&LockSet::new(wanted, &self.held), false, wait).await
    }

    async fn acquire(&mut self, set: &LockSet, try_first: bool, wait: Wait) -> Result<()> {
        let first = self.holds_nothing();
        loop {
            match self.lock_set(set, first, try_first, wait).await {
                // It was caught in others' cycle, and has done nothing that letting go would lose.
                Err(error) if first && error.code() == Code::Deadlock => self.let_go(),
                outcome => return outcome.map(|()| self.held.keep(set)),
            }
        }
    }

    async fn lock_set(&mut self, set: &LockSet, first: bool, try_first: bool, wait: Wait) -> Result<()> {
        let system = self.amp.system.clone();
        if let Some(steps) = set.direct_steps(system.layout()).filter(|steps| try_first || steps.len() == 1) {
            // Once it holds other locks it cannot let go, so order would not save it from deadlock.
            if steps.len() <= 1 || !first || wait.nowait {
                return self.take_steps(steps, wait).await;
            }
            match self.take_steps(steps, Wait { nowait: true, ..wait }).await {
                Err(error) if error.code() == Code::LockRefused => self.let_go(),
                outcome => return outcome,
            }
        }
        for step in set.ordered_steps(system.layout()) {
            self.take_steps(vec![step], wait).await?;
        }
        Ok(())
    }

    /// Takes some steps at the same time.
    async fn take_steps(&mut self, steps: Vec<Step>, wait: Wait) -> Result<()> {
        let sites: Vec<_> = steps.iter().map(|step| (step.site, step.then_all_amps)).collect();
        let (txn, mut answers) = (self.id, Vec::new());
        for step in steps {
            self.touch(step.site);
            if step.then_all_amps {
                self.touch_all_amps();
            }
            let (replies, more): (Vec<_>, Vec<_>) =
                (0..if step.then_all_amps { bynet::amps() } else { 1 }).map(|_| reply()).unzip();
            answers.extend(
                more.into_iter().map(|answer| {
                    answer.map(|outcome: Result<(), Denied>| outcome.map_err(Denied::into_error))
                }),
            );
            on(step.site.node(), move || lock_site().request(txn, step, wait.nowait, replies));
        }
        let watch = Watch { txn, interrupt: &self.interrupt, wait, sites: &sites };
        watch.all(answers, |outcome| outcome.clone().err()).await.into_iter().collect()
    }
}
