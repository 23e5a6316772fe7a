//! Who is using one piece of memory: queued work, and whoever holds it outside the streams.

use super::extent::{Extent, hull, touches};
use super::parts::{PartialGuards, PartialWork};
use super::{Rare, StreamIndex, SyncPoint, Tracker, VectorClock};
use crate::refuse;
use crate::sync::{SpinLock, ThreadKey, rank};
use gangway_core::{Access, Result};
use std::ops::Range;

pub(crate) type UsageLock = SpinLock<rank::Usage, Usage>;

#[derive(Default)]
pub(crate) struct Usage {
    /// The last write of the whole.
    writes: VectorClock,
    /// Reads of the whole since then. Each of them was ordered after that write.
    reads: VectorClock,
    /// Most memory is only ever used whole, and pays for these two with a test of a pointer.
    partial_work: Rare<PartialWork>,
    partial_guards: Rare<PartialGuards>,
    holds: Vec<Hold>,
    /// It was made in a capture, and nothing has written it yet.
    pub(crate) unwritten: bool,
    /// The host or some queued work has had it for writing.
    pub(crate) was_written: bool,
    /// The driver failed to end a host access or a registration, so its bytes cannot be trusted.
    pub(crate) stuck: bool,
}

/// Someone who has the memory for a while.
///
/// The user decides when a guard, a loan or a capture ends, so what conflicts with one is refused.
/// A lease or a wait ends by itself, so what conflicts with one waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// The host, through a guard.
    Guard,
    /// Another library, which may queue work on this stream.
    Loan(StreamIndex),
    /// A capture in progress, which has recorded work on the memory and run none.
    Capture(Audience),
    /// A staged transfer, by its number.
    Lease(u64),
    /// A call that found the memory taken, and that later calls must not overtake. The number
    /// rises with the time of arrival.
    Waiter(u64),
}

/// The threads whose work a capture records, and that it can get in the way of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    Everyone,
    /// A graphed function's caller. No other thread can tell that there is a capture.
    Only(ThreadKey),
}

impl Audience {
    pub(crate) fn has_this_thread(self) -> bool {
        self == Self::Everyone || self == Self::Only(ThreadKey::current())
    }
}

struct Hold {
    holder: Holder,
    access: Access,
    count: usize,
    /// It holds all the bytes that the holder has for this access, and any between them.
    bytes: Range<usize>,
}

impl Usage {
    /// That of fresh memory which earlier `work` may still use. It counts as a write, so every use
    /// follows it.
    #[inline(always)]
    pub(crate) fn behind(work: Option<SyncPoint>) -> Self {
        Self { writes: work.map(VectorClock::from).unwrap_or_default(), ..Self::default() }
    }

    /// Whether nothing can be in the way of a use on `stream`, as is seen at a glance: there is no
    /// holder, and only that stream has work on the memory.
    #[inline(always)]
    pub(super) fn is_only_on(&self, stream: StreamIndex, access: Access) -> bool {
        let is_own = match **self.whole_conflicts(access) {
            [] => true,
            [only] => only.stream == stream,
            _ => false,
        };
        is_own && self.is_plain() && self.partial_work.is_none()
    }

    /// The work on the whole that must come before an `access` to any of it.
    #[inline]
    fn whole_conflicts(&self, access: Access) -> &VectorClock {
        if access.writes() && !self.reads.is_empty() { &self.reads } else { &self.writes }
    }

    /// Tells `found` of the work that must come before a use, unless it `is_behind` the user already.
    #[inline(always)]
    pub(super) fn find_conflicts(
        &mut self,
        access: Access,
        extent: &Extent<'_>,
        is_behind: impl Fn(SyncPoint) -> bool,
        mut found: impl FnMut(SyncPoint),
    ) {
        self.whole_conflicts(access).iter().filter(|&it| !is_behind(it)).for_each(&mut found);
        if let Some(partial) = &mut *self.partial_work {
            partial.conflicts(access, *extent, is_behind, found);
        }
    }

