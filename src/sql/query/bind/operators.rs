//! Comparisons and arithmetic, and the types of their results.

use ampdb_rows::{Code, DataType, MAX_DECIMAL_DIGITS};
use arrow::datatypes::DataType as Arrow;
use datafusion::{
    common::ScalarValue,
    functions::string::expr_fn::rtrim,
    logical_expr::{Expr, Operator, binary_expr, cast, lit},
    sql::sqlparser::ast,
};

use super::{
    Binder, Type, Typed,
    exprs::bare,
    types::{decimal, is_temporal, is_timestamp},
};
use crate::query::{
    error::{Result, fail, unsupported},
    functions::{
        arithmetic::{self, Rounding},
        dates,
    },
};

/// A quotient gets this many more decimal places than its operands have, up to `MOST_QUOTIENT_SCALE`.
const EXTRA_QUOTIENT_SCALE: u8 = 10;
const MOST_QUOTIENT_SCALE: u8 = 16;
/// A product is exact up to this scale. Beyond it, it would leave too few digits before the point.
const MOST_PRODUCT_SCALE: u8 = 24;

pub(super) fn comparison_operator(written: &ast::BinaryOperator) -> Option<Operator> {
    use ast::BinaryOperator as A;
    Some(match written {
        A::Eq => Operator::Eq,
        A::NotEq => Operator::NotEq,
        A::Lt => Operator::Lt,
        A::LtEq => Operator::LtEq,
        A::Gt => Operator::Gt,
        A::GtEq => Operator::GtEq,
        A::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

pub(super) fn row_of(written: &ast::Expr) -> &[ast::Expr] {
    if let ast::Expr::Tuple(values) = bare(written) { values } else { std::slice::from_ref(written) }
}

impl Binder<'_> {
    pub(super) fn unary(&mut self, operator: &ast::UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (operator, operand) {
            (ast::UnaryOperator::Minus, ast::Expr::Value(value))
                if let ast::Value::Number(digits, _) = &value.value =>
            {
                self.number_literal(&format!("-{digits}"))
            }
            (ast::UnaryOperator::Minus, _) => {
                let value = self.expr(operand)?;
                self.negative(value)
            }
            (ast::UnaryOperator::Plus, _) => self.expr(operand),
            _ => unsupported(format!("the operator {operator}")),
        }
    }

    fn negative(&mut self, value: Typed) -> Result<Typed> {
        match value.kind {
            Type::Interval => Ok(value.with(dates::times(value.expr.clone(), lit(-1_i64)))),
            _ => self.arithmetic(Typed::new(lit(0), DataType::Integer), Operator::Minus, value),
        }
    }

    pub(super) fn binary(
        &mut self,
        left: &ast::Expr,
        operator: &ast::BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        use ast::BinaryOperator as A;
        if let Some(operator) = comparison_operator(operator) {
            return self.comparison(left, operator, right);
        }
        if let A::Overlaps = operator {
            return unsupported("OVERLAPS");
        }
        if let A::And | A::Or = operator {
            return self.chain(left, operator, right);
        }
        let (left, right) = (self.expr(left)?, self.expr(right)?);
        if let Some(value) = self.postgres_operator(&left, operator, &right)? {
            return Ok(value);
        }
        match operator {
            A::Plus => self.arithmetic(left, Operator::Plus, right),
            A::Minus => self.arithmetic(left, Operator::Minus, right),
            A::Multiply => self.arithmetic(left, Operator::Multiply, right),
            A::Divide => self.arithmetic(left, Operator::Divide, right),
            A::Modulo => self.arithmetic(left, Operator::Modulo, right),
            A::PGExp => self.call("power", vec![left, right]),
            A::BitwiseAnd => self.bitwise(left, Operator::BitwiseAnd, right),
            A::BitwiseOr => self.bitwise(left, Operator::BitwiseOr, right),

            A::PGBitwiseXor => self.bitwise(left, Operator::BitwiseXor, right),
            A::StringConcat if left.kind.is(DataType::is_binary) && right.kind.is(DataType::is_binary) => {
                let joined = binary_expr(left.expr, Operator::StringConcat, right.expr);
                Ok(Typed::new(joined, DataType::Varbyte(ampdb_rows::MAX_VALUE_BYTES)))
            }
            A::StringConcat => self.of_text(left, Operator::StringConcat, right, DataType::Text),
            A::PGRegexMatch => self.of_text(left, Operator::RegexMatch, right, DataType::Boolean),
            A::PGRegexIMatch => self.of_text(left, Operator::RegexIMatch, right, DataType::Boolean),
            A::PGRegexNotMatch => self.of_text(left, Operator::RegexNotMatch, right, DataType::Boolean),
            A::PGRegexNotIMatch => self.of_text(left, Operator::RegexNotIMatch, right, DataType::Boolean),
            _ => unsupported(format!("the operator {operator}")),
        }
    }

    pub(super) fn of_text(
        &mut self,
        left: Typed,
        operator: Operator,
        right: Typed,
        result: DataType,
    ) -> Result<Typed> {
        let (left, right) = (self.cast(left, DataType::Text)?, self.cast(right, DataType::Text)?);
        let case_specific = left.case_specific || right.case_specific;
        Ok(Typed {
            expr: binary_expr(left.expr, operator, right.expr),
            kind: Type::Sql(result),
            case_specific,
        })
    }

    pub(super) fn bitwise(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
        let [left, right] = pair(self.unify(vec![left, right])?);
        match left.kind.is(DataType::is_integer) {
            true => Ok(left.with(binary_expr(left.expr.clone(), operator, right.expr))),
            false => fail(Code::TypeMismatch, format!("{operator} takes integers, not {}", left.kind)),
        }
    }

    /// Compares two values, or two rows from left to right.
    pub(super) fn comparison(
        &mut self,
        left: &ast::Expr,
        operator: Operator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        let left = self.exprs(row_of(left))?;
        self.compare_rows(left, operator, right)
    }

    /// Whether the comparison holds with any item of a list.
    pub(super) fn any_listed(
        &mut self,
        left: &ast::Expr,
        operator: Operator,
        list: &[ast::Expr],
    ) -> Result<Expr> {
        let (left, mut tests) = (self.exprs(row_of(left))?, Vec::new());
        for right in list {
            let again = left.iter().map(|value| self.repeat(value)).collect::<Result<_>>()?;
            tests.push(self.compare_rows(again, operator, right)?.expr);
        }
        Ok(super::logic::connect(Operator::Or, tests))
    }

    fn compare_rows(&mut self, left: Vec<Typed>, operator: Operator, right: &ast::Expr) -> Result<Typed> {
        let right = self.exprs(row_of(right))?;
        if left.len() != right.len() || left.is_empty() {
            return fail(
                Code::TypeMismatch,
                format!("cannot compare {} values with {}", left.len(), right.len()),
            );
        }
        let mut pairs = left.into_iter().zip(right).rev();
        let (left, right) = pairs.next().expect("rows are not empty");
        let mut rest = self.compare(left, operator, right)?;
        for (mut left, mut right) in pairs {
            if matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) {
                (left, right) = (self.repeat(&left)?, self.repeat(&right)?);
            }
            let [left, right] = pair(self.comparable(vec![left, right])?);
            let test = |operator| binary_expr(left.clone(), operator, right.clone());
            rest = match operator {
                Operator::Eq | Operator::IsNotDistinctFrom => test(operator).and(rest),
                Operator::Lt | Operator::LtEq => test(Operator::Lt).or(test(Operator::Eq).and(rest)),
                Operator::Gt | Operator::GtEq => test(Operator::Gt).or(test(Operator::Eq).and(rest)),
                _ => test(operator).or(rest),
            };
        }
        Ok(Typed::boolean(rest))
    }

    pub(super) fn compare(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Expr> {
        let [left, right] = pair(self.comparable(vec![left, right])?);
        Ok(binary_expr(left, operator, right))
    }

    /// The forms in which values are compared with each other. Beside a CHAR, trailing blanks do not count.
    pub(super) fn comparable(&mut self, mut values: Vec<Typed>) -> Result<Vec<Expr>> {
        if self.context.teradata && values.iter().any(|value| value.kind.is(DataType::is_integer)) {
            for date in values.iter_mut().filter(|value| value.kind == Type::Sql(DataType::Date)) {
                *date = self.cast(date.clone(), DataType::Integer)?;
            }
        }
        let is_char = |value: &Typed| matches!(value.kind, Type::Sql(DataType::Char(_)));
        if values.iter().any(is_char) {
            for value in values.iter_mut().filter(|value| !is_char(value)) {
                if value.kind == Type::Unknown || value.kind.is(DataType::is_text) {
                    *value = self.cast(value.clone(), DataType::Text)?;
                    value.expr = cast(rtrim(vec![value.expr.clone()]), Arrow::Utf8);
                }
            }
        }
        Ok(self.unify(values)?.iter().map(Typed::key).collect())
    }

    pub(super) fn arithmetic(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
        let vague = |value: &Typed| value.kind == Type::Unknown || value.kind.is(DataType::is_text);
        let meets = |other: &Typed, value: &Typed| match other.kind {
            Type::Sql(DataType::Date) if operator == Operator::Plus || value.text_literal().is_none() => {
                Type::Sql(DataType::Integer)
            }
            Type::Sql(other) if is_temporal(other) && operator == Operator::Plus => Type::Interval,
            Type::Interval if operator == Operator::Multiply => Type::Sql(DataType::BigInt),
            Type::Unknown => Type::Sql(DataType::Integer),
            _ if vague(other) => Type::Sql(DataType::Float),
            other => other,
        };
        let (for_left, for_right) = (meets(&right, &left), meets(&left, &right));
        let left = if vague(&left) { self.read_as(left, for_left)? } else { left };
        let right = if vague(&right) { self.read_as(right, for_right)? } else { right };
        if !(left.kind.is(DataType::is_number) && right.kind.is(DataType::is_number)) {
            return self.date_arithmetic(left, operator, right);
        }
        let rounding = if self.context.teradata { Rounding::TiesToEven } else { Rounding::TiesAway };
        let integers = left.kind.is(DataType::is_integer) && right.kind.is(DataType::is_integer);
        let (result, operands) = match left.digits().zip(right.digits()) {
            Some((a, b)) if !integers => {
                (self.decimal_result(a, operator, b), [a, b].map(|(whole, scale)| decimal(whole, scale)))
            }
            _ => {
                let result = match [left.kind.settled(), right.kind.settled()] {
                    [DataType::Real, DataType::Real] => DataType::Real,
                    _ if !integers => DataType::Float,
                    both if both.contains(&DataType::BigInt) => DataType::BigInt,
                    _ => DataType::Integer,
                };
                (result, [result; 2])
            }
        };
        let (left, right) = (self.cast(left, operands[0])?, self.cast(right, operands[1])?);
        Ok(Typed::new(arithmetic::call(operator, left.expr, right.expr, result, rounding), result))
    }

    /// Each operand is given by its digits before and after the point.
    fn decimal_result(&self, left: (u8, u8), operator: Operator, right: (u8, u8)) -> DataType {
        let (whole, scale) = (left.0.max(right.0), left.1.max(right.1));
        match operator {
            Operator::Multiply => {
                decimal(left.0 + right.0, (left.1 + right.1).min(MOST_PRODUCT_SCALE).max(scale))
            }
            Operator::Divide if self.context.teradata => decimal(MAX_DECIMAL_DIGITS, scale),
            Operator::Divide => decimal(
                MAX_DECIMAL_DIGITS,
                (scale + EXTRA_QUOTIENT_SCALE).min(MOST_QUOTIENT_SCALE).max(scale),
            ),
            Operator::Modulo => decimal(whole, scale),
            _ => decimal(whole + 1, scale),
        }
    }

    fn date_arithmetic(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
        use DataType::Date;
        use Operator::{Minus, Multiply, Plus};
        use Type::{Interval, Sql};
        match (left.kind, operator, right.kind) {
            (Sql(Date), Minus, Sql(Date)) => {
                let [left, right] =
                    [left, right].map(|date| Typed::new(cast(date.expr, Arrow::Int32), DataType::Integer));
                self.arithmetic(left, Minus, right)
            }
            (Sql(Date), Plus, Sql(days)) if days.is_integer() => {
                Ok(Typed::new(dates::add_days(left.expr, right.expr), Date))
            }
            (Sql(Date), Plus, Sql(DataType::Time(_))) => {
                let time = on_first_day(right.expr);
                let midnight = lit(ScalarValue::TimestampMicrosecond(Some(0), None));
                self.date_arithmetic(left, Plus, Typed::interval(dates::difference(time, midnight)))
            }
            (Sql(moment), Plus, Interval) if is_temporal(moment) => {
                let result = if moment == Date && !whole_days(&right.expr) {
                    DataType::Timestamp(6)
                } else {
                    super::types::roomy(moment)
                };
                Ok(Typed::new(dates::add_interval(self.cast(left, result)?.expr, right.expr, result), result))
            }
            (Sql(a), Minus, Sql(b))
                if [a, b].iter().all(|&moment| moment == Date || is_timestamp(moment)) =>
            {
                let [left, right] = pair(self.unify(vec![left, right])?);
                Ok(Typed::interval(dates::difference(left.expr, right.expr)))
            }
            (Sql(DataType::Time(_)), Minus, Sql(DataType::Time(_))) => {
                Ok(Typed::interval(dates::difference(on_first_day(left.expr), on_first_day(right.expr))))
            }
            (Sql(Date), Multiply | Operator::Divide | Operator::Modulo, Sql(by))
                if self.context.teradata && by.is_number() =>
            {
                let number = self.cast(left, DataType::Integer)?;
                self.arithmetic(number, operator, right)
            }
            (Interval, Plus | Minus, Interval) => {
                Ok(Typed::interval(binary_expr(left.expr, operator, right.expr)))
            }
            (Interval, Multiply, Sql(factor)) if factor.is_integer() => {
                Ok(Typed::interval(dates::times(left.expr, self.cast(right, DataType::BigInt)?.expr)))
            }
            (Sql(moment), Minus, by)
                if is_temporal(moment)
                    && (by == Interval || (moment == Date && by.is(DataType::is_integer))) =>
            {
                let back = self.negative(right)?;
                self.date_arithmetic(left, Plus, back)
            }
            (by, Plus, Sql(moment))
                if is_temporal(moment)
                    && (by == Interval || (moment == Date && by.is(DataType::is_integer))) =>
            {
                self.date_arithmetic(right, Plus, left)
            }
            (Sql(factor), Multiply, Interval) if factor.is_integer() => {
                self.date_arithmetic(right, Multiply, left)
            }
            (left, _, right) => {
                fail(Code::TypeMismatch, format!("there is no operator {left} {operator} {right}"))
            }
        }
    }
}

/// A time as a timestamp on 1970-01-01.
fn on_first_day(time: Expr) -> Expr {
    cast(cast(time, Arrow::Int64), DataType::Timestamp(6).arrow())
}

/// Whether an interval is a multiple of a literal that has no hours, minutes or seconds.
fn whole_days(interval: &Expr) -> bool {
    match interval {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => interval.nanoseconds == 0,
        _ => crate::query::functions::Native::arguments_of(dates::TIMES, interval)
            .is_some_and(|factors| whole_days(&factors[0])),
    }
}

pub(super) fn pair<T>(two: Vec<T>) -> [T; 2] {
    two.try_into().unwrap_or_else(|_| unreachable!("two values went in"))
}
