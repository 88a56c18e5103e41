//! From syntax to formulas. Whatever is in doubt here is left to the query engine, which defines the meaning.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use ampdb_rows::{
    Code, Column, DataType, Error, MAX_DECIMAL_DIGITS, Name, Result, Rounding, Table, Value, text,
};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    UnaryOperator,
};

use super::node::{Collation, Node, Operator};
use super::{Form, Formula};
use crate::parser::shape::Slot;
use crate::parser::unsupported;
use crate::query;
use crate::scope::Scope;

const MAX_PARAMETERS: usize = u16::MAX as usize;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The table whose row an expression reads, and what the expression calls it.
pub(crate) type Input<'a> = Option<(&'a Arc<Table>, &'a Name)>;

#[derive(Clone)]
pub(crate) struct Binder<'a> {
    pub scope: &'a Scope,
    pub params: Vec<Option<DataType>>,
    /// Parameters that are stored, and so may be rounded.
    rounded: BTreeSet<usize>,
    /// The parameters stand for literals. The query engine would type those by their values.
    for_shape: bool,
}

struct Typed {
    node: Node,
    data_type: DataType,
    case_specific: bool,
}

pub(crate) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// Whether values of the two types compare as they are held, apart from their scales.
pub(crate) fn is_comparable(a: DataType, b: DataType) -> bool {
    use DataType::{Time, Timestamp, TimestampTz, Varbyte};
    a == b
        || a.scale().is_some() && b.scale().is_some()
        || a.is_text() && b.is_text()
        || matches!(
            (a, b),
            (Time(_), Time(_))
                | (Varbyte(_), Varbyte(_))
                | (Timestamp(_) | TimestampTz(_), Timestamp(_) | TimestampTz(_))
        )
}

