//! What `paddle.save` writes: a pickle of NumPy arrays, with their bytes inline.

use crate::error::Refusal;
use crate::format::pickle::{self, Dialect, Leaf, Object, Pickle, Value};
use crate::format::{bad_tensor, signature, unsupported};
use crate::printable::{clipped, quoted};
use crate::{CheckpointFile, Defect, Entry, Format, FormatName, Header, MetadataValue};
use async_trait::async_trait;
use gangway_core::{DType, Result};

const SAVE_AGAIN: &str = "load it in Paddle, and save it again with `protocol=4`";

pub(in crate::format) struct PdParams;

#[async_trait]
impl Format for PdParams {
    fn name(&self) -> FormatName {
        FormatName::PDPARAMS
    }

    fn recognizes(&self, prefix: &[u8]) -> bool {
        matches!(prefix, [0x80, 2..=5, ..]) && !signature::is_legacy_pytorch(prefix)
    }

    async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header> {
        let header = pickle::read(file, 0..file.size(), self).await?;
        if header.metadata.keys().any(|key| key.starts_with("UnpackBigParamInfor@@")) {
            let what = "it holds a tensor in slices, as pickle protocols 2 and 3 need";
            return Err(file.refuse(unsupported(what, SAVE_AGAIN)));
        }
        Ok(header)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::format) enum Global {
    /// Gives an empty array, whose state is `(version, shape, type, is in Fortran order, bytes)`.
    Array,
    ArrayClass,
    /// Takes a code such as `f4`. The second field of its state is the byte order.
    Type,
    /// Takes a type and bytes.
    Scalar,
    /// Takes `(name, array)`. It is how a tensor is saved outside a plain state dict.
    NamedArray,
}

impl Dialect for PdParams {
    type Global = Global;

    fn global(name: &str) -> Result<Global, Defect> {
        match name {
            "numpy.core.multiarray._reconstruct" | "numpy._core.multiarray._reconstruct" => {
                Ok(Global::Array)
            }
            "numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar" => Ok(Global::Scalar),
            "numpy.ndarray" => Ok(Global::ArrayClass),
            "numpy.dtype" => Ok(Global::Type),
            "builtins.tuple" | "__builtin__.tuple" => Ok(Global::NamedArray),
            "_codecs.encode" => Err(unsupported(
                "it holds its arrays as text, through `_codecs.encode`, as pickle protocol 2 does",
                SAVE_AGAIN,
            )),
            _ => Err(Defect::ForbiddenCallable { name: clipped(name) }),
        }
    }

    fn interpret(&self, pickle: &Pickle<Self>, name: &str, value: Value) -> Result<Leaf, Refusal> {
        let leaf = match pickle.object(value) {
            Some(&Object::Call { callable, arguments, state }) => match callable {
                Global::Array => array(pickle, name, state)?.map(Leaf::Tensor),
                Global::NamedArray => named_array(pickle, arguments).map(Leaf::Wrapper),
                Global::Scalar => {
                    Some(scalar(pickle, arguments).map_or(Leaf::Other, Leaf::Metadata))
                }
                Global::ArrayClass => None,
                Global::Type => Some(Leaf::Other),
            },
            _ => None,
        };
        leaf.ok_or_else(|| bad_tensor(name, "is not an array as NumPy saves one").into())
    }
}

/// Gives `None` if the state is malformed.
fn array(pickle: &Pickle<PdParams>, name: &str, state: Value) -> Result<Option<Entry>, Refusal> {
    let Some(&[_, shape, dtype, Value::Bool(is_fortran), data]) = pickle.sequence(state) else {
        return Ok(None);
    };
    let (Some(dims), Some((order, code))) = (pickle.dims(shape), type_code(pickle, dtype)) else {
        return Ok(None);
    };
    let Some(dtype) = element_type(code).filter(|_| order != ">") else {
        let code = quoted(&format!("{}{}", clipped(order), clipped(code)));
        let what = format!("tensor {} has the NumPy type {code}", quoted(name));
        return Err(unsupported(what, "save it as a little-endian type that Gangway has").into());
    };
    let Some(Object::Bytes { range, .. }) = pickle.object(data) else { return Ok(None) };

    let mut entry = Entry::new(name, dtype, dims.clone(), range.start);
    let (needed, len) = (entry.span()?, range.end - range.start);
    if needed != len {
        let problem = format!("is {dtype} {dims:?}, which takes {needed} bytes, but it has {len}");
        return Err(bad_tensor(name, problem).into());
    }
    if is_fortran {
        let next = |step: &mut usize, &dim| Some(std::mem::replace(step, step.saturating_mul(dim)));
        entry = entry.strides(dims.iter().scan(1, next));
    }
    Ok(Some(entry))
}

fn named_array(pickle: &Pickle<PdParams>, arguments: Value) -> Option<Value> {
    let &[pair] = pickle.sequence(arguments)? else { return None };
    let &[_, array] = pickle.sequence(pair)? else { return None };
    Some(array)
}

fn scalar(pickle: &Pickle<PdParams>, arguments: Value) -> Option<MetadataValue> {
    let &[dtype, data] = pickle.sequence(arguments)? else { return None };
    let Object::Bytes { short: Some(bytes), .. } = pickle.object(data)? else { return None };
    Some(match type_code(pickle, dtype)? {
        ("<", "f4") => f32::from_le_bytes(bytes[..].try_into().ok()?).into(),
        ("<", "f8") => f64::from_le_bytes(bytes[..].try_into().ok()?).into(),
        ("<", "i4") => i32::from_le_bytes(bytes[..].try_into().ok()?).into(),
        ("<", "i8") => i64::from_le_bytes(bytes[..].try_into().ok()?).into(),
        _ => return None,
    })
}

/// The byte order and the code of a NumPy type, such as `<` and `f4`.
fn type_code(pickle: &Pickle<PdParams>, dtype: Value) -> Option<(&str, &str)> {
    let &Object::Call { callable: Global::Type, arguments, state } = pickle.object(dtype)? else {
        return None;
    };
    let text = |tuple, index| pickle.text(*pickle.sequence(tuple)?.get(index)?);
    text(state, 1).zip(text(arguments, 0))
}

fn element_type(code: &str) -> Option<DType> {
    Some(match code {
        "b1" => DType::Bool,
        "u1" => DType::U8,
        // NumPy has no bfloat16, and Paddle has no other use for uint16.
        "u2" => DType::BF16,
        "u4" => DType::U32,
        "u8" => DType::U64,
        "i1" => DType::I8,
        "i2" => DType::I16,
        "i4" => DType::I32,
        "i8" => DType::I64,
        "f2" => DType::F16,
        "f4" => DType::F32,
        "f8" => DType::F64,
        "c8" => DType::C64,
        _ => return None,
    })
}
