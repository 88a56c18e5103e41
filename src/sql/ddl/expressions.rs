//! The expressions in a table's definition, which are kept as SQL text.

use std::ops::ControlFlow;

use ampdb_rows::{Code, DataType, Error, Name, Result, Rounding, Row, Table, Value, convert};
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, visit_expressions, visit_expressions_mut};

use crate::formula::{self, Binder, Context};
use crate::schema::{Scheme, TableRules};
use crate::scope::Scope;
use crate::{compose, parser};

/// Its columns lose the table's name, which RENAME can change.
pub(super) fn stored(expr: &Expr, table: &Table) -> String {
    let mut expr = expr.clone();
    let _ = visit_expressions_mut(&mut expr, |part| {
        if let Expr::CompoundIdentifier(parts) = part
            && let [.., qualifier, column] = &parts[..]
            && table.name.table.matches(&qualifier.value)
        {
            *part = Expr::Identifier(column.clone());
        }
        ControlFlow::<()>::Continue(())
    });
    compose::sql(&expr)
}

/// The columns that a stored expression reads, each once.
pub(crate) fn columns_of(text: &str) -> Result<Vec<Name>> {
    let mut columns = Vec::new();
    let _ = visit_expressions(&parser::expression(text)?, |part| {
        if let Expr::Identifier(column) = part
            && !columns.contains(&parser::name(column))
        {
            columns.push(parser::name(column));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(columns)
}

pub(super) fn rename_column(rules: &mut TableRules, from: &Name, to: &Name) -> Result<()> {
    let partitioning =
        rules.partitioning.iter_mut().flat_map(|partitioning| match &mut partitioning.scheme {
            Scheme::Range { value, .. } => std::slice::from_mut(value),
            Scheme::Case { conditions } => conditions,
        });
    for text in rules.checks.iter_mut().map(|check| &mut check.text).chain(partitioning) {
        let mut expr = parser::expression(text)?;
        let _ = visit_expressions_mut(&mut expr, |part| {
            if let Expr::Identifier(column) = part
                && from.matches(&column.value)
            {
                *column = Ident::new(compose::quoted(to));
            }
            ControlFlow::<()>::Continue(())
        });
        *text = compose::sql(&expr);
    }
    Ok(())
}

/// The value of an expression with no columns, which must be exactly one of the type's.
pub(super) fn constant(scope: &Scope, expr: &Expr, data_type: DataType) -> Result<Row> {
    let mut binder = Binder::new(scope, &[], false);
    let formula = binder.formula(expr, None, Some(data_type))?;
    if !binder.params.is_empty() {
        return Err(super::invalid("a table's definition cannot have parameters"));
    }
    formula.evaluate(&[], &Context::at(formula::now()), |value| {
        match convert::value(value, formula.data_type, data_type, Rounding::Refuse, &mut Vec::new())? {
            Value::Null => Err(Error::new(Code::BadDefinition, "a partition's bound cannot be NULL")),
            value => Ok([value].into_iter().collect()),
        }
    })
}

/// Whether a default is sure to give all rows of a statement one value, and not NULL.
pub(super) fn is_one_value(text: &str) -> Result<bool> {
    let is_steady = |name: String| {
        name.starts_with("current_") || ["now", "localtimestamp", "localtime", "user"].contains(&&name[..])
    };
    let other = |part: &Expr| match part {
        Expr::Value(literal) if literal.value == ast::Value::Null => ControlFlow::Break(()),
        Expr::Value(_) | Expr::TypedString(_) | Expr::UnaryOp { .. } | Expr::Nested(_) => {
            ControlFlow::Continue(())
        }
        Expr::Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, .. } => {
            ControlFlow::Continue(())
        }
        Expr::Function(call) if is_steady(call.name.to_string().to_lowercase()) => ControlFlow::Continue(()),
        Expr::Identifier(name) if is_steady(name.value.to_lowercase()) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    Ok(visit_expressions(&parser::expression(text)?, other).is_continue())
}
