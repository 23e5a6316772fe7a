//! What a case is given.

use crate::case::{Outcome, Stop};
use crate::listing;
use crate::rig::Rig;
use crate::shelf::{self, Shelf};
use crate::target::Open;
use gangway_core::kernel::{KernelSpec, ModuleSpec};
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, DeviceInfo, Error, ErrorKind, KernelHandle, ModuleHandle, Region, Result,
};
use parking_lot::Mutex;
use std::sync::Arc;

/// The device under test, for the length of one case.
pub(crate) struct Fixture {
    open: Arc<Open>,
    info: DeviceInfo,
    watch: KernelWatch,
}

impl Fixture {
    pub(crate) fn new(open: Arc<Open>, info: DeviceInfo, shelf: Shelf) -> Self {
        Self { open, info, watch: KernelWatch { shelf, ..KernelWatch::default() } }
    }

    /// Makes a backend that lacks kernels claim the capability and refuse every load. Running a
    /// case then shows which kernels it would load.
    pub(crate) fn pretending_kernels(mut self) -> Self {
        self.watch.pretend = true;
        self.watch.describe(&mut self.info);
        self
    }

    /// Opens a fresh backend.
    pub(crate) fn backend(&self) -> Result<Backend> {
        Ok((self.open)()?.layered(self.watch.clone()))
    }

    /// What the device is and can do.
    pub(crate) fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// The vendor's images. A backend's loads look there by themselves, but not for a kernel whose
    /// [stem](shelf::stem_of) only its case knows.
    pub(crate) fn shelf(&self) -> &Shelf {
        &self.watch.shelf
    }

    /// Whether the device loads a kernel of this name and signature that has no body at all.
    pub(crate) fn knows_by_name(&self, spec: &KernelSpec) -> Result<bool> {
        let bodiless = KernelSpec::new(spec.name(), spec.params().to_vec());
        Ok(!self.watch.pretend && Rig::over((self.open)()?).load(&bodiless).is_ok())
    }

    /// Skips the case unless the backend claims all of `needs`.
    pub(crate) fn require(&self, needs: &[Capability]) -> Outcome {
        let lacking: Vec<_> = needs.iter().copied().filter(|&c| !self.info.supports(c)).collect();
        if lacking.is_empty() { Ok(()) } else { Err(Stop::Lacks(lacking)) }
    }

    /// If `error` was caused by a kernel with no body, the signatures of all such kernels so far.
    pub(crate) fn kernels_to_supply(&self, error: &Error) -> Option<String> {
        let missing = self.watch.missing.lock();
        let text = error.to_string();
        let is_cause = |kernel: &MissingKernel| text.contains(&kernel.refusal);
        (error.kind() == ErrorKind::Unsupported && missing.iter().any(is_cause))
            .then(|| missing.iter().map(|kernel| &*kernel.signature).collect::<Vec<_>>().join(", "))
    }
}

struct MissingKernel {
    signature: String,
    refusal: String,
}

/// Gives kernels and modules the vendor's images. It notes those that the backend has no body for,
/// which tells a skip from any other `Unsupported`.
#[derive(Clone, Default)]
struct KernelWatch {
    pretend: bool,
    shelf: Shelf,
    missing: Arc<Mutex<Vec<MissingKernel>>>,
}

impl KernelWatch {
    /// If the backend has refused what `signature` describes as unsupported, notes that.
    fn note<T>(&self, loaded: Result<T>, signature: impl FnOnce() -> String) -> Result<T> {
        if let Err(error) = &loaded
            && error.kind() == ErrorKind::Unsupported
        {
            let (signature, mut missing) = (signature(), self.missing.lock());
            if missing.iter().all(|kernel| kernel.signature != signature) {
                missing.push(MissingKernel { signature, refusal: error.to_string() });
            }
        }
        loaded
    }
}

// SAFETY: calls are forwarded unchanged, or with images that were vouched for as the same kernels.
// A backend with kernels may have no body for any.
unsafe impl Layer for KernelWatch {
    fn describe(&self, info: &mut DeviceInfo) {
        if self.pretend {
            info.capabilities = info.capabilities.with(Capability::Kernels);
        }
    }

    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        let supplied = shelf::stem_of(spec).map(|stem| self.shelf.kernel(&stem, spec));
        let supplied = supplied.transpose()?.flatten();
        let loaded = if self.pretend {
            Err(Error::unsupported(format_args!("kernel `{}`", spec.name())))
        } else {
            // SAFETY: the two methods have one contract.
            unsafe { inner.device().load_kernel(supplied.as_ref().unwrap_or(spec)) }
        };
        self.note(loaded, || signature(spec))
    }

    unsafe fn load_module(&self, inner: &Backend, spec: &ModuleSpec) -> Result<ModuleHandle> {
        let supplied = shelf::module_stem_of(spec).map(|stem| self.shelf.module(stem, spec));
        let supplied = supplied.transpose()?.flatten();
        // SAFETY: the two methods have one contract.
        let loaded = unsafe { inner.device().load_module(supplied.as_ref().unwrap_or(spec)) };
        self.note(loaded, || format!("the module `{}`", spec.name()))
    }

    unsafe fn load_module_kernel(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        // SAFETY: the two methods have one contract.
        self.note(unsafe { inner.device().load_module_kernel(module, spec) }, || signature(spec))
    }

    unsafe fn module_variable(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        name: &str,
    ) -> Result<Region> {
        // SAFETY: the two methods have one contract.
        let found = unsafe { inner.device().module_variable(module, name) };
        self.note(found, || format!("the variable `{name}`"))
    }
}

fn signature(spec: &KernelSpec) -> String {
    format!("`{}`", listing::signature(spec))
}
