//! Another library's device memory as a tensor.

use crate::driver::Adoption;
use crate::memory::{AddressBook, Occupancy, Storage};
use crate::order::Points;
use crate::{Context, Rejected, Shape, Stream, Tensor, refuse};
use gangway_core::{
    Access, ByteSize, Capability, DType, DeviceAddress, Error, ErrorKind, Region, Result,
};
use parking_lot::Mutex;
use std::sync::Arc;

pub(crate) struct AdoptedMemory {
    pub(crate) address: DeviceAddress,
    pub(crate) access: Access,
    adoption: Adoption<Region>,
    /// The streams that it was adopted on.
    homes: Mutex<Vec<Stream>>,
}

impl AdoptedMemory {
    #[inline]
    pub(crate) fn region(&self) -> Region {
        self.adoption.get()
    }

    fn add_home(&self, stream: &Stream) {
        let mut homes = self.homes.lock();
        if homes.iter().all(|home| home.index() != stream.index()) {
            homes.push(stream.clone());
        }
    }

    /// Puts the owner's later work behind `pending`, and lets go of the owner after that.
    pub(crate) fn give_back(self, context: &Context, pending: Points) {
        let order = &context.0.order;
        for home in self.homes.into_inner() {
            let mut elsewhere = pending.iter().filter(|point| point.stream != home.index());
            let follow =
                |point| order.order_after(home.index(), point).or_else(|_| order.wait(point));
            if let Err(error) = elsewhere.try_for_each(follow) {
                tracing::warn!(%error, "adopted memory was given back with its work unordered");
            }
        }
        context.retire_adoption(pending, self.adoption);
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
    /// storage, as writable as that is, and `owner` is dropped at once. Bytes that partly overlap
    /// one are refused.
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
        let size = match self.adoptable_size(address, &shape, dtype) {
            Ok(ByteSize::ZERO) => return or_reject(context.empty(shape, dtype), owner),
            Ok(size) => size,
            Err(error) => return Err(Rejected { error, value: owner }),
        };
        let shared = &context.0;
        let adopting = shared.addresses.adopting.lock();
        // Two storages over the same bytes would not be ordered.
        let earlier_work = match shared.addresses.occupancy(address..address.offset(size.get())) {
            Occupancy::Vacant(earlier_work) => earlier_work,
            Occupancy::Within(storage, offset) => {
                drop(adopting);
                return or_reject(self.view_of_known(storage, offset, shape, dtype, access), owner);
            }
            Occupancy::Straddling => {
                let message = format!("{dtype}{shape} at {address} partly overlaps another tensor");
                return Err(Rejected {
                    error: Error::new(ErrorKind::Overlap, message),
                    value: owner,
                });
            }
        };
        // SAFETY: the caller vouches for the bytes, and `give_back` keeps the adoption until the
        // work on them has finished.
        let adoption = unsafe {
            Adoption::new(&shared.driver, owner, |b| b.allocator().adopt_memory(address, size))
        }?;
        let homes = Mutex::new(vec![self.clone()]);
        let storage = Storage::adopted(context, AdoptedMemory { address, access, adoption, homes });
        earlier_work.iter().for_each(|point| storage.usage().add_unordered(Access::Write, point));
        shared.order.note_unseen_write(self.index(), &storage);
        AddressBook::list(&storage, address);
        Ok(Tensor::whole(storage, shape, dtype))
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

    fn view_of_known(
        &self,
        storage: Arc<Storage>,
        offset: usize,
        shape: Shape,
        dtype: DType,
        access: Access,
    ) -> Result<Tensor> {
        storage.check_writable(access)?;
        let bytes = Shape::from([storage.len]);
        let view = Tensor::whole(storage, bytes, DType::U8).view_bytes(
            ByteSize::new(offset),
            shape,
            dtype,
        )?;
        self.context().0.order.note_unseen_write(self.index(), &view.storage);
        if let Some(adopted) = view.storage.as_adopted() {
            adopted.add_home(self);
        }
        Ok(view)
    }
}

/// For a tensor that has no need of `owner`.
fn or_reject<O>(tensor: Result<Tensor>, owner: O) -> Result<Tensor, Rejected<O>> {
    tensor.map_err(|error| Rejected { error, value: owner })
}
