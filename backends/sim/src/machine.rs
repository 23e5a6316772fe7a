//! The device's state, the lock around it, and how a finding becomes its fault.

use crate::allocation::Allocation;
use crate::allocator::AddressSpace;
use crate::clock::{Owner, VectorClock};
use crate::command::OwnedCommand;
use crate::device::RecordedEvent;
use crate::error::{Checked, require};
use crate::graph::Graph;
use crate::kernel::LoadedKernel;
use crate::module::Module;
use crate::schedule::{Schedule, Work};
use crate::settings::Settings;
use crate::table::Table;
use crate::timeline::Timeline;
use crate::{Finding, KernelStats, Options, Profile, Seed, raw};
use gangway_core::{
    Capability, DeviceInfo, Error, EventHandle, EventStatus, Limits, Origin, PeerAccess, Result,
};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A peer signals only its own progress, so a device that has peers looks at them this often.
const PEER_POLL: Duration = Duration::from_millis(1);

/// One simulated device. It implements the four traits.
#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) info: DeviceInfo,
    pub(crate) this: Weak<Self>,
    pub(crate) owner: Owner,
    pub(crate) peer_access: PeerAccess,
    pub(crate) profile: Profile,
    pub(crate) seed: Seed,
    pub(crate) settings: Settings,
    pub(crate) kernel_stats: Arc<Mutex<KernelStats>>,
    pub(crate) state: Mutex<State>,
    /// Signalled when work has run, a hold has ended or the device has faulted.
    pub(crate) progress: Condvar,
    /// The streams and graphs that calls are using right now.
    in_use: Mutex<Vec<(&'static str, usize)>>,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) limits: Limits,
    pub(crate) schedule: Schedule,
    pub(crate) space: AddressSpace,
    pub(crate) allocations: Table<Allocation>,
    pub(crate) events: Table<Option<RecordedEvent>>,
    pub(crate) timed_events: FxHashSet<EventHandle>,
    pub(crate) kernels: Table<LoadedKernel>,
    pub(crate) modules: Table<Arc<Module>>,
    pub(crate) graphs: Table<Graph>,
    pub(crate) foreign: Table<Vec<OwnedCommand>>,
    pub(crate) raw: raw::Space,
    /// The devices that it has waited for or copied from, and those that have done so with it.
    pub(crate) peers: Vec<Weak<Machine>>,
    /// The peers that it can copy from.
    pub(crate) sources: Vec<Weak<Machine>>,
    pub(crate) timeline: Timeline,
    pub(crate) fault: Option<Finding>,
    pub(crate) warnings: Vec<(Origin, Finding)>,
}

pub(crate) type Locked<'a> = MutexGuard<'a, State>;

impl Machine {
    pub(crate) fn new(options: &Options, seed: Seed, settings: Settings) -> Arc<Self> {
        let (info, owner) = (options.device_info(), Owner::fresh());
        let state = State {
            limits: info.limits.clone(),
            schedule: Schedule::new(seed, owner),
            space: AddressSpace::new(info.total_memory, options.pinned_limit()),
            allocations: Table::new("allocation"),
            events: Table::new("event"),
            timed_events: FxHashSet::default(),
            kernels: Table::new("kernel"),
            modules: Table::new("module"),
            graphs: Table::new("graph"),
            foreign: Table::new("foreign capture"),
            raw: raw::Space::default(),
            peers: Vec::new(),
            sources: Vec::new(),
            timeline: Timeline::new(options.timeline),
            fault: None,
            warnings: Vec::new(),
        };
        Arc::new_cyclic(|this| Self {
            info,
            this: this.clone(),
            owner,
            peer_access: options.peer_access.unwrap_or(PeerAccess::Direct),
            profile: options.profile,
            seed,
            settings,
            kernel_stats: Arc::default(),
            state: Mutex::new(state),
            progress: Condvar::new(),
            in_use: Mutex::default(),
        })
    }

    pub(crate) fn need(&self, capability: Capability) -> Result<()> {
        match self.info.supports(capability) {
            true => Ok(()),
            false => Err(Error::unsupported(format_args!("{capability} as {}", self.profile))),
        }
    }

    /// Runs the body of a backend method. A finding that it returns becomes the device's fault.
    pub(crate) fn call<T>(&self, body: impl FnOnce(&mut Locked<'_>) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let outcome = match &state.fault {
            Some(fault) => Err(fault.clone().into()),
            None => body(&mut state),
        };
        outcome.map_err(|error| match error.detail::<Finding>() {
            Some(finding) => self.raise(&mut state, finding.clone()),
            None => error,
        })
    }

