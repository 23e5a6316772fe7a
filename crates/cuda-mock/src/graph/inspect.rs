//! Reading a graph back: its edges, and the parameters of its nodes.

use super::nodes::{KernelNode, KernelNodeV2};
use super::{Graph, NodePlace};
use crate::call::Call;
use crate::ffi::{Out, exports};
use crate::handle::Handle;
use crate::launch::{COOPERATIVE, Kernel};
use crate::memory::{Copy3d, Fill};
use crate::status::{Result, Status, ensure, unsupported, valid};
use crate::work::Work;

type Ends = [Out<Handle<NodePlace>>; 2];

impl Call {
    fn kernel_of(&mut self, node: Handle<NodePlace>) -> Result<Kernel> {
        match &self.node(node)?.work {
            Work::Kernel(kernel) => Ok(kernel.clone()),
            _ => Err(Status::INVALID_VALUE.into()),
        }
    }

    /// The arguments come back in the form that they were given in.
    fn kernel_node(&mut self, node: Handle<NodePlace>) -> Result<(KernelNode, Kernel)> {
        let kernel = self.kernel_of(node)?;
        let list = kernel.argument_list(self.functions.get(kernel.function)?);
        let lent = self.node(node)?.lent.get_or_insert(list);
        Ok((KernelNode::of(&kernel, kernel.arguments(lent)), kernel))
    }

    /// # Safety
    ///
    /// The caller has said that each list which is not null has room for `count` items.
    unsafe fn edges(
        &self,
        graph: Handle<Graph>,
        ends: Ends,
        data: Out<u64>,
        count: Out<usize>,
    ) -> Result {
        let Graph { nodes, edge_data, .. } = self.graphs.get(graph)?;
        let followers = nodes.iter().enumerate();
        let edges = followers.flat_map(|(to, node)| node.after.iter().map(move |&from| [from, to]));
        valid(ends[0].is_null() == ends[1].is_null())?;
        if ends[0].is_null() {
            return valid(data.is_null()).and_then(|()| count.set(edges.count()));
        }
        ensure(!data.is_null() || edge_data.is_empty(), Status::LOSSY_QUERY)?;
        let edges = Vec::from_iter(edges.take(count.get()?));
        for (index, edge) in edges.iter().enumerate() {
            // SAFETY: the index is below the count.
            unsafe {
                (0..2).try_for_each(|end| ends[end].item(index).set(nodes[edge[end]].handle))?;
                data.item(index).set_if_wanted(edge_data.get(edge).copied().unwrap_or(0));
            }
        }
        count.set(edges.len())
    }
}

exports!(
    fn cuGraphGetEdges_v2(
        call: &mut Call,
        graph: Handle<Graph>,
        from: Out<Handle<NodePlace>>,
        to: Out<Handle<NodePlace>>,
        data: Out<u64>,
        count: Out<usize>,
    ) -> Result {
        // SAFETY: the caller gives the room.
        unsafe { call.edges(graph, [from, to], data, count) }
    }

    fn cuGraphKernelNodeGetParams(
        call: &mut Call,
        node: Handle<NodePlace>,
        out: Out<KernelNode>,
    ) -> Result {
        out.set(call.kernel_node(node)?.0)
    }

    fn cuGraphKernelNodeGetParams_v2(
        call: &mut Call,
        node: Handle<NodePlace>,
        out: Out<KernelNodeV2>,
    ) -> Result {
        let (node, kernel) = call.kernel_node(node)?;
        let context = call.functions.get(kernel.function)?.context;
        out.set(KernelNodeV2::of(node, kernel.is_library_kernel, context))
    }

    fn cuGraphKernelNodeGetAttribute(
        call: &mut Call,
        node: Handle<NodePlace>,
        id: u32,
        out: Out<u32>,
    ) -> Result {
        let config = call.kernel_of(node)?.launch.config;
        match id {
            COOPERATIVE => out.set(config.is_cooperative.into()),
            _ => Err(unsupported(&format!("reading launch attribute {id}"))),
        }
    }

    fn cuGraphMemcpyNodeGetParams(
        call: &mut Call,
        node: Handle<NodePlace>,
        out: Out<Copy3d>,
    ) -> Result {
        match call.node(node)?.work {
            Work::Copy(transfer, _) => out.set(transfer.into()),
            _ => Err(Status::INVALID_VALUE.into()),
        }
    }

    fn cuGraphMemsetNodeGetParams(
        call: &mut Call,
        node: Handle<NodePlace>,
        out: Out<Fill>,
    ) -> Result {
        match call.node(node)?.work {
            Work::Fill(fill) => out.set(fill),
            _ => Err(Status::INVALID_VALUE.into()),
        }
    }

    fn cuGraphChildGraphNodeGetGraph(
        call: &mut Call,
        node: Handle<NodePlace>,
        out: Out<Handle<Graph>>,
    ) -> Result {
        out.set(call.node(node)?.child.ok_or(Status::INVALID_VALUE)?)
    }
);
