//! A parsed module, and what a host can ask of it.

use crate::syntax::outline::{Function, Outline, Symbol};
use crate::{Error, Kernel, Result, address, lower};
use std::fmt;
use std::sync::Arc;

/// A PTX module whose declarations have been read. Clones share it.
#[derive(Clone)]
pub struct Module(Arc<Outline>);

impl Module {
    /// Reads a module. A byte order mark before it and NULs after it are ignored. Instructions are
    /// read by [`load`](Self::load), so a bad one fails only the kernels that need it.
    pub fn parse(text: &str) -> Result<Self> {
        Outline::parse(text).map(Arc::new).map(Self)
    }

    /// The major and minor version that `.version` names.
    pub fn version(&self) -> Option<(u32, u32)> {
        self.0.version
    }

    /// The architecture that `.target` names: 80 for `sm_80`.
    pub fn target(&self) -> Option<u32> {
        self.0.target
    }

    /// The kernels that the module defines.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        (0..self.0.functions.len()).filter_map(|index| self.entry_at(index))
    }

    /// The kernel of this name.
    pub fn entry(&self, name: &str) -> Option<Entry<'_>> {
        let &Symbol::Function(index) = self.0.symbols.get(name)? else { return None };
        self.entry_at(index)
    }

    fn entry_at(&self, index: usize) -> Option<Entry<'_>> {
        self.0.functions[index].is_kernel.then_some(Entry { outline: &self.0, index })
    }

    /// The `.global` and `.const` variables. The host owns their memory: it gives each an address
    /// and its [initial bytes](Variable::initial_bytes), and lends them to each launch.
    pub fn variables(&self) -> &[Variable] {
        &self.0.variables
    }

    /// Translates a kernel and the functions that it calls, or names what the interpreter lacks.
    pub fn load(&self, name: &str) -> Result<Kernel> {
        let entry = self.entry(name).ok_or_else(|| Error::NoSuchKernel(name.into()))?;
        lower::program(&self.0, entry.index).map(Kernel::new)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("entries", &Vec::from_iter(self.entries())).finish()
    }
}

/// What a module declares about one of its kernels.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub(crate) outline: &'a Outline,
    pub(crate) index: usize,
}

impl<'a> Entry<'a> {
    fn function(self) -> &'a Function {
        &self.outline.functions[self.index]
    }

    /// Its name, mangled as it is in the PTX.
    pub fn name(self) -> &'a str {
        &self.function().name
    }

    /// Its parameters, in order.
    pub fn parameters(self) -> &'a [Parameter] {
        &self.function().parameters
    }

    /// The bytes from the start of the first parameter to the end of the last.
    pub fn parameter_bytes(self) -> usize {
        self.parameters().last().map_or(0, |last| last.offset + last.size)
    }

    /// The bytes of static shared memory that it and the functions that it calls declare.
    pub fn static_shared(self) -> usize {
        self.outline.static_shared(&self.outline.reachable(self.index))
    }

    /// The most threads in a block that `.maxntid` allows.
    pub fn max_threads(self) -> Option<u32> {
        self.function().max_threads.map(|sizes| sizes.into_iter().fold(1, u32::saturating_mul))
    }

    /// The size of block that `.reqntid` demands.
    pub fn required_block(self) -> Option<[u32; 3]> {
        self.function().required_threads
    }
}

impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Entry").field(&self.name()).finish()
    }
}

/// Where one parameter lies in [`Launch::parameters`](crate::Launch::parameters).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the PTX.
    pub name: String,
    /// Its first byte.
    pub offset: usize,
    /// Its length in bytes.
    pub size: usize,
    /// What its offset is a multiple of.
    pub alignment: usize,
    /// What its type says of it.
    pub kind: ParameterKind,
}

/// What a [`Parameter`]'s bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParameterKind {
    /// An integer or a pointer.
    Integer,
    /// A floating-point number.
    Float,
    /// Untyped bits, as a struct is.
    Bits,
}

/// The state space of a [`Variable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VariableSpace {
    /// `.global`, which is `__device__`.
    Global,
    /// `.const`, which is `__constant__`. Kernels may not write it.
    Const,
}

/// A part of a variable's initial value that is the address of a variable or a function.
#[derive(Clone, Debug)]
pub(crate) struct Relocation {
    pub(crate) offset: usize,
    pub(crate) size: usize,
    pub(crate) symbol: Symbol,
    pub(crate) addend: u64,
    pub(crate) shift: u32,
}

/// A variable of a module, which keeps its value between launches.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name, mangled as it is in the PTX.
    pub name: String,
    /// Its state space.
    pub space: VariableSpace,
    /// Its length in bytes.
    pub size: usize,
    /// What its address must be a multiple of.
    pub alignment: usize,
    pub(crate) element_size: usize,
    /// Its first bytes. The rest are zero.
    pub(crate) initial: Vec<u8>,
    pub(crate) relocations: Vec<Relocation>,
}

impl Variable {
    /// What it holds when its module is loaded, all of which counts as written. It may point to
    /// other variables, so this takes the address of each of [`Module::variables`].
    pub fn initial_bytes(&self, addresses: &[u64]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size];
        bytes[..self.initial.len()].copy_from_slice(&self.initial);
        for &Relocation { offset, size, symbol, addend, shift } in &self.relocations {
            let target = match symbol {
                Symbol::Function(index) => Some(address::FUNCTIONS + index as u64),
                Symbol::Variable(index) => addresses.get(index).copied(),
                Symbol::Shared(_) | Symbol::External => None,
            };
            let target = target.ok_or_else(|| {
                Error::InvalidLaunch(format!(
                    "`{}` points to a variable with no address",
                    self.name
                ))
            })?;
            let value = target.wrapping_add(addend) >> shift;
            bytes[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        Ok(bytes)
    }
}
