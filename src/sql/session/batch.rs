//! Pipelined statements by primary index, sent to the AMPs together.

use std::rc::Rc;

use ampdb_engine::{Point, PointError};
use ampdb_rows::{Code, Result, Row};

use super::prepare::Bound;
use super::{Block, Prepared, Session};
use crate::Outcome;
use crate::plan::Action;
use crate::point::{PointPlan, Returned};

/// A statement whose points are among those being sent.
struct Member {
    bound: Rc<Bound>,
    points: usize,
    returned: Returned,
}

fn point_plan(bound: &Bound) -> &PointPlan {
    let Action::Point(point) = &bound.plan.action else { unreachable!("it is batchable") };
    point
}

impl Session {
    /// The same as executing them in turn, up to the first error.
    pub async fn execute_batch(
        &mut self,
        statements: Vec<(Rc<Prepared>, Row)>,
        last: bool,
    ) -> Vec<Result<Outcome>> {
        let mut outcomes = Vec::with_capacity(statements.len());
        let mut together = self.block != Block::Failed;
        while outcomes.len() < statements.len() && !matches!(outcomes.last(), Some(Err(_))) {
            let rest = &statements[outcomes.len()..];
            let (members, points) = if together { self.gather(rest).await } else { Default::default() };
            if members.is_empty() {
                let (prepared, params) = &rest[0];
                outcomes
                    .push(Box::pin(self.execute(prepared, params.clone(), last && rest.len() == 1)).await);
            } else {
                let commit = self.may_commit(last && members.len() == rest.len());
                together = self.send(rest, members, points, commit, &mut outcomes).await;
            }
        }
        outcomes
    }

    /// Takes statements up to the first that needs the ordinary path, if only to report its error.
    async fn gather(&mut self, statements: &[(Rc<Prepared>, Row)]) -> (Vec<Member>, Vec<Point>) {
        let (mut members, mut points) =
            (Vec::with_capacity(statements.len()), Vec::with_capacity(statements.len()));
        for (prepared, params) in statements {
            let Some(bound) = self.current(prepared, false).ok().filter(|bound| bound.is_batchable()) else {
                break;
            };
            if bound.plan.writes && self.begin_writing().is_err() {
                break;
            }
            let before = points.len();
            let Ok(returned) = point_plan(&bound).points(bound.arguments(params), &mut points).await else {
                break;
            };
            members.push(Member { bound, points: points.len() - before, returned });
        }
        (members, points)
    }

    /// Gives `false` if nothing was done and the statements should go one by one.
    async fn send(
        &mut self,
        statements: &[(Rc<Prepared>, Row)],
        members: Vec<Member>,
        points: Vec<Point>,
        commit: bool,
        outcomes: &mut Vec<Result<Outcome>>,
    ) -> bool {
        self.link.set_statement(Some(statements[0].0.text()));
        let (_timer, wait) = (self.start_timer(), self.wait(&members[0].bound.plan.locks));
        let (mut results, mut error) = match self.txn().points(points, wait, commit).await {
            Ok(results) => (results, None),
            Err(failure) if matches!(failure.error.code(), Code::Stale | Code::TooManyRows) => return false,
            Err(PointError { done, error }) => (done, Some(error)),
        };
        if commit && error.is_none() {
            self.close_committed();
        }
        let (mut rest, count) = (&mut results[..], members.len());
        for (number, (member, (prepared, params))) in members.into_iter().zip(statements).enumerate() {
            prepared.has_run(&member.bound.plan);
            let plan = point_plan(&member.bound);
            // An error after all the points is the commit's, and goes to the last statement.
            let own = rest.split_off_mut(..member.points).filter(|_| error.is_none() || number + 1 < count);
            let outcome = match own {
                Some(own) => plan.outcome(member.bound.arguments(params), own, member.returned),
                None => {
                    Err(plan.explain_error(error.take().expect("results are missing only after an error")))
                }
            };
            outcomes.push(outcome.map_err(|error| self.failed(error)));
            if matches!(outcomes.last(), Some(Err(_))) {
                break;
            }
        }
        true
    }
}
