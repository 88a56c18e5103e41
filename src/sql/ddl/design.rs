//! A table while it is being defined or altered. Columns go by name here, and get positions at the end.

use std::collections::HashSet;
use std::sync::Arc;

use ampdb_engine::{Edit, new_table_id, reserve_numbers};
use ampdb_rows::{Code, Column, DataType, Error, MAX_VALUE_BYTES, Name, Result, Row, Table, TableName};
use datafusion::sql::sqlparser::ast::Expr;

use super::{Planner, check_name, expressions, invalid};
use crate::formula::{self, Context};
use crate::parser::statement::{ColumnDefinition, Key};
use crate::schema::{self, Check, ColumnRules, KeyKind, SUBTABLES, TableRules, UniqueKey};
use crate::write::Target;

const MAX_COLUMNS: usize = 2048;
const MAX_KEY_COLUMNS: usize = 64;
const MAX_KEYS: usize = 32;
/// For CHAR and BYTE columns, whose padding a small statement could otherwise make into gigabytes.
const MAX_FIXED_ROW_BYTES: u64 = MAX_VALUE_BYTES as u64;

pub(super) struct Design {
    /// Its index fields are set by `Planner::store`.
    pub table: Table,
    pub rules: TableRules,
    pub primary_index: Vec<Name>,
}

pub(super) fn check_column_names<'a>(names: impl IntoIterator<Item = &'a Name>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        check_name(name)?;
        if !seen.insert(name) {
            return Err(Error::new(
                Code::ColumnExists,
                format!("there is more than one column named {name}"),
            ));
        }
    }
    if seen.len() > MAX_COLUMNS {
        return Err(Error::new(Code::Limit, format!("a table or view has at most {MAX_COLUMNS} columns")));
    }
    Ok(())
}

impl Design {
    pub fn new(name: TableName, teradata: bool) -> Design {
        let rules = TableRules { teradata, ..TableRules::default() };
        Design { table: Table::new(new_table_id(), name, Vec::new()), rules, primary_index: Vec::new() }
    }

    pub fn of(table: &Table) -> Result<Design> {
        let primary_index = table.primary_index.iter().map(|&at| table.columns[at].name.clone()).collect();
        Ok(Design { table: table.clone(), rules: TableRules::of(table)?, primary_index })
    }

    /// Makes it a new table with no rows, for `source`'s to be copied into.
    pub async fn start_afresh(&mut self, source: Option<&Table>) -> Result<()> {
        self.table.id = new_table_id();
        self.rules.keys.iter_mut().for_each(|key| key.subtable = None);
        for column in &mut self.table.columns {
            column.fill = Row::new();
            let mut rules = ColumnRules::of(column)?;
            if let Some(identity) = &mut rules.identity {
                identity.spent = match source {
                    Some(source) => identity.spent + reserve_numbers(source, 0).await?,
                    None => 0,
                };
                rules.store(column);
            }
        }
        Ok(())
    }

    pub fn column(&mut self, name: &Name) -> Result<&mut Column> {
        let position = schema::position(&self.table, name)?;
        Ok(&mut self.table.columns[position])
    }

    /// `data_type` and `case_specific` hold where the definition says nothing.
    pub fn add_column(
        &mut self,
        given: &ColumnDefinition,
        data_type: Option<DataType>,
        case_specific: bool,
    ) -> Result<()> {
        let name = &given.name;
        let data_type =
            given.data_type.or(data_type).ok_or_else(|| invalid(format!("column {name} needs a type")))?;

        let mut column = Column::new(self.rules.next_column_id, name.clone(), data_type);
        column.nullable = given.not_null != Some(true);
        column.case_specific = !data_type.is_text() || given.case_specific.unwrap_or(case_specific);
        given.rules.store(&mut column);
        self.rules.next_column_id += 1;
        self.table.columns.push(column);
        Ok(())
    }

    /// Columns as the table spells them.
    pub fn key_columns(&self, names: &[Name]) -> Result<Vec<Name>> {
        if names.len() > MAX_KEY_COLUMNS {
            return Err(Error::new(Code::Limit, format!("an index has at most {MAX_KEY_COLUMNS} columns")));
        }
        Ok(schema::positions(&self.table, names)?
            .into_iter()
            .map(|at| self.table.columns[at].name.clone())
            .collect())
    }

    pub fn has_constraint(&self, name: &Name) -> bool {
        let keys = self.rules.keys.iter().map(|key| &key.name);
        keys.chain(self.rules.checks.iter().map(|check| &check.name)).flatten().any(|known| known == name)
    }

    fn check_constraint_name(&self, name: &Option<Name>) -> Result<()> {
        match name {
            Some(name) if self.has_constraint(name) => Err(Error::new(
                Code::TableExists,
                format!("a constraint or index named {name} already exists"),
            )),
            name => name.iter().try_for_each(check_name),
        }
    }

    pub fn key_on(&self, columns: &[Name]) -> Option<usize> {
        self.rules.keys.iter().position(|key| key.is_on(columns))
    }

