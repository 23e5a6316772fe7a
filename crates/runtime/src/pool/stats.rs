//! What a pool reports about its memory.

use gangway_core::{ByteSize, Error, Origin};
use std::fmt;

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
    /// The most that was live since the peaks were last [reset](crate::Context::reset_peaks). It is exact while one thread at a time allocates, and is never
    /// too high. It can miss a peak that several threads reach together from the blocks that they
    /// keep for reuse, which are at most 32 each.
    pub peak_live: ByteSize,
    /// The most that was reserved since then.
    pub peak_reserved: ByteSize,
    /// Blocks handed out.
    pub allocations: u64,
    /// Allocations that the driver made. Each page of virtual memory is one.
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
    /// The part of `cached` that the driver cannot have back, because it lies between live blocks.
    pub fragmented: ByteSize,
    /// Whether the [expandable pool](crate::DevicePool::Expandable) would have had room.
    pub expandable_would_help: bool,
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
        if self.fragmented > ByteSize::ZERO {
            write!(f, "; {} is lost to fragmentation", self.fragmented)?;
        }
        if self.expandable_would_help {
            f.write_str(", which `DevicePool::Expandable` or GANGWAY_EXPANDABLE=1 would avoid")?;
        }
        if requested > largest_possible {
            write!(f, "; nothing above {largest_possible} can ever fit")?;
        }
        Ok(())
    }
}
