//! Finds the native operation for each of DataFusion's expressions.

use std::sync::Arc;

use ampdb_rows::Result;
use arrow::array::AsArray;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::functions::Unary;
use super::pattern::Case;
use super::{Expression, Lookup, Node, NodeId, Operation, Pattern, Program, interpret};
use crate::query::{Rounding, key_filter_of, rounding_of};
use crate::scan::error_of;
use crate::scan::vector::{Class, Data, Limits, Vector, limits, scale};

/// Past this many values, a lookup or DataFusion's hash set beats comparing with each.
const LONGEST_NATIVE_LIST: usize = 24;

const MINUTE: i64 = 60_000_000;
const DAY: i64 = 24 * 60 * MINUTE;

impl Program {
    pub fn add(&mut self, expression: &Expression) -> Result<NodeId> {
        if let Some(&id) = self.known.get(expression) {
            self.nodes[id.0].shared = true;
            return Ok(id);
        }
        let data_type = expression.data_type(&self.schema).map_err(error_of)?;
        let mut columns: Vec<_> = collect_columns(expression).iter().map(Column::index).collect();
        columns.sort_unstable();
        columns.dedup();

        let volatile = is_volatile(expression);
        let (mut operation, mut lookup) = (None, None);
        if let Some(column) = expression.downcast_ref::<Column>() {
            operation = Some(Operation::Column(column.index()));
        } else if let Some(literal) = expression.downcast_ref::<Literal>() {
            operation =
                Some(Operation::Constant(Vector::from_array(&literal.value().to_array().map_err(error_of)?)));
        } else if !volatile && columns.is_empty() {
            // If it fails, the error is for the rows that reach it.
            let value = interpret(expression, &self.schema, [], 1).ok();
            operation = value.map(|value| Operation::Constant(Vector::from_array(&value)));
        } else if !volatile {
            operation = self.operation(expression, &data_type);
            if let [column] = columns[..] {
                lookup = Some(Lookup::new(column, granule(expression, &self.schema)));
            }
        }

        let reads_text = columns.iter().any(|&c| Class::of(self.schema.field(c).data_type()) == Class::Bytes);
        let id = NodeId(self.nodes.len());
        self.nodes.push(Node {
            expression: expression.clone(),
            data_type,
            columns,
            prefers_operation: !reads_text || matches!(operation, Some(Operation::IsNull { .. })),
            operation: operation.unwrap_or(Operation::Opaque),
            lookup,
            shared: false,
        });
        if !volatile {
            self.known.insert(expression.clone(), id);
        }
        Ok(id)
    }

    fn child(&mut self, expression: &Expression) -> Option<NodeId> {
        self.add(expression).ok()
    }

    fn operation(&mut self, expression: &Expression, result: &DataType) -> Option<Operation> {
        if let Some(binary) = expression.downcast_ref::<BinaryExpr>() {
            self.binary(*binary.op(), binary.left(), binary.right(), result)
        } else if let Some(call) = expression.downcast_ref::<ScalarFunctionExpr>() {
            self.call(call, result)
        } else if let Some(cast) = expression.downcast_ref::<CastExpr>() {
            self.cast(cast.expr(), result)
        } else if let Some(not) = expression.downcast_ref::<NotExpr>() {
            Some(Operation::Not(self.child(not.arg())?))
        } else if let Some(test) = expression.downcast_ref::<IsNullExpr>() {
            Some(Operation::IsNull { input: self.child(test.arg())?, negated: false })
        } else if let Some(test) = expression.downcast_ref::<IsNotNullExpr>() {
            Some(Operation::IsNull { input: self.child(test.arg())?, negated: true })
        } else if let Some(list) = expression.downcast_ref::<InListExpr>() {
            self.in_list(list)
        } else if key_filter_of(expression).is_some() {
            Some(Operation::Joins { input: self.child(expression.children()[0])?, test: expression.clone() })
        } else if let Some(like) = expression.downcast_ref::<LikeExpr>() {
            let ((column, case), pattern) = (text_column(like.expr())?, self.child(like.pattern())?);
            let pattern = match (case, self.text(pattern)?, like.case_insensitive()) {
                (Case::Folded, ..) => None,
                (_, text, false) => Pattern::like(text, case, like.negated()),
                (_, text, true) => Pattern::like(&text.to_ascii_uppercase(), Case::Upper, like.negated())
                    .filter(|_| text.is_ascii()),
            };
            Some(Operation::Matches { column, pattern: Box::new(pattern?) })
        } else {
            self.case(expression.downcast_ref::<CaseExpr>()?, result)
        }
    }

