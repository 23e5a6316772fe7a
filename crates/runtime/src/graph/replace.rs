//! The ways to say what a graph should use from now on.

use super::Graph;
use super::conflict::encloses;
use super::program::Program;
use super::rebind::Move;
use crate::context::Effect;
use crate::refuse;
use crate::storage::{AddressBook, Place};
use crate::tensor::{ScalarSlot, Shape, Tensor, Value};
use crate::work::{Home, ViewId};
use gangway_core::{DType, DeviceAddress, Error, Result};
use std::cmp::Reverse;

/// For each pair of a replacement, how many of the nodes' operands it changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matches(Vec<usize>);

impl Matches {
    /// The counts, in the order of the pairs.
    pub fn per_pair(&self) -> &[usize] {
        &self.0
    }

    /// Their sum.
    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }
}

/// Names an input or an output of one capture, whatever tensor it is [bound](Graph::bind) to.
#[derive(Clone, Debug)]
pub struct TensorSlot {
    program: u64,
    shape: Shape,
    dtype: DType,
    place: Place,
    /// In order, each with its offset in the tensor when the slot was made.
    pub(super) views: Vec<(ViewId, usize)>,
    /// The largest view that holds the tensor and more. It stays put, and the tensor moves within it.
    within: Option<ViewId>,
}

impl TensorSlot {
    /// Fails unless each of `views` is now bound within `tensor`, because only then can it move with it.
    pub(super) fn new(program: &Program, tensor: &Tensor, mut views: Vec<ViewId>) -> Result<Self> {
        views.sort_unstable();
        for view in views.iter().map(|&id| &program.tape.bindings[id]) {
            let (used, bytes) = (view.bytes(), tensor.bytes());
            let is_here = view.at.home == Home::Storage(tensor.storage().id());
            if !is_here || used.start < bytes.start || used.end > bytes.end {
                refuse!(
                    Overlap,
                    "the graph uses bytes {used:?} as one, and the old tensor is {bytes:?}"
                );
            }
        }
        let relative = |id| (id, program.tape.bindings[id].at.offset - tensor.offset);
        Ok(Self {
            program: program.id,
            shape: tensor.shape().clone(),
            dtype: tensor.dtype(),
            place: tensor.place(),
            views: views.into_iter().map(relative).collect(),
            within: None,
        })
    }

    /// Adds the moves that bind it to `new`, and returns how many operands they change.
    pub(super) fn bind(
        &self,
        program: &Program,
        new: &Tensor,
        moves: &mut Vec<Move>,
    ) -> Result<usize> {
        if self.program != program.id {
            refuse!(InvalidArgument, "the slot is of another graph, or of an earlier capture");
        }
        if new.dtype() != self.dtype {
            refuse!(WrongType, "{new:?} cannot replace a tensor of {}", self.dtype);
        }
        if *new.shape() != self.shape {
            refuse!(WrongShape, "{new:?} cannot replace a tensor of shape {}", self.shape);
        }
        if !self.views.is_empty() {
            new.check_reachable(&program.context)?;
            if new.place() != self.place {
                refuse!(WrongPlace, "{new:?} cannot replace a {} tensor", self.place);
            }
        }
        moves.extend(self.views.iter().map(|&(view, offset)| Move {
            view,
            storage: new.storage().clone(),
            offset: new.offset + self.slid_offset(program, view).unwrap_or(offset),
            name: new.name(),
            span: new.byte_len,
            within: self.within,
            region: None,
        }));
        Ok(self.views.iter().map(|&(view, _)| program.tape.bindings[view].nodes.len()).sum())
    }

    /// Where in the tensor a row is now, if it moves within a larger view of this slot.
    fn slid_offset(&self, program: &Program, id: ViewId) -> Option<usize> {
        let bindings = &program.tape.bindings;
        let row = Some(&bindings[id]).filter(|row| row.has_slid && self.views.len() > 1)?;
        let own = |id| self.views.binary_search_by_key(&id, |&(view, _)| view).ok();
        let near = bindings.overlapping(row.at.home, row.bytes()).filter_map(own);
        let (whole, offset) = near
            .map(|index| (&bindings[self.views[index].0], self.views[index].1))
            .filter(|(whole, _)| whole.len > row.len && encloses(&whole.bytes(), &row.bytes()))
            .max_by_key(|(whole, _)| whole.len)?;
        Some(offset + (row.at.offset - whole.at.offset))
    }
}

impl Program {
    pub(super) fn slot(&self, tensor: &Tensor) -> Result<TensorSlot> {
        let (home, bindings) = (Home::Storage(tensor.storage().id()), &self.tape.bindings);
        let is_larger = |&id: &ViewId| {
            bindings[id].len > tensor.byte_len && encloses(&bindings[id].bytes(), &tensor.bytes())
        };
        let (larger, others): (Vec<_>, Vec<_>) =
            bindings.overlapping(home, tensor.bytes()).partition(is_larger);
        if others.is_empty() {
            // This refuses a part that no node uses by itself, as nothing could move.
            return TensorSlot::new(self, tensor, larger);
        }
        // Of equally long views it is the first, whatever order the index gives them in.
        let rank = |&id: &ViewId| (Reverse(bindings[id].len), bindings[id].at.offset, id);
        let within = larger.into_iter().min_by_key(rank);
        Ok(TensorSlot { within, ..TensorSlot::new(self, tensor, others)? })
    }

