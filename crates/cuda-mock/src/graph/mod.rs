//! Graphs: their nodes and edges.

pub(crate) mod executable;
pub(crate) mod inspect;
pub(crate) mod nodes;
mod plan;
pub(crate) mod update;

pub(crate) use executable::Executable;
pub(crate) use plan::Plan;

use crate::call::Call;
use crate::ffi::{In, Out, exports};
use crate::handle::{Handle, Object};
use crate::status::{Result, Status, ensure, valid};
use crate::work::Work;
use gangway_sim::raw::Label;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct Graph {
    /// In the order in which they were added.
    nodes: Vec<Node>,
    /// The `CUgraphEdgeData` of each edge that has any, by the indices of its ends.
    edge_data: BTreeMap<[usize; 2], u64>,
    pub(crate) label: Label,
}

impl Object for Graph {
    const NOUN: &str = "graph";
    const MISSING: Status = Status::INVALID_VALUE;
}

#[derive(Clone)]
struct Node {
    handle: Handle<NodePlace>,
    work: Work,
    /// The indices of the nodes that it follows.
    after: Vec<usize>,
    /// Only an executable's node can be disabled.
    is_enabled: bool,
    /// A child node's own copy of its graph, which the program can change.
    child: Option<Handle<Graph>>,
    /// A kernel's list of arguments, once the program has asked for it.
    lent: Option<Arc<[usize]>>,
    label: Label,
}

/// What a node's handle names.
#[derive(Clone, Copy)]
pub(crate) struct NodePlace {
    graph: Handle<Graph>,
    index: usize,
}

impl Object for NodePlace {
    const NOUN: &str = "node";
    const MISSING: Status = Status::INVALID_VALUE;
}

/// A caller's list of nodes.
type Nodes = In<Handle<NodePlace>>;

impl Graph {
    /// The nodes that no other follows.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = usize> {
        let mut is_leaf = vec![true; self.nodes.len()];
        self.nodes
            .iter()
            .flat_map(|node| &node.after)
            .for_each(|&earlier| is_leaf[earlier] = false);
        (0..self.nodes.len()).filter(move |&index| is_leaf[index])
    }

    fn has_memory_nodes(&self) -> bool {
        self.nodes.iter().any(|node| node.work.is_memory_node())
    }
}

impl Call {
    pub(crate) fn create_graph(&mut self) -> Handle<Graph> {
        let label = self.label();
        self.graphs.insert(Graph { nodes: Vec::new(), edge_data: BTreeMap::new(), label })
    }

    pub(crate) fn destroy_graph(&mut self, graph: Handle<Graph>) -> Result {
        for node in self.graphs.remove(graph)?.nodes {
            self.nodes.remove(node.handle)?;
            node.child.map_or(Ok(()), |child| self.destroy_graph(child))?;
        }
        self.collect_graph_memory()
    }

    /// Gives the new node's index.
    pub(crate) fn add_node(
        &mut self,
        graph: Handle<Graph>,
        after: Vec<usize>,
        work: Work,
    ) -> Result<usize> {
        let (index, label) = (self.graphs.get(graph)?.nodes.len(), self.label());
        let handle = self.nodes.insert(NodePlace { graph, index });
        self.graphs.get_mut(graph)?.nodes.push(Node {
            handle,
            work,
            after,
            is_enabled: true,
            child: None,
            lent: None,
            label,
        });
        Ok(index)
    }

    fn clone_graph(&mut self, original: Handle<Graph>) -> Result<Handle<Graph>> {
        let original = self.graphs.get(original)?;
        ensure(!original.has_memory_nodes(), Status::NOT_SUPPORTED)?;
        let (nodes, edge_data) = (original.nodes.clone(), original.edge_data.clone());
        let graph = self.create_graph();
        self.graphs.get_mut(graph)?.edge_data = edge_data;
        for node in nodes {
            let index = self.add_node(graph, node.after, node.work)?;
            let child = node.child.map(|child| self.clone_graph(child)).transpose()?;
            self.graphs.get_mut(graph)?.nodes[index].child = child;
        }
        Ok(graph)
    }

