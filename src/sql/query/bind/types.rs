//! The types of expressions, and the casts between them.

use std::fmt;

use ampdb_rows::{Code, DataType, MAX_DECIMAL_DIGITS, MAX_VALUE_BYTES};
use arrow::datatypes::DataType as Arrow;
use datafusion::{
    common::{Column, ScalarValue},
    logical_expr::{Expr, cast},
    sql::sqlparser::ast,
};

use super::{
    Binder,
    postgres::{PgType, array_key, make_plain},
};
use crate::query::{
    error::{Result, fail, unsupported},
    functions::{cast as casts, dates, text},
    logical::{null, placeholder},
};

/// A parameter that meets a decimal gets at least this scale, so that its own digits are kept.
const PARAMETER_SCALE: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// A bare NULL, or a parameter whose type has yet to be inferred.
    Unknown,
    Sql(DataType),
    /// No column can hold an interval. In a result it is text.
    Interval,
    Postgres(PgType),
}

#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub kind: Type,
    pub case_specific: bool,
}

impl Type {
    pub fn arrow(self) -> Arrow {
        match self {
            Self::Unknown => Arrow::Null,
            Self::Sql(data_type) => data_type.arrow(),
            Self::Interval => dates::INTERVAL,
            Self::Postgres(kind) => kind.held_as().arrow(),
        }
    }

    pub fn is(self, test: impl Fn(DataType) -> bool) -> bool {
        matches!(self, Self::Sql(_) | Self::Postgres(PgType::Name) if test(self.settled()))
    }

    /// The type that it has in a result.
    pub fn settled(self) -> DataType {
        if let Self::Sql(data_type) = self { data_type } else { DataType::Text }
    }

    /// The type of its values while the query runs.
    pub fn held_as(self) -> DataType {
        if let Self::Postgres(kind) = self { kind.held_as() } else { self.settled() }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("NULL"),
            Self::Sql(data_type) => data_type.fmt(f),
            Self::Interval => f.write_str("INTERVAL"),
            Self::Postgres(kind) => f.write_str(&kind.name()),
        }
    }
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, kind: Type::Sql(data_type), case_specific: true }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn interval(expr: Expr) -> Self {
        Self { expr, kind: Type::Interval, case_specific: true }
    }

    /// Another expression of the same type.
    pub fn with(&self, expr: Expr) -> Self {
        Self { expr, kind: self.kind, case_specific: self.case_specific }
    }

    pub fn as_column(&self, name: &Column) -> Self {
        self.with(Expr::Column(name.clone()))
    }

    pub fn text_literal(&self) -> Option<&str> {
        if let Expr::Literal(ScalarValue::Utf8(text), _) = &self.expr { text.as_deref() } else { None }
    }

    pub fn ignores_case(&self) -> bool {
        !self.case_specific && self.kind.is(DataType::is_text)
    }

    /// The form in which the value is compared, sorted and grouped.
    pub fn key(&self) -> Expr {
        match self.kind {
            _ if self.ignores_case() => text::fold(self.expr.clone()),
            Type::Interval => dates::length(self.expr.clone()),
            Type::Unknown => Expr::Literal(ScalarValue::Boolean(None), None),
            Type::Postgres(PgType::Array(element)) => array_key(self.expr.clone(), element),
            Type::Sql(_) | Type::Postgres(_) => self.expr.clone(),
        }
    }

    /// The digits before and after the point. A literal has only as many as it needs.
    pub fn digits(&self) -> Option<(u8, u8)> {
        match &self.expr {
            Expr::Literal(ScalarValue::Int32(Some(number)), _) => {
                Some((number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1, 0))
            }
            _ => digits(self.kind.settled()),
        }
    }
}

fn digits(data_type: DataType) -> Option<(u8, u8)> {
    Some(match data_type {
        DataType::ByteInt => (3, 0),
        DataType::SmallInt => (5, 0),
        DataType::Integer => (10, 0),
        DataType::BigInt => (19, 0),
        DataType::Decimal { precision, scale } => (precision - scale, scale),
        _ => return None,
    })
}

pub fn decimal(whole: u8, scale: u8) -> DataType {
    DataType::Decimal { precision: (whole + scale).clamp(1, MAX_DECIMAL_DIGITS), scale }
}

pub fn is_timestamp(data_type: DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_) | DataType::TimestampTz(_))
}

