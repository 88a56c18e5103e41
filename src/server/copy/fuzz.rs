//! Any bytes as a COPY's data.

use ampdb_bynet::Simulation;
use ampdb_rows::{Column, Name, Result, Rounding, Row, Value, convert};
use ampdb_sql::{CopyFormat, CopyOptions};
use arrow::buffer::Buffer;

use super::from_arrow::{Decoder, read_metadata};
use super::parse::Parser;
use crate::protocol::fuzz::TYPES;

/// Four bytes choose the format, the two columns' types and a place to cut the data.
pub fn fuzz_copy(bytes: &[u8]) {
    let Some((&[form, first, second, cut], data)) = bytes.split_first_chunk() else { return };
    let format = match form % 4 {
        0 => CopyFormat::Text,
        1 => CopyFormat::Csv,
        2 => CopyFormat::Binary,
        _ => return arrow(data).unwrap_or_default(),
    };
    let (null, escape) = if form & 4 == 0 { ("", b'"') } else { ("\\N", b'\\') };
    let options =
        CopyOptions { format, delimiter: b',', null: null.into(), header: false, quote: b'"', escape };
    let column = |kind: u8| Column::new(0, Name::new("c"), TYPES[usize::from(kind) % TYPES.len()]);
    let (parser, data) = (Parser::new(&options, &[column(first), column(second)]), data.to_vec());
    let compare = async move {
        // A chunk is cut off only when more data is known to follow.
        let near = usize::from(cut) % data.len().max(1);
        let rows =
            async |near| read_cut(&parser, data.clone(), near).await.map_err(|error| error.to_string());
        assert_eq!(rows(near).await, rows(0).await);
    };
    Simulation::new(1, false, 0).run_on(0, compare).expect("nothing halts the node");
}

/// Parses two chunks, cut at the last row's end before `near`.
pub(super) async fn read_cut(parser: &Parser, mut bytes: Vec<u8>, near: usize) -> Result<Vec<Row>> {
    let cut = parser.last_row_end(&bytes[..near]).unwrap_or(0);
    let (first, last) = bytes.split_at_mut(cut);
    let mut rows = Vec::new();
    for (chunk, is_last) in [(first, false), (last, true)] {
        let arrays = parser.parse(chunk, !is_last, is_last).await.arrays?;
        rows.extend(
            (0..arrays[0].len()).map(|row| arrays.iter().map(|array| Value::at(array, row)).collect()),
        );
    }
    Ok(rows)
}

fn arrow(mut stream: &[u8]) -> Option<()> {
    let mut decoder = Decoder::new(vec![Name::new("c")]);
    loop {
        let length = u32::from_le_bytes(*stream.split_off(..8)?.last_chunk()?);
        let message = read_metadata(stream.split_off(..length as usize)?).ok()?;
        let body = Buffer::from_slice_ref(stream.split_off(..message.bodyLength() as usize)?);
        let Some(batch) = decoder.decode(message, &body).ok()? else { continue };
        let array = batch.column(0).slice(0, batch.num_rows().min(64));
        for to in TYPES {
            if let Ok(converted) = convert::array(&array, to, Rounding::Refuse) {
                assert_eq!((converted.data_type(), converted.len()), (&to.arrow(), array.len()));
            }
        }
    }
}
