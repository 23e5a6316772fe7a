//! A module: one image with many kernels, and its variables.

use crate::allocator::{Mappings, Memory};
use crate::calls::call;
use crate::driver::status_of;
use crate::image::{Bodies, Image, Loaded};
use crate::kernel::Kernel;
use crate::thread_state::Entered;
use crate::{Driver, Source, Status};
use gangway_compiler::{Names, variable_symbols};
use gangway_core::kernel::{Agreement, KernelSpec, ModuleSpec};
use gangway_core::{DeviceAddress, Error, ErrorKind, ModuleHandle, Region, Result};

/// The record behind a module's handle.
pub(crate) struct Module {
    name: String,
    loaded: Loaded,
    names: Option<Names>,
    /// Each declared variable, with its memory if the image has it.
    variables: Vec<(String, Option<Region>)>,
}

impl Module {
    /// # Safety
    ///
    /// The spec is valid, and its images are well formed.
    pub(crate) unsafe fn load<D: Driver>(
        driver: &Entered<'_, D>,
        spec: &ModuleSpec,
    ) -> Result<Self> {
        let (name, options) = (spec.name(), spec.options());
        let bodies = Bodies {
            title: format!("module `{name}`"),
            image_for: &|format| spec.image_for(format),
            source: spec.source_for(D::DIALECT).map(|text| Source {
                name,
                text,
                options,
                is_file: true,
            }),
            other_body: "",
        };
        // SAFETY: the contracts are the same.
        let loaded = unsafe { Loaded::new(driver, &bodies) }?;
        let mut module = Self { name: name.into(), loaded, names: None, variables: Vec::new() };
        if let Err(error) = module.look_inside(driver, spec) {
            // SAFETY: nothing has used the module.
            _ = unsafe { module.unload(driver) };
            return Err(error.context(format_args!("loading module `{name}`")));
        }
        Ok(module)
    }

    fn look_inside<D: Driver>(&mut self, driver: &Entered<'_, D>, spec: &ModuleSpec) -> Result<()> {
        self.names = self.loaded.names(driver)?;
        for variable in spec.variables() {
            let find = |symbol| find_variable(driver, &self.loaded.image, symbol).transpose();
            let symbols = variable_symbols(variable.name());
            let region = symbols.iter().map(String::as_str).find_map(find).transpose()?;
            self.variables.push((variable.name().into(), region));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The handle came from `load_module`, and is not unloaded during `'a`.
    pub(crate) unsafe fn of<'a>(handle: ModuleHandle) -> &'a Self {
        // SAFETY: such a handle points at a live record.
        unsafe { &*handle.as_ptr() }
    }

    pub(crate) fn kernel_names(&self) -> Result<Vec<String>> {
        let unlisted = || Error::unsupported("listing the kernels of such an image on this driver");
        self.names.as_ref().map(Names::list).ok_or_else(unlisted)
    }

    pub(crate) fn kernel<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        spec: &KernelSpec,
    ) -> Result<Kernel> {
        let in_module = |error: Error| error.context(format_args!("module `{}`", self.name));
        let symbol = self.names.as_ref().map_or(Ok(spec.name()), |names| names.symbol(spec.name()));
        let (symbol, loaded) = (symbol.map_err(in_module)?, &self.loaded);
        let found = Kernel::find(driver, loaded, symbol, spec, Agreement::Exact);
        let mut kernel = found.map_err(|error| match status_of(&error) {
            Some(Status::NOT_FOUND) => {
                let message = format!(
                    "there is no kernel whose symbol is `{symbol}`, and this driver cannot list \
                     the kernels of such an image to match a C++ name"
                );
                in_module(Error::new(ErrorKind::NotFound, message))
            }
            _ => in_module(error),
        })?;
        // The compiler moves loads of `__constant__` memory above the wait.
        kernel.can_start_early &= spec.is_declared_to_wait() && self.variables.is_empty();
        Ok(kernel)
    }

    pub(crate) fn variable(&self, name: &str) -> Result<Region> {
        let problem = match self.variables.iter().find(|(other, _)| other == name) {
            Some(&(_, Some(region))) => return Ok(region),
            Some(_) => "has no `__device__` or `__constant__` variable",
            None => "does not declare the variable",
        };
        Err(Error::new(ErrorKind::NotFound, format!("module `{}` {problem} `{name}`", self.name)))
    }

    /// # Safety
    ///
    /// `driver` loaded the module, and nothing uses its kernels or its variables.
    pub(crate) unsafe fn unload<D: Driver>(self, driver: &Entered<'_, D>) -> Result<()> {
        // SAFETY: the module made these handles, and the caller gives them up with it.
        unsafe {
            for region in self.variables.into_iter().filter_map(|(_, region)| region) {
                Memory::take(region.memory);
            }
            self.loaded.image.unload(driver)
        }
    }
}

fn find_variable<D: Driver>(
    driver: &Entered<'_, D>,
    image: &Image,
    symbol: &str,
) -> Result<Option<Region>> {
    let symbol = format!("{symbol}\0");
    let (mut start, mut len, symbol) = (std::ptr::null_mut(), 0, symbol.as_ptr().cast());
    // SAFETY: the module is loaded, the name ends with a NUL, and the call writes those two values.
    match unsafe {
        call!(driver, find_variable(&raw mut start, &raw mut len, image.module(), symbol))
    } {
        Ok(()) => {
            let memory = Memory::on_device(DeviceAddress::new(start.addr() as u64), Mappings::One);
            Ok(Some(Region::new(memory.into_handle(), len)))
        }
        Err(error) if status_of(&error) == Some(Status::NOT_FOUND) => Ok(None),
        Err(error) => Err(error),
    }
}
