//! A statement's whole lock set, each object once and at its final severity.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use ampdb_locks::{Lock, Severity, Target};
use ampdb_rows::{Name, Result, RowHash, Table, TableName};
use datafusion::sql::sqlparser::ast::{Query, visit_relations};

use super::{Action, table_lock};
use crate::parser::statement::{LockObject, Locking};
use crate::point::PointPlan;
use crate::scope::{MAX_VIEWS, Scope, no_such_database};

/// A LOCKING modifier. With no target it is LOCKING ROW, which covers whatever is read.
type Modifier = (Option<Target>, Severity);

#[derive(Clone, Default)]
pub(crate) struct Locks {
    pub set: Vec<Lock>,
    pub nowait: bool,
    /// The definitions that the plan relies on. They are checked once the locks are held.
    pub tables: Vec<Arc<Table>>,
    modifiers: Vec<Modifier>,
    /// Whether a modifier names a table or database, which is then locked whole.
    explicit: bool,
}

fn modifiers(scope: &Scope, locking: &[Locking], database: &Name) -> Result<Vec<Modifier>> {
    let target = |object: &LockObject| match object {
        LockObject::Row => Ok(None),
        LockObject::Database(name) if scope.catalog.has_database(name) => {
            Ok(Some(Target::Database(name.clone())))
        }
        LockObject::Database(name) => Err(no_such_database(name)),
        LockObject::Table(object) => match scope.qualify(object, database)? {
            name if scope.exists(&name) => Ok(Some(Target::Table(name))),
            name => Err(scope.missing(&name)),
        },
    };
    locking.iter().map(|locking| Ok((target(&locking.object)?, locking.severity))).collect()
}

/// The first modifier that covers the object.
fn asked(modifiers: &[Modifier], name: &TableName) -> Option<Severity> {
    let covers = |target: &Option<Target>| match target {
        Some(Target::Database(database)) => *database == name.database,
        Some(Target::Table(table) | Target::RowHash(table, _)) => table == name,
        None => true,
    };
    modifiers.iter().find(|(target, _)| covers(target)).map(|&(_, severity)| severity)
}

impl Locks {
    pub fn requested(scope: &Scope, locking: &[Locking]) -> Result<Locks> {
        let modifiers = modifiers(scope, locking, &scope.database)?;
        let mut locks = Locks { nowait: locking.iter().any(|locking| locking.nowait), ..Locks::default() };
        for (target, severity) in &modifiers {
            if let Some(target) = target {
                locks.add(Lock { target: target.clone(), severity: *severity });
            }
        }
        locks.set.iter().try_for_each(|lock| scope.require_for_lock(lock))?;
        Ok(Locks { modifiers, explicit: !locks.set.is_empty(), ..locks })
    }

    pub fn add(&mut self, lock: Lock) {
        match self.set.iter_mut().find(|held| held.target == lock.target) {
            Some(held) => held.severity = held.severity.max(lock.severity),
            None => self.set.push(lock),
        }
    }

    pub fn add_table(&mut self, table: &Arc<Table>, severity: Severity) {
        self.add(table_lock(table, severity));
        if !self.tables.iter().any(|known| known.id == table.id) {
            self.tables.push(table.clone());
        }
    }

    pub fn for_reading(&self, table: &TableName) -> Severity {
        asked(&self.modifiers, table).unwrap_or(Severity::Read)
    }

    /// Adds the tables that a query reads, each as the statement's modifiers or its views' ask.
    pub fn read(&mut self, scope: &Scope, query: &Query, tables: &[Arc<Table>]) -> Result<()> {
        let mut walk = Walk { scope, severities: HashMap::new(), views: 0, nowait: false };
        walk.query(query, &scope.database, &self.modifiers)?;
        self.nowait |= walk.nowait;
        for table in tables {
            let severity = walk.severities.get(&table.name).copied().unwrap_or(Severity::Read);
            if severity >= Severity::Write {
                scope.require_for_lock(&table_lock(table, severity))?;
            }
            self.add_table(table, severity);
        }
        Ok(())
    }

    /// Adds what an action writes. Points lock their own row hashes, unless that would be a second wait:
    /// then they too lock the table.
    pub fn settle(&mut self, action: &Action) {
        let targets = match action {
            Action::OrElse(actions) => {
                self.explicit |= actions.iter().any(|action| !matches!(action, Action::Point(_)));
                return actions.iter().for_each(|action| self.settle(action));
            }
            Action::Point(PointPlan::Lookup(lookup)) if self.explicit => {
                let subtable = lookup.key.subtable.iter().map(|subtable| &subtable.table);
                return subtable
                    .chain([&lookup.table])
                    .for_each(|table| self.add_table(table, lookup.severity));
            }
            Action::Point(PointPlan::Change(change)) if self.explicit => std::slice::from_ref(&change.target),
            Action::Point(PointPlan::Insert(insert)) if self.explicit => std::slice::from_ref(&insert.target),
            Action::CopyIn { target, .. } => std::slice::from_ref(target),
            Action::Modify(modify, _) => std::slice::from_ref(&modify.layout.target),
            Action::Empty { targets, .. } => targets,
            Action::DeleteRange(deletion) => std::slice::from_ref(&deletion.target),
            _ => return,
        };
        targets.iter().for_each(|target| self.write(target));
    }

    pub fn write(&mut self, target: &crate::write::Target) {
        target.tables().for_each(|table| self.add_table(table, Severity::Write));
    }

    /// The same locks with the one table's narrowed to a row hash, if nothing asks for more.
    pub fn narrowed(&self, hash: RowHash) -> Option<Locks> {
        let [Lock { target: Target::Table(table), severity }] = &self.set[..] else { return None };
        let set = vec![Lock { target: Target::RowHash(table.clone(), hash), severity: *severity }];
        (!self.explicit).then(|| Locks { set, ..self.clone() })
    }

    /// Whether some table is read without keeping writers out.
    pub fn has_access(&self) -> bool {
        self.set.iter().any(|lock| lock.severity == Severity::Access)
    }
}

struct Walk<'a> {
    scope: &'a Scope,
    severities: HashMap<TableName, Severity>,
    views: usize,
    nowait: bool,
}

impl Walk<'_> {
    fn query(&mut self, query: &Query, database: &Name, outer: &[Modifier]) -> Result<()> {
        let mut names = Vec::new();
        let _ = visit_relations(query, |object| {
            names.extend(self.scope.qualify(object, database));
            ControlFlow::<()>::Continue(())
        });
        for name in names {
            let severity = asked(outer, &name);
            if let Some(view) = self.scope.view(&name)?.filter(|_| self.views < MAX_VIEWS) {
                self.views += 1;
                let (locking, body) = self.scope.view_body(&view)?;
                self.nowait |= locking.iter().any(|locking| locking.nowait);
                // What is asked of a view is asked of its tables, and overrules the view's own modifiers.
                let mut inner: Vec<_> =
                    outer.iter().cloned().chain(severity.map(|severity| (None, severity))).collect();
                inner.extend(modifiers(self.scope, &locking, &view.database)?);
                self.query(&body, &view.database, &inner)?;
            } else {
                let strongest = self.severities.entry(name).or_insert(Severity::Access);
                *strongest = severity.unwrap_or(Severity::Read).max(*strongest);
            }
        }
        Ok(())
    }
}
