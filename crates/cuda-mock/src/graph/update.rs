//! Changing an executable graph. Launches that are queued keep what it was.

use super::nodes::{KernelNode, KernelNodeV2};
use super::{Executable, Graph, Node, NodePlace, Plan};
use crate::call::Call;
use crate::context::Context;
use crate::event::Event;
use crate::ffi::{In, Out, exports};
use crate::handle::Handle;
use crate::memory::{Copy3d, Fill};
use crate::status::{Result, Status, valid};
use crate::work::Work;
use std::sync::Arc;

/// `CUgraphExecUpdateResult`.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Outcome {
    Updated = 0,
    TopologyChanged = 2,
    NodeTypeChanged = 3,
}

/// `CUgraphExecUpdateResultInfo`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Report {
    outcome: Outcome,
    node: Handle<NodePlace>,
    earlier_node: Handle<NodePlace>,
}

impl Report {
    fn new(outcome: Outcome, node: Handle<NodePlace>) -> Self {
        Self { outcome, node, earlier_node: Handle::NULL }
    }
}

/// The first way in which `new` has another shape than `old`.
fn difference(old: &Plan, new: &Plan) -> Option<Report> {
    let at = |outcome, node| Some(Report::new(outcome, node));
    if old.nodes.len() != new.nodes.len() {
        return at(Outcome::TopologyChanged, Handle::NULL);
    }
    old.nodes.iter().zip(&new.nodes).find_map(|(old, new)| match (&old.work, &new.work) {
        _ if old.after != new.after => at(Outcome::TopologyChanged, new.handle),
        (Work::Child(old), Work::Child(new)) => difference(old, new),
        (was, is) if was.node_type() != is.node_type() => at(Outcome::NodeTypeChanged, new.handle),
        _ => None,
    })
}

impl Call {
    /// An executable's copy of a node of the graph that it was made from.
    fn copy_of(
        &mut self,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
    ) -> Result<&mut Node> {
        let NodePlace { graph, index } = *self.nodes.get(node)?;
        let executable = self.executables.get_mut(executable)?;
        valid(executable.graph == graph)?;
        Ok(Arc::make_mut(&mut executable.plan).nodes.get_mut(index).ok_or(Status::INVALID_VALUE)?)
    }

    fn replace(
        &mut self,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        work: Work,
    ) -> Result {
        let label = self.label();
        let node = self.copy_of(executable, node)?;
        valid(node.work.node_type() == work.node_type())?;
        if let (Work::Child(old), Work::Child(new)) = (&node.work, &work)
            && difference(old, new).is_some()
        {
            return Err(Status::GRAPH_EXEC_UPDATE_FAILURE.into());
        }
        (node.work, node.label) = (work, label);
        Ok(())
    }

    fn replace_kernel(
        &mut self,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        new: In<impl Copy + Into<KernelNodeV2>>,
    ) -> Result {
        let old = self.copy_of(executable, node)?.work.clone();
        self.replace(executable, node, self.kernel_work(new, Some(&old))?)
    }

    fn update(
        &mut self,
        executable: Handle<Executable>,
        graph: Handle<Graph>,
        tell: impl Fn(Report),
    ) -> Result {
        let new = self.plan(graph)?;
        let old = &mut self.executables.get_mut(executable)?.plan;
        let difference = difference(old, &new);
        tell(difference.unwrap_or(Report::new(Outcome::Updated, Handle::NULL)));
        if difference.is_some() {
            return Err(Status::GRAPH_EXEC_UPDATE_FAILURE.into());
        }
        for (old, new) in Arc::make_mut(old).nodes.iter_mut().zip(new.nodes) {
            (old.work, old.label) = (new.work, new.label);
        }
        self.collect_graph_memory()
    }
}

exports!(
    fn cuGraphExecKernelNodeSetParams(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        parameters: In<KernelNode>,
    ) -> Result {
        call.replace_kernel(executable, node, parameters)
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        parameters: In<KernelNodeV2>,
    ) -> Result {
        call.replace_kernel(executable, node, parameters)
    }

    fn cuGraphExecMemcpyNodeSetParams(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        copy: In<Copy3d>,
        context: Handle<Context>,
    ) -> Result {
        call.replace(executable, node, call.copy_work(copy, context)?)
    }

    fn cuGraphExecMemsetNodeSetParams(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        fill: In<Fill>,
        context: Handle<Context>,
    ) -> Result {
        call.replace(executable, node, call.fill_work(fill, context)?)
    }

    fn cuGraphExecChildGraphNodeSetParams(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        child: Handle<Graph>,
    ) -> Result {
        call.replace(executable, node, Work::Child(Arc::new(call.child_plan(child)?)))
    }

    fn cuGraphExecEventRecordNodeSetEvent(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        event: Handle<Event>,
    ) -> Result {
        call.events.get(event)?;
        call.replace(executable, node, Work::Record(event))
    }

    fn cuGraphExecEventWaitNodeSetEvent(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        event: Handle<Event>,
    ) -> Result {
        call.events.get(event)?;
        call.replace(executable, node, Work::Wait(event))
    }

    fn cuGraphNodeSetEnabled(
        call: &mut Call,
        executable: Handle<Executable>,
        node: Handle<NodePlace>,
        is_enabled: u32,
    ) -> Result {
        let node = call.copy_of(executable, node)?;
        valid(matches!(node.work, Work::Kernel(_) | Work::Copy(..) | Work::Fill(_)))?;
        node.is_enabled = is_enabled != 0;
        Ok(())
    }

    fn cuGraphExecUpdate(
        call: &mut Call,
        executable: Handle<Executable>,
        graph: Handle<Graph>,
        node: Out<Handle<NodePlace>>,
        outcome: Out<Outcome>,
    ) -> Result {
        call.update(executable, graph, |report| {
            node.set_if_wanted(report.node);
            outcome.set_if_wanted(report.outcome);
        })
    }

    fn cuGraphExecUpdate_v2(
        call: &mut Call,
        executable: Handle<Executable>,
        graph: Handle<Graph>,
        out: Out<Report>,
    ) -> Result {
        call.update(executable, graph, |report| out.set_if_wanted(report))
    }
);
