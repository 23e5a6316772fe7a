//! Loads and saves that release the GIL, report their progress, and stop at Ctrl-C.
//!
//! Python handles signals only on its main thread, so the calling thread never loads. It waits for
//! other threads in short steps, and between those runs the signal handlers and the progress callback.

use crate::device::Device;
use crate::error::{Exception, Raises, call_back, kind_of};
use crate::plan::{Plan, block};
use crate::ranks::Communicator;
use crate::tensor::{Tensor, unwrap_named};
use gangway::params::{Allocation, DiskReads};
use gangway::{ByteSize, Error, ErrorKind, Loader, Progress, Result, TensorIter};
use parking_lot::Mutex;
use pyo3::prelude::*;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, process, thread};

/// How often a waiting thread looks for signals and reports progress.
const TICK: Duration = Duration::from_millis(25);

/// The options of a [`Loader`], or of a saver.
#[pyclass(frozen, module = "gangway._native")]
pub(crate) struct Settings {
    pub(crate) host_budget: ByteSize,
    pub(crate) threads: Option<NonZeroUsize>,
    disk_reads: DiskReads,
    /// It is called with the bytes that were moved since its last call.
    progress: Option<Py<PyAny>>,
}

#[pymethods]
impl Settings {
    #[new]
    fn new(
        host_budget: usize,
        threads: Option<NonZeroUsize>,
        direct: bool,
        progress: Option<Py<PyAny>>,
    ) -> Self {
        let disk_reads = if direct { DiskReads::Direct } else { DiskReads::Cached };
        Self { host_budget: ByteSize::new(host_budget), threads, disk_reads, progress }
    }
}

/// What the loading threads share with the calling thread.
#[derive(Default)]
struct Signals {
    stop: AtomicBool,
    unreported: AtomicUsize,
}

/// The loading or saving that one call of the package does.
#[pyclass(frozen, weakref, module = "gangway._native")]
pub(crate) struct Job {
    signals: Arc<Signals>,
    /// The iterator, if one was started. A call holds this, without the GIL, for as long as it runs.
    running: Mutex<Option<TensorIter>>,
    /// What a signal handler or the progress callback raised, until it is raised again.
    interruption: Mutex<Option<Error>>,
    process: u32,
}

#[pymethods]
impl Job {
    #[new]
    fn new() -> Self {
        let (signals, running, interruption) = Default::default();
        Self { signals, running, interruption, process: process::id() }
    }

    #[getter]
    fn is_stopping(&self) -> bool {
        self.signals.stop.load(Relaxed)
    }

