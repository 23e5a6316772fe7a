//! The settings that a context is opened with.

use crate::pool::{DevicePool, MemoryKind};
use crate::refuse;
use gangway_core::{ByteSize, Capability, DeviceInfo, Error, Result};
use std::ffi::OsStr;

const VARIABLE: &str = "GANGWAY_EXPANDABLE";

/// Settings for a [`Context`](super::Context).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContextOptions {
    pub(super) device_cap: Option<ByteSize>,
    pub(super) pinned_cap: Option<ByteSize>,
    device_pool: Option<DevicePool>,
}

impl ContextOptions {
    /// No caps, and the device pool that `GANGWAY_EXPANDABLE` chooses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits how much memory of `kind` the context holds, cached memory included.
    #[must_use]
    pub fn cap(self, kind: MemoryKind, cap: ByteSize) -> Self {
        match kind {
            MemoryKind::Device => Self { device_cap: Some(cap), ..self },
            MemoryKind::Pinned => Self { pinned_cap: Some(cap), ..self },
        }
    }

    /// Chooses the device pool, whatever `GANGWAY_EXPANDABLE` says. Opening a device that cannot
    /// have it fails with [`Unsupported`](gangway_core::ErrorKind::Unsupported).
    ///
    /// With no choice here, `GANGWAY_EXPANDABLE=1` gives the expandable pool to each device that
    /// has virtual memory, and the others keep the fixed one.
    #[must_use]
    pub fn device_pool(self, pool: DevicePool) -> Self {
        Self { device_pool: Some(pool), ..self }
    }

    pub(super) fn pool_for(&self, info: &DeviceInfo) -> Result<DevicePool> {
        let can_expand = info.supports(Capability::VirtualMemory);
        choose(self.device_pool, std::env::var_os(VARIABLE).as_deref(), can_expand)
    }
}

fn choose(
    chosen: Option<DevicePool>,
    variable: Option<&OsStr>,
    can_expand: bool,
) -> Result<DevicePool> {
    let variable = variable.unwrap_or_default();
    match (chosen, variable.to_str()) {
        (Some(DevicePool::Expandable), _) if !can_expand => {
            Err(Error::unsupported("`virtual_memory`, which the expandable pool needs"))
        }
        (Some(pool), _) => Ok(pool),
        (None, Some("1")) if can_expand => Ok(DevicePool::Expandable),
        (None, Some("" | "0" | "1")) => Ok(DevicePool::Fixed),
        (None, _) => refuse!(InvalidArgument, "{VARIABLE} is {variable:?}, and must be 0 or 1"),
    }
}

#[cfg(test)]
mod tests {
    use super::DevicePool::{Expandable, Fixed};
    use super::*;
    use gangway_core::ErrorKind;
    use rstest::rstest;

    #[rstest]
    #[case(None, None, true, Ok(Fixed))]
    #[case(None, Some(""), true, Ok(Fixed))]
    #[case(None, Some("0"), true, Ok(Fixed))]
    #[case(None, Some("1"), true, Ok(Expandable))]
    #[case(None, Some("1"), false, Ok(Fixed))]
    #[case(None, Some("yes"), false, Err(ErrorKind::InvalidArgument))]
    #[case(Some(Fixed), Some("1"), true, Ok(Fixed))]
    #[case(Some(Expandable), Some("0"), true, Ok(Expandable))]
    #[case(Some(Expandable), None, false, Err(ErrorKind::Unsupported))]
    fn code_overrides_the_variable(
        #[case] chosen: Option<DevicePool>,
        #[case] variable: Option<&str>,
        #[case] can_expand: bool,
        #[case] expected: Result<DevicePool, ErrorKind>,
    ) {
        let pool = choose(chosen, variable.map(OsStr::new), can_expand);
        assert_eq!(pool.map_err(|error| error.kind()), expected);
    }
}
