//! Faults in the events that graphs record.

use crate::Broken;
use crate::bases::Base;
use crate::graphs::{EditNodes, Patch, of};
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Backend, Capability, EventHandle, EventWait, GraphHandle, NodeIndex, Origin, Recording, Result,
    StreamHandle, Work,
};
use parking_lot::Mutex;
use std::collections::HashSet;

pub(crate) fn all() -> Vec<Broken> {
    let (follows, late) = ("graph_capture::event_node_follows_its_nodes", Base::Late);
    vec![
        Broken::new("event_nodes_fire_at_the_start", follows, late, || {
            EditNodes(|node| {
                if is_event(&node.work) {
                    node.after = &[];
                }
            })
        }),
        Broken::new("event_nodes_keep_only_their_last_edge", follows, late, || {
            EditNodes(|node| {
                if is_event(&node.work) {
                    node.after = &node.after[node.after.len().saturating_sub(1)..];
                }
            })
        }),
        Broken::new(
            "only_four_event_nodes_are_recorded",
            "graph_capture::eight_event_nodes",
            late,
            || FourEvents,
        ),
        Broken::new(
            "event_nodes_overtake_the_stream",
            "graph_capture::event_node_follows_the_stream",
            late,
            || SideLaunch,
        ),
        Broken::new(
            "waits_ignore_event_nodes",
            "graph_capture::event_node_orders_streams",
            late,
            OwnRecordings::default,
        ),
        Broken::new(
            "event_nodes_fire_at_the_end",
            "graph_capture::event_node_spares_other_nodes",
            Base::Discrete,
            || OneChain,
        ),
        Broken::new("patch_skips_event_nodes", "graph_capture::patch_event", late, || {
            Patch(|node, work| (!is_event(work)).then_some(node))
        }),
        Broken::new(
            "patch_alters_the_event_of_a_queued_launch",
            "graph_capture::patch_event_spares_queued_launches",
            late,
            LazyLaunch::default,
        ),
    ]
}

fn is_event(work: &Work<'_>) -> bool {
    matches!(work, Work::RecordEvent(_))
}

/// Has room for four events in a graph, and drops the others.
struct FourEvents;

unsafe impl Layer for FourEvents {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        let events = recording.nodes.iter().filter(|node| is_event(&node.work)).count();
        let kept = recording.nodes.len() - events.saturating_sub(4);
        of(inner).instantiate(&Recording::new(&recording.nodes[..kept]))
    }
}

/// Launches on a stream of its own, which the given one waits for and which waits for nothing.
struct SideLaunch;

unsafe impl Layer for SideLaunch {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn launch_graph(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        let device = inner.device();
        let (side, end) = (device.create_stream()?, device.create_event(EventWait::Fast)?);
        of(inner).launch_graph(graph, side, origin)?;
        device.record_event(side, end)?;
        device.wait_event(stream, end)
    }
}

/// Takes an event that `record_event` has not seen for one that was never recorded.
#[derive(Default)]
struct OwnRecordings(Mutex<HashSet<EventHandle>>);

unsafe impl Layer for OwnRecordings {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        self.0.lock().insert(event);
        inner.device().record_event(stream, event)
    }

    unsafe fn wait_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        if self.0.lock().contains(&event) {
            inner.device().wait_event(stream, event)
        } else {
            Ok(())
        }
    }
}

/// Runs a graph's nodes in the order recorded.
struct OneChain;

unsafe impl Layer for OneChain {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        let indices: Vec<_> = (0..recording.nodes.len() as u32).map(NodeIndex).collect();
        let mut nodes = recording.nodes.to_vec();
        nodes
            .iter_mut()
            .skip(1)
            .zip(indices.chunks(1))
            .for_each(|(node, after)| node.after = after);
        of(inner).instantiate(&Recording::new(&nodes))
    }
}

/// Queues only a graph's handle, and reads its nodes when an event is next used.
#[derive(Default)]
struct LazyLaunch(Mutex<Vec<(GraphHandle, StreamHandle, Origin)>>);

unsafe impl Layer for LazyLaunch {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn around<T>(
        &self,
        inner: &Backend,
        call: Call,
        proceed: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Call::RecordEvent | Call::WaitEvent | Call::QueryEvent | Call::SynchronizeEvent =
            call
        {
            for (graph, stream, origin) in self.0.lock().drain(..) {
                unsafe { of(inner).launch_graph(graph, stream, origin) }?;
            }
        }
        proceed()
    }

    unsafe fn launch_graph(
        &self,
        _: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        self.0.lock().push((graph, stream, origin));
        Ok(())
    }
}
