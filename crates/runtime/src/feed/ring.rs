//! The pinned slots, streams and threads that a staged transfer runs on.

use crate::memory::{CopyTotals, Flavour, Lease, Reuse};
use crate::order::Points;
use crate::{Context, Stream, Tensor, refuse};
use gangway_core::{Access, ByteSize, Capability, Command, Error, ErrorKind, Origin, Result};
use smallvec::SmallVec;
use std::num::NonZeroUsize;
use std::ops::Range;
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Staging {
    budget: ByteSize,
    threads: Option<NonZeroUsize>,
}

impl Default for Staging {
    fn default() -> Self {
        Self { budget: ByteSize::mib(128), threads: None }
    }
}

impl Staging {
    /// A budget of 128 MiB, and a thread for each core, up to 16.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most pinned memory that the slots take, over all contexts.
    #[must_use]
    pub fn budget(self, budget: ByteSize) -> Self {
        Self { budget, ..self }
    }

    /// The most threads, the caller's included. A source that waits on a network wants many.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// A ring for moving `total` bytes, not zero, to or from each of `contexts`.
    pub(super) fn ring(&self, contexts: &[&Context], total: usize, origin: Origin) -> Result<Ring> {
        let worth = total.div_ceil(SLOT * SLOTS_WORTH_A_THREAD);
        let threads = self.threads.map_or_else(default_threads, usize::from).min(worth);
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
    /// For each thread, a lane on each context.
    lanes: Vec<Vec<Lane>>,
}

/// One thread's stream and slots on one context.
pub(super) struct Lane {
    pub(super) stream: Stream,
    pub(super) slots: Vec<Tensor>,
    /// Whether its copies go as [`Command::CopyMany`].
    batches: bool,
    origin: Origin,
}

impl Ring {
    fn new(contexts: &[&Context], size: RingSize, origin: Origin) -> Result<Self> {
        let lens = vec![size.slot_len; size.threads * size.slots];
        let mut lanes: Vec<_> = (0..size.threads).map(|_| Vec::new()).collect();
        for context in contexts {
            let mut slots =
                context.allocate_many(Flavour::PINNED, &lens, Reuse::Idle, origin)?.into_iter();

            for own in &mut lanes {
                let slots = slots.by_ref().take(size.slots).collect();
                own.push(Lane { stream: context.stream()?, slots, batches: false, origin });
            }
        }
        Ok(Self { slot_len: size.slot_len, lanes })
    }

    /// A batch leaves no gap between slots, but it may take compute units from other work.
    pub(super) fn batch_where_idle(&mut self) -> Result<()> {
        for index in 0..self.lanes[0].len() {
            let context = self.lanes[0][index].stream.context();
            let batches =
                context.supports(Capability::BatchedCopies) && context.0.order.is_idle()?;
            self.lanes.iter_mut().for_each(|lanes| lanes[index].batches = batches);
        }
        Ok(())
    }

    /// Runs `work` on every thread, and waits for what it queued. `work` is told when another
    /// thread has failed. The first error is returned. `leases` cover the device tensors.
    pub(super) fn run(
        &self,
        leases: &[(&Context, Lease<'_>)],
        work: impl Fn(&[Lane], &dyn Fn() -> bool) -> Result<()> + Sync,
    ) -> Result<()> {
        let failure = OnceLock::new();
        let run_lanes = |lanes: &[Lane]| {
            let worked = Error::catch_panic("a transfer's callback", || {
                work(lanes, &|| failure.get().is_some())
            });
            worked.err().map(|error| failure.set(error));
            for Lane { stream, .. } in lanes {
                let order = &stream.context().0.order;
                let end = order.end(stream.index());
                if let Err(error) = order.wait(end) {
                    let own = leases.iter().filter(|(context, _)| *context == stream.context());
                    own.for_each(|(_, lease)| lease.leave_behind(&Points::from_iter([end])));
                    _ = failure.set(error);
                }
            }
        };
        thread::scope(|scope| {
            for lanes in &self.lanes[1..] {
                // Threads take work as they go, so one that cannot start is not missed.
                let builder = thread::Builder::new().name("gangway-staging".into());
                _ = builder.spawn_scoped(scope, || run_lanes(lanes));
            }
            run_lanes(&self.lanes[0]);
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Some bytes of a device tensor, and where they are in a slot.
pub(super) struct Piece<'a> {
    pub(super) tensor: &'a Tensor,
    pub(super) bytes: Range<usize>,
    pub(super) in_slot: usize,
}

impl Lane {
    /// Queues copies that read the slot, or that write it, as `access` says.
    ///
    /// # Safety
    ///
    /// The pieces are not empty, fit the slot, and are of this context's device tensors, which are
    /// leased for the opposite access until [`Ring::run`] returns. No other lane writes them.
    pub(super) unsafe fn copy<'a>(
        &self,
        slot: &Tensor,
        access: Access,
        pieces: impl Iterator<Item = Piece<'a>>,
    ) -> Result<()> {
        let shared = &self.stream.context().0;
        let (staged, mut totals) = (slot.region()?, CopyTotals::default());
        let uses = std::iter::once((&*slot.storage, access));
        let mut pairs = SmallVec::<[_; 4]>::new();
        for Piece { tensor, bytes, in_slot } in pieces {
            let device = (tensor.region()?.part(bytes.start, bytes.len()), &tensor.storage);
            let host = (staged.part(in_slot, bytes.len()), &slot.storage);
            let (to, from) = if access.writes() { (host, device) } else { (device, host) };
            pairs.push((to.0, from.0));
            totals.add(to.1, from.1, bytes.len());
        }
        if pairs.is_empty() {
            return Ok(());
        }
        shared.order.submit(self.stream.index(), uses, |stream| {
            // SAFETY: the slot was just declared, and the caller vouches for the tensors.
            let submit = |command| unsafe { shared.driver.submit(stream, &command, self.origin) };
            match self.batches {
                true => submit(Command::CopyMany(&pairs)),
                false => {
                    pairs.iter().try_for_each(|&(to, from)| submit(Command::Copy { to, from }))
                }
            }
        })?;
        shared.counters.count_copies(totals);
        Ok(())
    }
}
