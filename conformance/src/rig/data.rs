//! Test data, and comparisons that say where it differs.

use crate::case::{Outcome, Stop};
use bytemuck::Pod;
use gangway_core::Pattern;
use std::fmt::{Debug, Display};

/// One pattern of each width, in which no two bytes are alike.
pub(crate) const PATTERNS: [Pattern; 4] = [
    Pattern::U8(0xa5),
    Pattern::U16(0x81f2),
    Pattern::U32(0x8102_03f4),
    Pattern::U64(0x8102_0304_0506_07f8),
];

/// Bytes that depend on `seed`. They repeat with a prime period, so that a shift by a page or any
/// other round number shows.
pub(crate) fn noise(seed: usize, len: usize) -> Vec<u8> {
    const PERIOD: usize = 8191;
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut period = vec![0; len.min(PERIOD)];
    random.fill(&mut period);
    let mut bytes = period.repeat(len.div_ceil(PERIOD));
    bytes.truncate(len);
    bytes
}

/// `bytes` as elements of a wider type.
pub(crate) fn words<T: Pod>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

/// Fails unless `seen` is `expected`.
#[track_caller]
pub(crate) fn expect_bytes(what: impl Display, seen: &[u8], expected: &[u8]) -> Outcome {
    expect_values(what, seen, expected)
}

/// Fails unless the bytes `seen` are the elements `expected`.
#[track_caller]
pub(crate) fn expect_values<T: Pod + PartialEq + Debug>(
    what: impl Display,
    seen: &[u8],
    expected: &[T],
) -> Outcome {
    if seen == bytemuck::cast_slice::<T, u8>(expected) {
        return Ok(());
    }
    let (seen, count) = (words::<T>(seen), expected.len());
    assert_eq!(seen.len(), count, "{what}: the case compares different lengths");
    let mut wrong = (0..count).filter(|&index| seen[index] != expected[index]);
    let first = wrong.next().unwrap_or_default();
    let shown = first..count.min(first + 8);
    Err(Stop::failed(format_args!(
        "{what}: from index {first}, expected {:x?} and saw {:x?} (hex); {} of {count} differ",
        &expected[shown.clone()],
        &seen[shown],
        1 + wrong.count(),
    )))
}
