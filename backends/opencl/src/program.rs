//! Builds programs through the kernel cache, and keeps the latest for the next backend on the device.

use crate::context::Context;
use crate::declared::DeclaredKernel;
use crate::driver::{Owned, call};
use crate::error::Activity;
use crate::{build_log, exit};
use gangway_core::{Error, ErrorKind, Result};
use gangway_kernel_cache::{Cache, Includes, Key};
use ocl::core::{self as cl, ProgramBuildInfo, ProgramInfo, ProgramInfoResult};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::env;
use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

/// Enough for the built-in kernels and as many more, and a bound for callers that generate source.
const CAPACITY: usize = 256;

const STANDARD: &str = "-cl-std=CL1.2";

/// Warnings are off, because some drivers print them to the process's own standard error.
const OPTIONS: &str = "-w";

/// Lets `clGetKernelArgInfo` answer.
const ARG_INFO: &str = "-cl-kernel-arg-info";

/// The environment variables by which drivers add options to every build.
const OPTION_VARIABLES: [&str; 4] = [
    "POCL_EXTRA_BUILD_FLAGS",
    "OCLGRIND_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
];

/// A built program.
pub(crate) struct Program {
    pub(crate) raw: Owned<cl::Program>,
    pub(crate) kernels: Vec<DeclaredKernel>,
}

impl Program {
    /// Its entry in the kernel cache: a line for each kernel, a NUL, and the driver's binary. A
    /// driver need not tell a binary's parameters, so the lines keep them.
    fn encode(&self) -> Option<Vec<u8>> {
        let binaries = call(|| cl::get_program_info(&self.raw, ProgramInfo::Binaries));
        exit::register_handler();
        let Ok(ProgramInfoResult::Binaries(binaries)) = binaries else { return None };
        let binary = binaries.into_iter().find(|binary| !binary.is_empty())?;
        let kernels: String = self.kernels.iter().map(DeclaredKernel::encode).collect();
        Some([kernels.as_bytes(), b"\0", &binary].concat())
    }

    /// `None` if the driver refuses the binary.
    fn decode(context: &Context, entry: &[u8]) -> Option<Self> {
        let end = entry.iter().position(|&byte| byte == 0)?;
        let (lines, binary) = (str::from_utf8(&entry[..end]).ok()?.lines(), &entry[end + 1..]);
        let kernels = lines.map(DeclaredKernel::decode).collect::<Option<_>>()?;
        let devices = [context.device.id];
        let create = || cl::create_program_with_binary(&*context.raw, &devices, &[binary]);
        let raw = call(|| create().map(Owned::new)).ok()?;
        build(context, &raw, "").ok()?;
        Some(Self { raw, kernels })
    }
}

type Build = OnceLock<Result<Arc<Program>>>;

/// A cache of programs by source, most recently used first. Even from a driver's disk cache a build
/// takes tens of milliseconds.
#[derive(Default)]
pub(crate) struct Programs(Mutex<VecDeque<(String, Arc<Build>)>>);

impl Programs {
    /// Threads that want the same source wait for one build. Different sources build in parallel.
    pub(crate) fn build(
        &self,
        context: &Context,
        name: &str,
        source: &str,
    ) -> Result<Arc<Program>> {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let load = || {
            let compile = || compile(context, source, "", &[]);
            load_or_build(context, name, Includes::new("", source), compile).map(Arc::new)
        };
        // Only the kernel cache sees whether a header has changed.
        if may_include(source) {
            return load();
        }
        let build = self.entry(source);
        let program = build.get_or_init(load).clone();
        if program.is_err() {
            self.0.lock().retain(|(_, other)| !Arc::ptr_eq(other, &build));
        }
        program
    }

