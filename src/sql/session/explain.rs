//! EXPLAIN follows the same choices as `execute`, and describes each step where that would run it.

use ampdb_locks::Severity;
use ampdb_rows::{Result, Row};

use super::{Block, Session};
use crate::ddl::{self, Step};
use crate::parser::statement::{Request, Statement};
use crate::plan::explain::Explanation;
use crate::plan::{Action, Locks, Plan};
use crate::point::PointPlan;
use crate::query::QueryPlan;
use crate::{Outcome, Tag};

impl Session {
    pub(super) async fn explain(
        &mut self,
        request: &Request,
        plan: &Plan,
        params: &Row,
        analyze: bool,
    ) -> Result<Outcome> {
        let mut explanation = Explanation::default();
        let mut locks = plan.locks.clone();
        match (&plan.action, &request.statement) {
            (Action::Retrieve(query) | Action::CopyOut(query, _) | Action::Declare(query), _) => {
                let amp;
                (locks, amp) = Session::query_locks(&locks, query, params);
                explanation.locks(&locks);
                self.explain_query(query, params, analyze.then_some(&locks), amp, &mut explanation).await?;
                explanation.ending = Some("The contents of Spool 1 are sent back to the user.".into());
            }
            (Action::CopyIn { target, on_conflict, .. }, _) => {
                explanation.copy_in(target, *on_conflict, &locks)
            }
            (Action::Unplanned, Statement::Define(definition)) => {
                let scope = self.scope();
                let definition = ddl::plan(&scope, definition, &locks).await?;
                locks = definition.locks;
                explanation.locks(&locks);
                for step in &definition.steps {
                    if let Step::Modify(modify) = step {
                        self.explain_query(&modify.query, params, None, None, &mut explanation).await?;
                    }
                    explanation.definition(&scope, step);
                }
            }
            (action, _) => {
                if let Action::Point(PointPlan::Insert(insert)) = action {
                    locks = insert.locks(&locks, 1);
                }
                explanation.locks(&locks);
                if let Action::OrElse(actions) = action {
                    self.explain_step(&actions[0], params, &mut explanation).await?;
                    explanation.push("We skip the insert that follows if a row was updated.".into());
                    self.explain_step(&actions[1], params, &mut explanation).await?;
                } else {
                    self.explain_step(action, params, &mut explanation).await?;
                }
                if analyze
                    && let Outcome::Rows { rows, .. } =
                        self.step(action, &locks, std::slice::from_ref(params)).await?
                {
                    explanation.ending =
                        Some(format!("Rows sent directly back to the user: {}.", rows.len()));
                }
            }
        }
        let rows = explanation.rows(self.block == Block::None && !locks.set.is_empty());
        Ok(Outcome::Rows { rows, tag: Tag { verb: "EXPLAIN", count: None } })
    }

    async fn explain_step(
        &mut self,
        action: &Action,
        params: &Row,
        explanation: &mut Explanation,
    ) -> Result<()> {
        match action {
            Action::Point(point) => explanation.point(point),
            Action::Modify(modify, _) => {
                self.explain_query(&modify.query, params, None, None, explanation).await?;
                explanation.modify(&modify.layout);
            }
            Action::DeleteRange(deletion) => explanation.delete_range(deletion),
            Action::Empty { targets, .. } => targets.iter().for_each(|target| explanation.empty(target)),
            _ => {}
        }
        Ok(())
    }

    /// Runs the query if its real locks are given. Otherwise it only reads estimates, and waits for no writer.
    async fn explain_query(
        &mut self,
        query: &QueryPlan,
        params: &Row,
        real_locks: Option<&Locks>,
        amp: Option<usize>,
        explanation: &mut Explanation,
    ) -> Result<()> {
        let mut access = Locks::default();
        query.tables().iter().for_each(|table| access.add_table(table, Severity::Access));
        let snapshot = self.pin(real_locks.unwrap_or(&access), query, amp).await?;
        let steps = query.explain(snapshot, params, self.interrupt().clone(), real_locks.is_some()).await?;
        steps.into_iter().for_each(|step| explanation.push(step));
        Ok(())
    }
}
