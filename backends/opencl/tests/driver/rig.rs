//! The first device and one stream on it.

use gangway_core::kernel::{KernelSpec, LaunchConfig};
use gangway_core::{
    Access, AllocationRequest, Arg, Backend, ByteSize, Command, EventWait, HostAddress,
    HostCaching, Launch, Ordinal, Origin, Region, Result, StreamHandle,
};

/// It releases nothing, so every handle stays live: the process ends soon enough.
pub(crate) struct Rig {
    pub(crate) backend: &'static Backend,
    pub(crate) stream: StreamHandle,
}

/// Pinned or registered memory.
#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub(crate) region: Region,
    pub(crate) address: HostAddress,
}

pub(crate) fn request(size: usize) -> AllocationRequest {
    AllocationRequest::new(ByteSize::new(size), Origin::caller())
}

pub(crate) fn buffer(region: Region, access: Access) -> Arg {
    Arg::Buffer { region, access }
}

impl Rig {
    pub(crate) fn new() -> Result<Self> {
        let backend = Box::leak(Box::new(gangway_opencl::open(Ordinal(0))?));
        Ok(Self { stream: backend.device().create_stream()?, backend })
    }

    pub(crate) fn pinned(&self, size: usize) -> Result<Host> {
        let pinned = self.backend.host().allocate_host(&request(size), HostCaching::Cached)?;
        Ok(Host { region: Region::new(pinned.memory, size), address: pinned.address })
    }

    /// Registers a copy of `bytes` that starts `lead` bytes past a multiple of 64.
    pub(crate) fn registered(&self, lead: usize, bytes: &[u8]) -> Result<Host> {
        let room = vec![0_u8; bytes.len() + 128].leak();
        let start = room.as_ptr().align_offset(64) + lead;
        let copy = &mut room[start..][..bytes.len()];
        copy.copy_from_slice(bytes);
        let (address, size) = (HostAddress::new(copy.as_mut_ptr()), ByteSize::new(bytes.len()));
        // SAFETY: The bytes are leaked, and are touched only through the registration.
        let memory = unsafe { self.backend.host().register(address, size, Access::ReadWrite) }?;
        Ok(Host { region: Region::new(memory, bytes.len()), address })
    }

    /// # Safety
    ///
    /// As for `Device::submit`.
    pub(crate) unsafe fn submit(&self, command: Command<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the command.
        unsafe { self.backend.device().submit(self.stream, &command, Origin::caller()) }
    }

    /// # Safety
    ///
    /// As for `Device::submit`.
    pub(crate) unsafe fn launch(
        &self,
        spec: &KernelSpec,
        config: LaunchConfig,
        args: &[Arg],
    ) -> Result<()> {
        spec.validate()?;
        // SAFETY: The spec is valid, and the caller vouches for the launch.
        unsafe {
            let kernel = self.backend.device().load_kernel(spec)?;
            self.submit(Command::Launch(Launch::new(kernel, config, args)))
        }
    }

    pub(crate) fn finish(&self) -> Result<()> {
        let device = self.backend.device();
        let event = device.create_event(EventWait::Sleep)?;
        // SAFETY: The event is new, and is recorded before it is waited for.
        unsafe {
            device.record_event(self.stream, event)?;
            device.synchronize_event(event)
        }
    }

    /// What `host` holds once the stream's work has finished.
    pub(crate) fn read(&self, Host { region, address }: Host) -> Result<Vec<u8>> {
        self.finish()?;
        // SAFETY: The only stream is idle, and the bytes are read during the access.
        unsafe {
            self.backend.host().begin_host_access(region, Access::Read, Origin::caller())?;
            let bytes = std::slice::from_raw_parts(address.as_ptr(), region.len).to_vec();
            self.backend.host().end_host_access(region, Access::Read).map(|()| bytes)
        }
    }
}
