//! The simulator for work that names memory by bare addresses. It serves the mock CUDA driver
//! alone, and changes with it.
//!
//! The queues, clocks and histories are those of any simulated device. But only running a kernel
//! shows which bytes it uses, so work is checked when it runs and not when it is submitted. Work
//! runs after all that it is ordered after, so the same races are found in any order.

mod job;
mod launch;
mod space;
mod veil;

pub use crate::shared_file::SharedFile;
pub(crate) use job::Job;
pub use job::{Op, Side};
pub use launch::Launch;
pub(crate) use space::Space;

use crate::clock::VectorClock;
use crate::machine::{Locked, Machine, State};
use crate::memory::{Memory, MemoryKind};
use crate::schedule::Work;
use crate::{Finding, FindingKind, Options, Simulator};
use gangway_core::{
    Access, DeviceAddress, EventStatus, HostAddress, HostCaching, Ordinal, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;

/// Each stream makes every clock longer, so a program that destroys more streams than this before it
/// waits is given old ones again. That can hide a race between them, and never invents one.
const MOST_RETIRING: usize = 64;

/// Names a call in reports. It is formatted only if there is one, so that may be slow.
#[derive(Clone)]
pub struct Label(pub Arc<dyn fmt::Display + Send + Sync>);

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Label")
    }
}

/// Some submitted work, with all that it is ordered after. The default is no work.
#[derive(Clone, Debug, Default)]
pub struct Mark(VectorClock);

impl Mark {
    /// Adds the work of `other`.
    pub fn join(&mut self, other: &Self) {
        self.0.join(&other.0);
    }
}

/// Any number of GPUs that share one address space with the host. A finding stops them all.
#[derive(Debug)]
pub struct System {
    machine: Arc<Machine>,
    /// Destroyed streams, whose work the host does not know to be over.
    retiring: Mutex<Vec<StreamHandle>>,
}

