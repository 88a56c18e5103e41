//! Expressions, written for people.

use datafusion::{
    common::ScalarValue,
    logical_expr::{Expr, Operator, ScalarUDFImpl, SortExpr},
};

use crate::query::{
    functions::{Native, SEALED, arithmetic, cast, sum, text},
    logical::label,
};

/// Longer descriptions are cut, because a column is labelled with its expression and labels nest.
const LONGEST: usize = 400;

pub fn describe(expr: &Expr) -> String {
    let mut text = whole(expr);
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push_str("...");
    }
    text
}

pub(super) fn list<'e>(exprs: impl IntoIterator<Item = &'e Expr>, separator: &str) -> String {
    let each = exprs.into_iter().map(|expr| if is_connective(expr) { operand(expr) } else { describe(expr) });
    each.collect::<Vec<_>>().join(separator)
}

pub(super) fn order(keys: &[SortExpr]) -> String {
    let each =
        keys.iter().map(|key| format!("{}{}", describe(&key.expr), if key.asc { "" } else { " descending" }));
    each.collect::<Vec<_>>().join(", ")
}

fn infix(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    match expr {
        Expr::BinaryExpr(binary) => Some((&binary.left, binary.op, &binary.right)),
        Expr::Cast(cast) => infix(&cast.expr),
        _ => {
            let (function, arguments) = Native::of(expr)?;
            let (operator, _) = arithmetic::NAMES.into_iter().find(|(_, name)| *name == function.name())?;
            Some((&arguments[0], operator, &arguments[1]))
        }
    }
}

fn is_connective(expr: &Expr) -> bool {
    matches!(infix(expr), Some((_, Operator::And | Operator::Or, _)))
}

fn operand(expr: &Expr) -> String {
    if infix(expr).is_some() { format!("({})", describe(expr)) } else { describe(expr) }
}

fn call(name: &str, arguments: &[Expr]) -> String {
    match (name, arguments) {
        ("count", [Expr::Literal(..)]) => "COUNT(*)".into(),
        (sum::NAME, _) => call("sum", arguments),
        ("rowid" | SEALED, [inner]) => describe(inner),
        (text::FOLD, [text]) => format!("{} (NOT CASESPECIFIC)", operand(text)),
        _ => format!("{}({})", name.to_uppercase(), list(arguments, ", ")),
    }
}

fn literal(value: &ScalarValue) -> String {
    let shown =
        value.to_array().ok().and_then(|array| arrow::util::display::array_value_to_string(&array, 0).ok());
    match shown.unwrap_or_default() {
        _ if value.is_null() => "NULL".into(),
        shown if value.data_type().is_numeric() || matches!(value, ScalarValue::Boolean(_)) => shown,
        shown => format!("'{}'", shown.replace('\'', "''")),
    }
}

fn whole(expr: &Expr) -> String {
    if let Some((left, operator, right)) = infix(expr) {
        return format!("{} {operator} {}", operand(left), operand(right));
    }
    let not = |negated: bool| if negated { "NOT " } else { "" };
    match expr {
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => label(column).into(),
        Expr::Literal(value, _) => literal(value),
        Expr::Placeholder(placeholder) => placeholder.id.clone(),
        Expr::Alias(alias) => whole(&alias.expr),
        Expr::Cast(cast) => whole(&cast.expr),
        Expr::Not(inner) => format!("NOT {}", operand(inner)),
        Expr::IsNull(inner) => format!("{} IS NULL", operand(inner)),
        Expr::IsNotNull(inner) => format!("{} IS NOT NULL", operand(inner)),
        Expr::IsTrue(inner) => format!("{} IS TRUE", operand(inner)),
        Expr::IsNotTrue(inner) => format!("{} IS NOT TRUE", operand(inner)),
        Expr::IsFalse(inner) => format!("{} IS FALSE", operand(inner)),
        Expr::IsNotFalse(inner) => format!("{} IS NOT FALSE", operand(inner)),
        Expr::Like(like) => {
            let word = if like.case_insensitive { "ILIKE" } else { "LIKE" };
            format!("{} {}{word} {}", operand(&like.expr), not(like.negated), operand(&like.pattern))
        }
        Expr::InList(test) => {
            format!("{} {}IN ({})", operand(&test.expr), not(test.negated), list(&test.list, ", "))
        }
        Expr::Case(case) => {
            let branches = case
                .when_then_expr
                .iter()
                .map(|(when, then)| format!("WHEN {} THEN {} ", describe(when), describe(then)));
            let otherwise = case.else_expr.iter().map(|otherwise| format!("ELSE {} ", describe(otherwise)));
            format!("CASE {}END", branches.chain(otherwise).collect::<String>())
        }
        _ if let Some((function, [value])) = Native::of(expr)
            && function.name() == cast::CHECKED =>
        {
            format!("CAST({} AS {})", describe(value), function.detail)
        }
        Expr::ScalarFunction(function) => call(function.name(), &function.args),
        Expr::AggregateFunction(function) => call(function.func.name(), &function.params.args),
        Expr::WindowFunction(function) => call(function.fun.name(), &function.params.args),
        _ => "a subquery".into(),
    }
}
