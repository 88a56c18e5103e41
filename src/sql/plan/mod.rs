//! From a statement to its locks and its steps. A plan holds for one version of the catalog.

mod bulk;
pub(crate) mod explain;
mod implicit;
mod locks;
mod merge_row;

use std::sync::Arc;

use ampdb_locks::{Lock, Severity};
use ampdb_rows::{Code, DataType, Error, Name, Result, Row, Table};
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, SelectItemQualifiedWildcardKind};

use crate::formula::{Binder, Formula};
use crate::parser::shape::Slot;
use crate::parser::statement::{Change, CopyConflict, Insert, InsertSource, Merge, Request, Show, Statement};
use crate::parser::{self, unsupported};
use crate::point::{ChangeByKey, InsertValues, Lookup, PointPlan, plain_select};
use crate::query::{ArrayParams, OutputColumn, PgType, QueryPlan};
use crate::scope::Scope;
use crate::users::Right;
use crate::write::{DeleteRange, Modify, OnConflict, Target};
use crate::{Composite, CopyOptions, ResultColumn, compose, dictionary, schema};
pub(crate) use locks::Locks;

pub(crate) struct Plan {
    pub slots: Vec<Slot>,
    pub params: Vec<DataType>,
    pub array_params: ArrayParams,
    pub columns: Option<Vec<ResultColumn>>,
    /// Taken all together, before the first step. Points take their own row hashes.
    pub locks: Locks,
    pub writes: bool,
    pub notice: Option<String>,
    pub action: Action,
}

pub(crate) enum Action {
    /// Nothing beyond the locks.
    Lock,
    Point(PointPlan),
    Retrieve(QueryPlan),
    CopyOut(QueryPlan, CopyOptions),
    Declare(QueryPlan),
    CopyIn {
        target: Arc<Target>,
        columns: Vec<usize>,
        options: CopyOptions,
        on_conflict: CopyConflict,
    },
    Modify(Modify, &'static str),
    /// `counted` is for DELETE, which tells how many rows there were.
    Empty {
        targets: Vec<Arc<Target>>,
        counted: bool,
    },
    DeleteRange(DeleteRange),
    /// The second runs if the first changed no row.
    OrElse(Box<[Action; 2]>),
    Rows(Vec<Row>),
    /// What the session does from the statement itself, when it is executed: DDL, settings and transactions.
    Unplanned,
}

/// Which plans will do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Best,
    /// The parameters stand for literals, which only a point plan may treat so.
    Shape,
    /// A point met too many rows under one hash.
    Bulk,
}

struct Planner<'a> {
    scope: &'a Scope,
    binder: Binder<'a>,
    route: Route,
    locks: Locks,
    columns: Option<Vec<ResultColumn>>,
    notice: Option<String>,
}

/// Whether the statement could be a point plan, and so is worth keeping by its shape.
pub(crate) fn may_be_point(request: &Request) -> bool {
    request.explain.is_none()
        && match &request.statement {
            Statement::Select(query) => plain_select(query).is_some(),
            Statement::Insert(insert) => matches!(insert.source, InsertSource::Values(_)),
            Statement::Change(change) | Statement::Upsert(change, _) => change.reads_one_table(),
            _ => false,
        }
}

