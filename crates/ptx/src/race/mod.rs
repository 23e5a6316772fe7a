//! Finding races by happens-before.
//!
//! [`order`] knows which earlier accesses happen before a thread's next one, and [`shadow`] keeps
//! those earlier accesses for each byte that a launch touches.

mod history;
mod known;
pub(crate) mod order;
pub(crate) mod shadow;

pub(crate) use history::{Class, Conflict, Visit};
pub(crate) use known::{Known, bytes_in_use};

use crate::program::Pc;

/// One access by one thread.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Record {
    /// The block's number, from 1. An empty record has 0.
    pub(crate) block: u32,
    /// The block's clock at the time.
    clock: u32,
    /// The instruction, and in the lowest 10 bits the thread.
    site: u32,
}

impl Record {
    pub(crate) fn pc(self) -> Pc {
        self.site >> 10
    }

    pub(crate) fn thread(self) -> u32 {
        self.site & 1023
    }

    fn is_empty(self) -> bool {
        self.block == 0
    }

    /// Whether two threads are one (0), or share a warp (1), a block (2) or only the grid (3).
    fn distance(self, other: Self) -> u8 {
        match self.thread() ^ other.thread() {
            _ if self.block != other.block => 3,
            0 => 0,
            1..32 => 1,
            _ => 2,
        }
    }
}
