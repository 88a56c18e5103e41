//! `ampdb check`, `backup`, `restore` and `reconfig`.

use std::fs;
use std::path::Path;

use super::{check, command, files, lines, run_files, sql};
use crate::support::{Daemon, PASSWORD, ampdb, copy_in, error, rows, run, scratch, value};

/// A table in run files, and one whose rows are in the log and take identity numbers.
async fn filled() -> Daemon {
    let daemon = Daemon::with_amps(2);
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE big (id BIGINT, pad TEXT) UNIQUE PRIMARY INDEX (id)").await;
    copy_in(&client, "COPY big FROM STDIN", lines("", 0..40_000)).await.unwrap();
    run(&client, "DELETE FROM big WHERE id % 10 = 0").await;
    run(&client, "CREATE TABLE small (id INTEGER GENERATED ALWAYS AS IDENTITY, n INTEGER) PRIMARY INDEX (n)")
        .await;
    run(&client, "INSERT INTO small (n) VALUES (1), (1), (2), (3)").await;
    daemon
}

fn contents(directory: &Path) -> Vec<Vec<u8>> {
    files(directory).iter().map(|file| fs::read(file).unwrap()).collect()
}

fn flip(file: &Path, place: impl Fn(usize) -> usize) {
    let mut bytes = fs::read(file).unwrap();
    let place = place(bytes.len());
    bytes[place] ^= 4;
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn check_changes_nothing_and_names_every_damaged_file() {
    let mut daemon = filled().await;
    let data = daemon.data();
    assert!(check(&data).unwrap_err().contains("another ampdb is already using"));
    daemon.kill();
    let before = contents(&data);
    assert!(check(&data).unwrap().contains("is sound: 2 tables, 36004 rows, 2 run files"));
    assert!(contents(&data) == before);

    let runs = run_files(&data);
    runs.iter().for_each(|run| flip(run, |length| length / 2));
    let names: Vec<_> =
        runs.iter().map(|run| run.strip_prefix(&data).unwrap().display().to_string()).collect();
    let said = check(&data).unwrap_err();
    assert!(
        names.iter().all(|name| said.contains(&format!("{name} is damaged: a checksum in page "))),
        "{said}"
    );
    assert!(said.contains("has 2 faults"), "{said}");

    daemon.restart();
    let client = daemon.connect().await;
    let refusal = error(&client, "SELECT max(pad) FROM big").await;
    assert!(refusal.code().code() == "XX001" && names.iter().any(|name| refusal.message().contains(name)));
    assert_eq!(value(&client, "SELECT sum(n) FROM small").await, "7");
}

#[test]
fn no_command_makes_a_database_where_there_is_none() {
    let directory = scratch();
    let (absent, other) = (directory.path().join("absent"), directory.path().join("other"));
    for said in [
        check(&absent),
        command(&[&"reconfig", &"--data", &absent, &"--amps", &"2"]),
        command(&[&"backup", &"--data", &absent, &other]),
        command(&[&"restore", &"--data", &other, &absent]),
    ] {
        assert!(said.as_ref().is_err_and(|said| said.contains("absent holds no database")), "{said:?}");
    }
    assert!(!absent.exists() && !other.exists());
}

#[tokio::test]
async fn a_backup_among_writes_restores_to_one_moment() {
    let (daemon, directory) = (filled().await, scratch());
    let (backup, restored) = (directory.path().join("new/backup"), directory.path().join("restored"));
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE log (n INTEGER) UNIQUE PRIMARY INDEX (n); INSERT INTO log VALUES (1)").await;
    let mut copying = ampdb().args(["backup", "--url", &daemon.url()]).arg(&backup).spawn().unwrap();
    let mut count = 1;
    while copying.try_wait().unwrap().is_none() {
        count += 1;
        run(&client, &format!("INSERT INTO log VALUES ({count})")).await;
    }
    assert!(copying.wait().unwrap().success());
    let before = contents(&backup);
    assert!(command(&[&"restore", &"--data", &restored, &backup]).unwrap().contains(": 3 tables, 360"));
    assert!(contents(&backup) == before);
    // Each insert followed the last, whatever their AMPs, so there is no gap.
    let query = "SELECT max(n) - count(*) AS gaps FROM log; SELECT count(*) AS n, sum(id) AS total FROM big";
    assert_eq!(sql(&restored, query).unwrap(), "gaps\n0\nn,total\n36000,720000000\n");
    let again =
        sql(&restored, "INSERT INTO small (n) VALUES (4); SELECT count(DISTINCT id) AS ids FROM small");
    assert!(again.unwrap().contains("ids\n5\n"));
}

#[tokio::test]
async fn backup_and_restore_refuse_what_would_lose_or_leak_data() {
    let (daemon, directory) = (filled().await, scratch());
    let (backup, restored) = (directory.path().join("backup"), directory.path().join("restored"));
    run(&daemon.connect().await, &format!("CREATE USER guest PASSWORD '{PASSWORD}'")).await;
    let as_guest = daemon.url().replacen("dbc:", "guest:", 1);
    assert!(command(&[&"backup", &"--url", &as_guest, &backup]).unwrap_err().contains("3523"));
    assert!(!backup.exists());

    command(&[&"backup", &"--url", &daemon.url(), &backup]).unwrap();
    assert!(command(&[&"backup", &"--url", &daemon.url(), &backup]).unwrap_err().contains("is not empty"));
    assert!(command(&[&"restore", &"--data", &daemon.data(), &backup]).unwrap_err().contains("is not empty"));
    assert!(
        command(&[&"restore", &"--data", &restored, &daemon.data()]).unwrap_err().contains("already using")
    );

    let run = &run_files(&backup)[0];
    flip(run, |length| length / 3);
    let said = command(&[&"restore", &"--data", &restored, &backup]).unwrap_err();
    assert!(
        said.contains(run.file_name().unwrap().to_str().unwrap()) && said.contains("was not restored"),
        "{said}"
    );
    assert!(!restored.exists());
}

#[tokio::test]
async fn reconfig_moves_buckets_and_keeps_row_ids() {
    const ROWS: &str = "SELECT ROWID, id FROM big UNION ALL SELECT ROWID, id FROM small ORDER BY 1, 2";
    let mut daemon = filled().await;
    let before = rows(&daemon.connect().await, ROWS).await;
    let reconfig =
        |daemon: &Daemon, amps: &str| command(&[&"reconfig", &"--data", &daemon.data(), &"--amps", &amps]);
    assert!(reconfig(&daemon, "3").unwrap_err().contains("already using"));
    assert!(reconfig(&daemon, "0").unwrap_err().contains("--amps must be from 1"));
    for amps in ["5", "5", "1", "3"] {
        daemon.kill();
        assert!(reconfig(&daemon, amps).unwrap().ends_with(&format!("{amps} now\n")));
        assert!(check(&daemon.data()).unwrap().contains("36004 rows"));
        let manifests = files(&daemon.data()).into_iter().filter(|file| file.ends_with("manifest"));
        assert_eq!(manifests.count().to_string(), amps);
        daemon.restart_with_flags(&["--amps", amps]);
        let client = daemon.connect().await;
        assert!(rows(&client, ROWS).await == before);
        assert_eq!(
            value(&client, "SELECT count(DISTINCT HASHAMP(HASHBUCKET(HASHROW(id)))) FROM big").await,
            amps
        );
        assert_eq!(error(&client, "INSERT INTO big VALUES (39999, '')").await.code().code(), "23505");
    }
    let client = daemon.connect().await;
    run(&client, "INSERT INTO small (n) VALUES (1), (2), (3), (4)").await;
    assert_eq!(value(&client, "SELECT count(DISTINCT id), count(DISTINCT ROWID) FROM small").await, "8|8");
}
