//! A lock for state that is held for a few instructions, and never across a backend call.

use spin::mutex::{SpinMutex, SpinMutexGuard};
use std::time::Duration;
use std::{hint, thread};

const SPINS: u32 = 64;
const YIELDS: u32 = 16;

/// No waiter is ever woken, so unlocking is a plain store. That halves the atomic operations, which
/// are most of the cost of a cached allocation.
pub(crate) struct BriefLock<T>(SpinMutex<T>);

pub(crate) type BriefGuard<'a, T> = SpinMutexGuard<'a, T>;

impl<T> BriefLock<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> BriefGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    #[cold]
    fn lock_contended(&self) -> BriefGuard<'_, T> {
        let mut tries = 0_u32;
        loop {
            if let Some(guard) = (!self.0.is_locked()).then(|| self.0.try_lock()).flatten() {
                return guard;
            }
            match tries.checked_sub(SPINS) {
                None => hint::spin_loop(),
                Some(..YIELDS) => thread::yield_now(),
                // A holder of lower priority gets no turn from a yield.
                Some(_) => thread::sleep(Duration::from_micros(20)),
            }
            tries = tries.saturating_add(1);
        }
    }
}

#[test]
fn waiters_get_the_lock_one_at_a_time_after_a_long_hold() {
    let count = BriefLock::new(0);
    thread::scope(|scope| {
        let mut held = count.lock();
        for _ in 0..4 {
            scope.spawn(|| (0..10_000).for_each(|_| *count.lock() += 1));
        }
        thread::sleep(Duration::from_millis(20));
        *held = 1;
    });
    assert_eq!(*count.lock(), 40_001);
}
