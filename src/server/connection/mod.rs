//! One connection: its life, and the loop that takes its messages.

mod extended;
mod lane;
mod login;
mod pipeline;
mod results;
mod statement;

use std::convert::Infallible;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::time::Instant;

use ampdb_bynet::{Priority, sleep, yield_if_needed};
use ampdb_rows::{Code, Error, Result, Row};
use ampdb_sql::{Session, Status};
use futures::future::{AbortRegistration, Abortable, Either, select};
pub use login::Access;

use self::extended::{Named, PORTAL, Portal, STATEMENT};
use self::lane::Lane;
use self::pipeline::Pipeline;
use self::results::Shape;
use self::statement::Statement;
use crate::clients::Seat;
use crate::limits;
use crate::net::{Socket, Wire, ends_connection};
use crate::protocol::frontend::{self, tag};
use crate::protocol::{Formats, backend};

/// Serves a connection on this AMP until it ends. `abort` can end it only before it has logged in.
pub fn start(socket: OwnedFd, access: Access, seat: Seat, abort: AbortRegistration) {
    Lane::spawn(|lane| async move {
        let mut wire = match Socket::new(socket) {
            Ok(socket) => Wire::new(socket),
            Err(error) => return tracing::warn!(peer = seat.peer, %error, "cannot serve a connection"),
        };
        let login = Abortable::new(Box::pin(login::log_in(&mut wire, &access, &seat)), abort);
        let refusal = |message| Err(Error::new(Code::LoginRefused, message));
        let session = match select(login, pin!(sleep(seat.clients.config.login_timeout))).await {
            Either::Left((Ok(session), _)) => session,
            Either::Left(_) => refusal("too many connections are logging in, or the daemon is stopping"),
            Either::Right(_) => refusal("the time to log in is over"),
        };
        match session {
            Ok(Some(session)) => Connection::new(wire, session, seat, lane).serve().await,
            Ok(None) => {}
            Err(error) => close(wire, &seat, &error),
        }
    });
}

fn close(mut wire: Wire, seat: &Seat, error: &Error) {
    if error.code() != Code::ConnectionLost {
        tracing::info!(peer = seat.peer, reason = ?error.to_string(), "closing a connection");
        backend::error(&mut wire.output, error, true);
        wire.link.close(&wire.output);
    }
}

/// The fields are dropped in this order, so the seat is given up only when nothing is held any more.
struct Connection {
    pipeline: Pipeline,
    portals: Named<Portal>,
    statements: Named<Rc<Statement>>,
    session: Session,
    wire: Wire,
    lane: Lane,
    scratch: Vec<u8>,
    /// Messages of the extended protocol have come since the last ReadyForQuery.
    extended: bool,
    /// One of those failed, so all up to the next Sync are ignored.
    skipping: bool,
    /// When the current request began.
    started: Option<Instant>,
    seat: Seat,
}

impl Connection {
    fn new(mut wire: Wire, session: Session, seat: Seat, lane: Lane) -> Connection {
        wire.link.obey(session.interrupt().clone());
        Connection {
            pipeline: Pipeline::default(),
            portals: Named::new(&PORTAL),
            statements: Named::new(&STATEMENT),
            session,
            wire,
            lane,
            scratch: Vec::new(),
            extended: false,
            skipping: false,
            started: None,
            seat,
        }
    }

    async fn serve(mut self) {
        tracing::debug!(peer = self.seat.peer, session = self.session.id(), "logged in");
        let Err(error) = self.take_messages().await;
        self.pipeline.abandon(&mut self.wire.output);
        close(self.wire, &self.seat, &error);
    }

    async fn take_messages(&mut self) -> Result<Infallible> {
        self.ready().await?;
        loop {
            let Some((tag, body)) = self.next_message()? else {
                self.wait().await?;
                continue;
            };
            if let Err(error) = self.take(tag, body).await {
                Box::pin(self.fail(error)).await?;
                self.skipping = true;
            }
            if matches!(tag, tag::SYNC | tag::QUERY | tag::FUNCTION_CALL) {
                self.ready().await?;
            }
        }
    }

    fn next_message(&mut self) -> Result<Option<(u8, Range<usize>)>> {
        let input = &mut self.wire.input;
        while let Some(header) = input.header()? {
            // What is left of a COPY that has failed is ignored too.
            let ignored = matches!(header.tag, tag::COPY_DATA | tag::COPY_DONE | tag::COPY_FAIL)
                || self.skipping && !matches!(header.tag, tag::SYNC | tag::TERMINATE);
            if !ignored {
                limits::check_message(header, limits::MESSAGE_BYTES)?;
                return Ok(input.body(header).map(|body| (header.tag, body)));
            }
            input.skip_header();
            input.skip(header.body_bytes);
        }
        Ok(None)
    }

