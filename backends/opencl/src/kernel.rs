//! Loads and launches kernels.

use crate::command::BufferOffset;
use crate::context::Context;
use crate::declared::{DeclaredKernel, Strictness};
use crate::driver::{NO_EVENT, Owned};
use crate::error::Activity;
use crate::module::Module;
use crate::program::Program;
use crate::realign::Realigned;
use gangway_core::kernel::builtin::Builtin;
use gangway_core::kernel::{Dialect, KernelSpec, Param, ParamKind, Signature};
use gangway_core::{Arg, DeviceAddress, DriverError, Error, ErrorKind, Launch, Result};
use ocl::core::{self as cl, ArgVal, CommandQueue, KernelWorkGroupInfo, KernelWorkGroupInfoResult};
use ocl::ffi;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

pub(crate) struct Kernel {
    /// Arguments are the kernel's state, so one thread has it from setting them to enqueueing it.
    raw: Mutex<Owned<cl::Kernel>>,
    name: String,
    signature: Arc<Signature>,
    /// The parameter or the field that each argument is for.
    params: Vec<Param>,
    /// Whether the source has a last, `__local` parameter for dynamic shared memory.
    takes_shared: bool,
    /// `CL_KERNEL_WORK_GROUP_SIZE`, which can be less than the device's limit.
    max_block_threads: usize,
    /// A built-in kernel loops over its elements along x, so it is right with blocks of any size.
    is_builtin: bool,
}

impl Kernel {
    pub(crate) fn load(context: &Context, spec: &KernelSpec) -> Result<Self> {
        let (name, arithmetic) = (spec.name(), context.device.arithmetic);
        let builtin = builtin_named(name);
        let soft_float = builtin.and_then(|builtin| arithmetic.soft_float_version(builtin));
        let source =
            soft_float.as_ref().unwrap_or(spec).source_for(Dialect::OpenCl).ok_or_else(|| {
                let message = format!("kernel `{name}` needs a portable body or OpenCL C source");
                Error::new(ErrorKind::Unsupported, message)
            })?;
        arithmetic.check(spec, builtin)?;
        check_size(context, spec)?;
        let build = || {
            let program = context.programs.build(context, name, &source)?;
            let declared = program.kernels.iter().find(|kernel| kernel.name == name);
            let missing = || Error::new(ErrorKind::KernelBuild, "its source has no such kernel");
            Self::new(context, &program, declared.ok_or_else(missing)?, spec, Strictness::Layout)
        };
        let kernel = build().map_err(|error| {
            arithmetic.explain(spec, error).context(format_args!("building kernel `{name}`"))
        })?;
        Ok(Self { is_builtin: builtin.is_some(), ..kernel })
    }

