//! Modules, which are PTX.

use crate::Version;
use crate::call::Call;
use crate::context::Context;
use crate::ffi::{In, Out, Text, exports};
use crate::function::Function;
use crate::handle::{Handle, Object};
use crate::memory::{Address, Kind};
use crate::status::{Failure, Result, Status, valid};
use gangway_core::DeviceAddress;
use gangway_ptx as ptx;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

/// How a cubin starts, a fatbin, and a fatbin's wrapper.
const BINARIES: [&[u8]; 3] = [b"\x7fELF", b"\x50\xed\x55\xba", b"\xb1\x43\x62\x46"];
const ADVICE: &str = "the mock driver runs PTX, and this is a cubin or a fatbin. Compile to PTX, with \
    `nvcc --ptx` or with NVRTC's `--gpu-architecture=compute_80`";

/// Two `CUjit_option`s. The others tune a compiler that the mock does not have.
const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;

pub(crate) struct Module {
    pub(crate) context: Handle<Context>,
    ptx: ptx::Module,
    /// The address of each variable.
    variables: Arc<[Address]>,
    functions: BTreeMap<String, Handle<Function>>,
}

impl Object for Module {
    const NOUN: &str = "module";
    const MISSING: Status = Status::INVALID_HANDLE;
}

/// The newest PTX that a driver takes. Each CUDA 12 and 13 brought one of its own, but for 12.6.
fn newest_ptx(driver: Version) -> (u32, u32) {
    match driver {
        Version(12, minor @ 6..) => (8, minor - 1),
        Version(major, minor) => (major.saturating_sub(4), minor),
    }
}

fn invalid(error: impl ToString) -> Failure {
    Status::INVALID_PTX.because(error.to_string())
}

impl Call {
    fn parse(&self, image: &[u8]) -> Result<ptx::Module> {
        if BINARIES.iter().any(|magic| image.starts_with(magic)) {
            return Err(Status::NO_BINARY_FOR_GPU.because(ADVICE));
        }
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = image {
            return Err(Status::INVALID_IMAGE.because("the text is UTF-16: save it as UTF-8"));
        }
        let text = String::from_utf8_lossy(image);
        let module =
            ptx::Module::parse(&text).map_err(|error| match text.contains(".version") {
                true => invalid(error),
                false => Status::INVALID_IMAGE.because("this is not PTX"),
            })?;
        let (newest, Version(major, minor)) =
            (newest_ptx(self.settings.driver), self.settings.capability);
        if let Some((a, b)) = module.version().filter(|&version| version > newest) {
            let why = format!("PTX {a}.{b} is too new for a CUDA {} driver", self.settings.driver);
            return Err(Status::UNSUPPORTED_PTX_VERSION.because(why));
        }
        match module.target().filter(|&target| target > major * 10 + minor) {
            Some(target) => Err(invalid(format!(
                "the PTX is for sm_{target}, and the GPU is sm_{major}{minor}"
            ))),
            None => Ok(module),
        }
    }

    pub(crate) fn load(&mut self, made: Out<Handle<Module>>, image: &[u8]) -> Result {
        let context = self.context()?;
        made.check()?;
        let ptx = self.parse(image)?;
        let mut kernels = Vec::new();
        for entry in ptx.entries() {
            match ptx.load(entry.name()) {
                Err(error @ ptx::Error::Syntax { .. }) => return Err(invalid(error)),
                // What the interpreter lacks fails only a launch of the kernel that needs it.
                kernel => kernels.push((entry, kernel)),
            }
        }
        let mut variables = Vec::new();
        if let Err(failure) = self.place_variables(context, &ptx, &mut variables) {
            return variables
                .into_iter()
                .try_for_each(|start| self.discard(start))
                .and(Err(failure));
        }
        let variables: Arc<[_]> = variables.into();
        let functions = kernels.into_iter().map(|(entry, kernel)| {
            let function = Function::new(context, &ptx, entry, kernel, variables.clone());
            (entry.name().to_owned(), self.functions.insert(function))
        });
        let functions = functions.collect();
        made.set(self.modules.insert(Module { context, ptx, variables, functions }))
    }

    pub(crate) fn unload(&mut self, module: Handle<Module>) -> Result {
        self.modules.get(module)?;
        self.refuse_during_capture()?;
        let Module { variables, functions, .. } = self.modules.remove(module)?;
        functions
            .into_values()
            .try_for_each(|function| self.functions.remove(function).map(drop))?;
        variables.iter().try_for_each(|&start| self.discard(start))
    }

