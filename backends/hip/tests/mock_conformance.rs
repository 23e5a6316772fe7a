//! The conformance suite on AMD's runtime over a mock GPU. `.ci/steps/hip` runs it.

use gangway_core::kernel::KernelSpec;
use gangway_core::layer::Layer;
use gangway_core::{Backend, Capability, Error, KernelHandle, ModuleHandle, Ordinal, Result};
use std::process::ExitCode;

/// The mock runs a kernel's Rust body, so a case whose kernel has none is skipped.
struct NeedsRustBodies;

// SAFETY: a call is forwarded unchanged, or refused with nothing left loaded.
unsafe impl Layer for NeedsRustBodies {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_module_kernel(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        // SAFETY: the two methods have one contract. Loading comes first, so that its errors do.
        let kernel = unsafe { inner.device().load_module_kernel(module, spec) }?;
        if spec.has_host_body() {
            return Ok(kernel);
        }
        // SAFETY: no work uses the kernel.
        unsafe { inner.device().unload_kernel(kernel) }?;
        Err(Error::unsupported(format_args!("running `{}` with no Rust body", spec.name())))
    }
}

fn main() -> ExitCode {
    gangway_conformance::run("hip/mock", || {
        Ok(gangway_hip_mock::open(Ordinal(0))?.layered(NeedsRustBodies))
    })
}
