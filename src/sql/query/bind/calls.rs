//! Calls of scalar functions: Teradata's, the session's, and those of DataFusion's library.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use ampdb_rows::{BUCKETS, Code, DataType};
use arrow::datatypes::{DataType as Arrow, Field};
use datafusion::{
    common::ScalarValue,
    functions,
    logical_expr::{
        Expr, Operator, ReturnFieldArgs, ScalarUDF, cast, lit,
        type_coercion::functions::{UDFCoercionExt, fields_with_udf},
    },
    sql::sqlparser::ast,
};

use super::{
    Binder, Type, Typed,
    types::{decimal, is_temporal, is_timestamp},
};
use crate::query::{
    error::{Result, fail, unsupported},
    functions::{cast::checked, dates, hashing, math, text},
    logical::{NOW, placeholder},
};

const SECONDS: [&str; 5] = ["s", "sec", "secs", "second", "seconds"];

static LIBRARY: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    use functions::{core, datetime, math, regex, string, unicode};
    let chosen = vec![core::overlay(), datetime::date_part(), datetime::date_trunc(), datetime::date_bin()];
    let more = vec![datetime::make_date(), datetime::make_time()];
    let all =
        [chosen, more, math::functions(), regex::functions(), string::functions(), unicode::functions()];
    let mut library = HashMap::new();
    for function in all.into_iter().flatten() {
        for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
            library.insert(name.to_owned(), function.clone());
        }
    }
    library
});

pub(super) fn misuse<T>(name: &str, arguments: &[Typed]) -> Result<T> {
    let types: Vec<_> = arguments.iter().map(|argument| argument.kind.to_string()).collect();
    fail(Code::NoSuchFunction, format!("there is no function {}({})", name.to_uppercase(), types.join(", ")))
}

pub(super) fn integer(number: i32) -> Typed {
    Typed::new(lit(number), DataType::Integer)
}

/// The places that ROUND keeps, if they are a literal that is not negative.
fn places(arguments: &[Typed]) -> Option<u8> {
    match arguments {
        [] => Some(0),
        [given] if given.kind.is(DataType::is_integer) => given.expr.as_literal()?.to_string().parse().ok(),
        _ => None,
    }
}

