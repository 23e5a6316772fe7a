//! The calls that are refused while a capture or foreign work is in progress.

use super::Context;
use crate::refuse;
use gangway_core::{Error, Result};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;

/// Who is refused calls that block (synchronize, read back, trim) while a capture lasts.
///
/// Except in `Relaxed`, the capturing thread is also refused eager work on the context, which would
/// silently be missing from the graph. A refusal leaves the capture usable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CaptureMode {
    /// Every thread.
    Global,
    /// The thread that began the capture.
    #[default]
    ThreadLocal,
    /// Nobody.
    Relaxed,
}

impl CaptureMode {
    const NAMES: [(Self, &str); 3] =
        [(Self::Global, "global"), (Self::ThreadLocal, "thread_local"), (Self::Relaxed, "relaxed")];
}

impl fmt::Display for CaptureMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl std::str::FromStr for CaptureMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let Some(&(mode, _)) = Self::NAMES.iter().find(|entry| entry.1 == name) else {
            refuse!(
                InvalidArgument,
                "{name:?} is no capture mode: use global, thread_local or relaxed"
            );
        };
        Ok(mode)
    }
}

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Capture(CaptureMode),
    ForeignWork,
}

/// Each restriction, with the [id](Context::id) of its context.
type Restrictions = SmallVec<[(usize, Reason); 4]>;

thread_local! {
    /// It has no destructor, so that it still works while the thread exits.
    static ON_THIS_THREAD: RefCell<ManuallyDrop<Restrictions>> =
        const { RefCell::new(ManuallyDrop::new(SmallVec::new_const())) };
}

impl Context {
    /// Fails if the device is unusable, or if this thread may not make such a call now.
    #[inline(always)]
    pub(crate) fn check(&self, call: &str, effect: Effect) -> Result<()> {
        self.driver().check()?;
        let is_restricted = ON_THIS_THREAD.with_borrow(|own| !own.is_empty())
            || (effect == Effect::Blocks && self.has_global_capture());
        if is_restricted { self.check_restrictions(call, effect) } else { Ok(()) }
    }

    fn has_global_capture(&self) -> bool {
        self.parts().global_captures.load(Ordering::Acquire) > 0
    }

    #[cold]
    fn check_restrictions(&self, call: &str, effect: Effect) -> Result<()> {
        let own = ON_THIS_THREAD.with_borrow(|own| Restrictions::clone(own));
        let own = own.into_iter().filter(|&(id, _)| id == self.id()).map(|(_, reason)| reason);
        let global = Reason::Capture(CaptureMode::Global);
        let others = (effect == Effect::Blocks && self.has_global_capture()).then_some(global);
        for reason in own.chain(others) {
            match (reason, effect) {
                (Reason::ForeignWork, _) => {
                    refuse!(WrongState, "`{call}` is refused inside foreign work on its context")
                }
                (Reason::Capture(CaptureMode::Relaxed), _) | (_, Effect::Other) => {}
                (Reason::Capture(mode), Effect::Blocks) => {
                    refuse!(Capturing, "`{call}` blocks, and is refused during a {mode} capture")
                }
                (Reason::Capture(mode), Effect::RunsEagerly) => refuse!(
                    Capturing,
                    "`{call}` would run now and be missing from this thread's {mode} capture"
                ),
            }
        }
        Ok(())
    }
}

/// Keeps a restriction on the thread that made it, until it is dropped.
pub(crate) struct Restriction {
    context: Context,
    reason: Reason,
    /// It stays on the thread that it restricts.
    _not_send: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

impl Restriction {
    pub(crate) fn new(context: &Context, reason: Reason) -> Self {
        ON_THIS_THREAD.with_borrow_mut(|own| own.push((context.id(), reason)));
        if reason == Reason::Capture(CaptureMode::Global) {
            context.parts().global_captures.fetch_add(1, Ordering::AcqRel);
        }
        Self { context: context.for_this_thread().clone(), reason, _not_send: PhantomData }
    }
}

impl Drop for Restriction {
    fn drop(&mut self) {
        ON_THIS_THREAD.with_borrow_mut(|own| {
            let position = own.iter().rposition(|&it| it == (self.context.id(), self.reason));
            position.map(|position| own.remove(position));
            own.shrink_to_fit();
        });
        if self.reason == Reason::Capture(CaptureMode::Global) {
            self.context.parts().global_captures.fetch_sub(1, Ordering::AcqRel);
        }
    }
}
