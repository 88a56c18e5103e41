//! Teradata's implicit joins: in `DELETE t WHERE t.k = s.k`, naming `s` is enough to join it.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName, Query, TableFactor, Visit, Visitor};

use crate::compose;
use crate::parser::statement::Change;
use crate::scope::Scope;

/// Collects the qualifiers of columns, and what FROM clauses call their tables. It stays out of subqueries.
#[derive(Default)]
struct Names {
    depth: usize,
    qualifiers: Vec<Vec<Ident>>,
    listed: Vec<Ident>,
}

impl Visitor for Names {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    /// A table's own name counts even where it has an alias. Teradata would join it to itself, and change
    /// every row.
    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let (0, TableFactor::Table { name, .. }) = (self.depth, factor) {
            self.listed.extend(name.0.last().and_then(|part| part.as_ident()).cloned());
        }
        if let (0, TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. }) =
            (self.depth, factor)
        {
            self.listed.extend(alias.iter().map(|alias| alias.name.clone()));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let (0, Expr::CompoundIdentifier(parts)) = (self.depth, expr) {
            self.qualifiers.push(parts[..parts.len() - 1].to_vec());
        }
        ControlFlow::Continue(())
    }
}

/// The statement with the tables that its WHERE names added to its FROM, if it lacks any.
pub(super) fn joined(scope: &Scope, change: &Change) -> Option<Change> {
    let mut names = Names::default();
    let _ = (change.from.visit(&mut names), change.condition.visit(&mut names));
    let mut missing = Vec::new();
    for qualifier in names.qualifiers {
        let table = qualifier.last()?.clone();
        if !names.listed.iter().any(|listed| crate::parser::name(listed).matches(&table.value)) {
            let object = ObjectName::from(qualifier);
            if scope.name(&object).is_ok_and(|name| scope.exists(&name)) {
                missing.extend(compose::from(object));
                names.listed.push(table);
            }
        }
    }
    (!missing.is_empty()).then(|| Change { from: [&change.from[..], &missing].concat(), ..change.clone() })
}
