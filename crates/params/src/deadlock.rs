//! Refusing to wait for a transfer that needs the waiting thread.

use gangway_core::{Error, ErrorKind, Result};
use gangway_runtime::internal::WaitCheck;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

/// How long the thread that last polled a task waits for another thread to take that task over, as
/// a work-stealing executor does.
const HANDOVER: Duration = Duration::from_millis(100);

/// A task that has been woken and not polled for this long is taken to be blocked. It may have moved
/// to the waiting thread since it last polled its load.
const STALL: Duration = Duration::from_secs(5);

/// The task that polls a load's sources.
#[derive(Debug, Default)]
pub(crate) struct Task(Mutex<TaskState>);

#[derive(Debug, Default)]
struct TaskState {
    last_thread: Option<ThreadId>,
    is_polling: bool,
    woken_at: Option<Instant>,
    waker: Option<Waker>,
}

impl Task {
    /// Runs one `poll` of the task's future, and notes where and when the task runs.
    pub(crate) fn poll<T>(
        self: &Arc<Self>,
        task: &Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let (last_thread, waker) = (Some(thread::current().id()), Some(task.waker().clone()));
        let polling = TaskState { last_thread, is_polling: true, woken_at: None, waker };
        let _earlier = std::mem::replace(&mut *lock(&self.0), polling);
        let outcome = poll(&mut Context::from_waker(&self.clone().into()));
        let mut state = lock(&self.0);
        (state.is_polling, state.woken_at) = (false, state.woken_at.map(|_| Instant::now()));
        outcome
    }

    /// Notes that the future is dropped. Its load then ends by itself.
    pub(crate) fn forget(&self) {
        let _earlier = std::mem::take(&mut *lock(&self.0));
    }

    fn is_blocked_by_this_thread(&self, waited: Duration) -> bool {
        let state = lock(&self.0);
        let is_stalled = |since: Instant| !state.is_polling && since.elapsed().min(waited) >= STALL;
        (state.last_thread == Some(thread::current().id()) && waited >= HANDOVER)
            || state.woken_at.is_some_and(is_stalled)
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let mut state = lock(&self.0);
        let waker = state.waker.take();
        state.woken_at = waker.as_ref().map(|_| Instant::now()).or(state.woken_at);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

/// The threads and the task that one transfer needs in order to end.
pub(crate) struct Needs {
    /// What the transfer does to its tensors, for the message.
    activity: &'static str,
    threads: Mutex<Vec<ThreadId>>,
    task: Option<Arc<Task>>,
}

/// Each thread that waits for a transfer. An entry means nothing once its transfer has ended.
static WAITS: Mutex<Vec<(ThreadId, Weak<Needs>)>> = Mutex::new(Vec::new());

impl Needs {
    pub(crate) fn of_load(task: Option<Arc<Task>>) -> Arc<Self> {
        Self::new("a load or refresh is writing", task)
    }

    pub(crate) fn of_save() -> Arc<Self> {
        Self::new("a save is reading", None)
    }

    fn new(activity: &'static str, task: Option<Arc<Task>>) -> Arc<Self> {
        Arc::new(Self { activity, threads: Mutex::new(vec![thread::current().id()]), task })
    }

    pub(crate) fn add_this_thread(&self) {
        let (this_thread, mut threads) = (thread::current().id(), lock(&self.threads));
        if !threads.contains(&this_thread) {
            threads.push(this_thread);
        }
    }

    pub(crate) fn wait_check(self: Arc<Self>) -> WaitCheck {
        Arc::new(move |waited| self.check(waited))
    }

    fn check(self: &Arc<Self>, waited: Duration) -> Result<()> {
        let (this_thread, mut waits) = (thread::current().id(), lock(&WAITS));
        waits.retain(|(thread, transfer)| *thread != this_thread && transfer.strong_count() > 0);
        // No wait that would close a cycle is listed, so this search ends.
        let mut awaited = vec![self.clone()];
        while let Some(transfer) = awaited.pop() {
            let threads = lock(&transfer.threads);
            if threads.contains(&this_thread) {
                return Err(self.in_use("it waits for this thread's source or progress callback"));
            }
            if transfer.task.as_ref().is_some_and(|task| task.is_blocked_by_this_thread(waited)) {
                return Err(
                    self.in_use("the task that reads its source is not running: await it first")
                );
            }
            let onward = waits.iter().filter(|(thread, _)| threads.contains(thread));
            awaited.extend(onward.filter_map(|(_, transfer)| transfer.upgrade()));
        }
        waits.push((this_thread, Arc::downgrade(self)));
        Ok(())
    }

    fn in_use(&self, reason: &str) -> Error {
        Error::new(ErrorKind::InUse, format!("{} this tensor, and {reason}", self.activity))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case::woken_long_ago(Some(STALL), false, STALL, true)]
    #[case::woken_lately(Some(Duration::ZERO), false, STALL, false)]
    #[case::only_just_waiting(Some(STALL), false, HANDOVER, false)]
    #[case::in_a_long_read(Some(STALL), true, STALL, false)]
    #[case::waiting_for_its_source(None, false, STALL, false)]
    fn a_task_of_another_thread_is_blocked_only_once_it_has_stalled(
        #[case] woken_for: Option<Duration>,
        #[case] is_polling: bool,
        #[case] waited: Duration,
        #[case] is_blocked: bool,
    ) {
        let woken_at = woken_for.map(|time| Instant::now() - time);
        let task = Task(Mutex::new(TaskState { is_polling, woken_at, ..TaskState::default() }));
        assert_eq!(task.is_blocked_by_this_thread(waited), is_blocked);
    }
}
