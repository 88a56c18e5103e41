//! The extended protocol's messages: Parse, Bind, Describe, Execute and Close.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use ampdb_engine::{Reservation, memory};
use ampdb_rows::{Code, Error, Result, Row};
use ampdb_sql::{Prepared, Status};

use super::Connection;
use super::results::{Remainder, Shape};
use super::statement::Statement;
use crate::limits;
use crate::protocol::frontend::{Bind, Execute, Parse, Target, tag};
use crate::protocol::{Formats, backend};

/// Statements or portals. The unnamed one is the usual one, and is found without hashing.
pub struct Named<T> {
    pub unnamed: Option<T>,
    /// Each counts against `--memory` with the size of the message that made it.
    pub named: HashMap<String, (T, Reservation)>,
    kind: &'static Kind,
}

pub struct Kind {
    noun: &'static str,
    missing: Code,
    taken: Code,
    limit: usize,
}

pub const STATEMENT: Kind = Kind {
    noun: "prepared statement",
    missing: Code::NoSuchStatement,
    taken: Code::StatementExists,
    limit: limits::STATEMENTS,
};
pub const PORTAL: Kind =
    Kind { noun: "portal", missing: Code::NoSuchCursor, taken: Code::CursorExists, limit: limits::PORTALS };

impl<T> Named<T> {
    pub fn new(kind: &'static Kind) -> Named<T> {
        Named { unnamed: None, named: HashMap::new(), kind }
    }

    pub fn get(&mut self, name: &str) -> Result<&mut T> {
        let found = if name.is_empty() {
            self.unnamed.as_mut()
        } else {
            self.named.get_mut(name).map(|(item, _)| item)
        };
        found.ok_or_else(|| {
            Error::new(self.kind.missing, format!("{} {name:?} does not exist", self.kind.noun))
        })
    }

    fn insert(&mut self, name: &str, item: T, bytes: usize) -> Result<()> {
        let Kind { noun, taken, limit, .. } = *self.kind;
        if name.is_empty() {
            self.unnamed = Some(item);
        } else if self.named.contains_key(name) {
            return Err(Error::new(taken, format!("{noun} {name:?} already exists")));
        } else if self.named.len() >= limit {
            return Err(limits::exceeded(&format!("the number of {noun}s"), limit));
        } else {
            self.named.insert(name.to_owned(), (item, memory().reserve(bytes as u64)?));
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        drop(if name.is_empty() {
            self.unnamed.take()
        } else {
            self.named.remove(name).map(|(item, _)| item)
        });
    }

    pub fn clear(&mut self) {
        self.unnamed = None;
        self.named.clear();
    }
}

pub struct Portal {
    /// `None` for an empty statement.
    shape: Option<Shape>,
    state: State,
}

impl Named<Portal> {
    /// After an error. A portal that failed half way must not pass for one that reached its end.
    pub fn drop_used(&mut self) {
        self.unnamed = None;
        self.named.retain(|_, (portal, _)| !matches!(portal.state, State::Done));
    }
}

enum State {
    Bound(Row),
    Suspended(Box<Remainder>),
    Done,
}

impl Connection {
    pub(super) async fn parse(&mut self, body: Range<usize>) -> Result<()> {
        let parse = Parse::decode(&self.wire.input[body.clone()])?;
        let name = parse.name;
        if name.is_empty() {
            self.statements.unnamed = None;
        }
        self.statements.insert(name, Rc::new(Statement::new(&mut self.session, parse).await?), body.len())?;
        self.wire.output.extend_from_slice(backend::PARSE_COMPLETE);
        Ok(())
    }

    pub(super) async fn bind(&mut self, body: Range<usize>) -> Result<()> {
        let bind = Bind::decode(&self.wire.input[body.clone()])?;
        let statement = self.statements.get(bind.statement)?;
        let values = statement.bind(&mut self.session, &bind, &mut self.scratch).await?;
        let shape = |prepared: Rc<Prepared>| {
            let formats = prepared.columns().map(|columns| bind.result_formats.for_values(columns.len()));
            formats.unwrap_or(Ok(Formats::Text)).map(|formats| Shape { formats, prepared })
        };
        let shape = statement.prepared().map(shape).transpose()?;
        self.portals.insert(bind.portal, Portal { shape, state: State::Bound(values) }, body.len())?;
        self.wire.output.extend_from_slice(backend::BIND_COMPLETE);
        Ok(())
    }

    pub(super) fn describe(&mut self, body: Range<usize>) -> Result<()> {
        let out = &mut self.wire.output;
        let shape = match Target::decode(&self.wire.input[body])? {
            Target::Portal(name) => match self.portals.get(name) {
                Ok(portal) => portal.shape.clone(),
                Err(missing) => {
                    backend::row_description(
                        out,
                        self.session.cursor_columns(name).ok_or(missing)?,
                        &Formats::Text,
                    );
                    return Ok(());
                }
            },
            Target::Statement(name) => {
                let statement = self.statements.get(name)?;
                backend::parameter_description(out, &statement.parameter_oids());
                statement.prepared().map(|prepared| Shape { prepared, formats: Formats::Text })
            }
        };
        if !shape.is_some_and(|shape| shape.describe(out)) {
            out.extend_from_slice(backend::NO_DATA);
        }
        Ok(())
    }

    pub(super) fn close(&mut self, body: Range<usize>) -> Result<()> {
        match Target::decode(&self.wire.input[body])? {
            Target::Statement(name) => self.statements.remove(name),
            Target::Portal(name) => self.portals.remove(name),
        }
        self.wire.output.extend_from_slice(backend::CLOSE_COMPLETE);
        Ok(())
    }

    pub(super) async fn execute(&mut self, body: Range<usize>) -> Result<()> {
        let Execute { portal: name, row_limit } = Execute::decode(&self.wire.input[body])?;
        let portal = self.portals.get(&name)?;
        if matches!(portal.state, State::Suspended(_)) && self.session.status() == Status::Failed {
            return Err(Error::new(
                Code::FailedTransaction,
                "the transaction has failed, and needs a ROLLBACK",
            ));
        }
        let Some(shape) = portal.shape.clone() else {
            self.wire.output.extend_from_slice(backend::EMPTY_QUERY);
            return Ok(());
        };
        let has_rows = shape.prepared.columns().is_some();
        let remainder = match std::mem::replace(&mut portal.state, State::Done) {
            State::Bound(values)
                if shape.prepared.is_batchable() && (row_limit == usize::MAX || !has_rows) =>
            {
                return self.defer(shape, values).await;
            }
            State::Bound(values) => {
                let last = self.next_is(tag::SYNC);
                self.run(&shape, values, row_limit, last).await?
            }
            State::Suspended(remainder) => {
                self.run_deferred(false).await?;
                self.send_rows(&shape, *remainder, row_limit).await?
            }
            State::Done if has_rows => {
                backend::command_complete(&mut self.wire.output, "SELECT 0");
                None
            }
            State::Done => {
                return Err(Error::new(Code::PortalDone, format!("portal {name:?} has already run")));
            }
        };
        if let Some(remainder) = remainder {
            self.portals.get(&name)?.state = State::Suspended(Box::new(remainder));
            self.wire.output.extend_from_slice(backend::PORTAL_SUSPENDED);
        }
        Ok(())
    }
}
