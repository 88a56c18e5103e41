//! CREATE TABLE: everything that Teradata's SHOW TABLE prints, and PostgreSQL's common forms.

use ampdb_rows::{DataType, MAX_DECIMAL_DIGITS, MAX_VALUE_BYTES, Name};
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::CASE_RULES;
use super::statement::{ColumnDefinition, CreateTable, Elements, Key, KeyKind, TableSource};
use super::words::Words;
use super::{Parse, refuse};
use crate::schema::{ColumnRules, Identity, Lifetime};

const ONE_COPY: &str = "FALLBACK is not in force: one copy of each row is kept";
const NO_INDEX: &str = "a non-unique secondary index is not built: queries on its columns scan the table";

pub(super) fn create(parser: &mut Parser) -> Parse<Option<CreateTable>> {
    const KINDS: [&str; 9] =
        ["TABLE", "SET", "MULTISET", "VOLATILE", "TEMP", "TEMPORARY", "LOCAL", "GLOBAL", "UNLOGGED"];
    let mut table = CreateTable::default();
    if !parser.eat("CT") {
        if !(KINDS.iter().any(|kind| parser.at_offset(1, kind)) && parser.eat("CREATE")) {
            return Ok(None);
        }
        while !parser.eat("TABLE") {
            if let Some(set) = parser.choose(&[("SET", true), ("MULTISET", false)]) {
                table.set = Some(set);
            } else if parser.eat("VOLATILE") {
                table.lifetime = Lifetime::Transaction;
            } else if parser.eat_any(&["TEMP", "TEMPORARY"]) {
                table.lifetime = Lifetime::Session;
            } else if parser.eat("GLOBAL") {
                return refuse("global temporary tables; use a VOLATILE table");
            } else if !parser.eat_any(&["LOCAL", "UNLOGGED"]) {
                return parser.fail("TABLE");
            }
        }
    }
    table.if_not_exists = parser.eat("IF NOT EXISTS");
    table.name = Some(parser.object()?);
    options(parser, &mut table.elements.notices)?;
    if parser.at("(") {
        parser.enclosed(|parser| parser.list(|parser| element(parser, &mut table.elements)))?;
    }
    while !parser.at_end() {
        clause(parser, &mut table)?;
    }
    Ok(Some(table))
}

/// `, NO FALLBACK, CHECKSUM = DEFAULT` and the like, which are about Teradata's own storage.
pub(super) fn options(parser: &mut Parser, notices: &mut Vec<&'static str>) -> Parse<()> {
    const OPTIONS: [&str; 20] = [
        "NO",
        "DUAL",
        "LOCAL",
        "NOT",
        "BEFORE",
        "AFTER",
        "JOURNAL",
        "WITH",
        "CHECKSUM",
        "DEFAULT",
        "MINIMUM",
        "MAXIMUM",
        "MIN",
        "MAX",
        "MERGEBLOCKRATIO",
        "MAP",
        "FREESPACE",
        "DATABLOCKSIZE",
        "BLOCKCOMPRESSION",
        "LOG",
    ];
    while parser.eat(",") {
        if parser.eat("FALLBACK") {
            notices.push(ONE_COPY);
        } else if parser.at("QUEUE") {
            return refuse("queue tables");
        } else if !parser.eat_any(&OPTIONS) {
            return parser.fail("a table option");
        }
        while !(parser.at_end() || parser.at_any(&[",", "(", "AS", "ADD", "DROP"])) {
            parser.skip();
        }
    }
    Ok(())
}

/// One of the clauses after the columns.
fn clause(parser: &mut Parser, table: &mut CreateTable) -> Parse<()> {
    let primary = [("UNIQUE PRIMARY INDEX", KeyKind::UniqueIndex), ("PRIMARY INDEX", KeyKind::NonUnique)];
    let secondary = [("UNIQUE INDEX", KeyKind::UniqueIndex), ("INDEX", KeyKind::NonUnique)];
    let lifetimes =
        [("ON COMMIT PRESERVE ROWS", Lifetime::Session), ("ON COMMIT DELETE ROWS", Lifetime::Transaction)];
    if table.source.is_none() && parser.eat("AS") {
        table.with_data = true;
        table.source = Some(if parser.at_any(&["(", "SELECT", "WITH", "VALUES"]) {
            TableSource::Query(parser.parse_query()?)
        } else {
            parser.eat("TABLE");
            TableSource::Table(parser.object()?)
        });
    } else if let Some(with_data) = parser.choose(&[("WITH DATA", true), ("WITH NO DATA", false)]) {
        table.with_data = with_data;
        parser.eat_any(&["AND STATISTICS", "AND STATS", "AND NO STATISTICS", "AND NO STATS"]);
    } else if parser.at("WITH (") {
        // PostgreSQL's storage parameters.
        parser.skip();
        parser.skip();
    } else if table.primary_index.is_none() && parser.eat("NO PRIMARY INDEX") {
        table.primary_index = Some(Key { name: None, columns: Vec::new(), kind: KeyKind::NonUnique });
    } else if table.primary_index.is_none()
        && let Some(kind) = parser.choose(&primary)
    {
        table.primary_index = Some(index(parser, kind)?);
    } else if let Some(kind) = parser.choose(&secondary) {
        add_key(&mut table.elements, index(parser, kind)?);
    } else if parser.at("PRIMARY AMP") {
        return refuse("a primary AMP index");
    } else if parser.eat("PARTITION BY") {
        table.partitioning = super::partitions::levels(parser)?;
    } else if table.lifetime != Lifetime::Permanent
        && let Some(lifetime) = parser.choose(&lifetimes)
    {
        table.lifetime = lifetime;
    } else if !parser.eat(",") {
        return parser.fail("an index, PARTITION BY or the end of the statement");
    }
    Ok(())
}

