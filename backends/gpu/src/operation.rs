//! A command in the driver's terms: addresses in place of regions.

use crate::allocator::Memory;
use crate::device::Gpu;
use crate::kernel::Kernel;
use crate::row_copy::RowCopy;
use crate::transfer_kernels::launch_config;
use crate::{Driver, Object};
use gangway_core::kernel::{KernelSpec, LaunchConfig};
use gangway_core::{Arg, Command, Error, Launch, Result};
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// What a stream or a graph node is asked to do.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// A copy by the driver.
    Copy(Transfer),
    /// A launch.
    Kernel(KernelCall<'a>),
    /// A graph within a graph.
    Child(Object),
    /// The recording of an event, within a graph.
    RecordEvent(Object),
}

/// A copy with device memory at one end or both. Host memory is given by its host address.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// The first byte written.
    pub to: *mut c_void,
    /// The first byte read.
    pub from: *const c_void,
    /// How many bytes.
    pub len: usize,
    /// Which ends are device memory.
    pub direction: Direction,
}

impl Transfer {
    /// `None` if both ends are host memory.
    #[inline]
    pub(crate) fn between(to: Memory, from: Memory, len: usize) -> Option<Self> {
        let direction = match (from.host, to.host) {
            (Some(_), None) => Direction::Upload,
            (None, Some(_)) => Direction::Download,
            (None, None) => Direction::OnDevice,
            (Some(_), Some(_)) => return None,
        };
        Some(Self { to: to.driver_address(), from: from.driver_address(), len, direction })
    }
}

/// Which way a [`Transfer`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the host to the device.
    Upload,
    /// From the device to the host.
    Download,
    /// Within the device.
    OnDevice,
}

/// A launch.
#[derive(Clone, Copy, Debug)]
pub struct KernelCall<'a> {
    /// The driver's function.
    pub function: Object,
    /// Blocks along each dimension.
    pub grid: [u32; 3],
    /// Threads of a block along each dimension.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared: u32,
    /// Blocks of a cluster along each dimension.
    pub cluster: Option<[u32; 3]>,
    /// Whether all the blocks run at once.
    pub is_cooperative: bool,
    /// A pointer to each argument's value. The driver only reads through them.
    pub arguments: &'a [*mut c_void],
}

impl<'a> KernelCall<'a> {
    /// Gathers the parts of a launch.
    #[inline]
    pub fn new(function: Object, config: LaunchConfig, arguments: &'a [*mut c_void]) -> Self {
        let LaunchConfig { grid, block, cluster, is_cooperative, .. } = config;
        let shared = u32::try_from(config.shared.get()).unwrap_or(u32::MAX);
        Self { function, grid, block, shared, cluster, is_cooperative, arguments }
    }

    /// Whether it takes more than the drivers' plain launch.
    #[inline]
    pub fn has_attributes(&self) -> bool {
        self.cluster.is_some() || self.is_cooperative
    }
}

/// Room on the stack for one launch's arguments, left uninitialised because a launch uses little.
pub(crate) struct Arguments {
    values: [MaybeUninit<u64>; KernelSpec::MAX_PARAMS],
    pointers: [MaybeUninit<*mut c_void>; KernelSpec::MAX_PARAMS],
    /// All the bytes of a launch that is not plain.
    packed: Vec<u8>,
}

