//! Compiles CUDA source to PTX with clang and headers of our own, so no NVIDIA file is needed.
//!
//! The PTX is for Gangway's interpreter. There is no libdevice, so a math function that is not one
//! instruction calls an external function such as `__gw_expf`. `builtin/libm.h` lists them all.

mod find;
mod flags;
mod headers;
mod overlay;
mod parts;
mod ptx;
mod source;

use flags::Settings;
use gangway_core::kernel::CompileOptions;
use gangway_core::{Error, ErrorKind, Result};
use gangway_kernel_cache::{Cache, Includes, Key};
use overlay::{Overlay, ROOT};
use source::Leniency;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// An installed clang that has the NVPTX target.
#[derive(Debug)]
pub struct Clang {
    program: PathBuf,
    major: u32,
    /// Changes whenever the program does.
    identity: String,
}

/// One source to compile.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// The file's name in errors and in line information. Headers are looked for beside it.
    pub name: &'a str,
    /// The CUDA source.
    pub text: &'a str,
    /// Of its flags and architectures, those for CUDA are used.
    pub options: &'a CompileOptions,
    /// Whether to optimise.
    pub optimize: Optimize,
    /// The include folders of a CUDA toolkit, for `cuda_fp16.h` and the like. There may be none.
    pub toolkit_folders: &'a [PathBuf],
}

/// Whether a source is optimised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Optimize {
    /// As it is for a GPU. The optimiser deletes some bugs.
    #[default]
    Yes,
    /// Every variable is in memory, and every access in the source is made.
    No,
}

/// A compiled source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ptx {
    /// The PTX, with line information.
    pub text: String,
    /// Each template instance as it was asked for, and its symbol.
    pub instances: Vec<(String, String)>,
}

impl Clang {
    /// Compiles a source, or takes the result from the kernel cache and starts no process.
    ///
    /// An error in the source is `KernelBuild`. A flag or an architecture that this clang has no
    /// match for is `Unsupported`.
    pub fn compile(&self, job: &Job<'_>) -> Result<Ptx> {
        let settings = Settings::of(job.options)?;
        let arguments = self.arguments(job, &settings);
        let unit = source::unit(job, &settings, Leniency::default())?;
        let in_memory = job.options.headers.iter().map(|(name, text)| (&**name, &**text));
        let includes = Includes::new(job.name, &unit)
            .headers(in_memory)
            .folders(settings.folders.iter().chain(job.toolkit_folders));
        let key = Key::new(concat!("clang 1 ", env!("CARGO_PKG_VERSION")))
            .field(&self.identity)
            .field(headers::digest())
            .list(&arguments)
            .field(settings.folders.len().to_le_bytes())
            .includes(includes);
        let load = |bytes: &[u8]| ptx::read(bytes, &job.options.instances);
        Cache::global().load_or_compile(job.name, &key, load, || {
            let mut leniency = Leniency::default();
            let mut result = self.run(job, &settings, &arguments, leniency)?;
            while let Some(more) = result.as_ref().err().and_then(|log| leniency.after(log)) {
                let next = self.run(job, &settings, &arguments, more)?;
                if next.as_ref().is_err_and(|log| log.contains("redefinition")) {
                    break;
                }
                (leniency, result) = (more, next);
            }
            result.map_err(|log| self.failure(job, &settings, &log))
        })
    }

