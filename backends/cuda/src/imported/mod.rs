//! Reading the nodes and edges of another library's graph.

mod kernel;
mod memory;

use crate::device::Cuda;
use crate::library::Api;
use crate::sys::{CUgraph, CUgraphNode, EdgeData, optional};
use gangway_core::{Error, ImportedNode, NodeIndex, Result, sort};
use gangway_gpu::{Driver, DriverNode, GraphImport, NodeEditor, Object};
use std::collections::HashMap;
use std::ptr::null_mut;

/// A node that has parameters, and the way to set them.
type Editable = (ImportedNode, Box<dyn NodeEditor>);

/// Before CUDA 12.4 nothing tells how many parameters a kernel has, or how long they are.
pub(crate) fn is_supported(api: &Api) -> bool {
    api.optional.cuFuncGetParamInfo.is_some() && api.optional.cuGraphGetEdges_v2.is_some()
}

impl GraphImport for Cuda {
    unsafe fn nodes(&self, graph: Object) -> Result<Vec<DriverNode>> {
        // SAFETY: the caller vouches for the graph, and so for its nodes.
        unsafe {
            let handles = handles(self, graph.cast())?;
            let nodes = handles.iter().map(|&node| read(self, node));
            let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
            let positions: HashMap<_, _> = handles.into_iter().zip(0_u32..).collect();
            let position = |node| positions.get(&node).copied();
            let edges = edges(self, graph.cast())?.into_iter();
            let edges =
                edges.filter_map(|(from, to, data)| Some((position(from)?, position(to)?, data)));
            let mut edges: Vec<_> = edges.collect();
            sort::by(&mut edges, Ord::cmp);
            for (from, to, data) in edges {
                let ImportedNode { after, settings, .. } = &mut nodes[to as usize].described;
                if data != EdgeData::default() {
                    *settings += &format!(", edge {} has the data {:?}", after.len(), &data.0[..3]);
                }
                after.push(NodeIndex(from));
            }
            Ok(nodes)
        }
    }

    unsafe fn clone_graph(&self, graph: Object) -> Result<Object> {
        let mut clone = null_mut();
        // SAFETY: the caller vouches for the graph, and the call writes one.
        unsafe { optional!(self, self.api, cuGraphClone(&raw mut clone, graph.cast())) }?;
        Ok(clone.cast())
    }
}

/// # Safety
///
/// The graph is alive.
unsafe fn handles(cuda: &Cuda, graph: CUgraph) -> Result<Vec<CUgraphNode>> {
    let mut count = 0;
    // SAFETY: the first call writes the count, and the second fills a list that has so much room.
    unsafe {
        optional!(cuda, cuda.api, cuGraphGetNodes(graph, null_mut(), &raw mut count))?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            optional!(cuda, cuda.api, cuGraphGetNodes(graph, nodes.as_mut_ptr(), &raw mut count))?;
        }
        Ok(nodes)
    }
}

/// # Safety
///
/// The graph is alive.
unsafe fn edges(cuda: &Cuda, graph: CUgraph) -> Result<Vec<(CUgraphNode, CUgraphNode, EdgeData)>> {
    let mut count = 0;
    // SAFETY: the first call writes the count, and the second fills lists that have so much room.
    let get = |from, to, data, count: &mut usize| unsafe {
        optional!(cuda, cuda.api, cuGraphGetEdges_v2(graph, from, to, data, count))
    };
    get(null_mut(), null_mut(), null_mut(), &mut count)?;
    let (mut from, mut to) = (vec![null_mut(); count], vec![null_mut(); count]);
    let mut data = vec![EdgeData::default(); count];
    if count > 0 {
        get(from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count)?;
    }
    Ok(from.into_iter().zip(to).zip(data).map(|((from, to), data)| (from, to, data)).collect())
}

/// # Safety
///
/// The node is alive.
unsafe fn read(cuda: &Cuda, node: CUgraphNode) -> Result<DriverNode> {
    let plain = |described| DriverNode {
        handle: node.cast(),
        described,
        child: None,
        is_tied_to_memory: false,
        editor: None,
    };
    let editable = |(described, editor)| DriverNode { editor: Some(editor), ..plain(described) };
    let named = |name| Ok(plain(ImportedNode::new(name, "", Vec::new())));
    let refused = |name: &str| Err(Error::unsupported(format_args!("importing a graph's {name}")));
    let (mut kind, mut child) = (0, null_mut());
    // SAFETY: the caller vouches for the node, and each arm reads the type of node that it has.
    unsafe {
        optional!(cuda, cuda.api, cuGraphNodeGetType(node, &raw mut kind))?;
        match kind {
            0 => kernel::read(cuda, node).map(editable),
            1 => memory::read_copy(cuda, node)
                .map(|it| DriverNode { is_tied_to_memory: true, ..editable(it) }),
            2 => memory::read_fill(cuda, node).map(editable),
            3 => named("host function"),
            4 => {
                optional!(cuda, cuda.api, cuGraphChildGraphNodeGetGraph(node, &raw mut child))?;
                let settings = format!("{} nodes", handles(cuda, child)?.len());
                let described = ImportedNode::new("child graph", settings, Vec::new());
                Ok(DriverNode { child: Some(child.cast()), ..plain(described) })
            }
            5 => named("empty node"),
            6 => named("event wait"),
            7 => named("event record"),
            8 => named("semaphore signal"),
            9 => named("semaphore wait"),
            // CUDA cannot copy a graph with one of these three.
            10 => refused("memory allocation node"),
            11 => refused("memory free node"),
            13 => refused("conditional node"),
            // Any other can take addresses, which would go unseen.
            12 => refused("batch of memory operations"),
            _ => refused(&format!("node of type {kind}")),
        }
    }
}
