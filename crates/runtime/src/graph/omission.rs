//! Leaving the launches with empty grids out of a native graph, for a backend that takes none.

use super::schedule::{Frontier, Step};
use gangway_core::NodeIndex;

/// How a native graph that lacks some of its tape's nodes is numbered and ordered.
pub(super) struct Omission {
    /// For each of the tape's nodes, its index in the native graph.
    positions: Vec<Option<NodeIndex>>,
    /// For each of the tape's nodes, what to wait for in its place: the node itself if it is kept,
    /// and else the kept nodes that it comes after.
    stands_for: Vec<Frontier>,
    omitted: u32,
}

impl Omission {
    /// `None` if every node is kept.
    pub(super) fn new(steps: &[Step], is_kept: impl Fn(usize) -> bool) -> Option<Self> {
        (0..steps.len()).find(|&index| !is_kept(index))?;
        let mut this = Self { positions: Vec::new(), stands_for: Vec::new(), omitted: 0 };
        for (index, step) in steps.iter().enumerate() {
            let is_kept = is_kept(index);
            this.positions.push(is_kept.then(|| NodeIndex(index as u32 - this.omitted)));
            this.stands_for.push(if is_kept { step.own } else { this.kept_among(&step.after) });
            this.omitted += u32::from(!is_kept);
        }
        Some(this)
    }

    /// A node's index in the native graph, if it is there. Event nodes follow the tape's, and are.
    pub(super) fn position(&self, node: NodeIndex) -> Option<NodeIndex> {
        self.positions
            .get(node.get())
            .copied()
            .unwrap_or_else(|| Some(NodeIndex(node.0 - self.omitted)))
    }

    /// The edges of the native graph that order a node as `after` does.
    pub(super) fn edges(&self, after: &[NodeIndex]) -> Vec<NodeIndex> {
        let kept = self.kept_among(after).nodes().map(|(_, node)| NodeIndex(node as u32));
        let events = after.iter().copied().filter(|node| node.get() >= self.positions.len());
        kept.chain(events).filter_map(|node| self.position(node)).collect()
    }

    fn kept_among(&self, nodes: &[NodeIndex]) -> Frontier {
        let each = nodes.iter().filter_map(|node| self.stands_for.get(node.get()));
        each.fold(Frontier::default(), |all, &kept| all.join(kept))
    }
}
