//! Loading kernels, and running their Rust bodies on the arguments that the runtime packed.

use super::{Out, Status, fault, hsa, memory, succeed};
use gangway_core::kernel::{HostArg, KernelSpec, LaunchConfig, Param, ParamKind};
use gangway_core::{DeviceAddress, HostAddress, Scalar};
use std::cell::RefCell;
use std::ffi::{CStr, c_char};

thread_local! {
    static LOADING: RefCell<Option<KernelSpec>> = const { RefCell::new(None) };
}

/// Gives the kernel that `load` makes on this thread the body of `spec`.
pub(super) fn loading<T>(spec: &KernelSpec, load: impl FnOnce() -> T) -> T {
    LOADING.set(Some(spec.clone()));
    let loaded = load();
    LOADING.take();
    loaded
}

/// What a packet's kernel object points at.
#[repr(C, align(64))]
pub(super) struct Kernel {
    /// The runtime looks here for the sizes of the kernel's stack and registers.
    descriptor: [u8; 64],
    name: String,
    /// The kernels with which the runtime and the backend move memory have none.
    spec: Option<KernelSpec>,
}

impl Kernel {
    pub(super) fn run(&self, config: LaunchConfig, arguments: usize) {
        let mut packed = Packed { start: arguments, offset: 0 };
        let Some(spec) = &self.spec else { return self.move_memory(packed) };
        let (args, addresses): (Vec<_>, Vec<_>) =
            spec.params().iter().map(|param| self.unpack(&mut packed, param)).unzip();
        // SAFETY: each buffer is mapped memory. A race on it is the fault of the code under test.
        unsafe { spec.run_on_host_tracked(config, &args, None, &addresses, &[]) }
            .unwrap_or_else(|error| fault(error));
    }

    /// A kernel is told only where a buffer starts, so it may go on to the end of the allocation.
    fn unpack(&self, packed: &mut Packed, param: &Param) -> (HostArg, DeviceAddress) {
        if param.kind() == ParamKind::Scalar {
            let bits = packed.next(param.dtype().alignment().get()) as u64;
            return (HostArg::Scalar(Scalar::from_bits(param.dtype(), bits)), DeviceAddress::NULL);
        }
        let given = packed.next(8);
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

/// What an `hsa_executable_t` points at: the kernels that were asked of one code object.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the runtime holds their addresses")]
struct Executable(Vec<Box<Kernel>>);

extern "C" fn host_address_of_code(code: usize, host: Out) -> Status {
    host.put(code)
}

succeed!(
    hsa_code_object_reader_destroy,
    hsa_executable_load_agent_code_object,
    hsa_executable_freeze,
    hsa_executable_iterate_symbols,
);

hsa! {
    /// Of the loader's extension, the runtime calls only the first function.
    fn hsa_system_get_major_extension_table(extension: u16, _: u16, _: usize, table: Out) -> Status {
        const AMD_LOADER: u16 = 0x201;
        match extension {
            AMD_LOADER => table.put(host_address_of_code as *const ()),
            _ => Status::SUCCESS,
        }
    }

    fn hsa_code_object_reader_create_from_memory(code: usize, _len: usize, reader: Out) -> Status {
        reader.put(code)
    }

    fn hsa_executable_create_alt(_: u32, _: u32, _options: usize, executable: Out) -> Status {
        executable.put(Box::<Executable>::default())
    }

    fn hsa_executable_destroy(_: Box<Executable>) -> Status {
        Status::SUCCESS
    }

    fn hsa_executable_get_symbol_by_name(
        executable: &mut Executable,
        name: *const c_char,
        _agent: usize,
        symbol: Out,
    ) -> Status {
        // SAFETY: the runtime passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let name = name.trim_end_matches(".kd").to_owned();
        let spec = LOADING.with_borrow(Option::clone).filter(|spec| spec.name() == name);
        executable.0.push(Box::new(Kernel { descriptor: [0; 64], name, spec }));
        symbol.put::<Option<&Kernel>>(executable.0.last().map(Box::as_ref))
    }

    fn hsa_executable_symbol_get_info(kernel: &Kernel, attribute: u32, value: Out) -> Status {
        const DYNAMIC_CALL_STACK: u32 = 15;
        const KERNEL_OBJECT: u32 = 22;
        match attribute {
            DYNAMIC_CALL_STACK => value.put(false),
            KERNEL_OBJECT => value.put(kernel),
            _ => Status::INVALID_ARGUMENT,
        }
    }
}
