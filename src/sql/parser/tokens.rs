//! One pass over the tokens before parsing: it bounds the depth of the tree that they can make, and puts
//! Teradata's forms where sqlparser looks for them.

use ampdb_rows::{Code, Error, Result};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::unsupported;
use super::words::is;

pub(super) const MAX_NESTING: usize = 100;
/// A chain such as `a + b + c` is a tree as deep as it is long, and every later pass recurses on it.
const MAX_CHAIN: usize = 2000;
/// Working out the types in a chain of arithmetic takes far longer than in one of AND, OR, JOIN or UNION.
const OPERATOR_WEIGHT: usize = 4;

pub(super) fn too_deep() -> Error {
    Error::new(
        Code::Limit,
        format!(
            "the statement nests more than {MAX_NESTING} levels, or chains more than {} operators or {MAX_CHAIN} \
             conditions, joins or set operations",
            MAX_CHAIN / OPERATOR_WEIGHT
        ),
    )
}

/// What lies between two brackets, or between CASE and END.
#[derive(Default)]
struct Level {
    is_case: bool,
    /// Operators in the current item of a list, and the deepest level inside that item.
    operators: usize,
    inner: usize,
    deepest_item: usize,
    /// AND, OR, joins and set operations, which chain across commas.
    links: usize,
    in_from: bool,
    /// Where the last table of the FROM clause ends, once something has followed it.
    table_end: Option<usize>,
}

impl Level {
    fn depth(&self) -> usize {
        self.links + self.deepest_item.max(self.item_depth())
    }

    fn item_depth(&self) -> usize {
        OPERATOR_WEIGHT * self.operators + self.inner
    }

    fn next_item(&mut self) {
        self.deepest_item = self.deepest_item.max(self.item_depth());
        (self.operators, self.inner) = (0, 0);
    }

    fn follow_from_clause(&mut self, keyword: Keyword, position: usize) {
        match keyword {
            Keyword::SELECT => (self.in_from, self.table_end) = (false, None),
            Keyword::FROM | Keyword::JOIN => (self.in_from, self.table_end) = (true, None),
            Keyword::ON | Keyword::USING if self.in_from => _ = self.table_end.get_or_insert(position),
            Keyword::WHERE | Keyword::GROUP | Keyword::HAVING | Keyword::QUALIFY if self.in_from => {
                self.table_end.get_or_insert(position);
                self.in_from = false;
            }
            _ => {}
        }
    }
}

pub(super) fn prepare(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens.dedup_by(|suffix, literal| match &mut literal.token {
        // '0AFF'XB
        Token::SingleQuotedString(digits)
            if literal.span.end == suffix.span.start
                && ["XB", "XBV", "XBF"].iter().any(|x| is(&suffix.token, x)) =>
        {
            literal.token = Token::HexStringLiteral(std::mem::take(digits));
            true
        }
        // SAMPLE RANDOMIZED ALLOCATION is how every sample is taken, so the two words are dropped.
        sample => {
            is(sample, "SAMPLE") && ["RANDOMIZED", "ALLOCATION"].iter().any(|word| is(&suffix.token, word))
        }
    });
    let mut outer: Vec<Level> = Vec::new();
    let mut level = Level::default();
    for at in 0..tokens.len() {
        let previous = at.checked_sub(1).map_or(&Token::EOF, |before| &tokens[before].token);
        let next = tokens.get(at + 1).map_or(&Token::EOF, |after| &after.token);
        let (after_distinct, after_sample) = (is(previous, "DISTINCT"), is(previous, "SAMPLE"));
        let qualified = *previous == Token::Period || *next == Token::Period && at + 2 < tokens.len();
        let before_comma = *next == Token::Comma;
        if after_sample
            && ["WITH", "WHEN"].iter().any(|word| is(&tokens[at].token, word))
            && !is(next, "DATA")
            && !is(next, "NO")
        {
            return Err(unsupported("SAMPLE with replacement or strata"));
        }
        if !qualified && is(&tokens[at].token, "SEL") {
            tokens[at].token = Token::make_keyword("SELECT");
        }
        let keyword = match &tokens[at].token {
            Token::Word(word) if !qualified => word.keyword,
            _ => Keyword::NoKeyword,
        };
        if !after_distinct {
            level.follow_from_clause(keyword, at);
        }
        match (&tokens[at].token, keyword) {
            (Token::LParen | Token::LBracket, _) | (_, Keyword::CASE) => {
                if keyword == Keyword::CASE && at > 0 && is(&tokens[at - 1].token, "NO") {
                    continue;
                }
                level.operators += usize::from(tokens[at].token == Token::LBracket);
                let inner = Level { is_case: keyword == Keyword::CASE, ..Level::default() };
                outer.push(std::mem::replace(&mut level, inner));
            }
            (Token::RParen | Token::RBracket, _) | (_, Keyword::END) => {
                if (keyword != Keyword::END || level.is_case)
                    && let Some(enclosing) = outer.pop()
                {
                    let depth = std::mem::replace(&mut level, enclosing).depth();
                    level.inner = level.inner.max(depth + 1);
                }
            }
            (Token::Comma, _) => {
                level.next_item();
                level.table_end.take_if(|_| level.in_from);
            }
            (_, Keyword::WHEN | Keyword::THEN) if level.is_case => level.next_item(),
            (
                _,
                Keyword::AND
                | Keyword::OR
                | Keyword::UNION
                | Keyword::EXCEPT
                | Keyword::MINUS
                | Keyword::INTERSECT
                | Keyword::JOIN,
            ) => {
                level.next_item();
                level.links += 1;
            }
            (Token::Number(..) | Token::Placeholder(_), _) if after_sample => {
                if before_comma {
                    return Err(unsupported("several samples in one SAMPLE clause"));
                }
                // Teradata ends a SELECT with SAMPLE, and sqlparser wants it on a table.
                if let Some(table_end) = level.table_end.take() {
                    tokens[table_end..=at].rotate_right(2);
                }
            }
            (Token::Word(_), _) => {
                level.operators += usize::from(WORD_OPERATORS.iter().any(|word| is(&tokens[at].token, word)));
            }
            (Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Period, _) => {
            }
            _ => level.operators += 1,
        }
        if outer.len() > MAX_NESTING || level.depth() > MAX_CHAIN {
            return Err(too_deep());
        }
    }
    super::clauses::put_in_order(&mut tokens);
    Ok(tokens)
}

const WORD_OPERATORS: [&str; 23] = [
    "XOR", "NOT", "IS", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP", "SIMILAR", "MEMBER", "AT", "MOD",
    "NOTNULL", "OVERLAPS", "OPERATOR", "EQ", "NE", "LT", "LE", "GT", "GE", "PIVOT", "UNPIVOT",
];
