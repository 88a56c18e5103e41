//! A table's definition. Its JSON form is part of the file format.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::{Field, Schema, SchemaRef},
};
use serde::{Deserialize, Serialize};

use crate::{Code, DataType, Error, Name, Result, Rounding, Row, TableName, Value, convert, fold, text};

/// Never used twice, and kept through ALTER and RENAME.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Names the column in stored runs, so it is never used twice in one table.
    pub id: u32,
    pub name: Name,
    pub data_type: DataType,
    pub nullable: bool,
    pub case_specific: bool,
    /// Its one value is that of rows stored before the column was added. Empty means NULL.
    pub fill: Row,
    /// What only SQL needs: the default, a comment and so on.
    pub properties: BTreeMap<String, String>,
}

impl Column {
    pub fn new(id: u32, name: impl Into<Name>, data_type: DataType) -> Self {
        let (fill, properties) = Default::default();
        Self { id, name: name.into(), data_type, nullable: true, case_specific: true, fill, properties }
    }

    pub fn fill_value(&self) -> Value<'_> {
        self.fill.values().next().unwrap_or(Value::Null)
    }

    /// Whether two values are one key: NULL equals NULL, and NaN equals NaN.
    #[inline]
    pub fn same_key(&self, a: Value<'_>, b: Value<'_>) -> bool {
        match (a, b) {
            _ if a == b => true,
            (Value::Float(a), Value::Float(b)) => a.is_nan() && b.is_nan(),
            (Value::Bytes(a), Value::Bytes(b)) if !self.case_specific && self.data_type.is_text() => {
                fold(&String::from_utf8_lossy(a)) == fold(&String::from_utf8_lossy(b))
            }
            _ => false,
        }
    }
}

/// Ranges of one column's values, whose rows merging keeps in runs of their own. No answer depends on
/// it: a scan skips the other partitions by their pages' least and greatest values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partitioning {
    /// The id of a column that is stored as integers.
    pub column: u32,
    /// The stored value at which each partition but the first starts, in rising order.
    pub starts: Vec<i64>,
}

impl Partitioning {
    pub fn partition_of(&self, value: i64) -> usize {
        self.starts.partition_point(|&start| start <= value)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub name: TableName,
    /// Goes up with every change to the definition.
    pub version: u32,
    pub columns: Vec<Column>,
    /// Positions in `columns`. Empty for NO PRIMARY INDEX.
    pub primary_index: Vec<usize>,
    /// Whether the primary index is unique.
    pub unique: bool,
    /// Whether duplicate rows are refused.
    pub set: bool,
    /// Further unique keys that contain the primary index, and so are checked on the row's own AMP.
    pub local_keys: Vec<Vec<usize>>,
    pub partitioning: Option<Partitioning>,
    /// What only SQL needs: checks, comments and so on.
    pub properties: BTreeMap<String, String>,
}

impl Table {
    /// A MULTISET table with no primary index.
    pub fn new(id: TableId, name: TableName, columns: Vec<Column>) -> Self {
        let (primary_index, local_keys, properties) = Default::default();
        Self {
            id,
            name,
            version: 1,
            columns,
            primary_index,
            unique: false,
            set: false,
            local_keys,
            partitioning: None,
            properties,
        }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name.matches(name))
    }

    pub fn arrow_schema(&self) -> SchemaRef {
        let field =
            |column: &Column| Field::new(column.name.as_str(), column.data_type.arrow(), column.nullable);
        Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()))
    }

    /// Makes one array for each column into a batch that the table can store.
    pub fn conform(&self, arrays: &[ArrayRef], rounding: Rounding) -> Result<RecordBatch> {
        let conform = |(array, column): (&ArrayRef, &Column)| {
            let array = convert::array(array, column.data_type, rounding)
                .map_err(|error| error.with_context(format_args!("column {}", column.name)))?;
            if array.null_count() > 0 && !column.nullable { Err(self.null_error(column)) } else { Ok(array) }
        };
        let arrays = arrays.iter().zip(&self.columns).map(conform).collect::<Result<_>>()?;
        RecordBatch::try_new(self.arrow_schema(), arrays).map_err(|cause| {
            Error::new(Code::BadCopyData, format!("the batch does not fit {}", self.name)).with_source(cause)
        })
    }

    pub fn null_error(&self, column: &Column) -> Error {
        Error::new(Code::NotNull, format!("NULL in NOT NULL column {} of {}", column.name, self.name))
    }

    /// Some columns and their values as error messages show them: `(id, day)=(7, 2024-01-05)`.
    pub fn show_key<'a>(&self, columns: &[usize], values: impl Iterator<Item = Value<'a>>) -> String {
        let columns = columns.iter().map(|&position| &self.columns[position]);
        let names: Vec<_> = columns.clone().map(|column| column.name.as_str()).collect();
        let values: Vec<_> =
            values.zip(columns).map(|(value, column)| text::show(value, column.data_type)).collect();
        format!("({})=({})", names.join(", "), values.join(", "))
    }
}
