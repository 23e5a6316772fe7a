//! Finds out where a driver keeps host memory, by trying it once: OpenCL has no query for that.

use crate::context::Context;
use crate::driver::{NO_EVENT, Owned};
use crate::error::Activity;
use crate::memory::{self, Kind, Memory, NvidiaBuffers};
use gangway_core::{ErrorKind, HostAddress, Result, ZeroCopy};
use memmap2::MmapMut;
use ocl::core::{self as cl, ArgVal, MapFlags, MemFlags};
use std::ops::Range;
use std::sync::OnceLock;

/// Integrated GPUs use host memory in place when it starts on a page and is a multiple of this long.
pub(crate) const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

const PROBE: &str = "__kernel void gw_probe(__global uchar* bytes) {
    bytes[1] = bytes[0];
    bytes[2] = (uchar)(size_t)bytes;
}";

/// How kernels reach a buffer over host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Placement {
    /// Through a copy.
    Copied,
    /// Where it lies, through a pointer that is aligned as a fresh buffer's is.
    Rebased,
    /// Where it lies, through a pointer that is aligned as the host's is.
    InPlace,
}

/// What the probes showed. A placement of `None` is a probe that could not run.
#[derive(Default)]
pub(crate) struct Placements {
    whole_pages: OnceLock<Option<Placement>>,
    any_range: OnceLock<Option<Placement>>,
    nvidia: OnceLock<Option<NvidiaBuffers>>,
}

pub(crate) fn zero_copy(context: &Context, memory: &Memory) -> ZeroCopy {
    let whole_pages =
        || match *context.placements.whole_pages.get_or_init(|| probe(context, 0..PAGE)) {
            Some(Placement::Copied) => ZeroCopy::No,
            Some(_) => ZeroCopy::Yes,
            None => ZeroCopy::Unknown,
        };
    match memory.kind {
        Kind::Device => ZeroCopy::No,
        Kind::NvidiaPinned(_) => ZeroCopy::Yes,
        Kind::Pinned(_) => whole_pages(),
        Kind::ReadOnly(_) if !context.device.runs_on_the_host() => ZeroCopy::No,
        Kind::Registered(address) | Kind::ReadOnly(address) => {
            if address.get().is_multiple_of(PAGE) && memory.size.is_multiple_of(CACHE_LINE) {
                whole_pages()
            } else if keeps_host_alignment(context) {
                ZeroCopy::Yes
            } else if whole_pages() == ZeroCopy::No {
                ZeroCopy::No
            } else {
                // The answer depends on the driver's rules, and on whether a launch realigns the memory.
                ZeroCopy::Unknown
            }
        }
    }
}

/// Whether kernels see registered memory where it lies, with the alignment that the host sees.
pub(crate) fn keeps_host_alignment(context: &Context) -> bool {
    *context.placements.any_range.get_or_init(|| probe(context, 1..4)) == Some(Placement::InPlace)
}

/// NVIDIA's host buffers, if the device has them and they keep their address from map to map. The
/// extension does not promise that, so it is tested.
pub(crate) fn nvidia_buffers(context: &Context) -> Result<Option<NvidiaBuffers>> {
    let find = |queue: &cl::CommandQueue| {
        let nvidia = NvidiaBuffers::find(context)?;
        let create = || nvidia.create_on_host(context, PAGE);
        let (buffer, other) = (create()?, create()?);
        let first = memory::map_and_unmap(queue, &buffer, PAGE)?;
        // If the unmap released the address, mapping another buffer is likely to take it.
        let other_address = memory::map(queue, &other, 0..PAGE, MapFlags::READ)?;
        let second = memory::map_and_unmap(queue, &buffer, PAGE);
        memory::unmap(queue, &other, other_address)?;
        Ok((first == second?).then_some(nvidia))
    };
    if !context.device.has_nvidia_buffers {
        return Ok(None);
    }
    if let Some(known) = context.placements.nvidia.get() {
        return Ok(*known);
    }
    // Running out of memory says nothing of the extension, so it is not remembered.
    let found = match context.call_on_idle_queue(Activity::Allocating, find) {
        Err(refusal) if refusal.kind() == ErrorKind::Driver => None,
        other => other?,
    };
    Ok(*context.placements.nvidia.get_or_init(|| found))
}

/// Passes a byte through a kernel and back with no map, on a scratch buffer over `range` of a page.
/// The byte comes back only if the driver uses host memory in place.
fn probe(context: &Context, range: Range<usize>) -> Option<Placement> {
    let program = context.programs.build(context, "gw_probe", PROBE).ok()?;
    let mut page = MmapMut::map_anon(PAGE).ok()?;
    let address = HostAddress::new(page.as_mut_ptr()).offset(range.start);
    let byte = |index| address.offset(index).as_ptr::<u8>();
    let placement = context.call_on_idle_queue(Activity::Other, |queue| {
        let flags = MemFlags::READ_WRITE | MemFlags::USE_HOST_PTR;
        // SAFETY: The page outlives the buffer and its work.
        let buffer = unsafe { memory::create_from_host(context, flags, address, range.len()) }?;
        let kernel = Owned::new(cl::create_kernel(&program.raw, "gw_probe")?);
        cl::set_kernel_arg(&kernel, 0, ArgVal::mem(&buffer))?;
        // A driver that copies does so before the first launch, and misses the second value.
        for value in [1, 2] {
            // SAFETY: The three bytes are in the page, and no work runs while the host has them.
            unsafe {
                byte(0).write_volatile(value);
                cl::enqueue_kernel(queue, &kernel, 1, None, &[1; 3], None, NO_EVENT, NO_EVENT)?;
            }
            cl::finish(queue)?;
        }
        // SAFETY: As above.
        Ok(match unsafe { (byte(1).read_volatile(), byte(2).read_volatile()) } {
            (2, low_bits) if low_bits == address.get() as u8 => Placement::InPlace,
            (2, _) => Placement::Rebased,
            _ => Placement::Copied,
        })
    });
    placement.ok()
}
