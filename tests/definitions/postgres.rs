//! `pg_catalog`, `information_schema`, and the SQL that clients read them with. `tests/clients` runs the
//! clients themselves.

use tokio_postgres::Client;

use super::{expect, refused};
use crate::support::{Daemon, rows, run};

async fn with_tables(daemon: &Daemon) -> Client {
    let db = daemon.connect().await;
    run(&db,
        "CREATE DATABASE shop; CREATE TABLE shop.Lines (bill INT, line SMALLINT, price DECIMAL(9,2) DEFAULT 1.5, \
           note VARCHAR(20) UNIQUE, PRIMARY KEY (line, bill), CHECK (price > 0)); \
         CREATE VIEW bills AS SELECT bill FROM shop.lines; COMMENT ON COLUMN shop.lines.note IS 'free text'",
    ).await;
    db
}

#[tokio::test]
async fn the_sessions_database_is_public_and_the_others_are_schemas() {
    let daemon = Daemon::start();
    let db = with_tables(&daemon).await;
    let tables = "SELECT table_schema, table_name, table_type FROM information_schema.tables \
        WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 2";
    expect(&db, tables, &["public|bills|VIEW", "shop|Lines|BASE TABLE"]).await;
    run(&db, "DATABASE shop; CREATE VOLATILE TABLE mine (a INT)").await;
    expect(&db, tables, &["dbc|bills|VIEW", "public|Lines|BASE TABLE", "pg_temp_1|mine|LOCAL TEMPORARY"])
        .await;
    expect(
        &db,
        "SELECT 'public.lines'::regclass, 'dbc.BILLS'::regclass, to_regclass('bills')",
        &["Lines|dbc.bills|NULL"],
    )
    .await;
    refused(&db, &[("SELECT 'absent'::regclass", "3807"), ("DROP VIEW pg_class", "dictionary")]).await;
}

#[tokio::test]
async fn columns_and_constraints_are_described() {
    let daemon = Daemon::start();
    let db = with_tables(&daemon).await;
    let attributes = "SELECT attname, format_type(atttypid, atttypmod), attnotnull, col_description(attrelid, attnum) \
        FROM pg_attribute WHERE attrelid = 'shop.lines'::regclass ORDER BY attnum";
    expect(
        &db,
        attributes,
        &[
            "bill|integer|t|NULL",
            "line|smallint|t|NULL",
            "price|numeric(9,2)|f|NULL",
            "note|character varying(20)|f|free text",
        ],
    )
    .await;
    let columns = "SELECT column_default, character_maximum_length, numeric_precision, numeric_scale \
        FROM information_schema.columns WHERE table_name = 'LINES' ORDER BY ordinal_position";
    expect(&db, columns, &["NULL|NULL|32|0", "NULL|NULL|16|0", "1.5|NULL|9|2", "NULL|20|NULL|NULL"]).await;
    let key = "SELECT column_name FROM information_schema.table_constraints \
        JOIN information_schema.key_column_usage USING (constraint_name) \
        WHERE constraint_type = 'PRIMARY KEY' ORDER BY ordinal_position";
    expect(&db, key, &["line", "bill"]).await;
    let constraints = "SELECT conname, conkey, pg_get_constraintdef(oid) FROM pg_constraint ORDER BY 1";
    expect(
        &db,
        constraints,
        &[
            "Lines_check1|{3}|CHECK (price > 0)",
            "Lines_note_key|{4}|UNIQUE (note)",
            "Lines_pkey|{2,1}|PRIMARY KEY (line, bill)",
        ],
    )
    .await;
    run(&db, "ALTER TABLE shop.lines DROP CONSTRAINT lines_check1, DROP CONSTRAINT lines_note_key").await;
    expect(&db, "SELECT indexname FROM pg_indexes", &["Lines_pkey"]).await;
}

