//! Translating barriers, and the instructions that a warp runs together.

use super::body::Body;
use crate::Result;
use crate::alu::atomic::Update;
use crate::alu::soft::Format;
use crate::lanes::ALL;
use crate::opcode::Opcode;
use crate::program::{BarrierAction, Collective, Mma, Op, Shuffle, Slot, Vote, ZERO};
use crate::syntax::operand::Operand;
use crate::types::{Kind, Space, Type};

impl<'a> Body<'a, '_> {
    pub(super) fn warp(&mut self, op: &mut Opcode<'a>, operands: &[Operand<'a>]) -> Result<()> {
        match (op.name, operands) {
            ("bar", [members]) if op.flag("warp") && op.flag("sync") => {
                let members = self.input(members, Type::U32)?;
                let whole = [self.builder.constant(ALL.into())?, self.builder.constant(u64::MAX)?];
                self.builder.program.has_irregular_order |= !whole.contains(&members);
                self.emit(Op::Collective(Collective::Sync), &[], &[members]);
            }
            ("bar" | "barrier", _) => self.barrier(op, operands)?,
            ("activemask", [output]) if op.flag("b32") => {
                let output = self.output(output)?;
                self.emit(Op::ActiveMask, &[output], &[]);
            }
            ("ldmatrix" | "mma", _) => self.matrix(op, operands)?,
            (_, [output, sources @ ..]) => self.exchange(op, output, sources)?,
            _ => return Err(self.wrong_operands()),
        }
        Ok(())
    }

    fn barrier(&mut self, op: &mut Opcode<'a>, operands: &[Operand<'a>]) -> Result<()> {
        op.flag("cta");
        let is_aligned = op.flag("aligned") || op.name == "bar";
        let action =
            match (op.one_of(&["sync", "arrive", "red"]), op.one_of(&["popc", "and", "or"])) {
                (Some("sync"), None) => BarrierAction::Sync,
                (Some("arrive"), None) => BarrierAction::Arrive,
                (Some("red"), Some("popc")) if op.flag("u32") => BarrierAction::Count,
                (Some("red"), Some("and")) if op.flag("pred") => BarrierAction::All,
                (Some("red"), Some("or")) if op.flag("pred") => BarrierAction::Any,
                _ => return Err(self.unsupported()),
            };
        if !op.is_spent() {
            return Err(self.unsupported());
        }
        let (outputs, rest, predicate) = match (action, operands) {
            (BarrierAction::Sync | BarrierAction::Arrive, _) => (Vec::new(), operands, ZERO),
            (_, [output, rest @ .., predicate]) => {
                (vec![self.output(output)?], rest, self.input(predicate, Type::PRED)?)
            }
            _ => return Err(self.wrong_operands()),
        };
        let (barrier, count) = match rest {
            [barrier] => (barrier, ZERO),
            [barrier, count] => (barrier, self.input(count, Type::U32)?),
            _ => return Err(self.wrong_operands()),
        };
        self.builder.program.has_irregular_order |= count != ZERO;
        let inputs = [self.input(barrier, Type::U32)?, count, predicate];
        self.emit(Op::Barrier { action, is_aligned }, &outputs, &inputs);
        Ok(())
    }

    /// `shfl`, `vote`, `match` and `redux`.
    fn exchange(
        &mut self,
        op: &mut Opcode<'a>,
        output: &Operand<'a>,
        sources: &[Operand<'a>],
    ) -> Result<()> {
        let (collective, ty) = decode_exchange(op).ok_or_else(|| self.unsupported())?;
        let (members, sources) = match sources {
            [sources @ .., members] if op.flag("sync") => {
                (self.input(members, Type::U32)?, sources)
            }
            // The forms from before sm_70 work on whichever lanes are active.
            _ => {
                let active = self.names.fresh();
                self.emit(Op::ActiveMask, &[active], &[]);
                (active, sources)
            }
        };
        if sources.len() != if matches!(collective, Collective::Shuffle(_)) { 3 } else { 1 } {
            return Err(self.wrong_operands());
        }
        let mut inputs = vec![members];
        for source in sources {
            inputs.push(self.input(source, ty)?);
        }
        let outputs = self.output_pair(output)?;
        self.emit(Op::Collective(collective), &outputs, &inputs);
        Ok(())
    }

    fn matrix(&mut self, op: &mut Opcode<'a>, operands: &[Operand<'a>]) -> Result<()> {
        if !(op.flag("sync") && op.flag("aligned")) {
            return Err(self.unsupported());
        }
        let mut inputs: Vec<Slot> = vec![self.builder.constant(ALL.into())?];
        let (collective, outputs) = match (op.name, operands) {
            ("ldmatrix", [output, address]) if op.flag("m8n8") && op.flag("b16") => {
                let count = op.one_of(&["x1", "x2", "x4"]).and_then(|word| word[1..].parse().ok());
                let outputs = self.outputs(output, count.ok_or_else(|| self.unsupported())?)?;
                let (base, offset) = self.address(address)?;
                inputs.push(base);
                let (space, transposes) = (op.space().unwrap_or(Space::Generic), op.flag("trans"));
                (Collective::LoadMatrix { space, offset, transposes }, outputs)
            }
            ("mma", [d, a, b, c]) => {
                let mma = decode_mma(op).ok_or_else(|| self.unsupported())?;
                let [in_a, in_b, in_c] = mma.registers();
                inputs.extend(self.inputs(a, in_a, mma.a)?);
                inputs.extend(self.inputs(b, in_b, mma.b)?);
                inputs.extend(self.inputs(c, in_c, mma.sum)?);
                (Collective::Multiply(mma), self.outputs(d, in_c)?)
            }
            _ => return Err(self.unsupported()),
        };
        self.emit(Op::Collective(collective), &outputs, &inputs);
        Ok(())
    }
}

