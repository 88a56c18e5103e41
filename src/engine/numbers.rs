//! Ranges of numbers for identity columns.

use ampdb_rows::{Code, Error, Result, Table};
use ampdb_storage::Edit;

use crate::amp::{amp, visit};

/// The kind of entry, on AMP 0 alone, that counts the numbers given out for a table.
pub(crate) const NUMBERS: &str = "numbers";

/// The first of `count` numbers that are never given again, whatever becomes of the caller's transaction.
pub async fn reserve_numbers(table: &Table, count: u64) -> Result<u64> {
    let key = table.id.0.to_string();
    let reserve = async move || {
        let amp = amp();
        let _turn = amp.numbers_turn.lock().await;
        let first: u64 = amp.store.entry(NUMBERS, &key).and_then(|given| given.parse().ok()).unwrap_or(0);
        let end = first
            .checked_add(count)
            .ok_or_else(|| Error::new(Code::IdentityExhausted, "no numbers are left"))?;
        let edits = vec![Edit::Put { kind: NUMBERS.into(), key, value: end.to_string() }];
        let space = amp.store.reserve(&edits, &[]).await?;
        let prepared = amp.store.prepare(None, edits, Vec::new(), space);
        amp.store.flushed().await;
        amp.store.publish(prepared);
        Ok(first)
    };
    visit(0, reserve).await
}
