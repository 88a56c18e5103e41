//! An Arrow IPC stream from the client. Each body is read into the block that its arrays then use.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ampdb_rows::{Code, Error, Name, Result};
use ampdb_sql::CopyIn;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::{self, reader};

use super::block::Block;
use super::frames::CopyStream;
use super::malformed;
use crate::limits;

const CONTINUATION: [u8; 4] = [0xff; 4];

pub async fn receive(stream: &mut CopyStream<'_>, load: &mut CopyIn) -> Result<()> {
    let mut decoder = Decoder::new(load.columns().iter().map(|column| column.name.clone()).collect());
    let (mut metadata, mut for_dictionaries) = (Vec::new(), ampdb_engine::memory().nothing());
    while let Some(length) = metadata_length(stream).await? {
        metadata.resize(length, 0);
        stream.read_exact(&mut metadata, "an Arrow message").await?;
        let message = read_metadata(&metadata)?;
        let mut body = Block::new(message.bodyLength() as usize)?;
        stream.read_exact(&mut body, "an Arrow batch").await?;
        if let Some(batch) = decoder.decode(message, &body.into_arrow())? {
            let shared_bytes = batch.columns().iter().map(longest_shared_value).sum();
            super::push(load, batch.columns(), shared_bytes).await?;
        } else {
            // Deltas can make them larger than any one message.
            let bytes: usize = decoder.dictionaries.values().map(|words| words.get_array_memory_size()).sum();
            for_dictionaries.grow((bytes as u64).saturating_sub(for_dictionaries.bytes()))?;
        }
    }
    match stream.is_at_end().await? {
        true => Ok(()),
        false => Err(malformed("data follows the Arrow stream's end marker")),
    }
}

/// `None` at the end marker. It is required: without it, a file cut between two batches would pass.
async fn metadata_length(stream: &mut CopyStream<'_>) -> Result<Option<usize>> {
    let mut prefix = [[0; 4]; 2];
    stream.read_exact(prefix.as_flattened_mut(), "the Arrow stream").await?;
    let [CONTINUATION, length] = prefix else {
        return Err(malformed("the data is not an Arrow IPC stream")
            .with_hint("Use the stream format, not the file format."));
    };
    match u32::from_le_bytes(length) as usize {
        0 => Ok(None),
        length @ ..=limits::ARROW_METADATA_BYTES => Ok(Some(length)),
        _ => Err(limits::exceeded("an Arrow message's metadata, in bytes,", limits::ARROW_METADATA_BYTES)),
    }
}

fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    malformed("an Arrow message is invalid").with_source(cause)
}

pub(super) fn read_metadata(bytes: &[u8]) -> Result<ipc::Message<'_>> {
    let message = ipc::root_as_message(bytes)
        .map_err(|cause| malformed(format!("an Arrow message is invalid: {cause}")))?;
    if message.bodyLength() as u64 > limits::ARROW_BODY_BYTES as u64 {
        return Err(limits::exceeded("an Arrow batch, in bytes,", limits::ARROW_BODY_BYTES)
            .with_hint("Send smaller batches."));
    }
    Ok(message)
}

pub(super) struct Decoder {
    columns: Vec<Name>,
    schema: Option<SchemaRef>,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl Decoder {
    pub(super) fn new(columns: Vec<Name>) -> Decoder {
        Decoder { columns, schema: None, dictionaries: HashMap::new() }
    }

    /// Arrow validates every array: offsets, UTF-8, dictionary keys and NULL counts.
    pub(super) fn decode(&mut self, message: ipc::Message<'_>, body: &Buffer) -> Result<Option<RecordBatch>> {
        // Arrow's reader panics at some of the nonsense that metadata can hold.
        catch_unwind(AssertUnwindSafe(|| self.read(message, body)))
            .unwrap_or_else(|_| Err(malformed("an Arrow message's metadata is invalid")))
    }

    fn read(&mut self, message: ipc::Message<'_>, body: &Buffer) -> Result<Option<RecordBatch>> {
        let version = message.version();
        let Some(schema) = &self.schema else {
            let schema =
                message.header_as_schema().ok_or_else(|| malformed("the Arrow stream has no schema"))?;
            self.schema = Some(self.read_schema(schema)?);
            return Ok(None);
        };
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            check_layout(dictionary.data(), body)?;
            reader::read_dictionary(body, dictionary, schema, &mut self.dictionaries, &version)
                .map_err(invalid)?;
            return Ok(None);
        }
        let batch = check_layout(message.header_as_record_batch(), body)?;
        reader::read_record_batch(body, batch, schema.clone(), &self.dictionaries, None, &version)
            .map(Some)
            .map_err(invalid)
    }

