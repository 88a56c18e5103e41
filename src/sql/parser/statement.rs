//! Statements as parsed, before any name in them is looked up.

use ampdb_locks::Severity;
use ampdb_rows::{DataType, Name};
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, SelectItem, TableFactor, TableWithJoins, With,
};
use serde::{Deserialize, Serialize};

use super::CopyOptions;
use crate::schema::{ColumnRules, Lifetime};
use crate::users::Right;

/// A statement with its modifiers.
pub(crate) struct Request {
    /// Present under EXPLAIN, and true under EXPLAIN ANALYZE.
    pub explain: Option<bool>,
    pub locking: Vec<Locking>,
    pub statement: Statement,
}

#[derive(Clone)]
pub(crate) struct Locking {
    pub object: LockObject,
    pub severity: Severity,
    pub nowait: bool,
}

#[derive(Clone)]
pub(crate) enum LockObject {
    Row,
    Table(ObjectName),
    Database(Name),
}

pub(crate) enum Statement {
    /// LOCKING with no statement after it.
    Lock,
    Select(Box<Query>),
    Insert(Box<Insert>),
    /// UPDATE or DELETE.
    Change(Box<Change>),
    /// UPDATE ... ELSE INSERT.
    Upsert(Box<Change>, Box<Insert>),
    Merge(Box<Merge>),
    Truncate(Vec<ObjectName>),
    CopyIn {
        table: ObjectName,
        columns: Vec<Name>,
        options: CopyOptions,
        on_conflict: CopyConflict,
    },
    CopyOut {
        query: Box<Query>,
        options: CopyOptions,
    },
    Declare {
        name: Name,
        query: Box<Query>,
        hold: bool,
    },
    Fetch(Fetch),
    Define(Definition),
    Control(Control),
    Show(Show),
}

pub(crate) struct Fetch {
    pub cursor: Name,
    pub count: u64,
    /// MOVE, which only counts the rows.
    pub skips: bool,
}

pub(crate) struct Insert {
    pub table: ObjectName,
    pub alias: Option<Name>,
    pub columns: Vec<Name>,
    pub source: InsertSource,
    pub on_conflict: Option<OnConflict>,
    pub returning: Vec<SelectItem>,
}

pub(crate) enum InsertSource {
    /// DEFAULT VALUES is one empty tuple.
    Values(Vec<Vec<Expr>>),
    Query(Box<Query>),
}

