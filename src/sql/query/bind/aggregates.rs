//! Calls of aggregate functions, with or without OVER.

use std::sync::{Arc, LazyLock};

use ampdb_rows::{Code, DataType, MAX_DECIMAL_DIGITS};
use arrow::datatypes::DataType as Arrow;
use datafusion::{
    functions_aggregate::{self as library, count::count_udaf, min_max, sum::sum_udaf},
    logical_expr::{
        AggregateUDF, Expr, Operator, SortExpr, WindowFunctionDefinition, cast,
        expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams},
        lit, when,
    },
    sql::sqlparser::ast,
};

use super::{
    Binder, Type, Typed, calls::misuse, teradata::ordering_function, types::decimal, windows::whole_partition,
};
use crate::query::{
    error::{Result, fail, unsupported},
    functions::{Native, sum, text},
    logical::contains,
};

pub(super) const GROUPING: &str = "grouping";

/// Functions whose results are lists, or which are known here only with OVER, are left out.
static LIBRARY: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
    let mut all = library::all_default_aggregate_functions();
    all.retain(|function| {
        !["array_agg", "first_value", "last_value", "nth_value", GROUPING].contains(&function.name())
    });
    all
});

fn find(name: &str) -> Option<&'static Arc<AggregateUDF>> {
    let name = match name {
        "average" | "ave" => "avg",
        "minimum" => "min",
        "maximum" => "max",
        "variance" => "var_samp",
        "every" => "bool_and",
        "listagg" => "string_agg",
        "approx_count_distinct" => "approx_distinct",
        other => other,
    };
    LIBRARY
        .iter()
        .find(|function| function.name() == name || function.aliases().iter().any(|alias| alias == name))
}

pub(super) fn is_aggregate(name: &str) -> bool {
    find(name).is_some()
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    contains(expr, |part| {
        matches!(part, Expr::AggregateFunction(_)) || Native::arguments_of(GROUPING, part).is_some()
    })
}

pub(super) fn has_window(expr: &Expr) -> bool {
    contains(expr, |part| matches!(part, Expr::WindowFunction(_)))
}

/// Refuses aggregates and window functions in a place that is evaluated before them.
pub fn refuse_aggregates(expr: &Expr, place: &str) -> Result<()> {
    match has_aggregate(expr) {
        true => fail(Code::NotGrouped, format!("an aggregate function cannot be used in {place}")),
        false => refuse_windows(expr, place),
    }
}

pub(super) fn refuse_windows(expr: &Expr, place: &str) -> Result<()> {
    match has_window(expr) {
        true => fail(Code::Syntax, format!("a window function cannot be used in {place}")),
        false => Ok(()),
    }
}

/// A form of the value that sorts as it should and from which the value can be had again.
pub(super) fn orderable(value: &Typed) -> Result<Expr> {
    match value.kind {
        Type::Interval | Type::Postgres(super::PgType::Array(_) | super::PgType::Json) => {
            unsupported(format!("picking the least or greatest {}", value.kind))
        }
        _ if value.ignores_case() => Ok(text::behind_fold(value.expr.clone())),
        _ => Ok(value.expr.clone()),
    }
}

pub(super) fn from_orderable(like: &Typed, expr: Expr) -> Typed {
    like.with(if like.ignores_case() { text::without_fold(expr) } else { expr })
}

pub(super) fn plain_call(function: Arc<AggregateUDF>, argument: Expr) -> Expr {
    function.call(vec![argument])
}

pub(super) fn count_rows() -> Expr {
    plain_call(count_udaf(), lit(1_i64))
}

/// What a call says beside its arguments.
#[derive(Default)]
struct Clauses {
    distinct: bool,
    filter: Option<Expr>,
    order: Vec<SortExpr>,
    window: Option<WindowFunctionParams>,
}

impl Clauses {
    fn call(&self, function: Arc<AggregateUDF>, arguments: Vec<Expr>) -> Expr {
        let filter = self.filter.clone().map(Box::new);
        match self.window.clone() {
            Some(window) => Expr::from(WindowFunction {
                fun: WindowFunctionDefinition::AggregateUDF(function),
                params: WindowFunctionParams { args: arguments, filter, distinct: self.distinct, ..window },
            }),
            None => {
                let call = AggregateFunction::new_udf(
                    function,
                    arguments,
                    self.distinct,
                    filter,
                    self.order.clone(),
                    None,
                );
                Expr::AggregateFunction(call)
            }
        }
    }
}

