//! AND, OR, NOT and IN lists, in forms that DataFusion's simplifier gets right and takes little time over.

use datafusion::{
    logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit},
    sql::sqlparser::ast,
};

use super::{Binder, Typed, exprs::bare, subqueries::subquery_of};
use crate::query::{compile::simplify, error::Result, functions::sealed, logical::contains};

/// DataFusion's `!` would turn EXISTS into a negated form, which nothing here reads.
pub(super) fn not(condition: Expr) -> Expr {
    if let Expr::Exists(_) = condition { Expr::Not(Box::new(condition)) } else { !condition }
}

/// AND or OR of all the tests, as a balanced tree, so that a long list makes no deep expression.
pub(super) fn connect(operator: Operator, mut tests: Vec<Expr>) -> Expr {
    match tests.len() {
        0 | 1 => tests.pop().unwrap_or(lit(operator == Operator::And)),
        count => {
            let rest = tests.split_off(count / 2);
            binary_expr(connect(operator, tests), operator, connect(operator, rest))
        }
    }
}

/// The value that `test` looks for in a list, as the simplifier would see it.
fn listed(test: &Expr) -> Option<&Expr> {
    match test {
        Expr::InList(test) => Some(&test.expr),
        Expr::Not(test) => listed(test),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, .. }) => match left.as_ref() {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                Some(if left.any_column_refs() { left } else { right })
            }
            left => listed(left),
        },
        _ => None,
    }
}

fn varies(item: &Expr) -> bool {
    contains(item, |part| {
        matches!(
            part,
            Expr::Column(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::AggregateFunction(_)
                | Expr::WindowFunction(_)
        ) || subquery_of(part).is_some()
            || part.is_volatile_node()
    })
}

impl Binder<'_> {
    /// `left operator right`, where `left` may be a long chain of the same.
    pub(super) fn chain(
        &mut self,
        mut left: &ast::Expr,
        operator: &ast::BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        let mut written = vec![right];
        while let ast::Expr::BinaryOp { left: earlier, op, right } = left
            && op == operator
        {
            written.push(right);
            left = earlier;
        }
        written.push(left);
        let (mut tests, mut sought) = (Vec::new(), Vec::new());
        for test in written.into_iter().rev() {
            let test = self.condition(test)?;
            // The simplifier would combine two lists for one value, and forget that it can be NULL.
            let again = listed(&test).is_some_and(|value| sought.contains(value));
            sought.extend(listed(&test).filter(|_| !again).cloned());
            tests.push(if again { sealed(test) } else { test });
        }
        let operator = if *operator == ast::BinaryOperator::And { Operator::And } else { Operator::Or };
        Ok(Typed::boolean(connect(operator, tests)))
    }

    pub(super) fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr], negated: bool) -> Result<Typed> {
        if matches!(bare(value), ast::Expr::Tuple(_)) {
            let any = self.any_listed(value, Operator::Eq, list)?;
            return Ok(Typed::boolean(if negated { !any } else { any }));
        }
        let values = self.exprs(std::iter::once(value).chain(list))?;
        let mut keys = self.comparable(values)?.into_iter();
        let (value, keys) = (keys.next().expect("the value went in first"), keys.map(simplify));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        Ok(Typed::boolean(match keys.len() {
            0 => lit(negated),
            1 => binary_expr(value, if negated { Operator::NotEq } else { Operator::Eq }, keys.remove(0)),
            _ if keys.iter().all(|key| key.as_literal().is_some_and(|key| !key.is_null())) => {
                value.in_list(keys, negated)
            }
            // DataFusion tries a list on no rows to see if it is constant, and then takes a CASE for one.
            _ if keys.iter().any(varies) => {
                let value = Typed::boolean(value);
                let tests = keys.into_iter().map(|key| Ok(self.repeat(&value)?.expr.eq(key)));
                let any = connect(Operator::Or, tests.collect::<Result<_>>()?);
                if negated { !any } else { any }
            }
            // The simplifier takes a list's items to be different from each other, and not NULL.
            _ => sealed(value.in_list(keys, negated)),
        }))
    }
}
