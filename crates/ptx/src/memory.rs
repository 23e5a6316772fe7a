//! The global memory that a host lends to a launch.

use crate::Lender;
use std::ops::Range;

/// The bytes of a [`Stretch`] that were never written, counted from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unwritten(Vec<Range<usize>>);

impl Unwritten {
    /// The ranges, in order, none empty and none touching the next.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.0
    }

    /// The parts of the ranges that lie within `bytes`.
    pub(crate) fn within(&self, bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.0.partition_point(|range| range.end <= bytes.start);
        (self.0[first..].iter())
            .take_while(move |range| range.start < bytes.end)
            .map(move |range| range.start.max(bytes.start)..range.end.min(bytes.end))
    }
}

impl From<Range<usize>> for Unwritten {
    fn from(range: Range<usize>) -> Self {
        std::iter::once(range).collect()
    }
}

/// The ranges may overlap and come in any order.
impl FromIterator<Range<usize>> for Unwritten {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

pub(crate) enum Bytes<'a> {
    ReadOnly(&'a [u8]),
    Writable(&'a mut [u8]),
}

impl Bytes<'_> {
    pub(crate) fn reborrow(&mut self) -> Bytes<'_> {
        match self {
            Self::ReadOnly(bytes) => Bytes::ReadOnly(bytes),
            Self::Writable(bytes) => Bytes::Writable(bytes),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> &[u8] {
        match self {
            Self::ReadOnly(bytes) => bytes,
            Self::Writable(bytes) => bytes,
        }
    }
}

impl std::fmt::Debug for Bytes<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.get().len())
    }
}

/// Bytes of the host's that a kernel sees at a device address. Stretches may not overlap.
#[derive(Debug)]
pub struct Stretch<'a> {
    pub(crate) address: u64,
    pub(crate) bytes: Bytes<'a>,
    pub(crate) unwritten: Unwritten,
}

impl<'a> Stretch<'a> {
    /// `bytes` at `address`, all of them written.
    pub fn new(address: u64, bytes: &'a mut [u8]) -> Self {
        Self { address, bytes: Bytes::Writable(bytes), unwritten: Unwritten::default() }
    }

    /// The same for bytes that no writable view lies in. A variable in them is read-only.
    pub fn read_only(address: u64, bytes: &'a [u8]) -> Self {
        Self { address, bytes: Bytes::ReadOnly(bytes), unwritten: Unwritten::default() }
    }

    /// Says which bytes were never written.
    #[must_use]
    pub fn with_unwritten(mut self, unwritten: impl Into<Unwritten>) -> Self {
        self.unwritten = unwritten.into();
        self
    }
}

/// What a kernel may do with a [`View`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Permission {
    /// It may read.
    ReadOnly,
    /// It may read and write.
    Writable,
}

/// A named range of one stretch that a kernel may touch. Views may overlap or be adjacent.
#[derive(Clone, Debug)]
pub struct View<'a> {
    pub(crate) name: &'a str,
    pub(crate) addresses: Range<u64>,
    pub(crate) permission: Permission,
    pub(crate) element_size: usize,
    pub(crate) parameter: Option<usize>,
}

impl<'a> View<'a> {
    /// A view of the bytes at these device addresses. An empty one needs no stretch.
    pub fn new(name: &'a str, addresses: Range<u64>, permission: Permission) -> Self {
        Self { name, addresses, permission, element_size: 1, parameter: None }
    }

    /// Makes findings count in elements of this many bytes.
    #[must_use]
    pub fn with_element_size(mut self, bytes: usize) -> Self {
        self.element_size = bytes.max(1);
        self
    }

    /// Says that the pointer at this byte offset of the parameters, alone or in a struct, is this
    /// view's. An access through a pointer derived from it must then stay within this view. Any
    /// other pointer, such as one read from a table, may touch any view.
    #[must_use]
    pub fn passed_at(mut self, offset: usize) -> Self {
        self.parameter = Some(offset);
        self
    }
}

/// Names a stretch of a [`Memory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StretchId(usize);

/// Names a view of a [`Memory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ViewId(pub(crate) usize);

impl ViewId {
    /// How many views were added before this one.
    pub fn index(self) -> usize {
        self.0
    }
}

/// All the global memory that a launch may touch: stretches of bytes, and views into them.
#[derive(Debug, Default)]
pub struct Memory<'a> {
    pub(crate) stretches: Vec<Stretch<'a>>,
    pub(crate) views: Vec<View<'a>>,
    pub(crate) lender: Option<&'a dyn Lender>,
}

impl<'a> Memory<'a> {
    /// Device addresses must be below this. The interpreter's own windows lie above it.
    pub const ADDRESS_END: u64 = 0xfff0 << 48;

    /// No memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Memory for one launch, in which the kernel may touch all that `lender` has, its module's
    /// variables included. An access is judged by its address alone.
    pub fn lent_by(lender: &'a dyn Lender) -> Self {
        Self { lender: Some(lender), ..Self::default() }
    }

    /// Lends bytes. A kernel can touch only those in a view or in one of its module's variables.
    pub fn add_stretch(&mut self, stretch: Stretch<'a>) -> StretchId {
        self.stretches.push(stretch);
        StretchId(self.stretches.len() - 1)
    }

    /// Lets a kernel touch part of a stretch.
    pub fn add_view(&mut self, view: View<'a>) -> ViewId {
        self.views.push(view);
        ViewId(self.views.len() - 1)
    }

    /// The bytes of a stretch that are unwritten now. A launch removes those that it writes, and
    /// adds those that it copies unwritten bytes to, even if it ends in a finding.
    ///
    /// # Panics
    ///
    /// If `stretch` came from another `Memory` with more stretches.
    pub fn unwritten(&self, stretch: StretchId) -> &Unwritten {
        &self.stretches[stretch.0].unwritten
    }
}
