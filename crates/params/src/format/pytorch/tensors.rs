//! The callables that PyTorch's pickles rebuild tensors with.

use crate::error::Refusal;
use crate::format::pickle::{Dialect, Leaf, Object, Pickle, Value};
use crate::format::{bad_tensor, unsupported};
use crate::printable::{clipped, quoted};
use crate::{Defect, Entry};
use gangway_core::DType;
use std::collections::HashMap;
use std::ops::Range;

/// A key is a number. The bound keeps a pickle from having one long key looked up for each tensor.
const MOST_KEY_BYTES: usize = 256;

/// Where each storage is in the file, by its key.
pub(super) struct Storages<'a>(pub(super) HashMap<&'a [u8], Range<u64>>);

#[derive(Clone, Copy)]
pub(super) enum Global {
    /// Takes a storage, an offset, a shape and strides, and has the storage's type.
    Tensor,
    /// The same, with the type as its seventh argument. Newer types have no class of storage.
    TensorOfType,
    /// Takes a tensor.
    Parameter,
    /// Takes one of the above, a class and its arguments: a tensor with Python attributes.
    WithAttributes,
    /// An element type, or its class of storage.
    Type(&'static ElementType),
    /// Plain data that training checkpoints hold beside their tensors.
    Other,
}

/// PyTorch's name, that of its class of storage, and Gangway's type.
type ElementType = (&'static str, Option<&'static str>, Option<DType>);

const TYPES: &[ElementType] = &[
    ("bool", Some("BoolStorage"), Some(DType::Bool)),
    ("uint8", Some("ByteStorage"), Some(DType::U8)),
    ("uint8", Some("storage.UntypedStorage"), Some(DType::U8)),
    ("int8", Some("CharStorage"), Some(DType::I8)),
    ("int16", Some("ShortStorage"), Some(DType::I16)),
    ("int32", Some("IntStorage"), Some(DType::I32)),
    ("int64", Some("LongStorage"), Some(DType::I64)),
    ("float16", Some("HalfStorage"), Some(DType::F16)),
    ("bfloat16", Some("BFloat16Storage"), Some(DType::BF16)),
    ("float32", Some("FloatStorage"), Some(DType::F32)),
    ("float64", Some("DoubleStorage"), Some(DType::F64)),
    ("complex64", Some("ComplexFloatStorage"), Some(DType::C64)),
    ("complex128", Some("ComplexDoubleStorage"), None),
    ("complex32", None, None),
    ("uint16", None, Some(DType::U16)),
    ("uint32", None, Some(DType::U32)),
    ("uint64", None, Some(DType::U64)),
    ("float8_e4m3fn", None, Some(DType::F8E4M3)),
    ("float8_e5m2", None, Some(DType::F8E5M2)),
    ("float8_e4m3fnuz", None, Some(DType::F8E4M3Fnuz)),
    ("float8_e5m2fnuz", None, Some(DType::F8E5M2Fnuz)),
    ("float8_e8m0fnu", None, Some(DType::F8E8M0)),
    ("float4_e2m1fn_x2", None, Some(DType::F4)),
];

impl Dialect for Storages<'_> {
    type Global = Global;

    fn global(name: &str) -> Result<Global, Defect> {
        Ok(match name {
            "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2" => Global::Tensor,
            "torch._utils._rebuild_tensor_v3" => Global::TensorOfType,
            "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state" => {
                Global::Parameter
            }
            "torch._tensor._rebuild_from_type_v2" => Global::WithAttributes,
            "torch.Tensor"
            | "torch.nn.parameter.Parameter"
            | "torch.Size"
            | "torch.device"
            | "builtins.set"
            | "__builtin__.set"
            | "_codecs.encode" => Global::Other,
            _ => {
                let short = name.strip_prefix("torch.");
                let is_named =
                    |it: &&ElementType| short.is_some() && [Some(it.0), it.1].contains(&short);
                let found = TYPES.iter().find(is_named);
                Global::Type(
                    found.ok_or_else(|| Defect::ForbiddenCallable { name: clipped(name) })?,
                )
            }
        })
    }

    fn interpret(&self, pickle: &Pickle<Self>, name: &str, value: Value) -> Result<Leaf, Refusal> {
        let reader = Reader { storages: self, pickle, name };
        match pickle.object(value) {
            Some(&Object::Call { callable, arguments, .. }) => reader.call(callable, arguments),
            _ => reader.whole_storage(value).map(Leaf::Tensor),
        }
    }
}

/// Reads the tensor called `name`.
struct Reader<'a, 'k> {
    storages: &'a Storages<'k>,
    pickle: &'a Pickle<Storages<'k>>,
    name: &'a str,
}

