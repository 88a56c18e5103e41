//! COPY and its options, in PostgreSQL's present form and its older one.

use ampdb_rows::{Code, Error};
use datafusion::sql::sqlparser::ast::{Query, SelectItem};
use datafusion::sql::sqlparser::parser::Parser;

use super::statement::{CopyConflict, Statement};
use super::words::Words;
use super::{Parse, refuse};
use crate::compose;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
    Arrow,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyOptions {
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub quote: u8,
    pub escape: u8,
}

pub(super) fn statement(parser: &mut Parser) -> Parse<Statement> {
    let query: Box<Query> = if parser.at("(") {
        parser.enclosed(|parser| Ok(parser.parse_query()?))?
    } else {
        let (table, columns) = (parser.object()?, parser.optional_names()?);
        if parser.eat("FROM") {
            let (options, on_conflict) = options(parser, "STDIN")?;
            return Ok(Statement::CopyIn { table, columns, options, on_conflict });
        }
        let mut items: Vec<_> =
            columns.iter().map(|name| SelectItem::UnnamedExpr(compose::name(name))).collect();
        if items.is_empty() {
            items.push(SelectItem::Wildcard(Default::default()));
        }
        Box::new(compose::select(items, compose::from(table), None))
    };
    parser.need("TO")?;
    Ok(Statement::CopyOut { query, options: options(parser, "STDOUT")?.0 })
}

fn invalid<T>(message: String) -> Parse<T> {
    Err(Error::new(Code::BadParameter, message).into())
}

pub(super) fn options(parser: &mut Parser, stream: &str) -> Parse<(CopyOptions, CopyConflict)> {
    if !parser.eat(stream) {
        let error = super::unsupported("COPY with the server's files or programs");
        return Err(error
            .with_hint(format!("Use {stream}, psql's \\copy, or ampdb load and export."))
            .into());
    }
    parser.eat("WITH");
    let enclosed = parser.eat("(");
    let (mut format, mut on_conflict, mut header) = (CopyFormat::Text, CopyConflict::Error, false);
    let (mut delimiter, mut null, mut quote, mut escape) = (None, None, None, None);
    while !(parser.at_end() || parser.at(")")) {
        let option = parser.atom()?.to_uppercase();
        if option.starts_with("FORCE") {
            return refuse("COPY's FORCE_QUOTE, FORCE_NULL and FORCE_NOT_NULL");
        }
        parser.eat("AS");
        let is_flag = match enclosed {
            true => parser.at_any(&[",", ")"]),
            false => matches!(&option[..], "CSV" | "BINARY" | "HEADER" | "FREEZE"),
        };
        let value = if is_flag { "true".into() } else { parser.atom()? };
        let byte = || match value.as_bytes() {
            &[byte] if !matches!(byte, b'\n' | b'\r') => Ok(Some(byte)),
            _ => invalid(format!("COPY's {option} must be one ASCII character, and not a line end")),
        };
        match (&option[..], &value.to_lowercase()[..]) {
            ("FORMAT", "text") => format = CopyFormat::Text,
            ("FORMAT", "csv") | ("CSV", "true") => format = CopyFormat::Csv,
            ("FORMAT", "binary") | ("BINARY", "true") => format = CopyFormat::Binary,
            ("FORMAT", "arrow") => format = CopyFormat::Arrow,
            ("ON_CONFLICT", "error") => on_conflict = CopyConflict::Error,
            ("ON_CONFLICT", "skip") => on_conflict = CopyConflict::Skip,
            ("ON_CONFLICT", "replace") => on_conflict = CopyConflict::Replace,
            ("HEADER", "true" | "on" | "1") => header = true,
            ("HEADER", "false" | "off" | "0") => header = false,
            ("DELIMITER", _) => delimiter = byte()?,
            ("QUOTE", _) => quote = byte()?,
            ("ESCAPE", _) => escape = byte()?,
            ("NULL", _) => null = Some(value.clone()),
            ("FREEZE", _) | ("ENCODING", "utf8" | "utf-8") | ("ON_ERROR", "stop") => {}
            _ => return refuse(&format!("the COPY option {option} {value}")),
        }
        if enclosed && !parser.at(")") {
            parser.need(",")?;
        }
    }
    if enclosed {
        parser.need(")")?;
    }
    let csv = format == CopyFormat::Csv;
    let textual = csv || format == CopyFormat::Text;
    if !csv && quote.or(escape).is_some() || !textual && (delimiter.is_some() || null.is_some() || header) {
        return invalid("COPY has an option that its format does not use".into());
    }
    let quote = quote.unwrap_or(b'"');
    let delimiter = delimiter.unwrap_or(if csv { b',' } else { b'\t' });
    let null = null.unwrap_or_else(|| if csv { "" } else { "\\N" }.into());
    let reserved =
        if csv { delimiter == quote } else { matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') };
    if reserved || null.bytes().any(|byte| matches!(byte, b'\n' | b'\r') || byte == delimiter) {
        return invalid(format!(
            "COPY cannot use {:?} as the delimiter with these options",
            delimiter as char
        ));
    }
    Ok((CopyOptions { format, delimiter, null, header, quote, escape: escape.unwrap_or(quote) }, on_conflict))
}