    /// The arguments that name no folder.
    fn arguments(&self, job: &Job<'_>, settings: &Settings) -> Vec<String> {
        const FIXED: &str = "-x cuda --cuda-device-only -S -o - -nocudainc -nocudalib -nostdinc \
            --target=x86_64-unknown-linux-gnu -fno-color-diagnostics -fno-crash-diagnostics \
            -gline-directives-only -fdebug-compilation-dir=/gangway-working-folder \
            -Wno-everything -fno-strict-aliasing -fno-finite-loops -fno-math-errno -fwrapv";
        // Merging like instructions from two branches would lose their lines.
        const OPTIMIZED: &str = "-O2 -fno-vectorize -fno-slp-vectorize \
            -mllvm -hoist-common-insts=false -mllvm -sink-common-insts=false \
            -mllvm -enable-tail-merge=false";
        let level = if job.optimize == Optimize::Yes { OPTIMIZED } else { "-O0" };
        // With no toolkit to ask, clang would choose a PTX version that has no warp functions.
        let version = match self.major {
            ..16 => 75,
            16 => 78,
            17 => 81,
            18 => 83,
            19 => 85,
            20.. => 87,
        };
        let chosen = format!("-Xclang -target-feature -Xclang +ptx{version}");
        // Neither an installed toolkit nor clang's wrappers of the C++ library may be found.
        let chosen = format!("{chosen} --cuda-path={ROOT} -resource-dir {ROOT}");
        // A lane may pass a variable that it never set, as to `__shfl_sync`. clang would take that
        // path for impossible, and send every lane down the other.
        let unset = match self.major {
            ..15 => "-Xclang -disable-noundef-analysis",
            15.. => "-Xclang -no-enable-noundef-analysis",
        };
        let words = [FIXED, level, &chosen, unset].into_iter().flat_map(str::split_whitespace);
        words.map(String::from).chain(settings.arguments()).collect()
    }

    /// Runs clang once, and gives its output or its log.
    fn run(
        &self,
        job: &Job<'_>,
        settings: &Settings,
        arguments: &[String],
        leniency: Leniency,
    ) -> Result<Result<Vec<u8>, String>> {
        let unit = source::unit(job, settings, leniency)?;
        let overlay = Overlay::write(&unit, &job.options.headers, leniency)
            .map_err(|error| Error::from(error).context("writing clang's temporary files"))?;
        let beside = Path::new(job.name).parent().filter(|folder| folder.is_dir());
        let mut command = command(&self.program);
        command.args(arguments).arg("-ivfsoverlay").arg(overlay.description());
        let mut search = |option: &str, folder: &Path| _ = command.arg(option).arg(folder);
        search("-iquote", overlay::IN_MEMORY.as_ref());
        search("-iquote", beside.unwrap_or(".".as_ref()));
        search("-I", overlay::IN_MEMORY.as_ref());
        // Ours come first, as a user's folders may include a toolkit's.
        search("-I", headers::CUDA.as_ref());
        settings.folders.iter().for_each(|folder| search("-I", folder));
        search("-idirafter", headers::STANDARD.as_ref());
        job.toolkit_folders.iter().for_each(|folder| search("-idirafter", folder));
        let output = command.args(["-include", overlay::UNIT, "-"]).output().map_err(|error| {
            Error::from(error).context(format!("running {}", self.program.display()))
        })?;
        if output.status.success() {
            return Ok(Ok(output.stdout));
        }
        let log = String::from_utf8_lossy(&output.stderr);
        let lines =
            log.lines().filter(|line| !line.starts_with("In file included from <built-in>"));
        let log = lines.collect::<Vec<_>>().join("\n");
        Ok(Err(if log.is_empty() { output.status.to_string() } else { log }))
    }

    fn failure(&self, job: &Job<'_>, settings: &Settings, log: &str) -> Error {
        let (name, major, architecture) = (job.name, self.major, &settings.architecture);
        if log.to_lowercase().contains("error: unsupported cuda gpu architecture") {
            let message = format!(
                "{name}: clang {major} does not know the architecture `{architecture}`. \
                 Install a newer clang, or name an older architecture"
            );
            return Error::new(ErrorKind::Unsupported, message);
        }
        let hint = match log.contains(source::BAD_ESCAPE) {
            true => "\nclang needs a register's `%` doubled in `asm`, as in `%%laneid`",
            false => "",
        };
        let message = format!("clang {major} cannot compile {name}:\n{log}{hint}");
        Error::new(ErrorKind::KernelBuild, message)
    }
}

/// A command with no input, and without the variables that would add to its arguments.
fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    for variable in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS"] {
        command.env_remove(variable);
    }
    command.stdin(Stdio::null());
    command
}
