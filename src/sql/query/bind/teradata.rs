//! Teradata's functions that are written in terms of others, and its rules for casts.

use ampdb_rows::{DataType, MAX_DECIMAL_DIGITS};
use datafusion::logical_expr::{Operator, SortExpr, lit};

use super::{
    Binder, Type, Typed,
    calls::{integer, misuse},
    types::{decimal, is_timestamp},
};
use crate::query::{
    error::{Result, unsupported},
    functions::{
        arithmetic::{self, Rounding},
        dates, text,
    },
};

/// The functions that order rows by their last arguments, and how many arguments come before those.
pub(super) fn ordering_function(name: &str) -> Option<usize> {
    match name {
        "rank" => Some(0),
        "csum" => Some(1),
        "msum" | "mavg" | "mdiff" => Some(2),
        _ => None,
    }
}

/// The decimal with the most places through which text or a float goes to an exact type, to be rounded from there.
pub(super) fn exact_step(from: DataType, to: DataType) -> Option<DataType> {
    let whole = match to {
        DataType::Decimal { precision, scale } if from.is_text() || from.is_float() => precision - scale,
        _ if from.is_text() && to.is_integer() => 19,
        _ => return None,
    };
    Some(decimal(whole, MAX_DECIMAL_DIGITS - whole))
}

