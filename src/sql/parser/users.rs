//! Statements about users and their rights.

use ampdb_rows::{Code, Error, Name};
use datafusion::sql::sqlparser::parser::Parser;
use postgres_protocol::password::scram_sha_256;

use super::statement::{Definition, Granted, Rights};
use super::words::Words;
use super::{Fault, Parse, refuse, syntax, unsupported};
use crate::users::Right;

const MAX_PASSWORD_BYTES: usize = 1024;

pub(super) fn statement(parser: &mut Parser) -> Parse<Option<Definition>> {
    let users = [("CREATE USER", true), ("ALTER USER", false), ("MODIFY USER", false)];
    Ok(Some(if let Some(new) = parser.choose(&users) {
        // The usual message quotes the token that was found, which could be the password.
        user(parser, new).map_err(|fault| match fault {
            Fault::Syntax(_) => syntax("expected the user's name, PASSWORD and the password").into(),
            refused => refused,
        })?
    } else if parser.eat("DROP USER") {
        Definition::DropUser { if_exists: parser.eat("IF EXISTS"), names: parser.list(Words::name)? }
    } else if let Some(grant) = parser.choose(&[("GRANT", true), ("REVOKE", false)]) {
        Definition::Rights(rights(parser, grant)?)
    } else {
        return Ok(None);
    }))
}

fn user(parser: &mut Parser, new: bool) -> Parse<Definition> {
    const QUOTAS: [&str; 5] = ["PERMANENT =", "PERM =", "SPOOL =", "TEMPORARY =", "ACCOUNT ="];
    const NOISE: [&str; 10] = [
        "AS",
        "WITH",
        ",",
        "BYTES",
        "LOGIN",
        "ENCRYPTED",
        "NOSUPERUSER",
        "NOCREATEDB",
        "NOCREATEROLE",
        "NO FALLBACK",
    ];
    let (name, mut verifier) = (parser.name()?, None);
    parser.after("FROM", Words::name)?;
    while !parser.at_end() {
        if parser.eat_any(&["PASSWORD =", "PASSWORD"]) {
            if parser.at("NULL") {
                return refuse("users with no password");
            }
            verifier = Some(verifier_of(parser.atom()?)?);
        } else if parser.eat_any(&QUOTAS) {
            parser.atom()?;
        } else if parser.at_any(&["SUPERUSER", "CREATEDB", "CREATEROLE", "VALID", "DEFAULT", "RENAME", "SET"])
        {
            return refuse("options for a user other than its password");
        } else if !parser.eat_any(&NOISE) {
            return parser.fail("PASSWORD");
        }
    }
    verifier.map_or_else(|| parser.fail("PASSWORD"), |verifier| Ok(Definition::User { name, verifier, new }))
}

/// psql's `\password` sends a verifier, so that the password never leaves the client.
fn verifier_of(password: String) -> Parse<String> {
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
        return Err(Error::new(
            Code::BadParameter,
            format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes"),
        )
        .into());
    }
    let hashed = matches!(
        password.split(['$', ':']).collect::<Vec<_>>()[..],
        ["SCRAM-SHA-256", iterations, _, stored_key, server_key]
            if iterations.parse::<u32>().is_ok() && stored_key.len() == 44 && server_key.len() == 44
    );
    Ok(if hashed { password } else { scram_sha_256(password.as_bytes()) })
}

fn rights(parser: &mut Parser, grant: bool) -> Parse<Rights> {
    const CHANGES: [&str; 3] = ["INSERT", "UPDATE", "DELETE"];
    let words = parser.list(Words::name)?;
    parser.eat("PRIVILEGES");
    let right_of = |word: &Name| match word.key() {
        "select" | "read" => Ok(Right::Read),
        "write" | "insert" | "update" | "delete" | "truncate" => Ok(Right::Write),
        "all" => Ok(Right::All),
        _ => Err(unsupported(format!("the right {word}")).with_hint("The rights are READ, WRITE and ALL.")),
    };
    let rights = words.iter().map(right_of).collect::<Result<Vec<_>, _>>()?.into_iter();
    let right = if grant { rights.max() } else { rights.min() }.expect("a list has an item");
    let listed = |word: &str| words.iter().any(|given| given.matches(word));
    if grant && right == Right::Write && !listed("WRITE") && !CHANGES.into_iter().all(listed) {
        let refusal = unsupported("granting only some of INSERT, UPDATE and DELETE");
        return Err(refusal.with_hint("Grant all three, or WRITE.").into());
    }
    if parser.at("(") {
        return refuse("rights on single columns");
    }
    parser.need("ON")?;
    let objects = if parser.eat_any(&["DATABASE", "SCHEMA", "ALL TABLES IN SCHEMA"]) {
        parser.list(|parser| Ok(Granted::Database(parser.name()?)))?
    } else {
        let kind = if parser.eat_any(&["TABLE", "VIEW"]) { Granted::Table } else { Granted::Either };
        parser.list(|parser| Ok(kind(parser.object()?)))?
    };
    parser.need(if grant { "TO" } else { "FROM" })?;
    let users = parser.list(Words::name)?;
    if parser.at("WITH GRANT OPTION") {
        return refuse("WITH GRANT OPTION");
    }
    Ok(Rights { grant, right, objects, users })
}
