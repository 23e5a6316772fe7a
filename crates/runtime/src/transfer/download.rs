//! Copying device tensors to the host, through the staging ring.

use super::chunks::{Chunks, Run};
use super::ring::{Port, Ring, Worker};
use super::slots::Part;
use super::{SourceIndex, Staging};
use crate::context::{Context, Effect};
use crate::order::WaitCheck;
use crate::refuse;
use crate::sync::{Mutex, rank};
use crate::tensor::Tensor;
use crate::work::{Op, Pair};
use gangway_core::{Access, Error, Origin, Result};
use std::collections::VecDeque;

type Write<'a> = dyn Fn(SourceIndex, u64, &[u8]) -> Result<()> + Sync + 'a;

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
    /// It sees the values after the work that is queued. Later writers wait for it. With a `check`,
    /// they ask that if they may, and let readers pass. With none, `write` must not use the tensors.
    pub fn download(
        &self,
        context: &Context,
        extracts: &[Extract<'_>],
        write: impl Fn(SourceIndex, u64, &[u8]) -> Result<()> + Sync,
        check: Option<WaitCheck>,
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
        let ring = self.for_runs(extracts.len(), total).ring(&[context], total, origin)?;
        drain(&ring, context, extracts, &write, check, origin)
    }
}

impl Tensor {
    /// Copies this device tensor of `context`, which is not empty, into `out`, which is as long.
    pub(super) fn download(&self, context: &Context, out: &mut [u8], origin: Origin) -> Result<()> {
        let _span = tracing::debug_span!("download", bytes = out.len()).entered();
        self.check_committed()?;
        let ring = Staging::DEFAULT.ring(&[context], out.len(), origin)?;
        let part_len = ring.cut.part_len;
        let parts: Vec<_> = out.chunks_mut(part_len).map(Mutex::<rank::Leaf, _>::new).collect();
        let write = |_, offset: u64, bytes: &[u8]| {
            parts[offset as usize / part_len].lock().copy_from_slice(bytes);
            Ok(())
        };
        let whole = Extract { tensor: self, to: (SourceIndex(0), 0) };
        drain(&ring, context, &[whole], &write, None, origin)
    }
}

/// Keeps every spare slot on its way from the device, and has the threads write those that arrive.
fn drain(
    ring: &Ring,
    context: &Context,
    extracts: &[Extract<'_>],
    write: &Write<'_>,
    check: Option<WaitCheck>,
    origin: Origin,
) -> Result<()> {
    let filled = extracts.iter().map(|it| it.tensor).filter(|it| !it.is_empty());
    let lease = context.tracker().lease(&Vec::from_iter(filled.map(|it| it.used(Access::Read))))?;
    check.into_iter().for_each(|check| lease.check_waits(check));
    let runs = extracts.iter().map(|&Extract { tensor, to: (source, offset) }| Run {
        source,
        offset,
        len: tensor.byte_len,
        strips: None,
    });
    let chunks = Mutex::<rank::Leaf, _>::new(Chunks::new(runs, ring.cut));
    let fetch = |port: &Port, part: &Part| {
        let view = |(index, bytes, in_slot)| {
            let Extract { tensor, .. }: Extract<'_> = extracts[index];
            (port.slots[part.slot()].byte_view(in_slot), tensor.byte_view(bytes))
        };
        let views: Vec<_> = part.chunk().runs().map(view).collect();
        let pairs = views.iter().map(|(to, from)| Pair { to, from }).collect();
        // SAFETY: the ends of each pair are equally long and not empty. The runs in the slot are
        // apart, and the leased tensors are only read.
        unsafe {
            port.stream.0.submit(&Op::CopyMany { pairs, is_alone: false }, Some(&lease), origin)
        }
    };
    let fetched: Vec<Mutex<rank::Staging, VecDeque<Part>>> =
        ring.workers.iter().map(|_| Mutex::default()).collect();
    let next_part = |Worker { index, ports, spare }: &Worker| {
        let mut fetched = fetched[*index].lock();
        while let Some(slot) = if fetched.is_empty() { spare.take() } else { spare.try_take() } {
            let Some(chunk) = chunks.lock().next() else { break };
            let mut parts = Part::all(slot, chunk, ring.cut.part_len).peekable();
            parts.peek().map_or(Ok(()), |part| fetch(&ports[0], part))?;
            fetched.extend(parts);
        }
        Ok::<_, Error>(fetched.pop_front().filter(|_| !ring.has_failed()))
    };
    ring.run(&|worker| {
        while let Some(part) = next_part(worker)? {
            let bytes = part.access(|| worker.ports[0].memory_of(&part).borrow(origin))?;
            write(part.chunk().source, part.offset(), &bytes[..part.bytes.len()])?;
        }
        Ok(())
    })
}
