//! How a simulated device is set up.

use crate::settings::Chosen;
use crate::{Bodies, InstructionBudget, Profile, Seed, Tolerance};
use gangway_core::{
    ByteSize, DeviceClass, DeviceInfo, DeviceUuid, Ordinal, PciAddress, PeerAccess,
};
use std::path::PathBuf;

/// How a [`Simulator`](crate::Simulator) is set up. Sizes that are not given are the profile's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub(crate) profile: Profile,
    pub(crate) seed: Option<Seed>,
    pub(crate) timeline: bool,
    pub(crate) kernels: Chosen,
    pub(crate) peer_access: Option<PeerAccess>,
    ordinal: Ordinal,
    pci_address: Option<PciAddress>,
    max_dynamic_shared: Option<ByteSize>,
    device_memory: Option<ByteSize>,
    pinned_quota: Option<ByteSize>,
    max_allocation: Option<ByteSize>,
}

impl Options {
    /// A [discrete GPU](Profile::Discrete) whose seed is `GANGWAY_SIM_SEED`, or else 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the sort of device.
    #[must_use]
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// Chooses the order of work, whatever `GANGWAY_SIM_SEED` says.
    #[must_use]
    pub fn seed(self, seed: Seed) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Chooses the ordinal that the device reports, and with it the UUID.
    #[must_use]
    pub fn ordinal(self, ordinal: Ordinal) -> Self {
        Self { ordinal, ..self }
    }

    /// Gives the device a PCI address to report. Otherwise it has none, since it is on no bus.
    #[must_use]
    pub fn pci_address(self, address: PciAddress) -> Self {
        Self { pci_address: Some(address), ..self }
    }

    /// Chooses which way the device says that its copies from peers go. The default is direct.
    #[must_use]
    pub fn peer_access(self, access: PeerAccess) -> Self {
        Self { peer_access: Some(access), ..self }
    }

    /// Sets the size of device memory. The host gives up only the pages that are written.
    #[must_use]
    pub fn device_memory(self, size: ByteSize) -> Self {
        Self { device_memory: Some(size), ..self }
    }

    /// Sets how much host memory can be pinned or registered at a time.
    #[must_use]
    pub fn pinned_quota(self, size: ByteSize) -> Self {
        Self { pinned_quota: Some(size), ..self }
    }

    /// Sets the largest single allocation.
    #[must_use]
    pub fn max_allocation(self, size: ByteSize) -> Self {
        Self { max_allocation: Some(size), ..self }
    }

    /// Sets how much dynamic shared memory a launch can ask for. The default is 48 KiB, which every
    /// NVIDIA GPU has. A real body can have 256 KiB at most, with its static shared memory.
    #[must_use]
    pub fn max_dynamic_shared(self, size: ByteSize) -> Self {
        Self { max_dynamic_shared: Some(size), ..self }
    }

    /// Chooses which of a kernel's bodies runs, whatever `GANGWAY_SIM_BODIES` says.
    #[must_use]
    pub fn bodies(mut self, bodies: Bodies) -> Self {
        self.kernels.bodies = Some(bodies);
        self
    }

    /// Sets how far apart [compared](Bodies::Compare) floats may be, whatever
    /// `GANGWAY_SIM_TOLERANCE` says.
    #[must_use]
    pub fn tolerance(mut self, tolerance: Tolerance) -> Self {
        self.kernels.tolerance = Some(tolerance);
        self
    }

    /// Sets how long a real body may run, whatever `GANGWAY_SIM_BUDGET` says.
    #[must_use]
    pub fn instruction_budget(mut self, budget: InstructionBudget) -> Self {
        self.kernels.budget = Some(budget);
        self
    }

    /// Compiles source without optimisation, as `GANGWAY_SIM_OPTIMIZE=0` does. Kernels run several
    /// times more slowly, and keep the bugs that an optimiser deletes.
    #[must_use]
    pub fn unoptimized(mut self) -> Self {
        self.kernels.is_unoptimized = true;
        self
    }

    /// Also reports the everyday idioms that work on GPUs and that PTX's memory model does not
    /// promise, as `GANGWAY_SIM_PEDANTIC=1` does: a lock with no fence after it is taken, say.
    #[must_use]
    pub fn pedantic(mut self) -> Self {
        self.kernels.is_pedantic = true;
        self
    }

    /// Compiles source with this NVRTC library and not with clang, as `GANGWAY_SIM_NVRTC` does.
    /// The library is run, and trusted as a driver is.
    #[must_use]
    pub fn nvrtc(mut self, library: impl Into<PathBuf>) -> Self {
        self.kernels.nvrtc = Some(library.into());
        self
    }

    /// Keeps the last 100,000 spans of work and waiting, for
    /// [`write_timeline`](crate::Simulator::write_timeline).
    #[must_use]
    pub fn with_timeline(self) -> Self {
        Self { timeline: true, ..self }
    }

    pub(crate) fn pinned_limit(&self) -> ByteSize {
        self.pinned_quota.unwrap_or(self.profile.pinned_quota())
    }

    pub(crate) fn device_info(&self) -> DeviceInfo {
        let name = format!("Gangway simulator ({})", self.profile);
        let memory = self.device_memory.unwrap_or(self.profile.device_memory());
        let mut info = DeviceInfo::new("sim", name, DeviceClass::Simulator, memory);
        info.ordinal = self.ordinal;
        let mut uuid = *b"Gangway sim \0\0\0\0";
        uuid[12..].copy_from_slice(&self.ordinal.0.to_be_bytes());
        (info.uuid, info.pci_address) = (DeviceUuid::new(uuid), self.pci_address);
        info.capabilities = self.profile.capabilities();
        info.limits.max_allocation = self.max_allocation.unwrap_or(self.profile.max_allocation());
        info.limits.max_dynamic_shared = self.max_dynamic_shared.unwrap_or(ByteSize::kib(48));
        info
    }
}

impl From<Profile> for Options {
    fn from(profile: Profile) -> Self {
        Self::new().profile(profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uuid_follows_the_ordinal_and_the_pci_address_is_chosen() {
        let address = PciAddress::new(0, 0x3b, 0, 0).unwrap();
        let second = Options::new().ordinal(Ordinal(1)).pci_address(address).device_info();
        assert_ne!(second.uuid, Options::new().device_info().uuid);
        assert_eq!(second.pci_address, Some(address));
    }
}
