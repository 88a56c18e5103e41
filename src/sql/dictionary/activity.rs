//! The DBC views of what the daemon holds and does at this moment.

use std::collections::HashMap;

use ampdb_engine::{LockInfo, SessionInfo, locks, sessions, statistics, table_sizes};
use ampdb_rows::{DataType, Name, Result, Row};
use chrono::{DateTime, Utc};
use futures::FutureExt;

use super::{BIGINT, BOOLEAN, INTEGER, NAME, Rows, TEXT, Virtual, row};
use crate::query::Type;
use crate::schema::{self, TableRules};
use crate::scope::Scope;
use crate::users;

pub(super) const VIEWS: &[Virtual] = &[
    Virtual {
        name: "TableSizeV",
        columns: &[
            ("Vproc", INTEGER),
            ("DatabaseName", NAME),
            ("TableName", NAME),
            ("CurrentPerm", BIGINT),
            ("RowCount", BIGINT),
            ("RunCount", INTEGER),
        ],
        rows: Rows::Gathered(|scope| sizes(scope).boxed_local()),
    },
    Virtual {
        name: "LocksV",
        columns: &[
            ("SessionNo", INTEGER),
            ("Site", TEXT),
            ("Level", TEXT),
            ("DatabaseName", NAME),
            ("TableName", NAME),
            ("RowHash", Type::Sql(DataType::Byte(4))),
            ("Severity", TEXT),
            ("Waiting", BOOLEAN),
            ("BlockedBy", TEXT),
        ],
        rows: Rows::Gathered(|scope| lock_rows(scope).boxed_local()),
    },
    Virtual {
        name: "SessionInfoV",
        columns: &[
            ("SessionNo", INTEGER),
            ("UserName", NAME),
            ("LogonSource", TEXT),
            ("Vproc", INTEGER),
            ("LogonTime", Type::Sql(DataType::TimestampTz(6))),
            ("Statement", TEXT),
        ],
        rows: Rows::Gathered(|scope| session_rows(scope).boxed_local()),
    },
    Virtual {
        name: "StatisticsV",
        columns: &[("Node", TEXT), ("Name", NAME), ("Value", BIGINT)],
        rows: Rows::Gathered(|_| counters().boxed_local()),
    },
];

/// A table's bytes include those of its index subtables.
async fn sizes(scope: Scope) -> Result<Vec<Row>> {
    let sizes = table_sizes().await;
    let bytes: HashMap<_, _> = sizes.iter().map(|size| ((&size.table.name, size.amp), size.bytes)).collect();
    let mut rows = Vec::new();
    for size in sizes
        .iter()
        .filter(|size| !schema::is_hidden(&size.table.name.database) && scope.may_read(&size.table.name))
    {
        let (name, rules) = (&size.table.name, TableRules::of(&size.table)?);
        let indexes: u64 = rules.subtables().filter_map(|subtable| bytes.get(&(subtable, size.amp))).sum();
        rows.push(row![size.amp, name.database, name.table, size.bytes + indexes, size.rows, size.runs]);
    }
    Ok(rows)
}

async fn lock_rows(scope: Scope) -> Result<Vec<Row>> {
    let row = |lock: LockInfo| {
        let blockers: Vec<_> = lock.blockers.iter().map(u32::to_string).collect();
        let (hash, blockers) =
            (lock.row_hash.map(u32::to_be_bytes), (!lock.granted).then(|| blockers.join(",")));
        row![
            lock.session,
            lock.site,
            lock.level,
            lock.database,
            lock.table,
            hash,
            lock.mode,
            !lock.granted,
            blockers
        ]
    };
    let in_sight = |lock: &LockInfo| {
        let (database, table) =
            (lock.database.as_deref().map(Name::new), lock.table.as_deref().map(Name::new));
        let right = database
            .and_then(|database| users::right(&scope.catalog, &scope.user, &database, table.as_ref()));
        scope.is_dbc() || right.is_some()
    };
    Ok(locks().await.into_iter().filter(in_sight).map(row).collect())
}

async fn session_rows(scope: Scope) -> Result<Vec<Row>> {
    let row = |session: SessionInfo| {
        let started = DateTime::<Utc>::from(session.started).timestamp_micros();
        row![session.id, session.user, session.client, session.amp, started, session.statement.as_deref()]
    };
    let in_sight = |session: &SessionInfo| scope.is_dbc() || session.user == scope.user;
    Ok(sessions().await.into_iter().filter(in_sight).map(row).collect())
}

async fn counters() -> Result<Vec<Row>> {
    let nodes = statistics().await;
    Ok(nodes
        .iter()
        .flat_map(|node| node.counters.iter().map(|(name, value)| row![node.node, name, value]))
        .collect())
}
