//! The scratch memory that graphs share.

use crate::context::Context;
use crate::pool::{MemoryKind, PoolKind, Request, Reuse};
use crate::storage::{SharedStorage, Storage};
use crate::sync::{Mutex, WeakMap, rank};
use crate::unique_id;
use gangway_core::{Access, ByteSize, ErrorKind, EventStatus, Origin, Result};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

/// Names a pool of scratch. Graphs of one pool and context take as much as the largest needs, and
/// their replays are ordered by the runtime, so any order is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolId(Name);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Name {
    Issued(u64),
    Chosen(u64),
}

impl PoolId {
    /// An id that differs from every other.
    pub fn fresh() -> Self {
        Self(Name::Issued(unique_id()))
    }

    /// An id of the caller's choosing. It never equals a [fresh](Self::fresh) one.
    pub const fn chosen(id: u64) -> Self {
        Self(Name::Chosen(id))
    }
}

/// A context's pools. Each lives as long as a captured graph uses it.
#[derive(Default)]
pub(super) struct ScratchPools(Mutex<rank::Leaf, WeakMap<PoolId, ScratchPool>>);

impl ScratchPools {
    /// Adds a graph that needs `len` bytes to the pool `id`.
    pub(super) fn join(context: &Context, id: PoolId, len: usize, origin: Origin) -> Member {
        context.on_trim(Self::shrink);
        let mut pools = context.extension::<Self>().0.lock();
        let pool = pools.get(&id).unwrap_or_default();
        pools.insert(id, &pool);
        drop(pools);
        let need = Arc::new(Need { len, origin, is_fixed: AtomicBool::new(false) });
        pool.0.lock().needs.insert(unique_id(), &need);
        Member { pool, need }
    }

    /// Shrinks every arena, and returns how much memory that gave back to the driver.
    fn shrink(context: &Context) -> ByteSize {
        let pools = &context.extension::<Self>().0;
        let pools = pools.lock().values();
        pools.iter().filter_map(|pool| pool.shrink(context)).sum()
    }
}

/// A graph holds the arena only while it queues a run, so that another arena can replace it.
#[derive(Default)]
struct ScratchPool(Mutex<rank::Arena, Shared>);

impl ScratchPool {
    /// Lets go of the arena unless raw handles name it, and returns whether there was one to free.
    fn free_arena(&self) -> bool {
        let Shared { arena, needs } = &mut *self.0.lock();
        let is_fixed = needs.values().iter().any(|need| need.is_fixed.load(Ordering::Acquire));
        arena.take_if(|_| !is_fixed).is_some()
    }

    /// Cuts an idle arena down to what the graphs that are left need, and returns how much memory
    /// that gave back to the driver.
    fn shrink(&self, context: &Context) -> Option<ByteSize> {
        let Shared { arena, needs } = &mut *self.0.lock();
        let needs = needs.values();
        let Need { len, origin, .. } = **needs.iter().max_by_key(|need| need.len)?;
        let is_fixed = needs.iter().any(|need| need.is_fixed.load(Ordering::Acquire));
        let (pool, is_spare) =
            (context.pool(MemoryKind::Device), |it: &mut Arena| it.storage.len > len);
        drop(arena.take_if(|arena| !is_fixed && is_spare(arena) && arena.is_idle(context))?);
        // The old segment goes first, or the new arena would be cut from it and keep it.
        let reserved = pool.stats().reserved;
        _ = pool.trim();
        // If another thread has taken the room meanwhile, the next replay tries again.
        *arena = Arena::new(context, len, origin).ok();
        Some(ByteSize::new(reserved.get().saturating_sub(pool.stats().reserved.get())))
    }
}

/// The pools whose arenas went back to the driver with a sleeping group.
///
/// Scratch holds nothing between replays, and a graph that runs meanwhile gets a new arena.
#[derive(Default)]
pub(crate) struct SleepingScratch(Vec<Weak<ScratchPool>>);

impl SleepingScratch {
    /// Waits for the replays that use any arena.
    pub(crate) fn wait_for_replays(context: &Context) -> Result<()> {
        let pools = context.extension::<ScratchPools>().0.lock().values();
        let arenas = pools.iter().filter_map(|pool| pool.0.lock().arena.clone());
        Vec::from_iter(arenas)
            .iter()
            .try_for_each(|arena| context.tracker().wait_all(&arena.storage.unfinished(context)))
    }

