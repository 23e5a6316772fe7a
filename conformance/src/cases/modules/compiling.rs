//! What a module's source is compiled with. A Rust body would prove nothing here, so there is none.

use super::sources::ONE_THREAD;
use crate::cases::support::refused;
use crate::cases::{Fixture, Outcome};
use gangway_core::kernel::{Dialect, KernelSpec, ModuleSpec, Param};
use gangway_core::{DType, ErrorKind, Result};
use gangway_runtime::{Module, Stream, args};
use std::fs;

/// A module that starts with `head`, and whose kernel gives the macro `VALUE`.
fn giving_value(name: &str, head: &str) -> ModuleSpec {
    let cuda = r#"extern "C" __global__ void gw_test_value(int* out) { out[0] = VALUE; }"#;
    let opencl =
        "__kernel void gw_test_value(__global int* out, ulong at) { out[at / 4] = VALUE; }";
    ModuleSpec::new(name)
        .source(Dialect::Cuda, format!("{head}\n{cuda}"))
        .source(Dialect::OpenCl, format!("{head}\n{opencl}"))
}

fn run(s: &Stream, module: &Module, name: &str) -> Result<i32> {
    let kernel = module.kernel(&KernelSpec::new(name, [Param::write("out", DType::I32)]))?;
    let out = s.empty([1], DType::I32)?;
    // SAFETY: each of these kernels writes one element.
    unsafe { s.launch(&kernel, ONE_THREAD, args![&out]) }?;
    Ok(out.to_vec()?[0])
}

fn value_of(s: &Stream, spec: &ModuleSpec) -> Result<i32> {
    run(s, &s.context().load_module(spec)?, "gw_test_value")
}

pub(super) fn defines(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let spec =
        giving_value("gw_test_defines", "#define VALUE (TENS * 10 + (ONES))").define("TENS", 4);
    assert_eq!(value_of(&s, &spec.clone().define("ONES", 2))?, 42);
    assert_eq!(value_of(&s, &spec.define("ONES", "3 + 4"))?, 47, "with spaces in a value");
    Ok(())
}

pub(super) fn flags(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let spec = giving_value("gw_test_flags", "#ifndef VALUE\n#define VALUE 0\n#endif");
    for value in [1, 2] {
        let flag = format!("-DVALUE={value}");
        let dialects = [Dialect::Cuda, Dialect::Hip, Dialect::OpenCl].into_iter();
        let spec = dialects.fold(spec.clone(), |spec, dialect| spec.flag(dialect, &flag));
        assert_eq!(value_of(&s, &spec)?, value, "with `{flag}`");
    }
    Ok(())
}

pub(super) fn headers(fx: &Fixture) -> Outcome {
    let ((_, s), folder) = (fx.open()?, tempfile::tempdir()?);
    fs::write(folder.path().join("outer.h"), "#define VALUE -1")?;
    let spec = giving_value("gw_test_headers", "#include \"outer.h\"")
        .include_folder(folder.path())
        .header("outer.h", "#include <parts/inner.h>\n#define VALUE (INNER + 1)");
    for inner in [10, 20] {
        let spec = spec.clone().header("parts/inner.h", format!("#define INNER {inner}"));
        assert_eq!(value_of(&s, &spec)?, inner + 1);
    }
    Ok(())
}

pub(super) fn include_folders(fx: &Fixture) -> Outcome {
    let ((_, s), root) = (fx.open()?, tempfile::tempdir()?);
    let [first, second] = ["first", "second"].map(|name| root.path().join(name));
    [&first, &second].into_iter().try_for_each(fs::create_dir)?;
    let spec = giving_value("gw_test_folders", "#include \"value.h\"");
    let spec = spec.include_folder(&first).include_folder(&second);
    for (folder, value) in [(&second, 1), (&second, 2), (&first, 3)] {
        fs::write(folder.join("value.h"), format!("#define VALUE {value}"))?;
        assert_eq!(value_of(&s, &spec)?, value, "after a write in {}", folder.display());
    }
    Ok(())
}

pub(super) fn templates(fx: &Fixture) -> Outcome {
    let source = "template <typename T, int N> __global__ void gw_test_size(int* out) {
        out[0] = sizeof(T) * N;
    }";
    let names = ["gw_test_size<float, 256>", "gw_test_size<short, 3>"];
    let spec = ModuleSpec::new("gw_test_templates").source(Dialect::Cuda, source);
    let (ctx, s) = fx.open()?;
    let module = ctx.load_module(&names.into_iter().fold(spec, ModuleSpec::instantiate))?;
    assert_eq!([run(&s, &module, names[0])?, run(&s, &module, names[1])?], [1024, 6]);
    refused(run(&s, &module, "gw_test_size<char, 1>"), ErrorKind::NotFound).map(drop)
}

pub(super) fn compile_error(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let spec = giving_value("gw_test_faulty.src", &"\n".repeat(35));
    let error = refused(ctx.load_module(&spec.clone().define("OTHER", 1)), ErrorKind::KernelBuild)?;
    let places = ["gw_test_faulty.src:37", "gw_test_faulty.src(37)"];
    let text = error.to_string();
    assert!(text.contains("VALUE") && places.iter().any(|it| text.contains(it)), "{error}");
    assert_eq!(value_of(&s, &spec.define("VALUE", 1))?, 1, "once it is mended");
    Ok(())
}
