//! Runs one statement: its locks, then its steps.

use std::rc::Rc;
use std::time::Duration;

use ampdb_bynet::sleep;
use ampdb_engine::{Snapshot, bucket_map};
use ampdb_rows::{Code, Error, Result, Row};

use super::prepare::Bound;
use super::timer::{self, Timer};
use super::{Prepared, Session};
use crate::parser::statement::Statement;
use crate::plan::{Action, Locks, Plan, result_columns};
use crate::point::{InsertValues, PointPlan};
use crate::query::QueryPlan;
use crate::write::Trips;
use crate::{Batches, Outcome, Tag};

impl Session {
    /// `last` says that nothing follows in this request, so that the statement may commit as it goes.
    pub async fn execute(&mut self, prepared: &Rc<Prepared>, params: Row, last: bool) -> Result<Outcome> {
        self.try_execute(prepared, &params, last).await.map_err(|error| self.failed(error))
    }

    async fn try_execute(&mut self, prepared: &Prepared, params: &Row, last: bool) -> Result<Outcome> {
        if let Statement::Control(control) = &prepared.latest().template.request.statement {
            return Box::pin(self.control(control)).await;
        }
        self.check_not_failed()?;
        self.interrupt().check()?;
        self.link.set_statement(Some(prepared.text()));
        let (mut timer, mut bulk, mut stale) = (self.start_timer(), false, false);
        let first = self.open.is_none();
        loop {
            self.first = first;
            let bound = self.current(prepared, bulk)?;
            let plan = &bound.plan;
            if plan.writes {
                self.begin_writing()?;
            }
            let arguments = bound.arguments(params);
            let result = match &plan.action {
                Action::Point(point)
                    if point.is_one_trip(arguments.len())
                        && plan.locks.set.is_empty()
                        && bound.template.request.explain.is_none() =>
                {
                    self.one_trip(point, &plan.locks, arguments, self.may_commit(last)).await
                }
                _ => Box::pin(self.run(&bound, arguments, last, &mut timer)).await,
            };
            match result {
                Err(error) if error.code() == Code::TooManyRows && !bulk => bulk = true,
                Err(error) if error.code() == Code::Stale => {
                    // Another AMP may have the new catalog a moment before this one.
                    if std::mem::replace(&mut stale, true) {
                        Box::pin(sleep(Duration::from_micros(200))).await;
                    }
                    self.interrupt().check()?;
                }
                Err(error) => return Err(error),
                Ok(outcome) => {
                    prepared.has_run(plan);
                    self.notices.extend(plan.notice.clone().filter(|_| plan.writes));
                    return Ok(outcome);
                }
            }
            // Waiting for the next plan's locks while it holds these could deadlock.
            self.open.take_if(|_| first);
        }
    }

    async fn one_trip(
        &mut self,
        point: &PointPlan,
        locks: &Locks,
        arguments: &[Row],
        commit: bool,
    ) -> Result<Outcome> {
        let (mut points, wait) = (Vec::with_capacity(1), self.wait(locks));
        let returned = point.points(arguments, &mut points).await?;
        let results = self.txn().points(points, wait, commit).await;
        let mut results = results.map_err(|failure| point.explain_error(failure.error))?;
        if commit {
            self.close_committed();
        }
        point.outcome(arguments, &mut results, returned)
    }

    async fn run(
        &mut self,
        bound: &Bound,
        arguments: &[Row],
        last: bool,
        timer: &mut Option<Timer>,
    ) -> Result<Outcome> {
        let (request, plan, params) = (&bound.template.request, &*bound.plan, &arguments[0]);
        if let Some(analyze) = request.explain {
            return self.explain(request, plan, params, analyze).await;
        }
        let outcome = match (&plan.action, &request.statement) {
            (Action::Retrieve(query), _) => {
                return Ok(Outcome::Batches(self.retrieve(plan, query, params, last, timer).await?));
            }
            (Action::CopyOut(query, options), _) => {
                let batches = self.retrieve(plan, query, params, last, timer).await?;
                return Ok(Outcome::CopyOut {
                    options: options.clone(),
                    columns: result_columns(query),
                    batches,
                });
            }
            (Action::CopyIn { target, columns, options, on_conflict }, _) => {
                let copy = self.start_copy(target, columns, options, *on_conflict, &plan.locks, timer.take());
                return Ok(Outcome::CopyIn(copy));
            }
            (Action::Rows(rows), _) => Outcome::selected(rows.clone()),
            (Action::Unplanned, Statement::Define(definition)) => {
                self.define(definition, &plan.locks).await?
            }
            (Action::Unplanned, Statement::Show(show)) => self.show_settings(show)?,
            (Action::Declare(query), Statement::Declare { name, hold, .. }) => {
                self.check_cursor(name, *hold)?;
                let batches = self.retrieve(plan, query, params, false, &mut None).await?;
                self.cursors.declare(name, result_columns(query), batches, *hold);
                Outcome::done("DECLARE CURSOR")
            }
            (Action::Unplanned, Statement::Fetch(fetch)) => {
                self.cursors.fetch(fetch, plan, timer.take()).await?
            }
            (Action::OrElse(actions), statement) => {
                match (self.or_else(actions, &plan.locks, arguments).await?, statement) {
                    (Outcome::Done(tag), Statement::Merge(_)) => Outcome::Done(Tag { verb: "MERGE", ..tag }),
                    (outcome, _) => outcome,
                }
            }
            (action, _) => self.step(action, &plan.locks, arguments).await?,
        };
        if last {
            self.sync().await?;
        }
        Ok(outcome)
    }

