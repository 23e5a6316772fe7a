//! Stable sorts that are compiled once.
//!
//! The standard library's sort is thousands of lines of code for each type and comparison. These
//! sort positions, and then move the items into that order.

use std::cmp::Ordering;

/// Sorts by up to three numbers, of which the first counts most.
pub(crate) fn by_key<T, const N: usize>(items: &mut [T], key: impl Fn(&T) -> [u64; N]) {
    let padded = |item: &T| {
        let mut padded = [0; 3];
        padded[..N].copy_from_slice(&key(item));
        padded
    };
    if let Some(order) = order_by_key(items.len(), &|at| padded(&items[at])) {
        permute(items, order);
    }
}

pub(crate) fn by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if let Some(order) = order_by(items.len(), &|a, b| compare(&items[a], &items[b])) {
        permute(items, order);
    }
}

/// For a few items, such as a tensor's dimensions. It allocates nothing.
pub(crate) fn few<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for mut at in 1..items.len() {
        while at > 0 && key(&items[at]) < key(&items[at - 1]) {
            items.swap(at, at - 1);
            at -= 1;
        }
    }
}

/// The positions in the order of their keys, unless that is their own order.
fn order_by_key(len: usize, key: &dyn Fn(usize) -> [u64; 3]) -> Option<Vec<usize>> {
    if (0..len).map(key).is_sorted() {
        return None;
    }
    let mut keyed = Vec::from_iter((0..len).map(|at| (key(at).into(), at)));
    <[((u64, u64, u64), usize)]>::sort_unstable(&mut keyed);
    Some(keyed.iter().map(|&(_, at)| at).collect())
}

fn order_by(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Option<Vec<usize>> {
    (1..len).find(|&at| compare(at - 1, at).is_gt())?;
    let mut order = Vec::from_iter(0..len);
    order.sort_by(|&a, &b| compare(a, b));
    Some(order)
}

/// Puts the item from `order[at]` at each `at`, a cycle at a time.
fn permute<T>(items: &mut [T], mut order: Vec<usize>) {
    for start in 0..items.len() {
        let mut at = start;
        while order[at] != start {
            let next = std::mem::replace(&mut order[at], at);
            items.swap(at, next);
            at = next;
        }
        order[at] = at;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn each_sort_agrees_with_the_standard_one(keys in prop::collection::vec(0..9_u64, 0..40)) {
            let items = Vec::from_iter(keys.into_iter().zip(0..));
            let [mut expected, mut by_key, mut by, mut few] = [(); 4].map(|()| items.clone());
            expected.sort_by_key(|it| it.0);
            super::by_key(&mut by_key, |it| [it.0 / 3, it.0 % 3]);
            super::by(&mut by, |a, b| a.0.cmp(&b.0));
            super::few(&mut few, |it| it.0);
            prop_assert_eq!([&by_key, &by, &few], [&expected; 3]);
        }
    }
}
