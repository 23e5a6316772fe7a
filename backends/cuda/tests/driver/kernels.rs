//! Kernels from images and from source.

use cudarc::driver::result::device::get_attribute;
use cudarc::driver::sys::CUdevice_attribute;
use gangway_core::kernel::{CompileOptions, Dialect, ImageFormat, KernelSpec, LaunchConfig};
use gangway_core::{Arg, ByteSize, Command, ErrorKind, Launch, Result, Scalar};
use gangway_gpu::{Compiler, Library, Source, Target, Toolkit, install_roots, transfer_kernels};
use gangway_test_support::gpu::{Bench, add_one, assert_fails, buffers, graphs, in_child};

const PTX: &str = include_str!("add_one.ptx");

pub(crate) fn prebuilt() -> KernelSpec {
    with_image(add_one(), ImageFormat::Ptx, PTX.as_bytes())
}

pub(crate) fn with_image(
    spec: KernelSpec,
    format: ImageFormat,
    image: impl Into<std::sync::Arc<[u8]>>,
) -> KernelSpec {
    // SAFETY: the tests' images are text, which the driver parses, or a compiler's output.
    unsafe { spec.image(format, image) }
}

pub(crate) fn only_source_needs_nvrtc(_: &Bench) -> Result<()> {
    let output = in_child("kernels::without_nvrtc", &[("GANGWAY_NVRTC", "no-such-file".as_ref())]);
    assert!(output.status.success(), "{output:?}");
    Ok(())
}

pub(crate) fn without_nvrtc(bench: &Bench) -> Result<()> {
    let from_source = bench.load(&add_one().portable(Bench::ADD_ONE));
    assert_fails(from_source, ErrorKind::DriverUnavailable, "NVRTC");
    bench.assert_adds_one(&prebuilt())?;
    graphs::patch_each_sort_of_node(bench, &prebuilt())
}

/// The first device's compute capability: 90 for 9.0.
pub(crate) fn architecture() -> i32 {
    use CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR;
    use CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR;
    // SAFETY: the first device exists.
    let [major, minor] = [MAJOR, MINOR].map(|part| unsafe { get_attribute(0, part) }.unwrap());
    major * 10 + minor
}

pub(crate) fn cubin(text: &str, architecture: i32) -> Result<Vec<u8>> {
    let roots = install_roots(&["CUDA_HOME", "CUDA_PATH"], "/usr/local/cuda");
    let (dialect, include_folders, system_folders) = (Dialect::Cuda, Vec::new(), Vec::new());
    // SAFETY: the library is NVRTC.
    let nvrtc = unsafe {
        let library = Library::find("NVRTC", &["libnvrtc.so.12", "libnvrtc.so.13"], &roots)?;
        let identity = gangway_gpu::file_identity(&library.file("nvrtcVersion"));
        Compiler::new(library, Toolkit { dialect, identity, include_folders, system_folders })
    };
    let source =
        Source { name: "prebuilt.cu", text, options: &CompileOptions::default(), is_file: true };
    let target = Target { option: format!("-arch=sm_{architecture}"), output: "CUBIN" };
    nvrtc.build(source, &target, |compiled| Ok(compiled.image.into()))
}

pub(crate) fn a_cubin_for_another_gpu_gives_way(bench: &Bench) -> Result<()> {
    let source = add_one().portable(Bench::ADD_ONE).source_for(Dialect::Cuda).unwrap();
    let ours = cubin(&source, architecture())?;
    let other = cubin(&source, if architecture() / 10 == 8 { 90 } else { 80 })?;

    bench.assert_adds_one(&with_image(add_one(), ImageFormat::Cubin, ours))?;
    bench.assert_adds_one(&with_image(prebuilt(), ImageFormat::Cubin, other.clone()))?;
    let alone = bench.load(&with_image(add_one(), ImageFormat::Cubin, other));
    assert_fails(alone, ErrorKind::KernelBuild, "no kernel image");
    Ok(())
}

pub(crate) fn ptx_that_is_too_new_gives_way(bench: &Bench) -> Result<()> {
    for (text, code) in [
        (PTX.replace("sm_50", "sm_999"), "code 218"),
        (PTX.replace(".version 7.0", ".version 99.0"), "code 222"),
    ] {
        let spec = with_image(add_one(), ImageFormat::Ptx, text.into_bytes());
        bench.assert_adds_one(&spec.clone().portable(Bench::ADD_ONE))?;
        assert_fails(bench.load(&spec), ErrorKind::KernelBuild, code);
        let both_fail = bench.load(&spec.portable("undeclared = 1;"));
        assert_fails(both_fail.clone(), ErrorKind::KernelBuild, code);
        assert_fails(both_fail, ErrorKind::KernelBuild, "undeclared");
    }
    Ok(())
}

