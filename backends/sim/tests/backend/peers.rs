//! What the simulator finds between two devices.

use crate::rig::{Rig, call, fill, found};
use gangway_core::{DeviceHandle, ErrorKind, Ordinal, Origin, PeerAccess, Region, Result};
use gangway_sim::{FindingKind, Options};

/// A source whose stream `a` has yet to fill `from`, and a target that can copy that to `to`.
struct Pair {
    source: Rig,
    target: Rig,
    peer: DeviceHandle,
    from: Region,
    to: Region,
}

impl Pair {
    fn new() -> Result<Self> {
        let options = Options::new().ordinal(Ordinal(1)).peer_access(PeerAccess::Staged);
        let (source, target) = (Rig::new(), Rig::with(options));
        let (peer, from, to) =
            (source.backend.device().peer()?.device, source.device(64), target.device(64));
        assert_eq!(call!(target.backend.device().enable_peer_access(peer))?, PeerAccess::Staged);
        source.submit(source.a, fill(from, 7))?;
        Ok(Self { source, target, peer, from, to })
    }

    fn wait(&self) -> Result<()> {
        let event = self.source.record(self.source.a)?;
        call!(self.target.backend.device().wait_peer_event(self.target.a, self.peer, event))
    }

    fn copy(&self) -> Result<()> {
        let Self { target, peer, from, to, .. } = self;
        call!(target.backend.device().copy_from_peer(target.a, *to, *peer, *from, Origin::caller()))
    }

    fn queued() -> Result<Self> {
        let pair = Self::new()?;
        pair.wait().and_then(|()| pair.copy()).map(|()| pair)
    }
}

#[test]
fn a_missing_wait_on_either_side_is_a_race() -> Result<()> {
    found(Pair::new()?.copy(), FindingKind::Race);
    let Pair { source, from, target: _open, .. } = Pair::queued()?;
    let report = found(source.submit(source.a, fill(from, 8)), FindingKind::Race);
    assert!(report.contains("on stream 1 of sim:1"), "{report}");
    Ok(())
}

#[test]
fn a_source_can_be_freed_only_once_the_host_has_waited_for_the_copy() -> Result<()> {
    let free = |it: &Pair| call!(it.source.backend.allocator().free(it.from.memory));
    let early = Pair::queued()?;
    early.source.sync(early.source.a)?;
    found(free(&early), FindingKind::UseAfterFree);
    let late = Pair::queued()?;
    assert_eq!(late.target.download(late.target.a, late.to)?, [7; 64]);
    free(&late)
}

#[test]
fn a_copy_needs_enabled_access_and_device_memory() -> Result<()> {
    let unknown = Rig::new();
    let stranger = Pair { peer: unknown.backend.device().peer()?.device, ..Pair::new()? };
    assert!(found(stranger.copy(), FindingKind::Contract).contains("never enabled"));
    let pair = Pair::new()?;
    let pinned = Pair { from: pair.source.pinned(64).region, ..pair };
    assert!(found(pinned.copy(), FindingKind::Contract).contains("host memory"));
    Ok(())
}

#[test]
fn a_peers_fault_reaches_only_the_work_that_waits_for_it() -> Result<()> {
    let pair = Pair::queued()?;
    let Pair { source, target, from, .. } = &pair;
    found(source.submit(source.a, fill(Region { len: 65, ..*from }, 0)), FindingKind::OutOfBounds);
    assert_eq!(pair.copy().unwrap_err().kind(), ErrorKind::Driver);
    target.sync(target.b)?;
    found(target.sync(target.a), FindingKind::OutOfBounds);
    Ok(())
}
