//! Devices that lack what OpenCL leaves optional. Each case runs in a child process, in which
//! `limited.c` stands in front of the real driver.

use crate::on_device;
use crate::process::{LIBRARY, child};
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, Param};
use gangway_core::{DType, DeviceClass, DriverError, Element, ErrorKind, Ordinal, Result, bf16};
use gangway_runtime::{Context, Stream, args};
use gangway_test_support::c_library;
use libtest_mimic::{Completion, Trial};
use std::ffi::OsStr;

/// A case's name, the macros that `limited.c` is built with, and the case.
type Case = (&'static str, &'static [&'static str], fn(&Stream) -> Result<()>);

const CASES: &[Case] = &[
    (
        "builtins_keep_subnormals_on_a_device_that_flushes",
        &["-DFLOAT_FLAGS_LACKED=1", "-DMORE_OPTIONS=\"-cl-denorms-are-zero\""],
        builtins_keep_subnormals,
    ),
    ("float_builtins_need_rounding_to_nearest", &["-DFLOAT_FLAGS_LACKED=4"], only_integers_work),
    ("float_builtins_need_infinities", &["-DFLOAT_FLAGS_LACKED=2"], only_integers_work),
    ("missing_64_bit_integers_are_named", &["-DEMBEDDED_WITH=\"\""], only_copies_work),
    ("missing_doubles_are_named", &["-DEMBEDDED_WITH=\"cles_khr_int64\""], only_doubles_fail),
    (
        "a_kernels_own_work_group_size_is_honoured",
        &["-DREPORTED_THREADS=24", "-DENFORCED_THREADS=24"],
        |stream| blocks_work_up_to(stream, 24),
    ),
    (
        "an_understated_work_group_size_refuses_nothing",
        &["-DREPORTED_THREADS=24", "-DENFORCED_THREADS=64"],
        |stream| blocks_work_up_to(stream, 64),
    ),
    (FAR_FILLS, &["-DSHORT_FILLS"], fills_work_past_2_gib),
    ("a_uuid_and_a_pci_address_are_read", &["-DIDENTIFIED"], is_identified),
];

const FAR_FILLS: &str = "fills_work_past_2_gib";
/// Few of its pages are ever touched.
const FAR_BYTES: usize = (2 << 30) + (2 << 20);

pub(crate) fn trials() -> impl Iterator<Item = Trial> {
    CASES.iter().map(|&(name, macros, _)| {
        on_device(name, move || {
            let Some(loader) = loader() else {
                return Ok(Completion::ignored_with(
                    "the driver is not behind Linux's OpenCL loader",
                ));
            };
            let largest = gangway_opencl::devices()?[0].limits.max_allocation;
            if name == FAR_FILLS && largest.get() < FAR_BYTES {
                return Ok(Completion::ignored_with("the device allocates no more than 2 GiB"));
            }
            let arguments: Vec<_> =
                macros.iter().map(OsStr::new).chain([loader.as_ref()]).collect();
            let folder = c_library("limited.so", include_str!("limited.c"), &arguments);
            let output = child(name, &[(LIBRARY, &folder.path().join("limited.so"))]);
            assert!(output.status.success(), "{output:?}");
            Ok(Completion::Completed)
        })
    })
}

/// The path of the loader that this process has.
pub(crate) fn loader() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("/libOpenCL.so"))?;
    Some(line[line.find('/')?..].into())
}

/// Runs the case called `name`, if there is one.
pub(crate) fn run(name: &str) -> Option<Result<()>> {
    let &(.., case) = CASES.iter().find(|(other, ..)| *other == name)?;
    let stream = || Context::new(gangway_opencl::open(Ordinal(0))?)?.stream();
    Some(stream().and_then(|stream| case(&stream)))
}

#[track_caller]
fn assert_unsupported<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause),
        "{error:?}"
    );
}

fn is_identified(stream: &Stream) -> Result<()> {
    let info = stream.context().info();
    assert_eq!(info.uuid.map(|uuid| uuid.bytes()), Some(*b"0123456789abcdef"));
    assert_eq!(info.pci_address, Some("0001:3b:02.5".parse()?));
    Ok(())
}

fn fills_work_past_2_gib(stream: &Stream) -> Result<()> {
    let (large, middle) = (stream.empty([FAR_BYTES / 4], DType::U32)?, (2 << 30) / 4);
    let window = large.rows(middle - 100..middle + 70_000)?;
    stream.upload_into(&window, &vec![1_u32; 70_100])?;
    stream.fill(&window.rows(3..70_090)?, 0x0403_0201_u32)?;
    stream.fill(&window.rows(70_092..70_094)?, 7_u32)?;
    let expected = [&[1; 3][..], &vec![0x0403_0201; 70_087], &[1, 1, 7, 7], &[1; 6]].concat();
    assert!(window.to_vec::<u32>()? == expected);
    Ok(())
}