pub(crate) fn plan(
    scope: &Scope,
    request: &Request,
    declared: &[Option<DataType>],
    route: Route,
) -> Result<Plan> {
    let binder = Binder::new(scope, declared, route == Route::Shape);
    let locks = Locks::requested(scope, &request.locking)?;
    let mut planner = Planner { scope, binder, route, locks, columns: None, notice: None };
    let action = planner.action(&request.statement)?;
    let Planner { binder, mut locks, mut columns, notice, .. } = planner;
    locks.settle(&action);
    let writes = !matches!(
        request.statement,
        Statement::Lock
            | Statement::Select(_)
            | Statement::CopyOut { .. }
            | Statement::Declare { .. }
            | Statement::Fetch(_)
            | Statement::Control(_)
            | Statement::Show(_)
    );
    if let Some(analyze) = request.explain {
        if analyze && !matches!(request.statement, Statement::Select(_)) {
            return Err(unsupported("EXPLAIN ANALYZE of anything but SELECT"));
        }
        if matches!(request.statement, Statement::Control(_) | Statement::Show(_) | Statement::Fetch(_)) {
            return Err(unsupported("EXPLAIN of a statement that has no steps"));
        }
        columns = Some(vec![ResultColumn::new("Explanation", DataType::Text)]);
    }
    let slots = binder.slots();
    let params = slots.iter().filter(|_| route != Route::Shape).map(|slot| slot.data_type).collect();
    let (array_params, writes) = (scope.array_params.lock().clone(), writes && request.explain.is_none());
    Ok(Plan { slots, params, array_params, columns, locks, writes, notice, action })
}

