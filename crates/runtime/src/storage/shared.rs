//! Device memory that processes share, and the storages that it is cut into.

use super::{Backing, SharedStorage, Storage};
use crate::context::Context;
use crate::driver::{ForkSafe, Owned};
use crate::order::VectorClock;
use crate::pool::ShareableAllocation;
use crate::refuse;
use crate::sync::{Mutex, WeakMap, rank};
use gangway_core::{Access, MemoryHandle, Region, Result};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// Tells one shareable allocation from all others, in every process.
pub(crate) type SharedId = [u8; 16];

/// One context's mapping of a shareable allocation. Work reaches it only through its storages,
/// which keep it until their work has finished.
pub(crate) struct SharedMemory {
    pub(crate) id: SharedId,
    pub(crate) source: Source,
    blocks: Mutex<rank::Leaf, Blocks>,
}

#[derive(Default)]
struct Blocks {
    /// Each storage that has bytes, by its start.
    listed: BTreeMap<usize, Listed>,
    left_running: VectorClock,
}

pub(crate) enum Source {
    Made(ShareableAllocation),
    Imported { memory: Owned<MemoryHandle>, len: usize, access: Access },
}

struct Listed {
    end: usize,
    storage: Weak<ForkSafe<Storage>>,
}

/// The part of shared memory that is behind one storage.
pub(crate) struct SharedBlock {
    pub(crate) memory: Arc<SharedMemory>,
    pub(crate) bytes: Range<usize>,
}

impl SharedMemory {
    pub(crate) fn new(id: SharedId, source: Source) -> Arc<Self> {
        Arc::new(Self { id, source, blocks: Mutex::default() })
    }

    pub(crate) fn region(&self) -> Region {
        match &self.source {
            Source::Made(allocation) => allocation.region(),
            Source::Imported { memory, len, .. } => Region::new(memory.get(), *len),
        }
    }

    pub(crate) fn access(&self) -> Access {
        match self.source {
            Source::Made(_) => Access::ReadWrite,
            Source::Imported { access, .. } => access,
        }
    }

    /// The one storage of `bytes`, which lie in the memory. Two storages over the same bytes would
    /// not be ordered. `context` is the one that mapped the memory.
    ///
    /// The result is not ordered after the [work of dropped storages](Self::left_running).
    pub(crate) fn storage(
        self: &Arc<Self>,
        context: &Context,
        bytes: Range<usize>,
    ) -> Result<SharedStorage> {
        let mut blocks = loop {
            let blocks = self.blocks.lock();
            let last = blocks.listed.range(..bytes.end).next_back();
            let Some((&start, listed)) =
                last.filter(|(_, it)| !bytes.is_empty() && it.end > bytes.start)
            else {
                break blocks;
            };
            if (start..listed.end) == bytes {
                if let Some(storage) = listed.storage.upgrade() {
                    return Ok(storage);
                }
            } else if listed.storage.strong_count() > 0 {
                refuse!(Overlap, "bytes {bytes:?} of shared memory partly overlap another tensor");
            }
            // Another thread is dropping the storage, and is a few instructions from unlisting it.
            drop(blocks);
            std::thread::yield_now();
        };
        let block = Box::new(SharedBlock { memory: self.clone(), bytes: bytes.clone() });
        let storage = Storage::new(Some(context), bytes.len(), Backing::Shared(block), None);
        if !bytes.is_empty() {
            let listed = Listed { end: bytes.end, storage: Arc::downgrade(&storage) };
            blocks.listed.insert(bytes.start, listed);
        }
        Ok(storage)
    }

    /// The work that its storages had when they were dropped.
    pub(crate) fn left_running(&self) -> VectorClock {
        self.blocks.lock().left_running.clone()
    }
}

impl SharedBlock {
    /// `None` if it has no bytes.
    pub(super) fn region(&self) -> Option<Region> {
        let Range { start, end } = self.bytes;
        (start < end).then(|| self.memory.region().part(start, end - start))
    }

    /// Frees its bytes for another storage, now that its own is dropped with `pending` unfinished.
    pub(super) fn unlist(&self, pending: Option<&VectorClock>) {
        if !self.bytes.is_empty() {
            let mut blocks = self.memory.blocks.lock();
            blocks.listed.remove(&self.bytes.start);
            blocks.left_running.extend(pending.into_iter().flat_map(VectorClock::iter));
        }
    }
}

/// The shared memory that a context has mapped.
#[derive(Default)]
pub(crate) struct SharedMappings(Mutex<rank::Leaf, WeakMap<SharedId, SharedMemory>>);

impl SharedMappings {
    /// The context's mapping of the same allocation, which is `memory` itself if it had none.
    pub(crate) fn first_of(&self, memory: &Arc<SharedMemory>) -> Arc<SharedMemory> {
        let mut mappings = self.0.lock();
        mappings.get(&memory.id).unwrap_or_else(|| {
            mappings.insert(memory.id, memory);
            memory.clone()
        })
    }
}

impl Storage {
    pub(crate) fn shared(&self) -> Option<&SharedBlock> {
        if let Backing::Shared(block) = &self.backing { Some(block) } else { None }
    }
}
