//! Custom devices: a backend that is loaded from a shared library with a C interface.
//!
//! A vendor implements `include/gangway_plugin.h`, whose text is [`HEADER`], and writes no Rust.
//! Memory, copies and events are enough to start with. The folder `example/` is a whole plugin.
//!
//! ```no_run
//! use gangway_core::Ordinal;
//!
//! // SAFETY: this library is trusted to keep the header's promises.
//! let backend = unsafe { gangway_plugin::open("./libacme.so", Ordinal(0)) }?;
//! println!("{}", backend.info().name);
//! # Ok::<(), gangway_core::Error>(())
//! ```
//!
//! # Design choices
//!
//! - **The tables mirror the four traits**, so one conformance suite serves both languages.
//! - **Mistakes that can be seen at load are refused at load**, by name: a wrong version, a short
//!   table, a null required entry, or a capability without the entries that it needs.
//! - **A library is never unloaded.** Its threads and thread-local destructors can outlive any
//!   device. Its optional `shutdown` entry is called when its last device closes, and not at exit,
//!   when the driver's own destructors may have run already.

#[macro_use]
mod error;

mod abi;
mod allocator;
mod command;
mod device;
mod driver;
mod graph_capture;
mod host_pinned;
mod imported;
mod info;
mod kernel;
mod library;
mod module;
mod param;

use device::PluginDevice;
use driver::DriverUse;
use gangway_core::{Backend, DeviceInfo, Error, ErrorKind, Ordinal, Result};
use library::Plugin;
use std::path::Path;
use std::sync::Arc;

/// The text of `gangway_plugin.h`, for a build script that compiles a plugin.
pub const HEADER: &str = include_str!("../include/gangway_plugin.h");

/// Lists the devices of the plugin at `path`, without opening them.
///
/// # Errors
///
/// Those of [`open`].
///
/// # Safety
///
/// As for [`open`].
pub unsafe fn devices(path: impl AsRef<Path>) -> Result<Vec<DeviceInfo>> {
    let list = |plugin: Plugin| {
        let (_driver, count) = DriverUse::start(&plugin)?;
        (0..count).map(|n| Ok(plugin.describe(Ordinal(n))?.info)).collect()
    };
    // SAFETY: the caller vouches for the library.
    unsafe { with_plugin(path.as_ref(), list) }
}

/// Opens one device of the plugin at `path`. A relative path starts at the working directory: the
/// system's library folders are not searched.
///
/// # Errors
///
/// | Kind | Cause |
/// |---|---|
/// | [`DriverUnavailable`](ErrorKind::DriverUnavailable) | the file is missing, does not load or has another ABI version, or the plugin finds no driver |
/// | [`InvalidArgument`](ErrorKind::InvalidArgument) | the library is no plugin, or its tables or its description of the device are faulty |
/// | [`NoSuchDevice`](ErrorKind::NoSuchDevice) | it has no device at `ordinal` |
///
/// # Safety
///
/// This runs the library's code, starting with its initialisers. They must be sound to run in this
/// process, and a function that it exports as `gangway_plugin` must keep the header's promises.
pub unsafe fn open(path: impl AsRef<Path>, ordinal: Ordinal) -> Result<Backend> {
    let open = |plugin: Plugin| {
        let (driver, count) = DriverUse::start(&plugin)?;
        if ordinal.0 >= count {
            let message = format!("it has no device {ordinal}: its device count is {count}");
            return Err(Error::new(ErrorKind::NoSuchDevice, message));
        }
        let device = PluginDevice::open(ordinal, plugin.describe(ordinal)?, driver)?;
        let claimed = device.info.capabilities;
        // SAFETY: `describe` has dropped each claim that the plugin's own tables do not confirm.
        Ok(unsafe { Backend::with_graphs(Arc::new(device)).confirm(claimed) })
    };
    // SAFETY: the caller vouches for the library.
    unsafe { with_plugin(path.as_ref(), open) }
}

/// Loads a plugin for `work`, and names it in any error.
///
/// # Safety
///
/// As for [`open`].
unsafe fn with_plugin<T>(path: &Path, work: impl FnOnce(Plugin) -> Result<T>) -> Result<T> {
    // SAFETY: the caller vouches for the library.
    let plugin = unsafe { Plugin::load(path) };
    plugin.and_then(work).map_err(|error| error.context(format_args!("plugin {}", path.display())))
}
