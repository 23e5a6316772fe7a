//! The pinned slots, streams and threads that a staged transfer runs on.

use super::chunks::Cut;
use super::slots::{Part, SpareSlots};
use crate::context::Context;
use crate::pool::{PoolKind, Reuse};
use crate::refuse;
use crate::stream::Stream;
use crate::sync::on_threads;
use crate::tensor::Tensor;
use gangway_core::{ByteSize, Capability, Error, ErrorKind, Origin, Result};
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::thread;

/// What a thread copies at a time: small enough to stay in its core's cache.
const PART: usize = 1 << 20;
const SMALLEST_PART: usize = 4 << 10;
/// One being filled, one in flight and one to spare.
const PARTS_PER_THREAD: usize = 3;
/// A device leaves its link idle for some microseconds between copies. That is a sixth of a fast
/// link's time with copies of one part, and little with copies of this many.
const MOST_PARTS_PER_SLOT: usize = 8;
/// Runs of bytes that are shorter than this on average would leave shared slots mostly empty, or
/// need many copies for each.
const SHORTEST_MEAN_RUN: usize = 4 << 20;
/// More threads than this only contend for memory.
const MAX_THREADS: usize = 16;
/// A thread is worth starting for this many parts.
const PARTS_WORTH_A_THREAD: usize = 2;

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
    /// Whether threads may share slots, so that the device makes fewer and longer copies. A thread
    /// that stalls then holds up the others in its slot.
    pub may_share_slots: bool,
}

impl Staging {
    /// A budget of 128 MiB, and a thread for each core.
    pub const DEFAULT: Self =
        Self { budget: ByteSize::mib(128), threads: None, may_share_slots: true };

    /// The most threads that it runs.
    pub fn most_threads(&self) -> usize {
        self.threads.map_or_else(default_threads, usize::from)
    }

    /// Rules out shared slots unless `runs` of `total` bytes in all are long.
    pub(super) fn for_runs(self, runs: usize, total: usize) -> Self {
        let are_long = total / runs.max(1) >= SHORTEST_MEAN_RUN;
        Self { may_share_slots: self.may_share_slots && are_long, ..self }
    }

