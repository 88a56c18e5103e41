//! An operation made ready to send: its `{names}` resolved, and its answer known.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::answers::{self, Answer, Oracle};
use super::table::LiveTable;
use super::values::{Keys, RowPicker, Values};
use super::{Operation, RowChoice};

/// What the names in a workload's SQL stand for.
#[derive(Default)]
pub struct Scope {
    /// Names that are replaced by text, such as the tables'.
    pub text: BTreeMap<String, String>,
    pub tables: BTreeMap<String, Arc<LiveTable>>,
}

pub struct Template {
    pub name: String,
    pub weight: u32,
    pub statements: Vec<Statement>,
    /// Every value that the statements or the expected row name.
    pub variables: Vec<Variable>,
    pub row: RowSource,
    pub returns: Option<Vec<Expected>>,
    pub count: Option<u64>,
    pub oracle: Option<Oracle>,
}

pub struct Statement {
    pub sql: String,
    /// The variable behind each of `$1`, `$2` and so on.
    pub parameters: Vec<usize>,
}

pub struct Variable {
    name: String,
    pub values: Values,
    /// The seed of the row's column, or `None` for a value that is drawn afresh.
    seed: Option<u64>,
}

#[derive(Clone)]
pub enum RowSource {
    None,
    Existing(RowPicker),
    New(Arc<LiveTable>),
}

pub enum Expected {
    Text(String),
    Variable(usize),
}

impl Template {
    pub fn new(operation: &Operation, scope: &Scope, keys: Keys) -> Result<Template> {
        let (row, table) = match &operation.row {
            None => (RowSource::None, None),
            Some(RowChoice::New(name)) => {
                (RowSource::New(scope.tables[name].clone()), scope.tables.get(name))
            }
            Some(RowChoice::Existing(name)) => {
                (RowSource::Existing(RowPicker::new(keys, scope.tables[name].len())?), scope.tables.get(name))
            }
        };
        let mut variables: Vec<Variable> = Vec::new();
        let mut variable = |name: &str| {
            if let Some(index) = variables.iter().position(|variable| variable.name == name) {
                return Ok(index);
            }
            let fresh = operation.values.get(name).map(|values| (values, None));
            let column =
                || table?.columns().find(|(c, _)| c.name == name).map(|(c, seed)| (&c.values, Some(seed)));
            let (values, seed) = fresh
                .or_else(column)
                .with_context(|| format!("{{{name}}} is not a table, a value or a column of its row"))?;
            variables.push(Variable { name: name.to_owned(), values: values.clone(), seed });
            anyhow::Ok(variables.len() - 1)
        };
        let mut statements = Vec::new();
        for sql in operation.sql.as_slice() {
            let mut parameters = Vec::new();
            let sql = scope.expand(sql, |name| {
                parameters.push(variable(name)?);
                Ok(format!("${}", parameters.len()))
            })?;
            statements.push(Statement { sql, parameters });
        }
        let expected = |text: &String| match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => variable(name).map(Expected::Variable),
            None => Ok(Expected::Text(text.clone())),
        };
        let returns = operation.returns.as_ref().map(|row| row.iter().map(expected).collect()).transpose()?;
        let oracle = operation.answer.map(|answer| match answer {
            Answer::FilteredSum => answers::filtered_sum(&scope.tables["events"]),
            Answer::SumsByKind => answers::sums_by_kind(&scope.tables["events"]),
            Answer::Tpch(query) => answers::tpch(query),
        });
        let (name, weight, count) = (operation.name.clone(), operation.weight.unwrap_or(1), operation.count);
        Ok(Template { name, weight, statements, variables, row, returns, count, oracle })
    }

    /// Gives each variable its number for one request. `source` is the thread's copy of [`Template::row`].
    pub fn draw(&self, source: &mut RowSource, random: &mut SmallRng, numbers: &mut Vec<i64>) {
        let row = match source {
            RowSource::None => 0,
            RowSource::Existing(picker) => picker.pick(random),
            RowSource::New(table) => table.claim(1, u64::MAX).start,
        };
        numbers.clear();
        numbers.extend(self.variables.iter().map(|variable| match variable.seed {
            Some(seed) => variable.values.number(seed, row),
            None => variable.values.number(random.random(), random.random::<u32>().into()),
        }));
    }
}

impl Scope {
    /// Replaces each `{name}` with its text, or else with what `parameter` gives. `{{` is a brace.
    pub fn expand(&self, sql: &str, mut parameter: impl FnMut(&str) -> Result<String>) -> Result<String> {
        let (mut out, mut rest) = (String::new(), sql);
        while let Some((before, after)) = rest.split_once('{') {
            out += before;
            if let Some(after) = after.strip_prefix('{') {
                out.push('{');
                rest = after;
            } else if let Some((name, after)) = after.split_once('}') {
                out += &self.text.get(name).cloned().map_or_else(|| parameter(name), Ok)?;
                rest = after;
            } else {
                bail!("a {{ is not closed in: {sql}");
            }
        }
        Ok(out + rest)
    }
}
