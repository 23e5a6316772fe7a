//! Loads, stores and atomics.

use super::register::Taint;
use super::run::nonzero_bytes;
use super::step::Step;
use super::transfer::{Data, Request};
use crate::alu::atomic::Update;
use crate::lanes::{Lanes, Mask, each, has};
use crate::program::{Access, Instruction, Scope, Slot, Strong};
use crate::types::{Space, Type};
use crate::{Action, Result, address};

impl Data {
    /// The taint of the element of type `ty` that starts at a lane's `byte`.
    pub(super) fn element_taint(&self, lane: usize, byte: usize, ty: Type) -> Option<Taint> {
        let bytes = each(self.unwritten(lane) >> byte & 0xff);
        let bits = ty.extend(bytes.fold(0, |bits, byte| bits | 0xff << (8 * byte)));
        (bits != 0).then(|| Taint { bits, origin: self.origins[lane] })
    }
}

impl Step<'_, '_> {
    pub(super) fn load(
        &mut self,
        access: &Access,
        instruction: &Instruction,
        lanes: Mask,
    ) -> Result<()> {
        let &Access { space, offset, ty, size, strong } = access;
        let from = self.pointers(instruction.inputs[0], space, offset, lanes)?;
        if let Some(strong) = strong {
            each(lanes).for_each(|lane| self.observe(strong, lane, from.addresses[lane]));
        }
        self.with_data(|step, data| {
            step.fetch(&from, Request { size, action: Action::Read, strong }, lanes, data)?;
            if strong.is_some() {
                let value = |lane: usize| data.words[0][lane] & ty.mask();
                each(lanes).for_each(|lane| step.path.note_poll(from.addresses[lane], value(lane)));
            }
            for (index, &slot) in instruction.outputs.iter().enumerate() {
                step.unpack(data, index * ty.bytes(), ty, slot, lanes);
            }
            Ok(())
        })
    }

    /// Puts the element at `byte` of `data` in a register.
    #[inline]
    fn unpack(&mut self, data: &Data, byte: usize, ty: Type, slot: Slot, lanes: Mask) {
        let (words, shift) = (&data.words[byte / 8], byte % 8 * 8);
        let values: Lanes = std::array::from_fn(|lane| ty.extend(words[lane] >> shift));
        let register = self.register(slot);
        register.set(&values, lanes);
        if data.has_tags && ty.bits == 64 {
            register.set_tags(&data.tags[byte / 8], lanes);
        }
        for lane in each(data.tainted & lanes) {
            register.set_taint(lane, data.element_taint(lane, byte, ty));
        }
    }

    /// Puts a register at `byte` of `data`, after the elements before it.
    #[inline]
    fn pack(&self, slot: Slot, ty: Type, byte: usize, lanes: Mask, data: &mut Data) {
        let (register, shift, mask) = (self.read(slot), byte % 8 * 8, ty.mask());
        let kept = if shift == 0 { 0 } else { u64::MAX };
        for (word, value) in data.words[byte / 8].iter_mut().zip(&register.values) {
            *word = *word & kept | (value & mask) << shift;
        }
        if register.has_tags && ty.bits == 64 {
            (data.tags[byte / 8], data.has_tags) = (register.tags, true);
        }
        for lane in each(register.tainted & lanes) {
            let Some(Taint { bits, origin }) = register.taint(lane, mask) else { continue };
            // A byte in which a bit field has been set counts as written.
            let whole = !nonzero_bytes(!bits) & 0xff;
            let bytes = if origin.is_computed { nonzero_bytes(bits) } else { whole };
            if bytes != 0 {
                data.taint(lane, bytes << byte, origin);
            }
        }
    }

    pub(super) fn store(
        &mut self,
        access: &Access,
        instruction: &Instruction,
        lanes: Mask,
    ) -> Result<()> {
        let &Access { space, offset, ty, size, strong } = access;
        let to = self.pointers(instruction.inputs[0], space, offset, lanes)?;
        self.with_data(|step, data| {
            for (index, &slot) in instruction.inputs[1..].iter().enumerate() {
                step.pack(slot, ty, index * ty.bytes(), lanes, data);
            }
            step.put(&to, Request { size, action: Action::Write, strong }, lanes, data)
        })?;
        if let Some(strong) = strong {
            each(lanes).for_each(|lane| self.publish(strong, lane, to.addresses[lane], false));
        }
        Ok(())
    }

    pub(super) fn atomic(
        &mut self,
        access: &Access,
        update: Update,
        instruction: &Instruction,
        lanes: Mask,
    ) -> Result<()> {
        let &Access { space, offset, ty, size, strong } = access;
        let (inputs, usage) = (&instruction.inputs, "an atomic");
        let at = self.pointers(inputs[0], space, offset, lanes)?;
        let b = self.defined(inputs[1], lanes, ty.mask(), usage)?.values;
        let c = self.defined(inputs[2], lanes, ty.mask(), usage)?.values;
        let (request, start) =
            (Request { size, action: Action::Atomic, strong }, self.machine.rng.usize(..32));
        self.with_data(|step, data| {
            let (mut olds, mut taints) = ([0; 32], Vec::new());
            for lane in (0..32).map(|turn| (start + turn) % 32).filter(|&lane| has(lanes, lane)) {
                let address = at.addresses[lane];
                strong.inspect(|&strong| step.observe(strong, lane, address));
                step.fetch(&at, request, 1 << lane, data)?;
                match data.element_taint(lane, 0, ty) {
                    // An exchange only copies what was there.
                    Some(taint) if update == Update::Exchange => taints.push((lane, taint)),
                    Some(taint) => return Err(step.undefined(taint.origin, lane, usage)),
                    None => {}
                }
                let in_global = address::space_of(address) == Space::Global;
                olds[lane] = ty.extend(data.words[0][lane]);
                data.clear();
                data.words[0][lane] = update.apply(ty, olds[lane], [b[lane], c[lane]], in_global);
                step.put(&at, request, 1 << lane, data)?;
                strong.inspect(|&strong| step.publish(strong, lane, address, true));
            }
            if strong.is_some_and(|strong| strong.observes) {
                each(lanes).for_each(|lane| step.path.note_poll(at.addresses[lane], olds[lane]));
            }
            let output = step.register(instruction.outputs[0]);
            output.set(&olds, lanes);
            taints.into_iter().for_each(|(lane, taint)| output.set_taint(lane, Some(taint)));
            Ok(())
        })
    }

    fn observe(&mut self, strong: Strong, lane: usize, address: u64) {
        if strong.observes {
            self.machine.has_polled = true;
            // CUDA's own locks and last-block reductions have no fence after the atomic.
            let at_once = strong.acquires || (strong.is_legacy && self.machine.is_practical());
            let releases = (&self.block.order, &self.machine.releases);
            self.warp.order.observe(releases, (lane, address), scope_at(strong, address), at_once);
        }
    }

    fn publish(&mut self, strong: Strong, lane: usize, address: u64, continues: bool) {
        let strong = Strong { scope: scope_at(strong, address), ..strong };
        let (block, device) = (&mut self.block.order, &mut self.machine.releases);
        let before = device.capacity();
        self.warp.order.publish((block, device), (lane, address), strong, continues);
        // A block's own table goes with the block, and is bounded by the shadow of its writes.
        self.machine.spent += device.capacity().saturating_sub(before) * 64;
    }
}

/// Only its own block can see shared memory, whatever scope an access names.
fn scope_at(strong: Strong, address: u64) -> Scope {
    if address::space_of(address) == Space::Global { strong.scope } else { Scope::Block }
}
