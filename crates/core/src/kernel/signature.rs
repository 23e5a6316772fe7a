//! A kernel's parameters, and where a launch's arguments go among the bytes that it is passed.

use super::param::round_up;
use super::{Param, ParamKind};
use crate::{
    Arg, ByteSize, Capabilities, Capability, Error, ErrorKind, Launch, Region, Result, sort,
};
use std::collections::HashSet;
use std::ops::Range;

/// A kernel's parameters, laid out one after another as the fields of a C struct are.
///
/// A launch's [arguments](Launch::args) are one flat list, so that every buffer in it is in plain
/// sight. They follow the parameters in order:
///
/// | Parameter | Its arguments |
/// |---|---|
/// | a scalar or a buffer | one |
/// | a struct | those of each field |
/// | a table | the array of pointers, which the runtime has filled, and then each buffer in it |
/// | also used | each buffer |
///
/// After them come the [variables](super::ModuleSpec::variable) of the kernel's module, if any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    params: Vec<Param>,
    /// The bytes of each parameter.
    places: Vec<Range<usize>>,
    leaves: Vec<Leaf>,
    needs: Capabilities,
}

/// A parameter that is not a struct, or a field of one that is.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Leaf {
    param: Param,
    offset: usize,
}

/// What a launch needs, besides its arguments, if its kernel takes a struct or a list of buffers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArgExtras {
    /// How many arguments each table and each "also used" parameter has, in order. A table's count
    /// includes its array.
    pub list_lens: Vec<usize>,
    /// The bytes of each struct, one after another. The arguments of its fields replace theirs.
    pub struct_bytes: Vec<u8>,
}

/// The arguments of one parameter or field. See [`Signature::split`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArgGroup<'a> {
    /// The parameter, which is not a struct. A field is named as in C: `args.x`.
    pub param: &'a Param,
    /// The positions of its arguments.
    pub args: Range<usize>,
    /// Where the first of them goes among the bytes that the kernel is passed.
    pub offset: ByteSize,
}

impl ArgGroup<'_> {
    /// The positions of the arguments that are the user's, which leaves out a table's array.
    pub fn operands(&self) -> Range<usize> {
        let is_table = matches!(self.param.kind(), ParamKind::Table(_));
        self.args.start + usize::from(is_table)..self.args.end
    }
}

impl Signature {
    pub(super) fn new(params: Vec<Param>) -> Self {
        let (mut places, mut leaves, mut end) = (Vec::new(), Vec::new(), ByteSize::ZERO);
        let mut needs = Capabilities::NONE;
        for param in &params {
            let start = round_up(end, param.passed_alignment()).get();
            end = ByteSize::new(start.saturating_add(param.passed_size().get()));
            places.push(start..end.get());
            if param.kind() != ParamKind::Struct {
                leaves.push(Leaf { param: param.clone(), offset: start });
                continue;
            }
            needs = needs.with(Capability::StructArguments);
            for field in param.fields() {
                let offset = start.saturating_add(field.offset.get());
                leaves.push(Leaf { param: field.param.member_of(param), offset });
                if field.param.kind() != ParamKind::Scalar {
                    needs = needs.with(Capability::DeviceAddresses);
                }
            }
        }
        if leaves.iter().any(|leaf| leaf.param.kind().is_list()) {
            needs = needs.with(Capability::IndirectBuffers);
        }
        Self { params, places, leaves, needs }
    }

