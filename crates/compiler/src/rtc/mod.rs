//! NVRTC and hiprtc, which are one interface under two prefixes.

mod byte_order_marks;
mod program;
mod stand_ins;

use crate::Library;
use gangway_core::kernel::{CompileOptions, Dialect};
use gangway_core::{DriverError, Error, ErrorKind, Result};
use gangway_kernel_cache::{Cache, Includes, Key};
use program::Program;
use std::path::PathBuf;

/// Names the layout of [`Compiled`] in the cache, and how a source is prepared for the compiler.
const ENTRY_FORMAT: &str = concat!("gpu module 1, gangway ", env!("CARGO_PKG_VERSION"));
/// The options that choose a GPU. [`Target`] does that, once the name has been checked.
const ARCHITECTURE_FLAGS: [&str; 5] =
    ["-arch", "--gpu-architecture", "--offload-arch", "--amdgpu-target", "-mcpu"];

/// A vendor's run-time compiler.
#[derive(Debug)]
pub(crate) struct Rtc {
    library: Library,
    toolkit: Toolkit,
}

/// What surrounds a vendor's [`Compiler`](crate::Compiler).
#[derive(Debug)]
pub struct Toolkit {
    /// `Cuda` for NVRTC, and `Hip` for hiprtc.
    pub dialect: Dialect,
    /// Changes whenever the compiler does.
    pub identity: String,
    /// The folders of the vendor's headers, which are searched after the user's.
    pub include_folders: Vec<PathBuf>,
    /// The folders that the compiler searches without being told to.
    pub system_folders: Vec<PathBuf>,
}

/// A file to compile.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// The name that errors give it.
    pub name: &'a str,
    /// Its text.
    pub text: &'a str,
    /// The user's options.
    pub options: &'a CompileOptions,
    /// Whether the name is a file's. A kernel's name is left out of the cache's key, so that kernels
    /// which are given the same text share one compile.
    pub is_file: bool,
}

/// What to compile for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The option that names the GPU.
    pub option: String,
    /// What that produces, spelled as in the function that fetches it: `CUBIN`, say.
    pub output: &'static str,
}

/// A compiler's results.
#[derive(Clone, Debug)]
pub struct Compiled<'a> {
    /// What the driver loads.
    pub image: &'a [u8],
    /// The PTX that a cubin was made from, and else nothing.
    pub ptx: &'a [u8],
    /// The symbol of each template instance that was asked for.
    pub instances: Vec<&'a str>,
}

impl<'a> Compiled<'a> {
    /// Each part follows its length.
    fn encode(parts: &[Vec<u8>]) -> Vec<u8> {
        let mut entry = Vec::new();
        for part in parts {
            entry.extend_from_slice(&(part.len() as u64).to_le_bytes());
            entry.extend_from_slice(part);
        }
        entry
    }

    fn decode(mut entry: &'a [u8]) -> Option<Self> {
        let mut parts = std::iter::from_fn(|| {
            let (len, rest) = entry.split_first_chunk()?;
            let (part, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
            entry = rest;
            Some(part)
        });
        let (image, ptx) = (parts.next()?, parts.next()?);
        let instances = parts.map(|name| str::from_utf8(name).ok()).collect::<Option<_>>()?;
        Some(Self { image, ptx, instances })
    }
}

/// A source with all that the compiler is given beside it.
struct Job<'a> {
    source: Source<'a>,
    target: &'a Target,
    arguments: Vec<String>,
    headers: Vec<(&'a str, &'a str)>,
    user_folders: Vec<PathBuf>,
}

impl Rtc {
    /// Wraps a library.
    ///
    /// # Safety
    ///
    /// The library is NVRTC or hiprtc, as the toolkit's dialect says.
    pub(crate) unsafe fn new(library: Library, toolkit: Toolkit) -> Self {
        Self { library, toolkit }
    }

    fn is_nvrtc(&self) -> bool {
        self.toolkit.dialect == Dialect::Cuda
    }

