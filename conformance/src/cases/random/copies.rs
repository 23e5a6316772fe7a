//! The steps that copy lists of pairs, blocks and columns, or through another context.

use super::model::{Effect, Formula, Recording, View};
use super::program::{Choice, Lists, Number, Operands, STREAMS, Scatter, Work};
use super::run::{Handle, Run, agree, trace};
use gangway_core::{Access, Capability, DType, ErrorKind, Result};
use gangway_runtime::Place;

impl Lists {
    /// Its pairs, wrapped into so many rows, without those that repeat a target.
    pub(super) fn within(self, rows: usize) -> Vec<(usize, usize)> {
        let mut moves = Vec::<(usize, usize)>::new();
        for &(to, from) in &self.pairs[..self.count] {
            if moves.iter().all(|earlier| earlier.0 != to % rows) {
                moves.push((to % rows, from % rows));
            }
        }
        moves
    }
}

impl Run<'_> {
    /// Writes some of `a` from `b`.
    pub(super) fn scatter(&mut self, s: usize, how: Scatter, a: &Handle, b: &Handle) -> Result<()> {
        let (stream, len) = (self.streams[s].clone(), a.view.len);
        let (moves, seen) = match how {
            Scatter::Many => return self.copy_many(s, a, b),
            Scatter::Blocks(lists) if lists.count > 0 => {
                let moves = lists.within(len);
                trace!(self, "s{s}.copy_blocks({a}, {b}, {moves:?})");
                let (to, from): (Vec<_>, Vec<_>) = moves.iter().copied().unzip();
                (moves, stream.copy_blocks(&a.tensor, &to, &b.tensor, &from))
            }
            Scatter::Slot => {
                trace!(self, "s{s}.copy_blocks_by({a}, {b})");
                (vec![(0, 0)], stream.copy_blocks_by(&a.tensor, &b.tensor, &self.block_slot))
            }
            Scatter::Columns { to, from } if len % 2 == 0 => {
                trace!(self, "s{s}.copy_columns({a}, {to}, {b}, {from})");
                let [target, source] = [a, b].map(|it| it.tensor.reshape([len / 2, 2]));
                let moves = (0..len).step_by(2).map(|row| (row + to, row + from)).collect();
                (moves, stream.copy_columns(&target?, to..=to, &source?, from..=from))
            }
            _ => return Ok(()),
        };
        let formula = Formula::Scatter { moves, has_slot: matches!(how, Scatter::Slot) };
        self.unless_refused(seen, formula, &[a.view, b.view])
    }

    /// Fills, on another stream than `s`, one element that a graph's copies of rows have just used.
    /// Other steps seldom hit one before some wait has ordered the streams anyway.
    pub(super) fn disturb(&mut self, recording: &Recording, s: usize, which: Choice) -> Result<()> {
        let mut used = Vec::new();
        for Effect { formula, views, .. } in &recording.effects {
            let Formula::Scatter { moves, .. } = formula else { continue };
            for (view, at) in moves.iter().flat_map(|it| [(views[0], it.0), (views[1], it.1)]) {
                let element = View { start: view.start + at, len: 1, ..view };
                let holder = self.handles.iter().find(|it| it.view.contains(element));
                used.extend(holder.map(|it| it.part(element.start - it.view.start, 1)));
            }
        }
        let Some(element) = which.among(used).transpose()? else { return Ok(()) };
        let value = Number::Constant(self.fresh_values(1)[0]);
        self.queue_on((s + 1) % STREAMS, Work::Fill(value), &element, &element)
    }

    pub(super) fn through_peer(
        &mut self,
        s: usize,
        sends: bool,
        operands: &Operands,
    ) -> Result<()> {
        let Some([a, b]) = self.operands(operands, |place| place == Place::Device)? else {
            return Ok(());
        };
        let part = if sends { "there" } else { "back" };
        trace!(self, "copy {b} to another context, and on to {a}, with s{s} on the way {part}");
        let (own, other) = (self.streams[s].clone(), self.peer.stream()?);
        let (there, back) = if sends { (&own, &other) } else { (&other, &own) };
        let far = other.empty([a.view.len], DType::I32)?;
        there.copy(&far, &b.tensor)?;
        back.copy(&a.tensor, &far)?;
        self.effect(Formula::Values(self.memory.read(b.view).to_vec()), &[a.view]);
        Ok(())
    }

    pub(super) fn share(&mut self, s: usize, keeps: bool, operands: &Operands) -> Result<()> {
        let Some([a, b]) = self.operands(operands, |place| place == Place::Device)? else {
            return Ok(());
        };
        let made = self.context.empty_shareable([b.view.len], DType::I32);
        if !self.context.supports(Capability::ShareableMemory) {
            return agree(made, Err(ErrorKind::Unsupported));
        }
        let shared = Handle { tensor: made?, view: self.memory.allocate(b.view.len) };
        trace!(self, "{shared} = a shareable copy of {b} by s{s}, whose import is copied to {a}");
        self.streams[s].copy(&shared.tensor, &b.tensor)?;
        // SAFETY: the export waits for the copy, and dropping the import waits for its reader.
        let imported =
            unsafe { self.peer.import_shared(&shared.tensor.export_shared()?, Access::Read) }?;
        agree(self.peer.stream()?.zero(&imported), Err(ErrorKind::ReadOnly))?;
        self.streams[s].copy(&a.tensor, &imported)?;
        drop(imported);
        let values = self.memory.read(b.view).to_vec();
        self.effect(Formula::Values(values.clone()), &[shared.view]);
        self.effect(Formula::Values(values), &[a.view]);
        self.handles.extend(keeps.then_some(shared));
        Ok(())
    }

    fn copy_many(&mut self, s: usize, a: &Handle, b: &Handle) -> Result<()> {
        // An eager list is long enough to become a block copy.
        let count = a.view.len.min(if self.recorded.is_some() { 3 } else { 16 });
        let pair = |index| Ok([a.part(index, 1)?, b.part(count - 1 - index, 1)?]);
        let pairs = (0..count).map(pair).collect::<Result<Vec<_>>>()?;
        if pairs.iter().any(|[to, from]| to.view == from.view) {
            return Ok(());
        }
        trace!(self, "s{s}.copy_many(the first {count} of {a}, those of {b} in reverse)");
        let tensors = Vec::from_iter(pairs.iter().map(|[to, from]| (&to.tensor, &from.tensor)));
        let seen = self.streams[s].copy_many(&tensors);
        let all = vec![a.part(0, count)?.view, b.part(0, count)?.view];
        if Effect::new(Formula::Copy, all).races_with_itself() {
            return agree(seen, Err(ErrorKind::Overlap));
        }
        pairs.iter().for_each(|[to, from]| self.effect(Formula::Copy, &[to.view, from.view]));
        seen
    }
}
