//! The binary, run as a user runs it.

use rstest::rstest;
use serde_json::{Value, json};
use std::fs;
use std::process::{Command, Output, Stdio};
use tempfile::TempDir;

/// The SHA-256 of `abc` and of nothing, from FIPS 180's examples.
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const NOTHING: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

const HOSTILE_NAME: &str = "重み\u{1b}[2J\u{9b}\u{7f}\n😀";
const CASE: &str = "device::info_is_consistent";

/// A folder to run in, with a small checkpoint.
struct Workplace(TempDir);

impl Workplace {
    fn new() -> Self {
        let header = json!({
            "empty": {"dtype": "BF16", "shape": [2, 0], "data_offsets": [0, 0]},
            HOSTILE_NAME: {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        });
        let header = header.to_string();
        let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), b"abc"].concat();
        let place = Self(TempDir::new().unwrap());
        place.write("model.safetensors", &file);
        place.write("cut", &file[..file.len() - 1]);
        place
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gangway"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command
    }

    /// The standard output of a command that succeeds.
    #[track_caller]
    fn text(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }
}

#[test]
fn devices_gives_each_backend_its_devices_or_a_reason() {
    let place = Workplace::new();
    let (inventory, text) = (place.json("devices"), place.text("devices"));
    let backends = inventory["backends"].as_array().unwrap();
    let names: Vec<_> = backends.iter().map(|backend| &backend["name"]).collect();
    assert_eq!(names, ["cuda", "hip", "opencl", "plugin", "sim"]);
    for backend in backends {
        assert_eq!(backend["devices"] == json!([]), backend["reason"].is_string(), "{backend}");
        assert!(text.lines().any(|line| line.starts_with(backend["name"].as_str().unwrap())));
    }
    assert_eq!(backends[4]["devices"][0]["device"], "sim:0");
    let (sim, uuid) = (&backends[4]["devices"][0], "47616e67-7761-7920-7369-6d2000000000");
    assert_eq!((&sim["uuid"], sim.get("pci_address")), (&json!(uuid), Some(&Value::Null)));
    assert!(text.contains(&format!("UUID {uuid}")), "{text}");
    assert_eq!(place.json("load .")["device"], inventory["auto"]);
}

#[rstest]
fn load_describes_each_tensor(#[values("model.safetensors", ".")] path: &str) {
    let place = Workplace::new();
    let mut loaded = place.json(&format!("load {path} --device sim --checksums"));
    assert!(loaded["seconds"].take().as_f64().unwrap() > 0.0);
    let tensors = json!([
        {"name": "empty", "dtype": "BF16", "shape": [2, 0], "sha256": NOTHING},
        {"name": HOSTILE_NAME, "dtype": "F6_E2M3", "shape": [4], "sha256": ABC},
    ]);
    assert_eq!(loaded, json!({"device": "sim:0", "bytes": 3, "seconds": null, "tensors": tensors}));
    let unchecked = place.json(&format!("load {path} --device sim"));
    assert_eq!(unchecked["tensors"][1].get("sha256"), Some(&Value::Null));
}

#[test]
fn load_selects_and_converts() {
    let place = Workplace::new();
    let loaded = place.json("load . --device sim --dtype f8_e4m3 --select e*y --select 重*");
    let types = [0, 1].map(|index| loaded["tensors"][index]["dtype"].clone());
    assert_eq!(types, ["F8_E4M3", "F6_E2M3"]);
    let loaded = place.json("load . --device sim --select e?pty");
    assert_eq!((loaded["tensors"].as_array().unwrap().len(), &loaded["bytes"]), (1, &json!(0)));
}

