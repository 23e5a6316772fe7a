//! What a program means: plain vectors, changed by one effect after another.

use super::program::{Number, SCALAR_SLOTS};
use gangway_core::ErrorKind;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The values of the scalar slots.
pub(super) type Scalars = [i32; SCALAR_SLOTS];

pub(super) const INITIAL_SCALARS: Scalars = [-1, -2, 2, 0];

/// Some elements of one storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct View {
    pub(super) storage: usize,
    pub(super) start: usize,
    pub(super) len: usize,
}

impl View {
    pub(super) fn end(self) -> usize {
        self.start + self.len
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.storage == other.storage && self.start < other.end() && other.start < self.end()
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self.storage == other.storage && self.start <= other.start && other.end() <= self.end()
    }

    /// Whether it contains `other` and more.
    pub(super) fn surrounds(self, other: Self) -> bool {
        self.contains(other) && self != other
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}[{}..{}]", self.storage, self.start, self.end())
    }
}

#[derive(Clone, Debug)]
pub(super) enum Formula {
    Values(Vec<i32>),
    Fill(Number),
    Copy,
    /// Copies some elements, each given by its index in the target and in the source.
    Scatter {
        moves: Vec<(usize, usize)>,
        has_slot: bool,
    },
    Sub,
    Add(Number),
    /// A copy whose source is found by its address, and so cannot be replaced.
    HiddenCopy,
    /// Adds one to as many of the first elements as the slot says.
    CountBlocks {
        slot: usize,
    },
}

/// Sets the first view from the others.
#[derive(Clone, Debug)]
pub(super) struct Effect {
    pub(super) formula: Formula,
    pub(super) views: Vec<View>,
    /// Each effect has its own, because a nested graph brings the values that it was set to.
    scalars: Scalars,
}

impl Effect {
    pub(super) fn new(formula: Formula, views: Vec<View>) -> Self {
        Self { formula, views, scalars: INITIAL_SCALARS }
    }

    fn slot(&self) -> Option<usize> {
        match self.formula {
            Formula::Fill(Number::Slot(slot))
            | Formula::Add(Number::Slot(slot))
            | Formula::CountBlocks { slot } => Some(slot),
            _ => None,
        }
    }

    /// Whether a kernel or foreign work may touch this element for it.
    pub(super) fn may_compute_on(&self, element: View) -> bool {
        match self.formula {
            Formula::Values(_) | Formula::Fill(_) | Formula::Scatter { .. } => false,
            Formula::CountBlocks { slot } => {
                let len = self.views[0].len.min(self.scalars[slot] as usize);
                len > 0 && View { len, ..self.views[0] }.overlaps(element)
            }
            _ => self.views.iter().any(|view| view.overlaps(element)),
        }
    }

    /// Whether it would overwrite what it has yet to read, which the runtime has to refuse.
    pub(super) fn races_with_itself(&self) -> bool {
        if let (Formula::Scatter { moves, .. }, [to, from]) = (&self.formula, &self.views[..]) {
            let is_read = |at| moves.iter().any(|it| from.start + it.1 == at);
            return to.storage == from.storage && moves.iter().any(|it| is_read(to.start + it.0));
        }
        let is_copy = matches!(self.formula, Formula::Copy | Formula::HiddenCopy);
        let in_place = |from| from == self.views[0] && !is_copy;
        self.views[1..].iter().any(|&from| from.overlaps(self.views[0]) && !in_place(from))
    }
}

#[derive(Default)]
pub(super) struct Memory(Vec<Vec<i32>>);

impl Memory {
    pub(super) fn allocate(&mut self, len: usize) -> View {
        self.0.push(vec![0; len]);
        View { storage: self.0.len() - 1, start: 0, len }
    }

    pub(super) fn storages(&self) -> usize {
        self.0.len()
    }

    pub(super) fn read(&self, view: View) -> &[i32] {
        &self.0[view.storage][view.start..view.end()]
    }

    pub(super) fn apply(&mut self, effect: &Effect) {
        let value = |number| match number {
            Number::Constant(value) => value,
            Number::Slot(slot) => effect.scalars[slot],
        };
        let input = |operand: usize, index: usize| self.read(effect.views[operand])[index];
        let element = |index| match effect.formula {
            Formula::Values(ref values) => values[index],
            Formula::Fill(number) => value(number),
            Formula::Copy | Formula::HiddenCopy => input(1, index),
            Formula::Scatter { ref moves, .. } => match moves.iter().find(|it| it.0 == index) {
                Some(&(_, from)) => input(1, from),
                None => input(0, index),
            },
            Formula::CountBlocks { slot } => {
                input(1, index).wrapping_add(((index as i32) < effect.scalars[slot]).into())
            }
            Formula::Sub => input(1, index).wrapping_sub(input(2, index)),
            Formula::Add(number) => input(1, index).wrapping_add(value(number)),
        };
        let to = effect.views[0];
        let result: Vec<_> = (0..to.len).map(element).collect();
        self.0[to.storage][to.start..to.end()].copy_from_slice(&result);
    }
}

/// An operand of a recording: the index of its effect, and its position in that.
type Operand = (usize, usize);

/// The operands of a recording that are replaced together.
#[derive(Clone)]
pub(super) struct Slot {
    len: usize,
    /// Each with its offset in the replaced tensor.
    operands: Vec<(Operand, usize)>,
    /// If the tensor is a row of others that the graph uses whole, the largest of those.
    whole: Option<Operand>,
}

