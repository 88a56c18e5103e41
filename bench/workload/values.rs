//! Value generators. A value is a pure function of a seed and a row's number, so any row can be
//! made again to check what a server returns.

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{
    ArrayRef, Decimal128Array, Int32Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::Zipf;
use serde::Deserialize;

/// 2024-01-01 00:00:00.
const FIRST_SECOND: i64 = 1_704_067_200;
const MAX_TEXT_BYTES: usize = 16_000;

#[derive(Deserialize, Clone, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Values {
    /// Unique, in random order.
    Key,
    /// Unique and rising.
    Serial,
    /// A timestamp that rises by a second a row.
    Time,
    Integer([i64; 2]),
    /// A decimal with two places.
    Cents([i64; 2]),
    /// This many random letters.
    Text(usize),
    Choice(Vec<String>),
}

impl Values {
    pub fn validate(&self) -> Result<()> {
        match self {
            Values::Integer([low, high]) | Values::Cents([low, high]) => {
                ensure!(low <= high, "the range from {low} to {high} is empty");
                ensure!(magnitude([*low, *high]) < 10u64.pow(18), "a range has at most 18 digits");
            }
            Values::Text(length) => {
                ensure!((1..=MAX_TEXT_BYTES).contains(length), "text has 1 to {MAX_TEXT_BYTES} letters");
            }
            Values::Choice(words) => ensure!(!words.is_empty(), "there is nothing to choose from"),
            Values::Key | Values::Serial | Values::Time => {}
        }
        Ok(())
    }

    pub fn is_unique(&self) -> bool {
        matches!(self, Values::Key | Values::Serial)
    }

    pub fn sql_type(&self) -> String {
        match self {
            Values::Integer(range) if fits_i32(*range) => "INTEGER".into(),
            Values::Key | Values::Serial | Values::Integer(_) => "BIGINT".into(),
            Values::Time => "TIMESTAMP".into(),
            Values::Cents(range) => format!("DECIMAL({},2)", precision(*range)),
            Values::Text(length) => format!("VARCHAR({length})"),
            Values::Choice(words) => {
                format!("VARCHAR({})", words.iter().map(String::len).fold(12, usize::max))
            }
        }
    }

    /// A row's value as a number: cents, seconds, or the index of a choice.
    #[inline]
    pub fn number(&self, seed: u64, row: u64) -> i64 {
        let below = |count: u64| ((u128::from(mix(seed ^ row)) * u128::from(count)) >> 64) as i64;
        match self {
            Values::Key => (row >> 32 << 32 | u64::from(permute(row as u32 ^ seed as u32))) as i64,
            Values::Serial => row as i64,
            Values::Time => FIRST_SECOND + row as i64,
            Values::Integer([low, high]) | Values::Cents([low, high]) => low + below(high.abs_diff(*low) + 1),
            Values::Text(_) => mix(seed ^ row) as i64,
            Values::Choice(words) => below(words.len() as u64),
        }
    }

    /// Appends the text form of what [`Values::number`] gave.
    pub fn write(&self, number: i64, out: &mut Vec<u8>) {
        match self {
            Values::Key | Values::Serial | Values::Integer(_) => {
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
            Values::Time => {
                let time = chrono::DateTime::from_timestamp(number, 0).unwrap_or_default().naive_utc();
                write!(out, "{time}").expect("a Vec takes any write");
            }
            Values::Cents(_) => write!(out, "{}", Cents(number.into())).expect("a Vec takes any write"),
            Values::Text(length) => {
                let end = out.len() + length;
                let mut bits = number as u64;
                while out.len() < end {
                    bits = mix(bits);
                    out.extend_from_slice(
                        &((bits & 0x0f0f_0f0f_0f0f_0f0f) + 0x6161_6161_6161_6161).to_le_bytes(),
                    );
                }
                out.truncate(end);
            }
            Values::Choice(words) => out.extend_from_slice(words[number as usize].as_bytes()),
        }
    }

    pub fn array(&self, seed: u64, rows: std::ops::Range<u64>) -> Result<ArrayRef> {
        let numbers = rows.map(|row| self.number(seed, row));
        Ok(match self {
            Values::Integer(range) if fits_i32(*range) => {
                Arc::new(Int32Array::from_iter_values(numbers.map(|number| number as i32)))
            }
            Values::Key | Values::Serial | Values::Integer(_) => {
                Arc::new(Int64Array::from_iter_values(numbers))
            }
            Values::Time => {
                Arc::new(TimestampMicrosecondArray::from_iter_values(numbers.map(|s| s * 1_000_000)))
            }
            Values::Cents(range) => Arc::new(
                Decimal128Array::from_iter_values(numbers.map(i128::from))
                    .with_precision_and_scale(precision(*range), 2)?,
            ),
            Values::Text(_) | Values::Choice(_) => {
                let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
                for number in numbers {
                    self.write(number, &mut bytes);
                    offsets.push(i32::try_from(bytes.len())?);
                }
                Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?)
            }
        })
    }
}

