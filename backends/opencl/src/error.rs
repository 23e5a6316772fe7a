//! OpenCL's statuses as Gangway's errors.

use gangway_core::{DriverError, Error, ErrorKind};
use num_traits::FromPrimitive;
use ocl::core::Status;
use ocl::ffi::cl_int;

/// Why some calls to the driver failed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The driver returned a status other than success.
    Status { call: &'static str, status: cl_int },
    /// `ocl` would not make a call, or could not read its result.
    Refused(String),
    /// The process is exiting, and the driver may be gone.
    Exiting,
}

/// What the backend was doing. It decides what a status means, as drivers answer a full device,
/// an oversized launch and a faulted kernel alike with `CL_OUT_OF_RESOURCES`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Doing {
    Allocating,
    Building,
    Waiting,
    Other,
}

impl Failure {
    pub(crate) fn into_error(self, doing: Doing) -> Error {
        match self {
            Self::Status { call, status } => {
                let known = Status::from_i32(status);
                let text = known.map_or("a vendor's own status".into(), |name| format!("{name:?}"));
                Error::with_detail(kind(known, doing), DriverError::new(call, status.into(), text))
            }
            Self::Refused(reason) => Error::new(ErrorKind::Driver, reason),
            // Not a device fault, which would promise that no work is running.
            Self::Exiting => {
                Error::new(ErrorKind::Driver, "OpenCL is shut down: the process is exiting")
            }
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.into_error(Doing::Other)
    }
}

fn kind(status: Option<Status>, doing: Doing) -> ErrorKind {
    use Status::*;
    match (status, doing) {
        (_, Doing::Waiting) => ErrorKind::DeviceFault,
        // The backend's queues are valid, until NVIDIA's driver disowns them after a fault.
        (Some(CL_INVALID_COMMAND_QUEUE | CL_NV_INVALID_MEM_ACCESS), _) => ErrorKind::DeviceFault,
        (Some(CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY), _)
        | (
            Some(CL_OUT_OF_RESOURCES | CL_INVALID_BUFFER_SIZE | CL_MAP_FAILURE),
            Doing::Allocating,
        ) => ErrorKind::OutOfMemory,
        (_, Doing::Building) => ErrorKind::KernelBuild,
        (Some(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST), Doing::Other) => {
            ErrorKind::DeviceFault
        }
        _ => ErrorKind::Driver,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(-5, Doing::Allocating, ErrorKind::OutOfMemory, "CL_OUT_OF_RESOURCES")]
    #[case(-5, Doing::Other, ErrorKind::Driver, "CL_OUT_OF_RESOURCES")]
    #[case(-5, Doing::Waiting, ErrorKind::DeviceFault, "CL_OUT_OF_RESOURCES")]
    #[case(-4, Doing::Other, ErrorKind::OutOfMemory, "CL_MEM_OBJECT_ALLOCATION_FAILURE")]
    #[case(-46, Doing::Building, ErrorKind::KernelBuild, "CL_INVALID_KERNEL_NAME")]
    #[case(-9999, Doing::Allocating, ErrorKind::DeviceFault, "CL_NV_INVALID_MEM_ACCESS")]
    #[case(-1234, Doing::Other, ErrorKind::Driver, "a vendor's own status")]
    fn a_status_keeps_its_code_and_gets_the_kind_of_its_occasion(
        #[case] status: cl_int,
        #[case] doing: Doing,
        #[case] kind: ErrorKind,
        #[case] text: &str,
    ) {
        let error = Failure::Status { call: "clCall", status }.into_error(doing);
        assert_eq!(error.kind(), kind);
        assert_eq!(error.detail(), Some(&DriverError::new("clCall", status.into(), text)));
    }
}