impl Arguments {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            values: [const { MaybeUninit::uninit() }; _],
            pointers: [MaybeUninit::uninit(); _],
            packed: Vec::new(),
        }
    }

    /// Translates `launch`.
    ///
    /// # Safety
    ///
    /// The launch's kernel and regions are alive.
    #[inline(always)]
    pub(crate) unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<KernelCall<'_>> {
        // SAFETY: the caller vouches for the kernel.
        let kernel = unsafe { Kernel::of(launch.kernel) };
        // A module's variables follow the parameters, where the driver does not look.
        let words = launch.args.iter().map(|arg| match *arg {
            Arg::Scalar(scalar) => scalar.bits(),
            // SAFETY: the caller vouches for every region.
            Arg::Buffer { region, .. } => unsafe { Memory::at(region) }.device.get(),
            Arg::EmptyBuffer => 0,
        });
        let arguments = match kernel.is_plain {
            true => self.point_at(words),
            // SAFETY: the caller vouches for every region.
            false => unsafe { self.pack(kernel, launch) }?,
        };
        Ok(KernelCall::new(kernel.function(), launch.config, arguments))
    }

    #[inline]
    fn call(
        &mut self,
        kernel: &Kernel,
        config: LaunchConfig,
        words: impl IntoIterator<Item = u64>,
    ) -> Operation<'_> {
        Operation::Kernel(KernelCall::new(kernel.function(), config, self.point_at(words)))
    }

    /// The host is little-endian, so a narrow scalar is found at the start of its word.
    #[inline(always)]
    fn point_at(&mut self, words: impl IntoIterator<Item = u64>) -> &[*mut c_void] {
        let mut count = 0;
        for ((value, pointer), word) in self.values.iter_mut().zip(&mut self.pointers).zip(words) {
            pointer.write(std::ptr::from_mut(value.write(word)).cast());
            count += 1;
        }
        // SAFETY: the loop wrote that many.
        unsafe { self.pointers[..count].assume_init_ref() }
    }

    /// Like [`point_at`](Self::point_at), for a kernel with a struct, a list or an integer to convert.
    ///
    /// # Safety
    ///
    /// The launch's regions are alive.
    #[inline(never)]
    unsafe fn pack(&mut self, kernel: &Kernel, launch: &Launch<'_>) -> Result<&[*mut c_void]> {
        // SAFETY: the caller vouches for every region.
        self.packed = kernel.signature.pack(launch, |region| unsafe { Memory::at(region) }.device);
        let mut resized = kernel.resized.iter().peekable();
        let (slots, mut count) = (self.values.iter_mut().zip(&mut self.pointers), 0);
        for ((value, pointer), (_, place)) in slots.zip(kernel.signature.passed()) {
            let bytes = &self.packed[place];
            pointer.write(match resized.next_if(|integer| integer.index() == count) {
                None => bytes.as_ptr().cast_mut().cast(),
                Some(integer) => {
                    let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                    let word = integer.convert(bits).map_err(|error| kernel.blame(error))?;
                    std::ptr::from_mut(value.write(word)).cast()
                }
            });
            count += 1;
        }
        // SAFETY: the loop wrote that many.
        Ok(unsafe { self.pointers[..count].assume_init_ref() })
    }
}

impl<D: Driver> Gpu<D> {
    /// Translates `command`. The kind of operation depends on the kinds of memory alone, never on
    /// an address or a value, so a node can always be patched with the result.
    ///
    /// # Safety
    ///
    /// The command's handles are alive.
    #[inline]
    pub(crate) unsafe fn lower<'a>(
        &self,
        command: &Command<'_>,
        arguments: &'a mut Arguments,
    ) -> Result<Operation<'a>> {
        // SAFETY: the caller vouches for every region.
        let locate = |region| unsafe { Memory::at(region) };
        let kernels = &self.transfer_kernels;
        match *command {
            Command::Launch(ref launch) => {
                // SAFETY: the contracts are the same.
                unsafe { arguments.launch(launch) }.map(Operation::Kernel)
            }
            Command::Fill { to, pattern } => {
                let bytes = pattern.as_bytes();
                let word = u64::from_le_bytes(std::array::from_fn(|i| bytes[i % bytes.len()]));
                let words = [locate(to).device.get(), word, to.len as u64];
                Ok(arguments.call(&kernels.fill, launch_config(to.len), words))
            }
            Command::Copy { to, from } => {
                let (len, to, from) = (to.len, locate(to), locate(from));
                let Some(transfer) = Transfer::between(to, from, len) else {
                    let words = [to.device.get(), from.device.get(), len as u64];
                    return Ok(arguments.call(&kernels.copy, launch_config(len), words));
                };
                Ok(Operation::Copy(transfer))
            }
            Command::CopyBlocks(ref copy) => {
                // SAFETY: the caller vouches for every region.
                let (config, words) = unsafe { RowCopy::of_blocks(copy) }.launch();
                Ok(arguments.call(&kernels.copy_rows, config, words))
            }
            Command::CopyPitched(ref copy) => {
                // The drivers cannot patch a copy node that has several rows.
                // SAFETY: the caller vouches for every region.
                let (config, words) = unsafe { RowCopy::of_pitched(copy) }.launch();
                Ok(arguments.call(&kernels.copy_rows, config, words))
            }
            _ => Err(Error::unsupported(format_args!("{command:?}"))),
        }
    }
}
