//! Changing what a program's views are bound to: all of it, or nothing.

use super::blocks::blame;
use super::conflict::{Extent, Extents, conflicting_pairs, encloses, groups_conflict};
use super::program::Program;
use crate::refuse;
use crate::storage::{SharedStorage, StorageId};
use crate::work::{Home, Op, Position, ViewId};
use gangway_core::{Access, Region, Result};
use smallvec::SmallVec;
use std::ops::Range;

/// Deriving a view's edges takes about as long as comparing so many pairs of views.
const PAIRS_PER_VIEW: usize = 64;

/// One view's new place.
pub(super) struct Move {
    pub(super) view: ViewId,
    pub(super) storage: SharedStorage,
    pub(super) offset: usize,
    /// The [name](crate::Tensor::name) of the new tensor.
    pub(super) name: StorageId,
    /// The length of that tensor.
    pub(super) span: usize,
    /// A larger view that held the old tensor and does not move with it.
    pub(super) within: Option<ViewId>,
    /// Set once the move has been checked.
    pub(super) region: Option<Region>,
}

/// Where a view was, and how far from its present offset. Two views of one storage with the same
/// shift lie as they did relative to each other, so the edges already cover any conflict of theirs.
type Shift = (Home, usize);

impl Program {
    /// Applies `moves` at once. Each new storage is of this context and of the old one's place.
    pub(super) fn rebind(&mut self, mut moves: Vec<Move>) -> Result<()> {
        self.catch_up();
        moves.sort_unstable_by_key(|to| (to.view, to.span));
        // A row that moves within a tensor goes where its own pair says, though the tensor moves too.
        let gives_way =
            |outer: &Move, inner: &Move| inner.within.is_some() && inner.span < outer.span;
        moves
            .dedup_by(|a, b| a.view == b.view && (a.position() == b.position() || gives_way(a, b)));
        if moves.windows(2).any(|pair| pair[0].view == pair[1].view) {
            refuse!(InvalidArgument, "two of the replacements name the same bytes");
        }
        moves.iter().try_for_each(|to| self.check_stays_within(to, &moves))?;
        let sliding: SmallVec<[_; 4]> =
            moves.iter().filter(|to| to.within.is_some()).map(|to| to.view).collect();
        let staying = moves.extract_if(.., |to| to.position() == self.tape.bindings[to.view].at);
        let renamed: SmallVec<[_; 4]> = staying.map(|to| (to.view, to.name)).collect();
        moves.iter_mut().try_for_each(|to| self.check_move(to))?;

        self.apply(&mut moves);
        // This says where each view was, and keeps the old memory alive while the nodes are patched.
        let mut before = moves;
        self.follow(&before).inspect_err(|_| self.apply(&mut before))?;
        sliding.into_iter().for_each(|view| self.tape.bindings[view].has_slid = true);
        renamed.into_iter().for_each(|(view, name)| self.tape.bindings[view].name = name);
        Ok(())
    }

    /// Brings the edges, the native graph and the tables into line with moves that were just made.
    fn follow(&mut self, before: &[Move]) -> Result<()> {
        let moved = before.iter().map(|was| was.view);
        let can_conflict = self.near_moved(before).any(groups_conflict);
        if can_conflict {
            self.check_nodes(&self.nodes_of(moved.clone()), before)?;
        }
        if self.tape.has_foreign_work {
            self.check_imports(&self.nodes_of(moved.clone()))?;
        }
        moved.clone().for_each(|view| self.tape.outdate_tables(view));
        if can_conflict && !self.conflicted_before(before) {
            self.reschedule();
            return Ok(());
        }
        let stale: SmallVec<[_; 4]> = moved.filter(|&view| self.note_replacement(view)).collect();
        let nodes = self.nodes_of(stale);
        // An input copy may have been made for a place that the view now has to leave again.
        self.patch(&nodes).inspect_err(|_| self.drop_input_copies())
    }

