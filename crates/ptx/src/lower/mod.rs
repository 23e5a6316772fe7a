//! Translating a kernel's text, and that of the functions it calls, into a [`Program`].

mod arithmetic;
mod body;
mod control;
mod layout;
mod memory;
mod names;
mod operands;
mod warp;

use crate::alu::Form;
use crate::error::within;
use crate::exec::Register;
use crate::program::{Allocation, CONSTANT, Program, Slot};
use crate::syntax::outline::{Outline, Symbol};
use crate::{Error, Result, address, limits};
use std::collections::HashMap;
use std::sync::Arc;

/// A program in the making, and what its functions share.
struct Builder<'a> {
    outline: &'a Outline,
    program: Program,
    constants: HashMap<u64, Slot>,
    /// The window of each of the module's shared variables that the kernel can reach.
    windows: HashMap<usize, usize>,
    forms: HashMap<&'a str, Option<Form>>,
}

pub(crate) fn program(outline: &Arc<Outline>, index: usize) -> Result<Program> {
    if let Some(line) = outline.functions[index].cluster_line {
        return Err(Error::unsupported(line, ".reqnctapercluster"));
    }
    let reachable = outline.reachable(index);
    let program = Program {
        outline: outline.clone(),
        index,
        code: Vec::new(),
        functions: Vec::new(),
        callees: HashMap::new(),
        constants: vec![Register::splat(0)],
        shared: vec![Allocation {
            name: "dynamic".into(),
            element_size: 1,
            ..Allocation::default()
        }],
        locals: Vec::new(),
        variables: Vec::new(),
        static_shared: outline.static_shared(&reachable),
        has_irregular_order: false,
    };
    within(program.entry().parameter_bytes(), limits::PARAMETER_BYTES, "bytes of parameters")?;
    within(program.static_shared, limits::SHARED_BYTES, "bytes of shared memory")?;
    let constants = HashMap::from([(0, CONSTANT)]);
    let mut builder =
        Builder { outline, program, constants, windows: HashMap::new(), forms: HashMap::new() };

    let mut functions = vec![&outline.functions[index]];
    for symbol in reachable {
        match symbol {
            Symbol::Variable(index) => builder.program.variables.push(index),
            Symbol::Shared(index) => builder.place_shared(index)?,
            Symbol::Function(index) => {
                let function = &outline.functions[index];
                if !function.is_kernel && function.definition.is_some() {
                    builder.program.callees.insert(index, functions.len());
                    functions.push(function);
                }
            }
            Symbol::External => {}
        }
    }
    functions.into_iter().try_for_each(|function| body::translate(&mut builder, function))?;
    Ok(builder.program)
}

impl Builder<'_> {
    fn place_shared(&mut self, index: usize) -> Result<()> {
        let (variable, shared) = (&self.outline.shared[index], &mut self.program.shared);
        let (name, element_size) = (variable.name.clone(), variable.element.ty.bytes());
        let start = shared[address::DYNAMIC_WINDOW].start;
        let Some(len) = variable.size else {
            shared[address::DYNAMIC_WINDOW] = Allocation { name, start, len: 0, element_size };
            self.windows.insert(index, address::DYNAMIC_WINDOW);
            return Ok(());
        };
        // An aligned access is then aligned in the block's memory too.
        shared[address::DYNAMIC_WINDOW].start += len.next_multiple_of(32);
        self.windows.insert(index, shared.len());
        shared.push(Allocation { name, start, len, element_size });
        within(shared.len(), limits::VARIABLES, "shared variables")
    }

    fn constant(&mut self, value: u64) -> Result<Slot> {
        let pool = &mut self.program.constants;
        within(pool.len(), limits::CONSTANTS, "constants")?;
        Ok(*self.constants.entry(value).or_insert_with(|| {
            pool.push(Register::splat(value));
            CONSTANT | (pool.len() - 1) as Slot
        }))
    }
}