    /// Frees every arena that can move.
    pub(crate) fn take(context: &Context) -> Self {
        let pools = context.extension::<ScratchPools>().0.lock().values();
        Self(pools.iter().filter(|pool| pool.free_arena()).map(Arc::downgrade).collect())
    }

    /// Allocates the arenas that are still missing, and adds their pools to `restored`.
    pub(crate) fn restore(&self, context: &Context, restored: &mut Self) -> Result<()> {
        for pool in self.0.iter().filter_map(Weak::upgrade) {
            let Shared { arena, needs } = &mut *pool.0.lock();
            let largest = needs.values().into_iter().max_by_key(|need| need.len);
            if let Some(need) = largest.filter(|need| need.len > 0 && arena.is_none()) {
                *arena = Some(Arena::new(context, need.len, need.origin)?);
                restored.0.push(Arc::downgrade(&pool));
            }
        }
        Ok(())
    }

    /// Frees the arenas of its pools.
    pub(crate) fn take_again(self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|pool| _ = pool.free_arena());
    }
}

#[derive(Default)]
struct Shared {
    arena: Option<Arena>,
    needs: WeakMap<u64, Need>,
}

/// What one graph asks of its pool.
struct Need {
    len: usize,
    origin: Origin,
    /// Its raw handles were given out, and a trim must leave them valid.
    is_fixed: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Arena {
    pub(super) id: u64,
    pub(super) storage: SharedStorage,
}

impl Arena {
    fn new(context: &Context, len: usize, origin: Origin) -> Result<Self> {
        let request = Request { kind: PoolKind::Device, len, reuse: Reuse::Idle, origin };
        Ok(Self { id: unique_id(), storage: Storage::allocate(context, request)? })
    }

    /// Whether no run uses it, nor is being queued.
    fn is_idle(&self, context: &Context) -> bool {
        let is_complete = |run| matches!(context.tracker().poll(run), Ok(EventStatus::Complete));
        let runs = || self.storage.usage.lock().conflicts(Access::Write);
        Arc::strong_count(&self.storage) == 1 && runs().iter().all(is_complete)
    }
}

/// One graph's share in a pool.
pub(super) struct Member {
    pool: Arc<ScratchPool>,
    need: Arc<Need>,
}

impl Member {
    /// The pool's arena, which is grown if this graph needs more, and the one that this replaced if
    /// there was room for both. After an error the arena is as large as it was.
    pub(super) fn arena(&self, context: &Context) -> Result<(Arena, Option<Arena>)> {
        let (&Need { len, origin, .. }, current) = (&*self.need, &mut self.pool.0.lock().arena);
        if let Some(arena) = current.as_ref().filter(|arena| arena.storage.len >= len) {
            return Ok((arena.clone(), None));
        }
        let grown = Arena::new(context, len, origin).or_else(|error| {
            let is_full = error.kind() == ErrorKind::OutOfMemory
                && len <= context.info().limits.max_allocation.get();
            let makes_room = |old: &mut Arena| is_full && would_fit(context, len - old.storage.len);
            // Scratch holds nothing between replays, so the old arena can go first.
            let old_len = current.take_if(makes_room).ok_or(error)?.storage.len;
            Arena::new(context, len, origin)
                .inspect_err(|_| *current = Arena::new(context, old_len, origin).ok())
        })?;
        Ok((grown.clone(), current.replace(grown)))
    }

    /// Takes out a graph that could not be built, and undoes the growth that was for it.
    pub(super) fn withdraw(self, context: &Context, replaced: Option<Arena>) {
        drop(self.need);
        match replaced {
            Some(arena) => self.pool.0.lock().arena = Some(arena),
            None => _ = self.pool.shrink(context),
        }
    }

    /// Keeps a trim from moving the arena, for as long as this graph lives.
    pub(super) fn fix(&self) {
        self.need.is_fixed.store(true, Ordering::Release);
    }
}

/// Whether the context could have `more` live bytes of device memory than it has.
fn would_fit(context: &Context, more: usize) -> bool {
    let stats = context.stats().device;
    let free = context.memory_info().ok().and_then(|info| info.free);
    let on_device = free.map(|free| free.get() + stats.reserved.get());
    let cap = context.cap(MemoryKind::Device).map_or(usize::MAX, ByteSize::get);
    stats.live.get().saturating_add(more) <= on_device.unwrap_or(usize::MAX).min(cap)
}
