//! What a program's source declares, and whether a signature agrees with it.

use crate::driver::{Owned, call};
use gangway_core::kernel::{Param, ParamKind, Signature};
use gangway_core::{DType, Error, ErrorKind, Result};
use ocl::core::{
    self as cl, ArgVal, KernelArgAddressQualifier as Space, KernelArgInfo, KernelArgInfoResult,
    KernelInfo, KernelInfoResult, ProgramInfo,
};
use ocl::ffi;

/// A kernel of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeclaredKernel {
    pub(crate) name: String,
    params: Vec<Declared>,
}

/// One parameter of the source.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Declared {
    /// The driver does not tell.
    Unknown,
    /// A `__global` or `__constant` pointer.
    Buffer,
    Local,
    /// An image or a sampler, which no signature describes.
    Opaque,
    /// A value, with its type as the source spells it.
    Value(String),
}

/// Which disagreements are refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// Those that change an argument's size or kind. A program may pass a float as its bits.
    Layout,
    /// Also a float that is declared as an integer, or the reverse.
    Types,
}

impl DeclaredKernel {
    /// Asks the driver, which need tell the parameters only of a program built from source.
    pub(crate) fn all_of(program: &cl::Program) -> cl::Result<Vec<Self>> {
        // `ocl` refuses an empty list of names.
        if cl::get_program_info(program, ProgramInfo::NumKernels)?.to_string() == "0" {
            return Ok(Vec::new());
        }
        let names = cl::get_program_info(program, ProgramInfo::KernelNames)?.to_string();
        let describe = |name: &str| {
            let kernel = Owned::new(cl::create_kernel(program, name)?);
            let KernelInfoResult::NumArgs(count) =
                cl::get_kernel_info(&kernel, KernelInfo::NumArgs)?
            else {
                return Err("the driver gave no number of parameters".into());
            };
            let params = (0..count).map(|index| Declared::of(&kernel, index)).collect();
            Ok(Self { name: name.into(), params })
        };
        names.split(';').map(str::trim).filter(|name| !name.is_empty()).map(describe).collect()
    }

    /// One line of text.
    pub(crate) fn encode(&self) -> String {
        let params = self.params.iter().map(|param| match param {
            Declared::Unknown => "\t?".into(),
            Declared::Buffer => "\tbuffer".into(),
            Declared::Local => "\tlocal".into(),
            Declared::Opaque => "\topaque".into(),
            Declared::Value(name) => format!("\t={}", name.replace(char::is_control, " ")),
        });
        format!("{}{}\n", self.name, params.collect::<String>())
    }

    pub(crate) fn decode(line: &str) -> Option<Self> {
        let mut fields = line.split('\t');
        let name = fields.next()?.into();
        let params = fields.map(|field| match field {
            "?" => Some(Declared::Unknown),
            "buffer" => Some(Declared::Buffer),
            "local" => Some(Declared::Local),
            "opaque" => Some(Declared::Opaque),
            _ => Some(Declared::Value(field.strip_prefix('=')?.into())),
        });
        Some(Self { name, params: params.collect::<Option<_>>()? })
    }

    /// Refuses a signature whose arguments `kernel` would misread. Otherwise it says whether the
    /// source has a last parameter for dynamic shared memory.
    pub(crate) fn check(
        &self,
        kernel: &cl::Kernel,
        signature: &Signature,
        strictness: Strictness,
    ) -> Result<bool> {
        let refuse = |message: String| Err(Error::new(ErrorKind::KernelBuild, message));
        let passed: Vec<_> = signature.passed().flat_map(|(param, _)| Passed::of(param)).collect();
        let (declared, expected) = (self.params.len(), passed.len());
        let rest = self.params.get(expected..);
        if !matches!(rest, Some([] | [Declared::Local | Declared::Unknown])) {
            return refuse(format!(
                "its source has {declared} parameters and its signature needs {expected}: \
                 a buffer is a `__global` pointer and then a `ulong` offset"
            ));
        }
        for (index, (declared, passed)) in (0..).zip(self.params.iter().zip(passed)) {
            if !passed.suits(declared, strictness, |size| takes_size(kernel, index, size)) {
                return refuse(format!(
                    "parameter {} of its source is {}, and its signature passes {} there",
                    index + 1,
                    declared.describe(),
                    passed.describe()
                ));
            }
        }
        Ok(declared > expected)
    }
}

