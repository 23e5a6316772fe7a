//! Checking a launch's operands against its kernel's signature.

use super::Operand;
use crate::context::Context;
use crate::refuse;
use crate::tensor::{Tensor, Value};
use crate::work::{Argument, Arguments, Constant};
use gangway_core::kernel::{ArgExtras, Param, ParamKind};
use gangway_core::{Access, Result};

/// The argument of a scalar or a buffer.
#[inline(always)]
pub(super) fn bind<'a>(
    context: &Context,
    param: &Param,
    operand: Operand<'a>,
) -> Result<Argument<&'a Tensor>> {
    match (param.kind(), operand) {
        (ParamKind::Scalar, Operand::Value(Value { number, slot })) => {
            Ok(Argument::Constant(Constant { scalar: number.encode(param.dtype())?, slot }))
        }
        (ParamKind::Scalar, _) => refuse!(WrongType, "it takes a number, not {}", operand.sort()),
        (kind, Operand::Tensor(tensor)) => {
            let (dtype, alignment) = (param.dtype(), param.alignment().get());
            let access = kind.access().unwrap_or(Access::ReadWrite);
            tensor.check_usable(context, access)?;
            if tensor.dtype() != dtype {
                refuse!(WrongType, "it takes {dtype}, not {}", tensor.dtype());
            }
            if !tensor.is_empty() && tensor.storage().alignment_at(tensor.offset) < alignment {
                refuse!(Misaligned, "the tensor is not aligned to {alignment} bytes");
            }
            Ok(Argument::tensor(tensor, access, alignment))
        }
        _ => refuse!(WrongType, "it takes a tensor, not {}", operand.sort()),
    }
}

/// Gathers the arguments of parameters of every kind, in the order that the backend takes them.
pub(super) struct Binder<'a, 'c> {
    context: &'c Context,
    pub(super) args: Arguments<Argument<&'a Tensor>>,
    pub(super) extras: ArgExtras,
    /// For each table with entries: the position of its array, which is empty for now, and its length.
    pub(super) tables: Vec<(usize, usize)>,
}

impl<'a, 'c> Binder<'a, 'c> {
    pub(super) fn new(context: &'c Context) -> Self {
        Self { context, args: Arguments::new(), extras: ArgExtras::default(), tables: Vec::new() }
    }

    pub(super) fn add(&mut self, param: &Param, operand: Operand<'a>) -> Result<()> {
        match param.kind() {
            ParamKind::Struct => self.add_struct(param, operand),
            kind if kind.is_list() => self.add_list(param, operand),
            _ => bind(self.context, param, operand).map(|arg| self.args.push(arg)),
        }
    }

    fn add_struct(&mut self, param: &Param, operand: Operand<'a>) -> Result<()> {
        let (bytes, operands) = match operand {
            Operand::Bytes(bytes) => (Some(bytes), &[][..]),
            Operand::List([Operand::Bytes(bytes), operands @ ..]) => (Some(*bytes), operands),
            Operand::List(operands) => (None, operands),
            _ => refuse!(WrongType, "it takes a list of its fields, not {}", operand.sort()),
        };
        let (size, fields) = (param.passed_size().get(), param.fields());
        if operands.len() != fields.len() {
            refuse!(InvalidArgument, "it has {} fields, not {}", fields.len(), operands.len());
        }
        let all = &mut self.extras.struct_bytes;
        match bytes {
            None => all.resize(all.len() + size, 0),
            Some(bytes) if bytes.len() == size => all.extend(bytes),
            Some(bytes) => refuse!(WrongShape, "it has {size} bytes, not {}", bytes.len()),
        }
        fields.iter().zip(operands).try_for_each(|(field, &operand)| {
            let added = self.add(&field.param, operand);
            added.map_err(|error| error.context(format_args!("field `{}`", field.param.name())))
        })
    }

    fn add_list(&mut self, param: &Param, operand: Operand<'a>) -> Result<()> {
        let (start, is_table) = (self.args.len(), matches!(param.kind(), ParamKind::Table(_)));
        self.args.extend(is_table.then_some(Argument::Empty));
        let mut add = |(index, entry)| {
            let bound = bind(self.context, param, entry);
            let bound = bound.map_err(|error| error.context(format_args!("entry {index}")));
            bound.map(|arg| self.args.push(arg))
        };
        match operand {
            Operand::Tensor(_) => add((0, operand)),
            Operand::Tensors(all) => all.iter().map(Operand::Tensor).enumerate().try_for_each(add),
            Operand::List(all) => all.iter().copied().enumerate().try_for_each(add),
            _ => refuse!(WrongType, "it takes a list of tensors, not {}", operand.sort()),
        }?;
        let len = self.args.len() - start;
        self.extras.list_lens.push(len);
        self.tables.extend((is_table && len > 1).then(|| (start, len - 1)));
        Ok(())
    }
}
