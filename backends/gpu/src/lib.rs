//! What the CUDA and HIP backends share. It serves `gangway-cuda` and `gangway-hip` alone, and
//! changes with them.
//!
//! HIP follows CUDA's driver API closely, so Gangway's four traits are implemented once, here. A
//! vendor's crate supplies two things:
//!
//! - [`Calls`], its names for the functions that both vendors have in the same shape;
//! - a [`Driver`], for what really differs: choosing the device, copies, the layout of graph nodes,
//!   compiler options and the meaning of status codes.
//!
//! Streams, events and captured foreign work are the driver's own objects. Memory, modules, kernels
//! and graphs are pointers to small records, so submitting work looks nothing up and takes no lock.

#![doc(hidden)]

mod allocator;
mod calls;
mod code_object;
mod device;
mod driver;
mod functions;
mod gather;
mod graph_capture;
mod host_pinned;
mod image;
mod imported;
mod kernel;
mod module;
mod operation;
mod peer;
mod ptx;
mod reservation;
mod row_copy;
mod shareable;
mod thread_state;
mod transfer_kernels;

pub use calls::{Call, Calls, Flags, Object, Status};
pub use device::{COMMON_CAPABILITIES, OpenDevices};
pub use driver::Driver;
pub use gangway_compiler::{
    Compiled, Compiler, Library, Names, Nvrtc, Source, Target, Toolkit, file_identity, folder_of,
    install_roots,
};
pub use imported::{Check, DriverNode, GraphImport, NodeEditor};
pub use kernel::KernelLimits;
pub use operation::{Direction, KernelCall, Operation, Transfer};
pub use reservation::VirtualMemory;
pub use row_copy::row_copy_kernel;
pub use shareable::{Physical, ShareableMemory};
pub use transfer_kernels::transfer_kernels;