pub(crate) struct OnConflict {
    /// Empty for any unique key.
    pub key: Vec<Name>,
    pub constraint: Option<Name>,
    /// Empty for DO NOTHING.
    pub assignments: Vec<Assignment>,
    pub condition: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CopyConflict {
    Error,
    Skip,
    Replace,
}

pub(crate) type Assignment = (Name, Expr);

#[derive(Clone)]
pub(crate) struct Change {
    pub with: Option<With>,
    pub table: ObjectName,
    /// What the statement's expressions call the table.
    pub alias: Name,
    /// Every table that the statement reads, the changed one included.
    pub from: Vec<TableWithJoins>,
    /// `None` deletes.
    pub assignments: Option<Vec<Assignment>>,
    pub condition: Option<Expr>,
    pub returning: Vec<SelectItem>,
}

impl Change {
    pub fn reads_one_table(&self) -> bool {
        let is_whole = |only: &TableWithJoins| {
            only.joins.is_empty() && matches!(only.relation, TableFactor::Table { sample: None, .. })
        };
        self.with.is_none() && matches!(&self.from[..], [only] if is_whole(only))
    }
}

pub(crate) struct Merge {
    pub with: Option<With>,
    pub table: ObjectName,
    pub alias: Name,
    pub target: TableFactor,
    pub source: TableFactor,
    pub on: Expr,
    pub clauses: Vec<(Option<Expr>, MergeAction)>,
}

pub(crate) enum MergeAction {
    Update(Vec<Assignment>),
    Delete,
    Insert { columns: Vec<Name>, values: Vec<Expr> },
    Nothing { matched: bool },
}

pub(crate) enum Definition {
    CreateDatabase {
        name: Name,
        if_not_exists: bool,
    },
    /// DELETE DATABASE empties it and keeps it.
    DropDatabase {
        name: Name,
        if_exists: bool,
        cascade: bool,
        keep: bool,
    },
    /// Not SQL: what a session's end does to its volatile tables.
    DropVolatile(Name),
    CreateTable(Box<CreateTable>),
    CreateView {
        name: ObjectName,
        replace: bool,
        columns: Vec<Name>,
        text: String,
    },
    Drop {
        view: bool,
        names: Vec<ObjectName>,
        if_exists: bool,
    },
    Rename {
        from: ObjectName,
        to: ObjectName,
        if_exists: bool,
    },
    Alter {
        table: ObjectName,
        if_exists: bool,
        changes: Vec<Alteration>,
    },
    /// PostgreSQL's form, which names no table.
    DropIndex(Name),
    /// The last part of a column's name is the column.
    Comment {
        object: ObjectName,
        on_column: bool,
        text: Option<String>,
    },
    CollectStatistics {
        tables: Vec<ObjectName>,
        tag: &'static str,
    },
    /// CREATE USER, or a new password.
    User {
        name: Name,
        verifier: String,
        new: bool,
    },
    DropUser {
        names: Vec<Name>,
        if_exists: bool,
    },
    Rights(Rights),
}

/// GRANT or REVOKE.
pub(crate) struct Rights {
    pub grant: bool,
    pub right: Right,
    pub objects: Vec<Granted>,
    pub users: Vec<Name>,
}

pub(crate) enum Granted {
    Database(Name),
    Table(ObjectName),
    Either(ObjectName),
}

#[derive(Default)]
pub(crate) struct CreateTable {
    pub name: Option<ObjectName>,
    pub if_not_exists: bool,
    pub set: Option<bool>,
    pub lifetime: Lifetime,
    pub elements: Elements,
    /// No columns: NO PRIMARY INDEX.
    pub primary_index: Option<Key>,
    pub partitioning: Vec<PartitionBy>,
    pub source: Option<TableSource>,
    pub with_data: bool,
}

/// Columns and constraints, with a notice for each thing that was accepted and has no effect.
#[derive(Default)]
pub(crate) struct Elements {
    pub columns: Vec<ColumnDefinition>,
    pub keys: Vec<Key>,
    pub checks: Vec<(Option<Name>, Expr)>,
    pub notices: Vec<&'static str>,
}

pub(crate) enum TableSource {
    Table(ObjectName),
    Query(Box<Query>),
}

pub(crate) struct ColumnDefinition {
    pub name: Name,
    /// CREATE TABLE AS may give only names.
    pub data_type: Option<DataType>,
    /// `None` if it says neither NULL nor NOT NULL.
    pub not_null: Option<bool>,
    pub case_specific: Option<bool>,
    pub rules: ColumnRules,
}

#[derive(Clone)]
pub(crate) struct Key {
    pub name: Option<Name>,
    pub columns: Vec<Name>,
    pub kind: KeyKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum KeyKind {
    NonUnique,
    UniqueIndex,
    UniqueConstraint,
    PrimaryKey,
}

pub(crate) enum PartitionBy {
    Range { value: Box<Expr>, ranges: Vec<Range>, no_range: bool, unknown: bool },
    Case { conditions: Vec<Expr>, no_case: bool, unknown: bool },
}

/// A bound that is absent is `*`, or for the end also the start of the next range.
pub(crate) struct Range {
    pub start: Option<Expr>,
    pub end: Option<Expr>,
    pub each: Option<Expr>,
}

pub(crate) enum Alteration {
    Add { elements: Elements, if_not_exists: bool },
    DropColumn { name: Name, if_exists: bool },
    DropConstraint { name: Name, if_exists: bool },
    DropKey(Vec<Name>),
    RenameColumn { from: Name, to: Name },
    SetDefault { column: Name, default: Option<String> },
    SetNullable { column: Name, nullable: bool },
    SetType { column: Name, data_type: DataType },
    SetPrimaryIndex(Vec<Name>),
    AddRanges(Vec<Range>),
    DropRanges { ranges: Vec<Range>, with_delete: bool },
}

pub(crate) enum Control {
    /// BT nests, and its ET is an error outside a transaction.
    Begin {
        nests: bool,
        read_only: Option<bool>,
    },
    Commit,
    EndTransaction {
        strict: bool,
    },
    Rollback,
    Savepoint(Name),
    Release(Name),
    RollbackTo(Name),
    /// `None` is the default.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    ResetAll,
    DiscardAll,
    /// Pools send it to reset a connection. Nothing is ever listened to.
    Unlisten,
    Deallocate(Option<String>),
    /// `None` closes every cursor.
    Close(Option<Name>),
    AbortSession(u32),
    Dump(CopyOptions),
}

pub(crate) enum Show {
    Setting(String),
    AllSettings,
    Definition(ObjectName),
    HelpTable(ObjectName),
    HelpDatabase(Name),
}
