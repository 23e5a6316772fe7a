//! Admitting work, or the host, to all the memory that it uses in one step.
//!
//! Two calls that share memory must agree on which came first, everywhere. So a call locks all its
//! usages together, and lets go of them before it waits for anything. Calls that share no memory
//! share no lock.

mod pair;

pub(crate) use pair::{Claim, Wanted};

use super::event::EventKind;
use super::timeline::LockedStream;
use super::{
    Event, Extent, Holder, StreamIndex, SyncPoint, Tracker, Usage, UsageLock, VectorClock,
};
use crate::sync::{Condvar, Mutex, SpinGuard, rank};
use crate::unique_id;
use gangway_core::{Access, EventWait, Result};
use smallvec::SmallVec;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// One piece of memory that a call touches.
#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub(crate) usage: &'a UsageLock,
    pub(crate) access: Access,
    pub(crate) extent: Extent<'a>,
    /// How many points before its own end the work is done with the memory. Only a replay has several.
    pub(crate) lead: u32,
}

/// Among so many of a call's first uses, a usage that comes again is found without sorting them.
const MAX_SEARCHED: usize = 16;

/// Where the usage of `used` first comes among `uses`, if that is near their start.
#[inline(never)]
fn first_of(uses: &[Use<'_>], used: &Use<'_>) -> Option<usize> {
    uses.iter().take(MAX_SEARCHED).position(|it| std::ptr::eq(it.usage, used.usage))
}

/// Whether no one else has the memory, and `stream` follows all that conflicts with the use.
#[inline(never)]
fn is_clear(stream: &LockedStream<'_>, used: &Use<'_>, usage: &mut Usage) -> bool {
    let (follows, mut is_clear) = (|point| stream.follows(point), usage.is_plain());
    usage.find_conflicts(used.access, &used.extent, follows, |_| is_clear = false);
    is_clear
}

fn by_usage<'a>(uses: &[Use<'a>]) -> SmallVec<[Use<'a>; 8]> {
    let mut sorted = SmallVec::<[_; 8]>::from_slice(uses);
    sorted.sort_unstable_by_key(|used| std::ptr::from_ref(used.usage));
    sorted
}

type UsageGuard<'a> = SpinGuard<'a, rank::Usage, Usage>;

/// Some usages, each locked once, with their uses.
struct Locked<'s, 'a>(SmallVec<[(&'s [Use<'a>], UsageGuard<'a>); 8]>);

impl<'s, 'a> Locked<'s, 'a> {
    /// The uses are sorted [by usage](by_usage).
    fn new(sorted: &'s [Use<'a>]) -> Self {
        let runs = sorted.chunk_by(|a, b| std::ptr::eq(a.usage, b.usage));
        Self(runs.map(|same| (same, same[0].usage.lock())).collect())
    }

    fn for_each(
        &mut self,
        mut visit: impl FnMut(&Use<'a>, &mut Usage) -> Result<()>,
    ) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|(uses, usage)| uses.iter().try_for_each(|it| visit(it, usage)))
    }
}

/// Fails if a lease could never end while the calling thread waits for it. It is given how long
/// that thread has waited, and takes none of the runtime's locks.
pub type WaitCheck = Arc<dyn Fn(Duration) -> Result<()> + Send + Sync>;

/// How often a waiter repeats a [`WaitCheck`].
const CHECK_EVERY: Duration = Duration::from_millis(20);

/// Where calls sleep until a lease, or an earlier waiter, lets go.
#[derive(Default)]
pub(super) struct Waiters {
    /// The leases that a waiter could keep from ending, by their numbers.
    lock: Mutex<rank::Waiters, Vec<(u64, WaitCheck)>>,
    hold_ended: Condvar,
}

