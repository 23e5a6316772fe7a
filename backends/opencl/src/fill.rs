//! Fills, at any offset and of any length.

use crate::command::{BufferOffset, copy};
use crate::context::Context;
use crate::error::Activity;
use crate::memory;
use gangway_core::Result;
use ocl::core::{self as cl, CommandQueue, Mem};
use ocl::ffi;
use std::ops::Range;
use std::ptr::{null, null_mut};

/// NVIDIA's driver counts a fill's bytes in 31 bits. Past those it faults, or fills only a part and
/// reports no error. Its copies have no such limit.
const DRIVERS_REACH: usize = (1 << 31) - (1 << 20);

/// The most that is filled in a scratch buffer, to be copied.
const SEED: usize = 64 << 10;

/// Repeats `pattern`, of at most 8 bytes, over `range`, which holds a whole number of them.
pub(crate) fn fill(
    context: &Context,
    queue: &CommandQueue,
    buffer: &Mem,
    range: Range<usize>,
    pattern: &[u8],
) -> Result<()> {
    if range.end <= DRIVERS_REACH {
        return context.call(Activity::Other, || fill_by_driver(queue, buffer, range, pattern));
    }
    fill_by_copies(context, queue, buffer, range, pattern)
}

/// Copies a filled seed to the start of `range`, and then doubles what is there.
fn fill_by_copies(
    context: &Context,
    queue: &CommandQueue,
    buffer: &Mem,
    range: Range<usize>,
    pattern: &[u8],
) -> Result<()> {
    let (at, len) = (|done| BufferOffset { buffer, offset: range.start + done }, range.len());
    let mut done = len.min(SEED);
    // The driver keeps it until the commands that use it have run.
    let seed = context.call(Activity::Allocating, || memory::create_on_device(context, done))?;
    context.call(Activity::Other, || {
        fill_by_driver(queue, &seed, 0..done, pattern)?;
        copy(queue, at(0), BufferOffset { buffer: &seed, offset: 0 }, done)?;
        while done < len {
            let more = done.min(len - done);
            copy(queue, at(done), at(0), more)?;
            done += more;
        }
        Ok(())
    })
}

/// Like [`fill`], for a range that ends within the driver's [reach](DRIVERS_REACH).
pub(crate) fn fill_by_driver(
    queue: &CommandQueue,
    buffer: &Mem,
    range: Range<usize>,
    pattern: &[u8],
) -> cl::Result<()> {
    let fill_aligned = |part: Range<usize>, width: usize| {
        let phase = part.start - range.start;
        let rotated: [u8; 8] = std::array::from_fn(|i| pattern[(phase + i) % pattern.len()]);
        // `ocl`'s own fill vanishes when any crate turns on its Mesa feature.
        // SAFETY: The objects are live, and the driver copies the pattern before it returns.
        let status = unsafe {
            ffi::clEnqueueFillBuffer(
                queue.as_ptr(),
                buffer.as_ptr(),
                rotated.as_ptr().cast(),
                width,
                part.start,
                part.len(),
                0,
                null(),
                null_mut(),
            )
        };
        if status == ffi::CL_SUCCESS { Ok(()) } else { Err("the fill was refused".into()) }
    };
    // OpenCL wants the offset aligned. Registered memory that starts at an odd address has aligned
    // elements at unaligned offsets, so the ends are filled a byte at a time.
    let width = pattern.len();
    let body = range.start.next_multiple_of(width)..range.end / width * width;
    let mut ends = (range.start..body.start).chain(body.end..range.end);
    ends.try_for_each(|offset| fill_aligned(offset..offset + 1, 1))?;
    if body.is_empty() { Ok(()) } else { fill_aligned(body, width) }
}
