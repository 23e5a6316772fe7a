//! The pipelined engine that empties a device tensor into ordinary memory.

use super::Staging;
use super::ring::Piece;
use crate::memory::Lease;
use crate::{Context, Tensor};
use gangway_core::{Access, Origin, Result};
use parking_lot::Mutex;
use std::collections::VecDeque;

impl Staging {
    /// Copies a device tensor of `context` that is not empty into `out`, which is as long.
    pub(super) fn download(
        &self,
        context: &Context,
        tensor: &Tensor,
        out: &mut [u8],
        origin: Origin,
    ) -> Result<()> {
        let _span = tracing::debug_span!("download", bytes = out.len()).entered();
        let ring = self.ring(&[context], out.len(), origin)?;
        let leases = [(context, Lease::new(&tensor.storage, Access::Read)?)];
        let chunks = Mutex::new((0..).step_by(ring.slot_len).zip(out.chunks_mut(ring.slot_len)));
        ring.run(&leases, |lanes, has_failed| {
            let lane = &lanes[0];
            let mut in_flight = VecDeque::new();
            let land = |(slot, chunk): (&Tensor, &mut [u8])| {
                chunk.copy_from_slice(&slot.borrow(origin)?[..chunk.len()]);
                Ok(())
            };
            for slot in lane.slots.iter().cycle().take_while(|_| !has_failed()) {
                if in_flight.len() == lane.slots.len() {
                    in_flight.pop_front().map_or(Ok(()), land)?;
                }
                let Some((start, chunk)) = chunks.lock().next() else { break };
                let piece = Piece { tensor, bytes: start..start + chunk.len(), in_slot: 0 };
                // SAFETY: the tensor is leased for reading, and a chunk lies in it and fits a slot.
                unsafe { lane.copy(slot, Access::Write, std::iter::once(piece)) }?;
                in_flight.push_back((slot, chunk));
            }
            in_flight.into_iter().try_for_each(land)
        })
    }
}
