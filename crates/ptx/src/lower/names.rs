//! What the names in a function stand for, scope by scope.

use crate::error::within;
use crate::program::{Pc, Slot, Span};
use crate::syntax::outline::Symbol;
use crate::types::Type;
use crate::{Result, limits};
use std::collections::HashMap;

/// The register that results written to `_` go to.
pub(super) const SINK: Slot = 0;
/// The register that holds the carry flag.
pub(super) const CARRY: Slot = 1;

#[derive(Clone, Debug)]
pub(super) enum Binding {
    Register(Slot, Type),
    /// A local variable, by its index in the function.
    Local(usize),
    /// A `.param` variable other than a kernel's parameter.
    Argument(Span),
    /// A kernel's parameter, by its offset.
    Parameter(usize),
    Symbol(Symbol),
}

#[derive(Default)]
struct Scope<'a> {
    parent: Option<usize>,
    depth: usize,
    names: HashMap<&'a str, Binding>,
    /// The count in each declaration such as `%r<8>`. Its registers are bound as they are used.
    families: HashMap<&'a str, (u32, Type)>,
    labels: HashMap<&'a str, Pc>,
    /// The end of the `.param` variables of this scope and those around it.
    arguments_end: usize,
}

pub(super) struct Names<'a> {
    /// Closed scopes are kept, since labels are resolved at the end of the function.
    scopes: Vec<Scope<'a>>,
    pub(super) current: usize,
    pub(super) registers: Slot,
    /// The most bytes of `.param` variables that are in scope at once.
    pub(super) argument_bytes: usize,
}

impl<'a> Names<'a> {
    pub(super) fn new() -> Self {
        Self { scopes: vec![Scope::default()], current: 0, registers: 2, argument_bytes: 0 }
    }

    pub(super) fn open(&mut self) -> Result<()> {
        let Scope { depth, arguments_end, .. } = self.scopes[self.current];
        let (parent, depth) = (Some(self.current), depth + 1);
        self.current = self.scopes.len();
        self.scopes.push(Scope { parent, depth, arguments_end, ..Scope::default() });
        within(self.scopes.len(), limits::INSTRUCTIONS, "scopes")?;
        within(depth, limits::NESTING, "nested braces")
    }

    /// Returns whether the body is still open.
    pub(super) fn close(&mut self) -> bool {
        self.current = self.scopes[self.current].parent.unwrap_or(0);
        self.current != 0
    }

    pub(super) fn fresh(&mut self) -> Slot {
        self.registers += 1;
        self.registers - 1
    }

    pub(super) fn bind(&mut self, name: &'a str, binding: Binding) {
        self.scopes[self.current].names.insert(name, binding);
    }

    pub(super) fn bind_family(&mut self, prefix: &'a str, count: u32, ty: Type) {
        self.scopes[self.current].families.insert(prefix, (count, ty));
    }

    /// Returns whether the label is new in its scope.
    pub(super) fn bind_label(&mut self, name: &'a str, pc: Pc) -> bool {
        self.scopes[self.current].labels.insert(name, pc).is_none()
    }

    /// Makes room for a `.param` variable until the end of the scope.
    pub(super) fn reserve_argument(&mut self, size: usize, alignment: usize) -> Span {
        let end = &mut self.scopes[self.current].arguments_end;
        let start = end.next_multiple_of(alignment.max(8));
        *end = start + size;
        self.argument_bytes = self.argument_bytes.max(*end);
        start..*end
    }

    pub(super) fn find(&mut self, name: &'a str) -> Option<Binding> {
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        let mut next = Some(self.current);
        while let Some(index) = next {
            let scope = &self.scopes[index];
            if let Some(binding) = scope.names.get(name) {
                return Some(binding.clone());
            }
            let member = |len: usize| {
                let (prefix, number) = name.split_at(name.len() - len);
                let &(count, ty) = scope.families.get(prefix)?;
                (number.parse::<u32>().ok()? < count).then_some(ty)
            };
            if let Some(ty) = (1..=digits).rev().find_map(member) {
                let binding = Binding::Register(self.fresh(), ty);
                self.scopes[index].names.insert(name, binding.clone());
                return Some(binding);
            }
            next = scope.parent;
        }
        None
    }

    pub(super) fn find_label(&self, name: &str, scope: usize) -> Option<Pc> {
        std::iter::successors(Some(scope), |&index| self.scopes[index].parent)
            .find_map(|index| self.scopes[index].labels.get(name).copied())
    }
}
