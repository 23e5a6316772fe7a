//! The pipelined engine that fills device tensors from any source of bytes.

use super::Staging;
use super::chunks::{Chunk, Chunks};
use super::ring::{Lane, Piece};
use crate::context::Effect;
use crate::memory::Lease;
use crate::{Context, Place, Tensor, refuse};
use gangway_core::{Access, ByteSize, Origin, Result};
use parking_lot::Mutex;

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
        self.targets.first().map_or(0, |target| target.len)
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

impl Staging {
    /// Runs `uploads`, and returns when the bytes are on the devices.
    ///
    /// `read(source, offset, slot)` fills all of `slot`, and is called from several threads.
    /// Uploads that are neighbours in the list and in their source are read together. `progress`
    /// is called after each read, by one thread at a time.
    ///
    /// An error from either stops the transfer, and leaves the targets partly written. Meanwhile
    /// any other use of a target's storage waits, so the callbacks must not use one.
    #[track_caller]
    pub fn upload(
        &self,
        uploads: &[Upload],
        read: impl Fn(SourceIndex, u64, &mut [u8]) -> Result<()> + Sync,
        progress: impl FnMut(Progress) -> Result<()> + Send,
    ) -> Result<()> {
        self.upload_for(uploads, read, progress, Origin::caller())
    }

    pub(super) fn upload_for(
        &self,
        uploads: &[Upload],
        read: impl Fn(SourceIndex, u64, &mut [u8]) -> Result<()> + Sync,
        progress: impl FnMut(Progress) -> Result<()> + Send,
        origin: Origin,
    ) -> Result<()> {
        let mut targets = sorted_targets(uploads)?;
        let mut contexts = Vec::new();
        for &(context, _) in &targets {
            if !contexts.contains(&context) {
                context.check("upload", Effect::RunsEagerly)?;
                contexts.push(context);
            }
        }
        let total: ByteSize = uploads.iter().map(|upload| ByteSize::new(upload.len())).sum();
        if total == ByteSize::ZERO {
            return Ok(());
        }
        let _span = tracing::debug_span!("upload", bytes = total.get()).entered();
        let mut ring = self.ring(&contexts, total.get(), origin)?;
        ring.batch_where_idle()?;

        // Taking leases in the order of their storages keeps two transfers from deadlocking.
        targets.dedup_by(|a, b| a.1.shares_storage(b.1));
        let leases = targets
            .iter()
            .map(|&(context, target)| Ok((context, Lease::new(&target.storage, Access::Write)?)));
        let leases = leases.collect::<Result<Vec<_>>>()?;

        let chunks = Mutex::new(Chunks::new(uploads, ring.slot_len));
        let progress = Mutex::new((progress, Progress { done: ByteSize::ZERO, total }));
        ring.run(&leases, |lanes, has_failed| {
            for turn in (0..lanes[0].slots.len()).cycle().take_while(|_| !has_failed()) {
                let Some(chunk) = chunks.lock().next() else { break };
                let mut bytes = lanes[0].slots[turn].borrow_mut(Access::Write, origin)?;
                read(chunk.source, chunk.offset, &mut bytes[..chunk.len])?;
                for lane in &lanes[1..] {
                    let mut twin = lane.slots[turn].borrow_mut::<u8>(Access::Write, origin)?;
                    twin[..chunk.len].copy_from_slice(&bytes[..chunk.len]);
                }
                drop(bytes);
                for lane in lanes {
                    // SAFETY: the targets are leased, apart and on the device, and each of their
                    // bytes goes to one thread, in a chunk that fits a slot.
                    unsafe { lane.copy(&lane.slots[turn], Access::Read, chunk.pieces(lane)) }?;
                }
                let (report, so_far) = &mut *progress.lock();
                so_far.done = so_far.done + ByteSize::new(chunk.len);
                report(*so_far)?;
            }
            Ok(())
        })
    }
}

/// The targets that have bytes, in the order of their storages, once they are known to be usable.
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
            if target.len != upload.len() {
                refuse!(WrongShape, "{target:?} does not take an upload of {} bytes", upload.len());
            }
            if !target.is_empty() {
                // A tensor from a capture may have no memory yet, and must get it before a stream is held.
                target.region()?;
                targets.push((context, target));
            }
        }
    }
    targets.sort_unstable_by_key(|(_, target)| (target.storage.id(), target.offset));
    if let Some(pair) = targets.windows(2).find(|pair| pair[0].1.overlaps(pair[1].1)) {
        refuse!(Overlap, "two uploads write the same bytes of {:?}", pair[1].1);
    }
    Ok(targets)
}

impl Chunk<'_> {
    fn pieces<'a>(&'a self, lane: &'a Lane) -> impl Iterator<Item = Piece<'a>> {
        self.parts.iter().flat_map(move |(upload, bytes)| {
            let in_slot = (upload.offset + bytes.start as u64 - self.offset) as usize;
            let here = upload.targets.iter().filter(|t| t.context() == Some(lane.stream.context()));
            here.map(move |tensor| Piece { tensor, bytes: bytes.clone(), in_slot })
        })
    }
}
