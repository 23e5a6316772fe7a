//! The steps of a stream: a large tensor, or a few small ones that share their reads.

use crate::extents::Extents;
use crate::transfer::{Inputs, Reader, Shards};
use crate::{Checkpoint, StoredTensor};
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::internal::{Batch, Uploader};
use gangway_runtime::{Context, Shape, Tensor};

/// Neighbours are loaded together up to this size.
const SMALL_TOGETHER: usize = 4 << 20;

/// Some storages that are allocated, loaded and given out together.
#[derive(Default)]
pub(super) struct Group {
    storages: Vec<Storage>,
    pub(super) size: ByteSize,
    /// What it takes of the budget, with the device's alignment.
    pub(super) cost: usize,
}

struct Storage {
    contents: StoredTensor,
    cost: usize,
    /// The tensors in it, each with its offset.
    views: Vec<(String, ByteSize, Shape, DType)>,
}

/// What the loading threads share of a group that has its memory.
pub(super) struct Work {
    batch: Batch,
    inputs: Inputs,
    shards: Shards,
}

/// A checkpoint's groups, in file order.
pub(super) fn of(checkpoint: &Checkpoint, ctx: &Context, budget: ByteSize) -> Vec<Group> {
    let extents = Extents::of(checkpoint.iter().map(|(_, tensor)| tensor));
    let (most, alignment) = (SMALL_TOGETHER.min(budget.get() / 4), ctx.info().limits.alignment);
    let storage = |contents: StoredTensor| {
        let cost = contents.size().get().next_multiple_of(alignment.get());
        Storage { contents, cost, views: Vec::new() }
    };
    let mut storages: Vec<_> = extents.contents().map(storage).collect();
    for ((name, _), (tensor, index, offset)) in checkpoint.iter().zip(extents.members()) {
        storages[index].views.push((name.clone(), offset, tensor.shape().clone(), tensor.dtype()));
    }
    let mut groups = Vec::<Group>::new();
    for mut storage in storages {
        storage.views.sort_by_key(|&(_, offset, ..)| offset);
        match groups.last_mut() {
            Some(last) if last.cost.saturating_add(storage.cost) <= most => last.push(storage),
            _ => groups.push_mut(Group::default()).push(storage),
        }
    }
    groups
}

impl Group {
    fn push(&mut self, storage: Storage) {
        (self.size, self.cost) = (self.size + storage.contents.size(), self.cost + storage.cost);
        self.storages.push(storage);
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
        for Storage { contents, views, .. } in &self.storages {
            let storage = ctx.empty([contents.size().get()], DType::U8)?;
            for (name, offset, shape, dtype) in views {
                tensors.push((name.clone(), storage.view_bytes(*offset, shape, *dtype)?));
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
