//! Copying a device tensor into pageable memory, through the staging ring.

use super::Staging;
use crate::context::Context;
use crate::sync::{Mutex, rank};
use crate::tensor::Tensor;
use crate::work::{Op, Pair};
use gangway_core::{Access, Origin, Result};
use std::collections::VecDeque;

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
