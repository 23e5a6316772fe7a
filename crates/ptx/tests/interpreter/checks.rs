//! Each check finds its bug under every seed, says where it is, and passes correct code.

use crate::support::Arg;
use crate::{finding, job, planted};
use gangway_ptx::{Action, FindingKind, Owner, Strictness};
use rstest::rstest;

#[test]
fn each_planted_bug_is_found_and_its_twin_is_clean() {
    for case in planted::ALL {
        for seed in 0..8 {
            let found = finding(case.job(false), seed);
            assert_eq!(found.kind, case.kind, "{} under seed {seed}: {found}", case.name);
            let mended = case.job(true).run(seed);
            assert!(mended.is_ok(), "{} under seed {seed}: {}", case.name, mended.unwrap_err());
        }
    }
}

#[rstest]
#[case::exit_before_a_barrier(FindingKind::Divergence, "@%first exit; bar.sync 0;")]
#[case::read_before_a_swap(FindingKind::Race, "ld.u32 %r0, [%a]; atom.cas.b32 %r1, [%a], %r0, %t;")]
#[case::write_after_a_vote(
    FindingKind::Race,
    "ld.u32 %r0, [%a]; vote.sync.any.pred %p, %first, -1; @%first st.u32 [%a], 1;"
)]
#[case::no_fence_after_a_flag(
    FindingKind::Race,
    "@!%first bra POLL; st.u32 [%b], 1; membar.gl; st.volatile.u32 [%a], 1;
    POLL: ld.volatile.u32 %r0, [%a]; setp.eq.u32 %p, %r0, 0; @%p bra POLL; ld.u32 %r0, [%b];"
)]
fn an_everyday_idiom_is_reported_only_when_pedantic(#[case] kind: FindingKind, #[case] body: &str) {
    let mut job = job("", body, 1, 32);
    job.clone().run(0).unwrap();
    job.strictness = Strictness::Pedantic;
    assert_eq!(finding(job, 0).kind, kind);
}

#[test]
fn a_warp_may_exit_after_arriving_at_a_barrier() {
    let mut job = job("", "setp.ge.u32 %p, %t, 32; @%p exit; bar.arrive 1, 0;", 1, 64);
    job.strictness = Strictness::Pedantic;
    (0..8).for_each(|seed| _ = job.run(seed).unwrap());
}

#[test]
fn a_lock_lets_every_thread_through() {
    let case = planted::ALL.iter().find(|case| case.name == "spin_lock").unwrap();
    for seed in 0..8 {
        let mut job = case.job(true);
        job.run(seed).unwrap();
        assert_eq!(job.args[0].to_words()[..2], [0, 120]);
    }
}

#[test]
fn a_race_names_both_sides_in_the_users_file() {
    let body = ".loc 1 10 0\n st.u32 [%ai], 1;\n .loc 1 11 0
        .loc 2 500 0, function_name $L__info_string0, inlined_at 1 11 0\n @%first ld.u32 %r0, [%a+12];";
    let found = finding(job(".file 1 \"k.cu\"\n.file 2 \"/cuda/x.h\"", body, 1, 4), 0);
    assert_eq!(
        found.to_string(),
        "data race in kernel `k`: element 3 of `a`, which has 256
  read at k.cu:11 (inlined from /cuda/x.h:500) by thread (0, 0, 0) of block (0, 0, 0)
  and written at k.cu:10 by thread (3, 0, 0) of block (0, 0, 0)
  the threads share a warp, but no `__syncwarp` or barrier orders them"
    );
    assert_eq!(found.other.unwrap().action, Action::Write);
}

#[test]
fn an_address_in_no_view_is_given_raw() {
    let place = finding(job("", "mov.u64 %d0, 0xdead00; st.u32 [%d0], 1;", 1, 1), 0).place.unwrap();
    assert_eq!((place.owner, place.address), (Owner::Unmapped, 0xde_ad00));
}

#[test]
fn copied_unwritten_bytes_stay_unwritten() {
    let body = "st.u8 [%b+513], 1; st.u32 [%b+516], 2; ld.u64 %d0, [%b+512]; st.u64 [%a+8], %d0;";
    let mut job = job("", body, 1, 1);
    job.run(0).unwrap();
    let [Arg::Buffer { unwritten: a, .. }, Arg::Buffer { unwritten: b, .. }, _] = &job.args[..]
    else {
        unreachable!()
    };
    assert_eq!(a.ranges(), [8..9, 10..12]);
    assert_eq!(b.ranges(), [0..513, 514..516, 520..1024]);
}

#[test]
fn the_seed_alone_decides_the_order() {
    let tickets = |seed| {
        let mut job = job("", "atom.add.u32 %r0, [%a], 1; st.u32 [%bi], %r0;", 4, 64);
        job.run(seed).map(|_| job.args[1].to_words()).unwrap()
    };
    assert_eq!(tickets(1), tickets(1));
    assert_ne!(tickets(1), tickets(2));
}
