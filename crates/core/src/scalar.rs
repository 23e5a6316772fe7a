//! One typed value, as a kernel receives it.

use crate::{DType, Element};

/// One element of some type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, align(8))]
pub struct Scalar {
    bytes: [u8; 8],
    dtype: DType,
}

impl Scalar {
    /// Wraps a Rust value.
    pub fn new<T: Element>(value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self { bytes, dtype: T::DTYPE }
    }

    /// The element of type `dtype` that the low bits of `bits` encode.
    #[inline]
    pub const fn from_bits(dtype: DType, bits: u64) -> Self {
        Self { bytes: (bits & u64::MAX >> (64 - dtype.bits())).to_le_bytes(), dtype }
    }

    /// The value's type.
    pub const fn dtype(self) -> DType {
        self.dtype
    }

    /// The value's encoding, zero-extended.
    pub const fn bits(self) -> u64 {
        u64::from_le_bytes(self.bytes)
    }

    /// The value's bytes, aligned for its type.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.dtype.alignment().get()]
    }

    /// The value, if it is a `T`.
    pub fn get<T: Element>(self) -> Option<T> {
        (self.dtype == T::DTYPE).then(|| bytemuck::pod_read_unaligned(self.as_bytes()))
    }
}

#[cfg(target_endian = "big")]
compile_error!("Gangway needs a little-endian host, as its devices and checkpoints are");
