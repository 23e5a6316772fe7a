//! Running one command.

use crate::command::{Action, Operation};
use crate::error::Checked;
use crate::holes::Holes;
use crate::memory::{Block, Memory, poison, transfer};
use crate::watch::Watch;
use gangway_core::{DeviceAddress, HostAddress, Launch, Pattern};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// A region, with the block that held it when its work was submitted.
#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub(crate) memory: Arc<Memory>,
    pub(crate) bytes: Range<usize>,
    pub(crate) block: Block,
    /// The device address of the allocation.
    pub(crate) base: DeviceAddress,
}

impl Buffer {
    pub(crate) fn start(&self) -> HostAddress {
        self.memory.device_view.offset(self.bytes.start)
    }

    /// Where a kernel finds it.
    pub(crate) fn address(&self) -> DeviceAddress {
        self.base.offset(self.bytes.start)
    }

    /// # Safety
    ///
    /// The buffer is the caller's to read for as long as the slice lasts.
    pub(crate) unsafe fn contents(&self) -> &[u8] {
        // SAFETY: a buffer lies within its memory, which is initialised. The caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.bytes.len()) }
    }

    /// The parts that were never written, counted from the buffer's start.
    pub(crate) fn unwritten(&self) -> Vec<Range<usize>> {
        let mut parts = self.memory.unwritten(&self.bytes, &self.block);
        let start = self.bytes.start;
        parts.iter_mut().for_each(|part| *part = part.start - start..part.end - start);
        parts
    }

    /// Notes that all is written but `gaps`, which stay as they were.
    pub(crate) fn add_written(&self, gaps: &[Range<usize>]) {
        for part in self.around(gaps) {
            let bytes = self.bytes.start + part.start..self.bytes.start + part.end;
            self.memory.mark_written(bytes, &self.block);
        }
    }

    /// Notes that the unwritten parts were `before` and are now `after`. Only what changed is
    /// visited, since a strided kernel leaves as many parts as it has threads.
    pub(crate) fn change_unwritten(&self, before: &[Range<usize>], after: &[Range<usize>]) {
        let placed = |it: Range<usize>| self.bytes.start + it.start..self.bytes.start + it.end;
        without(after, before).for_each(|part| self.memory.mark_unwritten(placed(part)));
        without(before, after).for_each(|part| self.memory.mark_written(placed(part), &self.block));
    }

    /// The parts between `gaps`. Both are in order, and counted from the buffer's start.
    pub(crate) fn around(&self, gaps: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
        let starts = [0].into_iter().chain(gaps.iter().map(|gap| gap.end));
        let ends = gaps.iter().map(|gap| gap.start).chain([self.bytes.len()]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|part| !part.is_empty())
    }
}

/// What is in `parts` and not in `gaps`. The ranges of each are in order and apart.
pub(crate) fn without<'a>(
    parts: &'a [Range<usize>],
    gaps: &'a [Range<usize>],
) -> impl Iterator<Item = Range<usize>> + 'a {
    let (mut part, mut gap, mut from) = (0, 0, 0);
    std::iter::from_fn(move || {
        while part < parts.len() {
            let Range { start, end } = parts[part];
            let start = start.max(from);
            if start >= end {
                part += 1;
            } else if gap < gaps.len() && gaps[gap].start <= start {
                (from, gap) = (gaps[gap].end.max(start), gap + 1);
            } else {
                from = gaps.get(gap).map_or(end, |next| next.start.min(end));
                return Some(start..from);
            }
        }
        None
    })
}

/// A command that has been admitted.
#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) action: Action,
    pub(crate) operation: Arc<Operation>,
    /// One for each of the command's regions.
    pub(crate) buffers: SmallVec<[Buffer; 3]>,
    pub(crate) holes: Holes,
    pub(crate) watches: Vec<Watch>,
}

impl Task {
    /// # Safety
    ///
    /// The work that it is ordered after has run, and the device had not faulted when it was taken
    /// from its queue. The checks of `State::admit` then mean that its buffers are alive, and that
    /// nothing uses them in conflict.
    pub(crate) unsafe fn run(&self) -> Checked {
        // SAFETY: the buffers are this task's to use.
        unsafe {
            self.watches.iter().try_for_each(|watch| watch.check(&self.operation))?;
            match &self.action {
                Action::Copy => copy(&self.buffers[0], &self.buffers[1]),
                Action::Copies(copies) => (copies.run(&self.buffers))
                    .map_err(|finding| finding.line(format_args!("in {}", self.operation)))?,
                Action::Fill(pattern) => fill(&self.buffers[0], pattern),
                Action::Launch { handle, kernel, config, args, extras, .. } => kernel.run(
                    Launch::new(*handle, *config, args).with_extras(extras.as_deref()),
                    self,
                )?,
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// The buffers are equally long, apart, and the caller's to use.
pub(crate) unsafe fn copy(to: &Buffer, from: &Buffer) {
    let gaps = from.unwritten();
    // SAFETY: every range lies within the buffers, which the caller vouches for.
    unsafe {
        from.around(&gaps).for_each(|part| transfer(to.start(), from.start(), &part));
        // No one can see unwritten device memory, so its pages are left untouched.
        if to.memory.is_host() {
            gaps.iter().for_each(|gap| poison(to.start(), gap));
        }
    }
    if !gaps.is_empty() {
        to.memory.mark_unwritten(to.bytes.clone());
    }
    to.add_written(&gaps);
}

/// # Safety
///
/// The buffer holds a whole number of patterns, and is the caller's to use.
pub(crate) unsafe fn fill(to: &Buffer, pattern: &Pattern) {
    // SAFETY: the caller vouches for the buffer.
    let bytes = unsafe { std::slice::from_raw_parts_mut(to.start().as_ptr(), to.bytes.len()) };
    let mut filled = pattern.as_bytes().len();
    bytes[..filled].copy_from_slice(pattern.as_bytes());
    // Doubling the filled part takes few copies, so a debug build fills as quickly as a release
    // one.
    while filled < bytes.len() {
        let count = filled.min(bytes.len() - filled);
        bytes.copy_within(..count, filled);
        filled += count;
    }
    to.add_written(&[]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_subtracted_as_sets_are() {
        let ranges = |set: u8| {
            let bits: Vec<_> = (0..8).filter(|bit| set >> bit & 1 == 1).collect();
            let runs = bits.chunk_by(|a, b| a + 1 == *b);
            runs.map(|run| run[0]..run[0] + run.len()).collect::<Vec<Range<usize>>>()
        };
        for (a, b) in (0..64).flat_map(|a| (0..64).map(move |b| (a, b))) {
            assert_eq!(Vec::from_iter(without(&ranges(a), &ranges(b))), ranges(a & !b));
        }
    }
}
