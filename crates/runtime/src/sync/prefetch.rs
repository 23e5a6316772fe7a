//! Asking the processor for memory before it is needed.

const CACHE_LINE: usize = 64;

/// Starts to fetch the cache lines of `value`, and does not wait for them.
///
/// An atomic operation holds back the loads behind it, so a processor does not look past a lock or
/// a reference count by itself.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    for line in 0..size_of::<T>().div_ceil(CACHE_LINE) {
        fetch_line(start.wrapping_add(line * CACHE_LINE));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn fetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, and it takes any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

/// Stable Rust has the hint only for x86.
#[cfg(not(target_arch = "x86_64"))]
fn fetch_line(_: *const i8) {}
