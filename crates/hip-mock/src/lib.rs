//! Mock GPUs under AMD's real HIP runtime.
//!
//! The runtime reaches the hardware through the HSA library. A test program that uses this crate
//! defines HSA's functions itself, and the loader prefers them to the library's. All that lies
//! above is AMD's own: hiprtc compiles each kernel, and the runtime loads the code object, packs
//! the arguments, schedules graphs and writes packets into queues. A thread for each queue carries
//! the packets out, running a kernel's Rust body in place of its machine code.
//!
//! The test's package must export the functions, with a build script that prints
//! `cargo::rustc-link-arg-tests=-Wl,--export-dynamic-symbol=hsa_*`. Such a program cannot reach a
//! real AMD GPU. That is why the mock is not a feature of `gangway-test-support`: cargo would
//! unify the feature into the tests that are meant for hardware.
//!
//! The mock is stricter than hardware about addresses. The host cannot use a device address, and a
//! kernel cannot use the host address of registered memory. A bad one ends the process with a
//! message, as a GPU's page fault does.

mod agent;
mod bodies;
mod executable;
mod kernel;
mod memory;
mod queue;
mod signal;

pub use agent::ARCHITECTURES;
pub use memory::{DEVICE_MEMORY, allocated_bytes, is_mapped};
pub use queue::hold_kernels;

use gangway_core::{Backend, Error, ErrorKind, Ordinal, Result};
use std::ffi::c_void;

/// The mock has to be asked for, because it knows the runtime's inner workings, and another version
/// that happens to be installed may differ in those.
pub fn is_enabled() -> bool {
    std::env::var_os("GANGWAY_HIP_MOCK").is_some()
}

/// Opens one of the mock GPUs.
pub fn open(ordinal: Ordinal) -> Result<Backend> {
    if !is_enabled() {
        let message = "the mock needs the ROCm that `.ci/steps/hip` installs: run that script";
        return Err(Error::new(ErrorKind::DriverUnavailable, message));
    }
    Ok(gangway_hip::open(ordinal)?.layered(bodies::RustBodies::default()))
}

/// `hsa_status_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct Status(u32);

impl Status {
    const SUCCESS: Self = Self(0);
    const INVALID_ARGUMENT: Self = Self(0x1001);
    const OUT_OF_RESOURCES: Self = Self(0x1008);
}

/// Where the runtime wants an answer written. Only the runtime makes one, so it is writable and
/// has room for the type that HSA documents, which is the one that each function here writes.
#[repr(transparent)]
struct Out(*mut c_void);

impl Out {
    fn put<T>(self, value: T) -> Status {
        // SAFETY: see the type.
        unsafe { self.0.cast::<T>().write_unaligned(value) };
        Status::SUCCESS
    }

    fn put_text(self, text: &str) -> Status {
        let text = format!("{text}\0");
        // SAFETY: see the type.
        unsafe { self.0.cast::<u8>().copy_from(text.as_ptr(), text.len()) };
        Status::SUCCESS
    }
}

/// Defines HSA functions. Those that are left out reach the real library, which was never
/// initialised and says so.
macro_rules! hsa {
    ($($(#[$doc:meta])* fn $name:ident($($params:tt)*) $(-> $output:ty)? $body:block)*) => {$(
        $(#[$doc])*
        // SAFETY: taking the place of the HSA library's function of this name is the purpose.
        #[unsafe(no_mangle)]
        extern "C" fn $name($($params)*) $(-> $output)? $body
    )*};
}

/// Defines HSA functions that have nothing to do on a mock.
macro_rules! succeed {
    ($($name:ident),* $(,)?) => {
        $crate::hsa! { $(fn $name() -> Status { Status::SUCCESS })* }
    };
}

use {hsa, succeed};

/// Ends the process, as the runtime does when a real GPU faults.
fn fault(what: impl std::fmt::Display) -> ! {
    use std::io::Write;
    _ = writeln!(std::io::stderr(), "mock GPU fault: {what}");
    std::process::abort()
}
