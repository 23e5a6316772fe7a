//! Mapping another process's tensors.

use super::description::{Description, Entry};
use super::{NamedTensor, SharedHandle, stamp_of};
use crate::context::{Context, Effect};
use crate::driver::Owned;
use crate::refuse;
use crate::storage::{SharedMappings, SharedMemory, Source};
use crate::tensor::Tensor;
use gangway_core::{
    Access, AllocationRequest, ByteSize, Capability, DeviceInfo, DeviceUuid, Origin, Result,
};
use std::sync::Arc;

impl Context {
    /// The tensor of a handle, with no copy. It is read-only unless `access` writes. The handle can
    /// be dropped afterwards.
    ///
    /// A handle of another device is [`WrongPlace`], and one whose descriptor does not go with its
    /// description is [`InvalidArgument`]. So is one of several tensors, which `Parameters` imports.
    ///
    /// If this context has the memory already, as its maker or by an import, the result is a view of
    /// the storage that it has, so the two are ordered. If that has the other access, the error is
    /// [`InUse`].
    ///
    /// # Safety
    ///
    /// Gangway orders work within one context only. While work of this context may read some of the
    /// bytes, no other context or process writes them. While it may write them, no other uses them.
    /// A turn ends when its host has waited for its work, and then tells the others.
    ///
    /// [`WrongPlace`]: gangway_core::ErrorKind::WrongPlace
    /// [`InvalidArgument`]: gangway_core::ErrorKind::InvalidArgument
    /// [`InUse`]: gangway_core::ErrorKind::InUse
    #[track_caller]
    pub unsafe fn import_shared(&self, handle: &SharedHandle, access: Access) -> Result<Tensor> {
        let count = handle.description.tensors.len();
        if count != 1 {
            refuse!(InvalidArgument, "the handle has {count} tensors: import it as `Parameters`");
        }
        // SAFETY: the contracts are the same.
        Ok(unsafe { import_named(self, handle, access) }?.swap_remove(0).tensor)
    }
}

/// Like [`Context::import_shared`], for all the tensors of a handle.
///
/// # Safety
///
/// That of [`Context::import_shared`].
#[track_caller]
pub unsafe fn import_named(
    context: &Context,
    handle: &SharedHandle,
    access: Access,
) -> Result<Vec<NamedTensor>> {
    let (description, origin) = (&handle.description, Origin::caller());
    let _span = tracing::debug_span!("import", bytes = description.size).entered();
    context.check("import_shared", Effect::Blocks)?;
    context.require(Capability::ShareableMemory, "shareable memory")?;
    check_fits(description, context.info())?;
    let access = if access.writes() { Access::ReadWrite } else { Access::Read };
    // SAFETY: the description fits the device, and the caller answers for the order of work.
    let memory = unsafe { map(context, handle, access, origin) }?;
    let memory = context.extension::<SharedMappings>().first_of(&memory);
    if memory.region().len != description.size {
        refuse!(InvalidArgument, "this context has other memory with the description's id");
    }
    if memory.access() != access {
        let held = if access.writes() { "read-only" } else { "writable" };
        refuse!(
            InUse,
            "this context has the memory already as {held}, and cannot have it both ways"
        );
    }

    let blocks = description.blocks.iter().map(|bytes| memory.storage(context, bytes.clone()));
    let blocks = blocks.map(|storage| storage.map(Tensor::flat)).collect::<Result<Vec<_>>>()?;
    // Another thread may be waiting to drop a storage that had the same bytes.
    context.tracker().wait_all(&memory.left_running())?;
    let named = |entry: &Entry| {
        let (shape, dtype) = entry.layout()?;
        let tensor = blocks[entry.block].view_bytes(ByteSize::new(entry.offset), shape, dtype)?;
        Ok(NamedTensor { name: entry.name.clone(), tensor, encoding: entry.encoding.clone() })
    };
    description.tensors.iter().map(named).collect()
}

fn check_fits(description: &Description, info: &DeviceInfo) -> Result<()> {
    let Description { backend, uuid, size, blocks, .. } = description;
    if *backend != info.backend {
        refuse!(
            WrongPlace,
            "the memory is of the backend {backend:?}, and this context is on {info}"
        );
    }
    let uuid = uuid.and_then(DeviceUuid::new);
    if uuid != info.uuid {
        let [theirs, own] =
            [uuid, info.uuid].map(|it| it.map_or("unknown".into(), |it| it.to_string()));
        refuse!(WrongPlace, "the memory is on the device {theirs}, and {info} is {own}");
    }
    let (limits, most) = (&info.limits, info.limits.max_allocation.min(info.total_memory));
    if *size > most.get() || !size.is_multiple_of(limits.page_size.get()) {
        refuse!(InvalidArgument, "no shareable allocation of {info} has {size} bytes");
    }
    if let Some(block) = blocks.iter().find(|it| !it.start.is_multiple_of(limits.alignment.get())) {
        refuse!(InvalidArgument, "the block {block:?} of shared memory is not aligned for {info}");
    }
    Ok(())
}

/// A new mapping of the descriptor's memory, if that is the allocation which is described.
///
/// # Safety
///
/// That of [`Context::import_shared`], and the description [fits](check_fits) the device.
unsafe fn map(
    context: &Context,
    handle: &SharedHandle,
    access: Access,
    origin: Origin,
) -> Result<Arc<SharedMemory>> {
    let (driver, &Description { id, size: len, .. }) = (context.driver(), &handle.description);
    let request = AllocationRequest::new(handle.size(), origin);
    // SAFETY: the size is whole pages, and storages refuse writes that `access` does not allow. The
    // handle is fresh, and storages keep it until their work has finished.
    let memory = unsafe {
        let memory = driver
            .call(|backend| backend.allocator().import_memory(&handle.descriptor, &request, access))
            .map_err(|error| {
                error.context(format_args!("importing a descriptor as {}", request.size))
            })?;
        Owned::new(driver, memory, (), |backend, it| backend.allocator().release_shared(it))
    };
    let memory = SharedMemory::new(id, Source::Imported { memory, len, access });
    if stamp_of(&memory, context)?.to_bytes()? != id {
        refuse!(InvalidArgument, "the descriptor is of other memory than the description");
    }
    Ok(memory)
}
