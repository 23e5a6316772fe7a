//! Why a library is refused, and how a call's status and text become an [`Error`].

use crate::abi::*;
use gangway_core::{Capability, DriverError, Error, ErrorKind, Result};
use std::ffi::{CStr, c_char};

/// Why a library cannot serve as a plugin.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the file cannot be opened: {0}")]
    NoFile(#[source] std::io::Error),
    #[error("the file does not load as a shared library: {0}")]
    NoLibrary(String),
    #[error("the library is not a Gangway plugin: it exports no `gangway_plugin`")]
    NoEntryPoint,
    #[error("`gangway_plugin` returned null for ABI version {GW_ABI_VERSION}")]
    NoTable,
    #[error("it was built for ABI version {0}, and this Gangway has version {GW_ABI_VERSION}")]
    WrongVersion(u32),
    #[error("`{table}` is too short: its struct_size is {size}, and it needs at least {needed}")]
    ShortTable { table: &'static str, size: usize, needed: usize },
    #[error("`{table}` ends inside an entry: its struct_size is {size}")]
    RaggedTable { table: &'static str, size: usize },
    #[error("the required entry `{0}` is null")]
    NullEntry(&'static str),
    #[error("it has only one of `begin_host_access` and `end_host_access`")]
    UnpairedHostAccess,
    #[error("it claims the capability `{0}`, but `{1}` is null")]
    ClaimWithoutEntry(Capability, &'static str),
    #[error("it claims the capability `{0}` without `{1}`, which that needs")]
    ClaimWithoutCapability(Capability, Capability),
    #[error("its alignment is {0}, which is not a power of two of 8 or more")]
    BadAlignment(u64),
    #[error("its page size is {0}, which is not a power of two of its alignment or more")]
    BadPageSize(usize),
    #[error("its `pci_address` is {0:?}, which is not of the form \"0000:3b:00.0\"")]
    BadPciAddress(String),
    #[error("it states no `total_memory`")]
    NoMemory,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        // The suite skips an unavailable backend, so a faulty plugin gets another kind, which fails
        // the suite.
        let kind = match refusal {
            NoFile(_) | NoLibrary(_) | NoTable | WrongVersion(_) => ErrorKind::DriverUnavailable,
            _ => ErrorKind::InvalidArgument,
        };
        Self::with_detail(kind, refusal)
    }
}

/// Calls a table's entry with a fresh `gw_error` as its last argument. A null entry is unsupported.
macro_rules! call {
    ($table:expr, $entry:ident($($arg:expr),*)) => {
        match $table.$entry {
            Some(entry) => $crate::error::check(stringify!($entry), |error| entry($($arg,)* error)),
            None => Err(gangway_core::Error::unsupported(concat!("`", stringify!($entry), "`"))),
        }
    };
}

/// A `gw_error`, with room behind it for what the plugin reports.
#[repr(C)]
struct Report {
    error: gw_error,
    account: Option<(i64, String)>,
}

/// # Safety
///
/// `error` came from [`check`], whose call is still running, and `text` is a C string or null.
unsafe extern "C" fn report(error: *mut gw_error, code: i64, text: *const c_char) {
    // SAFETY: `error` is the first field of a `Report`, and was made from a pointer to all of it.
    unsafe {
        let text = if text.is_null() { c"" } else { CStr::from_ptr(text) };
        (*error.cast::<Report>()).account = Some((code, text.to_string_lossy().into_owned()));
    }
}

/// Runs one call into the plugin, and turns its status into a result.
pub(crate) fn check(entry: &str, call: impl FnOnce(*mut gw_error) -> i32) -> Result<()> {
    let error = gw_error { struct_size: size_of::<gw_error>(), report: Some(report) };
    let mut report = Report { error, account: None };
    match call((&raw mut report).cast()) {
        GW_OK => Ok(()),
        status => Err(failure(entry, status, report.account)),
    }
}

#[cold]
fn failure(entry: &str, status: i32, account: Option<(i64, String)>) -> Error {
    // A released plugin may return any number from an older entry, and mean a driver error.
    let is_newer = matches!(entry, "check_config" | "import_memory") || entry.contains("module");
    let (kind, stock_text) = match status {
        GW_ERROR_DRIVER => (ErrorKind::Driver, "a driver error"),
        GW_ERROR_UNAVAILABLE => (ErrorKind::DriverUnavailable, "the driver is unavailable"),
        GW_ERROR_UNSUPPORTED => (ErrorKind::Unsupported, "not supported"),
        GW_ERROR_OUT_OF_MEMORY => (ErrorKind::OutOfMemory, "out of memory"),
        GW_ERROR_KERNEL_BUILD => (ErrorKind::KernelBuild, "the kernel did not build"),
        GW_ERROR_DEVICE_FAULT => (ErrorKind::DeviceFault, "the device faulted"),
        GW_ERROR_NOT_FOUND if is_newer => (ErrorKind::NotFound, "not found"),
        GW_ERROR_LIMIT_EXCEEDED if is_newer => (ErrorKind::LimitExceeded, "over a limit"),
        GW_ERROR_INVALID_ARGUMENT if is_newer => (ErrorKind::InvalidArgument, "it does not suit"),
        _ => (ErrorKind::Driver, "an unknown status"),
    };
    let (code, text) = account.unwrap_or((status.into(), String::new()));
    let text = if text.is_empty() { stock_text.into() } else { text };
    Error::with_detail(kind, DriverError::new(entry, code, text))
}
