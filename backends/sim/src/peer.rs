//! Waits and copies between two simulated devices.
//!
//! A clock holds the work of any device, so one happens-before check covers both ends of a copy.
//! No thread has two devices locked at once.

use crate::admission::race;
use crate::clock::{Owner, VectorClock};
use crate::command::{Action, OwnedCommand, Site};
use crate::device::stream_key;
use crate::error::{Checked, require};
use crate::history::Use;
use crate::machine::{Locked, Machine, State};
use crate::schedule::Work;
use crate::task::Buffer;
use crate::{Finding, FindingKind};
use gangway_core::{
    Access, DeviceHandle, Error, ErrorKind, EventHandle, Origin, Peer, PeerAccess, PeerFamily,
    Region, Result, StreamHandle,
};
use parking_lot::MutexGuard;
use smallvec::smallvec;
use std::sync::{Arc, Weak};

static FAMILY: u8 = 0;

fn add_once(machines: &mut Vec<Weak<Machine>>, machine: &Machine) {
    machines.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&machine.this));
    machines.push(machine.this.clone());
}

impl Machine {
    pub(crate) fn as_peer(&self) -> Peer {
        let device = DeviceHandle::from_ptr(self.this.as_ptr().cast_mut());
        Peer::new(PeerFamily::of(&raw const FAMILY), device)
    }

    /// # Safety
    ///
    /// The handle came from [`as_peer`](Self::as_peer), and its device is open during `'a`.
    pub(crate) unsafe fn of<'a>(handle: DeviceHandle) -> &'a Self {
        // SAFETY: such a handle points at a live machine.
        unsafe { &*handle.as_ptr() }
    }

    pub(crate) fn enable_access_to(&self, peer: &Self) -> Result<PeerAccess> {
        self.call(|state| {
            add_once(&mut state.sources, peer);
            Ok(self.peer_access)
        })
    }

    pub(crate) fn wait_for_peer(
        &self,
        stream: StreamHandle,
        peer: &Self,
        event: EventHandle,
    ) -> Result<()> {
        self.call_on(&[stream_key(stream)], |state| {
            let recorded = self.ask(state, peer, |theirs| theirs.recorded_event(event))?;
            state.uncaptured(stream, "waiting for a peer's event")?.clock.join(&recorded.clock);
            Ok(())
        })
    }

    pub(crate) fn copy_from(
        &self,
        stream: StreamHandle,
        to: Region,
        peer: &Self,
        from: Region,
        origin: Origin,
    ) -> Result<()> {
        self.call_on(&[stream_key(stream)], |state| {
            self.make_room(state)?;
            let is_enabled = state.sources.iter().any(|source| source.ptr_eq(&peer.this));
            require!(
                is_enabled,
                "the copy at {origin} is from a peer whose access was never enabled"
            );
            require!(to.len == from.len, "a copy of {} bytes into {}", from.len, to.len);
            let apart =
                to.memory != from.memory || to.end() <= from.offset || from.end() <= to.offset;
            require!(self.owner != peer.owner || apart, "the two sides of a copy overlap");
            state.check_peer_end(to, Access::Write)?;

            let mut before = state.uncaptured(stream, "copying from a peer")?.clock.clone();
            before.join(&state.schedule.host);
            let point = state.schedule.next_point(stream)?;
            let regions = smallvec![(to, Access::Write)];
            let command = OwnedCommand { action: Action::Copy, regions, origin };
            let operation = command.operation(Site::Peer(self.info.ordinal, stream.word()));
            let read = Use { point, access: Access::Read, operation };
            let source =
                self.ask(state, peer, |theirs| theirs.admit_peer_read(from, read, &before))?;

            let mut task =
                state.admit(&command, (stream, point), Site::Stream(stream.word()), None)?;
            task.buffers.push(source);
            let state = &mut **state;
            let time = &mut state.schedule.streams.get_mut(stream.word())?.time;
            let start = state.timeline.submit().max(*time);
            *time = state.timeline.work(stream, 0, start, &task);
            Ok(state.schedule.push(stream, Work::Tasks(vec![task]))?)
        })
    }

    /// Links the two devices, and runs `body` on `peer`'s state with this device unlocked.
    fn ask<T>(
        &self,
        state: &mut Locked<'_>,
        peer: &Self,
        body: impl FnOnce(&mut State) -> Checked<T>,
    ) -> Result<T> {
        add_once(&mut state.peers, peer);
        let (answer, over) = MutexGuard::unlocked(state, || -> Result<_> {
            let mut theirs = peer.state.lock();
            if let Some(fault) = &theirs.fault {
                let message = format!("its peer {} has faulted: {fault}", peer.info);
                return Err(Error::new(ErrorKind::Driver, message));
            }
            add_once(&mut theirs.peers, self);
            Ok((body(&mut theirs)?, theirs.schedule.host.clone()))
        })?;
        // The host may have learnt this before the two were linked.
        state.note_over(&over);
        state.check_sound()?;
        Ok(answer)
    }

