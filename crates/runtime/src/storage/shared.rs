//! Device memory that processes share, and the storages that it is cut into.

use super::{Backing, SharedStorage, Storage};
use crate::context::Context;
use crate::driver::{ForkSafe, Owned};
use crate::pool::ShareableAllocation;
use crate::refuse;
use crate::sync::{Mutex, rank};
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
    /// Each block by its start, from when it is made until its work has finished.
    blocks: Mutex<rank::Leaf, BTreeMap<usize, Listed>>,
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
    pub(crate) fn storage(
        self: &Arc<Self>,
        context: &Context,
        bytes: Range<usize>,
    ) -> Result<SharedStorage> {
        let mut blocks = self.blocks.lock();
        let last = blocks.range(..bytes.end).next_back();
        if let Some((&start, listed)) =
            last.filter(|(_, it)| !bytes.is_empty() && it.end > bytes.start)
        {
            if (start..listed.end) != bytes {
                refuse!(Overlap, "bytes {bytes:?} of shared memory partly overlap another tensor");
            }
            let Some(storage) = listed.storage.upgrade() else {
                refuse!(InUse, "a dropped tensor over the same memory still has work to finish");
            };
            return Ok(storage);
        }
        let block = Box::new(SharedBlock { memory: self.clone(), bytes: bytes.clone() });
        let storage = Storage::new(Some(context), bytes.len(), Backing::Shared(block), None);
        if !bytes.is_empty() {
            blocks
                .insert(bytes.start, Listed { end: bytes.end, storage: Arc::downgrade(&storage) });
        }
        Ok(storage)
    }
}

impl SharedBlock {
    /// `None` if it has no bytes.
    pub(super) fn region(&self) -> Option<Region> {
        let Range { start, end } = self.bytes;
        (start < end).then(|| self.memory.region().part(start, end - start))
    }
}

impl Drop for SharedBlock {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.memory.blocks.lock().remove(&self.bytes.start);
        }
    }
}

/// The shared memory that a context has mapped.
#[derive(Default)]
pub(crate) struct SharedMappings(Mutex<rank::Leaf, BTreeMap<SharedId, Weak<SharedMemory>>>);

impl SharedMappings {
    /// The context's mapping of the same allocation, which is `memory` itself if it had none.
    pub(crate) fn first_of(&self, memory: &Arc<SharedMemory>) -> Arc<SharedMemory> {
        let mut mappings = self.0.lock();
        mappings.get(&memory.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Sweeping only at these lengths keeps the cost of an insertion constant.
            if mappings.len().is_power_of_two() {
                mappings.retain(|_, mapping| mapping.strong_count() > 0);
            }
            mappings.insert(memory.id, Arc::downgrade(memory));
            memory.clone()
        })
    }
}

impl Storage {
    pub(crate) fn shared(&self) -> Option<&SharedBlock> {
        if let Backing::Shared(block) = &self.backing { Some(block) } else { None }
    }
}
