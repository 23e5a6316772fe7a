//! The bundles of an iterator, on their way from the loading threads to the caller.

use super::bundle::{Bundle, Work};
use gangway_core::{ByteSize, Error, ErrorKind, Result};
use gangway_runtime::internal::Uploader;
use gangway_runtime::{Context, Tensor};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// So many bundles with slots left have their memory, so that no thread waits for an allocation.
const OPEN_BUNDLES: usize = 2;

pub(super) struct Queue {
    state: Mutex<State>,
    /// The loading threads wait for this.
    has_work: Condvar,
    /// The caller waits for this.
    has_landed: Condvar,
    /// It changes only under the lock.
    is_open: AtomicBool,
    ctx: Context,
    budget: usize,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Bundle>,
    /// How many more bundles the caller is going to supply.
    unsupplied: usize,
    flights: VecDeque<Flight>,
    /// How many flights the caller has taken, which is the number of the first one here.
    taken: usize,
    /// The number of the first flight that may have slots left.
    first_open: usize,
    /// The cost of the flights, of the bundle that is being allocated, and of the caller's.
    in_use: usize,
    callers_cost: usize,
    is_allocating: bool,
    /// The device had no room for the next bundle while so much was in use.
    was_full_at: Option<usize>,
    failure: Option<Error>,
}

/// A bundle that has its memory.
struct Flight {
    work: Arc<Work>,
    tensors: Vec<(String, Tensor)>,
    cost: usize,
    unsent: ByteSize,
    /// How many threads have a turn at it.
    workers: usize,
}

/// One thread's time at a flight, which ends when that has no slots left.
pub(super) struct Turn<'q> {
    queue: &'q Queue,
    number: usize,
    work: Option<Arc<Work>>,
    pub(super) sent: ByteSize,
}

impl Queue {
    pub(super) fn new(bundles: Vec<Bundle>, ctx: Context, budget: ByteSize) -> Self {
        Self {
            state: Mutex::new(State { waiting: bundles.into(), ..State::default() }),
            has_work: Condvar::new(),
            has_landed: Condvar::new(),
            is_open: AtomicBool::new(true),
            ctx,
            budget: budget.get(),
        }
    }

    /// A queue that is going to be [supplied](Self::supply) with `count` bundles. Their supplier
    /// keeps the budget.
    pub(super) fn awaiting(count: usize, ctx: Context) -> Self {
        let queue = Self::new(Vec::new(), ctx, ByteSize::MAX);
        queue.lock().unsupplied = count;
        queue
    }

    /// Adds bundles that have their memory.
    pub(super) fn supply(&self, bundles: impl IntoIterator<Item = Bundle>) {
        let mut state = self.lock();
        for bundle in bundles {
            state.waiting.push_back(bundle);
            state.unsupplied -= 1;
        }
        self.has_work.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    /// Waits until there is something to load, allocating it if it may. `None` at the end.
    pub(super) fn next_turn(&self, uploader: &Uploader<'_, '_>) -> Result<Option<Turn<'_>>> {
        let mut state = self.lock();
        while self.is_open() {
            let (number, first_open) = (state.first_open, state.first_open - state.taken);
            let wants_more =
                !state.is_allocating && state.flights.len() - first_open < OPEN_BUNDLES;
            if wants_more && let Some(bundle) = state.admit(self.budget) {
                state = self.allocate(state, bundle, uploader)?;
            } else if let Some(flight) = state.flights.get_mut(first_open) {
                flight.workers += 1;
                let work = Some(flight.work.clone());
                return Ok(Some(Turn { queue: self, number, work, sent: ByteSize::ZERO }));
            } else if state.waiting.is_empty() && state.unsupplied == 0 && !state.is_allocating {
                break;
            } else {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
        Ok(None)
    }

    fn allocate<'q>(
        &'q self,
        mut state: MutexGuard<'q, State>,
        bundle: Bundle,
        uploader: &Uploader<'_, '_>,
    ) -> Result<MutexGuard<'q, State>> {
        let others = state.in_use;
        (state.is_allocating, state.in_use) = (true, others + bundle.cost);
        drop(state);
        let started = bundle.start(&self.ctx, uploader);
        let mut state = self.lock();
        match started {
            Ok((work, tensors)) => {
                let (work, cost, unsent) = (Arc::new(work), bundle.cost, bundle.size);
                state.flights.push_back(Flight { work, tensors, cost, unsent, workers: 0 });
                state.was_full_at = None;
            }
            // The device has less room than the budget. It gets more as the caller goes on.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && others > 0 => {
                (state.in_use, state.was_full_at) = (state.in_use - bundle.cost, Some(others));
                state.waiting.push_front(bundle);
            }
            // Nothing more will be freed, but its tensors may fit a few at a time.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && bundle.is_divisible() => {
                state.in_use -= bundle.cost;
                bundle.halves().into_iter().rev().for_each(|half| state.waiting.push_front(half));
            }
            Err(error) => return Err(error),
        }
        state.is_allocating = false;
        self.has_work.notify_all();
        Ok(state)
    }

    /// Counts the caller's last bundle as freed, and waits for the next. There is one. `None` if it
    /// has not landed by the `deadline`.
    pub(super) fn take(&self, deadline: Option<Instant>) -> Result<Option<Vec<(String, Tensor)>>> {
        let mut state = self.lock();
        state.in_use -= std::mem::take(&mut state.callers_cost);
        self.has_work.notify_one();
        loop {
            let is_closed = state.first_open > state.taken;
            let has_landed = |it: &mut Flight| is_closed && it.workers == 0 && it.unsent.get() == 0;
            if let Some(Flight { work, tensors, cost, .. }) = state.flights.pop_front_if(has_landed)
            {
                (state.taken, state.callers_cost) = (state.taken + 1, cost);
                drop(state);
                return work.finish().map(|()| Some(tensors));
            }
            if let Some(error) = &state.failure {
                return Err(error.clone());
            }
            state = match deadline.map(|it| it.saturating_duration_since(Instant::now())) {
                None => self.has_landed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(left) if left.is_zero() => return Ok(None),
                Some(left) => {
                    let waited = self.has_landed.wait_timeout(state, left);
                    waited.unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    /// Stops the threads. The caller gets the first such error, after the bundles that were complete.
    pub(super) fn fail(&self, error: Error) {
        self.lock().failure.get_or_insert(error);
        self.close();
    }

    pub(super) fn close(&self) {
        let _state = self.lock();
        self.is_open.store(false, Ordering::Relaxed);
        self.has_work.notify_all();
        self.has_landed.notify_all();
    }

    /// Frees what was read ahead, once the threads have ended.
    pub(super) fn clear(&self) {
        *self.lock() = State::default();
    }
}

impl State {
    /// The next bundle, if it fits beside what is in use or would be alone.
    fn admit(&mut self, budget: usize) -> Option<Bundle> {
        let (in_use, was_full_at) = (self.in_use, self.was_full_at);
        self.waiting.pop_front_if(|bundle| bundle.fits(in_use, budget, was_full_at))
    }
}

impl Turn<'_> {
    pub(super) fn work(&self) -> &Work {
        self.work.as_ref().expect("only the drop takes it")
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // This goes first, so that the caller's drop of a tensor is what frees it.
        self.work = None;
        let mut state = self.queue.lock();
        state.first_open = state.first_open.max(self.number + 1);
        let index = self.number - state.taken;
        let flight = &mut state.flights[index];
        (flight.workers, flight.unsent) = (flight.workers - 1, flight.unsent - self.sent);
        if flight.workers == 0 {
            self.queue.has_landed.notify_one();
        }
    }
}
