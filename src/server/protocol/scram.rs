//! The server's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), without channel binding.

use ampdb_rows::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::frontend::violation;

pub const MECHANISM: &str = "SCRAM-SHA-256";

type Key = [u8; 32];

fn hmac(key: &[u8], message: &[u8]) -> Key {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any size");
    mac.chain_update(message).finalize().into_bytes().into()
}

fn key(base64: &str) -> Option<Key> {
    BASE64.decode(base64).ok()?.try_into().ok()
}

/// What is stored in place of a password.
pub struct Verifier {
    iterations: u32,
    salt: String,
    stored_key: Key,
    server_key: Key,
}

impl Verifier {
    /// Reads PostgreSQL's form, `SCRAM-SHA-256$iterations:salt$stored key:server key`.
    pub fn parse(text: &str) -> Option<Verifier> {
        let [MECHANISM, iterations, salt, stored_key, server_key] =
            text.split(['$', ':']).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Verifier {
            iterations: iterations.parse().ok()?,
            salt: salt.to_owned(),
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }

    /// One that no password matches. Its salt is steady, so that a client cannot tell an unknown
    /// user from a wrong password.
    pub fn decoy(secret: &[u8], user: &str) -> Verifier {
        Verifier {
            iterations: 4096,
            salt: BASE64.encode(&hmac(secret, user.as_bytes())[..16]),
            stored_key: rand::random(),
            server_key: rand::random(),
        }
    }
}

/// An exchange that waits for the client's proof.
pub struct Exchange {
    verifier: Verifier,
    /// What the client's last message must start with.
    echo: String,
    transcript: String,
}

impl Exchange {
    /// Takes the client's first message and gives the server's.
    pub fn start(verifier: Verifier, client_first: &[u8], server_nonce: &str) -> Result<(Exchange, String)> {
        let malformed = || violation("the first SCRAM message is malformed, or asks for channel binding");
        let client_first = str::from_utf8(client_first).map_err(|_| malformed())?;
        let Some((header @ ("n,," | "y,,"), bare)) = client_first.split_at_checked(3) else {
            return Err(malformed());
        };
        // The user name here is ignored, as in PostgreSQL: the startup message has given it.
        let client_nonce =
            bare.strip_prefix("n=").and_then(|rest| rest.split(',').nth(1)?.strip_prefix("r="));
        let nonce = format!("r={}{server_nonce}", client_nonce.ok_or_else(malformed)?);
        let server_first = format!("{nonce},s={},i={}", verifier.salt, verifier.iterations);
        let echo = format!("c={},{nonce},", BASE64.encode(header));
        Ok((Exchange { verifier, echo, transcript: format!("{bare},{server_first}") }, server_first))
    }

    /// Takes the client's last message and gives the server's, or `None` for a wrong password.
    pub fn finish(self, client_final: &[u8]) -> Result<Option<String>> {
        let (signed, proof) = str::from_utf8(client_final)
            .ok()
            .filter(|message| message.starts_with(&self.echo))
            .and_then(|message| message.rsplit_once(",p="))
            .and_then(|(signed, proof)| Some((signed, key(proof)?)))
            .ok_or_else(|| violation("the last SCRAM message is malformed, or does not match the first"))?;
        let transcript = format!("{},{signed}", self.transcript);
        let signature = hmac(&self.verifier.stored_key, transcript.as_bytes());
        let client_key: Key = std::array::from_fn(|index| proof[index] ^ signature[index]);
        let matches: bool = Sha256::digest(client_key)[..].ct_eq(&self.verifier.stored_key).into();
        Ok(matches
            .then(|| format!("v={}", BASE64.encode(hmac(&self.verifier.server_key, transcript.as_bytes())))))
    }
}

#[cfg(test)]
mod tests {
    use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
    use postgres_protocol::password::scram_sha_256;

    use super::*;

    fn logs_in(verifier: Verifier, password: &str) -> bool {
        let mut client = ScramSha256::new(password.as_bytes(), ChannelBinding::unrequested());
        let (exchange, server_first) = Exchange::start(verifier, client.message(), "nonce").unwrap();
        client.update(server_first.as_bytes()).unwrap();
        let server_final = exchange.finish(client.message()).unwrap();
        server_final.inspect(|message| client.finish(message.as_bytes()).unwrap()).is_some()
    }

    #[test]
    fn only_the_right_password_logs_in() {
        let verifier = || Verifier::parse(&scram_sha_256("sésame".as_bytes())).unwrap();
        assert!(logs_in(verifier(), "sésame"));
        assert!(!logs_in(verifier(), "sesame"));
        assert!(!logs_in(Verifier::decoy(b"secret", "nobody"), ""));
    }

    #[test]
    fn a_proof_is_good_for_one_nonce() {
        let stored = scram_sha_256(b"password");
        let mut client = ScramSha256::new(b"password", ChannelBinding::unsupported());
        let start =
            |nonce| Exchange::start(Verifier::parse(&stored).unwrap(), client.message(), nonce).unwrap();
        let ((_, server_first), (second, _)) = (start("one"), start("two"));
        client.update(server_first.as_bytes()).unwrap();
        assert!(second.finish(client.message()).is_err());
    }
}
