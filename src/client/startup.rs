//! Logging in.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};

use crate::{Address, Connection, Error, Message, Result, frontend};

impl Connection {
    pub fn open(address: &Address) -> Result<Connection> {
        let mut connection = Connection::new(address)?;
        frontend::startup_message(address.startup_parameters(), &mut connection.output)?;
        loop {
            match connection.receive()? {
                Message::AuthenticationSasl(_) => connection.prove(address.password()?)?,
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(address.user().as_bytes(), address.password()?, body.salt());
                    frontend::password_message(hash.as_bytes(), &mut connection.output)?;
                }
                Message::AuthenticationOk => {}
                Message::BackendKeyData(key) => connection.key = (key.process_id(), key.secret_key()),
                Message::ReadyForQuery(_) => return Ok(connection),
                _ => return Err(Error::Unexpected("wants a kind of login other than SCRAM or MD5")),
            }
        }
    }

    fn prove(&mut self, password: &[u8]) -> Result<()> {
        const BROKEN_OFF: Error = Error::Unexpected("broke off the SCRAM exchange");
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut self.output)?;
        let Message::AuthenticationSaslContinue(challenge) = self.receive()? else { return Err(BROKEN_OFF) };
        scram.update(challenge.data())?;
        frontend::sasl_response(scram.message(), &mut self.output)?;
        let Message::AuthenticationSaslFinal(proof) = self.receive()? else { return Err(BROKEN_OFF) };
        Ok(scram.finish(proof.data())?)
    }
}
