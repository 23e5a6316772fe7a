//! The conformance suite on the first OpenCL device. The loader's variables choose the driver.

use gangway_core::Ordinal;

fn main() -> std::process::ExitCode {
    gangway_conformance::run("opencl", || gangway_opencl::open(Ordinal(0)))
}
