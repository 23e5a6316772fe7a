//! Choosing which of a kernel's bodies runs.

use super::real_body::RealBody;
use super::{Body, Kernel};
use crate::machine::Machine;
use crate::module::{Module, Program, from_ptx};
use crate::{Bodies, compiling};
use gangway_compiler::Source;
use gangway_core::kernel::{
    Agreement, CompiledParam, Dialect, ImageFormat, KernelSpec, ParamClass,
};
use gangway_core::{ByteSize, Error, ErrorKind, Result};
use gangway_ptx::{Entry, ParameterKind, Strictness};
use std::sync::Arc;

impl Machine {
    /// A kernel that stands alone. Its source is compiled only if its real body is to run.
    pub(crate) fn load_alone(&self, spec: &KernelSpec) -> Result<Kernel> {
        let body = match self.body_without_ptx(spec) {
            Some(body) => body,
            None => {
                let (name, options) = (spec.name(), &Default::default());
                let (image, source) =
                    (spec.image_for(ImageFormat::Ptx), spec.source_for(Dialect::Cuda));
                let source =
                    source.as_deref().map(|text| Source { name, text, options, is_file: false });
                match compiling::ptx(&self.settings, image, source)? {
                    None => fallback(spec)?,
                    Some(ptx) => {
                        let program = Arc::new(self.call(|state| Program::new(state, ptx, &[]))?.0);
                        self.with_real_body(
                            spec,
                            self.real_body(spec, program, Agreement::Lenient)?,
                        )
                    }
                }
            }
        };
        Ok(Kernel { name: spec.name().into(), spec: spec.clone(), body, module: None })
    }

    /// A kernel of a module. Its name and signature are checked whichever body runs.
    pub(crate) fn load_from(&self, module: Arc<Module>, spec: &KernelSpec) -> Result<Kernel> {
        let body = match (module.program(), self.body_without_ptx(spec)) {
            (None, body) => body.map_or_else(|| fallback(spec), Ok)?,
            (Some(program), preferred) => {
                match (self.real_body(spec, program.clone(), Agreement::Exact), preferred) {
                    // Only the real body can reach a variable.
                    (Ok(real), _)
                        if !spec.is_opaque() && module.declares_any(real.kernel.variables()) =>
                    {
                        Body::Real(real)
                    }
                    (Ok(_), Some(body)) => body,
                    (Err(error), Some(body)) if error.kind() == ErrorKind::Unsupported => body,
                    (real, _) => self.with_real_body(spec, real?),
                }
            }
        };
        Ok(Kernel { name: spec.name().into(), spec: spec.clone(), body, module: Some(module) })
    }

    /// The body that runs whether or not the kernel has a real one.
    fn body_without_ptx(&self, spec: &KernelSpec) -> Option<Body> {
        match spec.has_host_body() {
            true if spec.is_opaque() || self.settings.bodies == Bodies::Rust => Some(Body::Rust),
            _ => spec.is_opaque().then_some(Body::Opaque),
        }
    }

    fn with_real_body(&self, spec: &KernelSpec, real: RealBody) -> Body {
        match self.settings.bodies {
            Bodies::Compare if spec.has_host_body() => Body::Both(real, self.settings.tolerance),
            _ => Body::Real(real),
        }
    }

    fn real_body(
        &self,
        spec: &KernelSpec,
        program: Arc<Program>,
        agreement: Agreement,
    ) -> Result<RealBody> {
        let entry = program.entry(spec.name())?;
        let compiled = entry.parameters().iter().map(|parameter| {
            let class = match parameter.kind {
                ParameterKind::Integer => ParamClass::Integer,
                ParameterKind::Float => ParamClass::Float,
                _ => ParamClass::Unknown,
            };
            CompiledParam::new(ByteSize::new(parameter.size), class)
        });
        let resized = spec.signature().check_against(&Vec::from_iter(compiled), agreement)?;
        let kernel = program.ptx().load(entry.name()).map_err(|error| match from_ptx(error) {
            error if error.kind() == ErrorKind::Unsupported => error
                .context("the simulator cannot run it, so give it a Rust body or mark it `opaque`"),
            error => error,
        })?;
        check_static_shared(entry, program.ptx().target())?;
        let strictness =
            if self.settings.is_pedantic { Strictness::Pedantic } else { Strictness::Practical };
        let (budget, seed, stats) = (self.settings.budget, self.seed, self.kernel_stats.clone());
        Ok(RealBody { kernel, program, resized, budget, strictness, seed, stats })
    }
}

/// A GPU's compiler refuses more than 48 KiB, except for some targets from `sm_90a` on.
fn check_static_shared(entry: Entry<'_>, target: Option<u32>) -> Result<()> {
    let (size, most) = (entry.static_shared(), ByteSize::kib(48).get());
    if size <= most || target >= Some(90) {
        return Ok(());
    }
    let message = format!(
        "it has {size} bytes of static shared memory, and a GPU allows {most}. \
         Use dynamic shared memory for more"
    );
    Err(Error::new(ErrorKind::KernelBuild, message))
}

/// The body of a kernel that has no PTX and no CUDA source.
fn fallback(spec: &KernelSpec) -> Result<Body> {
    if spec.has_host_body() {
        return Ok(Body::Rust);
    }
    let message = "the simulator has no body to run: give a portable body, CUDA source, a PTX image \
                   or a Rust body (`KernelSpec::host`), or mark the kernel `opaque`";
    Err(Error::new(ErrorKind::Unsupported, message))
}
