//! Gangway's CUDA backend, with each of its driver calls failing in turn.

use crate::backend::job;
use crate::support::{Program, on_the_machine};
use crate::{Case, cases};
use gangway::{DriverError, ErrorKind};
use std::collections::BTreeSet;

pub(crate) const CASES: &[Case] = cases! {
    each_call_fails => 0;
    each_call_faults => 0;
};

pub(crate) const CHILDREN: &[Program] =
    &[("failure", a_job_with_a_failure), ("fault", a_job_with_a_fault)];

/// What a failure of one of these should have released is lost. A release enters the context first.
const RELEASES: &[&str] = &["cuCtx", "Destroy", "Free", "Release", "Unload", "Unmap", "Unregister"];

/// The job either copes or says which call failed, and then works when it is run again.
fn a_job_with_a_failure() {
    let Err(error) = job("cuda") else { return };
    // A driver that does not start is not tried again.
    if error.kind() != ErrorKind::DriverUnavailable {
        assert_eq!(error.detail::<DriverError>().map(|it| it.code), Some(999), "{error}");
        job("cuda").unwrap();
    }
}

fn a_job_with_a_fault() {
    if let Err(error) = job("cuda") {
        assert!(
            matches!(error.kind(), ErrorKind::DeviceFault | ErrorKind::DriverUnavailable),
            "{error:?}"
        );
    }
}

/// Runs `child`. Gives all that the driver said but its trace, and how many modules were left loaded.
fn run(child: &str, failure: &str) -> (Vec<String>, usize) {
    let mut command = on_the_machine(child);
    // Findings are printed, and judged here.
    for (name, value) in [("FAIL", failure), ("LEAKS", "1"), ("TRACE", "1"), ("EXIT_CODE", "0")] {
        command.env(format!("GANGWAY_CUDA_MOCK_{name}"), value);
    }
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    let lines = printed.lines().map(|line| line.trim_start_matches("gangway-cuda-mock: "));
    let said = Vec::from_iter(lines.filter(|line| !line.contains(" -> ")).map(String::from));
    assert!(output.status.success(), "{failure}: {said:#?}");
    let count = |call| printed.matches(call).count();
    (said, count("cuModuleLoadDataEx -> 0") - count("cuModuleUnload -> 0"))
}

/// Runs `child` with its first call failing, then its second, and so on until it has no more.
fn sweep(child: &str, status: u32) {
    let (mut functions, (_, kept_modules)) = (BTreeSet::new(), run(child, "any:1000000"));
    for nth in 1.. {
        let (said, modules) = run(child, &format!("any:{nth}:{status}"));
        let Some((failure, findings)) = said.split_first() else { break };
        let (function, _) =
            failure.split_once(": fails").unwrap_or_else(|| panic!("call {nth}: {said:#?}"));
        let may_leak = status == 700 || RELEASES.iter().any(|word| function.contains(word));
        let is_excused = |finding: &String| may_leak && finding.starts_with("leak");
        assert!(findings.iter().all(is_excused), "call {nth}: {said:#?}");
        assert!(may_leak || modules <= kept_modules, "call {nth} leaks a module: {said:#?}");
        functions.insert(function.to_owned());
    }
    assert!(functions.len() > 40, "{functions:?}");
}

fn each_call_fails() {
    sweep("failure", 999);
}

fn each_call_faults() {
    sweep("fault", 700);
}
