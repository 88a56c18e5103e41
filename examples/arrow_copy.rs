//! Arrow in and out of ampdb, with tokio-postgres.
//!
//! Usage: `cargo run --release --example arrow_copy -- postgres://dbc:PASSWORD@127.0.0.1:5425/dbc`

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};

#[cfg(not(test))]
#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("give the daemon's URL")?;
    println!("{:?}", round_trip(&url).await?);
    Ok(())
}

pub async fn round_trip(url: &str) -> Result<Vec<RecordBatch>> {
    let (client, connection) =
        tokio_postgres::connect(url, tokio_postgres::NoTls).await.context("cannot connect")?;
    tokio::spawn(connection);
    client
        .batch_execute(
            "CREATE TABLE readings (sensor INTEGER NOT NULL, celsius FLOAT) UNIQUE PRIMARY INDEX (sensor)",
        )
        .await?;

    let sensors: ArrayRef = Arc::new(Int32Array::from(vec![1, 2, 3]));
    let celsius: ArrayRef = Arc::new(Float64Array::from(vec![Some(20.5), None, Some(19.0)]));
    let readings = RecordBatch::try_from_iter([("sensor", sensors), ("celsius", celsius)])?;
    let mut writer = StreamWriter::try_new(Vec::new(), &readings.schema())?;
    writer.write(&readings)?;
    let mut copy = pin!(client.copy_in("COPY readings FROM STDIN (FORMAT arrow)").await?);
    copy.send(Bytes::from(writer.into_inner()?)).await?;
    copy.finish().await?;

    let copy =
        client.copy_out("COPY (SELECT * FROM readings ORDER BY sensor) TO STDOUT (FORMAT arrow)").await?;
    let stream = copy.map_ok(Vec::from).try_concat().await?;
    client.batch_execute("DROP TABLE readings").await?;
    Ok(StreamReader::try_new(&stream[..], None)?.collect::<Result<_, _>>()?)
}
