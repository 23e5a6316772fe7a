//! Learning which freed blocks are idle, and giving memory back to the driver.

use super::request::Ask;
use super::{CacheLock, MemoryKind, Pool};
use crate::order::{SyncPoint, VectorClock};
use crate::refuse;
use gangway_core::{ByteSize, EventStatus, Result};
use std::time::Duration;

/// A pool that is not short of memory waits for freed blocks in so many naps at most. Their work
/// may be waiting for the very thread that allocates.
const NAPS: u32 = 1000;
const NAP: Duration = Duration::from_micros(100);

impl Pool {
    /// Gives all that is idle back to the driver.
    pub(crate) fn trim(&self) -> Result<ByteSize> {
        let _shared = self.shared.reclaim.read();
        self.settle(self.caches.iter(), |point| self.poll(point))?;
        self.shared.state.lock().retention.forget();
        Ok(self.release_idle())
    }

    /// Waits for the work on all the blocks that were freed, so that a trim can give them back.
    pub(crate) fn wait_for_freed(&self) -> Result<()> {
        self.settle(self.caches.iter(), |point| self.tracker.wait(point))
    }

    /// Changes the cap, and gives back what is over the new one. After an error the cap is as it was.
    pub(crate) fn set_cap(&self, cap: Option<ByteSize>) -> Result<()> {
        let try_to_set = || {
            let state = self.shared.state.lock();
            let held = state.stats.reserved + ByteSize::new(state.promised);
            let short = cap.filter(|&cap| held > cap);
            if short.is_none() {
                self.cap.set(cap);
            }
            short.map(|cap| (held, cap))
        };
        if try_to_set().is_none() {
            return Ok(());
        }
        let wait = |point| self.tracker.wait(point);
        // This is the long wait, so other threads may still allocate during it.
        self.settle(self.caches.iter(), wait)?;
        let _alone = self.shared.reclaim.write();
        self.settle(self.caches.iter(), wait)?;
        self.release_idle();
        let Some((held, cap)) = try_to_set() else { return Ok(()) };
        refuse!(InUse, "cannot cap {} memory at {cap}: live tensors hold {held} of it", self.kind)
    }

    /// Gives back what `ask` cannot use, before the pool grows by `growth` bytes for it.
    pub(super) fn shed(&self, ask: Ask, growth: usize) -> Result<()> {
        self.release_excess(growth, ask.size);
        let state = self.shared.state.lock();
        // Uploads promise not to wait for their pinned buffers.
        if self.kind != MemoryKind::Device
            || state.excess(growth, ask.size) == 0
            || state.retention.overdue.iter().any(|point| !self.tracker.is_complete(point))
        {
            return Ok(());
        }
        // The host can be far ahead of the device, and then all that it has outgrown is in flight.
        let outgrown = state.blocks.outgrown(ask.size, ask.request.reuse);
        let frees_memory = outgrown.filter(|&(id, _)| {
            let block = &state.blocks.entries[id];
            match &block.segment.table {
                Some(table) => !table.committed(table.within(block.bytes())).is_empty(),
                None => state.blocks.is_segment_free(id),
            }
        });
        let work: VectorClock = frees_memory.flat_map(|(_, work)| work.iter()).collect();
        drop(state);
        if !self.wait_briefly(&work)? {
            self.shared.state.lock().retention.overdue = work;
        }
        self.settle([], |point| self.poll(point))?;
        self.release_excess(growth, ask.size);
        Ok(())
    }

    /// Gives back what is idle if `growth` bytes more reserved, with `size` more live, would be over
    /// the pool's limit. Pages can go a few at a time, so only the excess does.
    pub(super) fn release_excess(&self, growth: usize, size: usize) {
        let excess = self.shared.state.lock().excess(growth, size);
        match excess {
            0 => {}
            _ if self.is_expandable => _ = self.release_pages(Some(excess)),
            _ => _ = self.release_idle(),
        }
    }

    /// Returns whether `work` finished.
    fn wait_briefly(&self, work: &VectorClock) -> Result<bool> {
        let mut naps = 0..NAPS;
        for point in work.iter() {
            while self.tracker.poll(point)? != EventStatus::Complete {
                if naps.next().is_none() {
                    return Ok(false);
                }
                std::thread::sleep(NAP);
            }
        }
        Ok(true)
    }

    pub(super) fn poll(&self, point: SyncPoint) -> Result<()> {
        self.tracker.poll(point).map(drop)
    }

    /// Empties `caches`, and returns whether they held anything.
    pub(super) fn flush<'a>(&self, caches: impl IntoIterator<Item = &'a CacheLock>) -> bool {
        let mut state = self.shared.state.lock();
        let taken = state.taken;
        caches.into_iter().for_each(|cache| state.flush(&mut cache.lock(), &mut |_| true));
        state.taken < taken
    }

    /// Empties `caches`, lets `advance` learn how far each awaited point has got, and frees blocks
    /// accordingly.
    pub(super) fn settle<'a>(
        &self,
        caches: impl IntoIterator<Item = &'a CacheLock>,
        advance: impl Fn(SyncPoint) -> Result<()>,
    ) -> Result<()> {
        self.flush(caches);
        // A block that several streams used shows its next point only when the first is complete, so
        // this takes several rounds. Work that is queued meanwhile must not add to them.
        let (mut horizon, mut asked) = (std::collections::BTreeMap::new(), VectorClock::default());
        loop {
            let mut state = self.shared.state.lock();
            state.blocks.settle(|stream| self.tracker.completed(stream));
            let awaited = state.blocks.awaited();
            drop(state);
            let within_horizon = |point: SyncPoint| {
                point.min(*horizon.entry(point.stream).or_insert(self.tracker.end(point.stream)))
            };
            let due: Vec<_> =
                awaited.iter().map(within_horizon).filter(|&it| !asked.covers(it)).collect();
            if due.is_empty() {
                return Ok(());
            }
            due.iter().copied().try_for_each(&advance)?;
            asked.extend(due);
        }
    }

    /// Gives back every idle segment and page.
    pub(super) fn release_idle(&self) -> ByteSize {
        let mut state = self.shared.state.lock();
        let (segments, mut released) = (state.blocks.remove_idle_segments(), 0);
        for (size, frees) in segments.iter().map(|(segment, _)| segment.held()) {
            state.count_released(size, frees);
            released += size;
        }
        drop(state);
        drop(segments);
        ByteSize::new(released + if self.is_expandable { self.release_pages(None) } else { 0 })
    }
}
