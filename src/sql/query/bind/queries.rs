//! A whole query: WITH, a body, ORDER BY and limits.

use std::{ops::ControlFlow, rc::Rc};

use ampdb_rows::{Code, DataType, Name};
use datafusion::{
    common::JoinType,
    logical_expr::{LogicalPlan, lit},
    sql::sqlparser::ast,
};

use super::{
    Binder, Bound, MOST_RELATIONS, Type, Typed,
    aggregates::refuse_aggregates,
    from::{listed_names, rename_columns},
    grouping::same,
    scope::{Scope, Visible, parts_of},
    select::Tail,
    stands_alone,
    subqueries::refused_recursion,
};
use crate::query::{
    error::{Result, fail, unsupported},
    logical::{Origin, Preparation, Purpose, column, join, named, project},
};

/// A name that WITH defines.
#[derive(Clone)]
pub(super) struct Cte {
    name: Name,
    written: Rc<ast::Cte>,
    /// How many scopes were open where it was defined.
    scopes: usize,
    recursive: bool,
    /// Whether it is worth a spool.
    used_again: bool,
    /// Its rows, once they are in a spool.
    spooled: Option<Bound>,
}

fn mentions(within: &impl ast::Visit, name: &Name) -> usize {
    let mut count = 0;
    let _ = ast::visit_relations(within, |relation| {
        count += usize::from(matches!(parts_of(relation).as_slice(), [only] if name.matches(&only.value)));
        ControlFlow::<()>::Continue(())
    });
    count
}

