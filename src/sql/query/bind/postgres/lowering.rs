//! Syntax that is bound as other syntax. An array makes rows by a join with a series of its subscripts.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Expr, Query, Select, SelectItem, SetExpr, TableFactor, VisitMut, VisitorMut,
};

use super::{super::scope::name_of, functions::plain_arguments};
use crate::{
    compose, parser,
    query::error::{Result, unsupported},
};

pub(super) const MOST_ELEMENTS: i128 = 256;
/// The function that refuses more.
pub(super) const BOUNDED: &str = "#bounded";

/// Puts the arguments in the places of `$1`, `$2` and so on.
fn fill<T: VisitMut>(mut template: T, arguments: &[&Expr]) -> T {
    let _ = ast::visit_expressions_mut(&mut template, |part| {
        if let Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = part {
            let position = name[1..].parse::<usize>().expect("templates number their places");
            *part = Expr::Nested(Box::new(arguments[position - 1].clone()));
        }
        ControlFlow::<()>::Continue(())
    });
    template
}

fn expression(template: &str, arguments: &[&Expr]) -> Result<Expr> {
    Ok(fill(parser::expression(template)?, arguments))
}

/// Functions whose results change while a plan is kept, and which therefore read a table of the dictionary.
pub(super) fn as_subquery(name: &str, arguments: &[&Expr]) -> Result<Option<Expr>> {
    let template = match (name, arguments.len()) {
        ("current_setting", 1) => "current_setting(amp_known_setting($1), TRUE)",
        ("set_config", 3) => "amp_same_setting(current_setting($1), $2)",
        ("current_setting", 2) => {
            r##"(SELECT "#value" FROM pg_catalog.amp_settings s("#name", "#value") WHERE "#name" = $1)"##
        }
        ("pg_table_size" | "pg_relation_size" | "pg_total_relation_size", 1) => {
            r##"(SELECT "#bytes" FROM pg_catalog.amp_sizes s("#oid", "#bytes") WHERE "#oid" = $1::regclass)"##
        }
        ("pg_database_size", 1) => {
            r##"(SELECT COALESCE(SUM("#bytes"), 0)::BIGINT FROM (SELECT DatabaseName, CurrentPerm
                FROM dbc.TableSizeV) s("#name", "#bytes") WHERE "#name" = $1)"##
        }
        _ => return Ok(None),
    };
    expression(template, arguments).map(Some)
}

/// `ARRAY(query)`
pub(super) fn array_of_query(query: &Query) -> Result<Expr> {
    let mut query = query.clone();
    // A derived table has no order, so the keys become its columns and the aggregate sorts by them.
    let keys = match query.order_by.as_ref().map(|order| &order.kind) {
        Some(ast::OrderByKind::Expressions(keys)) => keys.clone(),
        _ => Vec::new(),
    };
    let mut order = Vec::new();
    for (number, key) in keys.into_iter().enumerate() {
        let column = match (&key.expr, &mut *query.body) {
            (Expr::Value(_), _) => "#element".into(),
            (_, SetExpr::Select(select)) => {
                let alias = ast::Ident::with_quote('"', format!("#key{number}"));
                select.projection.push(SelectItem::ExprWithAlias { expr: key.expr, alias: alias.clone() });
                alias.value
            }
            _ => return unsupported("this ORDER BY in ARRAY(query)"),
        };
        order.push(format!("\"{column}\"{}", key.options));
    }
    let order = if order.is_empty() { String::new() } else { format!("ORDER BY {}", order.join(", ")) };
    let mut outer = parser::query(&format!(
        r##"SELECT COALESCE(array_agg("#element" {order}), '{{}}') FROM (SELECT 1) t("#element")"##
    ))?;
    if let SetExpr::Select(select) = &mut *outer.body
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        **subquery = query;
    }
    Ok(Expr::Subquery(Box::new(outer)))
}

/// The same SELECT without functions that make rows from an array, if it has any.
pub(in crate::query::bind) fn lowered(select: &Select) -> Result<Option<Select>> {
    let mut found = false;
    let _ = ast::visit_expressions(&select.projection, |part| {
        found |= row_maker(part).is_some();
        ControlFlow::<()>::Continue(())
    });
    let factors = select
        .from
        .iter()
        .flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
    if !found && factors.filter_map(table_function).next().is_none() {
        return Ok(None);
    }
    let (mut lowered, mut changed) = (select.clone(), false);
    for from in &mut lowered.from {
        for factor in from.joins.iter_mut().map(|join| &mut join.relation).chain([&mut from.relation]) {
            if let Some(derived) = table_function(factor) {
                (*factor, changed) = (derived?, true);
            }
        }
    }
    changed |= expand_select_list(&mut lowered)?;
    Ok(changed.then_some(lowered))
}

