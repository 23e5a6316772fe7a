//! Uncommitted pages, bytes that a launch leaves untouched, and copies that skip bytes.

use crate::rig::{Rig, call, fill, found};
use gangway_core::kernel::{ImageFormat, KernelSpec, LaunchConfig, Param};
use gangway_core::*;
use gangway_sim::{FindingKind, Options};
use rstest::rstest;

const PAGE: usize = 2 << 20;

const POKE: &str = "
.version 7.0
.target sm_50
.address_size 64
.visible .entry poke(.param .u64 x_param, .param .u64 at_param) {
    .reg .b64 x, at;
    .reg .b32 value;
    ld.param.u64 x, [x_param];
    ld.param.u64 at, [at_param];
    cvta.to.global.u64 x, x;
    add.u64 x, x, at;
    ld.global.u8 value, [x];
    add.u32 value, value, 1;
    st.global.u8 [x], value;
    ret;
}";

#[derive(Clone, Copy)]
enum Body {
    Rust,
    Ptx,
}

impl Rig {
    fn reserve(&self, pages: usize) -> Region {
        let request = AllocationRequest::new(ByteSize::new(pages * PAGE), Origin::caller());
        let memory = call!(self.backend.allocator().reserve(&request, ByteSize::new(PAGE)));
        Region::new(memory.unwrap(), pages * PAGE)
    }

    fn commit(&self, pages: Region) -> Result<()> {
        call!(self.backend.allocator().commit(pages, Origin::caller()))
    }

    fn decommit(&self, pages: Region) -> Result<()> {
        call!(self.backend.allocator().decommit(pages))
    }

    fn free_memory(&self) -> usize {
        self.backend.allocator().memory_info().unwrap().free.unwrap().get()
    }

    /// A launch that adds one to byte `at` of `x`.
    fn poke(&self, body: Body, x: Region, at: usize) -> Launch<'static> {
        let params = [Param::read_write("x", DType::U8), Param::scalar("at", DType::U64)];
        let spec = KernelSpec::new("poke", params);
        let spec = match body {
            Body::Ptx => call!(spec.image(ImageFormat::Ptx, POKE.as_bytes())),
            Body::Rust => spec.host(|call| {
                let (x, at) = (call.buffer::<u8>("x")?, call.scalar::<u64>("at")? as usize);
                x.set(at, x.get(at) + 1);
                Ok(())
            }),
        };
        let x = Arg::Buffer { region: x, access: Access::ReadWrite };
        let args = vec![x, Arg::Scalar(Scalar::new(at as u64))].leak();
        let kernel = call!(self.backend.device().load_kernel(&spec)).unwrap();
        Launch::new(kernel, LaunchConfig::linear(1, 1), args)
    }

    fn graph_of(&self, command: Command<'_>) -> Result<GraphHandle> {
        let nodes = [Node::new(Work::Command(command), &[], Origin::caller())];
        call!(self.backend.graphs().unwrap().instantiate(&Recording::new(&nodes)))
    }

    fn replay_with_untouched(&self, graph: GraphHandle, untouched: &[Region]) -> Result<()> {
        let graphs = self.backend.graphs().unwrap();
        call!(graphs.launch_graph_with_untouched(graph, self.a, untouched, Origin::caller()))
    }
}

fn page(of: Region, number: usize) -> Region {
    of.part(number * PAGE, PAGE)
}

#[rstest]
fn a_kernel_works_at_the_far_end_of_a_terabyte(#[values(Body::Rust, Body::Ptx)] body: Body) {
    let (rig, pages) = (Rig::new(), 1 << 19);
    let (before, whole) = (rig.free_memory(), rig.reserve(pages));
    [0, pages - 1].into_iter().for_each(|number| rig.commit(page(whole, number)).unwrap());
    assert_eq!(before - rig.free_memory(), 2 * PAGE);
    let last = whole.part(whole.len - 2, 2);
    rig.submit(rig.a, fill(last, 4)).unwrap();
    rig.submit(rig.a, Command::Launch(rig.poke(body, whole, whole.len - 1))).unwrap();
    assert_eq!(rig.download(rig.a, last).unwrap(), [4, 5]);
    call!(rig.backend.allocator().unreserve(whole.memory)).unwrap();
    assert_eq!(rig.free_memory(), before);
}

#[rstest]
fn a_page_counts_only_if_it_was_committed_before_the_launch(
    #[values(Body::Rust, Body::Ptx)] body: Body,
) {
    let rig = Rig::new();
    let whole = rig.reserve(2);
    rig.commit(page(whole, 0)).unwrap();
    rig.submit(rig.a, Command::Launch(rig.poke(body, whole, PAGE + 3))).unwrap();
    rig.commit(page(whole, 1)).unwrap();
    let text = found(rig.sync(rig.a), FindingKind::Uncommitted);
    assert!(text.contains("`x[2097155]`") && text.contains("kernel `poke`"), "{text}");
}

