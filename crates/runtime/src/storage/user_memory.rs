//! The user's own host memory, pageable or registered.

use super::{Backing, SharedStorage, Storage};
use crate::context::Context;
use crate::driver::Owned;
use crate::pool::PinnedRange;
use crate::refuse;
use crate::sync::{Mutex, rank};
use gangway_core::{Access, ByteSize, HostAddress, MemoryHandle, Result};
use rangemap::RangeSet;
use std::any::Any;
use std::ops::Range;
use sync_wrapper::SyncWrapper;

/// The fields are dropped in this order, so the memory goes last.
pub(crate) struct UserMemory {
    pub(crate) address: HostAddress,
    pub(crate) access: Access,
    registration: Option<Owned<MemoryHandle, PinnedRange>>,
    /// The registration could not be ended, so the device may touch the memory for good.
    is_stranded: bool,
    /// The parts that have been lent on to another storage.
    lent: Mutex<rank::Leaf, RangeSet<usize>>,
    /// Set if the memory is itself part of another storage.
    lender: Option<Lender>,
    /// The value that owns the memory.
    pub(crate) owner: Option<SyncWrapper<Box<dyn Any + Send>>>,
}

impl UserMemory {
    /// Memory with no owner yet, which is registered if there is a `context`.
    ///
    /// # Safety
    ///
    /// The bytes are initialised, allow `access`, and stay in place until the owner is dropped.
    pub(crate) unsafe fn new(
        address: HostAddress,
        len: usize,
        access: Access,
        lender: Option<Lender>,
        context: Option<&Context>,
    ) -> Result<Box<Self>> {
        let (mut registration, is_stranded, lent, owner) = Default::default();
        if let Some(driver) = context.filter(|_| len > 0).map(Context::driver) {
            let (range, size) = (PinnedRange::new(address, len)?, ByteSize::new(len));
            // SAFETY: the caller vouches for the range, which overlaps no other pinned one. A storage
            // waits for its work before it drops this, and the owner outlives the registration.
            registration = Some(unsafe {
                let memory = driver.call(|b| b.host().register(address, size, access))?;
                Owned::new(driver, memory, range, |backend, it| backend.host().unregister(it))
            });
        }
        Ok(Box::new(Self { address, access, registration, is_stranded, lent, lender, owner }))
    }

    pub(super) fn registered(&self) -> Option<MemoryHandle> {
        self.registration.as_ref().map(Owned::get)
    }

    pub(crate) fn check_not_lent(&self, bytes: &Range<usize>) -> Result<()> {
        if self.lent.lock().overlaps(bytes) {
            refuse!(InUse, "these bytes are registered: use the registration's tensor");
        }
        Ok(())
    }

    /// Ends any registration, which no work uses. Returns whether the device has let go.
    fn unregister(&mut self) -> bool {
        if let Some(mut registration) = self.registration.take() {
            self.is_stranded = registration.release().is_none();
        }
        !self.is_stranded
    }
}

impl Drop for UserMemory {
    fn drop(&mut self) {
        if !self.unregister() {
            std::mem::forget((self.lender.take(), self.owner.take()));
        }
    }
}

impl Storage {
    /// Waits for the work in flight, ends any registration, and takes out the memory's owner. If the
    /// device may still touch the memory it returns `None`, and the storage cannot be used again.
    pub(crate) fn take_owner(&mut self) -> Option<Box<dyn Any + Send>> {
        let pending = self.withdraw();
        let Backing::User(memory) = &mut self.backing else { return None };
        let drain = |pending| self.context.as_ref().is_none_or(|it| it.tracker().drain(pending));
        if !pending.as_ref().is_some_and(drain) {
            std::mem::forget(memory.registration.take());
            memory.is_stranded = true;
        }
        self.usage.get_mut().stuck = !memory.unregister();
        memory.owner.take_if(|_| !memory.is_stranded).map(SyncWrapper::into_inner)
    }
}

/// Keeps the host off some bytes of a pageable storage while another storage has them.
pub(crate) struct Lender {
    storage: SharedStorage,
    bytes: Range<usize>,
}

impl Lender {
    pub(crate) fn new(storage: &SharedStorage, bytes: Range<usize>) -> Result<Self> {
        if let (Backing::User(memory), false) = (&storage.backing, bytes.is_empty()) {
            let mut lent = memory.lent.lock();
            if let Some(other) = lent.overlapping(&bytes).next() {
                refuse!(
                    Overlap,
                    "bytes {bytes:?} of the storage overlap registered bytes {other:?}"
                );
            }
            lent.insert(bytes.clone());
        }
        Ok(Self { storage: storage.clone(), bytes })
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        if let (Backing::User(memory), false) = (&self.storage.backing, self.bytes.is_empty()) {
            memory.lent.lock().remove(self.bytes.clone());
        }
    }
}
