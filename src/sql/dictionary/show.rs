//! SHOW and HELP. What SHOW TABLE prints makes the same table again, in either mode.

use ampdb_rows::{Column, DataType, Name, Result, Row, Table};

use super::definitions::describe_column;
use super::objects::{Object, view_columns};
use super::row;
use crate::ResultColumn;
use crate::compose::{listed, quoted, string};
use crate::parser::statement::Show;
use crate::schema::{
    self, ColumnRules, Identity, KeyKind, Lifetime, Partitioning, Scheme, StoredRange, TableRules,
};
use crate::scope::{Scope, no_such_database};

/// The session supplies the rows for its settings.
pub(crate) fn show(scope: &Scope, show: &Show) -> Result<(Vec<ResultColumn>, Vec<Row>)> {
    let typed = |names: &[&str], data_type| {
        names.iter().map(|name| ResultColumn::new(name, data_type)).collect::<Vec<_>>()
    };
    let text = |names: &[&str]| typed(names, DataType::Text);
    Ok(match show {
        Show::Setting(name) => (text(&[name]), Vec::new()),
        Show::AllSettings => (text(&["name", "setting"]), Vec::new()),
        Show::Definition(object) => {
            (text(&["Request Text"]), vec![row![definition(&Object::named(scope, &scope.name(object)?)?)?]])
        }
        Show::HelpTable(object) => {
            let columns = match scope.name(object)? {
                name if super::has(&name) => view_columns(scope, &name)?,
                name => Object::named(scope, &name)?.columns(scope)?,
            };
            let headings = [
                text(&["Column Name", "Type", "Comment", "Nullable", "Format", "Title"]),
                typed(
                    &["Max Length", "Decimal Total Digits", "Decimal Fractional Digits"],
                    DataType::Integer,
                ),
                text(&["Default value", "UpperCase", "IdCol Type"]),
            ];
            (
                headings.concat(),
                columns.iter().map(|(column, rules)| describe_column(column, rules)).collect(),
            )
        }
        Show::HelpDatabase(name) if !scope.catalog.has_database(name) => return Err(no_such_database(name)),
        Show::HelpDatabase(name) => {
            let objects = Object::all(scope)?.into_iter().filter(|object| object.name().database == *name);
            let rows = objects.map(|object| row![object.name().table, object.kind(), object.comment()]);
            (text(&["Table/View name", "Kind", "Comment"]), rows.collect())
        }
    })
}

pub(super) fn definition(object: &Object) -> Result<String> {
    let name = match object.name() {
        name if schema::is_hidden(&name.database) => quoted(&name.table),
        name => format!("{}.{}", quoted(&name.database), quoted(&name.table)),
    };
    match object {
        Object::Table(table, rules) => create_table(&name, table, rules),
        Object::View(view) if view.columns.is_empty() => Ok(format!("REPLACE VIEW {name} AS\n{}", view.text)),
        Object::View(view) => {
            Ok(format!("REPLACE VIEW {name} ({}) AS\n{}", listed(&view.columns), view.text))
        }
    }
}

pub(super) fn primary_index(table: &Table) -> Vec<Name> {
    table.primary_index.iter().map(|&position| table.columns[position].name.clone()).collect()
}

