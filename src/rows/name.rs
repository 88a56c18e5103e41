//! Names of databases, tables and columns, which ignore letter case and keep their spelling.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::fold;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Name(Arc<Spellings>);

struct Spellings {
    given: Box<str>,
    key: Box<str>,
    /// Of the key. Every lock request hashes names.
    hash: u64,
}

impl Name {
    pub fn new(given: &str) -> Self {
        let key = fold(given).to_ascii_lowercase();
        Self(Arc::new(Spellings { given: given.into(), hash: xxh3_64(key.as_bytes()), key: key.into() }))
    }

    /// As it was first written.
    pub fn as_str(&self) -> &str {
        &self.0.given
    }

    /// The same for every spelling of the name: lower case, where it is ASCII.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    pub fn matches(&self, other: &str) -> bool {
        self.key().eq_ignore_ascii_case(other) || (!other.is_ascii() && *self == Self::new(other))
    }

    /// A hash of the key, by which locks know the name.
    pub fn digest(&self) -> u64 {
        self.0.hash
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.key() == other.key()
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Name {
    fn from(given: &str) -> Self {
        Self::new(given)
    }
}

impl From<String> for Name {
    fn from(given: String) -> Self {
        Self::new(&given)
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.as_str().to_owned()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: Name,
    pub table: Name,
}

impl TableName {
    pub fn new(database: impl Into<Name>, table: impl Into<Name>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}
