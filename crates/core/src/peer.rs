//! How one open device is named to another.

use crate::DeviceHandle;

/// An open device, as other devices of its backend know it.
///
/// Two devices are peers if their families are equal. Each then takes the other's `device` in
/// [`Device::wait_peer_event`](crate::Device::wait_peer_event) and the methods beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Peer {
    /// The devices that understand `device`.
    pub family: PeerFamily,
    /// The device, for as long as it is open.
    pub device: DeviceHandle,
}

impl Peer {
    /// The device of `family` that has this handle.
    pub const fn new(family: PeerFamily, device: DeviceHandle) -> Self {
        Self { family, device }
    }
}

/// The devices that understand each other's handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PeerFamily(usize);

impl PeerFamily {
    /// The family that is named by the address of `marker`: a `static` of the backend's own, which
    /// has a size. No other backend in the process then has the same family.
    pub fn of<T>(marker: *const T) -> Self {
        Self(marker.addr())
    }
}

/// Which way a queued copy from a peer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PeerAccess {
    /// From one device's memory straight to the other's.
    Direct,
    /// Through host memory of the driver's own.
    Staged,
}
