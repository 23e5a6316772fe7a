//! The record behind a memory handle, and the calls that make and map buffers.

use crate::command::BufferOffset;
use crate::context::Context;
use crate::driver::{self, NO_EVENT, Owned};
use crate::link;
use gangway_core::{HostAddress, MemoryHandle, Region};
use ocl::core::{self as cl, CommandQueue, MapFlags, Mem, MemFlags, MemMap, MemMigrationFlags};
use ocl::ffi;
use std::ffi::c_void;
use std::ops::Range;

/// How a buffer was made, and where the host finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    /// Over pages that the backend allocated.
    Pinned(HostAddress),
    /// In host memory of the driver's own, through `cl_nv_create_buffer`.
    NvidiaPinned(HostAddress),
    /// Over the caller's memory.
    Registered(HostAddress),
    /// Over the caller's read-only memory, or copied from it. It is never mapped, as a map may write.
    ReadOnly(HostAddress),
}

pub(crate) struct Memory {
    pub(crate) buffer: Owned<Mem>,
    pub(crate) size: usize,
    pub(crate) kind: Kind,
}

impl Memory {
    pub(crate) fn into_handle(self) -> MemoryHandle {
        MemoryHandle::from_ptr(Box::into_raw(Box::new(self)))
    }

    /// # Safety
    ///
    /// The handle is live, and this is its last use.
    pub(crate) unsafe fn from_handle(handle: MemoryHandle) -> Self {
        // SAFETY: `into_handle` made it from a box.
        *unsafe { Box::from_raw(handle.as_ptr()) }
    }

    /// # Safety
    ///
    /// The handle stays live while the reference is in use.
    pub(crate) unsafe fn of<'a>(handle: MemoryHandle) -> &'a Self {
        // SAFETY: `into_handle` made it from a box, which is never written.
        unsafe { &*handle.as_ptr() }
    }

    /// # Safety
    ///
    /// The region's handle stays live while the result is in use.
    pub(crate) unsafe fn start_of<'a>(region: Region) -> BufferOffset<'a> {
        // SAFETY: The caller keeps the handle live.
        BufferOffset { buffer: unsafe { Self::of(region.memory) }.buffer(), offset: region.offset }
    }

    pub(crate) fn buffer(&self) -> &Mem {
        &self.buffer
    }
}

/// Makes a buffer in the device's memory.
pub(crate) fn create_on_device(context: &Context, size: usize) -> cl::Result<Owned<Mem>> {
    let mut flags = MemFlags::READ_WRITE;
    // Without this PoCL allocates at the first use, and aborts the process if the system refuses.
    flags.set(MemFlags::ALLOC_HOST_PTR, context.device.runs_on_the_host());
    // SAFETY: None of the caller's memory is involved.
    unsafe { cl::create_buffer::<_, u8>(&*context.raw, flags, size, None) }.map(Owned::new)
}

/// Makes a buffer from host memory. `ocl`'s own call takes that as a shared slice, through which a
/// driver could not write.
///
/// # Safety
///
/// The memory allows what `flags` let the driver do, for as long as the buffer lives.
pub(crate) unsafe fn create_from_host(
    context: &Context,
    flags: MemFlags,
    address: HostAddress,
    size: usize,
) -> cl::Result<Owned<Mem>> {
    let (context, mut status) = (context.raw.as_ptr(), ffi::CL_SUCCESS);
    // SAFETY: The context is live, and the caller vouches for the memory.
    unsafe {
        adopt(ffi::clCreateBuffer(context, flags.bits(), size, address.as_ptr(), &mut status))
    }
}

/// # Safety
///
/// `buffer` is null, or a new buffer that nothing else owns.
unsafe fn adopt(buffer: ffi::cl_mem) -> cl::Result<Owned<Mem>> {
    if buffer.is_null() {
        return Err("the driver made no buffer".into());
    }
    // SAFETY: The caller hands over its reference.
    Ok(Owned::new(unsafe { Mem::from_raw_create_ptr(buffer) }))
}

/// `clCreateBufferNV`. On NVIDIA's driver it is the one way to a buffer that stays in host memory.
#[derive(Clone, Copy)]
pub(crate) struct NvidiaBuffers(CreateBufferNv);

type CreateBufferNv = unsafe extern "system" fn(
    ffi::cl_context,
    u64,
    u64,
    usize,
    *mut c_void,
    *mut i32,
) -> ffi::cl_mem;

impl NvidiaBuffers {
    const NAME: &str = "clCreateBufferNV";
    const LOCATION_HOST: u64 = 1;

    pub(crate) fn find(context: &Context) -> cl::Result<Self> {
        let (platform, version) = (&context.device.platform, driver::version());
        // SAFETY: The platform is real, and the extension gives the function this signature.
        unsafe {
            cl::get_extension_function_address_for_platform(platform, Self::NAME, Some(&version))
                .map(|address| Self(std::mem::transmute::<*mut c_void, CreateBufferNv>(address)))
        }
    }

    pub(crate) fn create_on_host(self, context: &Context, size: usize) -> cl::Result<Owned<Mem>> {
        let (context, flags) = (context.raw.as_ptr(), MemFlags::READ_WRITE.bits());
        let (no_memory, mut status) = (std::ptr::null_mut(), ffi::CL_SUCCESS);
        // SAFETY: The context is live and of this platform, and the driver brings the memory.
        let buffer =
            unsafe { self.0(context, flags, Self::LOCATION_HOST, size, no_memory, &mut status) };
        link::observe(Self::NAME, status);
        // SAFETY: The buffer is new.
        unsafe { adopt(buffer) }
    }
}

/// Has the driver put `buffer` where the device will use it, and waits for that.
pub(crate) fn move_to_device(queue: &CommandQueue, buffer: &Mem) -> cl::Result<()> {
    let (buffers, flags) = (std::slice::from_ref(buffer), MemMigrationFlags::empty());
    let version = Some(&driver::version());
    driver::wait_for(|done| {
        cl::enqueue_migrate_mem_objects(queue, buffers, flags, NO_EVENT, Some(done), version)
    })
}

/// Gives the host `range` of `buffer`, and says where.
pub(crate) fn map(
    queue: &CommandQueue,
    buffer: &Mem,
    range: Range<usize>,
    flags: MapFlags,
) -> cl::Result<HostAddress> {
    // SAFETY: The map blocks, and only its address is taken.
    let mapped = unsafe {
        let (offset, len) = (range.start, range.len());
        cl::enqueue_map_buffer::<u8, _, _, _>(
            queue, buffer, true, flags, offset, len, NO_EVENT, NO_EVENT,
        )
    }?;
    Ok(HostAddress::new(mapped.as_ptr()))
}

/// Ends the map at `address`, and waits for that: no other queue is ordered after this one.
pub(crate) fn unmap(queue: &CommandQueue, buffer: &Mem, address: HostAddress) -> cl::Result<()> {
    // SAFETY: The address only names the map, and `map` gave it, so it is not null.
    let mapped = unsafe { MemMap::<u8>::from_raw(address.as_ptr()) };
    driver::wait_for(|done| {
        cl::enqueue_unmap_mem_object(queue, buffer, &mapped, NO_EVENT, Some(done))
    })
}

/// Brings the host's side of a buffer up to date, and says where it is.
pub(crate) fn map_and_unmap(
    queue: &CommandQueue,
    buffer: &Mem,
    size: usize,
) -> cl::Result<HostAddress> {
    let address = map(queue, buffer, 0..size, MapFlags::READ)?;
    unmap(queue, buffer, address).map(|()| address)
}
