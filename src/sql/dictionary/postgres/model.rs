//! The catalog as PostgreSQL's clients expect it: schemas, relations and constraints, each with an OID.
//!
//! Every database is a schema, and the session's own is `public`. An OID is a hash of the object's name, so
//! that it holds from one statement to the next.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use ampdb_rows::{DataType, Name, Result, Table, TableName};

use super::{INFORMATION_SCHEMA, PG_CATALOG, VIEWS};
use crate::compose::{listed, quoted};
use crate::dictionary::objects::{self, Object};
use crate::dictionary::{DBC, show};
use crate::schema::{self, ColumnRules, Identity, KeyKind, TableRules};
use crate::scope::Scope;
use crate::users;

pub(super) type Oid = i32;

/// Some clients know these by heart.
pub(super) const PG_CLASS: Oid = 1259;
const PG_CATALOG_OID: Oid = 11;
const DBC_OID: Oid = 10;
const FIRST_FREE_OID: u64 = 16_384;

#[derive(Default)]
pub(super) struct Model {
    pub roles: BTreeMap<Oid, Name>,
    pub databases: BTreeMap<Oid, Name>,
    pub schemas: BTreeMap<Oid, Name>,
    /// Where a name with no schema is looked for, in order.
    pub search_path: Vec<Oid>,
    pub relations: BTreeMap<Oid, Relation>,
    pub constraints: BTreeMap<Oid, Constraint>,
    pub by_name: HashMap<(Oid, Name), Oid>,
    /// The database that each schema stands for.
    pub homes: HashMap<Oid, Name>,
    taken: HashSet<Oid>,
}

pub(super) struct Relation {
    pub name: Name,
    pub schema: Oid,
    pub kind: Kind,
}

pub(super) enum Kind {
    Object(Object),
    Index(Index),
    /// What stands for an identity column.
    Sequence {
        data_type: DataType,
        identity: Identity,
    },
    Dictionary,
}

pub(super) struct Index {
    pub table: Oid,
    pub columns: Vec<Name>,
    /// The columns' places in the table, from 1.
    pub numbers: Vec<usize>,
    pub kind: KeyKind,
}

pub(super) struct Constraint {
    pub name: Name,
    pub letter: &'static str,
    pub table: Oid,
    pub index: Oid,
    pub numbers: Vec<usize>,
    pub definition: String,
}

impl Model {
    /// One statement asks for it many times, so each AMP keeps the last one.
    pub fn of(scope: &Scope) -> Result<Rc<Model>> {
        type Key = (u64, u32, Name);
        thread_local!(static LAST: RefCell<Option<(Key, Rc<Model>)>> = const { RefCell::new(None) });
        let key = (scope.catalog.version(), scope.session, scope.database.clone());
        LAST.with_borrow_mut(|last| match last {
            Some((known, model)) if *known == key => Ok(model.clone()),
            _ => Ok(last.insert((key, Rc::new(Model::build(scope)?))).1.clone()),
        })
    }

    fn build(scope: &Scope) -> Result<Model> {
        let mut model = Model::default();
        for user in users::all(&scope.catalog) {
            let oid = if user.matches(DBC) { DBC_OID } else { model.number(&["user", user.key()]) };
            model.roles.insert(oid, user);
        }
        let mut schemas = HashMap::new();
        let databases = objects::databases(scope)?;
        for database in &databases {
            let oid = model.number(&["database", database.key()]);
            model.databases.insert(oid, database.clone());
        }
        let others = [PG_CATALOG.into(), INFORMATION_SCHEMA.into(), scope.volatile.clone()];
        for database in databases.into_iter().chain(others) {
            let name =
                if database == scope.volatile { Name::new("pg_temp_1") } else { scope.schema_of(&database) };
            let oid =
                if name.matches(PG_CATALOG) { PG_CATALOG_OID } else { model.number(&["schema", name.key()]) };
            model.schemas.insert(oid, name);
            model.homes.insert(oid, database.clone());
            schemas.insert(database, oid);
        }
        let path = [&scope.volatile, &scope.database, &Name::new(PG_CATALOG)];
        model.search_path = path.into_iter().filter_map(|database| schemas.get(database).copied()).collect();
        for (name, _) in VIEWS.iter() {
            model.add(schemas[&name.database], name.table.clone(), Kind::Dictionary);
        }
        let mut tables = Vec::new();
        for object in Object::all(scope)? {
            let TableName { database, table: name } = object.name().clone();
            let table = if let Object::Table(table, rules) = &object {
                Some((table.clone(), rules.clone()))
            } else {
                None
            };
            let oid = model.add(schemas[&database], name, Kind::Object(object));
            tables.extend(table.map(|(table, rules)| (oid, table, rules)));
        }
        // After all tables, whose names come first.
        tables.iter().try_for_each(|(oid, table, rules)| model.add_parts(*oid, table, rules))?;
        Ok(model)
    }

