//! Subqueries in expressions. One that stands alone and gives a value runs beforehand; the rest become joins.

use std::sync::Arc;

use ampdb_rows::{Code, DataType};
use arrow::datatypes::DataType as Arrow;
use datafusion::{
    common::{Column, DFSchema, JoinType, ScalarValue, Spans, tree_node::TreeNode},
    functions_aggregate::min_max::max_udaf,
    logical_expr::{
        Expr, ExprSchemable, LogicalPlan, Operator, Subquery, binary_expr,
        expr::{Exists, SetComparison, SetQuantifier},
        lit,
        utils::{conjunction, split_conjunction_owned},
        when,
    },
    sql::sqlparser::ast,
};

use super::{
    Binder, Bound, Typed,
    aggregates::{count_rows, plain_call},
    draws::attach_draws,
    exprs::bare,
    grouping::aggregate,
    operators::{comparison_operator, pair, row_of},
    stands_alone,
};
use crate::query::{
    error::{Result, fail, unsupported},
    functions::{Native, only_value},
    logical::{
        Preparation, Purpose, column, contains, extend, filter, join, label, limit, named, one_row,
        placeholder, project, replace, value_name,
    },
};

/// Carries the left side of a comparison with a subquery's rows until that becomes a join.
const ROW: &str = "row";

const REFUSAL: &str = "refusal";

/// Fails only when a row needs it. Drivers have such a query in a branch of CASE that no row takes.
fn refusal(result: Arrow) -> Expr {
    let refuse = |_: &[_], _| unsupported("a recursive query that reads an enclosing query's row");
    Native::new(REFUSAL, result, refuse).call(vec![lit(true)])
}

/// Rows that cannot be read.
pub(super) fn refused_recursion(schema: &DFSchema) -> Result<LogicalPlan> {
    let columns = schema.columns().into_iter().zip(schema.fields());
    let values = columns.map(|(name, field)| named(refusal(field.data_type().clone()), &name));
    project(filter(one_row(), [refusal(Arrow::Boolean)]), values)
}

fn is_refused(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Filter(test) if Native::arguments_of(REFUSAL, &test.predicate).is_some())
}

fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { subquery: Arc::new(plan), outer_ref_columns: Vec::new(), spans: Spans::new() }
}

pub(super) fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(&subquery.subquery),
        _ => None,
    }
}

pub fn has_subquery(expr: &Expr) -> bool {
    contains(expr, |part| subquery_of(part).is_some())
}

/// A search for a row of `rows` that passes every test.
struct Search {
    rows: LogicalPlan,
    tests: Vec<Expr>,
    /// Whether a test can be NULL, so that finding no row may leave the answer unknown.
    nullable: bool,
}

