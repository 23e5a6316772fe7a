//! Checking a signature against the parameters that a compiled kernel really has.
//!
//! It serves the backends of this repository alone, and is hidden so that it can change with them.

use super::{Param, ParamKind, Signature};
use crate::{ByteSize, DType, Error, ErrorKind, Result};

/// One parameter of a compiled kernel, as far as a driver or the kernel's PTX tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompiledParam {
    /// How many bytes the kernel reads for it.
    pub size: ByteSize,
    /// What it takes those bytes for.
    pub class: ParamClass,
}

impl CompiledParam {
    /// Gathers the parts of a parameter.
    pub const fn new(size: ByteSize, class: ParamClass) -> Self {
        Self { size, class }
    }
}

/// What a compiled kernel takes a parameter's bytes for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParamClass {
    /// An integer or a pointer, as PTX's `.u32` and `.s64` are.
    Integer,
    /// A floating-point number, as PTX's `.f32` is.
    Float,
    /// Nothing tells: it is a struct or PTX's `.b32`, or only its size is known.
    Unknown,
}

/// How closely a signature must agree with the compiled kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Agreement {
    /// In every parameter. A module's kernels are checked so.
    Exact,
    /// The signature can also have extra parameters at its end, and integer scalars of another
    /// width. [`Device::load_kernel`](crate::Device::load_kernel) accepts both.
    Lenient,
}

/// An integer scalar that the signature and the compiled kernel give different widths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResizedInteger {
    index: usize,
    param: Param,
    compiled: ByteSize,
}

impl ResizedInteger {
    /// Its position among the [passed](Signature::passed) parameters.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The word whose low bytes the kernel is to read, given an argument's
    /// [bits](crate::Scalar::bits). A value that those bytes cannot hold is
    /// [`Unrepresentable`](ErrorKind::Unrepresentable).
    pub fn convert(&self, bits: u64) -> Result<u64> {
        let (dtype, width) = (self.param.dtype(), self.compiled.get() * 8);
        let unused = 64 - dtype.bits();
        let value = match dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                i128::from((bits << unused).cast_signed() >> unused)
            }
            _ => i128::from(bits),
        };
        // Compilers do not record a parameter's sign, so a value fits if either sign can hold it.
        if (-(1 << (width - 1))..1 << width).contains(&value) {
            return Ok(value as u64);
        }
        let name = self.param.name();
        let message =
            format!("`{name}` is {value}, and the compiled kernel has {width} bits for it");
        Err(Error::new(ErrorKind::Unrepresentable, message))
    }
}

impl Signature {
    /// Refuses a signature by which the compiled kernel would misread an argument, with a
    /// [`KernelBuild`](ErrorKind::KernelBuild) error that names the parameter. It returns the
    /// integers that each launch must convert, of which an exact agreement has none.
    ///
    /// Offsets are not compared, so give the kernel each parameter by itself.
    #[doc(hidden)]
    pub fn check_against(
        &self,
        compiled: &[CompiledParam],
        agreement: Agreement,
    ) -> Result<Vec<ResizedInteger>> {
        let refuse = |problem: String| {
            let message = format!("the signature disagrees with the compiled kernel: {problem}");
            Err(Error::new(ErrorKind::KernelBuild, message))
        };
        let (is_lenient, declared) = (agreement == Agreement::Lenient, self.passed().count());
        let counts = || format!("it passes {declared} parameters of {}", compiled.len());
        let mut resized = Vec::new();
        for (index, (param, _)) in self.passed().enumerate() {
            let name = param.name();
            let Some(&CompiledParam { size, class }) = compiled.get(index) else {
                if is_lenient {
                    break;
                }
                return refuse(format!("{}, and the kernel has none for `{name}`", counts()));
            };
            if size == param.passed_size() && !is_other_class(param, class) {
                continue;
            }
            let is_word = matches!(size.get(), 1 | 2 | 4 | 8) && class != ParamClass::Float;
            if !(is_lenient && is_word && is_integer_scalar(param)) {
                let found = match class {
                    ParamClass::Integer if size.get() == 8 => "is a pointer or an integer of",
                    ParamClass::Integer => "is an integer of",
                    ParamClass::Float => "is a float of",
                    ParamClass::Unknown => "has",
                };
                return refuse(format!(
                    "`{name}` is {} of {} bytes, and the kernel's parameter {} {found} {} bytes",
                    describe(param),
                    param.passed_size().get(),
                    index + 1,
                    size.get()
                ));
            }
            resized.push(ResizedInteger { index, param: param.clone(), compiled: size });
        }
        match compiled.get(declared) {
            None => Ok(resized),
            Some(missing) => refuse(format!(
                "{}, and has nothing for the kernel's parameter {}, of {} bytes",
                counts(),
                declared + 1,
                missing.size.get()
            )),
        }
    }
}

