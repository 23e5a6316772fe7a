//! Filling and uploading batches ahead of the consumer.

use super::{Nested, tensors_of};
use crate::order::Points;
use crate::{Context, Stream, Tensor};
use gangway_core::{Access, Error, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll, Waker};
use std::thread::{self, JoinHandle, ThreadId};

const DEFAULT_WORKERS: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// Settings for a [`Prefetcher`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PrefetcherBuilder {
    context: Context,
    workers: NonZeroUsize,
    depth: Option<NonZeroUsize>,
}

impl Context {
    /// Starts describing a [`Prefetcher`], with two workers.
    pub fn prefetch(&self) -> PrefetcherBuilder {
        PrefetcherBuilder { context: self.clone(), workers: DEFAULT_WORKERS, depth: None }
    }
}

impl PrefetcherBuilder {
    /// How many threads fill batches.
    pub fn workers(self, workers: NonZeroUsize) -> Self {
        Self { workers, ..self }
    }

    /// How many batches exist at most, counting the consumer's and those that the device is still
    /// computing on. It is two more than the workers unless set.
    pub fn depth(self, depth: NonZeroUsize) -> Self {
        Self { depth: Some(depth), ..self }
    }

    /// Starts the workers. Each takes the next of `items` and calls `fill` to make a batch of
    /// pinned tensors from it, which a side stream uploads. For an indexed data set, pass `0..len`.
    pub fn start<I, B>(
        self,
        items: I,
        fill: impl Fn(&Context, I::Item) -> Result<B> + Send + Sync + 'static,
    ) -> Result<Prefetcher<B>>
    where
        I: IntoIterator<IntoIter: Send + 'static>,
        B: Nested + Send + 'static,
    {
        let depth = self.depth.unwrap_or(self.workers.saturating_add(2)).get();
        let state = State {
            unused_permits: depth,
            returned_permits: VecDeque::new(),
            reader: None,
            taken: 0,
            end: None,
            ready: BTreeMap::new(),
            waker: None,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let maker = Arc::new(Maker { fill, stream: self.context.stream()? });
        let items = Mutex::new(items.into_iter());
        let job = Arc::new(Job { shared: shared.clone(), items, maker: Arc::downgrade(&maker) });
        let mut prefetcher = Prefetcher {
            shared,
            workers: Vec::new(),
            delivered: 0,
            lent: None,
            _maker: maker,
            context: self.context,
        };
        for _ in 0..self.workers.get().min(depth) {
            let (job, builder) =
                (job.clone(), thread::Builder::new().name("gangway-prefetch".into()));
            prefetcher.workers.push(builder.spawn(move || job.work())?);
        }
        Ok(prefetcher)
    }
}

/// Batches on the device, in their source's order. It is an [`Iterator`], and
/// [can be awaited](Self::into_async) instead.
///
/// A worker's error or panic comes in its batch's place, and ends the sequence. Dropping it stops
/// the workers, and waits for any call of `fill` in progress.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let total = stream.upload([1], &[0])?;
/// for batch in ctx.prefetch().start(1..=4, |ctx, n| ctx.pinned_from([1], &[n]))? {
///     stream.add_assign(&total, &batch?)?;
/// }
/// assert_eq!(total.to_vec::<i32>()?, [10]);
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Prefetcher<B> {
    shared: Arc<Shared<B>>,
    workers: Vec<JoinHandle<()>>,
    delivered: u64,
    /// The tensors of the batch that the consumer has.
    lent: Option<Vec<Tensor>>,
    _maker: Arc<dyn Send + Sync>,
    context: Context,
}

struct Shared<B> {
    state: Mutex<State<B>>,
    changed: Condvar,
}

/// Making a batch takes a permit, which the consumer returns when it asks for the next one.
struct State<B> {
    unused_permits: usize,
    /// Each is good once the work on its last batch has finished.
    returned_permits: VecDeque<Points>,
    /// The worker that is inside the source's `next`.
    reader: Option<ThreadId>,
    taken: u64,
    /// The number of the first batch that will never come.
    end: Option<u64>,
    ready: BTreeMap<u64, Result<B>>,
    waker: Option<Waker>,
}

impl<B> Shared<B> {
    fn update(&self, change: impl FnOnce(&mut State<B>)) {
        let mut state = self.state.lock();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        self.changed.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<B> State<B> {
    fn end_at(&mut self, number: u64) {
        self.end = Some(self.end.map_or(number, |end| end.min(number)));
    }
}

struct Job<I, F, B> {
    shared: Arc<Shared<B>>,
    items: Mutex<I>,
    /// Weak, so that a worker that is stuck in the source does not keep the device open.
    maker: Weak<Maker<F>>,
}

struct Maker<F> {
    fill: F,
    stream: Stream,
}

impl<I: Iterator, F: Fn(&Context, I::Item) -> Result<B>, B: Nested> Job<I, F, B> {
    fn work(&self) {
        while let Some((number, permit)) = self.take_turn() {
            let item =
                Error::catch_panic("the prefetcher's source", || Ok(self.items.lock().next()));
            let mut wanted = true;
            self.shared.update(|state| {
                state.reader = None;
                wanted = state.end.is_none_or(|end| number < end);
                match item {
                    Ok(Some(_)) => {}
                    Ok(None) => state.end_at(number),
                    Err(_) => state.end_at(number + 1),
                }
            });
            let Some(item) = item.transpose().filter(|_| wanted) else { return };
            let Some(maker) = self.maker.upgrade() else { return };
            let batch = Error::catch_panic("a prefetch worker", || maker.make(item?, &permit));
            self.shared.update(|state| {
                if batch.is_err() {
                    state.end_at(number + 1);
                }
                state.ready.insert(number, batch);
            });
        }
    }

    /// Waits for a permit and for the source, unless the sequence ends first.
    fn take_turn(&self) -> Option<(u64, Points)> {
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while(&mut state, |state| {
            let has_permit = state.unused_permits > 0 || !state.returned_permits.is_empty();
            state.end.is_none() && (state.reader.is_some() || !has_permit)
        });
        if state.end.is_some() {
            return None;
        }
        let permit = match state.unused_permits.checked_sub(1) {
            Some(left) => {
                state.unused_permits = left;
                Points::default()
            }
            None => state.returned_permits.pop_front()?,
        };
        state.reader = Some(thread::current().id());
        state.taken += 1;
        Some((state.taken - 1, permit))
    }
}

impl<F> Maker<F> {
    fn make<T, B: Nested>(&self, item: T, permit: &Points) -> Result<B>
    where
        F: Fn(&Context, T) -> Result<B>,
    {
        let context = self.stream.context();
        context.0.order.wait_all(permit)?;
        let mut batch = (self.fill)(context, item)?;
        self.stream.move_pinned(&mut batch)?;
        Ok(batch)
    }
}

impl<B: Nested> Prefetcher<B> {
    /// Returns the last batch's permit, with an event right behind the work that uses that batch.
    fn return_permit(&mut self) {
        let Some(tensors) = self.lent.take() else { return };
        let mut uses = Points::default();
        for tensor in tensors.iter().filter(|tensor| tensor.context() == Some(&self.context)) {
            uses.extend(tensor.storage.usage().conflicts(Access::Write).iter());
        }
        drop(tensors);
        // If this fails, the worker's wait tries again and reports it.
        uses.iter().for_each(|point| _ = self.context.0.order.mark(point));
        self.shared.update(|state| state.returned_permits.push_back(uses));
    }

    /// The next batch if it is known. `wait` is given the state when it is not, and says whether
    /// to look again.
    fn advance(
        &mut self,
        mut wait: impl FnMut(&Shared<B>, &mut MutexGuard<'_, State<B>>) -> bool,
    ) -> Poll<Option<Result<B>>> {
        if self.context.0.driver.is_forked() {
            let first = std::mem::replace(&mut self.delivered, u64::MAX) != u64::MAX;
            return Poll::Ready(self.context.0.driver.check().err().filter(|_| first).map(Err));
        }
        self.return_permit();
        let mut state = self.shared.state.lock();
        let mut batch = loop {
            if state.end.is_some_and(|end| end <= self.delivered) {
                return Poll::Ready(None);
            }
            match state.ready.remove(&self.delivered) {
                Some(batch) => break batch,
                None if wait(&self.shared, &mut state) => {}
                None => return Poll::Pending,
            }
        };
        drop(state);
        self.delivered += 1;
        self.lent = batch.as_mut().ok().map(tensors_of);
        Poll::Ready(Some(batch))
    }
}

impl<B: Nested> Iterator for Prefetcher<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        let next = self.advance(|shared, state| {
            shared.changed.wait(state);
            true
        });
        if let Poll::Ready(next) = next { next } else { None }
    }
}

impl<B> Prefetcher<B> {
    /// The same batches, for any executor.
    pub fn into_async(self) -> AsyncPrefetcher<B> {
        AsyncPrefetcher(self)
    }
}

/// A [`Prefetcher`] as a [`futures_core::Stream`]. One type could not be that and an iterator, as
/// their methods have the same names.
#[derive(Debug)]
pub struct AsyncPrefetcher<B>(Prefetcher<B>);

impl<B: Nested> futures_core::Stream for AsyncPrefetcher<B> {
    type Item = Result<B>;

    fn poll_next(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Result<B>>> {
        self.get_mut().0.advance(|_, state| {
            state.waker = Some(task.waker().clone());
            false
        })
    }
}

impl<B> Drop for Prefetcher<B> {
    fn drop(&mut self) {
        if self.context.0.driver.is_forked() {
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        let mut reader = None;
        self.shared.update(|state| {
            state.end_at(0);
            reader = state.reader;
        });
        // A source can block for ever, so the worker inside it is left to end by itself.
        let joinable = self.workers.drain(..).filter(|worker| Some(worker.thread().id()) != reader);
        joinable.for_each(|worker| _ = worker.join());
        let unclaimed = std::mem::take(&mut self.shared.state.lock().ready);
        drop(unclaimed);
    }
}

impl<B> fmt::Debug for Prefetcher<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefetcher").field("delivered", &self.delivered).finish_non_exhaustive()
    }
}
