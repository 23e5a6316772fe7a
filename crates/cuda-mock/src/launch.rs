//! Launches: their limits, and the forms that their arguments take.

use crate::call::Call;
use crate::device::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use crate::ffi::{In, exports};
use crate::function::Function;
use crate::handle::Handle;
use crate::status::{Result, Status, ensure, unsupported, valid};
use crate::stream::Stream;
use crate::work::Work;
use gangway_core::ByteSize;
use gangway_core::kernel::LaunchConfig;
use gangway_sim::raw::Launch;
use std::sync::Arc;

/// The keys of a launch's `extra` list.
const END: usize = 0;
const BUFFER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// A pointer to each argument, or else an `extra` list that gives them all in one buffer.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Arguments {
    pointers: In<In<u8>>,
    extra: In<In<u8>>,
}

#[derive(Clone)]
pub(crate) struct Kernel {
    pub(crate) function: Handle<Function>,
    pub(crate) launch: Arc<Launch>,
    /// Whether its arguments came as one buffer.
    is_packed: bool,
    /// Whether a node was given it as a `CUkernel`.
    pub(crate) is_library_kernel: bool,
}

impl Kernel {
    /// The list that its arguments came in, pointing at its own copy of them.
    pub(crate) fn argument_list(&self, function: &Function) -> Arc<[usize]> {
        let bytes = &self.launch.parameters;
        let start = bytes.as_ptr().expose_provenance();
        if !self.is_packed {
            return function.parameters.iter().map(|it| start + it.offset).collect();
        }
        // The size is kept after the list's end.
        let mut list = Arc::new([BUFFER, start, BUFFER_SIZE, 0, END, bytes.len()]);
        let words = Arc::make_mut(&mut list);
        words[3] = (&raw const words[5]).expose_provenance();
        list
    }

    /// `list` is its [`argument_list`](Self::argument_list).
    pub(crate) fn arguments(&self, list: &[usize]) -> Arguments {
        let list = In::lend(list);
        match self.is_packed {
            true => Arguments { pointers: In::NULL, extra: list },
            false => Arguments { pointers: list, extra: In::NULL },
        }
    }
}

/// A `CUlaunchAttributeID`.
pub(crate) const COOPERATIVE: u32 = 2;

/// The start of `CUlaunchAttributeValue`.
pub(crate) type AttributeValue = [u32; 3];

/// `CUlaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    id: u32,
    _padding: u32,
    value: AttributeValue,
    _rest: [u32; 13],
}

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: Handle<Stream>,
    attributes: In<Attribute>,
    attribute_count: u32,
}

pub(crate) fn shape(grid: [u32; 3], block: [u32; 3], shared: u32) -> LaunchConfig {
    LaunchConfig::new(grid, block).with_shared(ByteSize::new(shared as usize))
}

/// Applies a `CUlaunchAttributeID`.
pub(crate) fn apply(config: &mut LaunchConfig, id: u32, value: AttributeValue) -> Result {
    match id {
        COOPERATIVE => config.is_cooperative = value[0] != 0,
        4 if value.iter().any(|&blocks| blocks > 1) => {
            return Err(Status::INVALID_CLUSTER_SIZE.because("a mock GPU has no clusters"));
        }
        // These change only how fast it runs: caches, scheduling, an early start, and priority.
        0 | 1 | 3..=6 | 8..=10 | 14 => {}
        7..=20 => return Err(unsupported(&format!("launch attribute {id}"))),
        _ => return Err(Status::INVALID_VALUE.into()),
    }
    Ok(())
}

impl Config {
    pub(crate) fn launch_config(self) -> Result<LaunchConfig> {
        let mut config = shape(self.grid, self.block, self.shared);
        // SAFETY: the caller gives the count.
        let attributes = unsafe { self.attributes.list(self.attribute_count as usize) }?;
        attributes
            .into_iter()
            .try_for_each(|it| apply(&mut config, it.id, it.value))
            .map(|()| config)
    }
}

impl Arguments {
    /// The bytes of a function's parameters, each at its offset.
    fn pack(self, function: &Function) -> Result<Vec<u8>> {
        let len = function.parameters.last().map_or(0, |last| last.offset + last.size);
        valid(self.pointers.is_null() || self.extra.is_null())?;
        if !self.extra.is_null() {
            let (buffer, given) = self.buffer()?;
            ensure(given <= len, Status::LAUNCH_OUT_OF_RESOURCES)?;
            // SAFETY: the caller gives the buffer's size.
            return valid(given == len).and_then(|()| unsafe { buffer.list(len) });
        }
        let mut bytes = vec![0; len];
        for (index, parameter) in function.parameters.iter().enumerate() {
            // SAFETY: the caller gives a pointer for each of the kernel's parameters, to its bytes.
            let value = unsafe { self.pointers.at(index)?.list(parameter.size) }?;
            bytes[parameter.offset..][..parameter.size].copy_from_slice(&value);
        }
        Ok(bytes)
    }

