//! The forms that results take.

use gangway_conformance::{Report, feature_table, support_table};
use gangway_core::{Capability, ErrorKind};
use rstest::rstest;
use serde_json::{Value, json};

fn npu() -> Value {
    json!({"device": "npu:0", "cases": [
        {"id": "device::a", "outcome": "passed", "reason": null},
        {"id": "device::b", "outcome": "failed", "reason": "saw <1> & \"2\"\n\u{1b}[0m"},
        {"id": "graphs::c", "outcome": "skipped", "reason": "no graphs"},
        {"id": "graphs::d", "outcome": "expected_failure", "reason": "a driver bug"},
    ]})
}

fn report(json: &Value) -> Report {
    Report::from_json(&json.to_string()).unwrap()
}

#[test]
fn json_has_the_documented_shape() {
    assert_eq!(serde_json::from_str::<Value>(&report(&npu()).to_json()).unwrap(), npu());
    assert_eq!(Report::from_json("{}").unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn text_gives_each_reason_and_the_counts() {
    let text = report(&npu()).to_string();
    assert!(text.starts_with("passed  device::a\nfailed  device::b\n        saw <1>"), "{text}");
    assert!(text.ends_with("\nnpu:0: 1 passed, 1 failed, 1 skipped, 1 expected to fail"), "{text}");
}

#[test]
fn junit_escapes_what_xml_cannot_hold() {
    let reason = "saw &#60;1&#62; &#38; &#34;2&#34;&#10;\u{fffd}[0m";
    let expected = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="npu:0" tests="4" failures="1" errors="0" skipped="2" time="0.000">
    <testcase classname="npu:0" name="device::a" time="0.000"></testcase>
    <testcase classname="npu:0" name="device::b" time="0.000"><failure message="{reason}">{reason}</failure></testcase>
    <testcase classname="npu:0" name="graphs::c" time="0.000"><skipped message="no graphs"/></testcase>
    <testcase classname="npu:0" name="graphs::d" time="0.000"><skipped message="expected failure: a driver bug"/></testcase>
  </testsuite>
</testsuites>
"#
    );
    assert_eq!(report(&npu()).to_junit(), expected);
}

#[test]
fn the_support_table_has_a_column_for_each_report() {
    let other = json!({"device": "a|b", "cases": [{"id": "device::a", "outcome": "passed"}]});
    let expected = "\
| Area | `npu:0` | `a\\|b` |
|---|---|---|
| `device` | 1 passed, 1 **failed** | 1 passed |
| `graphs` | 1 expected to fail, 1 skipped | not run |

- `npu:0`, `device::b`, failed: saw <1> & \"2\"
- `npu:0`, `graphs::d`, expected failure: a driver bug
";
    assert_eq!(support_table(&[report(&npu()), report(&other)]), expected);
}

#[test]
fn a_first_cause_is_in_the_summary_and_the_json() {
    let mut json = npu();
    json["first_cause"] = json!({"id": "device::b", "part": "events"});
    json["capabilities"] = json!({"fill": true});
    let report = Report::from_json(&format!("\u{feff}{json}\r\n")).unwrap();
    assert!(report.summary().ends_with("to fail; likely first cause: events (`device::b`)"));
    assert_eq!(serde_json::from_str::<Value>(&report.to_json()).unwrap(), json);
}

/// A report that lists every capability, and claims those given.
fn claiming(claimed: &[&str]) -> Value {
    let names = Capability::ALL.iter().map(|it| it.name());
    let listed: Value = names.map(|name| (name, claimed.contains(&name))).collect();
    json!({"device": "npu", "cases": [], "capabilities": listed})
}

#[track_caller]
fn assert_cell(table: &str, feature: &str, cell: &str) {
    assert!(table.contains(&format!("\n| `{feature}` | {cell} |\n")), "{table}");
}

#[rstest]
#[case(&["fill"], "fill", "native")]
#[case(&[], "fill", "fallback")]
#[case(&[], "kernels", "no")]
#[case(&["kernels"], "resizable_launches", "fallback")]
#[case(&[], "resizable_launches", "no")]
fn a_feature_is_native_a_fallback_or_absent(
    #[case] claimed: &[&str],
    #[case] feature: &str,
    #[case] cell: &str,
) {
    let table = feature_table(&[report(&claiming(claimed))]);
    assert_cell(&table, feature, cell);
    assert!(table.starts_with("| Feature | `npu` |\n|---|---|\n") && table.ends_with("|\n"));
}

#[test]
fn a_native_feature_shows_its_failures() {
    let mut json = claiming(&["fill", "kernels"]);
    json["cases"] = json!([{"id": "device::fill_of_megabytes", "outcome": "failed"}]);
    let table = feature_table(&[report(&json)]);
    assert_cell(&table, "fill", "native, 1 **failed**");
    assert_cell(&table, "kernels", "native");
}

#[test]
fn the_features_of_a_released_report_are_inferred() {
    let lacks = "the backend does not claim `native_graphs` or `kernels`";
    let table = feature_table(&[report(&json!({"device": "old", "cases": [
        {"id": "device::fill_of_megabytes", "outcome": "passed", "reason": null},
        {"id": "device::copy_many", "outcome": "failed", "reason": "the backend did not open"},
        {"id": "graph_capture::kernel_nodes", "outcome": "skipped", "reason": lacks},
    ]}))]);
    assert_cell(&table, "fill", "native");
    assert_cell(&table, "native_graphs", "fallback");
    assert_cell(&table, "kernels", "no");
    assert_cell(&table, "batched_copies", "unknown");
    assert_cell(&table, "modules", "unknown");
    assert!(
        table.contains("\n\n- `old`: ") && table.contains("inferred from its cases"),
        "{table}"
    );
}

#[test]
fn a_report_of_another_version_says_what_it_cannot_show() {
    let (mut older, mut newer) = (claiming(&[]), claiming(&[]));
    older["capabilities"].as_object_mut().unwrap().remove("modules");
    newer["capabilities"]["teleport"] = true.into();
    let table = feature_table(&[report(&older), report(&newer)]);
    assert_cell(&table, "modules", "unknown | no");
    assert!(table.contains("none of the unknown features") && table.contains("`teleport`"));
}
