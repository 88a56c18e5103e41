//! What a run does. The built-in workloads are written in the same TOML as users' own.

pub mod answers;
mod builtin;
pub mod statement;
pub mod table;
pub mod tpch;
pub mod values;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

pub use builtin::{DEFAULT, NAMES};
use table::Table;
use values::{Keys, Values};

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
pub struct Workload {
    #[serde(skip)]
    pub name: String,
    pub about: String,
    pub connections: Option<u32>,
    pub seconds: Option<u32>,
    pub keys: Keys,
    /// Operations take turns, instead of being drawn by weight.
    pub in_turn: bool,
    /// A table to load in bulk: the whole job if there are no operations, else beside them.
    pub load: Option<String>,
    /// Tables that must end up holding exactly the rows that were generated for them.
    pub intact: Vec<String>,
    #[serde(rename = "table")]
    pub tables: Vec<Table>,
    #[serde(rename = "operation")]
    pub operations: Vec<Operation>,
    #[serde(rename = "check")]
    pub checks: Vec<Check>,
    #[serde(skip)]
    pub needs_tpch: bool,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    pub name: String,
    pub sql: Statements,
    pub weight: Option<u32>,
    /// Runs over and over on a connection of its own, outside the rate.
    #[serde(default)]
    pub background: bool,
    pub row: Option<RowChoice>,
    #[serde(default)]
    pub values: BTreeMap<String, Values>,
    /// The one row that each query must return.
    pub returns: Option<Vec<String>>,
    /// The number of rows that each statement must return or change.
    pub count: Option<u64>,
    #[serde(skip)]
    pub answer: Option<answers::Answer>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a statement, or a list of statements")]
pub enum Statements {
    One(String),
    Several(Vec<String>),
}

impl Default for Statements {
    fn default() -> Self {
        Statements::Several(Vec::new())
    }
}

impl Statements {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Statements::One(sql) => std::slice::from_ref(sql),
            Statements::Several(list) => list,
        }
    }
}

/// The row of a table whose columns an operation can name.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowChoice {
    Existing(String),
    New(String),
}

/// A query for a number, which must grow by one for each acknowledged operation that is named.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub sql: String,
    #[serde(default)]
    pub grows_by: Vec<String>,
}

impl Workload {
    /// A built-in workload, or the one in a TOML file.
    pub fn find(name: &str, tpch_scale: f64) -> Result<Workload> {
        if let Some(workload) = builtin::find(name, tpch_scale) {
            return workload;
        }
        let path = Path::new(name);
        if !path.exists() {
            bail!("{name} is neither a file nor one of the workloads {}", NAMES.join(", "));
        }
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Workload::parse(&stem, &text).with_context(|| format!("{name} is not a valid workload"))
    }

    fn parse(name: &str, text: &str) -> Result<Workload> {
        let workload = Workload { name: name.to_owned(), ..toml::from_str(text)? };
        workload.validate()?;
        Ok(workload)
    }

    fn validate(&self) -> Result<()> {
        ensure!(self.connections != Some(0), "connections must be at least 1");
        ensure!(self.seconds != Some(0), "seconds must be at least 1");
        let only_loads = self.operations.is_empty() && self.load.is_some();
        ensure!(
            only_loads || self.operations.iter().any(|op| !op.background && op.weight != Some(0)),
            "it needs a table to load, or an [[operation]] that has weight and is not in the background"
        );
        self.tables.iter().try_for_each(Table::validate)?;
        let mut tables: Vec<&String> = self.load.iter().chain(&self.intact).collect();
        for (index, operation) in self.operations.iter().enumerate() {
            let name = &operation.name;
            ensure!(!operation.sql.as_slice().is_empty(), "operation {name} has no statement");
            let repeated = self.operations[..index].iter().any(|earlier| earlier.name == *name);
            ensure!(!repeated, "two operations are named {name}");
            for (value, values) in &operation.values {
                values.validate().with_context(|| format!("value {value} of operation {name}"))?;
            }
            tables.extend(operation.row.iter().map(|(RowChoice::Existing(t) | RowChoice::New(t))| t));
        }
        for name in tables {
            ensure!(
                self.tables.iter().any(|table| table.name == *name),
                "there is no [[table]] named {name}"
            );
        }
        for name in self.checks.iter().flat_map(|check| &check.grows_by) {
            ensure!(self.operations.iter().any(|op| op.name == *name), "there is no operation named {name}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_workload_is_valid() {
        for name in NAMES.iter().filter(|name| **name != "gatekeeper") {
            assert_eq!(Workload::find(name, 1.0).unwrap().name, *name);
        }
    }

    #[test]
    fn mistakes_are_named() {
        let operation = "[[operation]]\nname = 'a'\nsql = 'SELECT 1'\n";
        for (text, cause) in [
            (String::new(), "it needs a table to load"),
            (format!("{operation}wieght = 2"), "unknown field `wieght`"),
            (format!("{operation}row.new = 't'"), "no [[table]] named t"),
            (format!("{operation}values.n.integer = [2, 1]"), "value n of operation a: the range"),
            (format!("{operation}{operation}"), "two operations are named a"),
        ] {
            let error = format!("{:#}", Workload::parse("w", &text).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }
}
