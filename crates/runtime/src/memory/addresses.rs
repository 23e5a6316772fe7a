//! Finding the storage behind a raw address.

use super::Storage;
use gangway_core::{DeviceAddress, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// The storages whose address has been given out, by that address. No other can be named by one.
#[derive(Default)]
pub(crate) struct AddressBook {
    entries: Mutex<BTreeMap<DeviceAddress, Weak<Storage>>>,
    /// Makes looking for some memory and listing it as adopted a single step.
    pub(crate) adopting: Mutex<()>,
}

impl AddressBook {
    /// Where a kernel finds `storage`, which can be looked up by that from now on.
    pub(crate) fn publish(storage: &Arc<Storage>) -> Result<DeviceAddress> {
        let address = storage.kernel_address()?;
        Self::list(storage, address);
        Ok(address)
    }

    pub(crate) fn list(storage: &Arc<Storage>, address: DeviceAddress) {
        if let Some(context) = storage.context.as_ref().filter(|_| storage.len > 0) {
            storage.listed_at.get_or_init(|| {
                context.0.addresses.entries.lock().insert(address, Arc::downgrade(storage));
                address
            });
        }
    }

    /// Forgets a storage that is being dropped, unless its bytes have been adopted again since.
    pub(super) fn remove(&self, address: DeviceAddress) {
        self.entries
            .lock()
            .extract_if(address..=address, |_, entry| entry.strong_count() == 0)
            .next();
    }

    /// The live storage that holds `address`, and the offset in it.
    pub(crate) fn find(&self, address: DeviceAddress) -> Option<(Arc<Storage>, usize)> {
        let (start, storage) = self.last_up_to(address)?;
        let offset = usize::try_from(address.get() - start.get()).ok()?;
        (offset < storage.len).then_some((storage, offset))
    }

    /// Whether a live storage has any of the `len` bytes at `address`, which are one or more.
    pub(crate) fn touches(&self, address: DeviceAddress, len: usize) -> bool {
        let last = self.last_up_to(address.offset(len - 1));
        last.is_some_and(|(start, storage)| start.offset(storage.len) > address)
    }

    /// The result may be the last handle, and dropping that takes the lock.
    fn last_up_to(&self, address: DeviceAddress) -> Option<(DeviceAddress, Arc<Storage>)> {
        self.entries
            .lock()
            .range(..=address)
            .rev()
            .find_map(|(&start, entry)| Some((start, entry.upgrade()?)))
    }
}
