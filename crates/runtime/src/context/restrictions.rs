//! The calls that are refused while a capture or foreign work is in progress.

use super::Context;
use crate::{CaptureMode, refuse, unique_id};
use gangway_core::Result;
use parking_lot::Mutex;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ThreadId};

/// What a call does that may be refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It waits for the device.
    Blocks,
    /// It queues work to run now.
    RunsEagerly,
    /// It may need a stream for a moment, which foreign work on this thread could be holding.
    Other,
}

#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Capture(CaptureMode),
    ForeignWork,
}

#[derive(Default)]
pub(crate) struct Restrictions {
    count: AtomicUsize,
    live: Mutex<Vec<(u64, ThreadId, Reason)>>,
}

impl Restrictions {
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.count.load(Ordering::Acquire) > 0
    }

    pub(super) fn check(&self, call: &str, effect: Effect) -> Result<()> {
        let this_thread = thread::current().id();
        for &(_, thread, reason) in self.live.lock().iter() {
            let here = thread == this_thread;
            match (reason, effect) {
                (Reason::ForeignWork, _) if here => {
                    refuse!(WrongState, "`{call}` is refused inside foreign work on its context")
                }
                (Reason::ForeignWork | Reason::Capture(CaptureMode::Relaxed), _) => {}
                (Reason::Capture(mode), Effect::Blocks) if here || mode == CaptureMode::Global => {
                    refuse!(Capturing, "`{call}` blocks, and is refused during a {mode} capture")
                }
                (Reason::Capture(mode), Effect::RunsEagerly) if here => refuse!(
                    Capturing,
                    "`{call}` would run now and be missing from this thread's {mode} capture"
                ),
                (Reason::Capture(_), _) => {}
            }
        }
        Ok(())
    }
}

/// Keeps a restriction on the thread that made it, until it is dropped.
pub(crate) struct Restriction {
    context: Context,
    id: u64,
    /// It stays on the thread that it restricts.
    _not_send: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

impl Restriction {
    pub(crate) fn new(context: &Context, reason: Reason) -> Self {
        let (restrictions, id) = (&context.0.restrictions, unique_id());
        restrictions.live.lock().push((id, thread::current().id(), reason));
        restrictions.count.fetch_add(1, Ordering::AcqRel);
        Self { context: context.clone(), id, _not_send: PhantomData }
    }
}

impl Drop for Restriction {
    fn drop(&mut self) {
        if !self.context.0.driver.is_forked() {
            let restrictions = &self.context.0.restrictions;
            restrictions.live.lock().retain(|&(id, ..)| id != self.id);
            restrictions.count.fetch_sub(1, Ordering::AcqRel);
        }
    }
}
