//! An iterator's memory, when it comes from the caller's allocator and on the caller's thread.

use super::bundle::Bundle;
use super::queue::Queue;
use crate::Allocation;
use gangway_core::{ByteSize, ErrorKind, Result};
use gangway_runtime::{Context, Tensor};
use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

pub(super) type Allocate = dyn FnMut(&Allocation) -> Result<Tensor> + Send;

/// Hands bundles to the queue as the budget allows, each with its memory.
pub(super) struct Supplier {
    /// The lock is never taken. It keeps an iterator `Sync`.
    allocate: Mutex<Box<Allocate>>,
    ctx: Context,
    budget: usize,
    waiting: VecDeque<Bundle>,
    /// The costs of the bundles that the queue has, and their sum.
    costs: VecDeque<usize>,
    in_use: usize,
    /// The allocator had no room for the next bundle while so much was in use.
    was_full_at: Option<usize>,
}

impl Supplier {
    pub(super) fn new(
        bundles: Vec<Bundle>,
        ctx: Context,
        budget: ByteSize,
        allocate: Box<Allocate>,
    ) -> Self {
        let (allocate, budget, waiting) = (Mutex::new(allocate), budget.get(), bundles.into());
        Self {
            allocate,
            ctx,
            budget,
            waiting,
            costs: VecDeque::new(),
            in_use: 0,
            was_full_at: None,
        }
    }

    /// Allocates every further bundle that fits. After `Ok`, the queue has a bundle or has failed.
    pub(super) fn top_up(&mut self, queue: &Queue) -> Result<()> {
        let allocate = self.allocate.get_mut().unwrap_or_else(PoisonError::into_inner);
        while queue.is_open()
            && let Some(bundle) = self.waiting.front_mut()
            && bundle.fits(self.in_use, self.budget, self.was_full_at)
        {
            match bundle.supply(&self.ctx, allocate) {
                Ok(()) => {
                    (self.in_use, self.was_full_at) = (self.in_use + bundle.cost, None);
                    self.costs.push_back(bundle.cost);
                    queue.supply(self.waiting.pop_front());
                }
                Err(error) if error.kind() == ErrorKind::OutOfMemory && self.in_use > 0 => {
                    self.was_full_at = Some(self.in_use);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The caller has the earliest bundle. Nothing is allocated until it asks for the next, when
    /// that one no longer counts.
    pub(super) fn taken(&mut self) {
        self.in_use -= self.costs.pop_front().unwrap_or(0);
    }
}
