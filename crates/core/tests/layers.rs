//! Capability masks and the fault injector, over the simulator, which judges what reaches it.

use gangway_core::fault::{Calls, Fault, FaultInjector};
use gangway_core::layer::Call;
use gangway_core::{
    Access, AllocationRequest, Backend, ByteSize, Capability, Command, ErrorKind, EventWait,
    HostCaching, Origin, Pattern, Region, Result, StreamHandle, StreamPriority,
};
use gangway_sim::{Options, Simulator};
use rstest::rstest;

fn injected() -> (Simulator, Backend, FaultInjector) {
    let simulator = Simulator::new(Options::new()).unwrap();
    let (backend, faults) = FaultInjector::wrap(simulator.backend());
    (simulator, backend, faults)
}

fn request(bytes: usize) -> AllocationRequest {
    AllocationRequest::new(ByteSize::new(bytes), Origin::caller())
}

fn kind<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

/// # Safety
///
/// The stream and the region are alive, and nothing else uses them.
unsafe fn fill(backend: &Backend, stream: StreamHandle, to: Region) -> Result<()> {
    let fill = Command::Fill { to, pattern: Pattern::U8(7) };
    // SAFETY: as the caller promises.
    unsafe { backend.device().submit(stream, &fill, Origin::caller()) }
}

#[rstest]
#[case(Calls::Any, [false, true, false])]
#[case(Call::Allocate.into(), [false, false, true])]
#[case(Calls::ExceptReleases, [false, false, true])]
fn the_nth_call_fails_once(#[case] calls: Calls, #[case] expected: [bool; 3]) {
    let (simulator, backend, faults) = injected();
    faults.fail_nth(calls, 1, Fault::Driver);
    let allocator = backend.allocator();
    let first = allocator.allocate(&request(8));
    // SAFETY: the memory is alive and unused.
    let freed = unsafe { allocator.free(*first.as_ref().unwrap()) };
    let second = allocator.allocate(&request(8));
    let kinds = [kind(first), kind(freed), kind(second.clone())];
    assert_eq!(kinds, expected.map(|fails| fails.then_some(ErrorKind::Driver)));
    for memory in second.into_iter().chain([allocator.allocate(&request(8)).unwrap()]) {
        // SAFETY: the memory is alive and unused.
        unsafe { allocator.free(memory) }.unwrap();
    }
    assert_eq!((faults.injected(), faults.calls(Call::Allocate)), (1, 3));
    assert!(faults.live().is_empty(), "{:?}", faults.live());
    simulator.finish().unwrap();
}

#[test]
fn a_standing_fault_lasts_until_disarmed() {
    let (_, backend, faults) = injected();
    faults.fail_every(Call::MemoryInfo, Fault::OutOfMemory);
    let ask = || kind(backend.allocator().memory_info());
    assert_eq!([ask(), ask()], [Some(ErrorKind::OutOfMemory); 2]);
    faults.disarm();
    assert_eq!(ask(), None);
}

#[test]
fn limits_count_each_sort_of_memory_apart() {
    let (_, backend, faults) = injected();
    faults.limit_device_memory(ByteSize::new(100));
    faults.limit_pinned_memory(ByteSize::new(50));
    let pin = |bytes| backend.host().allocate_host(&request(bytes), HostCaching::Cached);
    let (device, _) = (backend.allocator().allocate(&request(70)).unwrap(), pin(50).unwrap());
    assert_eq!(kind(backend.allocator().allocate(&request(31))), Some(ErrorKind::OutOfMemory));
    assert_eq!(kind(pin(1)), Some(ErrorKind::OutOfMemory));
    assert_eq!(backend.allocator().memory_info().unwrap().free, Some(ByteSize::new(30)));

    // SAFETY: the memory is alive and unused.
    unsafe { backend.allocator().free(device) }.unwrap();
    backend.allocator().allocate(&request(100)).unwrap();
    faults.disarm();
    assert_eq!(
        kind(backend.allocator().allocate(&request(usize::MAX))),
        Some(ErrorKind::OutOfMemory)
    );
    let live = faults.live();
    assert_eq!((live.device_allocations, live.device_bytes.get()), (1, 100));
    assert_eq!((live.pinned_allocations, live.pinned_bytes.get()), (1, 50));
    assert_eq!(faults.injected(), 2);
}

