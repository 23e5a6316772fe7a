//! A loaded module: many kernels, and the variables that they share.

use super::Kernel;
use crate::context::{Context, Effect};
use crate::driver::{ForkSafe, Owned};
use crate::order::{Urgency, VectorClock};
use crate::refuse;
use crate::storage::{Adopted, Backing, Storage};
use crate::tensor::Tensor;
use gangway_core::kernel::{KernelSpec, ModuleSpec, Param};
use gangway_core::{Access, ByteSize, Capability, ModuleHandle, Result};
use std::fmt;
use std::sync::Arc;

/// A source file or an image that is loaded on one context. Clones are the same module.
///
/// It stays loaded for as long as one of its kernels or variables is in use.
#[derive(Clone)]
pub struct Module(Arc<ForkSafe<Loaded>>);

/// Keeps a module loaded, and does not keep its context open.
pub(super) type ModuleCode = Arc<Owned<ModuleHandle>>;

struct Loaded {
    code: ModuleCode,
    name: String,
    variables: Vec<Variable>,
    context: Context,
}

/// A variable as it was declared, with its memory.
pub(crate) struct Variable {
    pub(crate) param: Param,
    pub(crate) access: Access,
    pub(crate) tensor: Tensor,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // Kernels and variables hold the code themselves while work uses it.
        let no_work = VectorClock::default();
        self.context.tracker().release(no_work, self.code.clone(), Urgency::WhenFound);
    }
}

impl Context {
    /// Loads a module from whichever of its images and sources suits the device, compiling it if
    /// need be.
    pub fn load_module(&self, spec: &ModuleSpec) -> Result<Module> {
        self.check("load_module", Effect::Other)?;
        spec.validate()?;
        self.require(Capability::Modules, "modules")?;
        let (name, driver) = (spec.name().to_owned(), self.driver());
        let _span = tracing::debug_span!("load_module", name).entered();
        // SAFETY: the spec is valid, and every kernel and variable of the module holds its code.
        let code = Arc::new(unsafe {
            let handle = driver.call(|backend| backend.device().load_module(spec))?;
            Owned::new(driver, handle, (), |backend, it| backend.device().unload_module(it))
        });
        let variable = |param: &Param| {
            self.variable(&code, param).map_err(|error| {
                error.context(format_args!("variable `{}` of module {name:?}", param.name()))
            })
        };
        let variables = spec.variables().iter().map(variable).collect::<Result<_>>()?;
        let loaded = Loaded { code, name, variables, context: self.clone() };
        Ok(Module(Arc::new(ForkSafe::new(&**driver, loaded))))
    }

    fn variable(&self, code: &ModuleCode, param: &Param) -> Result<Variable> {
        let driver = self.driver();
        // SAFETY: the module is loaded, and declares the variable. The memory is the module's, so
        // there is nothing to release, and a storage keeps the module until its work has finished.
        let (address, memory) = unsafe {
            let region = driver.call(|b| b.device().module_variable(code.get(), param.name()))?;
            let (address, owner) = (driver.kernel_address(region, false)?, Box::new(code.clone()));
            (address, Owned::new(driver, region, owner as Box<dyn Send>, |_, _| Ok(())))
        };
        let (len, dtype) = (memory.get().len, param.dtype());
        let backing = Backing::Adopted(Box::new(Adopted::new(address, Access::ReadWrite, memory)));
        let bytes = Tensor::flat(Storage::new(Some(self), len, backing, None));
        if !(8 * len).is_multiple_of(dtype.bits()) {
            refuse!(WrongType, "its {len} bytes are not a whole number of {dtype}");
        }
        let tensor = bytes.view_bytes(ByteSize::ZERO, [8 * len / dtype.bits()], dtype)?;
        let access = param.kind().access().unwrap_or(Access::ReadWrite);
        Ok(Variable { param: param.clone(), access, tensor })
    }
}

impl Module {
    /// The kernel that has the spec's name, such as `softmax` or `rms_norm<float, 256>`. The spec
    /// gives its signature, which is checked against the compiled kernel's where the driver can tell.
    pub fn kernel(&self, spec: &KernelSpec) -> Result<Kernel> {
        spec.validate_in_module()?;
        let context = &self.0.context;
        context.load(spec.clone(), Some(context.clone()), Some(self))
    }

    /// The names of all its kernels.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        // SAFETY: the module is loaded.
        self.0
            .context
            .driver()
            .call(|b| unsafe { b.device().module_kernel_names(self.code().get()) })
    }

    /// A variable that its spec [declared](ModuleSpec::variable), as a flat device tensor.
    pub fn variable(&self, name: &str) -> Result<Tensor> {
        let Some(found) = self.variables().iter().find(|it| it.param.name() == name) else {
            refuse!(
                NotFound,
                "module {:?} was not loaded with a variable `{name}`: declare it with \
                 `ModuleSpec::variable`",
                self.0.name
            );
        };
        Ok(found.tensor.clone())
    }

    pub(super) fn code(&self) -> &ModuleCode {
        &self.0.code
    }

    #[inline]
    pub(super) fn variables(&self) -> &[Variable] {
        &self.0.variables
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({})", self.0.name)
    }
}