    pub(crate) fn of_module(context: &Context, module: &Module, spec: &KernelSpec) -> Result<Self> {
        let (name, Module { name: module, program }) = (spec.name(), module);
        let Some(declared) = program.kernels.iter().find(|kernel| kernel.name == name) else {
            let message = format!("module `{module}` has no kernel `{name}`");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        context.device.arithmetic.check(spec, None)?;
        check_size(context, spec)?;
        Self::new(context, program, declared, spec, Strictness::Types)
            .map_err(|error| error.context(format_args!("kernel `{name}` of module `{module}`")))
    }

    fn new(
        context: &Context,
        program: &Program,
        declared: &DeclaredKernel,
        spec: &KernelSpec,
        strictness: Strictness,
    ) -> Result<Self> {
        let signature = spec.signature().clone();
        let create = || cl::create_kernel(&program.raw, spec.name()).map(Owned::new);
        let raw = context.call(Activity::Building, create)?;
        let takes_shared = declared.check(&raw, &signature, strictness)?;
        let max_block_threads = context.call(Activity::Building, || {
            let query = KernelWorkGroupInfo::WorkGroupSize;
            match cl::get_kernel_work_group_info(&raw, context.device.id, query)? {
                KernelWorkGroupInfoResult::WorkGroupSize(threads) => Ok(threads.max(1)),
                other => Err(format!("{other:?} is not a work-group size").into()),
            }
        })?;
        let (raw, name) = (Mutex::new(raw), spec.name().into());
        let params = signature.split(None).map(|group| group.param.clone()).collect();
        Ok(Self {
            raw,
            name,
            signature,
            params,
            takes_shared,
            max_block_threads,
            is_builtin: false,
        })
    }

    pub(crate) fn release(self) -> Result<()> {
        Ok(self.raw.into_inner().release()?)
    }

    /// # Safety
    ///
    /// The contract of [`Device::submit`](gangway_core::Device::submit) holds.
    pub(crate) unsafe fn launch(
        &self,
        context: &Context,
        queue: &CommandQueue,
        launch: &Launch<'_>,
    ) -> Result<()> {
        let mut block = launch.config.block.map(|threads| threads as usize);
        if self.is_builtin {
            block[0] = block[0].min(self.max_block_threads);
        }
        let grid = launch.config.grid;
        let threads = std::array::from_fn(|axis| block[axis].saturating_mul(grid[axis] as usize));
        let enqueue = || {
            // SAFETY: The arguments' handles are live.
            let buffers = unsafe { Realigned::new(context, &self.params, launch.args) }?;
            let kernel = self.raw.lock();
            context.call(Activity::Other, || {
                self.set_args(&kernel, launch, &buffers)?;
                // SAFETY: The caller vouches for the kernel and its arguments.
                buffers.around(queue, || unsafe {
                    cl::enqueue_kernel(
                        queue,
                        &kernel,
                        3,
                        None,
                        &threads,
                        Some(block),
                        NO_EVENT,
                        NO_EVENT,
                    )
                })
            })
        };
        enqueue().map_err(|error| {
            self.explain_refusal(block, error).context(format_args!("launching `{}`", self.name))
        })
    }

    /// Names the cause when the driver refuses a block that is over the kernel's own limit. The
    /// driver decides, because some drivers launch larger blocks than they report.
    fn explain_refusal(&self, block: [usize; 3], error: Error) -> Error {
        let (threads, limit) = (block.iter().product::<usize>(), self.max_block_threads);
        let refusals = [ffi::CL_INVALID_WORK_GROUP_SIZE, ffi::CL_OUT_OF_RESOURCES].map(i64::from);
        let is_refusal = error.detail().is_some_and(|it: &DriverError| refusals.contains(&it.code));
        if threads <= limit || !is_refusal || error.kind() != ErrorKind::Driver {
            return error;
        }
        Error::with_detail(ErrorKind::LimitExceeded, error).context(format_args!(
            "a block of {threads} threads is over the {limit} that this kernel can have on this device"
        ))
    }

    fn set_args(
        &self,
        kernel: &cl::Kernel,
        launch: &Launch<'_>,
        buffers: &Realigned<'_>,
    ) -> cl::Result<()> {
        let mut index = 0;
        let mut set = |value: ArgVal<'_>| {
            index += 1;
            cl::set_kernel_arg(kernel, index - 1, value)
        };
        // A struct holds only scalars here, so no address is asked for.
        let pack = || self.signature.pack(launch, |_| DeviceAddress::NULL);
        let packed = if self.signature.is_plain() { Vec::new() } else { pack() };
        let mut args = launch.args.iter();
        for (param, place) in self.signature.passed() {
            if param.kind() == ParamKind::Struct {
                let bytes = &packed[place];
                // SAFETY: The bytes outlive the call, which copies them.
                set(unsafe { ArgVal::from_raw(bytes.len(), bytes.as_ptr().cast(), false) })?;
                args.by_ref().take(param.fields().len()).for_each(drop);
                continue;
            }
            match args.next().ok_or("the launch has too few arguments")? {
                Arg::Scalar(scalar) => {
                    let bytes = scalar.as_bytes();
                    // SAFETY: The bytes outlive the call, which copies them.
                    set(unsafe { ArgVal::from_raw(bytes.len(), bytes.as_ptr().cast(), false) })?;
                }
                Arg::Buffer { region, .. } => {
                    // SAFETY: The region is one of those that `buffers` was made from.
                    let BufferOffset { buffer, offset } = unsafe { buffers.start_of(*region) };
                    set(ArgVal::mem(buffer))?;
                    set(ArgVal::scalar(&(offset as u64)))?;
                }
                Arg::EmptyBuffer => {
                    set(ArgVal::mem_null())?;
                    set(ArgVal::scalar(&0_u64))?;
                }
            }
        }
        if self.takes_shared {
            // OpenCL refuses a size of zero.
            set(ArgVal::local::<u8>(&launch.config.shared.get().max(1)))?;
        }
        Ok(())
    }
}

/// The caller checks a signature's size, but counts no buffer's offset. Only a struct is large
/// enough for that to matter: OpenCL promises room for the most buffers that a kernel can have.
fn check_size(context: &Context, spec: &KernelSpec) -> Result<()> {
    let buffers = spec.params().iter().filter(|param| param.kind().access().is_some()).count();
    let size = spec.signature().size().get().saturating_add(buffers * size_of::<u64>());
    let limit = context.device.info.limits.max_param_bytes.get();
    if size <= limit || spec.signature().is_plain() {
        return Ok(());
    }
    let message = format!(
        "kernel `{}` has {size} bytes of parameters with its buffers' offsets, and this device \
         takes {limit}",
        spec.name()
    );
    Err(Error::new(ErrorKind::LimitExceeded, message))
}

fn builtin_named(name: &str) -> Option<Builtin> {
    static BY_NAME: LazyLock<HashMap<String, Builtin>> = LazyLock::new(|| {
        Builtin::all()
            .filter_map(|builtin| Some((builtin.spec()?.name().into(), builtin)))
            .collect()
    });
    BY_NAME.get(name).copied()
}
