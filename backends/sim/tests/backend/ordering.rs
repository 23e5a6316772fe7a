//! When work runs, and which orders count as races.

use crate::rig::{Rig, call, copy, fill, found};
use gangway_core::kernel::HostCall;
use gangway_core::{Access, ErrorKind, EventStatus};
use gangway_sim::{FindingKind, Options, POISON, Profile};
use rstest::rstest;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

#[test]
fn work_runs_only_when_someone_waits() {
    let rig = Rig::new();
    let host = rig.pinned(2);
    rig.submit(rig.a, fill(host.region, 7)).unwrap();
    assert_eq!(host.peek(), [POISON; 2]);
    rig.sync(rig.a).unwrap();
    assert_eq!(rig.read(host).unwrap(), [7; 2]);
}

#[test]
fn the_seed_alone_decides_the_order() {
    let order = |seed| {
        let (rig, log) = (Rig::seeded(seed), Arc::new(Mutex::new(String::new())));
        for (stream, letter) in [(rig.a, 'a'), (rig.a, 'A'), (rig.b, 'b'), (rig.b, 'B')] {
            let log = log.clone();

            let note = move |_: &HostCall<'_>| {
                log.lock().unwrap().push(letter);
                Ok(())
            };
            rig.launch(stream, &[], note).unwrap();
        }
        rig.wait(rig.a, rig.b).and_then(|()| rig.sync(rig.a)).unwrap();
        log.lock().unwrap().clone()
    };
    let orders: Vec<_> = (0..64).map(order).collect();
    assert_eq!(orders, (0..64).map(order).collect::<Vec<_>>());
    let distinct: BTreeSet<_> = orders.iter().map(String::as_str).collect();
    assert_eq!(distinct, ["aAbB", "abAB", "abBA", "baAB", "baBA", "bBaA"].into());
}

#[rstest]
#[case::write_then_read(Access::Write, Access::Read)]
#[case::read_then_write(Access::Read, Access::Write)]
#[case::two_writes(Access::Write, Access::Write)]
fn a_race_is_found_under_every_seed(#[case] first: Access, #[case] second: Access) {
    for rig in (0..8).map(Rig::seeded) {
        let x = rig.device(64);
        rig.launch(rig.a, &[(x.part(0, 24), first)], |_| Ok(())).unwrap();
        let outcome = rig.launch(rig.b, &[(x.part(16, 48), second)], |_| Ok(()));
        let report = found(outcome, FindingKind::Race);
        assert!(report.contains("bytes 16..24 of the 64 B device buffer"), "{report}");
        assert_eq!(rig.sync(rig.a).unwrap_err().to_string(), report);
    }
}

#[test]
fn reads_disjoint_bytes_waits_and_the_hosts_knowledge_are_no_race() {
    let rig = Rig::new();
    let (x, y, c) = (rig.device(4), rig.device(8), rig.backend.device().create_stream().unwrap());
    rig.submit(rig.a, fill(x, 1)).unwrap();
    rig.wait(c, rig.a).and_then(|()| rig.wait(rig.b, c)).unwrap();
    rig.submit(rig.a, copy(y.part(0, 4), x)).unwrap();
    rig.submit(rig.b, copy(y.part(4, 4), x)).unwrap();
    rig.sync(rig.a).and_then(|()| rig.sync(rig.b)).unwrap();
    assert_eq!(rig.download(c, y).unwrap(), [1; 8]);
}

#[test]
fn work_that_has_run_still_races_until_the_host_knows() {
    let rig = Rig::new();
    let (host, filler) = (rig.pinned(1), rig.device(1));
    rig.submit(rig.a, fill(host.region, 7)).unwrap();
    (0..2000).for_each(|_| rig.submit(rig.a, fill(filler, 0)).unwrap());
    assert_eq!(host.peek(), [7], "a full queue runs its oldest work");
    found(rig.read(host), FindingKind::HostRace);
}

#[test]
fn a_write_races_with_the_reader_that_it_did_not_wait_for() {
    let rig = Rig::new();
    let (x, c) = (rig.device(4), rig.backend.device().create_stream().unwrap());
    rig.submit(rig.a, copy(rig.device(4), x)).unwrap();
    // Enough reads for the history to be swept.
    (0..200).for_each(|_| rig.submit(rig.b, copy(rig.device(4), x)).unwrap());
    rig.wait(c, rig.b).unwrap();
    assert!(found(rig.submit(c, fill(x, 0)), FindingKind::Race).contains("on stream 1"));
}