    /// The parameters, as they were declared.
    #[inline]
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// Whether every parameter is a scalar or a buffer, so that a launch has no [`ArgExtras`].
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.needs == Capabilities::NONE
    }

    /// What a device needs in order to take these parameters.
    pub fn needs(&self) -> Capabilities {
        self.needs
    }

    /// How many bytes the kernel is passed.
    pub fn size(&self) -> ByteSize {
        ByteSize::new(self.places.last().map_or(0, |last| last.end))
    }

    /// The parameters that the compiled kernel has, each with its place among those bytes.
    pub fn passed(&self) -> impl Iterator<Item = (&Param, Range<usize>)> {
        let all = self.params.iter().zip(self.places.iter().cloned());
        all.filter(|(param, _)| !matches!(param.kind(), ParamKind::AlsoUsed(_)))
    }

    /// Says which of a launch's arguments belong to each parameter, and to each field of a struct.
    pub fn split<'a>(
        &'a self,
        extras: Option<&'a ArgExtras>,
    ) -> impl Iterator<Item = ArgGroup<'a>> {
        let (mut lens, mut end) = (extras.into_iter().flat_map(|it| &it.list_lens), 0);
        self.leaves.iter().map(move |Leaf { param, offset }| {
            let start = end;
            end += if param.kind().is_list() { lens.next().copied().unwrap_or(0) } else { 1 };
            ArgGroup { param, args: start..end, offset: ByteSize::new(*offset) }
        })
    }

    /// Each struct, with its place among the bytes that the kernel is passed, and its own bytes.
    pub(super) fn structs<'a>(
        &'a self,
        extras: Option<&'a ArgExtras>,
    ) -> impl Iterator<Item = (&'a Param, Range<usize>, &'a [u8])> {
        let mut rest = extras.map_or(&[][..], |it| &it.struct_bytes);
        let structs = self.passed().filter(|(param, _)| param.kind() == ParamKind::Struct);
        structs.map_while(move |(param, place)| {
            let bytes = rest.split_off(..place.len())?;
            Some((param, place, bytes))
        })
    }

    /// The bytes that the kernel is passed in `launch`, whose arguments suit this signature.
    /// `address_of` says where the kernel finds a region.
    pub fn pack(
        &self,
        launch: &Launch<'_>,
        mut address_of: impl FnMut(Region) -> crate::DeviceAddress,
    ) -> Vec<u8> {
        let mut packed = vec![0; self.size().get()];
        for (_, place, bytes) in self.structs(launch.extras) {
            packed[place].copy_from_slice(bytes);
        }
        for ArgGroup { param, args, offset } in self.split(launch.extras) {
            let word = match launch.args[args].first() {
                Some(Arg::Scalar(scalar)) => scalar.bits(),
                Some(&Arg::Buffer { region, .. }) => address_of(region).get(),
                Some(Arg::EmptyBuffer) | None => 0,
            };
            let len = param.passed_size().get();
            packed[offset.get()..][..len].copy_from_slice(&word.to_le_bytes()[..len]);
        }
        packed
    }

    /// Checks the names, the alignments and the places of the fields.
    pub(super) fn validate(&self) -> Result<()> {
        check_names(self.params.iter())?;
        let mut structs = self.params.iter().filter(|param| param.kind() == ParamKind::Struct);
        structs.try_for_each(|param| {
            check_struct(param).map_err(|it| it.context(format_args!("struct `{}`", param.name())))
        })
    }
}

fn invalid<T>(kind: ErrorKind, problem: String) -> Result<T> {
    Err(Error::new(kind, problem))
}

pub(super) fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

fn check_names<'a>(params: impl Iterator<Item = &'a Param>) -> Result<()> {
    let (mut names, kind) = (HashSet::new(), ErrorKind::InvalidArgument);
    for param in params {
        let name = param.name();
        if !is_identifier(name) {
            return invalid(kind, format!("parameter {name:?} is not a C identifier"));
        }
        if !names.insert(name) {
            return invalid(kind, format!("it has two parameters named `{name}`"));
        }
        if !param.alignment().get().is_power_of_two() {
            return invalid(kind, format!("the alignment of `{name}` is not a power of two"));
        }
    }
    Ok(())
}