    fn next_is(&self, tag: u8) -> bool {
        self.wire.input.unread().first() == Some(&tag)
    }

    async fn wait(&mut self) -> Result<()> {
        self.lane.switch(Priority::Latency).await;
        yield_if_needed().await;
        let between_requests = !self.extended && self.wire.input.unread().is_empty();
        self.seat.set_idle(between_requests && self.session.status() == Status::Idle)?;
        match self.wire.fill().await {
            // No statement is running, so there is nothing to cancel.
            Err(error) if !ends_connection(&error) => self.session.interrupt().clear(),
            filled => filled?,
        }
        self.seat.set_idle(false)
    }

    async fn take(&mut self, tag: u8, body: Range<usize>) -> Result<()> {
        // Statements stay put off only across messages whose effects can be taken back.
        let reversible = matches!(
            (tag, &self.wire.input[body.clone()]),
            (tag::PARSE | tag::BIND | tag::EXECUTE, [0, ..]) | (tag::DESCRIBE, _)
        );
        self.extended = true;
        self.started.get_or_insert_with(Instant::now);
        if !reversible || self.wire.output_is_full() {
            self.run_deferred(tag == tag::SYNC).await?;
            if self.wire.output_is_full() {
                self.wire.flush().await?;
            }
        }
        match tag {
            tag::QUERY => self.query(body).await,
            tag::PARSE => self.parse(body).await,
            tag::BIND => self.bind(body).await,
            tag::DESCRIBE => self.describe(body),
            tag::EXECUTE => self.execute(body).await,
            tag::CLOSE => self.close(body),
            tag::FLUSH => self.wire.flush().await,
            tag::SYNC => self.session.sync().await,
            tag::FUNCTION_CALL => {
                Err(Error::new(Code::Unsupported, "the FunctionCall message is not supported"))
            }
            tag::TERMINATE => Err(Error::new(Code::ConnectionLost, "the client said goodbye")),
            _ => {
                Err(Error::new(Code::BrokenStream, format!("there is no message of type {:?}", tag as char)))
            }
        }
    }

    /// The simple protocol: any number of statements, in one implicit transaction.
    async fn query(&mut self, body: Range<usize>) -> Result<()> {
        self.extended = false;
        self.statements.unnamed = None;
        self.portals.unnamed = None;
        let mut statements = self.session.parse(frontend::query(&self.wire.input[body])?)?.into_iter();
        if statements.len() == 0 {
            self.wire.output.extend_from_slice(backend::EMPTY_QUERY);
        }
        while let Some(parsed) = statements.next() {
            let shape = Shape { prepared: self.session.prepare_once(parsed)?, formats: Formats::Text };
            if !shape.prepared.params().is_empty() {
                return Err(Error::new(Code::Syntax, "parameters need the extended query protocol"));
            }
            if shape.prepared.is_batchable() {
                self.defer(shape, Row::new()).await?;
            } else {
                self.run(&shape, Row::new(), usize::MAX, statements.len() == 0).await?;
            }
            yield_if_needed().await;
        }
        self.run_deferred(true).await?;
        self.session.sync().await
    }

    /// Reports an error and fails the transaction, or gives the error back if it ends the connection.
    async fn fail(&mut self, error: Error) -> Result<()> {
        // Statements that were put off came first, and so does an error of theirs.
        let error = if ends_connection(&error) {
            error
        } else {
            self.run_deferred(false).await.err().unwrap_or(error)
        };
        if ends_connection(&error) {
            return Err(error);
        }
        if matches!(error.code(), Code::Internal | Code::Io | Code::Damaged | Code::DiskFull) {
            tracing::error!(session = self.session.id(), error = ?error.to_string(), "a statement failed");
        }
        self.portals.drop_used();
        self.session.fail();
        self.send_notices();
        backend::error(&mut self.wire.output, &error, false);
        // The client may be in the middle of a long COPY, with its Sync far off.
        self.wire.flush().await
    }

    async fn ready(&mut self) -> Result<()> {
        if let Err(error) = self.wire.link.check() {
            if ends_connection(&error) {
                return Err(error);
            }
            self.session.interrupt().clear();
        }
        (self.extended, self.skipping) = (false, false);
        self.send_notices();
        for (name, value) in self.session.take_changed_settings() {
            backend::parameter_status(&mut self.wire.output, &name, &value);
        }
        let status = self.session.status();
        if status == Status::Idle {
            self.portals.clear();
        }
        backend::ready_for_query(&mut self.wire.output, status);
        if let Some(time) = self.started.take().map(|started| started.elapsed()) {
            self.seat.latencies().requests.record(time);
            if self.session.take_committed() {
                self.seat.latencies().commits.record(time);
            }
        }
        self.wire.flush().await
    }
}
