//! The happens-before check, which work passes when it is submitted.

use crate::allocation::Allocation;
use crate::clock::SyncPoint;
use crate::command::{Action, OwnedCommand, Site};
use crate::error::Checked;
use crate::history::Use;
use crate::holes::{Holes, Untouched};
use crate::machine::State;
use crate::task::{Buffer, Task};
use crate::watch::Watch;
use crate::{Finding, FindingKind};
use gangway_core::{Region, StreamHandle};
use smallvec::SmallVec;
use std::fmt;
use std::ops::Range;

pub(crate) fn race(bytes: impl fmt::Display, earlier: &Use, later: &Use) -> Finding {
    Finding::new(FindingKind::Race, bytes).line(earlier).line(later).line("nothing orders the two")
}

impl State {
    /// Checks `command`, which is part of the work at `point` of `stream`, and records its uses. If
    /// it is a launch, it leaves `spared` untouched as well as what it names itself.
    pub(crate) fn admit(
        &mut self,
        command: &OwnedCommand,
        (stream, point): (StreamHandle, SyncPoint),
        site: Site,
        spared: Option<&Untouched>,
    ) -> Checked<Task> {
        let operation = command.operation(site);
        if let Action::Launch { handle, .. } = command.action {
            self.kernels.get_mut(handle.word())?.uses.insert(point);
        }
        let new_use = |access| Use { point, access, operation: operation.clone() };
        let (mut buffers, mut holes) = (SmallVec::new(), Holes::default());
        for &(region, access) in &command.regions {
            let buffer = self.locate(command, region, spared, &mut holes);
            buffers.push(buffer.map_err(|finding| finding.line(new_use(access)))?);
        }
        let (mut watches, mut used) = (Vec::new(), SmallVec::<[_; 3]>::new());
        for (&(region, access), buffer) in command.regions.iter().zip(&buffers) {
            let allocation = self.allocations.get(region.memory.word())?;
            let pieces = (!holes.is_empty()).then(|| holes.around(buffer));
            for piece in pieces.as_deref().unwrap_or(std::slice::from_ref(buffer)) {
                self.check_use(allocation, &piece.bytes, stream, &new_use(access))?;
                if access.reads() && piece.memory.is_host() {
                    for bytes in allocation.history.settled(&piece.bytes, &self.schedule.done) {
                        // SAFETY: the bytes are in bounds, no queued work will write them, and the
                        // host has not taken them for writing.
                        watches.push(unsafe { Watch::new(Buffer { bytes, ..piece.clone() }) });
                    }
                }
                used.push((region.memory, piece.bytes.clone(), access));
            }
        }
        for (memory, bytes, access) in used {
            let history = &mut self.allocations.get_mut(memory.word())?.history;
            history.sweep(&self.schedule.host);
            history.record(bytes, new_use(access));
        }
        Ok(Task { action: command.action.clone(), operation, buffers, holes, watches })
    }

    /// The memory of one of `command`'s regions. What a launch must leave alone of it goes into
    /// `holes`.
    fn locate(
        &self,
        command: &OwnedCommand,
        region: Region,
        spared: Option<&Untouched>,
        holes: &mut Holes,
    ) -> Checked<Buffer> {
        let allocation = self.allocations.get(region.memory.word())?;
        let bytes = region.offset..region.end();
        let (memory, block) = (allocation.memory.clone(), allocation.block(&bytes)?.clone());
        let buffer = Buffer { memory, bytes, block, base: allocation.address };
        if let Action::Launch { .. } = command.action {
            let promises = command.untouched().into_iter().chain(spared);
            for bytes in promises.flat_map(|untouched| untouched.within(region)) {
                holes.insert(&buffer, &bytes, FindingKind::Untouched);
            }
            for bytes in allocation.uncommitted(&buffer.bytes) {
                holes.insert(&buffer, &bytes, FindingKind::Uncommitted);
            }
        } else {
            allocation.check_committed(&buffer.bytes)?;
        }
        Ok(buffer)
    }

    fn check_use(
        &self,
        allocation: &Allocation,
        bytes: &Range<usize>,
        stream: StreamHandle,
        new: &Use,
    ) -> Checked {
        let mut host_accesses = allocation.host_accesses.overlapping(bytes);
        if let Some((taken, host_access)) =
            host_accesses.find(|(_, open)| open.access.writes() || new.access.writes())
        {
            let subject = allocation.name_bytes(&taken);
            let finding = Finding::new(FindingKind::HostRace, subject).line(host_access).line(new);
            return Err(finding.line("the host has not given the memory back"));
        }

        let (clock, host) = (&self.schedule.streams.get(stream.word())?.clock, &self.schedule.host);
        // A graph's nodes share one sync point, and have been checked against each other.
        let before = |point| point == new.point || clock.contains(point) || host.contains(point);
        if let Some((bytes, earlier)) = allocation.history.conflict(bytes, new.access, before) {
            return Err(race(allocation.name_bytes(&bytes), earlier, new));
        }
        Ok(())
    }
}
