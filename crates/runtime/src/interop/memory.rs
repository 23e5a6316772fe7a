//! Another library's device memory as a tensor.

use crate::context::Effect;
use crate::driver::Adoption;
use crate::memory::{AddressBook, Storage};
use crate::order::Points;
use crate::{Rejected, Shape, Stream, Tensor, refuse};
use gangway_core::{Access, ByteSize, Capability, DType, DeviceAddress, Region, Result};

pub(crate) struct AdoptedMemory {
    pub(crate) address: DeviceAddress,
    pub(crate) access: Access,
    adoption: Adoption<Region>,
    /// The stream that its owner uses it on.
    home: Stream,
}

impl AdoptedMemory {
    #[inline]
    pub(crate) fn region(&self) -> Region {
        self.adoption.get()
    }

    /// Puts the owner's later work behind `pending`, and lets go of the owner after that.
    pub(crate) fn give_back(self, pending: Points) {
        let (context, home) = (self.home.context(), self.home.index());
        let order = &context.0.order;
        let ordered = pending.iter().filter(|point| point.stream != home).try_for_each(|point| {
            context.check("drop", Effect::Other)?;
            order.order_after(home, point).or_else(|_| order.wait(point))
        });
        if let Err(error) = ordered {
            tracing::warn!(%error, "adopted memory was given back with its work unordered");
        }
        context.retire_after(pending, self.adoption);
    }
}

impl Stream {
    /// Another library's device memory as a tensor, with no copy. Its contents are what the work
    /// that is on this stream now leaves there. With [`Access::Read`] it cannot be written.
    ///
    /// The tensor is like any other, on every stream and in graphs. When its last handle is dropped,
    /// this stream is made to wait for the work that uses it, and `owner` is dropped once that work
    /// is found to have finished. Neither blocks.
    ///
    /// Bytes that lie within a tensor that is [lent](Self::lend) or adopted give a view of that
    /// storage, and `owner` is dropped at once. Bytes that partly overlap one are refused.
    ///
    /// # Safety
    ///
    /// The bytes are this device's memory, allow `access`, and last until `owner` is dropped. The
    /// other library's unfinished work on them is on this stream, or this stream waits for it. While
    /// the tensor lives, that library writes them only under a loan, and reads them only under a
    /// loan unless `access` is `Read`.
    pub unsafe fn adopt_memory<O: Send + 'static>(
        &self,
        address: DeviceAddress,
        shape: impl Into<Shape>,
        dtype: DType,
        access: Access,
        owner: O,
    ) -> Result<Tensor, Rejected<O>> {
        let (context, shape) = (self.context(), shape.into());
        let shared = &context.0;
        let size = match self.adoptable_size(address, &shape, dtype) {
            Ok(size) => size,
            Err(error) => return Err(Rejected { error, value: owner }),
        };
        let adopting = shared.addresses.adopting.lock();
        let tensor = match self.known_tensor(address, &shape, dtype, access) {
            Err(error) => return Err(Rejected { error, value: owner }),
            Ok(Some(known)) => known,
            Ok(None) => {
                // SAFETY: the caller vouches for the bytes, and `give_back` keeps the adoption
                // until the work on them has finished.
                let adoption = unsafe {
                    Adoption::new(&shared.driver, owner, |b| {
                        b.allocator().adopt_memory(address, size)
                    })
                }?;
                let memory = AdoptedMemory { address, access, adoption, home: self.clone() };
                let storage = Storage::adopted(context, memory);
                AddressBook::list(&storage, address);
                Tensor::whole(storage, shape, dtype)
            }
        };
        shared.order.note_unseen_write(self.index(), &tensor.storage);
        drop(adopting);
        Ok(tensor)
    }

    fn adoptable_size(
        &self,
        address: DeviceAddress,
        shape: &Shape,
        dtype: DType,
    ) -> Result<ByteSize> {
        self.check_eager("adopt_memory")?;
        self.context().require(Capability::AdoptedMemory, "adopting memory")?;
        let size = shape.size(dtype)?;
        if size > ByteSize::ZERO {
            if address == DeviceAddress::NULL || address.offset(size.get()) < address {
                refuse!(InvalidArgument, "{dtype}{shape} cannot be at {address}");
            }
            if !address.get().is_multiple_of(dtype.alignment().get() as u64) {
                refuse!(Misaligned, "{address} is not aligned for {dtype}");
            }
        }
        Ok(size)
    }

    /// The tensor, if it needs no new storage. Two over the same bytes would not be ordered.
    fn known_tensor(
        &self,
        address: DeviceAddress,
        shape: &Shape,
        dtype: DType,
        access: Access,
    ) -> Result<Option<Tensor>> {
        let (book, len) = (&self.context().0.addresses, shape.byte_len(dtype)?);
        if len == 0 {
            return self.context().empty(shape, dtype).map(Some);
        }
        match book.find(address) {
            Some((storage, offset)) if len <= storage.len - offset => {
                storage.check_writable(access)?;
                let bytes = Shape::from([storage.len]);
                let all = Tensor::whole(storage, bytes, DType::U8);
                all.view_bytes(ByteSize::new(offset), shape, dtype).map(Some)
            }
            _ if book.touches(address, len) => {
                refuse!(Overlap, "{dtype}{shape} at {address} partly overlaps another tensor")
            }
            _ => Ok(None),
        }
    }
}