impl Declared {
    fn of(kernel: &cl::Kernel, index: u32) -> Self {
        let versions = [crate::driver::version()];
        let ask = |what| call(|| cl::get_kernel_arg_info(kernel, index, what, Some(&versions)));
        let type_name = ask(KernelArgInfo::TypeName).map(|name| name.to_string());
        let Ok(KernelArgInfoResult::AddressQualifier(space)) = ask(KernelArgInfo::AddressQualifier)
        else {
            return Self::Unknown;
        };
        let type_name = type_name.unwrap_or_default().trim().to_owned();
        let is_image = type_name.starts_with("image") && type_name.ends_with("_t");
        match space {
            Space::Private if type_name == "sampler_t" => Self::Opaque,
            Space::Private => Self::Value(type_name),
            Space::Local => Self::Local,
            _ if is_image => Self::Opaque,
            _ => Self::Buffer,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Unknown => "of another kind".into(),
            Self::Buffer => "a pointer to a buffer".into(),
            Self::Local => "a `__local` pointer".into(),
            Self::Opaque => "an image or a sampler".into(),
            Self::Value(name) => format!("a value of type `{name}`"),
        }
    }
}

/// What a launch sets one of the source's parameters to.
#[derive(Clone, Copy)]
enum Passed<'a> {
    Buffer(&'a Param),
    Offset(&'a Param),
    Value(&'a Param),
}

impl<'a> Passed<'a> {
    fn of(param: &'a Param) -> Vec<Self> {
        match param.kind() {
            ParamKind::Buffer(_) => vec![Self::Buffer(param), Self::Offset(param)],
            _ => vec![Self::Value(param)],
        }
    }

    fn suits(
        self,
        declared: &Declared,
        strictness: Strictness,
        takes_size: impl FnOnce(usize) -> bool,
    ) -> bool {
        let (name, size, is_float) = match (self, declared) {
            (_, Declared::Unknown) | (Self::Buffer(_), Declared::Buffer) => return true,
            (Self::Offset(_), Declared::Value(name)) => (name, 8, Some(false)),
            (Self::Value(param), Declared::Value(name)) => {
                (name, param.passed_size().get(), is_float(param))
            }
            _ => return false,
        };
        match built_in_type(name) {
            Some((declared_size, _)) if declared_size != size => false,
            Some((_, declared_float)) => {
                strictness == Strictness::Layout || is_float.is_none_or(|it| it == declared_float)
            }
            None => takes_size(size),
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Buffer(param) => format!("the buffer `{}`", param.name()),
            Self::Offset(param) => format!("the `ulong` offset of the buffer `{}`", param.name()),
            Self::Value(param) if param.kind() == ParamKind::Struct => {
                format!("the struct `{}` of {} bytes", param.name(), param.passed_size().get())
            }
            Self::Value(param) => format!("the {} `{}`", param.dtype(), param.name()),
        }
    }
}

/// `None` for what OpenCL C has no type of its own for, and so takes as bits.
fn is_float(param: &Param) -> Option<bool> {
    use DType::*;
    match param.dtype() {
        _ if param.kind() == ParamKind::Struct => None,
        F32 | F64 => Some(true),
        I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 => Some(false),
        _ => None,
    }
}

/// The size of a scalar or vector type of OpenCL C, and whether it holds floats.
fn built_in_type(name: &str) -> Option<(usize, bool)> {
    let name = name.strip_prefix("unsigned ").or(name.strip_prefix('u')).unwrap_or(name);
    let scalar = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let lanes = match &name[scalar.len()..] {
        "" => 1,
        "2" => 2,
        "3" | "4" => 4,
        "8" => 8,
        "16" => 16,
        _ => return None,
    };
    let (size, is_float) = match scalar {
        "char" => (1, false),
        "short" => (2, false),
        "int" => (4, false),
        "long" => (8, false),
        "half" => (2, true),
        "float" => (4, true),
        "double" => (8, true),
        _ => return None,
    };
    Some((size * lanes, is_float))
}

/// The size of a struct or a typedef is not told, but most drivers refuse a value of another size.
fn takes_size(kernel: &cl::Kernel, index: u32, size: usize) -> bool {
    let zeros = vec![0_u8; size];
    // SAFETY: The bytes outlive the call, which copies them. The parameter is not an object.
    let value = unsafe { ArgVal::from_raw(size, zeros.as_ptr().cast(), false) };
    !matches!(
        call(|| cl::set_kernel_arg(kernel, index, value)),
        Err(crate::error::Failure::Status { status: ffi::CL_INVALID_ARG_SIZE, .. })
    )
}
