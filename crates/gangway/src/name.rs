//! Devices by name.

use crate::backends::{BackendKind, open_plugin, open_profile};
use gangway_core::{Backend, DeviceClass, Error, ErrorKind, Ordinal, Result};
use gangway_runtime::{Context, ContextOptions};
use std::fmt;
use std::path::PathBuf;

/// Names a device.
///
/// | Name | Device |
/// |---|---|
/// | `cuda`, `hip`, `opencl`, `sim` | that backend's first |
/// | `cuda:1` | its second |
/// | `sim:no-graphs` | the simulator with a profile |
/// | `plugin:PATH`, `plugin@1:PATH` | the first, or the second, of a plugin's |
/// | `auto` | the best real one, else the simulator |
///
/// Opening a plugin runs its native code, so its path must be as trusted as a driver's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceName(Name);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum Name {
    #[default]
    Auto,
    Numbered(BackendKind, Ordinal),
    Profile(String),
    Plugin(PathBuf, Ordinal),
}

impl DeviceName {
    /// Opens a context on the device.
    pub fn open(&self) -> Result<Context> {
        self.open_with(&ContextOptions::new())
    }

    /// Like [`open`](Self::open), with settings.
    pub fn open_with(&self, options: &ContextOptions) -> Result<Context> {
        Context::with_options(self.open_backend()?, options)
    }

    /// Opens the bare backend, to be wrapped in a layer or given to the conformance suite.
    pub fn open_backend(&self) -> Result<Backend> {
        let opened = match &self.0 {
            Name::Auto => return self.resolve().open_backend(),
            Name::Numbered(kind, ordinal) => kind.open(*ordinal),
            Name::Profile(profile) => open_profile(profile),
            // A plugin's errors name its file already.
            Name::Plugin(path, ordinal) => return open_plugin(path, *ordinal),
        };
        opened.map_err(|error| error.context(format_args!("cannot open {self}")))
    }

    /// The device that `auto` takes on this machine. Any other name is returned as it is.
    #[must_use]
    pub fn resolve(&self) -> Self {
        if self.0 != Name::Auto {
            return self.clone();
        }
        let simulator = Name::Numbered(BackendKind::Sim, Ordinal(0));
        let mut best = (DeviceClass::Simulator, simulator.clone());
        for &kind in BackendKind::ALL {
            for device in kind.devices().unwrap_or_default() {
                // A mock driver is there only because the user asked for it.
                let is_mock = device.class == DeviceClass::Simulator && kind != BackendKind::Sim;
                if device.class < best.0 || is_mock && best.1 == simulator {
                    best = (device.class, Name::Numbered(kind, device.ordinal));
                }
            }
            // No later device can rank higher, so the remaining drivers need not be loaded.
            if best.0 == DeviceClass::Gpu {
                break;
            }
        }
        let chosen = Self(best.1);
        tracing::info!("`auto` is {chosen}");
        chosen
    }
}

impl std::str::FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).map(Self).ok_or_else(|| {
            let forms = "auto, sim, cuda, hip or opencl, the last four with `:N`, or plugin:PATH";
            Error::new(ErrorKind::NoSuchDevice, format!("{text:?} names no device: use {forms}"))
        })
    }
}

fn parse(text: &str) -> Option<Name> {
    let ordinal = |digits: &str| {
        digits
            .bytes()
            .all(|byte| byte.is_ascii_digit())
            .then(|| digits.parse().ok().map(Ordinal))?
    };
    let (head, rest) = text.split_once(':').map_or((text, None), |(head, rest)| (head, Some(rest)));
    if let Some(suffix) = head.strip_prefix("plugin") {
        let index =
            if suffix.is_empty() { Ordinal(0) } else { ordinal(suffix.strip_prefix('@')?)? };
        return Some(Name::Plugin(rest.filter(|path| !path.is_empty())?.into(), index));
    }
    let kind = BackendKind::ALL.iter().copied().find(|kind| kind.name() == head);
    match (kind, rest) {
        (None, _) => (text == "auto").then_some(Name::Auto),
        (Some(kind), None) => Some(Name::Numbered(kind, Ordinal(0))),
        (Some(BackendKind::Sim), Some(profile)) if profile.starts_with(char::is_alphabetic) => {
            Some(Name::Profile(profile.into()))
        }
        (Some(kind), Some(digits)) => Some(Name::Numbered(kind, ordinal(digits)?)),
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Name::Auto => f.write_str("auto"),
            Name::Numbered(kind, ordinal) => write!(f, "{kind}:{ordinal}"),
            Name::Profile(profile) => write!(f, "sim:{profile}"),
            Name::Plugin(path, Ordinal(0)) => write!(f, "plugin:{}", path.display()),
            Name::Plugin(path, ordinal) => write!(f, "plugin@{ordinal}:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("auto", "auto")]
    #[case("sim", "sim:0")]
    #[case("cuda:1", "cuda:1")]
    #[case("sim:no-graphs", "sim:no-graphs")]
    #[case("plugin:C:\\a:b.dll", "plugin:C:\\a:b.dll")]
    #[case("plugin@2:./x.so", "plugin@2:./x.so")]
    fn a_name_is_written_in_a_form_that_parses_to_it(#[case] text: &str, #[case] written: &str) {
        let name: DeviceName = text.parse().unwrap();
        assert_eq!(name.to_string(), written);
        assert_eq!(written.parse::<DeviceName>().unwrap(), name);
    }

    #[rstest]
    fn a_malformed_name_is_quoted_in_its_error(
        #[values("", "tpu", "cuda:", "cuda:x", "cuda:-1", "cuda:+1", "cuda:4294967296", "auto:0")]
        text: &str,
    ) {
        let error = text.parse::<DeviceName>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoSuchDevice);
        assert!(error.to_string().contains(&format!("{text:?}")), "{error}");
    }

    #[test]
    fn a_named_device_never_falls_back() {
        let error = crate::open("cuda:4000").unwrap_err();
        assert!(error.to_string().starts_with("cannot open cuda:4000: "), "{error}");
    }
}
