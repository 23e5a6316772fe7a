//! The last few blocks that were freed, kept whole.
//!
//! A loop asks for the sizes that it has just freed. Meeting that from here skips the merging, the
//! search and the splitting, which are most of an allocation's cost.

use super::blocks::{Class, Reuse};
use super::pool::Block;
use crate::order::Point;

const CAPACITY: usize = 16;

/// A free block that the engine still takes for live.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    pub(super) block: Block,
    pub(super) behind: Option<Point>,
}

#[derive(Default)]
pub(super) struct Recent(Vec<Freed>);

impl Recent {
    /// Keeps `block`, and returns the oldest one if there is no room for both.
    #[inline]
    pub(super) fn push(&mut self, block: Freed) -> Option<Freed> {
        let oldest = (self.0.len() == CAPACITY).then(|| self.0.remove(0));
        self.0.push(block);
        oldest
    }

    /// The latest block of exactly `size` that is idle, or behind the stream that asks.
    #[inline]
    pub(super) fn take(&mut self, class: Class, size: usize, reuse: Reuse) -> Option<Freed> {
        let index = self.0.iter().rposition(|Freed { block, behind }| {
            (block.size, block.class) == (size, class)
                && behind.is_none_or(|point| reuse == Reuse::Behind(point.stream))
        })?;
        if index + 1 == self.0.len() { self.0.pop() } else { Some(self.0.remove(index)) }
    }

    pub(super) fn pop(&mut self) -> Option<Freed> {
        self.0.pop()
    }
}