    fn nodes_of(&self, views: impl IntoIterator<Item = ViewId>) -> Vec<u32> {
        let uses = views.into_iter().flat_map(|view| &self.tape.bindings[view].nodes);
        let mut nodes: Vec<_> = uses.copied().collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// Fails if a part of a tensor would leave it. The nodes that use the whole would then miss what
    /// the others write to the part.
    fn check_stays_within(&self, to: &Move, all: &[Move]) -> Result<()> {
        let Some(id) = to.within else { return Ok(()) };
        let (whole, len) = (&self.tape.bindings[id], self.tape.bindings[to.view].len);
        let moved = all.binary_search_by_key(&id, |other| other.view);
        let Position { home, offset } = moved.map_or(whole.at, |index| all[index].position());
        let bytes = offset..offset + whole.len;
        if home != to.position().home || !encloses(&bytes, &(to.offset..to.offset + len)) {
            refuse!(
                Overlap,
                "the graph also uses bytes {bytes:?} as one, so a part of them can only be \
                 replaced by another part"
            );
        }
        Ok(())
    }

    fn check_move(&self, to: &mut Move) -> Result<()> {
        let view = &self.tape.bindings[to.view];
        if let Some(node) = view.fixed_by.map(|node| &self.tape.nodes[node as usize]) {
            let used_as = node.op.fixed_buffers().find(|&(_, id)| id == to.view);
            refuse!(
                InUse,
                "`{}` of kernel `{}`, recorded at {}, cannot be replaced: the kernel finds it by \
                 an address that the runtime cannot change",
                used_as.map_or("", |(name, _)| name),
                node.op.name(),
                node.origin
            );
        }
        if to.storage.len.checked_sub(to.offset).is_none_or(|room| room < view.len) {
            refuse!(OutOfRange, "the graph uses {} bytes, which the new tensor lacks", view.len);
        }
        if to.storage.alignment_at(to.offset) < view.alignment {
            refuse!(Misaligned, "the new tensor is not aligned to {} bytes", view.alignment);
        }
        to.storage.check_writable(if view.written { Access::Write } else { Access::Read })?;
        self.tape.check_committed(view, &to.storage, to.offset)?;
        to.region = Some(to.storage.region()?.part(to.offset, view.len));
        Ok(())
    }

    /// Makes the moves, and turns them into those that undo them.
    fn apply(&mut self, moves: &mut [Move]) {
        let bindings = &mut self.tape.bindings;
        for Move { view, storage, offset, name, region, .. } in moves {
            let old_offset = bindings[*view].at.offset;
            let Some(old_storage) = bindings.detach(*view) else { continue };
            bindings.attach(*view, storage, *offset);
            std::mem::swap(&mut bindings[*view].region, region);
            std::mem::swap(&mut bindings[*view].name, name);
            (*storage, *offset) = (old_storage, old_offset);
        }
    }

    /// A use of view `id`, with how far the moves took it.
    fn extent(&self, id: ViewId, writes: bool, before: &[Move]) -> Extent<Shift> {
        let view = &self.tape.bindings[id];
        let was = before.binary_search_by_key(&id, |was| was.view);
        let was = was.map_or(view.at, |index| before[index].position());
        let group = (was.home, was.offset.wrapping_sub(view.at.offset));
        Extent { home: view.at.home, bytes: view.bytes(), writes, group }
    }

    /// For each storage in which the moves can have made a conflict, the views near the moved ones.
    fn near_moved(&self, before: &[Move]) -> impl Iterator<Item = Extents<Shift>> {
        let bindings = &self.tape.bindings;
        let mut moved: SmallVec<[_; 4]> = (before.iter().map(|was| &bindings[was.view]))
            .filter_map(|view| Some((view, bindings.bound(view.at.home)?)))
            .filter(|(_, bound)| bound.can_conflict())
            .collect();
        moved.sort_unstable_by_key(|(view, _)| (view.at.home, view.at.offset));
        let mut start = 0;
        std::iter::from_fn(move || {
            let in_one = moved[start..].chunk_by(|a, b| a.0.at.home == b.0.at.home).next()?;
            start += in_one.len();
            let near = in_one[0].1.near(in_one.iter().map(|(view, _)| view.bytes()));
            Some(near.map(|id| self.extent(id, bindings[id].written, before)).collect())
        })
    }

    /// Whether each two views that conflict now overlapped before the moves too, as a cache and its
    /// current row do. The edges then order all their nodes already.
    ///
    /// It says no once the search would cost more than deriving the edges again.
    fn conflicted_before(&self, before: &[Move]) -> bool {
        let mut budget = PAIRS_PER_VIEW * self.tape.bindings.views.len();
        self.near_moved(before).all(|mut extents| {
            conflicting_pairs(&mut extents).all(|(a, b)| {
                let (old_a, old_b) = (a.old_bytes(), b.old_bytes());
                let overlapped =
                    a.group.0 == b.group.0 && old_a.start < old_b.end && old_b.start < old_a.end;
                budget = budget.saturating_sub(1);
                budget > 0 && overlapped
            })
        })
    }

    /// Fails if one of `nodes` would now race with itself, which no edge can mend.
    fn check_nodes(&self, nodes: &[u32], before: &[Move]) -> Result<()> {
        for node in nodes.iter().map(|&node| &self.tape.nodes[node as usize]) {
            if let Op::CopyRows(copy) = &node.op {
                self.check_rows_apart(copy.ends, &copy.rows).map_err(|error| blame(error, node))?;
                continue;
            }
            // A table can name one tensor thousands of times, as padding.
            let mut uses = node.op.buffers();
            uses.sort_unstable_by_key(|&(id, access)| (id, access.writes()));
            uses.dedup_by_key(|&mut (id, access)| (id, access.writes()));
            let extent = |(id, access): (ViewId, Access)| self.extent(id, access.writes(), before);
            let mut extents: Extents<_> = uses.into_iter().map(extent).collect();
            // It may work in place, so operands on the very same bytes are no conflict.
            let is_elementwise =
                matches!(&node.op, Op::Launch { kernel, .. } if kernel.spec().is_elementwise());
            let races = |(a, b): (&Extent<Shift>, &Extent<Shift>)| {
                let is_in_place = is_elementwise && a.bytes == b.bytes;
                let is_meant = is_in_place || a.slides_within(b) || b.slides_within(a);
                a.group != b.group && !is_meant
            };
            if groups_conflict(extents.clone()) && conflicting_pairs(&mut extents).any(races) {
                let (name, origin) = (node.op.name(), node.origin);
                refuse!(
                    Overlap,
                    "`{name}`, recorded at {origin}, would write over its own operand"
                );
            }
        }
        Ok(())
    }
}

impl Extent<Shift> {
    /// Its bytes before the moves.
    fn old_bytes(&self) -> Range<usize> {
        let start = self.bytes.start.wrapping_add(self.group.1);
        start..start + self.bytes.len()
    }

    /// Whether it is a part of `whole`, and was before the moves.
    fn slides_within(&self, whole: &Self) -> bool {
        self.bytes.len() < whole.bytes.len()
            && self.group.0 == whole.group.0
            && encloses(&whole.bytes, &self.bytes)
            && encloses(&whole.old_bytes(), &self.old_bytes())
    }
}

impl Move {
    fn position(&self) -> Position {
        Position { home: Home::Storage(self.storage.id()), offset: self.offset }
    }
}
