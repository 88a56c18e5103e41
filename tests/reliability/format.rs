//! A stored data directory of each format version, which must always open.

use std::fs;
use std::path::{Path, PathBuf};

use ampdb_storage::FORMAT_VERSION;
use ampdb_storage::disk::SECTOR;

use super::{check, files, run_files, sql};
use crate::support::{Daemon, run, scratch};

const QUERIES: &str = "
    SELECT ROWID, t.* FROM shop.every_type t ORDER BY id;
    SELECT name FROM shop.every_type WHERE id = 2;
    SELECT count(*), sum(n), sum(price), min(noise), max(noise), count(DISTINCT note), max(kind) FROM shop.long WHERE price < 1e9;
    SELECT * FROM shop.long WHERE price >= 1e9 OR n % 300 = 1 ORDER BY n;
    SELECT * FROM shop.days ORDER BY 1;
    SELECT * FROM shop.heap ORDER BY 1;
    SELECT * FROM shop.many;
    SELECT * FROM shop.codes WHERE code = 'B';
    SELECT * FROM shop.recent ORDER BY 1;
    SHOW TABLE shop.every_type; SHOW TABLE shop.days; SHOW TABLE shop.codes;
    SELECT * FROM DBC.AllRightsV ORDER BY 1, 2, 3, 4;
    INSERT INTO shop.codes (code) VALUES ('new');
    SELECT count(DISTINCT id) FROM shop.codes";

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/reliability/format/{version}"))
}

/// Killed, so that the second script's changes are in the logs alone.
async fn made_afresh() -> Daemon {
    let mut daemon = Daemon::with_amps(2);
    run(&daemon.connect().await, include_str!("format/checkpointed.sql")).await;
    assert!(daemon.stop().success());
    daemon.restart();
    let client = daemon.connect().await;
    for statement in include_str!("format/logged.sql").split_inclusive(";\n") {
        run(&client, statement).await;
    }
    daemon.kill();
    daemon
}

fn copy(from: &Path, to: &Path) {
    for file in files(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
    }
}

#[tokio::test]
async fn every_stored_version_gives_the_answers_of_a_fresh_database() {
    let expected = sql(&made_afresh().await.data(), QUERIES).unwrap();
    for part in [",99999999999999999999999999999999999999,", ",NaN,", "name\nAda\n"] {
        assert!(expected.contains(part), "{part} is not in {expected}");
    }
    for version in 1..=FORMAT_VERSION {
        let data = scratch();
        copy(&fixture(version), data.path());
        assert!(!run_files(data.path()).is_empty());
        check(data.path()).unwrap();
        assert_eq!(sql(data.path(), QUERIES).unwrap(), expected);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for name in ["system", "amp-1/manifest"] {
        let (data, newer) = (scratch(), FORMAT_VERSION + 1);
        copy(&fixture(FORMAT_VERSION), data.path());
        let mut bytes = fs::read(data.path().join(name)).unwrap();
        bytes[8..12].copy_from_slice(&newer.to_le_bytes());
        fs::write(data.path().join(name), bytes).unwrap();
        for said in [sql(data.path(), "SELECT 1"), check(data.path())].map(Result::unwrap_err) {
            assert!(
                said.contains(&format!("{name} is in format version {newer}, and this ampdb reads only")),
                "{said}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "run once for each new format version"]
async fn store_the_fixture() {
    assert!(!fixture(FORMAT_VERSION).exists(), "a stored version never changes");
    copy(&made_afresh().await.data(), &fixture(FORMAT_VERSION));
    // Of the zeros that fill a log ahead of its use, one sector is enough.
    for log in files(&fixture(FORMAT_VERSION))
        .iter()
        .filter(|file| file.ends_with("log-0") || file.ends_with("log-1"))
    {
        let bytes = fs::read(log).unwrap();
        let used = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
        fs::write(log, &bytes[..(used + 64).next_multiple_of(SECTOR) + SECTOR]).unwrap();
    }
}
