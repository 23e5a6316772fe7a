//! A stable sort that is compiled once.
//!
//! The standard sorts are compiled afresh for each element type and each closure, which costs a
//! release build a third of a second every time. These sort positions through a function pointer
//! instead. They allocate unless the items are in order already, so paths that run at every launch
//! or replay keep the standard sorts.

use std::cmp::Ordering;

/// As [`slice::sort_by`].
pub fn by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    for (a, b) in swaps(items.len(), &|a, b| compare(&items[a], &items[b])) {
        items.swap(a, b);
    }
}

/// As [`slice::sort_by_key`].
pub fn by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    by(items, |a, b| key(a).cmp(&key(b)));
}

/// The swaps that put `len` items in order. `compare` takes the positions that they have now.
#[inline(never)]
fn swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut swaps = Vec::new();
    if (1..len).all(|next| compare(next - 1, next).is_le()) {
        return swaps;
    }
    let mut sources = Vec::from_iter(0..len);
    sources.sort_by(|&a, &b| compare(a, b));
    // Each swap along a cycle fills one position, and carries the cycle's first item onward.
    for first in 0..len {
        let mut at = first;
        loop {
            let source = std::mem::replace(&mut sources[at], at);
            if source == first {
                break;
            }
            swaps.push((at, source));
            at = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_short_list_sorts_as_the_standard_stable_sort_does() {
        for len in 0..=6 {
            for digits in 0..4_u32.pow(len) {
                let mut items = Vec::from_iter((0..len).map(|at| (digits >> (2 * at) & 3, at)));
                let mut expected = items.clone();
                expected.sort_by_key(|item| item.0);
                super::by_key(&mut items, |item| item.0);
                assert_eq!(items, expected);
            }
        }
    }
}
