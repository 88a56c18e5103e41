//! Statements that define things, apart from the body of CREATE TABLE.

use ampdb_rows::Name;
use datafusion::sql::sqlparser::ast::{Ident, ObjectNamePart, Query};
use datafusion::sql::sqlparser::parser::Parser;

use super::statement::{Alteration, Definition, Elements, Key, KeyKind, Locking};
use super::words::Words;
use super::{Parse, lock_modifiers, partitions, refuse, table};

pub(super) fn statement(parser: &mut Parser, text: &str) -> Parse<Option<Definition>> {
    let views =
        [("CREATE VIEW", false), ("CV", false), ("REPLACE VIEW", true), ("CREATE OR REPLACE VIEW", true)];
    let statistics = [("VACUUM", "VACUUM"), ("ANALYZE", "ANALYZE")];
    Ok(Some(if parser.eat_any(&["CREATE DATABASE", "CREATE SCHEMA", "CD"]) {
        let if_not_exists = parser.eat("IF NOT EXISTS");
        let name = parser.name()?;
        // Owners, space quotas, journals and locales mean nothing here.
        if parser.at_any(&["FROM", "AS", "WITH", "OWNER", "ENCODING", "AUTHORIZATION"]) {
            parser.skip_rest();
        }
        Definition::CreateDatabase { name, if_not_exists }
    } else if parser.eat_any(&["DROP DATABASE", "DROP SCHEMA"]) {
        let (if_exists, name) = (parser.eat("IF EXISTS"), parser.name()?);
        let cascade = parser.choose(&[("CASCADE", true), ("RESTRICT", false)]).unwrap_or(false);
        Definition::DropDatabase { name, if_exists, cascade, keep: false }
    } else if parser.eat_any(&["DELETE DATABASE", "DEL DATABASE"]) {
        let name = parser.name()?;
        parser.eat("ALL");
        Definition::DropDatabase { name, if_exists: false, cascade: true, keep: true }
    } else if let Some(replace) = parser.choose(&views) {
        let (name, columns) = (parser.object()?, parser.optional_names()?);
        parser.need("AS")?;
        let text = rest_of(text, parser).into();
        view_body(parser)?;
        Definition::CreateView { name, replace, columns, text }
    } else if let Some(create) = table::create(parser)? {
        Definition::CreateTable(Box::new(create))
    } else if let Some(view) = parser.choose(&[("DROP TABLE", false), ("DROP VIEW", true)]) {
        let (if_exists, names) = (parser.eat("IF EXISTS"), parser.list(Words::object)?);
        parser.eat_any(&["CASCADE", "RESTRICT", "ALL"]);
        Definition::Drop { view, names, if_exists }
    } else if parser.eat_any(&["RENAME TABLE", "RENAME VIEW"]) {
        let from = parser.object()?;
        if !parser.eat("AS") {
            parser.need("TO")?;
        }
        Definition::Rename { from, to: parser.object()?, if_exists: false }
    } else if parser.eat("ALTER TABLE") {
        alter(parser)?
    } else if let Some(kind) =
        parser.choose(&[("CREATE UNIQUE INDEX", KeyKind::UniqueIndex), ("CREATE INDEX", KeyKind::NonUnique)])
    {
        create_index(parser, kind)?
    } else if parser.eat("DROP INDEX") {
        drop_index(parser)?
    } else if parser.eat("COMMENT") {
        parser.eat("ON");
        if parser.at_any(&["DATABASE", "USER", "SCHEMA", "INDEX", "CONSTRAINT"]) {
            return refuse("comments on anything but tables, views and columns");
        }
        let on_column =
            parser.choose(&[("COLUMN", true), ("TABLE", false), ("VIEW", false)]).unwrap_or(false);
        let object = parser.object()?;
        parser.eat_any(&["IS", "AS"]);
        let text = if parser.eat("NULL") { None } else { Some(parser.parse_literal_string()?) };
        Definition::Comment { object, on_column, text }
    } else if parser.eat_any(&["COLLECT", "DROP STATISTICS", "DROP STATS"]) {
        collect_statistics(parser)?
    } else if let Some(tag) = parser.choose(&statistics) {
        if parser.at("(") {
            parser.skip();
        }
        while parser.eat_any(&["FULL", "FREEZE", "VERBOSE", "ANALYZE"]) {}
        let tables = if parser.at_end() { Vec::new() } else { parser.list(Words::object)? };
        Definition::CollectStatistics { tables, tag }
    } else {
        return super::users::statement(parser);
    }))
}

/// The text from the next token on.
fn rest_of<'a>(text: &'a str, parser: &Parser) -> &'a str {
    let start = parser.peek_token_ref().span.start;
    let lines = text.split_inclusive('\n').take((start.line as usize).saturating_sub(1));
    let mut rest = text[lines.map(str::len).sum()..].chars();
    rest.by_ref().take((start.column as usize).saturating_sub(1)).for_each(drop);
    rest.as_str()
}

