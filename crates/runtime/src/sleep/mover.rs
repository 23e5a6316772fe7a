//! Copying a group's bytes on a stream of its own.

use super::Member;
use crate::context::{Context, CopyStats};
use crate::pool::{PoolKind, Request, Reuse};
use crate::storage::{Saved, SharedStorage, Storage};
use crate::stream::Stream;
use crate::work::Pair;
use gangway_core::{Access, ByteSize, Origin, Region, Result};

/// Pinned memory is taken in pieces of this size, so that one is pinned while the last is filled.
const PIECE: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Down,
    Up,
    Within,
}

pub(super) struct Mover {
    stream: Stream,
    origin: Origin,
}

impl Mover {
    pub(super) fn new(context: &Context, origin: Origin) -> Result<Self> {
        Ok(Self { stream: context.stream()?, origin })
    }

    /// # Safety
    ///
    /// That of [`copy_regions`](crate::work::Queue::copy_regions). [`finish`](Self::finish) follows.
    pub(super) unsafe fn copy(&self, pairs: Vec<Pair<Region>>, direction: Direction) -> Result<()> {
        let size: ByteSize = pairs.iter().map(|pair| ByteSize::new(pair.to.len)).sum();
        if size > ByteSize::ZERO {
            // SAFETY: the contracts are the same.
            unsafe { self.stream.0.copy_regions(pairs, self.origin) }?;
            let copied =
                CopyStats::of(direction == Direction::Up, direction == Direction::Down, size);
            let mut counts = self.stream.context().counts();
            counts.copied = counts.copied.plus(copied);
        }
        Ok(())
    }

    /// Waits for the copies, whether or not all were `queued`. If they cannot be waited for, they
    /// are noted as work on the storages that they `touch`, so that no memory goes from under them.
    pub(super) fn finish<'a>(
        &self,
        queued: Result<()>,
        touch: impl Iterator<Item = &'a SharedStorage>,
    ) -> Result<()> {
        let tracker = self.stream.context().tracker();
        let end = tracker.end(self.stream.0.index);
        let waited = tracker.wait(end);
        if waited.is_err() && tracker.wait(end).is_err() {
            touch.for_each(|storage| storage.usage.lock().add_unordered(Access::Write, end));
        }
        queued.and(waited)
    }

    /// Copies the committed bytes of each member into pinned memory.
    ///
    /// # Safety
    ///
    /// The members are awake, and the caller has a lease on them.
    pub(super) unsafe fn save(&self, members: &[Member]) -> Result<Vec<Vec<Saved>>> {
        let mut saved: Vec<_> = members.iter().map(|_| Vec::new()).collect();
        // SAFETY: the contracts are the same, and `finish` follows.
        let queued = unsafe { self.queue_saves(members, &mut saved) };
        let hosts = saved.iter().flatten().map(|saved| &saved.host);
        self.finish(queued, members.iter().map(|member| &member.0).chain(hosts))?;
        Ok(saved)
    }

    /// # Safety
    ///
    /// That of [`save`](Self::save). [`finish`](Self::finish) follows.
    unsafe fn queue_saves(&self, members: &[Member], saved: &mut [Vec<Saved>]) -> Result<()> {
        let (context, origin) = (self.stream.context(), self.origin);
        let limits = &context.info().limits;
        let (alignment, largest) = (limits.alignment.get(), limits.max_allocation.get().min(PIECE));
        let committed = members.iter().map(|member| member.residence().committed());
        let runs =
            (0..).zip(committed).flat_map(|(it, runs)| runs.into_iter().map(move |r| (it, r)));
        // The next run is last.
        let mut runs: Vec<_> = runs.collect();
        runs.reverse();
        let mut left: usize = runs.iter().map(|(_, it)| it.len().next_multiple_of(alignment)).sum();
        while left > 0 {
            let len = left.min((largest / alignment).max(1) * alignment);
            let request = Request { kind: PoolKind::PINNED, len, reuse: Reuse::Idle, origin };
            let host = Storage::allocate(context, request)?;
            let (piece, mut used, mut pairs) = (host.region()?, 0, Vec::new());
            while let Some((index, run)) = runs.pop_if(|_| used < len) {
                let bytes = run.start..run.end.min(run.start + len - used);
                runs.extend((bytes.end < run.end).then_some((index, bytes.end..run.end)));
                let from = members[index].0.region()?.part(bytes.start, bytes.len());
                let region = piece.part(used, bytes.len());
                used += bytes.len().next_multiple_of(alignment);
                pairs.push(Pair { to: region, from });
                saved[index].push(Saved { bytes, region, host: host.clone() });
            }
            left -= len;
            // SAFETY: the lease keeps writers from the members, and nobody else has the piece.
            unsafe { self.copy(pairs, Direction::Down) }?;
        }
        Ok(())
    }
}
