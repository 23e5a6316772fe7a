//! Choosing among images and source, and loading the one that suits the device.

use crate::Names;
use crate::calls::call;
use crate::driver::{reclassify, status_of};
use crate::thread_state::Entered;
use crate::{Compiled, Driver, Object, Source, code_object, ptx};
use gangway_core::kernel::{CompiledParam, ImageFormat};
use gangway_core::{Error, ErrorKind, RawHandle, Result};
use object::{Object as _, ObjectSymbol, SymbolFlags, SymbolKind};
use std::collections::HashMap;
use std::fmt;

/// One of the driver's modules.
pub(crate) struct Image {
    module: RawHandle,
    /// HIP keeps pointers into the image that it was given.
    bytes: Vec<u8>,
}

/// What an image tells about one kernel.
#[derive(Default)]
pub(crate) struct Entry {
    /// `None` if one has a type of unknown size.
    pub(crate) params: Option<Vec<CompiledParam>>,
    /// Whether it has the instruction that waits for the kernels before it.
    pub(crate) waits: bool,
    /// Whether it loads memory as read-only, which lets a load happen before that wait.
    pub(crate) has_read_only_loads: bool,
}

/// An image, with what is known of its kernels.
pub(crate) struct Loaded {
    pub(crate) image: Image,
    pub(crate) is_from_source: bool,
    /// The kernels by their symbols. It is empty unless there is PTX or an AMD code object to read.
    pub(crate) entries: HashMap<String, Entry>,
    /// The name and the symbol of each template instance.
    instances: Vec<(String, String)>,
}

/// The forms in which a kernel or a module was given.
pub(crate) struct Bodies<'a> {
    /// Such as "kernel `add`".
    pub(crate) title: String,
    pub(crate) image_for: &'a dyn Fn(ImageFormat) -> Option<&'a [u8]>,
    pub(crate) source: Option<Source<'a>>,
    /// What else it could have been given, for the error if it has nothing.
    pub(crate) other_body: &'static str,
}

impl Image {
    pub(crate) fn module(&self) -> Object {
        self.module.as_ptr()
    }

    /// # Safety
    ///
    /// `driver` loaded the image, and neither work nor a graph uses it.
    pub(crate) unsafe fn unload<D: Driver>(self, driver: &Entered<'_, D>) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { call!(driver, unload_module(self.module())) }
    }
}

impl Loaded {
    /// Loads the first of the bodies that suits the device.
    ///
    /// # Safety
    ///
    /// The images are well formed.
    pub(crate) unsafe fn new<D: Driver>(
        driver: &Entered<'_, D>,
        bodies: &Bodies<'_>,
    ) -> Result<Self> {
        let title = &bodies.title;
        let load = |Compiled { image, ptx, instances }: Compiled<'_>,
                    source: Option<Source<'_>>| {
            let bytes = [image, b"\0"].concat();
            // SAFETY: the image is the caller's or the vendor's compiler's. It ends with a NUL, and
            // lives until the module is unloaded.
            let module = unsafe { driver.load_module(&bytes) }.map_err(|error| {
                reclassify(error, ErrorKind::KernelBuild).context(format_args!("loading {title}"))
            })?;
            let ptx = if is_text(image) { image } else { ptx };
            let mut entries = ptx::entries(&String::from_utf8_lossy(ptx));
            entries.extend(code_object::entries(unbundled(image)));
            let asked = source.iter().flat_map(|source| source.options.instances.iter().cloned());
            Ok(Self {
                image: Image { module: RawHandle::new(module), bytes },
                is_from_source: source.is_some(),
                entries,
                instances: asked.zip(instances.into_iter().map(String::from)).collect(),
            })
        };
        let mut failures = Vec::new();
        for &format in D::IMAGE_FORMATS {
            let Some(image) = (bodies.image_for)(format) else { continue };
            match load(Compiled { image, ptx: &[], instances: Vec::new() }, None) {
                Ok(loaded) => return Ok(loaded),
                Err(error) if status_of(&error).is_some_and(D::is_unsuitable_image) => {
                    // The drivers give a malformed image the same status, so this is never silent.
                    tracing::warn!(?format, %error, "the driver refused an image");
                    failures.push(error);
                }
                Err(error) => return Err(after_failures(failures, error)),
            }
        }
        let compile = |source: Source<'_>| {
            let mut architectures = source.options.architectures.iter();
            let chosen = architectures.find(|(dialect, _)| *dialect == D::DIALECT);
            let (compiler, target) = (driver.compiler(chosen.map(|(_, name)| name.as_str())))
                .map_err(|error| error.context(format_args!("compiling {title}")))?;
            compiler.build(source, &target, |compiled| load(compiled, Some(source)))
        };
        let outcome = match bodies.source {
            Some(source) => compile(source),
            None => Err(failures.pop().unwrap_or_else(|| no_body::<D>(bodies))),
        };
        outcome.map_err(|error| after_failures(failures, error))
    }

    /// Its kernels' names, unless neither the image nor the driver tells them.
    pub(crate) fn names<D: Driver>(&self, driver: &Entered<'_, D>) -> Result<Option<Names>> {
        let bytes = &self.image.bytes;
        let symbols = match !self.entries.is_empty() || is_text(bytes) {
            true => Some(self.entries.keys().cloned().collect()),
            false => elf_kernels(bytes),
        };
        let symbols = match symbols {
            Some(symbols) => Some(symbols),
            // SAFETY: the module is loaded.
            None => unsafe { driver.kernel_symbols(self.image.module()) }?,
        };
        Ok(symbols.map(|all| Names::new(all.iter().map(String::as_str), &self.instances)))
    }
}

