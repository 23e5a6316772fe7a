//! Compiles CUDA source with the installed clang. Each test is skipped if there is none, unless
//! `GANGWAY_REQUIRE` names `clang`.

#[cfg(unix)]
mod processes;

use gangway_compiler::clang::{Clang, Job, Optimize, Ptx};
use gangway_core::kernel::{Dialect, KernelSpec, ModuleSpec, Param};
use gangway_core::{DType, Error, ErrorKind, Result};
use gangway_test_support::trial_with_driver;
use libtest_mimic::{Arguments, Completion};
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

const BOTH: [Optimize; 2] = [Optimize::Yes, Optimize::No];

macro_rules! named {
    ($($test:path),* $(,)?) => { vec![$((stringify!($test), $test as fn())),*] };
}

fn main() {
    #[cfg(unix)]
    processes::act_as_child_if_asked();
    let mut tests = named![
        every_builtin_compiles_and_takes_the_users_line,
        an_ordinary_program_compiles,
        a_portable_body_compiles,
        lines_follow_the_source_and_its_headers,
        a_file_loads_however_it_was_saved,
        headers_in_memory_come_before_files_and_an_edit_is_seen,
        instances_have_their_symbols,
        a_source_may_declare_standard_names_or_assume_them,
        flags_change_the_code,
        an_architecture_is_honoured_or_refused,
        an_error_names_the_users_line,
        half_precision_comes_from_a_toolkit,
    ];
    #[cfg(unix)]
    tests.extend(named![
        processes::a_cache_hit_starts_none_and_no_file_is_left,
        processes::a_missing_clang_says_what_to_install,
    ]);
    let trials = tests.into_iter().map(|(name, test)| {
        let absent = |error: Error| Error::new(ErrorKind::DriverUnavailable, error.to_string());
        let run = move |_| {
            test();
            Ok(Completion::Completed)
        };
        trial_with_driver(name, "clang", move || Clang::find().map_err(absent), run)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}

fn module(text: &str) -> ModuleSpec {
    ModuleSpec::new("k.cu").source(Dialect::Cuda, text)
}

/// A module of one kernel, whose body is on line 1.
fn kernel(body: &str) -> ModuleSpec {
    module(&format!("extern \"C\" __global__ void k(float* x) {{ {body} }}"))
}

fn compile_with(spec: &ModuleSpec, optimize: Optimize, toolkit_folders: &[PathBuf]) -> Result<Ptx> {
    let (name, text) = (spec.name(), spec.source_for(Dialect::Cuda).unwrap());
    Clang::find()?.compile(&Job { name, text, options: spec.options(), optimize, toolkit_folders })
}

fn compile(spec: &ModuleSpec) -> Result<Ptx> {
    compile_with(spec, Optimize::Yes, &[])
}

/// The files that the line information names, each after its number.
fn files(ptx: &Ptx) -> impl Iterator<Item = (&str, &str)> {
    let files = ptx.text.lines().filter_map(|line| line.trim().strip_prefix(".file"));
    files.map(|file| file.trim().split_once(' ').unwrap()).map(|(n, it)| (n, it.trim_matches('"')))
}

/// The `file:line` of the first instruction that has `text` in it.
fn place_of(ptx: &Ptx, text: &str) -> String {
    let (before, _) = ptx.text.split_once(text).unwrap_or_else(|| panic!("{text}: {}", ptx.text));
    let mut words = before.rsplit_once(".loc\t").unwrap().1.split(' ');
    let file = words.next().and_then(|wanted| files(ptx).find(|(number, _)| *number == wanted));
    format!("{}:{}", file.unwrap().1, words.next().unwrap())
}

fn assert_only_the_users_lines(ptx: &Ptx) {
    assert_eq!(files(ptx).map(|(_, name)| name).collect::<BTreeSet<_>>(), ["k.cu"].into());
}

fn assert_fails(spec: &ModuleSpec, kind: ErrorKind, text: &str) {
    let error = compile(spec).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(text), "{error}");
}

fn every_builtin_compiles_and_takes_the_users_line() {
    for optimize in BOTH {
        let ptx = compile_with(&module(include_str!("builtins.cu")), optimize, &[]).unwrap();
        assert_only_the_users_lines(&ptx);
        for line in ptx.text.lines().filter(|line| line.starts_with(".extern")) {
            let provided = [" __gw_", " vprintf", " __assertfail", ".shared"];
            assert!(provided.iter().any(|name| line.contains(name)), "{line}");
        }
    }
}

fn an_ordinary_program_compiles() {
    for optimize in BOTH {
        let ptx = compile_with(&module(include_str!("program.cu")), optimize, &[]).unwrap();
        assert_only_the_users_lines(&ptx);
        assert!(ptx.text.contains(".entry _Z3sumPfm(") && !ptx.text.contains("main"));
    }
}

fn a_portable_body_compiles() {
    let spec = KernelSpec::new("halve", [Param::read_write("x", DType::F32)]).portable(
        "GW_FOR_EACH(i, 4) x[i] = gw_f16_to_f32(gw_f32_to_f16(exp(x[i]))); GW_BARRIER();",
    );
    let ptx = compile(&module(&spec.source_for(Dialect::Cuda).unwrap())).unwrap();
    assert!(ptx.text.contains(".entry halve(") && ptx.text.contains("__gw_expf"));
}

fn lines_follow_the_source_and_its_headers() {
    let source = "#include \"../util.h\"\n__global__ void k(int* x) {\natomicAdd(x, 1);\nwait();\n\
                  #line 70 \"body\"\n__threadfence();\n}";
    for (name, optimize) in ["kernels/my k.cu", "/src/k.cu"].into_iter().zip(BOTH) {
        let spec = ModuleSpec::new(name)
            .source(Dialect::Cuda, source)
            .header("../util.h", "\n__device__ void wait() { __syncwarp(); }");
        let ptx = compile_with(&spec, optimize, &[]).unwrap();
        assert_eq!(place_of(&ptx, "atom.add"), format!("{name}:3"));
        assert_eq!(place_of(&ptx, "bar.warp.sync"), "../util.h:2");
        assert_eq!(place_of(&ptx, "membar.gl"), "body:70");
    }
}

fn a_file_loads_however_it_was_saved() {
    let (source, header) =
        ("#include <a.h>\n__global__ void k() {\nA;\n}\n", "#define A \\\n__trap()\n");
    let saved = |text: &str| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
    let clean = compile(&module(source).header("a.h", header)).unwrap();
    assert_eq!(compile(&module(&saved(source)).header("a.h", saved(header))).unwrap(), clean);
    assert_eq!(place_of(&clean, "trap;"), "k.cu:3");
}

fn headers_in_memory_come_before_files_and_an_edit_is_seen() {
    let folder = tempfile::tempdir().unwrap();
    let spec = module("#include \"n.h\"\n__global__ void k(int* x) { *x = N + T; }")
        .include_folder(folder.path())
        .define("T", 1000);
    for value in [23, 456] {
        fs::write(folder.path().join("n.h"), format!("\u{feff}#define N {value}")).unwrap();
        assert!(compile(&spec).unwrap().text.contains(&format!(" {};", 1000 + value)));
    }
    assert!(compile(&spec.header("n.h", "#define N 789")).unwrap().text.contains(" 1789;"));
}

fn instances_have_their_symbols() {
    let spec =
        module("namespace n { template <class T, int N> __global__ void k(T* x) { *x = N; } }");
    let (asked, symbol) = ("n::k<float, 2>", "_ZN1n1kIfLi2EEEvPT_");
    let ptx = compile(&spec.clone().instantiate(asked)).unwrap();
    assert_eq!(ptx.instances, [(asked.into(), symbol.into())]);
    assert!(ptx.text.contains(&format!(".entry {symbol}(")) && !ptx.text.contains("__gw_"));
    assert_fails(&spec.instantiate("n::k<2>"), ErrorKind::KernelBuild, "<instance n::k<2>>");
}

fn a_source_may_declare_standard_names_or_assume_them() {
    let uses = "__global__ void k(float* x, uint64_t i) { x[i] = INFINITY; }";
    let declares = "typedef unsigned long long uint64_t;\nconstexpr float INFINITY = 1;\n";
    assert!(compile(&module(&format!("{declares}{uses}"))).unwrap().text.contains("_Z1kPfy"));
    assert!(compile(&module(uses)).unwrap().text.contains("_Z1kPfm"));
    assert!(compile(&kernel("*x = ex\\\npf(*x);")).unwrap().text.contains("__gw_expf"));
}

fn flags_change_the_code() {
    let spec = kernel("x[0] = expf(x[1]) * x[2] + x[3]; assert(x[4]);");
    let plain = compile(&spec).unwrap().text;
    for (flag, gone) in
        [("--use_fast_math", "__gw_expf"), ("--fmad=false", "fma."), ("-DNDEBUG", "__assertfail")]
    {
        let text = compile(&spec.clone().flag(Dialect::Cuda, flag)).unwrap().text;
        assert!(plain.contains(gone) && !text.contains(gone), "{flag}: {text}");
    }
    let unmarked = module("int one() { return 1; }\n__global__ void k(int* x) { *x = one(); }");
    compile(&unmarked.flag(Dialect::Cuda, "-default-device")).unwrap();
    assert_fails(&spec.define("A", "1\n2"), ErrorKind::InvalidArgument, "line break");
}

fn an_architecture_is_honoured_or_refused() {
    let on = |name| kernel("").architecture(Dialect::Cuda, name);
    assert!(compile(&kernel("")).unwrap().text.contains(".target sm_80"));
    assert!(compile(&on("compute_70")).unwrap().text.contains(".target sm_70"));
    assert_fails(&on("sm_999"), ErrorKind::Unsupported, "does not know the architecture `sm_999`");
}

fn an_error_names_the_users_line() {
    assert_fails(&kernel("\n\nx[0] = missing;"), ErrorKind::KernelBuild, "\nk.cu:3:8: error: ");
    let of_host = module("__host__ int two();\n__global__ void k(int* x) { *x = two(); }");
    assert_fails(&of_host, ErrorKind::KernelBuild, "k.cu:2:");
    let in_header = module("#include <a.h>").header("a.h", "\nnot C");
    assert_fails(&in_header, ErrorKind::KernelBuild, "\na.h:2:1: error: ");
}

fn half_precision_comes_from_a_toolkit() {
    let spec = module("#include <cuda_fp16.h>\n__global__ void k() {\nfrom_toolkit();\n}");
    assert_fails(&spec, ErrorKind::KernelBuild, "install a CUDA toolkit, or NVIDIA's pip wheel");
    let folder = tempfile::tempdir().unwrap();
    let header = "static __device__ void from_toolkit() { __trap(); }";
    fs::write(folder.path().join("cuda_fp16.h"), header).unwrap();
    let ptx = compile_with(&spec, Optimize::No, &[folder.path().into()]).unwrap();
    assert_eq!(place_of(&ptx, "trap;"), "k.cu:3");
}
