//! Running instructions for one path of a warp.

use super::Machine;
use super::block::Common;
use super::register::{Register, Tag, UNTAGGED, derive, propagate};
use super::warp::{Path, State, Warp};
use crate::alu::Alu;
use crate::lanes::{Lanes, Mask, each, first, select};
use crate::program::{Instruction, Op, Pc, Program, Slot, Special};
use crate::types::Type;
use crate::{Action, FindingKind, Result, address};

/// A warp's turn.
pub(super) struct Step<'s, 'a> {
    pub(super) program: &'a Program,
    pub(super) machine: &'s mut Machine<'a>,
    pub(super) block: &'s mut Common,
    pub(super) warp: &'s mut Warp,
    /// The path that is running.
    pub(super) path: Path,
    pub(super) is_spinning: bool,
    result: Lanes,
}

/// What a path does after an instruction.
#[derive(PartialEq, Eq)]
pub(super) enum Next {
    /// It goes on to the following one.
    Advance,
    /// It goes on from where it was sent.
    Jumped,
    /// It has divided, stopped or changed frames, so the warp chooses a path again.
    Choose,
}

impl<'s, 'a> Step<'s, 'a> {
    pub(super) fn new(
        machine: &'s mut Machine<'a>,
        block: &'s mut Common,
        warp: &'s mut Warp,
    ) -> Self {
        let (program, path) = (machine.program, Path::default());
        Self { program, machine, block, warp, path, is_spinning: false, result: [0; 32] }
    }

    /// Runs the path until it reaches the rank `rendezvous`, or the work done reaches `end`.
    pub(super) fn run_path(&mut self, rendezvous: u32, end: u64) -> Result<()> {
        let mut instruction = self.program.at(self.path.pc);
        if self.machine.work >= self.machine.launch.budget {
            let budget = self.machine.launch.budget;
            let finding = self.finding(FindingKind::Budget, Action::Run, first(self.path.lanes));
            let why = format!("the launch had not ended after {budget} thread-instructions");
            return Err(finding.because(why).into());
        }
        let (end, width) = (end.min(self.machine.launch.budget), self.path.lanes.count_ones());
        loop {
            self.machine.work += 32;
            self.machine.outcome.instructions +=
                u64::from(width) * u64::from(instruction.is_counted);
            let mut lanes = self.path.lanes;
            if let Some((slot, holds)) = instruction.guard {
                let truths = self.defined(slot, lanes, 1, "a branch or a guard")?.truths();
                lanes &= if holds { truths } else { !truths };
            }
            let next = match &instruction.op {
                _ if lanes == 0 => Next::Advance,
                Op::Alu(alu) => self.compute(alu, instruction, lanes),
                _ => self.execute(instruction, lanes)?,
            };
            if next == Next::Choose {
                return Ok(());
            }
            self.path.pc += Pc::from(next == Next::Advance);
            instruction = self.program.at(self.path.pc);
            if instruction.rank >= rendezvous || self.machine.work >= end {
                return Ok(());
            }
        }
    }

    #[inline]
    pub(super) fn read(&self, slot: Slot) -> &Register {
        self.warp.frames[self.path.frame].read(self.program, slot)
    }

    #[inline]
    pub(super) fn register(&mut self, slot: Slot) -> &mut Register {
        &mut self.warp.frames[self.path.frame].registers[slot as usize]
    }

    /// Reads a register whose `bits` must be defined in `lanes`, as they decide `usage`.
    #[inline]
    pub(super) fn defined(
        &self,
        slot: Slot,
        lanes: Mask,
        bits: u64,
        usage: &str,
    ) -> Result<&Register> {
        let register = self.read(slot);
        match register.first_taint(lanes, bits) {
            Some((lane, taint)) => Err(self.undefined(taint.origin, lane, usage)),
            None => Ok(register),
        }
    }

    #[inline]
    fn compute(&mut self, alu: &Alu, instruction: &Instruction, lanes: Mask) -> Next {
        let frame = &mut self.warp.frames[self.path.frame];
        let (program, slots) = (self.program, &instruction.inputs[..4]);
        let [a, b, c, d] = [slots[0], slots[1], slots[2], slots[3]];
        let operands @ [a, b, c, d] = [
            frame.read(program, a),
            frame.read(program, b),
            frame.read(program, c),
            frame.read(program, d),
        ];
        (alu.eval)([&a.values, &b.values, &c.values, &d.values], lanes, &mut self.result);
        let tainted = (a.tainted | b.tainted | c.tainted | d.tainted) & lanes;
        let has_tags = a.has_tags | b.has_tags | c.has_tags | d.has_tags;
        let tags = has_tags.then(|| derive(alu.derivation, operands));
        let taints = (tainted != 0).then(|| Box::new(propagate(alu, operands, tainted)));

        let output = &mut frame.registers[instruction.outputs[0] as usize];
        output.set(&self.result, lanes);
        if let Some(tags) = &tags {
            output.set_tags(tags, lanes);
        }
        if let Some(taints) = taints {
            each(tainted).for_each(|lane| output.set_taint(lane, taints[lane]));
        }
        Next::Advance
    }

