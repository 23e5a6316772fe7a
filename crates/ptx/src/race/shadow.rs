//! What is kept about a stretch or a block's shared memory, for each page that is touched.

use super::history::{Conflict, History, PAGE, Visit};
use crate::Unwritten;
use crate::lanes::{Mask, first, onwards};
use rustc_hash::FxHashMap;

pub(crate) struct Page {
    number: usize,
    /// One bit for each byte.
    unwritten: [u32; PAGE / 32],
    history: History,
}

/// One bit for each of `size` bytes, up to 32.
#[inline]
pub(crate) fn byte_mask(size: usize) -> u32 {
    u32::MAX >> (32 - size)
}

/// The bytes of one aligned access, within their page.
pub(crate) struct Spot<'a> {
    page: &'a mut Page,
    offset: usize,
    size: usize,
}

impl Spot<'_> {
    /// A bit for each byte that is unwritten.
    #[inline]
    pub(crate) fn unwritten(&self) -> u32 {
        self.page.unwritten[self.offset / 32] >> (self.offset % 32) & byte_mask(self.size)
    }

    #[inline]
    pub(crate) fn set_unwritten(&mut self, bytes: u32) {
        let (word, shift) = (&mut self.page.unwritten[self.offset / 32], self.offset % 32);
        *word = *word & !(byte_mask(self.size) << shift) | bytes << shift;
    }

    /// Checks and records the access. `changed` has a bit for each byte that gets a new value.
    #[inline]
    pub(crate) fn visit(
        &mut self,
        visit: &Visit<'_>,
        changed: u32,
        spent: &mut usize,
    ) -> Result<(), Conflict> {
        self.page.history.visit((self.offset, self.size), changed, visit, spent)
    }
}

pub(crate) struct Shadow {
    /// What was unwritten before the launch, which still holds wherever there is no page.
    initial: Unwritten,
    /// How far into a page the memory starts.
    skew: usize,
    pages: Vec<Page>,
    index: FxHashMap<usize, usize>,
    /// The number and the index of the page that was used last.
    last: (usize, usize),
}

impl Shadow {
    pub(crate) fn new(address: u64, initial: Unwritten) -> Self {
        let skew = (address % PAGE as u64) as usize;
        Self {
            initial,
            skew,
            pages: Vec::new(),
            index: FxHashMap::default(),
            last: (usize::MAX, 0),
        }
    }

    pub(crate) fn started_written(&self) -> bool {
        self.initial.ranges().is_empty()
    }

    /// The `size` bytes at `start` of the memory. Memory that is allocated is added to `spent`.
    #[inline]
    pub(crate) fn spot(&mut self, start: usize, size: usize, spent: &mut usize) -> Spot<'_> {
        let (number, offset) = ((start + self.skew) / PAGE, (start + self.skew) % PAGE);
        if self.last.0 != number {
            self.turn_to(number, spent);
        }
        Spot { page: &mut self.pages[self.last.1], offset, size }
    }

    /// The short way for the commonest access, in which 32 lanes touch `size` defined bytes each,
    /// side by side from `start`. Returns false, having recorded nothing, if that is not enough.
    pub(crate) fn visit_row(
        &mut self,
        start: usize,
        size: usize,
        visit: Option<&Visit<'_>>,
        spent: &mut usize,
    ) -> bool {
        let Spot { page, offset, .. } = self.spot(start, size, spent);
        let words = page.unwritten.get_mut(offset / 32..offset / 32 + size);
        let Some(unwritten) = words.filter(|_| offset % 32 == 0) else { return false };
        let is_done = (visit.is_some_and(|visit| visit.class.writes())
            || unwritten.iter().all(|&bits| bits == 0))
            && visit.is_none_or(|visit| page.history.visit_row((offset, size), visit, spent));
        if is_done {
            unwritten.fill(0);
        }
        is_done
    }

    /// The short way for reads in any pattern, such as those of a tile between two barriers. Records
    /// the reads of `lanes` for as long as they are of defined bytes in pages with no write since
    /// the last barrier, and returns the lanes that are left.
    #[inline]
    pub(crate) fn visit_reads(
        &mut self,
        start: impl Fn(usize) -> usize,
        size: usize,
        lanes: Mask,
        visit: &Visit<'_>,
        spent: &mut usize,
    ) -> Mask {
        // Neighbours that read the same bytes are recorded together. These lanes each start a run.
        let changes = (1..32)
            .rev()
            .fold(0, |mask, lane| (mask | Mask::from(start(lane) != start(lane - 1))) << 1);
        let mut heads = lanes & (changes | !(lanes << 1));
        while heads != 0 {
            let Spot { page, offset, .. } = self.spot(start(first(heads)), size, spent);
            let Some(mut reader) = page.history.reader(size, visit, spent) else { break };
            let base = start(first(heads)).wrapping_sub(offset);
            while heads != 0 {
                let offset = start(first(heads)).wrapping_sub(base);
                if offset >= PAGE {
                    break;
                }
                let later = heads & (heads - 1);
                if !reader.is_settled(offset, size) {
                    if page.unwritten[offset / 32] >> (offset % 32) & byte_mask(size) != 0 {
                        return lanes & onwards(heads);
                    }
                    reader.add(offset, size, lanes & onwards(heads) & !onwards(later), spent);
                }
                heads = later;
            }
        }
        lanes & onwards(heads)
    }

    /// The bytes of the memory that a page covers.
    fn extent(&self, number: usize) -> std::ops::Range<usize> {
        (number * PAGE).saturating_sub(self.skew)..(number + 1) * PAGE - self.skew
    }

    #[inline(never)]
    fn turn_to(&mut self, number: usize, spent: &mut usize) {
        let index = *self.index.entry(number).or_insert(self.pages.len());
        self.last = (number, index);
        if index < self.pages.len() {
            return;
        }
        let mut unwritten = [0; PAGE / 32];
        for range in self.initial.within(self.extent(number)) {
            let start = (range.start + self.skew) % PAGE;
            let (mut at, end) = (start, start + range.len());
            while at < end {
                let count = (32 - at % 32).min(end - at);
                unwritten[at / 32] |= byte_mask(count) << (at % 32);
                at += count;
            }
        }
        self.pages.push(Page { number, unwritten, history: History::default() });
        *spent += 2 * size_of::<Page>();
    }

    /// Makes every byte unwritten again, for the next block. Its accesses ignore the old records.
    pub(crate) fn recycle(&mut self) {
        self.pages.iter_mut().for_each(|page| page.unwritten.fill(u32::MAX));
    }

    /// What is unwritten now.
    pub(crate) fn finish(mut self) -> Unwritten {
        self.pages.sort_unstable_by_key(|page| page.number);
        let (mut ranges, mut next) = (Vec::new(), 0);
        for page in &self.pages {
            let extent = self.extent(page.number);
            ranges.extend(self.initial.within(next..extent.start));
            next = extent.end;
            for (at, mut bits) in (page.number * PAGE..).step_by(32).zip(page.unwritten) {
                while bits != 0 {
                    let skip = bits.trailing_zeros();
                    let (start, len) =
                        (at + skip as usize - self.skew, (bits >> skip).trailing_ones());
                    ranges.push(start..start + len as usize);
                    bits &= !(byte_mask(len as usize) << skip);
                }
            }
        }
        ranges.into_iter().chain(self.initial.within(next..usize::MAX)).collect()
    }
}
