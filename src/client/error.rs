//! What can go wrong between a client and a server.

use std::{fmt, io};

use postgres_protocol::message::backend::ErrorFields;
use tokio_postgres::fallible_iterator::FallibleIterator;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Server(Box<Notice>),
    #[error("the URL is not valid; write it as postgres://USER@HOST:PORT/DATABASE")]
    Url(#[source] tokio_postgres::Error),
    #[error("cannot connect to {address}")]
    Connect { address: String, source: io::Error },
    #[error("the server asks for a password; set AMPDB_PASSWORD or put it in the URL")]
    NoPassword,
    #[error("the server {0}")]
    Unexpected(&'static str),
    #[error("lost the connection to the server")]
    Lost(#[from] io::Error),
}

impl Error {
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Error::Server(notice) => Some(&notice.sqlstate),
            _ => None,
        }
    }
}

/// An error or a notice, as the server sent it.
#[derive(Debug, Default)]
pub struct Notice {
    pub sqlstate: String,
    pub message: String,
    /// Detail, context and hint, each with its label.
    pub notes: Vec<String>,
    /// The character of the statement that it is about, counted from 1.
    pub position: Option<usize>,
}

impl Notice {
    pub fn parse(mut fields: ErrorFields) -> Result<Notice> {
        let mut notice = Notice::default();
        while let Some(field) = fields.next()? {
            let value = String::from_utf8_lossy(field.value_bytes());
            match field.type_() {
                b'C' => notice.sqlstate = value.into_owned(),
                b'M' => notice.message = value.into_owned(),
                b'D' => notice.notes.push(format!("detail: {value}")),
                b'W' => notice.notes.push(format!("context: {value}")),
                b'H' => notice.notes.push(format!("hint: {value}")),
                b'P' => notice.position = value.parse().ok(),
                _ => {}
            }
        }
        Ok(notice)
    }
}

impl From<Notice> for Error {
    fn from(notice: Notice) -> Error {
        Error::Server(Box::new(notice))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}