impl Binder<'_> {
    pub(super) fn function(&mut self, call: &ast::Function) -> Result<Typed> {
        let name = super::scope::name_of(&call.name);
        let mut written = Vec::new();
        match &call.args {
            ast::FunctionArguments::None => {}
            ast::FunctionArguments::Subquery(_) => return unsupported(format!("{name} of a query")),
            ast::FunctionArguments::List(list) => {
                for argument in &list.args {
                    match argument {
                        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => written.push(expr),
                        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard) if name == "count" => {}
                        _ => return unsupported(format!("the argument {argument} of {name}")),
                    }
                }
            }
        }
        let arguments = self.exprs(written)?;
        if call.over.is_some()
            || super::teradata::ordering_function(&name).is_some()
            || name == "grouping"
            || super::aggregates::is_aggregate(&name)
        {
            return self.aggregate_call(&name, call, arguments);
        }
        let decorated = matches!(&call.args, ast::FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if decorated || call.filter.is_some() || !call.within_group.is_empty() {
            return fail(
                Code::NoSuchFunction,
                format!("there is no aggregate function {}", name.to_uppercase()),
            );
        }
        self.call(&name, arguments)
    }

    /// The functions whose arguments are set off by keywords.
    pub(super) fn keyword_function(&mut self, written: &ast::Expr) -> Result<Typed> {
        use ast::{
            CeilFloorKind::DateTimeField, DateTimeField::NoDateTime, Expr as A, TrimWhereField as Side,
        };
        let (name, operands): (_, Vec<Option<&ast::Expr>>) = match written {
            A::Extract { field, expr, .. } => {
                let arguments =
                    vec![self.text_literal(field.to_string().trim_matches('\'')), self.expr(expr)?];
                return self.call("date_part", arguments);
            }
            A::Substring { expr, substring_from: None, substring_for, .. } => {
                ("left", vec![Some(expr), substring_for.as_deref()])
            }
            A::Substring { expr, substring_from, substring_for, .. } => {
                ("substr", vec![Some(expr), substring_from.as_deref(), substring_for.as_deref()])
            }
            A::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(Side::Leading) => "ltrim",
                    Some(Side::Trailing) => "rtrim",
                    _ => "btrim",
                };
                (name, vec![Some(expr), trim_what.as_deref().or(trim_characters.iter().flatten().next())])
            }
            A::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                ("overlay", vec![Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()])
            }
            A::AtTimeZone { timestamp, time_zone } => return self.at_time_zone(timestamp, time_zone),
            A::Position { expr, r#in } => ("strpos", vec![Some(r#in), Some(expr)]),
            A::Ceil { expr, field: DateTimeField(NoDateTime) } => ("ceil", vec![Some(expr)]),
            A::Floor { expr, field: DateTimeField(NoDateTime) } => ("floor", vec![Some(expr)]),
            _ => return unsupported(format!("the expression {written}")),
        };
        let arguments = self.exprs(operands.into_iter().flatten())?;
        self.call(name, arguments)
    }

    /// The functions that need no parentheses.
    pub(super) fn session_value(&mut self, name: &str) -> Result<Option<Typed>> {
        let now =
            Typed::new(placeholder(NOW.into(), DataType::TimestampTz(6).arrow()), DataType::TimestampTz(6));
        Ok(Some(match name {
            "current_timestamp" => now,
            "localtimestamp" => self.cast(now, DataType::Timestamp(6))?,
            "current_date" | "date" => self.cast(now, DataType::Date)?,
            "current_time" | "localtime" | "time" => self.cast(now, DataType::Time(6))?,
            "user" | "current_user" | "session_user" | "current_role" => {
                self.text_literal(self.context.user.as_str())
            }
            "current_schema" => self.catalog_call(name, Vec::new())?,
            "database" | "current_catalog" => self.text_literal(self.context.database.as_str()),
            "session" => integer(self.context.session as i32),
            _ => return Ok(None),
        }))
    }

    pub(super) fn call(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        use DataType as T;
        let name = match name {
            "now" | "transaction_timestamp" | "statement_timestamp" => "current_timestamp",
            "current_database" => "database",
            "pg_backend_pid" => "session",
            "chars" | "characters" => "character_length",
            "index" => "strpos",
            "nvl" | "ifnull" => "coalesce",
            "ceiling" => "ceil",
            "sign" => "signum",
            "pow" => "power",
            "oreplace" => "replace",
            "otranslate" => "translate",
            "trim" => "btrim",
            other => other,
        };
        if arguments.is_empty()
            && let Some(value) = self.session_value(name)?
        {
            return Ok(value);
        }
        if let Some(value) = self.conditional(name, &arguments)? {
            return Ok(value);
        }
        if let Some(value) = self.teradata_function(name, &arguments)? {
            return Ok(value);
        }
        let case_specific = arguments.first().is_none_or(|first| first.case_specific);
        let mut cast =
            |position: usize, to| self.cast(arguments[position].clone(), to).map(|value| value.expr);
        let first = arguments.first().map_or(T::Text, |first| first.kind.settled());
        let moment = if is_timestamp(first) { first } else { T::Date };
        let format = arguments.get(1).and_then(Typed::text_literal);
        let (expr, result) = match (name, arguments.len()) {
            ("version", 0) => {
                (lit(concat!("PostgreSQL 16.0 (ampdb ", env!("CARGO_PKG_VERSION"), ")")), T::Text)
            }
            ("hashrow", 0) => (lit(ScalarValue::Binary(Some(vec![0xFF; 4]))), T::Byte(4)),
            ("hashrow", count) => {
                let values = (0..count).map(|position| cast(position, arguments[position].kind.settled()));
                (hashing::row(values.collect::<Result<_>>()?), T::Byte(4))
            }
            ("hashbucket", 0) => (lit(BUCKETS as i32 - 1), T::Integer),
            ("hashbucket", 1) => (hashing::bucket(cast(0, T::Byte(4))?), T::Integer),
            ("hashamp", 0) => (lit(ampdb_bynet::amps() as i32 - 1), T::Integer),
            ("hashamp", 1) => (hashing::amp(cast(0, T::Integer)?), T::Integer),
            ("strtok", count @ 1..=3) => {
                let delimiters = if count > 1 { cast(1, T::Text)? } else { lit(" ") };
                let position = if count > 2 { cast(2, T::BigInt)? } else { lit(1) };
                (text::token(vec![cast(0, T::Text)?, delimiters, position]), T::Text)
            }
            ("add_months", 2) => (dates::add_months(cast(0, moment)?, cast(1, T::BigInt)?, moment), moment),
            ("last_day", 1) => (dates::last_day(cast(0, moment)?, moment), moment),
            ("to_char", 1) => (cast(0, T::Text)?, T::Text),
            ("to_date", 1) => (cast(0, T::Date)?, T::Date),
            ("to_char", 2)
                if is_temporal(first)
                    && let Some(format) = format =>
            {
                (dates::format(cast(0, first)?, first, format)?, T::Text)
            }
            ("to_date" | "to_timestamp", 2) if let Some(format) = format => {
                let to = if name == "to_date" { T::Date } else { T::Timestamp(6) };
                (dates::parse(cast(0, T::Text)?, to, format, false)?, to)
            }
            ("to_timestamp", 1) if first.is_number() => {
                let seconds = Typed::new(cast(0, decimal(12, 6))?, decimal(12, 6));
                let micros = self.arithmetic(seconds, Operator::Multiply, integer(1_000_000))?;
                let since = dates::times(
                    lit(ScalarValue::new_interval_mdn(0, 0, 1000)),
                    self.cast(micros, T::BigInt)?.expr,
                );
                let epoch = lit(ScalarValue::TimestampMicrosecond(Some(0), Some(ampdb_rows::UTC.into())));
                (dates::add_interval(epoch, since, T::TimestampTz(6)), T::TimestampTz(6))
            }
            ("to_timestamp", 1) => (cast(0, T::Timestamp(6))?, T::Timestamp(6)),
            ("current_timestamp" | "localtimestamp" | "current_time" | "localtime", 1)
                if let Expr::Literal(ScalarValue::Int32(Some(digits @ 0..=6)), _) = arguments[0].expr =>
            {
                return self.now_to(name, digits as u8);
            }
            ("width_bucket", 4) => {
                let all = [T::Float, T::Float, T::Float, T::Integer]
                    .into_iter()
                    .enumerate()
                    .map(|(at, to)| cast(at, to));
                (math::bucket(all.collect::<Result<_>>()?), T::BigInt)
            }
            (_, count)
                if let Some(function) = math::checked(name, count)
                    && !arguments.iter().any(|of| of.kind.is(is_temporal)) =>
            {
                (function.call((0..count).map(|at| cast(at, T::Float)).collect::<Result<_>>()?), T::Float)
            }
            ("type", 1) => (lit(arguments[0].kind.to_string()), T::Text),
            ("ceil" | "floor" | "trunc", 1) if first.is_integer() => return Ok(arguments.remove(0)),
            ("trunc", 2) if first.is_integer() && places(&arguments[1..]).is_some() => {
                return Ok(arguments.remove(0));
            }
            ("mod", 2) => return self.arithmetic(arguments.remove(0), Operator::Modulo, arguments.remove(0)),
            ("bitand", 2) => {
                return self.bitwise(arguments.remove(0), Operator::BitwiseAnd, arguments.remove(0));
            }
            ("bitor", 2) => {
                return self.bitwise(arguments.remove(0), Operator::BitwiseOr, arguments.remove(0));
            }
            ("bitxor", 2) => {
                return self.bitwise(arguments.remove(0), Operator::BitwiseXor, arguments.remove(0));
            }
            ("random", 2) => {
                let (low, high) = (cast(0, T::BigInt)?, cast(1, T::BigInt)?);
                let number = math::between(self.call("random", Vec::new())?.expr, low, high);
                return self.cast(Typed::new(number, T::BigInt), T::Integer);
            }
            _ => return self.library_call(name, arguments),
        };
        let case_specific =
            if first.is_text() && !arguments.is_empty() { case_specific } else { !self.context.teradata };
        Ok(Typed { expr, kind: Type::Sql(result), case_specific })
    }

    /// CURRENT_TIMESTAMP and its kin, cut to `digits` after the second so as never to lie ahead.
    fn now_to(&mut self, name: &str, digits: u8) -> Result<Typed> {
        let unit =
            Typed::interval(lit(ScalarValue::new_interval_mdn(0, 0, 10_i64.pow(9 - u32::from(digits)))));
        let now = self.call("localtimestamp", Vec::new())?;
        let cut = self.call("date_bin", vec![unit, now])?;
        let to = match name {
            "current_timestamp" => DataType::TimestampTz(digits),
            "localtimestamp" => DataType::Timestamp(digits),
            _ => DataType::Time(digits),
        };
        self.cast(cut, to)
    }

    /// A moment as the clocks of `zone` show it, or the moment at which they show a time.
    fn at_time_zone(&mut self, value: &ast::Expr, zone: &ast::Expr) -> Result<Typed> {
        let (value, zone) = (self.expr(value)?, self.expr(zone)?);
        // PostgreSQL and Teradata read an offset's sign in opposite ways.
        let is_named = |zone: &&str| zone.starts_with(char::is_alphabetic);
        let Some(zone) = zone.text_literal().filter(is_named) else {
            return unsupported("AT TIME ZONE with other than a zone's name, such as 'Europe/Paris',");
        };
        let (moment, time) = (DataType::TimestampTz(6), DataType::Timestamp(6));
        Ok(match value.kind {
            Type::Sql(DataType::TimestampTz(_)) => Typed::new(dates::in_zone(value.expr, zone, true)?, time),
            _ => Typed::new(dates::in_zone(self.cast(value, time)?.expr, zone, false)?, moment),
        })
    }

    /// The functions that are short for a CASE.
    fn conditional(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let (mut branches, null) = (Vec::new(), self.null_literal());
        let otherwise = match (name, arguments) {
            ("zeroifnull", [value]) => return self.conditional("coalesce", &[value.clone(), integer(0)]),
            ("nullifzero", [value]) => return self.conditional("nullif", &[value.clone(), integer(0)]),
            ("coalesce", [_, ..]) => {
                let mut values = self.unify(arguments.to_vec())?;
                let last = values.pop();
                for value in values {
                    branches.push((self.repeat(&value)?.expr.is_not_null(), value));
                }
                last
            }
            ("nullif", [value, other]) => {
                let again = self.repeat(value)?;
                branches.push((self.compare(again, Operator::Eq, other.clone())?, null));
                Some(value.clone())
            }
            ("nvl2", [value, present, absent]) => {
                branches.push((self.settle(value.clone())?.expr.is_not_null(), present.clone()));
                Some(absent.clone())
            }
            ("decode", [value, rest @ ..]) if rest.len() >= 2 => {
                let (pairs, otherwise) = rest.as_chunks();
                for [sought, result] in pairs {
                    let again = self.repeat(value)?;
                    branches.push((
                        self.compare(again, Operator::IsNotDistinctFrom, sought.clone())?,
                        result.clone(),
                    ));
                }
                otherwise.first().cloned()
            }
            ("greatest" | "least", [_, ..]) => {
                let values = self.unify(arguments.to_vec())?;
                let function =
                    if name == "least" { functions::core::least() } else { functions::core::greatest() };
                let all = values.iter().map(super::aggregates::orderable).collect::<Result<_>>()?;
                return Ok(Some(super::aggregates::from_orderable(&values[0], function.call(all))));
            }
            _ => return Ok(None),
        };
        self.case(branches, otherwise).map(Some)
    }

    pub(super) fn library_call(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        let Some(function) = LIBRARY.get(name) else { return misuse(name, &arguments) };
        let texts: Vec<_> = arguments.iter().filter(|argument| argument.kind.is(DataType::is_text)).collect();
        let case_specific =
            texts.iter().any(|text| text.case_specific) || (texts.is_empty() && !self.context.teradata);
        let of_date = arguments.get(1).is_some_and(|moment| moment.kind == Type::Sql(DataType::Date));
        match (function.name(), arguments.as_mut_slice()) {
            ("random", []) => return Ok(Typed::new(self.draw(), DataType::Float)),
            // Rounding up can take one more digit.
            ("round", [value, rest @ ..])
                if let Type::Sql(DataType::Decimal { precision, scale }) = value.kind
                    && let Some(kept) = places(rest).filter(|&kept| kept < scale) =>
            {
                let to = decimal(precision - scale + 1, kept);
                return Ok(Typed::new(checked(value.expr.clone(), to), to));
            }
            ("ceil" | "floor" | "round", [value, ..])
                if let Type::Sql(DataType::Decimal { precision, scale }) = value.kind =>
            {
                *value = self.cast(value.clone(), decimal(precision - scale + 1, scale))?;
            }
            ("btrim" | "ltrim" | "rtrim" | "substr" | "lpad" | "rpad", [first, ..])
                if !first.kind.is(DataType::is_text) =>
            {
                *first = self.cast(first.clone(), DataType::Text)?;
                return self.library_call(name, arguments);
            }
            ("concat" | "concat_ws", all) => {
                for argument in all {
                    *argument = self.cast(argument.clone(), DataType::Text)?;
                }
            }
            ("replace", [_, _]) => arguments.push(self.text_literal("")),
            ("strpos", both) if !case_specific => {
                for argument in both {
                    argument.expr = text::capitals(self.cast(argument.clone(), DataType::Text)?.expr);
                    argument.kind = Type::Sql(DataType::Text);
                }
            }
            ("repeat" | "lpad" | "rpad", [piece, count, ..]) => {
                let size = if name == "repeat" {
                    let again = self.repeat(piece)?;
                    self.call("octet_length", vec![again])?
                } else {
                    integer(1)
                };
                let checked =
                    text::checked_count(self.cast(count.clone(), DataType::BigInt)?.expr, size.expr);
                *count = Typed::new(checked, DataType::BigInt);
            }
            ("date_trunc", [_, moment]) if of_date => {
                *moment = self.cast(moment.clone(), DataType::Timestamp(6))?
            }
            ("date_part", [part, _])
                if part
                    .text_literal()
                    .is_some_and(|part| SECONDS.iter().any(|name| part.eq_ignore_ascii_case(name))) =>
            {
                *part = self.text_literal("microsecond");
                let micros = self.library_call(name, arguments)?;
                return self.arithmetic(micros, Operator::Multiply, self.number_literal("0.000001")?);
            }
            _ => {}
        }
        let (exprs, fields) = self.coerce(name, function.as_ref(), &arguments)?;
        let literals: Vec<_> = exprs.iter().map(Expr::as_literal).collect();
        let result = function
            .return_field_from_args(ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &literals })?;
        let value = Typed { case_specific, ..self.adopt(name, function.call(exprs), result.data_type())? };
        if function.name() == "date_trunc" && of_date { self.cast(value, DataType::Date) } else { Ok(value) }
    }

    /// Casts arguments to the types that one of DataFusion's functions asks for.
    pub(super) fn coerce(
        &mut self,
        name: &str,
        function: &impl UDFCoercionExt,
        arguments: &[Typed],
    ) -> Result<(Vec<Expr>, Vec<Arc<Field>>)> {
        let wanted = [DataType::Text, DataType::BigInt, DataType::Float, DataType::Timestamp(6)]
            .into_iter()
            .find_map(|guess| {
                let given = arguments.iter().map(|argument| match argument.kind {
                    Type::Unknown => Arc::new(Field::new("", guess.arrow(), true)),
                    kind => Arc::new(Field::new("", kind.arrow(), true)),
                });
                fields_with_udf(&given.collect::<Vec<_>>(), function).ok()
            });
        let Some(wanted) = wanted else { return misuse(name, arguments) };
        let mut exprs = Vec::new();
        for (argument, field) in arguments.iter().zip(&wanted) {
            let (mut argument, to) = (argument.clone(), field.data_type());
            if let Some(ours) = DataType::from_arrow(to)
                && argument.kind.arrow() != *to
                && (argument.kind == Type::Unknown || ours.is_number())
            {
                argument = self.cast(argument, ours)?;
            }
            let expr =
                if argument.kind.arrow() == *to { argument.expr } else { cast(argument.expr, to.clone()) };
            exprs.push(crate::query::compile::simplify(expr)?);
        }
        Ok((exprs, wanted))
    }

    /// Gives the result of one of DataFusion's functions one of our types.
    pub(super) fn adopt(&self, name: &str, expr: Expr, given: &Arrow) -> Result<Typed> {
        let data_type =
            if *given == Arrow::UInt64 { Some(DataType::BigInt) } else { DataType::from_arrow(given) };
        let Some(data_type) = data_type else {
            return unsupported(format!("the result type of {}", name.to_uppercase()));
        };
        let expr = if data_type.arrow() == *given { expr } else { cast(expr, data_type.arrow()) };
        Ok(self.loose(expr, Type::Sql(data_type)))
    }
}
