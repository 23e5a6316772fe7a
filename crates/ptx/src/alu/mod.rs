//! The instructions that compute one register from up to four others.
//!
//! Decoding an opcode gives a closure with the loop over lanes inside it, so that a warp pays for
//! one dispatch and the compiler can vectorise the loop.

pub(crate) mod atomic;
pub(crate) mod bits;
mod compare;
mod convert;
mod float;
mod integer;
pub(crate) mod libm;
pub(crate) mod soft;

use crate::lanes::{ALL, Lanes, Mask, each};
use crate::opcode::Opcode;
use crate::types::{Kind, Type};
use smallvec::SmallVec;
use std::sync::Arc;

/// Computes at least the lanes of the mask from four operands.
pub(crate) type Eval = Arc<dyn Fn([&Lanes; 4], Mask, &mut Lanes) + Send + Sync>;

/// How unwritten bits of the operands reach the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// Any of them spoils the whole result.
    Compute,
    /// The same, for each 16-bit half apart.
    Halves,
    /// The first operand makes the upper half, and the second the lower.
    Narrow,
    /// This many leading operands are only moved or masked, and the others say how.
    Copy(usize),
    /// The same, where the next operand is a distance. Only a shift by whole bytes is a copy: any
    /// other is arithmetic, such as a product with 2.
    Shift(usize),
}

/// How the result is derived from operands that are pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Derivation {
    /// In no way that keeps it within a view.
    Other,
    /// It is the first operand.
    Same,
    /// It is the sum of the first two.
    Sum,
    /// It is the first less the second.
    Difference,
    /// It is the third plus a product.
    Addend,
    /// The third chooses between the first two.
    Choice,
}

#[derive(Clone)]
pub(crate) struct Alu {
    pub(crate) eval: Eval,
    pub(crate) operands: SmallVec<[Type; 4]>,
    pub(crate) flow: Flow,
    pub(crate) derivation: Derivation,
}

impl Alu {
    fn new(operands: &[Type], eval: Eval) -> Self {
        Self { eval, operands: operands.into(), flow: Flow::Compute, derivation: Derivation::Other }
    }

    /// An operation so cheap that computing idle lanes costs less than skipping them.
    pub(crate) fn cheap(
        operands: &[Type],
        f: impl Fn([u64; 4]) -> u64 + Copy + Send + Sync + 'static,
    ) -> Self {
        let eval = move |[a, b, c, d]: [&Lanes; 4], _: Mask, out: &mut Lanes| {
            let f = f;
            *out = std::array::from_fn(|lane| f([a[lane], b[lane], c[lane], d[lane]]));
        };
        Self::new(operands, Arc::new(eval))
    }

    /// An operation that is computed for active lanes alone.
    pub(crate) fn costly(
        operands: &[Type],
        f: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Self {
        let eval = move |[a, b, c, d]: [&Lanes; 4], mask: Mask, out: &mut Lanes| {
            each(mask).for_each(|lane| out[lane] = f([a[lane], b[lane], c[lane], d[lane]]));
        };
        Self::new(operands, Arc::new(eval))
    }

    /// Applies an operation on 16-bit values to both halves of its operands, if `ty` is a pair.
    fn paired(self, ty: Type) -> Self {
        if !matches!(ty.kind, Kind::Pair(_)) {
            return self;
        }
        let (half, has_predicate) = (self.eval, self.operands.last() == Some(&Type::PRED));
        let eval = move |operands: [&Lanes; 4], mask: Mask, out: &mut Lanes| {
            let (upper, mut high) = (operands.map(|lanes| lanes.map(|x| x >> 16)), [0; 32]);
            half(operands, mask, out);
            let [a, b, c, d] = upper.each_ref();
            half([a, b, if has_predicate { operands[2] } else { c }, d], mask, &mut high);
            each(ALL).for_each(|lane| out[lane] = out[lane] & 0xffff | high[lane] << 16);
        };
        Self { eval: Arc::new(eval), flow: Flow::Halves, ..self }
    }

    #[must_use]
    pub(crate) fn copying(self, operands: usize) -> Self {
        Self { flow: Flow::Copy(operands), ..self }
    }

    #[must_use]
    fn shifting(self, operands: usize) -> Self {
        Self { flow: Flow::Shift(operands), ..self }
    }

    #[must_use]
    pub(crate) fn deriving(self, derivation: Derivation) -> Self {
        Self { derivation, ..self }
    }
}

/// The second result that some instructions have.
#[derive(Clone)]
pub(crate) enum Second {
    /// The carry flag.
    Carry(Arc<Alu>),
    /// The `q` of `p|q`.
    Predicate(Arc<Alu>),
}

/// A decoded instruction.
#[derive(Clone)]
pub(crate) struct Form {
    pub(crate) alu: Arc<Alu>,
    pub(crate) second: Option<Second>,
    /// Whether the last operand is the carry flag, which the text does not name.
    pub(crate) reads_carry: bool,
}

impl From<Alu> for Form {
    fn from(alu: Alu) -> Self {
        Self { alu: Arc::new(alu), second: None, reads_carry: false }
    }
}

/// Decodes `text` if it is an instruction of this module, with no modifier that is not understood.
pub(crate) fn decode(text: &str) -> Option<Form> {
    let op = &mut Opcode::new(text);
    let form = match op.name {
        "cvt" => convert::decode(op)?.into(),
        "cvta" | "isspacep" => convert::address(op)?.into(),
        "set" | "setp" | "selp" | "slct" | "testp" => compare::decode(op)?,
        _ => match op.ty()? {
            ty if op.name == "mov" => bits::copy(ty).into(),
            ty if ty.format().is_some() => float::decode(op, ty)?.into(),
            ty => bits::decode(op, ty).map(Form::from).or_else(|| integer::decode(op, ty))?,
        },
    };
    op.is_spent().then_some(form)
}
