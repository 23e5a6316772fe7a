//! Blocks that keep their addresses while the memory behind them comes and goes.

use super::page_table::Bytes;
use super::{Pool, Reservation};
use crate::sync::{Mutex, rank};
use gangway_core::{BlockEvent, ByteSize, Origin, Region, Result};
use rangemap::RangeSet;
use std::sync::Arc;

/// A reservation that is cut into blocks. A page stays for as long as one of them needs it.
pub(crate) struct SharedReservation {
    reservation: Reservation,
    alignment: usize,
    parts: Mutex<rank::Reservation, Parts>,
}

#[derive(Default)]
struct Parts {
    /// The bytes of the blocks, with their padding.
    assigned: RangeSet<usize>,
    /// Those that their blocks have committed.
    needed: RangeSet<usize>,
}

/// A part of a reservation. It is dropped only when no unfinished work uses it.
pub(crate) struct VirtualBlock {
    shared: Arc<SharedReservation>,
    bytes: Bytes,
}

impl Pool {
    /// Reserves `len` bytes of addresses for blocks to be [taken](SharedReservation::take) from.
    pub(crate) fn reserve_shared(
        &self,
        len: usize,
        page_size: ByteSize,
        origin: Origin,
    ) -> Result<Arc<SharedReservation>> {
        // SAFETY: work reaches it only through blocks, which keep it and outlive their work.
        let reservation = unsafe { self.reserve(len, page_size, origin) }?;
        let alignment = self.tracker.driver.info.limits.alignment.get();
        Ok(Arc::new(SharedReservation { reservation, alignment, parts: Mutex::default() }))
    }
}

impl SharedReservation {
    /// A block of `len` bytes, which is not zero, with nothing committed. `None` if none is left.
    ///
    /// # Safety
    ///
    /// The result is dropped only when no unfinished work uses it, and never in a forked child.
    pub(crate) unsafe fn take(
        self: &Arc<Self>,
        len: usize,
        origin: Origin,
    ) -> Option<VirtualBlock> {
        let (all, mut parts) = (0..self.reservation.region().len, self.parts.lock());
        let start = parts.assigned.gaps(&all).find(|gap| gap.len() >= len)?.start;
        let bytes = start..start + len;
        parts.assigned.insert(self.padded(&bytes));
        self.reservation.observe(&bytes, BlockEvent::Issued(origin));
        self.reservation.observe(&bytes, BlockEvent::Uncommitted);
        Some(VirtualBlock { shared: self.clone(), bytes })
    }

    fn padded(&self, bytes: &Bytes) -> Bytes {
        bytes.start..bytes.end.next_multiple_of(self.alignment)
    }
}

impl VirtualBlock {
    /// All of it. This never changes.
    pub(crate) fn region(&self) -> Region {
        self.shared.reservation.region().part(self.bytes.start, self.bytes.len())
    }

    /// Its share of the pages that some of its `bytes` touch.
    pub(crate) fn pages_around(&self, bytes: &Bytes) -> Bytes {
        let Bytes { start, end } = self.shared.reservation.pages_around(self.locate(bytes));
        start.saturating_sub(self.bytes.start)..end.min(self.bytes.end) - self.bytes.start
    }

    /// Puts memory of `pool` behind some of its `bytes`, which are not empty, or changes nothing.
    pub(crate) fn commit(&self, pool: &Pool, bytes: &Bytes, origin: Origin) -> Result<()> {
        let (bytes, reservation) = (self.locate(bytes), &self.shared.reservation);
        let mut parts = self.shared.parts.lock();
        reservation.commit(pool, bytes.clone(), origin)?;
        reservation.observe(&bytes, BlockEvent::Committed);
        parts.needed.insert(bytes);
        Ok(())
    }

    /// Gives up some of its `bytes`, which are not empty, and gives back the pages that nobody needs
    /// any more.
    ///
    /// # Safety
    ///
    /// No unfinished work uses [its share](Self::pages_around) of their pages.
    pub(crate) unsafe fn decommit(&self, bytes: &Bytes) {
        let (bytes, reservation) = (self.locate(bytes), &self.shared.reservation);
        let mut parts = self.shared.parts.lock();
        reservation.observe(&bytes, BlockEvent::Uncommitted);
        parts.needed.remove(bytes.clone());
        for unneeded in parts.needed.gaps(&reservation.pages_around(bytes)) {
            // SAFETY: the caller answers for this block. Another block in these pages has nothing
            // committed there, and a block that shares pages is committed whole or not at all.
            unsafe { reservation.decommit(unneeded) };
        }
    }

    fn locate(&self, bytes: &Bytes) -> Bytes {
        self.bytes.start + bytes.start..self.bytes.start + bytes.end
    }
}

impl Drop for VirtualBlock {
    fn drop(&mut self) {
        // SAFETY: no work uses it any more.
        unsafe { self.decommit(&(0..self.bytes.len())) };
        self.shared.reservation.observe(&self.bytes, BlockEvent::Released);
        self.shared.parts.lock().assigned.remove(self.shared.padded(&self.bytes));
    }
}
