//! A block's barriers. A warp arrives once all its lanes that have not exited are waiting.

use super::Machine;
use super::block::Block;
use super::step::{Next, Step};
use super::warp::{Path, State, Warp};
use crate::lanes::{Mask, each, first, has};
use crate::program::{BarrierAction, Op, Pc, Program, Slot};
use crate::race::Known;
use crate::{Action, Finding, FindingKind, Result, Site};

#[derive(Default)]
pub(super) struct Barrier {
    /// How many warps have arrived, and which of them wait.
    arrivals: u32,
    waiting: u32,
    /// The threads that it expects, or 0 for all.
    expected: u32,
    /// The past of the warps that have arrived, if it expects only some.
    known: Known,
}

/// The operands of the barrier that a path waits at.
struct Arrival {
    barrier: usize,
    expected: u32,
    action: BarrierAction,
    is_aligned: bool,
}

impl Warp {
    fn arrival(&self, program: &Program, path: &Path) -> Option<Arrival> {
        let instruction = program.at(path.pc);
        let Op::Barrier { action, is_aligned } = instruction.op else { return None };
        let operand = |index: usize| {
            self.frames[path.frame].read(program, instruction.inputs[index]).uniform(path.lanes)
        };
        Some(Arrival {
            barrier: operand(0) as usize % 16,
            expected: operand(1),
            action,
            is_aligned,
        })
    }

    fn leave_barrier(&mut self) {
        self.paths.iter_mut().for_each(|path| (path.pc, path.state) = (path.pc + 1, State::Ready));
    }
}

impl Step<'_, '_> {
    pub(super) fn wait_at_barrier(&mut self, inputs: &[Slot], lanes: Mask) -> Result<Next> {
        let operand = |index: usize, bits| self.defined(inputs[index], lanes, bits, "a barrier");
        let barrier = operand(0, u32::MAX.into())?.uniform(lanes);
        let expected = operand(1, u32::MAX.into())?.uniform(lanes);
        operand(2, 1)?;
        if barrier > 15 || expected % 32 != 0 {
            let why = format!("there is no barrier {barrier} for {expected} threads");
            return Err(self
                .finding(FindingKind::Trap, Action::Wait, first(lanes))
                .because(why)
                .into());
        }
        self.narrow(lanes);
        self.path.state = State::AtBarrier;
        Ok(Next::Choose)
    }
}

impl Block {
    fn waiter(&self, machine: &Machine<'_>, warp: usize, path: &Path) -> Site {
        let thread = self.warps[warp].thread(first(path.lanes));
        machine.site(Action::Wait, path.pc, self.common.order.id, thread)
    }

    fn apart(&self, machine: &Machine<'_>, sides: [(usize, &Path); 2], why: &str) -> Finding {
        let [one, other] = sides.map(|(warp, path)| self.waiter(machine, warp, path));
        machine.finding(FindingKind::Divergence, one).and(other).because(why)
    }

    /// Deals with a warp that has no lane left to run.
    pub(super) fn settle(&mut self, machine: &mut Machine<'_>, index: usize) -> Result<()> {
        if self.warps[index].alive == 0 {
            self.live &= !(1 << index);
        } else if self.warps[index].paths.iter().all(|path| path.state == State::AtBarrier) {
            self.arrive(machine, index)?;
        }
        for index in 0..self.barriers.len() {
            let Barrier { arrivals, expected, .. } = self.barriers[index];
            // A barrier of the whole block does not wait for warps that have exited.
            let is_whole = expected == 0 || expected as usize == 32 * self.warps.len();
            let needed = if is_whole { self.live.count_ones() } else { expected / 32 };
            if arrivals > 0 && arrivals >= needed {
                self.release(machine, index)?;
            }
        }
        Ok(())
    }

    fn arrive(&mut self, machine: &Machine<'_>, index: usize) -> Result<()> {
        let warp = &self.warps[index];
        let (leader, arrival) = (&warp.paths[0], |path| warp.arrival(machine.program, path));
        let Some(Arrival { barrier, expected, action, is_aligned }) = arrival(leader) else {
            return Ok(());
        };
        let differs = |other: Arrival, pc: Pc| {
            (other.barrier, other.action) != (barrier, action)
                || ((is_aligned || other.is_aligned) && pc != leader.pc)
        };
        let stray =
            warp.paths.iter().find(|&path| arrival(path).is_some_and(|a| differs(a, path.pc)));
        if let Some(stray) = stray {
            let why = "the threads of one warp wait at different barriers";
            return Err(self.apart(machine, [(index, leader), (index, stray)], why).into());
        }
        let Barrier { waiting, expected: before, .. } = self.barriers[barrier];
        if waiting != 0 {
            let (other, path) = (first(waiting), &self.warps[first(waiting)].paths[0]);
            // This is `__syncthreads`, which CUDA forbids in code that part of a block skips.
            let is_plain = |arrival: &Arrival| arrival.is_aligned && arrival.barrier == 0;
            let both_plain = expected == 0
                && [arrival(leader), self.warps[other].arrival(machine.program, path)]
                    .iter()
                    .all(|arrival| arrival.as_ref().is_some_and(is_plain));
            let all = 32 * self.warps.len() as u32;
            let count = |expected| if expected == 0 { all } else { expected };
            if count(before) != count(expected) || (both_plain && path.pc != leader.pc) {
                let why = "the threads of one block wait at different barriers";
                return Err(self.apart(machine, [(index, leader), (other, path)], why).into());
            }
        }

        let (barrier, warp) = (&mut self.barriers[barrier], &mut self.warps[index]);
        (barrier.arrivals, barrier.expected) = (barrier.arrivals + 1, expected);
        if expected != 0 {
            warp.order.arrive(&mut self.common.order, &mut barrier.known);
        }
        match action {
            BarrierAction::Arrive => warp.leave_barrier(),
            _ => barrier.waiting |= 1 << index,
        }
        Ok(())
    }

