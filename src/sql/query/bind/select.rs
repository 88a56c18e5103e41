//! One SELECT, clause by clause in the order in which they take effect.

use std::sync::Arc;

use ampdb_rows::{Code, DataType, Name};
use datafusion::{
    functions::math::expr_fn::random,
    logical_expr::{Expr, LogicalPlan, Operator, Sort, SortExpr, lit},
    sql::sqlparser::ast,
};

use super::{
    Binder, Bound, Type, Typed,
    aggregates::{count_rows, has_aggregate, refuse_aggregates, refuse_windows},
    exprs::bare,
    from::sample_of,
    grouping::{Grouping, aggregate},
    scope::{Item, Reach, Scope, dotted, name_of, parts_of},
    subqueries::has_subquery,
    windows::numbering,
};
use crate::query::{
    error::{Result, fail, unsupported},
    logical::{column, filter, limit, named, project, replace},
};

/// The clauses that follow a query's body.
#[derive(Clone, Default)]
pub(super) struct Tail<'q> {
    pub order: &'q [ast::OrderByExpr],
    pub skip: Option<Expr>,
    pub fetch: Option<Fetch>,
    /// Whether the order matters even without a limit.
    pub is_result: bool,
}

#[derive(Clone)]
pub(super) struct Fetch {
    /// A BIGINT, or a DECIMAL if it is a percentage.
    pub amount: Expr,
    pub percent: bool,
    pub with_ties: bool,
}

/// The place in the select list that a whole number stands for.
pub(super) fn position(written: &ast::Expr, items: usize, clause: &str) -> Result<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = written else {
        return Ok(None);
    };
    match digits.parse::<usize>() {
        Ok(number) if (1..=items).contains(&number) => Ok(Some(number - 1)),
        _ => fail(Code::Syntax, format!("{clause} position {digits} is not in the select list")),
    }
}

