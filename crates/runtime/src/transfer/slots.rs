//! Taking turns with a ring's slots, and sharing one among threads.

use super::chunks::{Chunk, Cut};
use crate::sync::{Condvar, Mutex, rank};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};

/// The memory of one worker's slots that holds no chunk. The device may still be copying it.
///
/// One slow thread keeps a whole shared slot, and a few of them can keep all the others waiting. So a
/// slot that was waited for goes out a part at a time, until all its parts are spare at once again.
pub(super) struct SpareSlots {
    /// Parts, numbered through all the slots, oldest first. `None` once the transfer has failed.
    parts: Mutex<rank::Leaf, Option<VecDeque<usize>>>,
    has_changed: Condvar,
    cut: Cut,
}

/// The sole use of a slot, or of one part of it, until it is dropped.
pub(super) struct Room {
    parts: Range<usize>,
    home: Arc<SpareSlots>,
}

impl SpareSlots {
    pub(super) fn new(count: usize, cut: Cut) -> Arc<Self> {
        let parts = Mutex::new(Some((0..count * cut.parts_per_slot()).collect()));
        Arc::new(Self { parts, has_changed: Condvar::default(), cut })
    }

    /// A whole slot if one is spare now, or else one part. `None` if the transfer has failed.
    pub(super) fn take(self: &Arc<Self>) -> Option<Room> {
        let mut spare = self.parts.lock();
        if let Some(slot) = self.take_whole(spare.as_mut()?) {
            return Some(slot);
        }
        loop {
            match spare.as_mut()?.pop_front() {
                Some(part) => return Some(Room { parts: part..part + 1, home: self.clone() }),
                None => self.has_changed.wait(&mut spare),
            }
        }
    }

    /// A whole slot, if one is spare now.
    pub(super) fn try_take(self: &Arc<Self>) -> Option<Room> {
        self.take_whole(self.parts.lock().as_mut()?)
    }

    fn take_whole(self: &Arc<Self>, spare: &mut VecDeque<usize>) -> Option<Room> {
        let count = self.cut.parts_per_slot();
        let firsts = spare.iter().filter(|part| part.is_multiple_of(count));
        let is_spare = |slot: &Range<usize>| slot.clone().all(|part| spare.contains(&part));
        let parts = firsts.map(|&first| first..first + count).find(is_spare)?;
        spare.retain(|part| !parts.contains(part));
        Some(Room { parts, home: self.clone() })
    }

    /// Gives out no more slots, and wakes the threads that wait for one.
    pub(super) fn close(&self) {
        *self.parts.lock() = None;
        self.has_changed.notify_all();
    }
}

impl Room {
    /// How a chunk is cut to fit.
    pub(super) fn cut(&self) -> Cut {
        Cut { slot_len: self.parts.len() * self.home.cut.part_len, ..self.home.cut }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if let Some(spare) = self.home.parts.lock().as_mut() {
            spare.extend(self.parts.clone());
        }
        self.home.has_changed.notify_all();
    }
}

/// As much of a chunk as one thread copies. The chunk keeps its room until all its parts are dropped.
pub(super) struct Part {
    whole: Arc<Whole>,
    /// Where it is in the chunk.
    pub(super) bytes: Range<usize>,
}

struct Whole {
    room: Room,
    chunk: Chunk,
    unfinished: AtomicUsize,
    first_access: Once,
}

impl Part {
    pub(super) fn all(room: Room, chunk: Chunk) -> impl Iterator<Item = Self> {
        let part_len = room.home.cut.part_len;
        let (len, unfinished) = (chunk.len, AtomicUsize::new(chunk.len.div_ceil(part_len)));
        let whole = Arc::new(Whole { room, chunk, unfinished, first_access: Once::new() });
        let part =
            move |at: usize| Self { whole: whole.clone(), bytes: at..len.min(at + part_len) };
        (0..len).step_by(part_len).map(part)
    }

    pub(super) fn chunk(&self) -> &Chunk {
        &self.whole.chunk
    }

    /// Its number among all the parts of its worker's slots.
    pub(super) fn index(&self) -> usize {
        let Room { parts, home } = &self.whole.room;
        parts.start + self.bytes.start / home.cut.part_len
    }

    /// The slot that its chunk is in, and the byte of the slot at which the chunk starts.
    pub(super) fn place_of_chunk(&self) -> (usize, usize) {
        let Room { parts, home } = &self.whole.room;
        let count = home.cut.parts_per_slot();
        (parts.start / count, parts.start % count * home.cut.part_len)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_slot_is_whole_again_once_all_its_parts_are_spare() {
        loom::model(|| {
            let spare = SpareSlots::new(2, Cut { slot_len: 3, part_len: 1 });
            let take = || spare.take().unwrap();
            // This is what a thread that had to wait gets.
            let part = spare.parts.lock().as_mut().unwrap().pop_front().unwrap();
            let first = Room { parts: part..part + 1, home: spare.clone() };

            let (whole, second) = (take(), take());
            assert_eq!((&whole.parts, &second.parts), (&(3..6), &(1..2)));
            drop(first);
            assert!(spare.try_take().is_none());
            drop(second);
            assert_eq!(take().parts, 0..3);
        });
    }
}
