//! The steps that the host takes outside any capture.

use super::model::Formula;
use super::program::{Eager, Number, Operands};
use super::run::{Handle, Run, agree, compare, trace};
use crate::cases::parameter_sync::checkpoint_of_ints;
use gangway_core::{Capability, DType, DeviceClass, ErrorKind, Result};
use gangway_runtime::{Place, Stream, Tensor};

impl Run<'_> {
    pub(super) fn eager(&mut self, s: usize, action: Eager, operands: &Operands) -> Result<()> {
        let stream = self.streams[s].clone();
        match action {
            Eager::New { place, len } => _ = self.new_tensor(s, place, len)?,
            Eager::Handed { len, to } => {
                let (view, value) = (self.memory.allocate(len), self.fresh_values(1)[0]);
                trace!(self, "{view} = s{s}.empty(), filled with {value} on s{to}");
                let tensor = stream.empty([len], DType::I32)?;
                self.streams[to].fill(&tensor, value)?;
                self.handles.push(Handle { tensor, view });
                self.effect(Formula::Fill(Number::Constant(value)), &[view]);
            }
            Eager::Read => {
                if let Some([a, _]) = self.operands(operands, |_| true)? {
                    self.read(&a)?;
                }
            }
            Eager::Write => {
                if let Some([a, _]) = self.operands(operands, |place| place != Place::Device)? {
                    self.rewrite(&a)?;
                }
            }
            Eager::BesideGuard { writes } => {
                let within_one = Operands { tensors: [operands.tensors[0]; 2], ..*operands };
                if let Some([a, b]) = self.operands(&within_one, |place| place != Place::Device)? {
                    self.beside_guard(s, writes, &a, &b)?;
                }
            }
            Eager::ReadBack => {
                if let Some([a, _]) = self.operands(operands, |_| true)? {
                    trace!(self, "s{s}.download({a})");
                    let expected = self.memory.read(a.view).to_vec();
                    self.downloads.push((stream.download(&a.tensor)?, a.view, expected));
                }
            }
            Eager::MovePinned => {
                if let Some([a, _]) = self.operands(operands, |place| place == Place::Pinned)? {
                    let (mut tensor, view) = (a.tensor, self.memory.allocate(a.view.len));
                    trace!(self, "{view} = s{s}.move_pinned({})", a.view);
                    stream.move_pinned(&mut tensor)?;
                    self.handles.push(Handle { tensor, view });
                    self.effect(Formula::Copy, &[view, a.view]);
                }
            }
            Eager::Refresh => {
                if let Some(both) = self.operands(operands, |place| place == Place::Device)? {
                    self.refresh(&both[..if both[0].view.overlaps(both[1].view) { 1 } else { 2 }])?;
                }
            }
            Eager::Record => {
                trace!(self, "e{} = s{s}.record_event()", self.events.len());
                self.events.push(stream.record_event()?);
            }
            Eager::Wait(event) => {
                if let Some(e) = event.index(self.events.len()) {
                    trace!(self, "s{s}.wait_event(e{e})");
                    stream.wait_event(&self.events[e])?;
                }
            }
            Eager::Query(event) => {
                if let Some(e) = event.index(self.events.len()) {
                    trace!(self, "e{e}.query()");
                    self.events[e].query()?;
                }
            }
            Eager::Await(event) => {
                if let Some(e) = event.index(self.events.len()) {
                    trace!(self, "e{e}.synchronize()");
                    self.events[e].synchronize()?;
                }
            }
            Eager::Synchronize => {
                trace!(self, "s{s}.synchronize()");
                stream.synchronize()?;
            }
            Eager::RenewStream => {
                trace!(self, "s{s} = a new stream");
                drop((stream, self.streams.remove(s)));
                self.streams.insert(s, self.context.stream()?);
            }
            Eager::Trim => {
                trace!(self, "trim()");
                self.context.trim()?;
            }
            Eager::Growable { len } => self.growable(s, len)?,
            Eager::Recommit(growable) => self.recommit(s, growable)?,
            Eager::Sleep => self.sleep(s, operands)?,
            Eager::ThroughPeer { sends } => self.through_peer(s, sends, operands)?,
            Eager::Share { keeps } => self.share(s, keeps, operands)?,
            Eager::Stall => {
                trace!(self, "keep s{s} busy");
                self.stall(&stream)?;
            }
        }
        Ok(())
    }

    pub(super) fn read(&mut self, a: &Handle) -> Result<()> {
        trace!(self, "{a}.to_vec()");
        compare(a.view, &a.tensor.to_vec()?, self.memory.read(a.view))
    }

    /// Checks a host tensor through a guard, and gives it fresh values.
    pub(super) fn rewrite(&mut self, a: &Handle) -> Result<()> {
        let values = self.fresh_values(a.view.len);
        trace!(self, "{a}.write() = {}..", values[0]);
        let mut guard = a.tensor.write()?;
        compare(a.view, &guard, self.memory.read(a.view))?;
        guard.copy_from_slice(&values);
        self.effect(Formula::Values(values), &[a.view]);
        Ok(())
    }

    fn beside_guard(&mut self, s: usize, writes: bool, a: &Handle, b: &Handle) -> Result<()> {
        let (values, value) = (self.fresh_values(a.view.len), self.fresh_values(1)[0]);
        let is_whole =
            a.tensor.context().is_some() && !self.context.supports(Capability::CoherentHostMemory);
        let conflicts = is_whole || a.view.overlaps(b.view);
        let unless = |is_refused| if is_refused { Err(ErrorKind::InUse) } else { Ok(()) };
        trace!(
            self,
            "with {a} guarded (written: {writes}), {b}.read() and s{s}.fill({b}, {value})"
        );
        let reader = (!writes).then(|| a.tensor.read::<i32>()).transpose()?;
        let writer = writes.then(|| a.tensor.write::<i32>()).transpose()?;
        let read =
            b.tensor.read::<i32>().and_then(|it| compare(b.view, &it, self.memory.read(b.view)));
        agree(read, unless(conflicts && writes))?;
        agree(self.streams[s].fill(&b.tensor, value), unless(conflicts))?;
        if !conflicts {
            self.effect(Formula::Fill(Number::Constant(value)), &[b.view]);
        }
        reader.iter().try_for_each(|it| compare(a.view, it, self.memory.read(a.view)))?;
        if let Some(mut writer) = writer {
            compare(a.view, &writer, self.memory.read(a.view))?;
            writer.copy_from_slice(&values);
            self.effect(Formula::Values(values), &[a.view]);
        }
        Ok(())
    }

    fn refresh(&mut self, weights: &[Handle]) -> Result<()> {
        let values: Vec<_> = weights.iter().map(|it| self.fresh_values(it.view.len)).collect();
        for (weight, values) in weights.iter().zip(&values) {
            trace!(self, "refresh {weight} with {}..", values[0]);
            self.effect(Formula::Values(values.clone()), &[weight.view]);
        }
        let names = ["a", "b"].into_iter();
        let stored: Vec<_> = names.clone().zip(values.iter().map(Vec::as_slice)).collect();
        checkpoint_of_ints(&stored)?.refresh(names.zip(weights.iter().map(|it| &it.tensor)))
    }

    /// A tensor with fresh values, in `place` or else in pinned memory.
    pub(super) fn new_tensor(&mut self, s: usize, place: Place, len: usize) -> Result<Handle> {
        let (view, values) = (self.memory.allocate(len), self.fresh_values(len));
        let can_be = place != Place::Mapped || self.context.supports(Capability::HostRegistration);
        let place = if can_be { place } else { Place::Pinned };
        trace!(self, "{view} = {place} {}.., through s{s}", values[0]);
        let tensor = match place {
            Place::Mapped => self.context.register(values.clone())?.tensor().clone(),
            Place::Pageable => Tensor::from_vec([len], values.clone())?,
            _ => {
                let tensor = self.context.empty_in(place, [len], DType::I32)?;
                self.streams[s].upload_into(&tensor, &values)?;
                tensor
            }
        };
        self.effect(Formula::Values(values), &[view]);
        let handle = Handle { tensor, view };
        self.handles.push(handle.clone());
        Ok(handle)
    }

    /// A GPU finishes small work before the next step is queued, which would hide any race.
    pub(super) fn stall(&self, stream: &Stream) -> Result<()> {
        let is_fast = self.context.info().class == DeviceClass::Gpu;
        let (len, fills) = if is_fast { (16 << 20, 16) } else { (1 << 10, 1) };
        let len = self.context.info().limits.max_allocation.get().min(len);
        let ballast = stream.empty([len], DType::U8)?;
        (0..fills).try_for_each(|_| stream.zero(&ballast))
    }
}
