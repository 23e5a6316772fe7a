//! Faults in reservations and their pages.

use crate::Broken;
use crate::bases::Base;
use crate::commands::VagueErrors;
use crate::graphs::{Patch, of};
use crate::scattered::EditCommands;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    AllocationRequest, Backend, ByteSize, Capability, Command, DeviceAddress, Error, ErrorKind,
    GraphHandle, MemoryHandle, Origin, Region, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::thread::{self, ThreadId};

const PAGE: usize = 2 << 20;

pub(crate) fn all() -> Vec<Broken> {
    let sim = Base::Discrete;
    let mut all = vec![
        Broken::new("copy_stops_at_a_page", "virtual_memory::work_spans_commits", sim, || {
            EditCommands(|command| {
                if let Command::Copy { to, from } = command {
                    to.len = to.len.min(PAGE - to.offset % PAGE);
                    from.len = to.len;
                }
            })
        }),
        Broken::new(
            "failed_commit_is_a_driver_error",
            "virtual_memory::out_of_memory_is_recoverable",
            sim,
            || VagueErrors,
        ),
        Broken::new("patch_skips_pages", "virtual_memory::patch_to_and_from_pages", sim, || {
            Patch(|node, _| (node.get() > 0).then_some(node))
        }),
    ];
    #[rustfmt::skip]
    let faults = [
        ("decommit_takes_the_whole_commit", "virtual_memory::any_page_is_decommitted", Fault::DecommitsWholeCommits),
        ("short_last_page_is_refused", "virtual_memory::last_page_can_be_short", Fault::RefusesShortPages),
        ("reservation_must_fit_the_device", "virtual_memory::reserving_takes_no_memory", Fault::RefusesLargeReservations),
        ("decommit_leaks", "virtual_memory::decommit_gives_memory_back", Fault::Skips(Call::Decommit)),
        ("unreserve_leaks", "virtual_memory::unreserve_gives_memory_back", Fault::Skips(Call::Unreserve)),
        ("commit_needs_the_reserving_thread", "virtual_memory::threads_commit_at_once", Fault::NeedsItsThread),
        ("commit_moves_the_reservation", "virtual_memory::address_stays", Fault::Moves),
        ("launch_needs_every_page", "virtual_memory::buffer_can_be_partly_committed", Fault::NeedsEveryPage),
        ("copy_needs_every_page", "virtual_memory::copies_skip_uncommitted_pages", Fault::NeedsEveryPage),
        ("graph_keeps_its_first_pages", "virtual_memory::graph_outlives_its_pages", Fault::GraphsKeepPages),
    ];
    all.extend(faults.map(|(name, case, fault)| {
        Broken::new(name, case, sim, move || Paging { fault, state: Mutex::default() })
    }));
    all
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    /// It frees all that one call committed, and puts fresh memory behind what was to stay.
    DecommitsWholeCommits,
    RefusesShortPages,
    RefusesLargeReservations,
    Skips(Call),
    /// It does not make the device current in `commit`.
    NeedsItsThread,
    Moves,
    /// It checks the whole extent of what a command names.
    NeedsEveryPage,
    /// After a decommit, a graph works on memory that nothing else can see.
    GraphsKeepPages,
}

struct Paging {
    fault: Fault,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    reserver: Option<ThreadId>,
    commits: Vec<Region>,
    has_decommitted: bool,
}

fn refuse_if(is_refused: bool) -> Result<()> {
    if is_refused { Err(Error::new(ErrorKind::Driver, "invalid value")) } else { Ok(()) }
}

unsafe impl Layer for Paging {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn reserve(
        &self,
        inner: &Backend,
        request: &AllocationRequest,
        page_size: ByteSize,
    ) -> Result<MemoryHandle> {
        refuse_if(match self.fault {
            Fault::RefusesShortPages => !request.size.get().is_multiple_of(page_size.get()),
            Fault::RefusesLargeReservations => request.size > inner.info().total_memory,
            _ => false,
        })?;
        self.state.lock().reserver = Some(thread::current().id());
        inner.allocator().reserve(request, page_size)
    }

    unsafe fn commit(&self, inner: &Backend, pages: Region, origin: Origin) -> Result<()> {
        let mut state = self.state.lock();
        let is_stranger = state.reserver != Some(thread::current().id());
        refuse_if(self.fault == Fault::NeedsItsThread && is_stranger)?;
        state.commits.push(pages);
        inner.allocator().commit(pages, origin)
    }

    unsafe fn decommit(&self, inner: &Backend, pages: Region) -> Result<()> {
        let (mut state, allocator) = (self.state.lock(), inner.allocator());
        let is_first = !std::mem::replace(&mut state.has_decommitted, true);
        if self.fault == Fault::DecommitsWholeCommits && is_first {
            allocator.decommit(state.commits[0])?;
            allocator.commit(state.commits[0], Origin::caller())?;
        }
        if self.fault == Fault::Skips(Call::Decommit) { Ok(()) } else { allocator.decommit(pages) }
    }

    unsafe fn unreserve(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        let leaks = self.fault == Fault::Skips(Call::Unreserve);
        if leaks { Ok(()) } else { inner.allocator().unreserve(memory) }
    }

    unsafe fn device_address(
        &self,
        inner: &Backend,
        memory: MemoryHandle,
    ) -> Result<DeviceAddress> {
        let moves = if self.fault == Fault::Moves { self.state.lock().commits.len() } else { 0 };
        Ok(inner.allocator().device_address(memory)?.offset(moves * PAGE))
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut extents = Vec::new();
        match command {
            Command::CopyBlocks(copy) => extents.extend([copy.to, copy.from]),
            _ => command.for_each_region(|region, _| extents.push(region)),
        }
        let has_gap = |extent: &Region| {
            let state = self.state.lock();
            let commits = state.commits.iter().filter(|it| it.memory == extent.memory);
            (1..extent.len).contains(&commits.map(|it| it.len).sum())
        };
        refuse_if(self.fault == Fault::NeedsEveryPage && extents.iter().any(has_gap))?;
        inner.device().submit(stream, command, origin)
    }

    unsafe fn launch_graph(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        let is_lost = self.fault == Fault::GraphsKeepPages && self.state.lock().has_decommitted;
        if is_lost { Ok(()) } else { of(inner).launch_graph(graph, stream, origin) }
    }
}
