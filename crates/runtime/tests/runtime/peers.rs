//! Copies between peers while a stream stands still, or a device fails.

use crate::held_streams::waits_for;
use crate::{simulated, upload};
use gangway_core::fault::{Calls, Fault, FaultInjector};
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Access, Backend, Capability, DType, Error, ErrorKind, EventStatus, MemoryInfo, Peer,
    PeerFamily, Result,
};
use gangway_runtime::internal::{SourceIndex, Staging, Upload};
use gangway_runtime::{Contents, Context};
use gangway_sim::{Options, Simulator};
use rstest::rstest;

#[rstest]
fn a_copy_returns_while_all_is_held_and_keeps_its_streams_order(
    #[values(0, 1, 2)] caller: usize,
) -> Result<()> {
    let sides = [simulated()?, simulated()?, simulated()?];
    let [(_, _, writer), (_, _, reader), _] = &sides;
    let (from, to) = (writer.zeros([3 << 20], DType::U8)?, reader.zeros([3 << 20], DType::U8)?);
    let (sim, ctx, _) = &sides[caller];
    let stream = ctx.stream()?;
    let earlier = sim.hold(stream.handle())?;
    stream.copy(&to, &from)?;
    waits_for(|| drop(earlier), || to.rows(..1)?.to_bytes())?;

    let writing = sides[0].0.hold(writer.handle())?;
    writer.fill(&from, 7_u8)?;
    stream.copy(&to, &from)?;
    assert_eq!(stream.query()?, EventStatus::Pending);
    waits_for(|| drop(writing), || stream.synchronize())?;
    assert_eq!(to.rows(..1)?.to_bytes()?, [7]);
    Ok(())
}

#[test]
fn a_held_copy_delays_only_what_conflicts_with_it() -> Result<()> {
    let ((_, source, writer), (sim, _, reader)) = (simulated()?, simulated()?);
    let (cache, group) = (writer.upload([2], &[1, 2])?, source.memory_group("cache")?);
    group.add([&cache])?;
    source.synchronize()?;
    let hold = sim.hold(reader.handle())?;
    let moved = reader.to_device(&cache.rows(..1)?)?;
    writer.fill(&cache.rows(1..)?, 5)?;
    assert_eq!(cache.to_vec::<i32>()?, [1, 5]);
    waits_for(|| drop(hold), || group.sleep(Contents::Discard))?;
    assert_eq!(moved.to_vec::<i32>()?, [1]);
    Ok(())
}

#[test]
fn a_lent_source_is_copied_only_on_the_loans_stream() -> Result<()> {
    let ((_, _, writer), (_, _, reader)) = (simulated()?, simulated()?);
    let (from, to) = (writer.upload([1], &[1])?, reader.upload([1], &[0])?);
    let _loan = writer.lend(&from, Access::ReadWrite)?;
    assert_eq!(reader.copy(&to, &from).unwrap_err().kind(), ErrorKind::InUse);
    writer.copy(&to, &from)?;
    assert_eq!(to.to_vec::<i32>()?, [1]);
    Ok(())
}