fn index(parser: &mut Parser, kind: KeyKind) -> Parse<Key> {
    let name = if parser.at_any(&["(", "ALL ("]) { None } else { Some(parser.name()?) };
    parser.eat("ALL");
    let columns = parser.names()?;
    if kind == KeyKind::NonUnique && parser.eat("ORDER BY") {
        parser.eat_any(&["VALUES", "HASH"]);
        parser.optional_names()?;
    }
    Ok(Key { name, columns, kind })
}

pub(super) fn add_key(elements: &mut Elements, key: Key) {
    match key.kind {
        KeyKind::NonUnique => elements.notices.push(NO_INDEX),
        _ => elements.keys.push(key),
    }
}

/// A column or a table's constraint.
pub(super) fn element(parser: &mut Parser, elements: &mut Elements) -> Parse<()> {
    if parser.at_any(&["CONSTRAINT", "PRIMARY KEY", "UNIQUE (", "CHECK (", "FOREIGN KEY"]) {
        return constraint(parser, elements, None);
    }
    if parser.at_any(&["PERIOD FOR", "LIKE"]) {
        return refuse("PERIOD FOR and LIKE among a table's columns");
    }
    let name = parser.name()?;
    let mut column = ColumnDefinition {
        name,
        data_type: None,
        not_null: None,
        case_specific: None,
        rules: ColumnRules::default(),
    };
    let serials =
        [("SMALLSERIAL", DataType::SmallInt), ("SERIAL", DataType::Integer), ("BIGSERIAL", DataType::BigInt)];
    let unsized_types = [
        ("LONG VARCHAR", DataType::Text),
        ("CLOB", DataType::Text),
        ("BLOB", DataType::Varbyte(MAX_VALUE_BYTES)),
    ];
    if let Some(data_type) = parser.choose(&serials) {
        (column.data_type, column.not_null) = (Some(data_type), Some(true));
        column.rules.identity = Some(Identity::default());
    } else if parser.eat("NUMBER ( *") {
        let digits = parser
            .after(",", Words::integer)?
            .map(|scale| ExactNumberInfo::PrecisionAndScale(MAX_DECIMAL_DIGITS.into(), scale));
        parser.need(")")?;
        column.data_type =
            Some(crate::query::data_type(&ast::DataType::Numeric(digits.unwrap_or(ExactNumberInfo::None)))?);
    } else if let Some(data_type) = parser.choose(&unsized_types) {
        column.data_type = Some(data_type);
        // A large object's size, such as 2M, is only a quota.
        if parser.at("(") {
            parser.skip();
        }
    } else if !parser.at_end()
        && !parser.at_any(&[",", ")", "NOT", "NULL", "DEFAULT", "FORMAT", "TITLE", "COMPRESS"])
    {
        column.data_type = Some(crate::query::data_type(&parser.parse_data_type()?)?);
    }
    while !(parser.at_end() || parser.at_any(&[",", ")"])) {
        attribute(parser, &mut column, elements)?;
    }
    elements.columns.push(column);
    Ok(())
}

