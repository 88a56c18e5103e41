//! Arrays of one dimension, between their binary form and the text in which queries hold them.

use ampdb_rows::{Code, DataType, Error, MAX_VALUE_BYTES, Result, Rounding, postgres::Type, text};
use ampdb_sql::{array_elements, array_text};

use super::binary;
use super::frontend::Reader;

/// The binary form says what type its elements have.
pub fn read(bytes: &[u8]) -> Result<String> {
    let too_long = || Error::new(Code::Limit, format!("an array can take at most {MAX_VALUE_BYTES} bytes"));
    if bytes.len() > MAX_VALUE_BYTES as usize {
        return Err(too_long());
    }
    let mut reader = Reader(bytes);
    let (dimensions, _has_nulls, oid) = (reader.int()?, reader.int()?, reader.int()?);
    let count = match dimensions {
        0 => 0,
        1 => (reader.int()?, reader.int()?).0,
        _ => return Err(Error::new(Code::Unsupported, "an array can have only one dimension")),
    };
    let malformed = || Error::new(Code::BadBinary, "an array is malformed");
    let element = Type::with_oid(oid as u32).ok_or_else(malformed)?.data_type;
    let elements = (0..count).map(|_| reader.value()?.map(|bytes| element_text(bytes, element)).transpose());
    let elements = elements.collect::<Result<Vec<_>>>()?;
    match array_text(elements) {
        _ if !reader.0.is_empty() => Err(malformed()),
        text if text.len() > MAX_VALUE_BYTES as usize => Err(too_long()),
        text => Ok(text),
    }
}

fn element_text(bytes: &[u8], element: DataType) -> Result<String> {
    let (mut scratch, mut written) = (Vec::new(), Vec::new());
    let element = binary::exact_type(bytes, element)?;
    text::write(binary::read(bytes, element, Rounding::Refuse, &mut scratch)?, element, &mut written);
    Ok(String::from_utf8_lossy(&written).into())
}

#[cold]
pub fn write(array: &[u8], element: DataType, out: &mut Vec<u8>) {
    let elements = array_elements(&String::from_utf8_lossy(array)).unwrap_or_default();
    let (dimensions, has_nulls) = (u32::from(!elements.is_empty()), u32::from(elements.contains(&None)));
    let header = [dimensions, has_nulls, Type::of(element).oid, elements.len() as u32, 1];
    out.extend(header[..3 + 2 * dimensions as usize].iter().flat_map(|word| word.to_be_bytes()));
    for written in elements {
        let (mut scratch, mut bytes) = (Vec::new(), Vec::new());
        let value = written.as_ref().and_then(|written| {
            text::parse(written.as_bytes(), element, Rounding::Nearest, &mut scratch).ok()
        });
        value.into_iter().for_each(|value| binary::write(value, element, &mut bytes));
        out.extend(value.map_or(-1, |_| bytes.len() as i32).to_be_bytes().into_iter().chain(bytes));
    }
}