    fn execute(&mut self, instruction: &'a Instruction, lanes: Mask) -> Result<Next> {
        let Instruction { inputs, outputs, .. } = instruction;
        match instruction.op {
            Op::Alu(ref alu) => return Ok(self.compute(alu, instruction, lanes)),
            Op::Special(special) => {
                let values = self.special(special);
                self.register(outputs[0]).set(&values, lanes);
            }
            Op::VariableAddress(index, offset) => {
                let start = self.machine.launch.variables.get(index).copied().unwrap_or_default();
                let tag = self.machine.global.variable_tag(self.program, index);
                self.broadcast(outputs[0], start.wrapping_add(offset), tag, lanes);
            }
            Op::LocalAddress(index, offset) => {
                let window = self.warp.frames[self.path.frame].link.first_window + index;
                let start = address::LOCAL + address::window_start(window);
                self.broadcast(outputs[0], start.wrapping_add(offset), UNTAGGED, lanes);
            }
            Op::Parameter(offset, ty) => {
                let (value, tag) = self.machine.parameter(offset, ty.bytes());
                self.broadcast(outputs[0], ty.extend(value), tag, lanes);
            }
            Op::ActiveMask => self.broadcast(outputs[0], lanes.into(), UNTAGGED, lanes),
            Op::Load(ref access) => self.load(access, instruction, lanes)?,
            Op::Store(ref access) => self.store(access, instruction, lanes)?,
            Op::Atomic(ref access, update) => self.atomic(access, update, instruction, lanes)?,
            Op::CopyAsync { to, from, size } => self.start_copy([to, from], size, inputs, lanes)?,
            Op::CommitCopies => self.warp.copies.commit(lanes),
            Op::WaitCopies(pending) => self.wait_for_copies(pending, lanes)?,
            Op::Fence(scope) => {
                each(lanes)
                    .for_each(|lane| self.warp.order.fence(&mut self.block.order, lane, scope));
            }
            Op::Nothing => {}
            Op::Branch(target) => return Ok(self.branch(instruction, target, lanes)),
            Op::BranchTable(ref targets) => return self.branch_table(instruction, targets, lanes),
            Op::Call(ref call) => return self.call(call, inputs, lanes),
            Op::Return => return Ok(self.ret(lanes)),
            Op::Exit => return Ok(self.exit(lanes)),
            Op::Trap => {
                return Err(self.finding(FindingKind::Trap, Action::Run, first(lanes)).into());
            }
            Op::Barrier { .. } => return self.wait_at_barrier(inputs, lanes),
            Op::Collective(collective) => return self.collective(collective, inputs[0], lanes),
        }
        Ok(Next::Advance)
    }

    fn broadcast(&mut self, slot: Slot, value: u64, tag: Tag, lanes: Mask) {
        let register = self.register(slot);
        register.set(&[value; 32], lanes);
        if tag != UNTAGGED {
            register.set_tags(&[tag; 32], lanes);
        }
    }

    fn special(&self, special: Special) -> Lanes {
        let launch = self.machine.launch;
        let uniform = match special {
            Special::Thread(axis) => return self.warp.threads[axis].map(u64::from),
            Special::Lane => return std::array::from_fn(|lane| lane as u64),
            Special::LaneMask([below, own, above]) => {
                return std::array::from_fn(|lane| {
                    let part = |is_in: bool, bits: u64| if is_in { bits } else { 0 };
                    part(below, (1 << lane) - 1) | part(own, 1 << lane) | part(above, !1 << lane)
                });
            }
            Special::BlockSize(axis) => launch.block[axis].into(),
            Special::Block(axis) => self.block.position[axis].into(),
            Special::GridSize(axis) => launch.grid[axis].into(),
            Special::Warp => self.warp.index.into(),
            Special::Clock(shift) => self.machine.work >> shift,
            Special::Workspace(shift) if launch.cooperative => address::WORKSPACE >> shift,
            Special::Workspace(_) => 0,
            Special::DynamicShared => launch.dynamic_shared as u64,
            Special::TotalShared => (self.program.static_shared + launch.dynamic_shared) as u64,
        };
        [uniform; 32]
    }

    /// Keeps only `lanes` in the running path, and sends the others to the next instruction.
    pub(super) fn narrow(&mut self, lanes: Mask) {
        if lanes != self.path.lanes {
            let mut rest = self.path;
            (rest.lanes, rest.pc) = (rest.lanes & !lanes, rest.pc + 1);
            self.warp.park(rest);
            self.path.lanes = lanes;
        }
    }

    #[inline]
    fn branch(&mut self, instruction: &Instruction, target: Pc, lanes: Mask) -> Next {
        let is_uniform = lanes == self.path.lanes;
        self.narrow(lanes);
        self.path.pc = target;
        if self.program.at(target).rank <= instruction.rank {
            self.is_spinning |= self.path.note_loop();
        }
        if is_uniform && self.path.state == State::Ready { Next::Jumped } else { Next::Choose }
    }

    fn branch_table(
        &mut self,
        instruction: &Instruction,
        targets: &[Pc],
        lanes: Mask,
    ) -> Result<Next> {
        let indices = self.defined(instruction.inputs[0], lanes, Type::U32.mask(), "a branch")?;
        let index = indices.uniform(lanes);
        let Some(&target) = targets.get(index as usize) else {
            let why = format!("it takes branch {index} of a table of {}", targets.len());
            return Err(self
                .finding(FindingKind::Trap, Action::Run, first(lanes))
                .because(why)
                .into());
        };
        let alike = select(lanes, |lane| indices.values[lane] as u32 == index);
        self.keep_for_later(lanes, alike);
        self.branch(instruction, target, alike);
        Ok(Next::Choose)
    }

    /// Narrows the path to `now`, leaving the rest of `lanes` to run this instruction again.
    pub(super) fn keep_for_later(&mut self, lanes: Mask, now: Mask) {
        self.narrow(lanes);
        self.warp.park(Path::new(lanes & !now, self.path.frame, self.path.pc));
        self.path.lanes = now;
    }

    fn exit(&mut self, lanes: Mask) -> Next {
        self.narrow(lanes);
        self.warp.alive &= !lanes;
        self.warp.frames.iter_mut().for_each(|frame| frame.lanes &= !lanes);
        (self.path.lanes, self.machine.has_progressed) = (0, true);
        Next::Choose
    }
}
