//! What a statement gives back.

use std::fmt;

use ampdb_rows::{DataType, Result, Row, postgres};
use arrow::array::RecordBatch;
use futures::stream::LocalBoxStream;

use crate::{CopyIn, CopyOptions};

pub type Batches = LocalBoxStream<'static, Result<RecordBatch>>;

pub enum Outcome {
    Done(Tag),
    Rows {
        rows: Vec<Row>,
        tag: Tag,
    },
    /// A query's result, which is computed as it is read.
    Batches(Batches),
    CopyIn(CopyIn),
    CopyOut {
        options: CopyOptions,
        columns: Vec<ResultColumn>,
        batches: Batches,
    },
    /// The connection keeps the prepared statements. `None` is all of them.
    Deallocate(Option<String>),
}

impl Outcome {
    pub(crate) fn done(verb: &'static str) -> Outcome {
        Outcome::Done(Tag { verb, count: None })
    }

    pub(crate) fn selected(rows: Vec<Row>) -> Outcome {
        Outcome::Rows { tag: Tag::counted("SELECT", rows.len() as u64), rows }
    }

    pub(crate) fn changed_nothing(&self) -> bool {
        matches!(self, Outcome::Done(Tag { count: Some(0), .. }))
    }

    /// `returned` is present if the statement has RETURNING.
    pub(crate) fn written(verb: &'static str, count: u64, returned: Option<Vec<Row>>) -> Outcome {
        let tag = Tag::counted(verb, count);
        returned.map_or(Outcome::Done(tag), |rows| Outcome::Rows { rows, tag })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub name: String,
    pub data_type: DataType,
    /// Present if its text is that of an array, or JSON.
    pub composite: Option<Composite>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Composite {
    Array(DataType),
    Json,
}

impl Composite {
    pub fn oid(self) -> u32 {
        const JSON: u32 = 114;
        if let Composite::Array(element) = self { postgres::Type::of(element).array_oid } else { JSON }
    }
}

impl ResultColumn {
    pub fn new(name: impl fmt::Display, data_type: DataType) -> ResultColumn {
        ResultColumn { name: name.to_string(), data_type, composite: None }
    }
}

/// The words that complete a command, such as `UPDATE 3`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tag {
    pub(crate) verb: &'static str,
    pub(crate) count: Option<u64>,
}

impl Tag {
    /// The 0 is an object ID that PostgreSQL's clients expect.
    pub(crate) const INSERT: &str = "INSERT 0";

    pub(crate) fn counted(verb: &'static str, count: u64) -> Tag {
        Tag { verb, count: Some(count) }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.verb)?;
        self.count.map_or(Ok(()), |count| write!(f, " {count}"))
    }
}
