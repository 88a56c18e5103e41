//! Teradata's clauses that ampdb lacks. They are looked for only in a statement that did not parse.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::INTERVAL_UNITS;
use super::words::is;

const CLAUSES: [(&str, &str); 25] = [
    ("EXPAND ON", "EXPAND ON and period types"),
    ("SELECT NORMALIZE", "NORMALIZE and period types"),
    ("PERIOD (", "period types"),
    ("P_INTERSECT", "period types"),
    ("VALIDTIME", "temporal tables"),
    ("TRANSACTIONTIME", "temporal tables"),
    ("RESET WHEN", "RESET WHEN in a window"),
    ("AND CONSUME", "queue tables"),
    ("LOGGING ERRORS", "error tables in SQL; use ampdb load --max-errors"),
    ("LOGGING ALL ERRORS", "error tables in SQL; use ampdb load --max-errors"),
    ("WITH SUM (", "the WITH ... BY summary clause; use ROLLUP"),
    ("WITH COUNT (", "the WITH ... BY summary clause; use ROLLUP"),
    ("WITH AVG (", "the WITH ... BY summary clause; use ROLLUP"),
    ("( ON", "table operators"),
    ("( NAMED", "the NAMED attribute; use AS"),
    ("GROUP BY TIME (", "time series"),
    ("PRIMARY TIME INDEX", "time series"),
    ("WITH CHECK OPTION", "WITH CHECK OPTION"),
    ("BEGIN LOGGING", "access logging"),
    ("BEGIN QUERY LOGGING", "query logging"),
    ("ISOLATED LOADING", "load isolation"),
    ("PREPARE TRANSACTION", "two-phase commit"),
    ("COMMIT PREPARED", "two-phase commit"),
    ("USING UNICODE_TO_LATIN", "TRANSLATE between character sets: all text is Unicode"),
    ("USING LATIN_TO_UNICODE", "TRANSLATE between character sets: all text is Unicode"),
];

const QUALIFIER: &str =
    "interval qualifiers; subtract without one, use MONTHS_BETWEEN, or put AS before an alias";

/// The name of the first such clause among the statement's tokens.
pub(super) fn lacking(parser: &Parser) -> Option<&'static str> {
    let token = |at: usize| &parser.token_at(at).token;
    let starts = |at: usize, phrase: &str| phrase.split(' ').zip(at..).all(|(word, at)| is(token(at), word));
    let mut places = (0..).take_while(|&at| *token(at) != Token::EOF);
    places.find_map(|at| {
        let qualified = *token(at) == Token::RParen && INTERVAL_UNITS.iter().any(|unit| starts(at + 1, unit));
        CLAUSES
            .iter()
            .find(|(phrase, _)| starts(at, phrase))
            .map(|(_, name)| *name)
            .or(qualified.then_some(QUALIFIER))
    })
}