#[test]
fn a_held_stream_stops_its_waiters_and_no_one_else() {
    let rig = Rig::new();
    let (x, y) = (rig.device(1), rig.device(1));
    let hold = rig.sim.hold(rig.a).unwrap();
    rig.submit(rig.a, fill(x, 1)).and_then(|()| rig.submit(rig.b, fill(y, 2))).unwrap();
    assert_eq!(rig.download(rig.b, y).unwrap(), [2]);
    rig.wait(rig.b, rig.a).unwrap();
    let event = rig.record(rig.b).unwrap();
    let query = || call!(rig.backend.device().query_event(event)).unwrap();
    assert!((0..100).all(|_| query() == EventStatus::Pending));
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.download(rig.b, x));
        drop(hold);
        assert_eq!(waiter.join().unwrap().unwrap(), [1]);
    });
    assert_eq!(query(), EventStatus::Complete);
}

#[rstest]
fn a_raw_write_under_a_queued_upload_is_found(
    #[values(40, 4 << 20, 17 << 20)] len: usize,
    #[values(Profile::Discrete, Profile::NonCoherent)] profile: Profile,
) {
    let rig = Rig::with(profile);
    let host = rig.pinned(len);
    rig.write(host, 1).unwrap();
    rig.submit(rig.a, copy(rig.device(len), host.region)).unwrap();
    // SAFETY: the byte is in a live allocation, and no work is running.
    unsafe { host.address.offset(len - 1).as_ptr::<u8>().write(2) };
    let report = found(rig.sync(rig.a), FindingKind::HostRace);
    assert!(report.contains(&format!("..{len} of")) && report.contains("raw pointer"), "{report}");
}

#[rstest]
fn a_queued_download_is_not_taken_for_a_raw_write(
    #[values(Profile::Discrete, Profile::NonCoherent)] profile: Profile,
) {
    let rig = Rig::with(profile);
    let (host, x) = (rig.pinned(4), rig.device(4));
    rig.write(host, 1).unwrap();
    rig.submit(rig.a, fill(host.region.part(1, 2), 2)).unwrap();
    rig.submit(rig.a, copy(x, host.region)).and_then(|()| rig.sync(rig.a)).unwrap();
    rig.submit(rig.a, copy(x, host.region)).unwrap();
    assert_eq!(rig.read(host).unwrap(), [1, 2, 2, 1]);
    assert_eq!(rig.download(rig.a, x).unwrap(), [1, 2, 2, 1]);
}

#[rstest]
#[case(Profile::Discrete, true)]
#[case(Profile::NonCoherent, false)]
fn only_coherent_memory_is_shared_in_parts(#[case] profile: Profile, #[case] shared: bool) {
    let rig = Rig::with(profile);
    let host = rig.pinned(8).region;
    rig.begin(host.part(0, 4), Access::Write).unwrap();
    assert_eq!(rig.submit(rig.a, fill(host.part(4, 4), 0)).is_ok(), shared);
    found(rig.submit(rig.a, copy(host.part(4, 1), host.part(3, 1))), FindingKind::HostRace);
}

#[test]
fn the_timeline_shows_overlap_and_waits() {
    let rig = Rig::with(Options::new().with_timeline());
    let (x, y) = (rig.pinned(1 << 20).region, rig.device(1));
    rig.submit(rig.a, fill(x, 0)).and_then(|()| rig.submit(rig.b, fill(y, 0))).unwrap();
    rig.wait(rig.b, rig.a).and_then(|()| rig.submit(rig.b, copy(y, x.part(0, 1)))).unwrap();
    rig.sync(rig.b).unwrap();

    let mut text = Vec::new();
    rig.sim.write_timeline(&mut text).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&text).unwrap();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let spans: Vec<_> =
        spans.map(|s| format!("{} {} {} {}", s["tid"], s["name"], s["ts"], s["dur"])).collect();
    let expected = [
        r#"2 "fill" 2.0 44.943"#,
        r#"3 "fill" 4.0 3.0"#,
        r#"3 "wait for stream 1" 7.0 39.943"#,
        r#"3 "copy" 46.943 3.0"#,
        r#"1 "wait for stream 2" 6.0 43.943"#,
    ];
    assert_eq!(spans, expected);
    assert_eq!(Rig::new().sim.write_timeline(text).unwrap_err().kind(), ErrorKind::WrongState);
}
