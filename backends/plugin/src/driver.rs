//! Starting a plugin's driver, and shutting it down after its last use.

use crate::library::Plugin;
use gangway_core::Result;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type Shutdown = unsafe extern "C" fn();

#[derive(Default)]
struct State {
    uses: usize,
    /// Whether `count_devices` has succeeded since the last shutdown.
    is_started: bool,
}

/// By the address of the `shutdown` entry, since several paths can name one library.
static STATES: Mutex<BTreeMap<usize, Arc<Mutex<State>>>> = Mutex::new(BTreeMap::new());

/// Keeps a plugin's driver from being shut down. It is empty for a plugin with no `shutdown`.
pub(crate) struct DriverUse(Option<(Shutdown, Arc<Mutex<State>>)>);

impl DriverUse {
    /// Starts the driver, once any shutdown has returned, and counts its devices.
    pub(crate) fn start(plugin: &Plugin) -> Result<(Self, u32)> {
        let driver = Self(plugin.root.shutdown.map(|shutdown| {
            let state = lock(&STATES).entry(shutdown as usize).or_default().clone();
            lock(&state).uses += 1;
            (shutdown, state)
        }));
        let mut count = 0;
        // SAFETY: the entry asks for nothing but a place for its answer.
        unsafe { call!(plugin.root, count_devices(&mut count)) }?;
        if let Some((_, state)) = &driver.0 {
            lock(state).is_started = true;
        }
        Ok((driver, count))
    }
}

impl Drop for DriverUse {
    fn drop(&mut self) {
        let Some((shutdown, state)) = &self.0 else { return };
        let mut state = lock(state);
        state.uses -= 1;
        if state.uses == 0 && std::mem::take(&mut state.is_started) {
            // SAFETY: every other call is made under a use. There is none, and the lock holds new
            // ones back.
            unsafe { shutdown() }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