/// The drivers go by an image's contents too. Every binary format has a NUL in its header.
fn is_text(image: &[u8]) -> bool {
    !image.iter().take(32).any(|&byte| byte == 0)
}

/// The first code object of a bundle, or else the image itself.
fn unbundled(image: &[u8]) -> &[u8] {
    let is_bundle = image.starts_with(b"__CLANG_OFFLOAD_BUNDLE__");
    let start = is_bundle.then(|| image.windows(4).position(|magic| magic == b"\x7fELF")).flatten();
    &image[start.unwrap_or(0)..]
}

/// The kernels of a cubin, of a code object, or of the first code object in a bundle.
fn elf_kernels(image: &[u8]) -> Option<Vec<String>> {
    /// The flag in a symbol's `st_other` by which a cubin marks a kernel.
    const CUDA_ENTRY: u8 = 0x10;
    let file = object::File::parse(unbundled(image)).ok()?;
    let kernels = file.symbols().chain(file.dynamic_symbols()).filter_map(|symbol| {
        let name = symbol.name().ok()?;
        let is_cuda_kernel = symbol.kind() == SymbolKind::Text
            && matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. } if st_other.0 & CUDA_ENTRY != 0);
        // AMD's kernels each have a descriptor.
        name.strip_suffix(".kd").or(is_cuda_kernel.then_some(name)).map(String::from)
    });
    Some(kernels.collect())
}

/// The error of a kernel whose `last` body failed after the `earlier` ones had.
fn after_failures(mut earlier: Vec<Error>, last: Error) -> Error {
    // These two are about the device and not the kernel, and the runtime acts on them.
    let is_about_the_device =
        matches!(last.kind(), ErrorKind::DeviceFault | ErrorKind::OutOfMemory);
    if earlier.is_empty() || is_about_the_device {
        return last;
    }
    let first = earlier.remove(0);
    earlier.push(last);
    Error::with_detail(first.kind(), NoBodyLoaded { first, later: earlier })
}

/// Why each of a kernel's bodies failed. The first failure gives the kind and the detail.
#[derive(Debug)]
struct NoBodyLoaded {
    first: Error,
    later: Vec<Error>,
}

impl fmt::Display for NoBodyLoaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.first)?;
        self.later.iter().try_for_each(|error| write!(f, "\nits next body failed too: {error}"))
    }
}

impl std::error::Error for NoBodyLoaded {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.first)
    }
}

fn no_body<D: Driver>(Bodies { title, other_body, .. }: &Bodies<'_>) -> Error {
    let formats: Vec<_> = D::IMAGE_FORMATS.iter().map(|format| format!("`{format:?}`")).collect();
    let message = format!(
        "{title} has no body for this device: give it {other_body}source in the `{:?}` dialect, \
         or a {} image",
        D::DIALECT,
        formats.join(" or ")
    );
    Error::new(ErrorKind::Unsupported, message)
}