fn magnitude([low, high]: [i64; 2]) -> u64 {
    low.unsigned_abs().max(high.unsigned_abs())
}

fn fits_i32(range: [i64; 2]) -> bool {
    magnitude(range) <= i32::MAX as u64
}

fn precision(range: [i64; 2]) -> u8 {
    if magnitude(range) < 10u64.pow(12) { 12 } else { 18 }
}

/// Prints hundredths as a decimal.
pub struct Cents(pub i128);

impl fmt::Display for Cents {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        write!(f, "{sign}{}.{:02}", self.0.abs() / 100, self.0.abs() % 100)
    }
}

/// SplitMix64's step.
#[inline]
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// Each step can be undone, so no two rows get the same key.
#[inline]
fn permute(value: u32) -> u32 {
    let value = (value ^ value >> 16).wrapping_mul(0x85eb_ca6b);
    let value = (value ^ value >> 13).wrapping_mul(0xc2b2_ae35);
    value ^ value >> 16
}

/// How operations choose among a table's rows.
#[derive(Deserialize, Default, Clone, Copy, PartialEq, Debug, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Keys {
    #[default]
    Uniform,
    Zipfian,
    Sequential,
}

#[derive(Clone)]
pub enum RowPicker {
    Uniform { rows: u64 },
    Zipfian(Zipf<f64>),
    Sequential { rows: u64, next: Option<u64> },
}

impl RowPicker {
    pub fn new(keys: Keys, rows: u64) -> Result<RowPicker> {
        ensure!(rows > 0, "the table has no rows to choose from");
        Ok(match keys {
            Keys::Uniform => RowPicker::Uniform { rows },
            // YCSB's exponent.
            Keys::Zipfian => RowPicker::Zipfian(Zipf::new(rows as f64, 0.99)?),
            Keys::Sequential => RowPicker::Sequential { rows, next: None },
        })
    }

    pub fn pick(&mut self, random: &mut SmallRng) -> u64 {
        match self {
            RowPicker::Uniform { rows } => random.random_range(0..*rows),
            RowPicker::Zipfian(ranks) => random.sample(*ranks) as u64 - 1,
            RowPicker::Sequential { rows, next } => {
                // Each thread starts at a row of its own.
                let row = next.unwrap_or_else(|| random.random_range(0..*rows));
                *next = Some((row + 1) % *rows);
                row
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::SeedableRng;

    use super::*;

    #[test]
    fn keys_are_unique_and_ranges_are_covered() {
        let keys: HashSet<i64> = (0..100_000).map(|row| Values::Key.number(7, row)).collect();
        assert_eq!(keys.len(), 100_000);
        let seen: HashSet<i64> = (0..1000).map(|row| Values::Integer([-2, 2]).number(7, row)).collect();
        assert_eq!(seen, (-2..=2).collect());
        assert_eq!(Cents(-5).to_string(), "-0.05");
    }

    #[test]
    fn zipfian_keys_favour_the_first_rows() {
        let (mut picker, mut random) =
            (RowPicker::new(Keys::Zipfian, 1000).unwrap(), SmallRng::seed_from_u64(1));
        let rows: Vec<u64> = (0..10_000).map(|_| picker.pick(&mut random)).collect();
        assert!(rows.iter().all(|row| *row < 1000));
        // The first ten of a thousand ranks carry 38% of the weight.
        assert!((3500..4100).contains(&rows.iter().filter(|row| **row < 10).count()));
    }
}
