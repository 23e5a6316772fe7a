//! Loading a checkpoint a tensor at a time, within a budget of device memory.

mod bundle;
mod queue;
mod supplier;

use crate::plan::check_room;
use crate::printable::quoted;
use crate::transfer::{Meter, Reader, Reading, Shards, with_trim};
use crate::{Allocation, Checkpoint, Loader};
use gangway_core::{ByteSize, Error, ErrorKind, Origin, Result};
use gangway_runtime::internal::Uploading;
use gangway_runtime::{Context, Tensor};
use queue::Queue;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, process, vec};
use supplier::{Allocate, Supplier};

/// A checkpoint's tensors on a device, with their names, in file order.
///
/// Other threads load ahead. What they have loaded, and the tensor that was given out last, stay
/// within the budget together. A tensor that is larger than the budget comes alone. Each tensor is
/// complete and owns its memory, and one that you keep no longer counts once you ask for the next.
///
/// An error ends the iterator. Dropping it stops the loading, and waits for the reads under way.
///
/// ```
/// # use gangway::Saver;
/// # use gangway::{ByteSize, Checkpoint, Loader, Tensor};
/// # let (ctx, folder) = (gangway::open("sim")?, tempfile::tempdir()?);
/// # Saver::new().save_folder([("bias", &Tensor::from_vec([2], vec![1, 2])?)], &folder)?;
/// for item in Loader::new().iterate(&Checkpoint::open(&folder)?, &ctx, ByteSize::mib(512))? {
///     let (name, tensor) = item?;
///     assert_eq!((&*name, tensor.to_vec::<i32>()?), ("bias", vec![1, 2]));
/// }
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct TensorIter {
    queue: Arc<Queue>,
    /// The rest of the bundle that is being given out.
    ready: vec::IntoIter<(String, Tensor)>,
    remaining: usize,
    supplier: Option<Supplier>,
    /// What `wait` found, for `next` to give.
    failure: Option<Error>,
    thread: Option<JoinHandle<()>>,
    /// A forked child has no such thread, and may find the queue locked for ever.
    process: u32,
}

impl Loader<'static> {
    /// Starts to load `checkpoint` [a tensor at a time](TensorIter), reading ahead within `device_budget`.
    /// It fails at once if the device has no room for the largest tensor.
    #[track_caller]
    pub fn iterate(
        self,
        checkpoint: &Checkpoint,
        ctx: &Context,
        device_budget: ByteSize,
    ) -> Result<TensorIter> {
        self.start_iterating(checkpoint, ctx, device_budget, None)
    }

    /// Like [`iterate`](Self::iterate), into memory that `allocate` gives: another library's, say,
    /// which it [adopts](gangway_runtime::Stream::adopt_memory). The tensors are views of that.
    ///
    /// `allocate` returns a tensor of the [allocation](Checkpoint::allocations)'s size on the device
    /// of `ctx`. It runs on the iterating thread, inside `next` and [`wait`](TensorIter::wait),
    /// while the other threads load what it has given so far. So a budget of [`ByteSize::MAX`] makes
    /// a whole load that hides a slow allocator's time.
    ///
    /// After [`OutOfMemory`](ErrorKind::OutOfMemory) it is asked again when less is read ahead. Any
    /// other error ends the iterator, and so does that one if nothing is read ahead.
    #[track_caller]
    pub fn iterate_with(
        self,
        checkpoint: &Checkpoint,
        ctx: &Context,
        device_budget: ByteSize,
        allocate: impl FnMut(&Allocation) -> Result<Tensor> + Send + 'static,
    ) -> Result<TensorIter> {
        self.start_iterating(checkpoint, ctx, device_budget, Some(Box::new(allocate)))
    }

    #[track_caller]
    fn start_iterating(
        self,
        checkpoint: &Checkpoint,
        ctx: &Context,
        device_budget: ByteSize,
        allocate: Option<Box<Allocate>>,
    ) -> Result<TensorIter> {
        self.check_not_shareable("an iterator over tensors")?;
        let (origin, mut shards) = (Origin::caller(), Shards::default());
        checkpoint.iter().for_each(|(_, tensor)| shards.add(tensor));
        shards.check_readable(self.disk_reads)?;
        // Another allocator may have room in its cache, of which the driver knows nothing.
        if allocate.is_none()
            && let Some((name, largest)) = checkpoint.iter().max_by_key(|(_, it)| it.size())
        {
            check_room(ctx, largest.size()).map_err(|error| error.context(quoted(name)))?;
        }
        let bundles = bundle::of(checkpoint, ctx, device_budget);
        let total = bundles.iter().map(|bundle| bundle.size).sum();
        let (mut staging, spare) = shards.staging(&self, true);
        // Any other tensor may come in strips, which threads cannot share.
        staging.may_share_slots &= checkpoint.iter().all(|(_, tensor)| tensor.run().is_some());
        let ring = staging.start_for_batches(ctx, checkpoint.len(), total, origin)?;
        let (queue, supplier) = match allocate {
            None => (Queue::new(bundles, ctx.clone(), device_budget), None),
            Some(allocate) => (
                Queue::awaiting(bundles.len(), ctx.clone()),
                Some(Supplier::new(bundles, ctx.clone(), device_budget, allocate)),
            ),
        };
        let queue = Arc::new(queue);
        let load = {
            let (queue, ctx) = (queue.clone(), ctx.clone());
            move || {
                let loaded = with_trim([&ctx], || self.feed(&queue, ring, total, spare));
                loaded.unwrap_or_else(|error| queue.fail(error));
            }
        };
        let thread = Some(thread::Builder::new().name("gangway-load".into()).spawn(load)?);
        let (ready, remaining) = (Vec::new().into_iter(), checkpoint.len());
        let process = process::id();
        Ok(TensorIter { queue, ready, remaining, supplier, failure: None, thread, process })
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

impl TensorIter {
    /// Waits up to `timeout` for the next item, and returns whether `next` has it at hand, or is at
    /// the end. A loop over this can look for a reason to stop while a large tensor loads.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    fn wait_until(&mut self, deadline: Option<Instant>) -> bool {
        if !self.is_ready() {
            self.failure = self.refill(deadline).err();
        }
        self.is_ready()
    }

    fn is_ready(&self) -> bool {
        self.remaining == 0 || self.ready.len() > 0 || self.failure.is_some()
    }

    fn refill(&mut self, deadline: Option<Instant>) -> Result<()> {
        if self.process != process::id() {
            let message = "an iterator over tensors cannot go on in a forked child";
            return Err(Error::new(ErrorKind::Forked, message));
        }
        self.supplier.iter_mut().try_for_each(|supplier| supplier.top_up(&self.queue))?;
        if let Some(bundle) = self.queue.take(deadline)? {
            self.ready = bundle.into_iter();
            self.supplier.iter_mut().for_each(Supplier::taken);
        }
        Ok(())
    }

    fn end(&mut self) {
        (self.remaining, self.supplier) = (0, None);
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

impl Iterator for TensorIter {
    type Item = Result<(String, Tensor)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 {
            self.end();
            return None;
        }
        self.wait_until(None);
        if let Some(error) = self.failure.take() {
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

impl FusedIterator for TensorIter {}

impl Drop for TensorIter {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for TensorIter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorIter").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
