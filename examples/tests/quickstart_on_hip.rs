//! The quickstart's kernel compiles with hiprtc and loads on each mock GPU, and the paged cache runs
//! on one. `.ci/steps/hip` runs this.

#[allow(dead_code, reason = "the example's own tests use the rest")]
#[path = "../paged_cache/engine/mod.rs"]
mod engine;
#[path = "../quickstart/linear.rs"]
mod linear;

use gangway::{Context, Ordinal};
use gangway_hip_mock as mock;
use gangway_test_support::trial_with_driver;
use libtest_mimic::{Arguments, Completion};
use std::process::ExitCode;

fn main() -> ExitCode {
    // The runtime loads only a code object that is for the device, so loading proves the target.
    let trials = mock::ARCHITECTURES.into_iter().zip(0..).map(|(architecture, index)| {
        let open = move || Context::new(mock::open(Ordinal(index))?);
        let load = |ctx: Context| ctx.load_kernel(&linear::spec()).map(|_| Completion::Completed);
        trial_with_driver(architecture, "hip", open, load)
    });
    let serve = |ctx| engine::serve(&ctx, engine::Workload::SMALL).map(|_| Completion::Completed);
    let open = || Context::new(mock::open(Ordinal(0))?);
    let trials = trials.chain([trial_with_driver("paged_cache", "hip", open, serve)]);
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
