//! Finds a key's value in a WHERE clause.

use std::sync::Arc;

use ampdb_locks::Severity;
use ampdb_rows::{DataType, Name, Result, Rounding, Row, Table, convert};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};

use crate::compose;
use crate::formula::{Binder, Context, Formula, is_comparable};
use crate::schema::TableRules;
use crate::write::{Subtable, Trips, UniqueIndex};

/// A condition, as equalities on every column of a key and whatever else it asks.
pub(crate) struct KeyValue {
    table: Arc<Table>,
    parts: Vec<(usize, Formula)>,
    /// Present if the key is a unique secondary index.
    pub subtable: Option<Subtable>,
    pub residual: Option<Expr>,
    /// The equalities, for EXPLAIN.
    pub text: String,
}

/// The position of the column that the expression is no more than.
pub(crate) fn column_of(expr: &Expr, table: &Table, alias: &Name) -> Option<usize> {
    match expr {
        Expr::Nested(inner) => column_of(inner, table, alias),
        Expr::Identifier(name) => table.position(&name.value),
        Expr::CompoundIdentifier(parts) if parts.len() == 2 && alias.matches(&parts[0].value) => {
            table.position(&parts[1].value)
        }
        _ => None,
    }
}

pub(crate) fn conjuncts<'a>(expr: &'a Expr, found: &mut Vec<&'a Expr>) {
    match expr {
        Expr::Nested(inner) => conjuncts(inner, found),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            conjuncts(left, found);
            conjuncts(right, found);
        }
        _ => found.push(expr),
    }
}

impl KeyValue {
    /// The primary index's value if the condition gives it, or else a unique secondary index's.
    pub fn find(binder: &mut Binder, condition: &Expr, table: &Arc<Table>, alias: &Name) -> Option<Self> {
        if table.primary_index.is_empty() {
            return None;
        }
        if let Some(primary) = Self::of(binder, condition, table, alias, &table.primary_index) {
            return Some(primary);
        }
        let indexes = UniqueIndex::all(binder.scope, table, &TableRules::of(table).ok()?, &[]).ok()?;
        indexes.into_iter().find_map(|index| {
            let key = Self::of(binder, condition, table, alias, &index.columns)?;
            Some(KeyValue { subtable: Some(index.subtable?), ..key })
        })
    }

    /// What is left to test on the rows that are found. A subtable leads only to a primary index value, which
    /// other rows may share.
    pub fn test<'a>(&'a self, condition: &'a Expr) -> Option<&'a Expr> {
        if self.subtable.is_some() { Some(condition) } else { self.residual.as_ref() }
    }

    /// The primary index value that the key leads to, if any.
    pub async fn locate(
        &self,
        trips: &mut Trips<'_>,
        context: &Context<'_>,
        severity: Severity,
    ) -> Result<Option<Row>> {
        match (self.evaluate(context)?, &self.subtable) {
            (Some(key), Some(subtable)) => {
                let entry = trips.rows(&subtable.table, key, severity).await?.pop();
                Ok(entry.map(|entry| entry.values().skip(self.parts.len()).collect()))
            }
            (key, _) => Ok(key),
        }
    }

    fn of(
        binder: &mut Binder,
        condition: &Expr,
        table: &Arc<Table>,
        alias: &Name,
        key: &[usize],
    ) -> Option<Self> {
        let (mut rest, mut parts, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        conjuncts(condition, &mut rest);
        for &position in key {
            let column = &table.columns[position];
            let (at, value) = rest.iter().enumerate().find_map(|(at, conjunct)| {
                let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = conjunct else { return None };
                let is_key = |side| column_of(side, table, alias) == Some(position);
                let value = if is_key(left) { right } else { is_key(right).then_some(left)? };
                let value = binder.native(value, None, Some(column.data_type))?;
                // Beside a CHAR, a VARCHAR's trailing blanks do not count, and in its key they do.
                let is_char = |data_type| matches!(data_type, DataType::Char(_));
                let exact = !is_char(value.data_type) || is_char(column.data_type);
                (exact && is_comparable(value.data_type, column.data_type)).then_some((at, value))
            })?;
            parts.push((position, value));
            texts.push(rest[at].to_string());
            // The key matches in any letter case, and a standard literal only in its own.
            if column.case_specific || !column.data_type.is_text() || binder.scope.teradata {
                rest.remove(at);
            }
        }
        let residual = rest.into_iter().map(|conjunct| Expr::Nested(Box::new(conjunct.clone())));
        let residual = residual.reduce(|a, b| compose::binary(a, BinaryOperator::And, b));
        Some(KeyValue { table: table.clone(), parts, subtable: None, residual, text: texts.join(" AND ") })
    }

    /// `None` if no row can have the value: it is NULL, or its column's type cannot hold it.
    pub fn evaluate(&self, context: &Context) -> Result<Option<Row>> {
        let mut key = Row::new();
        for (position, formula) in &self.parts {
            let column = &self.table.columns[*position];
            let to = column.data_type;
            let possible = formula.evaluate(&[], context, |value| {
                let mut scratch = Vec::new();
                let value = match formula.data_type {
                    from if from == to => Some(value),
                    // Storing text drops the blanks that do not fit, which makes it another key.
                    from => convert::value(value, from, to, Rounding::Refuse, &mut scratch).ok().filter(
                        |&stored| !matches!(to, DataType::Varchar(_)) || column.same_key(stored, value),
                    ),
                };
                Ok(value.filter(|value| !value.is_null()).map(|value| key.push(value)).is_some())
            })?;
            if !possible {
                return Ok(None);
            }
        }
        Ok(Some(key))
    }
}
