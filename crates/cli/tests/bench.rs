//! `gangway bench`, run as a user runs it. No test looks at how fast anything is.

use serde_json::Value;
use std::process::{Command, Output};

fn bench(arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_gangway"));
    command.args(["bench", "--device", "sim", "--max-mib", "1", "--folder"]).arg(folder.path());
    let output = command.args(arguments).output().unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "the checkpoint was left behind");
    output
}

#[test]
fn every_row_is_measured_and_checked() {
    let output = bench(&["--json"]);
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 15);
    for row in rows {
        // A temporary folder can be in memory, and then has no cold page cache.
        let is_excused = row["id"] == "load-cold" && row["outcome"] == "skipped";
        assert!(is_excused || row["seconds"].as_f64().unwrap() > 0.0, "{row}");
    }
}

#[test]
fn a_filter_chooses_rows() {
    let table = String::from_utf8(bench(&["alloc"]).stdout).unwrap();
    let ids: Vec<_> = table.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(ids, ["sim:0:", "alloc-device", "alloc-pinned"]);
}

#[test]
fn a_filter_that_matches_nothing_is_an_error() {
    let output = bench(&["nothing"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("no row matches \"nothing\""));
}
