//! A kernel's parameters, as the header spells them.

use crate::abi::*;
use crate::command::{access_code, pointers};
use gangway_core::kernel::{Param, ParamKind, Signature};
use gangway_core::{DType, Error, ErrorKind, Result};
use std::ffi::CString;
use std::ptr::null;

/// A list of parameters, with all that they point to. Moving it moves none of that.
#[derive(Default)]
pub(crate) struct Params {
    pub(crate) pointers: Vec<*const gw_param>,
    params: Vec<gw_param>,
    names: Vec<CString>,
    fields: Vec<Params>,
}

impl Params {
    pub(crate) fn of(signature: &Signature) -> Result<Self> {
        let mut places = signature.passed().map(|(_, place)| place.start);
        Self::new(signature.params().iter().map(|param| match param.kind() {
            ParamKind::AlsoUsed(_) => (param, None),
            _ => (param, places.next()),
        }))
    }

    /// Each parameter comes with its offset among the packed bytes, if it is passed.
    pub(crate) fn new<'a>(
        all: impl IntoIterator<Item = (&'a Param, Option<usize>)>,
    ) -> Result<Self> {
        let mut list = Self::default();
        for (param, place) in all {
            let (name, offset) = (c_string(param.name())?, place.unwrap_or(0));
            let fields =
                param.fields().iter().map(|it| (&it.param, Some(offset + it.offset.get())));
            let fields = Self::new(fields.collect::<Vec<_>>())?;
            list.params.push(gw_param {
                struct_size: size_of::<gw_param>(),
                name: name.as_ptr(),
                dtype: dtype_code(param.dtype())?,
                access: param.kind().access().map_or(GW_ACCESS_NONE, access_code),
                alignment: param.alignment().get(),
                kind: kind_code(param.kind())?,
                offset,
                size: place.map_or(0, |_| param.passed_size().get()),
                fields: if param.fields().is_empty() { null() } else { fields.pointers.as_ptr() },
                field_count: fields.pointers.len(),
            });
            list.names.push(name);
            list.fields.push(fields);
        }
        list.pointers = pointers(&list.params).collect();
        Ok(list)
    }
}

pub(crate) fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|error| Error::with_detail(ErrorKind::InvalidArgument, error))
}

fn kind_code(kind: ParamKind) -> Result<u32> {
    Ok(match kind {
        ParamKind::Scalar => GW_PARAM_SCALAR,
        ParamKind::Buffer(_) => GW_PARAM_BUFFER,
        ParamKind::Struct => GW_PARAM_STRUCT,
        ParamKind::Table(_) => GW_PARAM_TABLE,
        ParamKind::AlsoUsed(_) => GW_PARAM_ALSO_USED,
        _ => return Err(Error::unsupported(format_args!("a parameter that is {kind:?}"))),
    })
}

fn dtype_code(dtype: DType) -> Result<u32> {
    Ok(match dtype {
        DType::Bool => GW_DTYPE_BOOL,
        DType::U8 => GW_DTYPE_U8,
        DType::I8 => GW_DTYPE_I8,
        DType::U16 => GW_DTYPE_U16,
        DType::I16 => GW_DTYPE_I16,
        DType::U32 => GW_DTYPE_U32,
        DType::I32 => GW_DTYPE_I32,
        DType::U64 => GW_DTYPE_U64,
        DType::I64 => GW_DTYPE_I64,
        DType::F16 => GW_DTYPE_F16,
        DType::BF16 => GW_DTYPE_BF16,
        DType::F32 => GW_DTYPE_F32,
        DType::F64 => GW_DTYPE_F64,
        DType::C64 => GW_DTYPE_C64,
        DType::F4 => GW_DTYPE_F4,
        DType::F6E2M3 => GW_DTYPE_F6_E2M3,
        DType::F6E3M2 => GW_DTYPE_F6_E3M2,
        DType::F8E4M3 => GW_DTYPE_F8_E4M3,
        DType::F8E5M2 => GW_DTYPE_F8_E5M2,
        DType::F8E4M3Fnuz => GW_DTYPE_F8_E4M3FNUZ,
        DType::F8E5M2Fnuz => GW_DTYPE_F8_E5M2FNUZ,
        DType::F8E8M0 => GW_DTYPE_F8_E8M0,
        _ => return Err(Error::unsupported(format_args!("parameters of type {dtype}"))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_type_has_the_code_of_its_name() {
        for &dtype in DType::ALL {
            let (name, code) = (format!("GW_DTYPE_{dtype}"), dtype_code(dtype).unwrap());
            assert!(CONSTANTS.contains(&(&name, code.into())), "{name} is not {code}");
        }
    }
}
