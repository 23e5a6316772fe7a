//! Waits and copies between two GPUs of one vendor.

use crate::allocator::{Mappings, Memory};
use crate::calls::call;
use crate::device::Gpu;
use crate::reservation::Reservation;
use crate::shareable::SharedMapping;
use crate::{Direction, Driver, Transfer};
use gangway_core::{
    Command, Device, DeviceHandle, DriverError, Error, ErrorKind, EventHandle, Ordinal, Origin,
    Peer, PeerAccess, PeerFamily, Region, Result, StreamHandle,
};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) struct Peers {
    family: PeerFamily,
    /// What the driver said when access to each peer was turned on, which lasts as long as the process.
    access: Mutex<BTreeMap<Ordinal, PeerAccess>>,
}

impl Peers {
    pub(crate) fn new(family: PeerFamily) -> Self {
        Self { family, access: Mutex::default() }
    }

    fn access(&self) -> MutexGuard<'_, BTreeMap<Ordinal, PeerAccess>> {
        self.access.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A sticky status from a call that names two devices can be either's, so it does not show that this
/// one has stopped. If it has, its next call says so.
fn either_device(error: Error) -> Error {
    match error.detail::<DriverError>() {
        Some(failure) if error.kind() == ErrorKind::DeviceFault => {
            Error::with_detail(ErrorKind::Driver, failure.clone())
        }
        _ => error,
    }
}

impl<D: Driver> Gpu<D> {
    pub(crate) fn as_peer(&self) -> Peer {
        let device = DeviceHandle::from_ptr(std::ptr::from_ref(self).cast_mut());
        Peer::new(self.peers.family, device)
    }

    /// `None` if the handle is this device's own, as that of another context on the same GPU is.
    ///
    /// # Safety
    ///
    /// The handle is of this device's family.
    unsafe fn other(&self, peer: DeviceHandle) -> Option<&Self> {
        // SAFETY: a family has one vendor's devices, and those stay open.
        Some(unsafe { &*peer.as_ptr::<Self>() }).filter(|&peer| !std::ptr::eq(peer, self))
    }

    /// # Safety
    ///
    /// That of [`Device::enable_peer_access`].
    pub(crate) unsafe fn enable_access_to(&self, peer: DeviceHandle) -> Result<PeerAccess> {
        // SAFETY: the caller vouches for the peer.
        let Some(peer) = (unsafe { self.other(peer) }) else { return Ok(PeerAccess::Direct) };
        let access = self.enter()?.enable_peer_access(&peer.driver).map_err(either_device)?;
        self.peers.access().insert(peer.info().ordinal, access);
        Ok(access)
    }

    /// # Safety
    ///
    /// That of [`Device::wait_peer_event`].
    pub(crate) unsafe fn wait_for_peer(
        &self,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        let driver = self.enter()?;
        // SAFETY: the caller vouches for both handles, and the driver takes any device's event.
        unsafe { call!(driver, wait_event(stream.as_ptr(), event.as_ptr())) }.map_err(either_device)
    }

    /// # Safety
    ///
    /// That of [`Device::copy_from_peer`].
    pub(crate) unsafe fn copy_from(
        &self,
        stream: StreamHandle,
        to: Region,
        peer: DeviceHandle,
        from: Region,
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the peer, the stream and both regions. The mappings
        // tell which record is behind the handle.
        unsafe {
            let Some(peer) = self.other(peer) else {
                return self.submit(stream, &Command::Copy { to, from }, origin);
            };
            // A copy across mappings needs a current context, so this does not only enter to queue.
            let (driver, source) = (self.enter()?, Memory::at(from));
            // Peer access covers ordinary allocations. Mapped pages are opened to a device one by one.
            let is_direct =
                || self.peers.access().get(&peer.info().ordinal) == Some(&PeerAccess::Direct);
            let reader = self.info().ordinal;
            match source.mappings {
                Mappings::Every(_) if is_direct() => {
                    Reservation::of(from.memory).open_to(&driver, reader, from)
                }
                Mappings::Shared if is_direct() => {
                    SharedMapping::of(from.memory).open_to(&driver, reader)
                }
                _ => Ok(()),
            }
            .map_err(either_device)?;
            let transfer = Transfer {
                to: Memory::at(to).driver_address(),
                from: source.driver_address(),
                len: to.len,
                direction: Direction::OnDevice,
            };
            driver.copy_from_peer(stream.as_ptr(), &peer.driver, &transfer).map_err(either_device)
        }
    }
}
