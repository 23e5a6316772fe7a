//! The command, its settings, and what the driver refuses.

use crate::support::*;
use crate::{Case, FOUND, cases, expect};
use libtest_mimic::{Failed, Trial};
use std::path::Path;
use std::process::Command;

const COMMAND: &str = env!("CARGO_BIN_EXE_gangway-cuda-mock");
const BUGGY: &str = "programs::bugs::free_in_use";

pub(crate) const CASES: &[Case] = cases! {
    another_function => 0, "cuMemPoolCreate: the mock driver does not support this function";
    the_runtimes_table => 0, "cuGetExportTable";
    a_cubin => 0, "this is a cubin", "nvcc --ptx";
    wide_text => 0, "the text is UTF-16";
    an_instruction_that_is_lacking => 0, "cannot run the kernel", "`tex";
    a_module_file => 0;
    no_gpus, "--gpus", "0" => 0;
    small_gpus, "--gpus", "3", "--memory-mib", "1", "--capability", "7.5" => 0;
    an_old_driver, "--driver", "12.0" => 0, "PTX 8.1 is too new for a CUDA 12.0 driver";
    the_second_allocation_fails, "--fail", "cuMemAlloc:2:2" => 0, "cuMemAlloc_v2: fails with status 2";
    an_injected_fault_sticks, "--fail", "cuStreamCreate:1:700" => 0, "fails with status 700";
    one_call, "--trace" => 0, "cuInit -> 0";
    one_call, "--fail", "cuMemAloc" => 2, "`cuMemAloc` is neither";
    one_call, "--fail", "any:0" => 2, "counted from 1";
    one_call, "--driver", "12" => 2, "two numbers";
    a_childs_finding_is_ignored => FOUND, "use after free", "one of its processes had a finding";
    a_childs_finding_is_ignored, "--exit-code", "3" => 3, "use after free";
    a_childs_finding_is_ignored, "--exit-code", "0" => 0, "use after free";
    a_child_may_have_findings => 0, "use after free";
};

fn another_function() {
    start();
    assert_eq!(cu!(cuMemPoolCreate(0, 0)), 801);
}

fn the_runtimes_table() {
    start();
    assert_eq!(cu!(cuGetExportTable(0, 0)), 801);
}

fn a_cubin() {
    start();
    assert_eq!(cu!(cuModuleLoadData(&mut 0_u64, b"\x7fELF\x02\x01\x01\0")), 209);
}

/// Windows PowerShell's `>` writes this.
fn wide_text() {
    start();
    assert_eq!(cu!(cuModuleLoadData(&mut 0_u64, b"\xff\xfe.\0v\0")), 200);
}

fn an_instruction_that_is_lacking() {
    start();
    let texture = ".reg .b32 a; .reg .b64 t; tex.1d.v4.u32.s32 {a, a, a, a}, [t, {a}];";
    let module = load(&PTX.replace("trap;", texture)).1;
    let status = |name| launch(0, new!(cuModuleGetFunction(module, name)), device(0), 0, 1);
    assert_eq!([c"set", c"stop"].map(status), [0, 801]);
}

/// As Windows saves it, under a name that is not UTF-8.
fn a_module_file() {
    use std::os::unix::ffi::OsStrExt;
    start();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(std::ffi::OsStr::from_bytes(b"k\xe9.ptx"));
    std::fs::write(&path, format!("\u{feff}{}", PTX.replace('\n', "\r\n"))).unwrap();
    let module = new!(cuModuleLoad(&*std::ffi::CString::new(path.as_os_str().as_bytes()).unwrap()));
    assert_eq!(new!(cuModuleGetFunctionCount(module)), 5);
}

fn no_gpus() {
    assert_eq!(cu!(cuInit(0)), 100);
}

fn small_gpus() {
    start();
    assert_eq!(new!(cuDeviceGetCount()), 3);
    assert_eq!([75, 76].map(|which| new!(cuDeviceGetAttribute(which, 2))), [7, 5]);
    let all = new!(cuMemAlloc_v2(1 << 20));
    assert_eq!(cu!(cuMemAlloc_v2(&mut 0_u64, 1)), 2);
    ok!(cuMemFree_v2(all));
    assert_eq!(new!(cuMemGetInfo_v2(0)), 1 << 20);
}

fn an_old_driver() {
    start();
    assert_eq!(new!(cuDriverGetVersion()), 12_000);
    let functions = ["cuGraphExecUpdate_v2", "cuCtxSetFlags", "cuMemcpyBatchAsync"];
    assert_eq!(functions.map(has_function), [true, false, false]);
    assert_eq!(["8.0", "8.1"].map(|version| load(&PTX.replace("7.0", version)).0), [0, 222]);
}

fn the_second_allocation_fails() {
    start();
    assert_eq!([0; 3].map(|_| cu!(cuMemAlloc_v2(&mut 0_u64, 1))), [0, 2, 0]);
}

fn an_injected_fault_sticks() {
    start();
    assert_eq!([cu!(cuStreamCreate(&mut 0_u64, 0)), cu!(cuCtxSynchronize())], [700; 2]);
}

fn one_call() {
    ok!(cuInit(0));
}

fn a_childs_finding_is_ignored() {
    on_the_machine(BUGGY).status().unwrap();
}

fn a_child_may_have_findings() {
    let status = on_the_machine(BUGGY).env("GANGWAY_CUDA_MOCK_EXIT_CODE", "0").status();
    assert!(status.unwrap().success());
}

pub(crate) fn trials() -> [Trial; 5] {
    let shell = |script: &str| Command::new(COMMAND).args(["sh", "-c", script]).output();
    [
        Trial::test("command::the_programs_code_stands", move || expect(&shell("exit 7")?, 7, &[])),
        Trial::test("command::a_signal_reaches_the_program", move || {
            expect(&shell("kill $PPID; exec sleep 60")?, 128 + 15, &[])
        }),
        Trial::test("command::a_missing_program_is_named", || {
            let output = Command::new(COMMAND).arg("no-such-program").output()?;
            expect(&output, 125, &["cannot run `no-such-program`"])
        }),
        Trial::test("command::the_folder_is_removed", move || {
            let folder = String::from_utf8(shell("echo ${LD_LIBRARY_PATH%%:*}")?.stdout)?;
            assert!(folder.contains("gangway-cuda-mock") && !Path::new(folder.trim()).exists());
            Ok(())
        }),
        Trial::test("command::a_stray_copy_has_no_devices", a_stray_copy_has_no_devices),
    ]
}

/// The library has a driver's name and is on the path, but the command did not put it there.
fn a_stray_copy_has_no_devices() -> Result<(), Failed> {
    let folder = tempfile::tempdir()?;
    let library = std::env::current_exe()?.with_file_name("libgangway_cuda_mock.so");
    std::os::unix::fs::symlink(library, folder.path().join("libcuda.so.1"))?;
    let mut program = on_the_machine("programs::command::no_gpus");
    program.env("LD_LIBRARY_PATH", folder.path()).env_remove("GANGWAY_CUDA_MOCK_FINDINGS");
    expect(&program.output()?, 0, &["has devices only under the `gangway-cuda-mock` command"])
}
