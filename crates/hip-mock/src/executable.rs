//! Loaded code objects, with their kernels and their variables.

use super::agent::Agent;
use super::kernel::Kernel;
use super::{Out, Status, hsa, memory, succeed};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::sync::Arc;

/// What an `hsa_code_object_reader_t` points at: the first bytes of each variable, by its name.
struct Reader(HashMap<String, Vec<u8>>);

/// What an `hsa_executable_t` points at.
#[derive(Default)]
struct Executable {
    /// The variables that are yet to be asked for, and so have no memory.
    variables: HashMap<String, Vec<u8>>,
    /// Boxed, because the runtime holds their addresses.
    symbols: HashMap<String, Box<Symbol>>,
}

enum Symbol {
    Kernel(Arc<Kernel>),
    Variable { address: usize, len: usize },
}

impl Drop for Symbol {
    fn drop(&mut self) {
        if let Self::Variable { address, .. } = *self {
            memory::free(address);
        }
    }
}

fn variables(code: &[u8]) -> Option<HashMap<String, Vec<u8>>> {
    let file = object::File::parse(code).ok()?;
    let variable = |symbol: object::Symbol<'_, '_>| {
        let name = symbol.name().ok().filter(|name| !name.ends_with(".kd"))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        // A variable that starts as zeros has no bytes in the file.
        let bytes = section.data_range(symbol.address(), symbol.size()).ok()?;
        Some((name.into(), bytes.map_or(vec![0; symbol.size() as usize], Vec::from)))
    };
    let data = file.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Data);
    Some(data.filter_map(variable).collect())
}

extern "C" fn host_address_of_code(code: usize, host: Out) -> Status {
    host.put(code)
}

succeed!(hsa_executable_freeze, hsa_executable_iterate_symbols);

hsa! {
    /// Of the loader's extension, the runtime calls only the first function.
    fn hsa_system_get_major_extension_table(extension: u16, _: u16, _: usize, table: Out) -> Status {
        const AMD_LOADER: u16 = 0x201;
        match extension {
            AMD_LOADER => table.put(host_address_of_code as *const ()),
            _ => Status::SUCCESS,
        }
    }

    fn hsa_code_object_reader_create_from_memory(code: *const u8, len: usize, reader: Out) -> Status {
        // SAFETY: the runtime passes a code object of that length.
        let code = unsafe { std::slice::from_raw_parts(code, len) };
        variables(code).map_or(Status::INVALID_ARGUMENT, |all| reader.put(Box::new(Reader(all))))
    }

    fn hsa_code_object_reader_destroy(_: Box<Reader>) -> Status {
        Status::SUCCESS
    }

    fn hsa_executable_create_alt(_: u32, _: u32, _options: usize, executable: Out) -> Status {
        executable.put(Box::<Executable>::default())
    }

    fn hsa_executable_load_agent_code_object(
        executable: &mut Executable,
        _: Agent,
        reader: &Reader,
    ) -> Status {
        executable.variables.clone_from(&reader.0);
        Status::SUCCESS
    }

    fn hsa_executable_destroy(_: Box<Executable>) -> Status {
        Status::SUCCESS
    }

    fn hsa_executable_get_symbol_by_name(
        executable: &mut Executable,
        name: *const c_char,
        agent: &Agent,
        symbol: Out,
    ) -> Status {
        // SAFETY: the runtime passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
        if let Some(bytes) = executable.variables.remove(&name) {
            let len = bytes.len();
            let Some(address) = memory::allocate(*agent, len) else {
                return Status::OUT_OF_RESOURCES;
            };
            // SAFETY: the new memory is that long.
            unsafe { memory::reach(address, len).copy_from(bytes.as_ptr(), len) };
            executable.symbols.insert(name.clone(), Box::new(Symbol::Variable { address, len }));
        } else if let Some(kernel) = name.strip_suffix(".kd") {
            let new = || Box::new(Symbol::Kernel(Kernel::new(kernel)));
            executable.symbols.entry(name.clone()).or_insert_with(new);
        }
        let found = executable.symbols.get(&name);
        found.map_or(Status::INVALID_ARGUMENT, |found| symbol.put::<&Symbol>(found))
    }

    fn hsa_executable_symbol_get_info(symbol: &Symbol, attribute: u32, value: Out) -> Status {
        const TYPE: u32 = 0;
        const VARIABLE_SIZE: u32 = 9;
        const DYNAMIC_CALL_STACK: u32 = 15;
        const VARIABLE_ADDRESS: u32 = 21;
        const KERNEL_OBJECT: u32 = 22;
        match (symbol, attribute) {
            (_, TYPE) => value.put(u32::from(matches!(symbol, Symbol::Kernel(_)))),
            (Symbol::Kernel(_), DYNAMIC_CALL_STACK) => value.put(false),
            (Symbol::Kernel(kernel), KERNEL_OBJECT) => value.put(Arc::as_ptr(kernel)),
            (&Symbol::Variable { len, .. }, VARIABLE_SIZE) => value.put(len as u32),
            (&Symbol::Variable { address, .. }, VARIABLE_ADDRESS) => value.put(address),
            _ => Status::INVALID_ARGUMENT,
        }
    }
}
