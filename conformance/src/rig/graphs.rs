//! Building and running native graphs.

use super::{Resource, Rig};
use crate::case::{Outcome, Stop};
use gangway_core::{
    Command, Error, ErrorKind, ForeignHandle, GraphCapture, GraphHandle, Node, NodeIndex, Origin,
    Recording, Result, StreamHandle, Work,
};

/// A recording that a case builds node by node.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    nodes: Vec<(Node<'a>, Vec<NodeIndex>)>,
}

impl<'a> Plan<'a> {
    #[track_caller]
    pub(crate) fn add(&mut self, command: Command<'a>, after: &[NodeIndex]) -> NodeIndex {
        self.add_work(Work::Command(command), after)
    }

    #[track_caller]
    pub(crate) fn add_work(&mut self, work: Work<'a>, after: &[NodeIndex]) -> NodeIndex {
        self.nodes.push((Node::new(work, &[], Origin::caller()), after.to_vec()));
        NodeIndex(self.nodes.len() as u32 - 1)
    }

    #[track_caller]
    pub(crate) fn add_resizable(&mut self, launch: Command<'a>, after: &[NodeIndex]) -> NodeIndex {
        let node = self.add(launch, after);
        self.nodes[node.get()].0.is_resizable = true;
        node
    }
}

impl Rig {
    pub(crate) fn graphs(&self) -> Result<&dyn GraphCapture> {
        let message =
            "the backend claims `native_graphs` but was not made by `Backend::with_graphs`";
        self.backend.graphs().ok_or_else(|| Error::new(ErrorKind::WrongState, message))
    }

    pub(crate) fn instantiate(&self, plan: &Plan<'_>) -> Result<GraphHandle> {
        let mut nodes = Vec::new();
        for (node, after) in &plan.nodes {
            let mut node = *node;
            node.after = after;
            nodes.push(node);
        }
        // SAFETY: the case keeps the caller's contract.
        let graph = unsafe { self.graphs()?.instantiate(&Recording::new(&nodes)) }?;
        Ok(self.hold(graph, Resource::Graph))
    }

    #[track_caller]
    pub(crate) fn launch(&self, graph: GraphHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.graphs()?.launch_graph(graph, stream, Origin::caller()) }
    }

    /// Changes a node of `plan` and of its `graph`. Where the backend declines, as it may, the
    /// graph is instantiated afresh.
    pub(crate) fn patch<'a>(
        &self,
        graph: &mut GraphHandle,
        plan: &mut Plan<'a>,
        node: NodeIndex,
        work: Work<'a>,
    ) -> Result<()> {
        plan.nodes[node.get()].0.work = work;
        // SAFETY: the case keeps the caller's contract.
        match unsafe { self.graphs()?.patch(*graph, node, &work) } {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.instantiate(plan).map(|fresh| *graph = fresh)
            }
            patched => patched,
        }
    }

    pub(crate) fn capture_stream(&self) -> Result<StreamHandle> {
        let stream = self.backend.device().create_stream()?;
        Ok(self.hold(stream, Resource::CaptureStream))
    }

    /// Has the driver capture what `queue` submits to a [capture stream](Self::capture_stream).
    pub(crate) fn capture_foreign(
        &self,
        stream: StreamHandle,
        queue: impl FnOnce() -> Outcome,
    ) -> Result<ForeignHandle, Stop> {
        let graphs = self.graphs()?;
        // SAFETY: the stream serves only for captures, and this one ends below, whatever happens.
        unsafe { graphs.begin_foreign(stream) }?;
        let queued = Error::catch_panic("the captured code", || Ok(queue()));
        // SAFETY: this thread began the capture.
        let foreign = unsafe { graphs.end_foreign(stream) };
        let foreign = foreign.map(|foreign| self.hold(foreign, Resource::Foreign));
        queued??;
        Ok(foreign?)
    }
}
