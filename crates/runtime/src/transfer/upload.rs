//! Filling device tensors from any source of bytes.

use super::Staging;
use super::chunks::{Chunk, Chunks};
use super::ring::{Port, Ring, Worker};
use crate::context::{Context, Effect};
use crate::order::{Lease, Use, WaitCheck};
use crate::refuse;
use crate::storage::Place;
use crate::sync::{Mutex, rank};
use crate::tensor::{Tensor, WriteGuard};
use crate::work::{Op, Pair};
use gangway_core::{Access, ByteSize, Capability, Origin, Result};

/// Which of the caller's sources some bytes come from: one file of several, say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceIndex(pub usize);

/// A run of bytes in a source, and the device tensors that get them.
#[derive(Clone, Debug)]
pub struct Upload {
    pub(super) source: SourceIndex,
    pub(super) offset: u64,
    targets: Vec<Tensor>,
}

impl Upload {
    /// Fills each of `targets` with the bytes from `offset` on, which are read once. The targets
    /// are equally large, and can be on different contexts.
    pub fn new(
        source: SourceIndex,
        offset: u64,
        targets: impl IntoIterator<Item = Tensor>,
    ) -> Self {
        Self { source, offset, targets: targets.into_iter().collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.targets.first().map_or(0, |target| target.byte_len)
    }
}

/// How far a transfer has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Bytes that have been read and queued.
    pub done: ByteSize,
    /// Bytes to read in all.
    pub total: ByteSize,
}

/// Some uploads that are ready to run. Until it is dropped, any other use of a target waits.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Uploading<'a> {
    /// One for each context, in the order of a worker's ports.
    leases: Vec<Lease<'a>>,
    ring: Ring,
    chunks: Mutex<rank::Leaf, Chunks<'a>>,
    total: ByteSize,
    origin: Origin,
    _span: tracing::Span,
}

/// One thread's part in an upload.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Uploader<'a, 'u> {
    uploading: &'a Uploading<'u>,
    worker: &'a Worker,
    slots_taken: usize,
}

/// Pinned memory that is waiting for a run of a source's bytes.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Slot<'a, 'u> {
    /// The source that it wants bytes of, and where they start there.
    pub wants: (SourceIndex, u64),
    uploader: &'a Uploader<'a, 'u>,
    index: usize,
    chunk: Chunk<'a>,
    guard: WriteGuard<'a, u8>,
}

impl Staging {
    /// Checks `uploads`, makes a ring for them, and waits for the work that uses their targets.
    /// Uploads that are neighbours in the list and in their source will be read together.
    pub fn start<'a>(&self, uploads: &'a [Upload], origin: Origin) -> Result<Uploading<'a>> {
        self.start_checked(uploads, None, origin)
    }

    /// Like [`start`](Self::start). Each call that would wait for a target asks `check` if it may.
    pub fn start_checked<'a>(
        &self,
        uploads: &'a [Upload],
        check: Option<WaitCheck>,
        origin: Origin,
    ) -> Result<Uploading<'a>> {
        // The source is the user's code. If it could use the rest of a target's storage, it could
        // come to wait behind a call that waits for the upload.
        self.start_leasing(uploads, |target| target.storage().used(Access::Write), check, origin)
    }

    /// `leased` gives the bytes that others are kept from for a target's sake.
    pub(super) fn start_leasing<'a>(
        &self,
        uploads: &'a [Upload],
        leased: fn(&Tensor) -> Use<'_>,
        check: Option<WaitCheck>,
        origin: Origin,
    ) -> Result<Uploading<'a>> {
        let targets = sorted_targets(uploads)?;
        let by_context = || targets.chunk_by(|a, b| a.0 == b.0);
        let contexts: Vec<_> = by_context().map(|targets| targets[0].0).collect();
        contexts.iter().try_for_each(|context| context.check("upload", Effect::RunsEagerly))?;
        let total: ByteSize = uploads.iter().map(|upload| ByteSize::new(upload.len())).sum();
        let span = tracing::debug_span!("upload", bytes = total.get());
        let ring = span.in_scope(|| self.ring(&contexts, total.get(), origin))?;
        // Every transfer takes its contexts in the same order, so two cannot deadlock.
        let lease = |targets: &[(&'a Context, &'a Tensor)]| {
            let uses = targets.iter().map(|(_, target)| leased(target));
            let lease = targets[0].0.tracker().lease(&uses.collect::<Vec<_>>())?;
            check.iter().for_each(|check| lease.check_waits(check.clone()));
            Ok(lease)
        };
        let leases = by_context().map(lease).collect::<Result<_>>()?;
        let chunks = Mutex::new(Chunks::new(uploads, ring.slot_len));
        Ok(Uploading { leases, ring, chunks, total, origin, _span: span })
    }
}

