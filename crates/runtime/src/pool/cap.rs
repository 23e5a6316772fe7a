//! The most that a pool may hold.

use gangway_core::ByteSize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// It is changed under the pool's lock, and can be read without: a forked child may take no lock.
#[derive(Default)]
pub(super) struct Cap {
    is_set: AtomicBool,
    bytes: AtomicUsize,
}

impl Cap {
    pub(super) fn new(cap: Option<ByteSize>) -> Self {
        let new = Self::default();
        new.set(cap);
        new
    }

    pub(super) fn set(&self, cap: Option<ByteSize>) {
        if let Some(cap) = cap {
            self.bytes.store(cap.get(), Ordering::Relaxed);
        }
        self.is_set.store(cap.is_some(), Ordering::Release);
    }

    pub(super) fn get(&self) -> Option<ByteSize> {
        let is_set = self.is_set.load(Ordering::Acquire);
        is_set.then(|| ByteSize::new(self.bytes.load(Ordering::Relaxed)))
    }

    /// No cap counts as the largest one.
    pub(super) fn bytes(&self) -> usize {
        self.get().map_or(usize::MAX, ByteSize::get)
    }
}
