//! Modules: their PTX, and the memory of their variables.

use crate::compiling::{self, Ptx};
use crate::error::Checked;
use crate::machine::{Machine, State};
use crate::memory::{Memory, MemoryKind};
use gangway_compiler::{Names, Source, variable_symbols};
use gangway_core::kernel::{Dialect, ImageFormat, ModuleSpec, Param};
use gangway_core::{ByteSize, Error, ErrorKind, MemoryHandle, Origin, Region, Result};
use gangway_ptx as ptx;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;

/// A module that the user loaded.
#[derive(Debug)]
pub(crate) struct Module {
    /// `None` if it has only images that the simulator cannot read.
    program: Option<Arc<Program>>,
    declared: Vec<Declared>,
}

/// A variable that the user has as a tensor. It is an allocation like any other.
#[derive(Debug)]
pub(crate) struct Declared {
    pub(crate) param: Param,
    pub(crate) region: Region,
    /// Its position among the PTX's variables.
    index: usize,
}

/// Parsed PTX with its variables. Each kernel that is loaded by itself has its own.
#[derive(Debug)]
pub(crate) struct Program {
    ptx: ptx::Module,
    names: Names,
    /// Where each variable is.
    addresses: Vec<u64>,
    undeclared: Option<Mutex<Undeclared>>,
}

/// The variables that only kernels reach, each with its address.
type Undeclared = Vec<(u64, Vec<u8>)>;

pub(crate) fn from_ptx(error: ptx::Error) -> Error {
    let kind = match error {
        ptx::Error::Unsupported { .. } => ErrorKind::Unsupported,
        ptx::Error::Limit { .. } => ErrorKind::LimitExceeded,
        _ => ErrorKind::KernelBuild,
    };
    Error::with_detail(kind, error)
}

impl Program {
    /// Gives each variable memory that holds its initial value. After an error nothing is allocated.
    pub(crate) fn new(
        state: &mut State,
        ptx: Ptx,
        wanted: &[Param],
    ) -> Result<(Self, Vec<Declared>)> {
        let mut declared = Vec::new();
        let placed = place(state, &ptx.module, wanted, &mut declared);
        let (addresses, undeclared) = placed.inspect_err(|_| {
            declared.iter().for_each(|variable| _ = state.remove(variable.region.memory))
        })?;
        let names = Names::new(ptx.module.entries().map(ptx::Entry::name), &ptx.instances);
        let undeclared = (!undeclared.is_empty()).then(|| Mutex::new(undeclared));
        Ok((Self { ptx: ptx.module, names, addresses, undeclared }, declared))
    }

    pub(crate) fn ptx(&self) -> &ptx::Module {
        &self.ptx
    }

    /// The kernel that `name` means in C++.
    pub(crate) fn entry(&self, name: &str) -> Result<ptx::Entry<'_>> {
        let symbol = self.names.symbol(name)?;
        self.ptx.entry(symbol).ok_or_else(|| from_ptx(ptx::Error::NoSuchKernel(symbol.into())))
    }

    pub(crate) fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    /// Nothing orders the launches that use these, so they take turns.
    pub(crate) fn undeclared_variables(&self) -> Option<MutexGuard<'_, Undeclared>> {
        self.undeclared.as_ref().map(Mutex::lock)
    }
}

/// Returns the address of each variable, and the bytes of those that are not `wanted`.
fn place(
    state: &mut State,
    module: &ptx::Module,
    wanted: &[Param],
    declared: &mut Vec<Declared>,
) -> Result<(Vec<u64>, Undeclared)> {
    let variables = module.variables();
    let mut handles: Vec<Option<MemoryHandle>> = vec![None; variables.len()];
    for param in wanted {
        let symbols = variable_symbols(param.name());
        let found = variables.iter().position(|it| symbols.contains(&it.name) && it.size > 0);
        let Some(index) = found.filter(|&index| handles[index].is_none()) else {
            let message = format!("there is no variable `{}`", param.name());
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let (kind, len) = (MemoryKind::Device, variables[index].size);
        let make = || Memory::allocate(kind, len, true);
        let memory = state.add(kind, ByteSize::new(len), Some(Origin::caller()), make)?;
        handles[index] = Some(memory);
        declared.push(Declared { param: param.clone(), region: Region::new(memory, len), index });
    }
    let mut addresses = Vec::with_capacity(variables.len());
    for (variable, handle) in variables.iter().zip(&handles) {
        addresses.push(match handle {
            Some(handle) => state.allocations.get(handle.word())?.address.get(),
            None => state.space.reserve(variable.size, variable.alignment),
        });
    }
    let mut undeclared = Vec::new();
    for ((variable, handle), &address) in variables.iter().zip(&handles).zip(&addresses) {
        let bytes = variable.initial_bytes(&addresses).map_err(from_ptx)?;
        match handle {
            // SAFETY: the allocation is as long as the variable, and no one else knows of it yet.
            Some(handle) => unsafe { state.allocations.get(handle.word())?.initialise(&bytes) },
            None => undeclared.push((address, bytes)),
        }
    }
    Ok((addresses, undeclared))
}

impl Module {
    pub(crate) fn load(machine: &Machine, spec: &ModuleSpec) -> Result<Self> {
        let (image, source) = (spec.image_for(ImageFormat::Ptx), spec.source_for(Dialect::Cuda));
        let others = [ImageFormat::Cubin, ImageFormat::CodeObject, ImageFormat::Vendor];
        let has_other_image = others.into_iter().any(|format| spec.image_for(format).is_some());
        let (name, options) = (spec.name(), spec.options());
        let source = source.map(|text| Source { name, text, options, is_file: true });
        match compiling::ptx(&machine.settings, image, source)? {
            Some(ptx) => {
                let (program, declared) =
                    machine.call(|state| Program::new(state, ptx, spec.variables()))?;
                Ok(Self { program: Some(Arc::new(program)), declared })
            }
            None if spec.variables().is_empty() && has_other_image => {
                Ok(Self { program: None, declared: Vec::new() })
            }
            None => Err(needs_ptx("a module")),
        }
    }

    pub(crate) fn program(&self) -> Option<&Arc<Program>> {
        self.program.as_ref()
    }

    pub(crate) fn declared(&self) -> &[Declared] {
        &self.declared
    }

    /// Whether any of these variables of the PTX is declared.
    pub(crate) fn declares_any(&self, indices: &[usize]) -> bool {
        self.declared.iter().any(|variable| indices.contains(&variable.index))
    }

    pub(crate) fn kernel_names(&self) -> Result<Vec<String>> {
        self.program().map(|it| it.names.list()).ok_or_else(|| needs_ptx("listing its kernels"))
    }

    pub(crate) fn variable(&self, name: &str) -> Result<Region> {
        let found = self.declared.iter().find(|variable| variable.param.name() == name);
        found.map(|variable| variable.region).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("the module declares no variable `{name}`"))
        })
    }

    /// Frees the variables, which no work may be using.
    pub(crate) fn free(&self, state: &mut State) -> Checked {
        let removed: Vec<_> =
            self.declared.iter().map(|it| state.remove(it.region.memory)).collect();
        removed.into_iter().try_for_each(|it| it?.check_unused(&state.schedule.host))
    }
}

fn needs_ptx(what: &str) -> Error {
    let message = format!("on the simulator, {what} needs CUDA source or a PTX image");
    Error::new(ErrorKind::Unsupported, message)
}
