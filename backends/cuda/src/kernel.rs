//! Loading modules, and asking the driver about their kernels.

use crate::device::Cuda;
use crate::sys::{self, CUfunction, CUfunction_attribute, CUjit_option, CUmodule};
use gangway_core::kernel::{CompiledParam, ParamClass};
use gangway_core::{ByteSize, DriverError, Error, Result};
use gangway_gpu::{Driver, KernelLimits, Object, Status, checked};
use std::ffi::{CStr, c_int, c_uint};

/// # Safety
///
/// That of [`Driver::load_module`].
pub(crate) unsafe fn load_module(cuda: &Cuda, image: &[u8]) -> Result<Object> {
    use CUjit_option::*;
    let (mut module, mut log) = (std::ptr::null_mut(), [0_u8; 4096]);
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
    let (image, options, values) =
        (image.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: the caller vouches for the image, and the log has the size that is given for it.
    let loaded = unsafe {
        checked!(cuda, sys::cuModuleLoadDataEx(&raw mut module, image, 2, options, values))
    };
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    loaded.map(|()| module.cast()).map_err(|error| match error.detail::<DriverError>().cloned() {
        Some(mut failure) if !log.is_empty() => {
            failure.text = format!("{}\n{log}", failure.text);
            Error::with_detail(error.kind(), failure)
        }
        _ => error,
    })
}

/// # Safety
///
/// That of [`Driver::kernel_symbols`].
pub(crate) unsafe fn symbols(cuda: &Cuda, module: CUmodule) -> Result<Option<Vec<String>>> {
    let newer = &cuda.api.optional;
    let (Some(count), Some(enumerate), Some(get_name)) =
        (newer.cuModuleGetFunctionCount, newer.cuModuleEnumerateFunctions, newer.cuFuncGetName)
    else {
        return Ok(None);
    };
    let mut len = 0;
    // SAFETY: the caller vouches for the module. The list has room for as many functions as it has,
    // and each name lasts as long as it does.
    unsafe {
        cuda.check("cuModuleGetFunctionCount", Status(count(&raw mut len, module)))?;
        let mut functions = vec![std::ptr::null_mut(); len as usize];
        if len > 0 {
            let status = enumerate(functions.as_mut_ptr(), len, module);
            cuda.check("cuModuleEnumerateFunctions", Status(status))?;
        }
        let symbol = |function| {
            let mut name = c"".as_ptr();
            cuda.check("cuFuncGetName", Status(get_name(&raw mut name, function)))?;
            Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
        };
        functions.into_iter().map(symbol).collect::<Result<_>>().map(Some)
    }
}

/// # Safety
///
/// That of [`Driver::compiled_params`].
pub(crate) unsafe fn params(
    cuda: &Cuda,
    function: CUfunction,
) -> Result<Option<Vec<CompiledParam>>> {
    let Some(get) = cuda.api.optional.cuFuncGetParamInfo else { return Ok(None) };
    let (mut params, mut offset, mut size) = (Vec::new(), 0, 0);
    loop {
        // SAFETY: the caller vouches for the function, and the call writes two sizes.
        match Status(unsafe { get(function, params.len(), &raw mut offset, &raw mut size) }) {
            // Nothing else tells how many there are.
            Status::INVALID_VALUE => return Ok(Some(params)),
            Status::NOT_SUPPORTED => return Ok(None),
            status => cuda.check("cuFuncGetParamInfo", status)?,
        }
        params.push(CompiledParam::new(ByteSize::new(size), ParamClass::Unknown));
    }
}

/// Raises a kernel's limit on dynamic shared memory from 48 KiB to all that its static use leaves,
/// and its limit on clusters from 8 blocks to the device's.
///
/// # Safety
///
/// That of [`Driver::prepare_function`].
pub(crate) unsafe fn prepare(cuda: &Cuda, function: CUfunction) -> Result<KernelLimits> {
    use CUfunction_attribute::*;
    let get = |which| {
        let mut value = 0;
        // SAFETY: the caller vouches for the function, and the call writes one integer.
        unsafe { checked!(cuda, sys::cuFuncGetAttribute(&raw mut value, which, function)) }
            .map(|()| value as u32)
    };
    // SAFETY: the caller vouches for the function.
    let set = |which, to| unsafe { checked!(cuda, sys::cuFuncSetAttribute(function, which, to)) };

    let used = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as c_uint)? as usize;
    let shared = cuda.shared_memory.get().saturating_sub(used);
    set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as c_uint, shared as c_int)?;
    let mut cluster = None;
    if cuda.has_clusters {
        set(sys::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        let [x, y, z] = sys::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER.map(get);
        cluster = Some([x?, y?, z?]).filter(|blocks| !blocks.contains(&0));
    }
    Ok(KernelLimits {
        threads: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK as c_uint)?,
        shared: ByteSize::new(shared),
        cluster,
        // PTX for an older GPU has no wait, whichever GPU the driver then compiles it for.
        has_dependent_launch: cuda.api.optional.cuGraphAddDependencies_v2.is_some()
            && get(CU_FUNC_ATTRIBUTE_PTX_VERSION as c_uint)? >= 90,
    })
}
