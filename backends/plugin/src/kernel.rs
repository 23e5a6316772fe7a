//! Describing a kernel to a plugin.

use crate::abi::*;
use crate::command::{access_code, pointers, require};
use crate::device::PluginDevice;
use gangway_core::kernel::{ImageFormat, KernelSpec, Param, ParamKind};
use gangway_core::{Capability, DType, Error, ErrorKind, KernelHandle, Result};
use std::ffi::CString;
use std::ptr::{null, null_mut};

/// # Safety
///
/// As for [`Device::load_kernel`](gangway_core::Device::load_kernel).
pub(crate) unsafe fn load(device: &PluginDevice, spec: &KernelSpec) -> Result<KernelHandle> {
    require(&device.info, Capability::Kernels)?;
    let name = c_string(spec.name())?;
    let source = device.dialect.and_then(|dialect| spec.source_for(dialect));
    let source = source.as_deref().map(c_string).transpose()?;
    let image = spec.image_for(ImageFormat::Vendor);
    let names = spec.params().iter().map(|param| c_string(param.name()));
    let names = names.collect::<Result<Vec<_>>>()?;
    let params = spec.params().iter().zip(&names).map(lower_param).collect::<Result<Vec<_>>>()?;
    let params: Vec<_> = pointers(&params).collect();
    let spec = gw_kernel_spec {
        struct_size: size_of::<gw_kernel_spec>(),
        name: name.as_ptr(),
        params: params.as_ptr(),
        param_count: params.len(),
        source: source.as_ref().map_or(null(), |source| source.as_ptr()),
        image: image.map_or(null(), |image| image.as_ptr().cast()),
        image_size: image.map_or(0, <[u8]>::len),
    };
    let mut kernel = null_mut();
    // SAFETY: whoever gave the image vouched for it, and every string and array outlives the call.
    unsafe { call!(device.plugin.device, load_kernel(device.raw, &spec, &mut kernel)) }?;
    Ok(KernelHandle::from_ptr(kernel))
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::with_detail(ErrorKind::InvalidArgument, error))
}

fn lower_param((param, name): (&Param, &CString)) -> Result<gw_param> {
    Ok(gw_param {
        struct_size: size_of::<gw_param>(),
        name: name.as_ptr(),
        dtype: dtype_code(param.dtype())?,
        access: match param.kind() {
            ParamKind::Scalar => GW_ACCESS_NONE,
            ParamKind::Buffer(access) => access_code(access),
            other => return Err(Error::unsupported(format_args!("a parameter that is {other:?}"))),
        },
        alignment: param.alignment().get(),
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
