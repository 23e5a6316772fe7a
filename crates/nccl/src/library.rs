//! Loading NCCL, and its statuses as errors.
//!
//! The declarations are our own because cudarc's follow one version, which a cargo feature picks,
//! and panic when the library is missing.

use gangway::{DriverError, Error, ErrorKind, Result};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::sync::LazyLock;

/// The loader matches this against the libraries that the process has, wherever they came from.
const SONAME: &str = "libnccl.so.2";
const VARIABLE: &str = "GANGWAY_NCCL";
/// Earlier ones cannot reliably abort a call that waits for another rank.
const OLDEST: Version = Version { major: 2, minor: 18, patch: 0 };

/// A release of NCCL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The 2 of 2.28.9.
    pub major: u32,
    /// The 28.
    pub minor: u32,
    /// The 9.
    pub patch: u32,
}

impl Version {
    /// Up to 2.8, the code has one digit for the minor version.
    fn from_code(code: u32) -> Self {
        let unit = if code < 10_000 { 1_000 } else { 10_000 };
        Self { major: code / unit, minor: code % unit / 100, patch: code % 100 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// Loads NCCL, and says which it is. It fails with
/// [`DriverUnavailable`](ErrorKind::DriverUnavailable) if there is none, or it is too old.
pub fn version() -> Result<Version> {
    Ok(Api::get()?.version)
}

/// `ncclResult_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(c_int);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);
    const SYSTEM_ERROR: Self = Self(2);
    const REMOTE_ERROR: Self = Self(6);
    pub(crate) const IN_PROGRESS: Self = Self(7);
    const TIMEOUT: Self = Self(8);
}

/// `ncclComm_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct RawComm(pub(crate) *mut c_void);

// SAFETY: a communicator can be used from any thread, one at a time, and every use is `unsafe`.
unsafe impl Send for RawComm {}

/// `ncclUniqueId`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct RawId(pub(crate) [u8; 128]);

/// `ncclConfig_t` as 2.18 has it. Later versions go by its size, and give their own fields defaults.
#[repr(C)]
pub(crate) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    block_limits: [c_int; 3],
    net_name: *const c_char,
    split_share: c_int,
    /// It was padding before 2.26.
    traffic_class: c_int,
}

impl Config {
    const UNSET: c_int = c_int::MIN;
    /// Only a communicator whose calls never block can be aborted while it waits for a rank.
    pub(crate) const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21_800,
        blocking: 0,
        block_limits: [Self::UNSET; 3],
        net_name: std::ptr::null(),
        split_share: Self::UNSET,
        traffic_class: Self::UNSET,
    };
}

macro_rules! functions {
    ($($name:ident($($param:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "they are NCCL's names")]
        pub(crate) struct Api {
            version: Version,
            $(pub(crate) $name: unsafe extern "C" fn($($param),*) -> $result,)*
            /// It is never closed, since NCCL's threads can outlive every communicator.
            _library: libloading::Library,
        }

        impl Api {
            /// # Safety
            ///
            /// `library` is NCCL of that version.
            unsafe fn bind(library: libloading::Library, version: Version) -> Result<Self> {
                Ok(Self {
                    version,
                    // SAFETY: this is the function's type in NCCL's header.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(unavailable)?,)*
                    _library: library,
                })
            }
        }
    };
}

type Input = *const c_void;
type Output = *mut c_void;
type RawStream = *mut c_void;

functions! {
    ncclGetErrorString(Status) -> *const c_char;
    ncclGetLastError(RawComm) -> *const c_char;
    ncclGetUniqueId(*mut RawId) -> Status;
    ncclCommInitRankConfig(*mut RawComm, c_int, RawId, c_int, *const Config) -> Status;
    ncclCommGetAsyncError(RawComm, *mut Status) -> Status;
    ncclCommCount(RawComm, *mut c_int) -> Status;
    ncclCommUserRank(RawComm, *mut c_int) -> Status;
    ncclCommCuDevice(RawComm, *mut c_int) -> Status;
    ncclCommFinalize(RawComm) -> Status;
    ncclCommDestroy(RawComm) -> Status;
    ncclCommAbort(RawComm) -> Status;
    ncclAllGather(Input, Output, usize, c_int, RawComm, RawStream) -> Status;
    ncclAllReduce(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
    ncclBroadcast(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
    ncclReduceScatter(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
}

impl Api {
    pub(crate) fn get() -> Result<&'static Self> {
        static API: LazyLock<Result<Api>> = LazyLock::new(Api::load);
        API.as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        type GetVersion = unsafe extern "C" fn(*mut c_int) -> Status;
        let name = std::env::var_os(VARIABLE).filter(|it| !it.is_empty()).unwrap_or(SONAME.into());
        let mut code = 0;
        // SAFETY: a library of this name is NCCL, which is bound once its version is known to suit.
        unsafe {
            let library = libloading::Library::new(&name).map_err(unavailable)?;
            library.get::<GetVersion>("ncclGetVersion").map_err(unavailable)?(&raw mut code);
            let version = Version::from_code(code.unsigned_abs());
            if version < OLDEST || version.major != OLDEST.major {
                let (name, major) = (name.display(), OLDEST.major);
                let message =
                    format!("{name} is NCCL {version}; Gangway needs {major}.x from {OLDEST}");
                return Err(Error::new(ErrorKind::DriverUnavailable, message));
            }
            Self::bind(library, version)
        }
    }

    /// Fails unless `call` has succeeded or is under way.
    pub(crate) fn check(&self, call: &str, status: Status) -> Result<()> {
        let kind = match status {
            Status::SUCCESS | Status::IN_PROGRESS => return Ok(()),
            // A connection that a dying rank resets can show as either.
            Status::REMOTE_ERROR | Status::SYSTEM_ERROR => ErrorKind::Aborted,
            Status::TIMEOUT => ErrorKind::TimedOut,
            _ => ErrorKind::Driver,
        };
        // SAFETY: both return strings in static memory, and the second ignores its argument.
        let [meaning, last_warning] = unsafe {
            [
                (self.ncclGetErrorString)(status),
                (self.ncclGetLastError)(RawComm(std::ptr::null_mut())),
            ]
            .map(|text| CStr::from_ptr(text).to_string_lossy().trim().to_owned())
        };
        let text =
            if last_warning.is_empty() { meaning } else { format!("{meaning}: {last_warning}") };
        Err(Error::with_detail(kind, DriverError::new(call, status.0.into(), text)))
    }
}

fn unavailable(error: libloading::Error) -> Error {
    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
    let message = format!("cannot load NCCL: {cause}; install it, or set {VARIABLE} to its file");
    Error::new(ErrorKind::DriverUnavailable, message)
}
