//! The Rust example. `tests/clients` runs the Python ones.

#[path = "../../examples/arrow_copy.rs"]
mod arrow_copy;

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;

use crate::support::Daemon;

#[tokio::test]
async fn the_rust_example_gets_its_rows_back() {
    let daemon = Daemon::start();
    let batches = arrow_copy::round_trip(&daemon.url()).await.unwrap();
    let celsius = batches.iter().flat_map(|batch| batch.column(1).as_primitive::<Float64Type>());
    assert_eq!(celsius.collect::<Vec<_>>(), [Some(20.5), None, Some(19.0)]);
}