impl System {
    /// Of the options, the seed and those for kernels count.
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self { machine: Simulator::new(options)?.machine, retiring: Mutex::default() })
    }

    /// A stream that is ordered after nothing, as a rule.
    pub fn create_stream(&self) -> StreamHandle {
        let schedule = &mut self.machine.state.lock().schedule;
        let mut retiring = self.retiring.lock();
        retiring.retain(|stream| {
            let found = schedule.streams.get(stream.word());
            let is_busy = found.is_ok_and(|it| !schedule.host.covers(&it.clock));
            if !is_busy {
                _ = schedule.streams.remove(stream.word()).and_then(|it| schedule.retire(&it));
            }
            is_busy
        });
        if retiring.len() > MOST_RETIRING { retiring.remove(0) } else { schedule.create_stream() }
    }

    /// Gives a stream up. Its queued work still runs.
    pub fn destroy_stream(&self, stream: StreamHandle) {
        self.retiring.lock().push(stream);
    }

    /// All that the next work on `stream` would be ordered after.
    pub fn mark(&self, stream: StreamHandle) -> Mark {
        let state = self.machine.state.lock();
        state
            .schedule
            .streams
            .get(stream.word())
            .map(|it| Mark(it.clock.clone()))
            .unwrap_or_default()
    }

    /// Orders the later work of `stream` after `mark`.
    pub fn wait(&self, stream: StreamHandle, mark: &Mark) {
        if let Ok(stream) = self.machine.state.lock().schedule.streams.get_mut(stream.word()) {
            stream.clock.join(&mark.0);
        }
    }

    /// Queues work.
    ///
    /// # Safety
    ///
    /// A [pageable](Side::Pageable) side is as long as the copy, and stays valid until that has run.
    /// A [staged](Side::Staged) one is as long, and is valid now.
    pub unsafe fn submit(&self, stream: StreamHandle, op: &Op, label: &Label) -> Result<()> {
        self.machine.call(|state| {
            self.machine.make_room(state)?;
            let State { schedule, raw, .. } = &mut **state;
            // SAFETY: the contracts are the same.
            let job = unsafe { Job::new(op, label, stream, schedule, raw) }?;
            Ok(schedule.push(stream, Work::Raw(Box::new(job)))?)
        })
    }

    /// Tells whether the work is over. Asking again makes it so.
    pub fn query(&self, mark: &Mark) -> Result<EventStatus> {
        self.machine.call(|state| {
            let status = self.machine.poll(state, &mark.0)?;
            if status == EventStatus::Complete {
                learn(state, mark)?;
            }
            Ok(status)
        })
    }

    /// Waits for the work, which all later work is then ordered after.
    pub fn synchronize(&self, mark: &Mark) -> Result<()> {
        self.machine.call(|state| {
            self.machine.complete(state, &mark.0)?;
            learn(state, mark)
        })
    }

    /// Runs all queued work, and tells the host nothing.
    pub fn drain(&self) -> Result<()> {
        self.machine.call(|state| self.run_all(state))
    }

    fn run_all(&self, state: &mut Locked<'_>) -> Result<()> {
        while self.machine.step(state)? {}
        Ok(())
    }

    /// The finding for using `address`, if that is in memory which was freed not long ago.
    pub fn use_after_free(&self, address: DeviceAddress) -> Result<Option<Finding>> {
        self.machine.call(|state| {
            if !state.raw.is_ours(address.get()) {
                return Ok(None);
            }
            // A stream-ordered free may still be queued.
            self.run_all(state)?;
            let finding = state.raw.explain(address.get());
            Ok((finding.kind() == FindingKind::UseAfterFree).then_some(finding))
        })
    }

    /// Addresses that nothing else has, with no memory behind them.
    pub fn reserve(&self, len: usize, alignment: usize) -> Option<DeviceAddress> {
        self.machine.state.lock().raw.reserve(len, alignment).map(DeviceAddress::new)
    }

    /// Device memory that was never written, if the host has room for it. `len` is not 0.
    pub fn allocate(&self, gpu: Ordinal, len: usize, label: Label) -> Option<DeviceAddress> {
        self.place(gpu, Memory::allocate(MemoryKind::Device, len, true)?, label)
    }

    /// A new mapping of memory that processes share. All of it counts as written, because another
    /// process's writes cannot be seen.
    pub fn map_file(&self, gpu: Ordinal, file: &SharedFile, label: Label) -> Option<DeviceAddress> {
        let memory = Memory::of_file(file, Access::ReadWrite).ok()?;
        memory.mark_written(0..memory.len, &space::whole(&memory));
        self.place(gpu, memory, label)
    }

    fn place(&self, gpu: Ordinal, memory: Memory, label: Label) -> Option<DeviceAddress> {
        let raw = &mut self.machine.state.lock().raw;
        let address = raw.reserve(memory.len, 1)?;
        raw.insert(address, memory, Some(gpu), label);
        Some(DeviceAddress::new(address))
    }

    /// Says whether the work that runs from now on may write the device memory at `address`.
    pub fn set_access(&self, address: DeviceAddress, access: Access) {
        if let Some((_, found)) = self.machine.state.lock().raw.holding(address.get()) {
            found.memory.set_access(access);
        }
    }

    /// Gives a value to all of the new allocation at `address`. Other lengths do nothing.
    pub fn initialize(&self, address: DeviceAddress, bytes: &[u8]) {
        self.machine.state.lock().raw.initialize(address.get(), bytes);
    }

    /// Pinned memory, which every GPU finds at its host address. `len` is not 0.
    pub fn allocate_host(&self, len: usize, label: Label) -> Option<DeviceAddress> {
        Some(
            self.pin(
                Memory::allocate(MemoryKind::Pinned(HostCaching::default()), len, true)?,
                label,
            ),
        )
    }

    /// Makes the program's own memory pinned memory.
    ///
    /// # Safety
    ///
    /// The bytes allow `access`, and stay until they are [freed](Self::free). There is at least one,
    /// and none is pinned already.
    pub unsafe fn register(&self, start: HostAddress, len: usize, access: Access, label: Label) {
        if let Some(memory) = Memory::new(MemoryKind::Registered(access), len, start, None, true) {
            self.pin(memory, label);
        }
    }

    fn pin(&self, memory: Memory, label: Label) -> DeviceAddress {
        let address = memory.host_view.get() as u64;
        self.machine.state.lock().raw.insert(address, memory, None, label);
        DeviceAddress::new(address)
    }

    /// Takes away the memory that starts at `address`. It is a finding if any work uses it that the
    /// host has not waited for.
    pub fn free(&self, address: DeviceAddress, label: &Label) -> Result<()> {
        self.take_away(address, label, None)
    }

    /// Like [`free`](Self::free), except that the memory and its contents go to the unused addresses
    /// at `to`.
    pub fn remap(&self, address: DeviceAddress, to: DeviceAddress, label: &Label) -> Result<()> {
        self.take_away(address, label, Some(to.get()))
    }

    fn take_away(&self, address: DeviceAddress, label: &Label, to: Option<u64>) -> Result<()> {
        self.machine.call(|state| {
            // Only running the queued kernels shows whether they use it.
            self.run_all(state)?;
            let State { schedule, raw, .. } = &mut **state;
            raw.check_unused(address.get(), &schedule.host, label)?;
            raw.remove(address.get(), label, to);
            Ok(())
        })
    }

    /// Takes memory away once the queued work has run, as a driver does that waits by itself.
    pub fn discard(&self, address: DeviceAddress, label: &Label) -> Result<()> {
        self.machine.call(|state| {
            self.run_all(state)?;
            state.raw.remove(address.get(), label, None);
            Ok(())
        })
    }
}

fn learn(state: &mut State, mark: &Mark) -> Result<()> {
    state.schedule.host.join(&mark.0);
    Ok(state.raw.unveil(&state.schedule.host)?)
}
