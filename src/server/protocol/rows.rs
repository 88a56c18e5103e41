//! Rows on their way out, as DataRow messages.

use std::ops::Range;
use std::sync::Arc;

use ampdb_rows::{Code, DataType, Error, Result, Slice, Value, text};
use ampdb_sql::{Composite, ResultColumn};
use arrow::array::RecordBatch;

use super::{Formats, arrays, backend, binary};

/// Makes one message of each row, on any AMP.
pub trait RowWriter: Clone + Send + 'static {
    fn columns(&self) -> &[ResultColumn];

    fn write_row<'a>(&mut self, values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>);

    /// Writes from the front of `rows` until `out` has `enough` bytes. Each column's type and
    /// buffers are looked up once, and no value is copied on its way to `out`.
    fn write_batch(
        &mut self,
        batch: &RecordBatch,
        rows: &mut Range<usize>,
        out: &mut Vec<u8>,
        enough: usize,
    ) -> Result<()> {
        let declared = self.columns().iter().map(|column| column.data_type.arrow());
        if !declared.eq(batch.columns().iter().map(|array| array.data_type().clone())) {
            let message = format!("a result does not have its declared types: {}", batch.schema());
            return Err(Error::new(Code::Internal, message));
        }
        let columns: Vec<_> = batch.columns().iter().map(|array| (Slice::of(array), array.nulls())).collect();
        for row in rows {
            let values = columns.iter().map(|(values, nulls)| match nulls {
                Some(nulls) if nulls.is_null(row) => Value::Null,
                _ => values.get(row),
            });
            self.write_row(values, out);
            if out.len() >= enough {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct DataRows {
    pub columns: Arc<[ResultColumn]>,
    pub formats: Formats,
}

impl RowWriter for DataRows {
    fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    #[inline]
    fn write_row<'a>(&mut self, values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) {
        data_row(values, &self.columns, &self.formats, out);
    }
}

#[inline]
pub fn data_row<'a>(
    values: impl Iterator<Item = Value<'a>>,
    columns: &[ResultColumn],
    formats: &Formats,
    out: &mut Vec<u8>,
) {
    backend::message(out, b'D', |out| write_tuple(values, columns, formats, out));
}

/// A count, then each value after its length. Binary COPY has the same rows.
#[inline]
pub fn write_tuple<'a>(
    values: impl Iterator<Item = Value<'a>>,
    columns: &[ResultColumn],
    formats: &Formats,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
    for (index, (value, column)) in values.zip(columns).enumerate() {
        out.extend_from_slice(&(-1i32).to_be_bytes());
        if !value.is_null() {
            let start = out.len();
            match (column.composite, formats.is_binary(index), value) {
                (Some(Composite::Array(element)), true, Value::Bytes(text)) => {
                    arrays::write(text, element, out)
                }
                (_, in_binary, _) => write_value(value, column.data_type, in_binary, out),
            }
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}

#[inline(always)]
pub fn write_value(value: Value<'_>, data_type: DataType, in_binary: bool, out: &mut Vec<u8>) {
    match in_binary {
        true => binary::write(value, data_type, out),
        false => text::write(value, data_type, out),
    }
    if let (DataType::Char(length), Value::Bytes(text)) = (data_type, value) {
        let characters = text.iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
        out.resize(out.len() + (length as usize).saturating_sub(characters), b' ');
    }
}
