//! Adding each sort of node to a graph.

use super::{Graph, NodePlace, Nodes, Plan};
use crate::call::Call;
use crate::context::Context;
use crate::event::Event;
use crate::ffi::{In, Out, exports};
use crate::function::Function;
use crate::handle::Handle;
use crate::launch::{Arguments, AttributeValue, Kernel, apply, shape};
use crate::memory::{Copy3d, Fill};
use crate::status::{Result, Status, ensure, valid};
use crate::work::Work;
use std::collections::BTreeSet;
use std::sync::Arc;

/// `CUDA_KERNEL_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct KernelNode {
    function: Handle<Function>,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    arguments: Arguments,
}

impl KernelNode {
    pub(super) fn of(kernel: &Kernel, arguments: Arguments) -> Self {
        let config = kernel.launch.config;
        let (grid, block, shared) = (config.grid, config.block, config.shared.get() as u32);
        Self { function: kernel.function, grid, block, shared, arguments }
    }
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`, which names a `CUkernel` if it has no function.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct KernelNodeV2 {
    node: KernelNode,
    kernel: Handle<Function>,
    context: Handle<Context>,
}

impl KernelNodeV2 {
    pub(super) fn of(
        mut node: KernelNode,
        is_library_kernel: bool,
        context: Handle<Context>,
    ) -> Self {
        let mut kernel = Handle::NULL;
        if is_library_kernel {
            std::mem::swap(&mut kernel, &mut node.function);
        }
        Self { node, kernel, context }
    }
}

impl From<KernelNode> for KernelNodeV2 {
    fn from(node: KernelNode) -> Self {
        Self::of(node, false, Handle::NULL)
    }
}

type Made = Out<Handle<NodePlace>>;

impl Call {
    /// A node keeps the attributes of the work that it `replaces`.
    pub(super) fn kernel_work(
        &self,
        node: In<impl Copy + Into<KernelNodeV2>>,
        replaces: Option<&Work>,
    ) -> Result<Work> {
        let KernelNodeV2 { node, kernel, .. } = node.get()?.into();
        let KernelNode { function, grid, block, shared, arguments } = node;
        let is_library_kernel = function == Handle::NULL;
        let mut config = shape(grid, block, shared);
        config.is_cooperative =
            matches!(replaces, Some(Work::Kernel(old)) if old.launch.config.is_cooperative);
        let mut kernel =
            self.kernel(if is_library_kernel { kernel } else { function }, config, arguments)?;
        kernel.is_library_kernel = is_library_kernel;
        Ok(Work::Kernel(kernel))
    }

    pub(super) fn copy_work(&self, copy: In<Copy3d>, context: Handle<Context>) -> Result<Work> {
        self.living(context)?;
        let transfer = copy.get()?.transfer()?;
        let rows = self.rows(transfer)?;
        valid(!rows.is_empty()).map(|()| Work::Copy(transfer, rows.into()))
    }

    pub(super) fn fill_work(&self, fill: In<Fill>, context: Handle<Context>) -> Result<Work> {
        let fill = self.living(context).and(fill.get())?;
        self.check_fill(fill).map(|()| Work::Fill(fill))
    }

    pub(super) fn child_plan(&self, child: Handle<Graph>) -> Result<Plan> {
        ensure(!self.graphs.get(child)?.has_memory_nodes(), Status::NOT_SUPPORTED)?;
        self.plan(child)
    }

    /// `after` is a caller's list, with the count that was given for it.
    fn add(
        &mut self,
        made: Made,
        graph: Handle<Graph>,
        after: (Nodes, usize),
        work: Work,
    ) -> Result {
        // SAFETY: every function below passes its own two parameters.
        let after = made.check().and(unsafe { self.indices(graph, after.0, after.1) })?;
        valid(BTreeSet::from_iter(&after).len() == after.len())?;
        let index = self.add_node(graph, after, work)?;
        made.set(self.graphs.get(graph)?.nodes[index].handle)
    }

    fn set_kernel(
        &mut self,
        node: Handle<NodePlace>,
        parameters: In<impl Copy + Into<KernelNodeV2>>,
    ) -> Result {
        let old = self.node(node)?.work.clone();
        self.set(node, self.kernel_work(parameters, Some(&old))?)
    }

    fn set(&mut self, node: Handle<NodePlace>, work: Work) -> Result {
        let node = self.node(node)?;
        valid(node.work.node_type() == work.node_type())?;
        (node.work, node.lent) = (work, None);
        Ok(())
    }
}

exports!(
    fn cuGraphAddEmptyNode(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
    ) -> Result {
        call.add(made, graph, (after, count), Work::Empty)
    }

    fn cuGraphAddKernelNode(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        parameters: In<KernelNode>,
    ) -> Result {
        call.add(made, graph, (after, count), call.kernel_work(parameters, None)?)
    }

    fn cuGraphAddKernelNode_v2(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        parameters: In<KernelNodeV2>,
    ) -> Result {
        call.add(made, graph, (after, count), call.kernel_work(parameters, None)?)
    }

    fn cuGraphAddMemcpyNode(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        copy: In<Copy3d>,
        context: Handle<Context>,
    ) -> Result {
        call.add(made, graph, (after, count), call.copy_work(copy, context)?)
    }

    fn cuGraphAddMemsetNode(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        fill: In<Fill>,
        context: Handle<Context>,
    ) -> Result {
        call.add(made, graph, (after, count), call.fill_work(fill, context)?)
    }

    fn cuGraphAddChildGraphNode(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        child: Handle<Graph>,
    ) -> Result {
        call.add(made, graph, (after, count), Work::Child(Arc::new(call.child_plan(child)?)))?;
        let own = call.clone_graph(child)?;
        call.node(made.get()?).map(|node| node.child = Some(own))
    }

    fn cuGraphAddEventRecordNode(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        event: Handle<Event>,
    ) -> Result {
        call.events.get(event)?;
        call.add(made, graph, (after, count), Work::Record(event))
    }

    fn cuGraphAddEventWaitNode(
        call: &mut Call,
        made: Made,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        event: Handle<Event>,
    ) -> Result {
        call.events.get(event)?;
        call.add(made, graph, (after, count), Work::Wait(event))
    }

    fn cuGraphKernelNodeSetParams(
        call: &mut Call,
        node: Handle<NodePlace>,
        parameters: In<KernelNode>,
    ) -> Result {
        call.set_kernel(node, parameters)
    }

    fn cuGraphKernelNodeSetParams_v2(
        call: &mut Call,
        node: Handle<NodePlace>,
        parameters: In<KernelNodeV2>,
    ) -> Result {
        call.set_kernel(node, parameters)
    }

    fn cuGraphKernelNodeSetAttribute(
        call: &mut Call,
        node: Handle<NodePlace>,
        id: u32,
        value: In<AttributeValue>,
    ) -> Result {
        let Work::Kernel(mut kernel) = call.node(node)?.work.clone() else {
            return Err(Status::INVALID_VALUE.into());
        };
        apply(&mut Arc::make_mut(&mut kernel.launch).config, id, value.get()?)?;
        call.check_config(kernel.function, kernel.launch.config)?;
        call.set(node, Work::Kernel(kernel))
    }

    fn cuGraphMemcpyNodeSetParams(
        call: &mut Call,
        node: Handle<NodePlace>,
        copy: In<Copy3d>,
    ) -> Result {
        call.set(node, call.copy_work(copy, call.context()?)?)
    }

    fn cuGraphMemsetNodeSetParams(
        call: &mut Call,
        node: Handle<NodePlace>,
        fill: In<Fill>,
    ) -> Result {
        call.set(node, call.fill_work(fill, call.context()?)?)
    }
);
