//! The page-locked ranges of this process.
//!
//! Drivers disagree on registering a range twice, and their tables are per process, so the runtime
//! keeps its own.

use crate::refuse;
use gangway_core::{HostAddress, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;

/// The end of each range, by its start.
static LOCKED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// Holds one non-empty range until it is dropped.
pub(super) struct Claim(usize);

impl Claim {
    pub(super) fn new(address: HostAddress, len: usize) -> Result<Self> {
        let (start, end) = (address.get(), address.get().saturating_add(len));
        let mut locked = LOCKED.lock();
        if let Some((first, last)) = locked.range(..end).next_back().filter(|held| *held.1 > start)
        {
            refuse!(Overlap, "{start:#x}..{end:#x} overlaps page-locked {first:#x}..{last:#x}");
        }
        locked.insert(start, end);
        Ok(Self(start))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        LOCKED.lock().remove(&self.0);
    }
}
