//! The server under test, and the tables that the run has made in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ampdb_client::{Address, Connection};
use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::daemon::Daemon;
use crate::workload::statement::Scope;
use crate::workload::table::{LiveTable, Table};
use crate::workload::tpch;
use crate::workload::values::{Keys, Values};

pub struct Target {
    pub address: Address,
    pub connection: Connection,
    pub version: String,
    pub is_ampdb: bool,
    pub scope: Scope,
    pub daemon: Option<Daemon>,
    /// Set by Ctrl-C.
    pub stop: Arc<AtomicBool>,
    /// Only a table whose CREATE succeeded is listed, and only these are ever dropped.
    created: Vec<String>,
}

impl Target {
    pub fn open(options: &Options, gatekeeper: Option<&str>, stop: &Arc<AtomicBool>) -> Result<Target> {
        let (daemon, address) = match &options.url {
            Some(url) => (None, Address::parse(url)?),
            None => Daemon::start(options, gatekeeper).map(|(daemon, address)| (Some(daemon), address))?,
        };
        let mut connection = Connection::open(&address)?;
        connection.cancel_on(Some(stop.clone()));
        let version = connection.value("SELECT version()")?.unwrap_or_default();
        // For the drivers' sake, ampdb gives its own name in brackets after PostgreSQL's.
        let own = version.split(['(', ')']).find(|part| part.starts_with("ampdb")).map(str::to_owned);
        let mut scope = Scope::default();
        scope.text.insert("batch_rows".into(), options.batch_rows.to_string());
        let (is_ampdb, version, stop) = (own.is_some(), own.unwrap_or(version), stop.clone());
        Ok(Target { address, connection, version, is_ampdb, scope, daemon, stop, created: Vec::new() })
    }

    fn create(&mut self, name: &str, definition: &str) -> Result<String> {
        let sql_name = format!("ampdb_bench_{:08x}_{}", rand::random::<u32>(), name.to_lowercase());
        self.connection
            .query(&format!("CREATE TABLE {sql_name} ({definition})"))
            .with_context(|| format!("cannot create table {name}"))?;
        self.created.push(sql_name.clone());
        self.scope.text.insert(name.to_owned(), sql_name.clone());
        Ok(sql_name)
    }

    /// An earlier workload's table of the same definition, or else a new and empty one.
    pub fn table(&mut self, table: &Table, fresh: bool, options: &Options) -> Result<(Arc<LiveTable>, bool)> {
        let mut table = table.clone();
        table.rows = options.rows.filter(|_| table.rows > 0).unwrap_or(table.rows);
        if options.keys == Some(Keys::Sequential) {
            table
                .columns
                .iter_mut()
                .filter(|c| c.values == Values::Key)
                .for_each(|c| c.values = Values::Serial);
        }
        if let Some(live) = self.scope.tables.get(&table.name)
            && live.table == table
            && !fresh
            && !live.has_gaps.load(Ordering::Relaxed)
        {
            return Ok((live.clone(), false));
        }
        let sql_name = self.create(&table.name, &table.definition())?;
        let live = Arc::new(LiveTable::new(table, sql_name, options.seed));
        self.scope.tables.insert(live.table.name.clone(), live.clone());
        Ok((live, true))
    }

    pub fn load_tpch(&mut self, scale: f64) -> Result<()> {
        for (name, definition) in tpch::TABLES {
            let sql_name = self.create(name, definition)?;
            self.scope.tables.remove(name);
            self.connection.copy_in(&format!("COPY {sql_name} FROM STDIN (FORMAT csv, HEADER true)"))?;
            tpch::generate(name, scale, &mut |chunk| {
                if self.stop.load(Ordering::Relaxed) {
                    self.connection.copy_fail()?;
                    anyhow::bail!("interrupted");
                }
                Ok(self.connection.copy_data(chunk)?)
            })?;
            self.connection.copy_done()?;
            self.analyze(&sql_name)?;
        }
        Ok(())
    }

    /// PostgreSQL plans badly without statistics, and would otherwise vacuum in the middle of a timing.
    pub fn analyze(&mut self, sql_name: &str) -> Result<()> {
        if !self.is_ampdb {
            self.connection.query(&format!("VACUUM ANALYZE {sql_name}"))?;
        }
        Ok(())
    }

    /// The daemon's counters of locks and of the gatekeeper, summed over its nodes.
    pub fn lock_counters(&mut self) -> Result<BTreeMap<String, u64>> {
        let mut counters = BTreeMap::new();
        if self.is_ampdb {
            for (name, value) in self.pairs("SELECT Name, Value FROM DBC.StatisticsV")? {
                if name.starts_with("gatekeeper_") || name.starts_with("lock_") {
                    *counters.entry(name).or_default() += value;
                }
            }
        }
        Ok(counters)
    }

    pub fn rows_per_amp(&mut self, name: &str) -> Result<Vec<u64>> {
        let sql_name = &self.scope.text[name];
        let sql =
            format!("SELECT Vproc, RowCount FROM DBC.TableSizeV WHERE TableName = '{sql_name}' ORDER BY 1");
        Ok(self.pairs(&sql)?.into_iter().map(|(_, rows)| rows).collect())
    }

    fn pairs(&mut self, sql: &str) -> Result<Vec<(String, u64)>> {
        let pair = |row: Vec<Option<String>>| {
            let row: Vec<String> = row.into_iter().flatten().collect();
            ensure!(row.len() == 2, "{sql} returned {row:?}");
            Ok((row[0].clone(), row[1].parse()?))
        };
        self.connection.query(sql)?.into_iter().map(pair).collect()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.daemon.is_none() {
            self.connection.cancel_on(None);
            for name in &self.created {
                if let Err(error) = self.connection.query(&format!("DROP TABLE {name}")) {
                    eprintln!("warning: table {name} is left behind: {error}");
                }
            }
        }
    }
}
