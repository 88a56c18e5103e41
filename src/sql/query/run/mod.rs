//! Runs steps. Every AMP opens the same tree of steps over its own rows, on its own executor.
//!
//! An exchange cuts the tree: below it a task of its own sends rows over the BYNET, and above it they are
//! received. All AMPs go through a step's inputs in the same order, so credit alone cannot deadlock them.

mod aggregate;
mod batches;
mod exchange;
mod groups;
mod hash_table;
mod hold;
mod join;
mod key_filter;
mod listed_keys;
mod memory;
mod operators;
mod order;
mod picking;
mod running;
mod slices;
mod sort;
mod sources;
mod spool;
mod totals;
mod window;

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use ampdb_bynet::{Priority, Receiver, Sender, call, here};
use ampdb_engine::{Interrupt, Snapshot};
use ampdb_rows::{Code, Error};
use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use futures::{
    StreamExt, TryStreamExt,
    future::{Either, join, join_all, select},
};
use parking_lot::Mutex;

pub use self::key_filter::key_filter_of;
use self::{
    batches::Out,
    spool::{Spool, SpoolWriter},
};
pub(super) use self::{
    batches::{Batches, bytes_of, generate},
    groups::Aggregation,
    key_filter::has_small_keys,
    sources::{hash_of, series_length},
    window::{Method, window_call},
};
use super::{
    compile::Bindings,
    error::{Failure, Result, fail},
    functions::several_rows,
    logical::{Purpose, value_name},
    steps::{Place, Program, Step},
    without_panic, without_panic_async,
};

/// Batches that may be on their way from one AMP to another.
const CREDIT: usize = 2;
/// A recursion that goes on for longer is taken to be endless.
const MOST_ROUNDS: usize = 100_000;

/// For each step and AMP, the rows that it gave and when it ended.
pub(super) type Measurements = HashMap<usize, BTreeMap<usize, (usize, Duration)>>;
/// For each preparation, each round and each AMP of the run.
type Spools = HashMap<usize, Vec<Vec<Arc<Spool>>>>;

/// One execution of a query.
#[derive(Clone)]
pub(super) struct Run {
    pub snapshot: Snapshot,
    pub bindings: Bindings,
    pub interrupt: Interrupt,
    /// The AMPs that take part.
    pub amps: Vec<usize>,
    home: usize,
    spools: Arc<Mutex<Spools>>,
    measurements: Option<Arc<Mutex<Measurements>>>,
}

/// An AMP's ends of the streams between all AMPs of a run, in the order of `Run::amps`.
#[derive(Default)]
struct Links {
    senders: Vec<Sender<RecordBatch>>,
    receivers: Vec<Receiver<RecordBatch>>,
}

/// One execution of one tree of steps.
struct Pass {
    run: Run,
    /// Raised by the first failure, or when the pass's rows are no longer wanted.
    stop: Interrupt,
    /// The ends that their AMPs have yet to take.
    links: Mutex<HashMap<usize, Vec<Links>>>,
    started: Instant,
}

/// Ends the tasks that a finished or abandoned pass may have left.
struct StopOnDrop(Interrupt);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.raise(Error::new(Code::Cancelled, "the query's rows are no longer wanted"));
    }
}

impl Run {
    pub fn new(snapshot: Snapshot, bindings: Bindings, interrupt: Interrupt, in_parallel: bool) -> Self {
        let only = snapshot.only_amp().or((!in_parallel).then(here));
        let amps = only.map_or_else(|| (0..ampdb_bynet::amps()).collect(), |amp| vec![amp]);
        Self {
            snapshot,
            bindings,
            interrupt,
            amps,
            home: only.unwrap_or(here()),
            spools: Arc::default(),
            measurements: None,
        }
    }

    pub fn measure(&mut self) {
        self.measurements = Some(Arc::default());
    }

    pub fn measurements(&self) -> Measurements {
        self.measurements.as_ref().map(|taken| taken.lock().clone()).unwrap_or_default()
    }