fn create_table(name: &str, table: &Table, rules: &TableRules) -> Result<String> {
    let named = |word: &str, name: Option<&Name>| {
        name.map_or(String::new(), |name| format!("{word}{} ", quoted(name)))
    };
    let (primary, mut index_name) = (primary_index(table), rules.index_name.as_ref());
    let mut elements = table.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
    let mut clauses = Vec::new();
    let mut keys: Vec<_> = rules.keys.iter().collect();
    keys.sort_by_key(|key| !key.is_on(&primary));
    for key in keys {
        let (columns, name) =
            (listed(&key.columns), key.name.as_ref().filter(|&name| Some(name) != index_name));
        match key.kind {
            KeyKind::PrimaryKey => {
                elements.push(format!("{}PRIMARY KEY ({columns})", named("CONSTRAINT ", name)))
            }
            KeyKind::UniqueConstraint => {
                elements.push(format!("{}UNIQUE ({columns})", named("CONSTRAINT ", name)))
            }
            _ if key.is_on(&primary) => index_name = name.or(index_name),
            _ => clauses.push(format!("UNIQUE INDEX {}({columns})", named("", name))),
        }
    }
    for check in &rules.checks {
        elements.push(format!("{}CHECK ({})", named("CONSTRAINT ", check.name.as_ref()), check.text));
    }
    let index = match (primary.is_empty(), if table.unique { "UNIQUE " } else { "" }) {
        (true, _) => "NO PRIMARY INDEX".into(),
        (false, unique) => format!("{unique}PRIMARY INDEX {}({})", named("", index_name), listed(&primary)),
    };
    let partitions = match &rules.partitioning.iter().map(partitioning).collect::<Vec<_>>()[..] {
        [] => None,
        [only] => Some(format!("PARTITION BY {only}")),
        levels => Some(format!("PARTITION BY (\n  {}\n)", levels.join(",\n  "))),
    };
    clauses.splice(..0, std::iter::once(index).chain(partitions));
    let (volatile, on_commit) = match rules.lifetime {
        Lifetime::Permanent => ("", ""),
        Lifetime::Session => (" VOLATILE", "\nON COMMIT PRESERVE ROWS"),
        Lifetime::Transaction => (" VOLATILE", "\nON COMMIT DELETE ROWS"),
    };
    let (kind, elements, clauses) =
        (if table.set { "SET" } else { "MULTISET" }, elements.join(",\n  "), clauses.join("\n"));
    Ok(format!("CREATE {kind}{volatile} TABLE {name}, NO FALLBACK (\n  {elements}\n)\n{clauses}{on_commit};"))
}

fn column(column: &Column) -> Result<String> {
    let rules = ColumnRules::of(column)?;
    let case = if column.case_specific { "CASESPECIFIC" } else { "NOT CASESPECIFIC" };
    let parts = [
        Some(format!("{} {}", quoted(&column.name), column.data_type)),
        column.data_type.is_text().then(|| case.into()),
        rules.format.map(|format| format!("FORMAT {}", string(&format))),
        rules.title.map(|title| format!("TITLE {}", string(&title))),
        (!column.nullable).then(|| "NOT NULL".into()),
        rules.default.map(|default| format!("DEFAULT {default}")),
        rules.identity.map(identity),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn identity(Identity { always, start, increment, minimum, maximum, cycle, .. }: Identity) -> String {
    let limit = |word, limit: Option<i64>| limit.map_or(String::new(), |limit| format!(" {word} {limit}"));
    format!(
        "GENERATED {} AS IDENTITY (START WITH {start} INCREMENT BY {increment}{}{} {})",
        if always { "ALWAYS" } else { "BY DEFAULT" },
        limit("MINVALUE", minimum),
        limit("MAXVALUE", maximum),
        if cycle { "CYCLE" } else { "NO CYCLE" },
    )
}

fn partitioning(partitioning: &Partitioning) -> String {
    let (function, parts, misses) = match &partitioning.scheme {
        Scheme::Case { conditions } => ("CASE_N", conditions.join(", "), ", NO CASE"),
        Scheme::Range { value, ranges } => {
            let range = |(position, range): (usize, &StoredRange)| {
                let end = range.end.as_deref().or((position + 1 == ranges.len()).then_some("*"));
                let words = [Some(range.start.as_deref().unwrap_or("*")), end.and(Some("AND")), end];
                let each = range.each.iter().flat_map(|each| ["EACH", each]);
                words.into_iter().flatten().chain(each).collect::<Vec<_>>().join(" ")
            };
            let ranges: Vec<_> = ranges.iter().enumerate().map(range).collect();
            ("RANGE_N", format!("{value} BETWEEN {}", ranges.join(", ")), ", NO RANGE")
        }
    };
    let misses = if partitioning.misses { misses } else { "" };
    format!("{function}({parts}{misses}{})", if partitioning.unknown { ", UNKNOWN" } else { "" })
}