    /// Every other open device that is linked with this one, through any others. The caller has no
    /// device locked.
    fn linked(&self) -> Vec<Arc<Self>> {
        let (mut found, mut next) = (Vec::<Arc<Self>>::new(), self.state.lock().peers.clone());
        while let Some(peer) = next.pop() {
            let is_new = |it: &Arc<Self>| {
                it.owner != self.owner && found.iter().all(|known| known.owner != it.owner)
            };
            if let Some(peer) = peer.upgrade().filter(is_new) {
                next.extend_from_slice(&peer.state.lock().peers);
                found.push(peer);
            }
        }
        found
    }

    /// There is one host, so what it learns from this device holds on every device.
    pub(crate) fn tell_peers(&self, state: &mut Locked<'_>, over: &VectorClock) {
        if !state.peers.is_empty() {
            MutexGuard::unlocked(state, || {
                self.linked().iter().for_each(|peer| peer.state.lock().note_over(over));
            });
        }
    }

    /// Runs a piece of each linked device's work, if `work` waits for any. Returns whether anything
    /// has changed. Waiting for work that will never run is a fault, so that no result is wrong
    /// with no error.
    pub(crate) fn step_peers(&self, state: &mut Locked<'_>, work: &VectorClock) -> Checked<bool> {
        let awaited = |state: &State| {
            let unfinished = work.ends().iter().filter(|&&it| !state.schedule.done.contains(it));
            let owners = unfinished.map(|point| Owner::of(point.slot));
            Vec::from_iter(owners.filter(|&owner| owner != self.owner))
        };
        if awaited(state).is_empty() {
            return Ok(false);
        }
        let (before, mut done) = (state.schedule.done.clone(), state.schedule.done.clone());
        let (mut has_run, mut faults) = (false, Vec::new());
        MutexGuard::unlocked(state, || {
            for peer in self.linked() {
                let stepped = peer.call(|theirs| {
                    theirs.schedule.done.join(&done);
                    Ok(peer.step(theirs)?)
                });
                has_run |= stepped.unwrap_or(false);
                let theirs = peer.state.lock();
                done.join(&theirs.schedule.done);
                faults.push((peer.owner, theirs.fault.clone()));
            }
        });
        state.schedule.done.join(&done);
        state.check_sound()?;
        for owner in awaited(state) {
            match faults.iter().find(|(peer, _)| *peer == owner) {
                Some((_, None)) => {}
                Some((_, Some(fault))) => {
                    return Err(fault.clone().line("another device's work waits for that device"));
                }
                None => {
                    let text =
                        "work waits for a peer that faulted, or was closed before it had finished";
                    return Err(Finding::new(FindingKind::Contract, text));
                }
            }
        }
        Ok(has_run || !before.covers(&state.schedule.done))
    }
}

impl State {
    /// Notes that the host knows `work` to have finished.
    fn note_over(&mut self, work: &VectorClock) {
        self.schedule.host.join(work);
        self.schedule.done.join(work);
    }

    fn check_peer_end(&self, region: Region, access: Access) -> Checked {
        self.check_region(region, access)?;
        let allocation = self.allocations.get(region.memory.word())?;
        require!(!allocation.memory.is_host(), "an end of a copy between peers is host memory");
        allocation.check_committed(&(region.offset..region.end()))
    }

    /// Checks and records a peer's `read` of this device's memory, which follows the work `before`.
    fn admit_peer_read(
        &mut self,
        from: Region,
        read: Use,
        before: &VectorClock,
    ) -> Checked<Buffer> {
        self.check_peer_end(from, Access::Read).map_err(|finding| finding.line(&read))?;
        let (allocation, host) =
            (self.allocations.get_mut(from.memory.word())?, &self.schedule.host);
        let bytes = from.offset..from.end();
        let block = allocation.block(&bytes).map_err(|finding| finding.line(&read))?.clone();
        let is_before = |point| before.contains(point) || host.contains(point);
        if let Some((shared, earlier)) =
            allocation.history.conflict(&bytes, Access::Read, is_before)
        {
            return Err(race(allocation.name_bytes(&shared), earlier, &read));
        }
        allocation.history.sweep(host);
        allocation.history.record(bytes.clone(), read);
        Ok(Buffer { memory: allocation.memory.clone(), bytes, block, base: allocation.address })
    }
}
