//! `ocl` tells the linker to find a library named OpenCL. This supplies one that is empty, and
//! `src/link` defines its functions.

use std::path::PathBuf;
use std::{env, fs, io};

const EMPTY_ARCHIVE: &str = "!<arch>\n";

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let msvc = env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|toolchain| toolchain == "msvc");
    fs::write(folder.join(if msvc { "OpenCL.lib" } else { "libOpenCL.a" }), EMPTY_ARCHIVE)?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