fn check_struct(owner: &Param) -> Result<()> {
    check_names(owner.fields().iter().map(|field| &field.param))?;
    let size = owner.passed_size().get();
    if size == 0 {
        return invalid(ErrorKind::InvalidArgument, "it has no bytes".into());
    }
    let mut fields: Vec<_> = owner.fields().iter().collect();
    sort::by_key(&mut fields, |field| field.offset);
    let mut previous = ("", 0);
    for field in fields {
        let (name, start) = (field.param.name(), field.offset.get());
        if matches!(field.param.kind(), ParamKind::Struct | ParamKind::AlsoUsed(_)) {
            let problem = format!("field `{name}` is not a scalar, a buffer or a table");
            return invalid(ErrorKind::InvalidArgument, problem);
        }
        let end = start.saturating_add(field.param.passed_size().get());
        if end > size {
            let problem = format!("field `{name}` at bytes {start}..{end} is outside its {size}");
            return invalid(ErrorKind::OutOfRange, problem);
        }
        // A packed struct can hold a number anywhere, but no device loads a pointer from there.
        let is_aligned = (start | owner.alignment().get()).is_multiple_of(8);
        if field.param.kind() != ParamKind::Scalar && !is_aligned {
            let problem = format!(
                "the pointer `{name}` is not aligned to 8 bytes: it is at byte {start}, and the \
                 struct is aligned to {}",
                owner.alignment().get()
            );
            return invalid(ErrorKind::Misaligned, problem);
        }
        if start < previous.1 {
            let problem = format!("fields `{}` and `{name}` overlap", previous.0);
            return invalid(ErrorKind::Overlap, problem);
        }
        previous = (name, end);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{LaunchConfig, StructLayout};
    use crate::{Access, DType, DeviceAddress, KernelHandle, MemoryHandle, Scalar};
    use rstest::rstest;

    fn with_fields(alignment: usize, fields: &[(usize, Param)]) -> Signature {
        let blank = StructLayout::opaque(ByteSize::new(16), ByteSize::new(alignment));
        let add = |layout: StructLayout, (at, param): &(usize, Param)| {
            layout.field(ByteSize::new(*at), param.clone())
        };
        Signature::new(vec![Param::structure("p", fields.iter().fold(blank, add))])
    }

    fn pointer(name: &str) -> Param {
        Param::read(name, DType::F32)
    }

    #[rstest]
    #[case(8, &[(16, pointer("x"))], ErrorKind::OutOfRange, "`x` at bytes 16..24")]
    #[case(8, &[(usize::MAX, pointer("x"))], ErrorKind::OutOfRange, "`x`")]
    #[case(8, &[(4, pointer("x"))], ErrorKind::Misaligned, "`x`")]
    #[case(4, &[(8, pointer("x"))], ErrorKind::Misaligned, "aligned to 4")]
    #[case(8, &[(12, Param::scalar("n", DType::U8)), (8, pointer("x"))], ErrorKind::Overlap, "`n`")]
    #[case(8, &[(0, pointer("x")), (8, pointer("x"))], ErrorKind::InvalidArgument, "two")]
    #[case(0, &[], ErrorKind::InvalidArgument, "power of two")]
    #[case(8, &[(0, Param::also_uses("x", DType::U8, Access::Read))], ErrorKind::InvalidArgument, "`x`")]
    fn a_bad_struct_names_its_fault(
        #[case] alignment: usize,
        #[case] fields: &[(usize, Param)],
        #[case] kind: ErrorKind,
        #[case] fault: &str,
    ) {
        let error = with_fields(alignment, fields).validate().unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(fault), "{error}");
    }

    #[test]
    fn arguments_are_packed_as_c_lays_them_out() {
        let layout = StructLayout::opaque(ByteSize::new(16), ByteSize::new(8))
            .field(ByteSize::new(8), Param::table("rows", DType::F32, Access::Read))
            .field(ByteSize::new(2), Param::scalar("n", DType::U16));
        let signature = Signature::new(vec![
            Param::scalar("flag", DType::U8),
            Param::also_uses("hidden", DType::F32, Access::Read),
            Param::structure("p", layout),
            Param::scalar("last", DType::U32),
        ]);
        let buffer = |word| Arg::Buffer {
            region: Region::new(MemoryHandle::from_word(word), 8),
            access: Access::Read,
        };
        let (flag, n, last) = (Scalar::new(1_u8), Scalar::new(0x0302_u16), Scalar::new(4_u32));
        let args =
            [Arg::Scalar(flag), buffer(7), buffer(5), buffer(6), Arg::Scalar(n), Arg::Scalar(last)];
        let extras = ArgExtras { list_lens: vec![1, 2], struct_bytes: vec![9; 16] };
        let launch = Launch::new(KernelHandle::from_word(0), LaunchConfig::linear(1, 1), &args);
        let address_of = |region: Region| DeviceAddress::new(region.memory.word() as u64);
        assert_eq!(
            signature.pack(&launch.with_extras(Some(&extras)), address_of),
            [1, 0, 0, 0, 0, 0, 0, 0, 9, 9, 2, 3, 9, 9, 9, 9, 5, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0]
        );
    }
}
