//! The conformance suite on the first AMD GPU, with native graphs and with replayed ones.

use gangway_conformance::Target;
use gangway_core::{Capability, Ordinal};
use std::process::ExitCode;

fn main() -> ExitCode {
    let open = || gangway_hip::open(Ordinal(0));
    gangway_conformance::run_all([
        Target::new("hip", open),
        Target::new("hip/replayed", move || Ok(open()?.without(Capability::NativeGraphs))),
    ])
}