    fn move_address(
        &self,
        old: DeviceAddress,
        new: DeviceAddress,
        moves: &mut Vec<Move>,
    ) -> Result<usize> {
        let (book, bindings) = (self.context.extension::<AddressBook>(), &self.tape.bindings);
        let Some((from, offset)) = book.find(old) else { return Ok(0) };
        let here = bindings.overlapping(Home::Storage(from.id()), offset..offset + 1);
        let starting = here.filter(|&id| bindings[id].at.offset == offset);
        let Some(len) = starting.map(|id| bindings[id].len).max() else { return Ok(0) };
        let Some((to, start)) = book.find(new) else {
            refuse!(NotFound, "{new} is in no live tensor whose `kernel_address` was taken");
        };
        if to.place() != from.place() {
            refuse!(WrongPlace, "{new} is {} memory, and {old} is {}", to.place(), from.place());
        }
        if to.len - start < len {
            refuse!(WrongShape, "{len} bytes are used at {old}, and {new} has {}", to.len - start);
        }
        let old = Tensor::flat(from).byte_view(offset..offset + len);
        self.slot(&old)?.bind(self, &Tensor::flat(to).byte_view(start..start + len), moves)
    }
}

impl Graph {
    /// Makes every node use `new` where it now uses `old` or a view into it, for all the
    /// `(old, new)` pairs at once. Replays that are queued are unaffected.
    ///
    /// Nodes are patched and nothing is copied, except that a small device input with many readers
    /// is copied at each replay once it has been replaced twice, which is quicker.
    ///
    /// `new` has the shape, type and place of `old`. An `old` that the graph does not use matches
    /// nothing. If ranges come to overlap, the graph is rebuilt with the edges that this needs, or
    /// the call is refused if one node would race with itself. After an error the graph is unchanged.
    ///
    /// `old` can be a part of a tensor that other nodes use whole, such as a cache's current row.
    /// Those nodes stay put, and `new` is then another part of the same tensor.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let (x, next) = (stream.upload([1], &[1])?, stream.upload([1], &[2])?);
    /// let (mut graph, y) = stream.graph().replaceable().capture(|s| s.mul(&x, &x))?;
    /// assert_eq!(graph.replace(&[(&x, &next)])?.total(), 2);
    /// graph.replay()?;
    /// assert_eq!(y.to_vec::<i32>()?, [4]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    pub fn replace(&mut self, pairs: &[(&Tensor, &Tensor)]) -> Result<Matches> {
        self.rebind(pairs, |program, (old, new), moves| {
            program.slot(old)?.bind(program, new, moves)
        })
    }

    /// Like [`replace`](Self::replace), but an `old` that matches nothing is an error.
    pub fn replace_strict(&mut self, pairs: &[(&Tensor, &Tensor)]) -> Result<Matches> {
        self.rebind(pairs, |program, (old, new), moves| {
            used_slot(program, old)?.bind(program, new, moves)
        })
    }

    /// Like [`replace`](Self::replace), by [kernel addresses](Tensor::kernel_address).
    ///
    /// An old address stands for the longest operand that starts there, with the views inside it. A
    /// null or unknown one matches nothing, whatever its new address is. In a pair that matches, an
    /// unknown new address is an error.
    pub fn replace_addresses(
        &mut self,
        old: &[DeviceAddress],
        new: &[DeviceAddress],
    ) -> Result<Matches> {
        if old.len() != new.len() {
            refuse!(InvalidArgument, "there are {} old addresses and {} new", old.len(), new.len());
        }
        self.rebind(old.iter().zip(new), |program, (&old, &new), moves| {
            program.move_address(old, new, moves)
        })
    }

    /// A lasting name for the operands that are now within `tensor`.
    pub fn slot(&self, tensor: &Tensor) -> Result<TensorSlot> {
        self.check_replaceable()?;
        used_slot(self.program()?, tensor)
    }

    /// Like [`replace`](Self::replace), by slots. Two slots can be bound to one tensor and parted again.
    /// A row that was moved within a tensor keeps its place when that tensor's slot is bound.
    pub fn bind(&mut self, pairs: &[(&TensorSlot, &Tensor)]) -> Result<Matches> {
        self.rebind(pairs, |program, (slot, new), moves| slot.bind(program, new, moves))
    }

    /// Gives `slot` a value for later replays. It is an error if the graph does not use the slot.
    pub fn set(&mut self, slot: &ScalarSlot, value: impl Into<Value>) -> Result<()> {
        self.check_replaceable()?;
        let Value { number, slot: None } = value.into() else {
            refuse!(InvalidArgument, "a slot is set to a number, not to another slot");
        };
        self.program_mut()?.set_scalar(slot.id, number)
    }

    pub(super) fn check_replaceable(&self) -> Result<()> {
        self.stream.context().check("replace", Effect::Other)?;
        if !self.settings.replaceable {
            refuse!(WrongState, "the graph was not made `replaceable`");
        }
        Ok(())
    }

    fn rebind<P>(
        &mut self,
        pairs: impl IntoIterator<Item = P>,
        plan: impl Fn(&Program, P, &mut Vec<Move>) -> Result<usize>,
    ) -> Result<Matches> {
        self.check_replaceable()?;
        let (program, mut moves) = (self.program_mut()?, Vec::new());
        let matches = pairs.into_iter().enumerate().map(|(index, pair)| {
            let name = |error: Error| error.context(format_args!("replacement {index}"));
            plan(program, pair, &mut moves).map_err(name)
        });
        let matches = Matches(matches.collect::<Result<_>>()?);
        program.rebind(moves)?;
        Ok(matches)
    }
}

fn used_slot(program: &Program, tensor: &Tensor) -> Result<TensorSlot> {
    let slot = program.slot(tensor)?;
    if slot.views.is_empty() {
        refuse!(NotFound, "the graph does not use this {tensor:?}");
    }
    Ok(slot)
}