    fn call(&mut self, call: &ScalarFunctionExpr, result: &DataType) -> Option<Operation> {
        let operator = match call.name() {
            "checked_add" => Some(Operator::Plus),
            "checked_subtract" => Some(Operator::Minus),
            "checked_multiply" => Some(Operator::Multiply),
            "checked_divide" => Some(Operator::Divide),
            "checked_modulo" => Some(Operator::Modulo),
            _ => None,
        };
        let function = match call.name() {
            "abs" => Some(Unary::Abs),
            "floor" => Some(Unary::Floor),
            "ceil" => Some(Unary::Ceil),
            "sqrt" if result == &DataType::Float64 => Some(Unary::Sqrt),
            _ => None,
        };
        let mut of_result_type = |input| self.child(input).filter(|&input| self.data_type(input) == result);
        match (call.name(), call.args()) {
            (_, [input]) if function.is_some() => Some(Operation::Unary {
                function: function?,
                input: of_result_type(input)?,
                limits: limits(result),
            }),
            (name @ ("least" | "greatest"), all) => {
                let operands = all.iter().map(of_result_type).collect::<Option<_>>()?;
                Some(Operation::Extreme { greatest: name == "greatest", operands })
            }
            (_, [a, b]) if operator.is_some() => {
                let operands = [self.child(a)?, self.child(b)?];
                self.arithmetic(operator?, rounding_of(call)?, operands, result)
            }
            ("checked_cast", [value, ..]) if scale(result).is_some() => self.cast(value, result),
            _ => None,
        }
    }

    fn binary(
        &mut self,
        operator: Operator,
        a: &Expression,
        b: &Expression,
        result: &DataType,
    ) -> Option<Operation> {
        use Operator::*;
        let operands = [self.child(a)?, self.child(b)?];
        match operator {
            And | Or => Some(self.logic(operator == Or, operands)),
            Plus | Minus | Multiply => self.arithmetic(operator, Rounding::TowardZero, operands, result),
            Eq | NotEq | Lt | LtEq | Gt | GtEq => self.comparison(operator, operands),
            _ => None,
        }
    }

    fn logic(&self, decisive: bool, operands: [NodeId; 2]) -> Operation {
        match operands.map(|id| self.as_range(id)) {
            [Some((input, a)), Some((other, b))] if input == other && !decisive => {
                Operation::Within { input, range: *a.start().max(b.start())..=*a.end().min(b.end()) }
            }
            _ => Operation::Logic { decisive, operands },
        }
    }

    fn arithmetic(
        &self,
        operator: Operator,
        rounding: Rounding,
        operands: [NodeId; 2],
        result: &DataType,
    ) -> Option<Operation> {
        let types = operands.map(|id| self.data_type(id));
        if result.is_floating() && types == [result; 2] && operator != Operator::Modulo {
            return Some(Operation::Float { operator, operands, real: result == &DataType::Float32 });
        }
        let (a, b, wanted) = (scale(types[0])?, scale(types[1])?, scale(result)?);
        let shifts = match operator {
            Operator::Multiply => [wanted.checked_sub(a + b)?, 0],
            Operator::Divide => [(wanted + b).checked_sub(a)?, 0],
            _ => [wanted.checked_sub(a)?, wanted.checked_sub(b)?],
        };
        let operands =
            [(operands[0], 10i64.checked_pow(shifts[0])?), (operands[1], 10i64.checked_pow(shifts[1])?)];
        let rounding =
            if result.is_integer() || operator == Operator::Modulo { Rounding::TowardZero } else { rounding };
        Some(Operation::Exact { operator, rounding, operands, limits: limits(result)? })
    }

    fn comparison(&self, operator: Operator, [a, b]: [NodeId; 2]) -> Option<Operation> {
        if self.data_type(a) != self.data_type(b) {
            return None;
        }
        if self.is_constant(a) && !self.is_constant(b) {
            return self.comparison(operator.swap()?, [b, a]);
        }
        if let (Some(text), Operator::Eq | Operator::NotEq) = (self.text(b), operator) {
            let (column, case) = text_column(self.expression(a))?;
            let pattern = Box::new(Pattern::equal(text, case, operator == Operator::NotEq));
            return Some(Operation::Matches { column, pattern });
        }
        Some(match self.ordinal(b).and_then(|value| range(operator, value)) {
            Some(range) => Operation::Within { input: a, range },
            None => Operation::Compare { operator, operands: [a, b] },
        })
    }

    fn cast(&mut self, input: &Expression, result: &DataType) -> Option<Operation> {
        let input = self.child(input)?;
        match (self.data_type(input), result) {
            (DataType::Float32, DataType::Float64) => Some(Operation::Same(input)),
            (from, DataType::Float64) => {
                Some(Operation::ToFloat { input, divisor: 10i64.checked_pow(scale(from)?)? as f64 })
            }
            (from, _) => {
                let factor = 10i64.checked_pow(scale(result)?.checked_sub(scale(from)?)?)?;
                Some(Operation::Rescale { input, factor, limits: limits(result)? })
            }
        }
    }

