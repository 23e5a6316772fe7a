//! How much a pool keeps cached while memory is not short.
//!
//! A pool that would grow far past its peak use first gives back what is idle. That alone would
//! make some loops free and allocate for ever, so a pool that needs again what it gave back,
//! with no new peak, keeps it from then on.

use super::blocks::Class;
use super::request::{Ask, SEGMENT_STEP};
use super::{DevicePool, State};
use crate::order::VectorClock;
use std::collections::BTreeSet;

/// Requests that differ by less than a segment's step count as the same, which bounds their number.
type Key = (Class, usize);

#[derive(Default)]
pub(super) struct Retention {
    pool: DevicePool,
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
    /// It is in a loop, so it gives nothing back, and keeps what it grows by.
    Keep,
}

impl Retention {
    pub(super) fn new(pool: DevicePool) -> Self {
        Self { pool, ..Self::default() }
    }

    pub(super) fn forget(&mut self) {
        *self = Self::new(self.pool);
    }

    /// The most that the pool reserves for a peak of `peak` live bytes.
    fn limit(&self, peak: usize) -> usize {
        let usual = match self.pool {
            DevicePool::Fixed => peak.saturating_mul(2).max(64 << 20),
            DevicePool::Expandable => peak.saturating_add(peak / 16).max(32 << 20),
        };
        usual.max(self.needed)
    }
}

impl State {
    /// Decides about growing by `growth` bytes for `ask`, with the threads' caches empty. It
    /// `is_repeat` if the pool gave that memory back to stay within its limit.
    pub(super) fn judge(&mut self, ask: Ask, growth: usize, is_repeat: bool) -> Verdict {
        let peak = self.peak_with(ask.size);
        if growth == 0 || self.excess(growth, ask.size) == 0 {
            Verdict::Grow
        } else if is_repeat && peak <= self.retention.shed_at {
            Verdict::Keep
        } else {
            self.retention.shed_at = peak.max(self.retention.shed_at);
            Verdict::Shed
        }
    }

    /// Like [`judge`](Self::judge) for a new segment, which is known again by its request.
    pub(super) fn judge_segment(&mut self, ask: Ask, growth: usize) -> Verdict {
        let key = (ask.class, ask.size.div_ceil(SEGMENT_STEP));
        let verdict = self.judge(ask, growth, self.retention.earlier.contains(&key));
        let Retention { recent, earlier, .. } = &mut self.retention;
        if verdict == Verdict::Shed {
            earlier.extend(std::mem::take(recent));
        }
        recent.insert(key);
        verdict
    }

    /// Lets the pool keep all that it holds now.
    pub(super) fn keep_all(&mut self) {
        self.retention.needed = self.retention.needed.max(self.stats.reserved.get());
    }

    /// How far over its limit the pool would be with `growth` bytes more reserved and `size` live.
    pub(super) fn excess(&self, growth: usize, size: usize) -> usize {
        let limit = self.retention.limit(self.peak_with(size));
        (self.stats.reserved.get() + self.promised + growth).saturating_sub(limit)
    }

    fn peak_with(&self, size: usize) -> usize {
        self.stats.peak_live.get().max(self.taken + size)
    }
}
