//! One piece of raw work, from its submission to its run.

use super::Label;
use super::launch::Launch;
use super::space::{Space, buffer, whole};
use crate::clock::{SyncPoint, VectorClock};
use crate::command::Operation;
use crate::error::Checked;
use crate::history::Use;
use crate::machine::Machine;
use crate::memory::{Memory, MemoryKind, transfer};
use crate::schedule::Schedule;
use crate::task::{Buffer, copy, fill};
use crate::watch::Watch;
use crate::{Finding, FindingKind};
use gangway_core::{
    Access, DeviceAddress, Error, ErrorKind, HostAddress, Pattern, Result, StreamHandle,
};
use std::ops::Range;
use std::sync::Arc;

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Device, pinned or registered memory.
    Known(DeviceAddress),
    /// Other host memory, which is used when the copy runs.
    Pageable(HostAddress),
    /// Other host memory, which is read when the copy is submitted.
    Staged(HostAddress),
}

/// What raw work does. No length is 0.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields' names say all")]
pub enum Op {
    /// A copy.
    Copy { to: Side, from: Side, len: usize },
    /// A fill, whose `len` in bytes and whose address are multiples of the pattern's width.
    Fill { to: DeviceAddress, len: usize, pattern: Pattern },
    /// A kernel.
    Launch(Arc<Launch>),
    /// The point from which a stream-ordered allocation may be used. Its contents are lost.
    Acquire(DeviceAddress),
    /// The point from which it may not be used, until it is acquired again.
    Release(DeviceAddress),
    /// The point from which it may never be used.
    Free(DeviceAddress),
}

#[derive(Debug)]
pub(crate) struct Job {
    op: Op,
    label: Label,
    point: SyncPoint,
    /// All that it is ordered after, by its stream or because the host had waited for it.
    after: VectorClock,
    /// Its key in [`Space::queued`].
    number: u64,
    staged: Option<Arc<Memory>>,
    /// What its pinned source held when it was submitted, by the address of the allocation.
    watches: Vec<(u64, Range<usize>, Watch)>,
}

impl Job {
    /// # Safety
    ///
    /// That of [`System::submit`](super::System::submit).
    pub(super) unsafe fn new(
        op: &Op,
        label: &Label,
        stream: StreamHandle,
        schedule: &Schedule,
        space: &mut Space,
    ) -> Result<Self> {
        let mut after = schedule.streams.get(stream.word())?.clock.clone();
        after.join(&schedule.host);
        let number = space.queued.last_key_value().map_or(0, |(last, _)| last + 1);
        let label = if let Op::Launch(launch) = op { launch.label(label) } else { label.clone() };
        let (op, point) = (op.clone(), schedule.next_point(stream)?);
        let mut job = Self { op, label, point, after, number, staged: None, watches: Vec::new() };
        if let Op::Copy { to, from, len } = job.op {
            if let Side::Staged(start) = from {
                let memory = Memory::allocate(MemoryKind::Device, len, true).ok_or_else(|| {
                    Error::new(ErrorKind::OutOfMemory, "the host has no room to stage the copy")
                })?;
                // SAFETY: the caller vouches for the source, and the memory is new and as long.
                unsafe { transfer(memory.device_view, start, &(0..len)) }
                memory.mark_written(0..len, &whole(&memory));
                job.staged = Some(Arc::new(memory));
            }
            for source in pinned(space, from, len) {
                let (start, bytes) = (source.base.get(), source.bytes.clone());
                // SAFETY: the memory is alive, and the host has given the bytes up to be read.
                job.watches.push((start, bytes, unsafe { Watch::new(source) }));
            }
            for Buffer { memory, bytes, base, .. } in pinned(space, to, len) {
                if memory.kind != MemoryKind::Registered(Access::Read) {
                    let download = (point, base.get(), bytes.clone());
                    space.downloads.entry(point.slot).or_default().push_back(download);
                    let veil = &mut space.starting_at(base.get())?.veil;
                    // SAFETY: the bytes are the copy's target, in the memory that has this veil.
                    unsafe { veil.cover(&memory, bytes, job.using(Access::Write)) }
                }
            }
        }
        space.queued.insert(number, schedule.host.clone());
        Ok(job)
    }

    /// The bytes that it keeps while it is queued.
    pub(crate) fn held_bytes(&self) -> usize {
        let watched = self.watches.iter().map(|(.., watch)| watch.size());
        watched.chain(self.staged.as_ref().map(|memory| memory.len)).sum()
    }

    fn using(&self, access: Access) -> Use {
        Use { point: self.point, access, operation: Operation::raw(self.label.clone()) }
    }

    /// Checks and records that the job uses these parts of the allocation at `start`. An atomic
    /// update is `ReadWrite`.
    pub(super) fn admit(
        &self,
        space: &mut Space,
        start: u64,
        access: Access,
        parts: impl IntoIterator<Item = Range<usize>>,
    ) -> Checked {
        let known_to_all = space.queued.values().next().cloned().unwrap_or_default();
        let (allocation, new) = (space.starting_at(start)?, self.using(access));
        allocation.sweep(&known_to_all);
        parts.into_iter().try_for_each(|bytes| allocation.admit(bytes, new.clone(), &self.after))
    }

    /// Adds the job's name to a finding that lacks it.
    pub(super) fn blame(&self, finding: Finding) -> Finding {
        finding.line(format_args!("in {}", self.label))
    }