    fn buffer(self) -> Result<(In<u8>, usize)> {
        let (mut buffer, mut size, mut index) = (None, None, 0);
        loop {
            // SAFETY: the list is keys and their values, up to its end, and a size is a `size_t`.
            unsafe {
                match self.extra.at(index)?.address() {
                    END => return Ok(buffer.zip(size).ok_or(Status::INVALID_VALUE)?),
                    BUFFER => buffer = Some(self.extra.at(index + 1)?),
                    BUFFER_SIZE => size = Some(self.extra.at(index + 1)?.cast().get()?),
                    _ => return Err(Status::INVALID_VALUE.into()),
                }
            }
            index += 2;
        }
    }
}

impl Call {
    pub(crate) fn check_config(&self, function: Handle<Function>, config: LaunchConfig) -> Result {
        let function = self.functions.get(function)?;
        let fits =
            |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&sizes[i]));
        valid(fits(config.grid, MAX_GRID) && fits(config.block, MAX_BLOCK))?;
        let (threads, shared) = (config.block.into_iter().product(), config.shared.get());
        valid(threads <= function.max_threads && shared <= function.max_dynamic_shared as usize)?;
        valid(function.required_block.is_none_or(|required| required == config.block))?;
        let at_once = function.blocks_per_multiprocessor(threads, shared) * MULTIPROCESSORS;
        let blocks = config.grid.into_iter().fold(1, u32::saturating_mul);
        ensure(!config.is_cooperative || blocks <= at_once, Status::COOPERATIVE_LAUNCH_TOO_LARGE)
    }

    /// Checks a launch, and copies its arguments.
    pub(crate) fn kernel(
        &self,
        handle: Handle<Function>,
        config: LaunchConfig,
        arguments: Arguments,
    ) -> Result<Kernel> {
        self.check_config(handle, config)?;
        let function = self.functions.get(handle)?;
        let lacking = |error| {
            Status::NOT_SUPPORTED.because(format!("the interpreter cannot run the kernel: {error}"))
        };
        let launch = Launch {
            kernel: function.kernel.clone().map_err(lacking)?,
            gpu: self.gpu_of(function.context)?,
            config,
            parameters: arguments.pack(function)?,
            variables: function.variables.clone(),
            print: crate::process::print,
        };
        let (launch, is_packed) = (Arc::new(launch), !arguments.extra.is_null());
        Ok(Kernel { function: handle, launch, is_packed, is_library_kernel: false })
    }

    fn launch(
        &mut self,
        function: Handle<Function>,
        config: LaunchConfig,
        stream: Handle<Stream>,
        arguments: Arguments,
    ) -> Result {
        let stream = self.stream_for_work(stream)?;
        ensure(
            self.functions.get(function)?.context == self.context_of(stream)?,
            Status::INVALID_HANDLE,
        )?;
        let kernel = self.kernel(function, config, arguments)?;
        self.enqueue(stream, Work::Kernel(kernel))
    }
}

exports!(
    fn cuLaunchKernel(
        call: &mut Call,
        function: Handle<Function>,
        x: u32,
        y: u32,
        z: u32,
        width: u32,
        height: u32,
        depth: u32,
        shared: u32,
        stream: Handle<Stream>,
        pointers: In<In<u8>>,
        extra: In<In<u8>>,
    ) -> Result {
        let config = shape([x, y, z], [width, height, depth], shared);
        call.launch(function, config, stream, Arguments { pointers, extra })
    }

    fn cuLaunchCooperativeKernel(
        call: &mut Call,
        function: Handle<Function>,
        x: u32,
        y: u32,
        z: u32,
        width: u32,
        height: u32,
        depth: u32,
        shared: u32,
        stream: Handle<Stream>,
        pointers: In<In<u8>>,
    ) -> Result {
        let config = shape([x, y, z], [width, height, depth], shared).cooperative();
        call.launch(function, config, stream, Arguments { pointers, extra: In::NULL })
    }

    fn cuLaunchKernelEx(
        call: &mut Call,
        config: In<Config>,
        function: Handle<Function>,
        pointers: In<In<u8>>,
        extra: In<In<u8>>,
    ) -> Result {
        let config = config.get()?;
        call.launch(function, config.launch_config()?, config.stream, Arguments { pointers, extra })
    }
);
