//! Runs sqllogictest scripts over the socket.

use std::path::Path;

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::Daemon;

struct Connection<'a> {
    runtime: &'a Runtime,
    client: Client,
}

impl DB for Connection<'_> {
    type Error = std::io::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Self::Error> {
        let messages = self.runtime.block_on(self.client.simple_query(sql)).map_err(|error| {
            std::io::Error::other(
                error.as_db_error().map_or(error.to_string(), |error| error.message().into()),
            )
        })?;
        let (mut types, mut rows, mut count) = (None, Vec::new(), 0);
        for message in messages {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    types = Some(vec![DefaultColumnType::Any; columns.len()])
                }
                SimpleQueryMessage::Row(row) => {
                    let values = (0..row.len()).map(|column| row.get(column).unwrap_or("NULL"));
                    rows.push(
                        values.map(|value| if value.is_empty() { "(empty)" } else { value }.into()).collect(),
                    );
                }
                SimpleQueryMessage::CommandComplete(rows) => count = rows,
                _ => {}
            }
        }
        Ok(types.map_or(DBOutput::StatementComplete(count), |types| DBOutput::Rows { types, rows }))
    }
}

/// Runs the script at `path`, from the repository's root, on a new daemon with 1 AMP and on one with 3.
pub fn script(path: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    for amps in [1, 3] {
        let daemon = Daemon::with_amps(amps);
        let mut runner = Runner::new(|| {
            let connection = Connection { runtime: &runtime, client: runtime.block_on(daemon.connect()) };
            std::future::ready(Ok(connection))
        });
        runner.run_file(&path).unwrap_or_else(|error| panic!("with {amps} AMPs: {}", error.display(false)));
    }
}
