//! A MERGE of one row of constants is an UPDATE ... ELSE INSERT, which goes by key.

use std::ops::ControlFlow;

use ampdb_rows::{Name, Table};
use datafusion::sql::sqlparser::ast::{
    Expr, SelectItem, SetExpr, TableFactor, TableWithJoins, visit_expressions, visit_expressions_mut,
};

use super::bulk::has_subquery;
use crate::parser::statement::{Change, Insert, InsertSource, Merge, MergeAction};
use crate::{compose, parser};

struct SourceRow {
    alias: Name,
    /// Each column's name and value, and whether the statement has used it.
    columns: Vec<(Name, Expr, bool)>,
}

fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| match part {
        Expr::Value(_) | Expr::TypedString(_) | Expr::Cast { .. } | Expr::UnaryOp { .. } => {
            ControlFlow::Continue(())
        }
        _ => ControlFlow::Break(()),
    };
    visit_expressions(expr, varies).is_continue()
}

impl SourceRow {
    /// `VALUES (1, 2) AS s (a, b)` or `(SELECT 1 AS a, 2 AS b) s`, with no other clause.
    fn of(source: &TableFactor) -> Option<SourceRow> {
        let TableFactor::Derived { subquery, alias: Some(alias), sample: None, .. } = source else {
            return None;
        };
        let mut names: Vec<_> = alias.columns.iter().map(|column| parser::name(&column.name)).collect();
        let (values, bare) = match &*subquery.body {
            SetExpr::Values(values) => {
                let row = values.rows.first()?.content.clone();
                (row.clone(), compose::values(vec![row]))
            }
            SetExpr::Select(select) => {
                let mut values = Vec::new();
                for item in &select.projection {
                    match item {
                        SelectItem::ExprWithAlias { expr, alias } => {
                            names.extend((names.len() == values.len()).then(|| parser::name(alias)));
                            values.push(expr.clone());
                        }
                        SelectItem::UnnamedExpr(expr) => values.push(expr.clone()),
                        _ => return None,
                    }
                }
                (values, compose::select(select.projection.clone(), Vec::new(), None))
            }
            _ => return None,
        };
        let plain = **subquery == bare && names.len() == values.len() && values.iter().all(is_constant);
        let columns = names.into_iter().zip(values).map(|(name, value)| (name, value, false)).collect();
        plain.then(|| SourceRow { alias: parser::name(&alias.name), columns })
    }

    /// The expression with the row's values in place of its columns. A bare name may not also be the target's.
    fn substitute(&mut self, expr: &Expr, target: Option<&Table>) -> Option<Expr> {
        let mut expr = Some(expr).filter(|expr| !has_subquery(expr))?.clone();
        let replaced = visit_expressions_mut(&mut expr, |part| {
            let (name, ambiguous) = match &*part {
                Expr::Identifier(name) => {
                    (name, target.is_some_and(|table| table.position(&name.value).is_some()))
                }
                Expr::CompoundIdentifier(parts)
                    if parts.len() == 2 && self.alias.matches(&parts[0].value) =>
                {
                    (&parts[1], false)
                }
                _ => return ControlFlow::Continue(()),
            };
            match self.columns.iter_mut().find(|(column, ..)| column.matches(&name.value)) {
                Some(_) if ambiguous => return ControlFlow::Break(()),
                Some((_, value, used)) => (*part, *used) = (value.clone(), true),
                None => {}
            }
            ControlFlow::Continue(())
        });
        replaced.is_continue().then_some(expr)
    }
}

pub(super) fn as_upsert(merge: &Merge, table: &Table) -> Option<(Change, Insert)> {
    let ([(None, MergeAction::Update(assignments)), (None, MergeAction::Insert { columns, values })]
    | [(None, MergeAction::Insert { columns, values }), (None, MergeAction::Update(assignments))]) =
        &merge.clauses[..]
    else {
        return None;
    };
    let mut row =
        SourceRow::of(&merge.source).filter(|row| merge.with.is_none() && row.alias != merge.alias)?;
    let assignments =
        assignments.iter().map(|(column, value)| Some((column.clone(), row.substitute(value, Some(table))?)));
    let update = Change {
        with: None,
        table: merge.table.clone(),
        alias: merge.alias.clone(),
        from: vec![TableWithJoins { relation: merge.target.clone(), joins: Vec::new() }],
        assignments: Some(assignments.collect::<Option<_>>()?),
        condition: Some(row.substitute(&merge.on, Some(table))?),
        returning: Vec::new(),
    };
    let values = values.iter().map(|value| row.substitute(value, None)).collect::<Option<_>>()?;
    let insert = Insert {
        table: merge.table.clone(),
        alias: None,
        columns: columns.clone(),
        source: InsertSource::Values(vec![values]),
        on_conflict: None,
        returning: Vec::new(),
    };
    // A parameter that dropped out would be missing from the statement's description.
    row.columns.iter().all(|&(_, _, used)| used).then_some((update, insert))
}
