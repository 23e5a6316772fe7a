//! Every function that the OpenCL loader exports, passed on to the library found at run time.
//!
//! The backend calls few of them. The rest are here because the empty archive hides the real
//! library from the linker, and other crates of the same program may call any of them.

#![allow(non_snake_case, clippy::too_many_arguments)]

use super::{library, observe};
use ocl::ffi::{CL_INVALID_OPERATION, CL_PLATFORM_NOT_FOUND_KHR, CL_SUCCESS};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::LazyLock;

/// Any pointer: a handle, an array or a callback.
type P = *mut c_void;

/// The status of a function that is not there.
fn missing() -> i32 {
    library::load().map_or(CL_PLATFORM_NOT_FOUND_KHR, |()| CL_INVALID_OPERATION)
}

/// Calls the library's function `$name`, or gives `None`.
macro_rules! call_library {
    ($name:ident($($arg:ident: $type:ty),*) -> $output:ty) => {{
        type Function = unsafe extern "system" fn($($type),*) -> $output;
        static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| {
            let address = library::function(stringify!($name))?;
            // SAFETY: The tables below give each function its signature in the specification.
            Some(unsafe { std::mem::transmute::<*mut c_void, Function>(address) })
        });
        // SAFETY: The forwarder's caller keeps the contract of the function that it stands for.
        FUNCTION.map(|function| unsafe { function($($arg),*) })
    }};
}

macro_rules! forward {
    ($shape:tt: $($name:ident($($type:ty),*);)*) => {
        $(forward!(@name $shape $name [] $($type),*);)*
    };
    // Each step's `arg` is a different identifier, by macro hygiene.
    (@name $shape:tt $name:ident [$($named:tt)*] $next:ty $(, $rest:ty)*) => {
        forward!(@name $shape $name [$($named)* arg: $next,] $($rest),*);
    };
    (@name status $name:ident [$($arg:ident: $type:ty,)*]) => {
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($arg: $type),*) -> i32 {
            let status = call_library!($name($($arg: $type),*) -> i32);
            observe(stringify!($name), status.unwrap_or_else(missing))
        }
    };
    (@name object $name:ident [$($arg:ident: $type:ty,)*]) => {
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($arg: $type,)* status_out: *mut i32) -> P {
            let mut status = CL_SUCCESS;
            let status_in = &raw mut status;
            let object = call_library!($name($($arg: $type,)* status_in: *mut i32) -> P);
            let status = observe(stringify!($name), object.map_or_else(missing, |_| status));
            if !status_out.is_null() {
                // SAFETY: The caller passes null or a place for the status.
                unsafe { status_out.write(status) };
            }
            object.unwrap_or(null_mut())
        }
    };
    (@name [$output:ty] $name:ident [$($arg:ident: $type:ty,)*]) => {
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($arg: $type),*) -> $output {
            call_library!($name($($arg: $type),*) -> $output).unwrap_or_default()
        }
    };
}

