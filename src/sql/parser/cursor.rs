//! DECLARE, FETCH, MOVE and CLOSE. Cursors only go forward.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::statement::{Control, Fetch, Statement};
use super::words::Words;
use super::{Parse, refuse};

const SCROLLING: &str = "cursors that move backward or to a position";

pub(super) fn statement(parser: &mut Parser) -> Parse<Option<Statement>> {
    Ok(Some(if parser.eat("DECLARE") {
        let name = parser.name()?;
        while parser.eat_any(&["NO SCROLL", "INSENSITIVE", "ASENSITIVE"]) {}
        if parser.at_any(&["SCROLL", "BINARY"]) {
            return refuse(if parser.at("SCROLL") {
                SCROLLING
            } else {
                "BINARY cursors; ask for binary results"
            });
        }
        parser.need("CURSOR")?;
        let hold = parser.choose(&[("WITH HOLD", true), ("WITHOUT HOLD", false)]).unwrap_or(false);
        parser.need("FOR")?;
        Statement::Declare { name, query: parser.parse_query()?, hold }
    } else if let Some(skips) = parser.choose(&[("FETCH", false), ("MOVE", true)]) {
        if parser.at_any(&["PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD", "-"]) {
            return refuse(SCROLLING);
        }
        parser.eat_any(&["NEXT", "FORWARD"]);
        let count = match parser.peek_token_ref().token {
            Token::Number(..) => parser.integer()? as u64,
            _ => parser.choose(&[("ALL", u64::MAX)]).unwrap_or(1),
        };
        parser.eat_any(&["FROM", "IN"]);
        Statement::Fetch(Fetch { cursor: parser.name()?, count, skips })
    } else if parser.eat("CLOSE") {
        Statement::Control(Control::Close(if parser.eat("ALL") { None } else { Some(parser.name()?) }))
    } else {
        return Ok(None);
    }))
}