    /// Gives `load` the compiled `source`. If that came from the cache and `load` refuses it, the
    /// source is compiled afresh.
    pub(crate) fn build<T>(
        &self,
        source: Source<'_>,
        target: &Target,
        load: impl Fn(Compiled<'_>) -> Result<T>,
    ) -> Result<T> {
        let compiling = |error: Error| error.context(format_args!("compiling `{}`", source.name));
        let job = self.job(source, target).map_err(compiling)?;
        let load = |entry: &[u8]| match Compiled::decode(entry) {
            Some(compiled) => load(compiled),
            None => Err(Error::new(ErrorKind::KernelBuild, "the compiled kernel is cut short")),
        };
        let compile = || self.compile(&job).map_err(compiling);
        Cache::global().load_or_compile(source.name, &self.key(&job), load, compile)
    }

    fn job<'a>(&self, source: Source<'a>, target: &'a Target) -> Result<Job<'a>> {
        let options = source.options;
        let flags = options.flags.iter().filter(|(dialect, _)| *dialect == self.toolkit.dialect);
        let flags: Vec<_> = flags.map(|(_, flag)| flag.trim()).collect();
        let is_architecture =
            |flag: &&&str| ARCHITECTURE_FLAGS.iter().any(|it| flag.starts_with(it));
        if let Some(flag) = flags.iter().find(is_architecture) {
            let message =
                format!("give `{flag}` through `ModuleSpec::architecture`, not as a flag");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }

        let include = |folder: &PathBuf| format!("-I{}", folder.display());
        let mut arguments = vec![target.option.clone()];
        if self.is_nvrtc() {
            // Otherwise any function without `__device__` is an error, even one that nothing calls.
            arguments.push("--device-as-default-execution-space".into());
        }
        arguments.extend(options.defines.iter().map(|(name, value)| format!("-D{name}={value}")));
        arguments.extend(options.include_folders.iter().map(include));
        arguments.extend(flags.iter().map(|&flag| flag.into()));
        arguments.extend(self.toolkit.include_folders.iter().map(include));

        let user_folders = [options.include_folders.clone(), folders_in(&flags)].concat();
        let mut headers: Vec<_> =
            options.headers.iter().map(|(name, text)| (&**name, without_mark(text))).collect();
        // Some stand-ins lead to many of the toolkit's headers, which the cache would then check.
        let texts = headers.iter().map(|(_, text)| text);
        if texts.chain(&flags).chain([&source.text]).any(|text| text.contains("include")) {
            let is_the_users = |name: &str| {
                options.headers.iter().any(|(other, _)| other == name)
                    || user_folders.iter().any(|folder| folder.join(name).is_file())
            };
            let stand_ins = stand_ins::headers(self.toolkit.dialect);
            headers.extend(stand_ins.filter(|(name, _)| !is_the_users(name)));
        }
        let source = Source { text: without_mark(source.text), ..source };
        Ok(Job { source, target, arguments, headers, user_folders })
    }

    fn key<'a>(&self, job: &Job<'a>) -> Key<'a> {
        let name = if job.source.is_file { job.source.name } else { "" };
        let includes = Includes::new(name, job.source.text)
            .options(&job.arguments)
            .folders(&self.toolkit.system_folders)
            .headers(job.headers.iter().copied());
        Key::new(ENTRY_FORMAT)
            .field(&self.toolkit.identity)
            .field(job.target.output)
            .list(&job.source.options.instances)
            .list(stand_ins::IMPLICIT)
            .includes(includes)
    }

    /// nvcc declares `INFINITY` and much else in every file, and these compilers do not. Such
    /// declarations are added only once the compiler misses them, since a source that was written
    /// for these compilers may have its own.
    fn compile(&self, job: &Job<'_>) -> Result<Vec<u8>> {
        let unmarked = match self.is_nvrtc() {
            true => byte_order_marks::replacements(job.source, &job.headers, &job.user_folders),
            false => Vec::new(),
        };
        let unmarked = unmarked.iter().map(|(name, text)| (&**name, &**text));
        let headers: Vec<_> = job.headers.iter().copied().chain(unmarked).collect();
        let mut implicit = Vec::new();
        loop {
            // hiprtc would otherwise name a temporary file in its errors.
            let (name, text) = (job.source.name, job.source.text);
            let text = format!("{}{}{text}", implicit.concat(), line_directive(name));
            let error = match self.compile_text(job, &text, &headers) {
                Ok(entry) => return Ok(entry),
                Err(error) => error,
            };
            let log = error.detail::<DriverError>().map_or("", |failure| &failure.text);
            let known = implicit.len();
            for missed in stand_ins::missed_in(log) {
                implicit.extend(Some(missed).filter(|it| !implicit.contains(it)));
            }
            if implicit.len() == known {
                return Err(error);
            }
        }
    }

    fn compile_text(&self, job: &Job<'_>, text: &str, headers: &[(&str, &str)]) -> Result<Vec<u8>> {
        // hiprtc makes a file of this name in a folder of its own.
        let name = if self.is_nvrtc() { job.source.name } else { "source.hip" };
        let (program, output) = (Program::new(self, name, text, headers)?, job.target.output);
        let instances = &job.source.options.instances;
        instances.iter().try_for_each(|instance| program.instantiate(instance))?;
        program.compile(&job.arguments)?;
        let ptx = if output == "CUBIN" { program.fetch("PTX")? } else { Vec::new() };
        let mut parts = vec![program.fetch(output)?, ptx];
        for instance in instances {
            parts.push(program.symbol_of(instance)?);
        }
        Ok(Compiled::encode(&parts))
    }
}

/// The include folders that `flags` name.
fn folders_in(flags: &[&str]) -> Vec<PathBuf> {
    let folder = |(index, flag): (usize, &&str)| {
        let rest = flag.strip_prefix("-I").or_else(|| flag.strip_prefix("--include-path"))?;
        match rest.trim_start_matches(['=', ' ']) {
            "" => flags.get(index + 1).map(PathBuf::from),
            joined => Some(joined.into()),
        }
    };
    flags.iter().enumerate().filter_map(folder).collect()
}

/// NVRTC takes a byte order mark for a stray character.
fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn line_directive(name: &str) -> String {
    format!("#line 1 \"{}\"\n", name.replace('\\', "\\\\").replace(['"', '\n', '\r'], "_"))
}