pub fn is_temporal(data_type: DataType) -> bool {
    is_timestamp(data_type) || matches!(data_type, DataType::Date | DataType::Time(_))
}

/// The type that holds the values of both.
fn wider(a: DataType, b: DataType) -> Option<DataType> {
    use DataType as T;
    Some(match (a, b) {
        _ if a == b => a,
        (T::Char(m), T::Char(n)) => T::Char(m.max(n)),
        (T::Char(m) | T::Varchar(m), T::Char(n) | T::Varchar(n)) => T::Varchar(m.max(n)),
        (T::Byte(m) | T::Varbyte(m), T::Byte(n) | T::Varbyte(n)) => T::Varbyte(m.max(n)),
        (T::Time(m), T::Time(n)) => T::Time(m.max(n)),
        (T::Timestamp(m), T::Timestamp(n)) => T::Timestamp(m.max(n)),
        (T::Date, other) | (other, T::Date) if is_timestamp(other) => other,
        _ if is_timestamp(a) && is_timestamp(b) => T::TimestampTz(6),
        _ if a.is_text() && b.is_text() => T::Text,
        _ if a.is_integer() && b.is_integer() => std::cmp::max_by_key(a, b, |&data_type| digits(data_type)),
        _ if a.is_number() && b.is_number() => match digits(a).zip(digits(b)) {
            Some((a, b)) => decimal(a.0.max(b.0), a.1.max(b.1)),
            None => T::Float,
        },
        _ => return None,
    })
}

/// What text or a parameter is read as, when it meets a value of this type.
pub fn roomy(data_type: DataType) -> DataType {
    match data_type {
        DataType::Decimal { scale, .. } => decimal(MAX_DECIMAL_DIGITS, scale.max(PARAMETER_SCALE)),
        DataType::Char(_) | DataType::Varchar(_) => DataType::Text,
        DataType::Byte(_) | DataType::Varbyte(_) => DataType::Varbyte(MAX_VALUE_BYTES),
        DataType::Time(_) => DataType::Time(6),
        DataType::Timestamp(_) => DataType::Timestamp(6),
        DataType::TimestampTz(_) => DataType::TimestampTz(6),
        other => other,
    }
}

