//! The steps of an iterator: a large tensor, or a few small ones that share their reads.

use super::supplier::Allocate;
use crate::allocations::{self, Allocation};
use crate::plan::is_on;
use crate::printable::quoted;
use crate::transfer::{Inputs, Reader, Shards};
use crate::{Checkpoint, StoredTensor};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::internal::{Batch, Uploader};
use gangway_runtime::{Context, Tensor};

/// Neighbours are loaded together up to this size.
const SMALL_TOGETHER: usize = 4 << 20;

/// Some storages that are allocated, loaded and given out together.
#[derive(Default)]
pub(super) struct Bundle {
    storages: Vec<Storage>,
    pub(super) size: ByteSize,
    /// What it takes of the budget, with the device's alignment.
    pub(super) cost: usize,
}

struct Storage {
    contents: StoredTensor,
    cost: usize,
    allocation: Allocation,
    /// What the caller's allocator gave for it, as bytes.
    supplied: Option<Tensor>,
}

/// What the loading threads share of a bundle that has its memory.
pub(super) struct Work {
    batch: Batch,
    inputs: Inputs,
    shards: Shards,
}

/// A checkpoint's bundles, in file order.
pub(super) fn of(checkpoint: &Checkpoint, ctx: &Context, budget: ByteSize) -> Vec<Bundle> {
    let (most, alignment) = (SMALL_TOGETHER.min(budget.get() / 4), ctx.info().limits.alignment);
    let mut bundles = Vec::<Bundle>::new();
    for (allocation, contents) in allocations::with_contents(checkpoint) {
        let cost = allocation.size.get().next_multiple_of(alignment.get());
        let storage = Storage { contents, cost, allocation, supplied: None };
        match bundles.last_mut() {
            Some(last) if last.cost.saturating_add(storage.cost) <= most => last.push(storage),
            _ => bundles.push_mut(Bundle::default()).push(storage),
        }
    }
    bundles
}

impl Bundle {
    fn push(&mut self, storage: Storage) {
        (self.size, self.cost) = (self.size + storage.contents.size(), self.cost + storage.cost);
        self.storages.push(storage);
    }

    /// Whether it fits beside what is `in_use`, or would be alone. The device may have had no room
    /// for it while `was_full_at` was in use.
    pub(super) fn fits(&self, in_use: usize, budget: usize, was_full_at: Option<usize>) -> bool {
        let has_room = was_full_at.is_none_or(|it| in_use < it);
        in_use == 0 || in_use.saturating_add(self.cost) <= budget && has_room
    }

    /// Gets memory for the storages that have none yet.
    pub(super) fn supply(&mut self, ctx: &Context, allocate: &mut Allocate) -> Result<()> {
        for storage in self.storages.iter_mut().filter(|it| it.supplied.is_none()) {
            let Allocation { size, tensors } = &storage.allocation;
            let checked = allocate(&storage.allocation).and_then(|memory| {
                let kind = match is_on(&memory, ctx) {
                    false => ErrorKind::WrongPlace,
                    true if memory.size() != *size => ErrorKind::WrongShape,
                    true => return memory.view_bytes(ByteSize::ZERO, [size.get()], DType::U8),
                };
                let device = ctx.info();
                Err(Error::new(kind, format!("{memory:?} was allocated for {size} on {device}")))
            });
            storage.supplied = Some(checked.map_err(|it| it.context(quoted(&tensors[0].name)))?);
        }
        Ok(())
    }

    pub(super) fn is_divisible(&self) -> bool {
        self.storages.len() > 1
    }

    /// Its earlier storages, and its later ones.
    pub(super) fn halves(self) -> [Self; 2] {
        let (middle, mut halves) = (self.storages.len() / 2, <[Self; 2]>::default());
        for (index, storage) in self.storages.into_iter().enumerate() {
            halves[usize::from(index >= middle)].push(storage);
        }
        halves
    }

    /// Allocates its tensors, and plans their uploads.
    pub(super) fn start(
        &self,
        ctx: &Context,
        uploader: &Uploader<'_, '_>,
    ) -> Result<(Work, Vec<(String, Tensor)>)> {
        let (mut inputs, mut shards) = (Inputs::default(), Shards::default());
        let (mut uploads, mut tensors) = (Vec::new(), Vec::new());
        for Storage { contents, allocation, supplied, .. } in &self.storages {
            let storage = match supplied {
                Some(memory) => memory.clone(),
                None => ctx.empty([allocation.size.get()], DType::U8)?,
            };
            for placement in &allocation.tensors {
                tensors.push((placement.name.clone(), placement.view(&storage)?));
            }
            shards.add(contents);
            if !storage.is_empty() {
                uploads.push(inputs.stored(contents, [storage])?);
            }
        }
        Ok((Work { batch: uploader.batch(uploads)?, inputs, shards }, tensors))
    }
}

impl Work {
    /// Reads and sends a slot, and returns its size. `None` if other threads have taken them all.
    pub(super) fn send_slot(
        &self,
        uploader: &mut Uploader<'_, '_>,
        reader: &mut Reader<'_>,
    ) -> Result<Option<ByteSize>> {
        let Some(mut slot) = uploader.next_slot_of(&self.batch)? else { return Ok(None) };
        self.inputs.read(reader, &[], slot.wants, slot.bytes())?;
        slot.send().map(Some)
    }

    /// Once every slot is sent: waits for them, and makes sure that the files were not written.
    pub(super) fn finish(&self) -> Result<()> {
        self.batch.wait().and_then(|()| self.shards.check_unchanged())
    }
}
