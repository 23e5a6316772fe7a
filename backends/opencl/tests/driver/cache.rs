//! What a second process compiles.

use crate::limited::loader;
use crate::on_device;
use crate::process::{LIBRARY, child};
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, ModuleSpec, Param};
use gangway_core::{DType, ErrorKind, Ordinal, Result};
use gangway_kernel_cache::kernel_cache_stats;
use gangway_runtime::{Context, args};
use gangway_test_support::c_library;
use libtest_mimic::{Completion, Trial};
use std::path::Path;
use std::{env, fs};

const FOLDER: &str = "GANGWAY_CACHE_DIR";

pub(crate) fn trials() -> [Trial; 2] {
    [
        on_device("a_second_start_compiles_only_what_changed", only_what_changed),
        on_device("a_refused_binary_or_another_driver_costs_a_compile", another_driver),
    ]
}

/// Prints the value that a module's header gives, and how many compiles that took.
pub(crate) fn use_the_cache() -> Result<()> {
    let ctx = Context::new(gangway_opencl::open(Ordinal(0))?)?;
    let source = "#include \"value.h\"
        __kernel void store(__global int* out, ulong offset) { out[offset / 4] = VALUE; }";
    let spec = ModuleSpec::new("store.cl").source(Dialect::OpenCl, source);
    let module = ctx.load_module(&spec.include_folder(env::var_os(FOLDER).unwrap()))?;
    let compiles = kernel_cache_stats().compiles;

    let scalars = ["a", "b"].map(|name| Param::scalar(name, DType::U64));
    let error = module.kernel(&KernelSpec::new("store", scalars)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::KernelBuild, "a cached program keeps its parameters");

    let kernel = module.kernel(&KernelSpec::new("store", [Param::write("out", DType::I32)]))?;
    let stream = ctx.stream()?;
    let out = stream.empty([1], DType::I32)?;
    // SAFETY: One thread writes one element.
    unsafe { stream.launch(&kernel, LaunchConfig::linear(1, 1), args![&out]) }?;
    print!("value {}, {compiles} compiled", out.to_vec::<i32>()?[0]);
    Ok(())
}

fn start(variables: &[(&str, &Path)]) -> String {
    let output = child("use_the_cache", variables);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn only_what_changed() -> Result<Completion> {
    let folder = tempfile::tempdir()?;
    for value in [1, 2] {
        fs::write(folder.path().join("value.h"), format!("#define VALUE {value}"))?;
        assert_eq!(start(&[(FOLDER, folder.path())]), format!("value {value}, 1 compiled"));
        assert_eq!(start(&[(FOLDER, folder.path())]), format!("value {value}, 0 compiled"));
    }
    Ok(Completion::Completed)
}

fn another_driver() -> Result<Completion> {
    let Some(loader) = loader() else {
        return Ok(Completion::ignored_with("the driver is not behind Linux's OpenCL loader"));
    };
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("value.h"), "#define VALUE 3")?;
    assert_eq!(start(&[(FOLDER, folder.path())]), "value 3, 1 compiled");
    for (change, compiles) in [("-DNOTHING", 0), ("-DREFUSES_BINARIES", 1), ("-DOTHER_DRIVER", 1)] {
        let arguments = [change.as_ref(), loader.as_ref()];
        let built = c_library("limited.so", include_str!("limited.c"), &arguments);
        let said = start(&[(FOLDER, folder.path()), (LIBRARY, &built.path().join("limited.so"))]);
        assert_eq!(said, format!("value 3, {compiles} compiled"), "with {change}");
    }
    Ok(Completion::Completed)
}
