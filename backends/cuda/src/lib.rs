//! Gangway's backend for NVIDIA GPUs.
//!
//! - **It starts anywhere.** The driver is loaded at run time. If it is missing or older than CUDA
//!   12.0, both functions return [`DriverUnavailable`](gangway_core::ErrorKind::DriverUnavailable).
//! - **It lives beside other libraries.** It uses each device's primary context and non-blocking
//!   streams, never synchronizes the context, and leaves a thread's current context as it was.
//! - **Only source needs NVRTC.** Memory, copies, fills, graphs and PTX or cubin kernels need the
//!   driver alone.
//!
//! ```
//! match gangway_cuda::devices() {
//!     Ok(devices) => devices.iter().for_each(|device| println!("{device}: {}", device.name)),
//!     Err(reason) => println!("no CUDA: {reason}"),
//! }
//! ```
//!
//! The four traits are implemented in `gangway-gpu`, which the HIP backend shares. This crate holds
//! what is CUDA's own.

mod adoption;
mod calls;
mod device;
mod error;
mod graph_capture;
mod imported;
mod kernel;
mod launch;
mod library;
mod nvrtc;
mod peer;
#[cfg(unix)]
mod shareable;
mod sys;
mod virtual_memory;

use gangway_core::{Backend, DeviceInfo, Ordinal, Result};
use gangway_gpu::OpenDevices;

static OPEN: OpenDevices<device::Cuda> = OpenDevices::new();

/// The CUDA devices, of which there is at least one. Listing them creates no context.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    OPEN.check_process()?;
    library::Api::get()?.devices()
}

/// Opens a device. Its primary context is retained until the process ends.
pub fn open(ordinal: Ordinal) -> Result<Backend> {
    OPEN.open(ordinal, devices, device::Cuda::start)
}