impl Waiters {
    /// Sleeps, with no place in any queue, for as long as `lease` has a check and passes it.
    #[cold]
    fn outlast(&self, lease: u64) -> Result<()> {
        let (mut checks, start) = (self.lock.lock(), Instant::now());
        while let Some((_, check)) = checks.iter().find(|it| it.0 == lease) {
            check(start.elapsed())?;
            self.hold_ended.wait_for(&mut checks, CHECK_EVERY);
        }
        Ok(())
    }
}

/// Holds that end when this is dropped, and that other calls wait for.
struct Holds<'a> {
    tracker: &'a Tracker,
    holder: Holder,
    uses: Vec<Use<'a>>,
}

impl<'a> Holds<'a> {
    fn add(&mut self, used: Use<'a>, usage: &mut Usage) {
        if usage.widen(self.holder, used.access, used.extent).is_none() {
            usage.hold_bytes(self.holder, used.access, used.extent);
            self.uses.push(used);
        }
    }

    fn clear(&mut self) {
        let mut is_awaited = false;
        for Use { usage, access, .. } in self.uses.drain(..) {
            let mut usage = usage.lock();
            usage.unhold(self.holder, access);
            // A transfer leaves a point on each of its streams, which every later use would check.
            usage.forget(|point| self.tracker.is_complete(point));
            is_awaited |= usage.holders().any(|(holder, _)| matches!(holder, Holder::Waiter(_)));
        }
        if is_awaited {
            // The lock keeps a waiter from seeing the hold and then missing this signal.
            let waiters = &self.tracker.cold.waiters;
            let _lock = waiters.lock.lock();
            waiters.hold_ended.notify_all();
        }
    }
}

impl Drop for Holds<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}

/// For whom a call wants memory.
#[derive(Clone, Copy)]
enum User {
    Stream(StreamIndex),
    /// The host, or a transfer.
    Host,
    /// A wake. A capture or a loan can begin while a sleep is under way, and has then touched
    /// nothing, so it is not in the way.
    Wake,
}

/// One call's place in the queues of the memory that it found taken. Later calls wait behind it,
/// so a stream of readers cannot keep a writer out.
struct Waiter<'a> {
    tracker: &'a Tracker,
    user: User,
    places: Option<(u64, Holds<'a>)>,
}

impl<'a> Waiter<'a> {
    /// Fails if the use is refused, and otherwise says whether it must wait.
    #[inline]
    fn is_blocked(&self, used: &Use<'_>, usage: &Usage) -> Result<bool> {
        Ok(self.blocker(used, usage)?.is_some())
    }

    fn blocker(&self, used: &Use<'_>, usage: &Usage) -> Result<Option<(Holder, Access)>> {
        let &Use { access, extent, .. } = used;
        match self.user {
            User::Stream(stream) => usage.check(access, extent, Some(stream), self.turn()),
            User::Host => usage.check(access, extent, None, self.turn()),
            User::Wake => Ok(usage.blocker(access, extent, self.turn())),
        }
    }

    #[inline]
    fn turn(&self) -> Option<u64> {
        self.places.as_ref().map(|&(turn, _)| turn)
    }

    fn places(&mut self) -> &mut Holds<'a> {
        let (_, places) = self.places.get_or_insert_with(|| {
            let turn = unique_id();
            (turn, Holds { tracker: self.tracker, holder: Holder::Waiter(turn), uses: Vec::new() })
        });
        places
    }

    /// Sleeps until what is in the way of `used` has gone. The caller holds no lock, and looks again.
    fn wait(&mut self, used: Use<'a>) -> Result<()> {
        self.places().add(used, &mut used.usage.lock());
        let (waiters, start) = (&self.tracker.cold.waiters, Instant::now());
        let mut checks = waiters.lock.lock();
        loop {
            let blocker = self.blocker(&used, &used.usage.lock())?;
            let lease = match blocker {
                None => return Ok(()),
                Some((Holder::Lease(lease), held)) if held.writes() => Some(lease),
                Some((Holder::Lease(lease), _)) if checks.iter().any(|it| it.0 == lease) => {
                    // A download runs the user's code, whose reads would wait behind this call's places.
                    drop(checks);
                    self.places().clear();
                    return waiters.outlast(lease);
                }
                Some(_) => None,
            };
            if lease.is_some() && self.places().uses.len() > 1 {
                // An upload runs the user's code, which may need the other memory that this call uses.
                drop(checks);
                self.places().clear();
                return self.wait(used);
            }
            match checks.iter().find(|&&(number, _)| Some(number) == lease) {
                Some((_, check)) => {
                    check(start.elapsed())?;
                    waiters.hold_ended.wait_for(&mut checks, CHECK_EVERY);
                }
                None => waiters.hold_ended.wait(&mut checks),
            }
        }
    }
}

