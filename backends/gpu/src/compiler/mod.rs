//! NVRTC and hiprtc, which are one interface under two prefixes.

use crate::{Library, Object};
use gangway_core::{DriverError, Error, ErrorKind, Result};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Object,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;

/// How many images are cached. Each is a few kilobytes, with its source.
const MAX_CACHED_IMAGES: usize = 1024;

/// A vendor's run-time compiler.
///
/// It caches its images, because compiling takes a hundred times as long as loading, and every
/// context on every device of one model needs the same ones.
#[derive(Debug)]
pub struct Compiler {
    library: Library,
    prefix: &'static str,
    /// The option that finds the toolkit's headers, such as `cuda_fp16.h`, if they are installed.
    headers: Option<String>,
    images: Mutex<Images>,
}

/// Images by their source and target.
type Images = HashMap<(String, String), Arc<[u8]>>;

impl Compiler {
    /// Wraps a library whose functions start with `prefix`, from a toolkit in one of `roots`.
    ///
    /// # Safety
    ///
    /// The library is NVRTC or hiprtc.
    pub unsafe fn new(library: Library, prefix: &'static str, roots: &[PathBuf]) -> Self {
        let folder = roots.iter().map(|root| root.join("include")).find(|folder| folder.is_dir());
        let headers = folder.map(|folder| format!("-I{}", folder.display()));
        Self { library, prefix, headers, images: Mutex::default() }
    }

    /// Compiles the source of the kernel `name`. `target` is the option that names the GPU, and
    /// `output` is what it produces, spelled as in the function that fetches it: `CUBIN`, say.
    pub fn compile(
        &self,
        name: &str,
        source: &str,
        target: &str,
        output: &str,
    ) -> Result<Arc<[u8]>> {
        let key = (source.to_owned(), target.to_owned());
        if let Some(image) = self.images().get(&key) {
            return Ok(image.clone());
        }
        let image: Arc<[u8]> = Program::new(self, name, source)
            .and_then(|program| program.build(target, output))
            .map_err(|error| error.context(format_args!("compiling kernel `{name}`")))?
            .into();
        let mut images = self.images();
        if images.len() == MAX_CACHED_IMAGES {
            images.clear();
        }
        images.insert(key, image.clone());
        Ok(image)
    }

    fn images(&self) -> MutexGuard<'_, Images> {
        self.images.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Looks up the function that has `name` after the prefix, and checks what `call` gets from it.
    ///
    /// # Safety
    ///
    /// `F` is that function's pointer type.
    unsafe fn call<F: Copy>(&self, name: &str, call: impl FnOnce(F) -> c_int) -> Result<()> {
        let name = format!("{}{name}", self.prefix);
        // SAFETY: the caller vouches for `F`. The text of any status is a static string.
        unsafe {
            let status = call(self.library.function(&name)?);
            if status == 0 {
                return Ok(());
            }
            let describe: unsafe extern "C" fn(c_int) -> *const c_char =
                self.library.function(&format!("{}GetErrorString", self.prefix))?;
            let text = CStr::from_ptr(describe(status)).to_string_lossy();
            let failure = DriverError::new(name, status.into(), text);
            Err(Error::with_detail(ErrorKind::KernelBuild, failure))
        }
    }
}

/// An `nvrtcProgram` or a `hiprtcProgram`.
struct Program<'a> {
    compiler: &'a Compiler,
    program: Object,
}

impl<'a> Program<'a> {
    fn new(compiler: &'a Compiler, name: &str, source: &str) -> Result<Self> {
        let (name, source) = (c_string(name)?, c_string(source)?);
        let (mut program, none) = (std::ptr::null_mut(), std::ptr::null());
        // SAFETY: this is the function's type, and it copies the two strings.
        unsafe {
            compiler.call("CreateProgram", |create: Create| {
                create(&raw mut program, source.as_ptr(), name.as_ptr(), 0, none, none)
            })
        }?;
        Ok(Self { compiler, program })
    }

    fn build(&self, target: &str, output: &str) -> Result<Vec<u8>> {
        type Compile = unsafe extern "C" fn(Object, c_int, Strings) -> c_int;
        let options = self.compiler.headers.as_deref().into_iter().chain([target]);
        let options = options.map(c_string).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: this is the function's type, and it is given that many strings.
        let compiled = unsafe {
            self.compiler.call("CompileProgram", |compile: Compile| {
                compile(self.program, pointers.len() as c_int, pointers.as_ptr())
            })
        };
        match compiled {
            Ok(()) => self.fetch(output),
            Err(error) => Err(self.with_log(error)),
        }
    }

    fn with_log(&self, error: Error) -> Error {
        let (Some(failure), Ok(log)) = (error.detail::<DriverError>(), self.fetch("ProgramLog"))
        else {
            return error;
        };
        let mut failure = failure.clone();
        let log = String::from_utf8_lossy(&log);
        failure.text = format!("{}\n{}", failure.text, log.trim_end_matches('\0'));
        Error::with_detail(ErrorKind::KernelBuild, failure)
    }

    fn fetch(&self, what: &str) -> Result<Vec<u8>> {
        type Get<T> = unsafe extern "C" fn(Object, *mut T) -> c_int;
        let (compiler, program, mut len) = (self.compiler, self.program, 0);
        // SAFETY: every output has such a pair of functions, and the second writes as many bytes as
        // the first said.
        unsafe {
            compiler.call(&format!("Get{what}Size"), |get: Get<usize>| get(program, &mut len))?;
            let mut bytes = vec![0; len];
            compiler
                .call(&format!("Get{what}"), |get: Get<u8>| get(program, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        type Destroy = unsafe extern "C" fn(*mut Object) -> c_int;
        // SAFETY: this is the function's type, and the program is not used again.
        _ = unsafe {
            self.compiler.call("DestroyProgram", |destroy: Destroy| destroy(&raw mut self.program))
        };
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::with_detail(ErrorKind::InvalidArgument, error))
}
