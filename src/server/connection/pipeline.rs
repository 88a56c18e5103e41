//! Single-row statements that a client sends without waiting are put off and run together, with one
//! message to each AMP. The replies to the messages between them are written at once, and each
//! statement's result is slotted in among them afterwards.

use std::rc::Rc;

use ampdb_rows::{Result, Row};
use ampdb_sql::{Outcome, Prepared};

use super::Connection;
use super::results::Shape;
use super::statement::Statement;

const MOST_STATEMENTS: usize = 1024;
const MOST_VALUE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Pipeline {
    statements: Vec<(Rc<Prepared>, Row)>,
    slots: Vec<Slot>,
    value_bytes: usize,
    /// The output from the first slot on, while the results are slotted in.
    replies: Vec<u8>,
}

struct Slot {
    /// Where in the output the result belongs.
    at: usize,
    shape: Shape,
    /// If the statement fails, a Parse after it must seem never to have come.
    unnamed_statement: Option<Rc<Statement>>,
}

impl Pipeline {
    /// Takes back the replies that follow statements which will never run.
    pub fn abandon(&self, output: &mut Vec<u8>) {
        if let Some(slot) = self.slots.first() {
            output.truncate(slot.at);
        }
    }
}

impl Connection {
    /// Until `run_deferred`, the output must not be sent.
    pub(super) async fn defer(&mut self, shape: Shape, values: Row) -> Result<()> {
        let pipeline = &mut self.pipeline;
        pipeline.value_bytes += values.as_bytes().len();
        pipeline.statements.push((shape.prepared.clone(), values));
        let unnamed_statement = self.statements.unnamed.clone();
        pipeline.slots.push(Slot { at: self.wire.output.len(), shape, unnamed_statement });
        if pipeline.slots.len() >= MOST_STATEMENTS || pipeline.value_bytes >= MOST_VALUE_BYTES {
            self.run_deferred(false).await?;
        }
        Ok(())
    }

    /// `last`: the implicit transaction ends with them. After an error, the replies that followed
    /// the failed statement are dropped, as the protocol skips those messages.
    pub(super) async fn run_deferred(&mut self, last: bool) -> Result<()> {
        let Some(first) = self.pipeline.slots.first().map(|slot| slot.at) else { return Ok(()) };
        let mut pipeline = std::mem::take(&mut self.pipeline);
        pipeline.replies.extend_from_slice(&self.wire.output[first..]);
        self.wire.output.truncate(first);
        let result = if pipeline.slots.len() == 1 {
            let (prepared, values) = pipeline.statements.pop().expect("each slot has its statement");
            let outcome = self.session.execute(&prepared, values, last).await;
            self.slot_in(&pipeline, [outcome]).await
        } else {
            let statements =
                std::mem::replace(&mut pipeline.statements, Vec::with_capacity(pipeline.slots.len()));
            let outcomes = self.session.execute_batch(statements, last).await;
            self.slot_in(&pipeline, outcomes).await
        };
        pipeline.slots.clear();
        pipeline.replies.clear();
        self.pipeline = Pipeline { value_bytes: 0, ..pipeline };
        result
    }

    async fn slot_in(
        &mut self,
        pipeline: &Pipeline,
        outcomes: impl IntoIterator<Item = Result<Outcome>>,
    ) -> Result<()> {
        let Pipeline { slots, replies, .. } = pipeline;
        let offset = |index: usize| slots.get(index).map_or(replies.len(), |slot| slot.at - slots[0].at);
        for (index, (slot, outcome)) in slots.iter().zip(outcomes).enumerate() {
            let sent = match outcome {
                Ok(outcome) => self.respond(&slot.shape, outcome, usize::MAX, false).await.map(drop),
                Err(error) => Err(error),
            };
            if sent.is_err() {
                self.statements.unnamed = slot.unnamed_statement.clone();
                return sent;
            }
            self.wire.output.extend_from_slice(&replies[offset(index)..offset(index + 1)]);
        }
        Ok(())
    }
}