pub(crate) fn bad_kernels_are_explained(bench: &Bench) -> Result<()> {
    let ptx = |text: String| with_image(add_one(), ImageFormat::Ptx, text.into_bytes());
    for (spec, cause) in [
        (ptx(PTX.replace("add.u32 value", "add.u32 undeclared")), "undeclared"),
        (ptx(PTX.replace("add_one", "another_name")), "not found"),
        (add_one().portable("undeclared = 1;"), "undeclared"),
    ] {
        assert_fails(bench.load(&spec), ErrorKind::KernelBuild, cause);
    }
    assert_fails(bench.load(&add_one()), ErrorKind::Unsupported, "`Cubin` or `Ptx` image");
    bench.assert_adds_one(&prebuilt())
}

pub(crate) fn all_shared_memory_can_be_used(bench: &Bench) -> Result<()> {
    let all = bench.backend.info().limits.max_dynamic_shared;
    assert!(all >= ByteSize::kib(48));
    let body = format!(
        "extern __shared__ gw_u8 shared[];
         gw_u8* last = shared + {} - 3;
         last[GW_THREAD_ID(0)] = x[GW_THREAD_ID(0)];
         GW_BARRIER();
         out[GW_THREAD_ID(0)] = last[2 - GW_THREAD_ID(0)];",
        all.get()
    );
    let (kernel, out) = (bench.load(&add_one().portable(body))?, bench.device(&[0; 3])?);
    let args = buffers(out, bench.device(&[1, 2, 3])?);
    bench.submit(Command::Launch(Launch::new(kernel, Bench::BLOCK.with_shared(all), &args)))?;
    assert_eq!(bench.read(out)?, [3, 2, 1]);
    Ok(())
}

/// HIP runs these kernels from their source, which a mock GPU compiles and cannot execute.
pub(crate) fn the_transfer_kernels_source_is_right(bench: &Bench) -> Result<()> {
    const SIZE: usize = 200;
    let [fill, copy] = transfer_kernels().map(|spec| bench.load(&spec).unwrap());
    let counting: Vec<u8> = (1..=SIZE as u8).collect();
    let source = bench.device(&counting)?;
    for (start, len) in (0..9).flat_map(|start| [1, 7, 8, 21, 150].map(|len| (start, len))) {
        let check = |kernel, second, expected: &[u8]| {
            let whole = bench.device(&[0; SIZE])?;
            let to = buffers(whole.part(start, len), whole)[0];
            let args = [to, second, Arg::Scalar(Scalar::new(len as u64))];
            let launch = Launch::new(kernel, LaunchConfig::linear(2, 3), &args);
            bench.submit(Command::Launch(launch))?;
            let expected = [&vec![0; start], expected, &vec![0; SIZE - start - len]].concat();
            bench.read(whole).map(|got| assert_eq!(got, expected, "{len} bytes at {start}"))
        };
        let width = 1 << (start | len | 8).trailing_zeros();
        let word = u64::from_le_bytes(std::array::from_fn(|i| counting[i % width]));
        check(fill, Arg::Scalar(Scalar::new(word)), &counting[..width].repeat(len / width))?;
        for from in [start, 3] {
            check(copy, buffers(source, source.part(from, len))[1], &counting[from..][..len])?;
        }
    }
    the_row_kernels_source_is_right(bench)
}

/// Copies two rows of 144 bytes, with a table and without, in units of each size.
fn the_row_kernels_source_is_right(bench: &Bench) -> Result<()> {
    let kernel = bench.load(&gangway_gpu::row_copy_kernel())?;
    let rows: Vec<u8> = (0..320).map(|at| (at % 251 + 1) as u8).collect();
    let (from, swap) = (bench.device(&rows)?, [1_u32, 0, 0, 1].map(u32::to_le_bytes).concat());
    let listed = buffers(from, bench.device(&swap)?)[1];
    for (table, order) in [(listed, [160, 0]), (Arg::EmptyBuffer, [0, 160])] {
        for (unit, lanes) in [(1_u64, 4), (2, 2), (4, 1), (16, 1)] {
            let (to, pieces) = (bench.device(&[0; 352])?, 144_u64.div_ceil(unit * lanes * 8));
            let scalars = [144, 176, 160, pieces, 2 * pieces, unit, lanes, 0];
            let scalars = scalars.map(|value| Arg::Scalar(Scalar::new(value)));
            let args = [&buffers(to, from)[..], &[table], &scalars].concat();
            bench.submit(Command::Launch(Launch::new(
                kernel,
                LaunchConfig::linear(2, 4),
                &args,
            )))?;
            let expected = order.map(|start| [&rows[start..][..144], &[0; 32]].concat());
            assert_eq!(bench.read(to)?, expected.concat(), "units of {unit} bytes");
        }
    }
    Ok(())
}
