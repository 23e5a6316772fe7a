//! The description of a source file or an image that holds many kernels.

use super::{Dialect, ImageFormat, Param, ParamKind};
use crate::{Error, ErrorKind, Result};
use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A source file or an image that is compiled and loaded once, and gives many kernels.
///
/// A backend takes an image if one suits it, else the source in its dialect. CUDA source also
/// serves HIP.
#[derive(Clone)]
pub struct ModuleSpec {
    name: String,
    sources: Vec<(Dialect, Arc<str>)>,
    images: Vec<(ImageFormat, Arc<[u8]>)>,
    options: CompileOptions,
    variables: Vec<Param>,
}

/// How a [module](ModuleSpec)'s source is compiled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CompileOptions {
    /// Macros, each with its value.
    pub defines: Vec<(String, String)>,
    /// The folders that `#include` searches, in order.
    pub include_folders: Vec<PathBuf>,
    /// Headers that are not files, each with its text. They are found before any file.
    pub headers: Vec<(String, Arc<str>)>,
    /// Options that are passed as they are, each to the compiler of one dialect.
    pub flags: Vec<(Dialect, String)>,
    /// The architecture that a dialect is compiled for, in place of the device's own.
    pub architectures: Vec<(Dialect, String)>,
    /// The template kernels to instantiate, named as in C++.
    pub instances: Vec<String>,
}

impl ModuleSpec {
    /// A module with no source or image yet. Compile errors give `name` as the file's name.
    pub fn new(name: impl Into<String>) -> Self {
        let (sources, images, options, variables) = Default::default();
        Self { name: name.into(), sources, images, options, variables }
    }

    /// A module of the source file at `path`. It finds the headers that lie beside it.
    pub fn from_file(dialect: Dialect, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path)
            .map_err(|error| Error::from(error).context(format!("reading {}", path.display())))?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let module = Self::new(path.display().to_string());
        Ok(module
            .source(dialect, String::from_utf8_lossy(&bytes))
            .include_folder(folder.unwrap_or(Path::new("."))))
    }

    /// Gives the whole source file in one dialect.
    #[must_use]
    pub fn source(mut self, dialect: Dialect, source: impl Into<String>) -> Self {
        self.sources.retain(|(other, _)| *other != dialect);
        self.sources.push((dialect, source.into().into()));
        self
    }

    /// Gives a compiled image. It needs no compiler at run time.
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

    /// Defines a macro, as `-Dname=value` does.
    #[must_use]
    pub fn define(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        let name = name.into();
        self.options.defines.retain(|(other, _)| *other != name);
        self.options.defines.push((name, value.to_string()));
        self
    }

    /// Adds a folder for `#include` to search.
    #[must_use]
    pub fn include_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.include_folders.push(folder.into());
        self
    }

    /// Gives the text of a header that `#include` finds under `name`.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        let name = name.into();
        self.options.headers.retain(|(other, _)| *other != name);
        self.options.headers.push((name, text.into().into()));
        self
    }

    /// Adds an option for the compiler of one dialect, such as NVRTC's `--use_fast_math`.
    #[must_use]
    pub fn flag(mut self, dialect: Dialect, flag: impl Into<String>) -> Self {
        self.options.flags.push((dialect, flag.into()));
        self
    }

    /// Compiles one dialect for an architecture such as `sm_90a`, in place of the device's own.
    #[must_use]
    pub fn architecture(mut self, dialect: Dialect, name: impl Into<String>) -> Self {
        self.options.architectures.retain(|(other, _)| *other != dialect);
        self.options.architectures.push((dialect, name.into()));
        self
    }

    /// Instantiates a template kernel, named as in C++: `rms_norm<float, 256>`.
    #[must_use]
    pub fn instantiate(mut self, kernel: impl Into<String>) -> Self {
        self.options.instances.push(kernel.into());
        self
    }

    /// Declares a `__constant__` or `__device__` variable, as a buffer with the type of its
    /// elements and the access that the module's kernels have to it. The loaded module gives it as
    /// a tensor, and every launch of the module's kernels counts as such a use of that tensor.
    #[must_use]
    pub fn variable(mut self, variable: Param) -> Self {
        self.variables.push(variable);
        self
    }

    /// The module's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The source for `dialect`, if there is any.
    pub fn source_for(&self, dialect: Dialect) -> Option<&str> {
        let written = |wanted| self.sources.iter().find(|(other, _)| *other == wanted);
        let cuda_fallback = || written(Dialect::Cuda).filter(|_| dialect == Dialect::Hip);
        written(dialect).or_else(cuda_fallback).map(|(_, source)| &**source)
    }

    /// The image in `format`, if one was given.
    pub fn image_for(&self, format: ImageFormat) -> Option<&[u8]> {
        self.images.iter().find(|(other, _)| *other == format).map(|(_, image)| &**image)
    }

    /// How its source is compiled.
    pub fn options(&self) -> &CompileOptions {
        &self.options
    }

    /// The variables that were declared, in order.
    pub fn variables(&self) -> &[Param] {
        &self.variables
    }

    /// Checks that all its text can be given to a compiler, and that its variables are buffers.
    pub fn validate(&self) -> Result<()> {
        let refuse = |problem: String| {
            let message = format!("module {:?}: {problem}", self.name);
            Err(Error::new(ErrorKind::InvalidArgument, message))
        };
        let CompileOptions { defines, headers, flags, architectures, instances, .. } =
            &self.options;
        let mut texts = (self.sources.iter().map(|(_, text)| &**text))
            .chain(defines.iter().flat_map(|(name, value)| [&**name, value]))
            .chain(headers.iter().flat_map(|(name, text)| [&**name, text]))
            .chain(flags.iter().chain(architectures).map(|(_, text)| &**text))
            .chain(instances.iter().chain([&self.name]).map(|text| &**text))
            .chain(self.variables.iter().map(Param::name));
        if texts.any(|text| text.contains('\0')) {
            return refuse("its source or its options hold a NUL character".into());
        }
        let mut declared = HashSet::new();
        for variable in &self.variables {
            let name = variable.name();
            if !matches!(variable.kind(), ParamKind::Buffer(_)) {
                return refuse(format!("variable `{name}` is not declared as a buffer"));
            }
            // Two tensors of one variable would not be ordered, however its name is spelled.
            let spelled: String = name.split_whitespace().collect();
            if !declared.insert(spelled.trim_start_matches(':').to_owned()) {
                return refuse(format!("it declares variable `{name}` twice"));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for ModuleSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModuleSpec").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use rstest::rstest;

    #[rstest]
    #[case("ns::t", false)]
    #[case("::ns::t", false)]
    #[case("ns :: t", false)]
    #[case("t", true)]
    fn a_variable_is_declared_once(#[case] second: &str, #[case] is_valid: bool) {
        let declare = |module: ModuleSpec, name| module.variable(Param::read(name, DType::U8));
        let module = ["ns::t", second].into_iter().fold(ModuleSpec::new("m"), declare);
        assert_eq!(module.validate().is_ok(), is_valid);
    }
}
