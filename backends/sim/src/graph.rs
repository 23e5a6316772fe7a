//! An instantiated graph: which nodes its edges order, and the orders that it can run in.

use crate::admission::race;
use crate::clock::{SyncPoint, VectorClock};
use crate::command::{OwnedCommand, Site};
use crate::error::{Checked, require};
use crate::history::{History, Use};
use crate::machine::State;
use crate::task::without;
use gangway_core::{EventHandle, ForeignHandle, MemoryHandle, NodeIndex, Origin, Work, sort};
use rustc_hash::FxHashMap;

const MAX_EVENT_NODES: usize = 8;

#[derive(Debug)]
pub(crate) struct Node {
    /// One command, all those of some foreign work, or none for an event.
    pub(crate) commands: Vec<OwnedCommand>,
    pub(crate) is_foreign: bool,
    /// The copy of a graph that it was made from.
    pub(crate) imported: Option<ForeignHandle>,
    pub(crate) is_resizable: bool,
    pub(crate) event: Option<EventHandle>,
    pub(crate) origin: Origin,
    pub(crate) after: Vec<NodeIndex>,
    /// Its place in one of the chains that cover the graph.
    pub(crate) point: SyncPoint,
    /// The node, and every node that has a path to it.
    clock: VectorClock,
    followers: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// The launches so far.
    pub(crate) uses: VectorClock,
    /// Whether regions have changed since the last search for races.
    pub(crate) patched: bool,
    chain_lengths: Vec<u64>,
}

impl Graph {
    pub(crate) fn push(
        &mut self,
        node: &gangway_core::Node<'_>,
        commands: Vec<OwnedCommand>,
    ) -> Checked {
        let index = self.nodes.len();
        let event = match node.work {
            Work::RecordEvent(event) => Some(event),
            _ => None,
        };
        let events = self.events().count();
        require!(events < MAX_EVENT_NODES, "a graph goes on after {events} event nodes");
        require!(
            events == 0 || event.is_some() && node.after.contains(&NodeIndex(index as u32 - 1)),
            "node {index} of a graph follows an event node, and is not an event node that names it"
        );
        let mut clock = VectorClock::default();
        for earlier in node.after.iter().map(|earlier| earlier.get()) {
            require!(earlier < index, "node {index} of a graph is after node {earlier}");
            let Node { followers, clock: known, .. } = &mut self.nodes[earlier];
            let repeated = followers.last() == Some(&index);
            require!(!repeated, "node {index} of a graph names node {earlier} twice");
            followers.push(index);
            clock.join(known);
        }
        // Extending a chain wherever one ends before this node keeps the clocks short.
        let ended = clock.ends().iter().find(|end| end.count == self.chain_lengths[end.slot]);
        let slot = ended.map_or(self.chain_lengths.len(), |end| end.slot);
        if slot == self.chain_lengths.len() {
            self.chain_lengths.push(0);
        }
        self.chain_lengths[slot] += 1;
        let point = SyncPoint { slot, count: self.chain_lengths[slot] };
        clock.insert(point);
        self.nodes.push(Node {
            commands,
            is_foreign: matches!(node.work, Work::Foreign(_)),
            imported: if let Work::Imported { graph, .. } = node.work { Some(graph) } else { None },
            is_resizable: node.is_resizable,
            event,
            origin: node.origin,
            after: node.after.to_vec(),
            point,
            clock,
            followers: Vec::new(),
        });
        Ok(())
    }

    /// The events of the event nodes, last first.
    pub(crate) fn events(&self) -> impl Iterator<Item = EventHandle> {
        self.nodes.iter().rev().map_while(|node| node.event)
    }

    /// Checks that nodes which conflict have a path between them.
    pub(crate) fn check_races(&self, state: &State) -> Checked {
        let mut histories: FxHashMap<MemoryHandle, History> = FxHashMap::default();
        for (index, node) in (0..).zip(&self.nodes) {
            for command in &node.commands {
                let operation = command.operation(Site::Node(NodeIndex(index)));
                for &(region, access) in &command.regions {
                    let history = histories.entry(region.memory).or_default();
                    let whole = region.offset..region.end();
                    let untouched =
                        command.untouched().into_iter().flat_map(|it| it.within(region));
                    let untouched = Vec::from_iter(untouched);
                    let new = Use { point: node.point, access, operation: operation.clone() };
                    let before = |point| node.clock.contains(point);
                    for bytes in without(std::slice::from_ref(&whole), &untouched) {
                        if let Some((bytes, earlier)) = history.conflict(&bytes, access, before) {
                            let allocation = state.allocations.get(region.memory.word())?;
                            return Err(race(allocation.name_bytes(&bytes), earlier, &new));
                        }
                        history.record(bytes, new.clone());
                    }
                }
            }
        }
        Ok(())
    }

    /// Draws an order of the nodes that keeps to the edges, with each event as early as it can be.
    pub(crate) fn draw_order(&self, rng: &mut fastrand::Rng) -> Vec<usize> {
        let mut waits: Vec<_> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut ready: Vec<_> = (0..waits.len()).filter(|&index| waits[index] == 0).collect();
        let mut order = Vec::with_capacity(waits.len());
        while !ready.is_empty() {
            let next = ready.swap_remove(rng.u32(..ready.len() as u32) as usize);
            order.push(next);
            for &follower in &self.nodes[next].followers {
                waits[follower] -= 1;
                if waits[follower] == 0 {
                    ready.push(follower);
                }
            }
        }
        let events = &self.nodes[self.nodes.len() - self.events().count()..];
        sort::by_key(&mut order, |&index| {
            events.partition_point(|event| !event.clock.contains(self.nodes[index].point))
        });
        order
    }
}
