//! Device addresses with one owner, who decides which of their pages are committed.

use super::grow::Attempt;
use super::page_table::{Bytes, PageTable, total};
use super::segment::Segment;
use super::{Pool, Shared, State};
use gangway_core::{BlockEvent, ByteSize, Capability, Error, Origin, Region, Result};
use std::sync::Arc;

/// A range of addresses beside a device pool of either sort. Its committed pages count as live and
/// reserved there, and against the cap. Dropping it gives them back, with the addresses.
pub(super) struct Reservation {
    pub(super) shared: Arc<Shared>,
    /// Its key in the pool's list of reservations.
    pub(super) key: usize,
    pub(super) segment: Arc<Segment>,
    pub(super) len: usize,
}

impl Pool {
    /// Reserves `len` bytes of addresses, with no pages. `page_size` is [`page_size`] or a
    /// multiple, such as [`coarse_page_size`].
    ///
    /// # Safety
    ///
    /// The result is dropped only when no unfinished work uses it, and never in a forked child.
    ///
    /// [`page_size`]: Self::page_size
    /// [`coarse_page_size`]: Self::coarse_page_size
    pub(super) unsafe fn reserve(
        &self,
        len: usize,
        page_size: ByteSize,
        origin: Origin,
    ) -> Result<Reservation> {
        if !self.tracker.driver.info.supports(Capability::VirtualMemory) {
            return Err(Error::unsupported("virtual memory"));
        }
        let segment = Arc::new(Segment::reserve(&self.tracker.driver, len, page_size, origin)?);
        self.observe(segment.region(&(0..segment.size)), BlockEvent::Released);
        let key = self.shared.state.lock().reservations.insert(segment.clone());
        Ok(Reservation { shared: self.shared.clone(), key, segment, len })
    }

    /// Makes an `attempt` to get `size` bytes beside the pool, which gives up its cache if it must.
    pub(super) fn with_room_beside<T>(
        &self,
        size: usize,
        attempt: impl Fn() -> Attempt<T>,
    ) -> Result<T> {
        if size > self.cap.bytes().min(self.tracker.driver.info.total_memory.get()) {
            return Err(self.out_of_memory(size, None));
        }
        let shared = self.shared.reclaim.read();
        self.settle(self.caches.iter(), |point| self.poll(point))?;
        self.release_excess(size, size);
        let first = attempt()?;
        drop(shared);
        first.or_else(|_| {
            self.with_all_reclaimed(size, || {
                self.release_idle();
                attempt()
            })
        })
    }

    /// Counts `size` bytes beside the pool as live.
    pub(super) fn count_beside(&self, state: &mut State, size: usize) {
        state.taken += size;
        state.in_reservations += size;
        self.update_peak(state);
    }
}

impl Reservation {
    /// All of it, as long as was asked. This never changes.
    pub(super) fn region(&self) -> Region {
        self.segment.region(&(0..self.len))
    }

    /// Its share of the pages that `bytes` touch.
    pub(super) fn pages_around(&self, bytes: Bytes) -> Bytes {
        let pages = self.table().around(bytes);
        pages.start..pages.end.min(self.len)
    }

    /// Tells a backend that wants to know what has become of `bytes`.
    pub(super) fn observe(&self, bytes: &Bytes, event: BlockEvent) {
        let (driver, region) = (self.segment.memory.driver(), self.segment.region(bytes));
        if driver.info.supports(Capability::BlockObserver) {
            driver.release(|backend| {
                // SAFETY: the region lies in this reservation.
                unsafe { backend.allocator().observe_block(region, event) };
                Ok(())
            });
        }
    }

    /// Commits the pages that `bytes` touch and that are not committed yet. The `pool` that it came
    /// from gives up its cache for them if it must. After an error nothing more is committed.
    pub(super) fn commit(&self, pool: &Pool, bytes: Bytes, origin: Origin) -> Result<()> {
        let size = total(&self.table().missing(bytes.clone()));
        if size == 0 {
            return Ok(());
        }
        pool.with_room_beside(size, || {
            pool.commit((&self.segment, self.table()), bytes.clone(), origin, |state, size| {
                pool.count_beside(state, size);
            })
        })
    }

    /// Gives back the committed pages that lie wholly in `bytes`, and returns how much that was.
    ///
    /// # Safety
    ///
    /// No unfinished work uses those pages, and none touches them until they are committed again.
    /// A launch uses all of its buffers that was committed when it was submitted.
    pub(super) unsafe fn decommit(&self, Bytes { start, end }: Bytes) -> ByteSize {
        let (table, _paging) = (self.table(), self.shared.paging.lock());
        // The padding after the last byte is nobody's, so it does not keep the last page.
        let end = if end == self.len && start < end { table.size } else { end };
        let (runs, mut state) =
            (table.committed(table.within(start..end)), self.shared.state.lock());
        state.taken -= total(&runs);
        state.in_reservations -= total(&runs);
        let pages = runs.into_iter().map(|run| state.unlist(&self.segment, run, false)).collect();
        drop(state);
        // SAFETY: the caller promises that.
        ByteSize::new(unsafe { super::paging::decommit(pages) })
    }

    fn table(&self) -> &PageTable {
        self.segment.table.as_ref().expect("a reserved segment has a page table")
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        let (size, pages) = self.segment.held();
        state.reservations.remove(self.key);
        state.taken -= size;
        state.in_reservations -= size;
        state.count_released(size, pages);
    }
}
