//! Physical memory that processes share by a file descriptor.

use super::mapping::Physical;
use crate::call::Call;
use crate::device::uuid_of;
use crate::ffi::{Out, exports};
use crate::handle::Handle;
use crate::status::{Result, Status, valid};
use gangway_core::{DeviceAddress, DeviceUuid, Ordinal};
use gangway_sim::raw::SharedFile;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};

/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`.
pub(super) const DESCRIPTOR: u32 = 1;

/// Where physical memory came from.
pub(super) enum Source {
    Private,
    Shareable(SharedFile),
    /// It counts against the GPU only in the process that made it.
    Imported,
}

impl Call {
    /// Takes device memory that can be exported, and counts it against its GPU.
    pub(super) fn charge_shareable(
        &mut self,
        gpu: Ordinal,
        len: usize,
    ) -> Result<(DeviceAddress, Source)> {
        self.check_room(gpu, len)?;
        let file = SharedFile::create(len, DeviceUuid::new(uuid_of(gpu)));
        let file = file.map_err(|_| Status::OUT_OF_MEMORY)?;
        let address =
            self.system.map_file(gpu, &file, self.label()).ok_or(Status::OUT_OF_MEMORY)?;
        self.gpu(gpu).used_bytes += len;
        Ok((address, Source::Shareable(file)))
    }
}

/// The memory behind a descriptor, which need not even be open.
fn open(descriptor: i32) -> Option<SharedFile> {
    // SAFETY: the command touches no memory.
    let own = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
    // SAFETY: nothing else owns the new descriptor.
    let own = (own >= 0).then(|| unsafe { OwnedFd::from_raw_fd(own) })?;
    SharedFile::open(&own.into()).ok()
}

exports!(
    fn cuMemExportToShareableHandle(
        call: &mut Call,
        descriptor: Out<i32>,
        handle: Handle<Physical>,
        kind: u32,
        flags: u64,
    ) -> Result {
        descriptor.check().and(valid(kind == DESCRIPTOR && flags == 0))?;
        let Source::Shareable(file) = call.memory.physical.get(handle)?.source()? else {
            return Err(Status::INVALID_VALUE.into());
        };
        let exported = file.export().map_err(|_| Status::OPERATING_SYSTEM)?;
        descriptor.set(OwnedFd::from(exported).into_raw_fd())
    }

    fn cuMemImportFromShareableHandle(
        call: &mut Call,
        made: Out<Handle<Physical>>,
        descriptor: usize,
        kind: u32,
    ) -> Result {
        made.check().and(valid(kind == DESCRIPTOR))?;
        let file = open(descriptor as i32).ok_or(Status::UNKNOWN)?;
        let mut gpus = (0..call.gpus.len() as u32).map(Ordinal);
        let gpu = gpus.find(|&gpu| DeviceUuid::new(uuid_of(gpu)) == file.device());
        let (gpu, label) = (gpu.ok_or(Status::INVALID_DEVICE)?, call.label());
        let address =
            call.system.map_file(gpu, &file, label.clone()).ok_or(Status::OUT_OF_MEMORY)?;
        let physical = Physical::new(address, file.size(), gpu, Source::Imported, label);
        made.set(call.memory.physical.insert(physical))
    }
);
