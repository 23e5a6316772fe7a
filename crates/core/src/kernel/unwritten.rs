//! Which bytes of a Rust body's buffers hold nothing yet.

use crate::HostAddress;
use std::cell::Cell;
use std::ops::Range;

const WORD: usize = u64::BITS as usize;

/// The bytes of one stretch of host memory that were never written, for
/// [`run_on_host_tracked`](super::KernelSpec::run_on_host_tracked).
#[derive(Debug)]
pub struct UnwrittenBytes {
    span: Range<usize>,
    /// One bit for each byte, from the start rounded down, so that no aligned element straddles
    /// two words.
    words: Vec<Cell<u64>>,
}

impl UnwrittenBytes {
    /// An empty set over the `len` bytes at `start`.
    pub fn new(start: HostAddress, len: usize) -> Self {
        let span = start.get()..start.get().saturating_add(len);
        Self { words: vec![Cell::new(0); span.end.div_ceil(WORD) - span.start / WORD], span }
    }

    /// Adds `bytes`, counted from the start. What lies past the end is left out.
    pub fn insert(&mut self, bytes: Range<usize>) {
        let address = |offset: usize| self.span.start + offset.min(self.span.len());
        let (mut next, end) = (address(bytes.start), address(bytes.end));
        while next < end {
            let count = (WORD - next % WORD).min(end - next);
            let (word, mask) = self.bits(next, count);
            word.set(word.get() | mask);
            next += count;
        }
    }

    /// The unwritten bytes as ranges in order, counted from the start.
    pub fn ranges(&self) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for (index, word) in self.words.iter().enumerate() {
            let mut bits = word.get();
            while bits != 0 {
                let skipped = bits.trailing_zeros();
                let count = (bits >> skipped).trailing_ones();
                bits &= u64::MAX.checked_shl(skipped + count).unwrap_or(0);
                let start = index * WORD + skipped as usize - self.span.start % WORD;
                match ranges.last_mut() {
                    Some(last) if last.end == start => last.end += count as usize,
                    _ => ranges.push(start..start + count as usize),
                }
            }
        }
        ranges
    }

    /// The one of `sets`, which are in the order of their addresses, that is over all these bytes.
    pub(super) fn covering(sets: &[Self], start: HostAddress, len: usize) -> Option<&Self> {
        let set = sets.get(sets.partition_point(|set| set.span.end <= start.get()))?;
        (set.span.contains(&start.get()) && len <= set.span.end - start.get()).then_some(set)
    }

    #[inline]
    pub(super) fn holds_part_of<T>(&self, element: *const T) -> bool {
        let (word, mask) = self.bits(element.addr(), size_of::<T>());
        word.get() & mask != 0
    }

    #[inline]
    pub(super) fn remove<T>(&self, element: *const T) {
        let (word, mask) = self.bits(element.addr(), size_of::<T>());
        word.set(word.get() & !mask);
    }

    #[inline]
    fn bits(&self, address: usize, count: usize) -> (&Cell<u64>, u64) {
        let word = &self.words[address / WORD - self.span.start / WORD];
        (word, u64::MAX >> (WORD - count) << (address % WORD))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    fn ranges_come_back_merged_and_clipped(#[values(4096, 4099, 4159)] start: usize) {
        let mut set = UnwrittenBytes::new(HostAddress::new(start as *const u8), 300);
        for bytes in [0..1, 5..70, 70..200, 290..999] {
            set.insert(bytes);
        }
        assert_eq!(set.ranges(), [0..1, 5..200, 290..300]);
    }

    #[test]
    fn an_element_is_unwritten_until_all_its_bytes_are() {
        let mut set = UnwrittenBytes::new(HostAddress::new(64 as *const u8), 16);
        set.insert(0..16);
        set.remove(68 as *const u16);
        assert!(set.holds_part_of(68 as *const u32));
        set.remove(70 as *const u16);
        assert!(!set.holds_part_of(68 as *const u32));
        assert_eq!(set.ranges(), [0..4, 8..16]);
    }
}
