//! Gangway's safe API, written once over the four traits of [`gangway_core`].
//!
//! Programs depend on the `gangway` crate, which re-exports all of this and opens devices by name.
//!
//! # Design choices
//!
//! - **Streams are explicit.** There is no current stream or device, as those break under async.
//! - **The runtime orders streams.** Every operation declares what it reads and writes, so a
//!   [`Stream`] waits for just the work that it conflicts with, and memory is reused only when
//!   that is safe. The unit of tracking is a [`Tensor`]'s storage.
//! - **Host access is a guard.** [`Tensor::read`] and [`Tensor::write`] wait for the device, and
//!   work that conflicts with a live guard is refused.
//! - **Graphs are recorded here**, not by the driver. A [`Graph`] knows which words are pointers,
//!   owns what it uses, and takes its edges from the bytes that each node touches.
//! - **The user's own device code, and other libraries' raw handles, are `unsafe`.** Everything else
//!   is safe, under panics and [`mem::forget`](std::mem::forget) too.

mod brief_lock;
mod context;
mod driver;
mod feed;
mod graph;
mod interop;
mod memory;
mod order;
mod stream;
mod tensor;

pub use context::{Context, ContextOptions};
pub use feed::{
    AsyncPrefetcher, Download, Moved, Nested, Prefetcher, PrefetcherBuilder, Progress, Visitor,
};
pub use graph::{
    Capture, CaptureMode, CaptureOptions, CaptureWarning, DotDetail, Execution, Graph,
    GraphBuilder, Graphed, Matches, PoolId, ScalarSlot, TensorSlot,
};
pub use interop::Loan;
#[cfg(feature = "dlpack")]
pub use interop::{Dlpack, DlpackAbi};
/// The version whose mappings are [`HostMemory`].
pub use memmap2;
pub use memory::{
    CopyStats, GraphStats, HostLoan, HostMemory, LiveBlock, MemoryKind, MemoryStats, OutOfMemory,
    Registration, Rejected, Stats,
};
pub use stream::{
    Event, EventFuture, ForeignBuffer, ForeignCall, ForeignResult, Kernel, Operand, Stream,
};
pub use tensor::{Place, ReadGuard, Shape, Tensor, Value, WriteGuard};

/// The staging engine, for `gangway-params` alone. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::feed::{SourceIndex, Spans, Staging, Upload};
}

/// Returns an error of the given kind, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err(gangway_core::Error::new(gangway_core::ErrorKind::$kind, format!($($message)*)))
    };
}
use refuse;

/// A number that no other call in this process gets. Never zero.
fn unique_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}