    fn in_list(&mut self, list: &InListExpr) -> Option<Operation> {
        let input = self.child(list.expr())?;
        let data_type = self.data_type(input).clone();
        if list.len() > LONGEST_NATIVE_LIST || limits(&data_type).is_none() {
            return None;
        }
        if list.negated() {
            let plain =
                InListExpr::try_new(list.expr().clone(), list.list().to_vec(), false, &self.schema).ok()?;
            return Some(Operation::Not(self.child(&(Arc::new(plain) as Expression))?));
        }
        let mut ordinals = Vec::new();
        for value in list.list() {
            let value = self.child(value).filter(|&value| self.data_type(value) == &data_type)?;
            ordinals.push(self.ordinal(value)?);
        }
        Some(Operation::OneOf { input, ordinals })
    }

    fn case(&mut self, case: &CaseExpr, result: &DataType) -> Option<Operation> {
        let mut branches = Vec::new();
        for (when, then) in case.when_then_expr() {
            let when = match case.expr() {
                Some(subject) => Arc::new(BinaryExpr::new(subject.clone(), Operator::Eq, when.clone())),
                None => when.clone(),
            };
            branches
                .push([self.child(&when)?, self.child(then).filter(|&then| self.data_type(then) == result)?]);
        }
        let null: Expression = Arc::new(Literal::new(ScalarValue::try_from(result).ok()?));
        let otherwise = self.child(case.else_expr().unwrap_or(&null))?;
        (self.data_type(otherwise) == result).then_some(Operation::Case { branches, otherwise })
    }

    fn is_constant(&self, id: NodeId) -> bool {
        matches!(self.nodes[id.0].operation, Operation::Constant(_))
    }

    /// The value of a constant that is not NULL.
    fn constant(&self, id: NodeId) -> Option<&Vector> {
        match &self.nodes[id.0].operation {
            Operation::Constant(value) if value.valid.is_none() => Some(value),
            _ => None,
        }
    }

    fn ordinal(&self, id: NodeId) -> Option<i64> {
        Some(self.constant(id)?.ordinals()?.to_wide()[0])
    }

    fn text(&self, id: NodeId) -> Option<&str> {
        let Data::Coded { words, .. } = &self.constant(id)?.data else { return None };
        Some(words.as_string_opt::<i32>()?.value(0))
    }
}

/// The column that some text is, and how its case was changed.
fn text_column(expression: &Expression) -> Option<(usize, Case)> {
    let (input, case) =
        match expression.downcast_ref::<ScalarFunctionExpr>().map(|call| (call.name(), call.args())) {
            Some(("upper" | "capitals", [input])) => (input, Case::Upper),
            Some(("lower", [input])) => (input, Case::Lower),
            Some(("not_casespecific", [input])) => (input, Case::Folded),
            _ => (expression, Case::Kept),
        };
    Some((input.downcast_ref::<Column>()?.index(), case))
}

/// How many microseconds of its timestamp column an expression cannot tell apart, or else 1.
fn granule(expression: &Expression, schema: &Schema) -> i64 {
    let own = || {
        let call = expression.downcast_ref::<ScalarFunctionExpr>()?;
        let (part, input) = match (call.name(), call.args()) {
            ("date_part" | "date_trunc", [part, input]) => {
                (part.downcast_ref::<Literal>()?.value().try_as_str()??, input)
            }
            ("checked_cast", [input]) if call.return_type() == &DataType::Date32 => ("day", input),
            _ => return None,
        };
        match schema.field(input.downcast_ref::<Column>()?.index()).data_type() {
            DataType::Timestamp(TimeUnit::Microsecond, zone)
                if zone.as_deref().is_none_or(|zone| zone == ampdb_rows::UTC) => {}
            _ => return None,
        }
        match part.to_ascii_lowercase().as_str() {
            "minute" => Some(MINUTE),
            "hour" => Some(60 * MINUTE),
            "day" | "dow" | "isodow" | "doy" | "week" | "month" | "quarter" | "year" => Some(DAY),
            _ => None,
        }
    };
    // Each of these units divides the larger ones.
    let finest =
        || expression.children().into_iter().map(|child| granule(child, schema)).min().unwrap_or(DAY);
    if expression.is::<Column>() { 1 } else { own().unwrap_or_else(finest) }
}

/// The ordinals `x` for which `x operator value` holds.
fn range(operator: Operator, value: i64) -> Option<Limits> {
    Some(match operator {
        Operator::Eq => value..=value,
        Operator::Lt => i64::MIN..=value.checked_sub(1)?,
        Operator::LtEq => i64::MIN..=value,
        Operator::Gt => value.checked_add(1)?..=i64::MAX,
        Operator::GtEq => value..=i64::MAX,
        _ => return None,
    })
}
