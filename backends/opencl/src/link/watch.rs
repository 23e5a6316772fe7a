//! Notes the failures of the backend's own calls as they pass through the forwarders.
//!
//! `ocl` panics on a status that it does not know and on a release that fails, and its errors keep
//! the call's name to themselves. So the failure is recorded here, and `ocl` gets a status that it
//! does not panic on. The rest of the program is not watched, and gets the driver's own status.

use crate::error::Failure;
use num_traits::FromPrimitive;
use ocl::core::Status;
use ocl::ffi::{CL_INVALID_OPERATION, CL_SUCCESS, cl_int};
use std::cell::Cell;

// These have no destructors, so they still work while a thread's other locals are being dropped.
thread_local! {
    static WATCHING: Cell<bool> = const { Cell::new(false) };
    static FIRST_FAILURE: Cell<Option<(&'static str, cl_int)>> = const { Cell::new(None) };
}

/// Whether this thread is inside [`watch`].
pub(crate) fn is_watching() -> bool {
    WATCHING.get()
}

/// Runs `calls`, which fails if any OpenCL call in it does.
pub(crate) fn watch<T>(calls: impl FnOnce() -> ocl::core::Result<T>) -> Result<T, Failure> {
    struct Outer(bool, Option<(&'static str, cl_int)>);

    impl Drop for Outer {
        fn drop(&mut self) {
            WATCHING.set(self.0);
            FIRST_FAILURE.set(self.1);
        }
    }

    let _outer = Outer(WATCHING.replace(true), FIRST_FAILURE.take());
    let result = calls();
    match FIRST_FAILURE.get() {
        Some((call, status)) => Err(Failure::Status { call, status }),
        None => result.map_err(refused),
    }
}

#[cold]
fn refused(error: ocl::core::Error) -> Failure {
    Failure::Refused(error.to_string())
}

/// Notes that `call` returned `status`, and gives the status to pass on.
pub(crate) fn observe(call: &'static str, status: cl_int) -> cl_int {
    if status == CL_SUCCESS || !is_watching() {
        return status;
    }
    FIRST_FAILURE.set(FIRST_FAILURE.get().or(Some((call, status))));
    match Status::from_i32(status) {
        _ if call.starts_with("clRelease") => CL_SUCCESS,
        Some(_) => status,
        None => CL_INVALID_OPERATION,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ocl::ffi::{CL_INVALID_EVENT, CL_OUT_OF_RESOURCES};
    use rstest::rstest;

    #[rstest]
    #[case::known("clFlush", CL_OUT_OF_RESOURCES, CL_OUT_OF_RESOURCES)]
    #[case::a_vendors_own("clFlush", -1234, CL_INVALID_OPERATION)]
    #[case::a_release("clReleaseEvent", CL_INVALID_EVENT, CL_SUCCESS)]
    fn the_backend_gets_the_true_status_and_ocl_one_that_it_knows(
        #[case] call: &'static str,
        #[case] status: cl_int,
        #[case] passed_on: cl_int,
    ) {
        let result = watch(|| {
            assert_eq!(observe(call, status), passed_on);
            assert_eq!(watch(|| Ok(1)), Ok(1), "an inner watch starts afresh");
            observe("clFinish", CL_INVALID_EVENT);
            Ok(())
        });
        assert_eq!(result, Err(Failure::Status { call, status }));
        assert_eq!(observe(call, status), status, "other callers get the driver's status");
    }
}