    pub(super) async fn step(
        &mut self,
        action: &Action,
        locks: &Locks,
        arguments: &[Row],
    ) -> Result<Outcome> {
        match action {
            Action::Point(point @ PointPlan::Insert(insert)) => {
                let locks = &insert.locks(locks, arguments.len());
                return match point.is_bulk(arguments.len()) {
                    true => self.insert_many(insert, locks, arguments).await,
                    false => self.by_key(point, None, locks, arguments).await,
                };
            }
            Action::Point(point) => return self.by_key(point, None, locks, arguments).await,
            _ => self.lock(locks).await?,
        }
        let wait = self.wait(locks);
        match action {
            Action::DeleteRange(deletion) => {
                let count = match deletion.values(&arguments[0])? {
                    Some(values) => self.txn().delete_range(&deletion.target.table, values).await?,
                    None => 0,
                };
                Ok(Outcome::written("DELETE", count, None))
            }
            Action::Modify(modify, verb) => {
                let snapshot = self.txn().pin(modify.query.tables(), None, locks.has_access()).await;
                let interrupt = self.interrupt().clone();
                let (count, rows) = modify.run(self.txn(), snapshot, &arguments[0], &interrupt, wait).await?;
                Ok(Outcome::written(verb, count, (!modify.layout.returning.is_empty()).then_some(rows)))
            }
            Action::Empty { targets, counted } => {
                let mut count = 0;
                for target in targets {
                    count += self.txn().truncate(&target.table).await?;
                    for subtable in target.subtables() {
                        self.txn().truncate(&subtable.table).await?;
                    }
                }
                Ok(if *counted {
                    Outcome::written("DELETE", count, None)
                } else {
                    Outcome::done("TRUNCATE TABLE")
                })
            }
            _ => Ok(Outcome::done("LOCK TABLE")),
        }
    }

    async fn or_else(&mut self, actions: &[Action; 2], locks: &Locks, arguments: &[Row]) -> Result<Outcome> {
        if let [Action::Point(update), Action::Point(insert)] = actions
            && !insert.is_bulk(arguments.len())
        {
            return self.by_key(update, Some(insert), locks, arguments).await;
        }
        let updated = self.step(&actions[0], locks, arguments).await?;
        self.first = false;
        if updated.changed_nothing() { self.step(&actions[1], locks, arguments).await } else { Ok(updated) }
    }

    /// Runs a point plan, and then `otherwise` if that changed no row.
    async fn by_key(
        &mut self,
        point: &PointPlan,
        otherwise: Option<&PointPlan>,
        locks: &Locks,
        arguments: &[Row],
    ) -> Result<Outcome> {
        self.lock(locks).await?;
        let (interrupt, wait, first) = (self.interrupt().clone(), self.wait(locks), self.first);
        let mut trips = Trips::new(self.txn(), interrupt, wait, first && locks.set.is_empty());
        loop {
            let result = match (point.run(&mut trips, arguments).await, otherwise) {
                (Ok(outcome), Some(next)) if outcome.changed_nothing() => {
                    next.run(&mut trips, arguments).await
                }
                (result, _) => result,
            };
            if result.is_ok() || !trips.recover().await? {
                return result;
            }
        }
    }

    async fn insert_many(
        &mut self,
        insert: &InsertValues,
        locks: &Locks,
        arguments: &[Row],
    ) -> Result<Outcome> {
        let wait = self.wait(locks);
        let (sink, returned) = insert.load(self.txn(), arguments).await?;
        sink.stage(self.txn()).await?;
        self.lock(locks).await?;
        let counts = sink.admit(self.txn(), wait).await?;
        Ok(Outcome::written(Tag::INSERT, counts.inserted + counts.updated + counts.replaced, returned))
    }

    /// The locks that a query needs with these parameters, and its AMP if it reads only one.
    pub(super) fn query_locks(locks: &Locks, query: &QueryPlan, params: &Row) -> (Locks, Option<usize>) {
        let hash = query.row_hash(params);
        let narrowed = hash.and_then(|hash| locks.narrowed(hash));
        (narrowed.unwrap_or_else(|| locks.clone()), hash.map(|hash| bucket_map().amp_of(hash)))
    }

    pub(super) async fn pin(
        &mut self,
        locks: &Locks,
        query: &QueryPlan,
        amp: Option<usize>,
    ) -> Result<Snapshot> {
        self.lock(locks).await?;
        Ok(self.txn().pin(query.tables(), amp, locks.has_access()).await)
    }

    async fn retrieve(
        &mut self,
        plan: &Plan,
        query: &QueryPlan,
        params: &Row,
        last: bool,
        timer: &mut Option<Timer>,
    ) -> Result<Batches> {
        let (locks, amp) = Session::query_locks(&plan.locks, query, params);
        let snapshot = self.pin(&locks, query, amp).await?;
        // A read that is a whole transaction lets go of its locks now, so a slow client holds up nobody.
        if self.may_commit(last) && !self.has_written() {
            self.commit().await?;
        }
        Ok(timer::covering(timer.take(), query.run(snapshot, params, self.interrupt().clone())))
    }
}

/// For work that cannot be done again, because the client's rows are spent.
pub(super) fn final_error(error: Error) -> Error {
    if error.code() == Code::Stale { Error::new(Code::ConcurrentChange, error.message()) } else { error }
}
