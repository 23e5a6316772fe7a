//! One thread's work in an upload: filling parts of slots, and sending the slots that are full.

use super::chunks::{Chunks, Cut};
use super::ring::{Port, Worker};
use super::slots::Part;
use super::{SourceIndex, Upload, Uploading};
use crate::context::Context;
use crate::order::Lease;
use crate::refuse;
use crate::sync::{Mutex, rank};
use crate::tensor::WriteGuard;
use crate::work::{Op, Pair, RowCopy};
use gangway_core::{Access, ByteSize, Capability, Result};
use std::collections::VecDeque;

/// The bytes of some uploads that no thread has taken yet.
pub(super) struct Unfilled {
    cut: Cut,
    /// The rest of the chunk that last got a slot, and the chunks after it.
    rest: Mutex<rank::Staging, (VecDeque<Part>, Chunks)>,
}

impl Unfilled {
    pub(super) fn new(uploads: &[Upload], cut: Cut) -> Self {
        let chunks = Chunks::new(uploads.iter().map(Upload::run), cut);
        Self { cut, rest: Mutex::new((VecDeque::new(), chunks)) }
    }

    fn next(&self, worker: &Worker) -> Option<Part> {
        let (parts, chunks) = &mut *self.rest.lock();
        if parts.is_empty() {
            let chunk = chunks.next()?;
            parts.extend(Part::all(worker.spare.take()?, chunk, self.cut.part_len));
        }
        parts.pop_front()
    }
}

/// One thread's handle on an upload.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Uploader<'a, 'u> {
    pub(super) uploading: &'a Uploading<'u>,
    pub(super) worker: &'a Worker,
}

/// Pinned memory that is waiting for a run of a source's bytes: a slot, or a part of a shared one.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Slot<'a, 'u> {
    /// The source that it wants bytes of, and where they start there.
    pub wants: (SourceIndex, u64),
    uploader: &'a Uploader<'a, 'u>,
    uploads: &'a [Upload],
    leases: &'a [Lease<'u>],
    /// It is dropped before `part`, which lets another chunk have the slot.
    guard: WriteGuard<'a, u8>,
    part: Part,
}

impl<'u> Uploader<'_, 'u> {
    /// The next slot to fill, once the device has finished with it. `None` when there are no more.
    pub fn next_slot(&mut self) -> Result<Option<Slot<'_, 'u>>> {
        let Uploading { unfilled, uploads, leases, .. } = self.uploading;
        self.slot_for(unfilled, uploads, leases)
    }

    pub(super) fn slot_for<'s>(
        &'s mut self,
        unfilled: &Unfilled,
        uploads: &'s [Upload],
        leases: &'s [Lease<'u>],
    ) -> Result<Option<Slot<'s, 'u>>> {
        let Uploading { ring, origin, .. } = self.uploading;
        if unfilled.cut != ring.cut {
            refuse!(InvalidArgument, "the batch was cut for a ring with other slots");
        }
        let Some(part) = unfilled.next(self.worker).filter(|_| !ring.has_failed()) else {
            return Ok(None);
        };
        let memory = self.worker.ports[0].memory_of(&part);
        let guard = part.access(|| memory.borrow_mut(Access::Write, *origin))?;
        let wants = (part.chunk().source, part.offset());
        Ok(Some(Slot { wants, uploader: self, uploads, leases, guard, part }))
    }

    /// Whether a kernel should make the copies of port `index`. It closes the gaps that the link has
    /// between short copies, but would take compute units from any other work.
    fn is_alone(&self, index: usize, context: &Context) -> Result<bool> {
        let ring = &self.uploading.ring;
        let is_other =
            |stream| ring.workers.iter().all(|it| it.ports[index].stream.0.index != stream);
        let is_wanted = !ring.shares_slots() && context.supports(Capability::BatchedCopies);
        Ok(is_wanted && context.tracker().is_idle(is_other)?)
    }

    /// Queues the copies from the slot of `part`, which is full, to the targets on port `index`.
    fn send(
        &self,
        part: &Part,
        index: usize,
        uploads: &[Upload],
        lease: Option<&Lease<'_>>,
    ) -> Result<()> {
        let (Port { stream, slots, .. }, origin) =
            (&self.worker.ports[index], self.uploading.origin);
        let mut views = Vec::new();
        for (upload, bytes, in_slot) in part.chunk().runs() {
            let upload = &uploads[upload];
            let at = upload.strips.map(|strips| strips.locate(upload.len(), bytes.start));
            let start = at.as_ref().map_or(bytes.start, |at| at.offset);
            for to in upload.targets.iter().filter(|it| it.context() == Some(stream.context())) {
                let from = slots[part.slot()].byte_view(in_slot.clone());
                match at.as_ref().and_then(|at| at.rows(bytes.len())) {
                    Some(rows) => {
                        let ends = Pair { to, from: &from };
                        let op = Op::CopyRows(Box::new(RowCopy { ends, rows, table: None }));
                        // SAFETY: the rows of a strip are apart and lie within the target, and no
                        // other chunk has their bytes. The slot holds them end to end.
                        unsafe { stream.0.submit(&op, lease, origin) }?;
                    }
                    None => views.push((to.byte_view(start..start + bytes.len()), from)),
                }
            }
        }
        if views.is_empty() {
            return Ok(());
        }
        let pairs = views.iter().map(|(to, from)| Pair { to, from }).collect();
        let is_alone = self.is_alone(index, stream.context())?;
        // SAFETY: the ends of each pair are equally long and not empty. The targets are apart, and
        // each of their bytes is in one chunk.
        unsafe { stream.0.submit(&Op::CopyMany { pairs, is_alone }, lease, origin) }
    }
}

impl Slot<'_, '_> {
    /// Room for exactly those bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.guard[..self.part.bytes.len()]
    }

    /// Returns how many bytes it held. The thread that completes a slot queues the copies to every
    /// target.
    pub fn send(self) -> Result<ByteSize> {
        // Locals are dropped in reverse, so on an error the guard still goes before the part.
        let Self { part, guard, uploader, uploads, leases, .. } = self;
        let (ports, len) = (&uploader.worker.ports, part.bytes.len());
        for port in &ports[1..] {
            let twin = port.memory_of(&part);
            twin.borrow_mut::<u8>(Access::Write, uploader.uploading.origin)?[..len]
                .copy_from_slice(&guard[..len]);
        }
        drop(guard);
        if part.finish() {
            (0..ports.len())
                .try_for_each(|it| uploader.send(&part, it, uploads, leases.get(it)))?;
        }
        Ok(ByteSize::new(len))
    }
}
