//! COPY as Arrow IPC streams.

use std::process::Stdio;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Decimal256Array, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray,
    StringViewArray, StructArray,
};
use arrow::datatypes::{Int8Type, Int32Type, i256};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::copy::{connect_with_table, refusal, with_table};
use crate::support::{Daemon, Raw, copy_in, copy_out, rows, run, value};

const COPY: &str = "COPY t FROM STDIN (FORMAT arrow)";

fn stream<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch.slice(0, 1)).unwrap();
    writer.write(&batch.slice(1, batch.num_rows() - 1)).unwrap();
    writer.into_inner().unwrap()
}

fn ids(ids: &[i64]) -> (&'static str, ArrayRef) {
    ("id", Arc::new(Int64Array::from(ids.to_vec())))
}

fn notes() -> (&'static str, ArrayRef) {
    ("note", Arc::new(StringArray::from(vec![Some("first"), None])))
}

fn dictionary() -> (&'static str, ArrayRef) {
    ("kind", Arc::new(DictionaryArray::<Int8Type>::from_iter(["x", "x"])))
}

#[tokio::test]
async fn arrow_types_are_converted_to_the_columns() {
    let (_daemon, client) = with_table().await;
    let views: ArrayRef = Arc::new(StringViewArray::from(vec!["longer than twelve", ""]));
    for data in [
        stream([ids(&[1, 2]), notes()]),
        stream([ids(&[3, 4]), dictionary()]),
        stream([ids(&[5, 6]), ("v", views)]),
    ] {
        assert_eq!(copy_in(&client, COPY, data).await.unwrap(), 2);
    }
    let expected = ["1|first", "2|NULL", "3|x", "4|x", "5|longer than twelve", "6|"];
    assert_eq!(rows(&client, "SELECT * FROM t ORDER BY id").await, expected);
    let data =
        copy_out(&client, "COPY (SELECT id FROM t ORDER BY id) TO STDOUT (FORMAT arrow)").await.unwrap();
    let batches: Vec<_> = StreamReader::try_new(&data[..], None).unwrap().map(Result::unwrap).collect();
    assert_eq!(batches[0].schema().field(0).name(), "id");
    let ids = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int32Type>().values().to_vec());
    assert_eq!(ids.collect::<Vec<_>>(), [1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn a_stream_may_be_cut_into_messages_anywhere() {
    let (daemon, client) = with_table().await;
    let notes: ArrayRef = Arc::new(StringArray::from_iter_values((0..50_000).map(|id| id.to_string())));
    let data = stream([("id", Arc::new(Int32Array::from_iter_values(0..50_000))), ("note", notes)]);
    for size in [7, 8191, 70_001, data.len()] {
        let mut raw = Raw::log_in(&daemon);
        raw.query(COPY);
        for piece in data.chunks(size) {
            raw.message(b'd', piece);
        }
        assert_eq!(raw.message(b'c', b"").replies(), "G, C COPY 50000, Z I");
        assert_eq!(value(&client, "SELECT COUNT(*) FROM t WHERE note = CAST(id AS TEXT)").await, "50000");
        run(&client, "DELETE FROM t").await;
    }
}

#[tokio::test]
async fn bad_batches_change_nothing() {
    let (_daemon, client) = with_table().await;
    let good = stream([ids(&[1, 2]), notes()]);
    let mut not_utf8 = good.clone();
    not_utf8[good.windows(5).position(|window| window == b"first").unwrap()] = 0xff;
    let nested: ArrayRef = Arc::new(StructArray::try_from(vec![notes()]).unwrap());
    let past_its_precision: ArrayRef =
        Arc::new(Decimal256Array::from(vec![i256::MAX; 2]).with_precision_and_scale(9, 0).unwrap());
    let cases = [
        (stream([ids(&[1, 1]), notes()]), "23505 2801: "),
        (stream([ids(&[1, 1 << 31]), notes()]), "22003 2616: "),
        (stream([("id", past_its_precision), notes()]), "22003 2616: "),
        (stream([ids(&[1, 2])]), "22P04 the Arrow stream has 1 columns, and the COPY takes 2"),
        (stream([notes(), ids(&[1, 2])]), "22P04 the Arrow stream has the COPY's columns in another order"),
        (stream([ids(&[1, 2]), ("note", nested)]), "42804 column note: nested"),
        (not_utf8, "22P04 an Arrow message is invalid"),
        ([&good[..], &good].concat(), "22P04 data follows"),
        (b"ARROW1\0\0".to_vec(), "22P04 the data is not an Arrow IPC stream"),
    ];
    for (data, expected) in cases {
        let found = refusal(&client, "arrow", data).await;
        assert!(found.starts_with(expected), "{found}");
    }
    for length in (0..good.len()).step_by(8) {
        let found = refusal(&client, "arrow", &good[..length]).await;
        assert!(found.starts_with("22P04 the COPY data ends before"), "{found}");
    }
}

#[tokio::test]
async fn mutated_streams_load_whole_or_not_at_all() {
    // Arrow's reader panics at some of these, which the daemon catches but logs.
    let daemon = Daemon::with_command(|command| command.stderr(Stdio::null()));
    let client = connect_with_table(&daemon).await;
    let samples = [stream([ids(&[1, 2]), notes()]), stream([ids(&[1, 2]), dictionary()])];
    let mut random = StdRng::seed_from_u64(3);
    for round in 0..400 {
        let mut data = samples[round % 2].clone();
        for _ in 0..3 {
            let at = random.random_range(0..data.len());
            data[at] = [0, 1, 0xff, random.random()][random.random_range(0..4)];
        }
        let loaded = copy_in(&client, COPY, data).await.unwrap_or_else(|error| {
            assert_ne!(error.code().expect("the daemon lives").code(), "XX000", "{error:?}");
            0
        });
        assert_eq!(client.execute("DELETE FROM t", &[]).await.unwrap(), loaded);
    }
}
