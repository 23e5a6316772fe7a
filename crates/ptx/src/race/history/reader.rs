//! The short way to record weak reads of a page whose writes all lie behind a barrier.

use super::{Class, History, PAGE, Plane, Visit};
use crate::lanes::{Mask, first};
use crate::race::Record;
use crate::race::order::Accessor;
use crate::race::shadow::byte_mask;

/// What is known about a page as a whole.
#[derive(Default)]
pub(super) struct Summary {
    /// The last write to any cell, and whether any before it was another block's.
    last_write: Record,
    has_other_writers: bool,
    /// A bit for each defined byte whose reads need no more records during `phase`.
    settled: [u32; PAGE / 32],
    phase: (u32, u32),
}

impl Summary {
    #[inline]
    pub(super) fn note(&mut self, Visit { by, class, .. }: &Visit<'_>) {
        if class.writes() {
            let last = std::mem::replace(&mut self.last_write, by.record);
            self.has_other_writers |= last.block != by.record.block && !by.is_void(last);
        }
    }
}

pub(in crate::race) struct Reader<'a> {
    plane: &'a mut Plane,
    settled: &'a mut [u32; PAGE / 32],
    shift: u32,
    by: Accessor<'a>,
    keeps_all: bool,
}

impl History {
    /// A reader for the visit, if it is a weak read that can race with nothing in the page.
    #[inline]
    pub(in crate::race) fn reader<'a>(
        &'a mut self,
        size: usize,
        visit: &Visit<'a>,
        spent: &mut usize,
    ) -> Option<Reader<'a>> {
        let (Visit { by, class, program, .. }, summary) = (*visit, &mut self.summary);
        if class != Class::WeakRead
            || summary.has_other_writers
            || !by.block_follows(summary.last_write)
        {
            return None;
        }
        if summary.phase != by.phase() {
            (summary.phase, summary.settled) = (by.phase(), [0; PAGE / 32]);
        }
        if self.used == 0 || size < 1 << self.shift {
            self.refine(size.ilog2(), spent);
        }
        self.plane(class, spent);
        Some(Reader {
            plane: self.planes[class as usize].as_mut()?,
            settled: &mut self.summary.settled,
            shift: self.shift,
            by,
            keeps_all: program.has_irregular_order,
        })
    }
}

impl Reader<'_> {
    #[inline]
    pub(in crate::race) fn is_settled(&self, offset: usize, size: usize) -> bool {
        !self.settled[offset / 32] >> (offset % 32) & byte_mask(size) == 0
    }

    /// Records that each of `lanes` reads the `size` defined bytes at `offset`.
    #[inline]
    pub(in crate::race) fn add(
        &mut self,
        offset: usize,
        size: usize,
        lanes: Mask,
        spent: &mut usize,
    ) {
        let mut is_settled = true;
        for cell in offset >> self.shift..(offset + size) >> self.shift {
            let (mut left, mut wanted) = (lanes, lanes);
            while left & wanted != 0 {
                let lane = first(left & wanted);
                self.by.set_lane(lane);
                wanted = self.plane.add(cell, &self.by, self.keeps_all, spent);
                left &= !1 << lane;
            }
            is_settled &= wanted == 0;
        }
        if is_settled {
            self.settled[offset / 32] |= byte_mask(size) << (offset % 32);
        }
    }
}
