//! Finding the storage behind a raw address.

use super::{SharedStorage, Storage};
use crate::driver::ForkSafe;
use crate::order::VectorClock;
use crate::sync::{Mutex, rank};
use gangway_core::DeviceAddress;
use rangemap::RangeMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// A context's storages whose address has been given out, by that address. The user cannot know
/// the address of any other storage.
#[derive(Default)]
pub(crate) struct AddressBook {
    pages: Mutex<rank::Leaf, Pages>,
    /// Makes looking for some memory and listing it as adopted a single step.
    pub(crate) adopting: Mutex<rank::Adoption, ()>,
}

#[derive(Default)]
struct Pages {
    entries: BTreeMap<DeviceAddress, Entry>,
    /// Adopted memory that has been given back, with the work that may still use it.
    given_back: RangeMap<DeviceAddress, VectorClock>,
    /// How long `given_back` was when the finished work was last dropped from it.
    swept_len: usize,
}

/// A look-up upgrades only the handle that it returns. Any other might turn out to be the last, and
/// dropping that would take the book's lock again.
struct Entry {
    end: DeviceAddress,
    storage: Weak<ForkSafe<Storage>>,
}

/// Who knows a storage's address.
#[derive(Default)]
pub(super) struct Listing {
    /// Where it is in the book, or zero.
    address: AtomicU64,
    /// The user may keep the address for good. A loan's lasts only as long as the loan.
    is_known: AtomicBool,
}

impl Listing {
    #[inline]
    pub(super) fn is_listed(&self) -> bool {
        self.address.load(Ordering::Acquire) != 0
    }
}

impl Storage {
    /// Whether its address was given out, so that it can never move.
    pub(crate) fn has_known_address(&self) -> bool {
        self.listing.is_known.load(Ordering::Acquire)
    }

    /// Keeps it where it is from now on.
    pub(crate) fn fix_address(&self) {
        if let Some(context) = self.context.as_ref().filter(|_| !self.has_known_address()) {
            let _held = context.hold_addresses();
            self.listing.is_known.store(true, Ordering::Release);
        }
    }
}

/// Where some bytes lie among the listed storages.
pub(crate) enum Occupancy {
    /// In no storage. This work, on memory that was adopted there earlier, may still use them.
    Vacant(VectorClock),
    /// Within this one, from this offset.
    Within(SharedStorage, usize),
    /// Partly in a storage and partly outside it.
    Straddling,
}

impl AddressBook {
    /// Lets `storage` be looked up by `address`, where kernels find it.
    pub(crate) fn list(storage: &SharedStorage, address: DeviceAddress) {
        if let Some(context) = &storage.context
            && storage.len > 0
            && !storage.listing.is_listed()
        {
            let (end, weak) = (address.offset(storage.len), Arc::downgrade(storage));
            let mut pages = context.extension::<Self>().pages.lock();
            pages.entries.insert(address, Entry { end, storage: weak });
            storage.listing.address.store(address.get(), Ordering::Release);
        }
    }

    /// Forgets where `storage` is, and for adopted memory remembers the work that `uses` it.
    pub(super) fn unlist(storage: &Storage, uses: Option<&VectorClock>) {
        let Some(context) = storage.context.as_ref().filter(|_| storage.listing.is_listed()) else {
            return;
        };
        let book = context.extension::<Self>();
        let Pages { entries, given_back, swept_len } = &mut *book.pages.lock();
        let address = DeviceAddress::new(storage.listing.address.swap(0, Ordering::AcqRel));
        if let (Some(entry), Some(uses)) = (entries.remove(&address), uses) {
            given_back.insert(address..entry.end, uses.clone());
        }
        if given_back.len() > 2 * *swept_len {
            let is_running =
                |uses: &VectorClock| uses.iter().any(|it| !context.tracker().is_complete(it));
            let all = std::mem::take(given_back).into_iter();
            given_back.extend(all.filter(|(_, uses)| is_running(uses)));
            *swept_len = given_back.len();
        }
    }

    /// The live storage that holds `address`, and the offset in it.
    pub(crate) fn find(&self, address: DeviceAddress) -> Option<(SharedStorage, usize)> {
        let entries = &self.pages.lock().entries;
        let (start, entry) =
            entries.range(..=address).next_back().filter(|it| it.1.end > address)?;
        Some((entry.storage.upgrade()?, (address.get() - start.get()) as usize))
    }

    /// `bytes` is not empty.
    pub(crate) fn occupancy(&self, bytes: Range<DeviceAddress>) -> Occupancy {
        loop {
            let pages = self.pages.lock();
            let last = pages.entries.range(..bytes.end).next_back();
            let Some((&start, entry)) = last.filter(|it| it.1.end > bytes.start) else {
                let earlier = pages.given_back.overlapping(bytes).flat_map(|(_, uses)| uses.iter());
                return Occupancy::Vacant(earlier.collect());
            };
            if start <= bytes.start && bytes.end <= entry.end {
                if let Some(storage) = entry.storage.upgrade() {
                    return Occupancy::Within(storage, (bytes.start.get() - start.get()) as usize);
                }
            } else if entry.storage.strong_count() > 0 {
                return Occupancy::Straddling;
            }
            // Another thread is dropping the storage, and is a few instructions from removing it.
            drop(pages);
            std::thread::yield_now();
        }
    }
}