/// The name of a result column that has no alias.
fn title(written: &ast::Expr) -> Name {
    Name::new(&match bare(written) {
        ast::Expr::Identifier(name) => name.value.clone(),
        ast::Expr::CompoundIdentifier(parts) => dotted(&parts[parts.len() - 1..]),
        ast::Expr::Function(call) => name_of(&call.name),
        ast::Expr::Cast { expr, .. } | ast::Expr::Collate { expr, .. } => return title(expr),
        ast::Expr::Case { .. } => "case".into(),
        ast::Expr::Exists { .. } => "exists".into(),
        ast::Expr::Extract { .. } => "extract".into(),
        ast::Expr::Substring { .. } => "substring".into(),
        ast::Expr::Trim { .. } => "trim".into(),
        _ => "?column?".into(),
    })
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, tail: Tail, targets: &[DataType]) -> Result<Bound> {
        let foreign = [
            (select.into.is_some(), "SELECT INTO"),
            (select.exclude.is_some(), "EXCLUDE"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (
                !select.cluster_by.is_empty()
                    || !select.distribute_by.is_empty()
                    || !select.sort_by.is_empty(),
                "CLUSTER, DISTRIBUTE or SORT BY",
            ),
        ];
        if let Some((_, clause)) = foreign.iter().find(|(present, _)| *present) {
            return unsupported(clause);
        }
        if let Some(lowered) = super::postgres::lowered(select)? {
            return self.select(&lowered, tail, targets);
        }
        let tables = self.tables(&select.from)?;
        let scope = Scope {
            windows: select.named_window.clone(),
            ..Scope::new(tables.columns, tables.plan.schema())
        };
        self.within(scope, |binder| binder.clauses(select, tables.plan, tail, targets))
    }

    fn select_list(
        &mut self,
        written: &[ast::SelectItem],
        targets: &[DataType],
    ) -> Result<(Vec<Name>, Vec<Typed>)> {
        let scope = self.scopes.last_mut().expect("inside a SELECT");
        let mut names = Vec::new();
        for item in written {
            let (qualifiers, options) = match item {
                ast::SelectItem::UnnamedExpr(expr) => {
                    names.push(title(expr));
                    scope.items.push((None, Item::Written(Box::new(expr.clone()))));
                    continue;
                }
                ast::SelectItem::ExprWithAlias { expr, alias } => {
                    names.push(Name::new(&alias.value));
                    scope.items.push((names.last().cloned(), Item::Written(Box::new(expr.clone()))));
                    continue;
                }
                ast::SelectItem::Wildcard(options) => (Vec::new(), options),
                ast::SelectItem::QualifiedWildcard(
                    ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => (parts_of(table), options),
                _ => return unsupported(item),
            };
            if !options.to_string().is_empty() {
                return unsupported(item);
            }
            let before = names.len();
            for visible in scope
                .columns
                .iter()
                .filter(|column| column.reach != Reach::ByName && column.belongs_to(&qualifiers))
            {
                names.push(visible.name.clone());
                scope.items.push((None, Item::Bound(Box::new(visible.value.clone()))));
            }
            if names.len() == before {
                return fail(Code::NoSuchObject, format!("{item} names no table of the FROM clause"));
            }
        }
        let items = (0..names.len()).map(|position| {
            let value = self.item(position)?;
            self.aim(value, targets.get(position))
        });
        let items = items.collect::<Result<_>>()?;
        Ok((names, items))
    }

    /// Gives a parameter or a NULL the type of the column that it is meant for.
    pub(super) fn aim(&mut self, value: Typed, target: Option<&DataType>) -> Result<Typed> {
        match (value.kind, target) {
            (Type::Unknown, Some(&target)) => {
                self.cast(value, if target.is_text() { DataType::Text } else { target })
            }
            (Type::Unknown, None) if matches!(value.expr, Expr::Placeholder(_)) => self.settle(value),
            _ => Ok(value),
        }
    }

    /// In ORDER BY and DISTINCT ON, a result column's name or number wins over a table's column.
    pub(super) fn result_key(
        &mut self,
        written: &ast::Expr,
        names: &[Name],
        items: &[Typed],
    ) -> Result<Typed> {
        if let Some(position) = position(written, items.len(), "ORDER BY")? {
            return Ok(items[position].clone());
        }
        if let ast::Expr::Identifier(name) = written {
            let mut found =
                names.iter().zip(items).filter(|(known, _)| known.matches(&name.value)).map(|(_, item)| item);
            if let Some(first) = found.next() {
                return match found.all(|other| other.expr == first.expr) {
                    true => Ok(first.clone()),
                    false => fail(Code::AmbiguousColumn, format!("column {name} is ambiguous")),
                };
            }
        }
        let value = self.expr(written)?;
        self.settle(value)
    }

    fn clauses(
        &mut self,
        select: &ast::Select,
        mut plan: LogicalPlan,
        mut tail: Tail,
        targets: &[DataType],
    ) -> Result<Bound> {
        let (names, mut items) = self.select_list(&select.projection, targets)?;
        if let Some(condition) = &select.selection {
            let condition = self.condition(condition)?;
            refuse_aggregates(&condition, "WHERE")?;
            plan = self.attach_filter(plan, condition)?;
        }
        let mut grouping = match &select.group_by {
            ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() && keys.is_empty() => None,
            ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => {
                Some(self.grouping(keys, &items)?)
            }
            other => return unsupported(other),
        };
        let mut having = select.having.as_ref().map(|condition| self.condition(condition)).transpose()?;
        let mut qualify = select.qualify.as_ref().map(|condition| self.condition(condition)).transpose()?;
        having.iter().try_for_each(|condition| refuse_windows(condition, "HAVING"))?;
        let distinct_on =
            if let Some(ast::Distinct::On(keys)) = &select.distinct { keys.as_slice() } else { &[] };
        let keys = tail.order.iter().map(|key| &key.expr).chain(distinct_on);
        let keys = keys.map(|key| self.result_key(key, &names, &items)).collect::<Result<Vec<_>>>()?;
        // Keys that are not in the select list follow it, as hidden items.
        let places = keys.into_iter().map(|key| {
            let known = items
                .iter()
                .position(|item| (&item.expr, item.case_specific) == (&key.expr, key.case_specific));
            known.unwrap_or_else(|| {
                items.push(key);
                items.len() - 1
            })
        });
        let places: Vec<_> = places.collect();

        let mut exprs: Vec<_> =
            items.iter_mut().map(|item| &mut item.expr).chain(&mut qualify).chain(&mut having).collect();
        let aggregated = select.having.is_some() || exprs.iter().any(|expr| has_aggregate(expr));
        if !aggregated
            && self.scopes.last().is_some_and(|scope| scope.has_csum)
            && let Some(grouping) = grouping.take()
        {
            partition_windows(&mut exprs, &grouping)?;
        }
        if aggregated || grouping.is_some() {
            let grouping = grouping.unwrap_or(Grouping { keys: Vec::new(), sets: vec![Vec::new()] });
            plan = self.attach_aggregates(plan, grouping, &mut exprs)?;
        }
        if let Some(having) = having {
            plan = self.attach_filter(plan, having)?;
        }
        let mut exprs: Vec<_> = items.iter_mut().map(|item| &mut item.expr).chain(&mut qualify).collect();
        plan = self.attach_subqueries(plan, &mut exprs)?;
        plan = self.attach_windows(plan, &mut exprs)?;
        if let Some(qualify) = qualify {
            plan = self.attach_filter(plan, qualify)?;
        }
        plan = self.project_items(plan, &mut items, &names)?;

        let order: Vec<_> = places
            .iter()
            .zip(tail.order)
            .map(|(&place, key)| self.sort_key(&items[place], &key.options))
            .collect();
        if select.distinct == Some(ast::Distinct::Distinct) {
            if items.len() > names.len() {
                return fail(Code::Syntax, "with DISTINCT, the keys of ORDER BY must be in the select list");
            }
            plan = self.distinct(plan, &items)?;
        } else if !distinct_on.is_empty() {
            let keys = places[order.len()..].iter().map(|&place| items[place].key()).collect();
            let mut number = numbering(false, keys, order.clone());
            plan = self.attach_windows(plan, &mut [&mut number])?;
            plan = filter(plan, [number.eq(lit(1_i64))]);
        }
        let factors = select.from.iter().flat_map(|from| {
            std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation))
        });
        let mut samples: Vec<_> = factors
            .map(|factor| {
                sample_of(factor).filter(|sample| sample.modifier == ast::TableSampleModifier::Sample)
            })
            .collect();
        let last = samples.pop().flatten();
        if samples.iter().any(Option::is_some) {
            return unsupported("SAMPLE before the last table of FROM");
        }
        if let Some(sample) = last {
            plan = self.sample(plan, sample)?;
        }
        if let Some(top) = &select.top
            && tail.fetch.replace(self.top(top)?).is_some()
        {
            return fail(Code::Syntax, "TOP cannot be used with LIMIT or FETCH");
        }
        Ok(Bound {
            plan: self.order_and_limit(plan, order, tail)?,
            outputs: names.into_iter().zip(items).collect(),
        })
    }

    /// Computes the items, and leaves each as a column of the plan.
    pub(super) fn project_items(
        &mut self,
        plan: LogicalPlan,
        items: &mut [Typed],
        names: &[Name],
    ) -> Result<LogicalPlan> {
        let (mut outputs, mut passed) = (Vec::new(), std::collections::HashSet::new());
        for (position, item) in items.iter_mut().enumerate() {
            if let Expr::Column(name) = &item.expr {
                outputs.extend(passed.insert(name.clone()).then(|| item.expr.clone()));
            } else {
                let label = names.get(position).filter(|name| !name.matches("?column?")).map(Name::to_string);
                let name = self.fresh(&label.unwrap_or_else(|| crate::query::steps::describe(&item.expr)));
                outputs.push(named(std::mem::replace(&mut item.expr, column(&name)), &name));
            }
        }
        project(plan, outputs)
    }

    /// `items` are columns of `plan`.
    pub(super) fn distinct(&mut self, plan: LogicalPlan, items: &[Typed]) -> Result<LogicalPlan> {
        let mut keys: Vec<(Typed, _)> = Vec::new();
        for item in items {
            let name = item.expr.try_as_col().expect("items are projected first");
            match keys.iter_mut().find(|(_, known)| known == name) {
                Some((known, _)) => known.case_specific |= item.case_specific,
                None => keys.push((item.clone(), name.clone())),
            }
        }
        self.group(plan, &keys, Vec::new())
    }

    /// An expression that reads no row.
    pub(super) fn constant(&mut self, written: &ast::Expr, data_type: DataType, place: &str) -> Result<Expr> {
        let value = self.expr(written)?;
        let expr = self.cast(value, data_type)?.expr;
        refuse_aggregates(&expr, place)?;
        match expr.any_column_refs() || expr.contains_outer() || has_subquery(&expr) || expr.is_volatile() {
            true => unsupported(format!("a value that varies in {place}")),
            false => Ok(expr),
        }
    }

    pub(super) fn fetch(&mut self, amount: &ast::Expr, percent: bool, with_ties: bool) -> Result<Fetch> {
        let amount = self.constant(
            amount,
            if percent { super::types::decimal(3, 10) } else { DataType::BigInt },
            "a limit",
        )?;
        Ok(Fetch { amount, percent, with_ties })
    }

    fn top(&mut self, top: &ast::Top) -> Result<Fetch> {
        let amount = match &top.quantity {
            Some(ast::TopQuantity::Expr(amount)) => amount.clone(),
            Some(ast::TopQuantity::Constant(count)) => {
                ast::Expr::value(ast::Value::Number(count.to_string(), false))
            }
            None => return fail(Code::Syntax, "TOP needs a number"),
        };
        self.fetch(&amount, top.percent, top.with_ties)
    }

    /// SAMPLE takes a count of rows or a fraction, and TABLESAMPLE a percentage unless it says ROWS.
    pub(super) fn sample(&mut self, plan: LogicalPlan, sample: &ast::TableSample) -> Result<LogicalPlan> {
        let (Some(quantity), None, None, None) =
            (&sample.quantity, &sample.seed, &sample.bucket, &sample.offset)
        else {
            return unsupported(sample);
        };
        let by_default = (sample.modifier == ast::TableSampleModifier::TableSample)
            .then_some(ast::TableSampleUnit::Percent);
        let fetch = match quantity.unit.or(by_default) {
            None if self.expr(&quantity.value)?.digits().is_some_and(|(_, scale)| scale > 0) => {
                let hundred = Box::new(ast::Expr::value(ast::Value::Number("100".into(), false)));
                let percent = ast::Expr::BinaryOp {
                    left: Box::new(quantity.value.clone()),
                    op: ast::BinaryOperator::Multiply,
                    right: hundred,
                };
                self.fetch(&percent, true, false)?
            }
            unit => self.fetch(&quantity.value, unit == Some(ast::TableSampleUnit::Percent), false)?,
        };
        self.order_and_limit(
            plan,
            vec![random().sort(true, true)],
            Tail { fetch: Some(fetch), ..Tail::default() },
        )
    }

    pub(super) fn order_and_limit(
        &mut self,
        mut plan: LogicalPlan,
        mut order: Vec<SortExpr>,
        tail: Tail,
    ) -> Result<LogicalPlan> {
        let mut count = None;
        if let Some(Fetch { mut amount, percent, with_ties }) = tail.fetch {
            if percent {
                plan = self.share(plan)?;
                amount = self.percentage(&plan, amount)?;
            }
            if with_ties && !order.is_empty() {
                let mut rank = numbering(true, Vec::new(), order.clone());
                plan = self.attach_windows(plan, &mut [&mut rank])?;
                plan = filter(plan, [(rank - tail.skip.clone().unwrap_or(lit(0_i64))).lt_eq(amount)]);
            } else {
                count = Some(amount);
            }
        }
        let limited = count.is_some() || tail.skip.is_some();
        if !order.is_empty() && (limited || tail.is_result) {
            plan = self.materialize(plan, order.iter_mut().map(|key| &mut key.expr))?;
            plan = LogicalPlan::Sort(Sort { expr: order, input: Arc::new(plan), fetch: None });
        }
        Ok(if limited { limit(plan, tail.skip, count) } else { plan })
    }

    /// How many rows make `percent` of the plan's, rounded up.
    fn percentage(&mut self, plan: &LogicalPlan, percent: Expr) -> Result<Expr> {
        let count = aggregate(plan.clone(), Vec::new(), vec![named(count_rows(), &self.fresh("rows"))])?;
        let count = Typed::new(self.value_of(count), DataType::BigInt);
        if has_subquery(&count.expr) {
            return unsupported("a percentage of rows in a correlated subquery");
        }
        let share = self.arithmetic(
            Typed::new(percent, super::types::decimal(3, 10)),
            Operator::Multiply,
            self.number_literal("0.01")?,
        )?;
        let rows = self.arithmetic(count, Operator::Multiply, share)?;
        let rows = self.call("ceil", vec![rows])?;
        Ok(self.cast(rows, DataType::BigInt)?.expr)
    }
}

/// Beside CSUM and no aggregate, GROUP BY restarts the sum for each group, as in Teradata.
fn partition_windows(exprs: &mut [&mut Expr], grouping: &Grouping) -> Result<()> {
    for expr in exprs {
        **expr = replace(std::mem::take(*expr), |part| {
            let Expr::WindowFunction(call) = part else { return Ok(None) };
            let mut call = call.clone();
            call.params.partition_by.extend(grouping.keys.iter().map(Typed::key));
            Ok(Some(Expr::WindowFunction(call)))
        })?;
    }
    Ok(())
}
