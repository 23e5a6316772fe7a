//! Breaches of the caller's contract, and the device after a fault.

use crate::rig::{Rig, call, copy, fill, found};
use gangway_core::*;
use gangway_sim::{FindingKind, POISON};
use rstest::rstest;

/// A region that queued work writes.
fn busy(rig: &Rig) -> Region {
    let region = rig.device(8);
    rig.submit(rig.a, fill(region, 0)).unwrap();
    region
}

fn pending(rig: &Rig) -> EventHandle {
    busy(rig);
    rig.record(rig.a).unwrap()
}

type Breach = fn(&Rig) -> Result<()>;

#[rstest]
#[case::empty_region(|r: &Rig| r.submit(r.a, fill(r.device(8).part(0, 0), 0)), "is empty")]
#[case::uneven_copy(|r: &Rig| r.submit(r.a, copy(r.device(8), r.device(4))), "4 bytes into 8")]
#[case::overlapping_copy(|r: &Rig| {
    let x = r.device(8);
    r.submit(r.a, copy(x.part(0, 4), x.part(3, 4)))
}, "overlap")]
#[case::misaligned_fill(|r: &Rig| {
    r.submit(r.a, Command::Fill { to: r.device(8).part(2, 4), pattern: Pattern::U32(0) })
}, "not aligned")]
#[case::unknown_stream(|r: &Rig| r.sync(StreamHandle::from_word(99)), "no stream 99")]
#[case::busy_stream(|r: &Rig| {
    busy(r);
    call!(r.backend.device().destroy_stream(r.a))
}, "stream is destroyed")]
#[case::pending_event_destroyed(|r: &Rig| {
    call!(r.backend.device().destroy_event(pending(r)))
}, "event is destroyed")]
#[case::pending_event_recorded(|r: &Rig| {
    call!(r.backend.device().record_event(r.b, pending(r)))
}, "recorded again")]
#[case::unrecorded_event(|r: &Rig| {
    call!(r.backend.device().wait_event(r.a, r.backend.device().create_event(EventWait::Fast)?))
}, "never recorded")]
#[case::busy_kernel(|r: &Rig| {
    r.launch(r.a, &[], |_| Ok(()))?;
    call!(r.backend.device().unload_kernel(KernelHandle::from_word(1)))
}, "`k` is unloaded")]
#[case::wrong_free(|r: &Rig| call!(r.backend.allocator().free(r.pinned(8).region.memory)), "`free`")]
#[case::two_turns(|r: &Rig| {
    let host = r.pinned(8).region;
    r.begin(host, Access::Read).and_then(|()| r.begin(host.part(7, 1), Access::Write))
}, "has not ended")]
#[case::no_turn(|r: &Rig| {
    call!(r.backend.host().end_host_access(r.pinned(8).region, Access::Read))
}, "not begun")]
#[case::registered_twice(|r: &Rig| {
    call!(r.backend.host().register(r.pinned(8).address, ByteSize::new(1), Access::Read)).map(drop)
}, "pinned already")]
fn a_breach_is_named(#[case] breach: Breach, #[case] text: &str) {
    let report = found(breach(&Rig::new()), FindingKind::Contract);
    assert!(report.contains(text), "{report}");
}

#[rstest]
#[case::freed_under_work(|r: &Rig| call!(r.backend.allocator().free(busy(r).memory)))]
#[case::freed_under_the_host(|r: &Rig| {
    let host = r.pinned(8).region;
    r.begin(host, Access::Read).and_then(|()| call!(r.backend.host().free_host(host.memory)))
})]
#[case::used_once_freed(|r: &Rig| {
    let x = r.device(8);
    call!(r.backend.allocator().free(x.memory)).and_then(|()| r.submit(r.a, fill(x, 0)))
})]
fn memory_has_to_outlive_its_uses(#[case] breach: Breach) {
    found(breach(&Rig::new()), FindingKind::UseAfterFree);
}

#[test]
fn memory_registered_for_reading_is_never_written() {
    static BYTES: [u8; 4] = [1; 4];
    let (rig, address) = (Rig::new(), HostAddress::new(BYTES.as_ptr()));
    let memory = call!(rig.backend.host().register(address, ByteSize::new(4), Access::Read));
    let region = Region::new(memory.unwrap(), 4);
    assert_eq!(rig.download(rig.a, region).unwrap(), BYTES);
    found(rig.submit(rig.a, fill(region, 0)), FindingKind::ReadOnly);
}

#[test]
fn after_a_fault_nothing_runs_and_everything_can_be_released() {
    let rig = Rig::new();
    let host = rig.pinned(1);
    rig.launch(rig.a, &[], |_| panic!("no such luck")).unwrap();
    rig.submit(rig.a, fill(host.region, 1)).unwrap();
    let report = found(rig.sync(rig.a), FindingKind::KernelFailed);
    assert!(report.contains("no such luck"), "{report}");
    assert_eq!(rig.backend.device().create_stream().unwrap_err().to_string(), report);
    assert_eq!(host.peek(), [POISON]);
    call!(rig.backend.host().free_host(host.region.memory)).unwrap();
    call!(rig.backend.device().destroy_stream(rig.a)).unwrap();
    assert_eq!(rig.sim.finish().unwrap_err().to_string(), report);
}

#[test]
fn leaks_are_listed_by_block() {
    let rig = Rig::new();
    let pool = rig.device(64);
    rig.release(pool);
    let ((), line) = (rig.issue(pool.part(8, 16)), line!());
    let expected = format!(
        "leak: the 16 B device buffer allocated at {}:{line} was never released\n  \
         leak: 2 streams were never released",
        file!()
    );
    assert_eq!(found(rig.sim.finish(), FindingKind::Leak), expected);
    call!(rig.backend.allocator().free(pool.memory)).unwrap();
    [rig.a, rig.b].into_iter().for_each(|s| call!(rig.backend.device().destroy_stream(s)).unwrap());
    rig.sim.finish().unwrap();
}
