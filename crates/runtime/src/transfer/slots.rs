//! Taking turns with a ring's slots, and sharing one among threads.

use super::chunks::Chunk;
use crate::sync::{Condvar, Mutex, rank};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};

/// The slots of one worker that hold no chunk, oldest first. The device may still be copying them.
pub(super) struct SpareSlots {
    /// `None` once the transfer has failed.
    slots: Mutex<rank::Leaf, Option<VecDeque<usize>>>,
    has_changed: Condvar,
}

/// The sole use of a slot, until it is dropped.
pub(super) struct TakenSlot {
    index: usize,
    home: Arc<SpareSlots>,
}

impl SpareSlots {
    pub(super) fn new(count: usize) -> Arc<Self> {
        let slots = Mutex::new(Some((0..count).collect()));
        Arc::new(Self { slots, has_changed: Condvar::default() })
    }

    /// Waits for other threads to finish with a slot. `None` if the transfer has failed.
    pub(super) fn take(self: &Arc<Self>) -> Option<TakenSlot> {
        let mut slots = self.slots.lock();
        loop {
            match slots.as_mut()?.pop_front() {
                Some(index) => return Some(TakenSlot { index, home: self.clone() }),
                None => self.has_changed.wait(&mut slots),
            }
        }
    }

    pub(super) fn try_take(self: &Arc<Self>) -> Option<TakenSlot> {
        let index = self.slots.lock().as_mut()?.pop_front()?;
        Some(TakenSlot { index, home: self.clone() })
    }

    /// Gives out no more slots, and wakes the threads that wait for one.
    pub(super) fn close(&self) {
        *self.slots.lock() = None;
        self.has_changed.notify_all();
    }
}

impl Drop for TakenSlot {
    fn drop(&mut self) {
        if let Some(slots) = self.home.slots.lock().as_mut() {
            slots.push_back(self.index);
        }
        self.home.has_changed.notify_all();
    }
}

/// As much of a chunk as one thread copies. The chunk keeps its slot until all its parts are dropped.
pub(super) struct Part {
    whole: Arc<Whole>,
    /// Where it is in the chunk, and so in the slot.
    pub(super) bytes: Range<usize>,
}

struct Whole {
    slot: TakenSlot,
    chunk: Chunk,
    unfinished: AtomicUsize,
    first_access: Once,
}

impl Part {
    pub(super) fn all(
        slot: TakenSlot,
        chunk: Chunk,
        part_len: usize,
    ) -> impl Iterator<Item = Self> {
        let (len, unfinished) = (chunk.len, AtomicUsize::new(chunk.len.div_ceil(part_len)));
        let whole = Arc::new(Whole { slot, chunk, unfinished, first_access: Once::new() });
        let part =
            move |at: usize| Self { whole: whole.clone(), bytes: at..len.min(at + part_len) };
        (0..len).step_by(part_len).map(part)
    }

    pub(super) fn chunk(&self) -> &Chunk {
        &self.whole.chunk
    }

    pub(super) fn slot(&self) -> usize {
        self.whole.slot.index
    }

    /// Where it starts in its chunk's source.
    pub(super) fn offset(&self) -> u64 {
        self.whole.chunk.offset + self.bytes.start as u64
    }

    /// Runs `borrow`, which waits for the device to finish with the slot. The first thread to come
    /// waits in the driver, which spins, and the others sleep.
    pub(super) fn access<T>(&self, borrow: impl Fn() -> T) -> T {
        let mut first = None;
        self.whole.first_access.call_once_force(|_| first = Some(borrow()));
        first.unwrap_or_else(borrow)
    }

    /// Counts it as filled, and returns whether it was the last of its chunk.
    pub(super) fn finish(&self) -> bool {
        self.whole.unfinished.fetch_sub(1, Ordering::AcqRel) == 1
    }
}
