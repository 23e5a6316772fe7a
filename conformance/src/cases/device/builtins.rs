//! The built-in kernels against their Rust bodies, on the values where devices tend to differ.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{reads, scalar, writes};
use crate::rig::{Rig, Sort, expect_bytes, noise, words};
use gangway_core::kernel::builtin::{BinaryOp, Builtin};
use gangway_core::kernel::{HostArg, KernelSpec, LaunchConfig, ParamKind};
use gangway_core::{Arg, DType, DeviceClass, ErrorKind, HostAddress, KernelHandle, Result, Scalar};

const UNSIGNED: [DType; 4] = [DType::U8, DType::U16, DType::U32, DType::U64];

/// The type in whose case a kernel is checked: that of its input, except for a cast into the
/// unsigned types. So a backend that has none of those still passes the other types' cases.
fn case_of(spec: &KernelSpec) -> DType {
    let (out, input) = (spec.params()[0].dtype(), spec.params()[1].dtype());
    if UNSIGNED.contains(&out) && !UNSIGNED.contains(&input) { out } else { input }
}

/// The kernels of an unsigned type that between them use each piece of its C code.
fn sample_of(dtype: DType) -> [Builtin; 6] {
    use Builtin::*;
    let arithmetic = (Binary(BinaryOp::Sub, dtype), BinaryScalar(BinaryOp::Mul, dtype));
    let (from, to) = (|other| Cast(other, dtype), |other| Cast(dtype, other));
    [arithmetic.0, arithmetic.1, from(DType::F32), from(DType::I32), to(DType::F32), to(DType::I64)]
}

/// Checks every kernel of one type. Those that the backend has are checked even if it lacks others.
pub(super) fn builtins(fx: &Fixture, dtype: DType) -> Outcome {
    let rig = Rig::open(fx)?;
    // A CPU driver takes half a second to compile each kernel, and the unsigned types have 76.
    let is_sampled = UNSIGNED.contains(&dtype) && fx.info().class == DeviceClass::Cpu;
    let chosen = Builtin::all().filter(|it| !is_sampled || sample_of(dtype).contains(it));
    let specs = chosen.filter_map(Builtin::spec);
    let mut lacking = None;
    for spec in specs.filter(|spec| case_of(spec) == dtype) {
        match rig.load(&spec) {
            Err(error) if error.kind() == ErrorKind::Unsupported => lacking = Some(error),
            kernel => check(&rig, &spec, kernel?)?,
        }
    }
    rig.close()?;
    lacking.map_or(Ok(()), |error| Err(error.into()))
}

/// A built-in writes only the first `n` elements of its output, however long that is.
pub(super) fn kernel_keeps_unwritten_bytes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let spec = Builtin::BinaryScalar(BinaryOp::Add, DType::I32).spec().expect("i32 can be added");
    let (kernel, stream) = (rig.load(&spec)?, rig.stream()?);
    let zeros = rig.holding(Sort::Device, &[0; 64])?;
    for &sort in rig.sorts() {
        let mut expected = noise(1, 64);
        let out = rig.holding(sort, &expected)?;
        let args = [writes(out), reads(zeros), scalar(-1_i32), scalar(3_u64)];
        rig.submit(stream, rig.looping(kernel, &args))?;
        rig.finish(stream)?;
        expected[..12].fill(0xff);
        let what = format!("64 bytes of {sort:?} memory, of which a kernel wrote 12");
        expect_bytes(what, &rig.read(out)?, &expected)?;
    }
    rig.close()
}

/// The second operand of one launch.
enum Operand {
    None,
    Buffer(Vec<u64>),
    Scalar(u64),
}

