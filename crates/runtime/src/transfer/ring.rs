//! The pinned slots, streams and threads that a staged transfer runs on.

use crate::context::Context;
use crate::pool::{PoolKind, Reuse};
use crate::refuse;
use crate::stream::Stream;
use crate::tensor::Tensor;
use gangway_core::{ByteSize, Error, ErrorKind, Origin, Result};
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::thread;

/// Large enough for the link's speed, and small enough to stay in a core's cache.
const SLOT: usize = 1 << 20;
const SMALLEST_SLOT: usize = 4 << 10;
/// One being filled, one in flight and one to spare.
const SLOTS_PER_THREAD: usize = 3;
/// More threads than this only contend for memory.
const MAX_THREADS: usize = 16;
/// A thread is worth starting for this many slots' worth of bytes.
const SLOTS_WORTH_A_THREAD: usize = 2;

/// How a large transfer is staged: several threads each fill pinned slots in turn, while the
/// device copies the slots that are full.
///
/// When pinned memory is short, it makes do with fewer threads and smaller slots.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    /// The most pinned memory that the slots take, over all contexts.
    pub budget: ByteSize,
    /// The most threads, the caller's included. `None` is one for each core, up to 16.
    pub threads: Option<NonZeroUsize>,
}

impl Staging {
    /// A budget of 128 MiB, and a thread for each core.
    pub const DEFAULT: Self = Self { budget: ByteSize::mib(128), threads: None };

    /// The most threads that it runs.
    pub fn most_threads(&self) -> usize {
        self.threads.map_or_else(default_threads, usize::from)
    }

    /// A ring for moving `total` bytes to or from each of `contexts`.
    pub(super) fn ring(&self, contexts: &[&Context], total: usize, origin: Origin) -> Result<Ring> {
        let worth = total.div_ceil(SLOT * SLOTS_WORTH_A_THREAD);
        let threads = self.most_threads().min(worth);
        let slots = total.div_ceil(SLOT).min(SLOTS_PER_THREAD);
        let mut size = RingSize { threads, slots, slot_len: total.min(SLOT) };
        while size.bytes().saturating_mul(contexts.len()) > self.budget.get() {
            let Some(smaller) = size.smaller() else {
                refuse!(InvalidArgument, "a staging budget of {} holds no slot", self.budget);
            };
            size = smaller;
        }
        loop {
            match (Ring::new(contexts, size, origin), size.smaller()) {
                (Err(error), Some(smaller)) if error.kind() == ErrorKind::OutOfMemory => {
                    size = smaller;
                }
                (ring, _) => return ring,
            }
        }
    }
}

fn default_threads() -> usize {
    static THREADS: OnceLock<usize> = OnceLock::new();
    *THREADS.get_or_init(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS))
}

#[derive(Clone, Copy)]
struct RingSize {
    threads: usize,
    slots: usize,
    slot_len: usize,
}

impl RingSize {
    fn bytes(self) -> usize {
        self.threads.saturating_mul(self.slots * self.slot_len)
    }

    fn smaller(self) -> Option<Self> {
        match self {
            Self { threads: 2.., .. } => Some(Self { threads: self.threads / 2, ..self }),
            _ if self.slot_len > SMALLEST_SLOT => {
                Some(Self { slot_len: (self.slot_len / 2).max(SMALLEST_SLOT), ..self })
            }
            Self { slots: 2.., .. } => Some(Self { slots: self.slots - 1, ..self }),
            _ => None,
        }
    }
}

pub(super) struct Ring {
    pub(super) slot_len: usize,
    pub(super) workers: Vec<Worker>,
    failure: OnceLock<Error>,
}

/// What one thread works with: a port on each context.
pub(super) type Worker = Vec<Port>;

/// A stream, and the slots that it copies from or to.
pub(super) struct Port {
    pub(super) stream: Stream,
    pub(super) slots: Vec<Tensor>,
}

impl Ring {
    fn new(contexts: &[&Context], size: RingSize, origin: Origin) -> Result<Self> {
        let lens = vec![size.slot_len; size.threads * size.slots];
        let mut workers: Vec<_> = (0..size.threads).map(|_| Worker::new()).collect();
        for context in contexts {
            let slots = context.allocate_many(PoolKind::PINNED, &lens, Reuse::Idle, origin)?;
            let mut slots = slots.into_iter().map(Tensor::flat);
            for worker in &mut workers {
                let slots = slots.by_ref().take(size.slots).collect();
                worker.push(Port { stream: context.stream()?, slots });
            }
        }
        Ok(Self { slot_len: size.slot_len, workers, failure: OnceLock::new() })
    }

    /// Whether some thread has failed, so that the others should stop.
    pub(super) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Runs `work` on every thread, waits for what it queued, and returns the first error.
    pub(super) fn run(&self, work: impl Fn(&Worker) -> Result<()> + Sync) -> Result<()> {
        let run = |worker: &Worker| {
            let worked = Error::catch_panic("a transfer's callback", || work(worker));
            let waits = worker.iter().map(|Port { stream, .. }| {
                let tracker = stream.context().tracker();
                tracker.wait(tracker.end(stream.0.index))
            });
            let errors = [worked].into_iter().chain(waits).filter_map(Result::err);
            errors.for_each(|error| _ = self.failure.set(error));
        };
        thread::scope(|scope| {
            for worker in self.workers.iter().skip(1) {
                // Threads take work as they go, so one that cannot start is not missed.
                let builder = thread::Builder::new().name("gangway-staging".into());
                _ = builder.spawn_scoped(scope, || run(worker));
            }
            self.workers.first().into_iter().for_each(run);
        });
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}
