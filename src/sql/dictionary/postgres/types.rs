//! What `pg_type` and `format_type` know of a type, beyond what the protocol needs.

use ampdb_rows::DataType;
use ampdb_rows::postgres::{self, TYPES, Type};

/// The short name, the SQL name and the category.
const DETAILS: [(&str, &str, &str); 17] = [
    ("bool", "boolean", "B"),
    ("bytea", "bytea", "U"),
    ("name", "name", "S"),
    ("int8", "bigint", "N"),
    ("int2", "smallint", "N"),
    ("int4", "integer", "N"),
    ("text", "text", "S"),
    ("oid", "oid", "N"),
    ("float4", "real", "N"),
    ("float8", "double precision", "N"),
    ("bpchar", "character", "S"),
    ("varchar", "character varying", "S"),
    ("date", "date", "D"),
    ("time", "time without time zone", "D"),
    ("timestamp", "timestamp without time zone", "D"),
    ("timestamptz", "timestamp with time zone", "D"),
    ("numeric", "numeric", "N"),
];

#[derive(Clone, Copy)]
pub(super) struct Described {
    pub base: &'static Type,
    pub sql_name: &'static str,
    pub category: &'static str,
}

pub(super) fn all() -> impl Iterator<Item = Described> {
    DETAILS.into_iter().filter_map(|(name, sql_name, category)| {
        Some(Described { base: TYPES.iter().find(|base| base.name == name)?, sql_name, category })
    })
}

pub(super) fn named(name: &str) -> Option<u32> {
    let name = name.trim().to_lowercase();
    let name = name.trim_start_matches("pg_catalog.");
    let (name, array) = name.strip_suffix("[]").map_or((name, false), |element| (element, true));
    let name = if name == "int" { "int4" } else { name };
    let found = all().find(|known| known.base.name == name || known.sql_name == name)?;
    Some(if array { found.base.array_oid } else { found.base.oid })
}

/// As in `character varying(20)`.
pub(super) fn format(oid: u32, modifier: i32) -> Option<String> {
    let known = all().find(|known| known.base.oid == oid || known.base.array_oid == oid)?;
    let (name, suffix) = (known.sql_name, if known.base.array_oid == oid { "[]" } else { "" });
    let name = match postgres::data_type(known.base.oid, modifier).filter(|_| modifier >= 0) {
        Some(DataType::Char(length) | DataType::Varchar(length)) => format!("{name}({length})"),
        Some(DataType::Decimal { precision, scale }) => format!("{name}({precision},{scale})"),
        Some(DataType::Time(digits) | DataType::Timestamp(digits) | DataType::TimestampTz(digits)) => {
            name.replacen(' ', &format!("({digits}) "), 1)
        }
        _ => name.into(),
    };
    Some(name + suffix)
}