#[test]
fn a_lost_device_has_finished_its_work_and_still_releases() {
    let (simulator, backend, faults) = injected();
    let (device, host) = (backend.device(), backend.host());
    let streams = [(); 2].map(|()| {
        let pinned = host.allocate_host(&request(64), HostCaching::Cached).unwrap();
        let stream = device.create_stream().unwrap();
        // SAFETY: both are new.
        unsafe { fill(&backend, stream, Region::new(pinned.memory, 64)) }.unwrap();
        (stream, pinned)
    });
    faults.fail_nth(Call::CreateEvent, 0, Fault::DeviceLost);
    assert_eq!(kind(device.create_event(EventWait::Fast)), Some(ErrorKind::DeviceFault));
    faults.disarm();
    assert_eq!(kind(device.create_stream()), Some(ErrorKind::DeviceFault));

    for (stream, pinned) in streams {
        let (bare, region) = (simulator.backend(), Region::new(pinned.memory, 64));
        // SAFETY: the fault says that no work is left. The simulator checks it.
        unsafe {
            bare.host().begin_host_access(region, Access::Read, Origin::caller()).unwrap();
            assert_eq!(pinned.address.as_ptr::<[u8; 64]>().read(), [7; 64]);
            bare.host().end_host_access(region, Access::Read).unwrap();
            host.free_host(pinned.memory).unwrap();
            device.destroy_stream(stream).unwrap();
        }
    }
    assert!(faults.live().is_empty(), "{:?}", faults.live());
    simulator.finish().unwrap();
}

#[test]
fn a_device_lost_under_busy_threads_leaves_no_work_behind() {
    for n in 0..40 {
        let (simulator, backend, faults) = injected();
        let streams = [(); 3].map(|()| {
            let memory = backend.allocator().allocate(&request(64)).unwrap();
            (backend.device().create_stream().unwrap(), memory)
        });
        faults.fail_nth(Call::Submit, n, Fault::DeviceLost);
        std::thread::scope(|scope| {
            for (stream, memory) in streams {
                let backend = &backend;
                // SAFETY: each thread has its own stream and memory, and releases them after a fault.
                scope.spawn(move || unsafe {
                    while fill(backend, stream, Region::new(memory, 64)).is_ok() {
                        std::thread::yield_now();
                    }
                    backend.allocator().free(memory).unwrap();
                    backend.device().destroy_stream(stream).unwrap();
                });
            }
        });
        simulator.finish().unwrap();
    }
}

#[rstest]
#[case(Fault::Driver, ErrorKind::Driver)]
#[case(Fault::DeviceLost, ErrorKind::DeviceFault)]
fn a_failed_foreign_capture_still_ends(#[case] fault: Fault, #[case] expected: ErrorKind) {
    let (simulator, backend, faults) = injected();
    let (graphs, stream) = (backend.graphs().unwrap(), backend.device().create_stream().unwrap());
    // SAFETY: the stream serves only this capture.
    unsafe {
        graphs.begin_foreign(stream).unwrap();
        faults.fail_every(Calls::ExceptReleases, fault);
        assert_eq!(kind(backend.allocator().memory_info()), Some(expected));
        assert_eq!(kind(graphs.end_foreign(stream)), Some(expected));
        backend.device().destroy_stream(stream).unwrap();
    }
    assert!(faults.live().is_empty(), "{:?}", faults.live());
    simulator.finish().unwrap();
}

