//! The coordinator's side: sends each AMP its points, and sees to it that they cannot deadlock.

use std::{pin::pin, sync::Arc};

use ampdb_locks::{Object, Severity, Site};
use ampdb_rows::{Code, Error, RowHash};
use smallvec::SmallVec;

use super::{
    Action, Point, PointError, PointResult,
    execute::{Errand, Outcome, Routed, execute},
};
use crate::{
    Transaction, Wait,
    amp::visit,
    keys::{fingerprint, pick},
    locking::Watch,
};

/// A transaction that has locked this many row hashes locks whole tables from then on.
const MOST_ROW_LOCKS: usize = 200_000;

impl Transaction {
    /// Runs statements in order, taking their locks. With `commit`, it then commits, in the same trip
    /// if it can. After an error the transaction must be rolled back, or to a savepoint, unless the
    /// code is `Stale` or `TooManyRows`.
    pub async fn points(
        &mut self,
        points: Vec<Point>,
        wait: Wait,
        commit: bool,
    ) -> Result<Vec<PointResult>, PointError> {
        let failed = |error| PointError { done: Vec::new(), error };
        self.row_locks += points.len();
        if self.row_locks > MOST_ROW_LOCKS {
            let tables = points.iter().map(|point| (Object::table(&point.table.name), severity(point)));
            Box::pin(self.lock_objects(tables, wait)).await.map_err(failed)?;
        }
        let (points, first) = (self.route(points), self.holds_nothing());
        let mut amps: SmallVec<usize, 4> = points.iter().map(|point| point.amp).collect();
        amps.sort_unstable();
        amps.dedup();
        let alone = first && amps.len() == 1;
        let errand = Errand {
            txn: self.id,
            may_wait: !wait.nowait && (alone || !first),
            may_let_go: alone,
            commit: commit && alone,
        };
        let mut outcome = self.send(&points, &amps, errand, wait).await;
        let is_held_up = |error: &Error| {
            error.code() == Code::Deadlock || error.code() == Code::LockRefused && !wait.nowait
        };
        if first && outcome.as_ref().is_err_and(|failure| is_held_up(&failure.error)) {
            self.let_go();
            let locks = points.iter().filter_map(|routed| Some((routed.lock?, severity(&routed.point))));
            Box::pin(self.lock_in_order(locks, wait)).await.map_err(failed)?;
            let errand = Errand { txn: self.id, may_wait: true, may_let_go: false, commit: false };
            outcome = Box::pin(self.send(&points, &amps, errand, wait)).await;
        } else if errand.commit && outcome.is_ok() {
            self.amp
                .commits
                .update(|commits| commits + u64::from(severity(&points[0].point) >= Severity::Write));
            self.forget();
        }
        match outcome {
            Ok(results) if commit => self.commit().await.map(|()| results).map_err(failed),
            Err(PointError { error, .. }) if matches!(error.code(), Code::Stale | Code::TooManyRows) => {
                if first {
                    self.let_go();
                }
                // Other points may have run, so only a transaction that began with these can start over.
                let undone = first || points.len() == 1 || amps.len() == 1 && error.code() == Code::Stale;
                Err(failed(if undone { error } else { Error::new(Code::ConcurrentChange, error.message()) }))
            }
            outcome => outcome,
        }
    }

    fn route(&self, points: Vec<Point>) -> Arc<[Routed]> {
        let (buckets, mut dealt) = (&self.amp.system.buckets, None);
        let route = |point: Point| {
            let (table, index) = (&point.table, &point.table.primary_index);
            let fingerprint = match &point.action {
                // Any AMP will do. The hash is only for a lock, which other sessions should not share.
                _ if index.is_empty() => {
                    let first = self.amp.first_hashes[*dealt.get_or_insert_with(|| self.amp.deal())];
                    u64::from(first.0 | self.id.session & 0xFFFF) << 32
                }
                Action::Insert { row, .. } => fingerprint(table, index, pick(row, index)),
                Action::Select { key, .. } | Action::Change { key, .. } => {
                    fingerprint(table, index, key.values())
                }
            };
            let hash = RowHash::of_fingerprint(fingerprint);
            let lock =
                Some(Object::row(&table.name, hash)).filter(|&row| !self.held.covers(row, severity(&point)));
            Routed {
                amp: buckets.amp_of(hash),
                fingerprint,
                lock,
                own_definition: self.has_edited(table.id),
                point,
            }
        };
        points.into_iter().map(route).collect()
    }

    async fn send(
        &mut self,
        points: &Arc<[Routed]>,
        amps: &[usize],
        errand: Errand,
        wait: Wait,
    ) -> Result<Vec<PointResult>, PointError> {
        let sites: SmallVec<_, 4> = amps.iter().map(|&amp| (Site::Amp(amp), false)).collect();
        sites.iter().for_each(|&(site, _)| self.touch(site));
        let start = |amp: usize| {
            let points = points.clone();
            visit(amp, move || execute(points, errand))
        };
        let watch = Watch { txn: errand.txn, interrupt: &self.interrupt, wait, sites: &sites };
        let failure = |outcome: &Outcome| {
            outcome.failure.as_ref().filter(|_| !outcome.locked).map(|(_, error)| error.clone())
        };
        let mut outcomes = match amps {
            [amp] => watch.all([pin!(start(*amp))], failure).await,
            _ => watch.all(amps.iter().map(|&amp| Box::pin(start(amp))), failure).await,
        };
        amps.iter().zip(&outcomes).filter(|(_, outcome)| outcome.wrote).for_each(|(&amp, _)| self.wrote(amp));
        // An AMP that could not lock comes first: what the others found may not be what a serial run would.
        let failure = outcomes
            .iter_mut()
            .filter_map(|outcome| Some((outcome.locked, outcome.failure.take()?)))
            .min_by_key(|(locked, (place, _))| (*locked, *place));
        let count =
            failure.as_ref().map_or(points.len(), |(locked, (place, _))| if *locked { *place } else { 0 });
        let done = match &mut outcomes[..] {
            [only] => std::mem::take(&mut only.results),
            outcomes => {
                let mut results: Vec<_> =
                    outcomes.iter_mut().map(|outcome| outcome.results.drain(..)).collect();
                points[..count]
                    .iter()
                    .map_while(|point| results[amps.binary_search(&point.amp).ok()?].next())
                    .collect()
            }
        };
        match failure {
            None => Ok(done),
            Some((_, (_, error))) => Err(PointError { done, error }),
        }
    }
}

pub(super) fn severity(point: &Point) -> Severity {
    if let Action::Select { severity, .. } = point.action { severity } else { Severity::Write }
}