    /// Runs what comes before the program's result.
    pub async fn prepare(&mut self, program: &Program) -> Result<()> {
        for preparation in &program.preparations {
            let (number, step) = (preparation.number, &preparation.plan);
            match &preparation.purpose {
                Purpose::Value => self.bindings.insert(value_name(number), self.value(step).await?),
                Purpose::Spool => drop(self.fill(number, step).await?),
                Purpose::Recursion(next) => {
                    let (mut found, mut rounds) = (self.fill(number, step).await?, 0);
                    while found {
                        rounds += 1;
                        if rounds > MOST_ROUNDS {
                            return fail(
                                Code::Limit,
                                format!("a recursive query still finds rows after {MOST_ROUNDS} rounds"),
                            );
                        }
                        found = self.fill(number, next).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn value(&self, step: &Arc<Step>) -> Result<ScalarValue> {
        let first_two = async |batches: Batches| {
            let mut rows = batches.map_ok(|batch| {
                futures::stream::iter(
                    (0..batch.num_rows())
                        .map(move |row| Ok::<_, Failure>(ScalarValue::try_from_array(batch.column(0), row)?)),
                )
            });
            (&mut rows).try_flatten().take(2).try_collect::<Vec<_>>().await
        };
        match self.pass(step, first_two).await?.concat().as_slice() {
            [] => Ok(ScalarValue::try_from(step.schema.field(0).data_type())?),
            [only] => Ok(only.clone()),
            _ => Err(several_rows().into()),
        }
    }

    /// Adds a round to a spool, and says whether it has rows.
    async fn fill(&self, number: usize, step: &Arc<Step>) -> Result<bool> {
        let round = self.pass(step, |batches| SpoolWriter::new().write_all(batches)).await?;
        let found = round.iter().any(|spool| spool.rows > 0);
        self.spools.lock().entry(number).or_default().push(round);
        Ok(found)
    }

    /// Brings the rows of `step` to this AMP. Rows that are in order are all on one AMP, and stay in order.
    pub async fn collect(&self, step: &Arc<Step>, out: &Out) -> Result<()> {
        let ends = self.amps.iter().map(|&amp| ampdb_bynet::stream(amp, here(), CREDIT));
        let (senders, receivers): (Vec<_>, Vec<_>) = ends.unzip();
        let senders: Mutex<HashMap<_, _>> = Mutex::new(self.amps.iter().copied().zip(senders).collect());
        let send = move |mut batches: Batches| {
            let mut sender = senders.lock().remove(&here()).expect("each AMP runs once");
            async move {
                while let Some(batch) = batches.try_next().await?
                    && sender.send(batch).await.is_ok()
                {}
                Ok(())
            }
        };
        let receive = futures::stream::select_all(receivers).for_each(|batch| out.emit(batch));
        join(self.pass(step, send), receive).await.0.map(drop)
    }

    /// Runs `step` on each AMP, hands its rows there to `sink`, and waits for all the sinks.
    pub async fn pass<T, F>(
        &self,
        step: &Arc<Step>,
        sink: impl Fn(Batches) -> F + Send + Sync + 'static,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
    {
        self.interrupt.check()?;
        let pass = Arc::new(Pass {
            run: self.clone(),
            stop: Interrupt::default(),
            links: Mutex::default(),
            started: Instant::now(),
        });
        let (_stop, sink) = (StopOnDrop(pass.stop.clone()), Arc::new(sink));
        let on_each = self.amps.iter().map(|&amp| {
            let (pass, step, sink) = (pass.clone(), step.clone(), sink.clone());
            call(amp, Priority::Query, move || async move {
                let result = sink(pass.root(&step)).await;
                result.map_err(|failure| pass.fail(failure))
            })
        });
        let results = match select(join_all(on_each), pin!(self.interrupt.wait())).await {
            Either::Left((results, _)) => results,
            Either::Right((reason, running)) => {
                pass.stop.raise(reason);
                running.await
            }
        };
        results.into_iter().collect()
    }
}

impl Pass {
    /// Stops the pass, and returns the failure that stopped it first.
    fn fail(&self, failure: Failure) -> Failure {
        self.stop.raise(failure.0.clone());
        self.stop.check().err().map_or(failure, Failure)
    }

    /// Runs `work` until it ends or the pass stops.
    async fn until_stopped(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        match select(pin!(self.stop.wait()), pin!(without_panic_async(work))).await {
            Either::Left((reason, _)) => Err(reason.into()),
            Either::Right((result, _)) => result.map_err(|failure| self.fail(failure)),
        }
    }

    fn root(self: &Arc<Self>, step: &Step) -> Batches {
        let (pass, opened) =
            (self.clone(), without_panic(|| self.open(step)).map_err(|failure| self.fail(failure)));
        generate(|out| async move {
            let mut batches = opened?;
            // A task that fails ends its streams early. It stops the pass first, so that is never taken for the end.
            let forward = async {
                while let Some(batch) = batches.try_next().await? {
                    pass.stop.check()?;
                    out.emit(batch).await;
                }
                Ok(pass.stop.check()?)
            };
            pass.until_stopped(forward).await
        })
    }

    /// This AMP's place among those of the run.
    fn position(&self) -> usize {
        self.run.amps.iter().position(|&amp| amp == here()).expect("only the run's AMPs take part")
    }

    /// Whether this AMP is one of those that make the step's rows from nothing.
    fn holds(&self, step: &Step) -> bool {
        step.place != Place::Home || here() == self.run.home
    }

    /// This AMP's ends of the streams that `number` names, between the AMPs that are `joined`.
    fn links(&self, number: usize, joined: impl Fn(usize, usize) -> bool) -> Links {
        let (amps, position) = (&self.run.amps, self.position());
        let mut all = self.links.lock();
        let ends = all.entry(number).or_insert_with(|| {
            let mut ends: Vec<_> = amps.iter().map(|_| Links::default()).collect();
            for from in 0..amps.len() {
                for to in (0..amps.len()).filter(|&to| joined(amps[from], amps[to])) {
                    let (sender, receiver) = ampdb_bynet::stream(amps[from], amps[to], CREDIT);
                    ends[from].senders.push(sender);
                    ends[to].receivers.push(receiver);
                }
            }
            ends
        });
        std::mem::take(&mut ends[position])
    }

    /// Leaves ends for another step of this AMP to take.
    fn put_back(&self, number: usize, links: Links) {
        self.links.lock().get_mut(&number).expect("they were taken from there")[self.position()] = links;
    }

    /// The rows that `step` gives on this AMP.
    fn open(self: &Arc<Self>, step: &Step) -> Result<Batches> {
        // Only the exchange under these steps has any work here.
        if let ([input], false) = (&step.inputs[..], self.holds(step))
            && input.place == Place::Home
            && self.run.measurements.is_none()
        {
            return self.open(input);
        }
        let (mut batches, pass, number) = (self.operator(step)?, self.clone(), step.number);
        Ok(generate(|out| async move {
            while let Some(batch) = batches.try_next().await? {
                pass.record(number, batch.num_rows());
                if batch.num_rows() > 0 {
                    out.emit(batch).await;
                }
                ampdb_bynet::yield_if_needed().await;
            }
            pass.record(number, 0);
            Ok(())
        }))
    }

    fn record(&self, step: usize, rows: usize) {
        if let Some(measurements) = &self.run.measurements {
            let mut measurements = measurements.lock();
            let measured = measurements.entry(step).or_default().entry(here()).or_default();
            *measured = (measured.0 + rows, self.started.elapsed());
        }
    }
}
