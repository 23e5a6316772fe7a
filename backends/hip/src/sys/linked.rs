//! The binding under `--cfg gangway_hip_sys`: the runtime is linked, through `hip-sys`.

use gangway_core::Result;
use std::ffi::c_int;
use std::path::PathBuf;

/// `hip-sys` has the functions of HIP 5.4, and ROCm 6 has these beside them.
pub(super) mod symbols {
    pub(crate) use hip_sys::hiprt::*;

    unsafe extern "C" {
        pub(crate) fn hipGetDevicePropertiesR0600(
            properties: *mut crate::sys::DeviceProperties,
            device: std::ffi::c_int,
        ) -> u32;
        pub(crate) fn hipGraphNodeSetEnabled(
            executable: gangway_gpu::Object,
            node: gangway_gpu::Object,
            is_enabled: std::ffi::c_uint,
        ) -> u32;
    }
}

/// AMD's runtime, of a version that has yet to be checked.
pub(crate) struct Runtime;

impl Runtime {
    pub(crate) fn find() -> Result<Self> {
        Ok(Self)
    }

    /// The folder that the runtime was loaded from.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        gangway_gpu::folder_of(symbols::hipRuntimeGetVersion as *const ())
    }

    /// What `hipRuntimeGetVersion` says, or zero.
    pub(crate) fn version(&self) -> Result<c_int> {
        type GetVersion = unsafe extern "C" fn(*mut c_int) -> u32;
        let (function, mut version) = (symbols::hipRuntimeGetVersion as *const (), 0);
        // SAFETY: this is the function's type with the status as a number, and it writes one integer.
        unsafe { std::mem::transmute::<*const (), GetVersion>(function)(&raw mut version) };
        Ok(version)
    }
}

/// The function's address under our signature, in which a status is a number: `hip-sys` makes it
/// an enum that lacks the newer codes.
macro_rules! function {
    ($runtime:ident, $name:ident($($arg:ident: $type:ty),*)) => {{
        let Runtime = $runtime;
        // This compiles only if both signatures have as many parameters, of the same sizes.
        let _ = |$($arg: $type),*| binding::symbols::$name($(std::mem::transmute($arg)),*);
        std::mem::transmute(binding::symbols::$name as *const ())
    }};
}

pub(super) use function;

#[cfg(test)]
mod tests {
    use crate::sys;
    use gangway_gpu::Status;
    use hip_sys::hiprt::{self, hipError_t, hipMemcpyKind, hipStreamCaptureMode};
    use std::mem::offset_of;

    macro_rules! assert_same {
        ($theirs:ident: $($name:ident),*) => {
            $(assert_eq!(sys::$name, $theirs::$name as u32, stringify!($name));)*
        };
    }

    #[test]
    fn constants_are_those_of_hip_sys() {
        assert_same!(hiprt: hipStreamNonBlocking, hipEventBlockingSync, hipEventDisableTiming);
        assert_same!(hiprt: hipHostMallocPortable, hipHostMallocMapped, hipHostMallocCoherent);
        assert_same!(hiprt: hipHostRegisterPortable, hipHostRegisterMapped);
        assert_same!(hipStreamCaptureMode: hipStreamCaptureModeRelaxed);
        assert_same!(hipMemcpyKind: hipMemcpyHostToDevice, hipMemcpyDeviceToHost);
        assert_same!(hipMemcpyKind: hipMemcpyDeviceToDevice);
        assert_same!(hipError_t: hipErrorECCNotCorrectable, hipErrorAssert);
        assert_same!(hipError_t: hipErrorIllegalAddress, hipErrorLaunchTimeOut);
        assert_same!(hipError_t: hipErrorLaunchFailure);
    }

    #[test]
    fn the_statuses_shared_with_cuda_are_those_of_hip_sys() {
        for (ours, theirs) in [
            (Status::SUCCESS, hipError_t::hipSuccess),
            (Status::INVALID_VALUE, hipError_t::hipErrorInvalidValue),
            (Status::OUT_OF_MEMORY, hipError_t::hipErrorOutOfMemory),
            (Status::NOT_INITIALIZED, hipError_t::hipErrorNotInitialized),
            (Status::INVALID_IMAGE, hipError_t::hipErrorInvalidImage),
            (Status::NO_BINARY_FOR_GPU, hipError_t::hipErrorNoBinaryForGpu),
            (Status::OPERATING_SYSTEM, hipError_t::hipErrorOperatingSystem),
            (Status::NOT_SUPPORTED, hipError_t::hipErrorNotSupported),
            (Status::NOT_FOUND, hipError_t::hipErrorNotFound),
            (Status::NOT_READY, hipError_t::hipErrorNotReady),
            (Status::ALREADY_REGISTERED, hipError_t::hipErrorHostMemoryAlreadyRegistered),
        ] {
            assert_eq!(ours, Status(theirs as u32), "{theirs:?}");
        }
    }

    #[test]
    fn kernel_node_params_are_laid_out_as_in_hip_sys() {
        macro_rules! layout {
            ($type:ty) => {
                layout!($type: blockDim, extra, func, gridDim, kernelParams, sharedMemBytes)
            };
            ($type:ty: $($field:ident),*) => {
                (size_of::<$type>(), align_of::<$type>(), [$(offset_of!($type, $field)),*])
            };
        }
        assert_eq!(layout!(sys::KernelNodeParams), layout!(hiprt::hipKernelNodeParams));
        assert_eq!(size_of::<[u32; 3]>(), size_of::<hiprt::dim3>());
    }

    #[test]
    fn pointer_attributes_are_as_large_as_in_hip_sys() {
        assert_eq!(size_of::<sys::PointerAttributes>(), size_of::<hiprt::hipPointerAttribute_t>());
    }
}
