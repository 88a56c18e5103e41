//! Users and their rights, as entries of the catalog.

use ampdb_engine::{Catalog, Edit, Session, Transaction, catalog};
use ampdb_locks::{Lock, Severity, Target};
use ampdb_rows::{Code, Error, Name, Result, TableName};
use postgres_protocol::password::scram_sha_256;
use serde::{Deserialize, Serialize};

use crate::dictionary::{self, DBC};
use crate::schema;
use crate::scope::Scope;

/// The grantee that stands for every user.
pub(crate) const PUBLIC: &str = "public";

/// The entry's key is the user's `Name::key`, and its value a SCRAM verifier in PostgreSQL's form.
pub(crate) const USER: &str = "user";

/// The user's SCRAM verifier.
pub fn verifier(user: &str) -> Option<String> {
    catalog().entry(USER, Name::new(user).key()).map(Into::into)
}

/// Stores a verifier of `dbc`'s password, before any connection is accepted.
pub async fn set_first_password(password: &str) -> Result<()> {
    let session = Session::open(DBC, "start-up");
    let mut txn = Transaction::begin(&session);
    txn.edit(Edit::Put { kind: USER.into(), key: DBC.into(), value: scram_sha_256(password.as_bytes()) });
    txn.commit().await
}

/// `dbc` exists even before it has a password.
pub(crate) fn all(catalog: &Catalog) -> impl Iterator<Item = Name> {
    let others = catalog.entries(USER).map(|(user, _)| user).filter(|&user| user != DBC);
    std::iter::once(DBC).chain(others).map(Name::new)
}

/// Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Right {
    Read,
    Write,
    /// Also to create, alter and drop.
    All,
}

impl Right {
    pub fn word(self) -> &'static str {
        ["READ", "WRITE", "ALL"][self as usize]
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub user: Name,
    pub database: Name,
    /// `None` for everything in the database.
    pub table: Option<Name>,
    pub right: Right,
}

impl Grant {
    pub const KIND: &str = "right";

    pub fn key(&self) -> String {
        key(&self.user, &self.database, self.table.as_ref())
    }

    pub fn all(catalog: &Catalog) -> Result<Vec<Grant>> {
        catalog.entries(Grant::KIND).map(|(_, json)| schema::decode(json)).collect()
    }

    /// What was granted to just this user on just this object.
    pub fn find(catalog: &Catalog, user: &Name, database: &Name, table: Option<&Name>) -> Option<Right> {
        let grant = schema::decode::<Grant>(catalog.entry(Grant::KIND, &key(user, database, table))?);
        Some(grant.ok()?.right)
    }
}

fn key(user: &Name, database: &Name, table: Option<&Name>) -> String {
    schema::encode(&(database.key(), table.map(Name::key), user.key()))
}

/// The most that a user may do to a table or view, or to a whole database.
pub(crate) fn right(catalog: &Catalog, user: &Name, database: &Name, table: Option<&Name>) -> Option<Right> {
    // A statement reaches a hidden database only by way of its own volatile tables, or of an indexed table.
    if user.matches(DBC) || schema::is_hidden(database) {
        return Some(Right::All);
    }
    let grants = |user| [None, table].map(|table| Grant::find(catalog, user, database, table));
    grants(user).into_iter().chain(grants(&Name::new(PUBLIC))).max().flatten()
}

fn lacks(user: &Name, right: Right, object: impl std::fmt::Display) -> Error {
    Error::new(Code::NoPrivilege, format!("user {user} lacks the {} right on {object}", right.word()))
}

impl Scope {
    pub fn is_dbc(&self) -> bool {
        self.user.matches(DBC)
    }

    pub fn require_dbc(&self, deed: &str) -> Result<()> {
        if self.is_dbc() {
            Ok(())
        } else {
            Err(Error::new(Code::NoPrivilege, format!("only {DBC} can {deed}")))
        }
    }

    pub fn may_read(&self, name: &TableName) -> bool {
        right(&self.catalog, &self.user, &name.database, Some(&name.table)).is_some()
    }

    pub fn require(&self, needed: Right, name: &TableName) -> Result<()> {
        self.require_of(&self.user, needed, name)
    }

    /// Anyone may read the dictionary, which then shows only what that user may read.
    pub fn require_of(&self, user: &Name, needed: Right, name: &TableName) -> Result<()> {
        let held = right(&self.catalog, user, &name.database, Some(&name.table));
        let allowed = held >= Some(needed) || (needed == Right::Read && dictionary::owns(name));
        if allowed { Ok(()) } else { Err(lacks(user, needed, name)) }
    }

    pub fn require_on_database(&self, needed: Right, database: &Name) -> Result<()> {
        match right(&self.catalog, &self.user, database, None) >= Some(needed) {
            true => Ok(()),
            false => Err(lacks(&self.user, needed, format_args!("database {database}"))),
        }
    }

    /// A lock that keeps readers out needs the right to write.
    pub fn require_for_lock(&self, lock: &Lock) -> Result<()> {
        let needed = if lock.severity >= Severity::Write { Right::Write } else { Right::Read };
        match &lock.target {
            Target::Database(database) => self.require_on_database(needed, database),
            Target::Table(name) | Target::RowHash(name, _) => self.require(needed, name),
        }
    }
}