impl Uploading<'_> {
    /// The progress before any slot is sent.
    pub fn progress(&self) -> Progress {
        Progress { done: ByteSize::ZERO, total: self.total }
    }

    /// Runs `feed` on each of the ring's threads, and returns when all that they sent is on the
    /// devices. An error stops the other threads, and leaves the targets partly written.
    pub fn run(self, feed: impl Fn(&mut Uploader<'_, '_>) -> Result<()> + Sync) -> Result<()> {
        let _span = self._span.enter();
        self.ring.run(|worker| feed(&mut Uploader { uploading: &self, worker, slots_taken: 0 }))
    }

    /// Whether the context of a worker's port `index` has no work but this upload's.
    fn is_alone(&self, index: usize, context: &Context) -> Result<bool> {
        let is_other =
            |stream| self.ring.workers.iter().all(|it| it[index].stream.0.index != stream);
        Ok(context.supports(Capability::BatchedCopies) && context.tracker().is_idle(is_other)?)
    }
}

impl<'u> Uploader<'_, 'u> {
    /// The next slot to fill, once the device has finished with it. `None` when there are no more.
    pub fn next_slot(&mut self) -> Result<Option<Slot<'_, 'u>>> {
        let Uploading { ring, chunks, origin, .. } = self.uploading;
        let Some(chunk) = chunks.lock().next().filter(|_| !ring.has_failed()) else {
            return Ok(None);
        };
        let slots = &self.worker[0].slots;
        let index = self.slots_taken % slots.len();
        self.slots_taken += 1;
        let guard = slots[index].borrow_mut(Access::Write, *origin)?;
        Ok(Some(Slot { wants: (chunk.source, chunk.offset), uploader: self, index, chunk, guard }))
    }
}

impl Slot<'_, '_> {
    /// Room for exactly those bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.guard[..self.chunk.len]
    }

    /// Queues the copies to every target, and returns how many bytes the slot held.
    pub fn send(self) -> Result<ByteSize> {
        let Self { uploader: Uploader { uploading, worker, .. }, index, chunk, guard, .. } = self;
        for port in &worker[1..] {
            let mut twin = port.slots[index].borrow_mut::<u8>(Access::Write, uploading.origin)?;
            twin[..chunk.len].copy_from_slice(&guard[..chunk.len]);
        }
        drop(guard);
        for (port_index, (port, lease)) in worker.iter().zip(&uploading.leases).enumerate() {
            let views: Vec<_> = chunk.views(port, &port.slots[index]).collect();
            let pairs: Vec<_> = views.iter().map(|(to, from)| Pair { to, from }).collect();
            if !pairs.is_empty() {
                let is_alone = uploading.is_alone(port_index, port.stream.context())?;
                let op = Op::CopyMany { pairs, is_alone };
                // SAFETY: the ends of each pair are equally long and not empty. The targets are
                // apart, and each of their bytes is in one chunk.
                unsafe { port.stream.0.submit(&op, Some(lease), uploading.origin) }?;
            }
        }
        Ok(ByteSize::new(chunk.len))
    }
}

/// The targets that have bytes, in the order of their contexts and storages, once they are checked.
fn sorted_targets(uploads: &[Upload]) -> Result<Vec<(&Context, &Tensor)>> {
    let mut targets = Vec::with_capacity(uploads.len());
    for upload in uploads {
        if upload.offset.checked_add(upload.len() as u64).is_none() {
            refuse!(SizeOverflow, "an upload from offset {} overflows", upload.offset);
        }
        for target in &upload.targets {
            let (Place::Device, Some(context)) = (target.place(), target.context()) else {
                refuse!(WrongPlace, "an upload goes to device tensors, not to {target:?}");
            };
            if target.byte_len != upload.len() {
                refuse!(WrongShape, "{target:?} does not take an upload of {} bytes", upload.len());
            }
            if !target.is_empty() {
                // A tensor from a capture may have no memory yet, and running out must write nothing.
                context.driver().check_process()?;
                target.check_committed().and_then(|()| target.region())?;
                targets.push((context, target));
            }
        }
    }
    targets.sort_unstable_by_key(|(context, it)| (context.id(), it.storage().id(), it.offset));
    if let Some(pair) = targets.windows(2).find(|pair| pair[0].1.overlaps(pair[1].1)) {
        refuse!(Overlap, "two uploads write the same bytes of {:?}", pair[1].1);
    }
    Ok(targets)
}

impl Chunk<'_> {
    /// For each target on `port`'s context, its part of this chunk and where that is in `slot`.
    fn views(&self, port: &Port, slot: &Tensor) -> impl Iterator<Item = (Tensor, Tensor)> {
        self.parts.iter().flat_map(move |(upload, bytes)| {
            let start = (upload.offset + bytes.start as u64 - self.offset) as usize;
            let here =
                upload.targets.iter().filter(|it| it.context() == Some(port.stream.context()));
            here.map(move |it| {
                (it.byte_view(bytes.clone()), slot.byte_view(start..start + bytes.len()))
            })
        })
    }
}
