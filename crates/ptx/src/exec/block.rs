//! A resident block: its shared memory, and the turns that its warps take.

use super::barrier::Barrier;
use super::register::Origin;
use super::step::Step;
use super::warp::Warp;
use super::{Machine, coordinates};
use crate::race::order::{BlockOrder, WARP_BYTES};
use crate::race::shadow::Shadow;
use crate::{Error, FindingKind, Result, address};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The instructions that each warp may run in search of the write that a read came too early for.
const LOOK_AHEAD: u64 = 1 << 14;

/// What a block's warps have in common.
pub(super) struct Common {
    pub(super) position: [u32; 3],
    pub(super) order: BlockOrder,
    pub(super) shared: Vec<u8>,
    pub(super) shadow: Shadow,
    /// Where the undefined values that were stored in shared memory came from, by byte.
    pub(super) origins: FxHashMap<usize, Origin>,
}

pub(super) struct Block {
    pub(super) common: Common,
    pub(super) warps: Vec<Warp>,
    pub(super) barriers: [Barrier; 16],
    /// The warps that have lanes left, one bit each.
    pub(super) live: u32,
    turns: Vec<usize>,
}

impl Block {
    pub(super) fn new(machine: &mut Machine<'_>) -> Self {
        let launch = machine.launch;
        let len = machine.program.shared[address::DYNAMIC_WINDOW].start + launch.dynamic_shared;
        let threads = launch.block.iter().product::<u32>();
        let warps: Vec<_> = (0..threads.div_ceil(32)).map(|i| Warp::new(i, launch.block)).collect();
        machine.spent += len + warps.len() * (size_of::<Warp>() + WARP_BYTES);
        let common = Common {
            position: [0; 3],
            order: BlockOrder::default(),
            shared: vec![0; len],
            shadow: Shadow::new(0, (0..len).into()),
            origins: FxHashMap::default(),
        };
        Self {
            common,
            turns: (0..warps.len()).collect(),
            warps,
            barriers: Default::default(),
            live: 0,
        }
    }

    /// Makes this the block at `index` of the grid, keeping the allocations of the last.
    pub(super) fn start(&mut self, machine: &mut Machine<'_>, index: u32) -> Result<()> {
        self.common.position = coordinates(index, machine.launch.grid);
        self.common.order = BlockOrder::new(index + 1);
        self.common.shadow.recycle();
        self.common.origins.clear();
        self.barriers = Default::default();
        self.live = u32::MAX >> (32 - self.warps.len());
        self.warps.iter_mut().try_for_each(|warp| warp.start(machine))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.live == 0
    }

    /// Memory may be unwritten only because its reader won a race. So the block's other warps run
    /// on to their next barrier, and if one races on those bytes, that is the finding.
    #[cold]
    fn root_cause(&mut self, machine: &mut Machine<'_>, stopped: usize, error: Error) -> Error {
        let Some(unwritten) = bytes_of(&error, FindingKind::NeverWritten) else { return error };
        for warp in self.warps.iter_mut().filter(|warp| warp.index as usize != stopped) {
            let turn = Step::new(machine, &mut self.common, warp).take_turn(LOOK_AHEAD);
            if let Err(race) = turn
                && let Some(bytes) = bytes_of(&race, FindingKind::Race)
                && bytes.start < unwritten.end
                && unwritten.start < bytes.end
            {
                return race;
            }
            if machine.check_memory().is_err() {
                break;
            }
        }
        error
    }

    /// Gives each warp that can run one turn. Returns whether any is spinning.
    pub(super) fn round(&mut self, machine: &mut Machine<'_>) -> Result<bool> {
        machine.rng.shuffle(&mut self.turns);
        let (mut has_run, mut is_spinning) = (false, false);
        for turn in 0..self.turns.len() {
            let index = self.turns[turn];
            let warp = &mut self.warps[index];
            if !warp.can_run() {
                continue;
            }
            has_run = true;
            let steps = 8 << machine.rng.u32(..8);
            let turn = Step::new(machine, &mut self.common, warp).take_turn(steps);
            is_spinning |= turn.map_err(|error| self.root_cause(machine, index, error))?;
            machine.check_memory()?;
            if !self.warps[index].can_run() {
                self.settle(machine, index)?;
            }
        }
        if self.common.order.has_run_out() {
            let what = "barriers, fences and warp functions in a block";
            return Err(Error::Limit { what, limit: u32::MAX as usize });
        }
        if has_run { Ok(is_spinning) } else { Err(self.deadlock(machine).into()) }
    }
}

/// The addresses that an error concerns, if it is a finding of this kind.
fn bytes_of(error: &Error, kind: FindingKind) -> Option<Range<u64>> {
    let Error::Finding(finding) = error else { return None };
    let place = finding.place.as_ref().filter(|_| finding.kind == kind)?;
    Some(place.address..place.address.saturating_add(place.size))
}