#[rstest]
fn a_recommitted_page_is_unwritten(#[values(Body::Rust, Body::Ptx)] body: Body) {
    let rig = Rig::new();
    let whole = rig.reserve(2);
    rig.commit(page(whole, 1)).unwrap();
    rig.submit(rig.a, fill(whole.part(PAGE, 8), 1)).unwrap();
    rig.sync(rig.a).unwrap();
    rig.decommit(page(whole, 1)).unwrap();
    rig.commit(page(whole, 1)).unwrap();
    rig.submit(rig.a, Command::Launch(rig.poke(body, whole, PAGE))).unwrap();
    found(rig.sync(rig.a), FindingKind::NeverWritten);
}

#[test]
fn a_fill_needs_its_pages_when_it_is_submitted_instantiated_or_replayed() {
    let attempts: [fn(&Rig, Region) -> Result<()>; 3] = [
        |rig, whole| rig.submit(rig.a, fill(whole, 0)),
        |rig, whole| rig.graph_of(fill(whole, 0)).map(drop),
        |rig, whole| {
            let graph = rig.graph_of(fill(page(whole, 0), 0)).unwrap();
            rig.decommit(page(whole, 0)).unwrap();
            rig.replay_with_untouched(graph, &[])
        },
    ];
    for attempt in attempts {
        let rig = Rig::new();
        let whole = rig.reserve(2);
        rig.commit(page(whole, 0)).unwrap();
        found(attempt(&rig, whole), FindingKind::Uncommitted);
    }
}

#[test]
fn a_decommit_under_unfinished_work_is_found_unless_the_work_spares_the_page() {
    let rig = Rig::new();
    let whole = rig.reserve(3);
    rig.commit(whole).unwrap();
    let spared = [page(whole, 1)];
    let launch = rig.poke(Body::Rust, whole, 0).with_untouched(&spared);
    rig.submit(rig.a, Command::Launch(launch)).unwrap();
    rig.decommit(page(whole, 1)).unwrap();
    let text = found(rig.decommit(page(whole, 2)), FindingKind::UseAfterFree);
    assert!(text.contains("decommitted before"), "{text}");
}

#[rstest]
#[case::part_of_a_page(|rig: &Rig, whole: Region| rig.commit(whole.part(PAGE, 4096)))]
#[case::committed_twice(|rig: &Rig, whole| rig.commit(whole))]
#[case::never_committed(|rig: &Rig, whole| rig.decommit(whole))]
#[case::no_reservation(|rig: &Rig, _| rig.commit(rig.device(PAGE)))]
#[case::freed(|rig: &Rig, whole: Region| call!(rig.backend.allocator().free(whole.memory)))]
#[case::unreserved(|rig: &Rig, _| call!(rig.backend.allocator().unreserve(rig.device(8).memory)))]
fn pages_are_held_to_their_contract(#[case] breach: fn(&Rig, Region) -> Result<()>) {
    let rig = Rig::new();
    let whole = rig.reserve(2);
    rig.commit(page(whole, 0)).unwrap();
    found(breach(&rig, whole), FindingKind::Contract);
}

#[test]
fn a_commit_that_does_not_fit_commits_nothing() {
    let rig = Rig::with(Options::new().device_memory(ByteSize::new(2 * PAGE)));
    let whole = rig.reserve(3);
    assert_eq!(rig.commit(whole).unwrap_err().kind(), ErrorKind::OutOfMemory);
    rig.commit(whole.part(0, 2 * PAGE)).unwrap();
}

#[rstest]
fn the_promise_is_checked_to_the_byte(
    #[values(Body::Rust, Body::Ptx)] body: Body,
    #[values(false, true)] in_graph: bool,
    #[values(15, 16, 31, 32)] at: usize,
) {
    let rig = Rig::new();
    let whole = rig.device(64);
    rig.submit(rig.a, fill(whole, 0)).unwrap();
    rig.sync(rig.a).unwrap();
    let (launch, untouched) = (rig.poke(body, whole, at), [whole.part(16, 16)]);
    match in_graph {
        true => {
            rig.replay_with_untouched(rig.graph_of(Command::Launch(launch)).unwrap(), &untouched)
        }
        false => rig.submit(rig.a, Command::Launch(launch.with_untouched(&untouched))),
    }
    .unwrap();
    rig.submit(rig.b, fill(untouched[0], 7)).unwrap();
    if (16..32).contains(&at) {
        let text = found(rig.sync(rig.a), FindingKind::Untouched);
        assert!(text.contains(&format!("`x[{at}]`")), "{text}");
    } else {
        assert_eq!(rig.download(rig.a, whole.part(at, 1)).unwrap(), [1]);
    }
}

#[test]
fn a_promise_excuses_no_other_byte_no_copy_and_no_later_launch() {
    let launch: fn(&Rig, Region) -> Command<'static> =
        |rig, whole| Command::Launch(rig.poke(Body::Rust, whole, 0));
    for (command, replays, len) in [(launch, 1, 17), (|_, it| fill(it, 0), 1, 16), (launch, 2, 16)]
    {
        let rig = Rig::new();
        let whole = rig.device(64);
        let graph = rig.graph_of(command(&rig, whole)).unwrap();
        [&[whole.part(16, 16)][..], &[]][..replays]
            .iter()
            .for_each(|it| rig.replay_with_untouched(graph, it).unwrap());
        found(rig.submit(rig.b, fill(whole.part(16, len), 7)), FindingKind::Race);
    }
}

