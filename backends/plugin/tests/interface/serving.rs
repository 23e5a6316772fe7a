//! How pages, scattered copies, untouched ranges, priorities and times cross, read back from the probe.

use crate::crossing::{CONFIG, FROM, STREAM, TO, echo, eleven};
use crate::{Bench, open};
use gangway_core::*;
use std::time::Duration;

/// Claims those capabilities, and the addresses that one of them needs.
const CLAIM: &str = "info.capabilities |= (plugin.confirmed = 0x3f000000) | GW_CAP_DEVICE_ADDRESSES; \
    allocator_table.device_address = host_table.kernel_address = address_of; info.page_size = 4096";

const GRAPH: GraphHandle = GraphHandle::from_word(3);

fn claiming(bench: &Bench, change: &str) -> Backend {
    open(bench.probe(&format!("{CLAIM}; {change}"))).unwrap()
}

fn commands(backend: &Backend) -> [Command<'static>; 3] {
    let moves = &[BlockMove { to: 1, from: 0 }, BlockMove { to: 0, from: u32::MAX }];
    let rows = |first_row, pitch| PitchedRegion { first_row, pitch };
    [
        Command::CopyBlocks(BlockCopy::new(TO, FROM, 4, moves, TO.part(8, 16))),
        Command::CopyPitched(PitchedCopy::new(rows(TO, 24), rows(FROM, 40), 6)),
        Command::Launch(Launch::new(eleven(backend, []), CONFIG, &[]).with_untouched(&[FROM, TO])),
    ]
}

fn launch_with_untouched(backend: &Backend) -> Result<()> {
    let graphs = backend.graphs().unwrap();
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe { graphs.launch_graph_with_untouched(GRAPH, STREAM, &[TO, FROM], Origin::caller()) }
}

pub(crate) fn copies_and_promises_arrive_whole(bench: &Bench) {
    let backend = claiming(bench, "");
    let expected = [
        "kind 7 7[16+8] 9[3+8] blocks of 4 1<0 0<4294967295 7[24+16]",
        "kind 8 7[16+8] 9[3+8] rows 6 24<40",
        "kind 3 9[3+8] 7[16+8] kernel 11 1,2,3 4,5,6 64",
    ];
    for (command, expected) in commands(&backend).iter().zip(expected) {
        // SAFETY: the probe takes any handle, touches no memory and queues nothing.
        let said = echo(unsafe { backend.device().submit(STREAM, command, Origin::caller()) });
        assert_eq!(said.split_once(" stream 5 ").unwrap().1, expected);
    }
    assert_eq!(echo(launch_with_untouched(&backend)), "graph 3 stream 5 7[16+8] 9[3+8]");
}

pub(crate) fn pages_priorities_and_times_cross_whole(bench: &Bench) {
    let (backend, origin) = (claiming(bench, ""), Origin::caller());
    let (allocator, device) = (backend.allocator(), backend.device());
    assert_eq!(backend.info().limits.page_size, ByteSize::kib(4));
    let priorities = [StreamPriority::Normal, StreamPriority::Low, StreamPriority::High];
    let said = priorities.map(|priority| echo(device.create_stream_with_priority(priority)));
    assert_eq!(said, ["priority 0", "priority 1", "priority 2"]);
    assert_eq!(echo(device.create_timed_event(EventWait::Sleep)), "wait 1");
    let over_the_device = AllocationRequest::new(ByteSize::gib(2), origin);
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe {
        let said = echo(allocator.reserve(&over_the_device, ByteSize::kib(8)));
        assert_eq!(said, "2147483648 bytes in pages of 8192");
        let line = origin.location().line();
        assert_eq!(echo(allocator.commit(TO, origin)), format!("7[16+8] line {line}"));
        assert_eq!(echo(allocator.decommit(FROM)), "9[3+8]");
        let [start, end] = [10, 52].map(EventHandle::from_word);
        assert_eq!(device.elapsed(start, end).unwrap(), Duration::from_nanos(42));
    }
}

pub(crate) fn calls_on_peers_cross_whole(bench: &Bench) {
    let backend =
        open(bench.probe("info.capabilities |= plugin.confirmed = GW_CAP_PEER_COPIES")).unwrap();
    let (device, peer, origin) = (backend.device(), DeviceHandle::from_word(4), Origin::caller());
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    unsafe {
        let access = |word| device.enable_peer_access(DeviceHandle::from_word(word)).unwrap();
        assert_eq!(
            [0, 1, 2].map(access),
            [PeerAccess::Staged, PeerAccess::Direct, PeerAccess::Staged]
        );
        let said = echo(device.wait_peer_event(STREAM, peer, EventHandle::from_word(6)));
        assert_eq!(said, "stream 5 peer 4 event 6");
        let (said, line) =
            (echo(device.copy_from_peer(STREAM, TO, peer, FROM, origin)), origin.location().line());
        assert_eq!(said, format!("stream 5 to 7 peer 4 from 9 line {line}"));
    }
}

pub(crate) fn a_graph_needs_no_entry_for_untouched_ranges(bench: &Bench) {
    let backend = claiming(bench, "graph_table.launch_graph_with_untouched = NULL");
    assert_eq!(echo(launch_with_untouched(&backend)), "launch");
}

/// An older plugin that wraps a newer one passes its claims on, and cannot confirm them.
pub(crate) fn nothing_new_reaches_an_older_plugin(bench: &Bench) {
    let backend = claiming(bench, "plugin.struct_size = offsetof(gw_plugin, confirmed)");
    let (device, origin) = (backend.device(), Origin::caller());
    let request = AllocationRequest::new(ByteSize::kib(4), origin);
    // SAFETY: the probe takes any handle, touches no memory and queues nothing.
    let submit = |command| unsafe { device.submit(STREAM, &command, origin) }.err();
    let others = [
        // SAFETY: the size is one page.
        unsafe { backend.allocator().reserve(&request, request.size) }.err(),
        device.create_stream_with_priority(StreamPriority::High).err(),
        device.create_timed_event(EventWait::Fast).err(),
        launch_with_untouched(&backend).err(),
    ];
    for error in commands(&backend).map(submit).into_iter().chain(others) {
        assert_eq!(error.unwrap().kind(), ErrorKind::Unsupported);
    }
}
