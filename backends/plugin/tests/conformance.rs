//! The suite, on the example plugin: its minimal build, and both devices of its full one.

#[path = "support/example.rs"]
mod example;
mod support;

use example::target;
use gangway_core::Ordinal;

fn main() -> std::process::ExitCode {
    gangway_conformance::run_all([
        target("plugin/minimal", &[], Ordinal(0)),
        target("plugin/full", &["-DEXAMPLE_FULL"], Ordinal(0)),
        target("plugin/non-coherent", &["-DEXAMPLE_FULL"], Ordinal(1)),
    ])
}
