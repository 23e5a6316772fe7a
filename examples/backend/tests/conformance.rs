//! The whole suite, in one call.

use gangway_core::Ordinal;

fn main() -> std::process::ExitCode {
    gangway_conformance::run("example", || gangway_example_backend::open(Ordinal(0)))
}