fn attribute(parser: &mut Parser, column: &mut ColumnDefinition, elements: &mut Elements) -> Parse<()> {
    if let Some(not_null) = parser.choose(&[("NOT NULL", true), ("NULL", false)]) {
        column.not_null = Some(not_null);
    } else if let Some(specific) = parser.choose(&CASE_RULES) {
        column.case_specific = Some(specific);
    } else if parser.eat("CHARACTER SET") {
        parser.name()?;
    } else if parser.eat("FORMAT") {
        column.rules.format = Some(parser.parse_literal_string()?);
    } else if parser.eat("TITLE") {
        column.rules.title = Some(parser.parse_literal_string()?);
    } else if parser.eat("DEFAULT") {
        column.rules.default = Some(default(parser)?);
    } else if parser.eat("WITH DEFAULT") {
        column.rules.default = column.data_type.map(|data_type| system_default(data_type).into());
    } else if parser.eat("GENERATED") {
        column.rules.identity = Some(identity(parser)?);
    } else if parser.eat("COMPRESS") {
        // Pages choose their own encodings.
        parser.eat_any(&["-", "DATE", "TIME", "TIMESTAMP", "NULL"]);
        if parser.at("(")
            || matches!(
                parser.peek_token_ref().token,
                Token::Number(..) | Token::SingleQuotedString(_) | Token::HexStringLiteral(_)
            )
        {
            parser.skip();
        }
    } else if parser.at_any(&["UPPERCASE", "UC"]) {
        return refuse("UPPERCASE columns; use NOT CASESPECIFIC");
    } else if parser.at_any(&["AS VALIDTIME", "AS TRANSACTIONTIME"]) {
        return refuse("temporal tables");
    } else if parser.at("BETWEEN") {
        return refuse("BETWEEN as a column's constraint; write CHECK");
    } else if !parser.eat("NO COMPRESS") {
        return constraint(parser, elements, Some(&column.name));
    }
    Ok(())
}

/// A default's expression, as text.
pub(super) fn default(parser: &mut Parser) -> Parse<String> {
    let quoted = matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_));
    let clocks = [("DATE", "CURRENT_DATE"), ("TIME", "CURRENT_TIME"), ("USER", "CURRENT_USER")];
    if !quoted && let Some(function) = parser.choose(&clocks) {
        return Ok(function.into());
    }
    // A following NOT NULL belongs to the column.
    Ok(crate::compose::sql(&parser.parse_subexpr(PostgreSqlDialect {}.prec_value(Precedence::Between))?))
}

fn system_default(data_type: DataType) -> &'static str {
    match data_type {
        DataType::Boolean => "FALSE",
        DataType::Date => "CURRENT_DATE",
        DataType::Time(_) => "CURRENT_TIME",
        DataType::Timestamp(_) | DataType::TimestampTz(_) => "CURRENT_TIMESTAMP",
        _ if data_type.is_text() || data_type.is_binary() => "''",
        _ => "0",
    }
}

fn identity(parser: &mut Parser) -> Parse<Identity> {
    let always = parser.eat("ALWAYS");
    if !always {
        parser.need("BY DEFAULT")?;
    }
    if parser.at("AS (") {
        return refuse("computed columns");
    }
    parser.need("AS IDENTITY")?;
    let mut identity = Identity { always, ..Identity::default() };
    if parser.eat("(") {
        while !parser.eat(")") {
            if parser.eat_any(&["START WITH", "START"]) {
                identity.start = parser.integer()?;
            } else if parser.eat_any(&["INCREMENT BY", "INCREMENT"]) {
                identity.increment = parser.integer()?;
            } else if parser.eat("MINVALUE") {
                identity.minimum = Some(parser.integer()?);
            } else if parser.eat("MAXVALUE") {
                identity.maximum = Some(parser.integer()?);
            } else if let Some(cycle) = parser.choose(&[("CYCLE", true), ("NO CYCLE", false)]) {
                identity.cycle = cycle;
            } else if parser.after("CACHE", Words::integer)?.is_none()
                && !parser.eat_any(&["NO MINVALUE", "NO MAXVALUE", ","])
            {
                return parser.fail("an identity option");
            }
        }
    }
    Ok(identity)
}

fn constraint(parser: &mut Parser, elements: &mut Elements, column: Option<&Name>) -> Parse<()> {
    let name = parser.after("CONSTRAINT", Words::name)?;
    let keys = [("PRIMARY KEY", KeyKind::PrimaryKey), ("UNIQUE", KeyKind::UniqueConstraint)];
    if let Some(kind) = parser.choose(&keys) {
        let columns = column.map_or_else(|| parser.names(), |column| Ok(vec![column.clone()]))?;
        elements.keys.push(Key { name, columns, kind });
    } else if parser.eat("CHECK") {
        elements.checks.push((name, parser.enclosed(Words::expr)?));
    } else if parser.at_any(&["FOREIGN KEY", "REFERENCES"]) {
        parser.after("FOREIGN KEY", Words::names)?;
        if !parser.eat("REFERENCES WITH NO CHECK OPTION") {
            return refuse("enforced foreign keys; write REFERENCES WITH NO CHECK OPTION or leave them out");
        }
        parser.object()?;
        parser.optional_names()?;
    } else {
        return parser.fail("a column attribute or a constraint");
    }
    Ok(())
}
