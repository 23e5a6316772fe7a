//! The driver's statuses, and the ways in which a call fails.

use crate::ffi::Out;
use gangway_core::{Error, ErrorKind};
use gangway_sim::{Finding, FindingKind};
use std::ffi::{CStr, c_char};

/// `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(pub(crate) u32);

macro_rules! statuses {
    ($($code:literal $name:ident $text:literal,)*) => {
        #[allow(dead_code, reason = "some come only from an injected failure")]
        impl Status {
            pub(crate) const SUCCESS: Self = Self(0);
            $(pub(crate) const $name: Self = Self($code);)*

            /// Its name with a NUL after it, and what it means.
            fn words(self) -> Option<(&'static str, &'static CStr)> {
                match self.0 {
                    0 => Some(("CUDA_SUCCESS\0", c"success")),
                    $($code => Some((concat!("CUDA_ERROR_", stringify!($name), "\0"), $text)),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    1 INVALID_VALUE c"an argument is not valid",
    2 OUT_OF_MEMORY c"out of memory",
    3 NOT_INITIALIZED c"the driver is not initialised in this process",
    4 DEINITIALIZED c"the driver has shut down",
    100 NO_DEVICE c"there is no device",
    101 INVALID_DEVICE c"no device has this ordinal",
    200 INVALID_IMAGE c"the image is not valid",
    201 INVALID_CONTEXT c"no valid context is current or given",
    209 NO_BINARY_FOR_GPU c"there is no kernel image that this device runs",
    214 ECC_UNCORRECTABLE c"memory has an error that cannot be corrected",
    215 UNSUPPORTED_LIMIT c"the device has no such limit",
    217 PEER_ACCESS_UNSUPPORTED c"the two devices have no peer access",
    218 INVALID_PTX c"the PTX does not compile",
    222 UNSUPPORTED_PTX_VERSION c"the PTX is newer than the driver",
    301 FILE_NOT_FOUND c"the file was not found",
    304 OPERATING_SYSTEM c"the operating system refused a call",
    400 INVALID_HANDLE c"a handle is not valid here",
    401 ILLEGAL_STATE c"the call is not allowed in this state",
    402 LOSSY_QUERY c"the answer would leave something out",
    500 NOT_FOUND c"the name was not found",
    600 NOT_READY c"the work is not over yet",
    700 ILLEGAL_ADDRESS c"work made an illegal memory access",
    701 LAUNCH_OUT_OF_RESOURCES c"the launch needs more than the device has",
    702 LAUNCH_TIMEOUT c"a kernel ran for too long",
    704 PEER_ACCESS_ALREADY_ENABLED c"peer access is enabled already",
    705 PEER_ACCESS_NOT_ENABLED c"peer access is not enabled",
    709 CONTEXT_IS_DESTROYED c"the context was destroyed",
    710 ASSERT c"a kernel's assertion failed",
    711 TOO_MANY_PEERS c"the device has no room for another peer",
    712 HOST_MEMORY_ALREADY_REGISTERED c"some of the range is registered already",
    713 HOST_MEMORY_NOT_REGISTERED c"the address is not in a registered range",
    716 MISALIGNED_ADDRESS c"a kernel used a misaligned address",
    719 LAUNCH_FAILED c"work failed on the device",
    720 COOPERATIVE_LAUNCH_TOO_LARGE c"the blocks of a cooperative launch do not fit at once",
    800 NOT_PERMITTED c"the call is not permitted",
    801 NOT_SUPPORTED c"the call is not supported",
    900 STREAM_CAPTURE_UNSUPPORTED c"the call is not allowed during a capture",
    901 STREAM_CAPTURE_INVALIDATED c"an earlier call ruined the capture",
    902 STREAM_CAPTURE_MERGE c"the call would merge two captures",
    903 STREAM_CAPTURE_UNMATCHED c"the capture began on another stream",
    904 STREAM_CAPTURE_UNJOINED c"the capture has a fork that was not joined",
    905 STREAM_CAPTURE_ISOLATION c"captured work would wait for work outside the capture",
    906 STREAM_CAPTURE_IMPLICIT c"the default stream would wait for a stream that is being captured",
    907 CAPTURED_EVENT c"the event was last recorded in a capture",
    908 STREAM_CAPTURE_WRONG_THREAD c"the capture began on another thread",
    910 GRAPH_EXEC_UPDATE_FAILURE c"the graphs differ too much for an update",
    912 INVALID_CLUSTER_SIZE c"the device has no cluster of this size",
    999 UNKNOWN c"an unknown error",
}

impl Status {
    /// Whether work has stopped for good, so that later calls give the same status.
    pub(crate) fn is_sticky(self) -> bool {
        matches!(self.0, 214 | 700 | 702 | 710 | 714..=719)
    }

    pub(crate) fn of(finding: &Finding) -> Self {
        use FindingKind::*;
        match finding.kind() {
            OutOfBounds | UseAfterFree | HostAddress | ReadOnly => Self::ILLEGAL_ADDRESS,
            Misaligned => Self::MISALIGNED_ADDRESS,
            NeverEnds => Self::LAUNCH_TIMEOUT,
            _ => Self::LAUNCH_FAILED,
        }
    }

    /// A failure that prints `why`, because the status alone would leave the user guessing.
    pub(crate) fn because(self, why: impl Into<String>) -> Failure {
        Failure::Explained(self, why.into())
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// What a real driver answers too.
    Refused(Status),
    Explained(Status, String),
    /// A finding in the call itself, which a real driver may crash on. Later calls still work.
    Misuse(Status, String),
    /// A finding of the simulator's, which stops all work.
    Fault(Finding),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match (error.detail::<Finding>(), error.kind()) {
            (Some(finding), _) => Self::Fault(finding.clone()),
            (None, ErrorKind::OutOfMemory) => Status::OUT_OF_MEMORY.because(error.to_string()),
            (None, _) => Status::UNKNOWN.because(error.to_string()),
        }
    }
}

pub(crate) fn ensure(holds: bool, otherwise: Status) -> Result {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Refuses an argument unless the condition holds.
pub(crate) fn valid(holds: bool) -> Result {
    ensure(holds, Status::INVALID_VALUE)
}

/// For a use of a function that the mock has, which it cannot run.
pub(crate) fn unsupported(what: &str) -> Failure {
    Status::NOT_SUPPORTED.because(format!("the mock driver does not support {what}"))
}

fn give_words(out: Out<*const c_char>, words: Option<*const c_char>) -> Status {
    match out.set(words.unwrap_or(std::ptr::null())) {
        Ok(()) if words.is_some() => Status::SUCCESS,
        _ => Status::INVALID_VALUE,
    }
}

// These two work in any state, and are never made to fail: programs report failures with them.

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(status: Status, name: Out<*const c_char>) -> Status {
    give_words(name, status.words().map(|(name, _)| name.as_ptr().cast()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(status: Status, text: Out<*const c_char>) -> Status {
    give_words(text, status.words().map(|(_, text)| text.as_ptr()))
}
