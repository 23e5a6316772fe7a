//! Modules of OpenCL C, and signatures that disagree with their source.

use crate::on_device;
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, ModuleSpec, Param, StructLayout};
use gangway_core::{ByteSize, DType, ErrorKind, Ordinal, Result};
use gangway_runtime::{Context, args};
use libtest_mimic::{Completion, Trial};
use std::fs;

type Case = (&'static str, fn(&Context) -> Result<()>);

const CASES: &[Case] = &[
    ("a_module_takes_every_kind_of_option", every_kind_of_option),
    ("a_compile_error_has_its_file_and_line", file_and_line),
    ("what_a_module_cannot_have_is_named", what_it_cannot_have),
    ("a_signature_that_would_be_misread_is_refused", misread_signatures),
    ("structs_lie_between_other_arguments", structs),
];

pub(crate) fn trials() -> impl Iterator<Item = Trial> {
    CASES.iter().map(|&(name, case)| {
        on_device(name, move || {
            case(&Context::new(gangway_opencl::open(Ordinal(0))?)?).map(|()| Completion::Completed)
        })
    })
}

fn module(source: &str) -> ModuleSpec {
    ModuleSpec::new("user.cl").source(Dialect::OpenCl, source)
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, cause: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("nothing was refused for {cause}"));
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}: {error}");
}

fn every_kind_of_option(ctx: &Context) -> Result<()> {
    let root = tempfile::tempdir()?;
    let (folder, other) = (root.path().join("it's my kernels"), root.path().join("other"));
    [&folder, &other].into_iter().try_for_each(fs::create_dir)?;
    let source = "\u{feff}#include \"beside.h\"\r\n#include <other.h>\r\n#include \"sub/memory.h\"\r\n\
        #include \"../up.h\"\r\n__kernel void second() {}\r\n\
        __kernel void first(__global int* out, ulong offset) {\r\n\
        out[offset / 4] = BESIDE + OTHER + MEMORY + UP + DEFINED + FLAG;\r\n} // no last newline";
    fs::write(folder.join("main.cl"), source)?;
    fs::write(folder.join("beside.h"), "\u{feff}#define BESIDE 1\r\n")?;
    fs::write(other.join("beside.h"), "#error the earlier folder comes first")?;
    fs::write(other.join("other.h"), "#define OTHER 20")?;
    fs::create_dir(other.join("sub"))?;
    fs::write(other.join("sub/memory.h"), "#error an in-memory header comes first")?;
    let spec = ModuleSpec::from_file(Dialect::OpenCl, folder.join("main.cl"))?
        .include_folder(other)
        .header("sub/memory.h", "\u{feff}#define MEMORY 300")
        .header("../up.h", "#define UP 4000")
        .define("DEFINED", "(sizeof(\"a b\") * 12500)")
        .flag(Dialect::OpenCl, "-DFLAG=600000")
        .flag(Dialect::Cuda, "--use_fast_math");
    let loaded = ctx.load_module(&spec)?;
    let mut names = loaded.kernel_names()?;
    names.sort();
    assert_eq!(names, ["first", "second"]);
    assert_refused(loaded.kernel(&KernelSpec::new("third", [])), ErrorKind::NotFound, "third");

    let kernel = loaded.kernel(&KernelSpec::new("first", [Param::write("out", DType::I32)]))?;
    let stream = ctx.stream()?;
    let out = stream.empty([1], DType::I32)?;
    // SAFETY: One thread writes one element.
    unsafe { stream.launch(&kernel, LaunchConfig::linear(1, 1), args![&out]) }?;
    assert_eq!(out.to_vec::<i32>()?, [654_321]);
    assert_eq!(ctx.load_module(&module("typedef int nothing;"))?.kernel_names()?, [""; 0]);
    Ok(())
}

