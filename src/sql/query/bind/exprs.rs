//! Expressions: literals, parameters, predicates, CASE and CAST.

use ampdb_rows::{Code, ColumnBuilder, DataType, MAX_DECIMAL_DIGITS, Rounding, text};
use datafusion::{
    common::ScalarValue,
    logical_expr::{Case, Expr, Like, Operator, lit},
    sql::sqlparser::ast,
};

use super::{
    Binder, Type, Typed,
    logic::not,
    types::{data_type, decimal, is_temporal},
};
use crate::query::{
    error::{Result, fail, unsupported},
    functions::{cast, dates, text::like_pattern},
    logical::placeholder,
};

pub(super) fn parameter_position(name: &str) -> Result<usize> {
    match name.strip_prefix('$').and_then(|number| number.parse::<u16>().ok()) {
        Some(number @ 1..) => Ok(usize::from(number) - 1),
        _ => fail(Code::Syntax, format!("{name} is not a parameter: they are $1 to $65535")),
    }
}

pub(super) fn bare(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

fn parsed(written: &str, data_type: DataType) -> Result<Typed> {
    let mut scratch = Vec::new();
    let value = text::parse(written.as_bytes(), data_type, Rounding::Nearest, &mut scratch)?;
    Ok(Typed::new(
        lit(ScalarValue::try_from_array(&ColumnBuilder::repeat(value, data_type, 1), 0)?),
        data_type,
    ))
}

fn format_of(format: &ast::CastFormat) -> Result<String> {
    match format {
        ast::CastFormat::Value(format) if let Some(format) = format.value.clone().into_string() => Ok(format),
        _ => unsupported("this FORMAT phrase"),
    }
}

impl Binder<'_> {
    pub fn expr(&mut self, written: &ast::Expr) -> Result<Typed> {
        use ast::Expr as A;
        if let Some(value) = self.postgres_expr(written)? {
            return Ok(value);
        }
        let negate =
            |value: Typed, negated: bool| if negated { Typed::boolean(not(value.expr)) } else { value };
        let mut test = |operand, test: fn(Expr) -> Expr| Ok(Typed::boolean(test(self.condition(operand)?)));
        match written {
            A::IsTrue(operand) => test(operand, Expr::is_true),
            A::IsNotTrue(operand) => test(operand, Expr::is_not_true),
            A::IsFalse(operand) => test(operand, Expr::is_false),
            A::IsNotFalse(operand) => test(operand, Expr::is_not_false),
            A::IsUnknown(operand) => test(operand, Expr::is_null),
            A::IsNotUnknown(operand) => test(operand, Expr::is_not_null),
            A::UnaryOp { op: ast::UnaryOperator::Not, expr } => test(expr, not),
            A::UnaryOp { op, expr } => self.unary(op, expr),
            A::Identifier(name) => self.name(std::slice::from_ref(name)),
            A::CompoundIdentifier(parts) => self.name(parts),
            A::Nested(inner) => self.expr(inner),
            A::Value(value) => self.literal(&value.value),
            A::TypedString(typed) => {
                let text = self.literal(&typed.value.value)?;
                self.cast_as_written(text, &typed.data_type)
            }
            A::Interval(interval) => self.interval(interval),
            A::IsNull(operand) | A::IsNotNull(operand) => {
                let value = self.expr(operand)?;
                let value = self.settle(value)?.expr;
                Ok(Typed::boolean(if matches!(written, A::IsNull(_)) {
                    value.is_null()
                } else {
                    value.is_not_null()
                }))
            }
            A::IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right),
            A::IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right),
            A::BinaryOp { left, op, right } => self.binary(left, op, right),
            A::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr)?, self.expr(low)?, self.expr(high)?);
                let again = self.repeat(&value)?;
                let both = self.compare(value, Operator::GtEq, low)?.and(self.compare(
                    again,
                    Operator::LtEq,
                    high,
                )?);
                Ok(negate(Typed::boolean(both), *negated))
            }
            A::InList { expr, list, negated } => self.in_list(expr, list, *negated),
            A::Like { negated, any: false, expr, pattern, escape_char }
            | A::ILike { negated, any: false, expr, pattern, escape_char } => {
                self.like(expr, pattern, escape_char.as_deref(), matches!(written, A::ILike { .. }), *negated)
            }
            A::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.expr(operand)).transpose()?;
                let mut branches = Vec::new();
                for when in conditions {
                    let condition = match &operand {
                        Some(operand) => {
                            let (operand, candidate) = (self.repeat(operand)?, self.expr(&when.condition)?);
                            self.compare(operand, Operator::Eq, candidate)?
                        }
                        None => self.condition(&when.condition)?,
                    };
                    branches.push((condition, self.expr(&when.result)?));
                }
                let otherwise = else_result.as_ref().map(|result| self.expr(result)).transpose()?;
                self.case(branches, otherwise)
            }
            A::Cast { kind, expr, data_type, format, .. } => {
                let lenient = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
                self.written_cast(expr, data_type, format.as_ref(), lenient)
            }
            A::Collate { expr, collation } => {
                let case_specific = match collation.to_string().to_uppercase().as_str() {
                    "CASESPECIFIC" | "\"C\"" => true,
                    "NOT_CASESPECIFIC" => false,
                    _ => return unsupported(format!("the collation {collation}")),
                };
                Ok(Typed { case_specific, ..self.expr(expr)? })
            }
            A::Subquery(query) => self.scalar_subquery(query),
            A::Exists { subquery, negated } => Ok(negate(self.exists(subquery)?, *negated)),
            A::InSubquery { expr, subquery, negated } => {
                Ok(negate(self.any_row(expr, Operator::Eq, subquery)?, *negated))
            }
            A::AnyOp { left, compare_op, right, .. } => self.quantified(left, compare_op, right, false),
            A::AllOp { left, compare_op, right } => self.quantified(left, compare_op, right, true),
            A::Function(function) => self.function(function),
            _ => self.keyword_function(written),
        }
    }

    pub(super) fn exprs<'e>(
        &mut self,
        written: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Vec<Typed>> {
        written.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn condition(&mut self, written: &ast::Expr) -> Result<Expr> {
        let value = self.expr(written)?;
        match value.kind {
            Type::Unknown | Type::Sql(DataType::Boolean) => {}
            _ if value.text_literal().is_some() => {}
            other => {
                return fail(
                    Code::TypeMismatch,
                    format!("{written} is {other}, where a condition is needed"),
                );
            }
        }
        Ok(self.cast(value, DataType::Boolean)?.expr)
    }

    pub(super) fn null_literal(&self) -> Typed {
        self.loose(lit(ScalarValue::Null), Type::Unknown)
    }

    pub(super) fn text_literal(&self, text: &str) -> Typed {
        self.loose(lit(text), Type::Sql(DataType::Text))
    }

    fn literal(&mut self, value: &ast::Value) -> Result<Typed> {
        match value {
            ast::Value::Null => Ok(self.null_literal()),
            ast::Value::Boolean(value) => Ok(Typed::boolean(lit(*value))),
            ast::Value::Number(digits, _) => self.number_literal(digits),
            ast::Value::HexStringLiteral(digits) => {
                parsed(&format!("\\x{digits}"), DataType::Varbyte(digits.len().max(2) as u32 / 2))
            }
            ast::Value::Placeholder(name) => {
                let position = parameter_position(name)?;
                self.params.resize(self.params.len().max(position + 1), None);
                let kind = self.params[position].map_or(Type::Unknown, Type::Sql);
                Ok(self.loose(placeholder(format!("${}", position + 1), kind.arrow()), kind))
            }
            other => match other.clone().into_string() {
                Some(text) => Ok(self.text_literal(&text)),
                None => unsupported(format!("the literal {other}")),
            },
        }
    }

    /// The narrowest of INTEGER, BIGINT and DECIMAL. With an exponent it is a FLOAT.
    pub(super) fn number_literal(&self, written: &str) -> Result<Typed> {
        let unsigned = written.trim_start_matches(['-', '+']);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let whole = whole.trim_start_matches('0');
        let data_type = match written.parse::<i64>() {
            Ok(number) if i32::try_from(number).is_ok() => DataType::Integer,
            Ok(_) => DataType::BigInt,
            Err(_) if unsigned.contains(char::is_alphabetic) => DataType::Float,
            Err(_) if whole.len() + fraction.len() <= MAX_DECIMAL_DIGITS.into() => {
                decimal(whole.len() as u8, fraction.len() as u8)
            }
            Err(_) => {
                return fail(
                    Code::NumericOverflow,
                    format!("{written} has more than {MAX_DECIMAL_DIGITS} digits"),
                );
            }
        };
        parsed(written, data_type)
    }

    fn interval(&mut self, interval: &ast::Interval) -> Result<Typed> {
        let value = self.expr(&interval.value)?;
        let read = |text: &str| -> Result<Typed> {
            let interval = arrow::compute::kernels::cast_utils::parse_interval_month_day_nano(text);
            let Ok(interval) = interval else {
                return fail(Code::BadDate, format!("'{text}' is not a valid INTERVAL"));
            };
            Ok(Typed::interval(lit(ScalarValue::IntervalMonthDayNano(Some(interval)))))
        };
        match (value.text_literal(), &interval.leading_field, &interval.last_field) {
            (Some(text), None, _) => read(text),
            (Some(text), Some(unit), None) => read(&format!("{text} {unit}")),
            // '1-6' YEAR TO MONTH and '2 10:30' DAY TO MINUTE, where one sign goes for every part.
            (Some(text), Some(first), Some(_)) => {
                const UNITS: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];
                let (sign, parts) =
                    text.trim().strip_prefix('-').map_or(("", text.trim()), |rest| ("-", rest));
                let units = UNITS
                    .into_iter()
                    .skip_while(|unit| *unit != first.to_string())
                    .chain(std::iter::repeat("?"));
                let parts = parts
                    .split([' ', '-', ':'])
                    .zip(units)
                    .map(|(count, unit)| format!("{sign}{count} {unit}"));
                read(&parts.collect::<Vec<_>>().join(" "))
            }
            (None, Some(unit), None) => {
                self.arithmetic(read(&format!("1 {unit}"))?, Operator::Multiply, value)
            }
            _ => self.cast_to(value, Type::Interval),
        }
    }

    pub(super) fn case(&mut self, branches: Vec<(Expr, Typed)>, otherwise: Option<Typed>) -> Result<Typed> {
        let (conditions, results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        let mut results = self.unify(results.into_iter().chain(otherwise).collect())?;
        let like = results[0].with(lit(ScalarValue::Null));
        if like.kind == Type::Unknown || conditions.is_empty() {
            return Ok(results.swap_remove(0));
        }
        let otherwise = results.split_off(conditions.len()).pop().map(|result| Box::new(result.expr));
        let branches =
            conditions.into_iter().zip(results).map(|(when, then)| (Box::new(when), Box::new(then.expr)));
        Ok(like.with(Expr::Case(Case::new(None, branches.collect(), otherwise))))
    }

    fn like(
        &mut self,
        value: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
        ignore_case: bool,
        negated: bool,
    ) -> Result<Typed> {
        let (value, pattern) = (self.expr(value)?, self.expr(pattern)?);
        let ignore_case = ignore_case || value.kind == Type::Postgres(super::PgType::Name);
        let (value, mut pattern) = (self.cast(value, DataType::Text)?, self.cast(pattern, DataType::Text)?);
        if let Some(escape) = escape {
            let escape = self.expr(escape)?;
            let Some(escape) = escape.text_literal() else {
                return unsupported("an ESCAPE that is not a string literal");
            };
            if escape.chars().count() > 1 {
                return fail(Code::BadParameter, "ESCAPE takes one character");
            }
            pattern.expr = like_pattern(pattern.expr, escape.chars().next());
        }
        let ignore_case = ignore_case || (value.ignores_case() && pattern.ignores_case());
        Ok(Typed::boolean(Expr::Like(Like::new(
            negated,
            Box::new(value.expr),
            Box::new(pattern.expr),
            None,
            ignore_case,
        ))))
    }

    fn cast_as_written(&mut self, value: Typed, to: &ast::DataType) -> Result<Typed> {
        use ast::{DataType as A, ExactNumberInfo::None as NoDigits};
        match to {
            A::Interval { fields: None, .. } => self.cast_to(value, Type::Interval),
            A::Unspecified => Ok(value),
            // NUMERIC with no digits keeps those that the value has.
            A::Numeric(NoDigits) | A::Decimal(NoDigits) if let Some((_, scale)) = value.digits() => {
                self.cast(value, decimal(MAX_DECIMAL_DIGITS, scale))
            }
            _ => self.cast(value, data_type(to)?),
        }
    }

    fn written_cast(
        &mut self,
        operand: &ast::Expr,
        to: &ast::DataType,
        format: Option<&ast::CastFormat>,
        lenient: bool,
    ) -> Result<Typed> {
        let mut value = self.expr(operand)?;
        let target = data_type(to).ok();
        if target.is_some() {
            self.describe_parameter(&value.expr, None);
        }
        // A FORMAT stays with a date until that is cast to text.
        let carried = if let ast::Expr::Cast { format, .. } = bare(operand) { format.as_ref() } else { None };
        match (value.kind, target) {
            (Type::Sql(from), Some(to))
                if to.is_text()
                    && let Some(format) = format.or(carried)
                    && !from.is_text() =>
            {
                if !is_temporal(from) {
                    return unsupported(format!("FORMAT for a {from}"));
                }
                value = self
                    .loose(dates::format(value.expr, from, &format_of(format)?)?, Type::Sql(DataType::Text));
            }
            (from, Some(to))
                if is_temporal(to)
                    && let Some(format) = format
                    && (from == Type::Unknown || from.is(DataType::is_text)) =>
            {
                let text = self.cast(value, DataType::Text)?.expr;
                return Ok(Typed::new(dates::parse(text, to, &format_of(format)?, lenient)?, to));
            }
            // TRYCAST follows the rules for storing a value, which lack these three conversions.
            (Type::Sql(DataType::Date), Some(to)) if lenient && to.is_number() => {
                value = self.cast(value, DataType::Integer)?;
            }
            (Type::Sql(from), Some(DataType::Time(_))) if lenient && super::types::is_timestamp(from) => {
                value = self.cast(value, DataType::Time(6))?;
            }
            (Type::Sql(from), Some(DataType::Date)) if lenient && from.is_integer() => {
                let number = cast::lenient(value.expr, from, DataType::Integer);
                return Ok(Typed::new(dates::from_number(number, true), DataType::Date));
            }
            (Type::Sql(from), Some(to))
                if lenient
                    && self.context.teradata
                    && let Some(exact) = super::teradata::exact_step(from, to) =>
            {
                value = Typed::new(cast::lenient(value.expr, from, exact), exact);
            }
            _ => {}
        }
        value = self.round_for(value, target)?;
        match (value.kind, target) {
            (Type::Sql(from), Some(to)) if lenient => {
                Ok(Typed { expr: cast::lenient(value.expr, from, to), kind: Type::Sql(to), ..value })
            }
            _ => self.cast_as_written(value, to),
        }
    }
}
