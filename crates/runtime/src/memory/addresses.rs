//! Finding the storage behind a raw address.

use super::Storage;
use gangway_core::{DeviceAddress, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// The storages whose address has been given out, by that address. No other can be named by one.
#[derive(Default)]
pub(crate) struct AddressBook(Mutex<BTreeMap<DeviceAddress, Weak<Storage>>>);

impl AddressBook {
    /// Where a kernel finds `storage`, which can be looked up by that from now on.
    pub(crate) fn publish(storage: &Arc<Storage>) -> Result<DeviceAddress> {
        let address = storage.kernel_address()?;
        if let Some(context) = storage.context.as_ref().filter(|_| storage.len > 0) {
            storage.listed_at.get_or_init(|| {
                context.0.addresses.0.lock().insert(address, Arc::downgrade(storage));
                address
            });
        }
        Ok(address)
    }

    pub(super) fn remove(&self, address: DeviceAddress) {
        self.0.lock().remove(&address);
    }

    /// The live storage that holds `address`, and the offset in it.
    pub(crate) fn find(&self, address: DeviceAddress) -> Option<(Arc<Storage>, usize)> {
        let book = self.0.lock();
        let (&start, storage) = book.range(..=address).next_back()?;
        let storage = storage.upgrade()?;
        // This may be the last handle, and dropping that takes the lock.
        drop(book);
        let offset = usize::try_from(address.get() - start.get()).ok()?;
        (offset < storage.len).then_some((storage, offset))
    }
}
