use super::lines;
use crate::support::{Daemon, copy_in, run, value};

#[tokio::test]
async fn deleted_ranges_stay_deleted_through_rollback_splitting_and_restart() {
    let mut daemon = Daemon::with_amps(1);
    let client = daemon.connect().await;
    let definition = "CREATE TABLE t (k INTEGER, day INTEGER, body BIGINT) PRIMARY INDEX (k)
        PARTITION BY RANGE_N(day BETWEEN 0 AND 399 EACH 10, UNKNOWN)";
    run(&client, definition).await;
    let day = |key: i64| (key % 401 < 400).then_some(key % 401);
    let line = |key: i64| {
        let day = day(key).map_or(String::new(), |day| day.to_string());
        format!("{key},{day},{}", key.wrapping_mul(0x1E37_79B9_7F4A_7C15))
    };
    copy_in(&client, "COPY t FROM STDIN (FORMAT csv)", lines((0..700_000).map(line))).await.unwrap();
    run(&client, "BEGIN; DELETE FROM t WHERE day >= 0; ROLLBACK").await;
    let mut keys: Vec<_> = (0..700_000).collect();
    for (least, greatest) in [(20, 59), (55, 174), (399, 500)] {
        let before = keys.len();
        keys.retain(|&key| day(key).is_none_or(|day| !(least..=greatest).contains(&day)));
        let sql = format!("DELETE FROM t WHERE day BETWEEN {least} AND {greatest}");
        let client = daemon.connect().await;
        assert_eq!(client.execute(&sql, &[]).await.unwrap() as usize, before - keys.len());
        daemon.restart();
        let totals = value(&daemon.connect().await, "SELECT COUNT(*), SUM(k) FROM t").await;
        assert_eq!(totals, format!("{}|{}", keys.len(), keys.iter().sum::<i64>()));
    }
}
