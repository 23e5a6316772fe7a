//! Faults in native graphs.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Backend, Capability, Command, Error, ErrorKind, EventHandle, EventWait, ForeignHandle,
    GraphCapture, GraphHandle, Node, NodeIndex, Origin, Recording, Result, StreamHandle, Work,
};
use parking_lot::Mutex;
use std::collections::HashMap;

pub(crate) fn all() -> Vec<Broken> {
    let (edges, sim) = ("graph_capture::edges_order_nodes", Base::Discrete);
    let borrowed = "graph_capture::nodes_are_borrowed";
    vec![
        Broken::new("edges_are_dropped", "graph_capture::kernel_nodes", Base::Late, || {
            EditNodes(|node| node.after = &[])
        }),
        Broken::new("only_the_first_edge_is_kept", edges, Base::Late, || {
            EditNodes(|node| node.after = node.after.get(..1).unwrap_or_default())
        }),
        Broken::new("only_the_last_edge_is_kept", edges, Base::Late, || {
            EditNodes(|node| node.after = &node.after[node.after.len().saturating_sub(1)..])
        }),
        Broken::new("copy_nodes_ignore_offsets", "graph_capture::copy_nodes", sim, || {
            EditNodes(|node| {
                if let Work::Command(Command::Copy { from, .. }) = &mut node.work {
                    from.offset = 0;
                }
            })
        }),
        Broken::new("fill_nodes_take_elements_for_bytes", "graph_capture::fill_nodes", sim, || {
            EditNodes(|node| {
                if let Work::Command(Command::Fill { to, pattern }) = &mut node.work {
                    let width = pattern.as_bytes().len();
                    to.len = (to.len / width).next_multiple_of(width);
                }
            })
        }),
        Broken::new("instantiate_warms_up", "graph_capture::instantiate_runs_nothing", sim, || {
            WarmUp
        }),
        Broken::new("patch_does_nothing", "graph_capture::patch_kernel", sim, || {
            Patch(|_, _| None)
        }),
        Broken::new("patch_skips_copy_nodes", "graph_capture::patch_copy", sim, || {
            Patch(|node, work| {
                (!matches!(work, Work::Command(Command::Copy { .. }))).then_some(node)
            })
        }),
        Broken::new("patch_skips_fill_nodes", "graph_capture::patch_fill", sim, || {
            Patch(|node, work| {
                (!matches!(work, Work::Command(Command::Fill { .. }))).then_some(node)
            })
        }),
        Broken::new("patch_skips_foreign_nodes", "graph_capture::patch_foreign", sim, || {
            Patch(|node, work| (!matches!(work, Work::Foreign(_))).then_some(node))
        }),
        Broken::new("patch_takes_the_wrong_node", "graph_capture::patch_copy", sim, || {
            Patch(|node, _| Some(NodeIndex(node.0.saturating_sub(1))))
        }),
        Broken::new(
            "patch_alters_a_queued_launch",
            "graph_capture::patch_spares_queued_launches",
            sim,
            LateLaunch::default,
        ),
        Broken::new(
            "patch_reaches_one_of_two_copies",
            "graph_capture::patch_lasts",
            sim,
            TwoCopies::default,
        ),
        Broken::new("instantiate_keeps_a_pointer", borrowed, sim, || {
            KeptPointer::new(Call::Instantiate)
        }),
        Broken::new("patch_keeps_a_pointer", borrowed, sim, || KeptPointer::new(Call::Patch)),
        Broken::new(
            "graph_dies_with_its_stream",
            "graph_capture::graph_outlives_its_streams",
            sim,
            StreamsPool::default,
        ),
        Broken::new(
            "foreign_capture_also_runs_the_work",
            "graph_capture::foreign_work_is_kept_not_run",
            sim,
            || EagerCapture,
        ),
    ]
}

pub(crate) fn of(backend: &Backend) -> &dyn GraphCapture {
    backend.graphs().expect("the base has native graphs")
}

