//! Calls that work on one thread only, or on one at a time.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::{Call, Layer};
use gangway_core::{Backend, Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex};
use std::collections::HashSet;
use std::thread::{self, ThreadId};
use std::time::Duration;

pub(crate) fn all() -> Vec<Broken> {
    let (pinning, graphs) =
        ("host_pinned::threads_pin_at_once", "graph_capture::graphs_move_between_threads");
    let unguarded = [
        ("allocating_is_not_thread_safe", "allocator::threads_allocate_at_once", Call::Allocate),
        ("pinning_is_not_thread_safe", pinning, Call::AllocateHost),
        ("registering_is_not_thread_safe", pinning, Call::Register),
        ("compiling_is_not_thread_safe", "device::threads_load_kernels_at_once", Call::LoadKernel),
        ("instantiating_is_not_thread_safe", graphs, Call::Instantiate),
    ];
    let mut all = Vec::from(unguarded.map(|(name, case, call)| {
        Broken::new(name, case, Base::Discrete, move || Unguarded::new(call))
    }));
    all.push(Broken::new("graphs_stay_with_their_thread", graphs, Base::Discrete, || {
        CurrentDevice::default()
    }));
    all
}

/// One call fails if two threads are in it at once. It waits for company, so the race is always lost.
struct Unguarded {
    call: Call,
    entries: Mutex<usize>,
    entered: Condvar,
}

impl Unguarded {
    fn new(call: Call) -> Self {
        Self { call, entries: Mutex::new(0), entered: Condvar::new() }
    }
}

unsafe impl Layer for Unguarded {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        if call == self.call {
            let mut entries = self.entries.lock();
            *entries += 1;
            self.entered.notify_all();
            if *entries == 1
                && !self.entered.wait_for(&mut entries, Duration::from_secs(10)).timed_out()
            {
                return Err(Error::new(ErrorKind::Driver, "the driver's table is corrupt"));
            }
        }
        proceed()
    }
}

/// `launch_graph` forgets to make the device current, as `instantiate` does.
#[derive(Default)]
struct CurrentDevice(Mutex<HashSet<ThreadId>>);

unsafe impl Layer for CurrentDevice {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        let caller = thread::current().id();
        match call {
            Call::Instantiate => _ = self.0.lock().insert(caller),
            Call::LaunchGraph if !self.0.lock().contains(&caller) => {
                return Err(Error::new(ErrorKind::Driver, "no device is current"));
            }
            _ => {}
        }
        proceed()
    }
}
