//! Copying from one context's device to another's, through a ring with slots on both.

use super::Staging;
use super::ring::Port;
use crate::context::{Context, Effect};
use crate::order::{Claim, Wanted};
use crate::sync::{Mutex, rank};
use crate::tensor::Tensor;
use crate::work::{Op, Pair};
use gangway_core::{Access, Origin, Result};
use std::collections::VecDeque;
use std::ops::Range;

impl Staging {
    /// Copies between device tensors of two `contexts`, which are equally long and not empty.
    ///
    /// A device reaches only its own context's pinned memory, so the host moves each chunk from one
    /// slot to another. Meanwhile the source fills later slots, and the target empties earlier ones.
    pub(super) fn relay(
        &self,
        contexts: Pair<&Context>,
        Pair { to, from }: Pair<&Tensor>,
        origin: Origin,
    ) -> Result<()> {
        let _span = tracing::debug_span!("relay", bytes = to.byte_len).entered();
        contexts.to.check("copy", Effect::RunsEagerly)?;
        // A tensor from a capture may have no memory yet, and running out must write nothing.
        to.storage().check_writable(Access::Write).and_then(|()| to.region())?;
        let staging = Self { may_share_slots: false, ..*self };
        let ring = staging.ring(&[contexts.to, contexts.from], to.byte_len, origin)?;
        let [target, source] = Claim::both([
            Wanted { tracker: contexts.to.tracker(), used: to.used(Access::Write), stream: None },
            Wanted {
                tracker: contexts.from.tracker(),
                used: from.used(Access::Read),
                stream: None,
            },
        ])?;
        contexts.to.tracker().wait_all(&target.conflicts)?;
        contexts.from.tracker().wait_all(&source.conflicts)?;

        let starts = Mutex::<rank::Leaf, _>::new((0..to.byte_len).step_by(ring.cut.slot_len));
        let copy = |port: &Port, claim: &Claim<'_>, to: Tensor, from: Tensor| {
            let copy = Op::Copy(Pair { to: &to, from: &from });
            // SAFETY: the ends are equally long and not empty, and each byte is in one chunk.
            unsafe { port.stream.0.submit(&copy, Some(&claim.lease), origin) }
        };
        ring.run(&|worker| {
            let (upload, download, mut in_flight) =
                (&worker.ports[0], &worker.ports[1], VecDeque::new());
            let forward = |(slot, bytes): (usize, Range<usize>)| {
                let (filled, twin, len) = (&download.slots[slot], &upload.slots[slot], bytes.len());
                twin.borrow_mut::<u8>(Access::Write, origin)?[..len]
                    .copy_from_slice(&filled.borrow(origin)?[..len]);
                copy(upload, &target, to.byte_view(bytes), twin.byte_view(0..len))
            };
            for slot in (0..download.slots.len()).cycle().take_while(|_| !ring.has_failed()) {
                if in_flight.len() == download.slots.len() {
                    in_flight.pop_front().map_or(Ok(()), forward)?;
                }
                let Some(start) = starts.lock().next() else { break };
                let bytes = start..to.byte_len.min(start + ring.cut.slot_len);
                let room = download.slots[slot].byte_view(0..bytes.len());
                copy(download, &source, room, from.byte_view(bytes.clone()))?;
                in_flight.push_back((slot, bytes));
            }
            in_flight.into_iter().try_for_each(forward)
        })
    }
}
