//! Finds the OpenCL library.

use gangway_core::{Error, ErrorKind, Result};
use libloading::Library;
use std::error::Error as _;
use std::ffi::{OsStr, c_void};
use std::sync::LazyLock;

const OVERRIDE: &str = "GANGWAY_OPENCL_LIBRARY";
const FIRST_CALL: &str = "clGetPlatformIDs";

const SYSTEM_NAME: &str = if cfg!(windows) {
    "OpenCL.dll"
} else if cfg!(target_vendor = "apple") {
    "/System/Library/Frameworks/OpenCL.framework/OpenCL"
} else if cfg!(target_os = "android") {
    "libOpenCL.so"
} else {
    "libOpenCL.so.1"
};

/// It is never unloaded: drivers leave threads and exit handlers behind.
static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| match std::env::var_os(OVERRIDE) {
    Some(path) if !path.is_empty() => open(&path).map_err(|error| error.context(OVERRIDE)),
    _ => already_in_process().map_or_else(|| open(SYSTEM_NAME.as_ref()), Ok),
});

/// Loads the library, or says why there is none.
pub(crate) fn load() -> Result<()> {
    LIBRARY.as_ref().map(drop).map_err(Error::clone)
}

/// The address of the library's function `name`.
pub(super) fn function(name: &str) -> Option<*mut c_void> {
    find(LIBRARY.as_ref().ok()?, name)
}

fn find(library: &Library, name: &str) -> Option<*mut c_void> {
    // SAFETY: The symbol is taken as a bare address, which any symbol is.
    let symbol = unsafe { library.get::<*mut c_void>(name) }.ok()?;
    Some(*symbol).filter(|address| !address.is_null())
}

fn open(name: &OsStr) -> Result<Library> {
    let unavailable = |reason: String| {
        let message = format!("cannot load the OpenCL library {}: {reason}", name.display());
        Error::new(ErrorKind::DriverUnavailable, message)
    };
    // SAFETY: This is the system's OpenCL library or the one that the user chose, whose
    // initialisers would run just so if the program were linked to it.
    let library = unsafe { Library::new(name) }.map_err(|error| {
        unavailable(error.source().map_or_else(|| error.to_string(), ToString::to_string))
    })?;
    match find(&library, FIRST_CALL) {
        Some(_) => Ok(library),
        None => Err(unavailable(format!("it has no {FIRST_CALL}"))),
    }
}

/// What the program would call if the forwarders did not hide it: a library that it links, or one
/// that a tool such as `oclgrind` preloads. Objects of two implementations must not be mixed.
#[cfg(target_os = "linux")]
fn already_in_process() -> Option<Library> {
    // SAFETY: `dlsym` takes this pseudo-handle. `dlclose` does not, so it is never dropped.
    let later_objects = unsafe { libloading::os::unix::Library::from_raw(libc::RTLD_NEXT) };
    let later_objects = std::mem::ManuallyDrop::new(Library::from(later_objects));
    find(&later_objects, FIRST_CALL).map(|_| std::mem::ManuallyDrop::into_inner(later_objects))
}

#[cfg(not(target_os = "linux"))]
fn already_in_process() -> Option<Library> {
    None
}
