//! Parsing and planning, and what a session keeps of both for the next time.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use ampdb_engine::Catalog;
use ampdb_rows::{Code, DataType, Error, Name, Result, Row};
use foldhash::HashMap;

use super::Session;
use crate::ResultColumn;
use crate::parser;
use crate::parser::shape::{self, Arguments, Literals};
use crate::parser::statement::{Definition, Request, Statement};
use crate::plan::{self, Action, Plan, Route};

/// A session forgets all its templates when they pass either limit.
const MAX_TEMPLATES: usize = 64;
const MAX_TEMPLATE_BYTES: usize = 64 << 10;
/// The full parser needs a hundred times the memory of its text, strings apart. Statements that have a shape
/// need none.
const MAX_PARSED_BYTES: usize = 4 << 20;

/// A parsed statement, and its latest plan.
pub(super) struct Template {
    pub request: Request,
    planned: RefCell<Option<Planned>>,
}

struct Planned {
    stamp: Stamp,
    declared: Vec<Option<DataType>>,
    /// `None` for a shape that has no point plan.
    plan: Option<Rc<Plan>>,
}

/// What a plan depends on, apart from its statement.
#[derive(Clone)]
struct Stamp {
    catalog: Weak<Catalog>,
    database: Name,
    teradata: bool,
}

#[derive(Default)]
pub(super) struct Templates {
    /// `None` for a shape that can never be a point plan.
    by_shape: HashMap<Vec<u8>, Option<Rc<Template>>>,
    by_text: HashMap<Arc<str>, Rc<Template>>,
    bytes: usize,
    shape: Vec<u8>,
}

impl Template {
    fn new(request: Request) -> Rc<Template> {
        Rc::new(Template { request, planned: RefCell::default() })
    }
}

impl Templates {
    fn make_room(&mut self, bytes: usize) -> bool {
        if bytes > MAX_TEMPLATE_BYTES / 2 {
            return false;
        }
        self.bytes += bytes;
        if self.bytes > MAX_TEMPLATE_BYTES || self.by_shape.len() + self.by_text.len() >= MAX_TEMPLATES {
            self.by_shape.clear();
            self.by_text.clear();
            self.bytes = bytes;
        }
        true
    }

    fn of_shape(&mut self) -> Option<Rc<Template>> {
        if let Some(known) = self.by_shape.get(&self.shape) {
            return known.clone();
        }
        let template =
            parser::request(&shape::template(&self.shape)).ok().filter(plan::may_be_point).map(Template::new);
        if self.make_room(self.shape.len()) {
            self.by_shape.insert(self.shape.clone(), template.clone());
        }
        template
    }

    fn of_text(&mut self, text: &str) -> Result<Parsed> {
        if let Some((text, template)) = self.by_text.get_key_value(text) {
            return Ok(Parsed { text: text.clone(), template: template.clone(), literals: None });
        }
        if text.len() > MAX_PARSED_BYTES && shape::bytes_outside_strings(text) > MAX_PARSED_BYTES {
            let message = format!(
                "a statement other than INSERT of plain values has at most {MAX_PARSED_BYTES} bytes, strings apart"
            );
            return Err(Error::new(Code::Limit, message));
        }
        let parsed =
            Parsed { template: Template::new(parser::request(text)?), text: text.into(), literals: None };
        if self.make_room(text.len()) {
            self.by_text.insert(parsed.text.clone(), parsed.template.clone());
        }
        Ok(parsed)
    }
}

/// One statement whose syntax is right.
pub struct Parsed {
    text: Arc<str>,
    template: Rc<Template>,
    /// Present if the template is of the statement's shape.
    literals: Option<Literals>,
}

/// A plan, with the literals that it takes as parameters.
pub(super) struct Bound {
    pub template: Rc<Template>,
    pub plan: Rc<Plan>,
    literals: Option<Arguments>,
    stamp: Stamp,
}

impl Bound {
    pub fn arguments<'a>(&'a self, params: &'a Row) -> &'a [Row] {
        self.literals.as_deref().unwrap_or(std::slice::from_ref(params))
    }
}

