//! COPY TO STDOUT. As in PostgreSQL each row is a message of its own, and so is each Arrow batch.

use std::io::IoSlice;
use std::sync::Arc;

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Code, DataType, Error, Result, Value};
use ampdb_sql::{Batches, CopyFormat, CopyOptions, ResultColumn};
use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamEncoder;
use futures::TryStreamExt;

use super::split::ESCAPES;
use super::{is_binary, tuples};
use crate::net::Wire;
use crate::protocol::Formats;
use crate::protocol::backend::{self, CopyDirection};
use crate::protocol::frontend::tag::COPY_DATA;
use crate::protocol::rows::{RowWriter, write_tuple, write_value};
use crate::stream::RowStream;

/// Smaller Arrow batches are gathered in the output buffer, and larger ones sent from where they are.
const DIRECT_BYTES: usize = 64 << 10;

/// Gives the number of rows sent.
pub async fn send(
    wire: &mut Wire,
    options: &CopyOptions,
    columns: &[ResultColumn],
    batches: Batches,
) -> Result<u64> {
    backend::copy_response(&mut wire.output, CopyDirection::Out, is_binary(options.format), columns.len());
    let rows = match options.format {
        CopyFormat::Arrow => send_arrow(wire, columns, batches).await?,
        CopyFormat::Binary => {
            let mut writer = BinaryRows { columns: columns.into(), header: tuples::HEADER };
            let rows = RowStream::new(batches).send(wire, &mut writer, usize::MAX, async {}).await?;
            backend::message(&mut wire.output, COPY_DATA, |out| {
                out.extend([writer.header, tuples::TRAILER].concat())
            });
            rows
        }
        CopyFormat::Text | CopyFormat::Csv => {
            let mut writer = TextRows::new(columns, options);
            if options.header {
                let names = columns.iter().map(|column| Value::Bytes(column.name.as_bytes()));
                writer.write_line(names, true, &mut wire.output);
            }
            RowStream::new(batches).send(wire, &mut writer, usize::MAX, async {}).await?
        }
    };
    wire.output.extend_from_slice(backend::COPY_DONE);
    Ok(rows as u64)
}

async fn send_arrow(wire: &mut Wire, columns: &[ResultColumn], mut batches: Batches) -> Result<usize> {
    let failed =
        |cause: ArrowError| Error::new(Code::Internal, "cannot write an Arrow batch").with_source(cause);
    let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type.arrow(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let mut encoder = StreamEncoder::try_new(&schema).map_err(failed)?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        let batch = RecordBatch::try_new(schema.clone(), batch.columns().to_vec()).map_err(failed)?;
        rows += batch.num_rows();
        send_buffers(wire, &encoder.encode(&batch).map_err(failed)?).await?;
        yield_if_needed().await;
    }
    send_buffers(wire, &encoder.finish().map_err(failed)?).await?;
    Ok(rows)
}

async fn send_buffers(wire: &mut Wire, buffers: &[Buffer]) -> Result<()> {
    let length: usize = buffers.iter().map(Buffer::len).sum();
    let framed = i32::try_from(length + 4).map_err(|_| Error::new(Code::Limit, "a batch is over 2 GiB"))?;
    wire.output.push(COPY_DATA);
    wire.output.extend(framed.to_be_bytes());
    if length < DIRECT_BYTES {
        buffers.iter().for_each(|buffer| wire.output.extend_from_slice(buffer));
        return if wire.output_is_full() { wire.flush().await } else { Ok(()) };
    }
    let slices = [&wire.output[..]].into_iter().chain(buffers.iter().map(Buffer::as_slice));
    let mut slices: Vec<_> = slices.filter(|slice| !slice.is_empty()).map(IoSlice::new).collect();
    wire.link.write_slices(&mut slices).await?;
    wire.output.clear();
    Ok(())
}

#[derive(Clone)]
struct BinaryRows {
    columns: Arc<[ResultColumn]>,
    /// Drivers expect it in the first row's message. Empty once sent.
    header: &'static [u8],
}

impl RowWriter for BinaryRows {
    fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    fn write_row<'a>(&mut self, values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) {
        backend::message(out, COPY_DATA, |out| {
            out.extend_from_slice(std::mem::take(&mut self.header));
            write_tuple(values, &self.columns, &Formats::Binary, out);
        });
    }
}

#[derive(Clone)]
pub(super) struct TextRows {
    columns: Arc<[ResultColumn]>,
    options: CopyOptions,
    /// The bytes that call for a backslash, or in CSV for quotes.
    special: [bool; 256],
    /// Whether the options let a number or a time be taken for anything else.
    numbers_may_clash: bool,
    scratch: Vec<u8>,
}

impl TextRows {
    pub(super) fn new(columns: &[ResultColumn], options: &CopyOptions) -> TextRows {
        let special: [bool; 256] = std::array::from_fn(|byte| match (byte as u8, options.format) {
            (byte, _) if byte == options.delimiter => true,
            (byte, CopyFormat::Csv) => [options.quote, b'\n', b'\r'].contains(&byte),
            (byte, _) => byte == b'\\' || ESCAPES.iter().any(|pair| pair.1 == byte),
        });
        let in_numbers = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.: ".contains(&byte);
        let numbers_may_clash = (0..=u8::MAX).any(|byte| special[usize::from(byte)] && in_numbers(byte))
            || !options.null.is_empty() && options.null.bytes().all(in_numbers);
        TextRows {
            columns: columns.into(),
            options: options.clone(),
            special,
            numbers_may_clash,
            scratch: Vec::new(),
        }
    }

    /// A header's values are all text, whatever the columns' types are.
    fn write_line<'v>(&mut self, values: impl Iterator<Item = Value<'v>>, header: bool, out: &mut Vec<u8>) {
        backend::message(out, COPY_DATA, |out| {
            for (index, value) in values.enumerate() {
                if index > 0 {
                    out.push(self.options.delimiter);
                }
                let start = out.len();
                if value.is_null() {
                    out.extend_from_slice(self.options.null.as_bytes());
                } else {
                    write_value(
                        value,
                        if header { DataType::Text } else { self.columns[index].data_type },
                        false,
                        out,
                    );
                    if self.numbers_may_clash || matches!(value, Value::Bytes(_)) {
                        self.protect(out, start);
                    }
                }
            }
            out.push(b'\n');
        });
    }

    /// Rewrites the value at the end of `out` if a reader would take it for anything else.
    fn protect(&mut self, out: &mut Vec<u8>, start: usize) {
        let CopyOptions { quote, escape, .. } = self.options;
        let value = &out[start..];
        let like_null = value == self.options.null.as_bytes();
        let special = value.iter().fold(false, |any, &byte| any | self.special[usize::from(byte)]);
        if !(special || like_null || value == b"\\.") {
            return;
        }
        self.scratch.clear();
        self.scratch.extend(out.drain(start..));
        if self.options.format == CopyFormat::Csv {
            out.push(quote);
            for &byte in &self.scratch {
                out.extend((byte == quote || byte == escape).then_some(escape));
                out.push(byte);
            }
            return out.push(quote);
        }
        for (index, &byte) in self.scratch.iter().enumerate() {
            if like_null && index == 0 {
                out.extend([b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]);
            } else if self.special[usize::from(byte)] {
                out.extend([b'\\', ESCAPES.iter().find(|pair| pair.1 == byte).map_or(byte, |pair| pair.0)]);
            } else {
                out.push(byte);
            }
        }
    }
}

impl RowWriter for TextRows {
    fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    fn write_row<'a>(&mut self, values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) {
        self.write_line(values, false, out);
    }
}
