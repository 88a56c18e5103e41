//! PostgreSQL's expressions with Teradata's added, through sqlparser's dialect hooks.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, Expr, Function, FunctionArg, FunctionArgumentClause, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Value,
};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::conversion::{at_attributes, cast, conversion};
use super::words::{Words, is};

pub(super) type Hook<T> = Result<T, ParserError>;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

const OPERATORS: [(&str, BinaryOperator, Precedence); 9] = [
    ("MOD", BinaryOperator::Modulo, Precedence::MulDivModOp),
    ("EQ", BinaryOperator::Eq, Precedence::Eq),
    ("NE", BinaryOperator::NotEq, Precedence::Eq),
    ("^ =", BinaryOperator::NotEq, Precedence::Eq),
    ("NOT =", BinaryOperator::NotEq, Precedence::Eq),
    ("LT", BinaryOperator::Lt, Precedence::Eq),
    ("LE", BinaryOperator::LtEq, Precedence::Eq),
    ("GT", BinaryOperator::Gt, Precedence::Eq),
    ("GE", BinaryOperator::GtEq, Precedence::Eq),
];

/// Teradata's older window functions, and how many arguments come before their sort keys.
const ORDERED_FUNCTIONS: [(&str, usize); 5] =
    [("CSUM", 1), ("MSUM", 2), ("MAVG", 2), ("MDIFF", 2), ("RANK", 0)];

pub(super) const INTERVAL_UNITS: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];

pub(super) const CASE_RULES: [(&str, bool); 4] =
    [("CASESPECIFIC", true), ("CS", true), ("NOT CASESPECIFIC", false), ("NOT CS", false)];

#[derive(Debug)]
pub(super) struct AmpDialect {
    /// sqlparser backtracks, which on some nested input takes exponential time. Each expression that it
    /// begins spends one unit.
    fuel: Cell<usize>,
}

impl AmpDialect {
    pub(super) fn for_text(text: &str) -> AmpDialect {
        AmpDialect { fuel: Cell::new(20_000 + 4 * text.len()) }
    }
}