pub struct Prepared {
    parsed: Parsed,
    /// The plan that the client was told about.
    described: Rc<Plan>,
    /// Present if the client is told only afterwards. It then holds the plan that ran.
    ran: Option<OnceCell<Rc<Plan>>>,
    batchable: bool,
    latest: RefCell<Rc<Bound>>,
}

impl Prepared {
    pub fn params(&self) -> &[DataType] {
        &self.described.params
    }

    /// The OID of a parameter's type, if it is used as an array. Its value is then the array's text.
    pub fn array_oid(&self, parameter: usize) -> Option<u32> {
        self.described.array_params.get(&parameter).copied().flatten()
    }

    pub fn columns(&self) -> Option<&[ResultColumn]> {
        self.ran.as_ref().and_then(OnceCell::get).unwrap_or(&self.described).columns.as_deref()
    }

    pub(super) fn has_run(&self, plan: &Rc<Plan>) {
        self.ran.iter().for_each(|ran| _ = ran.set(plan.clone()));
    }

    /// Whether `execute_batch` is likely to do it in one trip with its neighbours.
    pub fn is_batchable(&self) -> bool {
        self.batchable
    }

    /// The word that completes it, if it gives `Outcome::Batches`.
    pub fn verb(&self) -> &'static str {
        if matches!(self.parsed.template.request.statement, Statement::Fetch(_)) { "FETCH" } else { "SELECT" }
    }

    /// As other sessions may see it.
    pub(super) fn text(&self) -> Arc<str> {
        match &self.parsed.template.request.statement {
            Statement::Define(Definition::User { name, .. }) => format!("(a password for {name})").into(),
            _ => self.parsed.text.clone(),
        }
    }

    pub(super) fn latest(&self) -> Rc<Bound> {
        self.latest.borrow().clone()
    }
}

impl Bound {
    pub fn is_batchable(&self) -> bool {
        let tuples = self.literals.as_ref().map_or(1, |literals| literals.len());
        matches!(&self.plan.action, Action::Point(point) if point.is_batchable(tuples))
            && self.plan.locks.set.is_empty()
            && !self.plan.locks.nowait
            && self.plan.notice.is_none()
            && self.template.request.explain.is_none()
    }
}

/// Drivers know these words, and prepare the statement again.
pub(super) fn result_type_changed() -> Error {
    Error::new(Code::Unsupported, "cached plan must not change result type")
}

impl Session {
    pub fn parse(&mut self, mut sql: &str) -> Result<Vec<Parsed>> {
        let mut statements = Vec::with_capacity(1);
        while let Some((text, literals)) = shape::next_statement(&mut sql, &mut self.templates.shape) {
            statements.push(match literals.as_ref().and_then(|_| self.templates.of_shape()) {
                Some(template) => Parsed { text: text.into(), template, literals },
                None => self.templates.of_text(text)?,
            });
        }
        Ok(statements)
    }

    /// A parameter has its declared type, or else the one that its use suggests.
    pub async fn prepare(&mut self, parsed: Parsed, declared: &[Option<DataType>]) -> Result<Rc<Prepared>> {
        self.prepared(parsed, declared, None)
    }

    /// For a statement that runs once, and whose columns are asked for only after that. They may change while it
    /// waits for its locks.
    pub fn prepare_once(&mut self, parsed: Parsed) -> Result<Rc<Prepared>> {
        self.prepared(parsed, &[], Some(OnceCell::new()))
    }

    fn prepared(
        &mut self,
        parsed: Parsed,
        declared: &[Option<DataType>],
        ran: Option<OnceCell<Rc<Plan>>>,
    ) -> Result<Rc<Prepared>> {
        if !matches!(parsed.template.request.statement, Statement::Control(_)) {
            self.check_not_failed()?;
        }
        let bound = self.bind(&parsed, declared)?;
        let (described, batchable) = (bound.plan.clone(), bound.is_batchable());
        Ok(Rc::new(Prepared { parsed, described, ran, batchable, latest: RefCell::new(bound) }))
    }

