//! The event loop that drives statements over many connections from one thread.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ampdb_client::{Address, Connection, Error, Message, Rows, fields, frontend, tag_count};
use anyhow::{Context, Result, anyhow};
use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::DataRowBody;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::event::{PollFlags, Timespec, poll};

use super::recorder::{Tally, Window};
use super::schedule::Schedule;
use crate::report::WRONG_ANSWER;
use crate::workload::statement::{Expected, RowSource, Template};

/// The longest sleep, so that Ctrl-C is noticed.
const MAX_SLEEP: Duration = Duration::from_millis(100);

pub struct Driver<'a> {
    clients: Vec<Client>,
    traffic: Traffic<'a>,
}

/// Makes requests and accounts for their answers.
struct Traffic<'a> {
    templates: &'a [Template],
    /// The prepared name of each template's statements.
    names: Vec<Vec<String>>,
    sources: Vec<RowSource>,
    tallies: Vec<Tally>,
    /// `None` when the operations take turns.
    weights: Option<WeightedIndex<u64>>,
    turn: usize,
    random: SmallRng,
    pipeline: usize,
    scratch: Vec<u8>,
}

/// A connection and the requests that it has in flight, which are under one Sync.
struct Client {
    connection: Connection,
    /// The first `in_flight` are live. The others are kept for their buffers.
    requests: Vec<Request>,
    in_flight: usize,
    answered: usize,
    /// Which statement of an operation that has several is in flight.
    step: usize,
    /// Rows of the current statement, kept only for an oracle.
    rows: Rows,
    row_count: u64,
    error: Option<Error>,
}

struct Request {
    template: usize,
    due: Instant,
    numbers: Vec<i64>,
    wrong: Option<String>,
}

impl<'a> Driver<'a> {
    pub fn connect(
        address: &Address,
        templates: &'a [Template],
        connections: u32,
        pipeline: u32,
        in_turn: bool,
        seed: u64,
    ) -> Result<Driver<'a>> {
        let name_all = |(index, template): (usize, &Template)| {
            (0..template.statements.len()).map(|step| format!("{index}.{step}")).collect()
        };
        let weights = templates.iter().map(|template| u64::from(template.weight));
        let traffic = Traffic {
            templates,
            names: templates.iter().enumerate().map(name_all).collect(),
            sources: templates.iter().map(|template| template.row.clone()).collect(),
            tallies: templates.iter().map(|template| Tally::new(&template.name)).collect(),
            weights: if in_turn { None } else { Some(WeightedIndex::new(weights)?) },
            turn: 0,
            random: SmallRng::seed_from_u64(seed),
            pipeline: pipeline as usize,
            scratch: Vec::new(),
        };
        let clients = (0..connections).map(|_| traffic.connect(address)).collect::<Result<_>>()?;
        Ok(Driver { clients, traffic })
    }

    pub fn run(mut self, window: &Window, mut schedule: Schedule) -> Result<Vec<Tally>> {
        // By default the kernel may wake a sleeper 50 µs late, which would count as the server's latency.
        rustix::thread::set_current_timer_slack(1000.try_into().ok())?;
        let mut events = vec![PollFlags::empty(); self.clients.len()];
        let mut now = Instant::now();
        loop {
            for (client, events) in self.clients.iter_mut().zip(&events) {
                if events.contains(PollFlags::OUT) {
                    client.connection.send_some()?;
                }
                if !events.difference(PollFlags::OUT).is_empty() {
                    client.connection.read_some()?;
                    now = Instant::now();
                    self.traffic.receive(client, window, now)?;
                }
                if client.in_flight == 0 {
                    self.traffic.start(client, window, &mut schedule, now)?;
                }
            }
            now = Instant::now();
            let idle = self.clients.iter().filter(|client| client.in_flight == 0).count();
            let next = schedule.next(window, now);
            if (next.is_none() && idle == self.clients.len()) || now >= window.deadline || window.stopped() {
                break;
            }
            let sleep = next.filter(|_| idle > 0).map_or(MAX_SLEEP, |due| (due - now).min(MAX_SLEEP));
            let mut interests: Vec<_> =
                self.clients.iter().map(|client| client.connection.interest()).collect();
            match poll(&mut interests, Some(&Timespec::try_from(sleep)?)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            events.iter_mut().zip(&interests).for_each(|(events, interest)| *events = interest.revents());
            now = Instant::now();
        }
        for (due, count) in schedule.take_backlog(window) {
            let template = self.traffic.choose();
            self.traffic.tallies[template].abandon(window, due, now, count);
        }
        for client in self.clients.iter().filter(|client| client.in_flight > 0) {
            client.connection.cancel()?;
            for request in client.requests[..client.in_flight].iter().filter(|_| !window.stopped()) {
                self.traffic.fail(request, "no answer", "the server had not answered when --timeout ran out");
            }
        }
        Ok(self.traffic.tallies)
    }
}

