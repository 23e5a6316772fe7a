//! Filling device tensors from any source of bytes.

use super::chunks::Run;
use super::ring::Ring;
use super::uploader::{Unfilled, Uploader};
use super::{Staging, Strips};
use crate::context::{Context, Effect};
use crate::order::{Lease, Use, WaitCheck};
use crate::refuse;
use crate::storage::Place;
use crate::tensor::Tensor;
use gangway_core::{Access, ByteSize, Origin, Result};

/// Which of the caller's sources some bytes come from: one file of several, say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceIndex(pub usize);

/// A run of bytes in a source, and the device tensors that get them.
#[derive(Clone, Debug)]
pub struct Upload {
    source: SourceIndex,
    offset: u64,
    pub(super) targets: Vec<Tensor>,
    pub(super) strips: Option<Strips>,
}

impl Upload {
    /// Fills each of `targets` with the bytes from `offset` on, which are read once. The targets
    /// are equally large, and can be on different contexts.
    pub fn new(
        source: SourceIndex,
        offset: u64,
        targets: impl IntoIterator<Item = Tensor>,
    ) -> Self {
        Self { source, offset, targets: targets.into_iter().collect(), strips: None }
    }

    /// Has the source give the bytes strip by strip. A slot then wants bytes of one strip alone.
    #[must_use]
    pub fn in_strips(self, strips: Option<Strips>) -> Self {
        Self { strips, ..self }
    }

    pub(super) fn run(&self) -> Run {
        Run { source: self.source, offset: self.offset, len: self.len(), strips: self.strips }
    }

    pub(super) fn len(&self) -> usize {
        self.targets.first().map_or(0, |target| target.byte_len)
    }
}

/// How far a transfer has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Bytes that have been read.
    pub done: ByteSize,
    /// Bytes to read in all.
    pub total: ByteSize,
}

/// Some uploads that are ready to run. Until it is dropped, any other use of a target waits.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Uploading<'a> {
    /// One for each context, in the order of a worker's ports.
    pub(super) leases: Vec<Lease<'a>>,
    pub(super) ring: Ring,
    pub(super) uploads: &'a [Upload],
    pub(super) unfilled: Unfilled,
    total: ByteSize,
    pub(super) origin: Origin,
    _span: tracing::Span,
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
        let total = total(uploads);
        let span = tracing::debug_span!("upload", bytes = total.get());
        let mut staging = self.for_runs(uploads.len(), total.get());
        staging.may_share_slots &= uploads.iter().all(|upload| upload.strips.is_none());
        let ring = span.in_scope(|| staging.ring(&contexts, total.get(), origin))?;
        // Every transfer takes its contexts in the same order, so two cannot deadlock.
        let lease = |targets: &[(&'a Context, &'a Tensor)]| {
            let uses = targets.iter().map(|(_, target)| leased(target));
            let lease = targets[0].0.tracker().lease(&uses.collect::<Vec<_>>())?;
            check.iter().for_each(|check| lease.check_waits(check.clone()));
            Ok(lease)
        };
        let leases = by_context().map(lease).collect::<Result<_>>()?;
        Ok(Uploading::new(uploads, leases, ring, origin, span))
    }
}

impl<'a> Uploading<'a> {
    pub(super) fn new(
        uploads: &'a [Upload],
        leases: Vec<Lease<'a>>,
        ring: Ring,
        origin: Origin,
        span: tracing::Span,
    ) -> Self {
        let unfilled = Unfilled::new(uploads, ring.cut);
        Self { leases, ring, uploads, unfilled, total: total(uploads), origin, _span: span }
    }

    /// How many threads it runs.
    pub fn threads(&self) -> usize {
        self.ring.threads
    }

    /// The progress before any slot is sent.
    pub fn progress(&self) -> Progress {
        Progress { done: ByteSize::ZERO, total: self.total }
    }

    /// Runs `feed` on each of the ring's threads, and returns when all that they sent is on the
    /// devices. An error stops the other threads, and leaves the targets partly written.
    pub fn run(self, feed: impl Fn(&mut Uploader<'_, '_>) -> Result<()> + Sync) -> Result<()> {
        let _span = self._span.enter();
        self.ring.run(&|worker| feed(&mut Uploader { uploading: &self, worker }))
    }
}

fn total(uploads: &[Upload]) -> ByteSize {
    uploads.iter().map(|upload| ByteSize::new(upload.len())).sum()
}

/// The targets that have bytes, in the order of their contexts and storages, once they are checked.
pub(super) fn sorted_targets(uploads: &[Upload]) -> Result<Vec<(&Context, &Tensor)>> {
    let mut targets = Vec::with_capacity(uploads.len());
    for upload in uploads {
        if upload.offset.checked_add(upload.len() as u64).is_none() {
            refuse!(SizeOverflow, "an upload from offset {} overflows", upload.offset);
        }
        if let Some(strips) = upload.strips.filter(|it| !it.suit(upload.len())) {
            refuse!(WrongShape, "{strips:?} do not divide an upload of {} bytes", upload.len());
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
                target.storage().check_writable(Access::Write)?;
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
