//! CAST, and Teradata's attributes after a value, as in `day (FORMAT 'YYYYMMDD') (CHAR(8))`.

use datafusion::sql::sqlparser::ast::{
    CastFormat, CastKind, DataType, Expr, Ident, ObjectName, ValueWithSpan,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::{CASE_RULES, Hook};
use super::words::Words;

/// Whether a parenthesis opens Teradata's attributes of a value, and not a function's arguments.
pub(super) fn at_attributes(parser: &Parser, offset: usize) -> bool {
    const OPENINGS: [&str; 16] = [
        "CASESPECIFIC )",
        "NOT CASESPECIFIC",
        "NOT CS )",
        "INTEGER )",
        "INT )",
        "BIGINT )",
        "SMALLINT )",
        "BYTEINT )",
        "FLOAT )",
        "DECIMAL (",
        "NUMERIC (",
        "TIMESTAMP (",
        "VARCHAR (",
        "CHAR (",
        "DATE , FORMAT",
        "TIMESTAMP , FORMAT",
    ];
    let quoted = matches!(parser.peek_nth_token_ref(offset + 2).token, Token::SingleQuotedString(_));
    parser.at_offset(offset, "(")
        && (OPENINGS.iter().any(|opening| parser.at_offset(offset + 1, opening))
            || quoted && ["FORMAT", "TITLE"].iter().any(|word| parser.at_offset(offset + 1, word)))
}

pub(super) fn cast(parser: &mut Parser, kind: CastKind) -> Hook<Expr> {
    let value = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::AS)?;
    attributes(parser, value, kind)
}

pub(super) fn conversion(parser: &mut Parser, value: Expr) -> Hook<Expr> {
    attributes(parser, value, CastKind::Cast)
}

/// A type and its attributes, up to the closing parenthesis. A FORMAT or TITLE with no type only tells a
/// report how to show the value.
fn attributes(parser: &mut Parser, mut value: Expr, kind: CastKind) -> Hook<Expr> {
    let (mut data_type, mut format, mut case_specific) = (None::<DataType>, None, None);
    loop {
        if let Some(specific) = parser.choose(&CASE_RULES) {
            case_specific = Some(specific);
        } else if parser.eat("FORMAT") {
            format = Some(parser.parse_value()?);
        } else if parser.eat_any(&["TITLE", "CHARACTER SET"]) {
            parser.advance_token();
        } else if data_type.is_none() {
            data_type = Some(parser.parse_data_type()?);
        } else {
            parser.expect_token(&Token::RParen)?;
            break;
        }
        if parser.eat(")") {
            break;
        }
        parser.eat(",");
    }
    if let Some(data_type) = data_type {
        // `CAST(d (FORMAT 'YYYYMMDD') AS CHAR(8))` writes the date in that format.
        if let Expr::Cast { expr, data_type: DataType::Unspecified, format: shown, .. } = value {
            (value, format) = (*expr, format.or(shown.map(format_text)));
        }
        let format = format.map(CastFormat::Value);
        value = Expr::Cast { kind, expr: Box::new(value), data_type, format };
    } else if format.is_some() {
        let (data_type, format) = (DataType::Unspecified, format.map(CastFormat::Value));
        value = Expr::Cast { kind, expr: Box::new(value), data_type, format };
    }
    Ok(match case_specific {
        Some(specific) => {
            let collation = Ident::new(if specific { "CASESPECIFIC" } else { "NOT_CASESPECIFIC" });
            Expr::Collate { expr: Box::new(value), collation: ObjectName::from(vec![collation]) }
        }
        None => value,
    })
}

fn format_text(format: CastFormat) -> ValueWithSpan {
    let (CastFormat::Value(text) | CastFormat::ValueAtTimeZone(text, _)) = format;
    text
}
