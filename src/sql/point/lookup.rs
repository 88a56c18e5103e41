//! SELECT by the primary index, or by a unique secondary index.

use std::sync::Arc;

use ampdb_engine::{Action, Point, PointResult};
use ampdb_locks::Severity;
use ampdb_rows::{Code, DataType, Error, Name, Result, Row, Table, Value};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, LimitClause, ObjectName, Query, Select, SetExpr, TableFactor,
};

use super::key::{KeyValue, column_of};
use crate::formula::{self, Binder, Context, Formula, Values};
use crate::plan::outputs;
use crate::write::{Trips, pick};
use crate::{Outcome, ResultColumn, parser};

pub(crate) struct Lookup {
    pub table: Arc<Table>,

    pub key: KeyValue,
    pub severity: Severity,
    pub filter: Option<Formula>,
    /// The engine is asked for these columns, or for all of them if there is a filter.
    columns: Arc<[usize]>,
    limit: Option<Formula>,
}

/// `SELECT .. FROM one_table WHERE .. [LIMIT n]`, and nothing more.
pub(crate) struct PlainSelect<'a> {
    select: &'a Select,
    pub table: &'a ObjectName,
    alias: Option<Name>,
    condition: &'a Expr,
    limit: Option<&'a Expr>,
}

pub(crate) fn plain_select(query: &Query) -> Option<PlainSelect<'_>> {
    let Query { with: None, body, order_by: None, fetch: None, for_clause: None, .. } = query else {
        return None;
    };
    let SetExpr::Select(select) = &**body else { return None };
    let Select { distinct: None, top: None, into: None, having: None, qualify: None, .. } = &**select else {
        return None;
    };
    let [from] = &select.from[..] else { return None };
    let TableFactor::Table { name: table, alias, args: None, sample: None, .. } = &from.relation else {
        return None;
    };
    let limit = match &query.limit_clause {
        None => None,
        Some(LimitClause::LimitOffset { limit, offset: None, .. }) => limit.as_ref(),
        Some(_) => return None,
    };
    let plain = from.joins.is_empty()
        && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
        && select.lateral_views.is_empty()
        && select.connect_by.is_empty()
        && select.sort_by.len() + select.cluster_by.len() + select.distribute_by.len() == 0;
    let alias = alias.as_ref().map(|alias| parser::name(&alias.name));
    plain.then_some(PlainSelect { select, table, alias, condition: select.selection.as_ref()?, limit })
}

impl Lookup {
    pub fn bind(
        binder: &mut Binder,
        plain: &PlainSelect,
        table: &Arc<Table>,
        severity: Severity,
    ) -> Option<(Lookup, Vec<ResultColumn>)> {
        let alias = plain.alias.as_ref().unwrap_or(&table.name.table);
        let output = |(name, expr)| {
            let position = column_of(&expr, table, alias)?;
            Some((position, ResultColumn::new(name, table.columns[position].data_type)))
        };
        let outputs = outputs(&plain.select.projection, table, alias).ok()?;
        let (columns, described): (Vec<_>, _) = outputs.into_iter().map(output).collect::<Option<_>>()?;
        let key = KeyValue::find(binder, plain.condition, table, alias)?;
        let filter = match key.test(plain.condition) {
            Some(residual) => Some(binder.condition(residual, Some((table, alias))).ok()?),
            None => None,
        };
        let limit = match plain.limit {
            Some(limit) => Some(
                binder.native(limit, None, Some(DataType::BigInt)).filter(|n| n.data_type.is_integer())?,
            ),
            None => None,
        };
        Some((
            Lookup { table: table.clone(), key, severity, filter, columns: columns.into(), limit },
            described,
        ))
    }

    fn select(&self, key: Row) -> Point {
        let columns = if self.filter.is_some() {
            (0..self.table.columns.len()).collect()
        } else {
            self.columns.clone()
        };
        Point { table: self.table.clone(), action: Action::Select { key, columns, severity: self.severity } }
    }

    pub(super) fn points(&self, params: &Row, points: &mut Vec<Point>) -> Result<()> {
        points.extend(
            self.key.evaluate(&Context::new(params, formula::now()))?.into_iter().map(|key| self.select(key)),
        );
        Ok(())
    }

    pub(super) fn outcome(&self, results: &mut [PointResult], params: &Row) -> Result<Outcome> {
        let mut found = results.iter_mut().map(|result| std::mem::take(&mut result.rows));
        let mut rows = found.next().unwrap_or_default();
        rows.extend(found.flatten());
        if self.filter.is_none() && self.limit.is_none() {
            return Ok(Outcome::selected(rows));
        }
        let context = Context::new(params, formula::now());
        if let Some(filter) = &self.filter {
            for row in std::mem::take(&mut rows) {
                let values: Values = row.values().collect();
                if filter.test(&values, &context)? == Some(true) {
                    rows.push(pick(&values, &self.columns));
                }
            }
        }
        if let Some(limit) = &self.limit {
            limit.evaluate(&[], &context, |limit| {
                if let Value::Int(limit) = limit {
                    let negative = |_| Error::new(Code::BadParameter, "a limit cannot be negative");
                    rows.truncate(usize::try_from(limit).map_err(negative)?);
                }
                Ok(())
            })?;
        }
        Ok(Outcome::selected(rows))
    }

    pub(super) async fn run(&self, trips: &mut Trips<'_>, params: &Row) -> Result<Outcome> {
        let keys = self.key.locate(trips, &Context::new(params, formula::now()), self.severity).await?;
        self.outcome(&mut trips.send(keys.into_iter().map(|key| self.select(key)).collect()).await?, params)
    }
}