#[rstest]
fn a_list_of_copies_takes_a_lent_end_on_the_loans_stream(
    #[values(0, 1)] lent: usize,
) -> Result<()> {
    let streams = [simulated()?.2, simulated()?.2];
    let ends = [streams[0].zeros([3 << 20], DType::U8)?, streams[1].zeros([3 << 20], DType::U8)?];
    let ([from, to], first) = (&ends, streams[1].upload([1], &[0])?);
    streams[0].fill(from, 7_u8)?;
    let _loan = streams[lent].lend(&ends[lent], Access::ReadWrite)?;
    let pairs = [(&first, &streams[0].upload([1], &[1])?), (to, from)];
    assert_eq!(streams[1 - lent].copy_many(&pairs).unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(first.to_vec::<i32>()?, [0]);
    streams[lent].copy_many(&pairs)?;
    assert_eq!(streams[1].download::<u8>(&to.rows(..1)?)?.wait()?, [7]);
    Ok(())
}

#[test]
fn a_copy_that_waits_for_an_upload_keeps_nothing_from_the_uploads_source() -> Result<()> {
    let streams = [simulated()?.2, simulated()?.2];
    for (loaded, other) in [(0, 1), (1, 0)] {
        let (from, to) =
            (streams[loaded].upload([1], &[0_u8])?, streams[other].upload([1], &[0_u8])?);
        let uploads = [Upload::new(SourceIndex(0), 0, [from.clone()])];
        std::thread::scope(|scope| {
            upload(Staging::DEFAULT, &uploads, |_, bytes| {
                scope.spawn(|| streams[other].copy(&to, &from).unwrap());
                crate::pause();
                bytes[0] = to.to_bytes().unwrap()[0] + 1;
            })
        })?;
        assert_eq!(to.to_bytes()?, [1]);
    }
    Ok(())
}

/// Reports a fault when it is asked about memory. Unlike the injector, it does not wait for peers.
struct Failing;

// SAFETY: the test has waited for all of this device's own work before the fault.
unsafe impl Layer for Failing {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn memory_info(&self, _: &Backend) -> Result<MemoryInfo> {
        Err(Error::new(ErrorKind::DeviceFault, "it fell off the bus"))
    }
}

#[test]
fn a_source_that_faults_keeps_its_memory_until_the_copy_has_finished() -> Result<()> {
    let (failing, (sim, _, reader)) = (Simulator::new(Options::new())?, simulated()?);
    let source = Context::new(failing.backend().layered(Failing))?;
    let from = source.stream()?.upload([2], &[1, 2])?;
    source.synchronize()?;
    let hold = sim.hold(reader.handle())?;
    let moved = reader.to_device(&from)?;
    source.memory_info().unwrap_err();
    assert_eq!(reader.to_device(&from).unwrap_err().kind(), ErrorKind::DeviceFault);
    waits_for(|| drop(hold), || drop((from, source)));
    assert_eq!(moved.to_vec::<i32>()?, [1, 2]);
    failing.finish()
}

#[rstest]
fn each_call_of_either_side_can_fail(
    #[values(Fault::Driver, Fault::DeviceLost)] fault: Fault,
    #[values(0, 1)] side: usize,
    #[values(0, 1)] caller: usize,
) -> Result<()> {
    for n in 0.. {
        let sims = [Simulator::new(Options::new())?, Simulator::new(Options::new())?];
        let [(source, first), (target, second)] =
            sims.each_ref().map(|it| FaultInjector::wrap(it.backend()));
        let faults = &[first, second][side];
        let streams = [Context::new(source)?.stream()?, Context::new(target)?.stream()?];
        let (from, to) = (streams[0].upload([1], &[1])?, streams[1].upload([1], &[2])?);
        faults.fail_nth(Calls::ExceptReleases, n, fault);
        let outcome = streams[caller].copy(&to, &from);
        faults.disarm();
        let (is_lost, has_failed) = (fault == Fault::DeviceLost, faults.injected() > 0);
        let may_use = |which| !(is_lost && has_failed && which == side);
        if may_use(0) {
            streams[0].zero(&from)?;
            assert_eq!(from.to_vec::<i32>()?, [0], "call {n}");
        }
        if may_use(1) && (outcome.is_ok() || !is_lost) {
            assert_eq!(to.to_vec::<i32>()?, [if outcome.is_ok() { 1 } else { 2 }], "call {n}");
        }
        drop((streams, from, to));
        sims.iter().try_for_each(Simulator::finish)?;
        if !has_failed {
            return outcome;
        }
    }
    Ok(())
}

#[test]
fn a_copy_that_no_one_can_wait_for_takes_its_source_out_of_use() -> Result<()> {
    let (_, source, writer) = simulated()?;
    let (backend, faults) = FaultInjector::wrap(Simulator::new(Options::new())?.backend());
    let (reader, from) = (Context::new(backend)?.stream()?, writer.upload([1], &[1])?);
    faults.fail_every(Call::RecordEvent, Fault::Driver);
    assert_eq!(reader.to_device(&from).unwrap_err().kind(), ErrorKind::Driver);
    faults.disarm();
    assert_eq!(writer.zero(&from).unwrap_err().kind(), ErrorKind::Driver);
    drop(from);
    assert!(source.stats().device.live.get() > 0);
    Ok(())
}

struct OtherVendor;

// SAFETY: a device that is nobody's peer is never given another's handles.
unsafe impl Layer for OtherVendor {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn peer(&self, inner: &Backend) -> Result<Peer> {
        static FAMILY: u8 = 0;
        Ok(Peer::new(PeerFamily::of(&raw const FAMILY), inner.device().peer()?.device))
    }
}

#[test]
fn backends_that_each_have_peers_are_not_each_others() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let other = Context::new(Simulator::new(Options::new())?.backend().layered(OtherVendor))?;
    let (foreign, x) = (other.stream()?, stream.upload([1], &[1])?);
    assert_eq!(other.peer_access(&ctx)?, None);
    assert_eq!(
        foreign.wait_event(&stream.record_event()?).unwrap_err().kind(),
        ErrorKind::WrongPlace
    );
    let moved = foreign.to_device(&x)?;
    // The caller's stream could not wait for a queued copy, so this one blocks.
    let (_, peer, _) = simulated()?;
    let far = peer.empty([1], DType::I32)?;
    foreign.copy(&far, &x)?;
    assert_eq!((moved.to_vec::<i32>()?, far.to_vec::<i32>()?), (vec![1], vec![1]));
    assert_eq!([other, peer].map(|it| it.stats().copied.peer_to_device.get()), [0, 0]);
    Ok(())
}
