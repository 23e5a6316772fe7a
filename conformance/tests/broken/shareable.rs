//! Faults in exporting and importing memory.

use crate::Broken;
use crate::bases::Base;
use crate::blocking::finish;
use gangway_core::layer::Layer;
use gangway_core::{
    Access, AllocationRequest, Backend, Capability, Command, Error, ErrorKind, MemoryDescriptor,
    MemoryHandle, Origin, Pattern, Region, Result,
};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd};

pub(crate) fn all() -> Vec<Broken> {
    use Fault::*;
    #[rustfmt::skip]
    let faults = [
        ("import_is_a_copy", "shareable_memory::import_is_the_same_memory", ImportCopies),
        ("import_is_a_copy_for_a_writer", "sharing::read_only_unless_asked", ImportCopies),
        ("import_misses_a_refresh", "parameter_sync::shareable_load_is_imported_whole", ImportCopies),
        ("release_scrubs_shared_memory", "shareable_memory::last_user_keeps_the_memory", ReleaseScrubs),
        ("release_scrubs_an_exported_tensor", "sharing::export_follows_queued_writes", ReleaseScrubs),
        ("descriptor_is_inherited", "shareable_memory::descriptor_closes_on_exec", Inherited),
        ("wrong_descriptor_is_a_driver_error", "shareable_memory::wrong_imports_are_refused", Unclassified),
        ("wrong_parts_are_a_driver_error", "sharing::parts_must_belong_together", Unclassified),
        ("import_keeps_a_descriptor", "shareable_memory::release_gives_memory_back", KeepsDescriptor),
    ];
    let broken = |(name, case, fault)| {
        Broken::new(name, case, Base::Discrete, move || Sharing { fault, made: Mutex::default() })
    };
    faults.map(broken).into()
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// An import is a snapshot.
    ImportCopies,
    /// The maker's release clears the memory for its next owner, whoever else has it.
    ReleaseScrubs,
    /// A descriptor stays open in the programs that the process starts.
    Inherited,
    /// A wrong descriptor is reported like any failed call.
    Unclassified,
    /// An import duplicates its descriptor, and never closes that.
    KeepsDescriptor,
}

struct Sharing {
    fault: Fault,
    /// The length of each shareable allocation.
    made: Mutex<HashMap<MemoryHandle, usize>>,
}

unsafe fn run_now(inner: &Backend, command: Command<'_>) -> Result<()> {
    let stream = inner.device().create_stream()?;
    inner.device().submit(stream, &command, Origin::caller())?;
    finish(inner, stream).and_then(|()| inner.device().destroy_stream(stream))
}

unsafe impl Layer for Sharing {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn allocate_shareable(
        &self,
        inner: &Backend,
        request: &AllocationRequest,
    ) -> Result<MemoryHandle> {
        let memory = inner.allocator().allocate_shareable(request)?;
        self.made.lock().insert(memory, request.size.get());
        Ok(memory)
    }

    unsafe fn export_memory(
        &self,
        inner: &Backend,
        memory: MemoryHandle,
    ) -> Result<MemoryDescriptor> {
        let descriptor = inner.allocator().export_memory(memory)?;
        if self.fault == Fault::Inherited {
            libc::fcntl(descriptor.as_fd().as_raw_fd(), libc::F_SETFD, 0);
        }
        Ok(descriptor)
    }

    unsafe fn import_memory(
        &self,
        inner: &Backend,
        descriptor: &MemoryDescriptor,
        request: &AllocationRequest,
        access: Access,
    ) -> Result<MemoryHandle> {
        let (allocator, len) = (inner.allocator(), request.size.get());
        match (self.fault, allocator.import_memory(descriptor, request, access)) {
            (Fault::Unclassified, Err(error)) => {
                Err(Error::new(ErrorKind::Driver, error.to_string()))
            }
            (Fault::KeepsDescriptor, Ok(memory)) => {
                std::mem::forget(descriptor.as_fd().try_clone_to_owned()?);
                Ok(memory)
            }
            (Fault::ImportCopies, Ok(memory)) => {
                let copy = allocator.allocate_shareable(request)?;
                run_now(
                    inner,
                    Command::Copy { to: Region::new(copy, len), from: Region::new(memory, len) },
                )?;
                allocator.release_shared(memory).map(|()| copy)
            }
            (_, outcome) => outcome,
        }
    }

    unsafe fn release_shared(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        if let (Fault::ReleaseScrubs, Some(len)) = (self.fault, self.made.lock().remove(&memory)) {
            run_now(
                inner,
                Command::Fill { to: Region::new(memory, len), pattern: Pattern::U8(0) },
            )?;
        }
        inner.allocator().release_shared(memory)
    }
}
