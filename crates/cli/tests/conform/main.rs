//! `gangway conform` and `support-table`, as a vendor with a C plugin and no Rust uses them.

use rstest::rstest;
use serde_json::Value;
use std::fs;
use std::process::{Command, Output};
use tempfile::TempDir;

const COPIES: &str = "device::copy_round_trip device::copy_at_any_alignment";
const VALIDATE: &str = "--fail-on-stderr=^Validation.Error";

/// A folder to run in, with `npu.c` built as `npu.so`.
struct Vendor(TempDir);

impl Vendor {
    fn new() -> Self {
        let (folder, here) = (TempDir::new().unwrap(), env!("CARGO_MANIFEST_DIR"));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o", "npu.so", &format!("{here}/tests/conform/npu.c")]);
        cc.arg(format!("-I{here}/../../backends/plugin/include"));
        assert!(cc.current_dir(&folder).status().expect("a C compiler").success());
        fs::create_dir(folder.path().join("images")).unwrap();
        Self(folder)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn gangway(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gangway"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command
    }

    fn conform(&self, arguments: &str) -> Command {
        self.gangway(&format!("conform --device plugin:./npu.so --json {arguments}"))
    }
}

/// The outcome of each case, and all that was printed. The exit status must agree with them.
#[track_caller]
fn run(command: &mut Command) -> (Vec<String>, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let printed = String::from_utf8([&stdout[..], &stderr].concat()).unwrap();
    let report: Value = serde_json::from_slice(&stdout).unwrap_or_else(|_| panic!("{printed}"));
    let cases = report["cases"].as_array().unwrap().iter();
    let outcomes: Vec<String> = cases.map(|it| it["outcome"].as_str().unwrap().into()).collect();
    assert_eq!(status.code(), Some(outcomes.iter().any(|it| it == "failed").into()), "{printed}");
    (outcomes, printed)
}

#[test]
fn a_validation_message_fails_its_case_unless_that_is_expected() {
    let vendor = Vendor::new();
    assert_eq!(run(&mut vendor.conform(COPIES)).0, ["passed", "passed"]);
    let (outcomes, printed) = run(&mut vendor.conform(&format!("{COPIES} {VALIDATE}")));
    assert_eq!(outcomes, ["passed", "failed"]);
    for text in [
        "the worker printed: Validation Error: a copy of one byte",
        "\nValidation Error: a copy of one byte\n",
        "likely first cause: copies (`device::copy_at_any_alignment`)",
    ] {
        assert!(printed.contains(text), "{printed}");
    }
    vendor.write("known", "\u{feff}version 1\r\n# Ours\r\ndevice::copy_at_any_alignment bug 7");
    let expecting = format!("{COPIES} --expected-failures known");
    let (outcomes, printed) = run(&mut vendor.conform(&format!("{expecting} {VALIDATE}")));
    assert!(outcomes == ["passed", "expected_failure"] && printed.contains("bug 7"), "{printed}");
    assert_eq!(run(&mut vendor.conform(&expecting)).0, ["passed", "failed"]);
}

#[test]
fn what_a_plugin_prints_at_its_shutdown_is_checked_and_spares_the_json() {
    let vendor = Vendor::new();
    let mut command = vendor.conform(&format!("device::copy_round_trip {VALIDATE}"));
    let (outcomes, printed) = run(command.env("NPU_LEAKS", "1"));
    assert_eq!(outcomes, ["passed", "failed"]);
    assert!(printed.contains("worker::exits_cleanly"), "{printed}");
}

#[test]
fn a_plugin_with_no_compiler_runs_kernels_from_images() {
    let vendor = Vendor::new();
    let cases = "device::kernel_buffers_at_offsets images::kernel images::image";
    let (outcomes, printed) = run(&mut vendor.conform(cases));
    assert_eq!(outcomes, ["skipped"; 5]);
    assert!(printed.contains("supply the image `gw_test_image-3`"), "{printed}");

    run(&mut vendor
        .gangway(&format!("conform --device sim --json --export-kernels images {cases}")));
    assert!(vendor.read("images/gw_test_step.txt").contains("total[i] * 3u + x[i] + k"));
    assert!(vendor.read("images/gw_test_step.cl").contains("__global char* gw_base_total"));
    assert!(vendor.read("images/gw_test_image-5.cu").contains("x[i] * 5u"));
    vendor.write("images/gw_test_step.bin", "NPU step");
    vendor.write("images/gw_test_image-3.bin", "NPU scale 3");
    vendor.write("images/gw_test_image-5.bin", "NPU scale 5");
    let with_images = format!("{cases} --kernel-images images");
    assert_eq!(run(&mut vendor.conform(&with_images)).0, ["passed"; 5]);

    vendor.write("images/gw_test_step.bin", "garbled");
    let (outcomes, printed) = run(&mut vendor.conform(&with_images));
    assert!(outcomes[0] == "failed" && printed.contains("not an NPU image"), "{printed}");
}

#[rstest]
#[case("--expected-failures nowhere", "expected failures in nowhere: ")]
#[case("--expected-failures known", "known: line 2: there is no case \"device::nothing\"")]
#[case("--fail-on-stderr (", "the pattern \"(\"")]
#[case("--kernel-images nowhere", "nowhere: ")]
#[case("--kernel-images .", "it has no kernel image")]
#[case("--kernel-images images", "gw_test_step.bin: it is empty")]
#[case("--export-kernels known/kernels", "known/kernels: ")]
fn a_faulty_option_stops_the_run_before_its_first_case(#[case] option: &str, #[case] cause: &str) {
    let vendor = Vendor::new();
    vendor.write("known", "version 1\ndevice::nothing why");
    vendor.write("images/gw_test_step.bin", "");
    let output = vendor.gangway(&format!("conform --device sim {option}")).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{message}");
    assert!(message.starts_with("error: ") && message.contains(cause), "{message}");
}

#[test]
fn one_case_is_enough_for_the_table_of_features() {
    let vendor = Vendor::new();
    for (file, device) in [("a.json", "sim"), ("b.json", "plugin:./npu.so")] {
        let arguments = format!("conform --json --device {device} device::info_is_consistent");
        vendor.write(file, vendor.gangway(&arguments).output().unwrap().stdout);
    }
    let table = vendor.gangway("support-table --features a.json b.json").output().unwrap().stdout;
    let table = String::from_utf8(table).unwrap();
    for row in
        ["`kernels` | native | native", "`fill` | native | fallback", "`modules` | native | no"]
    {
        assert!(table.contains(&format!("| {row} |\n")), "{table}");
    }
    assert!(!table.contains("unknown"), "{table}");
}
