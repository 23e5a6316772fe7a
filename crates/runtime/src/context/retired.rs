//! What was dropped while work might still use it: kernels, graphs, and other libraries' things.

use crate::order::{Order, Points};
use parking_lot::Mutex;
use std::collections::VecDeque;

#[derive(Default)]
pub(crate) struct Retired {
    waiting: Mutex<VecDeque<(Points, Box<dyn Send>)>>,
    /// Held by the one thread that is dropping things.
    collecting: Mutex<()>,
}

impl Retired {
    /// Drops `resource` once `users` have finished.
    pub(super) fn add(&self, order: &Order, users: Points, resource: Box<dyn Send>) {
        self.waiting.lock().push_back((users, resource));
        self.collect(order);
    }

    /// Drops what can be dropped, strictly in order, so that a graph goes before its kernels.
    pub(super) fn collect(&self, order: &Order) {
        let Some(_collecting) = self.collecting.try_lock() else { return };
        // An owner's destructor is the user's code, and may retire more.
        while let Some(resource) = self.next_unused(order) {
            drop(resource);
        }
    }

    pub(super) fn collect_in_any_order(&self, order: &Order) {
        let mut waiting = self.waiting.lock();
        let all = std::mem::take(&mut *waiting).into_iter();
        let unused: VecDeque<_>;
        (unused, *waiting) = all.partition(|(users, _)| have_finished(order, users));
        drop(waiting);
        drop(unused);
    }

    fn next_unused(&self, order: &Order) -> Option<Box<dyn Send>> {
        let next = self.waiting.lock().pop_front_if(|(users, _)| have_finished(order, users));
        next.map(|(_, resource)| resource)
    }
}

fn have_finished(order: &Order, users: &Points) -> bool {
    // After a failed poll the resource just stays; a fault is reported by the next call.
    users.iter().for_each(|point| _ = order.poll(point));
    users.iter().all(|point| order.is_complete(point))
}