impl Planner<'_> {
    fn action(&mut self, statement: &Statement) -> Result<Action> {
        Ok(match statement {
            Statement::Lock => Action::Lock,
            Statement::Select(query) => self.select(query)?,
            Statement::Insert(insert) => self.insert(insert)?,
            Statement::Change(change) => self.change(change)?,
            Statement::Upsert(update, insert) => {
                if !update.returning.is_empty() || !insert.returning.is_empty() {
                    return Err(unsupported("RETURNING with ELSE INSERT"));
                }
                Action::OrElse(Box::new([self.change(update)?, self.insert(insert)?]))
            }
            Statement::Merge(merge) => self.merge(merge)?,
            Statement::Truncate(tables) => {
                let targets = tables.iter().map(|table| self.target(self.scope.table(table)?));
                Action::Empty { targets: targets.collect::<Result<_>>()?, counted: false }
            }
            Statement::CopyIn { table, columns, options, on_conflict } => {
                let target = self.target(self.scope.table(table)?)?;
                if *on_conflict != CopyConflict::Error && target.subtables().next().is_some() {
                    return Err(unsupported("COPY's ON_CONFLICT on a table with a unique secondary index")
                        .with_hint("Load a staging table, then use INSERT ... SELECT ... ON CONFLICT."));
                }
                let columns = self.insert_columns(&target, columns)?;
                Action::CopyIn { target, columns, options: options.clone(), on_conflict: *on_conflict }
            }
            Statement::CopyOut { query, options } => {
                Action::CopyOut(self.query(query, &[])?, options.clone())
            }
            Statement::Show(show) => {
                let (columns, rows) = dictionary::show(self.scope, show)?;
                self.columns = Some(columns);
                if matches!(show, Show::Setting(_) | Show::AllSettings) {
                    Action::Unplanned
                } else {
                    Action::Rows(rows)
                }
            }
            Statement::Declare { query, .. } => Action::Declare(self.query(query, &[])?),
            Statement::Define(_) | Statement::Control(_) | Statement::Fetch(_) => Action::Unplanned,
        })
    }

    /// A table that the statement writes to.
    fn target(&mut self, table: Arc<Table>) -> Result<Arc<Target>> {
        self.scope.require(Right::Write, &table.name)?;
        Target::new(self.scope, table, &[])
    }

    /// Forgets what a failed attempt at a point plan inferred about the parameters.
    fn attempt<T>(&mut self, bind: impl FnOnce(&mut Binder) -> Option<T>) -> Option<T> {
        let mut binder = self.binder.clone();
        let bound = bind(&mut binder).filter(|_| self.route != Route::Bulk)?;
        self.binder = binder;
        Some(bound)
    }

    fn query(&mut self, query: &Query, targets: &[DataType]) -> Result<QueryPlan> {
        if self.route == Route::Shape {
            return Err(unsupported("a query in a plan kept by shape"));
        }
        let plan = self.scope.query(query, &self.binder.params, targets)?;
        self.binder.params = plan.params().iter().copied().map(Some).collect();
        self.locks.read(self.scope, query, plan.tables())?;
        Ok(plan)
    }

    fn select(&mut self, query: &Query) -> Result<Action> {
        if let Some(plain) = plain_select(query)
            && let Ok(table) = self.scope.table(plain.table)
            && let severity = self.locks.for_reading(&table.name)
            && self.scope.require_for_lock(&table_lock(&table, severity)).is_ok()
            && let Some((lookup, columns)) =
                self.attempt(|binder| Lookup::bind(binder, &plain, &table, severity))
        {
            self.columns = Some(columns);
            return Ok(Action::Point(PointPlan::Lookup(Box::new(lookup))));
        }
        let plan = self.query(query, &[])?;
        self.columns = Some(result_columns(&plan));
        Ok(Action::Retrieve(plan))
    }

    fn insert_columns(&mut self, target: &Target, names: &[Name]) -> Result<Vec<usize>> {
        let table = &target.table;
        let columns = if names.is_empty() {
            (0..table.columns.len()).collect()
        } else {
            schema::positions(table, names)?
        };
        if let Some(sequence) = target.identity.as_ref().filter(|s| s.always && columns.contains(&s.position))
        {
            let column = &table.columns[sequence.position].name;
            self.notice =
                Some(format!("column {column} is GENERATED ALWAYS: a value given for it is replaced"));
        }
        Ok(columns)
    }

    fn insert(&mut self, insert: &Insert) -> Result<Action> {
        let target = self.target(self.scope.table(&insert.table)?)?;
        let alias = insert.alias.as_ref().unwrap_or(&target.table.name.table);
        let columns = match &insert.source {
            InsertSource::Values(tuples) if tuples[0].is_empty() => Vec::new(),
            _ => self.insert_columns(&target, &insert.columns)?,
        };
        let query = match &insert.source {
            InsertSource::Query(query) => query,
            InsertSource::Values(tuples) => {
                tuples.iter().try_for_each(|tuple| check_count(tuple.len(), columns.len()))?;
                if !tuples.iter().flatten().any(bulk::has_subquery) {
                    let mut values = InsertValues::bind(&mut self.binder, &target, &columns, tuples)?;
                    values.on_conflict = self.on_conflict(&target, insert)?;
                    values.returning = self.returning(&insert.returning, &target.table, alias)?;
                    return Ok(Action::Point(PointPlan::Insert(values)));
                }
                &bulk::union_of(&bulk::with_defaults(tuples, &target.table, &columns)?)
            }
        };
        Ok(Action::Modify(self.insert_select(insert, &target, alias, &columns, query)?, crate::Tag::INSERT))
    }

    fn on_conflict(&mut self, target: &Arc<Target>, insert: &Insert) -> Result<Option<OnConflict>> {
        let bind = |clause| OnConflict::bind(&mut self.binder, target, insert, clause);
        insert.on_conflict.as_ref().map(bind).transpose()
    }

    fn change(&mut self, change: &Change) -> Result<Action> {
        let joined = self.scope.teradata.then(|| implicit::joined(self.scope, change)).flatten();
        let change = joined.as_ref().unwrap_or(change);
        let target = self.target(self.scope.table(&change.table)?)?;
        if let Some(mut by_key) = self.attempt(|binder| ChangeByKey::bind(binder, change, &target)) {
            by_key.returning = self.returning(&change.returning, &target.table, &change.alias)?;
            return Ok(Action::Point(PointPlan::Change(Arc::new(by_key))));
        }
        if let Some(deletion) = self.attempt(|binder| DeleteRange::bind(binder, change, &target)) {
            return Ok(Action::DeleteRange(deletion));
        }
        let deletes = change.assignments.is_none();
        if deletes && change.reads_one_table() && change.condition.is_none() && change.returning.is_empty() {
            return Ok(Action::Empty { targets: vec![target], counted: true });
        }
        Ok(Action::Modify(self.change_in_bulk(change, target)?, if deletes { "DELETE" } else { "UPDATE" }))
    }

    fn merge(&mut self, merge: &Merge) -> Result<Action> {
        let target = self.target(self.scope.table(&merge.table)?)?;
        if let Some((update, insert)) = merge_row::as_upsert(merge, &target.table)
            && let Some(by_key) = self.attempt(|binder| ChangeByKey::bind(binder, &update, &target))
        {
            let update = Action::Point(PointPlan::Change(Arc::new(by_key)));
            return Ok(Action::OrElse(Box::new([update, self.insert(&insert)?])));
        }
        Ok(Action::Modify(self.merge_in_bulk(merge, target)?, "MERGE"))
    }

    fn returning(&mut self, items: &[SelectItem], table: &Arc<Table>, alias: &Name) -> Result<Vec<Formula>> {
        let mut formulas = Vec::new();
        for (name, expr) in outputs(items, table, alias)? {
            let formula = self.binder.formula(&expr, Some((table, alias)), None)?;
            self.columns.get_or_insert_default().push(ResultColumn::new(name, formula.data_type));
            formulas.push(formula);
        }
        Ok(formulas)
    }
}

