//! Cases that need NVRTC and no GPU. Each runs in a child process whose driver is the stub.

use crate::support::{BenchExt, source, words};
use gangway_core::kernel::{Dialect, KernelSpec, ModuleSpec, Param};
use gangway_core::{DType, Error, ErrorKind, Result};
use gangway_test_support::gpu::{Bench, assert_fails, in_child};
use gangway_test_support::{c_library, trial_with_driver};
use libtest_mimic::{Completion, Trial};
use std::ffi::OsStr;
use std::fs::{create_dir, write};
use std::path::PathBuf;

const CHILD: &str = "compiling::";

/// A trial for each of `children` that is in this module.
pub(crate) fn trials(children: impl Iterator<Item = &'static str>) -> Vec<Trial> {
    let trial = |name: &'static str| {
        let run = move || {
            let stub = c_library("libcuda.so", &crate::stub::SOURCE.replace("12000", "13000"), &[]);
            let mut path = stub.path().as_os_str().to_owned();
            path.extend([
                OsStr::new(":"),
                &std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
            ]);
            let cache = stub.path().join("cache");
            let output = in_child(
                name,
                &[("LD_LIBRARY_PATH", &path), ("GANGWAY_CACHE_DIR", cache.as_ref())],
            );
            match String::from_utf8_lossy(&output.stderr).contains("NVRTC was not found") {
                true => Err(Error::new(ErrorKind::DriverUnavailable, "NVRTC was not found")),
                false => Ok(output),
            }
        };
        let trial = trial_with_driver(name, "cuda", run, |output| {
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(Completion::Completed)
        });
        trial.with_ignored_flag(!cfg!(target_os = "linux"))
    };
    children.filter(|name| name.starts_with(CHILD)).map(trial).collect()
}

/// Compiles `body` as a kernel after `head`, as a module and as a kernel's source.
fn compile(bench: &Bench, head: &str, body: &str) -> Result<()> {
    let text = format!("{head}\nextern \"C\" __global__ void k(float* o) {{ {body} }}");
    bench.module(&source(&text))?;
    bench.load(&KernelSpec::new("k", [words("o")]).source(Dialect::Cuda, text)).map(drop)
}

