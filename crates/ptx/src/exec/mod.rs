//! Running a launch.
//!
//! [`grid`] decides which blocks are resident, [`block`] gives their warps turns, and [`warp`]
//! decides which of a warp's diverged lanes go next. The other modules run instructions for them.

mod access;
mod barrier;
mod block;
mod call;
mod collective;
mod copy;
mod frame;
mod grid;
mod matrix;
mod printf;
mod regions;
mod register;
mod report;
mod run;
mod skip;
mod step;
mod transfer;
mod warp;

pub(crate) use grid::run;
pub(crate) use register::Register;

use crate::program::{Pc, Program};
use crate::race::order::Releases;
use crate::{Launch, Outcome, Strictness};
use rustc_hash::FxHashMap;

/// The state of a launch that its blocks share.
struct Machine<'a> {
    program: &'a Program,
    launch: &'a Launch<'a>,
    global: regions::Global<'a>,
    releases: Releases,
    rng: fastrand::Rng,
    outcome: Outcome,
    /// The part of the budget that is used.
    work: u64,
    /// The bytes that count towards the launch's memory limit, besides clocks and taints.
    spent: usize,
    /// The registers of all frames.
    registers: usize,
    /// Whether any value has been undefined. Until one is, no register has a taint.
    has_taints: bool,
    /// Whether any thread has changed memory or exited since this was last cleared.
    has_progressed: bool,
    /// Whether any thread has made a strong read since this was last cleared.
    has_polled: bool,
    /// For each barrier that a thread has exited before, which instructions lie beyond it.
    beyond_barriers: FxHashMap<Pc, Vec<bool>>,
    /// The staging area of accesses, kept to spare clearing one each time.
    data: Option<Box<transfer::Data>>,
}

impl Machine<'_> {
    fn is_practical(&self) -> bool {
        self.launch.strictness == Strictness::Practical
    }

    fn memory_in_use(&self) -> usize {
        let taints = if self.has_taints { self.registers * register::TAINT_BYTES } else { 0 };
        self.spent + taints + crate::race::bytes_in_use()
    }

    fn check_memory(&self) -> crate::Result<()> {
        let what = "bytes of the interpreter's memory";
        crate::error::within(self.memory_in_use(), self.launch.memory_limit, what)
    }
}

/// The position of item `index` in a grid or a block of these sizes.
fn coordinates(index: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [index % x, index / x % y, index / x / y]
}