    /// A ring for moving `total` bytes to or from each of `contexts`.
    pub(super) fn ring(&self, contexts: &[&Context], total: usize, origin: Origin) -> Result<Ring> {
        // Elsewhere the host borrows a whole slot at a time.
        let is_coherent = contexts.iter().all(|it| it.supports(Capability::CoherentHostMemory));
        let mut size = RingSize {
            threads: self.most_threads().min(total.div_ceil(PART * PARTS_WORTH_A_THREAD)),
            parts_per_thread: total.div_ceil(PART).min(PARTS_PER_THREAD),
            part_len: total.min(PART),
            may_share: self.may_share_slots && is_coherent,
        };
        while size.bytes().saturating_mul(contexts.len()) > self.budget.get() {
            let Some(smaller) = size.smaller() else {
                refuse!(
                    InvalidArgument,
                    "the budget is too small: it leaves {} for staging slots, which need {}",
                    self.budget,
                    ByteSize::new(size.bytes() * contexts.len())
                );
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

    /// Like [`ring`](Self::ring), for a caller that makes transfers of its own while the ring lasts.
    /// It leaves room for the smallest of rings, unless there is only room for one.
    pub(super) fn ring_with_headroom(
        &self,
        context: &Context,
        total: usize,
        origin: Origin,
    ) -> Result<Ring> {
        let ring = || self.ring(&[context], total, origin);
        let headroom =
            context.allocate_many(PoolKind::PINNED, &[SMALLEST_PART], Reuse::Idle, origin);
        match headroom.and_then(|_held| ring()) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => ring(),
            ring => ring,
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
    parts_per_thread: usize,
    part_len: usize,
    may_share: bool,
}

impl RingSize {
    fn bytes(self) -> usize {
        self.threads.saturating_mul(self.parts_per_thread * self.part_len)
    }

    /// The threads have at least two slots in hand at a time, so one slow thread does not stop all.
    fn parts_per_slot(self) -> usize {
        if self.may_share { (self.threads / 2).clamp(1, MOST_PARTS_PER_SLOT) } else { 1 }
    }

    fn smaller(self) -> Option<Self> {
        match self {
            Self { threads: 2.., .. } => Some(Self { threads: self.threads / 2, ..self }),
            _ if self.part_len > SMALLEST_PART => {
                Some(Self { part_len: (self.part_len / 2).max(SMALLEST_PART), ..self })
            }
            Self { parts_per_thread: 2.., .. } => {
                Some(Self { parts_per_thread: self.parts_per_thread - 1, ..self })
            }
            _ => None,
        }
    }
}

/// Either each thread has a worker of its own, whose slots are one part each, or all threads share
/// one worker, whose slots have several parts. Long copies are quickest on one stream.
pub(super) struct Ring {
    pub(super) cut: Cut,
    pub(super) threads: usize,
    pub(super) workers: Vec<Worker>,
    failure: OnceLock<Error>,
}

/// A port on each context. Slots with the same index are taken together.
pub(super) struct Worker {
    /// Its position in the ring.
    pub(super) index: usize,
    pub(super) ports: Vec<Port>,
    pub(super) spare: Arc<SpareSlots>,
}

/// A stream, and the slots that it copies from or to.
pub(super) struct Port {
    pub(super) stream: Stream,
    pub(super) slots: Vec<Tensor>,
    /// The views that threads borrow, slot by slot.
    parts: Vec<Tensor>,
}

impl Port {
    /// The view of its slot that starts where `part` does. A chunk's last part can be shorter.
    pub(super) fn memory_of(&self, part: &Part) -> &Tensor {
        let first = part.slot() * (self.parts.len() / self.slots.len());
        &self.parts[first + part.bytes.start / self.parts[0].byte_len]
    }
}

impl Ring {
    fn new(contexts: &[&Context], size: RingSize, origin: Origin) -> Result<Self> {
        let (RingSize { threads, part_len, .. }, parts) = (size, size.parts_per_slot());
        let (slot_len, slots) = (parts * part_len, threads * size.parts_per_thread / parts);
        let slots_each = if parts > 1 { slots } else { size.parts_per_thread };
        let worker =
            |index| Worker { index, ports: Vec::new(), spare: SpareSlots::new(slots_each) };
        let mut workers: Vec<_> = (0..slots / slots_each.max(1)).map(worker).collect();
        let lens = vec![slot_len; slots];
        for context in contexts {
            let storages = context.allocate_many(PoolKind::PINNED, &lens, Reuse::Idle, origin)?;
            let mut slots = storages.into_iter().map(Tensor::flat);
            for worker in &mut workers {
                let slots: Vec<_> = slots.by_ref().take(slots_each).collect();
                let starts = || (0..slot_len).step_by(part_len);
                let parts =
                    slots.iter().flat_map(|it| starts().map(|at| it.byte_view(at..at + part_len)));
                let parts = parts.collect();
                worker.ports.push(Port { stream: context.stream()?, slots, parts });
            }
        }
        Ok(Self { cut: Cut { slot_len, part_len }, threads, workers, failure: OnceLock::new() })
    }

    pub(super) fn shares_slots(&self) -> bool {
        self.cut.slot_len > self.cut.part_len
    }

    /// Whether some thread has failed, so that the others should stop.
    pub(super) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            _ = self.failure.set(error);
            self.workers.iter().for_each(|worker| worker.spare.close());
        }
    }

    /// Runs `work` on every thread, waits for what it queued, and returns the first error.
    pub(super) fn run(&self, work: &(dyn Fn(&Worker) -> Result<()> + Sync)) -> Result<()> {
        on_threads("gangway-staging", self.threads, &|thread| {
            let worker = &self.workers[thread % self.workers.len()];
            self.note(Error::catch_panic("a transfer's callback", || work(worker)));
        });
        for Port { stream, .. } in self.workers.iter().flat_map(|worker| &worker.ports) {
            let tracker = stream.context().tracker();
            self.note(tracker.wait(tracker.end(stream.0.index)));
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}
