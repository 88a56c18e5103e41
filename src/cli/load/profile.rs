//! What a column's values show: how its numbers and dates are spelt, and which type holds them all.

use ampdb_rows::{DataType, MAX_DECIMAL_DIGITS, Rounding, Value, text};

use super::records::Quoting;
use super::spelling::{self, DATE_ORDERS, MARKS};

/// The digits that a FLOAT always keeps.
const FLOAT_DIGITS: usize = 15;
/// Looked at even after one that is text, to learn whether it is the odd one out.
const LEAST_VALUES: u64 = 50;

/// How many values can be read in only the first of two ways, or only the second.
#[derive(Default, Clone)]
pub struct Votes {
    pub only: [u64; 2],
    /// A value that both ways read, with different results.
    pub ambiguous: Option<String>,
}

impl Votes {
    fn count(&mut self, text: &str, valid: [bool; 2], read: &[Vec<u8>; 2]) {
        match valid {
            [true, false] => self.only[0] += 1,
            [false, true] => self.only[1] += 1,
            [true, true] if read[0] != read[1] => _ = self.ambiguous.get_or_insert_with(|| text.to_owned()),
            _ => {}
        }
    }

    /// The way that most of the telling values need.
    pub fn winner(&self) -> Option<usize> {
        (self.only != [0, 0]).then_some(usize::from(self.only[1] > self.only[0]))
    }

    pub fn merge(&mut self, other: &Votes) {
        self.only = [self.only[0] + other.only[0], self.only[1] + other.only[1]];
        self.ambiguous = self.ambiguous.take().or(other.ambiguous.clone());
    }
}

/// A set of values, described well enough to choose its type. Merging two gives their union's.
#[derive(Default, Clone, Copy, PartialEq, Debug)]
pub enum Shape {
    #[default]
    Empty,
    /// `unsure` is for a column with nothing but "no", which is also Norway.
    Boolean {
        unsure: bool,
    },
    Number(Digits),
    /// A date, time or timestamp, or a type that a file declares.
    Typed(DataType),
    Text,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Digits {
    whole: usize,
    scale: usize,
    fits_bigint: bool,
    fits_float: bool,
    needs_float: bool,
}

impl Shape {
    pub fn merge(self, other: Shape) -> Shape {
        use {DataType as T, Shape::*};
        match (self, other) {
            (Empty, shape) | (shape, Empty) => shape,
            (a, b) if a == b => a,
            (Boolean { .. } | Typed(T::Boolean), Boolean { .. } | Typed(T::Boolean)) => {
                Boolean { unsure: false }
            }
            (Typed(T::Date), Typed(T::Timestamp(_))) | (Typed(T::Timestamp(_)), Typed(T::Date)) => {
                Typed(T::Timestamp(6))
            }
            (a, b) => a.digits().zip(b.digits()).map_or(Text, |(a, b)| {
                Number(Digits {
                    whole: a.whole.max(b.whole),
                    scale: a.scale.max(b.scale),
                    fits_bigint: a.fits_bigint && b.fits_bigint,
                    fits_float: a.fits_float && b.fits_float,
                    needs_float: a.needs_float || b.needs_float,
                })
            }),
        }
    }

    fn digits(self) -> Option<Digits> {
        match self {
            Shape::Number(digits) => Some(digits),
            Shape::Typed(float) if float.is_float() => Some(Digits::FLOAT),
            Shape::Typed(exact) => {
                let (scale, all) = (exact.scale()?.into(), exact.range()?.end().ilog10() as usize + 1);
                let (fits_bigint, fits_float) = (exact.is_integer(), all <= FLOAT_DIGITS);
                Some(Digits { whole: all - scale, scale, fits_bigint, fits_float, needs_float: false })
            }
            _ => None,
        }
    }

    /// A type that loses nothing, with room for the files that follow.
    pub fn data_type(self) -> DataType {
        match self {
            Shape::Boolean { unsure: false } => DataType::Boolean,
            Shape::Typed(data_type) => data_type,
            Shape::Number(Digits { fits_bigint: true, .. }) => DataType::BigInt,
            Shape::Number(Digits { whole, scale, needs_float: false, .. })
                if whole + scale <= MAX_DECIMAL_DIGITS.into() =>
            {
                let precision = if whole + scale <= 18 { 18 } else { MAX_DECIMAL_DIGITS };
                DataType::Decimal { precision, scale: scale as u8 }
            }
            Shape::Number(Digits { fits_float: true, .. }) => DataType::Float,
            _ => DataType::Text,
        }
    }
}

impl Digits {
    const FLOAT: Digits =
        Digits { whole: 0, scale: 0, fits_bigint: false, fits_float: true, needs_float: true };