impl Traffic<'_> {
    fn connect(&self, address: &Address) -> Result<Client> {
        let mut connection = Connection::open(address)?;
        for (template, names) in self.templates.iter().zip(&self.names) {
            for (statement, name) in template.statements.iter().zip(names) {
                frontend::parse(name, &statement.sql, [], &mut connection.output)?;
            }
            frontend::sync(&mut connection.output);
            connection.finish(drop).with_context(|| format!("cannot prepare operation {}", template.name))?;
        }
        let (requests, rows) = (Vec::new(), Rows::new());
        Ok(Client {
            connection,
            requests,
            in_flight: 0,
            answered: 0,
            step: 0,
            rows,
            row_count: 0,
            error: None,
        })
    }

    fn choose(&mut self) -> usize {
        self.turn += 1;
        match &self.weights {
            Some(weights) => self.random.sample(weights),
            None => (self.turn - 1) % self.templates.len(),
        }
    }

    /// Sends as many due requests as the pipeline holds.
    fn start(
        &mut self,
        client: &mut Client,
        window: &Window,
        schedule: &mut Schedule,
        now: Instant,
    ) -> Result<()> {
        while client.in_flight < self.pipeline
            && let Some(due) = schedule.take(window, now)
        {
            let template = self.choose();
            if client.requests.len() == client.in_flight {
                client.requests.push(Request { template, due, numbers: Vec::new(), wrong: None });
            }
            let request = &mut client.requests[client.in_flight];
            (request.template, request.due, request.wrong) = (template, due, None);
            self.templates[template].draw(
                &mut self.sources[template],
                &mut self.random,
                &mut request.numbers,
            );
            client.in_flight += 1;
        }
        client.step = 0;
        if client.in_flight > 0 { self.send(client) } else { Ok(()) }
    }

    fn send(&mut self, client: &mut Client) -> Result<()> {
        let output = &mut client.connection.output;
        for request in &client.requests[..client.in_flight] {
            let template = &self.templates[request.template];
            let write = |variable: &usize, output: &mut BytesMut| {
                self.scratch.clear();
                template.variables[*variable].values.write(request.numbers[*variable], &mut self.scratch);
                output.extend_from_slice(&self.scratch);
                Ok(IsNull::No)
            };
            let (name, statement) =
                (&self.names[request.template][client.step], &template.statements[client.step]);
            frontend::bind("", name, [], &statement.parameters, write, [], output)
                .map_err(|_| anyhow!("operation {} has too many parameters", template.name))?;
            frontend::execute("", 0, output)?;
        }
        frontend::sync(output);
        (client.answered, client.row_count) = (0, 0);
        client.rows.clear();
        Ok(client.connection.send_some()?)
    }

    fn receive(&mut self, client: &mut Client, window: &Window, now: Instant) -> Result<()> {
        loop {
            match client.connection.buffered() {
                Ok(None) => return Ok(()),
                Ok(Some(Message::DataRow(row))) => self.check_row(client, &row),
                Ok(Some(Message::CommandComplete(done))) if client.error.is_none() => {
                    self.check_statement(client, done.tag()?);
                }
                Ok(Some(Message::ReadyForQuery(_))) => self.settle(client, window, now)?,
                Ok(Some(_)) => {}
                Err(error @ Error::Server(_)) => client.error = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn check_row(&mut self, client: &mut Client, row: &DataRowBody) {
        let request = &mut client.requests[client.answered];
        let template = &self.templates[request.template];
        let text = || fields(row).map(|field| field.map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
        client.row_count += 1;
        if template.oracle.is_some() {
            client.rows.push(text().collect());
        }
        let Some(returns) = &template.returns else { return };
        let mut values = fields(row);
        for (column, expected) in (1..).zip(returns) {
            self.scratch.clear();
            match expected {
                Expected::Text(text) => self.scratch.extend_from_slice(text.as_bytes()),
                Expected::Variable(index) => {
                    template.variables[*index].values.write(request.numbers[*index], &mut self.scratch);
                }
            }
            if values.next().flatten() != Some(&self.scratch) {
                let (right, row) = (String::from_utf8_lossy(&self.scratch), show(text()));
                request.wrong = Some(format!("column {column} should be {right} in {row}"));
            }
        }
    }

    fn check_statement(&self, client: &mut Client, tag: &str) {
        let request = &mut client.requests[client.answered];
        let template = &self.templates[request.template];
        if template.count.is_some_and(|right| tag_count(tag).is_some_and(|count| count != right))
            || (template.returns.is_some() && tag.starts_with("SELECT") && client.row_count != 1)
        {
            request.wrong = Some(format!("the wrong number of rows: {tag}"));
        }
        if template.oracle.as_ref().is_some_and(|oracle| !oracle(&request.numbers, &client.rows)) {
            let first = show(client.rows.drain(..).take(1).flatten());
            request.wrong = Some(format!("{} rows, of which the first is {first}", client.row_count));
        }
        client.rows.clear();
        client.row_count = 0;
        client.answered += 1;
    }

    /// The server is ready again: go on to the next statement, or account for the requests.
    fn settle(&mut self, client: &mut Client, window: &Window, now: Instant) -> Result<()> {
        client.connection.take_notices();
        client.step += 1;
        if client.error.is_none()
            && client.step < self.templates[client.requests[0].template].statements.len()
        {
            return self.send(client);
        }
        if client.error.is_some() && client.connection.in_transaction() {
            frontend::query("ROLLBACK", &mut client.connection.output)?;
            return Ok(client.connection.send_some()?);
        }
        // Requests under one Sync are one transaction, so an error undoes them all.
        let error = client.error.take().map(|error| (super::error_kind(&error), error.to_string()));
        for request in &client.requests[..client.in_flight] {
            match (&error, &request.wrong) {
                (_, Some(example)) => self.fail(request, WRONG_ANSWER, example),
                (Some((kind, example)), None) => self.fail(request, kind, example),
                (None, None) => self.tallies[request.template].succeed(window, request.due, now, 0),
            }
        }
        window.done.fetch_add(std::mem::take(&mut client.in_flight) as u64, Ordering::Relaxed);
        Ok(())
    }

    fn fail(&mut self, request: &Request, kind: &str, example: &str) {
        if let RowSource::New(table) = &self.sources[request.template] {
            table.has_gaps.store(true, Ordering::Relaxed);
        }
        self.tallies[request.template].fail(kind, example);
    }
}

pub fn show(row: impl IntoIterator<Item = Option<String>>) -> String {
    let values: Vec<String> = row.into_iter().map(|value| value.unwrap_or_else(|| "NULL".into())).collect();
    format!("({})", values.join(", "))
}
