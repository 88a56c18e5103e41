//! SET lists over one stored row: that of an UPDATE by primary index, and ON CONFLICT's.

use std::ops::ControlFlow;
use std::sync::Arc;

use ampdb_engine::Conflict;
use ampdb_rows::{Code, Column, Error, Name, Result, Row, Table};
use datafusion::sql::sqlparser::ast::{Expr, Ident, visit_expressions_mut};

use super::{Target, UniqueIndex};
use crate::formula::{Binder, Context, Formula, Input, Values, is_default};
use crate::parser::statement::{self, Assignment};
use crate::parser::unsupported;
use crate::schema;

pub(crate) struct Rewrite {
    target: Arc<Target>,
    cells: Vec<Cell>,
    condition: Option<Formula>,
}

enum Cell {
    Keep,
    Default,
    Set(Formula),
}

impl Target {
    /// The positions of the columns that a SET list changes.
    pub fn assigned(&self, assignments: &[Assignment]) -> Result<Vec<usize>> {
        let positions = schema::positions(&self.table, assignments.iter().map(|(column, _)| column))?;
        match &self.identity {
            Some(sequence) if sequence.always && positions.contains(&sequence.position) => {
                let column = &self.table.columns[sequence.position].name;
                Err(Error::new(
                    Code::GeneratedAlways,
                    format!("column {column} is GENERATED ALWAYS and cannot be updated"),
                ))
            }
            _ => Ok(positions),
        }
    }
}

impl Rewrite {
    pub fn bind(
        binder: &mut Binder,
        target: &Arc<Target>,
        input: Input,
        assignments: &[Assignment],
        condition: Option<&Expr>,
    ) -> Result<Rewrite> {
        let mut cells: Vec<_> = target.table.columns.iter().map(|_| Cell::Keep).collect();
        for (position, (_, value)) in target.assigned(assignments)?.into_iter().zip(assignments) {
            cells[position] = match is_default(value) {
                true => Cell::Default,
                false => Cell::Set(binder.assignment(value, input, &target.table.columns[position])?),
            };
        }
        let condition = condition.map(|condition| binder.condition(condition, input)).transpose()?;
        Ok(Rewrite { target: target.clone(), cells, condition })
    }

    pub fn applies(&self, values: &Values, context: &Context) -> Result<bool> {
        self.condition
            .as_ref()
            .map_or(Ok(true), |condition| Ok(condition.test(values, context)? == Some(true)))
    }

    /// The new row, checked. `values` begins with the stored row.
    pub fn apply(&self, values: &Values, context: &Context) -> Result<Row> {
        let mut row = Row::new();
        for (position, (cell, column)) in self.cells.iter().zip(&self.target.table.columns).enumerate() {
            match cell {
                Cell::Keep => row.push(values[position]),
                Cell::Default => self.target.push_default(position, context, &mut row)?,
                Cell::Set(formula) => formula.assign(values, context, column, &mut row)?,
            }
        }
        self.target.check_row(&row, context)?;
        Ok(row)
    }

    /// What DO UPDATE makes of a stored row, if its WHERE lets it.
    pub fn upsert(&self, stored: &Row, new: &Row, context: &Context) -> Result<Option<Row>> {
        let values = stored.values().chain(new.values()).collect();
        self.applies(&values, context)?.then(|| self.apply(&values, context)).transpose()
    }
}

pub(crate) struct OnConflict {
    /// The keys whose conflicts it settles.
    pub arbiters: Vec<UniqueIndex>,
    /// `None` is DO NOTHING.
    pub update: Option<Arc<Rewrite>>,
    /// The engine settles a conflict on the row's own AMP. Anything more takes a lookup first.
    pub stepwise: bool,
}

impl OnConflict {
    pub fn bind(
        binder: &mut Binder,
        target: &Arc<Target>,
        insert: &statement::Insert,
        clause: &statement::OnConflict,
    ) -> Result<OnConflict> {
        let table = &target.table;
        let columns = schema::positions(table, &clause.key)?;
        let chosen = |key: &&UniqueIndex| match &clause.constraint {
            Some(name) => key.name == *name,
            None => columns.is_empty() || schema::same_columns(&key.columns, &columns),
        };
        let arbiters: Vec<_> = target.keys.iter().filter(chosen).cloned().collect();
        let updates = !clause.assignments.is_empty();
        if arbiters.is_empty() && (updates || !columns.is_empty() || clause.constraint.is_some()) {
            let message = format!("ON CONFLICT names no unique key of {}", schema::shown(&table.name));
            return Err(Error::new(Code::BadDefinition, message));
        }
        if updates && table.primary_index.is_empty() {
            return Err(unsupported("ON CONFLICT DO UPDATE on a table with no primary index"));
        }
        let both = with_excluded(table);
        let assignments: Vec<_> =
            clause.assignments.iter().map(|(column, value)| (column.clone(), flatten(value))).collect();
        // ORMs assign every column from the new row, the key too, which changes nothing.
        let keeps_key = |(column, value): &Assignment| {
            matches!(value, Expr::Identifier(name) if excluded(column).matches(&name.value)) && table.unique
        };
        let changed = assignments.iter().filter(|assignment| !keeps_key(assignment));
        let moves =
            target.is_indexed(schema::positions(table, changed.map(|(column, _)| column))?.into_iter());
        let input = Some((&both, insert.alias.as_ref().unwrap_or(&table.name.table)));
        let condition = clause.condition.as_ref().map(flatten);
        let update = updates.then(|| Rewrite::bind(binder, target, input, &assignments, condition.as_ref()));
        let stepwise = moves
            || !insert.returning.is_empty()
            || target.subtables().next().is_some()
            || !table.local_keys.is_empty() && (updates || arbiters.len() < target.keys.len());
        Ok(OnConflict { arbiters, update: update.transpose()?.map(Arc::new), stepwise })
    }

    pub fn for_engine(&self, params: &Row, now: i64) -> Conflict {
        let Some(rewrite) = self.update.clone() else { return Conflict::Skip };
        let params = params.clone();
        Conflict::Update(Arc::new(move |stored, new| {
            rewrite.upsert(stored, new, &Context::new(&params, now))
        }))
    }
}

fn excluded(column: &Name) -> Name {
    Name::new(&format!("excluded.{column}"))
}

/// The stored row and the new one as a single table.
fn with_excluded(table: &Table) -> Arc<Table> {
    let new = table.columns.iter().map(|column| Column { name: excluded(&column.name), ..column.clone() });
    Arc::new(Table { columns: table.columns.iter().cloned().chain(new).collect(), ..table.clone() })
}

/// Makes each `excluded.c` a column of that single table.
fn flatten(expr: &Expr) -> Expr {
    let mut expr = expr.clone();
    let _ = visit_expressions_mut(&mut expr, |expr| {
        if let Expr::CompoundIdentifier(parts) = expr
            && let [table, column] = &parts[..]
            && table.value.eq_ignore_ascii_case("excluded")
        {
            *expr = Expr::Identifier(Ident::with_quote('"', excluded(&Name::new(&column.value)).as_str()));
        }
        ControlFlow::<()>::Continue(())
    });
    expr
}
