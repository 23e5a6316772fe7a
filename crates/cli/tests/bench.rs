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
    assert_eq!(rows.len(), 16);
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

#[cfg(unix)]
mod signals {
    use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGTERM, c_int, sighandler_t};
    use rstest::rstest;
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::path::Path;
    use std::process::{Command, Output, Stdio};
    use std::time::Duration;

    fn holds_a_file(folder: &Path) -> bool {
        let mut paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths.any(|path| path.is_file() || holds_a_file(&path))
    }

    /// Starts with `disposition` for `signal`, and gets it once the checkpoint has a file.
    fn bench_until(signal: c_int, disposition: sighandler_t) -> Output {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_gangway"));
        command.args(["bench", "load-warm", "--device", "sim", "--max-mib", "2", "--folder"]);
        command.arg(folder.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: `signal` is async-signal-safe, and the disposition is no function.
        unsafe {
            command.pre_exec(move || {
                libc::signal(signal, disposition);
                Ok(())
            })
        };
        let mut child = command.spawn().unwrap();
        while !holds_a_file(folder.path()) {
            assert_eq!(child.try_wait().unwrap(), None, "it ended before the signal");
            std::thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: `kill` takes no pointer. The child has not been reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, signal) }, 0);
        let output = child.wait_with_output().unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "the checkpoint was left behind");
        output
    }

    #[rstest]
    fn a_signal_removes_the_checkpoint(#[values(SIGINT, SIGTERM, SIGHUP)] signal: c_int) {
        let output = bench_until(signal, SIG_DFL);
        assert_eq!(output.status.signal(), Some(signal), "{output:?}");
        let reports_failure = String::from_utf8_lossy(&output.stdout).contains("FAILED");
        assert!(!reports_failure && output.stderr.is_empty(), "{output:?}");
    }

    #[test]
    fn a_hangup_under_nohup_is_still_ignored() {
        assert!(bench_until(SIGHUP, SIG_IGN).status.success());
    }
}
