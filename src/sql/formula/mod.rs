//! Expressions over one row. The common ones are worked out here, at a few nanoseconds an operator, and the
//! rest go to the query engine as a batch of one row.

mod bind;
mod node;

use std::sync::Arc;

use ampdb_rows::{Column, ColumnBuilder, DataType, Result, Rounding, Row, Table, Value, convert};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use smallvec::SmallVec;

use crate::query::Scalar;
pub(crate) use bind::{Binder, Input, is_comparable, is_default};
use node::Node;

pub(crate) type Values<'a> = SmallVec<Value<'a>, 12>;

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
    /// The values that an expression with no columns gives a column in so many rows.
    pub fn repeat(&self, rows: usize, context: &Context, column: &Column) -> Result<ArrayRef> {
        let Form::General(scalar, _) = &self.form else {
            let mut value = Row::new();
            self.assign(&[], context, column, &mut value)?;
            return Ok(ColumnBuilder::repeat(value.get(0), column.data_type, rows));
        };
        convert::array(
            &scalar.evaluate(&batch(&[], &[], rows), context.row)?,
            column.data_type,
            Rounding::Nearest,
        )
        .map_err(|error| error.with_context(format_args!("column {}", column.name)))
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
                let array = scalar.evaluate(&batch(columns, row, 1), context.row)?;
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

/// One row, so many times.
fn batch(columns: &[Column], row: &[Value], rows: usize) -> RecordBatch {
    let field = |column: &Column| Field::new(column.name.as_str(), column.data_type.arrow(), true);
    let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
    let arrays =
        columns.iter().zip(row).map(|(column, &value)| ColumnBuilder::repeat(value, column.data_type, rows));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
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