    /// Like [`call`](Self::call), for a method that needs exclusive use of `objects`.
    pub(crate) fn call_on<T>(
        &self,
        objects: &[(&'static str, usize)],
        body: impl FnOnce(&mut Locked<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut in_use = self.in_use.lock();
        let taken = objects.iter().find(|object| in_use.contains(object));
        in_use.extend(objects);
        drop(in_use);
        let outcome = self.call(|state| {
            let (noun, number) = taken.copied().unwrap_or_default();
            require!(taken.is_none(), "two threads call on {noun} {number} at the same time");
            body(state)
        });
        self.in_use.lock().retain(|object| !objects.contains(object));
        outcome
    }

    /// Runs a method that releases the record which `take` removes. After a fault it checks nothing
    /// and succeeds.
    pub(crate) fn release<T>(
        &self,
        take: impl FnOnce(&mut State) -> Checked<T>,
        check: impl FnOnce(&mut State, &T) -> Checked,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let record = take(&mut state);
        let outcome = if state.fault.is_some() {
            self.await_idle(&mut state);
            Ok(())
        } else {
            let checked = record.as_ref().map_err(Clone::clone).and_then(|r| check(&mut state, r));
            checked.map_err(|finding| self.raise(&mut state, finding))
        };
        self.progress.notify_all();
        // The record can own a kernel's closure, whose destructor can call the device.
        drop(state);
        outcome
    }

    /// Runs one piece of work, if any can run. The lock is let go meanwhile.
    pub(crate) fn step(&self, state: &mut Locked<'_>) -> Checked<bool> {
        state.check_sound()?;
        let Some((point, work)) = state.schedule.take_ready() else {
            return Ok(false);
        };
        if cfg!(feature = "raw")
            && let Work::Raw(job) = work
        {
            // Such work can reach any memory, so nothing else may run beside it.
            job.run(self, &mut state.raw)?;
            state.schedule.done.insert(point);
            MutexGuard::bump(state);
            return state.check_sound().map(|()| true);
        }
        state.schedule.running += 1;
        let outcome = MutexGuard::unlocked(state, move || {
            // SAFETY: the work is ready, and there is no fault. A later fault is not returned until
            // this thread has finished the work.
            work.tasks().iter().try_for_each(|task| unsafe { task.run() })
        });
        state.schedule.running -= 1;
        self.progress.notify_all();
        outcome.map_err(|finding: Finding| {
            finding.explained(|address| state.explain_stray(address))
        })?;
        state.schedule.done.insert(point);
        state.check_sound().map(|()| true)
    }

    /// Runs some of the queued work, or none, and tells whether all of `work` has run.
    pub(crate) fn poll(&self, state: &mut Locked<'_>, work: &VectorClock) -> Checked<EventStatus> {
        // Half of all queries find that nothing has happened.
        let mut steps = [0, 0, 1, usize::MAX][usize::from(state.schedule.rng.u8(..4))];
        while !state.schedule.done.covers(work) {
            if steps == 0 || !(self.step(state)? || self.step_peers(state, work)?) {
                return Ok(EventStatus::Pending);
            }
            steps -= 1;
        }
        Ok(EventStatus::Complete)
    }

    /// Returns once all of `work` has run.
    pub(crate) fn complete(&self, state: &mut Locked<'_>, work: &VectorClock) -> Checked {
        while !state.schedule.done.covers(work) {
            if self.step(state)? || self.step_peers(state, work)? {
                continue;
            }
            match state.peers.is_empty() {
                true => self.progress.wait(state),
                false => _ = self.progress.wait_for(state, PEER_POLL),
            }
        }
        Ok(())
    }

    /// Runs work until the queues are within their bounds, or all that is left is held.
    pub(crate) fn make_room(&self, state: &mut Locked<'_>) -> Result<()> {
        while state.schedule.is_crowded() && self.step(state)? {}
        Ok(())
    }

    /// Makes `finding` the fault, unless there is one, and returns the fault once no work runs.
    fn raise(&self, state: &mut Locked<'_>, finding: Finding) -> Error {
        let Self { info, profile, seed, .. } = self;
        let signed = || finding.line(format_args!("found by {info} ({profile}) with {seed}"));
        let fault = state.fault.get_or_insert_with(signed).clone();
        self.progress.notify_all();
        self.await_idle(state);
        fault.into()
    }

    fn await_idle(&self, state: &mut Locked<'_>) {
        self.progress.wait_while(state, |state| state.schedule.running > 0);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.state.get_mut().leaks().iter().for_each(|leak| tracing::warn!("{leak}"));
    }
}

impl State {
    pub(crate) fn check_sound(&self) -> Checked {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Keeps one warning of each kind for each source line.
    pub(crate) fn warn(&mut self, origin: Origin, warning: Finding) {
        let is_same = |(at, known): &(_, Finding)| *at == origin && known.kind() == warning.kind();
        if !self.warnings.iter().any(is_same) {
            tracing::warn!("{warning}");
            self.warnings.push((origin, warning));
        }
    }

    pub(crate) fn leaks(&self) -> Vec<Finding> {
        let memory = self.allocations.iter().flat_map(|(_, allocation)| allocation.leaks());
        let others = [
            self.graphs.leak(),
            self.foreign.leak(),
            self.kernels.leak(),
            self.modules.leak(),
            self.events.leak(),
            self.schedule.streams.leak(),
        ];
        memory.chain(others.into_iter().flatten()).collect()
    }
}
