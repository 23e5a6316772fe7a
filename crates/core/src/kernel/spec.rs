//! The description of a kernel that every backend builds from.

use super::signature::is_identifier;
use super::{HostCall, Param, Signature, portable};
use crate::{Error, ErrorKind, Result};
use std::fmt;
use std::sync::Arc;

/// A language that a driver compiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// CUDA C++, for NVRTC. The kernel is `extern "C"`, and a buffer is one pointer.
    Cuda,
    /// HIP C++, for hiprtc, with the same conventions. A kernel with no HIP source or portable body
    /// uses its CUDA source.
    Hip,
    /// OpenCL C 1.2. A buffer is two parameters: a `__global` pointer to its allocation, then its
    /// offset in bytes as a `ulong`. One more parameter at the end, a `__local` pointer, gets the
    /// launch's dynamic shared memory.
    OpenCl,
}

/// A form of compiled kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ImageFormat {
    /// NVIDIA's assembly text.
    Ptx,
    /// NVIDIA's machine code: a cubin or a fat binary.
    Cubin,
    /// An AMD code object.
    CodeObject,
    /// Whatever a custom device loads.
    Vendor,
}

pub(super) type HostBody = dyn Fn(&HostCall<'_>) -> Result<()> + Send + Sync;

/// A kernel's name, signature and bodies. Every body computes the same thing.
///
/// A backend takes an image if there is one for it, else source in its dialect, else the portable
/// body. The simulator takes the Rust body if there is one, and else runs the PTX of another.
#[derive(Clone)]
pub struct KernelSpec {
    name: String,
    signature: Arc<Signature>,
    elementwise: bool,
    waits_for_dependencies: bool,
    opaque: bool,
    helpers: String,
    portable: Option<String>,
    sources: Vec<(Dialect, String)>,
    images: Vec<(ImageFormat, Arc<[u8]>)>,
    pub(super) host: Option<Arc<HostBody>>,
}

impl KernelSpec {
    /// The most parameters that a kernel may have. A struct counts as one.
    pub const MAX_PARAMS: usize = 64;

    /// A kernel with no body yet. The names are C identifiers, except that a kernel of a
    /// [module](super::ModuleSpec) is named as in C++, and needs no body.
    pub fn new(name: impl Into<String>, params: impl IntoIterator<Item = Param>) -> Self {
        Self {
            name: name.into(),
            signature: Arc::new(Signature::new(params.into_iter().collect())),
            elementwise: false,
            waits_for_dependencies: false,
            opaque: false,
            helpers: String::new(),
            portable: None,
            sources: Vec::new(),
            images: Vec::new(),
            host: None,
        }
    }

    /// Gives the statements of one C body for CUDA, HIP and OpenCL. The function's head is written
    /// from the signature, so the two cannot disagree, and each buffer points at its tensor's
    /// first element. The body may use this prelude:
    ///
    /// | Name | Meaning |
    /// |---|---|
    /// | `GW_FOR_EACH(i, n)` | a loop that shares `0..n` among all threads along x |
    /// | `GW_GLOBAL_ID(d)`, `GW_GLOBAL_SIZE(d)` | this thread among all, for `d` in 0, 1, 2 |
    /// | `GW_THREAD_ID(d)`, `GW_BLOCK_SIZE(d)` | this thread in its block |
    /// | `GW_BLOCK_ID(d)`, `GW_GRID_SIZE(d)` | this block in the grid |
    /// | `GW_SHARED`, `GW_BARRIER()` | declares an array that a block shares; waits for the block |
    /// | `GW_GLOBAL`, `GW_LOCAL` | qualifies a pointer into a buffer; one into a shared array |
    /// | `GW_FUNCTION`, `GW_INFINITY` | qualifies a helper function; a float's infinity |
    /// | `gw_u8` to `gw_i64`, `gw_f16`, `gw_bf16` | the types, the last two as 16 bits |
    /// | `gw_f16_to_f32`, `gw_f32_to_f16`, and so for `bf16` | conversions, to nearest even |
    /// | `gw_f32_bits`, `gw_f32_from_bits` | a float's encoding |
    /// | `expf`, `rsqrtf`, `fmaxf` and so on; `exp` and so on | C's math on `float`; on `double` |
    /// | `gw_block_sum(x)`, `gw_block_max(x)`, `gw_block_min(x)` | over the block, for every thread |
    /// | `gw_atomic_add(p, x)`, and `_min`, `_max`, `_exchange` | on `gw_i32`, `gw_u32` and `float` |
    /// | `gw_atomic_and(p, x)`, `_or`, `_xor`, `gw_atomic_cas(p, expected, x)` | on the two integers |
    /// | `GW_DYNAMIC_SHARED(T)` | the launch's dynamic shared memory, as a `GW_LOCAL T*` |
    ///
    /// The math functions are `sqrt`, `rsqrt`, `cbrt`, `exp`, `exp2`, `exp10`, `expm1`, `log`,
    /// `log2`, `log10`, `log1p`, `sin`, `cos`, `tan`, `asin`, `acos`, `atan`, `sinh`, `cosh`, `tanh`,
    /// `asinh`, `acosh`, `atanh`, `erf`, `erfc`, `fabs`, `floor`, `ceil`, `trunc`, `round`, `rint`,
    /// `pow`, `atan2`, `hypot`, `fmod`, `fmin`, `fmax`, `copysign` and `fma`.
    ///
    /// Every thread of a block must reach a reduction, which is also a barrier. A helper that calls
    /// one takes a parameter `GW_LOCAL gw_u64* gw_scratch`, and the body passes `gw_scratch` for it.
    /// An atomic works on a buffer or on shared memory, and returns the value that it found.
    ///
    /// A kernel that defines a name of the last five rows for itself keeps its own definition.
    #[must_use]
    pub fn portable(self, body: impl Into<String>) -> Self {
        Self { portable: Some(body.into()), ..self }
    }

    /// Adds `GW_FUNCTION` helpers and macros, which stand before the portable body.
    #[must_use]
    pub fn helpers(mut self, source: &str) -> Self {
        self.helpers.extend([source, "\n"]);
        self
    }

    /// Gives a whole source file in one dialect, which defines a kernel of this name.
    #[must_use]
    pub fn source(mut self, dialect: Dialect, source: impl Into<String>) -> Self {
        self.sources.retain(|(other, _)| *other != dialect);
        self.sources.push((dialect, source.into()));
        self
    }

    /// Gives a compiled image that holds a kernel of this name. It needs no compiler at run time.
    ///
    /// # Safety
    ///
    /// The image is whole and well formed. Drivers take no length with one, and trust its header.
    #[must_use]
    pub unsafe fn image(mut self, format: ImageFormat, image: impl Into<Arc<[u8]>>) -> Self {
        self.images.retain(|(other, _)| *other != format);
        self.images.push((format, image.into()));
        self
    }

    /// Gives a Rust body, which is called once for a whole launch.
    #[must_use]
    pub fn host(self, body: impl Fn(&HostCall<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { host: Some(Arc::new(body)), ..self }
    }

    /// Declares that the kernel is still right when a written buffer is exactly the same range as
    /// another. Without this, a graph refuses a replacement that would make it so.
    #[must_use]
    pub fn elementwise(self) -> Self {
        Self { elementwise: true, ..self }
    }

    /// Declares that the kernel's source and images call `cudaGridDependencySynchronize()` in every
    /// thread, before it touches any memory. A graph can then start it while the kernel before it
    /// is ending, which is programmatic dependent launch. A portable body needs no declaration.
    #[must_use]
    pub fn waits_for_dependencies(self) -> Self {
        Self { waits_for_dependencies: true, ..self }
    }

    /// Tells the simulator not to run the kernel's source or images, as for a cubin that it cannot.
    /// Unless there is a Rust body, the buffers that it declares as written then count as written,
    /// so the ordering and the lifetimes around it are still checked. Real devices ignore this.
    #[must_use]
    pub fn opaque(self) -> Self {
        Self { opaque: true, ..self }
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its parameters.
    #[inline]
    pub fn params(&self) -> &[Param] {
        self.signature.params()
    }

    /// Its parameters, with their layout.
    #[inline]
    pub fn signature(&self) -> &Arc<Signature> {
        &self.signature
    }

    /// Whether it was declared to [wait for its dependencies](Self::waits_for_dependencies).
    pub fn is_declared_to_wait(&self) -> bool {
        self.waits_for_dependencies
    }

    /// Whether [`source_for`](Self::source_for) gives its portable body in `dialect`.
    #[doc(hidden)]
    pub fn is_portable_in(&self, dialect: Dialect) -> bool {
        self.portable.is_some() && self.sources.iter().all(|(other, _)| *other != dialect)
    }

    /// Whether it was declared [`elementwise`](Self::elementwise).
    pub fn is_elementwise(&self) -> bool {
        self.elementwise
    }

    /// Whether it was marked [`opaque`](Self::opaque).
    pub fn is_opaque(&self) -> bool {
        self.opaque
    }

    /// Whether it has a Rust body.
    pub fn has_host_body(&self) -> bool {
        self.host.is_some()
    }

    /// The image in `format`, if one was given.
    pub fn image_for(&self, format: ImageFormat) -> Option<&[u8]> {
        self.images.iter().find(|(other, _)| *other == format).map(|(_, image)| &**image)
    }

    /// A whole source file in `dialect`, if the kernel has a body that can be written in it.
    pub fn source_for(&self, dialect: Dialect) -> Option<String> {
        let written = |wanted| self.sources.iter().find(|(other, _)| *other == wanted);
        let expand = |body: &String| portable::expand(self, &self.helpers, body, dialect);
        let cuda_fallback = || written(Dialect::Cuda).filter(|_| dialect == Dialect::Hip);
        (written(dialect).map(|(_, source)| source.clone()))
            .or_else(|| self.portable.as_ref().map(expand))
            .or_else(|| cuda_fallback().map(|(_, source)| source.clone()))
    }

    /// Checks the names, the alignments, the structs and the number of parameters.
    pub fn validate(&self) -> Result<()> {
        if !is_identifier(&self.name) {
            return self.refuse("its name is not a C identifier");
        }
        self.validate_in_module()
    }

    /// Like [`validate`](Self::validate), for a kernel of a module, whose name can be any text.
    pub fn validate_in_module(&self) -> Result<()> {
        if self.params().len() > Self::MAX_PARAMS {
            return self.refuse(format_args!("it has more than {} parameters", Self::MAX_PARAMS));
        }
        self.signature.validate().map_err(|error| self.blame(error))?;
        let mut texts = self.sources.iter().map(|(_, text)| text).chain(&self.portable);
        if self.helpers.contains('\0') || texts.any(|text| text.contains('\0')) {
            return self.refuse("its source holds a NUL character");
        }
        if self.name.contains('\0') {
            return self.refuse("its name holds a NUL character");
        }
        Ok(())
    }

    fn refuse(&self, problem: impl fmt::Display) -> Result<()> {
        Err(self.blame(Error::new(ErrorKind::InvalidArgument, problem.to_string())))
    }

    fn blame(&self, error: Error) -> Error {
        error.context(format_args!("kernel {:?}", self.name))
    }
}

impl fmt::Debug for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut spec = f.debug_struct("KernelSpec");
        spec.field("name", &self.name).field("params", &self.params()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ByteSize, DType};
    use rstest::rstest;

    fn buffer(name: &str) -> Param {
        Param::read(name, DType::F32)
    }

    #[rstest]
    #[case(KernelSpec::new("", []), "its name")]
    #[case(KernelSpec::new("2x", []), "its name")]
    #[case(KernelSpec::new("k", [buffer("a b")]), "\"a b\"")]
    #[case(KernelSpec::new("k", [buffer("a"), buffer("a")]), "two parameters")]
    #[case(KernelSpec::new("k", [buffer("a").aligned(ByteSize::new(12))]), "power of two")]
    #[case(KernelSpec::new("k", (0..65).map(|i| buffer(&format!("a{i}")))), "more than 64")]
    #[case(KernelSpec::new("k", []).portable("\0"), "NUL")]
    fn an_invalid_spec_names_its_fault(#[case] spec: KernelSpec, #[case] fault: &str) {
        let error = spec.validate().unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }

    #[test]
    fn cuda_source_serves_hip_only_when_nothing_else_does() {
        let spec = KernelSpec::new("k", []).source(Dialect::Cuda, "cuda");
        assert_eq!(spec.source_for(Dialect::Hip).as_deref(), Some("cuda"));
        assert_eq!(spec.source_for(Dialect::OpenCl), None);
        let spec = spec.portable("portable_body();");
        assert_eq!(spec.source_for(Dialect::Cuda).as_deref(), Some("cuda"));
        assert!(spec.source_for(Dialect::Hip).unwrap().contains("portable_body();"));
    }
}