/// A staged transfer's hold on device memory. While it lives, no conflicting work is queued or
/// unfinished but the transfer's own.
pub(crate) struct Lease<'a> {
    holds: Holds<'a>,
    number: u64,
}

impl<'a> Lease<'a> {
    fn empty(tracker: &'a Tracker) -> Self {
        let number = unique_id();
        Self { holds: Holds { tracker, holder: Holder::Lease(number), uses: Vec::new() }, number }
    }

    /// Has every call that waits for this lease ask `check` whether it may.
    pub(crate) fn check_waits(&self, check: WaitCheck) {
        let waiters = &self.holds.tracker.cold.waiters;
        waiters.lock.lock().push((self.number, check));
        waiters.hold_ended.notify_all();
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let waiters = &self.holds.tracker.cold.waiters;
        let mut checks = waiters.lock.lock();
        if checks.extract_if(.., |it| it.0 == self.number).count() > 0 {
            waiters.hold_ended.notify_all();
        }
    }
}

/// One piece of work that has been ordered, and whose stream is ready to take it.
pub(crate) struct Submission<'a> {
    pub(crate) stream: LockedStream<'a>,
    pub(crate) point: SyncPoint,
    has_milestones: bool,
    /// Memory that counts as written once the work is queued.
    written: &'a [Use<'a>],
}

