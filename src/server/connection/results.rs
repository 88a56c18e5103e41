//! What the client is sent for a statement's outcome.

use std::fmt::Display;
use std::rc::Rc;

use ampdb_bynet::Priority;
use ampdb_rows::{Result, Row};
use ampdb_sql::{CopyIn, Outcome, Prepared, Status, Tag};

use super::Connection;
use crate::copy;
use crate::protocol::frontend::tag;
use crate::protocol::rows::{DataRows, data_row};
use crate::protocol::{Formats, backend};
use crate::stream::RowStream;

/// A statement, and the forms that its result's columns are wanted in.
#[derive(Clone)]
pub struct Shape {
    pub prepared: Rc<Prepared>,
    pub formats: Formats,
}

impl Shape {
    /// Writes a RowDescription, if the statement gives rows.
    pub fn describe(&self, out: &mut Vec<u8>) -> bool {
        self.prepared.columns().map(|columns| backend::row_description(out, columns, &self.formats)).is_some()
    }
}

/// The rows of a result that have not been sent.
pub enum Remainder {
    Rows(std::vec::IntoIter<Row>, Tag),
    Stream(RowStream),
}

impl Connection {
    /// Runs a statement after those put off. `last`: the implicit transaction ends with it.
    pub(super) async fn run(
        &mut self,
        shape: &Shape,
        values: Row,
        row_limit: usize,
        last: bool,
    ) -> Result<Option<Remainder>> {
        self.run_deferred(false).await?;
        let in_block = self.session.status() != Status::Idle;
        let outcome = self.session.execute(&shape.prepared, values, last).await?;
        // Another transaction may begin before the next ReadyForQuery.
        if in_block && self.session.status() == Status::Idle {
            self.portals.clear();
        }
        self.respond(shape, outcome, row_limit, last).await
    }

    /// Gives back the rows past the limit.
    pub(super) async fn respond(
        &mut self,
        shape: &Shape,
        outcome: Outcome,
        row_limit: usize,
        last: bool,
    ) -> Result<Option<Remainder>> {
        // A simple query is described only now, since its table may have changed while it waited.
        if !self.extended {
            shape.describe(&mut self.wire.output);
        }
        let remainder = match outcome {
            Outcome::Done(tag) => return self.complete(tag),
            Outcome::Rows { rows, tag } => Remainder::Rows(rows.into_iter(), tag),
            Outcome::Batches(batches) => Remainder::Stream(RowStream::new(batches)),
            Outcome::CopyIn(load) => {
                let tag = Box::pin(self.copy_in(load, last)).await?;
                return self.complete(tag);
            }
            Outcome::CopyOut { options, columns, batches } => {
                self.lane.switch(Priority::Query).await;
                let rows = Box::pin(copy::send(&mut self.wire, &options, &columns, batches)).await?;
                return self.complete(format_args!("COPY {rows}"));
            }
            Outcome::Deallocate(Some(name)) => {
                self.statements.get(&name)?;
                self.statements.remove(&name);
                return self.complete("DEALLOCATE");
            }
            Outcome::Deallocate(None) => {
                self.statements.named.clear();
                return self.complete("DEALLOCATE ALL");
            }
        };
        self.send_rows(shape, remainder, row_limit).await
    }

    pub(super) async fn send_rows(
        &mut self,
        shape: &Shape,
        remainder: Remainder,
        limit: usize,
    ) -> Result<Option<Remainder>> {
        let columns = shape.prepared.columns().unwrap_or_default();
        match remainder {
            Remainder::Rows(mut rows, tag) => {
                for row in rows.by_ref().take(limit) {
                    data_row(row.values(), columns, &shape.formats, &mut self.wire.output);
                    if self.wire.output_is_full() {
                        self.wire.flush().await?;
                    }
                }
                if rows.len() > 0 { Ok(Some(Remainder::Rows(rows, tag))) } else { self.complete(tag) }
            }
            Remainder::Stream(mut stream) => {
                let mut writer = DataRows { columns: columns.into(), formats: shape.formats.clone() };
                let when_large = self.lane.switch(Priority::Query);
                let sent = Box::pin(stream.send(&mut self.wire, &mut writer, limit, when_large)).await?;
                if sent == limit {
                    Ok(Some(Remainder::Stream(stream)))
                } else {
                    self.complete(format_args!("{} {sent}", shape.prepared.verb()))
                }
            }
        }
    }

    async fn copy_in(&mut self, mut load: CopyIn, last: bool) -> Result<Tag> {
        self.lane.switch(Priority::Query).await;
        copy::receive(&mut self.wire, &mut load).await?;
        // A Sync that came before the data does not count.
        let last = if self.extended { self.next_is(tag::SYNC) } else { last };
        self.lane.switch(Priority::Latency).await;
        self.session.finish_copy(load, last).await
    }

    fn complete(&mut self, tag: impl Display) -> Result<Option<Remainder>> {
        self.send_notices();
        backend::command_complete(&mut self.wire.output, tag);
        Ok(None)
    }

    pub(super) fn send_notices(&mut self) {
        for notice in self.session.take_notices() {
            backend::notice(&mut self.wire.output, &notice);
        }
    }
}
