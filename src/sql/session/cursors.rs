//! DECLARE, FETCH, MOVE and CLOSE. A cursor is a running query that is read a piece at a time.

use std::rc::Rc;

use ampdb_rows::{Code, Error, Name, Result};
use arrow::array::RecordBatch;
use futures::lock::Mutex;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::timer::{self, Timer};
use super::{Block, Session};
use crate::parser::statement::Fetch;
use crate::plan::Plan;
use crate::{Batches, Outcome, ResultColumn};

const MAX_CURSORS: usize = 256;

#[derive(Default)]
pub(super) struct Cursors(Vec<Cursor>);

struct Cursor {
    name: Name,
    columns: Vec<ResultColumn>,
    source: Rc<Mutex<Source>>,
    /// WITH HOLD. The rows are pinned, so it needs no lock to outlive its transaction.
    hold: bool,
    committed: bool,
}

struct Source {
    batches: stream::Fuse<Batches>,
    /// What the last FETCH left of a batch, or its error: a failed query must not pass for one that ended.
    rest: Option<Result<RecordBatch>>,
}

impl Source {
    async fn next(&mut self, most: u64) -> Result<Option<RecordBatch>> {
        if self.rest.is_none() {
            self.rest = self.batches.next().await;
        }
        let Some(batch) = self.rest.clone().transpose()? else { return Ok(None) };
        let (rows, taken) = (batch.num_rows(), most.min(batch.num_rows() as u64) as usize);
        self.rest = (taken < rows).then(|| Ok(batch.slice(taken, rows - taken)));
        Ok(Some(batch.slice(0, taken)))
    }
}

impl Cursors {
    fn find(&self, name: &Name) -> Result<usize> {
        let position = self.0.iter().position(|cursor| cursor.name == *name);
        position.ok_or_else(|| Error::new(Code::NoSuchCursor, format!("cursor {name} does not exist")))
    }

    pub fn declare(&mut self, name: &Name, columns: Vec<ResultColumn>, batches: Batches, hold: bool) {
        let source = Rc::new(Mutex::new(Source { batches: batches.fuse(), rest: None }));
        self.0.push(Cursor { name: name.clone(), columns, source, hold, committed: false });
    }

    /// The columns that a FETCH would give now. MOVE has none.
    pub fn columns(&self, fetch: &Fetch) -> Result<Option<&[ResultColumn]>> {
        let cursor = &self.0[self.find(&fetch.cursor)?];
        Ok((!fetch.skips).then_some(&cursor.columns))
    }

    pub async fn fetch(&self, fetch: &Fetch, plan: &Plan, timer: Option<Timer>) -> Result<Outcome> {
        if self.columns(fetch)? != plan.columns.as_deref() {
            return Err(super::prepare::result_type_changed());
        }
        let source = self.0[self.find(&fetch.cursor)?].source.clone();
        let batches = stream::try_unfold((source, fetch.count), async |(source, left)| {
            let batch = if left == 0 { None } else { source.lock().await.next(left).await? };
            Ok(batch
                .map(|batch| (left - batch.num_rows() as u64, batch))
                .map(|(left, batch)| (batch, (source, left))))
        });
        let batches = timer::covering(timer, batches.boxed_local());
        if !fetch.skips {
            return Ok(Outcome::Batches(batches));
        }
        let count = batches.try_fold(0, |count, batch| future::ok(count + batch.num_rows() as u64));
        Ok(Outcome::written("MOVE", count.await?, None))
    }

    /// `None` is all of them.
    pub fn close(&mut self, name: Option<&Name>) -> Result<()> {
        match name {
            Some(name) => drop(self.0.remove(self.find(name)?)),
            None => self.0.clear(),
        }
        Ok(())
    }

    pub fn end_transaction(&mut self, committed: bool) {
        self.0.retain_mut(|cursor| {
            cursor.committed |= committed;
            cursor.hold && cursor.committed
        });
    }
}

impl Session {
    /// A client may describe a cursor as it does a portal.
    pub fn cursor_columns(&self, name: &str) -> Option<&[ResultColumn]> {
        Some(&self.cursors.0[self.cursors.find(&Name::new(name)).ok()?].columns)
    }

    pub(super) fn check_cursor(&self, name: &Name, hold: bool) -> Result<()> {
        let (code, message) = if !hold && self.block == Block::None {
            (Code::NoTransaction, "a cursor needs BEGIN or BT, unless it is declared WITH HOLD".into())
        } else if self.cursors.find(name).is_ok() {
            (Code::CursorExists, format!("cursor {name} already exists"))
        } else if self.cursors.0.len() == MAX_CURSORS {
            (Code::Limit, format!("a session has at most {MAX_CURSORS} cursors"))
        } else {
            return Ok(());
        };
        Err(Error::new(code, message))
    }
}
