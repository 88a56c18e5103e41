//! Statements about the session: transactions, settings, SHOW and HELP.

use ampdb_rows::{Code, Error};
use datafusion::sql::sqlparser::parser::Parser;

use super::statement::{Control, Show};
use super::words::Words;
use super::{Parse, refuse};

const NOISE: [&str; 2] = ["TRANSACTION", "WORK"];

pub(super) fn statement(parser: &mut Parser) -> Parse<Option<Control>> {
    Ok(Some(if parser.eat("BT") {
        Control::Begin { nests: true, read_only: None }
    } else if parser.eat("ET") {
        Control::EndTransaction { strict: true }
    } else if parser.eat_any(&["BEGIN", "START TRANSACTION"]) {
        parser.eat_any(&NOISE);
        Control::Begin { nests: false, read_only: transaction_modes(parser)? }
    } else if parser.eat("END TRANSACTION") {
        Control::EndTransaction { strict: false }
    } else if parser.eat_any(&["COMMIT", "END"]) {
        parser.eat_any(&NOISE);
        Control::Commit
    } else if parser.eat("DUMP TO") {
        Control::Dump(super::copy::options(parser, "STDOUT")?.0)
    } else if parser.eat("ABORT SESSION") {
        let session = u32::try_from(parser.integer()?).or_else(|_| parser.fail("a session number"))?;
        Control::AbortSession(session)
    } else if parser.eat_any(&["ROLLBACK", "ABORT"]) {
        parser.eat_any(&NOISE);
        if parser.eat_any(&["TO SAVEPOINT", "TO"]) {
            Control::RollbackTo(parser.name()?)
        } else if parser.at_end() {
            Control::Rollback
        } else {
            return refuse("a conditional or chained ROLLBACK");
        }
    } else if parser.eat("SAVEPOINT") {
        Control::Savepoint(parser.name()?)
    } else if parser.eat_any(&["RELEASE SAVEPOINT", "RELEASE"]) {
        Control::Release(parser.name()?)
    } else if parser.eat_any(&["DATABASE", "USE"]) {
        setting("database", parser.atom()?)
    } else if parser.eat_any(&["SET", "SS"]) {
        set(parser)?
    } else if parser.eat("RESET ALL") {
        Control::ResetAll
    } else if parser.eat("RESET") {
        Control::Set { name: setting_name(parser)?, value: None, local: false }
    } else if parser.eat("UNLISTEN *") {
        Control::Unlisten
    } else if parser.eat("DISCARD ALL") {
        Control::DiscardAll
    } else if parser.eat_any(&["DEALLOCATE PREPARE", "DEALLOCATE"]) {
        Control::Deallocate(if parser.eat("ALL") { None } else { Some(parser.atom()?) })
    } else {
        return Ok(None);
    }))
}

/// Whether READ ONLY or READ WRITE was asked for. Every isolation level runs as serializable.
fn transaction_modes(parser: &mut Parser) -> Parse<Option<bool>> {
    const LEVELS: [&str; 8] = [
        "SERIALIZABLE",
        "REPEATABLE READ",
        "READ COMMITTED",
        "READ UNCOMMITTED",
        "SNAPSHOT",
        "SR",
        "RU",
        "RC",
    ];
    let mut read_only = None;
    while !parser.at_end() {
        if let Some(chosen) = parser.choose(&[("READ ONLY", true), ("READ WRITE", false)]) {
            read_only = Some(chosen);
        } else if !(parser.eat("ISOLATION LEVEL") && parser.eat_any(&LEVELS)
            || parser.eat_any(&["DEFERRABLE", "NOT DEFERRABLE", ","]))
        {
            return parser.fail("ISOLATION LEVEL, READ ONLY or READ WRITE");
        }
    }
    Ok(read_only)
}

fn setting(name: &str, value: String) -> Control {
    Control::Set { name: name.into(), value: Some(value), local: false }
}

fn setting_name(parser: &mut Parser) -> Parse<String> {
    let phrases = [
        ("TIME ZONE", "timezone"),
        ("NAMES", "client_encoding"),
        ("SCHEMA", "search_path"),
        ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
        ("SESSION AUTHORIZATION", "session_authorization"),
    ];
    match parser.choose(&phrases) {
        Some(name) => Ok(name.into()),
        None => Ok(parser.name()?.as_str().to_lowercase()),
    }
}

fn set(parser: &mut Parser) -> Parse<Control> {
    let scopes = [
        ("TRANSACTION", ("transaction_read_only", true)),
        ("SESSION CHARACTERISTICS AS TRANSACTION", ("default_transaction_read_only", false)),
    ];
    if let Some((name, local)) = parser.choose(&scopes) {
        return Ok(match transaction_modes(parser)? {
            Some(read_only) => Control::Set { name: name.into(), value: Some(read_only.to_string()), local },
            None => setting("default_transaction_isolation", "serializable".into()),
        });
    }
    let local = parser.eat("LOCAL");
    if !parser.at("SESSION AUTHORIZATION") {
        parser.eat("SESSION");
    }
    let name = setting_name(parser)?;
    parser.eat_any(&["=", "TO"]);
    if parser.eat_any(&["DEFAULT", "LOCAL"]) {
        return Ok(Control::Set { name, value: None, local });
    }
    let value = parser.list(Words::atom)?.join(", ");
    parser.eat("UPDATE");
    let local = parser.choose(&[("FOR SESSION", false), ("FOR TRANSACTION", true)]).unwrap_or(local);
    if name == "role" {
        return Err(Error::new(Code::Unsupported, "ampdb does not support roles").into());
    }
    Ok(Control::Set { name, value: Some(value), local })
}

pub(super) fn show(parser: &mut Parser) -> Parse<Option<Show>> {
    Ok(Some(if parser.eat_any(&["SHOW TABLE", "SHOW VIEW", "SHOW CREATE TABLE", "SHOW CREATE VIEW"]) {
        Show::Definition(parser.object()?)
    } else if parser.eat_any(&["SHOW ALL", "HELP SESSION"]) {
        Show::AllSettings
    } else if !parser.at_any(&["SHOW MACRO", "SHOW PROCEDURE", "SHOW JOIN INDEX"]) && parser.eat("SHOW") {
        Show::Setting(setting_name(parser)?)
    } else if parser.eat_any(&["HELP TABLE", "HELP VIEW"]) {
        Show::HelpTable(parser.object()?)
    } else if parser.eat("HELP DATABASE") {
        Show::HelpDatabase(parser.name()?)
    } else {
        return Ok(None);
    }))
}