    /// `None` for what is more likely a code or a telephone number, and would change as a number.
    fn of(written: &str, plain: &[u8]) -> Option<Digits> {
        let plain = str::from_utf8(plain).ok()?;
        let (mantissa, exponent) = plain.split_once(['e', 'E']).map_or((plain, None), |(a, b)| (a, Some(b)));
        let (whole, fraction) = mantissa
            .trim_start_matches('-')
            .split_once('.')
            .unwrap_or((mantissa.trim_start_matches('-'), ""));
        let is_odd = written.contains([' ', '(', '+']) && exponent.is_none()
            || written.ends_with(['-', '.', ','])
            || exponent.is_some_and(|power| !power.starts_with(['+', '-']));
        if (whole.len() > 1 && whole.starts_with('0')) || (is_odd && fraction.is_empty()) {
            return None;
        }
        let significant = |digits: &str| digits.replace(['-', '.'], "").trim_matches('0').to_owned();
        let fits_float = (whole.len() + fraction.len() <= FLOAT_DIGITS && exponent.is_none())
            || plain.parse::<f64>().is_ok_and(|float| {
                let shortest = format!("{float:e}");
                shortest
                    .split_once('e')
                    .is_some_and(|(digits, _)| significant(digits) == significant(mantissa))
            });
        let fits_bigint = plain.parse::<i64>().is_ok();
        Some(Digits {
            whole: whole.len(),
            scale: fraction.len(),
            fits_bigint,
            fits_float,
            needs_float: exponent.is_some(),
        })
    }
}

#[derive(Default, Clone)]
pub struct Profile {
    /// Under each decimal mark, or for dates under each order.
    pub shapes: [Shape; 2],
    pub marks: Votes,
    pub orders: Votes,
    /// Of the values looked at, how many are not text and how many are.
    counts: [u64; 2],
    first_text: Option<String>,
}

impl Profile {
    /// With `typed`, the column's type is known, so a value that does not fit is only a bad row.
    pub fn of<'a>(values: impl Iterator<Item = (&'a [u8], Quoting)>, typed: bool) -> Profile {
        let (mut profile, mut read, mut last) = (Profile::default(), [Vec::new(), Vec::new()], None);
        for (bytes, quoting) in values {
            if last.replace((bytes, quoting)) != Some((bytes, quoting)) {
                let shapes = profile.look_at(bytes, quoting, &mut read);
                let is_text = shapes == [Shape::Text; 2];
                profile.counts[usize::from(is_text)] += 1;
                if is_text && profile.first_text.is_none() {
                    profile.first_text = Some(text::show(Value::Bytes(bytes), DataType::Text));
                }
                profile.merge_shapes(shapes);
            }
            if !typed && profile.counts[1] > 0 && profile.counts[0] + profile.counts[1] >= LEAST_VALUES {
                break;
            }
        }
        profile
    }

    pub fn declared(shape: Shape) -> Profile {
        Profile { shapes: [shape; 2], ..Profile::default() }
    }

    /// A value that is text, in a column whose values mostly are not.
    pub fn odd_one_out(&self) -> Option<&str> {
        self.first_text.as_deref().filter(|_| self.counts[0] > self.counts[1])
    }

    fn merge_shapes(&mut self, shapes: [Shape; 2]) {
        self.shapes = [0, 1].map(|way| self.shapes[way].merge(shapes[way]));
    }

    pub fn merge(&mut self, other: &Profile) {
        self.merge_shapes(other.shapes);
        self.marks.merge(&other.marks);
        self.orders.merge(&other.orders);
        self.counts = [0, 1].map(|kind| self.counts[kind] + other.counts[kind]);
        self.first_text = self.first_text.take().or(other.first_text.clone());
    }

    /// A short way for the commonest values by far: digits, with perhaps a minus and a point.
    fn plain_number(&mut self, bytes: &[u8]) -> Option<[Shape; 2]> {
        let digits = bytes.strip_prefix(b"-").unwrap_or(bytes);
        let whole = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let scale = match &digits[whole..] {
            [] => 0,
            [b'.', fraction @ ..] if !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit) => {
                fraction.len()
            }
            _ => return None,
        };
        if whole == 0 || (whole > 1 && digits[0] == b'0') || whole + scale > FLOAT_DIGITS {
            return None;
        }
        let number = |whole, scale| {
            Shape::Number(Digits {
                whole,
                scale,
                fits_bigint: scale == 0,
                fits_float: true,
                needs_float: false,
            })
        };
        let with_decimal_commas = if scale == 0 {
            number(whole, 0)
        } else if scale == 3 && whole <= 3 && digits[0] != b'0' {
            self.marks.ambiguous.get_or_insert_with(|| String::from_utf8_lossy(bytes).into_owned());
            number(whole + scale, 0)
        } else {
            self.marks.only[0] += 1;
            Shape::Text
        };
        Some([number(whole, scale), with_decimal_commas])
    }

    fn look_at(&mut self, bytes: &[u8], quoting: Quoting, read: &mut [Vec<u8>; 2]) -> [Shape; 2] {
        if quoting != Quoting::Json
            && let Some(shapes) = self.plain_number(bytes)
        {
            return shapes;
        }
        if let [_, _, _, _, b'-', _, _, b'-', _, b'0'..=b'9', ..] = bytes
            && let shape @ Shape::Typed(_) = dated(bytes)
        {
            return [shape; 2];
        }
        let Ok(text) = str::from_utf8(bytes).map(str::trim) else { return [Shape::Text; 2] };
        let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        if text.is_empty() {
            return [if quoting == Quoting::Json { Shape::Text } else { Shape::Empty }; 2];
        } else if ["NaN", "nan", "Infinity", "-Infinity", "inf", "-inf"].contains(&text) {
            return [Shape::Number(Digits::FLOAT); 2];
        } else if quoting != Quoting::Json {
            if is_any(&["true", "false", "yes", "no"]) {
                return [Shape::Boolean { unsure: is_any(&["no"]) }; 2];
            }
            let valid = [0, 1].map(|way| spelling::number(text, MARKS[way], &mut read[way]).is_some());
            if valid != [false; 2] {
                self.marks.count(text, valid, read);
                let digits = |way: usize| valid[way].then(|| Digits::of(text, &read[way]))?;
                return [0, 1].map(|way| digits(way).map_or(Shape::Text, Shape::Number));
            }
        }
        let valid = [0, 1].map(|way| spelling::date(text, DATE_ORDERS[way], &mut read[way]).is_some());
        if valid != [false; 2] {
            self.orders.count(text, valid, read);
            return [0, 1].map(|way| if valid[way] { dated(&read[way]) } else { Shape::Text });
        }
        read[0].clear();
        // With no seconds and no AM or PM, 3:15 may be a score or a duration.
        let is_clock = text.matches(':').count() == 2 || text.ends_with(['m', 'M']) || text.len() == 5;
        let is_time =
            is_clock && spelling::time(text, &mut read[0]).is_some() && parses(&read[0], DataType::Time(6));
        [if is_time { Shape::Typed(DataType::Time(6)) } else { Shape::Text }; 2]
    }
}

