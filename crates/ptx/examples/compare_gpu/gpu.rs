//! Running a job on the first NVIDIA GPU.

use crate::support::{Arg, Job};
use cudarc::driver::{CudaContext, DriverError, result, sys};
use std::ffi::{CString, c_void};
use std::sync::Arc;

pub(crate) struct Gpu {
    _context: Arc<CudaContext>,
    pub(crate) name: String,
    /// 80 for `sm_80`.
    architecture: i32,
}

impl Gpu {
    /// The GPU, or why there is none.
    pub(crate) fn open() -> Result<Self, String> {
        // SAFETY: it only tries to load NVIDIA's driver, without which cudarc's other calls panic.
        if !unsafe { sys::is_culib_present() } {
            return Err("the NVIDIA driver is not installed".into());
        }
        let describe = |context: Arc<CudaContext>| {
            let (name, (major, minor)) = (context.name()?, context.compute_capability()?);
            Ok(Self { _context: context, name, architecture: 10 * major + minor })
        };
        CudaContext::new(0).and_then(describe).map_err(|error: DriverError| error.to_string())
    }

    /// Runs the job, and leaves the results in its buffers.
    ///
    /// # Safety
    ///
    /// The job's arguments suit its kernel's parameters.
    pub(crate) unsafe fn run(&self, job: &mut Job) -> Result<(), DriverError> {
        let target = format!(".target sm_{}", self.architecture.min(90));
        let ptx = CString::new(job.ptx.replace(".target sm_80", &target)).expect("PTX has no NUL");
        let name = CString::new(job.kernel.as_str()).expect("a name has no NUL");
        // SAFETY: the context is current, each copy is as long as its allocation, the values outlive
        // the launch, and the caller vouches for them.
        unsafe {
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            let function = result::module::get_function(module, name)?;
            let (mut values, mut buffers) = (Vec::new(), Vec::new());
            for arg in &mut job.args {
                match arg {
                    Arg::Scalar(bytes) => values.push(bytes.clone()),
                    Arg::Buffer { bytes, .. } => {
                        let address = result::malloc_sync(bytes.len())?;
                        result::memcpy_htod_sync(address, bytes)?;
                        values.push(address.to_le_bytes().into());
                        buffers.push((address, bytes));
                    }
                }
            }
            let mut values: Vec<*mut c_void> =
                values.iter_mut().map(|v| v.as_mut_ptr().cast()).collect();
            let (grid, block, stream) = (job.grid.into(), job.block.into(), result::stream::null());
            result::launch_kernel(function, grid, block, job.shared as u32, stream, &mut values)?;
            for (address, bytes) in buffers {
                result::memcpy_dtoh_sync(bytes, address)?;
                result::free_sync(address)?;
            }
            result::module::unload(module)
        }
    }
}