pub(crate) fn standard_headers_need_no_options(bench: &Bench) -> Result<()> {
    let include = |names: &str| -> String {
        names.split_whitespace().map(|name| format!("#include <{name}>\n")).collect()
    };
    let standard = include(
        "stdint.h cstdint cfloat float.h math.h cmath limits.h climits stddef.h cstddef stdio.h \
         cstdlib string.h assert.h algorithm limits type_traits utility array tuple functional \
         iostream vector",
    );
    let nvidias = include(
        "cuda.h cuda_runtime.h cuda_fp16.h cuda_bf16.h cooperative_groups.h \
         cub/block/block_reduce.cuh cub/warp/warp_scan.cuh cub/cub.cuh",
    );
    let body = "
        static_assert(sizeof(std::int64_t) == 8 && UINT32_MAX == 0xffffffff && INT_MIN < 0, \"\");
        static_assert(FLT_MAX == std::numeric_limits<float>::max(), \"\");
        static_assert(DBL_EPSILON == std::numeric_limits<double>::epsilon(), \"\");
        static_assert(std::is_same<uint8_t, unsigned char>::value, \"\");
        constexpr float lowest = -INFINITY;
        float x = std::max(std::sqrt(o[0]), lowest) * M_PI + std::isnan(o[1]) + NAN;
        x += __half2float(__float2half(x)) + __bfloat162float(__float2bfloat16(x));
        cooperative_groups::this_thread_block().sync();
        *o = cub::BlockReduce<float, 64>().Sum(x) + offsetof(float2, y);";
    compile(bench, &(standard.clone() + &nvidias), body)?;
    compile(bench, &(nvidias + &standard), body)
}

pub(crate) fn a_source_can_declare_what_nvcc_would(bench: &Bench) -> Result<()> {
    compile(
        bench,
        "",
        "cudaGridDependencySynchronize(); uint32_t n = INT_MAX; *o = INFINITY + n;",
    )?;
    compile(bench, "#include <math.h>", "static_assert(INFINITY > 1e38f, \"\"); *o = NAN;")?;
    compile(bench, "typedef unsigned long uint64_t; typedef long uint32_t;", "*o = INFINITY;")?;
    compile(bench, "__device__ const float INFINITY = 1;", "*o = INFINITY;")?;
    let own = "#ifndef INFINITY\n#define INFINITY 7\n#endif";
    compile(bench, own, "static_assert(INFINITY == 7, \"\");")?;
    compile(bench, "int on_the_host(int n) { return n + 1; }\nint main() { return 0; }", "")
}

pub(crate) fn options_reach_the_compiler(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    write(folder.path().join("stdint.h"), "#define FROM_FOLDER 2")?;
    let text = "#include <stdint.h>\n#include <math.h>
        static_assert(DEFINED + FROM_FOLDER + FROM_MEMORY + FROM_FLAG == 15, \"\");
        #ifndef __CUDA_ARCH_FEAT_SM90_ALL\n#error not sm_90a\n#endif";
    let spec = (source(text).define("DEFINED", 1).include_folder(folder.path()))
        .header("math.h", "#define FROM_MEMORY 4")
        .flag(Dialect::Cuda, "-DFROM_FLAG=8")
        .flag(Dialect::Hip, "--only-for-hiprtc");
    let target = |name| bench.module(&spec.clone().architecture(Dialect::Cuda, name));
    target("sm_90a")?;
    assert_fails(target("sm_90"), ErrorKind::KernelBuild, "not sm_90a");
    assert_fails(target("sm_80"), ErrorKind::Unsupported, "which is sm_90");
    let flag = |flag| bench.module(&source("").flag(Dialect::Cuda, flag));
    assert_fails(flag("--no-such-option"), ErrorKind::KernelBuild, "--no-such-option");
    assert_fails(flag("-arch=sm_80"), ErrorKind::InvalidArgument, "ModuleSpec::architecture");
    Ok(())
}

pub(crate) fn files_load_as_they_are_saved_and_errors_name_them(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let save =
        |name, text: &str| write(path(name), format!("\u{feff}{}", text.replace('\n', "\r\n")));
    create_dir(path("sub"))?;
    save("sub/a.h", "#pragma once\n#include \"b.h\"\nstruct Once {};")?;
    save("sub/b.h", "#define VALUE \\\n INFINITY")?;
    let text = "#include \"sub/a.h\"\n#include \"./sub/a.h\"\n#include \"m.h\"\n\
                __global__ void k(float* o) { *o = VALUE; }";
    let load = || {
        let spec = ModuleSpec::from_file(Dialect::Cuda, path("main.cu"))?;
        bench.module(&spec.header("m.h", "\u{feff}\r\n"))
    };
    save("main.cu", text)?;
    assert_eq!(bench.names(load()?)?, ["k"]);
    save("main.cu", &format!("{text}\nstray"))?;
    assert_fails(load(), ErrorKind::KernelBuild, "main.cu(5)");
    save("sub/b.h", "\n\n#error here")?;
    assert_fails(load(), ErrorKind::KernelBuild, "b.h(3)");
    Ok(())
}

pub(crate) fn kernels_are_found_by_their_names(bench: &Bench) -> Result<()> {
    let text = "namespace ns { __global__ void plain(float*) {} }
        __global__ void twice(int*) {} __global__ void twice(float*) {}
        template <class T, unsigned N> __global__ void t(T*) {}
        template __global__ void t<int, 2>(int*);
        typedef float real;";
    let module = bench.module(&source(text).instantiate("t<real, 2 * 4>"))?;
    let find = |name: &str| bench.kernel(module, &KernelSpec::new(name, [words("x")]));
    let names = bench.names(module)?;
    assert_eq!(names.len(), 5, "{names:?}");
    let others = ["ns::plain", "t<int,2>", "t<real,2*4>", "t<float, 8>", "twice(int *)"];
    names.iter().map(String::as_str).chain(others).try_for_each(|name| find(name).map(drop))?;
    assert_fails(find("twice"), ErrorKind::InvalidArgument, "`twice(int*)`");
    assert_fails(find("plain"), ErrorKind::NotFound, "nearest are `ns::plain`");
    assert_fails(find("t<int, 3>"), ErrorKind::NotFound, "instantiate");
    assert_fails(
        bench.module(&source(text).instantiate("u<int>")),
        ErrorKind::KernelBuild,
        "u<int>",
    );
    Ok(())
}

pub(crate) fn a_wrong_signature_is_refused(bench: &Bench) -> Result<()> {
    let text = "extern \"C\" __global__ void k(int n, float* o) {}";
    let module = bench.module(&source(text))?;
    let n = |dtype| Param::scalar("n", dtype);
    for (params, fault, is_tolerated_alone) in [
        (vec![words("o")], "`o`", false),
        (vec![n(DType::I32)], "parameter 2", false),
        (vec![n(DType::F32), words("o")], "`n`", false),
        (vec![n(DType::U64), words("o")], "`n`", true),
        (vec![n(DType::I32), words("o"), words("extra")], "`extra`", true),
    ] {
        let spec = KernelSpec::new("k", params).source(Dialect::Cuda, text);
        assert_fails(bench.kernel(module, &spec), ErrorKind::KernelBuild, fault);
        assert_eq!(bench.load(&spec).is_ok(), is_tolerated_alone, "{spec:?}");
    }
    Ok(())
}

pub(crate) fn kernels_of_one_source_share_a_compile(bench: &Bench) -> Result<()> {
    let text = "extern \"C\" { __global__ void a() {} __global__ void b() {} }";
    for name in ["a", "b"] {
        bench.load(&KernelSpec::new(name, []).source(Dialect::Cuda, text))?;
    }
    assert_eq!(gangway_kernel_cache::kernel_cache_stats().compiles, 1);
    Ok(())
}

pub(crate) fn a_second_process_compiles_only_what_changed(bench: &Bench) -> Result<()> {
    bench.module(&source(""))?;
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let run = |variable| {
        let variables = [("FOLDER", folder.path().as_os_str()), (variable, "1".as_ref())];
        let output = in_child("count_compiles", &variables);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    ["first", "second"].into_iter().try_for_each(|name| create_dir(path(name)))?;
    write(path("second/name.h"), "#define NAME a")?;
    assert_eq!([run("NONE"), run("NONE")], ["1 a<int>", "0 a<int>"]);
    assert_eq!([run("STUB_REFUSES_A_CUBIN"), run("NONE")], ["1 a<int>", "0 a<int>"]);
    write(path("second/name.h"), "#define NAME b")?;
    assert_eq!(run("NONE"), "1 b<int>");
    write(path("first/name.h"), "#define NAME c")?;
    assert_eq!(run("NONE"), "1 c<int>");
    write(path("first/stdint.h"), "#undef NAME\n#define NAME d")?;
    assert_eq!([run("NONE"), run("NONE")], ["1 d<int>", "0 d<int>"]);
    Ok(())
}

/// Prints how many compiles a module took, and its kernel's name.
pub(crate) fn count_compiles(bench: &Bench) -> Result<()> {
    let folder = PathBuf::from(std::env::var_os("FOLDER").unwrap());
    let text = "#include <name.h>\n#include <stdint.h>\n#include <cub/block/block_reduce.cuh>
        template <class T> __global__ void NAME() {} template __global__ void NAME<int>();";
    let spec =
        source(text).include_folder(folder.join("first")).include_folder(folder.join("second"));
    let names = bench.names(bench.module(&spec)?)?;
    let name = names.iter().find(|name| name.ends_with("<int>")).unwrap();
    print!("{} {name}", gangway_kernel_cache::kernel_cache_stats().compiles);
    Ok(())
}
