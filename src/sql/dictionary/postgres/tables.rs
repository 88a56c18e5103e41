//! The tables under PostgreSQL's catalogs. They have only the columns whose values vary.

use std::collections::{HashMap, HashSet};

use ampdb_engine::table_sizes;
use ampdb_rows::postgres::{self, Type as WireType};
use ampdb_rows::{Column, DataType, Name, Result, Row};
use futures::FutureExt;

use super::model::{Kind, Model, Oid, Relation};
use super::types;
use crate::compose::quoted;
use crate::dictionary::objects::{self, Object};
use crate::dictionary::{BIGINT, BOOLEAN, DBC, INTEGER, NAME, Rows, TEXT, Virtual, row};
use crate::query::{PgType, Type, array_text};
use crate::schema::{ColumnRules, KeyKind};
use crate::scope::Scope;
use crate::users::PUBLIC;

const SMALLINT: Type = Type::Sql(DataType::SmallInt);
const VECTOR: Type = Type::Postgres(PgType::Vector);
const NUMBERED_NAMES: &[(&str, Type)] = &[("oid", INTEGER), ("name", NAME)];

pub(in crate::dictionary) const TABLES: &[Virtual] = &[
    Virtual {
        name: "amp_roles",
        columns: NUMBERED_NAMES,
        rows: Rows::Defined(|scope| Ok(names(&Model::of(scope)?.roles))),
    },
    Virtual {
        name: "amp_databases",
        columns: NUMBERED_NAMES,
        rows: Rows::Defined(|scope| Ok(names(&Model::of(scope)?.databases))),
    },
    Virtual {
        name: "amp_schemas",
        columns: NUMBERED_NAMES,
        rows: Rows::Defined(|scope| Ok(names(&Model::of(scope)?.schemas))),
    },
    Virtual {
        name: "amp_relations",
        columns: &[
            ("oid", INTEGER),
            ("name", NAME),
            ("namespace", INTEGER),
            ("kind", TEXT),
            ("owner", INTEGER),
            ("is_volatile", BOOLEAN),
            ("checks", SMALLINT),
            ("indexed", BOOLEAN),
            ("comment", TEXT),
            ("rights", Type::Postgres(PgType::Array(DataType::Text))),
        ],
        rows: Rows::Defined(relations),
    },
    Virtual {
        name: "amp_columns",
        columns: &[
            ("relation", INTEGER),
            ("number", SMALLINT),
            ("name", NAME),
            ("type_oid", INTEGER),
            ("bytes", SMALLINT),
            ("modifier", INTEGER),
            ("not_null", BOOLEAN),
            ("numbered", TEXT),
            ("default_text", TEXT),
            ("comment", TEXT),
        ],
        rows: Rows::Defined(columns),
    },
    Virtual {
        name: "amp_indexes",
        columns: &[
            ("oid", INTEGER),
            ("relation", INTEGER),
            ("is_unique", BOOLEAN),
            ("is_primary", BOOLEAN),
            ("width", SMALLINT),
            ("numbers", VECTOR),
            ("zeros", VECTOR),
        ],
        rows: Rows::Defined(indexes),
    },
    Virtual {
        name: "amp_constraints",
        columns: &[
            ("oid", INTEGER),
            ("name", NAME),
            ("namespace", INTEGER),
            ("kind", TEXT),
            ("relation", INTEGER),
            ("index_oid", INTEGER),
            ("numbers", Type::Postgres(PgType::Array(DataType::SmallInt))),
            ("definition", TEXT),
        ],
        rows: Rows::Defined(constraints),
    },
    Virtual {
        name: "amp_sequences",
        columns: &[
            ("oid", INTEGER),
            ("type_oid", INTEGER),
            ("first", BIGINT),
            ("step", BIGINT),
            ("lowest", BIGINT),
            ("highest", BIGINT),
            ("cycles", BOOLEAN),
        ],
        rows: Rows::Defined(sequences),
    },
    Virtual {
        name: "amp_types",
        columns: &[
            ("oid", INTEGER),
            ("name", NAME),
            ("bytes", SMALLINT),
            ("category", TEXT),
            ("element", INTEGER),
            ("array_oid", INTEGER),
        ],
        rows: Rows::Defined(|_| {
            let rows = |known: types::Described| {
                let WireType { oid, name, size, .. } = known.base;
                [
                    row![oid, name, size, known.category, 0, known.base.array_oid],
                    row![known.base.array_oid, format!("_{name}"), -1, "A", oid, 0],
                ]
            };
            Ok(types::all().flat_map(rows).collect())
        }),
    },
    Virtual {
        name: "amp_settings",
        columns: &[("name", NAME), ("setting", TEXT)],
        rows: Rows::Defined(|scope| {
            Ok(scope.settings.lock().iter().map(|(name, value)| row![name, value]).collect())
        }),
    },
    Virtual {
        name: "amp_keywords",
        columns: &[("word", TEXT)],
        rows: Rows::Defined(|_| {
            let words =
                datafusion::sql::sqlparser::keywords::ALL_KEYWORDS.iter().map(|word| word.to_lowercase());
            Ok(words.filter(|word| quoted(&Name::new(word)) != *word).map(|word| row![word]).collect())
        }),
    },
    Virtual {
        name: "amp_sizes",
        columns: &[("oid", INTEGER), ("bytes", BIGINT)],
        rows: Rows::Gathered(|scope| sizes(scope).boxed_local()),
    },
];

fn names<'a>(names: impl IntoIterator<Item = (&'a Oid, &'a Name)>) -> Vec<Row> {
    names.into_iter().map(|(oid, name)| row![oid, name]).collect()
}

