//! What a context reports about its memory, its copies and its graphs.

use gangway_core::{ByteSize, Error, Origin};
use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// One of a context's two pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The device's own memory.
    Device,
    /// Page-locked host memory.
    Pinned,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::Pinned => "pinned host",
        })
    }
}

/// A context's counts since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Device memory.
    pub device: MemoryStats,
    /// Pinned memory. Registered memory is not counted.
    pub pinned: MemoryStats,
    /// Bytes that were queued for copying.
    pub copied: CopyStats,
    /// Work on graphs.
    pub graphs: GraphStats,
}

/// The counts of one pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// What live tensors asked for.
    pub requested: ByteSize,
    /// The blocks that they were given.
    pub live: ByteSize,
    /// What the pool holds from the driver, live or cached.
    pub reserved: ByteSize,
    /// The most that was ever live.
    pub peak_live: ByteSize,
    /// The most that was ever reserved.
    pub peak_reserved: ByteSize,
    /// Blocks handed out.
    pub allocations: u64,
    /// Allocations that the driver made.
    pub driver_allocations: u64,
    /// Allocations given back to the driver.
    pub driver_frees: u64,
}

impl MemoryStats {
    /// What is reserved and not live.
    pub fn cached(&self) -> ByteSize {
        self.reserved - self.live
    }
}

/// Bytes copied by the device, by direction. Graph replays count too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyStats {
    /// Uploads.
    pub host_to_device: ByteSize,
    /// Downloads.
    pub device_to_host: ByteSize,
    /// Copies within device memory.
    pub device_to_device: ByteSize,
    /// Copies within pinned and registered memory.
    pub host_to_host: ByteSize,
}

/// Counts of work on graphs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphStats {
    /// Captures that ended in a graph.
    pub captures: u64,
    /// Native graphs built.
    pub instantiations: u64,
    /// Nodes of native graphs changed in place.
    pub patches: u64,
    /// Replays queued.
    pub replays: u64,
}

/// One live block of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveBlock {
    /// Its pool.
    pub kind: MemoryKind,
    /// What was asked for.
    pub requested: ByteSize,
    /// What was given.
    pub size: ByteSize,
    /// The line that allocated it.
    pub origin: Origin,
}

impl fmt::Display for LiveBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} memory, allocated at {}", self.requested, self.kind, self.origin)
    }
}

/// The [detail](Error::detail) of an out-of-memory error, taken after all was reclaimed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The memory that ran out.
    pub kind: MemoryKind,
    /// What was asked for.
    pub requested: ByteSize,
    /// What tensors hold.
    pub live: ByteSize,
    /// What is free in the pool.
    pub cached: ByteSize,
    /// The largest free block in the pool.
    pub largest_free: ByteSize,
    /// The pool's cap, if it has one.
    pub cap: Option<ByteSize>,
    /// The largest request that could be met if nothing were live.
    pub largest_possible: ByteSize,
    /// The driver's refusal, if it was asked.
    #[source]
    pub driver: Option<Error>,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, requested, live, cached, largest_free, largest_possible, .. } = self;
        write!(f, "out of {kind} memory: asked for {requested}, with {live} live, ")?;
        write!(f, "{cached} cached and a largest free block of {largest_free}")?;
        if let Some(cap) = self.cap {
            write!(f, ", under a cap of {cap}")?;
        }
        if requested > largest_possible {
            write!(f, "; nothing above {largest_possible} can ever fit")?;
        }
        Ok(())
    }
}

/// Bytes copied, by whether the source and then the destination is host memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct CopyTotals([[usize; 2]; 2]);

impl CopyTotals {
    pub(crate) fn add(&mut self, to: &super::Storage, from: &super::Storage, len: usize) {
        self.0[usize::from(from.is_host())][usize::from(to.is_host())] += len;
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    copied: [[AtomicUsize; 2]; 2],
    pub(crate) captures: AtomicU64,
    pub(crate) instantiations: AtomicU64,
    pub(crate) patches: AtomicU64,
    pub(crate) replays: AtomicU64,
}

impl Counters {
    pub(crate) fn count_copies(&self, totals: CopyTotals) {
        let pairs = self.copied.as_flattened().iter().zip(totals.0.as_flattened());
        for (counter, &len) in pairs.filter(|&(_, &len)| len > 0) {
            counter.fetch_add(len, Relaxed);
        }
    }

    pub(crate) fn read(&self, device: MemoryStats, pinned: MemoryStats) -> Stats {
        let copied = |from: usize, to: usize| ByteSize::new(self.copied[from][to].load(Relaxed));
        let copied = CopyStats {
            host_to_device: copied(1, 0),
            device_to_host: copied(0, 1),
            device_to_device: copied(0, 0),
            host_to_host: copied(1, 1),
        };
        let graphs = GraphStats {
            captures: self.captures.load(Relaxed),
            instantiations: self.instantiations.load(Relaxed),
            patches: self.patches.load(Relaxed),
            replays: self.replays.load(Relaxed),
        };
        Stats { device, pinned, copied, graphs }
    }
}
