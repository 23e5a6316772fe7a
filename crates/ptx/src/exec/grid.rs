//! Starting a grid's blocks, and keeping enough of them resident that the grid makes progress.

use super::Machine;
use super::block::Block;
use super::regions::Global;
use crate::program::Program;
use crate::{Error, Launch, Memory, Outcome, Result, limits};

/// Blocks start in rising order but for a shuffle within each run of this many. GPUs do much the
/// same, and scans that look back at earlier blocks count on it.
const SHUFFLED: u32 = 64;

/// The rounds of polling after which more blocks start, even if the resident ones look busy.
const PATIENCE: u32 = 256;

pub(crate) fn run(
    program: &Program,
    launch: &Launch<'_>,
    memory: &mut Memory<'_>,
) -> Result<Outcome> {
    if let Some(lender) = memory.lender {
        let used = program.variables.iter().filter_map(|&index| launch.variables.get(index));
        memory.stretches.extend(used.filter_map(|&address| lender.lend(address)));
    }
    let mut workspace = [0; 64];
    let mut machine = Machine {
        program,
        launch,
        global: Global::new(program, launch, memory, &mut workspace)?,
        releases: Default::default(),
        rng: fastrand::Rng::with_seed(launch.seed),
        outcome: Outcome::default(),
        work: 0,
        spent: 0,
        registers: 0,
        has_taints: false,
        has_progressed: false,
        has_polled: false,
        beyond_barriers: Default::default(),
        data: None,
    };
    let result = run_blocks(&mut machine);
    let Machine { global, outcome, .. } = machine;
    let unwritten = global.finish();
    memory.stretches.iter_mut().zip(unwritten).for_each(|(stretch, now)| stretch.unwritten = now);
    match result {
        Ok(()) => Ok(outcome),
        Err(Error::Finding(mut finding)) => {
            finding.output = outcome.output;
            Err(Error::Finding(finding))
        }
        Err(error) => Err(error),
    }
}

fn run_blocks(machine: &mut Machine<'_>) -> Result<()> {
    let launch = machine.launch;
    let (count, threads) =
        (launch.grid.iter().product::<u32>(), launch.block.iter().product::<u32>());
    let most = limits::LIVE_THREADS / threads.next_multiple_of(32) as usize;
    // Few resident blocks stay in the cache. More start only when those wait for something.
    let mut wanted = if launch.cooperative { most } else { machine.rng.usize(1..=2) };
    let (mut resident, mut spare) = (Vec::<Block>::new(), Vec::new());
    let (mut queue, mut queued, mut polling_rounds) = (Vec::new(), 0, 0);
    loop {
        while resident.len() < wanted {
            if queue.is_empty() {
                let end = count.min(u32::saturating_add(queued, SHUFFLED));
                queue.extend(std::mem::replace(&mut queued, end)..end);
                machine.rng.shuffle(&mut queue);
            }
            let Some(index) = queue.pop() else { break };
            let mut block = spare.pop().unwrap_or_else(|| Block::new(machine));
            block.start(machine, index)?;
            resident.push(block);
        }
        if resident.is_empty() {
            return Ok(());
        }

        (machine.has_progressed, machine.has_polled) = (false, false);
        let (mut is_spinning, mut index) = (false, 0);
        while let Some(block) = resident.get_mut(index) {
            is_spinning |= block.round(machine)?;
            if block.has_ended() {
                spare.push(resident.swap_remove(index));
                polling_rounds = 0;
            } else {
                index += 1;
            }
        }
        polling_rounds += u32::from(machine.has_polled);
        if (is_spinning && !machine.has_progressed) || polling_rounds == PATIENCE {
            polling_rounds = 0;
            if machine.memory_in_use() < launch.memory_limit / 4 {
                wanted = most.min(2 * wanted);
            }
        }
    }
}