pub(super) fn view_body(parser: &mut Parser) -> Parse<(Vec<Locking>, Box<Query>)> {
    if parser.at_any(&["( LOCKING", "( LOCK"]) {
        parser.need("(")?;
        let body = (lock_modifiers(parser)?, parser.parse_query()?);
        parser.need(")")?;
        return Ok(body);
    }
    Ok((lock_modifiers(parser)?, parser.parse_query()?))
}

/// Statistics cover a whole table, so the columns that are named make no difference.
fn collect_statistics(parser: &mut Parser) -> Parse<Definition> {
    parser.eat("SUMMARY");
    parser.eat_any(&["STATISTICS", "STATS", "STAT"]);
    if parser.at_any(&["USING", "COLUMN", "INDEX", "UNIQUE"]) {
        while !(parser.at_end() || parser.at("ON")) {
            parser.skip();
        }
    }
    parser.eat("ON");
    let tables = vec![parser.object()?];
    parser.skip_rest();
    Ok(Definition::CollectStatistics { tables, tag: "COLLECT STATISTICS" })
}

/// `CREATE INDEX i (a) ON t`, or PostgreSQL's `CREATE INDEX i ON t (a)`.
fn create_index(parser: &mut Parser, kind: KeyKind) -> Parse<Definition> {
    let if_not_exists = parser.eat("IF NOT EXISTS");
    let name = if parser.at_any(&["(", "ON"]) { None } else { Some(parser.name()?) };
    let mut columns = parser.optional_names()?;
    parser.need("ON")?;
    let table = parser.object()?;
    if columns.is_empty() {
        parser.after("USING", Words::name)?;
        columns = parser.enclosed(|parser| parser.list(index_column))?;
        if parser.at("WHERE") {
            return refuse("partial indexes");
        }
    }
    let mut elements = Elements::default();
    table::add_key(&mut elements, Key { name, columns, kind });
    Ok(Definition::Alter {
        table,
        if_exists: false,
        changes: vec![Alteration::Add { elements, if_not_exists }],
    })
}

fn index_column(parser: &mut Parser) -> Parse<Name> {
    if parser.at("(") || parser.at_offset(1, "(") {
        return refuse("indexes on expressions");
    }
    let column = parser.name()?;
    parser.eat_any(&["ASC", "DESC"]);
    Ok(column)
}

/// A name that is not found may be that of a non-unique index, which was never built, so it gets only a notice.
fn drop_index(parser: &mut Parser) -> Parse<Definition> {
    parser.eat("IF EXISTS");
    let change = if parser.at("(") {
        Alteration::DropKey(parser.names()?)
    } else {
        let name = parser.name()?;
        if parser.at_end() {
            return Ok(Definition::DropIndex(name));
        }
        Alteration::DropConstraint { name, if_exists: true }
    };
    parser.need("ON")?;
    Ok(Definition::Alter { table: parser.object()?, if_exists: false, changes: vec![change] })
}

fn alter(parser: &mut Parser) -> Parse<Definition> {
    let if_exists = parser.eat("IF EXISTS");
    parser.eat("ONLY");
    let table = parser.object()?;
    if parser.eat("RENAME TO") {
        // The table stays in its database.
        let mut to = table.clone();
        to.0.pop();
        to.0.push(ObjectNamePart::Identifier(Ident::with_quote('"', parser.name()?.as_str())));
        return Ok(Definition::Rename { from: table, to, if_exists });
    }
    let mut elements = Elements::default();
    table::options(parser, &mut elements.notices)?;
    let mut changes = vec![Alteration::Add { elements, if_not_exists: false }];
    if parser.eat("MODIFY") {
        if parser.eat("PRIMARY INDEX") && parser.at("(") {
            changes.push(Alteration::SetPrimaryIndex(parser.names()?));
        }
        if !parser.at_end() && !parser.at_any(&["ADD RANGE", "DROP RANGE"]) {
            return refuse("MODIFY of anything but the primary index's columns and the first level's ranges");
        }
    }
    while !parser.at_end() {
        changes.push(alteration(parser)?);
        parser.eat(",");
        if parser.eat("WITH DELETE") {
            for change in &mut changes {
                if let Alteration::DropRanges { with_delete, .. } = change {
                    *with_delete = true;
                }
            }
        } else if parser.at("WITH INSERT") {
            return refuse("WITH INSERT on DROP RANGE");
        }
    }
    Ok(Definition::Alter { table, if_exists, changes })
}

