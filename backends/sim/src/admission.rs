//! The happens-before check, which work passes when it is submitted.

use crate::clock::Tick;
use crate::command::{Action, Order, Site};
use crate::error::Checked;
use crate::history::{Use, shared};
use crate::machine::State;
use crate::task::{Buffer, Task};
use crate::watch::Watch;
use crate::{Finding, FindingKind};
use gangway_core::{Region, StreamHandle};
use smallvec::SmallVec;
use std::fmt;

pub(crate) fn race(bytes: impl fmt::Display, earlier: &Use, later: &Use) -> Finding {
    Finding::new(FindingKind::Race, bytes).line(earlier).line(later).line("nothing orders the two")
}

impl State {
    /// Checks `order` as part of the work that is `tick` of `stream`, and notes what it uses.
    pub(crate) fn admit(
        &mut self,
        order: &Order,
        stream: StreamHandle,
        tick: Tick,
        site: Site,
    ) -> Checked<Task> {
        let operation = order.operation(site);
        if let Action::Launch { handle, .. } = order.action {
            self.kernels.get_mut(handle.word())?.uses.insert(tick);
        }
        let (mut buffers, mut watches) = (SmallVec::new(), Vec::new());
        for &(region, access) in &order.regions {
            let new = Use { tick, access, operation: operation.clone() };
            let buffer = self.check_use(region, stream, &new)?;
            if access.reads() && buffer.memory.is_host() {
                let history = &self.allocations.get(region.memory.word())?.history;
                for bytes in history.settled(&buffer.bytes, &self.schedule.done) {
                    // SAFETY: the bytes are in bounds, no work has yet to write them, and the host
                    // has not taken them for writing.
                    watches.push(unsafe { Watch::new(Buffer { bytes, ..buffer.clone() }) });
                }
            }
            buffers.push(buffer);
        }
        for (&(region, access), Buffer { bytes, .. }) in order.regions.iter().zip(&buffers) {
            let history = &mut self.allocations.get_mut(region.memory.word())?.history;
            history.sweep(&self.schedule.host);
            history.record(bytes.clone(), Use { tick, access, operation: operation.clone() });
        }
        Ok(Task { action: order.action.clone(), operation, buffers, watches })
    }

    fn check_use(&self, region: Region, stream: StreamHandle, new: &Use) -> Checked<Buffer> {
        let by_this = |finding: Finding| finding.line(new);
        let allocation = self.allocations.get(region.memory.word()).map_err(by_this)?;
        let bytes = region.offset..region.end();
        let block = allocation.block(&bytes).map_err(by_this)?.clone();

        let mut turns = allocation.turns.overlapping(&bytes);
        if let Some((taken, turn)) = turns.find(|(_, t)| t.access.writes() || new.access.writes()) {
            let subject = allocation.name_bytes(&shared(taken, &bytes));
            let finding = Finding::new(FindingKind::HostRace, subject).line(turn).line(new);
            return Err(finding.line("the host has not given the memory back"));
        }

        let (clock, host) = (&self.schedule.streams.get(stream.word())?.clock, &self.schedule.host);
        // A graph's nodes share one tick, and have been checked against each other.
        let before = |tick| tick == new.tick || clock.contains(tick) || host.contains(tick);
        if let Some((bytes, earlier)) = allocation.history.conflict(&bytes, new.access, before) {
            return Err(race(allocation.name_bytes(&bytes), earlier, new));
        }
        Ok(Buffer { memory: allocation.memory.clone(), bytes, block, base: allocation.address })
    }
}