    fn entry(&self, source: &str) -> Arc<Build> {
        let mut builds = self.0.lock();
        let position = builds.iter().position(|(other, _)| other == source);
        let known = position.and_then(|position| builds.remove(position));
        let (source, build) = known.unwrap_or_else(|| (source.into(), Arc::default()));
        builds.push_front((source, build.clone()));
        builds.truncate(CAPACITY);
        build
    }
}

/// Takes a program from the kernel cache, or else from `compile`. `includes` holds all that
/// `compile` depends on.
pub(crate) fn load_or_build(
    context: &Context,
    name: &str,
    includes: Includes<'_>,
    compile: impl FnOnce() -> Result<Program>,
) -> Result<Program> {
    let added_options = OPTION_VARIABLES.map(|name| env::var(name).unwrap_or_default());
    let key = Key::new("opencl 1")
        .list(&context.device.compiler)
        .list([STANDARD, OPTIONS, ARG_INFO])
        .list(&added_options)
        .includes(includes.options(added_options.iter().flat_map(|it| it.split_whitespace())));
    let cache = Cache::global();
    let build = || {
        let program = compile()?;
        // PoCL compiles further in order to give a binary, so it is asked only if that can pay.
        let entry = cache.has_disk().then(|| program.encode()).flatten();
        Ok((program, entry.map(Arc::from)))
    };
    cache.load_or_build(name, &key, |entry| Program::decode(context, entry), build)
}

/// Builds `source`, with `options` after the backend's own. `renames` are for the
/// [log](build_log::relocate).
pub(crate) fn compile(
    context: &Context,
    source: &str,
    options: &str,
    renames: &[(String, String)],
) -> Result<Program> {
    let standard = if options.contains("-cl-std=") { "" } else { STANDARD };
    let mut options = format!("{standard} {OPTIONS} {options}");
    if may_include(source) {
        // A driver's own cache may go by the source and the options, and miss an edited header.
        options += &format!(" -DGW_BUILD={}", RandomState::new().hash_one(()));
    }
    let attempt = |options: &str| -> Result<_> {
        let text = c_string(source)?;
        let create = || cl::create_program_with_source(&*context.raw, &[text]).map(Owned::new);
        let (raw, device) = (context.call(Activity::Building, create)?, context.device.id);
        build(context, &raw, options.trim()).map_err(|error| {
            match call(|| cl::get_program_build_info(&raw, device, ProgramBuildInfo::BuildLog)) {
                Ok(log) => error.context(build_log::relocate(&log.to_string(), source, renames)),
                Err(_) => error,
            }
        })?;
        Ok(raw)
    };
    let raw = match attempt(&format!("{ARG_INFO} {options}")) {
        // NVIDIA's assembler has refused its own compiler's output for a kernel with no parameters.
        // Without this option, only the number of each kernel's parameters can be checked.
        Err(error) if error.to_string().contains("ptxas") => attempt(&options)?,
        other => other?,
    };
    let kernels = context.call(Activity::Building, || DeclaredKernel::all_of(&raw))?;
    Ok(Program { raw, kernels })
}

fn build(context: &Context, program: &cl::Program, options: &str) -> Result<()> {
    let (device, options) = (context.device.id, c_string(options)?);
    let build = || cl::build_program(program, Some(&[device]), &options, None, None);
    context.call(Activity::Building, build)?;
    // The compiler may have registered more destructors.
    exit::register_handler();
    Ok(())
}

fn may_include(source: &str) -> bool {
    source.contains("include")
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|nul| Error::with_detail(ErrorKind::KernelBuild, nul))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_build_is_the_one_forgotten() {
        let programs = Programs::default();
        let (used, unused) = (programs.entry("used"), programs.entry("unused"));
        for index in 0..CAPACITY - 1 {
            assert!(Arc::ptr_eq(&programs.entry("used"), &used));
            programs.entry(&index.to_string());
        }
        assert_eq!(programs.0.lock().len(), CAPACITY);
        assert!(!Arc::ptr_eq(&programs.entry("unused"), &unused));
    }
}
