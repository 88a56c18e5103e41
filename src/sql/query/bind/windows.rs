//! Window functions and their frames.

use std::sync::Arc;

use ampdb_rows::{Code, DataType};
use arrow::datatypes::DataType as Arrow;
use datafusion::{
    common::{Column, JoinType, ScalarValue},
    functions_window,
    logical_expr::{
        Expr, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound as Bound,
        WindowFrameUnits as Units, WindowFunctionDefinition, cast,
        expr::{AggregateFunction, WindowFunction, WindowFunctionParams},
        lit,
    },
    sql::sqlparser::ast,
};

use super::{
    Binder, Type, Typed, aggregates::refuse_windows, calls::misuse, grouping::same, types::is_temporal,
};
use crate::query::{
    compile::simplify,
    error::{Result, fail, unsupported},
    functions::ranks,
    logical::{column, extend, join, named, replace},
    steps::describe,
};

const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);

pub(super) fn whole_partition() -> WindowFrame {
    WindowFrame::new_bounds(Units::Rows, Bound::Preceding(UNBOUNDED), Bound::Following(UNBOUNDED))
}

fn params(
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    window_frame: WindowFrame,
) -> WindowFunctionParams {
    WindowFunctionParams {
        args: Vec::new(),
        partition_by,
        order_by,
        window_frame,
        filter: None,
        null_treatment: None,
        distinct: false,
    }
}

fn running(units: Units) -> WindowFrame {
    WindowFrame::new_bounds(units, Bound::Preceding(UNBOUNDED), Bound::CurrentRow)
}

