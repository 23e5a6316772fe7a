//! Which backends keep the capabilities that must be confirmed, when built over one that has them.

use gangway_core::fault::{Fault, FaultInjector};
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Backend, Capability, DeviceInfo, ErrorKind, EventWait, Node, NodeIndex, Origin, Recording, Work,
};
use gangway_sim::{Options, Simulator};

const TO_CONFIRM: [Capability; 17] = [
    Capability::GraphEvents,
    Capability::Modules,
    Capability::StructArguments,
    Capability::IndirectBuffers,
    Capability::ClusterLaunch,
    Capability::CooperativeLaunch,
    Capability::ResizableLaunches,
    Capability::VirtualMemory,
    Capability::UntouchedRanges,
    Capability::BlockCopies,
    Capability::PitchedCopies,
    Capability::StreamPriorities,
    Capability::TimedEvents,
    Capability::OverlappingHostReads,
    Capability::PeerCopies,
    Capability::ShareableMemory,
    Capability::ImportedGraphs,
];

fn simulated() -> Backend {
    Simulator::new(Options::new()).unwrap().backend()
}

/// What `backend` lacks of the simulator's capabilities.
fn lost(backend: &Backend) -> Vec<Capability> {
    simulated().info().capabilities.iter().filter(|&had| !backend.info().supports(had)).collect()
}

/// A layer that is older than the capability, and claims all that it finds in the list.
struct Released;

// SAFETY: only its description is used.
unsafe impl Layer for Released {
    fn describe(&self, info: &mut DeviceInfo) {
        info.capabilities = Capability::ALL.iter().copied().collect();
    }
}

#[test]
fn a_layer_that_does_not_know_the_capability_hides_it() {
    let layered = simulated().layered(Released);
    assert_eq!(lost(&layered), TO_CONFIRM);
    assert_eq!(layered.device().info(), layered.info());
    assert_eq!(lost(&FaultInjector::wrap(layered).0), TO_CONFIRM);
}

#[cfg(feature = "mock")]
#[test]
fn a_wrapper_that_copies_a_description_has_to_confirm_the_capability() {
    use gangway_core::Capabilities;
    use gangway_core::mock::{MockAllocator, MockDevice, MockGraphCapture, MockHostPinned};
    use std::sync::Arc;

    let mut device = MockDevice::new();
    device.expect_info().return_const(simulated().info().clone());
    let (allocator, host) = (Arc::new(MockAllocator::new()), Arc::new(MockHostPinned::new()));
    let graphs = Arc::new(MockGraphCapture::new());
    // SAFETY: only its description is used.
    let wrapper = unsafe { Backend::from_parts(Arc::new(device), allocator, host, Some(graphs)) };
    assert_eq!(lost(&wrapper), TO_CONFIRM);
    assert_eq!(lost(&wrapper.clone().without(Capability::PeerCopies)), TO_CONFIRM);
    // SAFETY: as above.
    let (one, all) = unsafe {
        (
            wrapper.clone().confirm(Capabilities::NONE.with(TO_CONFIRM[0])),
            wrapper.confirm(TO_CONFIRM.into_iter().collect()),
        )
    };
    assert_eq!((&lost(&one)[..], lost(&all)), (&TO_CONFIRM[1..], vec![]));
}

#[test]
fn a_mask_hides_it_only_when_asked_and_then_refuses_event_nodes() {
    assert_eq!(lost(&simulated().without(Capability::Modules)), [Capability::Modules]);
    assert!(lost(&simulated().without(Capability::Fill)).contains(&Capability::GraphEvents));
    let full = simulated();
    let masked = full.clone().without(Capability::GraphEvents);
    assert_eq!(lost(&masked), [Capability::GraphEvents]);
    let work = Work::RecordEvent(full.device().create_event(EventWait::Fast).unwrap());
    let nodes = [Node::new(work, &[], Origin::caller())];
    // SAFETY: the event and the graph are alive.
    unsafe {
        let graph = full.graphs().unwrap().instantiate(&Recording::new(&nodes)).unwrap();
        let graphs = masked.graphs().unwrap();
        let built = graphs.instantiate(&Recording::new(&nodes)).map(drop);
        for refused in [built, graphs.patch(graph, NodeIndex(0), &work)] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }
}

#[test]
fn the_injector_passes_event_nodes_on_and_a_lost_device_still_releases_them() {
    let simulator = Simulator::new(Options::new()).unwrap();
    let (backend, faults) = FaultInjector::wrap(simulator.backend());
    assert_eq!(lost(&backend), []);
    let (device, graphs) = (backend.device(), backend.graphs().unwrap());
    let (stream, event) = (device.create_stream().unwrap(), device.create_event(EventWait::Fast));
    let event = event.unwrap();
    let nodes = [Node::new(Work::RecordEvent(event), &[], Origin::caller())];
    faults.fail_nth(Call::SynchronizeEvent, 0, Fault::DeviceLost);
    // SAFETY: the handles are alive, and the fault says that no work is left when they are released.
    unsafe {
        let graph = graphs.instantiate(&Recording::new(&nodes)).unwrap();
        graphs.launch_graph(graph, stream, Origin::caller()).unwrap();
        assert_eq!(device.synchronize_event(event).unwrap_err().kind(), ErrorKind::DeviceFault);
        device.destroy_event(event).unwrap();
        graphs.destroy_graph(graph).unwrap();
        device.destroy_stream(stream).unwrap();
    }
    assert!(faults.live().is_empty(), "{:?}", faults.live());
    simulator.finish().unwrap();
}

#[test]
fn released_calls_keep_their_numbers() {
    let last_of_each_trait =
        [Call::DisownStream, Call::DisownMemory, Call::KernelAddress, Call::RawExecutable];
    assert_eq!(last_of_each_trait.map(|call| call as usize), [13, 20, 27, 36]);
}