    /// Raises what interrupted a call that succeeded all the same.
    fn check(&self) -> Raises<()> {
        self.interruption.lock().take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Returns the names of the targets that were not written.
    fn load_into(
        &self,
        py: Python<'_>,
        plan: &Plan,
        targets: Vec<(String, Py<Tensor>)>,
        settings: &Settings,
        communicator: Option<&Communicator>,
    ) -> Raises<Vec<String>> {
        let (mut loader, targets) = (self.loader(settings), unwrap_named(&targets));
        let report = self.supervise(py, Some(settings), || match communicator {
            Some(ranks) => loader.load_into_together(&plan.0, targets, &ranks.0),
            None => loader.load_into(&plan.0, targets),
        });
        Ok(report?.missing)
    }

    /// Fails on every rank if any has a `failure`, and otherwise returns every rank's `vote`.
    fn agree(
        &self,
        py: Python<'_>,
        communicator: &Communicator,
        failure: Option<(Bound<'_, PyAny>, String)>,
        vote: u8,
    ) -> Raises<Vec<u8>> {
        let outcome = failure.map_or(Ok(vote), |(it, text)| Err(Error::new(kind_of(&it), text)));
        self.supervise(py, None, || communicator.vote(outcome))
    }

    /// Starts an iterator, whose memory `allocate` gives on the thread that calls `start` or `next`.
    fn start(
        &self,
        py: Python<'_>,
        plan: &Plan,
        device: &Device,
        budget: Option<usize>,
        allocate: Py<PyAny>,
        settings: &Settings,
    ) -> Raises<()> {
        let allocate = move |allocation: &Allocation| {
            call_back(|py| {
                let memory: Py<Tensor> = allocate.call1(py, block(allocation))?.extract(py)?;
                Ok(memory.get().0.clone())
            })
            // With no budget the caller keeps every tensor, so reading less far ahead cannot help.
            .map_err(|it| {
                if budget.is_none() { Error::with_detail(ErrorKind::Callback, it) } else { it }
            })
        };
        let mut loader = self.loader(settings);
        if budget.is_none() && settings.threads.is_none() {
            loader = loader.threads(threads_beside_an_allocator());
        }
        let budget = budget.map_or(ByteSize::MAX, ByteSize::new);
        py.detach(|| {
            let tensors = loader.iterate_with(&plan.0, &device.ctx, budget, allocate)?;
            self.running.lock().insert(tensors).wait(Duration::ZERO);
            Ok(())
        })
    }

    /// The name of the iterator's next tensor, once that has arrived. `None` at the end.
    fn next(&self, py: Python<'_>, settings: &Settings) -> Raises<Option<String>> {
        self.check_process()?;
        let item = py.detach(|| {
            let mut running = self.running.lock();
            let tensors = running.as_mut().ok_or_else(closed)?;
            while !tensors.wait(TICK) {
                self.tick(Some(settings))?;
            }
            Ok(tensors.next().transpose()?.map(|(name, _)| name))
        });
        let name = item.map_err(Exception::Gangway)?;
        self.tick(Some(settings))?;
        Ok(name)
    }

    /// Stops the loading from any thread, and waits until it holds nothing.
    fn close(&self, py: Python<'_>) {
        if self.check_process().is_ok() {
            self.signals.stop.store(true, Relaxed);
            py.detach(|| *self.running.lock() = None);
        }
    }
}

impl Job {
    /// A forked child has none of the threads, and may find `running` locked for ever.
    fn check_process(&self) -> Result<()> {
        if self.process != process::id() {
            return Err(Error::new(ErrorKind::Forked, "a load cannot go on in a forked child"));
        }
        Ok(())
    }

    fn loader(&self, settings: &Settings) -> Loader<'static> {
        let loader = Loader::new().budget(settings.host_budget).disk_reads(settings.disk_reads);
        settings.threads.into_iter().fold(loader, Loader::threads).progress(self.watch())
    }

    /// A progress callback that passes on the news, and breaks once the job is stopping.
    pub(crate) fn watch(&self) -> impl FnMut(Progress) -> ControlFlow<()> + Send + use<> {
        let (signals, mut reported) = (self.signals.clone(), 0);
        move |so_far| {
            let done = so_far.done.get();
            signals.unreported.fetch_add(done - std::mem::replace(&mut reported, done), Relaxed);
            match signals.stop.load(Relaxed) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        }
    }

    /// Runs Python's signal handlers, and the progress callback if there is news.
    fn tick(&self, settings: Option<&Settings>) -> Result<()> {
        call_back(|py| {
            py.check_signals()?;
            let Some(progress) = settings.and_then(|it| it.progress.as_ref()) else {
                return Ok(());
            };
            match self.signals.unreported.swap(0, Relaxed) {
                0 => Ok(()),
                bytes => progress.call1(py, (bytes,)).map(drop),
            }
        })
    }

    /// Runs `work` on another thread. An interruption tells it to stop, and takes the place of its
    /// error. If it succeeds anyway, the other ranks go on, so [`check`](Self::check) is left to raise that.
    pub(crate) fn supervise<T: Send>(
        &self,
        py: Python<'_>,
        settings: Option<&Settings>,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Raises<T> {
        self.check_process()?;
        let tick = || {
            if let Err(error) = self.tick(settings) {
                self.signals.stop.store(true, Relaxed);
                self.interruption.lock().get_or_insert(error);
            }
        };
        let outcome = py.detach(|| {
            let _running = self.running.lock();
            thread::scope(|scope| {
                let (alive, ended) = mpsc::channel::<()>();
                let builder = thread::Builder::new().name("gangway-load".into());
                let worker = builder.spawn_scoped(scope, move || (work(), drop(alive)).0)?;
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    tick();
                }
                tick();
                worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
            })
        });
        outcome.map_err(|error| self.interruption.lock().take().unwrap_or(error).into())
    }
}

/// Three quarters of the usual number. With a thread on every core, each of CUDA's allocations takes
/// three times as long, and holds up the copies meanwhile.
fn threads_beside_an_allocator() -> NonZeroUsize {
    let usual = thread::available_parallelism().map_or(1, usize::from).min(16);
    NonZeroUsize::new(usual - usual / 4).unwrap_or(NonZeroUsize::MIN)
}

fn closed() -> Error {
    Error::new(ErrorKind::Cancelled, "the load was stopped")
}
