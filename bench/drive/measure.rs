//! One timed run of a workload's threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ampdb_client::Connection;
use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::bulk::Load;
use super::recorder::{Tally, Window};
use super::requests::Driver;
use super::schedule::Schedule;
use crate::machine;
use crate::report::{Bandwidth, Measurement, OperationResult};
use crate::target::Target;
use crate::workload::statement::Template;
use crate::workload::values::mix;

/// Everything that a measurement runs.
#[derive(Default)]
pub struct Plan {
    pub label: String,
    pub foreground: Vec<Template>,
    pub background: Vec<Template>,
    pub load: Option<Load>,
    pub in_turn: bool,
    pub connections: u32,
    pub threads: u32,
    pub pipeline: u32,
    pub seed: u64,
    pub warm_up: Duration,
    pub duration: Duration,
    pub timeout: Duration,
}

type Job<'a> = Box<dyn FnOnce(&Window) -> Result<Vec<Tally>> + Send + 'a>;

struct Finished {
    tallies: Vec<Tally>,
    at: Instant,
    /// Shares of the thread's time.
    running: f64,
    waiting: f64,
}

impl Plan {
    /// Connects. The jobs that are being measured come first, and their number is returned too.
    fn jobs(
        &self,
        target: &Target,
        rate: Option<f64>,
        overdue: &Arc<AtomicBool>,
    ) -> Result<(Vec<Job<'_>>, usize)> {
        let mut jobs: Vec<Job> = Vec::new();
        let threads = if self.foreground.is_empty() { 0 } else { self.threads.min(self.connections) };
        for thread in 0..threads {
            let (connections, seed) =
                ((self.connections + thread) / threads, mix(self.seed) ^ u64::from(thread));
            let driver = Driver::connect(
                &target.address,
                &self.foreground,
                connections,
                self.pipeline,
                self.in_turn,
                seed,
            )?;
            jobs.push(Box::new(move |window| driver.run(window, Schedule::new(rate, thread, threads))));
        }
        if let Some(load) = &self.load {
            for _ in 0..if threads == 0 { self.connections } else { 1 } {
                let mut connection = Connection::open(&target.address)?;
                connection.cancel_on(Some(overdue.clone()));
                jobs.push(Box::new(move |window| load.run(connection, window)));
            }
        }
        let measured = if threads == 0 { jobs.len() } else { threads as usize };
        for template in self.background.chunks(1) {
            let driver = Driver::connect(&target.address, template, 1, 1, true, self.seed)?;
            jobs.push(Box::new(move |window| driver.run(window, Schedule::new(None, 0, 1))));
        }
        Ok((jobs, measured))
    }

    pub fn measure(&self, target: &mut Target, rate: Option<f64>) -> Result<Measurement> {
        let overdue = Arc::new(AtomicBool::new(false));
        let (jobs, measured) = self.jobs(target, rate, &overdue)?;
        let device_bytes = |target: &Target| target.daemon.as_ref().and_then(|daemon| daemon.device_bytes());
        let (mut counters, bytes_before) = (target.lock_counters()?, device_bytes(target));
        let started = SystemTime::now() + self.warm_up;
        let window = Window::new(self.warm_up, self.duration, self.timeout, &target.stop);
        let finished = self.run(jobs, &window, &overdue)?;
        anyhow::ensure!(!window.stopped(), "interrupted");

        let mut ended = finished[..measured].iter().map(|thread| thread.at).max().unwrap_or(window.ends);
        if rate.is_some() {
            ended = ended.max(window.ends);
        }
        let (seconds, interval) = ((ended - window.starts).as_secs_f64(), window.interval.as_secs_f64());
        let with_warm_up = (ended - window.opens).as_secs_f64();
        let device = bytes_before.zip(device_bytes(target)).map(|(before, after)| Bandwidth {
            read: (after.0 - before.0) as f64 / with_warm_up,
            write: (after.1 - before.1) as f64 / with_warm_up,
        });
        for (name, after) in target.lock_counters()? {
            let counter = counters.entry(name).or_default();
            *counter = after.saturating_sub(*counter);
        }
        let busiest = finished[..measured].iter().max_by(|a, b| a.running.total_cmp(&b.running));
        let (harness_running, harness_waiting) = busiest.map_or((0.0, 0.0), |t| (t.running, t.waiting));

        let mut groups: Vec<(bool, Vec<Tally>)> = Vec::new();
        for (index, thread) in finished.into_iter().enumerate() {
            for tally in thread.tallies {
                let background = index >= measured;
                match groups.iter_mut().find(|group| group.0 == background && group.1[0].name == tally.name) {
                    Some((_, group)) => group.push(tally),
                    None => groups.push((background, vec![tally])),
                }
            }
        }
        let merge = |(background, group)| OperationResult::merge(group, background, seconds, interval);
        Ok(Measurement {
            started,
            seconds,
            warm_up_seconds: self.warm_up.as_secs_f64(),
            interval_seconds: interval,
            connections: self.connections,
            pipeline: self.pipeline,
            rate,
            operations: groups.into_iter().map(merge).collect::<Result<_>>()?,
            harness_running,
            harness_waiting,
            counters,
            device,
        })
    }

    /// Runs each job on a thread, and shows progress until all have ended.
    fn run(&self, jobs: Vec<Job>, window: &Window, overdue: &AtomicBool) -> Result<Vec<Finished>> {
        let style = ProgressStyle::with_template("{prefix} {spinner} {elapsed} {msg}")?;
        let progress = ProgressBar::new_spinner().with_style(style).with_prefix(self.label.clone());
        let finished = thread::scope(|scope| {
            let threads: Vec<_> =
                jobs.into_iter().map(|job| scope.spawn(move || run_job(job, window))).collect();
            let mut last = (Instant::now(), 0);
            while !threads.iter().all(|thread| thread.is_finished()) {
                thread::sleep(Duration::from_millis(50));
                let (now, done) = (Instant::now(), window.done.load(Ordering::Relaxed));
                overdue.store(now >= window.deadline || window.stopped(), Ordering::Relaxed);
                if now - last.0 >= Duration::from_millis(500) {
                    let rate = HumanCount(((done - last.1) as f64 / (now - last.0).as_secs_f64()) as u64);
                    let stage = if now < window.starts { ", warming up" } else { "" };
                    progress.set_message(format!("{} done, {rate} a second{stage}", HumanCount(done)));
                    progress.tick();
                    last = (now, done);
                }
            }
            threads.into_iter().map(|thread| thread.join().expect("a driver does not panic")).collect()
        });
        progress.finish_and_clear();
        finished
    }
}

fn run_job(job: Job, window: &Window) -> Result<Finished> {
    let mut tallies = job(window)?;
    let (at, (running, waiting)) = (Instant::now(), machine::thread_seconds());
    let seconds = (at - window.opens).as_secs_f64();
    tallies.iter_mut().for_each(Tally::close_interval);
    Ok(Finished { tallies, at, running: running / seconds, waiting: waiting / seconds })
}
