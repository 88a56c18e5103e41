//! Functions of text.

use std::sync::Arc;

use ampdb_rows::{Code, DataType, MAX_VALUE_BYTES, Value};
use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, StringArray},
    buffer::OffsetBuffer,
    datatypes::{DataType as Arrow, Int64Type},
};
use datafusion::{functions::regex::compile_regex, logical_expr::Expr};

use super::{Native, bytes, int, string};
use crate::query::error::fail;

pub const FOLD: &str = "not_casespecific";

/// The form in which NOT CASESPECIFIC text is compared. It has the same row hash as the text.
pub fn fold(text: Expr) -> Expr {
    Native::new(FOLD, Arrow::Utf8, |arrays, _| Ok(in_capitals(&arrays[0], false))).call(vec![text])
}

/// As `fold`, but with the trailing blanks.
pub fn capitals(text: Expr) -> Expr {
    Native::new("capitals", Arrow::Utf8, |arrays, _| Ok(in_capitals(&arrays[0], true))).call(vec![text])
}

fn in_capitals(texts: &ArrayRef, with_blanks: bool) -> ArrayRef {
    let texts = texts.as_string::<i32>();
    let offsets = texts.value_offsets();
    let (mut all, mut lengths) = (
        String::with_capacity((offsets[texts.len()] - offsets[0]) as usize),
        Vec::with_capacity(texts.len()),
    );
    for text in texts.iter().map(Option::unwrap_or_default) {
        let (start, trimmed) = (all.len(), text.trim_end_matches(' '));
        if trimmed.is_ascii() {
            all.push_str(trimmed)
        } else {
            all.push_str(&ampdb_rows::fold(trimmed))
        }
        if with_blanks {
            all.push_str(&text[trimmed.len()..]);
        }
        lengths.push(all.len() - start);
    }
    all.make_ascii_uppercase();
    Arc::new(StringArray::new(
        OffsetBuffer::from_lengths(lengths),
        all.into_bytes().into(),
        texts.nulls().cloned(),
    ))
}

/// REGEXP_SUBSTR(text, pattern, start, n, flags): the nth match from a character on, or NULL.
pub fn matching(arguments: Vec<Expr>) -> Expr {
    let kernel = |arrays: &[ArrayRef], rows| {
        let [texts, patterns, flags] = [0, 1, 4].map(|at| arrays[at].as_string::<i32>());
        let [starts, counts] = [2, 3].map(|at| arrays[at].as_primitive::<Int64Type>());
        let (mut found, mut last) = (Vec::with_capacity(rows), None);
        for row in 0..rows {
            if arrays.iter().any(|array| array.is_null(row)) {
                found.push(None);
                continue;
            }
            let before = |numbers: &Int64Array| usize::try_from(numbers.value(row)).ok()?.checked_sub(1);
            let (Some(characters), Some(matches)) = (before(starts), before(counts)) else {
                return fail(Code::BadParameter, "REGEXP_SUBSTR counts positions and occurrences from 1");
            };
            let (text, written) = (texts.value(row), (patterns.value(row), flags.value(row)));
            let regex = match &mut last {
                Some((known, regex)) if *known == written => regex,
                last => {
                    let flags = written.1.replace('c', "").replace('n', "s");
                    &mut last.insert((written, compile_regex("REGEXP_SUBSTR", written.0, Some(&flags))?)).1
                }
            };
            let rest = text.char_indices().nth(characters).map(|(at, _)| &text[at..]);
            found.push(rest.and_then(|rest| regex.find_iter(rest).nth(matches)).map(|found| found.as_str()));
        }
        Ok(Arc::new(StringArray::from(found)) as ArrayRef)
    };
    Native::new("regexp_substr", Arrow::Utf8, kernel).call(arguments)
}

/// INSTR(text, piece, start, n): where the nth `piece` begins, or 0. From a negative start it looks backwards.
pub fn occurrence(arguments: Vec<Expr>) -> Expr {
    let function = Native::by_row("instr", DataType::Integer, |values, column| {
        let (text, piece, start) = (string(values[0]), string(values[1]), int(values[2]));
        let Ok(skipped) = usize::try_from(int(values[3]) - 1) else {
            return fail(Code::BadParameter, "INSTR counts occurrences from 1");
        };
        let begins = |&(_, (at, _)): &(i128, (usize, char))| text[at..].starts_with(piece);
        let found = match start {
            1.. => (1..).zip(text.char_indices()).skip(start as usize - 1).filter(begins).nth(skipped),
            0 => None,
            _ => {
                let letters = (1..=text.chars().count() as i128).rev().zip(text.char_indices().rev());
                letters.skip((-1 - start) as usize).filter(begins).nth(skipped)
            }
        };
        column.push(Value::Int(found.map_or(0, |(position, _)| position)));
        Ok(())
    });
    function.call(arguments)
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
