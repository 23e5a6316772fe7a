//! Gangway's backend for any device with OpenCL 1.2 or later.
//!
//! ```
//! match gangway_opencl::devices() {
//!     Ok(devices) => devices.iter().for_each(|device| println!("{device} is {}", device.name)),
//!     Err(reason) => println!("no OpenCL here: {reason}"),
//! }
//! ```
//!
//! # Design choices
//!
//! - **Nothing is linked.** The crate builds with no OpenCL package installed. It defines the `cl*`
//!   functions itself, and passes each call to the library that it finds at run time: the one that
//!   `GANGWAY_OPENCL_LIBRARY` names, else one that the process already has, else the system's.
//! - **Host access maps and unmaps**, as the specification requires. It takes a whole buffer, so
//!   there is no [`CoherentHostMemory`](gangway_core::Capability::CoherentHostMemory).
//! - **There are no addresses.** A kernel gets a buffer and an offset, so any view can be an argument.
//! - **There are no native graphs.** Few drivers have command buffers, and PoCL's change when a
//!   kernel argument is set later. The runtime replays its recording instead.
//! - **A device has one `cl_context`**, which every [`open`] of it shares, with the built programs.
//!
//! A raw stream is an in-order `cl_command_queue`, and raw memory is a `cl_mem`.

mod allocator;
mod arithmetic;
mod build_log;
mod command;
mod context;
mod declared;
mod device;
mod discovery;
mod driver;
mod error;
mod exit;
mod fill;
mod host_pinned;
mod kernel;
mod link;
mod memory;
mod module;
mod placement;
mod program;
mod realign;

use gangway_core::{Backend, Capability, DeviceInfo, Error, ErrorKind, Ordinal, Result};
use std::sync::Arc;

/// The usable devices of every platform: GPUs, then other accelerators, CPUs and simulators.
///
/// With no OpenCL library, no platform or no usable device, the error is
/// [`ErrorKind::DriverUnavailable`] and says which.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(discovery::devices()?.iter().map(|device| device.info.clone()).collect())
}

/// Opens the device at that position of [`devices`].
pub fn open(ordinal: Ordinal) -> Result<Backend> {
    let devices = discovery::devices()?;
    let device = devices.get(ordinal.0 as usize).ok_or_else(|| {
        let last = devices.len() - 1;
        let message = format!("there is no opencl:{ordinal}; the last device is opencl:{last}");
        Error::new(ErrorKind::NoSuchDevice, message)
    })?;
    let backend = Backend::new(Arc::new(device::OpenCl::new(context::Context::shared(device)?)));
    let known = [Capability::Modules, Capability::StructArguments, Capability::PitchedCopies]
        .into_iter()
        .collect();
    // SAFETY: The backend loads modules and passes structs, as the traits describe.
    Ok(unsafe { backend.confirm(known) })
}