impl Reader<'_, '_> {
    fn call(&self, callable: Global, arguments: Value) -> Result<Leaf, Refusal> {
        match (callable, self.pickle.sequence(arguments).unwrap_or_default()) {
            (Global::Tensor, [view @ .., flags]) if view.len() == 6 => {
                self.check_flags(*flags)?;
                self.tensor(view, None)
            }
            (Global::Tensor, view) => self.tensor(view, None),
            (Global::TensorOfType, view @ &[_, _, _, _, _, _, dtype, ref flags @ ..]) => {
                flags.first().map_or(Ok(()), |&flags| self.check_flags(flags))?;
                self.tensor(view, Some(self.dtype(dtype)?))
            }
            (Global::Parameter, &[tensor, ..]) => Ok(Leaf::Wrapper(tensor)),
            (Global::WithAttributes, &[inner, _, arguments, _]) => {
                match self.pickle.object(inner) {
                    Some(&Object::Global(inner @ (Global::Tensor | Global::TensorOfType))) => {
                        self.call(inner, arguments)
                    }
                    _ => Err(self.malformed()),
                }
            }
            (Global::Other, _) => Ok(Leaf::Other),
            _ => Err(self.malformed()),
        }
    }

    fn tensor(&self, arguments: &[Value], dtype: Option<DType>) -> Result<Leaf, Refusal> {
        let &[storage, offset, shape, strides, ..] = arguments else {
            return Err(self.malformed());
        };
        let (storage_type, bytes) = self.storage(storage)?;
        let dtype = dtype.unwrap_or(storage_type);
        let view = (offset.as_usize(), self.pickle.dims(shape), self.pickle.dims(strides));
        let (Some(offset), Some(mut shape), Some(mut strides)) = view else {
            return Err(self.malformed());
        };
        // PyTorch counts pairs of 4-bit floats, and safetensors and Gangway count each one.
        if dtype == DType::F4 {
            shape.last_mut().into_iter().for_each(|last| *last = last.saturating_mul(2));
            strides.iter_mut().rev().skip(1).for_each(|it| *it = it.saturating_mul(2));
        }
        let skipped = (offset as u64).saturating_mul(dtype.alignment().get() as u64);
        let start = bytes.start.saturating_add(skipped);
        let entry = Entry::new(self.name, dtype, shape, start).strides(strides);
        match entry.span()? {
            span if span == 0 || start.saturating_add(span) <= bytes.end => Ok(Leaf::Tensor(entry)),
            _ => {
                Err(self.bad(format!("runs past its storage of {} bytes", bytes.end - bytes.start)))
            }
        }
    }

    fn whole_storage(&self, storage: Value) -> Result<Entry, Refusal> {
        let (dtype, bytes) = self.storage(storage)?;
        let len = (bytes.end - bytes.start) as usize / dtype.alignment().get();
        Ok(Entry::new(self.name, dtype, [len], bytes.start))
    }

    /// A storage's ID is `("storage", class, key, device, length)`.
    fn storage(&self, storage: Value) -> Result<(DType, Range<u64>), Refusal> {
        let Some(&Object::Persistent(id)) = self.pickle.object(storage) else {
            return Err(self.malformed());
        };
        let Some(&[_, class, key, _, _]) = self.pickle.sequence(id) else {
            return Err(self.malformed());
        };
        let key = self.pickle.text(key).filter(|key| key.len() <= MOST_KEY_BYTES);
        let key = key.ok_or_else(|| self.malformed())?;
        let bytes = self.storages.0.get(key.as_bytes()).ok_or_else(|| {
            self.bad(format!("is in the storage {}, which the archive lacks", quoted(key)))
        })?;
        Ok((self.dtype(class)?, bytes.clone()))
    }

    fn dtype(&self, value: Value) -> Result<DType, Refusal> {
        match self.pickle.object(value) {
            Some(Object::Global(Global::Type((_, _, Some(dtype))))) => Ok(*dtype),
            Some(Object::Global(Global::Type((name, ..)))) => {
                let what = format!("tensor {} is {name}", quoted(self.name));
                Err(unsupported(what, "save it as complex64, or as pairs of real numbers").into())
            }
            _ => Err(self.malformed()),
        }
    }

    /// A view that is lazily negated or conjugated does not have the values that its bytes spell.
    fn check_flags(&self, flags: Value) -> Result<(), Refusal> {
        match self.pickle.object(flags) {
            Some(Object::Dict(flags)) if !flags.is_empty() => {
                let what = format!("tensor {} is a conjugated or negated view", quoted(self.name));
                Err(unsupported(what, "call `resolve_conj().resolve_neg()` before saving").into())
            }
            _ => Ok(()),
        }
    }

    fn malformed(&self) -> Refusal {
        self.bad("is not built from the arguments that PyTorch gives".into())
    }

    fn bad(&self, problem: String) -> Refusal {
        bad_tensor(self.name, problem).into()
    }
}