#[test]
fn a_mask_hides_a_capability_and_its_dependants() {
    let full = Simulator::new(Options::new()).unwrap().backend().without(Capability::GraphEvents);
    let masked = full.clone().without(Capability::Fill);
    let hidden =
        full.info().capabilities.iter().filter(|&capability| !masked.info().supports(capability));
    let expected = [
        Capability::Fill,
        Capability::NativeGraphs,
        Capability::ForeignCapture,
        Capability::RawGraphs,
        Capability::ResizableLaunches,
        Capability::ImportedGraphs,
    ];
    assert_eq!(hidden.collect::<Vec<_>>(), expected);
    assert!(masked.graphs().is_none());

    let memory = masked.allocator().allocate(&request(8)).unwrap();
    let stream = masked.device().create_stream().unwrap();
    // SAFETY: both are new.
    unsafe {
        assert_eq!(
            kind(fill(&masked, stream, Region::new(memory, 8))),
            Some(ErrorKind::Unsupported)
        );
        masked.allocator().device_address(memory).unwrap();
        let blind = masked.without(Capability::DeviceAddresses);
        assert_eq!(kind(blind.allocator().device_address(memory)), Some(ErrorKind::Unsupported));
    }
}

#[test]
fn the_injector_counts_committed_pages_and_not_reserved_addresses() {
    let (simulator, backend, faults) = injected();
    let (allocator, page) = (backend.allocator(), backend.info().limits.page_size);
    faults.limit_device_memory(page + page);
    // SAFETY: each region is whole pages in the right state, and no work uses them.
    unsafe {
        let memory = allocator.reserve(&request(8 * page.get()), page).unwrap();
        let pages = |first: usize, count: usize| Region {
            memory,
            offset: first * page.get(),
            len: count * page.get(),
        };
        let commit = |first, count| allocator.commit(pages(first, count), Origin::caller());
        commit(0, 2).unwrap();
        assert_eq!(kind(commit(2, 1)), Some(ErrorKind::OutOfMemory));
        faults.fail_nth(Call::Decommit, 0, Fault::Driver);
        assert_eq!(kind(allocator.decommit(pages(1, 1))), Some(ErrorKind::Driver));
        assert_eq!((faults.live().reservations, faults.live().device_bytes), (1, page));
        commit(1, 1).unwrap();
        allocator.unreserve(memory).unwrap();
    }
    assert!(faults.live().is_empty(), "{:?}", faults.live());
    simulator.finish().unwrap();
}

#[test]
fn a_lost_device_drains_a_stream_that_has_a_priority() {
    let (simulator, backend, faults) = injected();
    let device = backend.device();
    let stream = device.create_stream_with_priority(StreamPriority::High).unwrap();
    let (event, memory) =
        (device.create_timed_event(EventWait::Fast), backend.allocator().allocate(&request(8)));
    let (event, memory) = (event.unwrap(), memory.unwrap());
    assert_eq!((faults.live().streams, faults.live().events), (1, 1));
    // SAFETY: the fault says that no work is left when they are released. The simulator checks it.
    unsafe {
        fill(&backend, stream, Region::new(memory, 8)).unwrap();
        faults.lose_device();
        assert_eq!(kind(device.record_event(stream, event)), Some(ErrorKind::DeviceFault));
        backend.allocator().free(memory).unwrap();
        device.destroy_event(event).unwrap();
        device.destroy_stream(stream).unwrap();
    }
    simulator.finish().unwrap();
}

#[test]
fn a_mask_refuses_what_makes_reservations_priorities_timed_events_and_peers() {
    let without =
        |capability| Simulator::new(Options::new()).unwrap().backend().without(capability);
    let page = ByteSize::mib(2);
    // SAFETY: the size is one page.
    let reserved = unsafe {
        without(Capability::DeviceAddresses).allocator().reserve(&request(page.get()), page)
    };
    let stream = without(Capability::StreamPriorities)
        .device()
        .create_stream_with_priority(StreamPriority::Low);
    let event = without(Capability::TimedEvents).device().create_timed_event(EventWait::Fast);
    let peer = without(Capability::PeerCopies).device().peer();
    assert_eq!(
        [kind(reserved), kind(stream), kind(event), kind(peer)],
        [Some(ErrorKind::Unsupported); 4]
    );
}
