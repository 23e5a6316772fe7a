//! The user's own host memory as the storage of a tensor.

use super::claim::Claim;
use super::storage::Body;
use super::{Lease, Storage};
use crate::order::Points;
use crate::{Context, Place, Rejected, Shape, Tensor, refuse};
use gangway_core::{Access, Backend, ByteSize, DType, Element, HostAddress, MemoryHandle, Result};
use memmap2::{Mmap, MmapMut};
use parking_lot::Mutex;
use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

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
    pub(super) address: HostAddress,
    pub(super) shape: Shape,
    pub(super) dtype: DType,
    pub(super) access: Access,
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
        // SAFETY: it derefs to initialised elements that stay in place, which it either owns alone
        // or lends read-only, as every other owner has them.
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
        let wrapped = match (&self.storage.body, self.place()) {
            (Body::Wrapped(wrapped), Place::Pageable) => wrapped,
            (_, Place::Device) => refuse!(WrongPlace, "a device tensor is not host memory"),
            (_, place) => refuse!(Overlap, "the tensor is {place} memory, page-locked already"),
        };
        let _no_guards = Lease::new(&self.storage, wrapped.access)?;
        let (bytes, mut lent) = (self.bytes(), wrapped.lent.lock());
        if let Some(other) = lent.iter().find(|other| overlap(other, &bytes)) {
            refuse!(Overlap, "bytes {bytes:?} of the storage overlap registered bytes {other:?}");
        }
        lent.push(bytes.clone());
        let address = wrapped.address.offset(bytes.start);
        let lender = Some(Lender { storage: self.storage.clone(), bytes });
        Ok(HostLoan {
            lender,
            ..HostLoan::new(address, self.shape(), self.dtype(), wrapped.access)
        })
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Gives a tensor's bytes back to their storage when it is dropped.
struct Lender {
    storage: Arc<Storage>,
    bytes: Range<usize>,
}

impl Drop for Lender {
    fn drop(&mut self) {
        if let Body::Wrapped(wrapped) = &self.storage.body {
            wrapped.lent.lock().retain(|bytes| *bytes != self.bytes);
        }
    }
}

/// The fields are dropped in this order, so the memory goes last.
pub(super) struct Wrapped {
    pub(super) address: HostAddress,
    pub(super) access: Access,
    registration: Option<(MemoryHandle, Claim)>,
    /// The registration could not be ended, so the device may touch the memory for good.
    is_stranded: bool,
    /// The parts that have been lent on to another storage.
    lent: Mutex<Vec<Range<usize>>>,
    lender: Option<Lender>,
    owner: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Wrapped {
    pub(super) fn registered(&self) -> Option<MemoryHandle> {
        self.registration.as_ref().map(|&(memory, _)| memory)
    }

    pub(super) fn check_not_lent(&self, bytes: &Range<usize>) -> Result<()> {
        if self.lent.lock().iter().any(|lent| overlap(lent, bytes)) {
            refuse!(InUse, "these bytes are registered: use the registration's tensor");
        }
        Ok(())
    }

    /// Waits for `pending` and ends the registration, unless there is no telling what uses it.
    /// Returns whether it is over. There is one try, as a failed release still spends its handle.
    pub(super) fn unregister(&mut self, context: &Context, pending: Option<Points>) -> bool {
        if let Some((memory, claim)) = self.registration.take() {
            // SAFETY: the memory is registered with this context, and idle by then.
            let release = |backend: &Backend| unsafe { backend.host().unregister(memory) };
            let is_idle = pending.is_some_and(|pending| context.0.order.drain(&pending));
            self.is_stranded = !(is_idle && context.0.driver.release(release));
            if self.is_stranded {
                std::mem::forget(claim);
            }
        }
        !self.is_stranded
    }

    /// Keeps the memory for good, because the device may still touch it.
    pub(super) fn leak(&mut self) {
        std::mem::forget((self.lender.take(), self.take_owner()));
    }

    pub(super) fn take_owner(&mut self) -> Option<Box<dyn Any + Send>> {
        self.owner.get_mut().take()
    }
}

/// What [`wrap`] makes of the memory.
#[derive(Clone, Copy)]
pub(super) enum Wrapping<'a> {
    Pageable,
    PageableReadOnly,
    Registered(&'a Context, Access),
}

/// Makes a tensor that owns `memory`, or hands that back with the reason.
pub(super) fn wrap<M: HostMemory>(
    memory: M,
    wrapping: Wrapping<'_>,
) -> Result<Tensor, Rejected<M>> {
    let mut memory = Box::new(memory);
    let (mut wrapped, shape, dtype, len) = match prepare(&mut *memory, wrapping) {
        Ok(parts) => parts,
        Err(error) => return Err(Rejected { error, value: *memory }),
    };
    *wrapped.owner.get_mut() = Some(memory);
    let context = match wrapping {
        Wrapping::Registered(context, _) => Some(context),
        _ => None,
    };
    let storage = Storage::new(context, len, Body::Wrapped(Box::new(wrapped)), Default::default());
    Ok(Tensor::whole(storage, shape, dtype))
}

fn prepare(
    memory: &mut impl HostMemory,
    wrapping: Wrapping<'_>,
) -> Result<(Wrapped, Shape, DType, usize)> {
    let HostLoan { address, shape, dtype, access: allowed, lender } = memory.lend()?;
    let len = shape.byte_len(dtype)?;
    if len > 0 && !address.get().is_multiple_of(dtype.alignment().get()) {
        refuse!(Misaligned, "address {:#x} is not aligned for {dtype}", address.get());
    }
    let (access, registration) = match wrapping {
        Wrapping::Pageable => (allowed, None),
        Wrapping::PageableReadOnly => (Access::Read, None),
        Wrapping::Registered(_, access) if access.writes() && !allowed.writes() => {
            refuse!(ReadOnly, "the memory cannot be written: use `register_read_only`")
        }
        Wrapping::Registered(_, access) if len == 0 => (access, None),
        Wrapping::Registered(context, access) => {
            let claim = Claim::new(address, len)?;
            // SAFETY: `HostMemory` vouches for the range, the claim shows that it overlaps no
            // other, and the storage keeps the memory until it has unregistered.
            let handle = context.0.driver.call(|backend| unsafe {
                backend.host().register(address, ByteSize::new(len), access)
            })?;
            (access, Some((handle, claim)))
        }
    };
    let (is_stranded, lent, owner) = Default::default();
    Ok((
        Wrapped { address, access, registration, is_stranded, lent, lender, owner },
        shape,
        dtype,
        len,
    ))
}

impl Tensor {
    /// A pageable tensor that owns `memory`, with no copy. A file mapping can be uploaded this way.
    pub fn from_host(memory: impl HostMemory) -> Result<Self> {
        Ok(Self::try_from_host(memory)?)
    }

    pub(crate) fn try_from_host<M: HostMemory>(memory: M) -> Result<Self, Rejected<M>> {
        wrap(memory, Wrapping::Pageable)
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
        let words = crate::tensor::zeroed_vec::<u64>(shape.byte_len(dtype)?.div_ceil(8))?;
        Self::from_host(words)?.view_bytes(ByteSize::ZERO, shape, dtype)
    }
}
