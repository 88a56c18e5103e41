//! Teradata takes a SELECT's clauses in any order, and sqlparser only in the standard one.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::words::starts_with;

const CLAUSES: [&str; 5] = ["WHERE", "GROUP BY", "HAVING", "QUALIFY", "ORDER BY"];
/// What can follow those clauses, and is no part of them.
const ENDINGS: [&str; 14] = [
    "UNION",
    "EXCEPT",
    "MINUS",
    "INTERSECT",
    "LIMIT",
    "OFFSET",
    "FETCH",
    "WINDOW",
    "FOR UPDATE",
    "FOR SHARE",
    "ON CONFLICT",
    "RETURNING",
    "WITH DATA",
    "WITH NO DATA",
];

/// A clause's place among `CLAUSES`, and where it starts.
type Clause = (usize, usize);

pub(super) fn put_in_order(tokens: &mut [TokenWithSpan]) {
    let (mut outer, mut clauses) = (Vec::new(), Vec::new());
    for at in 0..tokens.len() {
        let rest = &tokens[at..];
        match rest[0].token {
            Token::LParen => outer.push(std::mem::take(&mut clauses)),
            Token::RParen => {
                sort(&mut tokens[..at], std::mem::replace(&mut clauses, outer.pop().unwrap_or_default()))
            }
            Token::Word(_) if at > 0 && tokens[at - 1].token != Token::Period => {
                if let Some(rank) = CLAUSES.iter().position(|clause| starts_with(rest, clause)) {
                    clauses.push((rank, at));
                } else if !clauses.is_empty() && ENDINGS.iter().any(|ending| starts_with(rest, ending)) {
                    sort(&mut tokens[..at], std::mem::take(&mut clauses));
                }
            }
            _ => {}
        }
    }
    sort(tokens, clauses);
}

/// The last clause reaches to the end of `tokens`.
fn sort(tokens: &mut [TokenWithSpan], clauses: Vec<Clause>) {
    if clauses.is_sorted() {
        return;
    }
    let ends = clauses.iter().skip(1).map(|&(_, start)| start).chain([tokens.len()]);
    let mut pieces: Vec<_> =
        clauses.iter().zip(ends).map(|(&(rank, start), end)| (rank, start, end)).collect();
    pieces.sort_unstable();
    let sorted: Vec<_> = pieces.iter().flat_map(|&(_, start, end)| &tokens[start..end]).cloned().collect();
    tokens[clauses[0].1..].clone_from_slice(&sorted);
}