    pub(crate) fn function_named(
        &self,
        module: Handle<Module>,
        name: &Text,
    ) -> Result<Handle<Function>> {
        Ok(*self.modules.get(module)?.functions.get(name_of(name)?).ok_or(Status::NOT_FOUND)?)
    }

    fn place_variables(
        &mut self,
        context: Handle<Context>,
        ptx: &ptx::Module,
        starts: &mut Vec<Address>,
    ) -> Result {
        for variable in ptx.variables() {
            starts.push(self.allocate(context, variable.size.max(1), Kind::Variable)?);
        }
        ptx.variables().iter().zip(starts.iter()).try_for_each(|(variable, &start)| {
            let bytes = variable.initial_bytes(starts).map_err(invalid)?;
            self.system.initialize(DeviceAddress::new(start), &bytes);
            Ok(())
        })
    }
}

fn name_of(text: &Text) -> Result<&str> {
    Ok(text.get()?.to_str().map_err(|_| Status::NOT_FOUND)?)
}

exports!(
    fn cuModuleLoad(call: &mut Call, made: Out<Handle<Module>>, path: Text) -> Result {
        call.context()?;
        let (path, mut image) = (OsStr::from_bytes(path.get()?.to_bytes()), Vec::new());
        let most = ptx::limits::TEXT_BYTES as u64 + 1;
        let read =
            std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut image));
        read.map_err(|error| {
            Status::FILE_NOT_FOUND.because(format!("{}: {error}", path.display()))
        })?;
        call.load(made, &image)
    }

    /// A binary is read as text too: it has a NUL soon after the bytes that tell it apart.
    fn cuModuleLoadData(call: &mut Call, made: Out<Handle<Module>>, image: Text) -> Result {
        call.load(made, image.get()?.to_bytes())
    }

    fn cuModuleLoadDataEx(
        call: &mut Call,
        made: Out<Handle<Module>>,
        image: Text,
        count: u32,
        options: In<u32>,
        values: Out<usize>,
    ) -> Result {
        // SAFETY: the caller gives the count of both lists.
        let options = unsafe { options.list(count as usize) }?;
        let value_of = |wanted| {
            // SAFETY: as above.
            options.iter().position(|&it| it == wanted).map(|index| unsafe { values.item(index) })
        };
        let outcome = call.load(made, image.get().map(CStr::to_bytes)?);
        let Some((log, size)) = value_of(ERROR_LOG).zip(value_of(ERROR_LOG_SIZE)) else {
            return outcome;
        };
        let text = if let Err(Failure::Explained(_, why)) = &outcome { why.as_str() } else { "" };
        // SAFETY: the log's value is a pointer, to as much room as the other option gives.
        let written =
            unsafe { log.cast::<Out<u8>>().get()?.set_text(text, size.get()? as u32 as usize) };
        size.set_if_wanted(written.unwrap_or(0));
        outcome
    }

    fn cuModuleUnload(call: &mut Call, module: Handle<Module>) -> Result {
        call.unload(module)
    }

    fn cuModuleGetFunction(
        call: &mut Call,
        out: Out<Handle<Function>>,
        module: Handle<Module>,
        name: Text,
    ) -> Result {
        out.set(call.function_named(module, &name)?)
    }

    fn cuModuleGetFunctionCount(
        call: &mut Call,
        count: Out<u32>,
        module: Handle<Module>,
    ) -> Result {
        count.set(call.modules.get(module)?.functions.len() as u32)
    }

    fn cuModuleEnumerateFunctions(
        call: &mut Call,
        out: Out<Handle<Function>>,
        room: u32,
        module: Handle<Module>,
    ) -> Result {
        let functions = call.modules.get(module)?.functions.values().copied();
        // SAFETY: the caller gives the room.
        unsafe { out.set_all(&Vec::from_iter(functions.take(room as usize))) }
    }

    fn cuModuleGetGlobal_v2(
        call: &mut Call,
        start: Out<Address>,
        len: Out<usize>,
        module: Handle<Module>,
        name: Text,
    ) -> Result {
        let (Module { ptx, variables, .. }, name) = (call.modules.get(module)?, name_of(&name)?);
        valid(!start.is_null() || !len.is_null())?;
        let index =
            ptx.variables().iter().position(|it| it.name == name).ok_or(Status::NOT_FOUND)?;
        start.set_if_wanted(variables[index]);
        len.set_if_wanted(ptx.variables()[index].size);
        Ok(())
    }
);
