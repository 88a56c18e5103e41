//! Times durable keyed loads with no socket, on one AMP and on two: `cargo bench --bench load`.
//!
//! `ROWS`, `BATCH`, `SESSIONS` and `AMPS` change the sizes. With `CONFLICT=skip` or `replace`, half the
//! keys are loaded beforehand.

use std::{sync::Arc, time::Instant};

use ampdb_bynet::{self as bynet, Priority};
use ampdb_engine::{
    Conflict, Edit, Engine, Lock, Options, Placement, Session, Severity, Target, Transaction, Wait, catalog,
    new_table_id,
};
use ampdb_rows::{Column, ColumnBuilder, DataType, Result, Table, TableName, Value};
use arrow::array::RecordBatch;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KINDS: [&str; 8] = ["view", "click", "search", "cart", "purchase", "refund", "login", "logout"];

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

async fn create() -> Result<Arc<Table>> {
    let columns = [
        ("id", DataType::BigInt),
        ("account", DataType::Integer),
        ("ts", DataType::Timestamp(6)),
        ("amount", DataType::Decimal { precision: 12, scale: 2 }),
        ("kind", DataType::Varchar(12)),
    ];
    let columns =
        (1..).zip(columns).map(|(id, (name, data_type))| Column::new(id, name, data_type)).collect();
    let table = Table::new(new_table_id(), TableName::new("dbc", "events"), columns);
    let session = Session::open("dbc", "bench");
    let mut txn = Transaction::begin(&session);
    txn.edit(Edit::PutTable(Table { primary_index: vec![0], unique: true, ..table.clone() }));
    txn.commit().await.map(|()| catalog().table(&table.name).expect("it was made").clone())
}

fn batches(table: &Table, ids: &[i128], rows: usize) -> Vec<RecordBatch> {
    let (mut random, mut time) = (StdRng::seed_from_u64(2), 1_700_000_000_000_000);
    let batch = |ids: &[i128]| {
        let mut builders: Vec<_> =
            table.columns.iter().map(|column| ColumnBuilder::new(column.data_type, ids.len())).collect();
        for &id in ids {
            time += random.random_range(0..2000);
            let numbers = [id, random.random_range(0..100_000), time, random.random_range(0..1_000_000)];
            let kind = Value::Bytes(KINDS[random.random_range(0..KINDS.len())].as_bytes());
            let row = numbers.map(Value::Int).into_iter().chain([kind]);
            builders.iter_mut().zip(row).for_each(|(builder, value)| builder.push(value));
        }
        let arrays = builders.iter_mut().map(ColumnBuilder::finish).collect();
        RecordBatch::try_new(table.arrow_schema(), arrays).expect("the arrays are the table's")
    };
    ids.chunks(rows).map(batch).collect()
}

/// Commits each batch by itself.
async fn session(table: Arc<Table>, batches: Vec<RecordBatch>, conflict: Conflict) -> Result<()> {
    let session = Session::open("dbc", "bench");
    let mut txn = Transaction::begin(&session);
    for batch in batches {
        let load = txn.load(&table, conflict.clone());
        let mut writer = load.writer();
        writer.insert(batch).await?;
        writer.finish().await?;
        txn.stage(&load).await?;
        let lock = Lock { target: Target::Table(table.name.clone()), severity: Severity::Write };
        txn.lock(vec![lock], Wait::default()).await?;
        txn.admit(load).await?;
        txn.commit().await?;
    }
    Ok(())
}

async fn load(table: Arc<Table>, batches: Vec<RecordBatch>, conflict: Conflict) -> Result<()> {
    let sessions = setting("SESSIONS").unwrap_or(2);
    let start = |number: usize| {
        let own = batches.iter().skip(number).step_by(sessions).cloned().collect();
        let (table, conflict) = (table.clone(), conflict.clone());
        bynet::call(number % bynet::amps(), Priority::Query, move || session(table, own, conflict))
    };
    futures::future::join_all((0..sessions).map(start).collect::<Vec<_>>()).await.into_iter().collect()
}

fn rate(amps: usize, ids: &[i128]) -> Result<f64> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a scratch directory");
    let data = directory.path().to_owned();
    let engine =
        Engine::start(Options { data, amps: Some(amps), memory: None, gatekeeper: Placement::Dedicated })?;
    let table = engine.run_on(0, create)?;
    let timed = |ids: &[i128], conflict: Conflict| {
        let (table, batches) = (table.clone(), batches(&table, ids, setting("BATCH").unwrap_or(100_000)));
        let (_kept, started) = (batches.clone(), Instant::now());
        engine.run_on(0, move || load(table, batches, conflict))?;
        Ok(ids.len() as f64 / started.elapsed().as_secs_f64())
    };
    let conflict = match std::env::var("CONFLICT").as_deref() {
        Ok("skip") => Conflict::Skip,
        Ok("replace") => Conflict::Replace,
        _ => return timed(ids, Conflict::Error),
    };
    timed(&ids.iter().copied().step_by(2).collect::<Vec<_>>(), Conflict::Error)?;
    // For the merges that follow a load.
    std::thread::sleep(std::time::Duration::from_secs(2));
    timed(ids, conflict)
}

fn main() -> Result<()> {
    let mut ids: Vec<_> = (0..setting("ROWS").unwrap_or(20_000_000) as i128).collect();
    ids.shuffle(&mut StdRng::seed_from_u64(1));
    for amps in setting("AMPS").map_or(vec![1, 2], |amps| vec![amps]) {
        println!("{amps} AMPs: {:.2}M rows/s", rate(amps, &ids)? / 1e6);
    }
    Ok(())
}