fn relations(scope: &Scope) -> Result<Vec<Row>> {
    let model = Model::of(scope)?;
    let roles: HashMap<_, _> = model.roles.iter().map(|(oid, name)| (name, oid)).collect();
    let indexed: HashSet<_> = model.indexes().map(|(_, index)| index.table).collect();
    let mut grants: HashMap<_, Vec<_>> = HashMap::new();
    for grant in objects::grants(scope)? {
        let user = if grant.user.matches(PUBLIC) { String::new() } else { quoted(&grant.user) };
        let letters = ["r", "arwdD", "arwdDxt"][grant.right as usize];
        grants
            .entry((grant.database, grant.table))
            .or_default()
            .push(Some(format!("{user}={letters}/{DBC}")));
    }
    let describe = |(oid, Relation { name, schema, kind }): (&Oid, &Relation)| {
        let (letter, owner, checks, comment) = match kind {
            Kind::Object(Object::Table(_, rules)) => ("r", None, rules.checks.len(), rules.comment.as_ref()),
            Kind::Object(Object::View(view)) => ("v", roles.get(&view.owner), 0, view.comment.as_ref()),
            Kind::Index(_) => ("i", None, 0, None),
            Kind::Sequence { .. } => ("S", None, 0, None),
            Kind::Dictionary => ("v", None, 0, None),
        };
        let (owner, volatile) = (owner.or(roles.get(&Name::new(DBC))), model.homes[schema] == scope.volatile);
        let granted =
            [None, Some(name.clone())].map(|table| grants.get(&(model.homes[schema].clone(), table)));
        let rights: Vec<_> = granted.into_iter().flatten().flatten().cloned().collect();
        let rights = (matches!(kind, Kind::Object(_)) && !rights.is_empty()).then(|| array_text(rights));
        row![oid, name, schema, letter, owner, volatile, checks, indexed.contains(oid), comment, rights]
    };
    Ok(model.relations.iter().map(describe).collect())
}

fn columns(scope: &Scope) -> Result<Vec<Row>> {
    let (model, mut rows) = (Model::of(scope)?, Vec::new());
    let mut add = |relation: Oid, columns: Vec<(Column, ColumnRules)>| {
        rows.extend(columns.into_iter().zip(1..).map(|((column, rules), number)| {
            let (WireType { oid, size, .. }, modifier) =
                (WireType::of(column.data_type), postgres::modifier(column.data_type));
            let numbered = rules.identity.map_or("", |identity| if identity.always { "a" } else { "d" });
            row![
                relation,
                number,
                column.name,
                oid,
                size,
                modifier,
                !column.nullable,
                numbered,
                rules.default,
                rules.comment
            ]
        }));
    };
    model.objects().for_each(|(oid, object)| add(oid, object.known_columns(scope)));
    for (oid, index) in model.indexes() {
        if let Kind::Object(Object::Table(table, _)) = &model.relations[&index.table].kind {
            add(
                oid,
                index
                    .numbers
                    .iter()
                    .map(|number| (table.columns[number - 1].clone(), ColumnRules::default()))
                    .collect(),
            );
        }
    }
    Ok(rows)
}

fn indexes(scope: &Scope) -> Result<Vec<Row>> {
    let model = Model::of(scope)?;
    let rows = model.indexes().map(|(oid, index)| {
        let numbers: Vec<_> = index.numbers.iter().map(usize::to_string).collect();
        let (unique, primary) = (index.kind != KeyKind::NonUnique, index.kind == KeyKind::PrimaryKey);
        row![
            oid,
            index.table,
            unique,
            primary,
            numbers.len(),
            numbers.join(" "),
            vec!["0"; numbers.len()].join(" ")
        ]
    });
    Ok(rows.collect())
}

fn constraints(scope: &Scope) -> Result<Vec<Row>> {
    let model = Model::of(scope)?;
    let rows = model.constraints.iter().map(|(oid, rule)| {
        let numbers = array_text(rule.numbers.iter().map(|number| Some(number.to_string())));
        row![
            oid,
            rule.name,
            model.relations[&rule.table].schema,
            rule.letter,
            rule.table,
            rule.index,
            numbers,
            rule.definition
        ]
    });
    Ok(rows.collect())
}

fn sequences(scope: &Scope) -> Result<Vec<Row>> {
    let model = Model::of(scope)?;
    let rows = model.relations.iter().filter_map(|(oid, relation)| {
        let Kind::Sequence { data_type, identity, .. } = relation.kind else { return None };
        let most = i64::try_from(*data_type.range()?.end()).unwrap_or(i64::MAX);
        let (lowest, highest) = (identity.minimum.unwrap_or(-most), identity.maximum.unwrap_or(most));
        Some(row![
            oid,
            WireType::of(data_type).oid,
            identity.start,
            identity.increment,
            lowest,
            highest,
            identity.cycle
        ])
    });
    Ok(rows.collect())
}

/// A table's bytes include those of its index subtables.
async fn sizes(scope: Scope) -> Result<Vec<Row>> {
    let mut totals: HashMap<_, u64> = HashMap::new();
    for size in table_sizes().await {
        *totals.entry(size.table.name.clone()).or_default() += size.bytes;
    }
    let model = Model::of(&scope)?;
    let bytes = |object: &Object| match object {
        Object::Table(table, rules) => {
            rules.subtables().chain([&table.name]).filter_map(|name| totals.get(name)).sum()
        }
        Object::View(_) => 0_u64,
    };
    Ok(model.objects().map(|(oid, object)| row![oid, bytes(object)]).collect())
}