pub(crate) struct EditNodes(pub(crate) fn(&mut Node<'_>));

unsafe impl Layer for EditNodes {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        let mut nodes = recording.nodes.to_vec();
        nodes.iter_mut().for_each(self.0);
        of(inner).instantiate(&Recording::new(&nodes))
    }
}

/// Chooses the node that a patch goes to, if any.
pub(crate) struct Patch(pub(crate) fn(NodeIndex, &Work<'_>) -> Option<NodeIndex>);

unsafe impl Layer for Patch {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        self.0(node, work).map_or(Ok(()), |node| of(inner).patch(graph, node, work))
    }
}

unsafe fn run_once(inner: &Backend, recording: &Recording<'_>) -> Result<GraphHandle> {
    let (device, graph) = (inner.device(), of(inner).instantiate(recording)?);
    let (stream, event) = (device.create_stream()?, device.create_event(EventWait::Fast)?);
    of(inner).launch_graph(graph, stream, Origin::caller())?;
    device.record_event(stream, event)?;
    device.synchronize_event(event).map(|()| graph)
}

struct WarmUp;

unsafe impl Layer for WarmUp {
    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        run_once(inner, recording)
    }
}

struct EagerCapture;

unsafe impl Layer for EagerCapture {
    unsafe fn end_foreign(&self, inner: &Backend, stream: StreamHandle) -> Result<ForeignHandle> {
        let foreign = of(inner).end_foreign(stream)?;
        let nodes = [Node::new(Work::Foreign(foreign), &[], Origin::caller())];
        run_once(inner, &Recording::new(&nodes)).map(|_| foreign)
    }
}

/// Queues only a graph's handle, and reads its nodes when the queue is flushed.
#[derive(Default)]
pub(crate) struct LateLaunch(Mutex<Vec<(GraphHandle, StreamHandle, Origin)>>);

unsafe impl Layer for LateLaunch {
    fn confirms(&self, capability: Capability) -> bool {
        capability != Capability::GraphEvents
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

    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        for (graph, stream, origin) in self.0.lock().extract_if(.., |launch| launch.1 == stream) {
            of(inner).launch_graph(graph, stream, origin)?;
        }
        inner.device().record_event(stream, event)
    }
}

/// Launches two copies of each graph in turn, and patches only the one that is next.
#[derive(Default)]
struct TwoCopies(Mutex<HashMap<GraphHandle, [GraphHandle; 2]>>);

unsafe impl Layer for TwoCopies {
    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        let copies = [of(inner).instantiate(recording)?, of(inner).instantiate(recording)?];
        self.0.lock().insert(copies[0], copies);
        Ok(copies[0])
    }

    unsafe fn launch_graph(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        let next = self.0.lock()[&graph][0];
        self.0.lock().entry(graph).and_modify(|copies| copies.reverse());
        of(inner).launch_graph(next, stream, origin)
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        of(inner).patch(self.0.lock()[&graph][0], node, work)
    }
}

/// Takes a graph's command buffer from the pool of the first stream that launches it.
#[derive(Default)]
struct StreamsPool(Mutex<HashMap<GraphHandle, Option<StreamHandle>>>);

unsafe impl Layer for StreamsPool {
    unsafe fn launch_graph(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        let freed = || Error::new(ErrorKind::Driver, "the command buffer was freed with its pool");
        self.0.lock().entry(graph).or_insert(Some(stream)).ok_or_else(freed)?;
        of(inner).launch_graph(graph, stream, origin)
    }

    unsafe fn destroy_stream(&self, inner: &Backend, stream: StreamHandle) -> Result<()> {
        self.0.lock().values_mut().for_each(|owner| _ = owner.take_if(|it| *it == stream));
        inner.device().destroy_stream(stream)
    }
}

/// Keeps the first node's work from one call with its arguments still borrowed, and reads them at
/// the next launch. The case's list is alive until then.
struct KeptPointer {
    call: Call,
    work: Mutex<Option<Work<'static>>>,
}

impl KeptPointer {
    fn new(call: Call) -> Self {
        Self { call, work: Mutex::default() }
    }

    unsafe fn keep(&self, call: Call, work: Work<'_>) {
        if call == self.call {
            *self.work.lock() = Some(std::mem::transmute::<Work<'_>, Work<'static>>(work));
        }
    }
}

unsafe impl Layer for KeptPointer {
    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        self.keep(Call::Instantiate, recording.nodes[0].work);
        of(inner).instantiate(recording)
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        self.keep(Call::Patch, *work);
        of(inner).patch(graph, node, work)
    }

    unsafe fn launch_graph(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        if let Some(work) = self.work.lock().take() {
            of(inner).patch(graph, NodeIndex(0), &work)?;
        }
        of(inner).launch_graph(graph, stream, origin)
    }
}
