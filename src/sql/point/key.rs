//! Finds a key's value in a WHERE clause.

use std::sync::Arc;

use ampdb_locks::Severity;
use ampdb_rows::{Column, DataType, Name, Result, Rounding, Row, Table, Value, convert, unpadded};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use smallvec::SmallVec;

use crate::compose;
use crate::formula::{Binder, Context, Formula, is_comparable};
use crate::schema::TableRules;
use crate::write::{Subtable, Trips, UniqueIndex};

/// A longer IN list is left to a scan.
const MOST_LISTED: usize = 256;

/// A condition, as equalities on every column of a key and whatever else it asks.
pub(crate) struct KeyValue {
    table: Arc<Table>,
    /// Each column, with its value. One column of a unique primary index may have a list of them.
    parts: Vec<(usize, Vec<Formula>)>,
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

/// A formula whose value, once converted, is the only stored one that it equals.
fn key_formula(binder: &mut Binder, value: &Expr, column: &Column) -> Option<Formula> {
    let value = binder.native(value, None, Some(column.data_type))?;
    // Beside a CHAR, a VARCHAR's trailing blanks do not count, and in its key they do.
    let is_char = |data_type| matches!(data_type, DataType::Char(_));
    let exact = !is_char(value.data_type) || is_char(column.data_type);
    (exact && is_comparable(value.data_type, column.data_type)).then_some(value)
}

/// Appends the value as the column stores it. False if no row can have it: it is NULL, or does not fit.
fn push_stored(formula: &Formula, column: &Column, context: &Context, key: &mut Row) -> Result<bool> {
    formula.evaluate(&[], context, |value| {
        let (mut scratch, to) = (Vec::new(), column.data_type);
        let value = match value {
            // Such a key ignores trailing blanks, so they must not make the value too long.
            Value::Bytes(text) if to.is_text() && !column.case_specific => Value::Bytes(unpadded(text)),
            other => other,
        };
        let stored = match formula.data_type {
            from if from == to => Some(value),
            from => convert::value(value, from, to, Rounding::Refuse, &mut scratch).ok(),
        };
        Ok(stored.filter(|stored| !stored.is_null()).map(|stored| key.push(stored)).is_some())
    })
}

impl KeyValue {
    /// The primary index's value if the condition gives it, or else a unique secondary index's.
    pub fn find(binder: &mut Binder, condition: &Expr, table: &Arc<Table>, alias: &Name) -> Option<Self> {
        if table.primary_index.is_empty() {
            return None;
        }
        if let Some(primary) = Self::of(binder, condition, table, alias, &table.primary_index, table.unique) {
            return Some(primary);
        }
        let indexes = UniqueIndex::all(binder.scope, table, &TableRules::of(table).ok()?, &[]).ok()?;
        indexes.into_iter().find_map(|index| {
            let key = Self::of(binder, condition, table, alias, &index.columns, false)?;
            Some(KeyValue { subtable: Some(index.subtable?), ..key })
        })
    }

    fn of(
        binder: &mut Binder,
        condition: &Expr,
        table: &Arc<Table>,
        alias: &Name,
        key: &[usize],
        mut may_list: bool,
    ) -> Option<Self> {
        let (mut rest, mut parts, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        conjuncts(condition, &mut rest);
        for &position in key {
            let column = &table.columns[position];
            let is_key = |side: &Expr| column_of(side, table, alias) == Some(position);
            let (at, values) = rest.iter().enumerate().find_map(|(at, conjunct)| {
                let values = match conjunct {
                    Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                        std::slice::from_ref(&**if is_key(left) {
                            right
                        } else {
                            is_key(right).then_some(left)?
                        })
                    }
                    Expr::InList { expr, list, negated: false } if is_key(expr) => list,
                    _ => return None,
                };
                let values = (values.len() <= if may_list { MOST_LISTED } else { 1 }).then_some(values)?;
                Some((
                    at,
                    values
                        .iter()
                        .map(|value| key_formula(binder, value, column))
                        .collect::<Option<Vec<_>>>()?,
                ))
            })?;
            may_list &= values.len() == 1;
            parts.push((position, values));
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

    /// How many values it names.
    pub fn count(&self) -> usize {
        self.parts.iter().map(|(_, values)| values.len()).product()
    }

    /// What is left to test on the rows that are found. A subtable leads only to a primary index value, which
    /// other rows may share.
    pub fn test<'a>(&'a self, condition: &'a Expr) -> Option<&'a Expr> {
        if self.subtable.is_some() { Some(condition) } else { self.residual.as_ref() }
    }

    /// The different values that a row could have.
    pub fn evaluate(&self, context: &Context) -> Result<SmallVec<Row, 1>> {
        let mut keys = SmallVec::<Row, 1>::new();
        let columns = self.parts.iter().map(|(position, _)| &self.table.columns[*position]);
        'values: for number in 0..self.count() {
            let mut key = Row::new();
            for ((_, values), column) in self.parts.iter().zip(columns.clone()) {
                if !push_stored(values.get(number).unwrap_or(&values[0]), column, context, &mut key)? {
                    continue 'values;
                }
            }
            let same = |other: &Row| {
                columns
                    .clone()
                    .zip(key.values().zip(other.values()))
                    .all(|(column, (a, b))| column.same_key(a, b))
            };
            if !keys.iter().any(same) {
                keys.push(key);
            }
        }
        Ok(keys)
    }

    /// The primary index values that the key leads to.
    pub async fn locate(
        &self,
        trips: &mut Trips<'_>,
        context: &Context<'_>,
        severity: Severity,
    ) -> Result<SmallVec<Row, 1>> {
        let mut keys = self.evaluate(context)?;
        if let Some(subtable) = &self.subtable
            && let Some(key) = keys.pop()
        {
            let entries = trips.rows(&subtable.table, key, severity).await?;
            keys.extend(entries.iter().map(|entry| entry.values().skip(self.parts.len()).collect::<Row>()));
        }
        Ok(keys)
    }
}
