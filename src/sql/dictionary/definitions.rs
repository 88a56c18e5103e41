//! The DBC views of what has been defined.

use ampdb_rows::{Column, DataType, MAX_VALUE_BYTES, Name, Result, Row};

use super::objects::{self, Object};
use super::{INTEGER, NAME, Rows, TEXT, Virtual, row, show};
use crate::schema::{ColumnRules, KeyKind};
use crate::scope::Scope;

pub(super) const VIEWS: &[Virtual] = &[
    Virtual {
        name: "DatabasesV",
        columns: &[("DatabaseName", NAME)],
        rows: Rows::Defined(|scope| Ok(objects::databases(scope)?.iter().map(|name| row![name]).collect())),
    },
    Virtual {
        name: "TablesV",
        columns: &[
            ("DatabaseName", NAME),
            ("TableName", NAME),
            ("TableKind", TEXT),
            ("CheckOpt", TEXT),
            ("ProtectionType", TEXT),
            ("CommentString", TEXT),
            ("RequestText", TEXT),
        ],
        rows: Rows::Defined(tables),
    },
    Virtual {
        name: "ColumnsV",
        columns: &[
            ("DatabaseName", NAME),
            ("TableName", NAME),
            ("ColumnId", INTEGER),
            ("ColumnName", NAME),
            ("ColumnType", TEXT),
            ("CommentString", TEXT),
            ("Nullable", TEXT),
            ("ColumnFormat", TEXT),
            ("ColumnTitle", TEXT),
            ("ColumnLength", INTEGER),
            ("DecimalTotalDigits", INTEGER),
            ("DecimalFractionalDigits", INTEGER),
            ("DefaultValue", TEXT),
            ("UpperCaseFlag", TEXT),
            ("IdColType", TEXT),
        ],
        rows: Rows::Defined(columns),
    },
    Virtual {
        name: "IndicesV",
        columns: &[
            ("DatabaseName", NAME),
            ("TableName", NAME),
            ("IndexNumber", INTEGER),
            ("IndexType", TEXT),
            ("UniqueFlag", TEXT),
            ("IndexName", NAME),
            ("ColumnName", NAME),
            ("ColumnPosition", INTEGER),
        ],
        rows: Rows::Defined(indices),
    },
    Virtual {
        name: "UsersV",
        columns: &[("UserName", NAME)],
        rows: Rows::Defined(|scope| Ok(crate::users::all(&scope.catalog).map(|name| row![name]).collect())),
    },
    Virtual {
        name: "AllRightsV",
        columns: &[("UserName", NAME), ("DatabaseName", NAME), ("TableName", NAME), ("AccessRight", TEXT)],
        rows: Rows::Defined(|scope| {
            let grants = objects::grants(scope)?.into_iter();
            Ok(grants
                .map(|grant| row![grant.user, grant.database, grant.table, grant.right.word()])
                .collect())
        }),
    },
];

pub(super) fn flag(truth: bool) -> &'static str {
    if truth { "Y" } else { "N" }
}

fn tables(scope: &Scope) -> Result<Vec<Row>> {
    let describe = |object: &Object| {
        let duplicates = if let Object::Table(table, _) = object { Some(flag(!table.set)) } else { None };
        let (name, text) = (object.name(), show::definition(object)?);
        Ok(row![name.database, name.table, object.kind(), duplicates, "N", object.comment(), text])
    };
    Object::permanent(scope)?.iter().map(describe).collect()
}

fn columns(scope: &Scope) -> Result<Vec<Row>> {
    // Teradata numbers a table's columns from here.
    const FIRST_ID: u32 = 1025;
    let mut rows = Vec::new();
    for object in Object::permanent(scope)? {
        for (column, rules) in object.known_columns(scope) {
            let place = row![object.name().database, object.name().table, FIRST_ID + column.id];
            rows.push(place.values().chain(describe_column(&column, &rules).values()).collect());
        }
    }
    Ok(rows)
}

/// A row of HELP TABLE, which is also the end of one of ColumnsV.
pub(super) fn describe_column(column: &Column, rules: &ColumnRules) -> Row {
    use DataType as T;
    let (code, length) = match column.data_type {
        T::Boolean => ("BL", 1),
        T::ByteInt => ("I1", 1),
        T::SmallInt => ("I2", 2),
        T::Integer => ("I", 4),
        T::BigInt => ("I8", 8),
        T::Real => ("F", 4),
        T::Float => ("F", 8),
        T::Decimal { precision, .. } => ("D", 1 << [2, 4, 9, 18].partition_point(|&most| most < precision)),
        T::Char(length) => ("CF", length),
        T::Varchar(length) => ("CV", length),
        T::Text => ("CO", MAX_VALUE_BYTES),
        T::Byte(length) => ("BF", length),
        T::Varbyte(length) => ("BV", length),
        T::Date => ("DA", 4),
        T::Time(_) => ("AT", 8),
        T::Timestamp(_) => ("TS", 8),
        T::TimestampTz(_) => ("SZ", 8),
    };
    let (digits, fraction) = match column.data_type {
        T::Decimal { precision, scale } => (Some(precision), Some(scale)),
        T::Time(fraction) | T::Timestamp(fraction) | T::TimestampTz(fraction) => (None, Some(fraction)),
        _ => (None, None),
    };
    let case = column.data_type.is_text().then_some(if column.case_specific { "C" } else { "N" });
    let identity = rules.identity.map(|identity| if identity.always { "GA" } else { "GD" });
    let ColumnRules { comment, format, title, default, .. } = rules;
    row![
        column.name,
        code,
        comment,
        flag(column.nullable),
        format,
        title,
        length,
        digits,
        fraction,
        default,
        case,
        identity
    ]
}

/// The primary index is number 1, and secondary indexes are 4, 8 and so on.
fn indices(scope: &Scope) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for object in Object::permanent(scope)? {
        let Object::Table(table, rules) = &object else { continue };
        let mut add = |number: usize, kind: &str, unique: bool, index: Option<&Name>, columns: &[Name]| {
            let name = &table.name;
            rows.extend(columns.iter().zip(1..).map(|(column, position)| {
                row![name.database, name.table, number, kind, flag(unique), index, column, position]
            }));
        };
        let primary = show::primary_index(table);
        let (own, others): (Vec<_>, Vec<_>) = rules.keys.iter().partition(|key| key.is_on(&primary));
        let letter = |kind, otherwise| match kind {
            Some(KeyKind::PrimaryKey) => "K",
            Some(KeyKind::UniqueConstraint) => "U",
            _ => otherwise,
        };
        let kind =
            if !rules.partitioning.is_empty() { "Q" } else { letter(own.first().map(|key| key.kind), "P") };
        let name = rules.index_name.as_ref().or_else(|| own.first()?.name.as_ref());
        add(1, kind, table.unique, name, &primary);
        for (key, number) in others.iter().zip((4..).step_by(4)) {
            add(number, letter(Some(key.kind), "S"), true, key.name.as_ref(), &key.columns);
        }
    }
    Ok(rows)
}
