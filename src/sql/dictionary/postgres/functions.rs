//! PostgreSQL's functions that describe the catalog's objects.

use std::sync::Arc;

use ampdb_rows::{Code, DataType, Error, Name, Result, Row, Value};

use super::model::{Index, Kind, Model, Oid, Relation, sequence_name};
use super::{PG_CATALOG, types};
use crate::compose::{listed, quoted};
use crate::dictionary::objects::Object;
use crate::dictionary::{BIGINT, BOOLEAN, INTEGER, NAME, TEXT, row};
use crate::parser;
use crate::query::{CatalogFunction, PgType, Type, array_text};
use crate::schema::{ColumnRules, KeyKind};
use crate::scope::Scope;
use crate::users::{self, Right};

const CLASS: Type = Type::Postgres(PgType::Reference("regclass"));
const TYPE: Type = Type::Postgres(PgType::Reference("regtype"));
const TEXTS: Type = Type::Postgres(PgType::Array(DataType::Text));

/// `None` is NULL.
type Body = fn(&Call) -> Result<Option<Row>>;

/// The name, the parameters, how many of them are needed, the result and the body.
type Function = (&'static str, &'static [Type], usize, Type, Body);

const FUNCTIONS: &[Function] = &[
    ("regclassin", &[TEXT], 1, INTEGER, |call| call.required("relation", call.relation_named(0)?)),
    ("to_regclass", &[TEXT], 1, CLASS, |call| one(call.relation_named(0)?)),
    ("regclassout", &[INTEGER], 1, TEXT, |call| {
        let short = |relation: &Relation| match call.model.is_visible(relation) {
            true => quoted(&relation.name),
            false => call.model.full_name(relation),
        };
        one(call.relation().map(short).or(call.int(0).map(|oid| oid.to_string())))
    }),
    ("regtypein", &[TEXT], 1, INTEGER, |call| call.required("type", call.text(0).and_then(types::named))),
    ("to_regtype", &[TEXT], 1, TYPE, |call| one(call.text(0).and_then(types::named))),
    ("regtypeout", &[INTEGER], 1, TEXT, format_type),
    ("format_type", &[INTEGER, INTEGER], 2, TEXT, format_type),
    ("regnamespacein", &[TEXT], 1, INTEGER, |call| {
        call.required("schema", call.text(0).and_then(|name| call.model.schema_named(&Name::new(name))))
    }),
    ("regnamespaceout", &[INTEGER], 1, TEXT, |call| {
        one(call.int(0).and_then(|oid| call.model.schemas.get(&oid)))
    }),
    ("current_schema", &[], 0, NAME, |call| one(Some(call.scope.schema_of(&call.scope.database)))),
    ("current_schemas", &[BOOLEAN], 1, TEXTS, |call| {
        let implicit = (call.int(0) == Some(1)).then(|| PG_CATALOG.to_owned());
        let own = call.scope.schema_of(&call.scope.database).to_string();
        one(Some(array_text(implicit.into_iter().chain([own]).map(Some))))
    }),
    ("pg_table_is_visible", &[INTEGER], 1, BOOLEAN, |call| {
        one(call.relation().map(|found| call.model.is_visible(found)))
    }),
    // These three kinds of object are all in pg_catalog.
    ("pg_type_is_visible", &[INTEGER], 1, BOOLEAN, |call| one(call.int(0).map(|_| true))),
    ("pg_collation_is_visible", &[INTEGER], 1, BOOLEAN, |call| one(call.int(0).map(|_| true))),
    ("pg_function_is_visible", &[INTEGER], 1, BOOLEAN, |call| one(call.int(0).map(|_| true))),
    ("pg_get_userbyid", &[INTEGER], 1, NAME, |call| {
        one(call.int(0).and_then(|oid| call.model.roles.get(&oid)))
    }),
    ("pg_encoding_to_char", &[INTEGER], 1, TEXT, |call| {
        one(call.int(0).map(|code| if code == 6 { "UTF8" } else { "" }))
    }),
    // The catalog keeps expressions as text.
    ("pg_get_expr", &[TEXT, INTEGER, BOOLEAN], 2, TEXT, |call| one(call.text(0))),
    ("pg_get_constraintdef", &[INTEGER, BOOLEAN], 1, TEXT, |call| {
        one(call.int(0).and_then(|oid| Some(&call.model.constraints.get(&oid)?.definition)))
    }),
    ("pg_get_indexdef", &[INTEGER, INTEGER, BOOLEAN], 1, TEXT, |call| match call.relation() {
        Some(Relation { name, kind: Kind::Index(index), .. }) => one(index_definition(call, name, index)),
        _ => Ok(None),
    }),
    ("pg_get_viewdef", &[CLASS, BOOLEAN], 1, TEXT, |call| match call.object() {
        Some(Object::View(view)) => one(Some(&view.text)),
        _ => Ok(None),
    }),
    ("pg_get_serial_sequence", &[TEXT, TEXT], 2, TEXT, |call| {
        let table = call.relation_named(0)?.map(|oid| &call.model.relations[&oid]);
        let sequence = table.zip(call.text(1)).and_then(|(table, column)| {
            call.model.by_name.get(&(table.schema, sequence_name(&table.name, &Name::new(column))))
        });
        one(sequence.map(|oid| call.model.full_name(&call.model.relations[oid])))
    }),
    ("obj_description", &[INTEGER, TEXT], 1, TEXT, |call| one(call.object().and_then(Object::comment))),
    ("col_description", &[INTEGER, INTEGER], 2, TEXT, |call| match (call.object(), call.int(1)) {
        (Some(Object::Table(table, _)), Some(number @ 1..))
            if let Some(column) = table.columns.get(number as usize - 1) =>
        {
            one(ColumnRules::of(column)?.comment)
        }
        _ => Ok(None),
    }),
    ("has_table_privilege", &[CLASS, TEXT], 2, BOOLEAN, |call| {
        let held = |object: &Object| call.holds(&object.name().database, Some(&object.name().table));
        one(call.object().map(held))
    }),
    ("has_schema_privilege", &[TEXT, TEXT], 2, BOOLEAN, |call| {
        let schema = call.text(0).and_then(|name| call.model.schema_named(&Name::new(name)));
        one(schema.map(|schema| call.holds(&call.model.homes[&schema], None)))
    }),
    ("has_database_privilege", &[TEXT, TEXT], 2, BOOLEAN, |call| {
        one(call.text(0).map(|name| call.holds(&Name::new(name), None)))
    }),
    // A user is a member of no role but its own.
    ("pg_has_role", &[TEXT, TEXT], 2, BOOLEAN, |call| {
        one(call.text(0).map(|role| call.scope.is_dbc() || call.scope.user.matches(role)))
    }),
    ("amp_known_setting", &[TEXT], 1, TEXT, |call| match call.text(0) {
        Some(name)
            if !call.scope.settings.lock().iter().any(|(known, _)| known.eq_ignore_ascii_case(name)) =>
        {
            Err(Error::new(Code::NoSuchSetting, format!("there is no setting named {name}")))
        }
        name => one(name),
    }),
    // Drivers use SET_CONFIG to turn off what is always off here.
    ("amp_same_setting", &[TEXT, TEXT], 2, TEXT, |call| match call.text(0) == call.text(1) {
        true => one(call.text(0)),
        false => Err(Error::new(Code::Unsupported, "SET_CONFIG cannot change a setting: use SET")),
    }),
    ("pg_size_pretty", &[BIGINT], 1, TEXT, |call| match call.values[0] {
        Value::Int(bytes) => one(Some(pretty_size(bytes))),
        _ => Ok(None),
    }),
    ("quote_ident", &[TEXT], 1, TEXT, |call| one(call.text(0).map(|name| quoted(&Name::new(name))))),
    // There are no such objects, so no OID is one's.
    ("shobj_description", &[INTEGER, TEXT], 2, TEXT, |_| Ok(None)),
    ("pg_get_ruledef", &[INTEGER, BOOLEAN], 1, TEXT, |_| Ok(None)),
    ("pg_get_triggerdef", &[INTEGER, BOOLEAN], 1, TEXT, |_| Ok(None)),
    ("pg_get_partkeydef", &[INTEGER], 1, TEXT, |_| Ok(None)),
    ("pg_get_statisticsobjdef_columns", &[INTEGER], 1, TEXT, |_| Ok(None)),
    ("pg_get_function_result", &[INTEGER], 1, TEXT, |_| Ok(None)),
    ("pg_get_function_arguments", &[INTEGER], 1, TEXT, |_| Ok(None)),
    ("pg_relation_is_publishable", &[INTEGER], 1, BOOLEAN, |call| one(call.relation().map(|_| false))),
    ("pg_is_in_recovery", &[], 0, BOOLEAN, |_| one(Some(false))),
    // Connection pools call this, and there are no advisory locks to let go of.
    ("pg_advisory_unlock_all", &[], 0, TEXT, |_| one(Some(""))),
];