fn parses(text: &[u8], data_type: DataType) -> bool {
    text::parse(text, data_type, Rounding::Refuse, &mut Vec::new()).is_ok()
}

/// The shape of ten bytes of date, year first, and any time after them.
fn dated(text: &[u8]) -> Shape {
    let data_type = match &text[10..] {
        [] => DataType::Date,
        [_, time @ ..] if time.iter().any(|byte| b"+-".contains(byte) || byte.is_ascii_alphabetic()) => {
            DataType::TimestampTz(6)
        }
        _ => DataType::Timestamp(6),
    };
    if parses(text, data_type) { Shape::Typed(data_type) } else { Shape::Text }
}

/// Whether a header's cell is a number or a date, rather than a name.
pub fn looks_like_data(cell: &str) -> bool {
    let profile = Profile::of([(cell.as_bytes(), Quoting::None)].into_iter(), true);
    let is_value = |shape: &Shape| matches!(shape, Shape::Number(_) | Shape::Typed(_));
    cell.contains(|letter: char| letter.is_ascii_digit()) && profile.shapes.iter().any(is_value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_lose_nothing() {
        for (values, expected) in [
            ("1|-2|0| 3", "BIGINT"),
            ("1|007", "TEXT"),
            ("+4915112345678", "TEXT"),
            ("123 456 789", "TEXT"),
            ("12E3|14E1", "TEXT"),
            ("19.90|5|(1,234.5)", "DECIMAL(18,2)"),
            ("9223372036854775808", "DECIMAL(38,0)"),
            ("0.30000000000000004|1e-7|NaN", "FLOAT"),
            ("12345678901234567891|1e-7", "TEXT"),
            ("1e+999", "TEXT"),
            ("123456789012345678901234567890123456789", "TEXT"),
            ("TRUE|false", "BOOLEAN"),
            ("yes|no", "BOOLEAN"),
            ("NO|NO", "TEXT"),
            ("F|T", "TEXT"),
            ("2024-01-31|3 Feb 2024 10:00", "TIMESTAMP(6)"),
            ("2024-01-31T10:00:00Z", "TIMESTAMP(6) WITH TIME ZONE"),
            ("2024-01-31T10:00:00Z|2024-01-31 10:00:00", "TEXT"),
            ("2024-01-31 10:00:00.123456789", "TEXT"),
            ("2024-02-30", "TEXT"),
            ("10:00:01|9:30 PM", "TIME(6)"),
        ] {
            let profile =
                Profile::of(values.split('|').map(|value| (value.as_bytes(), Quoting::None)), false);
            assert_eq!(profile.shapes[0].data_type().to_string(), expected, "{values}");
        }
    }
}
