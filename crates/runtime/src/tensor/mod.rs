//! Tensors and their views.

mod allocate;
mod growable;
mod guard;
mod host;
mod minifloat;
mod nested;
mod register;
mod shape;
mod spans;
mod value;

pub use growable::GrowableTensor;
pub use guard::{ReadGuard, WriteGuard};
pub use host::{HostLoan, HostMemory};
pub use nested::{Nested, Visitor};
pub use register::{Registration, Rejected};
pub use shape::Shape;
pub use spans::Spans;
pub(crate) use spans::{Span, SpanSet};
pub use value::{ScalarSlot, Value};

pub(crate) use host::{wrap, zeroed_vec};
pub(crate) use nested::{Signature, for_each_tensor, tensors_of};
pub(crate) use register::or_reject;
pub(crate) use value::{Number, SlotId};

use crate::context::Context;
use crate::order::Use;
use crate::pool::PoolKind;
use crate::refuse;
use crate::storage::{AddressBook, Backing, Handle, Place, SharedStorage, Storage, StorageId};
use gangway_core::{
    Access, ByteSize, Capability, DType, DeviceAddress, Element, HostAddress, HostCaching, Region,
    Result, ZeroCopy,
};
use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

/// Contiguous elements in shared storage. A clone is another handle on the same bytes.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let matrix = ctx.pinned_from([2, 2], &[1, 2, 3, 4])?;
/// stream.zero(&matrix.rows(1..)?)?; // a view
/// matrix.write::<i32>()?[0] = 9; // waits for the fill
/// assert_eq!(*matrix.read::<i32>()?, [9, 2, 0, 0]);
/// assert_eq!(stream.to_device(&matrix)?.place(), gangway::Place::Device);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    /// Its storage, or an [alias](Self::alias) of it.
    handle: Handle,
    /// In bytes.
    pub(crate) offset: usize,
    pub(crate) byte_len: usize,
    shape: Shape,
    dtype: DType,
    needs_gradient: bool,
    /// The handle came from [`Tensor::mapped`].
    mapped: bool,
}

impl Tensor {
    /// All of `storage`, which is as long as `shape` and `dtype` say.
    #[inline]
    pub(crate) fn whole(storage: SharedStorage, shape: Shape, dtype: DType) -> Self {
        let (byte_len, needs_gradient, mapped) = (storage.len, false, false);
        Self { handle: storage.into(), offset: 0, byte_len, shape, dtype, needs_gradient, mapped }
    }

    /// All of `storage`, as bytes.
    #[inline]
    pub(crate) fn flat(storage: SharedStorage) -> Self {
        let shape = [storage.len].into();
        Self::whole(storage, shape, DType::U8)
    }

    #[inline]
    pub(crate) fn storage(&self) -> &SharedStorage {
        if let Backing::Alias(storage, _) = &self.handle.backing { storage } else { &self.handle }
    }

    /// The same tensor under a new [name](Self::name), which its views inherit. A capture keeps the
    /// uses of different names apart, so that they can be replaced one by one.
    pub(crate) fn alias(&self) -> Self {
        self.clone().named(StorageId::fresh_name())
    }

    /// The same tensor under a name that it, or an alias of it, has had before.
    pub(crate) fn named(self, name: StorageId) -> Self {
        if name == self.name() {
            return self;
        }
        let alias = Backing::Alias(self.storage().clone(), name);
        Self { handle: Storage::new(None, 0, alias, None).into(), ..self }
    }

    /// The id of its storage, or of its alias of that.
    #[inline]
    pub(crate) fn name(&self) -> StorageId {
        if let Backing::Alias(_, name) = self.handle.backing { name } else { self.handle.id() }
    }

    /// The capture of the graphed function whose body made it, or was given it as an argument.
    pub(crate) fn made_in(&self) -> Option<u64> {
        self.handle.made_in
    }

