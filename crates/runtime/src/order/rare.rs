//! State that few storages have.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// An `Option<Box<T>>` that costs one comparison to drop while it is `None`. The compiler's own
/// destructor is a call, which shows in the cost of a cached allocation.
pub(crate) struct Rare<T>(ManuallyDrop<Option<Box<T>>>);

impl<T> Rare<T> {
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        #[cold]
        #[inline(never)]
        fn empty<T>(value: &mut Option<Box<T>>) {
            *value = None;
        }
        if self.0.is_some() {
            empty(&mut self.0);
        }
    }
}

impl<T> Default for Rare<T> {
    #[inline(always)]
    fn default() -> Self {
        Self(ManuallyDrop::new(None))
    }
}

impl<T> Deref for Rare<T> {
    type Target = Option<Box<T>>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for Rare<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T> Drop for Rare<T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.clear();
    }
}
