//! Sleeping and waking.

use super::mover::{Direction, Mover};
use super::{Contents, Member, MemoryGroup, State};
use crate::graph::SleepingScratch;
use crate::pool::MemoryKind;
use crate::refuse;
use crate::storage::{Holdings, Memory};
use crate::work::Pair;
use gangway_core::{ByteSize, Capability, Origin, Result};
use std::sync::atomic::Ordering;

/// A wake queues its copies once it has so many bytes ready, and commits more while they run.
const BATCH: usize = 64 << 20;

impl MemoryGroup {
    /// Gives the group's device memory back to the driver, with the scratch of the context's graphs
    /// and all that the device pool has cached. It waits for the work that uses those.
    ///
    /// It fails with [`InUse`](gangway_core::ErrorKind::InUse) if a tensor is lent or exported, or
    /// if its address was given out and [would not last](Self::keeps_addresses). After an error the
    /// group is as it was. A group that sleeps already only loses its contents, if it is asked to.
    #[track_caller]
    pub fn sleep(&self, contents: Contents) -> Result<()> {
        let origin = Origin::caller();
        self.change("sleep", |state| {
            let _span = tracing::debug_span!("sleep", group = self.name()).entered();
            let members = state.members();
            if !self.is_asleep() {
                return self.fall_asleep(state, &members, contents, origin);
            }
            if contents == Contents::Discard {
                members.iter().for_each(|member| member.residence().holdings.lock().saved.clear());
            }
            Ok(())
        })
    }

    /// Gets the memory again, with the contents if they were kept, and returns when they are there.
    ///
    /// The pinned memory that held them stays in the pool for the next sleep, until a
    /// [trim](crate::Context::trim). After an error the group still sleeps, and has lost nothing. A
    /// group that is awake is left alone.
    #[track_caller]
    pub fn wake(&self) -> Result<()> {
        let origin = Origin::caller();
        self.change("wake", |state| {
            let _span = tracing::debug_span!("wake", group = self.name()).entered();
            if self.is_asleep() { self.wake_up(state, origin) } else { Ok(()) }
        })
    }

    fn fall_asleep(
        &self,
        state: &mut State,
        members: &[Member],
        contents: Contents,
        origin: Origin,
    ) -> Result<()> {
        let context = &self.context;
        let _lease = self.lease(members)?;
        let pooled: Vec<_> = members.iter().filter(|member| member.is_pooled()).collect();
        self.check_can_move(&pooled)?;
        SleepingScratch::wait_for_replays(context)?;
        context.pool(MemoryKind::Device).wait_for_freed()?;
        let saved = match contents {
            // SAFETY: they are awake and leased.
            Contents::Keep => unsafe { Mover::new(context, origin)?.save(members) }?,
            Contents::Discard => Vec::new(),
        };
        context.change_memory(|| {
            // Another thread may have taken an address during the copies.
            self.check_can_move(&pooled).map(|()| {
                self.mark(members, true);
                pooled.iter().for_each(|member| member.0.relocate(None));
            })
        })?;

        for (member, saved) in members.iter().zip(saved) {
            member.residence().holdings.lock().saved = saved;
        }
        members.iter().for_each(|member| self.give_back(member));
        state.scratch = SleepingScratch::take(context);
        self.trim();
        Ok(())
    }

    fn wake_up(&self, state: &mut State, origin: Origin) -> Result<()> {
        let (context, members) = (&self.context, state.members());
        let (_lease, mover) = (self.lease(&members)?, Mover::new(context, origin)?);
        let mut restored = SleepingScratch::default();
        let queued = self
            .place(state, &members, origin)
            // SAFETY: they are asleep and leased, and `finish` follows.
            .and_then(|()| unsafe { self.refill(&members, &mover, origin) })
            .and_then(|()| state.scratch.restore(context, &mut restored));
        let hosts = members.iter().flat_map(|member| {
            Vec::from_iter(
                member.residence().holdings.lock().saved.iter().map(|it| it.host.clone()),
            )
        });
        let touched: Vec<_> = hosts.chain(members.iter().map(|member| member.0.clone())).collect();
        if let Err(error) = mover.finish(queued, touched.iter()) {
            members.iter().for_each(|member| self.give_back(member));
            restored.take_again();
            self.trim();
            return Err(error);
        }

        for member in &members {
            let (residence, mut holdings) =
                (member.residence(), member.residence().holdings.lock());
            holdings.saved.clear();
            if residence.status.lock().region.is_none() {
                member.0.relocate(holdings.memory.as_ref().map(Memory::region));
            }
        }
        self.mark(&members, false);
        Ok(())
    }

