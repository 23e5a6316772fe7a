//! A backend for unit tests. It runs nothing, and panics when two commands race.
//!
//! Work finishes only when the host waits for it, which is the latest that a real device could do.

use super::Driver;
use gangway_core::*;
use rangemap::RangeSet;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

/// The numbers of the commands that come before some point.
type History = BTreeSet<usize>;

#[derive(Default)]
pub(crate) struct State {
    /// What each command does to which bytes.
    commands: Vec<Vec<(Region, Access)>>,
    /// The history of each live stream and event, by its handle.
    histories: HashMap<usize, History>,
    finished: History,
    handles: usize,
    pub(crate) streams: usize,
    pub(crate) waits: usize,
    pub(crate) records: usize,
    /// The size of each allocation and reservation.
    pub(crate) allocated: HashMap<MemoryHandle, usize>,
    /// The committed bytes of each reservation.
    committed: HashMap<MemoryHandle, RangeSet<usize>>,
    /// So many commits succeed, and then one fails.
    pub(crate) commits_before_failure: Option<usize>,
}

pub(crate) struct Fake(DeviceInfo, Mutex<State>);

impl State {
    fn make(&mut self) -> usize {
        self.handles += 1;
        self.histories.insert(self.handles, History::new());
        self.handles
    }

    /// Panics unless every command that conflicts with this use has finished, or is `before` it.
    fn check(&self, region: Region, access: Access, before: &History) {
        let conflicts = |&(other, theirs): &(Region, Access)| {
            let overlaps = other.offset < region.end() && region.offset < other.end();
            other.memory == region.memory && overlaps && (access.writes() || theirs.writes())
        };
        for (number, uses) in self.commands.iter().enumerate() {
            let is_ordered = before.contains(&number) || self.finished.contains(&number);
            assert!(is_ordered || !uses.iter().any(conflicts), "a race with command {number}");
        }
    }

    pub(crate) fn committed_bytes(&self) -> usize {
        self.committed.values().flat_map(RangeSet::iter).map(|run| run.len()).sum()
    }

    /// Panics if some of `region` has no memory behind it.
    fn check_committed(&self, region: Region) {
        let lacks = |it: &RangeSet<usize>| it.gaps(&(region.offset..region.end())).next().is_some();
        assert!(!self.committed.get(&region.memory).is_some_and(lacks), "uncommitted pages");
    }

    /// Panics if unfinished work conflicts with the host's use of `region`.
    pub(crate) fn check_idle(&self, region: Region, access: Access) {
        self.check(region, access, &History::new());
    }
}

impl Fake {
    pub(crate) fn open() -> (Arc<Self>, Arc<Driver>) {
        let mut info = DeviceInfo::new("fake", "Fake", DeviceClass::Simulator, ByteSize::gib(1));
        info.capabilities = info.capabilities.with(Capability::VirtualMemory);
        let fake = Arc::new(Self(info, Mutex::default()));
        // SAFETY: it has the four methods of virtual memory.
        let backend = unsafe {
            Backend::new(fake.clone()).confirm([Capability::VirtualMemory].into_iter().collect())
        };
        (fake, Driver::new(backend).unwrap())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.1.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Queues one command that does all of `uses`.
    pub(crate) fn run(&self, stream: StreamHandle, uses: &[(Region, Access)]) {
        let mut state = self.state();
        let (number, before) = (state.commands.len(), &state.histories[&stream.word()]);
        uses.iter().for_each(|&(region, access)| state.check(region, access, before));
        uses.iter().for_each(|&(region, _)| state.check_committed(region));
        state.commands.push(uses.to_vec());
        state.histories.get_mut(&stream.word()).unwrap().insert(number);
    }
}

// SAFETY: no memory is ever touched.
unsafe impl Device for Fake {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        let mut state = self.state();
        state.streams += 1;
        Ok(StreamHandle::from_word(state.make()))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        let mut state = self.state();
        let history = state.histories.remove(&stream.word()).unwrap();
        state.streams -= 1;
        assert!(std::thread::panicking() || history.is_subset(&state.finished), "a busy stream");
        Ok(())
    }

    unsafe fn submit(&self, _: StreamHandle, _: &Command<'_>, _: Origin) -> Result<()> {
        Err(Error::unsupported("commands: use `run`"))
    }

    fn create_event(&self, _: EventWait) -> Result<EventHandle> {
        Ok(EventHandle::from_word(self.state().make()))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.state().histories.remove(&event.word());
        Ok(())
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let mut state = self.state();
        let history = state.histories[&stream.word()].clone();
        let earlier = state.histories.insert(event.word(), history).unwrap();
        assert!(earlier.is_subset(&state.finished), "an unfinished event was recorded again");
        state.records += 1;
        Ok(())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let mut state = self.state();
        let history = state.histories[&event.word()].clone();
        state.histories.get_mut(&stream.word()).unwrap().extend(history);
        state.waits += 1;
        Ok(())
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus> {
        let state = self.state();
        let is_complete = state.histories[&event.word()].is_subset(&state.finished);
        Ok(if is_complete { EventStatus::Complete } else { EventStatus::Pending })
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        let mut state = self.state();
        let history = state.histories[&event.word()].clone();
        state.finished.extend(history);
        Ok(())
    }
}

// SAFETY: no memory is ever touched.
unsafe impl Allocator for Fake {
    fn allocate(&self, request: &AllocationRequest) -> Result<MemoryHandle> {
        let mut state = self.state();
        let memory = MemoryHandle::from_word(state.make());
        state.allocated.insert(memory, request.size.get());
        Ok(memory)
    }

    unsafe fn free(&self, memory: MemoryHandle) -> Result<()> {
        let mut state = self.state();
        let len = state.allocated.remove(&memory).unwrap();
        if !std::thread::panicking() {
            state.check_idle(Region::new(memory, len), Access::Write);
        }
        Ok(())
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(MemoryInfo::new(self.0.total_memory, None))
    }

    unsafe fn reserve(&self, request: &AllocationRequest, _: ByteSize) -> Result<MemoryHandle> {
        let memory = self.allocate(request)?;
        self.state().committed.insert(memory, RangeSet::new());
        Ok(memory)
    }

    unsafe fn commit(&self, pages: Region, _: Origin) -> Result<()> {
        let (mut state, bytes) = (self.state(), pages.offset..pages.end());
        let left = state.commits_before_failure;
        state.commits_before_failure = left.and_then(|left| left.checked_sub(1));
        if left == Some(0) {
            return Err(Error::new(ErrorKind::Driver, "a commit failed"));
        }
        let committed = state.committed.get_mut(&pages.memory).unwrap();
        assert!(!committed.overlaps(&bytes), "a page was committed twice");
        committed.insert(bytes);
        Ok(())
    }

    unsafe fn decommit(&self, pages: Region) -> Result<()> {
        let mut state = self.state();
        state.check_committed(pages);
        state.check_idle(pages, Access::Write);
        state.committed.get_mut(&pages.memory).unwrap().remove(pages.offset..pages.end());
        Ok(())
    }

    unsafe fn unreserve(&self, memory: MemoryHandle) -> Result<()> {
        self.state().committed.remove(&memory).unwrap();
        // SAFETY: a reservation is an allocation here.
        unsafe { self.free(memory) }
    }
}

// SAFETY: it hands out no memory.
unsafe impl HostPinned for Fake {
    fn allocate_host(&self, _: &AllocationRequest, _: HostCaching) -> Result<HostAllocation> {
        Err(Error::unsupported("pinned memory"))
    }

    unsafe fn free_host(&self, _: MemoryHandle) -> Result<()> {
        Ok(())
    }
}
