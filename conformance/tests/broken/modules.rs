//! Faults in modules.

mod images;

use crate::Broken;
use crate::bases::Base;
use crate::commands::VagueErrors;
use gangway_core::kernel::{Dialect, KernelSpec, ModuleSpec};
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, Command, DeviceInfo, Error, ErrorKind, KernelHandle, ModuleHandle, Origin,
    Result, StreamHandle,
};
use parking_lot::Mutex;
use std::collections::HashMap;

pub(crate) fn all() -> Vec<Broken> {
    let base = Base::Modules;
    let mut all = vec![
        Broken::new(
            "a_kernels_handle_is_shared",
            "modules::many_kernels",
            base,
            SharedHandles::default,
        ),
        Broken::new("the_last_kernel_is_not_listed", "modules::kernel_names", base, || ShortList),
        Broken::new("unknown_kernel_is_a_driver_error", "modules::unknown_names", base, || {
            VagueErrors
        }),
        Broken::new("flags_are_dropped", "modules::flags", Base::Compiled, || BareSource),
    ];
    all.extend(images::all());
    all
}

/// A device whose modules have the kernels that their CUDA source names, and run their Rust bodies.
#[derive(Default)]
pub(crate) struct Modules(Mutex<Vec<Vec<String>>>);

unsafe impl Layer for Modules {
    fn describe(&self, info: &mut DeviceInfo) {
        info.capabilities = info.capabilities.with(Capability::Modules);
    }

    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_module(&self, _: &Backend, spec: &ModuleSpec) -> Result<ModuleHandle> {
        let heads = spec.source_for(Dialect::Cuda).unwrap_or_default().split("__global__ void ");
        let names = heads.skip(1).filter_map(|head| Some(head.split_once('(')?.0.into()));
        let mut modules = self.0.lock();
        modules.push(names.collect());
        Ok(ModuleHandle::from_word(modules.len() - 1))
    }

    unsafe fn unload_module(&self, _: &Backend, _: ModuleHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn module_kernel_names(&self, _: &Backend, module: ModuleHandle) -> Result<Vec<String>> {
        Ok(self.0.lock()[module.word()].clone())
    }

    unsafe fn load_module_kernel(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        if !self.0.lock()[module.word()].iter().any(|name| name == spec.name()) {
            return Err(Error::new(ErrorKind::NotFound, spec.name()));
        }
        inner.device().load_kernel(spec)
    }
}

/// Gives one handle for each name, so the first release takes the kernel from all who hold it.
#[derive(Default)]
struct SharedHandles(Mutex<HashMap<String, KernelHandle>>);

unsafe impl Layer for SharedHandles {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_module_kernel(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        let kernel = inner.device().load_module_kernel(module, spec)?;
        Ok(*self.0.lock().entry(spec.name().into()).or_insert(kernel))
    }

    unsafe fn unload_kernel(&self, _: &Backend, kernel: KernelHandle) -> Result<()> {
        self.0.lock().retain(|_, loaded| *loaded != kernel);
        Ok(())
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        match command {
            Command::Launch(launch) if !self.0.lock().values().any(|it| *it == launch.kernel) => {
                Err(Error::new(ErrorKind::Driver, "an invalid handle"))
            }
            _ => inner.device().submit(stream, command, origin),
        }
    }
}

struct ShortList;

unsafe impl Layer for ShortList {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn module_kernel_names(
        &self,
        inner: &Backend,
        module: ModuleHandle,
    ) -> Result<Vec<String>> {
        let mut names = inner.device().module_kernel_names(module)?;
        names.pop();
        Ok(names)
    }
}

/// Compiles a module's source with no options.
struct BareSource;

unsafe impl Layer for BareSource {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_module(&self, inner: &Backend, spec: &ModuleSpec) -> Result<ModuleHandle> {
        let source = spec.source_for(Dialect::Cuda).unwrap_or_default();
        inner.device().load_module(&ModuleSpec::new(spec.name()).source(Dialect::Cuda, source))
    }
}
