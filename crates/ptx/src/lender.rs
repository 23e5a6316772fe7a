//! Memory that is lent as a kernel reaches it, for a host that is not told which parameters are
//! pointers.

use crate::race::shadow::byte_mask;
use crate::{Action, Stretch, Unwritten};
use rustc_hash::FxHashMap;
use std::fmt;
use std::ops::Range;

/// Owns memory that any kernel may reach. See [`Memory::lent_by`](crate::Memory::lent_by).
pub trait Lender: fmt::Debug {
    /// The whole buffer that holds `address`, if there is one. A launch asks for each at most once.
    fn lend(&self, address: u64) -> Option<Stretch<'_>>;

    /// Ends the loan of the buffer that starts at `address`, even if the launch has a finding.
    fn take_back(&self, address: u64, footprint: Footprint);
}

/// What a launch did to a buffer. The ranges are counted from its start, in order and apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The bytes that were loaded.
    pub read: Vec<Range<usize>>,
    /// The bytes that were stored.
    pub written: Vec<Range<usize>>,
    /// The bytes that were updated atomically.
    pub atomic: Vec<Range<usize>>,
    /// The bytes that have no value now.
    pub unwritten: Unwritten,
}

const PAGE: u64 = 4096;

/// A [`Footprint`] in the making.
#[derive(Default)]
pub(crate) struct Trace {
    read: ByteSet,
    written: ByteSet,
    atomic: ByteSet,
}

impl Trace {
    /// Notes accesses of `size` bytes, which is at most 32 and divides each address.
    pub(crate) fn add(&mut self, action: Action, size: usize, at: impl Iterator<Item = u64>) {
        let set = match action {
            Action::Read => &mut self.read,
            Action::Atomic => &mut self.atomic,
            _ => &mut self.written,
        };
        at.for_each(|address| set.add(address, size));
    }

    pub(crate) fn finish(self, start: u64, unwritten: Unwritten) -> Footprint {
        let [read, written, atomic] =
            [self.read, self.written, self.atomic].map(|set| set.ranges(start));
        Footprint { read, written, atomic, unwritten }
    }
}

/// One bit for each address, in the pages that have any.
#[derive(Default)]
struct ByteSet {
    pages: Vec<(u64, [u32; PAGE as usize / 32])>,
    index: FxHashMap<u64, usize>,
    last: usize,
}

impl ByteSet {
    #[inline]
    fn add(&mut self, address: u64, size: usize) {
        let (number, offset) = (address / PAGE, (address % PAGE) as usize);
        if self.pages.get(self.last).is_none_or(|(last, _)| *last != number) {
            self.last = *self.index.entry(number).or_insert_with(|| {
                self.pages.push((number, [0; _]));
                self.pages.len() - 1
            });
        }
        self.pages[self.last].1[offset / 32] |= byte_mask(size) << (offset % 32);
    }

    fn ranges(mut self, start: u64) -> Vec<Range<usize>> {
        self.pages.sort_unstable_by_key(|&(number, _)| number);
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for (number, words) in &self.pages {
            for (address, mut bits) in (number * PAGE..).step_by(32).zip(words.map(u64::from)) {
                while bits != 0 {
                    let skipped = bits.trailing_zeros();
                    let len = (bits >> skipped).trailing_ones();
                    bits &= u64::MAX << (skipped + len);
                    let first = (address + u64::from(skipped) - start) as usize;
                    match ranges.last_mut() {
                        Some(last) if last.end == first => last.end += len as usize,
                        _ => ranges.push(first..first + len as usize),
                    }
                }
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accesses_join_across_words_and_pages() {
        let (start, mut trace) = (PAGE - 40, Trace::default());
        trace.add(Action::Read, 32, [PAGE, PAGE - 32].into_iter());
        trace.add(Action::Read, 4, [3 * PAGE, start, PAGE + 32].into_iter());
        trace.add(Action::Atomic, 8, [PAGE].into_iter());
        let footprint = trace.finish(start, Unwritten::default());
        assert_eq!(footprint.read, [0..4, 8..76, 8232..8236]);
        assert_eq!(footprint.atomic.first(), Some(&(40..48)));
        assert_eq!(footprint.written, []);
    }
}