    fn is_current(&self, stamp: &Stamp, catalog: &Arc<Catalog>) -> bool {
        stamp.catalog.as_ptr() == Arc::as_ptr(catalog)
            && stamp.database == self.settings.database
            && stamp.teradata == self.settings.teradata
    }

    fn stamp(&self) -> Stamp {
        let (database, teradata) = (self.settings.database.clone(), self.settings.teradata);
        Stamp { catalog: Arc::downgrade(&self.catalog()), database, teradata }
    }

    /// The template's plan, made again if something that it depends on has changed.
    fn planned(
        &self,
        template: &Template,
        declared: &[Option<DataType>],
        route: Route,
    ) -> Result<(Option<Rc<Plan>>, Stamp)> {
        let mut planned = template.planned.borrow_mut();
        if let Some(known) = planned.as_ref().filter(|known| known.declared == declared)
            && self.is_current(&known.stamp, &self.catalog())
        {
            return Ok((known.plan.clone(), known.stamp.clone()));
        }
        let plan = match plan::plan(&self.scope(), &template.request, declared, route) {
            Ok(plan) => Some(Rc::new(plan)),
            // The statement as it was written gets the error, or another kind of plan.
            Err(_) if route == Route::Shape => None,
            Err(error) => return Err(error),
        };
        *planned = Some(Planned { stamp: self.stamp(), declared: declared.to_vec(), plan: plan.clone() });
        Ok((plan, self.stamp()))
    }

    fn bind(&mut self, parsed: &Parsed, declared: &[Option<DataType>]) -> Result<Rc<Bound>> {
        if let Some(literals) = &parsed.literals
            && declared.is_empty()
            && let (Some(plan), stamp) = self.planned(&parsed.template, &[], Route::Shape)?
            && let Some(literals) = literals.bind(&parsed.text, &plan.slots)
        {
            return Ok(Rc::new(Bound {
                template: parsed.template.clone(),
                plan,
                literals: Some(literals),
                stamp,
            }));
        }
        let template = self.whole(parsed)?;
        if let Statement::Fetch(fetch) = &template.request.statement {
            // Its columns are those of whichever cursor has the name now, so its plan is not kept.
            let columns = self.cursors.columns(fetch)?.map(<[_]>::to_vec);
            let plan =
                Plan { columns, ..plan::plan(&self.scope(), &template.request, declared, Route::Best)? };
            return Ok(Rc::new(Bound { template, plan: Rc::new(plan), literals: None, stamp: self.stamp() }));
        }
        let (plan, stamp) = self.planned(&template, declared, Route::Best)?;
        Ok(Rc::new(Bound { template, plan: plan.expect("only a shape has none"), literals: None, stamp }))
    }

    /// The statement with its literals in place.
    fn whole(&mut self, parsed: &Parsed) -> Result<Rc<Template>> {
        match parsed.literals {
            Some(_) => Ok(self.templates.of_text(&parsed.text)?.template),
            None => Ok(parsed.template.clone()),
        }
    }

    /// A plan that holds now. With `bulk`, one that uses no point.
    pub(super) fn current(&mut self, prepared: &Prepared, bulk: bool) -> Result<Rc<Bound>> {
        let latest = prepared.latest();
        if !bulk && self.is_current(&latest.stamp, &self.catalog()) {
            return Ok(latest);
        }
        let declared: Vec<_> = prepared.params().iter().copied().map(Some).collect();
        let bound = if bulk {
            let template = self.whole(&prepared.parsed)?;
            let plan = Rc::new(plan::plan(&self.scope(), &template.request, &declared, Route::Bulk)?);
            Rc::new(Bound { template, plan, literals: None, stamp: self.stamp() })
        } else {
            self.bind(&prepared.parsed, &declared)?
        };
        let types =
            |plan: &Plan| plan.columns.iter().flatten().map(|column| column.data_type).collect::<Vec<_>>();
        if prepared.ran.is_none() && types(&bound.plan) != types(&prepared.described) {
            return Err(result_type_changed());
        }
        if !bulk {
            prepared.latest.replace(bound.clone());
        }
        Ok(bound)
    }
}