#[rstest]
fn a_name_cannot_drive_the_terminal(#[values("", " --json")] format: &str) {
    let text = Workplace::new().text(&format!("load . --device sim --checksums{format}"));
    assert!(text.contains(ABC) && text.contains("[2J"), "{text}");
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let place = Workplace::new();
    let output =
        place.command("load . --device sim").stdout(writer).stderr(Stdio::piped()).output();
    let output = output.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[rstest]
#[case("load model.safetensors cut --device sim", "cut: the file is truncated")]
#[case("load . --device sim --dtype i8", "cannot convert to I8")]
#[case("load . --device sim --select empt", "no tensor's name matches `empt`")]
#[case("load cut --device sim --json", "cut: the file is truncated")]
#[case("load nowhere --device sim --json", "nowhere: no such file")]
#[case("load . --device tpu --json", "\"tpu\" names no device")]
#[case("load . --device cuda:4000 --json", "cannot open cuda:4000")]
#[case("conform --device cuda:4000 --json", "cannot open cuda:4000")]
#[case("conform --device plugin:./absent.so", "absent.so")]
#[case("conform --device sim nothing:: --json", "no case's id has \"nothing::\"")]
#[case("conform --device sim --junit nowhere/report.xml", "nowhere/report.xml")]
#[case("support-table nowhere.json", "nowhere.json")]
fn an_error_goes_to_standard_error_alone(#[case] arguments: &str, #[case] cause: &str) {
    let place = Workplace::new();
    let output = place.command(arguments).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{message}");
    assert!(message.starts_with("error: ") && message.contains(cause), "{message}");
}

#[test]
fn conform_reports_as_text_json_and_junit() {
    let place = Workplace::new();
    let mut report = place.json(&format!("conform --device sim {CASE} --junit report.xml"));
    let capabilities = report.as_object_mut().unwrap().remove("capabilities").unwrap();
    assert_eq!(capabilities["fill"], true);
    let cases = json!([{"id": CASE, "outcome": "passed", "reason": null}]);
    assert_eq!(report, json!({"device": "sim:0", "cases": cases}));
    let junit = fs::read_to_string(place.0.path().join("report.xml")).unwrap();
    assert!(junit.contains(r#"tests="1" failures="0""#) && junit.contains(CASE), "{junit}");
    let text = place.text(&format!("conform --device sim {CASE}"));
    assert!(text.contains(CASE) && text.contains("sim:0: 1 passed, 0 failed"), "{text}");
}

#[test]
fn reports_become_the_support_table() {
    let place = Workplace::new();
    for (file, device) in [("a.json", "sim"), ("b.json", "sim:no-graphs")] {
        place.write(file, place.text(&format!("conform --device {device} graph_capture:: --json")));
    }
    let table = place.text("support-table a.json b.json");
    let rows: Vec<Vec<_>> =
        table.lines().map(|row| row.split('|').map(str::trim).collect()).collect();
    assert_eq!(rows[0][1..4], ["Area", "`sim:0`", "`sim:no-graphs`"]);
    assert!(rows[2][2].contains("passed") && rows[2][3].ends_with("skipped"), "{table}");
}

/// Copies one of the sample checkpoints that the real tools wrote.
fn copy_sample(place: &Workplace, name: &str, copy: &str) {
    let path = format!("{}/../params/tests/samples/{name}", env!("CARGO_MANIFEST_DIR"));
    place.write(copy, fs::read(path).unwrap());
}

#[test]
fn load_counts_tied_tensors_once() {
    let place = Workplace::new();
    copy_sample(&place, "pytorch/views.pt", "views");
    assert_eq!(place.json("load views --device sim --select base --select tied")["bytes"], 24 * 4);
}

#[test]
fn inspect_lists_tensors_and_metadata() {
    let place = Workplace::new();
    copy_sample(&place, "gguf/model.gguf", "quantised");
    copy_sample(&place, "pytorch/strided.pt", "strided");
    let arguments = "inspect quantised strided model.safetensors";
    let (inspected, text) = (place.json(arguments), place.text(arguments));

    assert_eq!(inspected["formats"], json!(["gguf", "pytorch", "safetensors"]));
    assert_eq!(inspected["metadata"]["u64"], json!({"type": "U64", "value": u64::MAX}));
    assert_eq!(inspected["metadata"]["nested"], json!({"type": "[Array]", "value": [[1, 2], [3]]}));
    let tensors = inspected["tensors"].as_array().unwrap();
    let named = |name: &str| tensors.iter().find(|tensor| tensor["name"] == name).unwrap();
    let quantised = json!({
        "name": "Q4_0", "dtype": "U8", "shape": [2, 36], "bytes": 72, "encoding": "Q4_0",
        "logical_shape": [2, 64], "strides": null, "file": "quantised",
    });
    assert_eq!(*named("Q4_0"), quantised);
    assert_eq!(named("transposed")["strides"], json!([1, 6]));
    assert_eq!(named(HOSTILE_NAME)["bytes"], 3);

    for line in [
        r#"tokens: [String] = ["a", "重み", ""]"#,
        "Q4_0    [2, 64]                  72 B  Q4_0",
        "F32     [6, 4]                   96 B  transposed  (strides [1, 6])",
    ] {
        assert!(text.lines().any(|it| it == line), "{text}");
    }
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
}

#[test]
fn load_takes_every_format() {
    let place = Workplace::new();
    copy_sample(&place, "paddle/model.json", "weights.json");
    for (sample, count) in [
        ("gguf/model.gguf", 10),
        ("pytorch/views.pt", 8),
        ("paddle/nested.pdparams", 2),
        ("paddle/model.pdiparams", 4),
    ] {
        copy_sample(&place, sample, "weights");
        let loaded = place.json("load weights --device sim");
        assert_eq!(loaded["tensors"].as_array().unwrap().len(), count, "{sample}");
    }
}
