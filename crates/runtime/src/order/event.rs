//! The backend's events, which a stream records only when something must wait for it.

use super::{SyncPoint, VectorClock};
use crate::driver::{Driver, Owned};
use crate::sync::{SpinLock, rank};
use gangway_core::{EventHandle, EventStatus, EventWait, Result};
use std::sync::Arc;

/// A stream keeps at most this many finished events for reuse.
const MAX_SPARE: usize = 1024;

/// Keeps a backend's event alive, and does not keep it from being recorded again.
pub(crate) type EventObject = Arc<Owned<EventHandle>>;

/// What the backend is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EventKind {
    Plain(EventWait),
    Timed,
}

type Spare = (EventKind, EventObject);

/// One stream's finished events.
#[derive(Default)]
pub(super) struct SpareEvents(SpinLock<rank::Leaf, Vec<Spare>>);

impl SpareEvents {
    /// An event that is complete or was never recorded.
    pub(super) fn take(
        self: &Arc<Self>,
        driver: &Arc<Driver>,
        kind: EventKind,
    ) -> Result<Arc<Event>> {
        let mut spares = self.0.lock();
        let spare =
            spares.iter().rposition(|spare| spare.0 == kind).map(|at| spares.swap_remove(at));
        drop(spares);
        let object = spare.map_or_else(|| create(driver, kind), |spare| Ok(spare.1))?;
        Ok(Arc::new(Event { handle: object.get(), object, kind, home: self.clone() }))
    }

    pub(super) fn clear(&self) {
        let spares = std::mem::take(&mut *self.0.lock());
        drop(spares);
    }
}

pub(super) fn create(driver: &Arc<Driver>, kind: EventKind) -> Result<EventObject> {
    let event = driver.call(|backend| match kind {
        EventKind::Plain(wait) => backend.device().create_event(wait),
        EventKind::Timed => backend.device().create_timed_event(EventWait::Sleep),
    })?;
    // SAFETY: the event is fresh. Once it is recorded, its timeline holds it until it is complete.
    Ok(Arc::new(unsafe { Owned::new(driver, event, (), |b, it| b.device().destroy_event(it)) }))
}

/// An event that goes back to its stream's spares when it is dropped.
pub(crate) struct Event {
    pub(crate) handle: EventHandle,
    pub(crate) object: EventObject,
    kind: EventKind,
    home: Arc<SpareEvents>,
}

impl Drop for Event {
    fn drop(&mut self) {
        let mut spares = self.home.0.lock();
        if spares.len() < MAX_SPARE {
            spares.push((self.kind, self.object.clone()));
        }
    }
}

/// An event that has been recorded, and stays so while it lives.
pub(super) struct RecordedEvent {
    pub(super) point: SyncPoint,
    pub(super) event: Arc<Event>,
    /// Work on other streams that comes before it.
    pub(super) after: Arc<VectorClock>,
}

impl RecordedEvent {
    pub(super) fn synchronize(&self, driver: &Driver) -> Result<()> {
        // SAFETY: the event is recorded.
        driver.call(|backend| unsafe { backend.device().synchronize_event(self.event.handle) })
    }

    pub(super) fn query(&self, driver: &Driver) -> Result<EventStatus> {
        // SAFETY: the event is recorded.
        driver.call(|backend| unsafe { backend.device().query_event(self.event.handle) })
    }
}
