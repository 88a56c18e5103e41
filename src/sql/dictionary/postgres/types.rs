//! What `pg_type` and `format_type` know of a type, beyond what the protocol needs.

use ampdb_rows::DataType;
use ampdb_rows::postgres::{self, TYPES, Type};

/// The short name, the SQL name, the category and the OID of the array type.
const DETAILS: [(&str, &str, &str, u32); 17] = [
    ("bool", "boolean", "B", 1000),
    ("bytea", "bytea", "U", 1001),
    ("name", "name", "S", 1003),
    ("int8", "bigint", "N", 1016),
    ("int2", "smallint", "N", 1005),
    ("int4", "integer", "N", 1007),
    ("text", "text", "S", 1009),
    ("oid", "oid", "N", 1028),
    ("float4", "real", "N", 1021),
    ("float8", "double precision", "N", 1022),
    ("bpchar", "character", "S", 1014),
    ("varchar", "character varying", "S", 1015),
    ("date", "date", "D", 1182),
    ("time", "time without time zone", "D", 1183),
    ("timestamp", "timestamp without time zone", "D", 1115),
    ("timestamptz", "timestamp with time zone", "D", 1185),
    ("numeric", "numeric", "N", 1231),
];

#[derive(Clone, Copy)]
pub(super) struct Described {
    pub base: &'static Type,
    pub sql_name: &'static str,
    pub category: &'static str,
    pub array: u32,
}

pub(super) fn all() -> impl Iterator<Item = Described> {
    DETAILS.into_iter().filter_map(|(name, sql_name, category, array)| {
        Some(Described { base: TYPES.iter().find(|base| base.name == name)?, sql_name, category, array })
    })
}

pub(crate) fn array_oid(element: DataType) -> u32 {
    all().find(|known| known.base.oid == Type::of(element).oid).expect("every type is described").array
}

pub(super) fn named(name: &str) -> Option<u32> {
    let name = name.trim().to_lowercase();
    let name = name.trim_start_matches("pg_catalog.");
    let (name, array) = name.strip_suffix("[]").map_or((name, false), |element| (element, true));
    let name = if name == "int" { "int4" } else { name };
    let found = all().find(|known| known.base.name == name || known.sql_name == name)?;
    Some(if array { found.array } else { found.base.oid })
}

/// As in `character varying(20)`.
pub(super) fn format(oid: u32, modifier: i32) -> Option<String> {
    let known = all().find(|known| known.base.oid == oid || known.array == oid)?;
    let (name, suffix) = (known.sql_name, if known.array == oid { "[]" } else { "" });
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
