//! Running a test under many seeds, and running the one that failed again.

use gangway::sim::{Finding, FindingKind, Options, Seed, Simulator, for_each_seed};
use gangway::{Context, DType, EventStatus, Result};
use std::process::Command;

/// Takes for granted that a copy is over once it has asked about it five times.
fn impatient(sim: &Simulator) -> Result<()> {
    let stream = Context::new(sim.backend())?.stream()?;
    let _x = stream.upload([1], &[1_u8])?;
    let copied = stream.record_event()?;
    let over = (0..5).any(|_| copied.query().is_ok_and(|status| status == EventStatus::Complete));
    assert!(over, "the copy is still running");
    Ok(())
}

/// The child's exit, and what it printed.
fn run_child(seed: Option<&str>) -> (bool, String) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", "--exact", "--nocapture", "child"]).env_remove("GANGWAY_SIM_SEED");
    let output = child.envs(seed.map(|seed| ("GANGWAY_SIM_SEED", seed))).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

#[test]
#[ignore = "it fails on purpose, in a process that another test starts"]
fn child() -> Result<()> {
    for_each_seed(Options::new(), 1000, |sim| {
        eprintln!("trying {}", sim.seed().0);
        impatient(sim)
    })
}

#[test]
fn the_printed_seed_fails_again_by_itself() {
    let (passed, printed) = run_child(None);
    let seed = printed.split("run it again with GANGWAY_SIM_SEED=").nth(1).unwrap();
    let seed = seed.lines().next().unwrap();
    assert!(!passed && printed.contains("the copy is still running"), "{printed}");
    assert_eq!(printed.matches("trying").count(), seed.parse::<usize>().unwrap() + 1);

    let (passed, printed) = run_child(Some(seed));
    assert!(!passed && printed.starts_with(&format!("trying {seed}\n")), "{printed}");
    assert_eq!(run_child(Some("0")), (true, "trying 0\n".into()));
}

#[test]
fn a_seed_that_is_no_number_is_an_error() {
    let (passed, printed) = run_child(Some("seven"));
    assert!(
        !passed && printed.contains("InvalidArgument: GANGWAY_SIM_SEED is \"seven\""),
        "{printed}"
    );
}

#[test]
fn a_finding_that_the_test_swallows_still_fails_it() {
    let swallowed = for_each_seed(Options::new().seed(Seed(5)), 3, |sim| {
        let stream = Context::new(sim.backend())?.stream()?;
        stream.add(&stream.empty([1], DType::F32)?, 1.0).map(drop)
    });
    let error = swallowed.unwrap_err();
    assert_eq!(error.detail().map(Finding::kind), Some(FindingKind::NeverWritten));
    assert!(error.to_string().starts_with("with GANGWAY_SIM_SEED="), "{error}");
}