/// Plans the deletion of the rows that meet a condition.
pub(crate) fn deletion(scope: &Scope, table: &Arc<Table>, condition: Expr) -> Result<Modify> {
    let (binder, locks) = (Binder::new(scope, &[], false), Locks::default());
    let mut planner = Planner { scope, binder, route: Route::Bulk, locks, columns: None, notice: None };
    let object = compose::object(&table.name);
    let change = Change {
        with: None,
        table: object.clone(),
        alias: table.name.table.clone(),
        from: compose::from(object),
        assignments: None,
        condition: Some(condition),
        returning: Vec::new(),
    };
    planner.change_in_bulk(&change, Target::new(scope, table.clone(), &[])?)
}

pub(crate) fn result_columns(plan: &QueryPlan) -> Vec<ResultColumn> {
    let describe = |column: &OutputColumn| {
        let composite = match column.pg_type {
            Some(PgType::Array(element)) => Some(Composite::Array(element)),
            kind => (kind == Some(PgType::Json)).then_some(Composite::Json),
        };
        ResultColumn { composite, ..ResultColumn::new(&column.name, column.data_type) }
    };
    plan.columns().iter().map(describe).collect()
}

pub(crate) fn check_count(values: usize, columns: usize) -> Result<()> {
    let code = if values < columns { Code::TooFewValues } else { Code::TooManyValues };
    if values == columns {
        Ok(())
    } else {
        Err(Error::new(code, format!("{values} values for {columns} columns")))
    }
}

/// A select list over one table, with `*` spelt out and every item named.
pub(crate) fn outputs(items: &[SelectItem], table: &Table, alias: &Name) -> Result<Vec<(Name, Expr)>> {
    let mut outputs = Vec::new();
    for item in items {
        let whole_table = match item {
            SelectItem::ExprWithAlias { expr, alias } => {
                outputs.push((parser::name(alias), expr.clone()));
                continue;
            }
            SelectItem::UnnamedExpr(expr) => {
                let position = match expr {
                    Expr::Identifier(name) => table.position(&name.value),
                    Expr::CompoundIdentifier(parts) => {
                        parts.last().and_then(|name| table.position(&name.value))
                    }
                    _ => None,
                };
                let name =
                    position.map_or_else(|| Name::new("?column?"), |at| table.columns[at].name.clone());
                outputs.push((name, expr.clone()));
                continue;
            }
            SelectItem::Wildcard(_) => true,
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                matches!(&name.0[..], [only] if only.as_ident().is_some_and(|only| alias.matches(&only.value)))
            }
            _ => false,
        };
        if !whole_table {
            return Err(Error::new(Code::NoSuchObject, format!("{item} is not of the table {alias}")));
        }
        outputs.extend(table.columns.iter().map(|column| (column.name.clone(), compose::name(&column.name))));
    }
    Ok(outputs)
}

pub(crate) fn table_lock(table: &Table, severity: Severity) -> Lock {
    Lock { target: ampdb_locks::Target::Table(table.name.clone()), severity }
}