    fn read_schema(&self, schema: ipc::Schema<'_>) -> Result<SchemaRef> {
        let fields = schema.fields().unwrap_or_default();
        if fields.len() != self.columns.len() {
            let (fields, columns) = (fields.len(), self.columns.len());
            return Err(malformed(format!(
                "the Arrow stream has {fields} columns, and the COPY takes {columns}"
            )));
        }
        if !schema.endianness().equals_to_target_endianness() {
            return Err(Error::new(Code::Unsupported, "the Arrow stream has another byte order"));
        }
        if let Some(nested) =
            fields.iter().position(|field| field.children().is_some_and(|all| !all.is_empty()))
        {
            let message = format!("column {}: nested Arrow types are not supported", self.columns[nested]);
            return Err(Error::new(Code::TypeMismatch, message));
        }
        // Fields go to columns by position. The same names in another order can only be a mistake.
        let mut names: Vec<_> = fields.iter().map(|field| Name::new(field.name().unwrap_or(""))).collect();
        if names != self.columns {
            let mut columns = self.columns.clone();
            columns.sort();
            names.sort();
            if names == columns {
                return Err(malformed("the Arrow stream has the COPY's columns in another order")
                    .with_hint("List the columns after the table's name, in the stream's order."));
            }
        }
        Ok(ipc::convert::try_fb_to_schema(schema).map_err(invalid)?.into())
    }
}

fn check_layout<'a>(batch: Option<ipc::RecordBatch<'a>>, body: &[u8]) -> Result<ipc::RecordBatch<'a>> {
    let batch = batch.ok_or_else(|| malformed("an Arrow message holds neither a batch nor a dictionary"))?;
    if batch.compression().is_some() {
        return Err(Error::new(Code::Unsupported, "compressed Arrow batches are not supported"));
    }
    let mut lengths = batch.nodes().into_iter().flatten().map(|node| node.length()).chain([batch.length()]);
    if lengths.any(|rows| rows as u64 > limits::ARROW_BATCH_ROWS as u64) {
        return Err(limits::exceeded("an Arrow batch's row count", limits::ARROW_BATCH_ROWS));
    }
    let end = |buffer: &ipc::Buffer| (buffer.offset() as u64).saturating_add(buffer.length() as u64);
    if batch.buffers().into_iter().flatten().any(|buffer| end(buffer) > body.len() as u64) {
        return Err(malformed("an Arrow batch names a buffer outside its body"));
    }
    Ok(batch)
}

/// Dictionaries and views can repeat one long value in every row.
fn longest_shared_value(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Dictionary(..) => longest_value(array.as_any_dictionary().values()),
        DataType::Utf8View | DataType::BinaryView => longest_value(array),
        _ => 0,
    }
}

fn longest_value(array: &dyn Array) -> usize {
    let longest = match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().offsets().lengths().max(),
        DataType::LargeUtf8 => array.as_string::<i64>().offsets().lengths().max(),
        DataType::Binary => array.as_binary::<i32>().offsets().lengths().max(),
        DataType::LargeBinary => array.as_binary::<i64>().offsets().lengths().max(),
        DataType::Utf8View => array.as_string_view().lengths().max().map(|length| length as usize),
        DataType::BinaryView => array.as_binary_view().lengths().max().map(|length| length as usize),
        DataType::FixedSizeBinary(length) => Some(*length as usize),
        _ => None,
    };
    longest.unwrap_or(0)
}
