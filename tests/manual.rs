//! Shell completions and man pages.

use crate::support::{ampdb, scratch};

#[test]
fn completions_name_the_subcommands() {
    let output = ampdb().args(["completions", "bash"]).output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8(output.stdout).unwrap().contains("completions"));
}

#[test]
fn each_subcommand_has_a_man_page() {
    let directory = scratch();
    assert!(ampdb().arg("man").arg(directory.path()).status().unwrap().success());
    for page in ["ampdb.1", "ampdb-completions.1"] {
        assert!(std::fs::read_to_string(directory.path().join(page)).unwrap().contains(".SH NAME"));
    }
}
