//! Enqueues copies, fills and launches.

use crate::context::Context;
use crate::driver::NO_EVENT;
use crate::error::Activity;
use crate::kernel::Kernel;
use crate::memory::Memory;
use gangway_core::{Command, Error, PitchedCopy, Result};
use ocl::core::{self as cl, CommandQueue, Mem};
use ocl::ffi;
use std::ops::Range;
use std::ptr::{null, null_mut};

/// NVIDIA's driver fills only part of a range of 4 GiB or more, and reports no error.
const LONGEST_FILL: usize = 1 << 30;

/// A position in a buffer.
#[derive(Clone, Copy)]
pub(crate) struct BufferOffset<'a> {
    pub(crate) buffer: &'a Mem,
    pub(crate) offset: usize,
}

/// # Safety
///
/// The contract of [`Device::submit`](gangway_core::Device::submit) holds.
pub(crate) unsafe fn enqueue(
    context: &Context,
    queue: &CommandQueue,
    command: &Command<'_>,
) -> Result<()> {
    match *command {
        Command::Copy { to, from } => {
            // SAFETY: The regions' handles are live.
            let (target, source) = unsafe { (Memory::start_of(to), Memory::start_of(from)) };
            context.call(Activity::Other, || copy(queue, target, source, to.len))
        }
        Command::CopyPitched(rows) => {
            // SAFETY: The regions' handles are live.
            context.call(Activity::Other, || unsafe { copy_rows(queue, rows) })
        }
        Command::Fill { to, pattern } => {
            // SAFETY: The region's handle is live.
            let buffer = unsafe { Memory::of(to.memory) }.buffer();
            context.call(Activity::Other, || {
                fill(queue, buffer, to.offset..to.end(), pattern.as_bytes())
            })
        }
        // SAFETY: `load_kernel` made the live handle from a box, and the caller vouches for the rest.
        Command::Launch(launch) => unsafe {
            (*launch.kernel.as_ptr::<Kernel>()).launch(context, queue, &launch)
        },
        _ => Err(Error::unsupported(format_args!("{command:?}"))),
    }
}

pub(crate) fn copy(
    queue: &CommandQueue,
    to: BufferOffset<'_>,
    from: BufferOffset<'_>,
    len: usize,
) -> cl::Result<()> {
    let (target, source) = (to.buffer, from.buffer);
    cl::enqueue_copy_buffer::<u8, _, _, _>(
        queue,
        source,
        target,
        from.offset,
        to.offset,
        len,
        NO_EVENT,
        NO_EVENT,
    )
}

/// # Safety
///
/// The regions' handles are live.
unsafe fn copy_rows(queue: &CommandQueue, rows: PitchedCopy) -> cl::Result<()> {
    let PitchedCopy { to, from, rows: count, .. } = rows;
    // SAFETY: The contracts are the same.
    let [target, source] = [to, from].map(|end| unsafe { Memory::start_of(end.first_row) });
    let len = to.first_row.len;
    // OpenCL refuses unequal pitches within one buffer. The last row goes by itself, in case a driver
    // wants room for a whole pitch after it.
    let together = if to.first_row.memory == from.first_row.memory { 0 } else { count - 1 };
    if together > 0 {
        cl::enqueue_copy_buffer_rect::<u8, _, _, _>(
            queue,
            source.buffer,
            target.buffer,
            [source.offset, 0, 0],
            [target.offset, 0, 0],
            [len, together, 1],
            from.pitch,
            0,
            to.pitch,
            0,
            NO_EVENT,
            NO_EVENT,
        )?;
    }
    (together..count).try_for_each(|row| {
        let target = BufferOffset { offset: to.row(row).offset, ..target };
        copy(queue, target, BufferOffset { offset: from.row(row).offset, ..source }, len)
    })
}

/// Repeats `pattern`, of at most 8 bytes, over `range`, which holds a whole number of them.
pub(crate) fn fill(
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
    let mut starts = body.clone().step_by(LONGEST_FILL);
    starts.try_for_each(|start| {
        fill_aligned(start..start + LONGEST_FILL.min(body.end - start), width)
    })
}