    /// Fails if one of `pooled`, which all wake elsewhere, has to keep its address.
    fn check_can_move(&self, pooled: &[&Member]) -> Result<()> {
        let Some(member) = pooled.iter().find(|member| member.0.has_known_address()) else {
            return Ok(());
        };
        let why = match self.context.supports(Capability::VirtualMemory) {
            true => {
                "the group had not moved it to virtual memory by then: `add` a tensor \
                     before you take its address, or make it with the group's `empty`"
            }
            false => "the backend has no virtual memory",
        };
        refuse!(
            InUse,
            "the address of a tensor of {} was given out, and cannot be kept, as {why}",
            ByteSize::new(member.0.len)
        )
    }

    fn mark(&self, members: &[Member], is_asleep: bool) {
        for member in members {
            member.residence().status.lock().asleep_in = is_asleep.then(|| self.group.name.clone());
        }
        self.group.is_asleep.store(is_asleep, Ordering::Release);
    }

    /// Takes the memory from a member that is marked asleep, and leased.
    fn give_back(&self, member: &Member) {
        let (storage, mut holdings) = (&member.0, member.residence().holdings.lock());
        match holdings.memory.take_if(|memory| memory.as_virtual().is_none()) {
            Some(block) => storage.give_up(block, &self.context),
            // A wake that could not wait for its copies has to leave them their pages.
            None if !storage.unfinished(&self.context).is_empty() => {}
            None => {
                let block = holdings.memory.as_ref().and_then(Memory::as_virtual);
                // SAFETY: no work uses the storage, and none can while it is marked.
                block.into_iter().for_each(|block| unsafe { block.decommit(&(0..storage.len)) });
            }
        }
    }

    /// Gives the pool's idle memory to the driver. The call has had its effect, so it does not fail.
    pub(super) fn trim(&self) {
        let trim = || self.context.pool(MemoryKind::Device).trim();
        if let Err(error) = trim().or_else(|_| trim()) {
            tracing::warn!(%error, "a group's device memory stays cached until the next trim");
        }
    }

    /// Finds a place for each of `members` that has none.
    fn place(&self, state: &mut State, members: &[Member], origin: Origin) -> Result<()> {
        let has_none = |member: &&Member| member.residence().holdings.lock().memory.is_none();
        let unplaced: Vec<_> = members.iter().filter(has_none).collect();
        let lens: Vec<_> = unplaced.iter().map(|member| member.0.len).collect();
        for (member, memory) in
            unplaced.iter().zip(state.placer.place(&self.context, &lens, origin)?)
        {
            member.residence().holdings.lock().memory = Some(memory);
        }
        Ok(())
    }

    /// Commits the pages of `members`, and queues the copies of what they saved.
    ///
    /// # Safety
    ///
    /// They are asleep, leased and placed, and [`Mover::finish`] follows.
    unsafe fn refill(&self, members: &[Member], mover: &Mover, origin: Origin) -> Result<()> {
        let pool = self.context.pool(MemoryKind::Device);
        let (mut pairs, mut ready) = (Vec::new(), 0);
        for residence in members.iter().map(Member::residence) {
            let Holdings { memory: Some(memory), saved, .. } = &*residence.holdings.lock() else {
                continue;
            };
            let commit = |bytes: &_| {
                memory.as_virtual().map_or(Ok(()), |block| block.commit(pool, bytes, origin))
            };
            for saved in saved {
                commit(&saved.bytes)?;
                let to = memory.region().part(saved.bytes.start, saved.bytes.len());
                pairs.push(Pair { to, from: saved.region });
                ready += to.len;
                if ready >= BATCH {
                    ready = 0;
                    // SAFETY: the targets are committed, and nobody else reaches either end.
                    unsafe { mover.copy(std::mem::take(&mut pairs), Direction::Up) }?;
                }
            }
            residence.committed().iter().try_for_each(commit)?;
        }
        // SAFETY: as above.
        unsafe { mover.copy(pairs, Direction::Up) }
    }
}
