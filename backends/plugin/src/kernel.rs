//! Describing a kernel to a plugin.

use crate::abi::*;
use crate::command::require;
use crate::device::PluginDevice;
use crate::param::{Params, c_string};
use gangway_core::kernel::{ImageFormat, KernelSpec, Signature};
use gangway_core::{Capability, KernelHandle, ModuleHandle, Result};
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// What a [`KernelHandle`] points to. The plugin's own handle cannot be a key to the signature,
/// because it can be the same word for two kernels.
pub(crate) struct Kernel {
    pub(crate) raw: *mut gw_kernel,
    pub(crate) signature: Arc<Signature>,
}

impl Kernel {
    /// # Safety
    ///
    /// `handle` came from [`load`], and stays loaded for `'a`.
    pub(crate) unsafe fn of<'a>(handle: KernelHandle) -> &'a Self {
        // SAFETY: `load` made the handle from a box.
        unsafe { &*handle.as_ptr() }
    }
}

/// # Safety
///
/// As for [`Device::load_kernel`](gangway_core::Device::load_kernel), or with a module as for
/// [`Device::load_module_kernel`](gangway_core::Device::load_module_kernel).
pub(crate) unsafe fn load(
    device: &PluginDevice,
    module: Option<ModuleHandle>,
    spec: &KernelSpec,
) -> Result<KernelHandle> {
    let signature = spec.signature().clone();
    let needs = signature.needs().with(Capability::Kernels);
    needs.iter().try_for_each(|needed| require(&device.info, needed))?;
    let (name, params) = (c_string(spec.name())?, Params::of(&signature)?);
    let dialect = device.dialect.filter(|_| module.is_none());
    let source = dialect.and_then(|dialect| spec.source_for(dialect)).map(c_string).transpose()?;
    let image = spec.image_for(ImageFormat::Vendor).filter(|_| module.is_none());
    let spec = gw_kernel_spec {
        struct_size: size_of::<gw_kernel_spec>(),
        name: name.as_ptr(),
        params: params.pointers.as_ptr(),
        param_count: params.pointers.len(),
        source: source.as_ref().map_or(null(), |source| source.as_ptr()),
        image: image.map_or(null(), |image| image.as_ptr().cast()),
        image_size: image.map_or(0, <[u8]>::len),
        packed_size: signature.size().get(),
    };
    let (table, mut raw) = (&device.plugin.device, null_mut());
    // SAFETY: whoever gave the image vouched for it, and every string and array outlives the call.
    unsafe {
        match module {
            None => call!(table, load_kernel(device.raw, &spec, &mut raw)),
            Some(it) => call!(table, load_module_kernel(device.raw, it.as_ptr(), &spec, &mut raw)),
        }
    }?;
    Ok(KernelHandle::from_ptr(Box::into_raw(Box::new(Kernel { raw, signature }))))
}

/// # Safety
///
/// As for [`Device::unload_kernel`](gangway_core::Device::unload_kernel).
pub(crate) unsafe fn unload(device: &PluginDevice, handle: KernelHandle) -> Result<()> {
    // SAFETY: `load` made the handle from a box, and a release is never tried again.
    let kernel = unsafe { Box::from_raw(handle.as_ptr::<Kernel>()) };
    if device.plugin.device.unload_kernel.is_none() {
        return Ok(());
    }
    // SAFETY: the kernel is the plugin's, and nothing uses it.
    unsafe { call!(device.plugin.device, unload_kernel(device.raw, kernel.raw)) }
}
