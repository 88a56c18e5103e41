//! Runs DDL. It is transactional, and its locks keep out every statement on the objects that it changes.

use std::sync::Arc;

use ampdb_engine::{interrupt_session, sessions};
use ampdb_rows::{Code, Error, Result, Row};

use super::Session;
use crate::ddl::{self, Step};
use crate::parser::statement::Definition;
use crate::plan::Locks;
use crate::schema::Lifetime;
use crate::write::Target;
use crate::{Outcome, query};

impl Session {
    pub(super) async fn define(&mut self, definition: &Definition, requested: &Locks) -> Result<Outcome> {
        // The first plan only tells what to lock. The one that runs is made under those locks.
        let mut held = Vec::new();
        let plan = loop {
            let plan = ddl::plan(&self.scope(), definition, requested).await?;
            if plan.locks.set.iter().all(|lock| held.contains(lock)) {
                break plan;
            }
            match self.lock(&plan.locks).await {
                Err(error) if error.code() != Code::Stale => return Err(error),
                _ => held.extend(plan.locks.set),
            }
        };
        if let Definition::CreateTable(create) = definition {
            self.volatile.used |= create.lifetime != Lifetime::Permanent;
            self.volatile.empties_at_commit |= create.lifetime == Lifetime::Transaction;
        }
        let (interrupt, wait) = (self.interrupt().clone(), self.wait(&plan.locks));
        // Every query of the statement sees the tables as they were before it.
        let mut snapshots = Vec::new();
        for step in plan.steps.iter().rev() {
            if let Step::Modify(modify) = step {
                snapshots.push(self.txn().pin(modify.query.tables(), None, plan.locks.has_access()).await);
            }
        }
        let mut count = 0;
        for step in plan.steps {
            match step {
                Step::Edit(edit) => self.txn().edit(edit),
                Step::Modify(mut modify) => {
                    // A table gets its version when it enters the transaction's catalog.
                    let (scope, layout) =
                        (self.scope(), Arc::get_mut(&mut modify.layout).expect("it has not run"));
                    layout.target = Target::new(&scope, scope.stored(&layout.target.table.name)?, &[])?;
                    let snapshot = snapshots.pop().expect("each has one");
                    count = modify.run(self.txn(), snapshot, &Row::new(), &interrupt, wait).await?.0;
                }
                Step::EndSessions(user) => {
                    for session in sessions().await.iter().filter(|session| session.user == user) {
                        interrupt_session(
                            session.id,
                            Error::new(Code::Terminated, format!("user {user} was dropped")),
                        )
                        .await;
                    }
                }
                Step::DeleteRange(table, values) => _ = self.txn().delete_range(&table, values).await?,
                Step::Resample(table) => query::forget_statistics(&table),
            }
        }
        self.notices.extend(plan.notices);
        Ok(if plan.tag == "SELECT" {
            Outcome::written(plan.tag, count, None)
        } else {
            Outcome::done(plan.tag)
        })
    }
}
