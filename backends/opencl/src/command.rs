//! Enqueues copies, fills and launches.

use crate::context::Context;
use crate::driver::NO_EVENT;
use crate::error::Activity;
use crate::fill::fill;
use crate::kernel::Kernel;
use crate::memory::Memory;
use gangway_core::{Command, Error, PitchedCopy, Result};
use ocl::core::{self as cl, CommandQueue, Mem};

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
            fill(context, queue, buffer, to.offset..to.end(), pattern.as_bytes())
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
