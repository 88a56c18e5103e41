//! Types, schemas, the row hash, the hash map, Row IDs and errors.

mod bucket_map;
mod builder;
pub mod convert;
mod data_type;
mod error;
mod fold;
pub mod hash;
mod name;
pub mod postgres;
mod row;
mod row_id;
mod table;
pub mod text;
mod value;

pub use bucket_map::{BUCKETS, BucketMap};
pub use builder::ColumnBuilder;
pub use convert::Rounding;
pub use data_type::{DataType, MAX_DECIMAL_DIGITS, MAX_VALUE_BYTES, UTC};
pub use error::{Code, Error, Result};
pub use fold::{fold, unpadded};
pub use name::{Name, TableName};
pub use row::Row;
pub use row_id::{RowHash, RowId};
pub use table::{Column, Partitioning, Table, TableId};
pub use value::{Slice, Value};
