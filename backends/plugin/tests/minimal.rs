//! Memory, copies and events are enough for these cases: a skip, which the suite allows, fails here.

#[path = "support/example.rs"]
mod example;
mod support;

use gangway_conformance::{Verdict, serve_if_worker};
use gangway_core::Ordinal;
use libtest_mimic::{Arguments, Completion, Trial};

const MUST_PASS: &[&str] = &[
    "pinned_fill::",
    "parameter_sync::",
    "graph_replacement::swap",
    "graph_replacement::chained",
    "graph_replacement::views_and_outputs",
    "graph_replacement::pinned",
    "graph_replacement::queued",
    "graph_replacement::tensor_slots",
    "graph_replacement::fill_slots",
];
/// The cases among those that are about a capability.
const NEED_MORE: &[&str] = &[
    "parameter_sync::adopted_memory_is_loaded",
    "parameter_sync::ranks_export_their_loads",
    "parameter_sync::shareable_load_is_imported_whole",
];

fn main() -> std::process::ExitCode {
    let target = example::target("plugin/minimal", &[], Ordinal(0));
    serve_if_worker(std::slice::from_ref(&target));
    let trials = MUST_PASS.iter().map(|&filter| {
        let target = target.clone();
        Trial::ignorable_test(filter, move || {
            if let Err(reason) = support::Compiler::find() {
                return Ok(Completion::ignored_with(reason));
            }
            let report = target.check(&[filter], |_| {})?;
            for case in &report.cases {
                let is_skipped = NEED_MORE.contains(&case.id.as_str());
                let expected = if is_skipped { Verdict::Skipped } else { Verdict::Passed };
                assert_eq!(case.outcome, expected, "{case}");
            }
            Ok(Completion::Completed)
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