/// A captured graph.
pub(super) struct Recording {
    pub(super) effects: Vec<Effect>,
    /// The operands that have been bound as rows of a tensor that is used whole.
    rows: BTreeSet<Operand>,
}

impl Recording {
    pub(super) fn new(effects: Vec<Effect>) -> Self {
        Self { effects, rows: BTreeSet::new() }
    }

    pub(super) fn views(&self) -> impl Iterator<Item = View> {
        self.operands().map(|(_, view)| view)
    }

    fn operands(&self) -> impl Iterator<Item = (Operand, View)> {
        self.effects.iter().enumerate().flat_map(|(index, effect)| {
            effect.views.iter().enumerate().map(move |(position, &view)| ((index, position), view))
        })
    }

    /// The storage in which the operands of `slot` now are.
    pub(super) fn storage_of(&self, slot: &Slot) -> Option<usize> {
        slot.operands
            .first()
            .map(|&((index, position), _)| self.effects[index].views[position].storage)
    }

    /// The operands inside `tensor` move with it, and those around it stay put. No operand may lie
    /// across its edge, and a row can move only if some operand is inside it.
    pub(super) fn slot(&self, tensor: View) -> Result<Slot, ErrorKind> {
        let inside = self.operands().filter(|&(_, view)| tensor.contains(view));
        let operands: Vec<_> = inside.map(|(it, view)| (it, view.start - tensor.start)).collect();
        let around = self.operands().filter(|&(_, view)| view.surrounds(tensor));
        let whole = around.min_by_key(|&(_, view)| (Reverse(view.len), view.start)).map(|it| it.0);
        let is_across =
            |view: View| view.overlaps(tensor) && !tensor.contains(view) && !view.contains(tensor);
        if self.views().any(is_across) || (whole.is_some() && operands.is_empty()) {
            return Err(ErrorKind::Overlap);
        }
        Ok(Slot { len: tensor.len, operands, whole })
    }

    /// Moves all the slots at once, or none.
    pub(super) fn bind(&mut self, pairs: &[(Slot, View)]) -> Result<(), ErrorKind> {
        let mut shortest_first: Vec<_> = pairs.iter().collect();
        shortest_first.sort_by_key(|(slot, _)| slot.len);
        // Pairs that name one operand must agree, except that a row overrules a longer tensor.
        let (mut effects, mut moved_by) = (self.effects.clone(), BTreeMap::<_, &Slot>::new());
        for (slot, new) in shortest_first {
            for &((index, position), offset) in &slot.operands {
                let offset = self.place_of_row(slot, (index, position)).unwrap_or(offset);
                let view = &mut effects[index].views[position];
                let to = View { storage: new.storage, start: new.start + offset, len: view.len };
                match moved_by.get(&(index, position)) {
                    None => *view = to,
                    Some(row) if row.whole.is_some() && row.len < slot.len => continue,
                    Some(_) if *view == to => continue,
                    Some(_) => return Err(ErrorKind::InvalidArgument),
                }
                moved_by.insert((index, position), slot);
            }
        }
        let now = |(index, position): Operand| effects[index].views[position];
        let has_left = |(&row, slot): (&Operand, &&Slot)| {
            slot.whole.is_some_and(|whole| !now(whole).contains(now(row)))
        };
        if moved_by.iter().any(has_left) {
            return Err(ErrorKind::Overlap);
        }
        let hides_a_move = |(old, new): (&Effect, &Effect)| {
            matches!(old.formula, Formula::HiddenCopy) && old.views[1] != new.views[1]
        };
        if self.effects.iter().zip(&effects).any(hides_a_move) {
            return Err(ErrorKind::InUse);
        }
        if effects.iter().any(Effect::races_with_itself) {
            return Err(ErrorKind::Overlap);
        }
        self.effects = effects;
        self.rows.extend(moved_by.iter().filter(|(_, slot)| slot.whole.is_some()).map(|it| it.0));
        Ok(())
    }

    /// A row keeps the place that it has now, when the tensor around it is bound.
    fn place_of_row(&self, slot: &Slot, operand: Operand) -> Option<usize> {
        let view = |(index, position): Operand| self.effects[index].views[position];
        let row = view(*self.rows.get(&operand)?);
        let all = slot.operands.iter().map(|&(other, offset)| (view(other), offset));
        let (whole, offset) = all.filter(|it| it.0.surrounds(row)).max_by_key(|it| it.0.len)?;
        Some(offset + row.start - whole.start)
    }

    /// No target repeats.
    pub(super) fn set_blocks(&mut self, new: &[(usize, usize)]) -> Result<(), ErrorKind> {
        let (mut effects, mut is_used) = (self.effects.clone(), false);
        for effect in &mut effects {
            let Formula::Scatter { moves, has_slot: true } = &mut effect.formula else { continue };
            (*moves, is_used) = (new.to_vec(), true);
            if new.iter().any(|&(to, from)| to.max(from) >= effect.views[0].len) {
                return Err(ErrorKind::OutOfRange);
            }
            if effect.races_with_itself() {
                return Err(ErrorKind::Overlap);
            }
        }
        self.effects = effects;
        is_used.then_some(()).ok_or(ErrorKind::NotFound)
    }

    pub(super) fn set(&mut self, slot: usize, value: i32) -> Result<(), ErrorKind> {
        self.effects.iter_mut().for_each(|effect| effect.scalars[slot] = value);
        let is_used = self.effects.iter().any(|effect| effect.slot() == Some(slot));
        is_used.then_some(()).ok_or(ErrorKind::NotFound)
    }
}
