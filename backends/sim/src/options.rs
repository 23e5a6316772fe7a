//! How a simulated device is set up.

use crate::{Profile, Seed};
use gangway_core::{ByteSize, DeviceClass, DeviceInfo, Ordinal};

/// How a [`Simulator`](crate::Simulator) is set up. Sizes that are not given are the profile's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub(crate) profile: Profile,
    pub(crate) seed: Option<Seed>,
    pub(crate) timeline: bool,
    ordinal: Ordinal,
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

    /// Chooses the ordinal that the device reports.
    #[must_use]
    pub fn ordinal(self, ordinal: Ordinal) -> Self {
        Self { ordinal, ..self }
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
        info.capabilities = self.profile.capabilities();
        info.limits.max_allocation = self.max_allocation.unwrap_or(self.profile.max_allocation());
        info.limits.max_dynamic_shared = ByteSize::kib(48);
        info
    }
}

impl From<Profile> for Options {
    fn from(profile: Profile) -> Self {
        Self::new().profile(profile)
    }
}
