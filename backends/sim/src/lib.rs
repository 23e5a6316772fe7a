//! A simulated accelerator, stricter than any real one. Hardware hides faults; this shows them.
//!
//! [`open`] gives a device like any backend's. A [`Simulator`] also chooses a [`Profile`], holds
//! streams, lists [findings](Finding) and writes a timeline, and [`for_each_seed`] runs a test in
//! many orders.
//!
//! # Design choices
//!
//! - **Work runs late**, when someone waits for it, in an order drawn from a [`Seed`]. It runs on
//!   the waiting thread, so one seed gives a single-threaded program the same run every time.
//! - **Races are found by happens-before**, with vector clocks, when work is submitted. The order
//!   that comes up does not matter. The simulator shares no code with the runtime's own tracker,
//!   whose judge it is.
//! - **It runs the kernel that ships.** PTX, CUDA source and portable bodies go to a checked
//!   interpreter. A kernel's Rust body [wins by default](Bodies), because that needs no compiler.
//! - **A finding is a device fault.** The call that finds out returns the whole report as an
//!   [`ErrorKind::DeviceFault`](gangway_core::ErrorKind::DeviceFault), and so do later calls.
//! - **It trusts no argument.** A breach of [the caller's contract](gangway_core#the-callers-contract)
//!   is a finding too.
//! - **State is kept by byte range**, so its size follows the buffers in use and not the number of
//!   commands that have run.

mod admission;
mod allocation;
mod allocator;
mod clock;
mod command;
mod compiling;
mod copies;
mod device;
mod error;
mod graph;
mod graph_capture;
mod history;
mod holes;
mod host_accesses;
mod host_pinned;
mod imported;
mod kernel;
mod machine;
mod memory;
mod module;
mod options;
mod peer;
mod profile;
#[cfg(feature = "raw")]
#[doc(hidden)]
pub mod raw;
// No machine code is made for what nothing can reach.
#[cfg(not(feature = "raw"))]
#[allow(dead_code, unreachable_pub, unused_imports, reason = "only the mock CUDA driver uses it")]
mod raw;
mod reservation;
mod schedule;
mod seeds;
mod settings;
mod shareable;
#[cfg_attr(not(feature = "raw"), allow(unreachable_pub, reason = "`raw` exports it"))]
mod shared_file;
mod simulator;
mod table;
mod task;
mod timeline;
mod watch;

pub use error::{Finding, FindingKind};
pub use kernel::KernelStats;
pub use memory::POISON;
pub use options::Options;
pub use profile::Profile;
pub use seeds::{Seed, for_each_seed};
pub use settings::{Bodies, InstructionBudget, Tolerance};
pub use simulator::{Hold, Simulator};

use gangway_core::{Backend, DeviceInfo, Ordinal, Result};

/// The first simulated device. There are as many as are asked for: [`open`] takes any ordinal.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(vec![Options::new().device_info()])
}

/// Opens a fresh simulated device with the default [`Options`].
pub fn open(ordinal: Ordinal) -> Result<Backend> {
    Ok(Simulator::new(Options::new().ordinal(ordinal))?.backend())
}