impl Binder<'_> {
    /// `targets` are the types of the columns that the rows are meant for, if any.
    pub(super) fn query(&mut self, query: &ast::Query, targets: &[DataType]) -> Result<Bound> {
        self.deeper(|binder| binder.whole_query(query, targets, false))
    }

    /// The outermost query, whose order counts.
    pub fn result(&mut self, query: &ast::Query, targets: &[DataType]) -> Result<Bound> {
        self.whole_query(query, targets, true)
    }

    fn whole_query(&mut self, query: &ast::Query, targets: &[DataType], is_result: bool) -> Result<Bound> {
        if query.for_clause.is_some()
            || query.settings.is_some()
            || query.format_clause.is_some()
            || !query.pipe_operators.is_empty()
        {
            return unsupported("the clause at the end of this query");
        }
        // The whole query is searched for each name.
        if query.with.as_ref().is_some_and(|with| with.cte_tables.len() > MOST_RELATIONS) {
            return fail(Code::Limit, format!("WITH can define at most {MOST_RELATIONS} names"));
        }
        let outer_ctes = self.ctes.len();
        for (with, written) in
            query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |cte| (with, cte)))
        {
            let name = Name::new(&written.alias.name.value);
            let recursive = with.recursive && mentions(&written.query, &name) > 0;
            let used_again = mentions(query, &name) > 1
                && written.materialized != Some(ast::CteAsMaterialized::NotMaterialized);
            self.ctes.push(Cte {
                name,
                written: Rc::new(written.clone()),
                scopes: self.scopes.len(),
                recursive,
                used_again,
                spooled: None,
            });
        }
        let tail = Tail { is_result, ..self.tail(query)? };
        let bound = match query.body.as_ref() {
            ast::SetExpr::Select(select) => self.select(select, tail, targets)?,
            ast::SetExpr::Query(inner)
                if tail.order.is_empty() && tail.skip.is_none() && tail.fetch.is_none() =>
            {
                self.deeper(|binder| binder.whole_query(inner, targets, is_result))?
            }
            body => {
                let bound = self.body(body, targets)?;
                self.order_outputs(bound, tail)?
            }
        };
        self.ctes.truncate(outer_ctes);
        Ok(bound)
    }

    fn tail<'q>(&mut self, query: &'q ast::Query) -> Result<Tail<'q>> {
        let mut tail = Tail::default();
        match &query.order_by {
            None => {}
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None }) => {
                tail.order = keys
            }
            Some(other) => return unsupported(other),
        }
        let (count, skip) = match &query.limit_clause {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return unsupported(other.to_string().trim()),
        };
        tail.skip = skip.map(|skip| self.constant(skip, DataType::BigInt, "OFFSET")).transpose()?;
        tail.fetch = match (count, &query.fetch) {
            (None, None) => None,
            (Some(count), None) => Some(self.fetch(count, false, false)?),
            (None, Some(ast::Fetch { quantity: Some(amount), percent, with_ties })) => {
                Some(self.fetch(amount, *percent, *with_ties)?)
            }
            (None, Some(first)) => {
                Some(super::select::Fetch { amount: lit(1_i64), percent: false, with_ties: first.with_ties })
            }
            (Some(_), Some(_)) => return fail(Code::Syntax, "LIMIT cannot be used with FETCH"),
        };
        Ok(tail)
    }

    /// ORDER BY and limits after a set operation, which see only its result columns.
    fn order_outputs(&mut self, bound: Bound, tail: Tail) -> Result<Bound> {
        let (names, items): (Vec<_>, Vec<_>) = bound.outputs.iter().cloned().unzip();
        let columns =
            bound.outputs.iter().map(|(name, value)| Visible::new(None, name.clone(), value.clone()));
        let mut order = self.within(Scope::new(columns.collect(), bound.plan.schema()), |binder| {
            let keys = tail.order.iter().map(|key| {
                binder
                    .result_key(&key.expr, &names, &items)
                    .map(|value| binder.sort_key(&value, &key.options))
            });
            keys.collect::<Result<Vec<_>>>()
        })?;
        order.iter().try_for_each(|key| refuse_aggregates(&key.expr, "the ORDER BY of a set operation"))?;
        let plan = self.attach_subqueries(
            bound.plan,
            &mut order.iter_mut().map(|key| &mut key.expr).collect::<Vec<_>>(),
        )?;
        Ok(Bound { plan: self.order_and_limit(plan, order, tail)?, outputs: bound.outputs })
    }

    /// One use of a name that WITH defines, if it is one.
    pub(super) fn cte(&mut self, name: &Name) -> Result<Option<Bound>> {
        let Some(position) = self.ctes.iter().rposition(|cte| cte.name == *name) else { return Ok(None) };
        let cte = self.ctes[position].clone();
        let Bound { plan, mut outputs } = match cte.spooled.clone() {
            Some(spooled) => spooled,
            None => {
                // Its text sees only what was defined before it.
                let (later, inner) = (self.ctes.split_off(position), self.scopes.split_off(cte.scopes));
                let mut bound =
                    if cte.recursive { self.recursion(&cte)? } else { self.query(&cte.written.query, &[])? };
                self.ctes.extend(later);
                self.scopes.extend(inner);
                rename_columns(
                    bound.outputs.iter_mut().map(|(name, _)| name),
                    listed_names(&cte.written.alias),
                )?;
                if !cte.used_again || !stands_alone(&bound.plan) {
                    return Ok(Some(bound));
                }
                if !cte.recursive {
                    bound.plan = self.spool(bound.plan)?;
                }
                self.ctes[position].spooled = Some(bound.clone());
                bound
            }
        };
        let mut exprs: Vec<_> = outputs.iter().map(|(_, value)| value.expr.clone()).collect();
        let plan = self.rename(plan, &mut exprs)?;
        outputs.iter_mut().zip(exprs).for_each(|((_, value), expr)| value.expr = expr);
        Ok(Some(Bound { plan, outputs }))
    }

    fn recursion(&mut self, cte: &Cte) -> Result<Bound> {
        let query = cte.written.query.as_ref();
        let plain = query.with.is_none()
            && query.order_by.is_none()
            && query.limit_clause.is_none()
            && query.fetch.is_none();
        let (first, next, distinct) = match query.body.as_ref() {
            ast::SetExpr::SetOperation { left, op: ast::SetOperator::Union, set_quantifier, right }
                if plain && mentions(left, &cte.name) == 0 =>
            {
                (left, right, *set_quantifier != ast::SetQuantifier::All)
            }
            _ => {
                return unsupported(format!(
                    "recursion in {} other than as `seed UNION [ALL] query`",
                    cte.name
                ));
            }
        };
        let mut seed = self.body(first, &[])?;
        rename_columns(seed.outputs.iter_mut().map(|(name, _)| name), listed_names(&cte.written.alias))?;
        // The seed's types hold for every round, so they get room to grow.
        let mut outputs = Vec::new();
        for (name, value) in &seed.outputs {
            let kind = match value.kind {
                Type::Sql(DataType::Decimal { scale, .. }) => Type::Sql(super::types::decimal(38, scale)),
                Type::Sql(DataType::ByteInt | DataType::SmallInt) => Type::Sql(DataType::Integer),
                Type::Interval => Type::Interval,
                other => Type::Sql(super::types::roomy(other.settled())),
            };
            outputs.push((
                name.clone(),
                Typed { expr: column(&self.fresh(name.as_str())), kind, case_specific: value.case_specific },
            ));
        }
        let (number, seed) = (self.number(), self.round(seed, &outputs, distinct, &cte.name)?);
        let names = seed.schema().columns();
        let last = Bound {
            plan: self.scan_spool(Origin::LastRound(number), &seed, &names)?,
            outputs: outputs.clone(),
        };
        self.ctes.push(Cte { spooled: Some(last), ..cte.clone() });
        let next = self.body(next, &[])?;
        self.ctes.pop();
        let mut next = self.round(next, &outputs, distinct, &cte.name)?;
        if distinct {
            let seen: Vec<_> = outputs.iter().map(|(name, _)| self.fresh(name.as_str())).collect();
            let equal =
                outputs.iter().zip(&seen).map(|((_, new), seen)| same(new.key(), new.as_column(seen).key()));
            next = join(
                next,
                self.scan_spool(Origin::AllRounds(number), &seed, &seen)?,
                JoinType::LeftAnti,
                equal.collect(),
            )?;
        }
        if !stands_alone(&seed) || !next.all_out_ref_exprs().is_empty() {
            return Ok(Bound { plan: refused_recursion(seed.schema())?, outputs });
        }
        let plan = self.scan_spool(Origin::Spool(number), &seed, &names)?;
        self.preparations.push(Preparation { number, plan: seed, purpose: Purpose::Recursion(next) });
        Ok(Bound { plan, outputs })
    }

    /// The rows of one round of a recursion, in its columns.
    fn round(
        &mut self,
        rows: Bound,
        outputs: &[(Name, Typed)],
        distinct: bool,
        name: &Name,
    ) -> Result<LogicalPlan> {
        if rows.outputs.len() != outputs.len() {
            return fail(Code::Syntax, format!("the two parts of {name} have different numbers of columns"));
        }
        let mut exprs = Vec::new();
        for ((_, value), (shown, wanted)) in rows.outputs.into_iter().zip(outputs) {
            let places = |value: &Typed| {
                value
                    .digits()
                    .map(|(_, scale)| scale)
                    .or(value.kind.is(DataType::is_float).then_some(u8::MAX))
            };
            if places(wanted).is_some() && places(&value) > places(wanted) {
                let message = format!(
                    "column {shown} of {name} is {} at first and {} later: cast the first",
                    wanted.kind, value.kind
                );
                return fail(Code::TypeMismatch, message);
            }
            exprs.push(named(
                self.cast_to(value, wanted.kind)?.expr,
                wanted.expr.try_as_col().expect("outputs are columns"),
            ));
        }
        let (plan, items) =
            (project(rows.plan, exprs)?, outputs.iter().map(|(_, value)| value.clone()).collect::<Vec<_>>());
        if distinct { self.distinct(plan, &items) } else { Ok(plan) }
    }
}