impl Binder<'_> {
    pub(super) fn aggregate_call(
        &mut self,
        name: &str,
        call: &ast::Function,
        arguments: Vec<Typed>,
    ) -> Result<Typed> {
        let mut arguments = arguments
            .into_iter()
            .map(|argument| self.settle_for(name, argument))
            .collect::<Result<Vec<_>>>()?;
        let mut clauses = Clauses {
            filter: call.filter.as_ref().map(|filter| self.condition(filter)).transpose()?,
            ..Clauses::default()
        };
        let mut nulls = call.null_treatment;
        if let ast::FunctionArguments::List(list) = &call.args {
            clauses.distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                match clause {
                    ast::FunctionArgumentClause::OrderBy(keys) => {
                        // Teradata's own RANK puts the greatest first.
                        let mut keys = keys.clone();
                        for key in keys.iter_mut().filter(|_| name == "rank") {
                            key.options.sort.get_or_insert(ast::OrderBySort::Desc);
                        }
                        clauses.order = self.sort_keys(&keys)?;
                    }
                    ast::FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                    other => return unsupported(other),
                }
            }
        }
        let all = arguments.iter().map(|argument| &argument.expr).chain(&clauses.filter);
        let orders = call.over.is_none() && ordering_function(name).is_some();
        if orders || call.over.is_some() {
            all.into_iter().try_for_each(|expr| refuse_windows(expr, "another window function"))?;
        } else {
            all.clone().try_for_each(|expr| refuse_aggregates(expr, "another aggregate function"))?;
            if all.clone().any(Expr::contains_outer) && !all.clone().any(Expr::any_column_refs) {
                return unsupported("an aggregate of only an enclosing query's columns");
            }
        }
        match (name, &call.over) {
            (GROUPING, None) if (1..32).contains(&arguments.len()) => {
                let marker = Native::new(GROUPING, Arrow::Int32, |_, _| {
                    fail(Code::NotGrouped, "GROUPING needs GROUP BY")
                });
                let keys = arguments.into_iter().map(|argument| argument.expr).collect();
                return Ok(Typed::new(marker.call(keys), DataType::Integer));
            }
            _ if orders && !clauses.distinct && clauses.filter.is_none() => {
                return self.ordering_call(name, arguments, clauses.order);
            }
            (_, Some(over)) => {
                let mut window = self.window(over, is_aggregate(name))?;
                if clauses.distinct && !(is_aggregate(name) && window.window_frame == whole_partition()) {
                    return unsupported("DISTINCT in a window function of less than a whole partition");
                }
                if !is_aggregate(name) {
                    if clauses.filter.is_some() || !clauses.order.is_empty() || !call.within_group.is_empty()
                    {
                        return unsupported(format!(
                            "FILTER, WITHIN GROUP or an ordered argument for {}",
                            name.to_uppercase()
                        ));
                    }
                    window.null_treatment = (nulls == Some(ast::NullTreatment::IgnoreNulls))
                        .then_some(NullTreatment::IgnoreNulls);
                    return self.window_function(name, arguments, window);
                }
                if !clauses.order.is_empty() {
                    return unsupported("ORDER BY among a window function's arguments");
                }
                if !call.within_group.is_empty() {
                    // A window has only its own order, so WITHIN GROUP's has to take its place.
                    let joins_text = ["listagg", "string_agg"].contains(&name);
                    if joins_text && window.window_frame == whole_partition() && !clauses.distinct {
                        window.order_by = self.sort_keys(&call.within_group)?;
                    } else if joins_text || call.within_group[0].options.sort == Some(ast::OrderBySort::Desc)
                    {
                        return unsupported("this WITHIN GROUP with OVER");
                    }
                }
                clauses.window = Some(window);
            }
            _ => {}
        }
        if !call.within_group.is_empty() && ["listagg", "string_agg"].contains(&name) {
            clauses.order = self.sort_keys(&call.within_group)?;
        } else if let [key] = call.within_group.as_slice() {
            if !find(name).is_some_and(|function| function.supports_within_group_clause()) {
                return unsupported(format!("WITHIN GROUP for {}", name.to_uppercase()));
            }
            let value = self.expr(&key.expr)?;
            arguments.insert(0, self.cast(value, DataType::Float)?);
            clauses.order = vec![self.sort_key(&arguments[0], &key.options)];
        } else if !call.within_group.is_empty() {
            return unsupported("WITHIN GROUP with several keys");
        }
        self.library_aggregate(name, arguments, clauses)
    }

    pub(super) fn window_aggregate(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        window: WindowFunctionParams,
    ) -> Result<Typed> {
        self.library_aggregate(name, arguments, Clauses { window: Some(window), ..Clauses::default() })
    }

    fn settle_for(&mut self, name: &str, argument: Typed) -> Result<Typed> {
        match (argument.kind, name) {
            (Type::Unknown, "sum" | "avg" | "csum" | "msum" | "mavg") => {
                self.cast(argument, DataType::Integer)
            }
            (Type::Unknown, "min" | "max" | "count" | GROUPING) => self.settle(argument),
            _ => Ok(argument),
        }
    }

    fn library_aggregate(
        &mut self,
        name: &str,
        mut arguments: Vec<Typed>,
        mut clauses: Clauses,
    ) -> Result<Typed> {
        let Some(function) = find(name) else { return misuse(name, &arguments) };
        if function.name() == "count" && arguments.is_empty() {
            arguments.push(Typed::new(lit(1_i64), DataType::BigInt));
        }
        if let ("count" | "sum" | "avg" | "min" | "max", [value]) =
            (function.name(), arguments.as_mut_slice())
        {
            // These skip NULLs and ignore order, so they need neither clause, and the scan can compute them.
            clauses.order.clear();
            if let Some(filter) = clauses.filter.take() {
                value.expr = when(filter, value.expr.clone()).end()?;
            }
            return self.simple_aggregate(function.name(), value.clone(), clauses);
        }
        if function.name().starts_with("bit_")
            || function.name().starts_with("bool_")
            || function.name() == "string_agg"
        {
            arguments = arguments.into_iter().map(|argument| self.settle(argument)).collect::<Result<_>>()?;
        } else if !matches!(function.name(), "any_value" | "approx_distinct" | "count") {
            arguments = arguments
                .into_iter()
                .map(|argument| self.cast(argument, DataType::Float))
                .collect::<Result<_>>()?;
        }
        if function.name() == "count" {
            return misuse(name, &arguments);
        }
        let (exprs, fields) = self.coerce(name, function.as_ref(), &arguments)?;
        let result = function.return_field(&fields)?;
        let value = self.adopt(name, clauses.call(function.clone(), exprs), result.data_type())?;
        Ok(Typed { case_specific: arguments.first().is_none_or(|first| first.case_specific), ..value })
    }

    fn simple_aggregate(&mut self, name: &str, value: Typed, mut clauses: Clauses) -> Result<Typed> {
        let count =
            |clauses: &Clauses, of: Expr| Typed::new(clauses.call(count_udaf(), vec![of]), DataType::BigInt);
        match name {
            "count" => return Ok(count(&clauses, if clauses.distinct { value.key() } else { value.expr })),
            "min" | "max" => {
                clauses.distinct = false;
                let function = if name == "min" { min_max::min_udaf() } else { min_max::max_udaf() };
                return Ok(from_orderable(&value, clauses.call(function, vec![orderable(&value)?])));
            }
            _ if !value.kind.is(DataType::is_number) => return misuse(name, &[value]),
            _ => {}
        }
        let (function, argument, result) = match (value.kind.settled(), value.kind.settled().scale()) {
            (DataType::Float, _) => (sum_udaf(), value.expr.clone(), DataType::Float),
            (_, None) => (sum_udaf(), cast(value.expr.clone(), Arrow::Float64), DataType::Float),
            (DataType::BigInt | DataType::Decimal { .. }, Some(scale)) => {
                let result = decimal(MAX_DECIMAL_DIGITS, scale);
                (sum::function(result), value.expr.clone(), result)
            }
            _ => (sum::function(DataType::BigInt), value.expr.clone(), DataType::BigInt),
        };
        let mut total = Typed::new(clauses.call(function, vec![argument.clone()]), result);
        if name == "sum" {
            return Ok(total);
        }
        if self.context.teradata || value.kind.is(DataType::is_integer) {
            total = self.cast(total, DataType::Float)?;
        }
        self.arithmetic(total, Operator::Divide, count(&clauses, argument))
    }
}
