//! A loaded kernel, and the launches that keep it loaded.

use super::Module;
use super::module::{ModuleCode, Variable};
use crate::context::{Context, Effect};
use crate::driver::{ForkSafe, Owned};
use crate::order::{StreamIndex, Submission, SyncPoint, Urgency, VectorClock};
use crate::refuse;
use crate::sync::{PerThread, SpinLock, rank};
use gangway_core::kernel::builtin::Builtin;
use gangway_core::kernel::{KernelSpec, Signature};
use gangway_core::{Capability, KernelHandle, Result};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// A kernel that is loaded on one context. Clones are the same kernel.
#[derive(Clone)]
pub struct Kernel(Arc<ForkSafe<Loaded>>);

/// Keeps a kernel loaded, and does not keep its context open.
pub(crate) type KernelCode = Arc<Code>;

pub(crate) struct Code {
    /// Dropped first, because a kernel is released before its module.
    handle: Owned<KernelHandle>,
    _module: Option<ModuleCode>,
}

impl Code {
    #[inline]
    pub(crate) fn get(&self) -> KernelHandle {
        self.handle.get()
    }
}

struct Loaded {
    code: KernelCode,
    spec: KernelSpec,
    module: Option<Module>,
    is_plain: bool,
    /// The eager launches. A graph keeps the code itself until its replays have finished.
    launches: PerThread<Launches>,
    /// `None` for a built-in kernel, which the context itself holds.
    context: Option<Context>,
}

/// The latest launch of a kernel on each stream.
#[derive(Default)]
struct Launches {
    /// The first stream, which is mostly the only one. That stream's lock orders the stores to the
    /// sequence number, so they need no lock of their own.
    first: OnceLock<(StreamIndex, AtomicU64)>,
    others: SpinLock<rank::Leaf, VectorClock>,
}

impl Launches {
    #[inline(always)]
    fn note(&self, point: SyncPoint) {
        match self.first.get_or_init(|| (point.stream, AtomicU64::new(0))) {
            (stream, latest) if *stream == point.stream => {
                latest.store(point.sequence, Ordering::Relaxed);
            }
            _ => self.note_other(point),
        }
    }

    #[inline(never)]
    fn note_other(&self, point: SyncPoint) {
        self.others.lock().add(point);
    }

    fn add_to(&self, all: &mut VectorClock) {
        all.extend(self.first.get().map(|(on, latest)| on.at(latest.load(Ordering::Relaxed))));
        all.extend(self.others.lock().iter());
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(context) = &self.context {
            let mut launches = VectorClock::default();
            self.launches.iter().for_each(|own| own.add_to(&mut launches));
            context.tracker().release(launches, self.code.clone(), Urgency::WhenFound);
        }
    }
}

impl Kernel {
    /// Its name, signature and bodies.
    #[inline]
    pub fn spec(&self) -> &KernelSpec {
        &self.0.spec
    }

    #[inline]
    pub(crate) fn belongs_to(&self, context: &Context) -> bool {
        self.0.context.as_ref().is_none_or(|own| own == context)
    }

    pub(super) fn is_builtin(&self) -> bool {
        self.0.context.is_none()
    }

    #[inline]
    pub(crate) fn code(&self) -> &KernelCode {
        &self.0.code
    }

    /// Its module's variables, which every launch uses.
    #[inline]
    pub(crate) fn variables(&self) -> &[Variable] {
        self.0.module.as_ref().map_or(&[], Module::variables)
    }

    /// Whether a launch has just one argument for each parameter, a number or a tensor.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.0.is_plain
    }

    /// Notes a launch, whose stream is still locked.
    #[inline(always)]
    pub(super) fn note_use(&self, launch: &Submission<'_>) {
        self.0.launches.local().note(launch.point);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.spec().name())
    }
}

/// The built-in kernels that a context has needed so far. Looking one up writes nothing.
struct Builtins([OnceLock<Kernel>; Builtin::SLOTS]);

impl Default for Builtins {
    fn default() -> Self {
        Self([const { OnceLock::new() }; _])
    }
}

impl Context {
    /// Loads a kernel from whichever of its bodies suits the device, compiling it if need be.
    pub fn load_kernel(&self, spec: &KernelSpec) -> Result<Kernel> {
        spec.validate()?;
        self.load(spec.clone(), Some(self.clone()), None)
    }

    /// The spec is valid, for a kernel of `module` if there is one.
    pub(super) fn load(
        &self,
        spec: KernelSpec,
        context: Option<Context>,
        module: Option<&Module>,
    ) -> Result<Kernel> {
        self.check("load_kernel", Effect::Other)?;
        if !self.supports(Capability::Kernels) {
            refuse!(Unsupported, "this backend has no kernels, and `{}` is needed", spec.name());
        }
        self.check_signature(spec.signature())
            .map_err(|error| error.context(format_args!("kernel `{}`", spec.name())))?;
        let _span = tracing::debug_span!("load_kernel", name = spec.name()).entered();
        let (driver, within) = (self.driver(), module.map(|module| module.code().clone()));
        // SAFETY: the spec is valid and suits the device. The release queue keeps the code until its
        // launches and its graphs are done, and a built-in kernel lasts until the context has gone idle.
        let handle = unsafe {
            let handle = driver.call(|backend| match &within {
                Some(module) => backend.device().load_module_kernel(module.get(), &spec),
                None => backend.device().load_kernel(&spec),
            })?;
            Owned::new(driver, handle, (), |backend, it| backend.device().unload_kernel(it))
        };
        let (code, module) = (Arc::new(Code { handle, _module: within }), module.cloned());
        let has_variables = module.as_ref().is_some_and(|it| !it.variables().is_empty());
        let is_plain = spec.signature().is_plain() && !has_variables;
        let loaded =
            Loaded { code, spec, module, is_plain, launches: PerThread::default(), context };
        Ok(Kernel(Arc::new(ForkSafe::new(&**driver, loaded))))
    }

    fn check_signature(&self, signature: &Signature) -> Result<()> {
        self.require_all(signature.needs())?;
        let (size, most) = (signature.size().get(), self.info().limits.max_param_bytes.get());
        if size > most {
            refuse!(
                LimitExceeded,
                "its parameters take {size} bytes, and the device allows {most}"
            );
        }
        Ok(())
    }

    pub(crate) fn builtin(&self, builtin: Builtin) -> Result<&Kernel> {
        self.driver().check()?;
        let Builtins(loaded) = self.extension();
        let slot = builtin.slot().map(|slot| &loaded[slot]);
        if let Some(kernel) = slot.and_then(OnceLock::get) {
            return Ok(kernel);
        }
        let Some((slot, spec)) = slot.zip(builtin.spec()) else {
            refuse!(WrongType, "there is no built-in kernel {builtin:?}");
        };
        let kernel = self.load(spec, None, None)?;
        Ok(slot.get_or_init(|| kernel))
    }
}
