//! The release queue: what was dropped while work may still use it.
//!
//! Each resource waits for its own last uses. Releasing is dropping, so a resource that must outlive
//! another is simply owned by it. Pooled blocks do not come here, because a pool can hand a block
//! that is still in use to the stream that uses it.

use super::{StreamIndex, SyncPoint, Tracker, VectorClock};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, local, rank};
use crate::unique_id;
use gangway_core::EventStatus;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter::successors;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// How soon a resource must be released once its uses have finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// When a later release, synchronize or trim finds that they have. The call does not block.
    WhenFound,
    /// Before the call returns, which therefore waits for them.
    Now,
    /// The same, and after the queued resources whose uses have finished by then, except any that
    /// another thread is collecting at that moment.
    NowAndLast,
}

struct Entry {
    uses: VectorClock,
    _resource: Box<dyn Send>,
}

#[derive(Default)]
pub(super) struct ReleaseQueue {
    /// Lets a synchronize skip the lock while the queue is empty, as it nearly always is.
    has_entries: AtomicBool,
    waiting: Mutex<rank::Leaf, Waiting>,
}

#[derive(Default)]
struct Waiting {
    /// Each entry is filed under one unfinished use.
    entries: BTreeMap<(SyncPoint, u64), Entry>,
    /// The stream that the next release looks at, besides its own.
    cursor: u32,
}

impl Waiting {
    /// The first stream from `from` on that an entry waits for.
    fn stream_from(&self, from: u32) -> Option<StreamIndex> {
        Some(self.entries.range((StreamIndex(from).at(0), 0)..).next()?.0.0.stream)
    }
}

impl ReleaseQueue {
    pub(super) fn clear(&self) {
        let entries = std::mem::take(&mut self.waiting.lock().entries);
        drop(entries);
    }
}

type Deferred = Vec<(Arc<Tracker>, Entry, Urgency)>;

local! {
    /// `Some` while this thread has a [`DeferReleases`].
    static DEFERRED: RefCell<ManuallyDrop<Option<Deferred>>> = RefCell::new(ManuallyDrop::new(None));
}

/// Puts off this thread's releases until it is dropped. Foreign work is the user's code, runs with
/// its stream locked, and can drop anything; a release may need that stream or another.
pub(crate) struct DeferReleases {
    is_outermost: bool,
}

impl DeferReleases {
    pub(crate) fn new() -> Self {
        DEFERRED.with(|deferred| {
            let is_outermost = deferred.borrow().is_none();
            deferred.borrow_mut().get_or_insert_default();
            Self { is_outermost }
        })
    }
}

impl Drop for DeferReleases {
    fn drop(&mut self) {
        let deferred = DEFERRED.with(|it| it.borrow_mut().take_if(|_| self.is_outermost));
        for (tracker, entry, urgency) in deferred.into_iter().flatten() {
            tracker.release_entry(entry, urgency);
        }
    }
}

impl Tracker {
    /// Drops `resource` once `uses` have finished. If they cannot be waited for, it stays queued.
    pub(crate) fn release(
        self: &Arc<Self>,
        uses: VectorClock,
        resource: impl Send + 'static,
        urgency: Urgency,
    ) {
        let entry = Entry { uses, _resource: Box::new(resource) };
        let _runs_it_if_outermost = DeferReleases::new();
        DEFERRED.with(|it| {
            it.borrow_mut().get_or_insert_default().push((self.clone(), entry, urgency))
        });
    }

    fn release_entry(&self, entry: Entry, urgency: Urgency) {
        if urgency != Urgency::WhenFound && self.drain(&entry.uses) {
            if urgency == Urgency::NowAndLast {
                self.collect();
            }
            return;
        }
        entry.uses.iter().for_each(|point| self.expect_wait(point));
        self.drop_or_file(entry);
        // Looking at two streams for each entry keeps the queue bounded at a constant cost.
        self.collect_some(2);
    }

    fn drop_or_file(&self, entry: Entry) {
        // A failed poll leaves the resource queued. After a fault no work runs any more.
        let is_running = |&point: &SyncPoint| {
            !matches!(self.poll(point), Ok(EventStatus::Complete)) && !self.has_stopped()
        };
        let running = entry.uses.iter().find(is_running);
        if let Some(point) = running {
            let mut waiting = self.cold.releases.waiting.lock();
            waiting.entries.insert((point, unique_id()), entry);
            self.cold.releases.has_entries.store(true, Ordering::Release);
        }
    }

    /// Releases everything whose uses have finished, as far as the backend tells without blocking.
    pub(crate) fn collect(&self) {
        if self.cold.releases.has_entries.load(Ordering::Acquire) {
            self.collect_some(usize::MAX);
        }
    }

    /// Like [`collect`](Self::collect), for the next so many streams that entries wait for.
    fn collect_some(&self, streams: usize) {
        let (queue, mut waiting) = (&self.cold.releases, self.cold.releases.waiting.lock());
        let from =
            |start| successors(waiting.stream_from(start), |it| waiting.stream_from(it.0 + 1));
        let earlier = from(0).take_while(|stream| stream.0 < waiting.cursor);
        let streams: Vec<_> = from(waiting.cursor).chain(earlier).take(streams).collect();
        waiting.cursor = streams.last().map_or(0, |last| last.0 + 1);
        drop(waiting);
        for stream in streams {
            _ = self.poll_events(self.timeline(stream));
            let finished = if self.has_stopped() { u64::MAX } else { self.completed(stream) };
            let (range, mut waiting) =
                ((stream.at(0), 0)..=(stream.at(finished), u64::MAX), queue.waiting.lock());
            let due: Vec<_> = waiting.entries.extract_if(range, |_, _| true).collect();
            queue.has_entries.store(!waiting.entries.is_empty(), Ordering::Release);
            drop(waiting);
            due.into_iter().for_each(|(_, entry)| self.drop_or_file(entry));
        }
    }
}
