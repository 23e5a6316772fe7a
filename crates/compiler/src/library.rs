//! Finding a vendor's shared library.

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
    /// The first of `names` that the process has loaded already. Streams and memory can be shared
    /// only with a library that uses the same copy of a driver.
    #[cfg(unix)]
    pub fn already_loaded(names: &[impl AsRef<Path>]) -> Option<Self> {
        names.iter().find_map(|name| {
            let (path, flags) = (name.as_ref().to_owned(), libc::RTLD_NOLOAD | libc::RTLD_LAZY);
            // SAFETY: with this flag nothing is loaded, so no initialiser runs.
            let library =
                unsafe { libloading::os::unix::Library::open(Some(&path), flags) }.ok()?;
            Some(Self { library: ManuallyDrop::new(library.into()), path })
        })
    }

    /// On Windows a driver has one name, and loading that finds the copy that the process has.
    #[cfg(not(unix))]
    pub fn already_loaded(_names: &[impl AsRef<Path>]) -> Option<Self> {
        None
    }

    /// Loads the first of `names` that the system's loader finds, or else that lies in a library
    /// folder of one of `roots`. `what` names the library in the error.
    ///
    /// # Safety
    ///
    /// A library of such a name is sound to load.
    pub unsafe fn find(what: &str, names: &[impl AsRef<Path>], roots: &[PathBuf]) -> Result<Self> {
        // SAFETY: the contracts are the same.
        unsafe { Self::find_paths(what, &Vec::from_iter(names.iter().map(AsRef::as_ref)), roots) }
    }

    /// # Safety
    ///
    /// As for [`find`](Self::find).
    unsafe fn find_paths(what: &str, names: &[&Path], roots: &[PathBuf]) -> Result<Self> {
        let folders = roots.iter().flat_map(|root| ["lib64", "lib", "bin"].map(|to| root.join(to)));
        let installed = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        let by_name = names.iter().map(|name| name.to_path_buf());
        let mut broken = None;
        for path in by_name.chain(installed.filter(|path| path.exists())) {
            // SAFETY: the caller vouches for the library's initialisers.
            let error = match unsafe { libloading::Library::new(&path) } {
                Ok(library) => return Ok(Self { library: ManuallyDrop::new(library), path }),
                Err(error) => error,
            };
            // The loader starts its reason with the file at fault, which can be a dependency.
            let reason = error.source().map_or(error.to_string(), ToString::to_string);
            let is_absent =
                reason.starts_with(&*path.to_string_lossy()) && reason.contains("No such file");
            broken = broken.or((!is_absent).then_some(reason));
        }
        let message = match broken {
            Some(reason) => format!("{what} could not be loaded: {reason}"),
            None => {
                let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
                let roots: String =
                    roots.iter().map(|root| format!(" or in {}", root.display())).collect();
                format!("{what} was not found: no {} on the library path{roots}", names.join(", "))
            }
        };
        Err(Error::new(ErrorKind::DriverUnavailable, message))
    }

    /// The file that it was loaded from, given the name of one of its functions.
    pub fn file(&self, function: &str) -> PathBuf {
        let found = self.address(function).ok().and_then(file_of);
        let path = found.unwrap_or_else(|| self.path.clone());
        // Windows would give a form of path that compilers do not take.
        if cfg!(unix) { path.canonicalize().unwrap_or(path) } else { path }
    }

    /// One of its functions.
    ///
    /// # Safety
    ///
    /// `F` is that function's pointer type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        const { assert!(size_of::<F>() == size_of::<*const ()>()) };
        // SAFETY: the caller vouches for the type, and the library stays loaded for good.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// Kept out of [`function`](Self::function), which is compiled for each type of function.
    fn address(&self, name: &str) -> Result<*const ()> {
        // SAFETY: the symbol is taken as a bare address, which any symbol is.
        unsafe { self.library.get::<*const ()>(name) }.map(|symbol| *symbol).map_err(|_| {
            let message = format!("{} has no function `{name}`", self.path.display());
            Error::new(ErrorKind::DriverUnavailable, message)
        })
    }
}

/// A text that changes when the library at `path` is replaced by another build.
pub fn file_identity(path: &Path) -> String {
    let stamp = path.metadata().ok().map(|it| (it.len(), it.modified().ok()));
    format!("{} {stamp:?}", path.display())
}

/// The folder of the shared library that defines `function`.
pub fn folder_of(function: *const ()) -> Option<PathBuf> {
    file_of(function)?.parent().map(Path::to_owned)
}

#[cfg(unix)]
fn file_of(function: *const ()) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the struct holds only pointers, and the call takes any address. The name that it
    // gives is copied at once.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(function.cast(), &raw mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// Only Unix is asked which library defines a function.
#[cfg(not(unix))]
fn file_of(_function: *const ()) -> Option<PathBuf> {
    None
}

/// Where a toolkit may be installed: the folders that `variables` name, then the usual one.
pub fn install_roots(variables: &[&str], usual: &str) -> Vec<PathBuf> {
    let named = variables.iter().filter_map(std::env::var_os).filter(|root| !root.is_empty());
    named.map(PathBuf::from).chain([usual.into()]).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn failure(roots: &[PathBuf]) -> String {
        // SAFETY: no library has this name.
        let error = unsafe { Library::find("it", &["libgangway-none.so.1"], roots) }.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DriverUnavailable);
        error.to_string()
    }

    #[test]
    fn an_absent_library_is_reported_with_where_it_was_sought() {
        assert_eq!(
            failure(&["/nowhere".into()]),
            "it was not found: no libgangway-none.so.1 on the library path or in /nowhere"
        );
    }

    #[test]
    fn a_damaged_library_is_reported_with_the_loaders_reason() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("lib/libgangway-none.so.1");
        std::fs::create_dir(root.path().join("lib")).unwrap();
        std::fs::write(&path, "text").unwrap();
        let message = failure(&[root.path().into()]);
        let start = format!("it could not be loaded: {}", path.display());
        assert!(message.starts_with(&start), "{message}");
    }
}