fn alteration(parser: &mut Parser) -> Parse<Alteration> {
    Ok(if parser.eat("ADD RANGE BETWEEN") {
        Alteration::AddRanges(partitions::ranges(parser)?)
    } else if parser.eat("DROP RANGE BETWEEN") {
        Alteration::DropRanges { ranges: partitions::ranges(parser)?, with_delete: false }
    } else if parser.at("DROP RANGE WHERE") {
        return refuse("dropping ranges by partition number");
    } else if parser.eat_any(&["ADD COLUMN", "ADD"]) {
        let (if_not_exists, mut elements) = (parser.eat("IF NOT EXISTS"), Elements::default());
        table::element(parser, &mut elements)?;
        Alteration::Add { elements, if_not_exists }
    } else if parser.eat("DROP CONSTRAINT") {
        Alteration::DropConstraint { if_exists: parser.eat("IF EXISTS"), name: parser.name()? }
    } else if parser.eat_any(&["DROP COLUMN", "DROP"]) {
        Alteration::DropColumn { if_exists: parser.eat("IF EXISTS"), name: parser.name()? }
    } else if parser.eat_any(&["RENAME COLUMN", "RENAME"]) {
        let from = parser.name()?;
        if !parser.eat("AS") {
            parser.need("TO")?;
        }
        Alteration::RenameColumn { from, to: parser.name()? }
    } else if parser.eat_any(&["ALTER COLUMN", "ALTER"]) {
        let column = parser.name()?;
        if let Some(nullable) = parser.choose(&[("DROP NOT NULL", true), ("SET NOT NULL", false)]) {
            Alteration::SetNullable { column, nullable }
        } else if parser.eat("DROP DEFAULT") {
            Alteration::SetDefault { column, default: None }
        } else if parser.eat("SET DEFAULT") {
            Alteration::SetDefault { column, default: Some(table::default(parser)?) }
        } else if parser.eat_any(&["TYPE", "SET DATA TYPE"]) {
            let data_type = crate::query::data_type(&parser.parse_data_type()?)?;
            if parser.at("USING") {
                return refuse("USING in a change of type");
            }
            Alteration::SetType { column, data_type }
        } else {
            return refuse("changing a column's identity or storage");
        }
    } else {
        return parser.fail("ADD, DROP, RENAME or ALTER");
    })
}

/// Refuses statements that Teradata or PostgreSQL would accept, by the name of their feature.
pub(super) fn refuse_by_name(parser: &mut Parser) -> Parse<()> {
    const STATEMENTS: [(&str, &str); 14] = [
        ("EXEC", "macros"),
        ("EXECUTE", "macros or EXECUTE"),
        ("PREPARE", "PREPARE; prepare statements through the driver"),
        ("CALL", "stored procedures"),
        ("DO", "anonymous code blocks"),
        ("USING", "the USING request modifier; use $1, $2 as parameters"),
        ("LISTEN", "LISTEN and NOTIFY"),
        ("NOTIFY", "LISTEN and NOTIFY"),
        (".", "BTEQ commands"),
        ("NONTEMPORAL", "temporal tables"),
        ("SEQUENCED", "temporal tables"),
        ("NONSEQUENCED", "temporal tables"),
        ("DIAGNOSTIC", "DIAGNOSTIC statements"),
        ("GIVE", "database ownership"),
    ];
    const OBJECTS: [(&str, &str); 22] = [
        ("COLUMN", "HELP COLUMN; use HELP TABLE"),
        ("INDEX", "this statement on an index; see DBC.IndicesV"),
        ("CONSTRAINT", "HELP CONSTRAINT; use SHOW TABLE"),
        ("MACRO", "macros"),
        ("PROCEDURE", "stored procedures"),
        ("FUNCTION", "user-defined functions"),
        ("TRIGGER", "triggers"),
        ("JOIN INDEX", "join indexes"),
        ("HASH INDEX", "hash indexes"),
        ("ERROR TABLE", "error tables"),
        ("FOREIGN", "foreign tables"),
        ("RECURSIVE VIEW", "recursive views; use WITH RECURSIVE in a view"),
        ("MATERIALIZED VIEW", "materialized views"),
        ("SEQUENCE", "sequences; use an identity column"),
        ("TYPE", "user-defined types"),
        ("DOMAIN", "user-defined types"),
        ("EXTENSION", "extensions"),
        ("ROLE", "roles"),
        ("PROFILE", "profiles"),
        ("DATABASE", "changing a database's options"),
        ("STATISTICS", "HELP STATISTICS"),
        ("STATS", "HELP STATISTICS"),
    ];
    let verbs =
        ["CREATE OR REPLACE", "CREATE", "REPLACE", "DROP", "ALTER", "MODIFY", "RENAME", "SHOW", "HELP"];
    let features: &[_] = if parser.eat_any(&verbs) { &OBJECTS } else { &STATEMENTS };
    parser.choose(features).map_or(Ok(()), refuse)
}
