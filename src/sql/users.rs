//! Users, as entries of the catalog.

use ampdb_engine::{Edit, Session, Transaction, catalog};
use ampdb_rows::{Name, Result};

use crate::dictionary::DBC;

const KIND: &str = "user";

/// The user's SCRAM verifier.
pub fn verifier(user: &str) -> Option<String> {
    catalog().entry(KIND, Name::new(user).key()).map(Into::into)
}

/// Stores the verifier of `dbc`, before any connection is accepted.
pub async fn set_first_password(verifier: &str) -> Result<()> {
    let session = Session::open(Name::new(DBC), "start-up".into());
    let mut txn = Transaction::begin(&session);
    txn.edit(Edit::Put { kind: KIND.into(), key: DBC.into(), value: verifier.into() });
    txn.commit().await
}
