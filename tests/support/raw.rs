//! A client that sends the protocol's messages one by one, for what no driver would send.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};

use super::{Daemon, PASSWORD};

pub struct Raw {
    pub socket: TcpStream,
    /// The session and secret that a cancel request needs.
    pub key: Vec<u8>,
    unsent: Vec<u8>,
}

impl Raw {
    /// Connects and says nothing.
    pub fn open(daemon: &Daemon) -> Raw {
        let socket = TcpStream::connect(daemon.address()).expect("a connection");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Raw { socket, key: Vec::new(), unsent: Vec::new() }
    }

    pub fn log_in(daemon: &Daemon) -> Raw {
        let mut raw = Raw::open(daemon);
        raw.untagged(b"\0\x03\0\0user\0dbc\0\0").receive().expect("the mechanisms");
        let mut scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported());
        let length = (scram.message().len() as u32).to_be_bytes();
        raw.message(b'p', &[b"SCRAM-SHA-256\0", &length[..], scram.message()].concat());
        scram.update(&raw.receive().expect("a challenge").1[4..]).unwrap();
        raw.message(b'p', scram.message());
        loop {
            match raw.receive().expect("a login") {
                (b'K', key) => raw.key = key,
                (b'Z', _) => return raw,
                _ => {}
            }
        }
    }

    /// Like every message, these bytes leave at the next `send` or wait for a reply.
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Raw {
        self.unsent.extend(bytes);
        self
    }

    pub fn untagged(&mut self, body: &[u8]) -> &mut Raw {
        self.bytes(&(body.len() as u32 + 4).to_be_bytes()).bytes(body)
    }

    pub fn message(&mut self, tag: u8, body: &[u8]) -> &mut Raw {
        self.bytes(&[tag]).untagged(body)
    }

    pub fn query(&mut self, sql: &str) -> &mut Raw {
        self.message(b'Q', format!("{sql}\0").as_bytes())
    }

    pub fn parse(&mut self, name: &str, sql: &str) -> &mut Raw {
        self.message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes())
    }

    /// Values and results are text.
    pub fn bind(&mut self, portal: &str, statement: &str, values: &[&str]) -> &mut Raw {
        let mut body = format!("{portal}\0{statement}\0\0\0").into_bytes();
        body.extend((values.len() as u16).to_be_bytes());
        for value in values {
            body.extend((value.len() as u32).to_be_bytes());
            body.extend(value.as_bytes());
        }
        body.extend([0, 0]);
        self.message(b'B', &body)
    }

    pub fn execute(&mut self, portal: &str, row_limit: u32) -> &mut Raw {
        self.message(b'E', &[portal.as_bytes(), &[0], &row_limit.to_be_bytes()].concat())
    }

    /// Bind and Execute, with the unnamed portal.
    pub fn call(&mut self, statement: &str, values: &[&str]) -> &mut Raw {
        self.bind("", statement, values).execute("", 0)
    }

    pub fn sync(&mut self) -> &mut Raw {
        self.message(b'S', b"")
    }

    pub fn send(&mut self) {
        // If the daemon has closed the connection, the next read tells.
        let _ = self.socket.write_all(&std::mem::take(&mut self.unsent));
    }

    /// The next message's tag and body, or `None` once the connection is closed.
    pub fn receive(&mut self) -> Option<(u8, Vec<u8>)> {
        self.send();
        let mut header = [0; 5];
        if let Err(error) = self.socket.read_exact(&mut header) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the daemon does not answer");
            return None;
        }
        let [tag, length @ ..] = header;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        self.socket.read_exact(&mut body).ok().map(|()| (tag, body))
    }

    /// The replies up to ReadyForQuery or the connection's end, such as `2, D 1|a, C SELECT 1, E 23505, Z I`.
    pub fn replies(&mut self) -> String {
        self.replies_until(b'Z')
    }

    pub fn replies_until(&mut self, last: u8) -> String {
        let mut replies = Vec::new();
        while let Some((tag, body)) = self.receive() {
            replies.push(format!("{} {}", tag as char, gist(tag, &body)).trim_end().to_owned());
            if tag == last {
                return replies.join(", ");
            }
        }
        replies.push("closed".into());
        replies.join(", ")
    }
}

fn gist(tag: u8, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    match tag {
        b'C' | b'Z' | b'd' => text.trim_end_matches('\0').to_owned(),
        b'E' => text.split('\0').find_map(|field| field.strip_prefix('C')).expect("a SQLSTATE").to_owned(),
        b'D' => {
            let (mut rest, mut values) = (&body[2..], Vec::new());
            while let Some(length) = rest.split_off(..4) {
                let length = usize::try_from(i32::from_be_bytes(length.try_into().unwrap()));
                values.push(length.map_or("NULL".into(), |length| {
                    String::from_utf8_lossy(rest.split_off(..length).unwrap())
                }));
            }
            values.join("|")
        }
        _ => String::new(),
    }
}
