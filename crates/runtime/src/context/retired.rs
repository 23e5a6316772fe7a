//! Kernels and graphs that were dropped while work might still use them.

use crate::order::{Order, Points};
use parking_lot::Mutex;
use std::collections::VecDeque;

#[derive(Default)]
pub(crate) struct Retired(Mutex<VecDeque<(Points, Box<dyn Send>)>>);

impl Retired {
    /// Drops `resource` once all the work submitted so far has finished.
    pub(super) fn add(&self, order: &Order, resource: Box<dyn Send>) {
        self.0.lock().push_back((order.unfinished(), resource));
        self.collect(order);
    }

    /// Drops what can be dropped, strictly in order, so that a graph goes before its kernels.
    pub(super) fn collect(&self, order: &Order) {
        let Some(mut retired) = self.0.try_lock() else { return };
        while let Some((points, _)) = retired.front() {
            // After a failed poll the resource just stays; a fault is reported by the next call.
            points.iter().for_each(|point| _ = order.poll(point));
            if !points.iter().all(|point| order.is_complete(point)) {
                break;
            }
            retired.pop_front();
        }
    }
}
