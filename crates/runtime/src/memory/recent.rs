//! The last few blocks that were freed, kept whole.
//!
//! A loop asks for the sizes that it has just freed. Meeting that from here skips the merging, the
//! search and the splitting, which are most of an allocation's cost.

use super::blocks::{BlockId, Class, Reuse};
use crate::order::Point;
use std::collections::VecDeque;

const CAPACITY: usize = 16;

/// A free block that the engine still takes for live.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    pub(super) id: BlockId,
    pub(super) class: Class,
    pub(super) size: usize,
    pub(super) behind: Option<Point>,
}

#[derive(Default)]
pub(super) struct Recent(VecDeque<Freed>);

impl Recent {
    /// Keeps `block`, and returns the oldest one if there is no room for both.
    #[inline]
    pub(super) fn push(&mut self, block: Freed) -> Option<Freed> {
        let oldest = if self.0.len() == CAPACITY { self.0.pop_front() } else { None };
        self.0.push_back(block);
        oldest
    }

    /// The latest block of exactly `size` that is idle, or behind the stream that asks.
    #[inline]
    pub(super) fn take(&mut self, class: Class, size: usize, reuse: Reuse) -> Option<Freed> {
        let index = self.0.iter().rposition(|block| {
            (block.size, block.class) == (size, class)
                && block.behind.is_none_or(|point| reuse == Reuse::Behind(point.stream))
        })?;
        self.0.remove(index)
    }

    pub(super) fn pop(&mut self) -> Option<Freed> {
        self.0.pop_front()
    }
}