/// A call that makes rows: its value in row `"#n"`, and its array.
fn row_maker(expr: &Expr) -> Option<(&'static str, Expr)> {
    let Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    const ELEMENT: &str = r##"($1)[array_lower($1, 1) + "#n" - 1]"##;
    let (template, array) = match (name_of(name).as_str(), &plain_arguments(&list.args)?[..]) {
        ("unnest", [array]) => (ELEMENT, *array),
        ("generate_subscripts", [array, _]) => (r##"array_lower($1, 1) + "#n" - 1"##, *array),
        ("_pg_expandarray", [array]) => (r##"ARRAY[($1)[array_lower($1, 1) + "#n" - 1], "#n"]"##, *array),
        // No table is a partition of another.
        ("pg_partition_ancestors", [_]) => return Some((ELEMENT, expression("'{}'::oid[]", &[]).ok()?)),
        _ => return None,
    };
    Some((template, array.clone()))
}

/// Replaces the calls of one select list, and leaves those of its subqueries.
#[derive(Default)]
struct Expansion {
    subqueries: usize,
    has_window: bool,
    arrays: Vec<Expr>,
}

impl VisitorMut for Expansion {
    type Break = &'static str;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.has_window |=
            self.subqueries == 0 && matches!(expr, Expr::Function(call) if call.over.is_some());
        if let Some((template, array)) = row_maker(expr).filter(|_| self.subqueries == 0) {
            // The array is repeated, so nesting would multiply the tree.
            if array.to_string().contains("\"#n\"") || array.to_string().to_lowercase().contains("unnest") {
                return ControlFlow::Break("UNNEST inside UNNEST");
            }
            *expr = Expr::Nested(Box::new(expression(template, &[&array]).expect("the template parses")));
            self.arrays.push(array);
        }
        ControlFlow::Continue(())
    }
}

fn expand_select_list(select: &mut Select) -> Result<bool> {
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr @ Expr::Function(call)) = &*item
            && row_maker(expr).is_some()
        {
            *item =
                SelectItem::ExprWithAlias { expr: expr.clone(), alias: name_of(&call.name).as_str().into() };
        }
    }
    let mut expansion = Expansion::default();
    if let ControlFlow::Break(feature) = select.projection.visit(&mut expansion) {
        return unsupported(feature);
    }
    if expansion.arrays.is_empty() {
        return Ok(false);
    }
    let grouped = select.group_by != ast::GroupByExpr::Expressions(Vec::new(), Vec::new());
    if grouped
        || expansion.has_window
        || select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)))
    {
        return unsupported("UNNEST in a select list with *, a window function or GROUP BY; put it in FROM");
    }
    let lengths: Vec<_> =
        (1..=expansion.arrays.len()).map(|place| format!("cardinality(${place})")).collect();
    let test = format!(r##""#n" <= "{BOUNDED}"(GREATEST({}))"##, lengths.join(", "));
    let test = expression(&test, &expansion.arrays.iter().collect::<Vec<_>>())?;
    select.selection = Some(match select.selection.take() {
        Some(condition) => compose::binary(condition, ast::BinaryOperator::And, test),
        None => test,
    });
    if let SetExpr::Select(series) = *parser::query(&format!("SELECT 1 FROM {}", subscripts()))?.body {
        select.from.extend(series.from);
    }
    Ok(true)
}

fn subscripts() -> String {
    format!(r##"(SELECT n::INTEGER AS "#n" FROM generate_series(1, {MOST_ELEMENTS}) s(n)) "#subscripts""##)
}

/// What stands for UNNEST in FROM, for a series over an array's subscripts, or for a list in the catalog.
fn table_function(factor: &TableFactor) -> Option<Result<TableFactor>> {
    let (name, arguments, numbered, alias) = match factor {
        TableFactor::UNNEST { alias, array_exprs, with_ordinality, .. } => {
            ("unnest".into(), array_exprs.iter().collect(), *with_ordinality, alias)
        }
        TableFactor::Table { name, alias, args: Some(list), with_ordinality, .. } => {
            (name_of(name), plain_arguments(&list.args)?, *with_ordinality, alias)
        }
        _ => return None,
    };
    let alias = alias.clone().unwrap_or(ast::TableAlias {
        explicit: true,
        name: name.as_str().into(),
        columns: Vec::new(),
        at: None,
    });
    let column = compose::quoted(&parser::name(&alias.name));
    let ordinality = if numbered { r##", "#n"::BIGINT AS ordinality"## } else { "" };
    let template = match (name.as_str(), &arguments[..]) {
        ("unnest", [_]) => format!("SELECT unnest($1) AS {column}{ordinality}"),
        ("generate_subscripts", [_, _]) => {
            format!("SELECT generate_subscripts($1, $2) AS {column}{ordinality}")
        }
        ("generate_series", [_, Expr::Function(last)]) if name_of(&last.name).starts_with("array_") => {
            format!(
                r##"SELECT $1 + "#n" - 1 AS {column}{ordinality} FROM {} WHERE "#n" <= "{BOUNDED}"($2 - $1 + 1)"##,
                subscripts()
            )
        }
        ("pg_get_keywords", []) => "SELECT * FROM pg_catalog.amp_keywords".into(),
        _ => return None,
    };
    let derived = |query| TableFactor::Derived {
        lateral: true,
        subquery: Box::new(query),
        alias: Some(alias),
        sample: None,
    };
    Some(parser::query(&template).map(|query| derived(fill(query, &arguments))).map_err(Into::into))
}
