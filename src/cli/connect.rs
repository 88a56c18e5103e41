//! How `sql`, `load` and `export` reach a database. With `--data` they talk to a server inside this
//! process, over a socket pair, so both ways run the same code.

use std::path::PathBuf;
use std::sync::Arc;

use ampdb_client::{Address, Connection};
use ampdb_engine::{Engine, Options, Placement};
use ampdb_server::{Config, Server};
use anyhow::{Context, Result, bail};

const DEFAULT_URL: &str = "postgres://dbc@127.0.0.1:5425/dbc";

#[derive(clap::Args)]
pub struct Database {
    /// A running daemon [default: $AMPDB_URL, or postgres://dbc@127.0.0.1:5425/dbc].
    #[arg(long)]
    url: Option<String>,
    /// A data directory to open in this process, with no daemon. It is made if it is missing.
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    pub data: Option<PathBuf>,
}

impl Database {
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
        Arc::into_inner(server)
            .expect("the connection is closed")
            .stop()
            .context("cannot stop the engine")?;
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
