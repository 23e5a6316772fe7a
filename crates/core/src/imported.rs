//! The nodes of another library's graph, as a backend reads and edits them.

use crate::NodeIndex;

/// One node of a graph that was [read](crate::GraphCapture::read_graph).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportedNode {
    /// What a report calls it, such as ``kernel `gemm` `` or `copy`.
    pub name: String,
    /// All else that is the same when the same work is captured on other memory, as text that a
    /// report can show: a kernel's identity and grid, say, or a copy's length.
    pub settings: String,
    /// The nodes that it directly follows, in any order.
    pub after: Vec<NodeIndex>,
    /// Its parameters. Each address that it takes is among them, at any offset, as a 64-bit word in
    /// the host's byte order.
    pub params: Vec<u8>,
}

impl ImportedNode {
    /// A node that follows no other.
    pub fn new(name: impl Into<String>, settings: impl Into<String>, params: Vec<u8>) -> Self {
        Self { name: name.into(), settings: settings.into(), after: Vec::new(), params }
    }
}

/// New parameters for one node of [imported work](crate::Work::Imported).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeEdit<'a> {
    /// Its position among the nodes that were [read](crate::GraphCapture::read_graph).
    pub node: NodeIndex,
    /// Its [parameters](ImportedNode::params), in which only addresses have changed. Each still
    /// points into the same sort of memory.
    pub params: &'a [u8],
}

impl<'a> NodeEdit<'a> {
    /// Gathers the parts of an edit.
    pub const fn new(node: NodeIndex, params: &'a [u8]) -> Self {
        Self { node, params }
    }
}
