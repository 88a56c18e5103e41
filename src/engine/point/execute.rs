//! The owning AMP's side: locks, then runs its share of the points.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use ampdb_bynet::{reply, yield_if_needed};
use ampdb_locks::{Mode, Object, Request, Site, Step, TxnId};
use ampdb_rows::{Code, Error, Result, Row, RowHash, Table};
use ampdb_storage::{Found, Lookup};
use smallvec::SmallVec;

use super::{Action, Point, PointResult, Rewrite, Verdict, Writer, route::severity};
use crate::{
    amp::{Amp, amp},
    keys::same_values,
    locking::{lock_site, refusal},
    transaction::to_the_end,
};

/// More rows than this under one key are for a scan, which streams them.
const MOST_ROWS: usize = 4096;

pub(super) struct Routed {
    pub point: Point,
    pub amp: usize,
    /// Of its primary index.
    pub fingerprint: u64,
    /// None if the transaction has locked the whole table.
    pub lock: Option<Object>,
    /// Whether its table is as this transaction made it, and so not in the AMP's catalog.
    pub own_definition: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Errand {
    pub txn: TxnId,
    pub may_wait: bool,
    /// Whether these are the transaction's only locks.
    pub may_let_go: bool,
    /// Whether to end the transaction here, if all goes well.
    pub commit: bool,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub results: Vec<PointResult>,
    /// The place among all points of the one that failed.
    pub failure: Option<(usize, Error)>,
    /// Whether it got its locks, and found the tables as they were planned for.
    pub locked: bool,
    pub wrote: bool,
}

pub(super) async fn execute(points: Arc<[Routed]>, errand: Errand) -> Outcome {
    let (amp, mut outcome) = (amp(), Outcome::default());
    let own = points.iter().enumerate().filter(|(_, routed)| routed.amp == amp.number);
    if let Err(error) = lock(&amp, own.clone().map(|(_, routed)| routed), errand).await {
        return Outcome { failure: Some((0, error)), ..outcome };
    }
    outcome.locked = true;
    let mut last = 0;
    for (place, routed) in own {
        match run(&amp, routed, errand.txn).await {
            Ok(result) => {
                outcome.wrote |= result.count > 0 && !matches!(routed.point.action, Action::Select { .. });
                outcome.results.push(result);
            }
            Err(error) => return Outcome { failure: Some((place, error)), ..outcome },
        }
        if outcome.results.len() % 256 == 0 {
            yield_if_needed().await;
        }
        last = place;
    }
    if outcome.wrote
        && let Err(error) = amp.reserve_log(errand.txn, &[]).await
    {
        outcome.results.pop();
        return Outcome { failure: Some((last, error)), ..outcome };
    }
    if errand.commit && outcome.wrote {
        to_the_end(async move { amp.commit_alone(errand.txn).await }).await;
    } else if errand.commit {
        amp.discard(errand.txn);
        lock_site().release(Site::Amp(amp.number), errand.txn);
    }
    outcome
}

/// Each point's lock, after the intentions above it unless the point before had the same.
fn requests<'a>(points: impl Iterator<Item = &'a Routed>) -> impl Iterator<Item = Request> {
    let mut last = None;
    let lineage = move |routed: &Routed| {
        let (row, severity) = (routed.lock?, severity(&routed.point));
        let (table, intention) = (row.parent()?, Mode::intention(severity));
        let known = if last.replace((table, intention)) == Some((table, intention)) { 2 } else { 0 };
        let all = [(table.parent()?, intention), (table, intention), (row, Mode::whole(severity))];
        Some(all.into_iter().skip(known))
    };
    points.filter_map(lineage).flatten()
}

