//! Gangway's backend for AMD GPUs, on ROCm 6 and 7 under Linux.
//!
//! It is tested against AMD's HIP runtime on a mock device, and has not yet been run on AMD
//! hardware.
//!
//! By default the runtime is loaded when it is first needed. If it is missing, is of another
//! version or finds no GPU, both functions return
//! [`DriverUnavailable`](gangway_core::ErrorKind::DriverUnavailable). Built with
//! `--cfg gangway_hip_sys`, the crate links the runtime through `hip-sys` instead.
//!
//! ```
//! match gangway_hip::devices() {
//!     Ok(devices) => devices.iter().for_each(|device| println!("{device}: {}", device.name)),
//!     Err(reason) => println!("no HIP: {reason}"),
//! }
//! ```
//!
//! The four traits are implemented in `gangway-gpu`, which the CUDA backend shares. This crate
//! holds what is HIP's own.

mod calls;
mod device;
mod error;
mod graph_capture;
mod kernel;
mod library;
mod sys;

use gangway_core::{Backend, DeviceInfo, Ordinal, Result};
use gangway_gpu::OpenDevices;

static OPEN: OpenDevices<device::Hip> = OpenDevices::new();

/// The HIP devices, of which there is at least one.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    OPEN.check_process()?;
    library::Api::get()?.devices()
}

/// Opens a device. The first time, that compiles two small kernels with hiprtc.
pub fn open(ordinal: Ordinal) -> Result<Backend> {
    OPEN.open(ordinal, devices, device::Hip::start)
}
