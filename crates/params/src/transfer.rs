//! The loading engine: feeding the runtime's staging ring, or host tensors, from shards and tensors.
//!
//! A tensor that is wanted just as it is stored is read straight into a slot. Any other is
//! gathered: its pieces are read into a small window, and converted on their way to the slot.

pub(crate) mod block;
pub(crate) mod convert;
mod gather;
mod host;
mod inputs;
mod job;
mod reader;

pub(crate) use gather::NEIGHBOURLY_GAP;
pub(crate) use host::in_parallel;
pub(crate) use inputs::Inputs;
pub(crate) use reader::{LONGEST_READ, Reader, Reading};

use crate::background::Relay;
use crate::deadlock::Needs;
use crate::loader::OnProgress;
use crate::source::Shard;
use crate::{DiskReads, Loader, StoredTensor};
use gangway_core::{ByteSize, Error, ErrorKind, Origin, Result};
use gangway_runtime::internal::{Staging, Upload};
use gangway_runtime::{Context, Place, Progress, Tensor};
use host::HostTargets;
use job::Job;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

/// A user's source waits on a network rather than on a core.
const THREADS_FOR_SOURCES: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// Bytes to read, and the tensors that get them.
#[derive(Default)]
pub(crate) struct Transfer {
    uploads: Vec<Upload>,
    inputs: Inputs,
    on_host: HostTargets,
    shards: Shards,
}

impl Transfer {
    /// Fills `targets`, which are in any places and of the size of `stored`. Calls come in file
    /// order, and no two targets overlap.
    pub(crate) fn add_stored(
        &mut self,
        stored: &StoredTensor,
        targets: impl IntoIterator<Item = Tensor>,
    ) -> Result<()> {
        self.shards.add(stored);
        let mut targets: Vec<_> = targets.into_iter().filter(|it| !it.is_empty()).collect();
        for target in targets.extract_if(.., |it| it.place() != Place::Device) {
            self.on_host.0.push((Job::new(stored)?, target));
        }
        if !targets.is_empty() {
            self.uploads.push(self.inputs.stored(stored, targets)?);
        }
        Ok(())
    }

    /// Fills `targets` on devices, if there are any, from a tensor of bytes in any place.
    pub(crate) fn add_span(&mut self, span: &Tensor, targets: impl Iterator<Item = Tensor>) {
        let mut targets = targets.peekable();
        if targets.peek().is_some() && !span.is_empty() {
            self.uploads.push(self.inputs.span(span, targets));
        }
    }

    /// Checks every shard and target, and returns once the bytes are in place.
    pub(crate) fn run(self, loader: &mut Loader<'_>) -> Result<()> {
        self.shards.check_readable(loader.disk_reads)?;
        let guards = self.inputs.guards()?;
        let host_bytes: Vec<_> = guards.iter().map(|guard| guard.as_deref()).collect();
        let spans = self.on_host.spans();
        let mut outs = spans.spans().iter().map(Tensor::write_bytes).collect::<Result<Vec<_>>>()?;

        let (mut staging, spare) = self.shards.staging(loader, self.inputs.is_buffered());
        // Threads that share slots wait for each other, which pays only if the link is the limit.
        staging.may_share_slots &= !self.inputs.is_slow_to_gather();
        let mut callback = loader.progress.take();
        let reading = Reading::of(loader);
        let task = reading.relay.filter(|_| self.shards.has_sources()).map(|it| it.task.clone());
        let needs = Needs::of_load(task);
        let check = Some(needs.clone().wait_check());
        let ran =
            staging.start_checked(&self.uploads, check, Origin::caller()).and_then(|uploading| {
                let mut so_far = uploading.progress();
                so_far.total = so_far.total + self.on_host.size();
                let meter = Meter::new(so_far, callback.as_deref_mut(), reading.relay);
                let room = spare / uploading.threads().max(1);
                uploading.run(|uploader| {
                    needs.add_this_thread();
                    let mut reader = Reader::new(reading, room);
                    while let Some(mut slot) = uploader.next_slot()? {
                        self.inputs.read(&mut reader, &host_bytes, slot.wants, slot.bytes())?;
                        meter.add(slot.send()?)?;
                    }
                    Ok(())
                })?;
                // The slots are idle now, so the windows can have their share.
                let room = staging.budget.get();
                let threads = staging.most_threads().min(room.div_ceil(LONGEST_READ)).max(1);
                let reader = || Reader::new(reading, room / threads);
                host::fill(self.on_host.units(&spans, &mut outs), threads, reader, |it| {
                    meter.add(it)
                })
            });
        loader.progress = callback;
        ran.and_then(|()| self.shards.check_unchanged())
    }
}

