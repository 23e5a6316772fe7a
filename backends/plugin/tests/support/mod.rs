//! Building C for the tests.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A path within this crate.
pub(crate) fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `$CC`, or else `cc`. `$CFLAGS` is passed on, which is the way to turn on a sanitizer.
#[derive(Hash)]
pub(crate) struct Compiler(Vec<String>);

impl Compiler {
    /// The compiler, or the reason that there is none.
    pub(crate) fn find() -> Result<Self, String> {
        if !cfg!(unix) {
            return Err("the C tests need a POSIX system".into());
        }
        let [program, flags] = ["CC", "CFLAGS"].map(|name| std::env::var(name).unwrap_or_default());
        let program = if program.trim().is_empty() { "cc" } else { &program };
        let compiler =
            Self(format!("{program} {flags}").split_whitespace().map(Into::into).collect());
        match compiler.command().arg("--version").output() {
            Ok(_) => Ok(compiler),
            Err(error) => Err(format!("no C compiler: `{program}`: {error}")),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    /// Runs it with the header in reach and warnings as errors. The error is what it printed.
    pub(crate) fn run(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<(), String> {
        let mut command = self.command();
        command.args(["-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror", "-I"]);
        let output = command.arg(in_crate("include")).args(args).output();
        let output = output.map_err(|error| error.to_string())?;
        if output.status.success() {
            return Ok(());
        }
        Err(String::from_utf8_lossy(&output.stderr).into())
    }

    /// Builds a shared library from the C files of `folder`, a path within this crate.
    pub(crate) fn library(
        &self,
        folder: &str,
        flags: &[&str],
        output: &Path,
    ) -> Result<(), String> {
        let files = std::fs::read_dir(in_crate(folder)).map_err(|error| error.to_string())?;
        let files = files.flatten().map(|file| file.path());
        let sources = files.filter(|path| path.extension().is_some_and(|ending| ending == "c"));
        let fixed = ["-std=c99", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"];
        let flags = fixed.iter().chain(flags).chain(&["-o"]).map(OsString::from);
        self.run(flags.chain([output.into()]).chain(sources.map(Into::into)))
    }
}
