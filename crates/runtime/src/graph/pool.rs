//! The scratch memory that graphs share.

use crate::memory::{Flavour, Reuse, Storage};
use crate::{Context, unique_id};
use gangway_core::{Origin, Result};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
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
pub(crate) struct ScratchPools(Mutex<FxHashMap<PoolId, Weak<ScratchPool>>>);

impl ScratchPools {
    pub(super) fn get(&self, id: PoolId) -> Arc<ScratchPool> {
        let mut pools = self.0.lock();
        if let Some(pool) = pools.get(&id).and_then(Weak::upgrade) {
            return pool;
        }
        if pools.len() == pools.capacity() {
            pools.retain(|_, pool| pool.strong_count() > 0);
        }
        let pool = Arc::default();
        pools.insert(id, Arc::downgrade(&pool));
        pool
    }
}

/// Only the pool holds its arena for long, so that a larger one can take the place of it.
#[derive(Default)]
pub(super) struct ScratchPool(Mutex<Option<Arena>>);

#[derive(Clone)]
pub(super) struct Arena {
    pub(super) id: u64,
    pub(super) storage: Arc<Storage>,
}

impl ScratchPool {
    /// The pool's arena, made to hold at least `len` bytes.
    pub(super) fn arena(&self, context: &Context, len: usize, origin: Origin) -> Result<Arena> {
        let mut current = self.0.lock();
        if let Some(arena) = current.as_ref().filter(|arena| arena.storage.len >= len) {
            return Ok(arena.clone());
        }
        // Scratch holds nothing between replays, so the old arena can go first and make room.
        *current = None;
        let storage = Storage::allocate(context, Flavour::Device, len, Reuse::Idle, origin)?;
        Ok(current.insert(Arena { id: unique_id(), storage }).clone())
    }
}
