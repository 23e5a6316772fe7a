//! Patterns in what a worker prints, and the environment that it gets.

use crate::{Before, FILTER, QUICK, assert_case, check, command, report_of, sim};
use gangway_conformance::{Target, Verdict};
use gangway_core::layer::Call;
use gangway_core::{Capability, Error, ErrorKind};
use std::env;
use std::io::{self, Write};
use std::sync::Once;

/// Far more than a pipe holds.
const FLOOD: usize = 3 << 20;

pub(crate) fn target(name: &str) -> Option<Target> {
    let trap = |action: fn()| {
        let trap = move || Before(Call::DeviceAddress, action);
        Target::new(name, move || Ok(sim()?.without(Capability::Kernels).layered(trap())))
    };
    let target = match name {
        "warns" => trap(|| eprintln!("harmless\nerror: VUID-7")),
        "warns_as_expected" => trap(|| eprintln!("VUID-7"))
            .expect_failure("allocator::addresses_are_aligned_and_apart", "bug 14"),
        "warns_through_c" => trap(|| _ = unsafe { libc::printf(c"VUID-%d".as_ptr(), 7) }),
        "warns_and_crashes" => trap(|| {
            eprint!("VUID-7");
            std::process::abort();
        }),
        "floods" => trap(|| {
            static ONCE: Once = Once::new();
            let flood = || [&vec![0xff; FLOOD][..], b"VUID-7"].concat();
            ONCE.call_once(|| io::stderr().write_all(&flood()).unwrap());
        }),
        "warns_at_both_ends" => Target::new(name, || {
            extern "C" fn at_exit() {
                unsafe { libc::puts(c"VUID-9 at exit".as_ptr()) };
            }
            static ONCE: Once = Once::new();
            ONCE.call_once(|| {
                eprintln!("VUID-8 at opening");
                unsafe { libc::atexit(at_exit) };
            });
            sim()
        }),
        "leaks_as_expected" => {
            return Some(
                target("warns_at_both_ends")?.expect_failure("worker::exits_cleanly", "bug 15"),
            );
        }
        "tells_its_environment" => Target::new(name, || {
            let seen = ["HARNESS_KEPT", "HARNESS_CUT"].map(|name| env::var(name).unwrap());
            Err(Error::new(ErrorKind::DriverUnavailable, seen.join(" and ")))
        })
        .envs([("HARNESS_CUT".into(), "first:second".into())]),
        _ => return None,
    };
    Some(target.fail_on_stderr("never printed").fail_on_stderr(r"VUID-\d"))
}

/// Only the middle case fails, with `reason`. Returns what went to standard error.
#[track_caller]
fn assert_blamed(name: &str, reason: &str) -> String {
    let (report, stderr) = check(name, FILTER);
    assert_case(&report, 1, Verdict::Failed, reason);
    assert_eq!(report.count(Verdict::Failed), 1, "{report}");
    stderr
}

pub(crate) const TESTS: &[(&str, fn())] = &[
    ("a_pattern_fails_the_case_that_printed_it", || {
        let stderr = assert_blamed("warns", "the worker printed: error: VUID-7\n");
        assert!(stderr.starts_with("harmless\nerror: VUID-7\n"), "{stderr}");
        assert_case(&check("warns_as_expected", FILTER).0, 1, Verdict::ExpectedFailure, "bug 14");
    }),
    ("what_c_has_buffered_counts_for_its_own_case", || {
        assert_blamed("warns_through_c", "the worker printed: VUID-7");
    }),
    ("a_crash_keeps_its_last_words", || {
        let stderr = assert_blamed("warns_and_crashes", ")\nthe worker printed: VUID-7");
        assert_eq!(stderr, "VUID-7");
    }),
    ("a_flood_of_bytes_is_searched_and_passed_on", || {
        let stderr = assert_blamed("floods", "\u{fffd}VUID-7");
        assert_eq!(stderr.chars().count(), FLOOD + "VUID-7".len());
    }),
    ("opening_and_exiting_have_entries_of_their_own", || {
        let report = check("warns_at_both_ends", QUICK).0;
        let ids: Vec<_> = report.cases.iter().map(|case| &case.id).collect();
        assert_eq!(ids, [QUICK, "worker::opens_cleanly", "worker::exits_cleanly"]);
        assert_case(&report, 0, Verdict::Passed, "");
        assert_case(&report, 1, Verdict::Failed, "VUID-8 at opening");
        assert_case(&report, 2, Verdict::Failed, "VUID-9 at exit");
        let own = check("warns_at_both_ends", "device::reopens_after_closing").0;
        assert_case(&own, 0, Verdict::Failed, "VUID-9 at exit");
        assert_case(&check("leaks_as_expected", QUICK).0, 2, Verdict::ExpectedFailure, "bug 15");
        assert!(!command("test", "warns_at_both_ends", QUICK).output().unwrap().status.success());
    }),
    ("workers_get_the_targets_variables_over_the_inherited_ones", || {
        let mut run = command("check", "tells_its_environment", QUICK);
        let report = report_of(run.env("HARNESS_KEPT", "kept").env("HARNESS_CUT", "first")).0;
        assert_case(&report, 0, Verdict::Skipped, "kept and first:second");
    }),
];