    /// The extent along each dimension.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.count().unwrap_or(usize::MAX)
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.byte_len == 0
    }

    /// The bytes that the elements take.
    pub fn size(&self) -> ByteSize {
        ByteSize::new(self.byte_len)
    }

    /// How far into its storage the tensor starts.
    pub fn offset(&self) -> ByteSize {
        ByteSize::new(self.offset)
    }

    /// Where the bytes are.
    #[inline]
    pub fn place(&self) -> Place {
        if self.mapped { Place::Mapped } else { self.storage().place() }
    }

    /// The context that it belongs to. A pageable tensor has none.
    #[inline]
    pub fn context(&self) -> Option<&Context> {
        self.storage().context.as_ref()
    }

    /// How the host caches a tensor from the pinned pool. `None` for any other.
    pub fn host_caching(&self) -> Option<HostCaching> {
        match self.storage().backing {
            Backing::Pooled { kind: PoolKind::Pinned(caching), .. } => Some(caching),
            _ => None,
        }
    }

    /// Whether the two are views of one storage, overlapping or not.
    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.storage(), other.storage())
    }

    /// Whether it was marked by [`needing_gradient`](Self::needing_gradient).
    #[inline]
    pub fn needs_gradient(&self) -> bool {
        self.needs_gradient
    }

    /// Marks this handle and its views, so that [`move_pinned`](crate::Stream::move_pinned) leaves
    /// them where they are. Gangway computes no gradients itself.
    #[must_use]
    pub fn needing_gradient(self) -> Self {
        Self { needs_gradient: true, ..self }
    }

    /// A pinned tensor as [mapped](Place::Mapped) memory, which operations accept as they do device
    /// memory. Every access then crosses the link, so this has to be asked for.
    pub fn mapped(&self) -> Result<Self> {
        match self.place() {
            Place::Pinned | Place::Mapped => Ok(Self { mapped: true, ..self.clone() }),
            place => refuse!(WrongPlace, "only pinned memory can be mapped, not {place} memory"),
        }
    }

    /// A view of the same elements with another shape.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        shape
            .check_count(self.len())
            .map_err(|error| error.context(format!("reshaping {self:?}")))?;
        Ok(self.view(self.offset, self.byte_len, shape, self.dtype))
    }

    /// A view of a range of the first dimension.
    pub fn rows(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Some(&rows) = self.shape.dims().first() else {
            refuse!(WrongShape, "a scalar tensor has no rows");
        };
        let Range { start, end } = self.shape.resolve(range, rows, "rows")?;
        let offset = self.shape.with_rows(start).size(self.dtype)?;
        self.view_bytes(offset, self.shape.with_rows(end - start), self.dtype)
    }

    /// How many rows it has, and the bytes in each.
    pub(crate) fn row_layout(&self) -> Result<(usize, usize)> {
        let Some(&rows) = self.shape.dims().first() else {
            refuse!(WrongShape, "a scalar tensor has no rows");
        };
        Ok((rows, self.shape.with_rows(1).byte_len(self.dtype)?))
    }

    /// A view that starts `offset` into this tensor, and takes the bytes there as any type.
    pub fn view_bytes(
        &self,
        offset: ByteSize,
        shape: impl Into<Shape>,
        dtype: DType,
    ) -> Result<Self> {
        let (start, shape) = (offset.get(), shape.into());
        let len = shape.byte_len(dtype)?;
        if start > self.byte_len || len > self.byte_len - start {
            refuse!(
                OutOfRange,
                "{dtype}{shape} at byte {start} is not within {} bytes",
                self.byte_len
            );
        }
        let offset = self.offset + start;
        if len > 0 && self.storage().alignment_at(offset) < dtype.alignment().get() {
            refuse!(Misaligned, "byte {start} of {self:?} is not aligned for {dtype}");
        }
        Ok(self.view(offset, len, shape, dtype))
    }

    /// Another view of the storage, with this handle's `needs_gradient` and `mapped` marks.
    #[inline]
    fn view(&self, offset: usize, byte_len: usize, shape: Shape, dtype: DType) -> Self {
        Self { handle: self.handle.clone(), offset, byte_len, shape, dtype, ..*self }
    }

    /// Where the host finds a host tensor. To touch the bytes, take a [guard](Self::read).
    pub fn host_address(&self) -> Result<HostAddress> {
        if !self.storage().is_host() {
            refuse!(WrongPlace, "a device tensor has no host address");
        }
        let address = self.storage().host_address().map(|address| address.offset(self.offset));
        Ok(address.unwrap_or(HostAddress::new(std::ptr::null::<u8>())))
    }

    /// Where a kernel finds the tensor. It fails for pageable memory, and on a backend with no
    /// addresses; it never falls back on the host address.
    ///
    /// The address holds for the tensor's life, so from now on the tensor can
    /// [sleep](crate::MemoryGroup) only if it is in virtual memory.
    pub fn kernel_address(&self) -> Result<DeviceAddress> {
        self.listed_address(Storage::fix_address)
    }

    /// Its address, by which it can then be looked up. `keep` stops it from moving.
    pub(crate) fn listed_address(&self, keep: fn(&Storage)) -> Result<DeviceAddress> {
        let (storage, Some(context)) = (self.storage(), self.context()) else {
            refuse!(WrongPlace, "kernels cannot reach pageable memory: pin it or register it");
        };
        context.driver().check()?;
        context.require(Capability::DeviceAddresses, "device addresses")?;
        if storage.len == 0 {
            return Ok(DeviceAddress::NULL);
        }
        storage.check_awake()?;
        keep(storage);
        // SAFETY: the region is the storage's, which is alive and stays where it is.
        let address =
            unsafe { context.driver().kernel_address(storage.region()?, storage.is_host()) }?;
        AddressBook::list(storage, address);
        Ok(address.offset(self.offset))
    }

    /// [`kernel_address`](Self::kernel_address) as a pointer to the tensor's own element type.
    pub fn kernel_ptr<T: Element>(&self) -> Result<*mut T> {
        self.check_dtype::<T>()?;
        Ok(self.kernel_address()?.as_ptr())
    }

    /// Whether kernels reach the tensor where it lies.
    pub fn zero_copy(&self) -> ZeroCopy {
        let Some(context) = self.context() else { return ZeroCopy::No };
        if !self.storage().is_host() || self.storage().len == 0 {
            return ZeroCopy::Yes;
        }
        let asked = self.storage().region().and_then(|region| {
            // SAFETY: the memory is live host memory of this context.
            context.driver().call(|backend| Ok(unsafe { backend.host().zero_copy(region.memory) }))
        });
        asked.unwrap_or(ZeroCopy::Unknown)
    }

    pub(crate) fn check_dtype<T: Element>(&self) -> Result<()> {
        if self.dtype != T::DTYPE {
            refuse!(WrongType, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        }
        Ok(())
    }

    /// Fails unless work on `context` can reach the tensor.
    #[inline(always)]
    pub(crate) fn check_reachable(&self, context: &Context) -> Result<()> {
        match self.context() {
            Some(own) if own == context => Ok(()),
            Some(own) => refuse!(
                WrongPlace,
                "the tensor belongs to another context, on {}: move it with `to_device`",
                own.info()
            ),
            None => {
                refuse!(WrongPlace, "the device cannot reach a pageable tensor: pin or move it")
            }
        }
    }

    /// Fails unless work on `context` can reach the tensor, and do `access` to it.
    #[inline(always)]
    pub(crate) fn check_usable(&self, context: &Context, access: Access) -> Result<()> {
        self.check_reachable(context)?;
        self.storage().check_writable(access)
    }

    /// Fails if it is asleep, or has rows that are not committed.
    #[inline]
    pub(crate) fn check_committed(&self) -> Result<()> {
        self.storage().check_committed(self.bytes())
    }

    /// Fails unless `other` has this tensor's type and shape.
    #[inline]
    pub(crate) fn check_like(&self, other: &Self, doing: &str) -> Result<()> {
        if self.dtype != other.dtype {
            refuse!(WrongType, "{doing}: types {} and {} differ", self.dtype, other.dtype);
        }
        if self.shape != other.shape {
            refuse!(WrongShape, "{doing}: shapes {} and {} differ", self.shape, other.shape);
        }
        Ok(())
    }

    /// Its bytes within its storage.
    #[inline]
    pub(crate) fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.byte_len
    }

    /// A use of its bytes.
    #[inline]
    pub(crate) fn used(&self, access: Access) -> Use<'_> {
        self.storage().used_in(self.bytes(), access)
    }

    /// Some of its bytes, as a flat tensor. `bytes` lies within it.
    pub(crate) fn byte_view(&self, bytes: Range<usize>) -> Self {
        self.view(self.offset + bytes.start, bytes.len(), [bytes.len()].into(), DType::U8)
    }

    #[inline]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.shares_storage(other)
            && self.offset.max(other.offset) < self.bytes().end.min(other.bytes().end)
    }

    /// Fails if a copy between the two would overlap itself.
    #[inline]
    pub(crate) fn check_apart(&self, from: &Self) -> Result<()> {
        if self.overlaps(from) {
            refuse!(Overlap, "copy: bytes {:?} and {:?} overlap", self.bytes(), from.bytes());
        }
        Ok(())
    }

    /// Its bytes as the backend knows them. It is not empty.
    #[inline]
    pub(crate) fn region(&self) -> Result<Region> {
        Ok(self.storage().region()?.part(self.offset, self.byte_len))
    }

    /// Gives this copy of `original` the original's `needs_gradient` mark.
    pub(crate) fn with_marks_of(self, original: &Self) -> Self {
        Self { needs_gradient: original.needs_gradient, ..self }
    }

    /// A tensor of the same shape and type at `offset` in `storage`, which has room for it.
    pub(crate) fn moved_to(&self, storage: SharedStorage, offset: usize) -> Self {
        let mapped = self.mapped && storage.is_host();
        Self { handle: storage.into(), offset, mapped, ..self.clone() }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.place(), self.dtype, self.shape)?;
        self.context().map_or(Ok(()), |context| write!(f, " on {}", context.info()))
    }
}