    fn node(&mut self, handle: Handle<NodePlace>) -> Result<&mut Node> {
        let NodePlace { graph, index } = *self.nodes.get(handle)?;
        Ok(&mut self.graphs.get_mut(graph)?.nodes[index])
    }

    /// The indices of a list of nodes, which must all be in `graph`.
    ///
    /// # Safety
    ///
    /// The caller gave this count for the list.
    unsafe fn indices(
        &self,
        graph: Handle<Graph>,
        list: Nodes,
        count: usize,
    ) -> Result<Vec<usize>> {
        let index =
            |node| self.nodes.get(node).and_then(|it| valid(it.graph == graph).map(|()| it.index));
        // SAFETY: the contracts are the same.
        unsafe { list.list(count) }?.into_iter().map(index).collect()
    }

    /// # Safety
    ///
    /// The caller gave this count for each list. That of the `data` can be null.
    unsafe fn add_edges(
        &mut self,
        graph: Handle<Graph>,
        ends: [Nodes; 2],
        data: In<u64>,
        count: usize,
    ) -> Result {
        // SAFETY: the contracts are the same.
        let [from, to] = ends.map(|list| unsafe { self.indices(graph, list, count) });
        let Graph { nodes, edge_data, .. } = self.graphs.get_mut(graph)?;
        from?.into_iter().zip(to?).enumerate().try_for_each(|(index, (from, to))| {
            valid(from != to && !nodes[to].after.contains(&from))?;
            nodes[to].after.push(from);
            // SAFETY: the index is below the count.
            let data = unsafe { data.at(index) }.ok().filter(|&data| data != 0);
            edge_data.extend(data.map(|data| ([from, to], data)));
            Ok(())
        })
    }
}

exports!(
    fn cuGraphCreate(call: &mut Call, made: Out<Handle<Graph>>, flags: u32) -> Result {
        made.check().and(valid(flags == 0))?;
        made.set(call.create_graph())
    }

    fn cuGraphDestroy(call: &mut Call, graph: Handle<Graph>) -> Result {
        call.destroy_graph(graph)
    }

    fn cuGraphClone(call: &mut Call, made: Out<Handle<Graph>>, original: Handle<Graph>) -> Result {
        made.check()?;
        made.set(call.clone_graph(original)?)
    }

    fn cuGraphGetNodes(
        call: &mut Call,
        graph: Handle<Graph>,
        out: Out<Handle<NodePlace>>,
        count: Out<usize>,
    ) -> Result {
        let mut nodes =
            Vec::from_iter(call.graphs.get(graph)?.nodes.iter().map(|node| node.handle));
        let mut len = nodes.len();
        if !out.is_null() {
            nodes.resize(count.get()?, Handle::NULL);
            len = len.min(nodes.len());
            // SAFETY: the caller gives the room.
            unsafe { out.set_all(&nodes) }?;
        }
        count.set(len)
    }

    fn cuGraphNodeGetType(call: &mut Call, node: Handle<NodePlace>, out: Out<u32>) -> Result {
        out.set(call.node(node)?.work.node_type())
    }

    fn cuGraphAddDependencies(
        call: &mut Call,
        graph: Handle<Graph>,
        from: Nodes,
        to: Nodes,
        count: usize,
    ) -> Result {
        // SAFETY: the caller gives the count.
        unsafe { call.add_edges(graph, [from, to], In::NULL, count) }
    }

    /// A programmatic edge only lets a kernel start early, so it is run as an ordinary one.
    fn cuGraphAddDependencies_v2(
        call: &mut Call,
        graph: Handle<Graph>,
        from: Nodes,
        to: Nodes,
        data: In<u64>,
        count: usize,
    ) -> Result {
        // SAFETY: the caller gives the count.
        unsafe { call.add_edges(graph, [from, to], data, count) }
    }
);
