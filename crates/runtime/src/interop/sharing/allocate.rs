//! Making shareable tensors.

use super::{STAMP_LEN, stamp_of};
use crate::context::{Context, Effect};
use crate::pool::MemoryKind;
use crate::storage::{SharedId, SharedMappings, SharedMemory, Source};
use crate::tensor::{Shape, Tensor};
use crate::{refuse, unique_id};
use gangway_core::{Access, AllocationRequest, ByteSize, Capability, DType, Origin, Result};
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

impl Context {
    /// A device tensor with unspecified contents that can be [exported](Tensor::export_shared).
    ///
    /// It has an allocation of its own, of whole [pages](gangway_core::Limits::page_size), which
    /// counts in the device pool's statistics and against its cap. The call blocks, and so does
    /// dropping the tensor while work uses it.
    #[track_caller]
    pub fn empty_shareable(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        Ok(self.empty_shareable_many(&[(shape.into(), dtype)])?.swap_remove(0))
    }

    /// Like [`empty_shareable`](Self::empty_shareable), for tensors that lie in one allocation. It
    /// lasts until all of them are dropped, and an export of any gives access to all.
    #[track_caller]
    pub fn empty_shareable_many(&self, layouts: &[(Shape, DType)]) -> Result<Vec<Tensor>> {
        self.check("empty_shareable", Effect::Blocks)?;
        self.require(Capability::ShareableMemory, "shareable memory")?;
        let limits = &self.info().limits;
        let (mut blocks, mut end) = (Vec::with_capacity(layouts.len()), 0_usize);
        for (shape, dtype) in layouts {
            let (start, len) = (end, shape.byte_len(*dtype)?);
            end = rounded_sum(start, len, limits.alignment)?;
            blocks.push(start..start + len);
        }
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        let size = ByteSize::new(rounded_sum(end, STAMP_LEN, limits.page_size)?);
        let request = AllocationRequest::new(size, Origin::caller());
        // SAFETY: the size is whole pages. Only storages keep the memory once this call has
        // returned, and they outlive their work and are leaked in a forked child.
        let allocation = unsafe { self.pool(MemoryKind::Device).allocate_shareable(&request) }?;
        let memory = SharedMemory::new(fresh_id(), Source::Made(allocation));

        let stamp = stamp_of(&memory, self)?;
        self.stream()?.upload_into(&stamp, &memory.id)?;
        drop(self.tracker().lease(&[stamp.used(Access::Read)])?);
        self.extension::<SharedMappings>().first_of(&memory);

        let shaped = blocks.into_iter().zip(layouts).map(|(bytes, (shape, dtype))| {
            Ok(Tensor::whole(memory.storage(self, bytes)?, shape.clone(), *dtype))
        });
        shaped.collect()
    }
}

fn rounded_sum(start: usize, len: usize, unit: ByteSize) -> Result<usize> {
    let sum = start.checked_add(len).and_then(|sum| sum.checked_next_multiple_of(unit.get()));
    let Some(sum) = sum else {
        refuse!(SizeOverflow, "the size of the shareable tensors overflows")
    };
    Ok(sum)
}

/// A `RandomState` has keys from the operating system. Forked processes have the same ones, so the
/// process and the time go in too.
fn fresh_id() -> SharedId {
    let half = || RandomState::new().hash_one((std::process::id(), SystemTime::now(), unique_id()));
    (u128::from(half()) << 64 | u128::from(half())).to_le_bytes()
}
