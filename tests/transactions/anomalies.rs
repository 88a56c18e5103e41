//! The ten anomalies that the Hermitage suite names, each shown to be prevented.
//!
//! The table starts as (1, 10), (2, 20). A is the older transaction, so B loses any deadlock.

use super::script::play;

#[tokio::test]
async fn g0_writes_of_two_transactions_do_not_interleave() {
    play(
        "
        A: BEGIN; UPDATE t SET n = 11 WHERE id = 1
        B: BEGIN; UPDATE t SET n = 12 WHERE id = 1    => waits
        A: UPDATE t SET n = 21 WHERE id = 2; COMMIT
        B: ...
        B: UPDATE t SET n = 22 WHERE id = 2; COMMIT
        A: SELECT * FROM t                            => 1|12, 2|22
    ",
    )
    .await;
}

#[tokio::test]
async fn g1a_an_aborted_write_is_never_read() {
    play(
        "
        A: BEGIN; UPDATE t SET n = 99 WHERE id = 1
        B: LOCKING t FOR ACCESS SELECT * FROM t       => 1|10, 2|20
        B: SELECT * FROM t                            => waits
        A: ROLLBACK
        B: ...                                        => 1|10, 2|20
    ",
    )
    .await;
}

#[tokio::test]
async fn g1b_an_intermediate_write_is_never_read() {
    play(
        "
        A: BEGIN; UPDATE t SET n = 99 WHERE id = 1
        B: LOCKING ROW FOR ACCESS SELECT n FROM t WHERE id = 1    => 10
        B: SELECT n FROM t WHERE id = 1                           => waits
        A: UPDATE t SET n = 11 WHERE id = 1; COMMIT
        B: ...                                                    => 11
    ",
    )
    .await;
}

#[tokio::test]
async fn g1c_two_transactions_do_not_each_see_the_other() {
    play(
        "
        A: BEGIN; UPDATE t SET n = 11 WHERE id = 1
        B: BEGIN; UPDATE t SET n = 22 WHERE id = 2
        A: SELECT n FROM t WHERE id = 2               => waits
        B: SELECT n FROM t WHERE id = 1               => error 40P01
        A: ...                                        => 20
        A: COMMIT; SELECT * FROM t                    => 1|11, 2|20
    ",
    )
    .await;
}

#[tokio::test]
async fn otv_a_transaction_that_was_seen_does_not_vanish() {
    play(
        "
        A: BEGIN; UPDATE t SET n = 11 WHERE id = 1; UPDATE t SET n = 21 WHERE id = 2
        B: BEGIN; UPDATE t SET n = 12 WHERE id = 1    => waits
        A: COMMIT
        B: ...
        C: LOCKING t FOR ACCESS SELECT * FROM t       => 1|11, 2|21
        C: BEGIN; SELECT n FROM t WHERE id = 1        => waits
        B: UPDATE t SET n = 22 WHERE id = 2; COMMIT
        C: ...                                        => 12
        C: SELECT n FROM t WHERE id = 2               => 22
    ",
    )
    .await;
}

#[tokio::test]
async fn pmp_a_predicate_gains_no_rows() {
    play(
        "
        A: BEGIN; SELECT * FROM t WHERE n = 30        => nothing
        B: INSERT INTO t VALUES (3, 30)               => waits
        A: SELECT * FROM t WHERE n > 25               => nothing
        A: COMMIT
        B: ...
        -- A key that is absent stays absent too.
        A: BEGIN; SELECT * FROM t WHERE id = 4        => nothing
        B: INSERT INTO t VALUES (4, 40)               => waits
        A: COMMIT
        B: ...
        -- And a write's predicate is tested on the other writer's result.
        A: BEGIN; UPDATE t SET n = n + 10
        B: DELETE FROM t WHERE n = 20                 => waits
        A: COMMIT
        B: ...
        B: SELECT * FROM t                            => 2|30, 3|40, 4|50
    ",
    )
    .await;
}

#[tokio::test]
async fn p4_no_update_is_lost() {
    play(
        "
        A: BEGIN; SELECT n FROM t WHERE id = 1        => 10
        B: BEGIN; SELECT n FROM t WHERE id = 1        => 10
        A: UPDATE t SET n = 11 WHERE id = 1           => waits
        B: UPDATE t SET n = 15 WHERE id = 1           => error 40P01
        A: ...
        A: COMMIT; SELECT n FROM t WHERE id = 1       => 11
    ",
    )
    .await;
}

#[tokio::test]
async fn g_single_reads_are_not_skewed() {
    play(
        "
        A: BEGIN; SELECT n FROM t WHERE id = 1        => 10
        B: BEGIN; UPDATE t SET n = n + 5 WHERE id = 2
        B: UPDATE t SET n = n - 5 WHERE id = 1        => waits
        A: SELECT n FROM t WHERE id = 2               => 20
        B: ...                                        => error 40P01
    ",
    )
    .await;
}

#[tokio::test]
async fn g2_item_writes_are_not_skewed() {
    play(
        "
        A: BEGIN; SELECT n FROM t WHERE id = 1; SELECT n FROM t WHERE id = 2    => 10, 20
        B: BEGIN; SELECT n FROM t WHERE id = 1; SELECT n FROM t WHERE id = 2    => 10, 20
        A: UPDATE t SET n = 0 WHERE id = 1            => waits
        B: UPDATE t SET n = 0 WHERE id = 2            => error 40P01
        A: ...
        A: COMMIT; SELECT * FROM t                    => 1|0, 2|20
    ",
    )
    .await;
}

#[tokio::test]
async fn g2_inserts_do_not_each_break_the_others_predicate() {
    play(
        "
        A: BEGIN; SELECT * FROM t WHERE n > 25        => nothing
        B: BEGIN; SELECT * FROM t WHERE n > 25        => nothing
        A: INSERT INTO t VALUES (3, 30)               => waits
        B: INSERT INTO t VALUES (4, 40)               => error 40P01
        A: ...
        A: COMMIT; SELECT * FROM t WHERE n > 25       => 3|30
    ",
    )
    .await;
}
