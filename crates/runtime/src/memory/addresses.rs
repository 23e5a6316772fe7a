//! Finding the storage behind a raw address.

use super::Storage;
use crate::order::{Order, Points};
use gangway_core::{DeviceAddress, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// The storages whose address has been given out, by that address. No other can be named by one.
#[derive(Default)]
pub(crate) struct AddressBook {
    entries: Mutex<BTreeMap<DeviceAddress, Entry>>,
    /// Adopted memory that has been given back, with the work that may still use it.
    given_back: Mutex<Vec<(Range<DeviceAddress>, Points)>>,
    /// Makes looking for some memory and listing it as adopted a single step.
    pub(crate) adopting: Mutex<()>,
}

/// A look-up takes a handle only on what it returns: any other might turn out to be the last.
struct Entry {
    end: DeviceAddress,
    storage: Weak<Storage>,
}

/// How some bytes lie to the listed storages.
pub(crate) enum Occupancy {
    /// In none, though this work may still use them.
    Vacant(Points),
    /// Within this one, from this offset.
    Within(Arc<Storage>, usize),
    Straddling,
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
                let entry =
                    Entry { end: address.offset(storage.len), storage: Arc::downgrade(storage) };
                context.0.addresses.entries.lock().insert(address, entry);
                address
            });
        }
    }

    pub(super) fn remove(&self, address: DeviceAddress) {
        self.entries.lock().remove(&address);
    }

    /// Remembers the work on adopted bytes, before their storage is [removed](Self::remove).
    pub(super) fn note_given_back(
        &self,
        order: &Order,
        bytes: Range<DeviceAddress>,
        users: &Points,
    ) {
        let mut given_back = self.given_back.lock();
        given_back.push((bytes, users.clone()));
        given_back.retain(|(_, users)| users.iter().any(|point| !order.is_complete(point)));
    }

    /// The live storage that holds `address`, and the offset in it.
    pub(crate) fn find(&self, address: DeviceAddress) -> Option<(Arc<Storage>, usize)> {
        let entries = self.entries.lock();
        let (start, entry) =
            entries.range(..=address).next_back().filter(|it| it.1.end > address)?;
        Some((entry.storage.upgrade()?, (address.get() - start.get()) as usize))
    }

    /// `bytes` is not empty.
    pub(crate) fn occupancy(&self, bytes: Range<DeviceAddress>) -> Occupancy {
        loop {
            let entries = self.entries.lock();
            let last = entries.range(..bytes.end).next_back();
            let Some((&start, entry)) = last.filter(|it| it.1.end > bytes.start) else { break };
            if start <= bytes.start && bytes.end <= entry.end {
                if let Some(storage) = entry.storage.upgrade() {
                    return Occupancy::Within(storage, (bytes.start.get() - start.get()) as usize);
                }
            } else if entry.storage.strong_count() > 0 {
                return Occupancy::Straddling;
            }
            // Another thread is dropping it, and is a few instructions from saying what uses it.
            drop(entries);
            std::thread::yield_now();
        }
        let given_back = self.given_back.lock();
        let near =
            given_back.iter().filter(|(old, _)| old.start < bytes.end && bytes.start < old.end);
        Occupancy::Vacant(near.flat_map(|(_, users)| users.iter()).collect())
    }
}
