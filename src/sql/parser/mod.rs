//! Text to statements. sqlparser reads queries, expressions and types, and the statements around them are
//! read here from its tokens.

mod clauses;
mod control;
mod conversion;
mod copy;
mod cursor;
mod ddl;
mod dialect;
mod dml;
mod features;
pub(crate) mod fuzz;
mod partitions;
pub(crate) mod shape;
pub(crate) mod statement;
mod table;
mod tokens;
mod users;
mod words;

use ampdb_rows::{Code, Error, Name, Result};
use datafusion::sql::sqlparser::ast::{Expr, Ident, LockType, NonBlock, ObjectName, Query};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use ampdb_locks::Severity;
pub use copy::{CopyFormat, CopyOptions};
use dialect::AmpDialect;
use statement::{LockObject, Locking, Request, Statement};
use words::Words;

/// Why a text was not accepted. Both kinds pass through `?`.
enum Fault {
    Syntax(ParserError),
    Refused(Error),
}

type Parse<T> = std::result::Result<T, Fault>;

impl From<ParserError> for Fault {
    fn from(error: ParserError) -> Fault {
        Fault::Syntax(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Refused(error)
    }
}

pub(crate) fn unsupported(feature: impl std::fmt::Display) -> Error {
    Error::new(Code::Unsupported, format!("ampdb does not support {feature}"))
}

fn refuse<T>(feature: &str) -> Parse<T> {
    Err(unsupported(feature).into())
}

fn syntax(message: impl std::fmt::Display) -> Error {
    Error::new(Code::Syntax, format!("syntax error: {message}"))
}

pub(crate) fn name(identifier: &Ident) -> Name {
    Name::new(&identifier.value)
}

pub(crate) fn parts(object: &ObjectName) -> Vec<Name> {
    object.0.iter().filter_map(|part| part.as_ident()).map(name).collect()
}

/// Runs `read` over the whole text.
fn parse<T>(text: &str, read: impl FnOnce(&mut Parser) -> Parse<T>) -> Result<T> {
    let dialect = AmpDialect::for_text(text);
    let tokens = Tokenizer::new(&dialect, text).tokenize_with_location().map_err(syntax)?;
    let mut parser = Parser::new(&dialect)
        .with_recursion_limit(3 * tokens::MAX_NESTING)
        .with_tokens_with_locations(tokens::prepare(tokens)?);
    let whole = read(&mut parser).and_then(|read| match parser.peek_token_ref().token {
        Token::EOF => Ok(read),
        _ => parser.fail("the end of the statement"),
    });
    whole.map_err(|fault| match fault {
        Fault::Refused(error) => error,
        Fault::Syntax(ParserError::RecursionLimitExceeded) => tokens::too_deep(),
        Fault::Syntax(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => {
            features::lacking(&parser).map_or_else(|| syntax(message), unsupported)
        }
    })
}

/// One statement, without its semicolon.
pub(crate) fn request(text: &str) -> Result<Request> {
    parse(text, |parser| read_request(parser, text))
}

pub(crate) fn query(text: &str) -> Result<Query> {
    parse(text, |parser| Ok(*parser.parse_query()?))
}

pub(crate) fn expression(text: &str) -> Result<Expr> {
    parse(text, |parser| Ok(parser.parse_expr()?))
}

pub(crate) fn object_name(text: &str) -> Result<ObjectName> {
    parse(text, |parser| parser.object())
}

fn read_request(parser: &mut Parser, text: &str) -> Parse<Request> {
    let explain = if parser.eat("EXPLAIN") { Some(explain_options(parser)?) } else { None };
    let mut locking = lock_modifiers(parser)?;
    let mut statement =
        if !locking.is_empty() && parser.at_end() { Statement::Lock } else { read_statement(parser, text)? };
    if let Statement::Select(query) | Statement::Declare { query, .. } = &mut statement {
        locking.extend(
            query
                .locks
                .drain(..)
                .map(|clause| match clause.nonblock {
                    Some(NonBlock::SkipLocked) => refuse("SKIP LOCKED"),
                    nonblock => Ok(Locking {
                        object: LockObject::Row,
                        severity: if clause.lock_type == LockType::Update {
                            Severity::Write
                        } else {
                            Severity::Read
                        },
                        nowait: nonblock.is_some(),
                    }),
                })
                .collect::<Parse<Vec<_>>>()?,
        );
    }
    Ok(Request { explain, locking, statement })
}

/// Each family of statements reads those that begin with its words.
fn read_statement(parser: &mut Parser, text: &str) -> Parse<Statement> {
    if let Some(statement) = dml::statement(parser)? {
        return Ok(statement);
    }
    if let Some(control) = control::statement(parser)? {
        return Ok(Statement::Control(control));
    }
    if let Some(show) = control::show(parser)? {
        return Ok(Statement::Show(show));
    }
    if let Some(definition) = ddl::statement(parser, text)? {
        return Ok(Statement::Define(definition));
    }
    if let Some(statement) = cursor::statement(parser)? {
        return Ok(statement);
    }
    if parser.eat("COPY") {
        return copy::statement(parser);
    }
    ddl::refuse_by_name(parser)?;
    parser.fail("a statement")
}

/// Whether the request is to be run as well as explained.
fn explain_options(parser: &mut Parser) -> Parse<bool> {
    const OPTIONS: [&str; 7] = ["ANALYZE", "VERBOSE", "COSTS", "BUFFERS", "TIMING", "SUMMARY", "FORMAT"];
    let mut analyze = parser.eat("ANALYZE");
    parser.eat("VERBOSE");
    if OPTIONS.iter().any(|option| parser.at_offset(1, option)) && parser.eat("(") {
        parser.list(|parser| {
            let analyzes = parser.at("ANALYZE");
            if parser.at("FORMAT") && !parser.at("FORMAT TEXT") {
                return refuse("EXPLAIN in any format but text");
            }
            if !parser.eat_any(&OPTIONS) {
                return parser.fail("an option of EXPLAIN");
            }
            let on = !parser.eat_any(&["FALSE", "OFF"]);
            parser.eat_any(&["TRUE", "ON", "TEXT"]);
            analyze |= analyzes && on;
            Ok(())
        })?;
        parser.need(")")?;
    }
    Ok(analyze)
}

/// Teradata's LOCKING modifiers, and PostgreSQL's LOCK statement.
fn lock_modifiers(parser: &mut Parser) -> Parse<Vec<Locking>> {
    // PostgreSQL's longer modes come first, each as the weakest severity that excludes as much.
    const SEVERITIES: [(&str, Severity); 13] = [
        ("ACCESS EXCLUSIVE", Severity::Exclusive),
        ("ACCESS SHARE", Severity::Access),
        ("ROW SHARE", Severity::Read),
        ("ROW EXCLUSIVE", Severity::Write),
        ("SHARE ROW EXCLUSIVE", Severity::Write),
        ("SHARE UPDATE EXCLUSIVE", Severity::Write),
        ("ACCESS", Severity::Access),
        ("LOAD COMMITTED", Severity::Access),
        ("READ", Severity::Read),
        ("SHARE", Severity::Read),
        ("WRITE", Severity::Write),
        ("EXCLUSIVE", Severity::Exclusive),
        ("EXCL", Severity::Exclusive),
    ];
    let mut locking = Vec::new();
    while parser.eat_any(&["LOCKING", "LOCK"]) {
        let objects = if parser.eat("ROW") {
            vec![LockObject::Row]
        } else if parser.eat("DATABASE") {
            vec![LockObject::Database(parser.name()?)]
        } else {
            parser.eat_any(&["TABLE", "VIEW"]);
            parser.list(|parser| Ok(LockObject::Table(parser.object()?)))?
        };
        let introduced = parser.eat_any(&["FOR", "IN"]);
        let severity = match parser.choose(&SEVERITIES) {
            Some(severity) => severity,
            None if !introduced && (parser.at_end() || parser.at("NOWAIT")) => Severity::Exclusive,
            None => return parser.fail("ACCESS, READ, WRITE or EXCLUSIVE"),
        };
        parser.eat("MODE");
        let nowait = parser.eat("NOWAIT");
        locking.extend(objects.into_iter().map(|object| Locking { object, severity, nowait }));
    }
    Ok(locking)
}

/// What follows AS in a view's definition.
pub(crate) fn view_body(text: &str) -> Result<(Vec<Locking>, Box<Query>)> {
    parse(text, ddl::view_body)
}
