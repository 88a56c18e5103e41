//! Integers, decimals and floats as text.

use std::io::Write;

use crate::{
    DataType, Rounding, Value,
    convert::{Misfit, POWERS_OF_TEN, fit_int, rescale},
};

#[inline]
pub(crate) fn read_number(text: &[u8], to: DataType, rounding: Rounding) -> Result<Value<'static>, Misfit> {
    let Some(scale) = to.scale() else { return read_float(text, to) };
    let (negative, digits) = match text {
        [b'-', digits @ ..] => (true, digits),
        [b'+', digits @ ..] | digits => (false, digits),
    };
    let magnitude = read_short(digits, scale).map_or_else(|| read_long(digits, scale, rounding), Ok)?;
    fit_int(if negative { -magnitude } else { magnitude }, to)
}

/// The usual case, in 64 bits: up to 18 digits and no exponent, with nothing to round.
#[inline]
fn read_short(text: &[u8], scale: u8) -> Option<i128> {
    if !(1..=18).contains(&text.len()) || text == b"." {
        return None;
    }
    let (mut unscaled, mut fraction) = (0u64, None);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => unscaled = unscaled * 10 + u64::from(byte - b'0'),
            b'.' if fraction.is_none() => fraction = Some(text.len() - at - 1),
            _ => return None,
        }
    }
    let shift = usize::from(scale).checked_sub(fraction.unwrap_or(0)).filter(|&shift| shift <= 18)?;
    Some(i128::from(unscaled) * i128::from(POWERS_OF_TEN[shift] as u64))
}

fn read_long(text: &[u8], scale: u8, rounding: Rounding) -> Result<i128, Misfit> {
    let text = str::from_utf8(text).map_err(|_| Misfit::Malformed)?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.parse::<i64>().map_err(|_| Misfit::Malformed)?.clamp(-1 << 40, 1 << 40);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.bytes().chain(fraction.bytes()).map(|byte| byte.wrapping_sub(b'0'));
    let count = (whole.len() + fraction.len()) as i64;
    if count == 0 || digits.clone().any(|digit| digit > 9) {
        return Err(Misfit::Malformed);
    }
    let kept = whole.len() as i64 + exponent + i64::from(scale);
    let mut unscaled = 0i128;
    for (at, digit) in (0..).zip(digits) {
        let next = match at.cmp(&kept) {
            std::cmp::Ordering::Less => {
                unscaled.checked_mul(10).and_then(|tens| tens.checked_add(digit.into()))
            }
            _ if digit != 0 && rounding == Rounding::Refuse => return Err(Misfit::Digits),
            std::cmp::Ordering::Equal => unscaled.checked_add((digit >= 5).into()),
            std::cmp::Ordering::Greater => continue,
        };
        unscaled = next.ok_or(Misfit::Range)?;
    }
    rescale(unscaled, (kept - count).clamp(0, 100) as i32, rounding)
}

fn read_float(text: &[u8], to: DataType) -> Result<Value<'static>, Misfit> {
    let float = match to {
        DataType::Real => fast_float2::parse::<f32, _>(text).map(f64::from),
        _ => fast_float2::parse(text),
    };
    let float = float.map_err(|_| Misfit::Malformed)?;
    // Digits that came out as infinity or as zero were beyond the type.
    let mut mantissa = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if (float.is_infinite() || float == 0.0) && mantissa.any(|byte| (b'1'..=b'9').contains(byte)) {
        return Err(Misfit::Range);
    }
    Ok(Value::Float(float))
}

#[inline]
pub(super) fn write_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    if unscaled < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let scale = usize::from(scale);
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// The shortest digits that read back the same, with an exponent where PostgreSQL writes one.
pub(super) fn write_float(float: f64, data_type: DataType, out: &mut Vec<u8>) {
    let real = data_type == DataType::Real;
    let mut buffer = ryu::Buffer::new();
    let plain = f64::from(1e-4f32)..if real { 1e6 } else { 1e15 };
    let text = match float {
        _ if float.is_nan() => "NaN",
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ if float == 0.0 || plain.contains(&float.abs()) => {
            let text = if real { buffer.format_finite(float as f32) } else { buffer.format_finite(float) };
            text.strip_suffix(".0").unwrap_or(text)
        }
        _ => {
            let text = if real { format!("{:e}", float as f32) } else { format!("{float:e}") };
            let (mantissa, exponent) = text.split_once('e').expect("the format has an exponent");
            let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |digits| ('-', digits));
            return write!(out, "{mantissa}e{sign}{exponent:0>2}").expect("a vector takes any write");
        }
    };
    out.extend_from_slice(text.as_bytes());
}