    /// Two keys on the same columns are one.
    pub fn add_key(&mut self, key: &Key) -> Result<()> {
        let columns = self.key_columns(&key.columns)?;
        self.check_constraint_name(&key.name)?;
        if key.kind == KeyKind::PrimaryKey {
            if self.rules.primary_key().is_some() {
                return Err(invalid("a table has at most one primary key"));
            }
            for name in &columns {
                self.column(name)?.nullable = false;
            }
        }
        match self.key_on(&columns).map(|at| &mut self.rules.keys[at]) {
            Some(known) => {
                known.name = known.name.take().or_else(|| key.name.clone());
                if key.kind > known.kind {
                    (known.kind, known.columns) = (key.kind, columns);
                }
            }
            None => self.rules.keys.push(UniqueKey {
                name: key.name.clone(),
                columns,
                kind: key.kind,
                subtable: None,
            }),
        }
        Ok(())
    }

    pub fn add_check(&mut self, name: &Option<Name>, condition: &Expr) -> Result<()> {
        self.check_constraint_name(name)?;
        self.rules
            .checks
            .push(Check { name: name.clone(), text: expressions::stored(condition, &self.table) });
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let columns = &self.table.columns;
        check_column_names(columns.iter().map(|column| &column.name))?;
        if columns.is_empty() {
            return Err(invalid("a table needs at least one column"));
        }
        if self.table.position("ROWID").is_some() {
            return Err(invalid("ROWID is a hidden column of every table, so no other can have its name"));
        }
        let rules: Vec<_> = columns.iter().map(ColumnRules::of).collect::<Result<_>>()?;
        if rules.iter().filter(|rules| rules.identity.is_some()).count() > 1 {
            return Err(invalid("a table has at most one identity column"));
        }
        if rules.iter().any(|rules| rules.identity.is_some() && rules.default.is_some()) {
            return Err(invalid("an identity column cannot have a default"));
        }
        let key = self.rules.primary_key().map_or(&[][..], |key| &key.columns);
        if let Some(column) = columns.iter().find(|column| column.nullable && key.contains(&column.name)) {
            return Err(invalid(format!("column {} is in the primary key, so it is NOT NULL", column.name)));
        }
        let fixed = |column: &Column| match column.data_type {
            DataType::Char(length) | DataType::Byte(length) => u64::from(length),
            _ => 0,
        };
        if columns.iter().map(fixed).sum::<u64>() > MAX_FIXED_ROW_BYTES {
            let message = format!(
                "the lengths of a table's CHAR and BYTE columns add up to at most {MAX_FIXED_ROW_BYTES}"
            );
            return Err(Error::new(Code::Limit, message));
        }
        if self.rules.keys.len() > MAX_KEYS {
            return Err(Error::new(Code::Limit, format!("a table has at most {MAX_KEYS} unique keys")));
        }
        Ok(())
    }

    /// Decides where each unique key is checked, and gives the subtables that are new.
    fn place_keys(&mut self) -> Result<Vec<Arc<Table>>> {
        let (table, mut subtables) = (&mut self.table, Vec::new());
        table.primary_index = schema::positions(table, &self.primary_index)?;
        (table.unique, table.local_keys) = (false, Vec::new());
        for key in &mut self.rules.keys {
            let (columns, index) = (schema::positions(table, &key.columns)?, &table.primary_index);
            if schema::same_columns(&columns, index) {
                table.unique = true;
            } else if !index.is_empty() && index.iter().all(|column| columns.contains(column)) {
                table.local_keys.push(columns);
            } else if key.subtable.is_none() {
                let subtable = subtable(table, &columns);
                key.subtable = Some(subtable.name.clone());
                subtables.push(Arc::new(subtable));
            }
        }
        Ok(subtables)
    }
}

/// Its rows are the key and then the base row's primary index.
fn subtable(base: &Table, key: &[usize]) -> Table {
    let column = |(id, &position): (usize, &usize)| {
        let Column { name, data_type, case_specific, .. } = &base.columns[position];
        let name = if id < key.len() { name.clone() } else { format!("#{id}").into() };
        Column { case_specific: *case_specific, ..Column::new(id as u32, name, *data_type) }
    };
    let (id, columns) =
        (new_table_id(), key.iter().chain(&base.primary_index).enumerate().map(column).collect());
    let table = Table::new(id, TableName::new(SUBTABLES, id.0.to_string()), columns);
    Table { primary_index: (0..key.len()).collect(), unique: true, ..table }
}

impl Planner<'_> {
    /// Checks the design and puts it in the catalog. Stored rows take the defaults of the `added` columns.
    pub(super) fn store(&mut self, mut design: Design, added: &[Name]) -> Result<Arc<Target>> {
        design.check()?;
        let subtables = design.place_keys()?;
        let Design { mut table, rules, .. } = design;
        rules.store(&mut table);
        let target = Target::new(self.scope, Arc::new(table.clone()), &subtables)?;
        table.partitioning = self.boundaries(&table, &rules)?;
        for (position, column) in table.columns.iter_mut().enumerate() {
            // A default that does not fit its column is refused now, and not at the first insert.
            let mut default = Row::new();
            target.push_default(position, &Context::at(formula::now()), &mut default)?;
            if added.contains(&column.name) && !default.get(0).is_null() {
                column.fill = default;
            }
        }
        subtables.iter().for_each(|subtable| self.edit(Edit::PutTable(Table::clone(subtable))));
        self.edit(Edit::PutTable(table));
        Ok(target)
    }
}
