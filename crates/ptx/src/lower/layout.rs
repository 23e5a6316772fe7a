//! Passes over a translated function, whose first instruction is at `start`.

use crate::program::{CONSTANT, Instruction, Op, Pc, Slot};

/// The registers that an instruction reads.
fn reads(instruction: &mut Instruction) -> impl Iterator<Item = &mut Slot> {
    let guard = instruction.guard.as_mut().map(|(slot, _)| slot);
    instruction.inputs.iter_mut().chain(guard).filter(|slot| **slot & CONSTANT == 0)
}

/// Ranks instructions in reverse postorder. A warp runs its lowest-ranked lanes first, so lanes wait
/// for each other where their paths join, even if a compiler has put one path after the join.
pub(super) fn rank(code: &mut [Instruction], start: Pc) {
    let successors = |index: usize, instruction: &Instruction| {
        let all = instruction.successors(start + index as Pc);
        let mut all: Vec<_> = all.map(|pc| (pc - start) as usize).collect();
        // The last is visited first and so ranked last, which puts a loop before its exit.
        all.sort_unstable();
        all
    };
    let (mut seen, mut rank) = (vec![false; code.len()], code.len() as u32);
    let mut stack = vec![(0, successors(0, &code[0]))];
    seen[0] = true;
    while let Some((index, pending)) = stack.last_mut() {
        match pending.pop() {
            Some(next) if seen[next] => {}
            Some(next) => {
                seen[next] = true;
                stack.push((next, successors(next, &code[next])));
            }
            None => {
                code[*index].rank = rank;
                rank -= 1;
                stack.pop();
            }
        }
    }
}

/// Clears `is_exact` where the line may be an inlined helper's: one in another file than the
/// function's end, or before the function's start or a conditional branch that it has already made.
pub(super) fn mark_inlined_lines(code: &mut [Instruction]) {
    let start = code[0].source.outer;
    let end = code.iter().find(|it| matches!(it.op, Op::Exit | Op::Return) && it.source.is_exact);
    let file = end.map_or(start.0, |end| end.source.outer.0);
    let mut reached = if start.0 == file { start.1 } else { 0 };
    for Instruction { op, guard, source, .. } in code {
        source.is_exact &= source.outer.0 == file && source.outer.1 >= reached;
        if source.is_exact && guard.is_some() && matches!(op, Op::Branch(_)) {
            reached = source.outer.1;
        }
    }
}

/// Makes an `atom` whose result is never read into the `red` that it amounts to.
pub(super) fn mark_unobserved_atomics(code: &mut [Instruction], registers: Slot) {
    let mut is_read = vec![false; registers as usize];
    code.iter_mut().flat_map(reads).for_each(|slot| is_read[*slot as usize] = true);
    for instruction in code {
        if let Op::Atomic(access, _) = &mut instruction.op
            && let Some(strong) = &mut access.strong
        {
            strong.observes &= strong.acquires || is_read[instruction.outputs[0] as usize];
        }
    }
}

/// Lets registers that live within one basic block share slots, and returns the count of slots.
/// Compilers use each register once, and at 32 lanes each they would not fit in a cache.
pub(super) fn share_registers(code: &mut [Instruction], start: Pc, registers: Slot) -> usize {
    #[derive(Clone, Copy)]
    struct Life {
        /// The block that it is written and then read in, if it is seen nowhere else.
        block: Option<usize>,
        last: usize,
        slot: Option<Slot>,
    }
    let mut starts_block = vec![false; code.len()];
    code.iter()
        .flat_map(Instruction::targets)
        .for_each(|pc| starts_block[(pc - start) as usize] = true);
    let (mut lives, mut block) = (vec![None::<Life>; registers as usize], 0);
    for (index, instruction) in code.iter_mut().enumerate() {
        block += usize::from(starts_block[index]);
        let mut note = |register: Slot, defines: bool| {
            let first = Life { block: defines.then_some(block), last: index, slot: None };
            let life = lives[register as usize].get_or_insert(first);
            (life.block, life.last) = (life.block.filter(|&own| own == block), index);
        };
        reads(instruction).for_each(|register| note(*register, false));
        instruction.outputs.iter().for_each(|&output| note(output, instruction.guard.is_none()));
    }

    let (mut free, mut count) = (Vec::new(), 0);
    for (index, instruction) in code.iter_mut().enumerate() {
        let mut dying = Vec::new();
        let mut rename = |register: &mut Slot| {
            let Some(life) = &mut lives[*register as usize] else { return };
            *register = *life.slot.get_or_insert_with(|| {
                life.block.and_then(|_| free.pop()).unwrap_or_else(|| {
                    count += 1;
                    count - 1
                })
            });
            if life.last == index && life.block.take().is_some() {
                dying.push(*register);
            }
        };
        reads(instruction).for_each(&mut rename);
        instruction.outputs.iter_mut().for_each(&mut rename);
        free.append(&mut dying);
    }
    count as usize
}
