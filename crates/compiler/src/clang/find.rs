//! Finds a clang that can compile for NVIDIA's GPUs.

use super::{Clang, command};
use gangway_core::{Error, ErrorKind, Result, sort};
use gangway_kernel_cache::{Cache, Key, Settings};
use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const OLDEST: u32 = 14;

impl Clang {
    /// The program that `GANGWAY_CLANG` names. Without that variable, it is `clang` or else the
    /// newest `clang-N` on the `PATH` that has the NVPTX target. The search is made once.
    pub fn find() -> Result<&'static Self> {
        static FOUND: LazyLock<Result<Clang, String>> = LazyLock::new(search);
        FOUND.as_ref().map_err(|problem| {
            let message = format!(
                "compiling CUDA source for the simulator needs clang {OLDEST} or later, and \
                 {problem}. Install it (`apt install clang`, `dnf install clang` or \
                 `brew install llvm`), or set GANGWAY_CLANG to its path"
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// The program's path.
    pub fn program(&self) -> &Path {
        &self.program
    }
}

fn search() -> Result<Clang, String> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let on_path = |name: &Path| {
        let paths = folders.iter().map(|folder| folder.join(name));
        paths.filter(|path| path.is_file()).collect::<Vec<_>>()
    };
    if let Some(named) = env::var_os("GANGWAY_CLANG").filter(|name| !name.is_empty()) {
        let named = PathBuf::from(named);
        let is_bare = named.components().count() == 1;
        let found = is_bare.then(|| on_path(&named).into_iter().next()).flatten();
        return probe(&found.unwrap_or(named)).map_err(|why| format!("GANGWAY_CLANG's {why}"));
    }
    let plain = on_path(format!("clang{}", env::consts::EXE_SUFFIX).as_ref());
    let mut problems = Vec::new();
    // The folders are listed only if there is no plain `clang` that will do.
    for program in plain.into_iter().chain([&folders].into_iter().flat_map(|it| numbered(it))) {
        match probe(&program) {
            Ok(clang) => return Ok(clang),
            Err(problem) => problems.push(problem),
        }
    }
    Err(if problems.is_empty() { "there is none on the PATH".into() } else { problems.join(", ") })
}

/// Each `clang-N` in `folders`, newest first.
fn numbered(folders: &[PathBuf]) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let mut found: Vec<(u32, _)> = entries
        .filter_map(|entry| {
            let major = entry.file_name().to_str()?.strip_prefix("clang-")?.parse().ok()?;
            Some((major, entry.path()))
        })
        .collect();
    sort::by_key(&mut found, |(major, _)| Reverse(*major));
    found.into_iter().map(|(_, path)| path).collect()
}

/// Asks a program for its version and targets, or says why it will not do.
fn probe(program: &Path) -> Result<Clang, String> {
    let shown = program.display();
    let cannot_run = |error| format!("{shown} cannot be run ({error})");
    let program = std::path::absolute(program).map_err(cannot_run)?;
    let file = program.canonicalize().map_err(cannot_run)?;
    let metadata = file.metadata().map_err(cannot_run)?;
    let stamp = format!("{program:?} {file:?} {} {:?}", metadata.len(), metadata.modified().ok());
    let ask = |option| {
        let output = command(&program).arg(option).output().map_err(cannot_run)?;
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(format!("{shown} {option} fails ({})", output.status)),
        }
    };
    // The answer is kept on disk, so that a run whose kernels are all cached starts no process. A
    // cache of its own keeps it out of the counts of compiled kernels.
    let answer = Cache::new(Settings::from_environment()).get_or_compile(
        "clang --version",
        &Key::new("clang probe 1").field(&stamp),
        || Ok::<_, String>([ask("--version")?, ask("-print-targets")?].concat()),
    )?;
    let answer = String::from_utf8_lossy(&answer);
    let version = answer.split_once("clang version ").map(|(_, rest)| rest);
    match version.and_then(|version| version.split('.').next()?.parse().ok()) {
        None => Err(format!("{shown} is not clang")),
        Some(major) if major < OLDEST => Err(format!("{shown} is version {major}")),
        Some(_) if !answer.contains("nvptx64") => Err(format!("{shown} has no NVPTX target")),
        Some(major) => Ok(Clang { program, major, identity: format!("{stamp} {answer}") }),
    }
}
