//! Users, as entries of the catalog.

use ampdb_engine::{Edit, Session, Transaction, catalog};
use ampdb_rows::{Name, Result};
use postgres_protocol::password::scram_sha_256;

use crate::dictionary::DBC;

const KIND: &str = "user";

/// The user's SCRAM verifier.
pub fn verifier(user: &str) -> Option<String> {
    catalog().entry(KIND, Name::new(user).key()).map(Into::into)
}

/// Stores a verifier of `dbc`'s password, before any connection is accepted.
pub async fn set_first_password(password: &str) -> Result<()> {
    let session = Session::open(DBC, "start-up");
    let mut txn = Transaction::begin(&session);
    txn.edit(Edit::Put { kind: KIND.into(), key: DBC.into(), value: scram_sha_256(password.as_bytes()) });
    txn.commit().await
}
