//! Any bytes as a column's values, which must come back from their chunk, and as damage to that chunk,
//! which validation must survive.

use ampdb_rows::{ColumnBuilder, DataType as T, Value};

use super::{Chunk, Encoder, PAGE_ROWS, Part, Selection, Source};
use crate::{cache::Block, disk::IoBuffer};

const TYPES: [T; 7] = [
    T::Boolean,
    T::Integer,
    T::BigInt,
    T::Decimal { precision: 38, scale: 0 },
    T::Real,
    T::Float,
    T::Varbyte(99),
];

/// Two bytes choose the type and how often the values repeat. Each line after them is a value.
pub fn fuzz_page(bytes: &[u8]) {
    let Some((&[kind, repeats], lines)) = bytes.split_first_chunk() else { return };
    let data_type = TYPES[usize::from(kind) % TYPES.len()];
    let lines: Vec<_> = lines.split(|&byte| byte == b'\n').collect();
    let rows = (lines.len() * (1 + usize::from(repeats % 32))).min(PAGE_ROWS);
    let mut builder = ColumnBuilder::new(data_type, rows);
    lines.iter().cycle().take(rows).for_each(|line| builder.push(value(line, data_type)));
    let array = builder.finish();

    let chunk = Chunk::of_array(&array);
    let some: Vec<_> = (0..rows as u32).step_by(1 + usize::from(kind / 16)).collect();
    let [all_read, some_read] = [Selection::Range(0..rows), Selection::Rows(&some)]
        .map(|selection| chunk.to_arrow(&data_type.arrow(), selection));
    // As text, so that NaN equals NaN and -0 does not equal 0.
    let shown = |value: Value<'_>| format!("{value:?}");
    for (place, &row) in some.iter().enumerate() {
        let row = row as usize;
        for found in [chunk.value(row), Value::at(&all_read, row), Value::at(&some_read, place)] {
            let given = Value::at(&array, row);
            assert!(
                found == given && !data_type.is_float() || shown(found) == shown(given),
                "{found:?} {given:?}"
            );
        }
    }

    let mut encoder = Encoder::default();
    let parts = [Part { columns: vec![array], rows: (0..rows as u32).collect() }];
    encoder.column(&Source::new(&parts, 0, &parts[0].rows), 0..rows);
    let (mut damaged, size) = (IoBuffer::concat(&[&encoder.out]), encoder.out.len());
    for &[from_end, byte] in lines[0].as_chunks().0 {
        damaged[size - 1 - usize::from(from_end) % size] = byte;
    }
    if let Some(chunk) = Chunk::validate(&Block::new(damaged), 0, size) {
        std::hint::black_box((chunk.validity(), chunk.values()));
    }
}

fn value(line: &[u8], data_type: T) -> Value<'_> {
    let int = line.iter().take(15).fold(0, |int, &byte| int << 8 | i128::from(byte));
    let int = if line.len().is_multiple_of(2) { -int } else { int };
    match data_type {
        _ if line.is_empty() => Value::Null,
        T::Varbyte(_) => Value::Bytes(line),
        T::Real => Value::Float(f32::from_bits(int as u32).into()),
        T::Float if line.len() < 8 => Value::Float(int as f64 / 100.0),
        T::Float => Value::Float(f64::from_bits(int as u64)),
        _ => Value::Int(int),
    }
}
