use super::lines;
use crate::support::{Daemon, copy_in, run, value};

#[tokio::test]
async fn one_copy_may_be_larger_than_memory() {
    let daemon = Daemon::with_flags(&["--memory", "64M", "--amps", "16"]);
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (k INTEGER, body TEXT) UNIQUE PRIMARY INDEX (k)").await;
    let data = lines((0..100_000).map(|key| format!("{key}\t{key:x>1000}")));
    assert_eq!(copy_in(&client, "COPY t FROM STDIN", data).await.unwrap(), 100_000);
    assert_eq!(value(&client, "SELECT COUNT(*), SUM(LENGTH(body)) FROM t").await, "100000|100000000");
}
