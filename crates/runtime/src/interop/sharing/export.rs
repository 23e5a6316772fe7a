//! Making a handle of shareable tensors.

use super::description::{Description, Entry};
use super::{NamedTensor, SharedHandle};
use crate::context::{Context, Effect};
use crate::refuse;
use crate::storage::{SharedBlock, Source};
use crate::tensor::Tensor;
use gangway_core::{Access, DeviceUuid, Result, sort};
use std::sync::Arc;

impl Tensor {
    /// Whether it can be [exported](Self::export_shared).
    pub fn is_shareable(&self) -> bool {
        self.storage().shared().is_some_and(|block| matches!(block.memory.source, Source::Made(_)))
    }

    /// A handle that another process can [import](Context::import_shared). It first waits for the
    /// work that writes the tensor, so the importer finds those values.
    ///
    /// A view can be exported, and its importer gets that view. The descriptor still reaches the
    /// whole allocation. A tensor that is not [shareable](Context::empty_shareable), such as an
    /// imported one, is [`WrongPlace`](gangway_core::ErrorKind::WrongPlace).
    pub fn export_shared(&self) -> Result<SharedHandle> {
        export_named(&[NamedTensor { name: String::new(), tensor: self.clone(), encoding: None }])
    }

    fn exportable(&self) -> Result<(&Context, &SharedBlock)> {
        match self.context().zip(self.storage().shared()) {
            Some(found) if self.is_shareable() => Ok(found),
            Some(_) => {
                refuse!(WrongPlace, "{self:?} is imported: pass on the handle that it came from")
            }
            None => refuse!(
                WrongPlace,
                "{self:?} is not shareable: make it with `empty_shareable` or a shareable `Loader`"
            ),
        }
    }
}

/// Like [`Tensor::export_shared`], for tensors of one shareable allocation.
pub fn export_named(tensors: &[NamedTensor]) -> Result<SharedHandle> {
    let found = tensors.iter().map(|NamedTensor { name, tensor, .. }| match tensor.exportable() {
        Err(error) if !name.is_empty() => Err(error.context(format_args!("exporting {name:?}"))),
        found => found,
    });
    let found = found.collect::<Result<Vec<_>>>()?;
    let Some(&(context, SharedBlock { memory, .. })) = found.first() else {
        refuse!(InvalidArgument, "there is no tensor to export");
    };
    context.check("export_shared", Effect::Blocks)?;
    if let Some(other) = found.iter().position(|(_, it)| !Arc::ptr_eq(&it.memory, memory)) {
        let [first, other] = [0, other].map(|index| &tensors[index].name);
        refuse!(
            WrongPlace,
            "{first:?} and {other:?} are in two allocations: export each by itself"
        );
    }

    let bounds = |block: &SharedBlock| (block.bytes.start, block.bytes.end);
    let mut blocks = Vec::from_iter(found.iter().map(|(_, block)| bounds(block)));
    sort::by(&mut blocks, Ord::cmp);
    blocks.dedup();
    let entries = tensors.iter().zip(&found).map(|(named, (_, block))| Entry {
        name: named.name.clone(),
        dtype: named.tensor.dtype().name().into(),
        shape: named.tensor.shape().dims().into(),
        block: blocks.partition_point(|&other| other < bounds(block)),
        offset: named.tensor.offset,
        encoding: named.encoding.clone(),
    });
    let description = Description {
        backend: context.info().backend.clone(),
        uuid: context.info().uuid.map(DeviceUuid::bytes),
        id: memory.id,
        size: memory.region().len,
        tensors: entries.collect(),
        blocks: blocks.into_iter().map(|(start, end)| start..end).collect(),
    };

    let filled = tensors.iter().map(|named| &named.tensor).filter(|tensor| !tensor.is_empty());
    drop(context.tracker().lease(&Vec::from_iter(filled.map(|tensor| tensor.used(Access::Read))))?);
    let handle = memory.region().memory;
    // SAFETY: the memory is shareable, and the tensors keep it alive.
    let descriptor = context.driver().call(|it| unsafe { it.allocator().export_memory(handle) })?;
    SharedHandle::parse(descriptor, description.to_text()?.as_bytes())
}