impl Binder<'_> {
    /// Text that is not a column's: CASESPECIFIC or not, as the mode says.
    pub(super) fn loose(&self, expr: Expr, kind: Type) -> Typed {
        Typed { expr, kind, case_specific: !self.context.teradata }
    }

    /// Casts values to one type. They ignore case only if all of them do.
    pub(super) fn unify(&mut self, mut values: Vec<Typed>) -> Result<Vec<Typed>> {
        make_plain(&mut values);
        let is_text = |value: &Typed| value.kind.is(DataType::is_text);
        let known = values.iter().filter(|value| value.kind != Type::Unknown);
        let lead = known.min_by_key(|value| is_text(value)).map(|value| value.kind);
        let has_parameter = values.iter().any(|value| matches!(value.expr, Expr::Placeholder(_)));
        let Some(lead) = lead.or(has_parameter.then_some(Type::Sql(DataType::Text))) else {
            return Ok(values);
        };
        let has_decimal =
            values.iter().any(|value| value.kind.is(|kind| matches!(kind, DataType::Decimal { .. })));
        let mut common = None;
        for value in &mut values {
            let untyped = value.kind == Type::Unknown && matches!(value.expr, Expr::Placeholder(_));
            if untyped || (is_text(value) && !lead.is(DataType::is_text)) {
                *value = self.read_as(value.clone(), lead)?;
            }
            let kind = match (value.kind, value.digits()) {
                (Type::Unknown, _) => continue,
                (_, Some((whole, scale))) if has_decimal => Type::Sql(decimal(whole, scale)),
                (kind, _) => kind,
            };
            common = Some(match (common.unwrap_or(kind), kind) {
                (a, b) if a == b => a,
                (Type::Sql(a), Type::Sql(b)) if let Some(both) = wider(a, b) => Type::Sql(both),
                (a, b) => {
                    return fail(Code::TypeMismatch, format!("the types {a} and {b} do not go together"));
                }
            });
        }
        let common = common.unwrap_or(lead);
        let case_specific = values.iter().any(|value| is_text(value) && value.case_specific);
        let convert = |value: Typed| {
            let same = value.kind.arrow() == common.arrow();
            let expr = if same { value.expr } else { self.cast_to(value, common)?.expr };
            Ok(Typed { expr, kind: common, case_specific })
        };
        values.into_iter().map(convert).collect()
    }

    /// Gives text or a parameter the kind of type that it meets.
    pub(super) fn read_as(&mut self, value: Typed, other: Type) -> Result<Typed> {
        match (other, value.text_literal()) {
            (Type::Sql(other), Some(text))
                if other.is_number()
                    && let Ok(number) = self.number_literal(text.trim()) =>
            {
                Ok(number)
            }
            (Type::Sql(other), _) => self.cast(value, roomy(other)),
            _ => self.cast_to(value, other),
        }
    }

    pub(super) fn cast_to(&mut self, value: Typed, to: Type) -> Result<Typed> {
        match to {
            _ if value.kind == to => Ok(value),
            Type::Sql(to) => self.cast(value, to),
            Type::Postgres(_) => self.convert(value, to),
            Type::Interval if value.kind == Type::Unknown || value.kind.is(DataType::is_text) => {
                Ok(Typed::interval(cast(self.cast(value, DataType::Text)?.expr, dates::INTERVAL)))
            }
            _ => fail(Code::TypeMismatch, format!("cannot convert {} to {to}", value.kind)),
        }
    }

    pub fn cast(&mut self, value: Typed, to: DataType) -> Result<Typed> {
        use DataType as T;
        let from = match value.kind {
            Type::Sql(from) => from,
            Type::Unknown => return self.cast_unknown(value, to),
            Type::Postgres(from) => return self.cast_from(value, from, to),
            Type::Interval if to.is_text() => {
                let text = self.loose(dates::interval_text(value.expr), Type::Sql(T::Text));
                return self.cast(text, to);
            }
            Type::Interval => return fail(Code::TypeMismatch, format!("cannot convert INTERVAL to {to}")),
        };
        let widens = match (value.digits(), digits(to)) {
            (Some(_), Some(_)) if to.is_integer() => from.is_integer() && digits(from) <= digits(to),
            (Some(from), Some(to)) => from.0 <= to.0 && from.1 <= to.1,
            _ => from.is_number() && to == T::Float,
        };
        let exact = |data_type: T| data_type.scale().is_some() || data_type == T::Boolean;
        let case_specific = if from.is_text() { value.case_specific } else { !self.context.teradata };
        let expr = match (from, to) {
            _ if from == to || (from.is_text() && to == T::Text) => value.expr,
            _ if widens => cast(value.expr, to.arrow()),
            (T::Date, _) if to.is_number() => {
                return self.cast(Typed::new(dates::to_number(value.expr), T::Integer), to);
            }
            (_, T::Date) if from.is_integer() => {
                dates::from_number(self.cast(value, T::Integer)?.expr, false)
            }
            (_, T::Time(_)) if is_timestamp(from) => casts::checked(dates::time_of_day(value.expr), to),
            _ if from.is_text()
                || to.is_text()
                || wider(from, to).is_some()
                || (exact(from) && exact(to)) =>
            {
                casts::checked(value.expr, to)
            }
            _ => return fail(Code::TypeMismatch, format!("cannot convert {from} to {to}")),
        };
        Ok(Typed { expr, kind: Type::Sql(to), case_specific })
    }

    fn cast_unknown(&mut self, value: Typed, to: DataType) -> Result<Typed> {
        let Expr::Placeholder(parameter) = value.expr else {
            return Ok(self.loose(null(&to.arrow())?, Type::Sql(to)));
        };
        let position = super::exprs::parameter_position(&parameter.id)?;
        // Whether a value is too long or too large is for the cast to say, where it is used.
        let inferred = *self.params[position].get_or_insert(if to.is_text() { DataType::Text } else { to });
        let parameter = self.loose(placeholder(parameter.id, inferred.arrow()), Type::Sql(inferred));
        self.cast(parameter, to)
    }

    /// For a place that needs some type and prefers none.
    pub fn settle(&mut self, value: Typed) -> Result<Typed> {
        if value.kind == Type::Unknown { self.cast(value, DataType::Text) } else { Ok(value) }
    }
}

/// The type that a column definition or a cast names.
pub fn data_type(written: &ast::DataType) -> ampdb_rows::Result<DataType> {
    Ok(named_type(written)?)
}

