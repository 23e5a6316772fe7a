//! Running kernels' Rust bodies on the arguments that the runtime packed.

use super::{fault, memory};
use gangway_core::kernel::{ArgExtras, HostArg, KernelSpec, LaunchConfig, Param, ParamKind};
use gangway_core::{DeviceAddress, HostAddress, Scalar};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

thread_local! {
    static LOADED: RefCell<Option<Vec<Arc<Kernel>>>> = const { RefCell::new(None) };
}

/// Also gives the kernels that `load` makes on this thread.
pub(super) fn loading<T>(load: impl FnOnce() -> T) -> (T, Vec<Arc<Kernel>>) {
    LOADED.set(Some(Vec::new()));
    (load(), LOADED.take().unwrap_or_default())
}

/// What a packet's kernel object points at.
#[repr(C, align(64))]
pub(super) struct Kernel {
    /// The runtime looks here for the sizes of the kernel's stack and registers.
    descriptor: [u8; 64],
    name: String,
    /// The kernels with which the runtime and the backend move memory have none.
    spec: Mutex<Option<Arc<KernelSpec>>>,
    /// For the bytes of each launch that is not plain, the lists of the last such launch.
    launches: Mutex<HashMap<Vec<u8>, Lists>>,
}

/// What a Rust body is told, and machine code would know by itself.
#[derive(Clone)]
pub(super) struct Lists {
    pub(super) extras: ArgExtras,
    pub(super) also_used: Vec<usize>,
}

impl Kernel {
    pub(super) fn new(name: &str) -> Arc<Self> {
        let (spec, launches) = Default::default();
        let kernel = Arc::new(Self { descriptor: [0; 64], name: name.into(), spec, launches });
        LOADED.with_borrow_mut(|all| all.iter_mut().for_each(|all| all.push(kernel.clone())));
        kernel
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn spec(&self) -> Option<Arc<KernelSpec>> {
        self.spec.lock().clone()
    }

    pub(super) fn set_spec(&self, spec: &KernelSpec) {
        *self.spec.lock() = Some(Arc::new(spec.clone()));
    }

    /// Announces a launch that is to be passed `bytes`.
    pub(super) fn expect(&self, bytes: Vec<u8>, lists: Lists) {
        self.launches.lock().insert(bytes, lists);
    }

    pub(super) fn run(&self, config: LaunchConfig, arguments: usize) {
        let at = |start| Packed { start, offset: 0 };
        let Some(spec) = self.spec() else { return self.move_memory(at(arguments)) };
        let lists = self.lists(&spec, arguments);
        let extras = lists.as_ref().map(|lists| &lists.extras);
        let mut also_used = lists.iter().flat_map(|lists| &lists.also_used);
        let mut args = Vec::new();
        for group in spec.signature().split(extras) {
            let (param, count) = (group.param, group.args.len());
            let word = || at(arguments + group.offset.get()).next(param.passed_size().get());
            match param.kind() {
                ParamKind::Scalar => {
                    let scalar = Scalar::from_bits(param.dtype(), word() as u64);
                    args.push((HostArg::Scalar(scalar), DeviceAddress::NULL));
                }
                ParamKind::AlsoUsed(_) => {
                    args.extend(also_used.by_ref().take(count).map(|&it| self.buffer(param, it)));
                }
                // A buffer is like a table with no entries.
                _ => {
                    let mut entries = at(word());
                    args.push(self.buffer(param, entries.start));
                    args.extend((1..count).map(|_| self.buffer(param, entries.next(8))));
                }
            }
        }
        let (args, addresses): (Vec<_>, Vec<_>) = args.into_iter().unzip();
        // SAFETY: each buffer is mapped memory. A race on it is the fault of the code under test.
        unsafe { spec.run_launch_on_host(config, &args, extras, &addresses, &[], &[]) }
            .unwrap_or_else(|error| fault(error));
    }

    /// The lists of the launch whose parameters are at `arguments`, unless it is plain.
    fn lists(&self, spec: &KernelSpec, arguments: usize) -> Option<Lists> {
        let signature = Some(spec.signature()).filter(|signature| !signature.is_plain())?;
        let mut bytes = vec![0; signature.size().get()];
        for (_, place) in signature.passed() {
            let (from, len) = (memory::reach(arguments + place.start, place.len()), place.len());
            // SAFETY: the source is mapped, and both ranges are that long.
            unsafe { from.copy_to(bytes[place].as_mut_ptr(), len) };
        }
        let lists = self.launches.lock().get(&bytes).cloned();
        lists.or_else(|| fault(format_args!("no launch of `{}` was given {bytes:?}", self.name)))
    }

    /// A kernel is told only where a buffer starts, so it may go on to the end of the allocation.
    fn buffer(&self, param: &Param, given: usize) -> (HostArg, DeviceAddress) {
        let (address, len) = match memory::resolve(given) {
            Some(bytes) => bytes,
            None if given == 0 => (HostAddress::new(std::ptr::null::<u8>()), 0),
            None => fault(format_args!(
                "kernel `{}` was given {given:#x} for `{}`, which is not an address on the GPU",
                self.name,
                param.name()
            )),
        };
        (HostArg::Buffer { address, len }, DeviceAddress::new(given as u64))
    }

    fn move_memory(&self, mut packed: Packed) {
        match self.name.as_str() {
            "__amd_rocclr_copyBuffer" => {
                let [from, to, len] = [8, 8, 8].map(|size| packed.next(size));
                memory::copy(to, from, len);
            }
            "__amd_rocclr_fillBufferAligned" => {
                let [to, pattern, count, width, end] =
                    [8, 8, 4, 4, 8].map(|size| packed.next(size));
                memory::repeat(to, end - to, pattern, count * width);
            }
            "gw_copy" => {
                let [to, from, len] = [8, 8, 8].map(|size| packed.next(size));
                memory::copy(to, from, len);
            }
            "gw_copy_rows" => {
                let [to, from, table, len, to_pitch, from_pitch, pieces, all_pieces] =
                    [8; 8].map(|size| packed.next(size));
                let mut numbers = Packed { start: table, offset: 0 };
                for row in 0..all_pieces / pieces {
                    let [to_row, from_row] =
                        if table == 0 { [row; 2] } else { [4, 4].map(|size| numbers.next(size)) };
                    memory::copy(to + to_row * to_pitch, from + from_row * from_pitch, len);
                }
            }
            "gw_fill" => {
                let [to, _word, len] = [8, 8, 8].map(|size| packed.next(size));
                memory::repeat(to, len, packed.start + 8, 8);
            }
            // This prepares `malloc` in kernels, which Rust bodies do not call.
            "__amd_rocclr_initHeap" => {}
            name => fault(format_args!("kernel `{name}` has no Rust body")),
        }
    }
}

/// A launch's arguments, each aligned to its own size.
struct Packed {
    start: usize,
    offset: usize,
}

impl Packed {
    fn next(&mut self, size: usize) -> usize {
        let at = self.offset.next_multiple_of(size);
        self.offset = at + size;
        let mut bytes = [0; 8];
        // SAFETY: the source is mapped, and no argument is wider than the array.
        unsafe { memory::reach(self.start + at, size).copy_to(bytes.as_mut_ptr(), size) };
        usize::from_le_bytes(bytes)
    }
}
