//! Ranges of memory, their sizes and their addresses.

use crate::MemoryHandle;
use std::fmt;

/// A range of bytes in one allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The allocation.
    pub memory: MemoryHandle,
    /// Bytes from the allocation's start.
    pub offset: usize,
    /// Length in bytes.
    pub len: usize,
}

impl Region {
    /// The first `len` bytes of `memory`.
    pub const fn new(memory: MemoryHandle, len: usize) -> Self {
        Self { memory, offset: 0, len }
    }

    /// The `len` bytes that start `offset` bytes into this region. Bounds are not checked.
    #[must_use]
    pub const fn part(self, offset: usize, len: usize) -> Self {
        Self { memory: self.memory, offset: self.offset + offset, len }
    }

    /// The offset just past the last byte.
    pub const fn end(self) -> usize {
        self.offset + self.len
    }
}

/// What work, or the host, does to a range of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Reads it.
    Read,
    /// Writes some or all of it. Bytes that are not written keep their values.
    Write,
    /// Reads and writes it.
    ReadWrite,
}

impl Access {
    /// Whether the earlier contents are read.
    pub const fn reads(self) -> bool {
        !matches!(self, Self::Write)
    }

    /// Whether the contents can change.
    pub const fn writes(self) -> bool {
        !matches!(self, Self::Read)
    }
}

/// Where the host finds some memory. A kernel cannot use it: see [`DeviceAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostAddress(usize);

impl HostAddress {
    /// The address that `pointer` holds.
    pub fn new<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }

    /// The address as a number.
    pub const fn get(self) -> usize {
        self.0
    }

    /// The address as a pointer.
    pub fn as_ptr<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// The address `bytes` further on.
    #[must_use]
    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// Where a kernel finds some memory. The host cannot use it: see [`HostAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceAddress(u64);

impl DeviceAddress {
    /// The address of nothing, which empty tensors have.
    pub const NULL: Self = Self(0);

    /// Wraps a driver's device pointer.
    pub const fn new(address: u64) -> Self {
        Self(address)
    }

    /// The address as a number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The address as the pointer that a C library takes. The host must not read through it.
    pub const fn as_ptr<T>(self) -> *mut T {
        std::ptr::without_provenance_mut(self.0 as usize)
    }

    /// The address `bytes` further on.
    #[must_use]
    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }
}

impl fmt::Display for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// An amount of memory. Arithmetic saturates.
///
/// ```
/// # use gangway_core::ByteSize;
/// assert_eq!(ByteSize::kib(1536).to_string(), "1.5 MiB");
/// assert_eq!(ByteSize::new(40).to_string(), "40 B");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(usize);

impl ByteSize {
    /// No bytes.
    pub const ZERO: Self = Self(0);
    /// The largest size, which stands for "no limit".
    pub const MAX: Self = Self(usize::MAX);

    /// So many bytes.
    pub const fn new(bytes: usize) -> Self {
        Self(bytes)
    }

    /// So many times 2¹⁰ bytes.
    pub const fn kib(count: usize) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    /// So many times 2²⁰ bytes.
    pub const fn mib(count: usize) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// So many times 2³⁰ bytes.
    pub const fn gib(count: usize) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// The number of bytes.
    pub const fn get(self) -> usize {
        self.0
    }
}

impl std::ops::Add for ByteSize {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::ops::Sub for ByteSize {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for ByteSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, std::ops::Add::add)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0.checked_ilog(1024).unwrap_or(0) {
            0 => f.pad(&format!("{} B", self.0)),
            power => {
                let amount = self.0 as f64 / 1024_f64.powi(power as i32);
                f.pad(&format!("{amount:.1} {}", UNITS[power as usize]))
            }
        }
    }
}
