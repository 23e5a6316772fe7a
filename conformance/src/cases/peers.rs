//! The contract of waits and copies between peers. The two peers are two openings of the device.

use super::{Case, Fixture, Outcome};
use crate::rig::{Attempt, ROUNDS, Rig, Sort, expect_bytes, noise};
use gangway_core::Capability::PeerCopies;
use gangway_core::{DeviceHandle, EventHandle, EventStatus, Origin, Region, Result, StreamHandle};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("wait_follows_the_event", "A stream that waits for a peer's event ends only after it, even if that peer is closed first.", wait_follows_the_event).needs(&[PeerCopies]),
    Case::new("copies_arrive_in_order", "A copy from a peer takes any offsets and length, keeps its place in the stream, and leaves the rest alone.", copies_arrive_in_order).needs(&[PeerCopies]),
    Case::new("peer_work_does_not_block", "A wait for a peer's event, and a copy behind it, return while that event's work is unfinished.", peer_work_does_not_block).needs(&[PeerCopies]),
];

/// A device with one stream, which waits for a peer and copies from it.
struct Reader {
    rig: Rig,
    stream: StreamHandle,
    peer: DeviceHandle,
}

impl Reader {
    fn of(fx: &Fixture, source: &Rig) -> Result<Self> {
        let rig = Rig::open(fx)?;
        let (own, peer) = (rig.backend.device().peer()?, source.backend.device().peer()?);
        assert_eq!(own.family, peer.family, "the families of one device, opened twice");
        // SAFETY: the peer is open, and of the same family.
        let enable = || unsafe { rig.backend.device().enable_peer_access(peer.device) };
        assert_eq!(enable()?, enable()?, "the access to one peer, enabled twice");
        Ok(Self { stream: rig.stream()?, rig, peer: peer.device })
    }

    fn wait(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.rig.backend.device().wait_peer_event(self.stream, self.peer, event) }
    }

    #[track_caller]
    fn copy(&self, to: Region, from: Region) -> Result<()> {
        let (device, origin) = (self.rig.backend.device(), Origin::caller());
        // SAFETY: the case keeps the caller's contract.
        unsafe { device.copy_from_peer(self.stream, to, self.peer, from, origin) }
    }
}

fn wait_follows_the_event(fx: &Fixture) -> Outcome {
    let source = Rig::open(fx)?;
    let (reader, stream) = (Reader::of(fx, &source)?, source.stream()?);
    for round in 0..ROUNDS / 2 {
        source.delay(stream)?;
        let event = source.recorded_event(stream)?;
        reader.wait(event)?;
        reader.rig.finish(reader.stream)?;
        let status = source.query(event)?;
        assert_eq!(status, EventStatus::Complete, "round {round}: the waiting stream ended first");
    }
    source.delay(stream)?;
    reader.wait(source.recorded_event(stream)?)?;
    source.close()?;
    reader.rig.expect_working("after its peer was closed")?;
    reader.rig.close()
}

fn copies_arrive_in_order(fx: &Fixture) -> Outcome {
    const LEN: usize = 5000;
    let source = Rig::open(fx)?;
    let (reader, stream) = (Reader::of(fx, &source)?, source.stream()?);
    let (from, to) = (source.device(LEN)?, reader.rig.device(LEN)?);
    let out = reader.rig.pinned(LEN)?;
    for (round, (at, start, len)) in
        [(0, 0, LEN), (3, 258, 4099), (LEN - 1, 7, 1)].into_iter().enumerate()
    {
        let (sent, mut expected) = (noise(round, LEN), noise(round + 8, LEN));
        let input = source.holding(Sort::Pinned, &sent)?;
        let background = reader.rig.holding(Sort::Pinned, &expected)?;
        source.delay(stream)?;
        source.copy(stream, from, input)?;
        reader.rig.copy(reader.stream, to, background)?;
        reader.wait(source.recorded_event(stream)?)?;
        reader.copy(to.part(at, len), from.part(start, len))?;
        reader.rig.copy(reader.stream, out, to)?;
        reader.rig.finish(reader.stream)?;
        expected[at..][..len].copy_from_slice(&sent[start..][..len]);
        expect_bytes(
            format_args!("{len} bytes from {start} to {at}"),
            &reader.rig.read(out)?,
            &expected,
        )?;
    }
    reader.rig.close().and(source.close())
}

fn peer_work_does_not_block(fx: &Fixture) -> Outcome {
    let source = Rig::open(fx)?;
    let reader = Reader::of(fx, &source)?;
    let (from, to) = (source.holding(Sort::Device, &[1; 64])?, reader.rig.device(64)?);
    let calls = |slow| reader.wait(slow).and_then(|()| reader.copy(to, from));
    let overlap = source
        .overlap(source.stream()?, 1, |slow| Ok(Attempt::of(&source, slow, || calls(slow))?))?;
    overlap.expect_seen("`wait_peer_event` and `copy_from_peer`")?;
    reader.rig.close().and(source.close())
}