pub(crate) fn function(scope: &Scope, name: &str, arguments: usize) -> Option<CatalogFunction> {
    let fits = |(known, params, needed, ..): &&Function| {
        *known == name && (*needed..=params.len()).contains(&arguments)
    };
    let (&(name, params, _, result, body), scope) = (FUNCTIONS.iter().find(fits)?, scope.clone());
    let body = move |values: &[Value]| {
        let call = Call { scope: &scope, model: &*Model::of(&scope)?, values };
        Ok(body(&call)?.unwrap_or_else(|| row![()]))
    };
    Some(CatalogFunction { name, params, result, body: Arc::new(body) })
}

struct Call<'a> {
    scope: &'a Scope,
    model: &'a Model,
    values: &'a [Value<'a>],
}

fn one(cell: Option<impl crate::dictionary::Cell>) -> Result<Option<Row>> {
    Ok(cell.map(|cell| row![cell]))
}

impl Call<'_> {
    fn int(&self, position: usize) -> Option<i32> {
        if let Value::Int(int) = self.values.get(position)? { (*int).try_into().ok() } else { None }
    }

    fn text(&self, position: usize) -> Option<&str> {
        if let Value::Bytes(bytes) = self.values.get(position)? {
            std::str::from_utf8(bytes).ok()
        } else {
            None
        }
    }

    /// The one whose OID is the first argument.
    fn relation(&self) -> Option<&Relation> {
        self.model.relations.get(&self.int(0)?)
    }

    fn object(&self) -> Option<&Object> {
        if let Kind::Object(object) = &self.relation()?.kind { Some(object) } else { None }
    }

    fn relation_named(&self, position: usize) -> Result<Option<Oid>> {
        let Some(text) = self.text(position) else { return Ok(None) };
        if let Ok(oid) = text.parse() {
            return Ok(Some(oid).filter(|oid| self.model.relations.contains_key(oid)));
        }
        let object = parser::object_name(text)?;
        let parts = parser::parts(&object);
        Ok(parts.split_last().and_then(|(name, schema)| self.model.find(schema.last(), name)))
    }

    /// What the first argument names, which must exist.
    fn required(&self, kind: &str, found: Option<impl crate::dictionary::Cell>) -> Result<Option<Row>> {
        match (self.text(0), found) {
            (Some(name), None) => {
                Err(Error::new(Code::NoSuchObject, format!("{kind} {name} does not exist")))
            }
            (_, found) => one(found),
        }
    }

    /// Whether the user has any of the privileges that the second argument lists.
    fn holds(&self, database: &Name, table: Option<&Name>) -> bool {
        let held = users::right(&self.scope.catalog, &self.scope.user, database, table);
        self.text(1).unwrap_or_default().to_lowercase().split(',').any(|privilege| {
            held >= match privilege.trim() {
                "connect" | "usage" | "temp" | "temporary" => None,
                "select" => Some(Right::Read),
                "insert" | "update" | "delete" | "truncate" => Some(Right::Write),
                _ => Some(Right::All),
            }
        })
    }
}

fn format_type(call: &Call) -> Result<Option<Row>> {
    one(call.int(0).map(|oid| types::format(oid as u32, call.int(1).unwrap_or(-1)).unwrap_or("-".into())))
}

/// With a column's number, only that column.
fn index_definition(call: &Call, name: &Name, index: &Index) -> Option<String> {
    if let Some(number @ 1..) = call.int(1) {
        return index.columns.get(number as usize - 1).map(quoted);
    }
    let unique = if index.kind == KeyKind::NonUnique { "" } else { "UNIQUE " };
    let table = call.model.full_name(&call.model.relations[&index.table]);
    Some(format!("CREATE {unique}INDEX {} ON {table} USING hash ({})", quoted(name), listed(&index.columns)))
}

/// In the largest unit that leaves two digits.
fn pretty_size(bytes: i128) -> String {
    const UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];
    let power =
        (0..UNITS.len() - 1).find(|power| bytes.abs() >> (10 * power) < 10 << 10).unwrap_or(UNITS.len() - 1);
    format!("{} {}", (bytes as f64 / (1_u64 << (10 * power)) as f64).round(), UNITS[power])
}
