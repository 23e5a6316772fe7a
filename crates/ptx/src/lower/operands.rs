//! Turning operands into registers and constants.

use super::body::Body;
use super::names::{Binding, SINK};
use crate::program::{Op, Slot, Special, ZERO};
use crate::syntax::operand::Operand;
use crate::syntax::outline::Symbol;
use crate::types::Type;
use crate::{Error, Result, address};

impl<'a> Body<'a, '_> {
    pub(super) fn find(&mut self, name: &'a str) -> Option<Binding> {
        let in_module = || self.builder.outline.symbols.get(name).copied().map(Binding::Symbol);
        self.names.find(name).or_else(in_module)
    }

    pub(super) fn register(&mut self, name: &'a str) -> Result<Slot> {
        match self.names.find(name) {
            Some(Binding::Register(slot, _)) => Ok(slot),
            _ if name == "_" => Ok(SINK),
            _ => Err(self.invalid(format!("`{name}` is not a declared register"))),
        }
    }

    pub(super) fn output(&mut self, operand: &Operand<'a>) -> Result<Slot> {
        match operand.elements() {
            [Operand::Name(name, 0)] => self.register(name),
            _ => Err(self.wrong_operands()),
        }
    }

    /// The two registers of `d|p`, or of `d` and the sink.
    pub(super) fn output_pair(&mut self, operand: &Operand<'a>) -> Result<[Slot; 2]> {
        match operand {
            Operand::Both(first, second) => Ok([self.register(first)?, self.register(second)?]),
            _ => Ok([self.output(operand)?, SINK]),
        }
    }

    pub(super) fn outputs(&mut self, vector: &Operand<'a>, count: usize) -> Result<Vec<Slot>> {
        self.elements(vector, count)?.iter().map(|element| self.output(element)).collect()
    }

    pub(super) fn inputs(
        &mut self,
        vector: &Operand<'a>,
        count: usize,
        ty: Type,
    ) -> Result<Vec<Slot>> {
        self.elements(vector, count)?.iter().map(|element| self.input(element, ty)).collect()
    }

    fn elements<'o>(&self, vector: &'o Operand<'a>, count: usize) -> Result<&'o [Operand<'a>]> {
        Some(vector.elements())
            .filter(|all| all.len() == count)
            .ok_or_else(|| self.wrong_operands())
    }

    pub(super) fn input(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Slot> {
        match *operand.elements() {
            [Operand::Literal(literal)] => self.builder.constant(literal.bits(ty)),
            [Operand::Name(name, offset)] => self.value(name, offset),
            [Operand::Not(name)] => {
                let predicate = self.register(name)?;
                self.compute("not.pred", &[predicate])
            }
            _ => Err(self.wrong_operands()),
        }
    }

    /// The base and the offset of `[base + offset]`.
    pub(super) fn address(&mut self, operand: &Operand<'a>) -> Result<(Slot, u64)> {
        match *operand {
            Operand::Address(Some(base), offset) => Ok((self.value(base, 0)?, offset)),
            Operand::Address(None, offset) => Ok((ZERO, offset)),
            _ => Err(self.wrong_operands()),
        }
    }

    /// A register's value or a variable's address, plus `offset`. A shared or local address is
    /// generic, which serves in its own space too, since that looks only at the lower 32 bits.
    fn value(&mut self, name: &'a str, offset: u64) -> Result<Slot> {
        let lacking = Error::unsupported;
        let base = match self.find(name) {
            Some(Binding::Register(slot, _)) if offset == 0 => return Ok(slot),
            Some(Binding::Register(..)) => return Err(self.wrong_operands()),
            Some(Binding::Local(index)) => {
                return Ok(self.temporary(Op::LocalAddress(index, offset), &[]));
            }
            Some(Binding::Argument(span)) => {
                let offset = offset.wrapping_add(span.start as u64);
                return Ok(self.temporary(Op::LocalAddress(0, offset), &[]));
            }
            Some(Binding::Symbol(Symbol::Variable(index))) => {
                return Ok(self.temporary(Op::VariableAddress(index, offset), &[]));
            }
            Some(Binding::Parameter(start)) => {
                address::LOCAL + address::window_start(address::PARAMETER_WINDOW) + start as u64
            }
            Some(Binding::Symbol(Symbol::Shared(index))) => {
                match self.builder.windows.get(&index) {
                    Some(&window) => address::SHARED + address::window_start(window),
                    None => {
                        return Err(self.invalid(format!("`{name}` is used before it is declared")));
                    }
                }
            }
            Some(Binding::Symbol(Symbol::Function(index))) => address::FUNCTIONS + index as u64,
            Some(Binding::Symbol(Symbol::External)) => {
                return Err(lacking(self.source.ptx_line, format!(".extern {name}")));
            }
            None => match (special(name), fixed(name)) {
                (Some(special), _) => return Ok(self.temporary(Op::Special(special), &[])),
                (_, Some(value)) => value,
                _ if is_lacking(name) => {
                    return Err(lacking(self.source.ptx_line, name.into()));
                }
                _ => return Err(self.invalid(format!("`{name}` is not declared"))),
            },
        };
        self.builder.constant(base.wrapping_add(offset))
    }
}

/// Whether `name` is one of the ISA's other special registers.
fn is_lacking(name: &str) -> bool {
    ["%reserved_smem", "%aggr_smem", "%current_graph", "%pm"].iter().any(|s| name.starts_with(s))
}

/// A special register that varies. Each block is a cluster of its own.
fn special(name: &str) -> Option<Special> {
    if let Some((name, axis)) = name.split_once('.') {
        let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
        return Some(match name {
            "%tid" => Special::Thread(axis),
            "%ntid" => Special::BlockSize(axis),
            "%ctaid" | "%clusterid" => Special::Block(axis),
            "%nctaid" | "%nclusterid" => Special::GridSize(axis),
            _ => return None,
        });
    }
    Some(match name {
        "%laneid" => Special::Lane,
        "%warpid" => Special::Warp,
        "%lanemask_lt" => Special::LaneMask([true, false, false]),
        "%lanemask_le" => Special::LaneMask([true, true, false]),
        "%lanemask_eq" => Special::LaneMask([false, true, false]),
        "%lanemask_ge" => Special::LaneMask([false, true, true]),
        "%lanemask_gt" => Special::LaneMask([false, false, true]),
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock(0),
        "%clock_hi" | "%globaltimer_hi" => Special::Clock(32),
        "%envreg1" => Special::Workspace(32),
        "%envreg2" => Special::Workspace(0),
        "%dynamic_smem_size" => Special::DynamicShared,
        "%total_smem_size" => Special::TotalShared,
        _ => return None,
    })
}

/// A special register that has one value on this machine of one multiprocessor.
fn fixed(name: &str) -> Option<u64> {
    match name.split_once('.').map_or(name, |(name, _)| name) {
        "%smid" | "%cluster_ctaid" | "%cluster_ctarank" | "%is_explicit_cluster" => Some(0),
        "%nsmid" | "%gridid" | "%cluster_nctaid" | "%cluster_nctarank" => Some(1),
        "%nwarpid" => Some(64),
        _ => name.strip_prefix("%envreg")?.parse().ok().filter(|&n: &u8| n < 32).map(|_| 0),
    }
}