    fn number(&mut self, path: &[&str]) -> Oid {
        let digest = Name::new(&schema::encode(&path)).digest();
        let mut oid = (FIRST_FREE_OID + digest % (1 << 30)) as Oid;
        while !self.taken.insert(oid) {
            oid += 1;
        }
        oid
    }

    fn add(&mut self, schema: Oid, name: Name, kind: Kind) -> Oid {
        let is_pg_class = schema == PG_CATALOG_OID && name.matches("pg_class");
        let oid = if is_pg_class { PG_CLASS } else { self.number(&[&schema.to_string(), name.key()]) };
        self.by_name.entry((schema, name.clone())).or_insert(oid);
        self.relations.insert(oid, Relation { name, schema, kind });
        oid
    }

    fn add_parts(&mut self, oid: Oid, table: &Table, rules: &TableRules) -> Result<()> {
        let (schema, name) = (self.relations[&oid].schema, &table.name.table);
        let numbers = |columns: &[Name]| -> Vec<_> {
            columns.iter().filter_map(|column| Some(table.position(column.as_str())? + 1)).collect()
        };
        let index = |columns: &[Name], kind| {
            Kind::Index(Index { table: oid, columns: columns.to_vec(), numbers: numbers(columns), kind })
        };
        let mut constraints = Vec::new();
        for key in &rules.keys {
            let label = key.label(name);
            let index = self.add(schema, label.clone(), index(&key.columns, key.kind));
            let (letter, words) = match key.kind {
                KeyKind::PrimaryKey => ("p", "PRIMARY KEY"),
                KeyKind::UniqueConstraint => ("u", "UNIQUE"),
                _ => continue,
            };
            let (numbers, definition) =
                (numbers(&key.columns), format!("{words} ({})", listed(&key.columns)));
            constraints.push(Constraint { name: label, letter, table: oid, index, numbers, definition });
        }
        // One that nobody asked for would look to a migration tool like an index to drop.
        if !table.unique && !table.primary_index.is_empty() && !rules.index_by_default {
            let label = rules.index_name.clone().unwrap_or_else(|| format!("{name}_pi").into());
            self.add(schema, label, index(&show::primary_index(table), KeyKind::NonUnique));
        }
        for (position, check) in rules.checks.iter().enumerate() {
            let numbers = numbers(&crate::ddl::columns_of(&check.text)?);
            let (name, definition) = (check.label(name, position), format!("CHECK ({})", check.text));
            constraints.push(Constraint { name, letter: "c", table: oid, index: 0, numbers, definition });
        }
        for constraint in constraints {
            let number = self.number(&["constraint", &oid.to_string(), constraint.name.key()]);
            self.constraints.insert(number, constraint);
        }
        for column in &table.columns {
            if let Some(identity) = ColumnRules::of(column)?.identity {
                let kind = Kind::Sequence { data_type: column.data_type, identity };
                self.add(schema, sequence_name(name, &column.name), kind);
            }
        }
        Ok(())
    }

    pub fn schema_named(&self, name: &Name) -> Option<Oid> {
        let found = self.schemas.iter().chain(&self.homes).find(|(_, known)| *known == name);
        found.map(|(&oid, _)| oid)
    }

    /// The relation that a name finds.
    pub fn find(&self, schema: Option<&Name>, name: &Name) -> Option<Oid> {
        let within = |schema: Oid| self.by_name.get(&(schema, name.clone())).copied();
        match schema {
            Some(schema) => within(self.schema_named(schema)?),
            None => self.search_path.iter().find_map(|&schema| within(schema)),
        }
    }

    /// Whether its name needs no schema.
    pub fn is_visible(&self, relation: &Relation) -> bool {
        self.find(None, &relation.name).is_some_and(|found| self.relations[&found].schema == relation.schema)
    }

    pub fn full_name(&self, relation: &Relation) -> String {
        format!("{}.{}", quoted(&self.schemas[&relation.schema]), quoted(&relation.name))
    }

    pub fn indexes(&self) -> impl Iterator<Item = (Oid, &Index)> {
        self.relations.iter().filter_map(|(&oid, relation)| match &relation.kind {
            Kind::Index(index) => Some((oid, index)),
            _ => None,
        })
    }

    pub fn objects(&self) -> impl Iterator<Item = (Oid, &Object)> {
        self.relations.iter().filter_map(|(&oid, relation)| match &relation.kind {
            Kind::Object(object) => Some((oid, object)),
            _ => None,
        })
    }
}

pub(super) fn sequence_name(table: &Name, column: &Name) -> Name {
    format!("{table}_{column}_seq").into()
}
