//! Rows written as lists of Rust values.

use ampdb_rows::{Name, Row, Value};

pub(crate) trait Cell {
    fn push_to(&self, row: &mut Row);
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => {{
        let mut row = ampdb_rows::Row::new();
        $($crate::dictionary::Cell::push_to(&$cell, &mut row);)*
        row
    }};
}
pub(crate) use row;

macro_rules! cells {
    ($($type:ty: $cell:ident => $value:expr,)*) => {
        $(impl Cell for $type {
            fn push_to(&self, row: &mut Row) {
                let $cell = self;
                row.push($value);
            }
        })*
    };
}

cells! {
    str: text => Value::Bytes(text.as_bytes()),
    String: text => Value::Bytes(text.as_bytes()),
    Name: name => Value::Bytes(name.as_str().as_bytes()),
    [u8; 4]: bytes => Value::Bytes(bytes),
    bool: truth => Value::Int((*truth).into()),
    u8: number => Value::Int((*number).into()),
    i16: number => Value::Int((*number).into()),
    i32: number => Value::Int((*number).into()),
    u32: number => Value::Int((*number).into()),
    i64: number => Value::Int((*number).into()),
    u64: number => Value::Int((*number).into()),
    usize: number => Value::Int(*number as i128),
    (): _null => Value::Null,
}

impl<T: Cell + ?Sized> Cell for &T {
    fn push_to(&self, row: &mut Row) {
        (**self).push_to(row);
    }
}

impl<T: Cell> Cell for Option<T> {
    fn push_to(&self, row: &mut Row) {
        match self {
            Some(cell) => cell.push_to(row),
            None => row.push(Value::Null),
        }
    }
}