fn builtins_keep_subnormals(stream: &Stream) -> Result<()> {
    let edges = [0, 1, 3, 0x007f_ffff, 0x0080_0000, 0x3f00_0000, 0x3f80_0001, 0x7f7f_ffff];
    let edges = edges.into_iter().chain([0x7f80_0000, 0x7f80_0001]);
    let edges: Vec<u32> = edges.flat_map(|bits| [bits, bits | 1 << 31]).collect();
    let mut pairs: Vec<_> =
        edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b])).collect();
    // Small exponents give subnormals, and short significands give ties in rounding.
    let masks = [u32::MAX, 0x81ff_ffff, 0x8fff_ffff, 0xbfff_f000, 0xbf80_0003];
    let mut random = fastrand::Rng::with_seed(1);
    let is_slow = stream.context().info().class == DeviceClass::Simulator;
    let mut operand = || random.u32(..) & masks[random.usize(..masks.len())];
    pairs.extend((0..if is_slow { 200 } else { 200_000 }).map(|_| [operand(), operand()]));
    check_arithmetic(stream, &pairs, std::convert::identity)?;
    check_arithmetic(stream, &pairs, bf16::from_f32)
}

/// Compares the built-in arithmetic on `T` with the host's, to the bit.
fn check_arithmetic<T: Element + Into<f32>>(
    stream: &Stream,
    pairs: &[[u32; 2]],
    narrow: fn(f32) -> T,
) -> Result<()> {
    let side = |side: usize| pairs.iter().map(move |pair| narrow(f32::from_bits(pair[side])));
    let [a, b] = [0, 1].map(|which| side(which).collect::<Vec<T>>());
    let (x, y) = (stream.upload([a.len()], &a)?, stream.upload([b.len()], &b)?);
    type OnHost = fn(f32, f32) -> f32;
    let results: [(_, _, OnHost); 4] = [
        ("add", stream.add(&x, &y)?, |a, b| a + b),
        ("sub", stream.sub(&x, &y)?, |a, b| a - b),
        ("mul", stream.mul(&x, &y)?, |a, b| a * b),
        ("halve", stream.mul(&x, 0.5)?, |a, _| a * 0.5),
    ];
    for (name, result, on_host) in results {
        for ((&a, &b), seen) in a.iter().zip(&b).zip(result.to_vec::<T>()?) {
            let (a, b, seen): (f32, f32, f32) = (a.into(), b.into(), seen.into());
            let expected: f32 = narrow(on_host(a, b)).into();
            let expected = if expected.is_nan() { 0x7fc0_0000 } else { expected.to_bits() };
            assert_eq!(seen.to_bits(), expected, "{name} of {a:e} and {b:e} as {}", T::DTYPE);
        }
    }
    Ok(())
}

fn only_integers_work(stream: &Stream) -> Result<()> {
    let (floats, integers) = (stream.upload([1], &[1.0_f32])?, stream.upload([1], &[2])?);
    assert_unsupported(stream.add(&floats, &floats), "round to nearest and have infinities");
    assert_unsupported(stream.cast(&integers, DType::F16), "round to nearest and have infinities");
    assert_eq!(stream.add(&integers, &integers)?.to_vec::<i32>()?, [4]);
    Ok(())
}

fn only_copies_work(stream: &Stream) -> Result<()> {
    let x = stream.upload([2], &[1_i64, 2])?;
    assert_unsupported(stream.add(&x, &x), "64-bit integers");
    stream.fill(&x, 7)?;
    assert_eq!(x.to_vec::<i64>()?, [7, 7]);
    Ok(())
}

fn only_doubles_fail(stream: &Stream) -> Result<()> {
    let spec = KernelSpec::new("root", [Param::write("x", DType::F64)]);
    let computes = spec.clone().portable("*x = sqrt(*x);");
    assert_unsupported(stream.context().load_kernel(&computes), "no 64-bit floats");
    let moves_bits = "__kernel void root(__global ulong* x, ulong offset) { x[offset / 8] = 0; }";
    stream.context().load_kernel(&spec.source(Dialect::OpenCl, moves_bits)).map(drop)
}

fn blocks_work_up_to(stream: &Stream, most: u32) -> Result<()> {
    let values: Vec<i32> = (0..1000).collect();
    let x = stream.upload([values.len()], &values)?;
    let doubled: Vec<_> = values.iter().map(|value| 2 * value).collect();
    assert_eq!(stream.add(&x, &x)?.to_vec::<i32>()?, doubled);

    let spec = KernelSpec::new("block_size", [Param::write("out", DType::I32)]);
    let body = "if (GW_THREAD_ID(0) == 0) *out = GW_BLOCK_SIZE(0);";
    let kernel = stream.context().load_kernel(&spec.portable(body))?;
    // SAFETY: one thread writes the first element.
    let launch =
        |threads| unsafe { stream.launch(&kernel, LaunchConfig::linear(1, threads), args![&x]) };
    let error = launch(most + 1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
    assert!(
        error.to_string().contains("over the 24") && error.detail::<DriverError>().is_some(),
        "{error}"
    );
    launch(most)?;
    assert_eq!(x.to_vec::<i32>()?[0], most as i32);
    Ok(())
}