fn named_type(written: &ast::DataType) -> Result<DataType> {
    use ast::{DataType as A, ExactNumberInfo as Digits, TimezoneInfo as Zone};
    let within = |given: u64, least: u64, most: u64| match (least..=most).contains(&given) {
        true => Ok(given as u32),
        false => fail(
            Code::BadDefinition,
            format!("in the type {written}, {given} must be from {least} to {most}"),
        ),
    };
    let length = |given: u64| within(given, 1, MAX_VALUE_BYTES.into());
    let fraction = |given: &Option<u64>| within(given.unwrap_or(6), 0, 6).map(|digits| digits as u8);
    Ok(match written {
        A::Bool | A::Boolean => DataType::Boolean,
        A::TinyInt(_) => DataType::ByteInt,
        A::SmallInt(_) | A::Int2(_) => DataType::SmallInt,
        A::Int(_) | A::Integer(_) | A::Int4(_) => DataType::Integer,
        A::BigInt(_) | A::Int8(_) => DataType::BigInt,
        A::Real | A::Float4 => DataType::Real,
        A::Float(_) | A::Float8 | A::Double(_) | A::DoublePrecision => DataType::Float,
        A::Numeric(digits) | A::Decimal(digits) | A::Dec(digits) => {
            let (precision, scale) = match *digits {
                Digits::None => (MAX_DECIMAL_DIGITS.into(), PARAMETER_SCALE.into()),
                Digits::Precision(precision) => (precision, 0),
                Digits::PrecisionAndScale(precision, scale) => (precision, scale as u64),
            };
            let scale = within(scale, 0, precision)? as u8;
            DataType::Decimal { precision: within(precision, 1, MAX_DECIMAL_DIGITS.into())? as u8, scale }
        }
        A::Char(None) | A::Character(None) => DataType::Char(1),
        A::Char(Some(given)) | A::Character(Some(given)) => match given {
            ast::CharacterLength::IntegerLength { length: given, .. } => DataType::Char(length(*given)?),
            ast::CharacterLength::Max => return unsupported(written),
        },
        A::Varchar(given) | A::CharVarying(given) | A::CharacterVarying(given) | A::Nvarchar(given) => {
            match given {
                Some(ast::CharacterLength::IntegerLength { length: given, .. }) => {
                    DataType::Varchar(length(*given)?)
                }
                _ => DataType::Text,
            }
        }
        A::Text | A::String(None) | A::Clob(_) | A::CharLargeObject(_) | A::CharacterLargeObject(_) => {
            DataType::Text
        }
        A::Binary(given) => DataType::Byte(length(given.unwrap_or(1))?),
        A::Varbinary(Some(ast::BinaryLength::IntegerLength { length: given })) => {
            DataType::Varbyte(length(*given)?)
        }
        A::Bytea | A::Blob(_) | A::Varbinary(_) => DataType::Varbyte(MAX_VALUE_BYTES),
        A::Date => DataType::Date,
        A::Time(digits, Zone::None | Zone::WithoutTimeZone) => DataType::Time(fraction(digits)?),
        A::Timestamp(digits, Zone::None | Zone::WithoutTimeZone) => DataType::Timestamp(fraction(digits)?),
        A::Timestamp(digits, _) => DataType::TimestampTz(fraction(digits)?),
        A::Custom(name, modifiers) => {
            let numbers: Vec<u64> =
                modifiers.iter().map(|modifier| modifier.parse().unwrap_or(u64::MAX)).collect();
            match (name.to_string().to_lowercase().trim_start_matches("pg_catalog."), numbers.as_slice()) {
                ("byteint", []) => DataType::ByteInt,
                ("byte", []) => DataType::Byte(1),
                ("byte", &[given]) => DataType::Byte(length(given)?),
                ("varbyte", &[given]) => DataType::Varbyte(length(given)?),
                ("number", []) => named_type(&A::Numeric(Digits::None))?,
                ("number", &[precision]) => named_type(&A::Numeric(Digits::Precision(precision)))?,
                ("number", &[precision, scale]) => {
                    named_type(&A::Numeric(Digits::PrecisionAndScale(precision, scale as i64)))?
                }
                ("text" | "name" | "bpchar", []) => DataType::Text,
                _ => return unsupported(format!("the type {written}")),
            }
        }
        _ => return unsupported(format!("the type {written}")),
    })
}