    fn release(&mut self, machine: &mut Machine<'_>, index: usize) -> Result<()> {
        let Barrier { waiting, known, expected, .. } = std::mem::take(&mut self.barriers[index]);
        if waiting != 0 && waiting == self.live {
            let waiter = |machine: &Machine<'_>| {
                self.waiter(machine, first(waiting), &self.warps[first(waiting)].paths[0])
            };
            if expected == 0
                && let Some(skipper) = self.skipper(machine)
            {
                let finding = machine.finding(FindingKind::Divergence, waiter(machine));
                let why = "the second thread has skipped the barrier and gone on past it";
                return Err(finding.and(skipper).because(why).into());
            }
            if !machine.is_practical()
                && expected == 0
                && let Some(warp) = self.warps.iter().find(|warp| warp.alive != warp.present)
            {
                let site = waiter(machine);
                let thread = warp.thread(first(warp.present & !warp.alive));
                let thread = super::coordinates(thread, machine.launch.block);
                let why = format!("thread {thread:?} has exited without reaching this barrier");
                return Err(machine.finding(FindingKind::Divergence, site).because(why).into());
            }
            let warps = self.warps.iter().map(|warp| &warp.order);
            self.common.order.barrier(warps, machine.is_practical());
        } else {
            each(waiting).for_each(|warp| self.warps[warp].order.depart(&known));
        }
        self.reduce(machine.program, waiting);
        each(waiting).for_each(|warp| self.warps[warp].leave_barrier());
        Ok(())
    }

    /// Gives the threads that wait at a `bar.red` its result.
    fn reduce(&mut self, program: &Program, waiting: u32) {
        let (mut threads, mut truths) = (0, 0);
        for warp in each(waiting).map(|warp| &self.warps[warp]) {
            for path in warp.paths.iter().filter(|path| !program.at(path.pc).outputs.is_empty()) {
                let predicate =
                    warp.frames[path.frame].read(program, program.at(path.pc).inputs[2]);
                threads += path.lanes.count_ones();
                truths += (predicate.truths() & path.lanes).count_ones();
            }
        }
        for warp in each(waiting).filter(|_| threads > 0) {
            let Warp { paths, frames, .. } = &mut self.warps[warp];
            for path in paths {
                let instruction = program.at(path.pc);
                let result = match instruction.op {
                    Op::Barrier { action: BarrierAction::Count, .. } => truths.into(),
                    Op::Barrier { action: BarrierAction::All, .. } => (truths == threads).into(),
                    Op::Barrier { action: BarrierAction::Any, .. } => (truths > 0).into(),
                    _ => continue,
                };
                let output = &mut frames[path.frame].registers[instruction.outputs[0] as usize];
                output.set(&[result; 32], path.lanes);
            }
        }
    }

    /// The finding for a block in which every thread that is left waits.
    pub(super) fn deadlock(&self, machine: &Machine<'_>) -> Finding {
        let paths = || {
            each(self.live)
                .flat_map(|warp| self.warps[warp].paths.iter().map(move |path| (warp, path)))
        };
        let at_collective = paths().find(|(_, path)| path.state == State::AtCollective);
        let (warp, path) =
            at_collective.unwrap_or((first(self.live), &self.warps[first(self.live)].paths[0]));
        let finding = machine.finding(FindingKind::Divergence, self.waiter(machine, warp, path));
        let (absent, why) = if at_collective.is_some() {
            let slot = machine.program.at(path.pc).inputs[0];
            let mask =
                self.warps[warp].frames[path.frame].read(machine.program, slot).uniform(path.lanes);
            let absent = paths().find(|&(own, other)| {
                own == warp && other.lanes & mask != 0 && !has(other.lanes, first(path.lanes))
            });
            (absent, format!("not every lane of the mask {mask:#010x} comes here with that mask"))
        } else {
            let absent = paths().find(|(_, other)| other.pc != path.pc);
            (absent, "the barrier waits for threads that will never reach it".into())
        };
        let other = absent.map(|(warp, path)| self.waiter(machine, warp, path));
        Finding { other, ..finding.because(why) }
    }
}
