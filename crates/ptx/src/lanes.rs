//! The 32 lanes of a warp, and sets of them.

/// One value for each lane.
pub(crate) type Lanes = [u64; 32];

/// A set of lanes, with lane 0 in the lowest bit.
pub(crate) type Mask = u32;

pub(crate) const ALL: Mask = u32::MAX;

/// The lanes of `mask`, from the lowest.
#[inline]
pub(crate) fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask))?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// The lowest lane of `mask`, or lane 0 if it is empty.
#[inline]
pub(crate) fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize & 31
}

/// The lowest lane of `mask` and all above it, or none if it is empty.
#[inline]
pub(crate) fn onwards(mask: Mask) -> Mask {
    mask | mask.wrapping_neg()
}

#[inline]
pub(crate) fn has(mask: Mask, lane: usize) -> bool {
    mask >> lane & 1 != 0
}

/// The lanes of `mask` that pass `test`.
#[inline]
pub(crate) fn select(mask: Mask, mut test: impl FnMut(usize) -> bool) -> Mask {
    each(mask).fold(0, |chosen, lane| chosen | Mask::from(test(lane)) << lane)
}

/// Copies the lanes of `mask`.
#[inline]
pub(crate) fn blend<T: Copy>(to: &mut [T; 32], from: &[T; 32], mask: Mask) {
    if mask == ALL {
        *to = *from;
    } else {
        each(mask).for_each(|lane| to[lane] = from[lane]);
    }
}
