//! Copying device tensors to the host, through the staging ring.

use super::chunks::{Chunk, Chunks, Run};
use super::{SourceIndex, Staging};
use crate::context::{Context, Effect};
use crate::refuse;
use crate::sync::{Mutex, rank};
use crate::tensor::Tensor;
use crate::work::{Op, Pair};
use gangway_core::{Access, Origin, Result};
use std::collections::VecDeque;

/// A device tensor, and where its bytes belong among the caller's files.
#[derive(Clone, Copy, Debug)]
pub struct Extract<'a> {
    /// The tensor.
    pub tensor: &'a Tensor,
    /// Which file, and where in it.
    pub to: (SourceIndex, u64),
}

impl Staging {
    /// Gives `write` every byte of some tensors of `context` once, from several threads, with where
    /// it belongs. Tensors that are neighbours in the list and in their file are given together.
    ///
    /// It sees the values after the work that is queued. Later writers wait for it, so `write`
    /// must not use the tensors.
    pub fn download(
        &self,
        context: &Context,
        extracts: &[Extract<'_>],
        write: impl Fn(SourceIndex, u64, &[u8]) -> Result<()> + Sync,
        origin: Origin,
    ) -> Result<()> {
        context.check("download", Effect::Blocks)?;
        let filled = || extracts.iter().map(|it| it.tensor).filter(|it| !it.is_empty());
        for &Extract { tensor, to: (_, offset) } in extracts {
            tensor.check_reachable(context)?;
            if offset.checked_add(tensor.byte_len as u64).is_none() {
                refuse!(SizeOverflow, "a download to offset {offset} overflows");
            }
        }
        filled().try_for_each(Tensor::check_committed)?;
        let total = filled().fold(0, |sum, it| it.byte_len.saturating_add(sum));
        let _span = tracing::debug_span!("download", bytes = total).entered();
        let ring = self.ring(&[context], total, origin)?;
        let uses: Vec<_> = filled().map(|it| it.used(Access::Read)).collect();
        let lease = context.tracker().lease(&uses)?;
        let runs = extracts.iter().map(|&Extract { tensor, to: (source, offset) }| Run {
            source,
            offset,
            len: tensor.byte_len,
            strips: None,
        });
        let chunks = Mutex::<rank::Leaf, _>::new(Chunks::new(runs, ring.slot_len));
        let land = |(slot, chunk): (&Tensor, Chunk)| {
            write(chunk.source, chunk.offset, &slot.borrow(origin)?[..chunk.len])
        };
        ring.run(|worker| {
            let (port, mut in_flight) = (&worker[0], VecDeque::new());
            for slot in port.slots.iter().cycle().take_while(|_| !ring.has_failed()) {
                if in_flight.len() == port.slots.len() {
                    in_flight.pop_front().map_or(Ok(()), land)?;
                }
                let Some(chunk) = chunks.lock().next() else { break };
                let view = |(index, bytes, in_slot)| {
                    let Extract { tensor, .. }: Extract<'_> = extracts[index];
                    (slot.byte_view(in_slot), tensor.byte_view(bytes))
                };
                let views: Vec<_> = chunk.parts().map(view).collect();
                let pairs = views.iter().map(|(to, from)| Pair { to, from }).collect();
                let copy = Op::CopyMany { pairs, is_alone: false };
                // SAFETY: the ends of each pair are equally long and not empty. The parts of the
                // slot are apart, and the leased tensors are only read.
                unsafe { port.stream.0.submit(&copy, Some(&lease), origin) }?;
                in_flight.push_back((slot, chunk));
            }
            in_flight.into_iter().try_for_each(land)
        })
    }
}

impl Tensor {
    /// Copies this device tensor of `context`, which is not empty, into `out`, which is as long.
    pub(super) fn download(&self, context: &Context, out: &mut [u8], origin: Origin) -> Result<()> {
        let _span = tracing::debug_span!("download", bytes = out.len()).entered();
        self.check_committed()?;
        let ring = Staging::DEFAULT.ring(&[context], out.len(), origin)?;
        let lease = context.tracker().lease(&[self.used(Access::Read)])?;
        let chunks = (0..).step_by(ring.slot_len).zip(out.chunks_mut(ring.slot_len));
        let chunks = Mutex::<rank::Leaf, _>::new(chunks);
        let land = |(slot, chunk): (&Tensor, &mut [u8])| {
            chunk.copy_from_slice(&slot.borrow(origin)?[..chunk.len()]);
            Ok(())
        };
        ring.run(|worker| {
            let (port, mut in_flight) = (&worker[0], VecDeque::new());
            for slot in port.slots.iter().cycle().take_while(|_| !ring.has_failed()) {
                if in_flight.len() == port.slots.len() {
                    in_flight.pop_front().map_or(Ok(()), land)?;
                }
                let Some((start, chunk)) = chunks.lock().next() else { break };
                let to = slot.byte_view(0..chunk.len());
                let from = self.byte_view(start..start + chunk.len());
                let copy = Op::Copy(Pair { to: &to, from: &from });
                // SAFETY: the ends are equally long and not empty, and the leased one is only read.
                unsafe { port.stream.0.submit(&copy, Some(&lease), origin) }?;
                in_flight.push_back((slot, chunk));
            }
            in_flight.into_iter().try_for_each(land)
        })
    }
}
