//! The calls that compile one program.

use super::Rtc;
use gangway_core::{DriverError, Error, ErrorKind, Result};
use std::ffi::{CStr, CString, c_char, c_int};

/// A handle of the compiler's.
type Object = *mut std::ffi::c_void;

type Text = *const c_char;

/// An `nvrtcProgram` or a `hiprtcProgram`.
pub(super) struct Program<'a> {
    compiler: &'a Rtc,
    program: Object,
}

impl<'a> Program<'a> {
    /// `headers` has each header's name, and then its text.
    pub(super) fn new(
        compiler: &'a Rtc,
        name: &str,
        source: &str,
        headers: &[(&str, &str)],
    ) -> Result<Self> {
        type Create =
            unsafe extern "C" fn(*mut Object, Text, Text, c_int, *const Text, *const Text) -> c_int;
        let (name, source) = (c_string(name)?, c_string(source)?);
        let names = Strings::new(headers.iter().map(|header| header.0))?;
        let texts = Strings::new(headers.iter().map(|header| header.1))?;
        let mut program = std::ptr::null_mut();
        // SAFETY: this is the function's type, both lists are that long, and it copies the strings.
        unsafe {
            compiler.call("CreateProgram", |create: Create| {
                let (source, name, count) = (source.as_ptr(), name.as_ptr(), names.len());
                create(&raw mut program, source, name, count, texts.as_ptr(), names.as_ptr())
            })
        }?;
        Ok(Self { compiler, program })
    }

    /// Asks for the template instance `name` to be compiled.
    pub(super) fn instantiate(&self, name: &str) -> Result<()> {
        type Add = unsafe extern "C" fn(Object, Text) -> c_int;
        let name = c_string(name)?;
        // SAFETY: this is the function's type, and it copies the string.
        unsafe {
            self.compiler.call("AddNameExpression", |add: Add| add(self.program, name.as_ptr()))
        }
    }

    /// The symbol of an instance that was asked for and compiled.
    pub(super) fn symbol_of(&self, instance: &str) -> Result<Vec<u8>> {
        type Get = unsafe extern "C" fn(Object, Text, *mut Text) -> c_int;
        let (name, mut symbol) = (c_string(instance)?, c"".as_ptr());
        // SAFETY: this is the function's type, and the string that it gives lasts with the program.
        unsafe {
            let get = |get: Get| get(self.program, name.as_ptr(), &raw mut symbol);
            (self.compiler.call("GetLoweredName", get))
                .map_err(|error| error.context(format_args!("instantiating `{instance}`")))?;
            Ok(CStr::from_ptr(symbol).to_bytes().to_vec())
        }
    }

    /// A failure's [`DriverError`] has the compiler's log.
    pub(super) fn compile(&self, options: &[String]) -> Result<()> {
        type Compile = unsafe extern "C" fn(Object, c_int, *const Text) -> c_int;
        let options = Strings::new(options.iter().map(String::as_str))?;
        // SAFETY: this is the function's type, and it is given that many strings.
        let compiled = unsafe {
            self.compiler.call("CompileProgram", |compile: Compile| {
                compile(self.program, options.len(), options.as_ptr())
            })
        };
        compiled.map_err(|error| self.with_log(error))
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

    /// One of the results, spelled as in the function that fetches it.
    pub(super) fn fetch(&self, what: &str) -> Result<Vec<u8>> {
        type Get<T> = unsafe extern "C" fn(Object, *mut T) -> c_int;
        let (compiler, program, mut len) = (self.compiler, self.program, 0);
        // SAFETY: every output has such a pair of functions, and the second writes as many bytes as
        // the first said.
        unsafe {
            compiler.call(&format!("Get{what}Size"), |get: Get<usize>| get(program, &mut len))?;
            let mut bytes = vec![0; len];
            if len > 0 {
                let get = |get: Get<u8>| get(program, bytes.as_mut_ptr());
                compiler.call(&format!("Get{what}"), get)?;
            }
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

impl Rtc {
    /// Looks up the function that has `name` after the prefix, and checks what `call` gets from it.
    ///
    /// # Safety
    ///
    /// `F` is that function's pointer type.
    unsafe fn call<F: Copy>(&self, name: &str, call: impl FnOnce(F) -> c_int) -> Result<()> {
        let prefix = if self.is_nvrtc() { "nvrtc" } else { "hiprtc" };
        let name = format!("{prefix}{name}");
        // SAFETY: the caller vouches for `F`. The text of any status is a static string.
        unsafe {
            let status = call(self.library.function(&name)?);
            if status == 0 {
                return Ok(());
            }
            let describe: unsafe extern "C" fn(c_int) -> Text =
                self.library.function(&format!("{prefix}GetErrorString"))?;
            let text = CStr::from_ptr(describe(status)).to_string_lossy();
            let failure = DriverError::new(name, status.into(), text);
            Err(Error::with_detail(ErrorKind::KernelBuild, failure))
        }
    }
}

/// An array of C strings.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<Text>,
}

impl Strings {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self> {
        let owned = texts.map(c_string).collect::<Result<Vec<_>>>()?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }

    fn len(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn as_ptr(&self) -> *const Text {
        if self.pointers.is_empty() { std::ptr::null() } else { self.pointers.as_ptr() }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::with_detail(ErrorKind::InvalidArgument, error))
}
