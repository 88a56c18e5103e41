//! Expressions over one row. The common ones are worked out here, at a few nanoseconds an operator, and the
//! rest go to the query engine as a batch of one row.

mod bind;
mod node;

use std::sync::Arc;

use ampdb_rows::{Column, ColumnBuilder, DataType, Result, Rounding, Row, Table, Value, convert};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use smallvec::SmallVec;

use crate::query::Scalar;
pub(crate) use bind::{Binder, Input, is_comparable, is_default};
use node::Node;

pub(crate) type Values<'a> = SmallVec<[Value<'a>; 12]>;

/// A statement's parameters and its time, which all its rows share.
pub(crate) struct Context<'a> {
    row: &'a Row,
    params: Values<'a>,
    now: i64,
}

pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

impl<'a> Context<'a> {
    pub fn new(params: &'a Row, now: i64) -> Context<'a> {
        Context { row: params, params: params.values().collect(), now }
    }

    /// For expressions that have no parameters.
    pub fn at(now: i64) -> Context<'static> {
        static NONE: Row = Row::new();
        Context::new(&NONE, now)
    }
}

pub(crate) struct Formula {
    form: Form,
    pub data_type: DataType,
}

enum Form {
    Native(Node),
    General(Box<Scalar>, Option<Arc<Table>>),
}

impl Formula {
    /// Whether it is certain to give every row of a statement the same value, given no columns.
    pub fn is_native(&self) -> bool {
        matches!(self.form, Form::Native(_))
    }

    #[inline]
    pub fn evaluate<T>(
        &self,
        row: &[Value],
        context: &Context,
        take: impl FnOnce(Value) -> Result<T>,
    ) -> Result<T> {
        match &self.form {
            Form::Native(node) => take(node.evaluate(row, context)?),
            Form::General(scalar, table) => {
                let columns = table.as_ref().map_or(&[][..], |table| &table.columns);
                let array = scalar.evaluate(&one_row(columns, row), context.row)?;
                take(Value::at(&convert::array(&array, self.data_type, Rounding::Nearest)?, 0))
            }
        }
    }

    /// `None` is unknown.
    pub fn test(&self, row: &[Value], context: &Context) -> Result<Option<bool>> {
        self.evaluate(row, context, |value| Ok(node::truth(value)))
    }

    /// Appends the value as the column stores it.
    #[inline]
    pub fn assign(&self, row: &[Value], context: &Context, column: &Column, out: &mut Row) -> Result<()> {
        self.evaluate(row, context, |value| {
            if self.data_type == column.data_type {
                out.push(value);
            } else {
                let mut scratch = Vec::new();
                let value =
                    convert::value(value, self.data_type, column.data_type, Rounding::Nearest, &mut scratch);
                out.push(value.map_err(|error| error.with_context(format_args!("column {}", column.name)))?);
            }
            Ok(())
        })
    }
}

fn one_row(columns: &[Column], row: &[Value]) -> RecordBatch {
    let field = |column: &Column| Field::new(column.name.as_str(), column.data_type.arrow(), true);
    let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
    let arrays =
        columns.iter().zip(row).map(|(column, &value)| ColumnBuilder::repeat(value, column.data_type, 1));
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    RecordBatch::try_new_with_options(Arc::new(schema), arrays.collect(), &options).expect("the types agree")
}

/// The values of several formulas, as RETURNING gives them.
pub(crate) fn project(formulas: &[Formula], row: &[Value], context: &Context) -> Result<Row> {
    let mut projected = Row::new();
    for formula in formulas {
        formula.evaluate(row, context, |value| {
            projected.push(value);
            Ok(())
        })?;
    }
    Ok(projected)
}
