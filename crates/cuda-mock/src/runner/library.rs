//! Giving the library a driver's names, in a folder that only the program searches.

use crate::run::Error;
use gangway_cuda_mock::{Version, functions_after};
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol};
use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

const FILE: &str = "libgangway_cuda_mock.so";

pub(crate) fn install(folder: &Path, version: Version) -> Result<(), Error> {
    let mut image = std::fs::read(find()?)?;
    hide(&mut image, &functions_after(version).collect())?;
    std::fs::write(folder.join("libcuda.so.1"), image)?;
    Ok(symlink("libcuda.so.1", folder.join("libcuda.so"))?)
}

/// Cargo always builds the library in `deps`, and copies it up only for `cargo build`.
fn find() -> Result<PathBuf, Error> {
    let beside = std::env::current_exe()?.with_file_name(FILE);
    let places = [beside.with_file_name("deps").join(FILE), beside.clone()];
    places.into_iter().find(|place| place.exists()).ok_or(Error::NoLibrary(beside))
}

/// Renames exported functions from `cu…` to `xu…`, so that a program finds them missing.
fn hide(image: &mut [u8], names: &HashSet<&str>) -> Result<(), object::Error> {
    let file = ElfFile64::<NativeEndian>::parse(&*image)?;
    let exported = file.dynamic_symbols().filter_map(|symbol| symbol.name().ok());
    let hidden = exported.filter(|name| names.contains(name));
    for place in Vec::from_iter(hidden.map(|name| name.as_ptr().addr() - image.as_ptr().addr())) {
        image[place] = b'x';
    }
    Ok(())
}
