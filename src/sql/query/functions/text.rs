//! Functions of text.

use ampdb_rows::{Code, DataType, MAX_VALUE_BYTES, Value};
use datafusion::logical_expr::Expr;

use super::{Native, bytes, int, string};
use crate::query::error::fail;

pub const FOLD: &str = "not_casespecific";

/// The form in which NOT CASESPECIFIC text is compared. It has the same row hash as the text.
pub fn fold(text: Expr) -> Expr {
    let function = Native::by_row(FOLD, DataType::Text, |values, column| {
        column.push(Value::Bytes(ampdb_rows::fold(string(values[0])).as_bytes()));
        Ok(())
    });
    function.call(vec![text])
}

/// The folded text, a zero and the text itself, so that MIN and MAX pick by the first and keep the last.
pub fn behind_fold(text: Expr) -> Expr {
    let function = Native::by_row("behind_fold", DataType::Text, |values, column| {
        let text = string(values[0]);
        column.push(Value::Bytes(format!("{}\0{text}", ampdb_rows::fold(text)).as_bytes()));
        Ok(())
    });
    function.call(vec![text])
}

/// Undoes `behind_fold`. Both halves hold equally many zeros, so the middle one parts them.
pub fn without_fold(text: Expr) -> Expr {
    let function = Native::by_row("without_fold", DataType::Text, |values, column| {
        let both = bytes(values[0]);
        let zeros: Vec<_> = memchr::memchr_iter(0, both).collect();
        column.push(Value::Bytes(&both[zeros[zeros.len() / 2] + 1..]));
        Ok(())
    });
    function.call(vec![text])
}

/// STRTOK(text, delimiters, n): runs of delimiters count as one, and a missing token is NULL.
pub fn token(arguments: Vec<Expr>) -> Expr {
    let function = Native::by_row("strtok", DataType::Text, |values, column| {
        let Ok(skipped) = usize::try_from(int(values[2]) - 1) else {
            return fail(Code::BadParameter, "STRTOK counts tokens from 1");
        };
        let delimiters = string(values[1]);
        let mut tokens =
            string(values[0]).split(|letter| delimiters.contains(letter)).filter(|token| !token.is_empty());
        column.push(tokens.nth(skipped).map_or(Value::Null, |token| Value::Bytes(token.as_bytes())));
        Ok(())
    });
    function.call(arguments)
}

/// A LIKE pattern with another escape character, or none, in Arrow's form, which uses the backslash.
pub fn like_pattern(pattern: Expr, escape: Option<char>) -> Expr {
    let function = Native::by_row("like_pattern", DataType::Text, move |values, column| {
        let (mut letters, mut pattern) = (string(values[0]).chars(), String::new());
        while let Some(letter) = letters.next() {
            match letter {
                _ if Some(letter) == escape => match letters.next() {
                    Some(escaped) => pattern.extend(['\\', escaped]),
                    None => return fail(Code::BadParameter, "a LIKE pattern ends with its escape character"),
                },
                '\\' => pattern.push_str("\\\\"),
                _ => pattern.push(letter),
            }
        }
        column.push(Value::Bytes(pattern.as_bytes()));
        Ok(())
    });
    function.with_detail(format!("{escape:?}")).call(vec![pattern])
}

/// Gives `count`, unless that many pieces of `piece_bytes` would pass the longest text.
pub fn checked_count(count: Expr, piece_bytes: Expr) -> Expr {
    let function = Native::by_row("checked_count", DataType::BigInt, |values, column| {
        if int(values[0]) * int(values[1]) > MAX_VALUE_BYTES.into() {
            return fail(Code::Limit, format!("text cannot be longer than {MAX_VALUE_BYTES} bytes"));
        }
        column.push(values[0]);
        Ok(())
    });
    function.call(vec![count, piece_bytes])
}
