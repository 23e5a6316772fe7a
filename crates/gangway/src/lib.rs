//! Gangway moves data between host and accelerator and replays work on it, safely, on any backend.
//!
//! ```
//! use gangway::DType;
//!
//! let ctx = gangway::open("sim")?; // or "cuda:0", "hip", "opencl", "plugin:PATH", "auto"
//! let stream = ctx.stream()?;
//!
//! let batch = ctx.pinned([4], DType::F32)?;
//! stream.fill(&batch, 1.0)?;
//! let x = stream.to_device(&batch)?;
//!
//! let (mut graph, y) = stream.graph().replaceable().capture(|s| {
//!     let doubled = s.mul(&x, 2.0)?;
//!     s.add(&doubled, &x)
//! })?;
//!
//! let next = stream.upload([4], &[1.0_f32, 2.0, 3.0, 4.0])?;
//! graph.replace(&[(&x, &next)])?; // no copy, no recapture
//! graph.replay()?;
//! assert_eq!(y.to_vec::<f32>()?, [3.0, 6.0, 9.0, 12.0]);
//! # Ok::<(), gangway::Error>(())
//! ```
//!
//! # Features
//!
//! One for each backend: `sim` (the default), `cuda`, `hip`, `opencl` and `plugin`. None needs an
//! SDK to build. Drivers load at run time, and [`backends`] says which are missing and why.
//!
//! `dlpack` adds tensor exchange with PyTorch and others.
//!
//! `gguf`, `paddle` and `pytorch` each add the reader of those checkpoints. Safetensors needs none.

mod backends;
mod name;

pub use backends::{BackendKind, BackendStatus, backends};
pub use name::DeviceName;

pub use gangway_core::kernel::{KernelSpec, LaunchConfig, ModuleSpec, Param, StructLayout};
pub use gangway_core::{
    Access, AddressSpace, Backend, ByteSize, Capabilities, Capability, DType, DeviceAddress,
    DeviceClass, DeviceInfo, DeviceUuid, DriverError, Element, Error, ErrorKind, EventStatus,
    HostAddress, HostCaching, Limits, MemoryInfo, Ordinal, Origin, PciAddress, PeerAccess,
    RawHandle, Result, StreamPriority, ZeroCopy, bf16, f16,
};
pub use gangway_kernel_cache::{KernelCacheStats, kernel_cache_stats};
pub use gangway_params::{
    Checkpoint, Communicator, Loader, Parameters, Rank, Saver, StoredTensor, TensorIter,
};
pub use gangway_runtime::{
    AsyncPrefetcher, BlockSlot, BlockSnapshot, BlockState, Capture, CaptureMode, CaptureOptions,
    CaptureWarning, Contents, Context, ContextOptions, CopyStats, DevicePool, DotDetail, Download,
    EndPointers, Event, EventFuture, Execution, ForeignBuffer, ForeignCall, ForeignResult, Graph,
    GraphBuilder, GraphStats, Graphed, GrowableTensor, HostLoan, HostMemory, ImportedInput, Kernel,
    LiveBlock, Loan, Matches, MemoryGroup, MemoryKind, MemorySnapshot, MemoryStats, Module, Moved,
    Nested, Operand, OutOfMemory, Place, PoolId, PoolSnapshot, Prefetcher, PrefetcherBuilder,
    Progress, ReadGuard, Registration, Rejected, ResizableConfig, ScalarSlot, SegmentSnapshot,
    Shape, SharedHandle, Stats, Stream, Tensor, TensorSlot, Untouched, Value, Visitor, WriteGuard,
    args, memmap2, nested,
};
#[cfg(feature = "dlpack")]
pub use gangway_runtime::{Dlpack, DlpackAbi};

/// What it takes to write a kernel.
pub mod kernel {
    pub use gangway_core::kernel::{
        Dialect, HostBuffer, HostCall, ImageFormat, KernelSpec, LaunchConfig, ModuleSpec, Param,
        ParamKind, StructLayout,
    };
}

/// What backends are written against, with layers and fault injection over any of them.
pub use gangway_core as backend;
/// Checkpoints' defects and sources, and parameter sync over a scope and a program.
pub use gangway_params as params;
/// The simulator's own controls: seeds, profiles, holds and findings.
#[cfg(feature = "sim")]
pub use gangway_sim as sim;

/// Opens a context on the device with this [name](DeviceName). A named device never falls back to
/// another, and [`Context::info`] says which one `auto` took.
pub fn open(name: &str) -> Result<Context> {
    name.parse::<DeviceName>()?.open()
}
