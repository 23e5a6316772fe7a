//! Gangway's safe API, written once over the four traits of [`gangway_core`].
//!
//! Programs depend on the `gangway` crate, which re-exports all of this and opens devices by name.
//!
//! # Design choices
//!
//! - **Streams are explicit.** There is no current stream or device, as those break under async.
//! - **The runtime orders streams.** Every operation declares what it reads and writes, so a
//!   [`Stream`] waits for just the work that it conflicts with, and memory is reused only when
//!   that is safe. Uses of one [`Tensor`] conflict only where their bytes do.
//! - **Host access is a guard.** [`Tensor::read`] and [`Tensor::write`] wait for the device, and
//!   work that conflicts with a live guard is refused.
//! - **Graphs are recorded here**, not by the driver. A [`Graph`] knows which words are pointers,
//!   owns what it uses, and takes its edges from the bytes that each node touches.
//! - **The user's own device code, and other libraries' raw handles, are `unsafe`.** Everything else
//!   is safe, under panics and [`mem::forget`](std::mem::forget) too.

// The floors, lowest first. A module uses only those that come before it, which a test checks.
mod sync;

mod driver;

mod order;

mod pool;

mod context;

mod storage;

mod tensor;

mod work;

mod stream;

mod transfer;

mod feed;

mod interop;

mod graph;

mod sleep;

pub use context::{CaptureMode, Context, ContextOptions, CopyStats, GraphStats, Stats};
pub use feed::{AsyncPrefetcher, Moved, Prefetcher, PrefetcherBuilder};
pub use graph::{
    Capture, CaptureOptions, CaptureWarning, DotDetail, EndPointers, Execution, Graph,
    GraphBuilder, Graphed, ImportedInput, Matches, PoolId, TensorSlot,
};
#[cfg(feature = "dlpack")]
pub use interop::{Dlpack, DlpackAbi};
pub use interop::{Loan, SharedHandle};
/// The version whose mappings are [`HostMemory`].
pub use memmap2;
pub use pool::{
    BlockSnapshot, BlockState, DevicePool, LiveBlock, MemoryKind, MemorySnapshot, MemoryStats,
    OutOfMemory, PoolSnapshot, SegmentSnapshot,
};
pub use sleep::{Contents, MemoryGroup};
pub use storage::Place;
pub use stream::{Event, EventFuture, Operand, Stream};
pub use tensor::{
    GrowableTensor, HostLoan, HostMemory, Nested, ReadGuard, Registration, Rejected, ScalarSlot,
    Shape, Tensor, Value, Visitor, WriteGuard,
};
pub use transfer::{Download, Progress};
pub use work::{
    BlockSlot, ForeignBuffer, ForeignCall, ForeignResult, Kernel, Module, ResizableConfig,
    Untouched,
};

/// The staging engine and the sharing of named tensors, for `gangway-params` alone. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::interop::{NamedTensor, export_named, import_named};
    pub use crate::order::WaitCheck;
    pub use crate::tensor::Spans;
    pub use crate::transfer::{
        Batch, Extract, Slot, SourceIndex, Staging, Strips, Upload, Uploader, Uploading,
    };
}

/// Returns an error of the given kind, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::refusal(gangway_core::ErrorKind::$kind, format_args!($($message)*)))
    };
}
use refuse;

/// A call of this tells the compiler to keep the refusal's code out of the way of the rest.
#[cold]
#[inline(never)]
fn refusal(kind: gangway_core::ErrorKind, message: std::fmt::Arguments<'_>) -> gangway_core::Error {
    gangway_core::Error::new(kind, std::fmt::format(message))
}

/// A number that no other call in this process gets. Later calls get higher ones.
fn unique_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}
