//! Allocations that other processes can import.

use super::segment::Segment;
use super::{Pool, Reservation};
use gangway_core::{AllocationRequest, ErrorKind, Region, Result};
use std::sync::Arc;

/// An allocation beside a device pool. It is counted as a reservation is, with every page committed.
pub(crate) struct ShareableAllocation(Reservation);

impl ShareableAllocation {
    pub(crate) fn region(&self) -> Region {
        self.0.region()
    }
}

impl Pool {
    /// # Safety
    ///
    /// The size is whole pages, and not zero. The result is dropped only when no unfinished work
    /// uses it, and never in a forked child.
    pub(crate) unsafe fn allocate_shareable(
        &self,
        request: &AllocationRequest,
    ) -> Result<ShareableAllocation> {
        let len = request.size.get();
        if len > self.largest_possible() {
            return Err(self.out_of_memory(len, None));
        }
        self.with_room_beside(len, || {
            if !self.shared.state.lock().promise(len, &self.cap) {
                return Ok(Err(None));
            }
            // SAFETY: the contracts are the same.
            let segment = unsafe { Segment::shareable(&self.tracker.driver, request) };
            let mut state = self.shared.state.lock();
            state.promised -= len;
            let segment = match segment {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    return Ok(Err(Some(error)));
                }
                segment => Arc::new(segment?),
            };
            state.count_reserved(len, 1);
            self.count_beside(&mut state, len);
            let (shared, key) = (self.shared.clone(), state.reservations.insert(segment.clone()));
            Ok(Ok(ShareableAllocation(Reservation { shared, key, segment, len })))
        })
    }
}