macro_rules! enable {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for AmpDialect {
    // sqlparser keeps some of PostgreSQL's syntax behind a test of the dialect's type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    enable! {
        allow_extract_custom allow_extract_single_quotes supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_comma_separated_trim supports_filter_during_aggregation
        supports_group_by_expr supports_interval_options supports_nested_comments supports_notnull_operator
        supports_numeric_literal_underscores supports_string_escape_constant supports_unicode_string_literal
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '"'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        POSTGRES.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        POSTGRES.is_identifier_part(character) || character == '#'
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::EXISTS | Keyword::TRIM | Keyword::CASE | Keyword::NOT)
    }

    fn is_column_alias(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        !matches!(keyword, Keyword::ON | Keyword::FOR | Keyword::QUALIFY | Keyword::WINDOW)
            && !RESERVED_FOR_COLUMN_ALIAS.contains(keyword)
    }

    fn is_table_alias(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        !matches!(keyword, Keyword::ALL | Keyword::ELSE | Keyword::PRIMARY | Keyword::UNIQUE | Keyword::WHEN)
            && !RESERVED_FOR_TABLE_ALIAS.contains(keyword)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Hook<u8>> {
        let precedence = match parser.peek_token_ref().token {
            Token::Comma | Token::RParen | Token::EOF => return Some(Ok(self.prec_unknown())),
            // As an alias, the word would silently leave the difference in other units.
            Token::Word(_)
                if parser.get_current_token().token == Token::RParen && parser.at_any(&INTERVAL_UNITS) =>
            {
                return Some(parser.expected_ref("AS before this alias", parser.peek_token_ref()));
            }
            Token::Mul if parser.at("* *") => Precedence::Caret,
            Token::LParen if at_attributes(parser, 0) || parser.at("( DATE )") => Precedence::DoubleColon,
            _ => match word_operator(parser) {
                Some(&(_, _, precedence)) => precedence,
                None => return POSTGRES.get_next_precedence(parser),
            },
        };
        Some(Ok(self.prec_value(precedence)))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Hook<Expr>> {
        let Some(fuel) = self.fuel.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.fuel.set(fuel);
        match parser.peek_token_ref().token {
            // sqlparser would first try each of these as the name of a type.
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {
                Some(parser.parse_value().map(Expr::Value))
            }
            Token::Word(_) if parser.at_offset(1, "(") => {
                let casts = [
                    ("CAST (", CastKind::Cast),
                    ("TRYCAST (", CastKind::TryCast),
                    ("TRY_CAST (", CastKind::TryCast),
                ];
                if let Some((_, kind)) = casts.into_iter().find(|(phrase, _)| parser.eat(phrase)) {
                    return Some(cast(parser, kind));
                }
                if let Some(&(name, plain)) = ORDERED_FUNCTIONS.iter().find(|(name, _)| parser.at(name))
                    && !parser.at_offset(1, "( )")
                    && !at_attributes(parser, 1)
                {
                    return Some(ordered_call(parser, name, plain));
                }
                let is_column =
                    at_attributes(parser, 1) && !parser.at_any(&["CURRENT_DATE", "CURRENT_TIMESTAMP"]);
                is_column.then(|| parser.parse_identifier().map(Expr::Identifier))
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Hook<Expr>> {
        if let Some(comparison) = quantified_list(parser, left) {
            return Some(comparison);
        }
        let left = || Box::new(left.clone());
        if parser.eat("(") {
            return Some(conversion(parser, *left()));
        }
        if parser.eat("* *") {
            return Some(
                parser.parse_subexpr(precedence).map(|right| call("power", vec![*left(), right], Vec::new())),
            );
        }
        if let Some((phrase, op, _)) = word_operator(parser) {
            parser.eat(phrase);
            let right = parser.parse_subexpr(precedence).map(Box::new);
            return Some(right.map(|right| Expr::BinaryOp { left: left(), op: op.clone(), right }));
        }
        // sqlparser lets the right side of these swallow a following AND.
        if let Some(distinct) = parser.choose(&[("IS DISTINCT FROM", true), ("IS NOT DISTINCT FROM", false)])
        {
            let form = if distinct { Expr::IsDistinctFrom } else { Expr::IsNotDistinctFrom };
            return Some(parser.parse_subexpr(precedence).map(|right| form(left(), Box::new(right))));
        }
        let at = usize::from(parser.at("NOT"));
        // Teradata needs no parentheses around a list of one literal.
        if parser.at_offset(at, "IN")
            && matches!(
                parser.peek_nth_token_ref(at + 1).token,
                Token::Number(..) | Token::SingleQuotedString(_)
            )
        {
            (0..=at).for_each(|_| parser.advance_token());
            let only = parser.parse_value().map(Expr::Value);
            return Some(only.map(|only| Expr::InList { expr: left(), list: vec![only], negated: at == 1 }));
        }
        // sqlparser takes a list that opens with a subquery for that subquery.
        if parser.at_offset(at, "IN ( ( SELECT") && is_list(parser, at + 1) {
            (0..=at).for_each(|_| parser.advance_token());
            let list = parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr));
            return Some(list.map(|list| Expr::InList { expr: left(), list, negated: at == 1 }));
        }
        let quantified = parser.at_offset(at, "LIKE")
            && ["ANY (", "SOME (", "ALL ("].iter().any(|quantifier| parser.at_offset(at + 1, quantifier))
            && !["SELECT", "ARRAY"].iter().any(|word| parser.at_offset(at + 3, word));
        quantified.then(|| like_list(parser, &left()))
    }
}

/// Whether the parenthesis at `offset` holds more than the query in parentheses that it opens with.
fn is_list(parser: &Parser, offset: usize) -> bool {
    const QUERY_GOES_ON: [&str; 9] =
        [")", "UNION", "EXCEPT", "MINUS", "INTERSECT", "ORDER", "LIMIT", "OFFSET", "FETCH"];
    let first = parser.get_current_index() + 1 + offset;
    let (mut at, mut depth) = (first + 2, 1);
    while depth > 0 {
        match parser.token_at(at).token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return false,
            _ => {}
        }
        at += 1;
    }
    !QUERY_GOES_ON.iter().any(|word| is(&parser.token_at(at).token, word))
}

/// The operator that comes next, unless its word is an alias such as `mod` in `SELECT a mod FROM t`.
fn word_operator(parser: &Parser) -> Option<&'static (&'static str, BinaryOperator, Precedence)> {
    let operator = OPERATORS.iter().find(|(phrase, ..)| parser.at(phrase))?;
    let is_alias = parser.peek_nth_token_ref(1).token == Token::EOF
        || [",", ")", "FROM"].iter().any(|word| parser.at_offset(1, word));
    (!is_alias).then_some(operator)
}