    /// The work that must come before an `access` to the whole.
    pub(crate) fn conflicts(&mut self, access: Access) -> VectorClock {
        let mut found = VectorClock::default();
        self.find_conflicts(access, &Extent::Whole, |_| false, |point| found.add(point));
        found
    }

    /// All the work that may still use the memory, which is then forgotten.
    #[inline]
    pub(crate) fn take_unfinished(&mut self) -> VectorClock {
        let whole = if self.reads.is_empty() { &mut self.writes } else { &mut self.reads };
        let mut unfinished = std::mem::take(whole);
        if let Some(partial) = &*self.partial_work {
            partial.add_latest_to(&mut unfinished);
            self.partial_work.clear();
        }
        unfinished
    }

    /// Notes work on the whole that was ordered after its [`conflicts`](Self::conflicts).
    #[inline(always)]
    pub(crate) fn add(&mut self, access: Access, point: SyncPoint) {
        if access.writes() {
            (self.reads, self.writes) = (VectorClock::default(), point.into());
            self.was_written = true;
            self.partial_work.clear();
        } else {
            self.reads.add(point);
        }
    }

    /// Notes a stream's newest work, on some of the bytes. What was noted before is kept.
    #[inline(never)]
    pub(super) fn add_part(
        &mut self,
        access: Access,
        extent: &Extent<'_>,
        point: SyncPoint,
        tracker: &Tracker,
    ) {
        self.was_written |= access.writes();
        self.partial_work.get_or_insert_default().add(access, *extent, point, tracker);
    }

    /// Notes work on the whole that may be unordered with what was noted before, which is kept.
    pub(crate) fn add_unordered(&mut self, access: Access, point: SyncPoint) {
        if access.writes() {
            self.writes.extend(std::mem::take(&mut self.reads).iter().chain([point]));
            self.was_written = true;
        } else {
            self.reads.extend(self.writes.iter().chain([point]));
        }
    }

    /// Forgets the work that `is_complete`.
    pub(super) fn forget(&mut self, is_complete: impl Fn(SyncPoint) -> bool) {
        self.reads.retain(|point| !is_complete(point));
        self.writes.retain(|point| !is_complete(point));
        self.partial_work.take_if(|partial| {
            partial.forget(&is_complete);
            partial.is_empty()
        });
    }

    /// Gives `holder` the whole.
    pub(crate) fn hold(&mut self, holder: Holder, access: Access) {
        self.hold_bytes(holder, access, Extent::Whole);
    }

    pub(crate) fn hold_bytes(&mut self, holder: Holder, access: Access, extent: Extent<'_>) {
        self.was_written |= holder == Holder::Guard && access.writes();
        if let (Holder::Guard, Extent::Range(start, end)) = (holder, extent) {
            self.partial_guards.get_or_insert_default().add(access, start..end);
        } else if let Some(hold) = self.widen(holder, access, extent) {
            *hold += 1;
        } else {
            self.holds.push(Hold { holder, access, count: 1, bytes: extent.hull() });
        }
    }

    /// Adds `extent` to a hold, if there is one, and returns how often that was taken.
    pub(super) fn widen(
        &mut self,
        holder: Holder,
        access: Access,
        extent: Extent<'_>,
    ) -> Option<&mut usize> {
        let hold = self.holds.iter_mut().find(|it| (it.holder, it.access) == (holder, access))?;
        hold.bytes = hull(&hold.bytes, &extent.hull());
        Some(&mut hold.count)
    }

    /// Undoes one [`hold_bytes`](Self::hold_bytes).
    pub(crate) fn unhold_bytes(&mut self, holder: Holder, access: Access, extent: Extent<'_>) {
        let (Holder::Guard, Extent::Range(start, end)) = (holder, extent) else {
            return self.unhold(holder, access);
        };
        self.partial_guards.take_if(|guards| {
            guards.remove(access, start..end);
            guards.is_empty()
        });
    }