fn is_integer_scalar(param: &Param) -> bool {
    use DType::{Bool, I8, I16, I32, I64, U8, U16, U32, U64};
    param.kind() == ParamKind::Scalar
        && matches!(param.dtype(), Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64)
}

/// C passes the small floats and complex numbers as integers, so those suit either class.
fn is_other_class(param: &Param, class: ParamClass) -> bool {
    match (param.kind(), class) {
        (ParamKind::Scalar, ParamClass::Integer) => {
            matches!(param.dtype(), DType::F32 | DType::F64)
        }
        (ParamKind::Scalar, ParamClass::Float) => is_integer_scalar(param),
        (ParamKind::Buffer(_) | ParamKind::Table(_), ParamClass::Float) => true,
        _ => false,
    }
}

fn describe(param: &Param) -> String {
    match param.kind() {
        ParamKind::Scalar => format!("a scalar {}", param.dtype().name()),
        ParamKind::Struct => "a struct".into(),
        _ => "a pointer".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::ParamClass::{Float, Integer, Unknown};
    use super::*;
    use crate::kernel::StructLayout;
    use crate::{Access, Scalar};
    use rstest::rstest;

    fn check(
        params: &[Param],
        compiled: &[(usize, ParamClass)],
        agreement: Agreement,
    ) -> Result<Vec<ResizedInteger>> {
        let param = |&(size, class)| CompiledParam::new(ByteSize::new(size), class);
        let compiled: Vec<_> = compiled.iter().map(param).collect();
        Signature::new(params.to_vec()).check_against(&compiled, agreement)
    }

    fn buffer() -> Param {
        Param::read("x", DType::F32)
    }

    fn scalar(dtype: DType) -> Param {
        Param::scalar("n", dtype)
    }

    fn pair() -> Param {
        Param::structure("p", StructLayout::new([buffer(), scalar(DType::U32)]))
    }

    #[rstest]
    #[case(&[buffer(), scalar(DType::F32)], &[(8, Integer), (4, Float)])]
    #[case(&[scalar(DType::F32), pair()], &[(4, Unknown), (16, Unknown)])]
    #[case(&[scalar(DType::F16)], &[(2, Integer)])]
    #[case(&[Param::also_uses("h", DType::U8, Access::Read), buffer()], &[(8, Integer)])]
    fn a_right_signature_is_taken(
        #[case] params: &[Param],
        #[case] compiled: &[(usize, ParamClass)],
    ) {
        assert_eq!(check(params, compiled, Agreement::Exact).unwrap(), []);
    }

    #[rstest]
    #[case(&[buffer()], &[(4, Integer), (8, Integer)], "`x` is a pointer", false)]
    #[case(&[buffer()], &[(8, Integer), (4, Integer)], "parameter 2, of 4 bytes", false)]
    #[case(&[buffer()], &[(8, Float)], "is a float", false)]
    #[case(&[scalar(DType::F32)], &[(8, Unknown)], "`n` is a scalar F32", false)]
    #[case(&[scalar(DType::F32)], &[(4, Integer)], "is an integer", false)]
    #[case(&[scalar(DType::U32)], &[(4, Float)], "is a float", false)]
    #[case(&[scalar(DType::U32)], &[(8, Float)], "is a float", false)]
    #[case(&[scalar(DType::U64)], &[(16, Unknown)], "has 16 bytes", false)]
    #[case(&[pair()], &[(12, Unknown)], "`p` is a struct of 16", false)]
    #[case(&[scalar(DType::U64)], &[(4, Integer)], "`n`", true)]
    #[case(&[buffer(), scalar(DType::U8)], &[(8, Integer)], "none for `n`", true)]
    fn a_wrong_signature_names_the_parameter(
        #[case] params: &[Param],
        #[case] compiled: &[(usize, ParamClass)],
        #[case] fault: &str,
        #[case] is_tolerated: bool,
    ) {
        let error = check(params, compiled, Agreement::Exact).unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
        assert_eq!(check(params, compiled, Agreement::Lenient).is_ok(), is_tolerated);
    }

    #[rstest]
    #[case(Scalar::new(-2_i32), 8, Some(-2_i64 as u64))]
    #[case(Scalar::new(u32::MAX), 8, Some(u32::MAX.into()))]
    #[case(Scalar::new(i64::from(i32::MIN)), 4, Some(i32::MIN as u64))]
    #[case(Scalar::new(i64::from(i32::MIN) - 1), 4, None)]
    #[case(Scalar::new(u64::from(u32::MAX)), 4, Some(u32::MAX.into()))]
    #[case(Scalar::new(1_u64 << 32), 4, None)]
    #[case(Scalar::new(256_i32), 1, None)]
    fn a_resized_integer_keeps_its_value(
        #[case] value: Scalar,
        #[case] size: usize,
        #[case] word: Option<u64>,
    ) {
        let resized = check(&[scalar(value.dtype())], &[(size, Integer)], Agreement::Lenient);
        assert_eq!(resized.unwrap()[0].convert(value.bits()).ok(), word);
    }
}