fn check(rig: &Rig, spec: &KernelSpec, kernel: KernelHandle) -> Outcome {
    let (out_type, dtype) = (spec.params()[0].dtype(), spec.params()[1].dtype());
    let (a, second_operands) = operands(spec);
    let upload = |values| rig.holding(Sort::Device, &encode(dtype, values));
    // Every launch writes its own part of one buffer, with one untouched element at the end.
    let (width, count) = (out_type.alignment().get(), a.len() * second_operands.len());
    let mut expected = vec![0xee; (count + 1) * width];
    let (stream, a_region, out) =
        (rig.stream()?, upload(&a)?, rig.holding(Sort::Device, &expected)?);
    for (launch, b) in second_operands.iter().enumerate() {
        let part = out.part(launch * a.len() * width, a.len() * width);
        let mut args = vec![writes(part), reads(a_region)];
        args.extend(match b {
            Operand::None => None,
            Operand::Buffer(b) => Some(reads(upload(b)?)),
            Operand::Scalar(b) => Some(Arg::Scalar(Scalar::from_bits(dtype, *b))),
        });
        args.push(scalar(a.len() as u64));
        rig.submit(stream, rig.looping(kernel, &args))?;
        reference(spec, &mut expected[part.offset..part.end()], &a, b)?;
    }
    rig.finish(stream)?;
    let (seen, expected) = (decode(out_type, &rig.read(out)?), decode(out_type, &expected));
    let Some(index) = (0..=count).find(|&index| seen[index] != expected[index]) else {
        return Ok(());
    };
    let (launch, element) = (index / a.len(), index % a.len());
    let input = match second_operands.get(launch) {
        Some(Operand::None) => format!("of {:#x}", a[element]),
        Some(Operand::Buffer(b)) => format!("of {:#x} and {:#x}", a[element], b[element]),
        Some(Operand::Scalar(b)) => format!("of {:#x} and {b:#x}", a[element]),
        None => "past the end of `out`".into(),
    };
    let (name, expected, seen) = (spec.name(), expected[index], seen[index]);
    Err(Stop::failed(format_args!("`{name}` {input}: expected bits {expected:#x}, saw {seen:#x}")))
}

/// The first operand, and the second of each launch: every pair of edges, and some arbitrary bits.
fn operands(spec: &KernelSpec) -> (Vec<u64>, Vec<Operand>) {
    let dtype = spec.params()[1].dtype();
    let edges = edges(dtype);
    let arbitrary = |seed| decode(dtype, &noise(seed, 200 * dtype.alignment().get()));
    match spec.params() {
        [_, _, b, _] if b.kind() == ParamKind::Scalar => {
            (edges.clone(), edges.into_iter().map(Operand::Scalar).collect())
        }
        [_, _, _, _] => {
            let b = edges.iter().flat_map(|&b| vec![b; edges.len()]).chain(arbitrary(2));
            ([edges.repeat(edges.len()), arbitrary(1)].concat(), vec![Operand::Buffer(b.collect())])
        }
        _ => ([edges, arbitrary(1)].concat(), vec![Operand::None]),
    }
}