/// `CSUM(value, key DESC)`, with the keys as the call's ORDER BY.
fn ordered_call(parser: &mut Parser, name: &str, plain: usize) -> Hook<Expr> {
    parser.advance_token();
    parser.parse_parenthesized(|parser| {
        let mut argument =
            || parser.parse_expr().and_then(|value| parser.expect_token(&Token::Comma).map(|_| value));
        let arguments = (0..plain).map(|_| argument()).collect::<Hook<_>>()?;
        let keys = parser.parse_comma_separated(Parser::parse_order_by_expr)?;
        Ok(call(name, arguments, vec![FunctionArgumentClause::OrderBy(keys)]))
    })
}

/// `x = ANY (a, b)`, with the list as a tuple. sqlparser reads the forms with a subquery or an array.
fn quantified_list(parser: &mut Parser, left: &Expr) -> Option<Hook<Expr>> {
    let compare_op = match parser.peek_token_ref().token {
        Token::Eq => BinaryOperator::Eq,
        Token::Neq => BinaryOperator::NotEq,
        Token::Lt => BinaryOperator::Lt,
        Token::LtEq => BinaryOperator::LtEq,
        Token::Gt => BinaryOperator::Gt,
        Token::GtEq => BinaryOperator::GtEq,
        _ => return None,
    };
    let all = parser.at_offset(1, "ALL (");
    let quantified = all || parser.at_offset(1, "ANY (") || parser.at_offset(1, "SOME (");
    if !quantified || ["SELECT", "WITH", "VALUES", "("].iter().any(|word| parser.at_offset(3, word)) {
        return None;
    }
    (0..2).for_each(|_| parser.advance_token());
    let list = parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr));
    Some(list.map(|mut list| {
        let is_number = matches!(&list[0], Expr::Value(value) if matches!(value.value, Value::Number(..)));
        let right = Box::new(if list.len() > 1 || is_number { Expr::Tuple(list) } else { list.remove(0) });
        let left = Box::new(left.clone());
        if all {
            Expr::AllOp { left, compare_op, right }
        } else {
            Expr::AnyOp { left, compare_op, right, is_some: false }
        }
    }))
}

fn call(function: &str, arguments: Vec<Expr>, clauses: Vec<FunctionArgumentClause>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(function)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}

/// `x LIKE ANY (a, b)` is `x LIKE a OR x LIKE b`, and with ALL it is their conjunction.
fn like_list(parser: &mut Parser, subject: &Expr) -> Hook<Expr> {
    let negated = parser.eat("NOT");
    let op = if parser.at("LIKE ALL") { BinaryOperator::And } else { BinaryOperator::Or };
    parser.eat_any(&["LIKE ANY", "LIKE SOME", "LIKE ALL"]);
    let patterns = parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr))?;
    // The subject is repeated, so nesting this form would multiply the tree.
    if patterns.len() > 1000 || subject.to_string().len() > 1000 {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let escape_char = parser.parse_escape_char()?;
    let tests = patterns.into_iter().map(|pattern| Expr::Like {
        negated,
        any: false,
        expr: Box::new(subject.clone()),
        pattern: Box::new(pattern),
        escape_char: escape_char.clone(),
    });
    let joined =
        tests.reduce(|a, b| Expr::BinaryOp { left: Box::new(a), op: op.clone(), right: Box::new(b) });
    Ok(Expr::Nested(Box::new(joined.expect("a list has an item"))))
}