/// The shards that some tensors read.
#[derive(Default)]
pub(crate) struct Shards(BTreeMap<u64, Arc<Shard>>);

impl Shards {
    pub(crate) fn add(&mut self, stored: &StoredTensor) {
        for shard in stored.shards() {
            self.0.entry(shard.id).or_insert_with(|| shard.clone());
        }
    }

    /// In the order of opening.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Shard>> {
        self.0.values()
    }

    fn has_sources(&self) -> bool {
        self.0.values().any(|shard| !shard.is_file())
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.0.values().try_for_each(|shard| shard.check_unchanged())
    }

    pub(crate) fn check_readable(&self, reads: DiskReads) -> Result<()> {
        self.check_unchanged()?;
        let mut direct = self.0.values().filter(|_| reads == DiskReads::Direct);
        direct.try_for_each(|it| it.file().map_or(Ok(()), |file| file.check_direct(&it.path)))
    }

    /// Shares out the loader's budget: the ring, and the bytes that are left for each kind of buffer
    /// that a read passes through on its way to a slot.
    pub(crate) fn staging(&self, loader: &Loader<'_>, is_buffered: bool) -> (Staging, usize) {
        let has_sources = self.has_sources();
        let buffers = usize::from(is_buffered || loader.disk_reads == DiskReads::Direct)
            + usize::from(has_sources && loader.relay.is_some());
        let Staging { budget, threads, .. } = loader.staging;
        let ring = ByteSize::new(budget.get() / if buffers > 0 { 2 } else { 1 });
        let threads = threads.or(has_sources.then_some(THREADS_FOR_SOURCES));
        // One slow request to a source must not hold up the reads beside it.
        (
            Staging { budget: ring, threads, may_share_slots: !has_sources },
            ring.get() / buffers.max(1),
        )
    }
}

/// The progress of a transfer that has not begun. Only the runtime can make such a value.
pub(crate) fn nothing_done(total: ByteSize) -> Result<Progress> {
    let mut progress = Staging::DEFAULT.start(&[], Origin::caller())?.progress();
    progress.total = total;
    Ok(progress)
}

/// Counts the bytes that are done, and finds out whether to go on.
pub(crate) struct Meter<'a, 'c> {
    state: Mutex<(Progress, Option<&'a mut OnProgress<'c>>)>,
    relay: Option<&'a Relay>,
}

impl<'a, 'c> Meter<'a, 'c> {
    pub(crate) fn new(
        so_far: Progress,
        callback: Option<&'a mut OnProgress<'c>>,
        relay: Option<&'a Relay>,
    ) -> Self {
        Self { state: Mutex::new((so_far, callback)), relay }
    }

    pub(crate) fn add(&self, bytes: ByteSize) -> Result<()> {
        self.relay.map_or(Ok(()), Relay::check_awaited)?;
        let (so_far, report) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        so_far.done = so_far.done + bytes;
        // It is put back only if it says to go on, so the threads that are still finishing do not call
        // one that broke or panicked.
        let Some(callback) = report.take() else { return Ok(()) };
        if callback(*so_far).is_break() {
            let message = format!("cancelled after {} of {}", so_far.done, so_far.total);
            return Err(Error::new(ErrorKind::Cancelled, message));
        }
        *report = Some(callback);
        Ok(())
    }
}

/// Runs `work`, and then gives back to the driver what it left in the caches of `contexts`: pinned
/// memory always, and device memory too after a failure.
pub(crate) fn with_trim<'c, T>(
    contexts: impl IntoIterator<Item = &'c Context>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let before = held_by(distinct(contexts));
    let result = work();
    trim(before, result.as_ref().err());
    result
}

fn held(ctx: &Context) -> ByteSize {
    ctx.stats().device.reserved + ctx.stats().pinned.reserved
}

fn held_by(contexts: Vec<Context>) -> Vec<(ByteSize, Context)> {
    contexts.into_iter().map(|ctx| (held(&ctx), ctx)).collect()
}

/// Memory that cannot be trimmed now is only cached, which does not change the result.
fn trim(before: Vec<(ByteSize, Context)>, failure: Option<&Error>) {
    for (held_before, ctx) in before {
        if failure.is_none() {
            _ = ctx.trim_pinned();
        } else if ctx.trim().is_err() || held(&ctx) > held_before {
            // A wait that failed has left copies in flight.
            _ = ctx.synchronize().and_then(|()| ctx.trim());
        }
    }
}

pub(crate) fn distinct<'c>(contexts: impl IntoIterator<Item = &'c Context>) -> Vec<Context> {
    let mut seen = Vec::new();
    for ctx in contexts {
        if !seen.contains(ctx) {
            seen.push(ctx.clone());
        }
    }
    seen
}
