//! A test's handle on a simulated device.

use crate::error::Checked;
use crate::machine::Machine;
use crate::schedule::{Schedule, Work};
use crate::{Finding, KernelStats, Options, Seed};
use gangway_core::{
    Backend, ByteSize, Capability, DeviceAddress, Error, ErrorKind, Origin, Region, Result,
    StreamHandle,
};
use std::sync::{Arc, Weak};
use std::{fmt, io};

/// One simulated device, with the controls and reports that a [`Backend`] has no room for. Clones
/// share the device.
#[derive(Clone)]
pub struct Simulator {
    pub(crate) machine: Arc<Machine>,
}

impl Simulator {
    /// Makes a device from [`Options`] or a [`Profile`](crate::Profile). It fails only if a
    /// setting is left to an environment variable, and that has a value that makes no sense.
    pub fn new(options: impl Into<Options>) -> Result<Self> {
        let options = options.into();
        let seed = match options.seed {
            Some(seed) => seed,
            None => Seed::from_environment()?.unwrap_or_default(),
        };
        Ok(Self { machine: Machine::new(&options, seed, options.kernels.or_environment()?) })
    }

    /// The device, for a context or the conformance suite.
    pub fn backend(&self) -> Backend {
        let machine = self.machine.clone();
        let backend = match machine.info.supports(Capability::NativeGraphs) {
            true => Backend::with_graphs(machine),
            false => Backend::new(machine),
        };
        // SAFETY: the machine has all that its own profile claims.
        unsafe { backend.confirm(self.machine.info.capabilities) }
    }

    /// What the order of work is drawn from.
    pub fn seed(&self) -> Seed {
        self.machine.seed
    }

    /// Keeps all that is submitted to `stream` from now on from running, until the hold is dropped.
    /// Whoever waits for such work blocks, so another thread has to drop it.
    pub fn hold(&self, stream: StreamHandle) -> Result<Hold> {
        self.place_hold(stream, |schedule, holder| schedule.push(stream, Work::Hold(holder)))
    }

    /// Like [`hold`](Self::hold), but from within the graphs that are launched on `stream` from now
    /// on. The stream runs up to a launch's [event node](gangway_core::Work::RecordEvent) of this
    /// `number`, counting from 0. That event completes, and no node that it does not come after
    /// runs until the hold is dropped. A launch without such a node is not stopped.
    pub fn hold_after_graph_event(&self, stream: StreamHandle, number: usize) -> Result<Hold> {
        self.machine.need(Capability::GraphEvents)?;
        self.place_hold(stream, |schedule, holder| {
            schedule.streams.get_mut(stream.word())?.graph_holds.push((number, holder));
            Ok(())
        })
    }

    fn place_hold(
        &self,
        stream: StreamHandle,
        place: impl FnOnce(&mut Schedule, Weak<()>) -> Checked,
    ) -> Result<Hold> {
        let holder = Arc::new(());
        self.machine.call(|state| {
            place(&mut state.schedule, Arc::downgrade(&holder)).map_err(|_| {
                let message = format!("{} has no stream {}", self.machine.info, stream.word());
                Error::new(ErrorKind::NotFound, message)
            })
        })?;
        Ok(Hold { simulator: self.clone(), holder: Some(holder) })
    }

    /// How much has run in the interpreter, which tells a test that real bodies did run.
    pub fn kernel_stats(&self) -> KernelStats {
        *self.machine.kernel_stats.lock()
    }

    /// The fault that stopped the device, if one has.
    pub fn fault(&self) -> Option<Finding> {
        self.machine.state.lock().fault.clone()
    }

    /// What is legal but unlikely to be meant, once for each source line. Each also goes to
    /// `tracing` when it happens.
    pub fn warnings(&self) -> Vec<Finding> {
        self.machine.state.lock().warnings.iter().map(|(_, warning)| warning.clone()).collect()
    }

    /// All that is not released yet. Ask once the context and its tensors have been dropped.
    pub fn leaks(&self) -> Vec<Finding> {
        self.machine.state.lock().leaks()
    }

    /// Ends a test: fails with the fault if there was one, or else with the [leaks](Self::leaks).
    pub fn finish(&self) -> Result<()> {
        let state = self.machine.state.lock();
        state.check_sound()?;
        let all = state.leaks().into_iter().reduce(Finding::line);
        all.map_or(Ok(()), |leaks| Err(leaks.into()))
    }

    /// Follows a device address as a library's kernel would, for a mock library that
    /// [submits](gangway_core::Device::submit) its own work. A host address, freed memory and too
    /// great a length are findings.
    #[track_caller]
    pub fn region_at(&self, address: DeviceAddress, len: ByteSize) -> Result<Region> {
        let origin = Origin::caller();
        self.machine.need(Capability::DeviceAddresses)?;
        self.machine.call(|state| {
            let followed = |finding: Finding| finding.line(format_args!("followed at {origin}"));
            Ok(state.region_at(address, len.get()).map_err(followed)?)
        })
    }

    /// Writes what overlapped and what waited, as JSON that <https://ui.perfetto.dev> opens. It
    /// needs [`Options::with_timeline`].
    pub fn write_timeline(&self, to: impl io::Write) -> Result<()> {
        let device = self.machine.info.to_string();
        let trace = self.machine.state.lock().timeline.to_json(&device).ok_or_else(|| {
            let message = "no timeline was kept: make the simulator with `Options::with_timeline`";
            Error::new(ErrorKind::WrongState, message)
        })?;
        let mut to = io::BufWriter::new(to);
        serde_json::to_writer(&mut to, &trace).map_err(io::Error::from)?;
        Ok(io::Write::flush(&mut to)?)
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Machine { profile, seed, .. } = &*self.machine;
        let mut simulator = f.debug_struct("Simulator");
        simulator.field("profile", profile).field("seed", seed).finish_non_exhaustive()
    }
}

/// Stops a stream for as long as it lives. See [`Simulator::hold`].
#[derive(Debug)]
#[must_use = "the stream goes on when the hold is dropped"]
pub struct Hold {
    simulator: Simulator,
    holder: Option<Arc<()>>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let machine = &self.simulator.machine;
        // Under the lock, so that no thread sees the stream held and then misses the signal.
        let _state = machine.state.lock();
        self.holder = None;
        machine.progress.notify_all();
    }
}