fn decode_exchange(op: &mut Opcode<'_>) -> Option<(Collective, Type)> {
    let (name, ty) = (op.name, op.ty()?);
    if name == "redux" {
        let update = Update::take(op, ty).filter(|_| ty.format().is_none())?;
        return Some((Collective::Reduce(update, ty), ty));
    }
    let collective = op.take_with(|mode| match (name, mode) {
        ("shfl", "up") => Some(Collective::Shuffle(Shuffle::Up)),
        ("shfl", "down") => Some(Collective::Shuffle(Shuffle::Down)),
        ("shfl", "bfly") => Some(Collective::Shuffle(Shuffle::Butterfly)),
        ("shfl", "idx") => Some(Collective::Shuffle(Shuffle::Index)),
        ("vote", "all") => Some(Collective::Vote(Vote::All)),
        ("vote", "any") => Some(Collective::Vote(Vote::Any)),
        ("vote", "uni") => Some(Collective::Vote(Vote::Uniform)),
        ("vote", "ballot") => Some(Collective::Vote(Vote::Ballot)),
        ("match", "any") => Some(Collective::MatchAny(ty)),
        ("match", "all") => Some(Collective::MatchAll(ty)),
        _ => None,
    })?;
    Some((collective, if name == "vote" { Type::PRED } else { ty }))
}

fn decode_mma(op: &mut Opcode<'_>) -> Option<Mma> {
    let (m, k) = op.take_with(|shape| {
        let (m, k) = shape.strip_prefix('m')?.split_once("n8k")?;
        Some((m.parse().ok()?, k.parse().ok()?))
    })?;
    let mut ty =
        || op.take_with(|name| Type::named(name).or((name == "tf32").then_some(Type::TF32)));
    let (sum, a, b, c) = (ty()?, ty()?, ty()?, ty()?);
    let is_byte = |ty: Type| ty.bits == 8 && ty.kind != Kind::Bits;
    let is_known = match (a.kind, m, k) {
        (Kind::Float(Format::F16), 16, 8 | 16) => b == a && (sum == a || sum == Type::F32),
        (Kind::Float(Format::BF16), 16, 8 | 16) | (Kind::Float(Format::TF32), 16, 4 | 8) => {
            b == a && sum == Type::F32
        }
        (Kind::Float(Format::F64), 8, 4) => b == a && sum == a,
        (_, 8 | 16, 16) | (_, 16, 32) => {
            is_byte(a) && is_byte(b) && Some(sum) == Type::named("s32")
        }
        _ => false,
    };
    let is_laid_out = op.one_of(&["row", "col"]) == Some("row") && op.flag("col");
    let saturates = sum.is_signed() && op.flag("satfinite");
    (is_known && is_laid_out && c == sum).then_some(Mma { m, k, a, b, sum, saturates })
}
