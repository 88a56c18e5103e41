//! From a connection's first byte to an open session.

use std::ops::Range;

use ampdb_rows::{Code, Error, Name, Result};
use ampdb_sql::Session;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::clients::Seat;
use crate::net::{Header, Tls, Wire};
use crate::protocol::backend::{self, Authentication};
use crate::protocol::frontend::{Reader, Startup, tag, violation};
use crate::protocol::scram::{Exchange, MECHANISM, Verifier};
use crate::{DBC, limits};

/// How a connection came, which decides what it must prove.
#[derive(Clone)]
pub enum Access {
    /// From within the process, which has the data directory anyway.
    Local,
    Plain,
    Tls {
        tls: Tls,
        required: bool,
    },
}

/// `None` if the connection only brought a cancel request.
pub async fn log_in(wire: &mut Wire, access: &Access, seat: &Seat) -> Result<Option<Session>> {
    let Some(parameters) = start_up(wire, access, seat).await? else { return Ok(None) };
    let parameter =
        |name| parameters.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str());
    let user = parameter("user").ok_or_else(|| violation("the startup message names no user"))?;
    if !matches!(access, Access::Local) {
        check_password(wire, user).await?;
    }
    let mut session =
        Session::open(user, parameter("database").filter(|name| !name.is_empty()), seat.peer.clone())?;
    for (name, value) in &parameters {
        match name.as_str() {
            "user" | "database" => {}
            "options" => settings_in(value)?.iter().try_for_each(|(name, value)| session.set(name, value))?,
            _ => session.set(name, value)?,
        }
    }
    let secret = seat.take_session(session.id(), session.interrupt().clone())?;
    backend::authentication(&mut wire.output, Authentication::Ok, "");
    backend::key_data(&mut wire.output, session.id(), secret);
    Ok(Some(session))
}

/// Settles encryption and the protocol's version, and gives the startup message's parameters.
async fn start_up(wire: &mut Wire, access: &Access, seat: &Seat) -> Result<Option<Vec<(String, String)>>> {
    let mut encrypted = false;
    loop {
        let body = untagged_message(wire).await?;
        match (Startup::decode(&wire.input[body])?, access) {
            (Startup::Cancel { session, secret }, _) => {
                seat.clients.cancel(session, secret);
                return Ok(None);
            }
            (Startup::Ssl, Access::Tls { tls, .. }) if !encrypted => {
                // Anybody on the path could have put these bytes there.
                if !wire.input.unread().is_empty() {
                    return Err(violation("unencrypted data follows the request for TLS"));
                }
                wire.link.write(b"S").await?;
                wire.link.encrypt(tls).await?;
                encrypted = true;
            }
            (Startup::Ssl | Startup::Gss, _) => wire.link.write(b"N").await?,
            (Startup::Login { .. }, Access::Tls { required: true, .. }) if !encrypted => {
                let refusal = Error::new(Code::LoginRefused, "this address takes only connections with TLS");
                return Err(refusal.with_hint("Connect with sslmode=verify-full."));
            }
            (Startup::Login { minor_version, mut parameters }, _) => {
                let unknown = parameters.extract_if(.., |(name, _)| name.starts_with("_pq_."));
                let unknown: Vec<_> = unknown.map(|(name, _)| name).collect();
                if minor_version > 0 || !unknown.is_empty() {
                    backend::negotiate_version(&mut wire.output, &unknown);
                }
                return Ok(Some(
                    parameters.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
                ));
            }
        }
    }
}

async fn untagged_message(wire: &mut Wire) -> Result<Range<usize>> {
    loop {
        if let Some(&length) = wire.input.unread().first_chunk() {
            let body_bytes = u32::from_be_bytes(length).wrapping_sub(4) as usize;
            limits::check_message(Header { tag: 0, body_bytes }, limits::LOGIN_MESSAGE_BYTES)?;
            if let Some(body) = wire.input.take(4, body_bytes) {
                return Ok(body);
            }
        }
        wire.fill().await?;
    }
}

/// Sends a step of the exchange, and waits for the answer.
async fn challenge<'a>(wire: &'a mut Wire, step: Authentication, data: &str) -> Result<&'a [u8]> {
    backend::authentication(&mut wire.output, step, data);
    wire.flush().await?;
    loop {
        if let Some(header) = wire.input.header()? {
            limits::check_message(header, limits::LOGIN_MESSAGE_BYTES)?;
            if header.tag != tag::PASSWORD {
                return Err(violation("a password was expected"));
            }
            if let Some(body) = wire.input.body(header) {
                return Ok(&wire.input[body]);
            }
        }
        wire.fill().await?;
    }
}

async fn check_password(wire: &mut Wire, user: &str) -> Result<()> {
    let mut answer = Reader(challenge(wire, Authentication::Sasl, &format!("{MECHANISM}\0\0")).await?);
    let (MECHANISM, Some(client_first)) = (answer.string()?, answer.value()?) else {
        return Err(violation(format!("the only way to log in is {MECHANISM}")));
    };
    let verifier = ampdb_sql::verifier(user).as_deref().and_then(Verifier::parse).unwrap_or_else(|| {
        Verifier::decoy(ampdb_sql::verifier(DBC).unwrap_or_default().as_bytes(), Name::new(user).key())
    });
    let nonce = BASE64_STANDARD.encode(rand::random::<[u8; 18]>());
    let (exchange, server_first) = Exchange::start(verifier, client_first, &nonce)?;
    let client_final = challenge(wire, Authentication::SaslContinue, &server_first).await?;
    let refusal =
        || Error::new(Code::BadPassword, format!("password authentication failed for user {user:?}"));
    let server_final = exchange.finish(client_final)?.ok_or_else(refusal)?;
    backend::authentication(&mut wire.output, Authentication::SaslFinal, &server_final);
    Ok(())
}

/// The `options` parameter: `-c name=value` or `--name=value`, with a backslash before a space in one.
fn settings_in(options: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        let word = words.last_mut().expect("there is always one");
        match character {
            '\\' => word.extend(characters.next()),
            ' ' => words.push(String::new()),
            _ => word.push(character),
        }
    }
    let setting = |word: &String| {
        let assignment = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let refusal = || Error::new(Code::BadParameter, format!("the option {word:?} is not -c name=value"));
        let (name, value) = assignment.split_once('=').ok_or_else(refusal)?;
        Ok((name.replace('-', "_"), value.to_owned()))
    };
    words.iter().filter(|word| !matches!(word.as_str(), "" | "-c")).map(setting).collect()
}