// These return a status.
forward! { status:
    clBuildProgram(P, u32, P, P, P, P);
    clCompileProgram(P, u32, P, P, u32, P, P, P, P);
    clCreateKernelsInProgram(P, u32, P, P);
    clCreateSubDevices(P, P, u32, P, P);
    clCreateSubDevicesEXT(P, P, u32, P, P);
    clEnqueueAcquireEGLObjectsKHR(P, u32, P, u32, P, P);
    clEnqueueAcquireGLObjects(P, u32, P, u32, P, P);
    clEnqueueBarrier(P);
    clEnqueueBarrierWithWaitList(P, u32, P, P);
    clEnqueueCopyBuffer(P, P, P, usize, usize, usize, u32, P, P);
    clEnqueueCopyBufferRect(P, P, P, P, P, P, usize, usize, usize, usize, u32, P, P);
    clEnqueueCopyBufferToImage(P, P, P, usize, P, P, u32, P, P);
    clEnqueueCopyImage(P, P, P, P, P, P, u32, P, P);
    clEnqueueCopyImageToBuffer(P, P, P, P, P, usize, u32, P, P);
    clEnqueueFillBuffer(P, P, P, usize, usize, usize, u32, P, P);
    clEnqueueFillImage(P, P, P, P, P, u32, P, P);
    clEnqueueMarker(P, P);
    clEnqueueMarkerWithWaitList(P, u32, P, P);
    clEnqueueMigrateMemObjects(P, u32, P, u64, u32, P, P);
    clEnqueueNDRangeKernel(P, P, u32, P, P, P, u32, P, P);
    clEnqueueNativeKernel(P, P, P, usize, u32, P, P, u32, P, P);
    clEnqueueReadBuffer(P, P, u32, usize, usize, P, u32, P, P);
    clEnqueueReadBufferRect(P, P, u32, P, P, P, usize, usize, usize, usize, P, u32, P, P);
    clEnqueueReadImage(P, P, u32, P, P, usize, usize, P, u32, P, P);
    clEnqueueReleaseEGLObjectsKHR(P, u32, P, u32, P, P);
    clEnqueueReleaseGLObjects(P, u32, P, u32, P, P);
    clEnqueueSVMFree(P, u32, P, P, P, u32, P, P);
    clEnqueueSVMMap(P, u32, u64, P, usize, u32, P, P);
    clEnqueueSVMMemFill(P, P, P, usize, usize, u32, P, P);
    clEnqueueSVMMemcpy(P, u32, P, P, usize, u32, P, P);
    clEnqueueSVMMigrateMem(P, u32, P, P, u64, u32, P, P);
    clEnqueueSVMUnmap(P, P, u32, P, P);
    clEnqueueTask(P, P, u32, P, P);
    clEnqueueUnmapMemObject(P, P, P, u32, P, P);
    clEnqueueWaitForEvents(P, u32, P);
    clEnqueueWriteBuffer(P, P, u32, usize, usize, P, u32, P, P);
    clEnqueueWriteBufferRect(P, P, u32, P, P, P, usize, usize, usize, usize, P, u32, P, P);
    clEnqueueWriteImage(P, P, u32, P, P, usize, usize, P, u32, P, P);
    clFinish(P);
    clFlush(P);
    clGetCommandQueueInfo(P, u32, usize, P, P);
    clGetContextInfo(P, u32, usize, P, P);
    clGetDeviceAndHostTimer(P, P, P);
    clGetDeviceIDs(P, u64, u32, P, P);
    clGetDeviceInfo(P, u32, usize, P, P);
    clGetEventInfo(P, u32, usize, P, P);
    clGetEventProfilingInfo(P, u32, usize, P, P);
    clGetGLContextInfoKHR(P, u32, usize, P, P);
    clGetGLObjectInfo(P, P, P);
    clGetGLTextureInfo(P, u32, usize, P, P);
    clGetHostTimer(P, P);
    clGetImageInfo(P, u32, usize, P, P);
    clGetKernelArgInfo(P, u32, u32, usize, P, P);
    clGetKernelInfo(P, u32, usize, P, P);
    clGetKernelSubGroupInfo(P, P, u32, usize, P, usize, P, P);
    clGetKernelSubGroupInfoKHR(P, P, u32, usize, P, usize, P, P);
    clGetKernelWorkGroupInfo(P, P, u32, usize, P, P);
    clGetMemObjectInfo(P, u32, usize, P, P);
    clGetPipeInfo(P, u32, usize, P, P);
    clGetPlatformIDs(u32, P, P);
    clGetPlatformInfo(P, u32, usize, P, P);
    clGetProgramBuildInfo(P, P, u32, usize, P, P);
    clGetProgramInfo(P, u32, usize, P, P);
    clGetSamplerInfo(P, u32, usize, P, P);
    clGetSupportedImageFormats(P, u64, u32, u32, P, P);
    clReleaseCommandQueue(P);
    clReleaseContext(P);
    clReleaseDevice(P);
    clReleaseDeviceEXT(P);
    clReleaseEvent(P);
    clReleaseKernel(P);
    clReleaseMemObject(P);
    clReleaseProgram(P);
    clReleaseSampler(P);
    clRetainCommandQueue(P);
    clRetainContext(P);
    clRetainDevice(P);
    clRetainDeviceEXT(P);
    clRetainEvent(P);
    clRetainKernel(P);
    clRetainMemObject(P);
    clRetainProgram(P);
    clRetainSampler(P);
    clSetCommandQueueProperty(P, u64, u32, P);
    clSetContextDestructorCallback(P, P, P);
    clSetDefaultDeviceCommandQueue(P, P, P);
    clSetEventCallback(P, i32, P, P);
    clSetKernelArg(P, u32, usize, P);
    clSetKernelArgSVMPointer(P, u32, P);
    clSetKernelExecInfo(P, u32, usize, P);
    clSetMemObjectDestructorCallback(P, P, P);
    clSetProgramReleaseCallback(P, P, P);
    clSetProgramSpecializationConstant(P, u32, usize, P);
    clSetUserEventStatus(P, i32);
    clUnloadCompiler();
    clUnloadPlatformCompiler(P);
    clWaitForEvents(u32, P);
}

// These return an object, and write a status through one more parameter.
forward! { object:
    clCloneKernel(P);
    clCreateBuffer(P, u64, usize, P);
    clCreateBufferWithProperties(P, P, u64, usize, P);
    clCreateCommandQueue(P, P, u64);
    clCreateCommandQueueWithProperties(P, P, P);
    clCreateContext(P, u32, P, P, P);
    clCreateContextFromType(P, u64, P, P);
    clCreateEventFromEGLSyncKHR(P, P, P);
    clCreateEventFromGLsyncKHR(P, P);
    clCreateFromEGLImageKHR(P, P, P, u64, P);
    clCreateFromGLBuffer(P, u64, u32);
    clCreateFromGLRenderbuffer(P, u64, u32);
    clCreateFromGLTexture(P, u64, u32, i32, u32);
    clCreateFromGLTexture2D(P, u64, u32, i32, u32);
    clCreateFromGLTexture3D(P, u64, u32, i32, u32);
    clCreateImage(P, u64, P, P, P);
    clCreateImage2D(P, u64, P, usize, usize, usize, P);
    clCreateImage3D(P, u64, P, usize, usize, usize, usize, usize, P);
    clCreateImageWithProperties(P, P, u64, P, P, P);
    clCreateKernel(P, P);
    clCreatePipe(P, u64, u32, u32, P);
    clCreateProgramWithBinary(P, u32, P, P, P, P);
    clCreateProgramWithBuiltInKernels(P, u32, P, P);
    clCreateProgramWithIL(P, P, usize);
    clCreateProgramWithSource(P, u32, P, P);
    clCreateSampler(P, u32, u32, u32);
    clCreateSamplerWithProperties(P, P);
    clCreateSubBuffer(P, u64, u32, P);
    clCreateUserEvent(P);
    clEnqueueMapBuffer(P, P, u32, u64, usize, usize, u32, P, P);
    clEnqueueMapImage(P, P, u32, u64, P, P, P, P, u32, P, P);
    clLinkProgram(P, u32, P, P, u32, P, P, P);
}

// These have no status.
forward! { [P]:
    clGetExtensionFunctionAddress(P);
    clGetExtensionFunctionAddressForPlatform(P, P);
    clSVMAlloc(P, u64, usize, u32);
}
forward! { [()]:
    clSVMFree(P, P);
}
