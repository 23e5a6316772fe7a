//! Telling a thread that skips a barrier from one that returns before it.
//!
//! Both exit while the others wait, and a GPU lets both pass. The one that skips has first rejoined
//! the way that the others must take after the barrier, and has used memory there.

use super::Machine;
use super::block::Block;
use super::step::Step;
use super::warp::Warp;
use crate::lanes::{Mask, blend, each, first};
use crate::program::{Instruction, Op, Pc, Program};
use crate::{Action, Site};

impl Warp {
    /// The instruction of the kernel's own body that is running: `pc`, or the call that led to it.
    #[inline]
    pub(super) fn outermost(&self, mut frame: usize, mut pc: Pc) -> Pc {
        while let Some(caller) = self.frames[frame].link.caller {
            (frame, pc) = caller;
        }
        pc
    }
}

impl Step<'_, '_> {
    /// Notes that `lanes` use shared or global memory at the running instruction.
    #[inline]
    pub(super) fn note_access(&mut self, is_shared: bool, lanes: Mask) {
        let pc = self.warp.outermost(self.path.frame, self.path.pc);
        // An optimiser may merge the store before an early return with the kernel's last store.
        if is_shared || self.program.at(pc).source.is_exact {
            self.warp.has_accessed |= lanes;
            blend(&mut self.warp.last_access, &[pc; 32], lanes);
        }
    }
}

impl Block {
    /// The last access of a thread that has skipped the barrier at which the live warps wait.
    pub(super) fn skipper(&self, machine: &mut Machine<'_>) -> Option<Site> {
        let exited = |warp: &Warp| each(warp.has_accessed & !warp.alive);
        let mut accesses = (self.warps.iter())
            .flat_map(|warp| exited(warp).map(|lane| (warp.thread(lane), warp.last_access[lane])))
            .peekable();
        accesses.peek()?;
        let waiter = &self.warps[first(self.live)];
        let barrier = waiter.outermost(waiter.paths[0].frame, waiter.paths[0].pc);
        let is_beyond = machine.beyond_barriers.entry(barrier).or_insert_with(|| {
            let is_beyond = beyond(machine.program, barrier);
            machine.spent += is_beyond.len();
            machine.work += is_beyond.len() as u64;
            is_beyond
        });
        let (thread, pc) = accesses.find(|&(_, pc)| is_beyond[pc as usize])?;
        Some(machine.site(Action::Run, pc, self.common.order.id, thread))
    }
}

/// Whether each instruction of the kernel's body can be reached only through a join of `barrier`.
fn beyond(program: &Program, barrier: Pc) -> Vec<bool> {
    let end = program.functions.get(1).map_or(program.code.len(), |next| next.start as usize);
    let code = &program.code[..end];
    let is_join = joins(code, barrier as usize);
    reach(code, 0, |pc| is_join[pc]).into_iter().map(|is_reached| !is_reached).collect()
}

/// Whether each instruction is on every way from `barrier` to an exit, with no way back to it.
fn joins(code: &[Instruction], barrier: usize) -> Vec<bool> {
    let (follows, rank) = (reach(code, barrier, |_| false), |pc: usize| code[pc].rank as usize);
    // By rank, the change in the number of edges that pass over an instruction, either way.
    let mut passing = vec![0_i64; code.len() + 2];
    let mut pass = |after: usize, before: usize| {
        passing[after + 1] += 1;
        passing[before] -= 1;
    };
    for pc in (0..code.len()).filter(|&pc| follows[pc]) {
        if matches!(code[pc].op, Op::Exit) {
            pass(rank(pc), code.len() + 1);
        }
        for next in code[pc].successors(pc as Pc).map(|next| rank(next as usize)) {
            if next > rank(pc) { pass(rank(pc), next) } else { pass(next, rank(pc) + 1) }
        }
    }
    (1..passing.len()).for_each(|rank| passing[rank] += passing[rank - 1]);
    let is_join = |pc: usize| follows[pc] && rank(pc) > rank(barrier) && passing[rank(pc)] == 0;
    (0..code.len()).map(is_join).collect()
}

/// Whether each instruction can be reached from `start` without entering one that `is_closed`.
fn reach(code: &[Instruction], start: usize, is_closed: impl Fn(usize) -> bool) -> Vec<bool> {
    let (mut is_reached, mut pending) = (vec![false; code.len()], vec![start]);
    while let Some(pc) = pending.pop() {
        if !is_closed(pc) && !std::mem::replace(&mut is_reached[pc], true) {
            pending.extend(code[pc].successors(pc as Pc).map(|next| next as usize));
        }
    }
    is_reached
}
