//! The test kernels as files: the images that a vendor supplies, and the sources to make them from.

use crate::listing;
use gangway_core::kernel::{CompileOptions, Dialect, ImageFormat, KernelSpec, ModuleSpec};
use gangway_core::{ByteSize, Error, ErrorKind, Result};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_IMAGE: ByteSize = ByteSize::mib(256);

const FORMATS: [(&str, ImageFormat); 4] = [
    ("bin", ImageFormat::Vendor),
    ("ptx", ImageFormat::Ptx),
    ("cubin", ImageFormat::Cubin),
    ("hsaco", ImageFormat::CodeObject),
];

const DIALECTS: [(&str, Dialect); 2] = [("cu", Dialect::Cuda), ("cl", Dialect::OpenCl)];

/// The folders that a target names. A kernel's files in both share a stem.
#[derive(Clone, Default)]
pub(crate) struct Shelf {
    /// Whoever named this folder vouched for its images.
    pub(crate) images: Option<PathBuf>,
    pub(crate) exports: Option<PathBuf>,
    /// The stems that this process has exported. A case can load a kernel again with a twist, and
    /// the plain one comes first.
    exported: Arc<Mutex<HashSet<String>>>,
}

/// The stem of a kernel's files. It is the kernel's name, unless several kernels have that name.
/// `None` if its case gives the stem, or if it is not meant to load.
pub(crate) fn stem_of(spec: &KernelSpec) -> Option<String> {
    let name = spec.name();
    match name {
        "gw_test_namesake" | "gw_test_image" | "gw_test_unusable" => None,
        "gw_test_math" | "gw_test_reductions" => {
            Some(format!("{name}-{}", spec.params()[0].dtype().name().to_lowercase()))
        }
        "gw_test_struct_echo" => Some(format!("{name}-{}", spec.params()[1].passed_size().get())),
        _ => Some(name.into()),
    }
}

/// `None` for a module that tests the compiler's options, for which no image can stand.
pub(crate) fn module_stem_of(spec: &ModuleSpec) -> Option<&str> {
    let has_source = DIALECTS.iter().any(|&(_, dialect)| spec.source_for(dialect).is_some());
    (has_source && *spec.options() == CompileOptions::default()).then(|| spec.name())
}

impl Shelf {
    /// Refuses a folder of images that would not be used, and makes the folder for exports.
    pub(crate) fn prepare(&self) -> Result<()> {
        if let Some(folder) = &self.exports {
            fs::create_dir_all(folder).map_err(at(folder))?;
        }
        let Some(folder) = &self.images else { return Ok(()) };
        let mut has_images = false;
        for entry in fs::read_dir(folder).map_err(at(folder))? {
            let path = entry.map_err(at(folder))?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let ending = path.extension().unwrap_or_default();
            if name.starts_with("gw_") && FORMATS.iter().any(|(known, _)| ending == *known) {
                check_image(&path)?;
                has_images = true;
            }
        }
        if has_images {
            return Ok(());
        }
        let message = "it has no kernel image, such as `gw_test_step.bin`: the endings are `.bin` \
                       for a custom device, `.ptx`, `.cubin` and `.hsaco`";
        Err(at(folder)(Error::new(ErrorKind::NotFound, message)))
    }

    /// Exports `spec`, and gives it with the vendor's images as its only bodies, if there are any.
    /// A backend could otherwise pass with a body that it prefers.
    pub(crate) fn kernel(&self, stem: &str, spec: &KernelSpec) -> Result<Option<KernelSpec>> {
        self.export(stem, || listing::kernel(spec), |dialect| spec.source_for(dialect))?;
        let mut images = self.images(stem)?;
        // The image is of the plain kernel, and a GPU would start this one early.
        images.retain(|&(format, _)| format == ImageFormat::Vendor || !spec.is_declared_to_wait());
        let bare = KernelSpec::new(spec.name(), spec.params().to_vec());
        let bare = if spec.is_elementwise() { bare.elementwise() } else { bare };
        // SAFETY: whoever named the folder vouched for its images.
        let add = |spec: KernelSpec, (format, image)| unsafe { spec.image(format, image) };
        Ok((!images.is_empty()).then(|| images.into_iter().fold(bare, add)))
    }

    /// Like [`kernel`](Self::kernel), for a module.
    pub(crate) fn module(&self, stem: &str, spec: &ModuleSpec) -> Result<Option<ModuleSpec>> {
        let source_for = |dialect| spec.source_for(dialect).map(String::from);
        self.export(stem, || listing::module(spec), source_for)?;
        let images = self.images(stem)?;
        let variables = spec.variables().iter().cloned();
        let bare = variables.fold(ModuleSpec::new(spec.name()), ModuleSpec::variable);
        // SAFETY: whoever named the folder vouched for its images.
        let add = |spec: ModuleSpec, (format, image)| unsafe { spec.image(format, image) };
        Ok((!images.is_empty()).then(|| images.into_iter().fold(bare, add)))
    }

    fn images(&self, stem: &str) -> Result<Vec<(ImageFormat, Vec<u8>)>> {
        let Some(folder) = &self.images else { return Ok(Vec::new()) };
        let paths =
            FORMATS.map(|(ending, format)| (format, folder.join(format!("{stem}.{ending}"))));
        let read = |(format, path): (_, PathBuf)| Ok((format, fs::read(&path).map_err(at(&path))?));
        paths.into_iter().filter(|(_, path)| path.exists()).map(read).collect()
    }

    fn export(
        &self,
        stem: &str,
        listing: impl FnOnce() -> String,
        source_for: impl Fn(Dialect) -> Option<String>,
    ) -> Result<()> {
        let is_new = |_: &_| self.exported.lock().insert(stem.into());
        let Some(folder) = self.exports.as_ref().filter(is_new) else { return Ok(()) };
        let sources =
            DIALECTS.into_iter().filter_map(|(ending, it)| Some((ending, source_for(it)?)));
        sources.chain([("txt", listing())]).try_for_each(|(ending, text)| {
            let path = folder.join(format!("{stem}.{ending}"));
            fs::write(&path, text).map_err(at(&path))
        })
    }
}

fn check_image(path: &Path) -> Result<()> {
    let file = fs::metadata(path).map_err(at(path))?;
    let problem = match file.len() {
        _ if !file.is_file() => "it is not a file".into(),
        0 => "it is empty".into(),
        len if len > MAX_IMAGE.get() as u64 => format!("it is larger than {MAX_IMAGE}"),
        _ => return Ok(()),
    };
    Err(at(path)(Error::new(ErrorKind::InvalidArgument, problem)))
}

fn at<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| error.into().context(path.display())
}
