//! The forms that results take.

use gangway_conformance::{Report, support_table};
use gangway_core::ErrorKind;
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
