//! All that a Gangway backend needs: four traits, and the commands, handles and errors that cross
//! them.
//!
//! | Trait | A backend writes |
//! |---|---|
//! | [`Device`] | info, streams, events, loading kernels, submitting a [`Command`] |
//! | [`Allocator`] | raw device memory |
//! | [`HostPinned`] | host memory that the device reaches, and the host's access to it |
//! | [`GraphCapture`] | native graphs; optional |
//!
//! # Design choices
//!
//! - **Backends are thin.** A backend translates calls and maps errors. Caching, validation,
//!   ordering and lifetimes are written once, in the runtime. That is why most methods are
//!   `unsafe`: they trust their arguments.
//! - **The traits are object-safe**, with opaque [handles](StreamHandle) and no associated types.
//!   One binary holds every backend, and a backend can be wrapped, mocked or written in C.
//! - **Memory is a [`Region`], not an address**, because OpenCL has no addresses. A
//!   [`HostAddress`] and a [`DeviceAddress`] are distinct types, and asking for the second can fail.
//! - **Host access is explicit.** The host touches pinned memory only between
//!   [`begin_host_access`](HostPinned::begin_host_access) and
//!   [`end_host_access`](HostPinned::end_host_access), where a backend can map and unmap.
//! - **Graphs are recorded by the runtime.** A backend gets the finished [`Recording`].
//! - **Optional parts are [capabilities](Capability).** Nothing above a backend asks for its
//!   name. An optional method's default returns [`ErrorKind::Unsupported`].
//!
//! # The caller's contract
//!
//! Every `unsafe` method of the four traits requires this, besides what it states itself:
//!
//! 1. Each handle came from the same [`Backend`] and has not been released. The methods that take
//!    a [peer](Peer) say which handles are that peer's.
//! 2. Each [`Region`] lies within its allocation and is not empty. What work touches of a
//!    [reservation](Allocator::reserve) is committed.
//! 3. Calls that name the same stream do not run at the same time, and nor do calls that name the
//!    same graph. All other calls may, from any thread.
//! 4. Nothing is released while unfinished work uses it, unless the device has faulted. A release
//!    spends its handle even if it fails. Only a failed `end_host_access` can be tried again.
//! 5. Everything is released before the last clone of the [`Backend`] is dropped.

mod allocator;
mod backend;
mod command;
mod copies;
mod descriptor;
mod device;
mod dtype;
mod error;
pub mod fault;
mod graph_capture;
mod handle;
mod host_pinned;
mod identity;
mod imported;
mod info;
pub mod kernel;
pub mod layer;
mod memory;
mod peer;
mod scalar;
#[doc(hidden)]
pub mod sort;

pub use allocator::{AllocationRequest, Allocator, BlockEvent, MemoryInfo};
pub use backend::Backend;
pub use command::{Arg, Command, Launch, Origin, Pattern};
pub use copies::{BlockCopy, BlockMove, PitchedCopy, PitchedRegion};
pub use descriptor::MemoryDescriptor;
pub use device::{Device, EventStatus, EventWait, StreamPriority};
pub use dtype::{DType, Element};
pub use error::{DriverError, Error, ErrorKind, Result};
pub use graph_capture::{GraphCapture, Node, NodeIndex, Recording, Work};
pub use half::{bf16, f16};
pub use handle::{
    DeviceHandle, EventHandle, ForeignHandle, GraphHandle, KernelHandle, MemoryHandle,
    ModuleHandle, RawHandle, StreamHandle,
};
pub use host_pinned::{HostAllocation, HostCaching, HostPinned, ZeroCopy};
pub use identity::{DeviceUuid, PciAddress};
pub use imported::{ImportedNode, NodeEdit};
pub use info::{AddressSpace, Capabilities, Capability, DeviceClass, DeviceInfo, Limits, Ordinal};
pub use memory::{Access, ByteSize, DeviceAddress, HostAddress, Region};
pub use peer::{Peer, PeerAccess, PeerFamily};
pub use scalar::Scalar;

/// [`mockall`] mocks of the four traits. Join them with [`Backend::from_parts`].
///
/// Their methods are mockall's, and follow its releases.
#[cfg(feature = "mock")]
pub mod mock {
    pub use crate::allocator::MockAllocator;
    pub use crate::device::MockDevice;
    pub use crate::graph_capture::MockGraphCapture;
    pub use crate::host_pinned::MockHostPinned;
}
