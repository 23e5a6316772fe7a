//! A program in Paddle's PIR, which is JSON. Operations refer to values by number.

use super::{Outline, OutlineBlock, Step};
use crate::error::Refusal;
use crate::format::json;
use crate::{Defect, Limit};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use std::collections::HashMap;

#[derive(Deserialize)]
#[serde(expecting = "an object with `base_code` and `program`")]
struct File<'a> {
    base_code: BaseCode,
    #[serde(borrow)]
    program: Module<'a>,
}

#[derive(Deserialize)]
struct BaseCode {
    magic: String,
}

#[derive(Deserialize)]
struct Module<'a> {
    #[serde(borrow)]
    regions: Vec<Region<'a>>,
}

#[derive(Deserialize)]
struct Region<'a> {
    #[serde(borrow)]
    blocks: Vec<Block<'a>>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    ops: Vec<Op<'a>>,
}

/// The raw fields have one form for a parameter, and another for every other operation.
#[derive(Deserialize)]
struct Op<'a> {
    #[serde(rename = "#")]
    kind: String,
    #[serde(rename = "A", borrow)]
    attributes: Option<&'a RawValue>,
    #[serde(rename = "I", default)]
    inputs: Vec<Operand<'a>>,
    #[serde(rename = "O")]
    outputs: Option<&'a RawValue>,
    #[serde(rename = "OA")]
    output_attributes: Option<&'a RawValue>,
    #[serde(default)]
    regions: Vec<Region<'a>>,
}

#[derive(Deserialize)]
struct Operand<'a> {
    #[serde(rename = "%")]
    id: i64,
    #[serde(rename = "TT", borrow)]
    tensor_type: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Attribute<'a> {
    #[serde(rename = "N")]
    name: String,
    #[serde(rename = "AT", borrow)]
    value: &'a RawValue,
}

/// How an attribute or a type holds its contents.
#[derive(Deserialize)]
struct Data<T> {
    #[serde(rename = "D")]
    data: T,
}

pub(super) fn parse(mut contents: Vec<u8>) -> Result<Outline, Refusal> {
    json::convert_to_utf8(&mut contents, Defect::BadProgram)?;
    json::check_limits(&contents, "")?;
    // Every value but the first of its list or object follows a comma.
    let values = memchr::memchr3_iter(b',', b'[', b'{', &contents).count();
    Limit::Values.check(values as u64)?;
    let file: File<'_> = serde_json::from_slice(&contents)
        .map_err(|error| Defect::BadProgram(json::explain(&error, &contents)))?;
    if file.base_code.magic != "pir" {
        return Err(Defect::BadProgram("its `magic` is not `pir`".into()).into());
    }
    let mut reader = Reader::default();
    if reader.regions(file.program.regions)?.len() != 1 {
        return Err(Defect::BadProgram("it does not have one main block".into()).into());
    }
    Ok(reader.outline)
}

#[derive(Default)]
struct Reader {
    outline: Outline,
    /// The names of the values that are parameters.
    names: HashMap<i64, String>,
    /// A short number in the file becomes a copy of a name, so these are limited too.
    name_bytes: u64,
}

impl Reader {
    /// Adds their blocks, and gives the blocks' indexes.
    fn regions(&mut self, regions: Vec<Region<'_>>) -> Result<Vec<usize>, Defect> {
        let blocks = regions.into_iter().flat_map(|region| region.blocks);
        blocks.map(|block| self.block(block)).collect()
    }

    fn block(&mut self, block: Block<'_>) -> Result<usize, Defect> {
        let index = self.outline.blocks.len();
        self.outline.blocks.push(OutlineBlock::default());
        for op in block.ops {
            let bad = |error| {
                Defect::BadProgram(format!("in operation `{}`: {}", op.kind, json::reason(&error)))
            };
            let outputs = op.outputs().map_err(bad)?;
            if let (Some(name), [output]) = (op.parameter_name().map_err(bad)?, &outputs[..]) {
                self.names.insert(output.id, name.clone());
                self.outline.declare(index, name, output.shape().unwrap_or_default())?;
                continue;
            }
            // A kind starts with the number of its dialect, as in `1.matmul`.
            let kind = op.kind.split_once('.').map_or(&*op.kind, |(_, kind)| kind).to_owned();
            let (inputs, outputs) = (self.names(&op.inputs)?, self.names(&outputs)?);
            let step = Step { kind, inputs, outputs, bodies: self.regions(op.regions)? };
            self.outline.blocks[index].steps.push(step);
        }
        Ok(index)
    }

    fn names(&mut self, operands: &[Operand<'_>]) -> Result<Vec<String>, Defect> {
        let name = |Operand { id, .. }: &Operand<'_>| {
            let name = self.names.get(id).cloned().unwrap_or_else(|| format!("%{id}"));
            self.name_bytes += name.len() as u64;
            Limit::ProgramBytes.check(self.name_bytes).map(|()| name)
        };
        operands.iter().map(name).collect()
    }
}

impl<'a> Op<'a> {
    fn outputs(&self) -> serde_json::Result<Vec<Operand<'a>>> {
        match self.outputs.map(RawValue::get) {
            None => Ok(Vec::new()),
            Some(one) if one.starts_with('{') => Ok(vec![serde_json::from_str(one)?]),
            Some(list) => serde_json::from_str(list),
        }
    }

    /// The name of the weight that it stands for, if it stands for one.
    fn parameter_name(&self) -> serde_json::Result<Option<String>> {
        match &*self.kind {
            "p" => {
                let fields: Vec<&RawValue> = list(self.attributes)?;
                let name: String =
                    serde_json::from_str(fields.get(3).map_or("null", |it| it.get()))?;
                // The dropout state of an LSTM is not saved. Paddle marks its name too, which is all
                // that a program with no flags has.
                let is_persistable = match list::<u8>(self.output_attributes)?.first() {
                    Some(&flag) => flag != 0,
                    None => !name.contains("__non_persistable"),
                };
                Ok(is_persistable.then_some(name))
            }
            "1.data" => {
                let flags = attribute::<Vec<Data<bool>>>(self.output_attributes, "persistable")?;
                match flags.as_deref() {
                    Some([Data { data: true }]) => attribute(self.attributes, "name"),
                    _ => Ok(None),
                }
            }
            _ => Ok(None),
        }
    }
}

impl Operand<'_> {
    /// A dense tensor's type lists its element type, shape, layout, levels of detail and offset.
    fn shape(&self) -> Option<Vec<i64>> {
        type Fields = (IgnoredAny, Vec<i64>, IgnoredAny, IgnoredAny, IgnoredAny);
        Some(serde_json::from_str::<Data<Fields>>(self.tensor_type?.get()).ok()?.data.1)
    }
}

fn list<'a, T: Deserialize<'a>>(list: Option<&'a RawValue>) -> serde_json::Result<Vec<T>> {
    serde_json::from_str(list.map_or("[]", RawValue::get))
}

fn attribute<'a, T: Deserialize<'a>>(
    attributes: Option<&'a RawValue>,
    name: &str,
) -> serde_json::Result<Option<T>> {
    let found = list::<Attribute<'a>>(attributes)?.into_iter().find(|it| it.name == name);
    found.map(|it| Ok(serde_json::from_str::<Data<T>>(it.value.get())?.data)).transpose()
}
