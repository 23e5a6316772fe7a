//! Loading a checkpoint a tensor at a time, within a budget of device memory.

mod group;
mod queue;

use crate::plan::check_room;
use crate::printable::quoted;
use crate::transfer::{Meter, Reader, Reading, Shards, with_trim};
use crate::{Checkpoint, Loader};
use gangway_core::{ByteSize, Error, ErrorKind, Origin, Result};
use gangway_runtime::internal::Uploading;
use gangway_runtime::{Context, Tensor};
use queue::Queue;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fmt, process, vec};

/// A checkpoint's tensors on a device, with their names, in file order.
///
/// Other threads load ahead. What they have loaded, and the tensor that was given out last, stay
/// within the budget together. A tensor that is larger than the budget comes alone. Each tensor is
/// complete and owns its memory, and one that you keep no longer counts once you ask for the next.
///
/// An error ends the stream. Dropping it stops the loading, and waits for the reads under way.
///
/// ```
/// # use gangway::Saver;
/// # use gangway::{ByteSize, Checkpoint, Tensor};
/// # let (ctx, folder) = (gangway::open("sim")?, tempfile::tempdir()?);
/// # Saver::new().save_folder([("bias", &Tensor::from_vec([2], vec![1, 2])?)], &folder)?;
/// for item in Checkpoint::open(&folder)?.stream(&ctx, ByteSize::mib(512))? {
///     let (name, tensor) = item?;
///     assert_eq!((&*name, tensor.to_vec::<i32>()?), ("bias", vec![1, 2]));
/// }
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct TensorStream {
    queue: Arc<Queue>,
    /// The rest of the group that is being given out.
    ready: vec::IntoIter<(String, Tensor)>,
    remaining: usize,
    thread: Option<JoinHandle<()>>,
    /// A forked child has no such thread, and may find the queue locked for ever.
    process: u32,
}

impl Loader<'static> {
    /// Starts to load `checkpoint` as a [stream](TensorStream), reading ahead within `device_budget`.
    /// It fails at once if the device has no room for the largest tensor.
    #[track_caller]
    pub fn stream(
        self,
        checkpoint: &Checkpoint,
        ctx: &Context,
        device_budget: ByteSize,
    ) -> Result<TensorStream> {
        let (origin, mut shards) = (Origin::caller(), Shards::default());
        checkpoint.iter().for_each(|(_, tensor)| shards.add(tensor));
        shards.check_readable(self.disk_reads)?;
        if let Some((name, largest)) = checkpoint.iter().max_by_key(|(_, tensor)| tensor.size()) {
            check_room(ctx, largest.size()).map_err(|error| error.context(quoted(name)))?;
        }
        let groups = group::of(checkpoint, ctx, device_budget);
        let total = groups.iter().map(|group| group.size).sum();
        let (staging, spare) = shards.staging(&self, true);
        let ring = staging.start_for_batches(ctx, total, origin)?;
        let queue = Arc::new(Queue::new(groups, ctx.clone(), device_budget));
        let load = {
            let (queue, ctx) = (queue.clone(), ctx.clone());
            move || {
                let loaded = with_trim([&ctx], || self.feed(&queue, ring, total, spare));
                loaded.unwrap_or_else(|error| queue.fail(error));
            }
        };
        let thread = Some(thread::Builder::new().name("gangway-load".into()).spawn(load)?);
        let (ready, remaining) = (Vec::new().into_iter(), checkpoint.len());
        Ok(TensorStream { queue, ready, remaining, thread, process: process::id() })
    }

    fn feed(
        mut self,
        queue: &Queue,
        ring: Uploading<'_>,
        total: ByteSize,
        spare: usize,
    ) -> Result<()> {
        let (mut so_far, mut callback) = (ring.progress(), self.progress.take());
        so_far.total = total;
        let (reading, room) = (Reading::of(&self), spare / ring.threads());
        let meter = Meter::new(so_far, callback.as_deref_mut(), reading.relay);
        ring.run(|uploader| {
            let mut reader = Reader::new(reading, room);
            // The other threads may be asleep in the queue, so it has to hear of a failure at once.
            let worked = Error::catch_panic("a transfer's callback", || {
                while let Some(mut turn) = queue.next_turn(uploader)? {
                    while queue.is_open()
                        && let Some(sent) = turn.work().send_slot(uploader, &mut reader)?
                    {
                        meter.add(sent)?;
                        turn.sent = turn.sent + sent;
                    }
                }
                Ok(())
            });
            worked.inspect_err(|error| queue.fail(error.clone()))
        })
    }
}

impl TensorStream {
    fn refill(&mut self) -> Result<()> {
        if self.process != process::id() {
            let message = "a stream of tensors cannot go on in a forked child";
            return Err(Error::new(ErrorKind::Forked, message));
        }
        self.ready = self.queue.take()?.into_iter();
        Ok(())
    }

    fn end(&mut self) {
        self.remaining = 0;
        match self.thread.take() {
            Some(thread) if self.process == process::id() => {
                self.queue.close();
                _ = thread.join();
                self.queue.clear();
            }
            inherited => std::mem::forget(inherited),
        }
    }
}

impl Iterator for TensorStream {
    type Item = Result<(String, Tensor)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 {
            self.end();
            return None;
        }
        if self.ready.len() == 0
            && let Err(error) = self.refill()
        {
            self.end();
            return Some(Err(error));
        }
        self.remaining -= 1;
        self.ready.next().map(Ok)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining.min(1), Some(self.remaining))
    }
}

impl FusedIterator for TensorStream {}

impl Drop for TensorStream {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for TensorStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorStream").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
