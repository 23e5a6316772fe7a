//! Builds a module's source with its defines, headers and options.

use crate::context::Context;
use crate::program::{self, Program};
use gangway_core::kernel::{CompileOptions, Dialect, ModuleSpec};
use gangway_core::{Error, ErrorKind, Result};
use gangway_kernel_cache::Includes;
use std::fs;
use std::path::{Component, Path, PathBuf};
use tempfile::TempDir;

pub(crate) struct Module {
    pub(crate) name: String,
    pub(crate) program: Program,
}

impl Module {
    pub(crate) fn load(context: &Context, spec: &ModuleSpec) -> Result<Self> {
        let name = spec.name();
        let program = build(context, spec)
            .map_err(|error| error.context(format_args!("building module `{name}`")))?;
        Ok(Self { name: name.into(), program })
    }
}

fn build(context: &Context, spec: &ModuleSpec) -> Result<Program> {
    let Some(source) = spec.source_for(Dialect::OpenCl) else {
        return Err(Error::new(ErrorKind::Unsupported, "it needs OpenCL C source"));
    };
    check_supported(spec)?;
    let (name, options) = (spec.name(), spec.options());
    // Drivers split their options at spaces in ways of their own, so the defines go in the text.
    let defines = options.defines.iter().map(|(name, value)| define(name, value));
    let source = defines.collect::<Result<String>>()? + &numbered(name, source);
    let flags = options.flags.iter().filter(|(dialect, _)| *dialect == Dialect::OpenCl);
    let flags = flags.map(|(_, flag)| &**flag).collect::<Vec<_>>().join(" ");
    let includes = Includes::new(name, &source)
        .headers(options.headers.iter().map(|(name, text)| (&**name, &**text)))
        .folders(&options.include_folders)
        .options(flags.split_whitespace());
    program::load_or_build(context, name, includes, || {
        let search = SearchPath::new(options)?;
        program::compile(context, &source, &format!("{}{flags}", search.options), &search.renames)
    })
}

fn check_supported(spec: &ModuleSpec) -> Result<()> {
    let CompileOptions { instances, architectures, .. } = spec.options();
    let problem = if let Some(variable) = spec.variables().first() {
        format!("OpenCL gives the host no access to the variable `{}`", variable.name())
    } else if let Some(instance) = instances.first() {
        format!("OpenCL C has no templates, so `{instance}` cannot be instantiated")
    } else if let Some((_, name)) = architectures.iter().find(|it| it.0 == Dialect::OpenCl) {
        format!("OpenCL compiles for the device's own architecture, not for `{name}`")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unsupported, problem))
}

fn define(name: &str, value: &str) -> Result<String> {
    let line = format!("#define {name} {value}");
    if line.contains(['\n', '\r']) || line.trim_end().ends_with('\\') {
        let message = format!("the definition of {name:?} is not one whole line");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    Ok(line + "\n")
}

/// `text`, marked so that errors give its own name and lines.
fn numbered(name: &str, text: &str) -> String {
    let name = name.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
    format!("#line 1 \"{name}\"\n{}\n", text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// The `-I` options of one build, and the files that they need until it ends.
#[derive(Default)]
struct SearchPath {
    options: String,
    scratch: Option<TempDir>,
    /// Each folder in the scratch, and what the user knows it as.
    renames: Vec<(String, String)>,
}

impl SearchPath {
    fn new(options: &CompileOptions) -> Result<Self> {
        let mut search = Self::default();
        if !options.headers.is_empty() {
            let folder = search.write_headers(options)?;
            search.renames.push((folder.join("").display().to_string(), String::new()));
            search.add(&folder)?;
        }
        #[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix makes links"))]
        for (index, folder) in options.include_folders.iter().enumerate() {
            let folder = std::path::absolute(Path::new(".").join(folder))?;
            // Drivers disagree on how to quote a folder, so one that needs it gets a plain name.
            #[cfg(unix)]
            if plain(&folder).is_none() {
                let link = search.scratch()?.join(index.to_string());
                std::os::unix::fs::symlink(&folder, &link)?;
                search.add(&link)?;
                let [from, to] = [link, folder].map(|it| it.join("").display().to_string());
                search.renames.push((from, to));
                continue;
            }
            search.add(&folder)?;
        }
        Ok(search)
    }

    fn scratch(&mut self) -> Result<&Path> {
        let made = self.scratch.take().map_or_else(|| TempDir::with_prefix("gangway-"), Ok);
        Ok(self.scratch.insert(made?).path())
    }

    fn add(&mut self, folder: &Path) -> Result<()> {
        self.options += &match (plain(folder), folder.to_str()) {
            (Some(plain), _) => format!("-I {plain} "),
            (_, Some(other)) if !other.contains('"') => format!("-I \"{other}\" "),
            _ => {
                let message = format!("{folder:?} cannot be named in OpenCL's options");
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        };
        Ok(())
    }

    /// `clBuildProgram` takes no headers, so they become files. Returns their folder.
    fn write_headers(&mut self, options: &CompileOptions) -> Result<PathBuf> {
        // The folder lies so deep that a name such as `../common.h` stays in the scratch.
        let climbs = |name| Path::new(name).components().filter(|it| *it == Component::ParentDir);
        let depth = options.headers.iter().map(|(name, _)| climbs(name).count()).max();
        let folder = self.scratch()?.join("headers/".repeat(1 + depth.unwrap_or(0)));
        fs::create_dir_all(&folder)?;
        for (name, text) in &options.headers {
            let path = folder.join(name);
            if !path.starts_with(&folder) || Path::new(name).file_name().is_none() {
                let message = format!("an in-memory header needs a relative name, not {name:?}");
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
            fs::create_dir_all(path.parent().unwrap_or(&folder))
                .and_then(|()| fs::write(&path, text.as_bytes()))
                .map_err(|error| Error::from(error).context(format_args!("header {name:?}")))?;
        }
        Ok(folder)
    }
}

/// The folder's name, if every driver takes it as one word.
fn plain(folder: &Path) -> Option<&str> {
    let needs_quoting = |letter: char| letter.is_whitespace() || matches!(letter, '"' | '\'');
    folder.to_str().filter(|name| !name.contains(needs_quoting))
}
