//! A graph as it is run. Its branches go to queues of their own, so a missing edge is a race.

use super::{Graph, Node};
use crate::call::Call;
use crate::handle::Handle;
use crate::label;
use crate::status::{Result, valid};
use crate::work::Work;
use gangway_core::StreamHandle;
use gangway_sim::raw::{Label, Mark, System};

/// Branches past this many share queues. That can hide a race between them, and never invents one.
const MOST_BRANCHES: usize = 32;

/// A copy of a graph, which later changes to that do not reach.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(super) nodes: Vec<Node>,
    /// The nodes' indices, each after those that it follows.
    order: Vec<usize>,
}

/// The queues of one executable's branches. Its launches take turns, so they can share them.
#[derive(Default)]
pub(super) struct Branches {
    pub(super) queues: Vec<StreamHandle>,
    pub(super) taken: usize,
}

impl Branches {
    fn take(&mut self, system: &System) -> StreamHandle {
        let index = self.taken % MOST_BRANCHES;
        self.taken += 1;
        if index == self.queues.len() {
            self.queues.push(system.create_stream());
        }
        self.queues[index]
    }
}

impl Call {
    /// Refuses a graph that has a cycle.
    pub(super) fn plan(&self, graph: Handle<Graph>) -> Result<Plan> {
        let mut nodes = self.graphs.get(graph)?.nodes.clone();
        for node in &mut nodes {
            if let Some(child) = node.child {
                node.work = Work::Child(self.plan(child)?.into());
            }
        }
        let mut followers = vec![Vec::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            node.after.iter().for_each(|&earlier| followers[earlier].push(index));
            if let Work::Fill(fill) = node.work {
                self.check_fill(fill)?;
            }
        }
        let mut waits = Vec::from_iter(nodes.iter().map(|node| node.after.len()));
        let mut ready = Vec::from_iter((0..nodes.len()).rev().filter(|&index| waits[index] == 0));
        let mut order = Vec::new();
        while let Some(index) = ready.pop() {
            order.push(index);
            for &follower in followers[index].iter().rev() {
                waits[follower] -= 1;
                ready.extend((waits[follower] == 0).then_some(follower));
            }
        }
        valid(order.len() == nodes.len()).map(|()| Plan { nodes, order })
    }

    /// Queues a plan's nodes after the work of `main`, whose later work then follows them all.
    pub(super) fn replay(
        &mut self,
        plan: &Plan,
        main: StreamHandle,
        branches: &mut Branches,
        launch: &Label,
    ) -> Result {
        let (system, count) = (self.system, plan.nodes.len());
        let (start, mut spare) = (system.mark(main), Some(main));
        // Each node's end, and its queue for as long as it is the last there.
        let (mut ends, mut queues) = (vec![Mark::default(); count], vec![None; count]);
        for &index in &plan.order {
            let Node { work, after, is_enabled, label, .. } = &plan.nodes[index];
            let inherited = after.iter().find_map(|&earlier| queues[earlier].take());
            let queue = inherited.or_else(|| spare.take()).unwrap_or_else(|| branches.take(system));
            system.wait(queue, &start);
            after.iter().for_each(|&earlier| system.wait(queue, &ends[earlier]));
            match work {
                Work::Child(child) => self.replay(child, queue, branches, launch)?,
                _ if *is_enabled => self.submit(queue, work, &label::replayed(label, launch))?,
                _ => {}
            }
            (ends[index], queues[index]) = (system.mark(queue), Some(queue));
        }
        let last = (0..count).filter(|&index| queues[index].is_some());
        last.for_each(|index| system.wait(main, &ends[index]));
        Ok(())
    }
}
