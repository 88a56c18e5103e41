//! `ampdb bench`.

use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Daemon, ampdb, eventually, rows, run, scratch};

const SMALL: [&str; 8] = ["--rows", "2000", "--batch-rows", "500", "--duration", "0.2", "--connections", "3"];

fn bench(directory: &Path, arguments: &[&str]) -> Output {
    ampdb().current_dir(directory).arg("bench").args(arguments).output().unwrap()
}

fn results(directory: &Path, output: &Output) -> Vec<Value> {
    assert!(output.status.success(), "{output:?}");
    let run: Value = serde_json::from_slice(&std::fs::read(directory.join("run.json")).unwrap()).unwrap();
    run["workloads"].as_array().unwrap().clone()
}

#[test]
fn the_default_run_has_its_own_daemon_and_counts_the_gatekeeper() {
    let directory = scratch();
    let output = bench(directory.path(), &[&SMALL[..], &["--directory", ".", "--json", "run.json"]].concat());
    let workloads = results(directory.path(), &output);
    assert_eq!(workloads.len(), 8);
    for workload in workloads {
        let (name, measurement) = (workload["name"].as_str().unwrap(), &workload["measurement"]);
        let done = measurement["operations"][0]["acknowledged"].as_u64().unwrap();
        assert!(done > 0, "{name}");
        if name.starts_with("row-locks") {
            assert_eq!(measurement["counters"]["gatekeeper_messages"], 0, "{name}");
        } else if name.starts_with("table-locks") {
            // The table's database is a grant of its own if its name hashes to another AMP.
            let grants = measurement["counters"]["gatekeeper_grants"].as_u64().unwrap();
            assert!(grants == done || (grants == 2 * done && name.contains("hashed")), "{name}: {grants}");
        }
    }
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1, "only the JSON is left");
}

#[tokio::test]
async fn every_other_workload_runs_clean_and_drops_only_its_own_tables() {
    let (daemon, directory) = (Daemon::start(), scratch());
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE usertable (id INTEGER)").await;
    let names = ["update", "ycsb-a", "ycsb-b", "ycsb-c", "ycsb-f", "contention", "ingest"];
    let output = bench(
        directory.path(),
        &[&names[..], &SMALL, &["--url", &daemon.url(), "--json", "run.json"]].concat(),
    );
    for workload in results(directory.path(), &output) {
        for operation in workload["measurement"]["operations"].as_array().unwrap() {
            assert_eq!(operation["errors"], serde_json::json!({}), "{}", workload["name"]);
        }
    }
    let tables = "SELECT TableName FROM DBC.TableSizeV WHERE Vproc = 0";
    assert_eq!(rows(&client, tables).await, ["usertable"]);
}

#[tokio::test]
async fn a_stall_shows_in_every_request_that_it_held_up() {
    let (daemon, directory) = (Daemon::start(), scratch());
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE started (id INTEGER PRIMARY KEY)").await;
    let workload =
        "[[operation]]\nname = 'put'\nsql = 'INSERT INTO started VALUES (1) ON CONFLICT DO NOTHING'";
    std::fs::write(directory.path().join("w.toml"), workload).unwrap();
    let flags =
        ["--rate", "200", "--duration", "3", "--warm-up", "0", "--connections", "1", "--json", "run.json"];
    let mut command = ampdb();
    command.current_dir(&directory).args(["bench", "w.toml", "--url", &daemon.url()]).args(flags);
    let harness = command.stdout(Stdio::null()).spawn().unwrap();

    eventually(&client, "SELECT id FROM started WHERE id = 1", &["1"]).await;
    let pid = Pid::from_raw(daemon.pid() as i32).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_secs(1));
    kill_process(pid, Signal::CONT).unwrap();

    // A third of the requests fell due in the stall, so a tenth waited 0.7 s or more. Counted from
    // when they were sent, only one would have.
    let workloads = results(directory.path(), &harness.wait_with_output().unwrap());
    let curve = workloads[0]["measurement"]["operations"][0]["latency"].as_array().unwrap();
    let p90 = curve.iter().find(|point| point[0] == 90.0).unwrap()[1].as_f64().unwrap();
    assert!(p90 > 0.6, "{p90}");
}

#[test]
fn wrong_answers_fail_the_run_and_text_in_the_report_stays_text() {
    let (daemon, directory) = (Daemon::start(), scratch());
    let workload = r#"
        about = "<script>alert(1)</script>"
        operation = [{ name = "<b>", sql = "SELECT 1 + 1", returns = ["3"] }, { name = "zero", sql = "SELECT 1 / 0" }]
    "#;
    std::fs::write(directory.path().join("w.toml"), workload).unwrap();
    let flags = ["w.toml", "--url", &daemon.url(), "--report", "run.html"];
    let output = bench(directory.path(), &[&flags[..], &SMALL].concat());
    assert_eq!(output.status.code(), Some(1));
    let page = std::fs::read_to_string(directory.path().join("run.html")).unwrap();
    assert!(page.contains("column 1 should be 3 in (2)") && page.contains("SQLSTATE 22012"), "{output:?}");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<b>"));
    assert!(!page.contains(crate::support::PASSWORD));
}

#[test]
fn compare_fails_on_a_regression() {
    let (daemon, directory) = (Daemon::start(), scratch());
    let flags = ["lookup", "--url", &daemon.url(), "--json", "run.json"];
    assert!(bench(directory.path(), &[&flags[..], &SMALL].concat()).status.success());
    let mut slower: Value =
        serde_json::from_slice(&std::fs::read(directory.path().join("run.json")).unwrap()).unwrap();
    let rate = &mut slower["workloads"][0]["measurement"]["operations"][0]["per_second"];
    *rate = (rate.as_f64().unwrap() * 0.8).into();
    std::fs::write(directory.path().join("slower.json"), slower.to_string()).unwrap();

    let compare =
        |limit| bench(directory.path(), &["compare", "run.json", "slower.json", "--fail-over", limit]);
    assert!(compare("25").status.success());
    let failed = compare("15");
    assert!(!failed.status.success() && String::from_utf8_lossy(&failed.stderr).contains("rate fell by 20%"));
}
