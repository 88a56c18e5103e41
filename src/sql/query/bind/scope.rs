//! The names that an expression can use.

use std::sync::Arc;

use ampdb_rows::{Code, Name, Table};
use arrow::datatypes::Field;
use datafusion::{
    common::Column,
    logical_expr::{Expr, ExprSchemable},
    sql::sqlparser::ast,
};

use super::{Binder, Type, Typed};
use crate::query::{
    error::{Result, fail},
    logical::replace,
};

/// A column of the FROM clause.
#[derive(Clone)]
pub(super) struct Visible {
    pub database: Option<Name>,
    pub table: Option<Name>,
    pub name: Name,
    pub value: Typed,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Anywhere,
    /// ROWID, which `*` leaves out.
    ByName,
    /// A side's own copy of a USING column.
    Qualified,
}

pub(super) enum Item {
    Written(Box<ast::Expr>),
    /// An alias cannot be used in its own definition.
    BeingBound,
    Bound(Box<Typed>),
}

pub(super) struct Scope {
    pub columns: Vec<Visible>,
    /// The types of the plan's columns that `columns` are made of.
    pub schema: datafusion::common::DFSchemaRef,
    /// The select list, with its aliases.
    pub items: Vec<(Option<Name>, Item)>,
    pub windows: Vec<ast::NamedWindowDefinition>,
    pub has_csum: bool,
}

impl Scope {
    pub fn new(columns: Vec<Visible>, schema: &datafusion::common::DFSchemaRef) -> Self {
        Self { columns, schema: schema.clone(), items: Vec::new(), windows: Vec::new(), has_csum: false }
    }
}

impl Visible {
    pub fn new(table: Option<&Name>, name: Name, value: Typed) -> Self {
        Self { database: None, table: table.cloned(), name, value, reach: Reach::Anywhere }
    }

    pub fn belongs_to(&self, qualifiers: &[ast::Ident]) -> bool {
        let is = |name: &Option<Name>, given: &ast::Ident| {
            name.as_ref().is_some_and(|name| name.matches(&given.value))
        };
        match qualifiers {
            [] => self.reach != Reach::Qualified,
            [table] => is(&self.table, table),
            [database, table] => is(&self.database, database) && is(&self.table, table),
            _ => false,
        }
    }
}

/// The position of the one column that `parts` names.
pub(super) fn find(columns: &[Visible], parts: &[ast::Ident]) -> Result<Option<usize>> {
    let Some((name, qualifiers)) = parts.split_last() else { return Ok(None) };
    let mut found = (0..columns.len())
        .filter(|&at| columns[at].name.matches(&name.value) && columns[at].belongs_to(qualifiers));
    match (found.next(), found.next()) {
        (_, Some(_)) => fail(Code::AmbiguousColumn, format!("column {} is ambiguous", dotted(parts))),
        (only, None) => Ok(only),
    }
}

pub(super) fn dotted(parts: &[ast::Ident]) -> String {
    parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".")
}

pub(super) fn parts_of(name: &ast::ObjectName) -> Vec<ast::Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

/// A function's name in lower case, without its schema.
pub(super) fn name_of(function: &ast::ObjectName) -> String {
    parts_of(function).pop().map(|name| name.value.to_lowercase()).unwrap_or_default()
}

impl Binder<'_> {
    /// Lets the expressions that are bound from now on use a table's columns, which are called `names`.
    pub fn enter_table(&mut self, table: &Table, alias: &Name, schema: &datafusion::common::DFSchemaRef) {
        self.scopes.push(Scope::new(table_columns(table, alias, &schema.columns()), schema));
    }

    pub(super) fn within<T>(&mut self, scope: Scope, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(scope);
        let result = work(self);
        self.scopes.pop();
        result
    }

    /// A real column wins over an alias, and an inner query's column over an outer one's.
    pub(super) fn name(&mut self, parts: &[ast::Ident]) -> Result<Typed> {
        for (level, scope) in self.scopes.iter().rev().enumerate() {
            let Some(position) = find(&scope.columns, parts)? else { continue };
            let value = &scope.columns[position].value;
            if level == 0 {
                return Ok(value.clone());
            }
            let outer = replace(value.expr.clone(), |part| {
                let Expr::Column(name) = part else { return Ok(None) };
                let field = Field::new(&name.name, part.get_type(scope.schema.as_ref())?, true);
                Ok(Some(Expr::OuterReferenceColumn(Arc::new(field), name.clone())))
            });
            return Ok(value.with(outer?));
        }
        if let [name] = parts {
            let is_alias = |(alias, item): &(Option<Name>, Item)| {
                alias.as_ref().is_some_and(|alias| alias.matches(&name.value))
                    && !matches!(item, Item::BeingBound)
            };
            if let Some(position) = self.scopes.last().and_then(|scope| scope.items.iter().position(is_alias))
            {
                let value = self.item(position)?;
                return self.repeat(&value);
            }
            if name.quote_style.is_none()
                && let Some(value) = self.session_value(&name.value.to_lowercase())?
            {
                return Ok(value);
            }
        }
        fail(Code::NoSuchColumn, format!("column {} not found", dotted(parts)))
    }

    /// An item of the select list, which is bound when it is first needed.
    pub(super) fn item(&mut self, position: usize) -> Result<Typed> {
        let level = self.scopes.len() - 1;
        let value = match std::mem::replace(&mut self.scopes[level].items[position].1, Item::BeingBound) {
            Item::Written(written) => self.deeper(|binder| binder.expr(&written))?,
            Item::Bound(value) => *value,
            Item::BeingBound => unreachable!("lookups skip the item that is being bound"),
        };
        self.scopes[level].items[position].1 = Item::Bound(Box::new(value.clone()));
        Ok(value)
    }

    /// The parser limits how deep a statement is, but not how far views and aliases lead.
    pub(super) fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= super::DEEPEST_QUERY {
            return fail(
                Code::Limit,
                format!("queries, views and aliases nest more than {} deep", self.depth),
            );
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }
}

pub(super) fn table_columns(table: &Table, alias: &Name, names: &[Column]) -> Vec<Visible> {
    let visible = table.columns.iter().zip(names).map(|(column, name)| {
        let (expr, kind) = (Expr::Column(name.clone()), Type::Sql(column.data_type));
        let value = Typed { expr, kind, case_specific: column.case_specific };
        Visible {
            database: Some(table.name.database.clone()),
            ..Visible::new(Some(alias), column.name.clone(), value)
        }
    });
    visible.collect()
}
