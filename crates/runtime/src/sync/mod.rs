//! Locks that each have a [rank], and state that is kept apart for each thread.
//!
//! In unit tests the primitives are loom's, so every test of a module that locks runs inside
//! [`model`].

mod fan_out;
mod lock;
#[cfg(test)]
mod model;
mod per_thread;
mod prefetch;
pub(crate) mod rank;
#[cfg(not(test))]
mod spin;
mod thread_key;
mod weak_map;

pub(crate) use fan_out::on_threads;
pub(crate) use lock::{Condvar, Mutex, MutexGuard, RwLock, SpinGuard, SpinLock};
pub(crate) use per_thread::{PerThread, ThreadSlot};
pub(crate) use prefetch::prefetch;
pub(crate) use thread_key::ThreadKey;
pub(crate) use weak_map::WeakMap;

#[cfg(not(test))]
pub(crate) use std::sync::atomic;
#[cfg(test)]
pub(crate) use {loom::sync::atomic, model::model, model::model_with_preemptions, model::spawn};

#[cfg(test)]
use model as raw;
#[cfg(not(test))]
mod raw {
    pub(super) use super::spin::{SpinGuard, SpinLock};
    pub(super) use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
}

/// Declares a thread-local. Its type has no destructor, so it can be used while a thread exits.
macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        const _: () = assert!(!std::mem::needs_drop::<$type>());
        #[cfg(not(test))]
        std::thread_local!($(#[$doc])* static $name: $type = const { $value });
        #[cfg(test)]
        loom::thread_local!($(#[$doc])* static $name: $type = $value);
    };
}
pub(crate) use local;

/// Declares a static that starts as its type's default, and does so afresh in each run of a model.
macro_rules! global {
    ($(#[$doc:meta])* static $name:ident: $type:ty;) => {
        #[cfg(not(test))]
        $(#[$doc])*
        static $name: std::sync::LazyLock<$type> = std::sync::LazyLock::new(Default::default);
        #[cfg(test)]
        loom::lazy_static!(static ref $name: $type = Default::default(););
    };
}
pub(crate) use global;
