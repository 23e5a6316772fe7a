//! Choosing where a replay tells the host that it is done with pinned memory.
//!
//! A milestone is an event that follows a node. Each costs a few microseconds at every replay, so
//! there is one only where it spares the host a wait for other work.

use super::schedule::{Frontier, Step};
use crate::work::{Op, Tape};
use gangway_core::{NodeIndex, sort};

/// The most event nodes that a backend takes in one graph.
const MAX_MILESTONES: usize = 8;

/// A copy of up to this many bytes takes about as long as a milestone costs.
const QUICK_COPY: usize = 64 << 10;

/// The nodes that milestones follow, in order.
pub(super) fn choose(tape: &Tape) -> Vec<u32> {
    let on_host = tape.bindings.all_bound().filter(|bound| bound.storage.is_host());
    let mut last_uses: Vec<_> = on_host.map(|bound| tape.last_use(bound)).collect();
    last_uses.sort_unstable();
    last_uses.dedup();
    let is_quick = |node: u32| match &tape.nodes[node as usize].op {
        Op::Copy(pair) => tape.bindings[pair.to].len <= QUICK_COPY,
        _ => false,
    };
    // Each candidate, with how many nodes the host would wait for if it were left out.
    let mut gains = Vec::new();
    for (index, &node) in last_uses.iter().enumerate() {
        let next = last_uses.get(index + 1).copied();
        let gain = next.unwrap_or(tape.nodes.len() as u32 - 1) - node;
        if gain > u32::from(next.is_some_and(is_quick)) {
            gains.push((gain, node));
        }
    }
    sort::by(&mut gains, |a, b| b.cmp(a));
    let mut chosen: Vec<_> = gains.into_iter().take(MAX_MILESTONES).map(|(_, node)| node).collect();
    chosen.sort_unstable();
    chosen
}

/// The edges of each milestone's event node. These nodes come after all of `steps`, in a chain.
pub(super) fn edges(tape: &Tape, steps: &[Step]) -> Vec<Vec<NodeIndex>> {
    let mut needs = vec![Frontier::default(); tape.milestones.len()];
    let on_host = tape.bindings.all_bound().filter(|bound| bound.storage.is_host());
    // This goes by views and not by storages, so that it holds whatever they are replaced with.
    for nodes in on_host.flat_map(|bound| bound.views()).map(|id| &tape.bindings[id].nodes) {
        if let Some(needs) = nodes.last().and_then(|&last| needs.get_mut(tape.milestone_from(last)))
        {
            *needs = nodes.iter().fold(*needs, |all, &node| all.join(steps[node as usize].own));
        }
    }
    let edges = |(index, needs): (usize, Frontier)| {
        let previous = index.checked_sub(1).map(|previous| steps.len() + previous);
        let nodes = needs.nodes().map(|(_, node)| node).chain(previous);
        nodes.map(|node| NodeIndex(node as u32)).collect()
    };
    needs.into_iter().enumerate().map(edges).collect()
}