    pub(crate) fn run(&self, machine: &Machine, space: &mut Space) -> Checked {
        match self.op {
            Op::Copy { to, from, len } => self.copy(space, to, from, len)?,
            Op::Fill { to, len, pattern } => {
                let targets = self.reach(space, Side::Known(to), len, Access::Write)?;
                unveiled(space, &targets, || {
                    // SAFETY: raw work runs by itself, and each piece starts at an aligned address.
                    targets.iter().for_each(|target| unsafe { fill(target, &pattern) });
                    Ok(())
                })?;
            }
            Op::Launch(ref launch) => launch.run(machine, space, self)?,
            Op::Acquire(address) => {
                let allocation = space.starting_at(address.get()).map_err(|it| self.blame(it))?;
                let bytes = 0..allocation.memory.len;
                allocation.memory.mark_unwritten(bytes.clone());
                allocation.freed_by = None;
                self.admit(space, address.get(), Access::Write, [bytes])?;
            }
            Op::Release(address) => {
                space.check_unused(address.get(), &self.after, &self.label)?;
                space.starting_at(address.get())?.release(self.label.clone());
            }
            Op::Free(address) => {
                space.check_unused(address.get(), &self.after, &self.label)?;
                space.remove(address.get(), &self.label, None);
            }
        }
        space.queued.remove(&self.number);
        Ok(())
    }

    /// The memory of one side, once the job has been admitted to it.
    fn reach(
        &self,
        space: &mut Space,
        side: Side,
        len: usize,
        access: Access,
    ) -> Checked<Vec<Buffer>> {
        let address = match side {
            Side::Known(address) => address.get(),
            Side::Staged(_) => {
                return Ok(self.staged.iter().map(|it| buffer(it, 0, 0..len)).collect());
            }
            Side::Pageable(start) => {
                let memory = Memory::new(MemoryKind::Registered(access), len, start, None, true);
                let buffers = Vec::from_iter(memory.map(|it| buffer(&Arc::new(it), 0, 0..len)));
                buffers.iter().for_each(|it| it.add_written(&[]));
                return Ok(buffers);
            }
        };
        let pieces = space.pieces(address, len).map_err(|it| self.blame(it))?;
        for Buffer { memory, bytes, block, base } in &pieces {
            if access.writes() && memory.is_read_only() {
                let subject = memory.name_bytes(bytes, block);
                return Err(self.blame(Finding::new(FindingKind::ReadOnly, subject)));
            }
            self.admit(space, base.get(), access, [bytes.clone()])?;
        }
        Ok(pieces)
    }

    fn copy(&self, space: &mut Space, to: Side, from: Side, len: usize) -> Checked {
        if let Some((to, from)) = to.address().zip(from.address()) {
            if to == from {
                return Ok(());
            } else if to.abs_diff(from) < len as u64 {
                let subject = "the two sides of a copy overlap";
                return Err(self.blame(Finding::new(FindingKind::Race, subject)));
            }
        }
        let sources = self.reach(space, from, len, Access::Read)?;
        let targets = self.reach(space, to, len, Access::Write)?;
        let known = space.queued.get(&self.number).cloned().unwrap_or_default();
        // Bytes that queued work has written since are not as they were, and rightly.
        let watches = self.watches.iter().filter(|(start, bytes, _)| {
            space.holding(*start).is_some_and(|(_, it)| {
                it.conflict(bytes, Access::Read, |point| known.contains(point)).is_none()
            })
        });
        let reader = Operation::raw(self.label.clone());
        unveiled(space, &[&sources[..], &targets].concat(), || {
            // SAFETY: raw work runs by itself, the memory is alive, and the two sides are apart.
            unsafe {
                watches.into_iter().try_for_each(|(.., watch)| watch.check(&reader))?;
                aligned(&targets, &sources).for_each(|(to, from)| copy(&to, &from));
            }
            targets.iter().filter(|it| it.memory.is_host()).for_each(|it| it.add_written(&[]));
            Ok(())
        })
    }
}

impl Side {
    /// Where it is when the copy runs.
    fn address(self) -> Option<u64> {
        match self {
            Self::Known(address) => Some(address.get()),
            Self::Pageable(start) => Some(start.get() as u64),
            Self::Staged(_) => None,
        }
    }
}

/// The pinned memory of one side. Memory that is missing is reported when the copy runs.
fn pinned(space: &Space, side: Side, len: usize) -> Vec<Buffer> {
    let Side::Known(address) = side else { return Vec::new() };
    let mut pieces = space.pieces(address.get(), len).unwrap_or_default();
    pieces.retain(|piece| piece.memory.is_host());
    pieces
}

/// Runs `work` with the true contents in `buffers`, which are apart.
fn unveiled(space: &Space, buffers: &[Buffer], work: impl FnOnce() -> Checked) -> Checked {
    let swap = || {
        for Buffer { bytes, base, .. } in buffers {
            if let Some((_, allocation)) = space.holding(base.get()) {
                // SAFETY: the veil is this memory's, and the work is not running.
                unsafe { allocation.veil.swap(&allocation.memory, bytes) }
            }
        }
    };
    swap();
    let outcome = work();
    swap();
    outcome
}

/// Cuts two lists of the same total length into pairs of equal length.
fn aligned(a: &[Buffer], b: &[Buffer]) -> impl Iterator<Item = (Buffer, Buffer)> {
    let [mut a, mut b] = [a, b].map(|list| Vec::from_iter(list.iter().rev().cloned()));
    std::iter::from_fn(move || {
        let len = a.last()?.bytes.len().min(b.last()?.bytes.len());
        let cut = |list: &mut Vec<Buffer>| {
            let first = list.pop()?;
            let (Range { start, end }, middle) = (first.bytes.clone(), first.bytes.start + len);
            list.extend((middle < end).then(|| Buffer { bytes: middle..end, ..first.clone() }));
            Some(Buffer { bytes: start..middle, ..first })
        };
        cut(&mut a).zip(cut(&mut b))
    })
}