impl<'a> Binder<'a> {
    pub fn new(scope: &'a Scope, params: &[Option<DataType>], for_shape: bool) -> Binder<'a> {
        Binder { scope, params: params.to_vec(), rounded: BTreeSet::new(), for_shape }
    }

    /// A parameter that nothing gave a type is text.
    pub fn slots(&self) -> Vec<Slot> {
        let slot = |data_type: &Option<DataType>| Slot {
            data_type: data_type.unwrap_or(DataType::Text),
            rounding: if data_type.is_some_and(DataType::is_float) {
                Rounding::Nearest
            } else {
                Rounding::Refuse
            },
        };
        let mut slots: Vec<_> = self.params.iter().map(slot).collect();
        self.rounded.iter().for_each(|&position| slots[position].rounding = Rounding::Nearest);
        slots
    }

    pub fn native(&mut self, expr: &Expr, input: Input, want: Option<DataType>) -> Option<Formula> {
        let Typed { node, data_type, .. } = self.bind(expr, input, want)?;
        Some(Formula { form: Form::Native(node), data_type })
    }

    pub fn formula(&mut self, expr: &Expr, input: Input, want: Option<DataType>) -> Result<Formula> {
        if let Some(native) = self.native(expr, input, want) {
            return Ok(native);
        }
        self.general(expr, input, want)
    }

    fn general(&mut self, expr: &Expr, input: Input, want: Option<DataType>) -> Result<Formula> {
        if self.for_shape {
            return Err(unsupported("this expression in a plan kept by shape"));
        }
        let table = input.map(|(table, alias)| (&**table, alias));
        let scalar = self.scope.scalar(expr, table, &mut self.params, want)?;
        let data_type = scalar.data_type();
        Ok(Formula {
            form: Form::General(Box::new(scalar), input.map(|(table, _)| table.clone())),
            data_type,
        })
    }

    pub fn condition(&mut self, expr: &Expr, input: Input) -> Result<Formula> {
        match self.formula(expr, input, Some(DataType::Boolean))? {
            formula if formula.data_type == DataType::Boolean => Ok(formula),
            other => Err(Error::new(
                Code::TypeMismatch,
                format!("a condition must be BOOLEAN, not {}", other.data_type),
            )),
        }
    }

    /// A value for a column.
    pub fn assignment(&mut self, expr: &Expr, input: Input, column: &Column) -> Result<Formula> {
        let to = column.data_type;
        // Teradata drops digits by rules of its own, which are those of its casts.
        let kept_digits = to.scale().filter(|_| self.scope.teradata);
        if let Expr::Value(literal) = expr {
            match &literal.value {
                ast::Value::Placeholder(name) if kept_digits.is_none() => {
                    self.rounded.extend(parameter(name))
                }
                ast::Value::SingleQuotedString(_) => return self.formula(expr, input, None),
                _ => {}
            }
        }
        let drops_digits =
            |from: DataType| kept_digits.is_some() && (from.is_float() || from.scale() > kept_digits);
        match self.native(expr, input, Some(to)).filter(|native| !drops_digits(native.data_type)) {
            Some(native) => Ok(native),
            None => self.general(expr, input, Some(to)),
        }
    }

    fn value(&self, node: Node, data_type: DataType) -> Typed {
        Typed { node, data_type, case_specific: !self.scope.teradata }
    }

    fn bind(&mut self, expr: &Expr, input: Input, want: Option<DataType>) -> Option<Typed> {
        let negated_if = |negated: bool, node| if negated { Node::Not(Box::new(node)) } else { node };
        let node = match expr {
            Expr::Nested(inner) => return self.bind(inner, input, want),
            Expr::Value(literal) => return self.literal(&literal.value, want),
            Expr::Identifier(name) => return column(input, None, name),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
                return column(input, Some(&parts[0]), &parts[1]);
            }
            Expr::TypedString(typed) => return self.typed_literal(&typed.value.value, &typed.data_type),
            Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
                let Expr::Value(literal) = &**expr else { return None };
                return self.typed_literal(&literal.value, data_type);
            }
            Expr::Function(function) => return self.function(function, input, want),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let inner = self.bind(expr, input, want)?;
                let factor = if inner.data_type.is_float() { Value::Float(-1.0) } else { Value::Int(-1) };
                let factor_type =
                    if inner.data_type.is_float() { DataType::Float } else { DataType::ByteInt };
                return arithmetic(
                    Operator::Multiply,
                    inner,
                    self.value(Node::constant(factor), factor_type),
                );
            }
            Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let terms = vec![self.truth(left, input)?, self.truth(right, input)?];
                Node::Logic { decides: *op == BinaryOperator::Or, terms }
            }
            Expr::BinaryOp { left, op, right } => {
                let operator = match op {
                    BinaryOperator::Plus => Operator::Add,
                    BinaryOperator::Minus => Operator::Subtract,
                    BinaryOperator::Multiply => Operator::Multiply,
                    _ => {
                        return self
                            .compare(left, op, right, input)
                            .map(|node| self.value(node, DataType::Boolean));
                    }
                };
                let (left, right) = self.pair(left, right, input)?;
                return arithmetic(operator, left, right);
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated_if(true, self.truth(expr, input)?),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                let is_null = Node::IsNull(Box::new(self.bind(inner, input, None)?.node));
                negated_if(matches!(expr, Expr::IsNotNull(_)), is_null)
            }
            // These bind their subject more than once, so it has to be simple.
            Expr::Between { expr, negated, low, high } if matches!(**expr, Expr::Identifier(_)) => {
                let above = self.compare(expr, &BinaryOperator::GtEq, low, input)?;
                let terms = vec![above, self.compare(expr, &BinaryOperator::LtEq, high, input)?];
                negated_if(*negated, Node::Logic { decides: false, terms })
            }
            Expr::InList { expr, list, negated } if matches!(**expr, Expr::Identifier(_)) => {
                let terms = list.iter().map(|item| self.compare(expr, &BinaryOperator::Eq, item, input));
                negated_if(*negated, Node::Logic { decides: true, terms: terms.collect::<Option<_>>()? })
            }
            _ => return None,
        };
        Some(self.value(node, DataType::Boolean))
    }

    fn truth(&mut self, expr: &Expr, input: Input) -> Option<Node> {
        let typed = self.bind(expr, input, Some(DataType::Boolean))?;
        (typed.data_type == DataType::Boolean).then_some(typed.node)
    }

    fn literal(&mut self, literal: &ast::Value, want: Option<DataType>) -> Option<Typed> {
        let mut scratch = Vec::new();
        let (given, data_type) = match literal {
            ast::Value::Null => return Some(self.value(Node::constant(Value::Null), want?)),
            ast::Value::Placeholder(name) => {
                let position = parameter(name)?;
                self.params.resize(self.params.len().max(position + 1), None);
                let stored = self.rounded.contains(&position);
                let data_type = match self.params[position].or(want)? {
                    // A literal is a FLOAT, which may differ from the nearest REAL.
                    DataType::Real if self.for_shape && !stored => return None,
                    // Only a value that is stored has to fit.
                    text if text.is_text() && !stored && self.params[position].is_none() => DataType::Text,
                    other => other,
                };
                self.params[position] = Some(data_type);
                return Some(self.value(Node::Parameter(position), data_type));
            }
            ast::Value::Boolean(truth) => (if *truth { "t" } else { "f" }, DataType::Boolean),
            ast::Value::SingleQuotedString(text) | ast::Value::EscapedStringLiteral(text) => {
                (&text[..], want.filter(|want| !want.is_text()).unwrap_or(DataType::Text))
            }
            ast::Value::Number(digits, _)
                if digits.contains(['e', 'E']) || want.is_some_and(DataType::is_float) =>
            {
                (&digits[..], DataType::Float)
            }
            ast::Value::Number(digits, _) if digits.parse::<i32>().is_ok() => {
                (&digits[..], DataType::Integer)
            }
            ast::Value::Number(digits, _) if digits.parse::<i64>().is_ok() => (&digits[..], DataType::BigInt),
            ast::Value::Number(digits, _) => {
                (&digits[..], decimal(digits.split_once('.').map_or(0, |(_, fraction)| fraction.len()))?)
            }
            _ => return None,
        };
        let rounding = if data_type.is_float() { Rounding::Nearest } else { Rounding::Refuse };
        let value = text::parse(given.as_bytes(), data_type, rounding, &mut scratch).ok()?;
        Some(self.value(Node::constant(value), data_type))
    }

    /// `DATE '..'`, or the cast that a driver puts on a parameter. It keeps the value whole, or fails.
    fn typed_literal(&mut self, literal: &ast::Value, data_type: &ast::DataType) -> Option<Typed> {
        let to = query::data_type(data_type).ok()?;
        let Typed { node, data_type: from, .. } = self.literal(literal, Some(to))?;
        let keeps_digits = from.scale().is_some() && from.scale() <= to.scale();
        let node = match from == to {
            true => node,
            false if keeps_digits || from.is_text() && to.is_text() => {
                Node::Convert(Box::new(node), from, to)
            }
            false => return None,
        };
        Some(self.value(node, to))
    }

    fn function(&mut self, function: &ast::Function, input: Input, want: Option<DataType>) -> Option<Typed> {
        let arguments: Vec<&Expr> = match &function.args {
            _ if function.over.is_some() || function.filter.is_some() => return None,
            FunctionArguments::None => Vec::new(),
            FunctionArguments::List(list) => {
                let plain = list.args.iter().map(|argument| match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                    _ => None,
                });
                plain.collect::<Option<_>>()?
            }
            FunctionArguments::Subquery(_) => return None,
        };
        let (node, data_type) = match (&function.name.to_string().to_lowercase()[..], &arguments[..]) {
            ("current_timestamp" | "now", []) => (Node::Now { step: 1, unit: 1 }, DataType::TimestampTz(6)),
            ("current_timestamp", [Expr::Value(digits)]) => {
                let digits = digits.to_string().parse().ok().filter(|&digits: &u8| digits <= 6)?;
                (
                    Node::Now { step: 10_i64.pow(6 - u32::from(digits)), unit: 1 },
                    DataType::TimestampTz(digits),
                )
            }
            ("current_date", []) => (Node::Now { step: 1, unit: MICROS_PER_DAY }, DataType::Date),
            ("coalesce", [first, second]) => {
                let (first, second) = match self.is_untyped(first) && self.is_untyped(second) {
                    true => (self.bind(first, input, want)?, self.bind(second, input, want)?),
                    false => self.pair(first, second, input)?,
                };
                let case_specific = first.case_specific || second.case_specific;
                let (choices, data_type) = align(first, second)?;
                return Some(Typed { node: Node::Coalesce(choices.into()), data_type, case_specific });
            }
            _ => return None,
        };
        Some(self.value(node, data_type))
    }

    /// Whether the expression takes its type from what it is combined with.
    fn is_untyped(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                self.is_untyped(inner)
            }
            Expr::Value(literal) => match &literal.value {
                ast::Value::Placeholder(name) => parameter(name).and_then(|n| *self.params.get(n)?).is_none(),
                _ => true,
            },
            _ => false,
        }
    }

    fn pair(&mut self, left: &Expr, right: &Expr, input: Input) -> Option<(Typed, Typed)> {
        let swapped = self.is_untyped(left) && !self.is_untyped(right);
        let (first, second) = if swapped { (right, left) } else { (left, right) };
        let first = self.bind(first, input, None)?;
        let second = self.bind(second, input, Some(first.data_type))?;
        Some(if swapped { (second, first) } else { (first, second) })
    }

    fn compare(&mut self, left: &Expr, op: &BinaryOperator, right: &Expr, input: Input) -> Option<Node> {
        let accepts = match op {
            BinaryOperator::Eq => Ordering::is_eq,
            BinaryOperator::NotEq => Ordering::is_ne,
            BinaryOperator::Lt => Ordering::is_lt,
            BinaryOperator::LtEq => Ordering::is_le,
            BinaryOperator::Gt => Ordering::is_gt,
            BinaryOperator::GtEq => Ordering::is_ge,
            _ => return None,
        };
        let (left, right) = self.pair(left, right, input)?;
        let is_char = |side: &Typed| matches!(side.data_type, DataType::Char(_));
        let collation = match left.data_type.is_text() {
            true if !left.case_specific && !right.case_specific => Collation::IgnoreCase,
            true if is_char(&left) || is_char(&right) => Collation::IgnoreBlanks,
            _ => Collation::Exact,
        };
        Some(Node::Compare(accepts, collation, Box::new(align(left, right)?.0)))
    }
}