/// Copies blocks of 8 bytes within `whole`, with a table that holds `listed`.
fn copy_blocks(
    rig: &Rig,
    whole: Region,
    moves: &[(u32, u32)],
    listed: &[(u32, u32)],
) -> Result<()> {
    let table = rig.pinned(8 * listed.len());
    rig.begin(table.region, Access::Write)?;
    for (index, &(to, from)) in listed.iter().enumerate() {
        // SAFETY: the host has access to the table, which has room for them all.
        unsafe { table.address.as_ptr::<BlockMove>().add(index).write(BlockMove { to, from }) }
    }
    call!(rig.backend.host().end_host_access(table.region, Access::Write))?;
    let moves: Vec<_> = moves.iter().map(|&(to, from)| BlockMove { to, from }).collect();
    rig.submit(rig.a, Command::CopyBlocks(BlockCopy::new(whole, whole, 8, &moves, table.region)))
}

#[rstest]
#[case::out_of_range(&[(4, 0)], &[(4, 0)], "block 4 of 4")]
#[case::written_twice(&[(1, 0), (1, 2)], &[(1, 0), (1, 2)], "writes byte 8")]
#[case::read_and_written(&[(1, 0), (2, 1)], &[(1, 0), (2, 1)], "writes byte 8")]
#[case::short_table(&[(1, 0), (2, 0)], &[(1, 0)], "short or misaligned")]
#[case::stale_table(&[(1, 0)], &[(2, 0)], "does not hold its moves")]
fn a_block_copy_is_held_to_its_contract(
    #[case] moves: &[(u32, u32)],
    #[case] listed: &[(u32, u32)],
    #[case] expected: &str,
) {
    let rig = Rig::new();
    let outcome = copy_blocks(&rig, rig.device(32), moves, listed).and_then(|()| rig.sync(rig.a));
    let text = found(outcome, FindingKind::Contract);
    assert!(text.contains(expected), "{text}");
}

#[rstest]
fn a_copy_races_only_on_its_own_blocks_or_rows(#[values(false, true)] is_pitched: bool) {
    let rig = Rig::new();
    let whole = rig.device(48);
    let rows = |offset| PitchedRegion { first_row: whole.part(offset, 8), pitch: 24 };
    match is_pitched {
        true => rig.submit(rig.a, Command::CopyPitched(PitchedCopy::new(rows(8), rows(0), 2))),
        false => copy_blocks(&rig, whole, &[(1, 0), (4, 3)], &[(1, 0), (4, 3)]),
    }
    .unwrap();
    rig.submit(rig.b, fill(whole.part(16, 8), 0)).unwrap();
    found(rig.submit(rig.b, fill(whole.part(39, 1), 0)), FindingKind::Race);
}

#[rstest]
#[case::overlapping_ends(4, 16, 2, FindingKind::Contract)]
#[case::a_short_pitch(32, 7, 2, FindingKind::Contract)]
#[case::no_rows(8, 16, 0, FindingKind::Contract)]
#[case::past_the_end(8, 16, 5, FindingKind::OutOfBounds)]
#[case::overflowing(8, usize::MAX, usize::MAX, FindingKind::OutOfBounds)]
fn a_pitched_copy_is_held_to_its_contract(
    #[case] offset: usize,
    #[case] pitch: usize,
    #[case] count: usize,
    #[case] expected: FindingKind,
) {
    let rig = Rig::new();
    let whole = rig.device(64);
    let rows = |offset| PitchedRegion { first_row: whole.part(offset, 8), pitch };
    let copy = PitchedCopy::new(rows(offset), rows(0), count);
    found(rig.submit(rig.a, Command::CopyPitched(copy)), expected);
}

#[test]
fn each_overlapping_read_keeps_writers_out_until_its_own_end() {
    let rig = Rig::new();
    let whole = rig.pinned(32).region;
    let (front, back) = (whole.part(0, 16), whole.part(8, 16));
    [front, back, back].into_iter().for_each(|part| rig.begin(part, Access::Read).unwrap());
    for part in [front, back] {
        call!(rig.backend.host().end_host_access(part, Access::Read)).unwrap();
    }
    rig.submit(rig.a, fill(whole.part(0, 8), 0)).unwrap();
    found(rig.submit(rig.a, fill(whole.part(8, 1), 0)), FindingKind::HostRace);
}

#[rstest]
#[case::pending(true, "timed before it is known to be complete")]
#[case::untimed(false, "keeps no time")]
fn only_complete_timed_events_are_timed(#[case] is_timed: bool, #[case] expected: &str) {
    let rig = Rig::new();
    let (device, wait) = (rig.backend.device(), EventWait::Fast);
    let event = if is_timed { device.create_timed_event(wait) } else { device.create_event(wait) };
    let event = event.unwrap();
    rig.submit(rig.a, fill(rig.device(8), 0)).unwrap();
    call!(device.record_event(rig.a, event)).unwrap();
    let text = found(call!(device.elapsed(event, event)), FindingKind::Contract);
    assert!(text.contains(expected), "{text}");
}
