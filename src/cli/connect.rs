//! How `sql`, `load`, `export` and `backup` reach a database. With `--data` they talk to a server inside
//! this process, over a socket pair, so both ways run the same code.

use std::path::PathBuf;
use std::sync::Arc;

use ampdb_client::{Address, Connection};
use ampdb_engine::{Engine, Options, Placement};
use ampdb_server::{Config, Server};
use anyhow::{Result, bail};

const DEFAULT_URL: &str = "postgres://dbc@127.0.0.1:5425/dbc";

#[derive(clap::Args)]
pub struct Database {
    /// A running daemon [default: $AMPDB_URL, or postgres://dbc@127.0.0.1:5425/dbc].
    #[arg(long)]
    url: Option<String>,
    /// A data directory to open in this process, with no daemon. `sql` and `load` make it if it is missing.
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    data: Option<PathBuf>,
}

impl Database {
    /// For commands that only read, where `with` would make a new database.
    pub fn expect_existing(&self) -> Result<()> {
        Ok(self.data.as_deref().map_or(Ok(()), ampdb_engine::expect_database)?)
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let Some(data) = self.data.clone() else {
            let url = self.url.clone().or(std::env::var("AMPDB_URL").ok());
            return work(&mut Connection::open(&Address::parse(url.as_deref().unwrap_or(DEFAULT_URL))?)?);
        };
        let options = Options { data, amps: None, memory: None, gatekeeper: Placement::Dedicated };
        let server = Arc::new(Server::start(Engine::start(options)?, Config::default())?);
        let shared = server.clone();
        let opened = Connection::open(&Address::local(move || shared.connect_local()));
        let result = opened.map_err(Into::into).and_then(|mut connection| work(&mut connection));
        // The log has every commit, so a failed checkpoint must not pass for the work's own outcome.
        if let Err(error) = Arc::into_inner(server).expect("the connection is closed").stop() {
            eprintln!("warning: cannot checkpoint, so the next start will replay the log: {error}");
        }
        result
    }
}

/// A table's name as typed on a command line: `t`, `db.t` or `"my db"."t.1"`.
#[derive(Clone)]
pub struct TableArg {
    pub database: Option<String>,
    pub table: String,
}

impl TableArg {
    pub fn parse(text: &str) -> Result<TableArg> {
        let (mut parts, mut quoted, mut letters) = (vec![String::new()], false, text.chars().peekable());
        while let Some(letter) = letters.next() {
            match letter {
                '"' if !(quoted && letters.next_if_eq(&'"').is_some()) => quoted = !quoted,
                '.' if !quoted => parts.push(String::new()),
                _ if letter.is_whitespace() && !quoted => bail!("a name with a space needs double quotes"),
                _ => parts.last_mut().expect("there is one").push(letter),
            }
        }
        if quoted || parts.len() > 2 || parts.iter().any(String::is_empty) {
            bail!("a table's name is TABLE or DATABASE.TABLE");
        }
        Ok(TableArg { table: parts.pop().expect("there is one"), database: parts.pop() })
    }

    pub fn sql(&self) -> String {
        self.parts().map(|part| identifier(part)).collect::<Vec<_>>().join(".")
    }

    fn parts(&self) -> impl Iterator<Item = &String> {
        self.database.iter().chain([&self.table])
    }
}

impl std::fmt::Display for TableArg {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.parts().map(String::as_str).collect::<Vec<_>>().join("."))
    }
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
