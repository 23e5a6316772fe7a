//! A loaded kernel, checked against its signature.

use crate::calls::make;
use crate::driver::reclassify;
use crate::image::{Bodies, Image, Loaded};
use crate::thread_state::Entered;
use crate::{Driver, Object, Source};
use gangway_core::kernel::{
    Agreement, CompileOptions, KernelSpec, LaunchConfig, ResizedInteger, Signature,
};
use gangway_core::{ByteSize, Error, ErrorKind, KernelHandle, RawHandle, Result};
use std::sync::Arc;

/// The record behind a kernel's handle.
pub(crate) struct Kernel {
    function: RawHandle,
    /// Whether a launch's first arguments are passed as they are, one word each.
    pub(crate) is_plain: bool,
    /// Whether it waits for the kernels before it, so that a graph can start it as they end.
    pub(crate) can_start_early: bool,
    pub(crate) signature: Arc<Signature>,
    pub(crate) resized: Vec<ResizedInteger>,
    pub(crate) limits: KernelLimits,
    name: String,
    /// A kernel of a module has none of its own.
    image: Option<Image>,
}

/// What a compiled kernel allows of a launch.
#[derive(Clone, Copy, Debug)]
pub struct KernelLimits {
    /// The most threads in a block, which its registers and its launch bounds decide.
    pub threads: u32,
    /// The most dynamic shared memory, beside its static use.
    pub shared: ByteSize,
    /// The cluster that it was compiled for, if any.
    pub cluster: Option<[u32; 3]>,
    /// Whether the device has programmatic dependent launch, and the kernel was compiled for that.
    pub has_dependent_launch: bool,
}

impl Kernel {
    /// Loads the first of the kernel's bodies that suits the device, in a module of its own.
    ///
    /// # Safety
    ///
    /// The spec is valid, and its images are well formed.
    pub(crate) unsafe fn load<D: Driver>(
        driver: &Entered<'_, D>,
        spec: &KernelSpec,
    ) -> Result<Self> {
        let (name, text, options) =
            (spec.name(), spec.source_for(D::DIALECT), &CompileOptions::default());
        let bodies = Bodies {
            title: format!("kernel `{name}`"),
            image_for: &|format| spec.image_for(format),
            source: text.as_deref().map(|text| Source { name, text, options, is_file: false }),
            other_body: "a portable body, ",
        };
        // SAFETY: the contracts are the same.
        let loaded = unsafe { Loaded::new(driver, &bodies) }?;
        let mut kernel = match Self::find(driver, &loaded, name, spec, Agreement::Lenient) {
            Ok(kernel) => kernel,
            Err(error) => {
                // SAFETY: nothing has used the image.
                _ = unsafe { loaded.image.unload(driver) };
                return Err(error);
            }
        };
        // A portable body waits, but with `__restrict__` or `__ldg` it need not load after that.
        let is_portable = loaded.is_from_source && spec.is_portable_in(D::DIALECT);
        let is_in_order = loaded.entries.get(name).is_some_and(|entry| !entry.has_read_only_loads);
        kernel.can_start_early &=
            if is_portable { is_in_order } else { spec.is_declared_to_wait() };
        Ok(Self { image: Some(loaded.image), ..kernel })
    }

    /// Gets the function `symbol` ready for launches. The caller must clear
    /// [`can_start_early`](Self::can_start_early) unless the kernel is meant to wait.
    pub(crate) fn find<D: Driver>(
        driver: &Entered<'_, D>,
        loaded: &Loaded,
        symbol: &str,
        spec: &KernelSpec,
        agreement: Agreement,
    ) -> Result<Self> {
        let (entry, signature) = (loaded.entries.get(symbol), spec.signature().clone());
        let told = entry.and_then(|entry| entry.params.as_ref());
        let find = || {
            let (module, symbol) = (loaded.image.module(), format!("{symbol}\0"));
            // SAFETY: the module is loaded, and the name ends with a NUL.
            let (function, limits, compiled) = unsafe {
                let function = make!(driver, find_function(module, symbol.as_ptr().cast()))?;
                let compiled = match told.cloned() {
                    Some(params) => Some(params),
                    None => driver.compiled_params(function)?,
                };
                (function, driver.prepare_function(function)?, compiled)
            };
            let resized = compiled.map(|compiled| signature.check_against(&compiled, agreement));
            let resized = resized.transpose()?.unwrap_or_default();
            Ok(Self {
                function: RawHandle::new(function),
                is_plain: signature.is_plain() && resized.is_empty(),
                can_start_early: limits.has_dependent_launch && entry.is_none_or(|it| it.waits),
                signature,
                resized,
                limits,
                name: spec.name().into(),
                image: None,
            })
        };
        find().map_err(|error| {
            let error = reclassify(error, ErrorKind::KernelBuild);
            error.context(format_args!("loading kernel `{}`", spec.name()))
        })
    }

    pub(crate) fn into_handle(self) -> KernelHandle {
        KernelHandle::from_ptr(Box::into_raw(Box::new(self)))
    }

    /// # Safety
    ///
    /// The handle came from [`into_handle`](Self::into_handle), and is not unloaded during `'a`.
    #[inline]
    pub(crate) unsafe fn of<'a>(handle: KernelHandle) -> &'a Self {
        // SAFETY: such a handle points at a live record.
        unsafe { &*handle.as_ptr() }
    }

    #[inline]
    pub(crate) fn function(&self) -> Object {
        self.function.as_ptr()
    }

    /// Says which kernel `error` is about.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.context(format_args!("kernel `{}`", self.name))
    }

    /// Refuses a launch that is over the kernel's own limits.
    pub(crate) fn check_limits(&self, config: LaunchConfig) -> Result<()> {
        let KernelLimits { threads, shared, cluster, .. } = self.limits;
        let asked: u64 = config.block.into_iter().map(u64::from).product();
        let divides = |by: [u32; 3]| (0..3).all(|axis| config.grid[axis].is_multiple_of(by[axis]));
        let problem = if asked > threads.into() {
            format!("its blocks can have {threads} threads, and not {asked}")
        } else if config.shared > shared {
            let (most, asked) = (shared.get(), config.shared.get());
            format!("it can have {most} bytes of dynamic shared memory, and not {asked}")
        } else if let (Some(own), Some(asked)) = (cluster, config.cluster)
            && own != asked
        {
            format!("it was compiled for clusters of {own:?}, and not {asked:?}")
        } else if let Some(own) = cluster.filter(|&own| !divides(own)) {
            format!("its clusters of {own:?} do not divide the grid {:?}", config.grid)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::LimitExceeded, problem))
    }

    /// # Safety
    ///
    /// `driver` loaded the kernel, and neither work nor a graph uses it.
    pub(crate) unsafe fn unload<D: Driver>(self, driver: &Entered<'_, D>) -> Result<()> {
        // SAFETY: its own image holds this kernel alone.
        self.image.map_or(Ok(()), |image| unsafe { image.unload(driver) })
    }
}