    /// Undoes one [`hold`](Self::hold).
    pub(crate) fn unhold(&mut self, holder: Holder, access: Access) {
        self.holds.retain_mut(|hold| {
            hold.count -= usize::from((hold.holder, hold.access) == (holder, access));
            hold.count > 0
        });
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = (Holder, Access)> {
        self.holds.iter().map(|hold| (hold.holder, hold.access))
    }

    /// Whether `holder` has some of the memory for `access`, or for more.
    #[inline]
    pub(super) fn is_held_by(&self, holder: Holder, access: Access) -> bool {
        self.holders().any(|(by, held)| by == holder && (held.writes() || !access.writes()))
    }

    /// Whether only queued work can be in the way of a use.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.holds.is_empty() && self.partial_guards.is_none() && !self.stuck && !self.unwritten
    }

    /// Fails if `access` would find other contents than the program has put there.
    #[inline]
    pub(crate) fn check_contents(&self, access: Access) -> Result<()> {
        if self.stuck {
            refuse!(
                Driver,
                "the driver failed to hand this tensor between the host and the device"
            );
        }
        let is_recorded_write = |(holder, held): (Holder, Access)| {
            held.writes() && matches!(holder, Holder::Capture(by) if by.has_this_thread())
        };
        if access.reads() && self.holders().any(is_recorded_write) {
            refuse!(NotYetWritten, "a capture in progress writes this tensor, and has run nothing");
        }
        if access.reads() && self.unwritten {
            refuse!(NotYetWritten, "this tensor was made in a capture that has not been replayed");
        }
        Ok(())
    }

    /// Fails if a use on `stream`, or by the host, is refused. Otherwise returns a hold that it
    /// must wait for, if there is one. `turn` is the caller's number if it is a waiter.
    pub(crate) fn check(
        &self,
        access: Access,
        extent: Extent<'_>,
        stream: Option<StreamIndex>,
        turn: Option<u64>,
    ) -> Result<Option<(Holder, Access)>> {
        self.check_contents(access)?;
        if self.partial_guards.as_ref().is_some_and(|it| it.conflict_with(access, extent)) {
            return refuse_for_guard();
        }
        for (holder, _) in self.holders_in_the_way(access, extent) {
            match holder {
                Holder::Loan(on) if Some(on) != stream => refuse!(
                    InUse,
                    "this tensor's storage is lent out: use the loan's stream, or end the loan"
                ),
                Holder::Capture(by)
                    if access.writes() && stream.is_none() && by.has_this_thread() =>
                {
                    refuse!(
                        Capturing,
                        "a capture in progress uses this tensor, and has run nothing"
                    )
                }
                Holder::Guard => return refuse_for_guard(),
                _ => {}
            }
        }
        Ok(self.blocker(access, extent, turn))
    }

    /// A hold that ends by itself and that a use must wait for, if there is one.
    pub(super) fn blocker(
        &self,
        access: Access,
        extent: Extent<'_>,
        turn: Option<u64>,
    ) -> Option<(Holder, Access)> {
        let mut blocker = None;
        for (holder, held) in self.holders_in_the_way(access, extent) {
            match holder {
                Holder::Lease(_) => blocker = Some((holder, held)),
                Holder::Waiter(theirs) if turn.is_none_or(|own| theirs < own) => {
                    blocker = blocker.or(Some((holder, held)));
                }
                _ => {}
            }
        }
        blocker
    }

    fn holders_in_the_way(
        &self,
        access: Access,
        extent: Extent<'_>,
    ) -> impl Iterator<Item = (Holder, Access)> {
        let conflicts = move |hold: &&Hold| {
            let mut parts = extent.parts(access);
            parts.any(|(it, writes)| (writes || hold.access.writes()) && touches(&it, &hold.bytes))
        };
        self.holds.iter().filter(conflicts).map(|hold| (hold.holder, hold.access))
    }
}

fn refuse_for_guard<T>() -> Result<T> {
    refuse!(InUse, "a live guard on this tensor's storage is in the way: drop it first")
}
