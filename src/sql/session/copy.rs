//! COPY FROM STDIN, once the connection has made the client's bytes into arrays.

use std::sync::Arc;

use ampdb_engine::{Conflict, Interrupt};
use ampdb_rows::{Column, Result, Rounding};
use arrow::array::ArrayRef;

use super::Session;
use super::execute::final_error;
use super::timer::Timer;
use crate::parser::statement::CopyConflict;
use crate::plan::Locks;
use crate::write::{Sink, SinkWriter, Target};
use crate::{CopyOptions, Tag, formula};

/// A load under way. It holds no lock until it is finished, so a slow client holds up nobody.
pub struct CopyIn(Box<Loading>);

struct Loading {
    options: CopyOptions,
    columns: Vec<Column>,
    positions: Vec<usize>,
    on_conflict: CopyConflict,
    sink: Sink,
    writer: SinkWriter,
    locks: Locks,
    interrupt: Interrupt,
    now: i64,
    _timer: Option<Timer>,
}

impl CopyIn {
    pub fn options(&self) -> &CopyOptions {
        &self.0.options
    }

    /// The columns that the client sends, in its order.
    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    /// Takes one array for each of `columns`, of any type that converts with no loss.
    pub async fn push(&mut self, arrays: Vec<ArrayRef>) -> Result<()> {
        let Loading { positions, sink, writer, interrupt, now, .. } = &mut *self.0;
        interrupt.check()?;
        let (rows, mut given) = (arrays[0].len(), vec![None; sink.target.table.columns.len()]);
        positions.iter().zip(arrays).for_each(|(&position, array)| given[position] = Some(array));
        if rows == 0 {
            return Ok(());
        }
        writer.insert(sink.target.complete(given, rows, Rounding::Refuse, true, *now).await?).await
    }
}

impl Session {
    pub(super) fn start_copy(
        &mut self,
        target: &Arc<Target>,
        positions: &[usize],
        options: &CopyOptions,
        on_conflict: CopyConflict,
        locks: &Locks,
        timer: Option<Timer>,
    ) -> CopyIn {
        let conflict = match on_conflict {
            CopyConflict::Error => Conflict::Error,
            CopyConflict::Skip => Conflict::Skip,
            CopyConflict::Replace => Conflict::Replace,
        };
        let column = |&position: &usize| {
            let numbered = target.identity.as_ref().is_some_and(|sequence| sequence.position == position);
            let column = target.table.columns[position].clone();
            Column { nullable: column.nullable || numbered, ..column }
        };
        let sink = Sink::new(self.txn(), target, conflict);
        CopyIn(Box::new(Loading {
            options: options.clone(),
            columns: positions.iter().map(column).collect(),
            positions: positions.to_vec(),
            on_conflict,
            writer: sink.writer(),
            sink,
            locks: locks.clone(),
            interrupt: self.interrupt().clone(),
            now: formula::now(),
            _timer: timer,
        }))
    }

    pub async fn finish_copy(&mut self, copy: CopyIn, last: bool) -> Result<Tag> {
        self.admit_copy(*copy.0, last).await.map_err(|error| self.failed(final_error(error)))
    }

    async fn admit_copy(
        &mut self,
        Loading { sink, writer, locks, on_conflict, _timer, .. }: Loading,
        last: bool,
    ) -> Result<Tag> {
        writer.finish().await?;
        sink.stage(self.txn()).await?;
        self.lock(&locks).await?;
        let wait = self.wait(&locks);
        let counts = sink.admit(self.txn(), wait).await?;
        if last {
            self.sync().await?;
        }
        if on_conflict != CopyConflict::Error {
            let (inserted, skipped, replaced) = (counts.inserted, counts.skipped, counts.replaced);
            self.notices.push(format!("{inserted} inserted, {skipped} skipped, {replaced} replaced"));
        }
        Ok(Tag::counted("COPY", counts.inserted + counts.replaced))
    }
}
