//! Modules, compiled by hiprtc and loaded by the runtime.

use gangway_core::kernel::{Dialect, ImageFormat, KernelSpec, LaunchConfig, ModuleSpec, Param};
use gangway_core::{DType, ErrorKind, Result};
use gangway_runtime::{Context, args};
use gangway_test_support::gpu::{Bench, assert_fails};

pub(crate) fn a_module_gives_templates_and_variables(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("folder.h"), "\u{feff}#define FROM_FOLDER 2\r\n")?;
    let text = "\u{feff}#include <cstdint>\r\n#include <cfloat>\n#include <climits>
        #include <math.h>\n#include <folder.h>\n#include \"memory.h\"
        namespace ns {
        __constant__ uint32_t table[3] = {DEFINED, FROM_FOLDER, FROM_MEMORY};
        template <class T, int N> __global__ void set(T* out) { *out = N + table[0]; }
        __global__ void plain(float* out) { *out = std::sqrt(FLT_MAX) - INFINITY + INT_MAX; }
        }";
    let spec = (ModuleSpec::new("test.cu").source(Dialect::Cuda, text))
        .define("DEFINED", 1)
        .include_folder(folder.path())
        .header("memory.h", "#define FROM_MEMORY 3")
        .architecture(Dialect::Hip, "gfx90a")
        .instantiate("ns::set<int, 7>")
        .variable(Param::read("ns::table", DType::U32));
    let ctx = Context::new(bench.backend.clone())?;
    let (module, stream) = (ctx.load_module(&spec)?, ctx.stream()?);
    assert_eq!(module.kernel_names()?, ["ns::plain", "ns::set<int, 7>"]);

    let table = module.variable("ns::table")?;
    assert_eq!(table.to_vec::<u32>()?, [1, 2, 3]);
    stream.fill(&table, 9)?;
    assert_eq!(table.to_vec::<u32>()?, [9; 3]);

    let named = |name| KernelSpec::new(name, [Param::write("out", DType::I32)]);
    let set = named("ns::set<int,7>").host(|call| call.buffer("out").map(|out| out.set(0, 7)));
    let out = stream.zeros([1], DType::I32)?;
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&module.kernel(&set)?, LaunchConfig::linear(1, 1), args![&out]) }?;
    assert_eq!(out.to_vec::<i32>()?, [7]);
    assert_fails(module.kernel(&named("ns::set<int, 8>")), ErrorKind::NotFound, "instantiate");
    let absent = spec.variable(Param::read("absent", DType::U32));
    assert_fails(ctx.load_module(&absent), ErrorKind::NotFound, "`absent`");
    Ok(())
}

pub(crate) fn a_prebuilt_module_is_searched(bench: &Bench) -> Result<()> {
    let text = "template <class T> __global__ void k(T*) {} template __global__ void k<int>(int*);";
    let image = crate::compile(text, "gfx90a")?;
    // SAFETY: the image is the compiler's own output.
    let spec = unsafe { ModuleSpec::new("m").image(ImageFormat::CodeObject, image) };
    let module = Context::new(bench.backend.clone())?.load_module(&spec)?;
    assert_eq!(module.kernel_names()?, ["k<int>"]);
    module.kernel(&KernelSpec::new("k< int >", [Param::write("out", DType::I32)])).map(drop)
}

pub(crate) fn bad_modules_are_explained(bench: &Bench) -> Result<()> {
    let ctx = Context::new(bench.backend.clone())?;
    let spec = ModuleSpec::new("dir/bad.cu").source(Dialect::Hip, "float x = INFINITY;\nstray;");
    assert_fails(ctx.load_module(&spec), ErrorKind::KernelBuild, "dir/bad.cu:2");
    let unknown = spec.clone().architecture(Dialect::Hip, "gfx9999");
    assert_fails(ctx.load_module(&unknown), ErrorKind::Unsupported, "`gfx90a");
    let as_flag = spec.flag(Dialect::Hip, "--offload-arch=gfx9999");
    assert_fails(ctx.load_module(&as_flag), ErrorKind::InvalidArgument, "architecture");
    Ok(())
}