/// ROW_NUMBER or RANK, as a BIGINT.
pub(super) fn numbering(ties: bool, partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> Expr {
    let function = if ties {
        functions_window::rank::rank_udwf()
    } else {
        functions_window::row_number::row_number_udwf()
    };
    let params = params(partition_by, order_by, running(Units::Rows));
    cast(
        Expr::from(WindowFunction { fun: WindowFunctionDefinition::WindowUDF(function), params }),
        Arrow::Int64,
    )
}

impl Binder<'_> {
    pub(super) fn sort_key(&self, value: &Typed, options: &ast::OrderByOptions) -> SortExpr {
        let ascending = options.sort != Some(ast::OrderBySort::Desc);
        value.key().sort(ascending, options.nulls_first.unwrap_or(ascending == self.context.teradata))
    }

    pub(super) fn sort_keys(&mut self, keys: &[ast::OrderByExpr]) -> Result<Vec<SortExpr>> {
        let values = self.exprs(keys.iter().map(|key| &key.expr))?;
        Ok(values.iter().zip(keys).map(|(value, key)| self.sort_key(value, &key.options)).collect())
    }

    /// CSUM's window.
    pub(super) fn running_window(&mut self, order_by: Vec<SortExpr>) -> WindowFunctionParams {
        if let Some(scope) = self.scopes.last_mut() {
            scope.has_csum = true;
        }
        params(Vec::new(), order_by, running(Units::Rows))
    }

    /// The frame of the `count` rows that end with the current one.
    pub(super) fn last_rows(&mut self, count: Typed) -> Result<WindowFrame> {
        match simplify(self.cast(count, DataType::BigInt)?.expr)? {
            Expr::Literal(ScalarValue::Int64(Some(count @ 1..)), _) => Ok(WindowFrame::new_bounds(
                Units::Rows,
                Bound::Preceding((count as u64 - 1).into()),
                Bound::CurrentRow,
            )),
            _ => fail(Code::BadParameter, "the width of a moving window must be a constant above 0"),
        }
    }

    /// A window with what it takes from the named ones. Each of these can use only those before it.
    fn specification(&self, window: &ast::WindowType, defined: usize) -> Result<ast::WindowSpec> {
        let (name, own) = match window {
            ast::WindowType::NamedWindow(name) => (name, None),
            ast::WindowType::WindowSpec(own) if let Some(name) = &own.window_name => (name, Some(own)),
            ast::WindowType::WindowSpec(own) => return Ok(own.clone()),
        };
        let windows = self.scopes.last().map_or(&[][..], |scope| &scope.windows);
        let Some(position) =
            windows.iter().take(defined).position(|window| window.0.value.eq_ignore_ascii_case(&name.value))
        else {
            return fail(Code::NoSuchObject, format!("window {name} does not exist"));
        };
        let base = match windows[position].1.clone() {
            ast::NamedWindowExpr::NamedWindow(name) => ast::WindowType::NamedWindow(name),
            ast::NamedWindowExpr::WindowSpec(specification) => ast::WindowType::WindowSpec(specification),
        };
        let mut whole = self.specification(&base, position)?;
        if let Some(own) = own {
            whole.partition_by.extend(own.partition_by.clone());
            whole.order_by.extend(own.order_by.clone());
            whole.window_frame = own.window_frame.clone().or(whole.window_frame);
        }
        Ok(whole)
    }

    pub(super) fn window(
        &mut self,
        window: &ast::WindowType,
        for_aggregate: bool,
    ) -> Result<WindowFunctionParams> {
        let window = self.specification(window, usize::MAX)?;
        let partition_by: Vec<_> = self.exprs(&window.partition_by)?.iter().map(Typed::key).collect();
        let mut order = self.exprs(window.order_by.iter().map(|key| &key.expr))?;
        let frame = match &window.window_frame {
            Some(frame) => self.frame(frame, &mut order)?,
            None if order.is_empty() || (for_aggregate && self.context.teradata) => whole_partition(),
            None => running(Units::Range),
        };
        let order_by: Vec<_> = order
            .iter()
            .zip(&window.order_by)
            .map(|(value, key)| self.sort_key(value, &key.options))
            .collect();
        let mut keys = partition_by.iter().chain(order_by.iter().map(|key| &key.expr));
        keys.try_for_each(|key| refuse_windows(key, "a window's definition"))?;
        Ok(params(partition_by, order_by, frame))
    }

    fn frame(&mut self, frame: &ast::WindowFrame, order: &mut [Typed]) -> Result<WindowFrame> {
        use ast::WindowFrameBound as A;
        let units = Units::from(frame.units);
        let ends = [&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&A::CurrentRow)];
        let written = ends.iter().filter_map(|end| {
            if let A::Preceding(by) | A::Following(by) = end { by.as_deref() } else { None }
        });
        let mut offsets = self.exprs(written)?;
        match (units, &mut *order) {
            _ if offsets.is_empty() => {}
            (Units::Rows | Units::Groups, _) => {
                for offset in &mut offsets {
                    offset.expr = cast(self.cast(offset.clone(), DataType::BigInt)?.expr, Arrow::UInt64);
                }
            }
            (_, [key]) if key.kind.is(DataType::is_number) => {
                // With room to spare, so that a bound near the end of the key's range is still right.
                let room = match key.kind.settled() {
                    DataType::Real | DataType::Float => DataType::Float,
                    DataType::BigInt | DataType::Decimal { .. } => super::types::decimal(38, 0),
                    _ => DataType::BigInt,
                };
                let room = self.cast(self.null_literal(), room)?;
                offsets = self.unify([offsets, vec![room, key.clone()]].concat())?;
                *key = offsets.pop().expect("the key went in last");
            }
            (_, [key]) if key.kind.is(is_temporal) => {
                offsets = offsets
                    .into_iter()
                    .map(|offset| self.cast_to(offset, Type::Interval))
                    .collect::<Result<_>>()?;
            }
            _ => {
                return fail(
                    Code::Syntax,
                    "RANGE with an offset needs one ORDER BY key that is a number or a date",
                );
            }
        }
        let mut offsets = offsets.into_iter();
        let mut offset = |by: &Option<Box<ast::Expr>>| match by.as_ref().and_then(|_| offsets.next()) {
            None => Ok(UNBOUNDED),
            Some(offset) => match simplify(offset.expr)? {
                Expr::Literal(offset, _)
                    if !offset.is_null() && offset >= ScalarValue::new_zero(&offset.data_type())? =>
                {
                    Ok(offset)
                }
                _ => fail(Code::BadParameter, "a window frame's offset must be a constant, and not negative"),
            },
        };
        let mut bound = |end: &A| -> Result<Bound> {
            Ok(match end {
                A::CurrentRow => Bound::CurrentRow,
                A::Preceding(by) => Bound::Preceding(offset(by)?),
                A::Following(by) => Bound::Following(offset(by)?),
            })
        };
        match (bound(ends[0])?, bound(ends[1])?) {
            (Bound::Following(ScalarValue::UInt64(None)), _)
            | (_, Bound::Preceding(ScalarValue::UInt64(None)))
            | (Bound::CurrentRow, Bound::Preceding(_))
            | (Bound::Following(_), Bound::CurrentRow | Bound::Preceding(_)) => {
                fail(Code::Syntax, "a window frame cannot end before it starts")
            }
            (start, end) if start.is_unbounded() && end.is_unbounded() => Ok(whole_partition()),
            _ if units == Units::Groups && order.is_empty() => fail(Code::Syntax, "GROUPS needs ORDER BY"),
            _ if units == Units::Range && order.is_empty() => Ok(whole_partition()),
            (start, end) => Ok(WindowFrame::new_bounds(units, start, end)),
        }
    }

    /// A function that exists only with OVER.
    pub(super) fn window_function(
        &mut self,
        name: &str,
        mut arguments: Vec<Typed>,
        window: WindowFunctionParams,
    ) -> Result<Typed> {
        let all = functions_window::all_default_window_functions();
        let Some(function) = all.into_iter().find(|function| function.name() == name) else {
            return unsupported(format!("{} with OVER", name.to_uppercase()));
        };
        let (count, default) = match (name, arguments.len()) {
            ("lag" | "lead", 2 | 3) => (Some(1), arguments.get(2).cloned()),
            ("nth_value", 2) => (Some(1), None),
            ("ntile", 1) => (Some(0), None),
            ("lag" | "lead" | "first_value" | "last_value", 1) => (None, None),
            ("row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist", 0) => (None, None),
            _ => return misuse(name, &arguments),
        };
        // DataFusion's default is a constant.
        if let Some(default) = default.clone().filter(|default| default.expr.as_literal().is_none()) {
            arguments.truncate(2);
            let present = if window.null_treatment.is_some() {
                self.repeat(&arguments[0])?
            } else {
                Typed::boolean(lit(true))
            };
            let found = self.window_function(name, vec![present, arguments[1].clone()], window.clone())?;
            let value = self.window_function(name, arguments, window)?;
            return self.case(vec![(found.expr.is_null(), default)], Some(value));
        }
        if let Some(default) = default {
            [arguments[0], arguments[2]] =
                super::operators::pair(self.unify(vec![arguments[0].clone(), default])?);
        }
        if let Some(position) = count {
            arguments[position] = self.cast(arguments[position].clone(), DataType::BigInt)?;
        }
        let arguments =
            arguments.into_iter().map(|argument| self.settle(argument)).collect::<Result<Vec<_>>>()?;
        let args =
            arguments.iter().map(|argument| simplify(argument.expr.clone())).collect::<Result<Vec<_>>>()?;
        let is_share = ["ntile", "percent_rank", "cume_dist"].contains(&name);
        if args
            .iter()
            .skip(count.unwrap_or(1))
            .any(|argument| argument.any_column_refs() || argument.contains_outer())
        {
            return unsupported(format!("a column as the count of {}", name.to_uppercase()));
        }
        if !is_share && count.and_then(|at| args[at].as_literal()).is_some_and(|count| count.is_null()) {
            return fail(Code::BadParameter, format!("the count of {} cannot be NULL", name.to_uppercase()));
        }
        if is_share {
            return self.share_of_partition(name, arguments, window);
        }
        let fun = WindowFunctionDefinition::WindowUDF(function);
        let call = Expr::from(WindowFunction { fun, params: WindowFunctionParams { args, ..window } });
        Ok(match name {
            "row_number" | "rank" | "dense_rank" => Typed::new(cast(call, Arrow::Int64), DataType::BigInt),

            _ => arguments[0].with(call),
        })
    }

    /// NTILE, PERCENT_RANK and CUME_DIST, from a row's place and its partition's size, so that no AMP holds a partition.
    fn share_of_partition(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        window: WindowFunctionParams,
    ) -> Result<Typed> {
        let WindowFunctionParams { partition_by, order_by, .. } = window;
        let mut count = |frame| {
            self.window_aggregate("count", Vec::new(), params(partition_by.clone(), order_by.clone(), frame))
        };
        let size = count(whole_partition())?.expr;
        let place = match name {
            "cume_dist" if order_by.is_empty() => size.clone(),
            "cume_dist" => count(running(Units::Range))?.expr,
            _ => numbering(name != "ntile", partition_by, order_by),
        };
        Ok(match arguments.into_iter().next() {
            Some(tiles) => Typed::new(ranks::tile(place, size, tiles.expr), DataType::BigInt),
            None => Typed::new(ranks::fraction(place, size, name == "percent_rank"), DataType::Float),
        })
    }

    /// Computes the window functions in `exprs`, and puts their columns in their places.
    pub(super) fn attach_windows(
        &mut self,
        mut plan: LogicalPlan,
        exprs: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        let mut calls = Vec::new();
        for expr in exprs {
            **expr = replace(std::mem::take(*expr), |part| {
                let Expr::WindowFunction(call) = part else { return Ok(None) };
                let known = calls.iter().position(|(known, _)| known == call).unwrap_or_else(|| {
                    calls.push((call.clone(), self.fresh(call.fun.name())));
                    calls.len() - 1
                });
                Ok(Some(column(&calls[known].1)))
            })?;
        }
        for (call, _) in &mut calls {
            let WindowFunctionParams { partition_by, order_by, window_frame, .. } = &mut call.params;
            let constant = |key: &Expr| key.as_literal().is_some();
            partition_by.retain(|key| !constant(key));
            if window_frame.units == Units::Rows {
                order_by.retain(|key| !constant(&key.expr));
            }
        }
        let keys = calls.iter_mut().flat_map(|(call, _)| {
            let WindowFunctionParams { partition_by, order_by, .. } = &mut call.params;
            partition_by.iter_mut().chain(order_by.iter_mut().map(|key| &mut key.expr))
        });
        plan = self.materialize(plan, keys)?;
        let is_total = |call: &WindowFunction| {
            matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_))
                && call.params.window_frame == whole_partition()
        };
        let totals: Vec<_> = calls.extract_if(.., |(call, _)| is_total(call)).collect();
        if !totals.is_empty() {
            plan = self.join_totals(plan, totals)?;
        }
        while let Some((first, _)) = calls.first() {
            let keys = (first.params.partition_by.clone(), first.params.order_by.clone());
            let alike = calls.extract_if(.., |(call, _)| {
                (&call.params.partition_by, &call.params.order_by) == (&keys.0, &keys.1)
            });
            let exprs = alike.map(|(call, name)| named(Expr::WindowFunction(call), &name)).collect();
            plan = LogicalPlan::Window(Window::try_new(exprs, Arc::new(plan))?);
        }
        Ok(plan)
    }

    /// An aggregate over a whole partition is a GROUP BY joined back, so no AMP has to hold a partition.
    fn join_totals(
        &mut self,
        plan: LogicalPlan,
        mut calls: Vec<(Box<WindowFunction>, Column)>,
    ) -> Result<LogicalPlan> {
        let rows = self.share(plan)?;
        let mut plan = rows.clone();
        while let Some((first, _)) = calls.first() {
            let keys = first.params.partition_by.clone();
            let names: Vec<_> = keys.iter().map(|key| self.fresh(&describe(key))).collect();
            let alike =
                calls.extract_if(.., |(call, _)| call.params.partition_by == keys).map(|(call, name)| {
                    let WindowFunctionDefinition::AggregateUDF(function) = call.fun else {
                        unreachable!("totals are aggregates")
                    };
                    let ordered = function.name() == "string_agg" && !call.params.distinct;
                    let order = if ordered { call.params.order_by } else { Vec::new() };
                    let call = AggregateFunction::new_udf(
                        function,
                        call.params.args,
                        call.params.distinct,
                        call.params.filter,
                        order,
                        None,
                    );
                    (Expr::AggregateFunction(call), name)
                });
            let by: Vec<_> = keys.iter().cloned().zip(names.iter().cloned()).collect();
            let totals = self.group_exactly(rows.clone(), &by, alike.collect())?;
            let conditions =
                keys.into_iter().zip(&names).map(|(key, name)| same(key, column(name))).collect();
            plan = join(plan, totals, JoinType::Inner, conditions)?;
        }
        Ok(plan)
    }

    /// Makes each of `exprs` a column, so that it is computed once.
    pub(super) fn materialize<'e>(
        &mut self,
        plan: LogicalPlan,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Result<LogicalPlan> {
        let mut added: Vec<(Expr, _)> = Vec::new();
        for expr in exprs.into_iter().filter(|expr| expr.try_as_col().is_none()) {
            let known = added
                .iter()
                .position(|(known, _)| known == expr && !known.is_volatile())
                .unwrap_or_else(|| {
                    added.push((expr.clone(), self.fresh(&describe(expr))));
                    added.len() - 1
                });
            *expr = column(&added[known].1);
        }
        extend(plan, added.into_iter().map(|(expr, name)| named(expr, &name)).collect())
    }
}