/// Zeros, subnormals, infinities, NaNs, the ends of each type's range, and ties in rounding to it.
#[rustfmt::skip]
fn edges(dtype: DType) -> Vec<u64> {
    let narrow: [i64; _] = [
        0, 1, -1, 3, 257, 259, 2049, 2051, 65_519, 65_520, (1 << 24) + 1, (1 << 24) + 3,
        0x7fff_ffff, -0x8000_0000,
    ];
    let wide = [1 << 31, (1 << 32) + 5, (1 << 53) + (1 << 29) + 1, i64::MAX, i64::MIN];
    let unsigned = [127, 128, 255, 256, 0xffff, 0xffff_ffff, -129];
    // Rounding this through a double would give a tie, and then the wrong float.
    let huge = [i64::MIN + (1 << 39) + 1, i64::MIN + (1 << 39)];
    let bits = |value: i64| Scalar::from_bits(dtype, value.cast_unsigned()).bits();
    match dtype {
        DType::F32 => vec![
            0, 0x8000_0000, 1, 0x807f_ffff, 0x0080_0000, 0x3f00_0000, 0x3f80_0000, 0xbfc0_0000,
            0x3f80_0001, 0x3f80_1000, 0x3f80_3000, 0x3f80_8000, 0x3f81_8000, 0x3300_0000,
            0x3300_0001, 0x3380_0000, 0x387f_e000, 0x477f_efff, 0x477f_f000, 0x4eff_ffff,
            0x4f00_0000, 0xcf00_0001, 0x5f00_0000, 0xdf00_0001, 0x7f7f_ffff, 0x7f80_0000,
            0xff80_0000, 0x7fc0_0000, 0xff80_0001, 0xbf7f_ffff, 0x437f_ffff, 0x4380_0000,
            0x477f_ffff, 0x4780_0000, 0x4f7f_ffff, 0x4f80_0000, 0x5f7f_ffff, 0x5f80_0000,
        ],
        DType::F16 => vec![
            0, 0x8000, 1, 3, 0x83ff, 0x0400, 0x1000, 0x3800, 0x3c00, 0x3c01, 0x3c04, 0x3c0c, 0xbe00,
            0x4c00, 0x7bff, 0xfbff, 0x7c00, 0xfc00, 0x7e00, 0xfc01, 0x5bff, 0x5c00,
        ],
        DType::BF16 => vec![
            0, 0x8000, 1, 3, 0x807f, 0x0080, 0x3300, 0x3b80, 0x3f00, 0x3f80, 0x3f81, 0xbfc0, 0x4780,
            0x4f00, 0xcf01, 0x5f00, 0x7f7f, 0x7f80, 0xff80, 0x7fc0, 0xff81, 0x437f, 0x4380,
            0x4f7f, 0x4f80, 0x5f7f, 0x5f80,
        ],
        DType::I32 => narrow.into_iter().map(bits).collect(),
        DType::U8 => [0, 1, 3, 16].into_iter().chain(unsigned).map(bits).collect(),
        DType::U16 | DType::U32 => narrow.into_iter().chain(unsigned).map(bits).collect(),
        DType::U64 => narrow.into_iter().chain(wide).chain(huge).map(bits).collect(),
        _ => narrow.into_iter().chain(wide).map(bits).collect(),
    }
}

fn encode(dtype: DType, values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes().into_iter().take(dtype.alignment().get()))
        .collect()
}

fn decode(dtype: DType, bytes: &[u8]) -> Vec<u64> {
    match dtype.alignment().get() {
        1 => bytes.iter().copied().map(u64::from).collect(),
        2 => words::<u16>(bytes).into_iter().map(u64::from).collect(),
        4 => words::<u32>(bytes).into_iter().map(u64::from).collect(),
        _ => words(bytes),
    }
}

/// Runs the kernel's Rust body.
fn reference(spec: &KernelSpec, out: &mut [u8], a: &[u64], b: &Operand) -> Result<()> {
    let dtype = spec.params()[1].dtype();
    let buffer = |start: *const u8, len| HostArg::Buffer { address: HostAddress::new(start), len };
    let a_bytes = encode(dtype, a);
    let b_bytes;
    let mut args =
        vec![buffer(out.as_mut_ptr(), out.len()), buffer(a_bytes.as_ptr(), a_bytes.len())];
    match b {
        Operand::None => {}
        Operand::Buffer(b) => {
            b_bytes = encode(dtype, b);
            args.push(buffer(b_bytes.as_ptr(), b_bytes.len()));
        }
        Operand::Scalar(b) => args.push(HostArg::Scalar(Scalar::from_bits(dtype, *b))),
    }
    args.push(HostArg::Scalar(Scalar::new(a.len() as u64)));
    // SAFETY: the buffers are this function's own, and only `out`, which is borrowed mutably, is written.
    unsafe { spec.run_on_host(LaunchConfig::linear(1, 1), &args) }
}
