//! How much a pool keeps cached while memory is not short.
//!
//! A pool that would grow far past its peak use first gives back what is idle. That alone would
//! make some loops free and allocate for ever, so a pool that grows for the same request again,
//! with no new peak, keeps what that takes.

use super::State;
use super::blocks::Class;
use super::request::{Ask, SEGMENT_STEP};
use crate::order::VectorClock;
use std::collections::BTreeSet;

/// A pool may always keep this much.
const FLOOR: usize = 64 << 20;

/// Requests that differ by less than a segment's step count as the same, which bounds their number.
type Key = (Class, usize);

#[derive(Default)]
pub(super) struct Retention {
    /// What a loop has turned out to need.
    needed: usize,
    /// The requests that the pool grew for since it last gave memory back, and before that.
    recent: BTreeSet<Key>,
    earlier: BTreeSet<Key>,
    /// The highest peak at which it gave memory back.
    shed_at: usize,
    /// Work that did not finish while the pool waited. It waits for no more until that has.
    pub(super) overdue: VectorClock,
}

/// What a pool does before it grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Grow,
    /// It gives back what is idle.
    Shed,
    /// It is in a loop, so it takes any block that is large enough, or else grows for good.
    Keep,
}

impl Retention {
    pub(super) fn forget(&mut self) {
        *self = Self::default();
    }
}

impl State {
    /// Decides about growing by `growth` bytes for `ask`. The threads' caches are empty.
    pub(super) fn judge(&mut self, ask: Ask, growth: usize) -> Verdict {
        let (key, peak) = ((ask.class, ask.size.div_ceil(SEGMENT_STEP)), self.peak_with(ask.size));
        let is_within = self.excess(growth, ask.size) == 0;
        let Retention { recent, earlier, shed_at, .. } = &mut self.retention;
        let verdict = if is_within {
            Verdict::Grow
        } else if peak <= *shed_at && earlier.contains(&key) {
            Verdict::Keep
        } else {
            earlier.extend(std::mem::take(recent));
            *shed_at = peak.max(*shed_at);
            Verdict::Shed
        };
        recent.insert(key);
        verdict
    }

    /// Lets the pool keep all that it holds now.
    pub(super) fn keep_all(&mut self) {
        self.retention.needed = self.retention.needed.max(self.stats.reserved.get());
    }

    /// How far over its limit the pool would be with `growth` bytes more reserved and `size` live.
    pub(super) fn excess(&self, growth: usize, size: usize) -> usize {
        let limit = self.peak_with(size).saturating_mul(2).max(FLOOR).max(self.retention.needed);
        (self.stats.reserved.get() + self.promised + growth).saturating_sub(limit)
    }

    fn peak_with(&self, size: usize) -> usize {
        self.stats.peak_live.get().max(self.taken + size)
    }
}
