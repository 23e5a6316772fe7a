//! Finding a vendor's shared library.

use crate::Call;
use gangway_core::{Error, ErrorKind, Result};
use std::error::Error as _;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

/// A shared library. It is never unloaded, as drivers leave threads and exit handlers behind.
#[derive(Debug)]
pub struct Library {
    library: ManuallyDrop<libloading::Library>,
    path: PathBuf,
}

impl Library {
    /// Loads the first of `names` that the system's loader finds, or else that lies in a library
    /// folder of one of `roots`. `what` names the library in the error.
    ///
    /// # Safety
    ///
    /// A library of such a name is sound to load.
    pub unsafe fn find(what: &str, names: &[impl AsRef<Path>], roots: &[PathBuf]) -> Result<Self> {
        let folders = roots.iter().flat_map(|root| ["lib64", "lib", "bin"].map(|to| root.join(to)));
        let installed = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        let by_name = names.iter().map(|name| name.as_ref().to_owned());
        let mut reasons = Vec::new();
        for path in by_name.chain(installed.filter(|path| path.exists())) {
            // SAFETY: the caller vouches for the library's initialisers.
            match unsafe { libloading::Library::new(&path) } {
                Ok(library) => return Ok(Self { library: ManuallyDrop::new(library), path }),
                Err(error) => {
                    reasons.push(error.source().map_or(error.to_string(), ToString::to_string));
                }
            }
        }
        let message = format!("{what} could not be loaded ({})", reasons.join("; "));
        Err(Error::new(ErrorKind::DriverUnavailable, message))
    }

    /// The name or path by which it was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// One of its functions.
    ///
    /// # Safety
    ///
    /// `F` is that function's pointer type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for good.
        unsafe { self.library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| {
            let message = format!("{} has no function `{name}`", self.path.display());
            Error::new(ErrorKind::DriverUnavailable, message)
        })
    }

    /// One of its functions, with its name.
    ///
    /// # Safety
    ///
    /// That of [`function`](Self::function).
    pub unsafe fn call<F: Copy>(&self, name: &'static str) -> Result<Call<F>> {
        // SAFETY: the contracts are the same.
        Ok(Call { name, function: unsafe { self.function(name) }? })
    }
}

/// Where a toolkit may be installed: the folders that `variables` name, then the usual one.
pub fn install_roots(variables: &[&str], usual: &str) -> Vec<PathBuf> {
    let named = variables.iter().filter_map(std::env::var_os).filter(|root| !root.is_empty());
    named.map(PathBuf::from).chain([usual.into()]).collect()
}