impl Binder<'_> {
    pub(super) fn teradata_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let is_date = |value: &Typed| value.kind.is(|kind| kind == DataType::Date || is_timestamp(kind));
        let part = match name {
            "day" | "td_day_of_month" => Some("day"),
            "month" | "td_month_of_year" => Some("month"),
            "year" => Some("year"),
            "td_day_of_year" => Some("doy"),
            "td_quarter_of_year" => Some("quarter"),
            "td_day_of_week" => Some("dow"),
            _ => None,
        };
        let value = match (name, arguments) {
            (_, [date]) if let Some(part) = part => {
                let number = self.call("date_part", vec![self.text_literal(part), date.clone()])?;
                // Sunday is 1.
                if part == "dow" { self.arithmetic(number, Operator::Plus, integer(1))? } else { number }
            }
            ("trunc", [date, unit @ ..]) if is_date(date) && unit.len() < 2 => {
                let unit = match unit
                    .first()
                    .map(|unit| unit.text_literal().unwrap_or("").to_uppercase())
                    .as_deref()
                {
                    None | Some("DD" | "DDD" | "J") => "day",
                    Some("IW") => "week",
                    Some("MM" | "MON" | "MONTH" | "RM") => "month",
                    Some("Q") => "quarter",
                    Some("Y" | "YY" | "YYY" | "YYYY" | "YEAR") => "year",
                    Some(other) => return unsupported(format!("the unit '{other}' of TRUNC")),
                };
                let day = self.cast(date.clone(), DataType::Date)?;
                self.call("date_trunc", vec![self.text_literal(unit), day])?
            }
            ("months_between", [later, earlier]) => {
                let mut moment =
                    |of: &Typed| self.cast(of.clone(), DataType::Timestamp(6)).map(|value| value.expr);
                Typed::new(dates::months_between(moment(later)?, moment(earlier)?), DataType::Float)
            }
            ("to_number", [digits]) => self.cast(digits.clone(), decimal(MAX_DECIMAL_DIGITS, 10))?,
            ("instr", [whole, piece, rest @ ..]) if rest.len() <= 2 => {
                let mut all = Vec::new();
                for text in [whole, piece] {
                    all.push(self.cast(text.clone(), DataType::Text)?.expr);
                }
                for number in rest.iter().cloned().chain([integer(1), integer(1)]).take(2) {
                    all.push(self.cast(number, DataType::BigInt)?.expr);
                }
                Typed::new(text::occurrence(all), DataType::Integer)
            }
            ("regexp_similar", [whole, pattern, flags @ ..]) if flags.len() < 2 => {
                let arguments = [&[whole.clone(), self.wrap("^(?:", pattern, ")$")?], flags].concat();
                let matches = self.call("regexp_like", arguments)?;
                self.cast(matches, DataType::Integer)?
            }
            ("regexp_substr", [whole, pattern, rest @ ..]) if rest.len() <= 3 => {
                let given = |at: usize, or: Typed| rest.get(at).cloned().unwrap_or(or);
                let all = [
                    (whole.clone(), DataType::Text),
                    (pattern.clone(), DataType::Text),
                    (given(0, integer(1)), DataType::BigInt),
                    (given(1, integer(1)), DataType::BigInt),
                    (given(2, self.text_literal("")), DataType::Text),
                ];
                let all = all.into_iter().map(|(value, to)| Ok(self.cast(value, to)?.expr));
                let found = text::matching(all.collect::<Result<_>>()?);
                Typed { case_specific: whole.case_specific, ..Typed::new(found, DataType::Text) }
            }
            // Teradata replaces every match unless it is told which, and takes a position before the flags.
            ("regexp_replace", [whole, pattern, rest @ ..])
                if rest.get(1).map_or(self.context.teradata, |start| start.kind.is(DataType::is_integer)) =>
            {
                let number = |at: usize, or| rest.get(at).map_or(lit(or), |given| given.expr.clone());
                let flags = rest.get(3).map_or(Some(""), Typed::text_literal).filter(|_| rest.len() <= 4);
                let Some(flags) =
                    flags.filter(|_| number(1, 1) == lit(1) && [lit(0), lit(1)].contains(&number(2, 0)))
                else {
                    return unsupported(
                        "REGEXP_REPLACE of other than the first or every match from position 1",
                    );
                };
                let flags =
                    flags.replace('c', "").replace('n', "s") + if number(2, 0) == lit(0) { "g" } else { "" };
                let with = rest.first().cloned().unwrap_or(self.text_literal(""));
                let flags = (!flags.is_empty()).then(|| self.text_literal(&flags));
                self.library_call(
                    name,
                    [whole.clone(), pattern.clone(), with].into_iter().chain(flags).collect(),
                )?
            }
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn wrap(&mut self, before: &str, pattern: &Typed, after: &str) -> Result<Typed> {
        let opened =
            self.of_text(self.text_literal(before), Operator::StringConcat, pattern.clone(), DataType::Text)?;
        self.of_text(opened, Operator::StringConcat, self.text_literal(after), DataType::Text)
    }

    /// CSUM and its kin, which have no OVER. The parser has set their `keys` apart.
    pub(super) fn ordering_call(
        &mut self,
        name: &str,
        mut arguments: Vec<Typed>,
        keys: Vec<SortExpr>,
    ) -> Result<Typed> {
        let plain = ordering_function(name).expect("the caller asked");
        if arguments.len() != plain || keys.is_empty() {
            return misuse(name, &arguments);
        }
        let mut window = self.running_window(keys);
        match name {
            "rank" => self.window_function(name, arguments, window),
            "csum" if arguments[0].expr == lit(1) => self.window_function("row_number", Vec::new(), window),
            "csum" => self.window_aggregate("sum", arguments, window),
            "mdiff" => {
                let value = self.repeat(&arguments[0])?;
                let before = self.window_function("lag", arguments, window)?;
                self.arithmetic(value, Operator::Minus, before)
            }
            _ => {
                window.window_frame = self.last_rows(arguments.remove(1))?;
                self.window_aggregate(&name[1..], arguments, window)
            }
        }
    }

    /// In teradata mode, drops the digits that a cast to `to` or a column of that type would round as the standard
    /// does: for an integer Teradata cuts them off, and for a decimal it rounds ties to even.
    pub fn round_for(&mut self, value: Typed, to: Option<DataType>) -> Result<Typed> {
        let Some(to) = to.filter(|_| self.context.teradata) else { return Ok(value) };
        match (value.kind, to.scale()) {
            (Type::Sql(from), _) if from.is_float() && to.is_integer() => self.call("trunc", vec![value]),
            (Type::Sql(from), _) if let Some(exact) = exact_step(from, to) => {
                let value = self.cast(value, exact)?;
                self.round_for(value, Some(to))
            }
            (Type::Sql(DataType::Decimal { precision, scale }), Some(kept)) if kept < scale => {
                let (one, result) =
                    (self.cast(integer(1), decimal(1, 0))?, decimal(precision - scale + 1, kept));
                let rounding = if to.is_integer() { Rounding::TowardZero } else { Rounding::TiesToEven };
                Ok(Typed::new(
                    arithmetic::call(Operator::Multiply, value.expr, one.expr, result, rounding),
                    result,
                ))
            }
            _ => Ok(value),
        }
    }
}
