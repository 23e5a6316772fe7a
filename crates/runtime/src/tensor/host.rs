//! Tensors over the user's own host memory.

use super::{Rejected, Shape, Tensor, or_reject};
use crate::context::Context;
use crate::refuse;
use crate::storage::{Backing, HostAccess, Lender, Place, Storage, UserMemory};
use gangway_core::{Access, ByteSize, DType, Element, HostAddress, Origin, Result};
use memmap2::{Mmap, MmapMut};
use std::fmt;
use std::sync::Arc;
use sync_wrapper::SyncWrapper;

/// Host memory that a tensor can wrap, or a context register, with no copy.
///
/// # Safety
///
/// The bytes that [`lend`](Self::lend) describes are initialised, allow the stated access, and stay
/// in place until the value is dropped or next used. Until then no one else writes them, nor reads
/// them if they are writable.
pub unsafe trait HostMemory: Send + 'static {
    /// Describes the memory. The value does not move while the loan is in use.
    fn lend(&mut self) -> Result<HostLoan>;
}

/// What a [`HostMemory`] lends.
pub struct HostLoan {
    address: HostAddress,
    shape: Shape,
    dtype: DType,
    access: Access,
    lender: Option<Lender>,
}

impl HostLoan {
    /// Elements at `address`. They can always be read, and `access` says whether written too.
    pub fn new(
        address: HostAddress,
        shape: impl Into<Shape>,
        dtype: DType,
        access: Access,
    ) -> Self {
        Self { address, shape: shape.into(), dtype, access, lender: None }
    }

    fn writable<T: Element>(elements: &mut [T]) -> Result<Self> {
        let address = HostAddress::new(elements.as_mut_ptr());
        Ok(Self::new(address, [elements.len()], T::DTYPE, Access::ReadWrite))
    }

    fn read_only<T: Element>(elements: &[T]) -> Result<Self> {
        Ok(Self::new(HostAddress::new(elements.as_ptr()), [elements.len()], T::DTYPE, Access::Read))
    }
}

impl fmt::Debug for HostLoan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostLoan({}{} at {:?}, {:?})", self.dtype, self.shape, self.address, self.access)
    }
}

macro_rules! host_memory {
    ($([$($generics:tt)*] $memory:ty => $loan:ident;)*) => {$(
        // SAFETY: it derefs to initialised elements that stay in place, which it either owns alone,
        // or shares with owners that can only read them and then lends read-only.
        unsafe impl<$($generics)*> HostMemory for $memory {
            fn lend(&mut self) -> Result<HostLoan> {
                HostLoan::$loan(self)
            }
        }
    )*};
}

host_memory! {
    [T: Element] Vec<T> => writable;
    [T: Element] Box<[T]> => writable;
    [T: Element] Arc<[T]> => read_only;
    [] MmapMut => writable;
    [] Mmap => read_only;
    [] Arc<Mmap> => read_only;
}

/// A pageable tensor lends its own bytes. Other handles on them are refused access meanwhile.
// SAFETY: the loan keeps the storage alive, and every host access checks the lent ranges.
unsafe impl HostMemory for Tensor {
    fn lend(&mut self) -> Result<HostLoan> {
        let (storage, origin) = (self.storage(), Origin::caller());
        let &UserMemory { address, access, .. } = match (&storage.backing, self.place()) {
            (Backing::User(memory), Place::Pageable) => &**memory,
            (_, Place::Device) => refuse!(WrongPlace, "a device tensor is not host memory"),
            (_, place) => refuse!(Overlap, "the tensor is {place} memory, page-locked already"),
        };
        let _no_guards =
            HostAccess::holding(storage, self.offset..self.offset, self.bytes(), access, origin)?;
        let loan = HostLoan::new(address.offset(self.offset), self.shape(), self.dtype(), access);
        Ok(HostLoan { lender: Some(Lender::new(storage, self.bytes())?), ..loan })
    }
}

/// Makes a tensor that owns `memory`, or hands that back with the reason. It is registered if there
/// is a `context`, and allows `access`, or else all that the memory allows.
pub(crate) fn wrap<M: HostMemory>(
    memory: M,
    context: Option<&Context>,
    access: Option<Access>,
) -> Result<Tensor, Rejected<M>> {
    let mut owner = Box::new(memory);
    let HostLoan { address, shape, dtype, access: most, lender } = or_reject!(owner.lend(), *owner);
    let (len, access) = (or_reject!(shape.byte_len(dtype), *owner), access.unwrap_or(most));
    let prepare = || {
        if len > 0 && !address.get().is_multiple_of(dtype.alignment().get()) {
            refuse!(Misaligned, "address {:#x} is not aligned for {dtype}", address.get());
        }
        if access.writes() && !most.writes() {
            refuse!(ReadOnly, "the memory cannot be written: use `register_read_only`");
        }
        // SAFETY: `HostMemory` vouches for the range, and the memory gets its owner below.
        unsafe { UserMemory::new(address, len, access, lender, context) }
    };
    let mut memory = or_reject!(prepare(), *owner);
    memory.owner = Some(SyncWrapper::new(owner));
    Ok(Tensor::whole(Storage::new(context, len, Backing::User(memory), None), shape, dtype))
}

/// Like `vec![0; len]`, with an error where that would abort.
pub(crate) fn zeroed_vec<T: Element>(len: usize) -> Result<Vec<T>> {
    let Ok(zeroed) = bytemuck::allocation::try_zeroed_vec(len) else {
        let size = ByteSize::new(len.saturating_mul(size_of::<T>()));
        refuse!(OutOfMemory, "out of pageable host memory: asked for {size}");
    };
    Ok(zeroed)
}

impl Tensor {
    /// A pageable tensor that owns `memory`, with no copy. A file mapping can be uploaded this way.
    pub fn from_host(memory: impl HostMemory) -> Result<Self> {
        Ok(wrap(memory, None, None)?)
    }

    /// A pageable tensor that owns `values`, with no copy.
    pub fn from_vec<T: Element>(shape: impl Into<Shape>, values: Vec<T>) -> Result<Self> {
        let shape = shape.into();
        shape.check_count(values.len())?;
        Self::from_host(values)?.reshape(shape)
    }

    /// A pageable tensor of any type, with a copy of `bytes`.
    #[track_caller]
    pub fn from_bytes(shape: impl Into<Shape>, dtype: DType, bytes: &[u8]) -> Result<Self> {
        let shape = shape.into();
        let len = shape.byte_len(dtype)?;
        if len != bytes.len() {
            refuse!(WrongShape, "{dtype}{shape} takes {len} bytes, not {}", bytes.len());
        }
        let tensor = Self::zeros(shape, dtype)?;
        tensor.write_bytes()?.copy_from_slice(bytes);
        Ok(tensor)
    }

    /// A pageable tensor whose bytes are zero.
    pub fn zeros(shape: impl Into<Shape>, dtype: DType) -> Result<Self> {
        let shape = shape.into();
        let words = zeroed_vec::<u64>(shape.byte_len(dtype)?.div_ceil(8))?;
        Self::from_host(words)?.view_bytes(ByteSize::ZERO, shape, dtype)
    }
}
