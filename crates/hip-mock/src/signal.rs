//! Signals: the counters that order packets, copies and the host.

use super::agent::ticks;
use super::{Out, Status, hsa, succeed};
use parking_lot::{Condvar, Mutex};
use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

/// What an `hsa_signal_t` points at. A destroyed one is kept for reuse and never freed, so a
/// thread that is just leaving a wait holds nothing dangling.
#[derive(Default)]
pub(super) struct Signal {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    value: i64,
    /// When its work last finished, on the mock's clock.
    completed_at: u64,
    handlers: Vec<Handler>,
}

static SPARE: Mutex<Vec<&'static Signal>> = Mutex::new(Vec::new());

/// `hsa_signal_condition_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Condition(u32);

impl Condition {
    pub(super) fn holds(self, value: i64, other: i64) -> bool {
        [value == other, value != other, value < other, value >= other][self.0 as usize]
    }
}

/// A function of the runtime's, to be called when a signal meets a condition.
struct Handler {
    signal: &'static Signal,
    condition: Condition,
    other: i64,
    /// It returns whether it wants to be called again.
    function: extern "C" fn(i64, usize) -> bool,
    argument: usize,
}

/// Handlers run one after another, on a thread of their own.
static DUE: LazyLock<Sender<(Handler, i64)>> = LazyLock::new(|| {
    static RUNNING: Mutex<()> = Mutex::new(());
    // The runtime's destructors free what its handlers use, so none may run once they start.
    extern "C" fn stop() {
        std::mem::forget(RUNNING.lock());
    }
    // SAFETY: the function only takes a lock.
    unsafe { libc::atexit(stop) };
    let (sender, due) = channel::<(Handler, i64)>();
    std::thread::spawn(move || {
        for (handler, value) in due {
            let _running = RUNNING.lock();
            if (handler.function)(value, handler.argument) {
                handler.signal.change(|state| state.handlers.push(handler));
            }
        }
    });
    sender
});

impl Signal {
    pub(super) fn new(value: i64) -> &'static Self {
        let signal = SPARE.lock().pop().unwrap_or_else(|| Box::leak(Box::default()));
        *signal.state.lock() = State { value, ..State::default() };
        signal
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let value = state.value;
        for handler in state.handlers.extract_if(.., |on| on.condition.holds(value, on.other)) {
            DUE.send((handler, value)).unwrap();
        }
        self.changed.notify_all();
    }

    pub(super) fn store(&self, value: i64) {
        self.change(|state| state.value = value);
    }

    /// Says that the work which counts this signal down has finished.
    pub(super) fn complete(&self) {
        self.change(|state| (state.value, state.completed_at) = (state.value - 1, ticks()));
    }

    pub(super) fn wait_until(&self, ready: impl Fn(i64) -> bool) {
        self.changed.wait_while(&mut self.state.lock(), |state| !ready(state.value));
    }
}

succeed!(hsa_amd_profiling_set_profiler_enabled, hsa_amd_profiling_async_copy_enable);

hsa! {
    fn hsa_signal_create(value: i64, _consumers: u32, _: usize, signal: Out) -> Status {
        signal.put(Signal::new(value))
    }

    fn hsa_amd_signal_create(value: i64, _consumers: u32, _: usize, _: u64, signal: Out) -> Status {
        signal.put(Signal::new(value))
    }

    fn hsa_signal_destroy(signal: Option<&'static Signal>) -> Status {
        SPARE.lock().extend(signal);
        Status::SUCCESS
    }

    fn hsa_signal_load_relaxed(signal: &Signal) -> i64 {
        signal.state.lock().value
    }

    fn hsa_signal_store_relaxed(signal: &Signal, value: i64) {
        signal.store(value);
    }

    fn hsa_signal_store_screlease(signal: &Signal, value: i64) {
        signal.store(value);
    }

    fn hsa_signal_silent_store_relaxed(signal: &Signal, value: i64) {
        signal.store(value);
    }

    fn hsa_signal_add_relaxed(signal: &Signal, amount: i64) {
        signal.change(|state| state.value += amount);
    }

    fn hsa_signal_subtract_relaxed(signal: &Signal, amount: i64) {
        signal.change(|state| state.value -= amount);
    }

    fn hsa_signal_wait_scacquire(
        signal: &Signal,
        condition: Condition,
        other: i64,
        timeout: u64,
    ) -> i64 {
        let deadline = Instant::now() + Duration::from_nanos(timeout);
        let mut state = signal.state.lock();
        let waiting = |state: &mut State| !condition.holds(state.value, other);
        signal.changed.wait_while_until(&mut state, waiting, deadline);
        state.value
    }

    fn hsa_amd_signal_async_handler(
        signal: &'static Signal,
        condition: Condition,
        other: i64,
        function: extern "C" fn(i64, usize) -> bool,
        argument: usize,
    ) -> Status {
        let handler = Handler { signal, condition, other, function, argument };
        signal.change(|state| state.handlers.push(handler));
        Status::SUCCESS
    }

    /// Work is said to start when it ends.
    fn hsa_amd_profiling_get_dispatch_time(_agent: u64, signal: &Signal, times: Out) -> Status {
        times.put([signal.state.lock().completed_at; 2])
    }

    fn hsa_amd_profiling_get_async_copy_time(signal: &Signal, times: Out) -> Status {
        times.put([signal.state.lock().completed_at; 2])
    }
}
