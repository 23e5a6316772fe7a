//! A program in Paddle's older form, which is protobuf. Only the fields that are used are declared.

use super::{Outline, OutlineBlock, Step, TensorDesc};
use crate::error::Refusal;
use crate::format::unsupported;
use crate::printable::quoted;
use crate::{Defect, Limit};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

#[derive(Message)]
struct ProgramDesc {
    #[prost(message, repeated, tag = 1)]
    blocks: Vec<BlockDesc>,
}

#[derive(Message)]
struct BlockDesc {
    #[prost(message, repeated, tag = 3)]
    variables: Vec<VarDesc>,
    #[prost(message, repeated, tag = 4)]
    operations: Vec<OpDesc>,
}

#[derive(Message)]
struct VarDesc {
    #[prost(string, tag = 1)]
    name: String,
    /// A [`VarType`], which is decoded only for a parameter.
    #[prost(bytes = "vec", tag = 2)]
    var_type: Vec<u8>,
    #[prost(bool, tag = 3)]
    persistable: bool,
}

#[derive(Message)]
struct VarType {
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(message, optional, tag = 3)]
    dense: Option<DenseTensorDesc>,
}

#[derive(Message)]
struct DenseTensorDesc {
    #[prost(message, optional, tag = 1)]
    tensor: Option<TensorDesc>,
}

#[derive(Message)]
struct OpDesc {
    #[prost(message, repeated, tag = 1)]
    inputs: Vec<Slot>,
    #[prost(message, repeated, tag = 2)]
    outputs: Vec<Slot>,
    #[prost(string, tag = 3)]
    kind: String,
    #[prost(message, repeated, tag = 4)]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Slot {
    #[prost(string, repeated, tag = 2)]
    names: Vec<String>,
}

#[derive(Message)]
struct Attribute {
    #[prost(uint32, optional, tag = 12)]
    block: Option<u32>,
}

/// The kinds of [`VarType`].
const DENSE_TENSOR: i32 = 7;
const FEED_LIST: i32 = 9;
const FETCH_LIST: i32 = 10;
const READER: i32 = 15;
const RAW: i32 = 17;

/// It starts with its first block, and that with its index. No JSON has the second of those tags.
pub(super) fn recognizes(contents: &[u8]) -> bool {
    let Some(mut rest) = contents.strip_prefix(b"\x0A") else { return false };
    prost::decode_length_delimiter(&mut rest).is_ok() && rest.starts_with(b"\x08")
}

pub(super) fn parse(contents: &[u8]) -> Result<Outline, Refusal> {
    Limit::Values.check(count_fields(contents, Level::Program)?)?;
    let mut outline = Outline::default();
    for (index, block) in ProgramDesc::decode(contents).map_err(bad)?.blocks.into_iter().enumerate()
    {
        let steps = block.operations.into_iter().map(OpDesc::into_step).collect();
        outline.blocks.push(OutlineBlock { parameters: Vec::new(), steps });
        for variable in block.variables.into_iter().filter(|variable| variable.persistable) {
            if let Some(shape) = variable.parameter_shape()? {
                outline.declare(index, variable.name, shape)?;
            }
        }
    }
    Ok(outline)
}

impl VarDesc {
    /// Its shape, unless it is of a kind that Paddle does not save.
    fn parameter_shape(&self) -> Result<Option<Vec<i64>>, Defect> {
        if self.var_type.len() as u64 > TensorDesc::MOST_BYTES {
            return Err(Defect::OverLimit(Limit::Dimensions));
        }
        let VarType { kind, dense } = VarType::decode(&*self.var_type).map_err(bad)?;
        match kind {
            DENSE_TENSOR => Ok(Some(dense.and_then(|it| it.tensor).unwrap_or_default().dims)),
            FEED_LIST | FETCH_LIST | READER | RAW => Ok(None),
            _ => Err(unsupported(
                format!(
                    "its parameter {} is of kind {kind}, not a dense tensor",
                    quoted(&self.name)
                ),
                "export the model without that variable",
            )),
        }
    }
}

impl OpDesc {
    fn into_step(self) -> Step {
        let names = |slots: Vec<Slot>| slots.into_iter().flat_map(|slot| slot.names).collect();
        let bodies = self.attributes.iter().filter_map(|it| Some(it.block? as usize)).collect();
        Step { kind: self.kind, inputs: names(self.inputs), outputs: names(self.outputs), bodies }
    }
}

/// The messages above that have repeated fields.
#[derive(Clone, Copy)]
enum Level {
    Program,
    Block,
    Operation,
    Slot,
}

/// Counts without allocating. A field of two bytes takes up to a hundred once it is decoded.
fn count_fields(mut message: &[u8], level: Level) -> Result<u64, Defect> {
    let mut count = 0;
    while !message.is_empty() && count <= Limit::Values.most() {
        let (tag, wire_type) = encoding::decode_key(&mut message).map_err(bad)?;
        let inner = match (level, tag) {
            (Level::Program, 1) => Some(Level::Block),
            (Level::Block, 4) => Some(Level::Operation),
            (Level::Operation, 1 | 2) => Some(Level::Slot),
            _ => None,
        };
        count += 1;
        if let (Some(inner), WireType::LengthDelimited) = (inner, wire_type) {
            let len = prost::decode_length_delimiter(&mut message).map_err(bad)?;
            let truncated = || Defect::BadProgram("it is truncated".into());
            count += count_fields(message.split_off(..len).ok_or_else(truncated)?, inner)?;
        } else {
            encoding::skip_field(wire_type, tag, &mut message, DecodeContext::default())
                .map_err(bad)?;
        }
    }
    Ok(count)
}

fn bad(error: DecodeError) -> Defect {
    Defect::BadProgram(format!("it is truncated or damaged ({error})"))
}
