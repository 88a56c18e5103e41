//! Seeded tests of the row formats: what is written is read back wherever it is cut, and no
//! mutation of it makes the parser panic.

use ampdb_bynet::Simulation;
use ampdb_rows::{Column, DataType, Name, Row, Value};
use ampdb_sql::{CopyFormat, CopyOptions, ResultColumn};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fuzz::read_cut;
use super::parse::Parser;
use super::to_client::TextRows;
use crate::protocol::Formats;
use crate::protocol::rows::{RowWriter, write_tuple};

const AWKWARD: [&str; 14] =
    ["a", "é", "N", ".", "7", "\\", "\"", "'", ",", "\t", "\n", "\r", " ", "long enough to cross a block"];

fn any_options(random: &mut StdRng) -> CopyOptions {
    CopyOptions {
        format: *[CopyFormat::Text, CopyFormat::Csv, CopyFormat::Binary].choose(random).unwrap(),
        delimiter: *b",\t".choose(random).unwrap(),
        null: ["", "\\N", "a"].choose(random).unwrap().to_string(),
        header: false,
        quote: b'"',
        escape: *b"\"\\'".choose(random).unwrap(),
    }
}

fn any_rows(random: &mut StdRng, width: usize, options: &CopyOptions) -> Vec<Row> {
    // The text format cannot tell an empty string from an empty NULL marker.
    let shortest = usize::from(options.format == CopyFormat::Text && options.null.is_empty());
    let count = random.random_range(0..30);
    let mut row = || {
        let mut row = Row::new();
        for _ in 0..width {
            let text: String =
                (0..random.random_range(shortest..5)).map(|_| *AWKWARD.choose(random).unwrap()).collect();
            row.push(if random.random_bool(0.8) { Value::Bytes(text.as_bytes()) } else { Value::Null });
        }
        row
    };
    (0..count).map(|_| row()).collect()
}

fn written(rows: &[Row], width: usize, options: &CopyOptions) -> Vec<u8> {
    let columns = vec![ResultColumn::new("c", DataType::Text); width];
    let (mut writer, mut bytes) = (TextRows::new(&columns, options), Vec::new());
    for row in rows {
        let values = row.values();
        if options.format == CopyFormat::Binary {
            write_tuple(values, &columns, &Formats::Binary, &mut bytes);
        } else {
            let mut message = Vec::new();
            writer.write_row(values, &mut message);
            bytes.extend(&message[5..]);
        }
    }
    bytes
}

fn parser(types: &[DataType], options: &CopyOptions) -> Parser {
    let columns: Vec<_> =
        (0..).zip(types).map(|(id, &data_type)| Column::new(id, Name::new("c"), data_type)).collect();
    Parser::new(options, &columns)
}

/// The parser yields to an executor, so it needs a node to run on.
fn on_a_node(test: impl Future<Output = ()> + 'static) {
    Simulation::new(1, false, 0).run_on(0, test).unwrap();
}

#[test]
fn rows_come_back_wherever_they_are_cut() {
    on_a_node(round_trips());
}

#[test]
fn mutated_rows_mean_the_same_wherever_they_are_cut() {
    on_a_node(mutations());
}

async fn round_trips() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..3000 {
        let (options, width) = (any_options(&mut random), random.random_range(1..5));
        let rows = any_rows(&mut random, width, &options);
        let bytes = written(&rows, width, &options);
        let near = random.random_range(0..=bytes.len());
        assert_eq!(
            read_cut(&parser(&vec![DataType::Text; width], &options), bytes, near).await.unwrap(),
            rows,
            "{options:?}"
        );
    }
}

async fn mutations() {
    let mut random = StdRng::seed_from_u64(2);
    let decimal = DataType::Decimal { precision: 9, scale: 2 };
    let types = [
        DataType::Text,
        DataType::Text,
        DataType::Text,
        DataType::Varbyte(99),
        DataType::Timestamp(3),
        decimal,
    ];
    for _ in 0..10_000 {
        let options = any_options(&mut random);
        let mut bytes = written(&any_rows(&mut random, 2, &options), 2, &options);
        for _ in 0..bytes.len().min(2) {
            let at = random.random_range(0..bytes.len());
            bytes[at] = *b"\0\x02\xff\\\"',\t\n\rx".choose(&mut random).unwrap();
        }
        bytes.truncate(random.random_range(0..=3 * bytes.len()));
        let parser = parser(&[DataType::Text, *types.choose(&mut random).unwrap()], &options);
        // A chunk is cut off only when more data is known to follow.
        let near = random.random_range(0..bytes.len().max(1));
        let outcome =
            async |near| read_cut(&parser, bytes.clone(), near).await.map_err(|error| error.to_string());
        assert_eq!(
            outcome(near).await,
            outcome(0).await,
            "{options:?} {:?}",
            String::from_utf8_lossy(&bytes)
        );
    }
}
