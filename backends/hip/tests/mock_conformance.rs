//! The conformance suite on AMD's runtime over a mock GPU. `.ci/steps/hip` runs it.

#[allow(dead_code, unused_imports, reason = "the other test program uses the rest")]
mod mock;

use gangway_core::Ordinal;
use std::process::ExitCode;

fn main() -> ExitCode {
    gangway_conformance::run("hip/mock", || mock::open(Ordinal(0)))
}
