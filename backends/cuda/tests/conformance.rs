//! The conformance suite on the first CUDA device, with native graphs and with replayed ones.

use gangway_conformance::Target;
use gangway_core::{Capability, Ordinal};
use std::process::ExitCode;

fn main() -> ExitCode {
    let open = || gangway_cuda::open(Ordinal(0));
    gangway_conformance::run_all([
        Target::new("cuda", open),
        Target::new("cuda/replayed", move || Ok(open()?.without(Capability::NativeGraphs))),
    ])
}
