//! Describing a module to a plugin, and asking what it holds.

use crate::abi::*;
use crate::device::PluginDevice;
use crate::param::{Params, c_string};
use gangway_core::kernel::{Dialect, ImageFormat, ModuleSpec};
use gangway_core::{MemoryHandle, ModuleHandle, Region, Result};
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

/// Keeps C strings alive for one call.
#[derive(Default)]
struct Strings(Vec<CString>);

impl Strings {
    fn keep(&mut self, text: impl AsRef<[u8]>) -> Result<*const c_char> {
        self.0.push(c_string(text.as_ref())?);
        Ok(self.0[self.0.len() - 1].as_ptr())
    }

    fn list(&mut self, all: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<*const c_char>> {
        all.into_iter().map(|text| self.keep(text)).collect()
    }

    fn named(&mut self, all: &[(String, impl AsRef<str>)]) -> Result<Vec<gw_named_text>> {
        let mut pair =
            |name, text| Ok(gw_named_text { name: self.keep(name)?, text: self.keep(text)? });
        all.iter().map(|(name, text)| pair(name, text.as_ref())).collect()
    }
}

fn in_dialect(all: &[(Dialect, String)], dialect: Option<Dialect>) -> impl Iterator<Item = &str> {
    all.iter().filter(move |(own, _)| Some(*own) == dialect).map(|(_, text)| &**text)
}

/// # Safety
///
/// As for [`Device::load_module`](gangway_core::Device::load_module).
pub(crate) unsafe fn load(device: &PluginDevice, spec: &ModuleSpec) -> Result<ModuleHandle> {
    let (options, dialect, mut strings) = (spec.options(), device.dialect, Strings::default());
    let source = dialect.and_then(|dialect| spec.source_for(dialect));
    let image = spec.image_for(ImageFormat::Vendor);
    let (defines, headers) = (strings.named(&options.defines)?, strings.named(&options.headers)?);
    let folders = options.include_folders.iter().map(|it| it.as_os_str().as_encoded_bytes());
    let folders = strings.list(folders)?;
    let flags = strings.list(in_dialect(&options.flags, dialect))?;
    let architecture = in_dialect(&options.architectures, dialect).next();
    let instances = strings.list(&options.instances)?;
    let variables = Params::new(spec.variables().iter().map(|variable| (variable, None)))?;
    let spec = gw_module_spec {
        struct_size: size_of::<gw_module_spec>(),
        name: strings.keep(spec.name())?,
        source: source.map_or(Ok(null()), |source| strings.keep(source))?,
        image: image.map_or(null(), |image| image.as_ptr().cast()),
        image_size: image.map_or(0, <[u8]>::len),
        defines: defines.as_ptr(),
        define_count: defines.len(),
        headers: headers.as_ptr(),
        header_count: headers.len(),
        include_folders: folders.as_ptr(),
        include_folder_count: folders.len(),
        flags: flags.as_ptr(),
        flag_count: flags.len(),
        architecture: architecture.map_or(Ok(null()), |name| strings.keep(name))?,
        instances: instances.as_ptr(),
        instance_count: instances.len(),
        variables: variables.pointers.as_ptr(),
        variable_count: variables.pointers.len(),
    };
    let mut module = null_mut();
    // SAFETY: whoever gave the image vouched for it, and every string and array outlives the call.
    unsafe { call!(device.plugin.device, load_module(device.raw, &spec, &mut module)) }?;
    Ok(ModuleHandle::from_ptr(module))
}

/// # Safety
///
/// `module` is loaded on `device`.
pub(crate) unsafe fn kernel_names(
    device: &PluginDevice,
    module: ModuleHandle,
) -> Result<Vec<String>> {
    let (table, module, mut names) = (&device.plugin.device, module.as_ptr(), Vec::new());
    loop {
        let mut name = null();
        // SAFETY: the module is the plugin's, and a name is a C string that lasts as long.
        unsafe {
            call!(table, module_kernel_name(device.raw, module, names.len(), &mut name))?;
            if name.is_null() {
                return Ok(names);
            }
            names.push(CStr::from_ptr(name).to_string_lossy().into_owned());
        }
    }
}

/// # Safety
///
/// `module` is loaded on `device`.
pub(crate) unsafe fn variable(
    device: &PluginDevice,
    module: ModuleHandle,
    name: &str,
) -> Result<Region> {
    let (table, name, mut found) = (&device.plugin.device, c_string(name)?, gw_region::default());
    // SAFETY: the module is the plugin's, and the name outlives the call.
    unsafe {
        call!(table, module_variable(device.raw, module.as_ptr(), name.as_ptr(), &mut found))
    }?;
    Ok(Region::new(MemoryHandle::from_ptr(found.memory), found.offset + found.size)
        .part(found.offset, found.size))
}