impl Binder<'_> {
    fn subquery_with(&mut self, query: &ast::Query, columns: usize) -> Result<Bound> {
        let bound = self.query(query, &[])?;
        match bound.outputs.len() {
            found if found == columns => Ok(bound),
            found => {
                fail(Code::Syntax, format!("a subquery gives {found} columns where {columns} are needed"))
            }
        }
    }

    /// The value of the one column of `plan`, which has at most one row.
    pub(super) fn value_of(&mut self, plan: LogicalPlan) -> Expr {
        if !stands_alone(&plan) {
            return Expr::ScalarSubquery(subquery(plan));
        }
        let number = self.number();
        let value = placeholder(value_name(number), plan.schema().field(0).data_type().clone());
        self.preparations.push(Preparation { number, plan, purpose: Purpose::Value });
        value
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let Bound { plan, mut outputs } = self.subquery_with(query, 1)?;
        let value = self.settle(outputs.remove(0).1)?;
        let plan = project(plan, [named(value.expr.clone(), &self.fresh("value"))])?;
        if plan.exists(|node| Ok(is_refused(node)))? {
            return Ok(value.with(refusal(plan.schema().field(0).data_type().clone())));
        }
        Ok(value.with(self.value_of(plan)))
    }

    pub(super) fn exists(&mut self, query: &ast::Query) -> Result<Typed> {
        let plan = self.query(query, &[])?.plan;
        if !stands_alone(&plan) {
            // The select list does not matter, and may be all that keeps the subquery from being a plain join.
            let rows = if let LogicalPlan::Projection(list) = plan {
                Arc::unwrap_or_clone(list.input)
            } else {
                plan
            };
            return Ok(Typed::boolean(Expr::Exists(Exists::new(subquery(rows), false))));
        }
        let found = project(limit(plan, None, Some(lit(1_i64))), [named(lit(true), &self.fresh("found"))])?;
        Ok(Typed::boolean(self.value_of(found).is_not_null()))
    }

    /// `left operator ANY (query)`.
    pub(super) fn any_row(
        &mut self,
        left: &ast::Expr,
        operator: Operator,
        query: &ast::Query,
    ) -> Result<Typed> {
        let left = self.exprs(row_of(left))?;
        if left.len() > 1 && operator != Operator::Eq {
            return unsupported(format!("comparing several values with a subquery's by {operator}"));
        }
        let Bound { plan, outputs } = self.subquery_with(query, left.len())?;
        let (mut operands, mut columns) = (Vec::new(), Vec::new());
        for (left, (name, right)) in left.into_iter().zip(outputs) {
            let [left, right] = pair(self.comparable(vec![left, right])?);
            operands.push(left);
            columns.push(named(right, &self.fresh(name.as_str())));
        }
        let row = Native::new(ROW, DataType::Boolean.arrow(), |_, _| unsupported("a subquery in this place"))
            .call(operands);
        let rows = subquery(project(plan, columns)?);
        Ok(Typed::boolean(Expr::SetComparison(SetComparison::new(
            Box::new(row),
            rows,
            operator,
            SetQuantifier::Any,
        ))))
    }

    /// ANY and ALL, of a subquery or a list.
    pub(super) fn quantified(
        &mut self,
        left: &ast::Expr,
        operator: &ast::BinaryOperator,
        right: &ast::Expr,
        all: bool,
    ) -> Result<Typed> {
        let positive = comparison_operator(operator);
        let Some(operator) = (if all { positive.and_then(|operator| operator.negate()) } else { positive })
        else {
            return unsupported(format!("{operator} with ANY or ALL"));
        };
        let any = match bare(right) {
            ast::Expr::Subquery(query) => self.any_row(left, operator, query)?.expr,
            ast::Expr::Array(ast::Array { elem: list, .. }) | ast::Expr::Tuple(list) => {
                self.any_listed(left, operator, list)?
            }
            array => self.any_element(left, operator, array)?,
        };
        Ok(Typed::boolean(if all { !any } else { any }))
    }

    /// Keeps the rows that pass `condition`.
    pub(super) fn attach_filter(&mut self, plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let (late, early): (Vec<_>, Vec<_>) = split_conjunction_owned(condition)
            .into_iter()
            .partition(|test| has_subquery(test) || test.is_volatile());
        let mut plan = filter(plan, early);
        for mut test in late {
            let (kind, inner) = match &test {
                Expr::Not(inner) => (JoinType::LeftAnti, inner.as_ref()),
                other => (JoinType::LeftSemi, other),
            };
            if let Expr::Exists(_) | Expr::SetComparison(_) = inner {
                let search;
                (plan, search) = self.search(plan, inner.clone())?;
                if kind == JoinType::LeftAnti && search.nullable {
                    let unknown;
                    (plan, unknown) = self.is_unknown(plan, &search)?;
                    plan = filter(plan, [!unknown]);
                }
                plan = self.join_subquery(plan, search.rows, kind, search.tests)?;
            } else {
                plan = self.attach_subqueries(plan, &mut [&mut test])?;
                if test.is_volatile() {
                    // As a column, it stays where it is and is drawn once for each row.
                    plan = self.materialize(plan, [&mut test])?;
                }
                plan = filter(plan, [test]);
            }
        }
        Ok(plan)
    }

    /// Joins the subqueries in `exprs` to `plan`, and puts their values in their places. So too for RANDOM.
    pub(super) fn attach_subqueries(
        &mut self,
        mut plan: LogicalPlan,
        exprs: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        plan = attach_draws(plan, exprs)?;
        for expr in exprs.iter_mut().filter(|expr| has_subquery(expr)) {
            **expr = replace(std::mem::take(*expr), |part| {
                let value;
                (plan, value) = match part {
                    Expr::ScalarSubquery(subquery) => {
                        self.join_value(std::mem::take(&mut plan), &subquery.subquery)?
                    }
                    Expr::Exists(_) | Expr::SetComparison(_) => {
                        self.join_truth(std::mem::take(&mut plan), part.clone())?
                    }
                    _ => return Ok(None),
                };
                Ok(Some(value))
            })?;
        }
        Ok(plan)
    }

    fn search(&mut self, mut plan: LogicalPlan, expr: Expr) -> Result<(LogicalPlan, Search)> {
        let mut rows = subquery_of(&expr).expect("EXISTS or ANY").clone();
        let Expr::SetComparison(comparison) = expr else {
            return Ok((plan, Search { rows, tests: Vec::new(), nullable: false }));
        };
        let mut operands = Native::arguments_of(ROW, &comparison.expr).expect("made by any_row").to_vec();
        plan = self.attach_subqueries(plan, &mut operands.iter_mut().collect::<Vec<_>>())?;
        let nullable = rows.schema().fields().iter().any(|field| field.is_nullable())
            || operands.iter().any(|operand| operand.nullable(plan.schema().as_ref()).unwrap_or(true));
        if nullable {
            rows = self.share(rows)?;
        }
        let tests = operands.into_iter().zip(rows.schema().columns());
        let tests =
            tests.map(|(left, right)| binary_expr(left, comparison.op, Expr::Column(right))).collect();
        Ok((plan, Search { rows, tests, nullable }))
    }

    fn join_truth(&mut self, plan: LogicalPlan, expr: Expr) -> Result<(LogicalPlan, Expr)> {
        let (plan, search) = self.search(plan, expr)?;
        let (plan, found) = self.join_mark(plan, search.rows.clone(), search.tests.clone())?;
        if !search.nullable {
            return Ok((plan, found));
        }
        let (plan, unknown) = self.is_unknown(plan, &search)?;
        Ok((plan, found.or(unknown.and(lit(ScalarValue::Boolean(None))))))
    }

    /// Whether the tests are NULL for some row.
    fn is_unknown(&mut self, plan: LogicalPlan, search: &Search) -> Result<(LogicalPlan, Expr)> {
        if let [Expr::BinaryExpr(test)] = search.tests.as_slice()
            && stands_alone(&search.rows)
        {
            // One pass tells whether there are rows, and whether any is NULL.
            let has_null =
                named(plain_call(max_udaf(), test.right.clone().is_null()), &self.fresh("any NULL"));
            let has_null = self.value_of(aggregate(search.rows.clone(), Vec::new(), vec![has_null])?);
            return Ok((
                plan,
                has_null.clone().is_true().or(has_null.is_not_null().and(test.left.clone().is_null())),
            ));
        }
        let unknown = conjunction(search.tests.clone()).expect("only tests can be NULL").is_null();
        self.join_mark(plan, search.rows.clone(), vec![unknown])
    }

    /// Adds a column that says whether some row passes the tests.
    fn join_mark(
        &mut self,
        plan: LogicalPlan,
        rows: LogicalPlan,
        tests: Vec<Expr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let (plan, rows, conditions) = self.decorrelate(plan, rows)?;
        let rows = extend(rows, vec![named(lit(true), &self.fresh("found"))])?;
        let mut conditions = [conditions, tests].concat();
        let rows = self.rename(rows, &mut conditions)?;
        let (kept, mark) = (plan.schema().columns(), self.fresh("found"));
        let marked = join(plan, rows, JoinType::LeftMark, conditions)?;
        // DataFusion calls every mark this, so it must get a name of its own at once.
        let given = Column::from_name("mark");
        Ok((project(marked, kept.iter().map(column).chain([named(column(&given), &mark)]))?, column(&mark)))
    }

    pub(super) fn join_subquery(
        &mut self,
        plan: LogicalPlan,
        rows: LogicalPlan,
        kind: JoinType,
        tests: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let (plan, rows, conditions) = self.decorrelate(plan, rows)?;
        join(plan, rows, kind, [conditions, tests].concat())
    }

    fn join_value(&mut self, plan: LogicalPlan, rows: &LogicalPlan) -> Result<(LogicalPlan, Expr)> {
        let (plan, rows, mut exprs) = match self.decorrelate_total(&plan, rows)? {
            Some((rows, conditions, value)) => (plan, rows, [conditions, vec![value]].concat()),
            None => {
                let (value, count) = (self.fresh("value"), self.fresh("rows"));
                let result = rows.schema().field(0).data_type().clone();
                let calls = vec![
                    named(plain_call(max_udaf(), column(&rows.schema().columns()[0])), &value),
                    named(count_rows(), &count),
                ];
                let only = named(only_value(column(&value), column(&count), result), &self.fresh("value"));
                let counted = project(aggregate(rows.clone(), Vec::new(), calls)?, [only])?;
                match self.decorrelate_total(&plan, &counted)? {
                    Some((rows, conditions, value)) => (plan, rows, [conditions, vec![value]].concat()),
                    None => {
                        let LogicalPlan::Projection(only) = counted else { unreachable!("made just above") };
                        let (plan, rows, conditions) =
                            self.decorrelate(plan, Arc::unwrap_or_clone(only.input))?;
                        (plan, rows, [conditions, vec![only.expr[0].clone().unalias()]].concat())
                    }
                }
            }
        };
        // An alias can bring the same subquery here twice.
        let rows = self.rename(rows, &mut exprs)?;
        let value = exprs.pop().expect("the value went in last");
        Ok((join(plan, rows, JoinType::Left, exprs)?, value))
    }

    /// Gives the columns of `plan` new names, in `exprs` too.
    pub(super) fn rename(&mut self, plan: LogicalPlan, exprs: &mut [Expr]) -> Result<LogicalPlan> {
        let old = plan.schema().columns();
        let new: Vec<_> = old.iter().map(|name| self.fresh(label(name))).collect();
        let references: Vec<_> = new.iter().map(column).collect();
        for expr in exprs {
            *expr = crate::query::logical::inline(std::mem::take(expr), &old, &references)?;
        }
        project(plan, old.iter().zip(&new).map(|(old, new)| named(column(old), new)))
    }
}

/// What an aggregate call gives where an outer join found no group: COUNT is 0, and the rest stay NULL.
pub(super) fn or_empty(call: &Expr, name: &Column) -> Result<Expr> {
    match call.clone().unalias() {
        Expr::AggregateFunction(call) if call.func.name() == "count" => {
            Ok(when(column(name).is_null(), lit(0_i64)).otherwise(column(name))?)
        }
        _ => Ok(column(name)),
    }
}
