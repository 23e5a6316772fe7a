//! The memory that a shared load passes through, within the loader's budget.

use super::request::{Request, not_loading};
use crate::Rank;
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::internal::Staging;
use gangway_runtime::{Context, Stream, Tensor};

/// A slot holds what one rank makes in one round. Its size is a multiple of this.
pub(super) const SMALLEST_SLOT: usize = 4 << 10;
/// A small load still has about so many rounds, which lets it be divided evenly and pipelined.
const FEWEST_ROUNDS: usize = 4;

/// One rank's budget, shared out. On the host, half is for two slots and half for reading. On the
/// device there are two slots to send from, and one to receive from each rank.
pub(super) struct Budget {
    pub(super) slot: usize,
    for_reading: usize,
    most_threads: usize,
}

impl Budget {
    pub(super) fn new(budget: ByteSize, staging: Staging, rank: Rank) -> Result<Self> {
        let slots = (rank.count() + 2).max(4);
        let slot = budget.get() / slots / SMALLEST_SLOT * SMALLEST_SLOT;
        if slot == 0 {
            let (count, least) = (rank.count(), ByteSize::new(slots * SMALLEST_SLOT));
            let message = format!("{count} ranks need a budget of {least}, and this is {budget}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Self { slot, for_reading: budget.get() / 2, most_threads: staging.most_threads() })
    }

    /// How many threads can read so many bytes at a time. An awaited source's reads are held twice.
    pub(super) fn threads(&self, window: usize) -> usize {
        self.most_threads.min(self.for_reading / (2 * window.max(SMALLEST_SLOT))).max(1)
    }
}

/// The slot that fits every rank's budget, and is no larger than the load has use for.
pub(super) fn slot_for(requests: &[Request]) -> usize {
    let wanted =
        |it: &Request| it.patches.iter().fold(0_usize, |sum, it| sum.saturating_add(it.len()));
    let share = requests.iter().map(wanted).max().unwrap_or(0) / requests.len();
    let useful = (share / FEWEST_ROUNDS).max(1).next_multiple_of(SMALLEST_SLOT);
    requests.iter().map(|request| request.slot).fold(useful, usize::min)
}

/// The least of the slots that the ranks [told](Buffers::with_message) each other of.
pub(super) fn smallest_slot(told: &[Vec<u8>]) -> Result<usize> {
    told.iter().enumerate().try_fold(usize::MAX, |least, (index, bytes)| {
        let slot = bytes[..].try_into().ok().map(u64::from_le_bytes);
        let slot = slot.and_then(|it| usize::try_from(it).ok()).filter(|&it| it >= SMALLEST_SLOT);
        Ok(least.min(slot.ok_or_else(|| not_loading(index, told.len()))?))
    })
}

/// Rounds take turns at the two pinned slots and the two outboxes.
pub(super) struct Buffers {
    pub(super) pinned: [Tensor; 2],
    pub(super) outboxes: [Tensor; 2],
    pub(super) inbox: Tensor,
    pub(super) uploads: Stream,
    pub(super) placing: Stream,
}

impl Buffers {
    /// When memory is short, it makes do with smaller slots.
    pub(super) fn allocate(ctx: &Context, rank: Rank, mut slot: usize) -> Result<Self> {
        loop {
            match Self::with_slot(ctx, rank, slot) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && slot > SMALLEST_SLOT => {
                    slot = (slot / 2).next_multiple_of(SMALLEST_SLOT);
                }
                outcome => return outcome,
            }
        }
    }

    fn with_slot(ctx: &Context, rank: Rank, slot: usize) -> Result<Self> {
        let (uploads, placing) = (ctx.stream()?, ctx.stream()?);
        // An all-gather sends a slot's unused bytes too, which must not be some freed tensor's.
        let (outbox, pinned) =
            (|| uploads.zeros([slot], DType::U8), || ctx.pinned([slot], DType::U8));
        let inbox = ctx.empty([slot * rank.count()], DType::U8)?;
        let (outboxes, pinned) = ([outbox()?, outbox()?], [pinned()?, pinned()?]);
        uploads.synchronize()?;
        Ok(Self { pinned, outboxes, inbox, uploads, placing })
    }

    /// Adds what tells the other ranks the size of its slots.
    pub(super) fn with_message(self) -> (Self, Vec<u8>) {
        let slot = self.pinned[0].len() as u64;
        (self, slot.to_le_bytes().into())
    }
}