async fn lock(amp: &Amp, own: impl Iterator<Item = &Routed> + Clone, errand: Errand) -> Result<()> {
    let (site, txn) = (Site::Amp(amp.number), errand.txn);
    if let Err(busy) = lock_site().try_on_amp(txn, requests(own.clone())) {
        if !errand.may_wait {
            return Err(refusal(busy));
        }
        if errand.may_let_go {
            lock_site().release(site, txn);
        }
        let mut ordered = BTreeMap::<Object, Mode>::new();
        for (object, mode) in requests(own.clone()) {
            ordered.entry(object).and_modify(|joined| *joined = joined.join(mode)).or_insert(mode);
        }
        let (reply, answer) = reply();
        lock_site().request(
            txn,
            Step { site, requests: ordered.into_iter().collect(), then_all_amps: false },
            false,
            vec![reply],
        );
        answer.await.map_err(|denied| denied.into_error())?;
    }
    let catalog = amp.catalog.borrow();
    match own.into_iter().find(|routed| !routed.own_definition && !catalog.is_current(&routed.point.table)) {
        Some(routed) => Err(Error::new(
            Code::Stale,
            format!("{} was changed by another session", routed.point.table.name),
        )),
        None => Ok(()),
    }
}

async fn run(amp: &Rc<Amp>, routed: &Routed, txn: TxnId) -> Result<PointResult> {
    let (table, hash) = (&routed.point.table, RowHash::of_fingerprint(routed.fingerprint));
    let changed = |count| PointResult { count, rows: Vec::new() };
    match &routed.point.action {
        Action::Select { key, columns, .. } => {
            let with_key: SmallVec<usize, 16> = columns.iter().chain(&table.primary_index).copied().collect();
            let wanted = |row: &Row| {
                same_values(table, &table.primary_index, row.values().skip(columns.len()), key.values())
            };
            let mut rows: Vec<_> = find(amp, txn, table, hash, Some(&with_key), &wanted)
                .await?
                .into_iter()
                .map(|found| found.row)
                .collect();
            rows.iter_mut().for_each(|row| row.truncate(columns.len()));
            Ok(PointResult { count: rows.len() as u64, rows })
        }
        Action::Insert { row, conflict } => {
            let writer = Writer::new(amp, txn, table);
            let stored = writer.insert(row.clone(), routed.fingerprint, conflict).await?;
            writer.finish().await.map(|()| changed(stored.into()))
        }
        Action::Change { key, rewrite } => {
            Box::pin(change(amp, txn, table, hash, key, rewrite)).await.map(changed)
        }
    }
}

async fn find(
    amp: &Amp,
    txn: TxnId,
    table: &Arc<Table>,
    hash: RowHash,
    columns: Option<&[usize]>,
    wanted: &dyn Fn(&Row) -> bool,
) -> Result<SmallVec<Found, 1>> {
    let lookup = Lookup { table, hash, columns, wanted, most: if table.unique { 1 } else { MOST_ROWS + 1 } };
    let found = amp.store.table(table.id).find(amp.existing_draft(txn, table.id).as_ref(), &lookup).await?;
    if found.len() > MOST_ROWS {
        return Err(Error::new(
            Code::TooManyRows,
            format!("over {MOST_ROWS} rows of {} have one key", table.name),
        ));
    }
    Ok(found)
}

async fn change(
    amp: &Rc<Amp>,
    txn: TxnId,
    table: &Arc<Table>,
    hash: RowHash,
    key: &Row,
    rewrite: &Rewrite,
) -> Result<u64> {
    let index = &table.primary_index;
    let wanted = |row: &Row| same_values(table, index, crate::keys::pick(row, index), key.values());
    let found = find(amp, txn, table, hash, None, &wanted).await?;
    let (writer, mut replacements, mut count) = (Writer::new(amp, txn, table), SmallVec::<_, 1>::new(), 0);
    for old in found {
        match rewrite(&old.row)? {
            Verdict::Keep => continue,
            Verdict::Delete => {}
            Verdict::Replace(row) => replacements.push((old.id, old.row, row)),
        }
        writer.draft.delete(old.id, old.place);
        count += 1;
    }
    for (id, old, new) in replacements {
        writer.update(id, &old, new).await?;
    }
    writer.finish().await.map(|()| count)
}