fn parameter(name: &str) -> Option<usize> {
    name.strip_prefix('$')?
        .parse::<usize>()
        .ok()?
        .checked_sub(1)
        .filter(|&position| position < MAX_PARAMETERS)
}

fn column(input: Input, qualifier: Option<&Ident>, name: &Ident) -> Option<Typed> {
    let (table, _) =
        input.filter(|(_, alias)| qualifier.is_none_or(|qualifier| alias.matches(&qualifier.value)))?;
    let position = table.position(&name.value)?;
    let Column { data_type, case_specific, .. } = table.columns[position];
    Some(Typed { node: Node::Column(position), data_type, case_specific })
}

fn decimal(scale: usize) -> Option<DataType> {
    let scale = u8::try_from(scale).ok().filter(|&scale| scale <= MAX_DECIMAL_DIGITS)?;
    Some(DataType::Decimal { precision: MAX_DECIMAL_DIGITS, scale })
}

/// Both sides in one type that holds either.
fn align(left: Typed, right: Typed) -> Option<([Node; 2], DataType)> {
    let (a, b) = (left.data_type, right.data_type);
    let common = match a.scale().max(b.scale()) {
        _ if !is_comparable(a, b) => return None,
        _ if a == b => a,
        _ if a.is_integer() && b.is_integer() => DataType::BigInt,
        Some(scale) => decimal(scale.into())?,
        None => match a {
            DataType::Time(_) => DataType::Time(6),
            DataType::Timestamp(_) | DataType::TimestampTz(_) => DataType::TimestampTz(6),
            DataType::Varbyte(_) => DataType::Varbyte(ampdb_rows::MAX_VALUE_BYTES),
            _ => DataType::Text,
        },
    };
    let rescale = |side: Typed| match common.scale().zip(side.data_type.scale()) {
        Some((to, from)) if to > from => {
            let factor = Node::constant(Value::Int(10_i128.pow((to - from).into())));
            Node::Arithmetic(Operator::Multiply, Box::new([side.node, factor]), common)
        }
        _ => side.node,
    };
    Some(([rescale(left), rescale(right)], common))
}

fn arithmetic(operator: Operator, left: Typed, right: Typed) -> Option<Typed> {
    let (a, b) = (left.data_type, right.data_type);
    let (sides, data_type) = if a == DataType::Float && b == DataType::Float {
        ([left.node, right.node], DataType::Float)
    } else if a.is_integer() && b.is_integer() {
        (
            [left.node, right.node],
            if [a, b].contains(&DataType::BigInt) { DataType::BigInt } else { DataType::Integer },
        )
    } else if operator == Operator::Multiply {
        ([left.node, right.node], decimal((a.scale()? + b.scale()?).into())?)
    } else {
        let scale = a.scale()?.max(b.scale()?);
        (align(left, right)?.0, decimal(scale.into())?)
    };
    Some(Typed {
        node: Node::Arithmetic(operator, Box::new(sides), data_type),
        data_type,
        case_specific: true,
    })
}
