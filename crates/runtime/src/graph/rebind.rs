//! Changing what a program's views and scalars are bound to: all of it, or nothing.

use super::bindings::{Home, Position, ViewId};
use super::program::Program;
use super::recorder::NodeOperand;
use crate::memory::Storage;
use crate::refuse;
use crate::tensor::Number;
use gangway_core::{Access, Region, Result};
use smallvec::SmallVec;
use std::sync::Arc;

/// One view's new place.
pub(super) struct Move {
    pub(super) view: ViewId,
    pub(super) storage: Arc<Storage>,
    pub(super) offset: usize,
}

/// A checked move.
struct Placed {
    to: Move,
    region: Option<Region>,
}

/// The moved views in order, each with where it was.
type Before = SmallVec<[Placed; 4]>;

impl Program {
    /// Applies `moves` at once. Each new storage is of this context and of the old one's place.
    pub(super) fn rebind(&mut self, mut moves: Vec<Move>) -> Result<()> {
        moves.sort_unstable_by_key(|to| to.view);
        moves.dedup_by(|a, b| a.view == b.view && a.position() == b.position());
        if moves.windows(2).any(|pair| pair[0].view == pair[1].view) {
            refuse!(InvalidArgument, "two of the replacements name the same bytes");
        }
        moves.retain(|to| to.position() != self.tape.bindings[to.view].at);
        let placed = moves.into_iter().map(|to| self.check_move(to)).collect::<Result<_>>()?;

        // This also keeps the old memory alive while the nodes are patched.
        let before = self.apply(placed);
        let moved = before.iter().map(|was| was.to.view);
        let outcome = if self.has_new_conflict(&before) {
            self.check_nodes(&self.nodes_of(moved), &before).map(|()| self.reschedule())
        } else {
            let stale: SmallVec<[_; 4]> =
                moved.filter(|&view| self.note_replacement(view)).collect();
            // A stand-in may have been made for a place that the view now has to leave again.
            self.patch(&self.nodes_of(stale)).inspect_err(|_| self.drop_stand_ins())
        };
        if outcome.is_err() {
            self.apply(before);
        }
        outcome
    }

    /// Sets every use of a scalar slot, and returns how many there are.
    pub(super) fn set_scalar(&mut self, slot: u64, number: Number) -> Result<usize> {
        let uses = self.tape.scalar_slots.get(&slot).map_or(&[][..], Vec::as_slice);
        let mut changes = Vec::with_capacity(uses.len());
        for &(node, index) in uses {
            if let NodeOperand::Scalar(old) = self.tape.nodes[node as usize].operands[index] {
                changes.push((node, index, NodeOperand::Scalar(number.encode(old.dtype())?)));
            }
        }
        let mut nodes: Vec<u32> = changes.iter().map(|change| change.0).collect();
        nodes.dedup();
        let mut swap = |program: &mut Self| {
            for (node, index, operand) in &mut changes {
                std::mem::swap(&mut program.tape.nodes[*node as usize].operands[*index], operand);
            }
        };
        swap(self);
        self.patch(&nodes).inspect_err(|_| swap(self))?;
        Ok(changes.len())
    }

    fn nodes_of(&self, views: impl IntoIterator<Item = ViewId>) -> Vec<u32> {
        let uses = views.into_iter().flat_map(|view| &self.tape.bindings[view].nodes);
        let mut nodes: Vec<_> = uses.copied().collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    fn check_move(&self, to: Move) -> Result<Placed> {
        let view = &self.tape.bindings[to.view];
        if to.storage.len.checked_sub(to.offset).is_none_or(|room| room < view.len) {
            refuse!(OutOfRange, "the graph uses {} bytes, which the new tensor lacks", view.len);
        }
        if to.storage.alignment_at(to.offset) < view.alignment {
            refuse!(Misaligned, "the new tensor is not aligned to {} bytes", view.alignment);
        }
        to.storage.check_writable(if view.written { Access::Write } else { Access::Read })?;
        Ok(Placed { region: Some(to.storage.region()?.part(to.offset, view.len)), to })
    }

    /// Makes the moves, and returns those that undo them.
    fn apply(&mut self, moves: Before) -> Before {
        let bindings = &mut self.tape.bindings;
        let apply = |Placed { to, region }| {
            let (view, offset) = (to.view, bindings[to.view].at.offset);
            let storage = bindings.detach(view)?;
            bindings.attach(view, &to.storage, to.offset);
            let region = std::mem::replace(&mut bindings[view].region, region);
            Some(Placed { to: Move { view, storage, offset }, region })
        };
        moves.into_iter().filter_map(apply).collect()
    }

    /// Whether two views overlap now, and lay otherwise to each other before the moves.
    fn newly_overlap(&self, a: ViewId, b: ViewId, before: &Before) -> bool {
        let bindings = &self.tape.bindings;
        let was = |view| match before.binary_search_by_key(&view, |was| was.to.view) {
            Ok(index) => before[index].to.position(),
            Err(_) => bindings[view].at,
        };
        let distance =
            |a: Position, b: Position| (a.home == b.home).then(|| a.offset.wrapping_sub(b.offset));
        let (first, second) = (&bindings[a], &bindings[b]);
        first.at.home == second.at.home
            && first.at.offset < second.bytes().end
            && second.at.offset < first.bytes().end
            && distance(first.at, second.at) != distance(was(a), was(b))
    }

    /// Whether the moves made a conflict that the edges do not cover.
    fn has_new_conflict(&self, before: &Before) -> bool {
        let bindings = &self.tape.bindings;
        before.iter().map(|was| was.to.view).any(|moved| {
            let view = &bindings[moved];
            bindings.bound(view.at.home).is_some_and(|bound| bound.is_written())
                && bindings.overlapping(view.at.home, view.bytes()).any(|other| {
                    (view.written || bindings[other].written)
                        && self.newly_overlap(moved, other, before)
                })
        })
    }

    /// Fails if one of `nodes` would now race with itself, which no edge can mend.
    fn check_nodes(&self, nodes: &[u32], before: &Before) -> Result<()> {
        let bindings = &self.tape.bindings;
        for node in nodes.iter().map(|&node| &self.tape.nodes[node as usize]) {
            for (written, _) in node.views().filter(|(_, access)| access.writes()) {
                let in_place = |other: ViewId| {
                    node.action.is_elementwise()
                        && bindings[other].bytes() == bindings[written].bytes()
                };
                let mut others = node.views().map(|(other, _)| other);
                if others
                    .any(|other| self.newly_overlap(written, other, before) && !in_place(other))
                {
                    let (name, origin) = (node.action.name(), node.origin);
                    refuse!(
                        Overlap,
                        "`{name}`, recorded at {origin}, would write over its own operand"
                    );
                }
            }
        }
        Ok(())
    }
}

impl Move {
    fn position(&self) -> Position {
        Position { home: Home::Storage(self.storage.id()), offset: self.offset }
    }
}
