//! A warp, and the order in which its diverged lanes run.
//!
//! Lanes at one instruction of one call make a path. The path that is deepest in calls and lowest in
//! rank runs first, so that paths meet and merge where control flow joins. A path that spins yields
//! to the others, which gives each thread the forward progress that sm_70 and later promise.

use super::copy::Copies;
use super::frame::Frame;
use super::step::Step;
use super::{Machine, coordinates};
use crate::Result;
use crate::lanes::Mask;
use crate::program::Pc;
use crate::race::order::WarpOrder;
use std::cmp::Reverse;

/// The turns of loops after which a path yields, although it does not seem to spin.
const LOOPS: u32 = 1 << 14;
/// What a turn of a loop counts for if it makes a strong read.
const POLLING_LOOP: u32 = LOOPS / 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Ready,
    /// It runs again once no other path is ready.
    Yielded,
    /// It waits at a warp function for the other members.
    AtCollective,
    AtBarrier,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Path {
    pub(super) lanes: Mask,
    pub(super) frame: usize,
    pub(super) pc: Pc,
    pub(super) state: State,
    /// A hash of the strong reads in this turn of a loop, and of those in the last.
    polls: [u64; 2],
    loops: u32,
}

impl Path {
    pub(super) fn new(lanes: Mask, frame: usize, pc: Pc) -> Self {
        Self { lanes, frame, pc, ..Self::default() }
    }

    pub(super) fn can_run(&self) -> bool {
        matches!(self.state, State::Ready | State::Yielded)
    }

    pub(super) fn note_poll(&mut self, address: u64, value: u64) {
        let mixed = self.polls[0].rotate_left(23) ^ address ^ value.rotate_left(32);
        self.polls[0] = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    }

    /// Notes a backward branch. Returns whether the loop read what it read last time, and so spins.
    #[inline]
    pub(super) fn note_loop(&mut self) -> bool {
        let [now, last] = self.polls;
        let spins = now != 0 && now == last;
        if now != 0 {
            self.polls = [0, now];
            self.loops += POLLING_LOOP;
        }
        self.loops += 1;
        if spins || self.loops >= LOOPS {
            (self.state, self.loops) = (State::Yielded, 0);
        }
        spins
    }
}

pub(super) struct Warp {
    pub(super) index: u32,
    /// Each lane's `threadIdx`, by axis.
    pub(super) threads: [[u16; 32]; 3],
    /// The lanes that the block has threads for.
    pub(super) present: Mask,
    /// Those of them that have not exited.
    pub(super) alive: Mask,
    /// The lanes that have used global or shared memory, and where in the kernel's body each last did.
    pub(super) has_accessed: Mask,
    pub(super) last_access: [Pc; 32],
    /// All but the path that is running.
    pub(super) paths: Vec<Path>,
    pub(super) frames: Vec<Frame>,
    pub(super) order: WarpOrder,
    pub(super) copies: Copies,
}

impl Warp {
    pub(super) fn new(index: u32, block: [u32; 3]) -> Self {
        let count = (block.iter().product::<u32>() - index * 32).min(32);
        let mut threads = [[0; 32]; 3];
        for lane in 0..count {
            for (axis, value) in threads.iter_mut().zip(coordinates(index * 32 + lane, block)) {
                axis[lane as usize] = value as u16;
            }
        }
        Self {
            index,
            threads,
            present: Mask::MAX >> (32 - count),
            alive: 0,
            has_accessed: 0,
            last_access: [0; 32],
            paths: Vec::new(),
            frames: Vec::new(),
            order: WarpOrder::default(),
            copies: Copies::default(),
        }
    }

    pub(super) fn start(&mut self, machine: &mut Machine<'_>) -> Result<()> {
        if self.frames.is_empty() {
            self.frames.push(Frame::new(machine, 0)?);
        }
        self.frames[0].enter(machine, self.present);
        (self.alive, self.has_accessed) = (self.present, 0);
        self.paths.push(Path::new(self.present, 0, 0));
        self.order = WarpOrder::new(self.index);
        self.copies.clear();
        Ok(())
    }

    /// The index in its block of a lane's thread.
    pub(super) fn thread(&self, lane: usize) -> u32 {
        self.index * 32 + lane as u32
    }

    pub(super) fn can_run(&self) -> bool {
        self.paths.iter().any(Path::can_run)
    }

    /// Sets a path aside, merged with any that is at the same place.
    pub(super) fn park(&mut self, path: Path) {
        let meets = |other: &&mut Path| {
            (other.frame, other.pc, other.can_run()) == (path.frame, path.pc, path.can_run())
        };
        match self.paths.iter_mut().find(meets) {
            _ if path.lanes == 0 => {}
            Some(other) => {
                other.lanes |= path.lanes;
                other.loops = other.loops.max(path.loops);
                // Spinning lanes stay behind the others even if a lane that was not joins them.
                if path.state == State::Yielded {
                    other.state = State::Yielded;
                }
            }
            None => self.paths.push(path),
        }
    }
}

impl Step<'_, '_> {
    /// Runs the warp for about `steps` instructions, or until it waits. Returns whether it spins.
    pub(super) fn take_turn(&mut self, steps: u64) -> Result<bool> {
        let (program, end) = (self.program, self.machine.work + 32 * steps);
        while self.machine.work < end {
            let Warp { paths, frames, .. } = &mut *self.warp;
            let rank = |path: &Path| program.at(path.pc).rank;
            let ready = paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
            let next =
                ready.min_by_key(|(_, path)| (Reverse(frames[path.frame].link.depth), rank(path)));
            let Some((index, _)) = next else {
                paths.iter_mut().filter(|path| path.can_run()).for_each(|p| p.state = State::Ready);
                break;
            };
            self.path = paths.swap_remove(index);
            let ahead =
                paths.iter().filter(|p| p.state == State::Ready && p.frame == self.path.frame);
            let rendezvous = ahead.map(rank).min().unwrap_or(u32::MAX);
            let alive = self.warp.alive;
            self.run_path(rendezvous, end)?;
            self.warp.park(self.path);
            if self.path.state == State::AtCollective || self.warp.alive != alive {
                self.release_collectives()?;
            }
        }
        Ok(self.is_spinning)
    }
}
