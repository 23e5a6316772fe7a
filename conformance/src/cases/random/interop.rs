//! The steps that share tensors and streams with another library.
//!
//! That library is the backend itself for a loan, and a second context on it for an adoption.

use super::model::{Formula, View};
use super::program::{Interop, Operands, STREAMS};
use super::run::{Handle, Run, agree, compare, trace};
use crate::cases::imported_graphs::IMPORTS;
use crate::cases::support::copy_of;
use gangway_core::Capability::{AdoptedMemory, AdoptedStreams, DeviceAddresses};
use gangway_core::{Access, Command, DType, ErrorKind, Origin, Result};
use gangway_runtime::{Context, Place, Stream, Tensor};

/// The library whose memory is adopted.
pub(super) struct Owner {
    stream: Stream,
    /// The adopted tensors that it still holds.
    kept: Vec<(Tensor, View)>,
}

impl Owner {
    /// Checks that its next work sees all that was written. Every adopted tensor has been dropped.
    pub(super) fn check<'m>(&self, expected: impl Fn(View) -> &'m [i32]) -> Result<()> {
        self.kept.iter().try_for_each(|(tensor, view)| {
            compare(*view, &copy_of(&self.stream, tensor)?.to_vec()?, expected(*view))
        })
    }
}

impl Run<'_> {
    pub(super) fn interop(&mut self, s: usize, action: Interop, operands: &Operands) -> Result<()> {
        let context = self.context;
        let can_adopt = context.supports(AdoptedMemory) && context.supports(DeviceAddresses);
        match action {
            Interop::Lend => match self.operands(operands, |place| place != Place::Pageable)? {
                Some([a, b]) if !a.view.overlaps(b.view) => self.lend(s, &a, &b),
                _ => Ok(()),
            },
            Interop::AdoptBack if can_adopt => {
                let chosen = self.operands(operands, |place| place == Place::Device)?;
                chosen.map_or(Ok(()), |[a, _]| self.adopt_back(s, &a))
            }
            Interop::Adopt { len, owner_keeps }
                if can_adopt && context.supports(AdoptedStreams) =>
            {
                self.adopt(s, len, owner_keeps)
            }
            Interop::Import if IMPORTS.iter().all(|&needed| context.supports(needed)) => {
                match self.operands(operands, |place| place != Place::Pageable)? {
                    Some([a, b]) if !a.view.overlaps(b.view) => self.import(s, &a, &b),
                    _ => Ok(()),
                }
            }
            Interop::AdoptBack | Interop::Adopt { .. } | Interop::Import => Ok(()),
        }
    }

    fn lend(&mut self, s: usize, to: &Handle, from: &Handle) -> Result<()> {
        trace!(self, "s{s} lends {to} and {from} to a library that copies the second to the first");
        let stream = &self.streams[s];
        let written = stream.lend(&to.tensor, Access::Write)?;
        let read = stream.lend(&from.tensor, Access::Read)?;
        self.stall(stream)?;
        let copy = Command::Copy { to: written.buffer().region()?, from: read.buffer().region()? };
        // SAFETY: both are lent on this stream, which no other thread has. They are equally long
        // and apart.
        unsafe { self.backend.device().submit(stream.handle(), &copy, Origin::caller()) }?;

        agree(to.tensor.to_vec::<i32>(), Err(ErrorKind::InUse))?;
        let other = &self.streams[(s + 1) % STREAMS];
        if other.handle() != stream.handle() {
            agree(other.zero(&from.tensor), Err(ErrorKind::InUse))?;
        }
        self.effect(Formula::Copy, &[to.view, from.view]);
        Ok(())
    }

    fn adopt_back(&mut self, s: usize, lent: &Handle) -> Result<()> {
        trace!(self, "s{s} lends {lent}, and adopts it back");
        let (stream, access) = (&self.streams[s], Access::ReadWrite);
        let loan = stream.lend(&lent.tensor, access)?;
        let (address, owner) = (loan.buffer().kernel_address()?, lent.tensor.clone());
        // SAFETY: the owner holds the memory, and the borrower queues no work.
        let tensor =
            unsafe { stream.adopt_memory(address, [lent.view.len], DType::I32, access, owner) }?;
        self.handles.push(Handle { tensor, view: lent.view });
        Ok(())
    }

    fn adopt(&mut self, s: usize, len: usize, owner_keeps: bool) -> Result<()> {
        let (view, values) = (self.memory.allocate(len), self.fresh_values(len));
        trace!(self, "s{s} = the owner's stream; {view} = s{s}.adopt_memory({}..)", values[0]);
        let mut owner = match self.owner.take() {
            Some(owner) => owner,
            None => {
                Owner { stream: Context::new(self.backend.clone())?.stream()?, kept: Vec::new() }
            }
        };
        self.stall(&owner.stream)?;
        let theirs = owner.stream.upload([len], &values)?;
        let (raw, address) = (owner.stream.raw_stream()?, theirs.kernel_address()?);
        // SAFETY: the clones hold the stream and the memory. The upload is on that stream, and the
        // owner does not touch the memory again until the adopted tensor has been dropped.
        let tensor = unsafe {
            self.streams[s] = self.context.adopt_stream(raw, owner.stream.clone())?;
            let access = Access::ReadWrite;
            self.streams[s].adopt_memory(address, [len], DType::I32, access, theirs.clone())?
        };
        owner.kept.extend(owner_keeps.then_some((theirs, view)));
        self.owner = Some(owner);
        self.handles.push(Handle { tensor, view });
        self.effect(Formula::Values(values), &[view]);
        Ok(())
    }
}