impl Tracker {
    /// Makes `stream` wait for all that conflicts with `uses`, and takes it for work that touches
    /// just that memory. Memory that `lease` covers is noted, and ordered with nothing. The work
    /// gets a point for each of its `milestones`, and one for its end.
    #[inline(always)]
    pub(crate) fn admit<'a>(
        &'a self,
        stream: StreamIndex,
        uses: &'a [Use<'a>],
        lease: Option<&Lease<'_>>,
        milestones: u32,
    ) -> Result<Submission<'a>> {
        let (mut stream_lock, mut written) = (self.lock(stream), &[][..]);
        let point = match self.admit_at_once(&stream_lock, uses, milestones) {
            Some(point) => point,
            None => {
                drop(stream_lock);
                let waited = self.admit_in_turn(stream, uses, lease, milestones)?;
                (stream_lock, written) = (waited.stream, waited.written);
                waited.point
            }
        };
        Ok(Submission { stream: stream_lock, point, has_milestones: milestones > 0, written })
    }

    /// The way of most work: no one else has its memory, and its stream follows all that conflicts.
    /// Otherwise it changes nothing.
    #[inline(always)]
    fn admit_at_once(
        &self,
        stream: &LockedStream<'_>,
        uses: &[Use<'_>],
        milestones: u32,
    ) -> Option<SyncPoint> {
        // A usage that comes again has its lock at its first use.
        let mut locked = SmallVec::<[Option<UsageGuard<'_>>; 8]>::new();
        if uses.len() > locked.inline_size() {
            locked.grow(uses.len());
        }
        for used in uses {
            let mut own = used.usage.try_lock();
            let usage = match &mut own {
                Some(usage) => usage,
                None => Option::as_mut(locked.get_mut(first_of(uses, used)?)?)?,
            };
            if !usage.is_only_on(stream.timeline.index, used.access) {
                is_clear(stream, used, usage).then_some(())?;
            }
            locked.push(own);
        }
        let (point, locked) = (stream.timeline.advance_by(u64::from(milestones) + 1), &mut *locked);
        for (index, used) in uses.iter().enumerate() {
            let index =
                if locked[index].is_some() { index } else { first_of(uses, used).unwrap_or(index) };
            if let Some(usage) = &mut locked[index] {
                self.note(used, usage, point);
            }
        }
        Some(point)
    }

    /// Notes work that ends at `end`, and was ordered after all that conflicts with it.
    #[inline(always)]
    fn note(&self, used: &Use<'_>, usage: &mut Usage, end: SyncPoint) {
        match &used.extent {
            Extent::Whole => usage.add(used.access, end.back(used.lead)),
            extent => usage.add_part(used.access, extent, end.back(used.lead), self),
        }
    }

    #[cold]
    #[inline(never)]
    fn admit_in_turn<'a>(
        &'a self,
        stream: StreamIndex,
        uses: &'a [Use<'a>],
        lease: Option<&Lease<'_>>,
        milestones: u32,
    ) -> Result<Submission<'a>> {
        let sorted = by_usage(uses);
        let is_leased = |used: &Use<'_>, usage: &Usage| {
            lease.is_some_and(|lease| usage.is_held_by(lease.holds.holder, used.access))
        };
        let mut waiter = Waiter { tracker: self, user: User::Stream(stream), places: None };
        let mut is_retry = false;
        loop {
            let (stream_lock, mut locked) = (self.lock(stream), Locked::new(&sorted));
            let (mut blocked, mut unordered) = (None, VectorClock::default());
            let mut has_unwritten = false;
            locked.for_each(|used, usage| {
                if !usage.is_plain() {
                    has_unwritten |= usage.unwritten;
                    if is_leased(used, usage) {
                        return Ok(());
                    }
                    blocked = waiter.is_blocked(used, usage)?.then_some(*used).or(blocked);
                }
                let follows = |point| stream_lock.follows(point);
                usage.find_conflicts(used.access, &used.extent, follows, |point| {
                    unordered.add(point);
                });
                Ok(())
            })?;
            if blocked.is_none() && unordered.is_empty() {
                let point = stream_lock.timeline.advance_by(u64::from(milestones) + 1);
                locked.for_each(|used, usage| {
                    match used.extent {
                        Extent::Whole if is_leased(used, usage) => {
                            usage.add_unordered(used.access, point)
                        }
                        _ => self.note(used, usage, point),
                    }
                    Ok(())
                })?;
                let written = if has_unwritten { uses } else { &[] };
                return Ok(Submission {
                    stream: stream_lock,
                    point,
                    has_milestones: milestones > 0,
                    written,
                });
            }
            // Another thread is adding work as fast as this one orders itself behind it.
            if is_retry && !unordered.is_empty() {
                locked.for_each(|used, usage| {
                    let (follows, mut is_behind) = (|point| stream_lock.follows(point), false);
                    usage.find_conflicts(used.access, &used.extent, follows, |_| is_behind = true);
                    if is_behind && !is_leased(used, usage) {
                        waiter.places().add(*used, usage);
                    }
                    Ok(())
                })?;
            }
            drop((locked, stream_lock));
            match blocked {
                Some(used) => waiter.wait(used)?,
                None => unordered.iter().try_for_each(|point| self.order_after(stream, point))?,
            }
            is_retry = true;
        }
    }

    /// Holds all of `uses` for the host or a transfer, once nothing is in the way. Returns the work
    /// that must finish before the memory is touched. `held` is told of each hold that was added.
    pub(crate) fn hold<'a>(
        &'a self,
        holder: Holder,
        uses: &[Use<'a>],
        held: impl FnMut(Use<'a>),
    ) -> Result<VectorClock> {
        self.hold_for(User::Host, holder, uses, held)
    }

    fn hold_for<'a>(
        &'a self,
        user: User,
        holder: Holder,
        uses: &[Use<'a>],
        mut held: impl FnMut(Use<'a>),
    ) -> Result<VectorClock> {
        let sorted = by_usage(uses);
        let mut waiter = Waiter { tracker: self, user, places: None };
        loop {
            let (mut locked, mut blocked) = (Locked::new(&sorted), None);
            locked.for_each(|used, usage| {
                blocked = waiter.is_blocked(used, usage)?.then_some(*used).or(blocked);
                Ok(())
            })?;
            let Some(used) = blocked else {
                let mut conflicts = VectorClock::default();
                locked.for_each(|used, usage| {
                    usage.hold_bytes(holder, used.access, used.extent);
                    let is_complete = |point| self.is_complete(point);
                    usage.find_conflicts(used.access, &used.extent, is_complete, |point| {
                        conflicts.add(point);
                    });
                    held(*used);
                    Ok(())
                })?;
                return Ok(conflicts);
            };
            drop(locked);
            waiter.wait(used)?;
        }
    }

    /// Takes `uses` out of the streams' hands, and waits for the work that conflicts.
    pub(crate) fn lease<'a>(&'a self, uses: &[Use<'a>]) -> Result<Lease<'a>> {
        self.lease_for(User::Host, uses)
    }

    /// Like [`lease`](Self::lease), for memory that sleeps. No capture or loan refuses it.
    pub(crate) fn lease_sleeping<'a>(&'a self, uses: &[Use<'a>]) -> Result<Lease<'a>> {
        self.lease_for(User::Wake, uses)
    }

    fn lease_for<'a>(&'a self, user: User, uses: &[Use<'a>]) -> Result<Lease<'a>> {
        let (lease, conflicts) = self.claim_for(user, uses)?;
        self.wait_all(&conflicts).map(|()| lease)
    }

    /// A lease, and the work that its holder must follow.
    fn claim_for<'a>(&'a self, user: User, uses: &[Use<'a>]) -> Result<(Lease<'a>, VectorClock)> {
        let mut lease = Lease::empty(self);
        let Holds { holder, uses: held, .. } = &mut lease.holds;
        let conflicts = self.hold_for(user, *holder, uses, |used| held.push(used))?;
        Ok((lease, conflicts))
    }
}

impl Submission<'_> {
    /// Records an event for the uses of this `lead`, all of whose work is queued. If that fails,
    /// a wait for them records a later one.
    pub(crate) fn record_event(&mut self, lead: u32) {
        _ = self.stream.record_as(EventKind::Plain(EventWait::Fast), |_| self.point.back(lead));
    }

    /// Like [`record_event`](Self::record_event), for an event that a native graph records.
    pub(crate) fn note_event(&mut self, lead: u32, event: &Arc<Event>) {
        self.stream.note_event(self.point.back(lead), event.clone());
    }

    /// Says that the work was queued. If the host will wait for it, an event goes right behind it:
    /// a later one would make the host wait for whatever is queued meanwhile.
    #[inline(always)]
    pub(crate) fn finish(self, host_will_wait: bool) {
        if host_will_wait || self.has_milestones || !self.written.is_empty() {
            self.follow_up(host_will_wait);
        }
    }

    #[inline(never)]
    fn follow_up(mut self, host_will_wait: bool) {
        // The work is queued, so the call has succeeded. A wait records the event if this did not.
        let recorded = host_will_wait && self.stream.record(EventWait::Fast).is_ok();
        self.written.iter().for_each(|used| used.usage.lock().unwritten = false);
        let (tracker, timeline) = (self.stream.tracker, self.stream.timeline);
        let has_milestones = self.has_milestones;
        drop(self);
        if recorded || has_milestones {
            tracker.poll_if_crowded(timeline);
        }
    }
}
