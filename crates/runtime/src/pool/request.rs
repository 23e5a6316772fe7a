//! What is asked of a pool, and the sizes of the segments that serve it.

use super::blocks::Class;
use super::{MemoryKind, Reuse, pages};
use gangway_core::{Capability, DeviceInfo, HostCaching, Origin};

const MIB: usize = 1 << 20;
/// Requests up to this size have segments of their own, so that they cannot pin down large ones.
pub(super) const SMALL: usize = MIB;
/// Segments are multiples of this: under 1% of 256 MiB.
pub(super) const SEGMENT_STEP: usize = 2 * MIB;
/// Device requests below half of this share segments of up to this size.
const MEDIUM_SEGMENT: usize = 20 * MIB;
/// A block above this size is not split for less than an eighth of it, until memory runs short.
const OVERSIZE: usize = 64 * MIB;

/// The class of device requests above [`SMALL`].
pub(super) const LARGE: Class = 1;
/// The class of the segments that each hold one model's weights.
pub(super) const WEIGHTS: Class = 4;

/// How a context's device pool gets memory from the driver.
///
/// ```
/// use gangway::{ContextOptions, DeviceName, DevicePool};
///
/// let options = ContextOptions::new().device_pool(DevicePool::Expandable);
/// let ctx = "sim".parse::<DeviceName>()?.open_with(&options)?;
/// assert_eq!(ctx.device_pool(), DevicePool::Expandable);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DevicePool {
    /// In segments of a fixed size, each of which goes back only when all of it is free.
    #[default]
    Fixed,
    /// In pages of virtual memory, each of which goes back when it is free, wherever it lies. It
    /// needs [`Capability::VirtualMemory`].
    Expandable,
}

/// The sort of memory that a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolKind {
    Device,
    Pinned(HostCaching),
}

impl PoolKind {
    pub(crate) const PINNED: Self = Self::Pinned(HostCaching::Cached);

    #[inline]
    pub(crate) fn memory(self) -> MemoryKind {
        if self == Self::Device { MemoryKind::Device } else { MemoryKind::Pinned }
    }

    /// Its class for small requests, then for large ones.
    #[inline]
    pub(super) fn classes(self) -> [Class; 2] {
        if self == Self::Pinned(HostCaching::WriteCombined) { [2, 3] } else { [0, LARGE] }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) kind: PoolKind,
    /// In bytes. A pool is never asked for zero bytes.
    pub(crate) len: usize,
    pub(crate) reuse: Reuse,
    pub(crate) origin: Origin,
}

impl Request {
    /// The class of the blocks that serve it, once it is aligned to `size`.
    #[inline]
    pub(super) fn class(self, size: usize) -> Class {
        self.kind.classes()[usize::from(size > SMALL)]
    }
}

/// A request that its thread's cache could not meet.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub(super) request: Request,
    /// Its length, aligned.
    pub(super) size: usize,
    pub(super) class: Class,
}

/// What several blocks that are cut from one are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Run {
    /// Buffers that come and go like any others.
    Batch,
    /// A model's device tensors. A stranger in the space of one that was freed would keep all of
    /// their memory from the driver, so they get a segment that others stay out of.
    Weights,
}

impl Run {
    /// The class for `count` blocks of `size` bytes in all, if it is not that of a single block.
    pub(super) fn own_class(self, count: usize, size: usize) -> Option<Class> {
        (self == Self::Weights && count > 1 && size >= MEDIUM_SEGMENT / 2).then_some(WEIGHTS)
    }
}

/// One pool's rules for sizes.
pub(super) struct Sizes {
    alignment: usize,
    /// No larger request can be met, whatever the cap.
    pub(super) largest: usize,
    /// Whether two tensors may share one of the driver's allocations.
    pub(super) divisible: bool,
}

impl Sizes {
    pub(super) fn new(info: &DeviceInfo, kind: MemoryKind) -> Self {
        let (all, divisible) = match kind {
            MemoryKind::Device => (info.total_memory.get(), true),
            MemoryKind::Pinned => {
                (pages::physical_memory(), info.supports(Capability::CoherentHostMemory))
            }
        };
        let largest = info.limits.max_allocation.get().min(all).min(isize::MAX as usize / 2);
        Self { alignment: info.limits.alignment.get(), largest, divisible }
    }

    #[inline]
    pub(super) fn aligned(&self, len: usize) -> Option<usize> {
        Some(len.checked_add(self.alignment - 1)? & !(self.alignment - 1))
    }

    /// The largest block that a request of `size` takes until memory runs short.
    pub(super) fn largest_fit(&self, size: usize) -> usize {
        match self.divisible {
            true => size.saturating_mul(8).max(OVERSIZE),
            false => size + size.min(SEGMENT_STEP),
        }
    }

    /// The segment that is made for a request of `size` until memory runs short. A shared one
    /// leaves little over if it fills up with blocks of that size, as a model's layers make it do.
    pub(super) fn segment(&self, kind: PoolKind, size: usize, cap: usize) -> usize {
        let wastes_little = |segment: &usize| segment % size <= segment / 8;
        let preferred = match size {
            _ if !self.divisible => size,
            _ if kind != PoolKind::Device || size >= MEDIUM_SEGMENT / 2 => {
                size.next_multiple_of(SEGMENT_STEP)
            }
            ..=SMALL => {
                (1..4).map(|it| it * SEGMENT_STEP).find(wastes_little).unwrap_or(SEGMENT_STEP)
            }
            _ => (MEDIUM_SEGMENT / size * size).next_multiple_of(SEGMENT_STEP),
        };
        preferred.min(self.largest.min(cap) / self.alignment * self.alignment).max(size)
    }
}
