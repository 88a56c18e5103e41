//! A scan's expressions, evaluated in two tiers.
//!
//! The native tier works on lanes and never fails: where it cannot prove from a page's bounds that
//! every row is safe, it declines. So it may run on rows that a filter or a CASE has ruled out. What
//! it declines goes to DataFusion, for the selected rows only, and all errors come from there.

mod compile;
mod evaluate;
mod functions;
mod like;
mod lookup;
mod pattern;

use std::sync::Arc;

use ampdb_rows::Result;
use arrow::array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use foldhash::HashMap;

use self::functions::Unary;
use self::lookup::Lookup;
use self::pattern::Pattern;
use super::error_of;
use super::selection::Selection;
use super::vector::{Limits, Vector};
use crate::query::Rounding;

pub type Expression = Arc<dyn PhysicalExpr>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NodeId(usize);

enum Operation {
    Column(usize),
    /// A vector of one value.
    Constant(Vector),
    /// Exact arithmetic. Each operand is first multiplied by its power of ten.
    Exact {
        operator: Operator,
        rounding: Rounding,
        operands: [(NodeId, i64); 2],
        limits: Limits,
    },
    /// A REAL result is rounded from a FLOAT one, which gives the same bits as computing in REAL.
    Float {
        operator: Operator,
        real: bool,
        operands: [NodeId; 2],
    },
    Rescale {
        input: NodeId,
        factor: i64,
        limits: Limits,
    },
    ToFloat {
        input: NodeId,
        divisor: f64,
    },
    Same(NodeId),
    Unary {
        function: Unary,
        input: NodeId,
        limits: Option<Limits>,
    },
    /// LEAST or GREATEST of integers.
    Extreme {
        greatest: bool,
        operands: Vec<NodeId>,
    },
    /// Whether the input's ordinal is in the range.
    Within {
        input: NodeId,
        range: Limits,
    },
    OneOf {
        input: NodeId,
        ordinals: Vec<i64>,
    },
    /// Whether the input may be among a join's keys, by the test's filter.
    Joins {
        input: NodeId,
        test: Expression,
    },
    Compare {
        operator: Operator,
        operands: [NodeId; 2],
    },
    Matches {
        column: usize,
        pattern: Box<Pattern>,
    },
    /// AND or OR. One operand with the value `decisive` settles it.
    Logic {
        decisive: bool,
        operands: [NodeId; 2],
    },
    Not(NodeId),
    IsNull {
        input: NodeId,
        negated: bool,
    },
    Case {
        branches: Vec<[NodeId; 2]>,
        otherwise: NodeId,
    },
    Opaque,
}

struct Node {
    expression: Expression,
    data_type: DataType,
    /// The columns that it reads, ascending.
    columns: Vec<usize>,
    operation: Operation,
    /// Whether `operation` is to be preferred to the lookup.
    prefers_operation: bool,
    lookup: Option<Lookup>,
    /// Whether it is used more than once, so that its vector is worth keeping.
    shared: bool,
}

/// All the expressions of one scan. Equal subexpressions are one node.
pub struct Program {
    schema: SchemaRef,
    nodes: Vec<Node>,
    known: HashMap<Expression, NodeId>,
}

impl Program {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, nodes: Vec::new(), known: HashMap::default() }
    }

    pub fn data_type(&self, id: NodeId) -> &DataType {
        &self.nodes[id.0].data_type
    }

    pub fn expression(&self, id: NodeId) -> &Expression {
        &self.nodes[id.0].expression
    }

    pub fn reads_text(&self, id: NodeId) -> bool {
        self.nodes[id.0].columns.iter().any(|&column| !self.schema.field(column).data_type().is_primitive())
    }

    /// If the node is true just where some input's ordinal is in a range: that input and range.
    pub fn as_range(&self, id: NodeId) -> Option<(NodeId, &Limits)> {
        match &self.nodes[id.0].operation {
            Operation::Within { input, range } => Some((*input, range)),
            _ => None,
        }
    }

    /// The column whose stored values are the node's.
    pub fn as_column(&self, id: NodeId) -> Option<usize> {
        match self.nodes[id.0].operation {
            Operation::Column(column) => Some(column),
            Operation::Rescale { input, factor: 1, ref limits } => {
                let own = super::vector::limits(self.data_type(input))?;
                self.as_column(input).filter(|_| limits.contains(own.start()) && limits.contains(own.end()))
            }
            _ => None,
        }
    }

    /// Has DataFusion evaluate a node. The selection must be compact.
    pub fn interpret(&self, id: NodeId, selection: &Selection) -> Result<Vector> {
        let node = &self.nodes[id.0];
        let columns = node.columns.iter().map(|&column| (column, selection.array(column)));
        interpret(&node.expression, &self.schema, columns, selection.len())
            .map(|array| Vector::from_array(&array))
    }
}

/// Evaluates an expression, given only the columns that it reads.
fn interpret(
    expression: &Expression,
    schema: &Schema,
    columns: impl IntoIterator<Item = (usize, ArrayRef)>,
    rows: usize,
) -> Result<ArrayRef> {
    let unread = Arc::new(Field::new("", DataType::Null, true));
    let mut fields = vec![unread; schema.fields().len()];
    let mut arrays = vec![Arc::new(NullArray::new(rows)) as ArrayRef; fields.len()];
    for (column, array) in columns {
        (fields[column], arrays[column]) = (schema.fields()[column].clone(), array);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options);
    expression.evaluate(&batch.map_err(error_of)?).and_then(|value| value.into_array(rows)).map_err(error_of)
}
