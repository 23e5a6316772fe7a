//! Ordering between the streams of two contexts whose devices are peers.
//!
//! A tracker's points are only ever its own. It learns of a peer's work by having one of its own
//! streams wait for that, and no call holds a lock of both trackers at once.

use super::{StreamIndex, SyncPoint, Tracker, VectorClock};
use crate::sync::{Mutex, rank};
use gangway_core::{Capability, DeviceHandle, Peer, PeerAccess, Result};
use std::sync::{Arc, OnceLock, Weak};

#[derive(Default)]
pub(super) struct Peers {
    own: OnceLock<Peer>,
    /// The peers that this context can copy from, and how.
    sources: Mutex<rank::Leaf, ByPeer<PeerAccess>>,
    /// Each peer's latest copies from this context's memory, as that peer's points.
    readers: Mutex<rank::Leaf, ByPeer<VectorClock>>,
}

/// It keeps no context open, so two that copy to each other still close.
type ByPeer<T> = Vec<(Weak<Tracker>, T)>;

fn find<'a, T>(table: &'a mut ByPeer<T>, peer: &Tracker) -> Option<&'a mut T> {
    table.retain(|(tracker, _)| tracker.strong_count() > 0);
    let entry = table.iter_mut().find(|(tracker, _)| std::ptr::eq(tracker.as_ptr(), peer));
    entry.map(|(_, value)| value)
}

/// One context's view of another, whose device is its peer.
#[derive(Clone, Copy)]
pub(crate) struct Link<'a> {
    own: &'a Arc<Tracker>,
    other: &'a Arc<Tracker>,
    /// The other's device.
    pub(crate) device: DeviceHandle,
}

impl Tracker {
    /// `None` unless the two devices are peers.
    pub(crate) fn link<'a>(self: &'a Arc<Self>, other: &'a Arc<Self>) -> Result<Option<Link<'a>>> {
        if ![self, other].iter().all(|it| it.driver.info.supports(Capability::PeerCopies)) {
            return Ok(None);
        }
        let (own, Peer { family, device, .. }) = (self.as_peer()?, other.as_peer()?);
        Ok((own.family == family).then_some(Link { own: self, other, device }))
    }

    fn as_peer(&self) -> Result<Peer> {
        self.driver.check()?;
        if let Some(&known) = self.cold.peers.own.get() {
            return Ok(known);
        }
        let peer = self.driver.call(|backend| backend.device().peer())?;
        Ok(*self.cold.peers.own.get_or_init(|| peer))
    }

    /// Whether the device has faulted, and nothing touches its memory any more. A fault does not stop
    /// the copies that peers make from that memory, so this waits for those.
    pub(super) fn has_stopped(&self) -> bool {
        if !self.driver.has_faulted() {
            return false;
        }
        let readers = self.cold.peers.readers.lock().clone();
        readers.iter().all(|(reader, copies)| {
            reader.upgrade().is_none_or(|it| it.outwait(copies) || it.driver.has_faulted())
        })
    }
}

impl Link<'_> {
    /// Readies this context to copy from the other.
    pub(crate) fn enable(self) -> Result<PeerAccess> {
        let sources = &self.own.cold.peers.sources;
        if let Some(&mut known) = find(&mut sources.lock(), self.other) {
            return Ok(known);
        }
        // SAFETY: the device is of this one's family, and its tracker keeps it open.
        let access =
            self.own.driver.call(|b| unsafe { b.device().enable_peer_access(self.device) })?;
        sources.lock().push((Arc::downgrade(self.other), access));
        Ok(access)
    }

    /// Makes later work on this context's `stream` wait for the other's `point`.
    pub(crate) fn order_after(self, stream: StreamIndex, point: SyncPoint) -> Result<()> {
        let Some(recorded) = self.other.event_for(point)? else { return Ok(()) };
        let (locked, event) = (self.own.lock(stream), recorded.event.handle);
        // SAFETY: this thread has the stream. The event is the peer's, and stays recorded while it is held.
        self.own.driver.call(|backend| unsafe {
            backend.device().wait_peer_event(locked.handle(), self.device, event)
        })?;
        locked.timeline.advance();
        drop(locked);
        self.other.poll_if_crowded(self.other.timeline(point.stream));
        Ok(())
    }

    /// Tells the other context that this one's work at `point` reads its memory.
    pub(crate) fn note_read(self, point: SyncPoint) {
        let mut readers = self.other.cold.peers.readers.lock();
        match find(&mut readers, self.own) {
            Some(copies) => copies.add(point),
            None => readers.push((Arc::downgrade(self.own), point.into())),
        }
    }
}