#[tokio::test]
async fn every_view_can_be_read_and_shows_only_what_the_user_may_read() {
    let daemon = Daemon::start();
    let db = with_tables(&daemon).await;
    run(&db, "CREATE USER ann PASSWORD 'x'").await;
    let ann = daemon.connect_as("ann", "x").await.unwrap();
    let views = rows(&ann, "SELECT schemaname || '.' || viewname FROM pg_views").await;
    assert!(views.len() > 30);
    for view in views {
        let shown = rows(&ann, &format!("SELECT * FROM {view}")).await.concat();
        assert!(
            !["Lines", "bill", "shop", "SCRAM"].iter().any(|secret| shown.contains(secret)),
            "{view}: {shown}"
        );
    }
    refused(&ann, &[("SELECT pg_get_viewdef('bills')", "3807")]).await;
    run(&db, "GRANT READ ON bills TO ann").await;
    let rights = "SELECT relacl, has_table_privilege(oid, 'insert') FROM pg_class WHERE relname = 'bills'";
    expect(&ann, rights, &["{ann=r/dbc}|f"]).await;
}

#[tokio::test]
async fn a_kept_plan_reads_settings_and_sizes_afresh() {
    let daemon = Daemon::start();
    let db = with_tables(&daemon).await;
    let query = db.prepare("SELECT current_setting('mode'), pg_table_size('shop.lines') > 0").await.unwrap();
    for (change, mode, filled) in [
        ("SELECT 1", "standard", false),
        ("INSERT INTO shop.lines VALUES (1, 1, 1, 'a')", "standard", true),
        ("SET mode = teradata", "teradata", true),
    ] {
        run(&db, change).await;
        let row = db.query_one(&query, &[]).await.unwrap();
        assert_eq!((row.get(0), row.get(1)), (mode, filled));
    }
}

/// The expected values are PostgreSQL's.
#[tokio::test]
async fn arrays_behave_as_in_postgresql() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    for (sql, expected) in [
        (
            "SELECT ARRAY['a b', NULL, 'null', '\"'], ARRAY[1, 2] || 3",
            &[r#"{"a b",NULL,"null","\""}|{1,2,3}"#][..],
        ),
        ("SELECT ('{5,6}'::int[])[2], ('{5,6}'::int[])[3], ('5 6'::int2vector)[0]", &["6|NULL|5"]),
        (
            "SELECT 1 = ANY('{1,NULL}'), 2 = ANY('{1,NULL}'), 2 <> ALL('{1}'), NULL::int = ANY('{}')",
            &["t|NULL|t|f"],
        ),
        (
            "SELECT cardinality('{}'::int[]), array_length('{}'::int[], 1), array_upper(ARRAY[7, 8], 1)",
            &["0|NULL|2"],
        ),
        (
            "SELECT ARRAY(SELECT n FROM generate_series(1, 3) s(n) ORDER BY -n), ARRAY(SELECT 1 WHERE FALSE)",
            &["{3,2,1}|{}"],
        ),
        (
            "SELECT array_to_string(array_agg(n ORDER BY n DESC), '-') FROM generate_series(1, 3) s(n)",
            &["3-2-1"],
        ),
        ("SELECT ARRAY[10] > ARRAY[9, 1], ARRAY[-1.5::float] < '{-1}', ARRAY['a', 'b'] < '{ab}'", &["t|t|t"]),
        (
            "SELECT ARRAY[n / 2], COUNT(*) FROM generate_series(18, 20) s(n) GROUP BY 1 ORDER BY 1",
            &["{9}|2", "{10}|1"],
        ),
        ("SELECT DISTINCT ARRAY[n / 2] FROM generate_series(18, 20) s(n) ORDER BY 1", &["{9}", "{10}"]),
        ("SELECT unnest(ARRAY[7, 8]), unnest(ARRAY['a']) ORDER BY 1", &["7|a", "8|NULL"]),
        ("SELECT * FROM unnest(ARRAY['x', 'y']) WITH ORDINALITY u(v, n) ORDER BY n", &["x|1", "y|2"]),
        (
            "SELECT json_build_object('a', 1.5, 'b', '\"', 'c', NULL)",
            &[r#"{"a" : 1.5, "b" : "\"", "c" : null}"#],
        ),
    ] {
        expect(&db, sql, expected).await;
    }
    let row = db.query_one("SELECT ARRAY[1, NULL], ARRAY['a,b']", &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (vec![Some(1), None], vec!["a,b"]));
    refused(
        &db,
        &[
            ("SELECT '{a}'::int[]", "2620"),
            ("SELECT current_setting('absent')", "no setting"),
            ("SELECT set_config('lock_timeout', '1s', FALSE)", "use SET"),
            ("SELECT unnest(ARRAY(SELECT * FROM generate_series(1, 257)))", "at most 256 rows"),
        ],
    )
    .await;
}