fn file_and_line(ctx: &Context) -> Result<()> {
    let spec = module("\u{feff}\r\n\r\n__kernel void k() { oops; }").define("A", 1).define("B", 2);
    assert_refused(ctx.load_module(&spec), ErrorKind::KernelBuild, "user.cl:3:");
    let spec = module("#include \"mine.h\"").header("mine.h", "\nnot C at all");
    let error = ctx.load_module(&spec).unwrap_err().to_string();
    assert!(error.contains("mine.h:2:") && !error.contains("/mine.h"), "{error}");
    Ok(())
}

fn what_it_cannot_have(ctx: &Context) -> Result<()> {
    use ErrorKind::{InvalidArgument, Unsupported};
    let spec = || module("__kernel void k() {}");
    for (spec, kind, cause) in [
        (ModuleSpec::new("m").source(Dialect::Cuda, ""), Unsupported, "OpenCL C source"),
        (spec().variable(Param::read("table", DType::F32)), Unsupported, "`table`"),
        (spec().instantiate("k<1>"), Unsupported, "`k<1>`"),
        (spec().architecture(Dialect::OpenCl, "gfx90a"), Unsupported, "`gfx90a`"),
        (spec().define("A", "1\n2"), InvalidArgument, "\"A\""),
        (spec().header("", ""), InvalidArgument, "relative name"),
    ] {
        assert_refused(ctx.load_module(&spec), kind, cause);
    }
    Ok(())
}

fn misread_signatures(ctx: &Context) -> Result<()> {
    let source = "__kernel void k(__global char* out, ulong offset, int n) {}";
    let loaded = ctx.load_module(&module(source))?;
    let spec =
        |params: &[Param]| KernelSpec::new("k", params.to_vec()).source(Dialect::OpenCl, source);
    let (out, n) = (|| Param::write("out", DType::F32), |dtype| Param::scalar("n", dtype));
    for (params, cause) in [
        (&[out()][..], "has 3 parameters"),
        (&[out(), n(DType::I32), Param::scalar("m", DType::I32)], "has 3 parameters"),
        (&[n(DType::U64), out()], "parameter 1 of its source is a pointer"),
        (&[out(), n(DType::I64)], "`int`"),
    ] {
        assert_refused(loaded.kernel(&spec(params)), ErrorKind::KernelBuild, cause);
        assert_refused(ctx.load_kernel(&spec(params)), ErrorKind::KernelBuild, cause);
    }
    loaded.kernel(&spec(&[out(), n(DType::U32)]))?;
    let as_bits = spec(&[out(), n(DType::F32)]);
    assert_refused(loaded.kernel(&as_bits), ErrorKind::KernelBuild, "`int`");
    ctx.load_kernel(&as_bits).map(drop)
}

fn structs(ctx: &Context) -> Result<()> {
    let fields = [("a", DType::U8), ("b", DType::I64), ("c", DType::I16)];
    let layout = StructLayout::new(fields.map(|(name, dtype)| Param::scalar(name, dtype)));
    let out = || Param::write("out", DType::I64);
    let params = [Param::structure("p", layout), out(), Param::scalar("d", DType::I32)];
    let spec = KernelSpec::new("total", params).portable("*out = p.a + p.b + p.c + d;");
    let (kernel, stream) = (ctx.load_kernel(&spec)?, ctx.stream()?);
    let total = stream.empty([1], DType::I64)?;
    // SAFETY: One thread writes one element.
    unsafe {
        stream.launch(&kernel, LaunchConfig::linear(1, 1), args![args![1, 20, 300], &total, 4000])
    }?;
    assert_eq!(total.to_vec::<i64>()?, [4321]);

    // The pointer fits, and its offset does not.
    let size = ByteSize::new(ctx.info().limits.max_param_bytes.get() / 8 * 8 - 8);
    let large = Param::structure("p", StructLayout::opaque(size, ByteSize::new(8)));
    let spec = KernelSpec::new("large", [large, out()]).portable("");
    assert_refused(ctx.load_kernel(&spec), ErrorKind::LimitExceeded, "offsets");
    Ok(())
}
