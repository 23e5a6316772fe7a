//! The harness itself: what becomes of crashes, hangs, stray output, missing drivers and expected
//! failures. Each test runs this program again as a user's test, with one of the targets below.

#![allow(
    unsafe_op_in_unsafe_fn,
    clippy::undocumented_unsafe_blocks,
    reason = "these targets misbehave on purpose, each in a worker of its own"
)]

mod causes;
mod kernels;
mod printing;

use gangway_conformance::{Report, Target, Verdict};
use gangway_core::fault::{Fault, FaultInjector};
use gangway_core::kernel::KernelSpec;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Backend, ByteSize, Capability, DeviceClass, DeviceInfo, Error, ErrorKind, KernelHandle,
    MemoryInfo, Ordinal, Result,
};
use libtest_mimic::{Arguments, Trial};
use std::io::Write;
use std::process::{Command, ExitCode, Output};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, thread};

/// Selects three cases. The second calls `device_address`, and the third needs kernels.
const FILTER: &str = "allocator::allocations_are_whole_and_apart \
                      allocator::addresses_are_aligned_and_apart \
                      allocator::address_is_what_kernels_see";
const QUICK: &str = "device::copy_round_trip";

fn sim() -> Result<Backend> {
    gangway_sim::open(Ordinal(0))
}

/// Does something before each call of one method.
struct Before(Call, fn());

// SAFETY: every call that is reached is forwarded unchanged.
unsafe impl Layer for Before {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        if call == self.0 {
            self.1();
        }
        proceed()
    }
}

/// Has no body for the built-in multiplications.
struct NoMultiply;

// SAFETY: a backend may lack a body for any kernel.
unsafe impl Layer for NoMultiply {
    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        if spec.name().starts_with("gw_mul") {
            return Err(Error::unsupported(spec.name()));
        }
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().load_kernel(spec) }
    }
}

/// A CPU device that reports the machine's free memory, while another process takes ever more.
#[derive(Default)]
struct BusyHost(AtomicUsize);

// SAFETY: it changes only what is reported.
unsafe impl Layer for BusyHost {
    fn describe(&self, info: &mut DeviceInfo) {
        info.class = DeviceClass::Cpu;
    }

    fn memory_info(&self, inner: &Backend) -> Result<MemoryInfo> {
        let (total, taken) = (inner.info().total_memory, self.0.fetch_add(24, Ordering::Relaxed));
        Ok(MemoryInfo::new(total, Some(total - ByteSize::mib(taken))))
    }
}

fn target(name: &str) -> Target {
    let trap = |action: fn()| {
        Target::new(name, move || {
            static ANNOUNCED: std::sync::Once = std::sync::Once::new();
            ANNOUNCED.call_once(|| eprintln!("a worker started"));
            Ok(sim()?.without(Capability::Kernels).layered(Before(Call::DeviceAddress, action)))
        })
    };
    match name {
        "sound" => trap(|| ()),
        "crashes" => trap(|| std::process::abort()),
        "panics" => trap(|| assert_eq!(1 + 1, 3, "arithmetic")),
        "hangs" => trap(|| {
            loop {
                thread::park()
            }
        })
        .timeout(Duration::from_secs(3)),
        "chatters" => trap(|| {
            print!("{{\"Ended\": half a line on stdout");
            std::io::stdout().flush().unwrap();
            eprintln!("a line on stderr");
        }),
        "faults" => Target::new(name, || {
            eprintln!("opened in {}", std::process::id());
            let (backend, faults) = FaultInjector::wrap(sim()?.without(Capability::Kernels));
            faults.fail_nth(Call::DeviceAddress, 0, Fault::DeviceLost);
            Ok(backend)
        }),
        "exits_badly" => Target::new(name, || {
            extern "C" fn at_exit() {
                std::process::abort();
            }
            // SAFETY: the function lasts as long as the process.
            unsafe { libc::atexit(at_exit) };
            sim()
        }),
        "absent:0" => {
            Target::new(name, || Err(Error::new(ErrorKind::DriverUnavailable, "no libnpu")))
                .expect_failure(QUICK, "never reached")
        }
        "unopenable" => Target::new(name, || Err(Error::new(ErrorKind::NoSuchDevice, "no npu:7"))),
        "known_bad" => {
            target("crashes").expect_failure("allocator::addresses_are_aligned_and_apart", "bug 12")
        }
        "wrongly_doubted" => Target::new(name, sim).expect_failure(QUICK, "bug 13"),
        "audited" => Target::new(name, sim).audit(|| Err(Error::new(ErrorKind::InUse, "a leak"))),
        "kernelless" => Target::new(name, || Ok(sim()?.without(Capability::Kernels))),
        "no_multiply" => Target::new(name, || Ok(sim()?.layered(NoMultiply))),
        "busy_host" => Target::new(name, || Ok(sim()?.layered(BusyHost::default()))),
        "minimal" => {
            Target::new(name, || Ok(Capability::ALL.iter().copied().fold(sim()?, Backend::without)))
        }
        _ => (causes::target(name).or_else(|| kernels::target(name)))
            .or_else(|| printing::target(name))
            .unwrap_or_else(|| panic!("no target is named {name}")),
    }
}

fn command(mode: &str, name: &str, filter: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env("HARNESS_MODE", mode).env("HARNESS_TARGET", name).arg(filter);
    command.env_remove("GANGWAY_REQUIRE").env_remove("GANGWAY_CONFORMANCE_TIMEOUT");
    command
}

/// The report that `Target::check` gives, and what went to standard error.
fn report_of(command: &mut Command) -> (Report, String) {
    let Output { stdout, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    let report = Report::from_json(str::from_utf8(&stdout).unwrap());
    (report.unwrap_or_else(|error| panic!("{error}: {stderr}")), stderr)
}

fn check(name: &str, filter: &str) -> (Report, String) {
    report_of(&mut command("check", name, filter))
}

#[track_caller]
fn assert_case(report: &Report, index: usize, verdict: Verdict, reason: &str) {
    let case = &report.cases[index];
    assert_eq!(case.outcome, verdict, "{report}");
    assert!(case.reason.as_deref().unwrap_or_default().contains(reason), "{report}");
}

/// The middle case fails with `reason`, the others go on, and `workers` were started in all.
fn assert_contained(name: &str, reason: &str, workers: usize) {
    let (report, stderr) = check(name, FILTER);
    assert_case(&report, 0, Verdict::Passed, "");
    assert_case(&report, 1, Verdict::Failed, reason);
    assert_case(&report, 2, Verdict::Skipped, "gw_test_address_of");
    assert_eq!(stderr.matches("a worker started").count(), workers, "{stderr}");
}

const TESTS: &[(&str, fn())] = &[
    ("a_crash_fails_one_case", || assert_contained("crashes", "SIGABRT", 2)),
    ("a_hang_fails_one_case", || assert_contained("hangs", "hung during the case", 2)),
    ("a_panic_keeps_its_message_and_the_worker", || {
        assert_contained(
            "panics",
            "arithmetic\n  left: 2\n right: 3 (at conformance/tests/harness/main.rs:",
            1,
        );
    }),
    ("a_device_fault_restarts_the_worker", || {
        let (report, stderr) = check("faults", FILTER);
        assert_case(&report, 1, Verdict::Failed, "the device was lost (injected)");
        assert_eq!(stderr.lines().collect::<std::collections::HashSet<_>>().len(), 2, "{stderr}");
    }),
    ("stray_output_goes_to_standard_error", || {
        let (report, stderr) = check("chatters", FILTER);
        assert_case(&report, 1, Verdict::Passed, "");
        assert!(stderr.contains("half a line on stdout") && stderr.contains("a line on stderr"));
    }),
    ("a_bad_exit_is_a_failure", || {
        let own = check("exits_badly", "device::reopens_after_closing").0;
        assert_case(&own, 0, Verdict::Failed, "crashed while exiting");
        let shared = check("exits_badly", QUICK).0;
        assert_case(&shared, 0, Verdict::Passed, "");
        assert_case(&shared, 1, Verdict::Failed, "crashed while exiting");
        assert!(!command("test", "exits_badly", QUICK).output().unwrap().status.success());
    }),
    ("a_missing_driver_is_skipped_unless_required", || {
        let report = check("absent:0", "device::").0;
        (0..report.cases.len())
            .for_each(|case| assert_case(&report, case, Verdict::Skipped, "no libnpu"));
        let required =
            report_of(command("check", "absent:0", QUICK).env("GANGWAY_REQUIRE", "x,absent"));
        assert_case(&required.0, 0, Verdict::Failed, "no libnpu");
        assert_case(&check("unopenable", QUICK).0, 0, Verdict::Failed, "no npu:7");
    }),
    ("an_expected_failure_must_fail", || {
        assert_case(&check("known_bad", FILTER).0, 1, Verdict::ExpectedFailure, "bug 12");
        assert_case(&check("wrongly_doubted", QUICK).0, 0, Verdict::Failed, "it passed");
    }),
    ("an_audit_can_fail_a_case", || {
        assert_case(
            &check("audited", QUICK).0,
            0,
            Verdict::Failed,
            "a leak\nthe rule: Bytes copied",
        )
    }),
    ("another_process_is_not_a_leak", || {
        let filter = "allocator::free_gives_memory_back device::submissions_leak_nothing";
        let report = check("busy_host", filter).0;
        (0..2).for_each(|case| assert_case(&report, case, Verdict::Passed, ""));
    }),
    ("a_skip_names_the_kernels_to_supply", || {
        let report = check("kernelless", "device::largest_block").0;
        let step = "`gw_test_step(u32* total, const u32* x, u32 k, u64 n)`";
        assert_case(
            &report,
            0,
            Verdict::Skipped,
            &format!("does not claim `kernels`; supply {step}"),
        );
        let both =
            "supply `gw_mul_i32(i32* out, const i32* a, const i32* b, u64 n)`, `gw_mul_scalar_i32(";
        assert_case(&check("no_multiply", "device::builtins_i32").0, 0, Verdict::Skipped, both);
    }),
    ("memory_copies_and_events_are_enough", || {
        for area in ["device::", "allocator::", "host_pinned::", "graph_capture::"] {
            let report = check("minimal", area).0;
            assert!(!report.has_failures(), "{report}");
            assert_eq!(report.count(Verdict::Passed) > 0, area != "graph_capture::", "{report}");
        }
    }),
    ("cargo_test_sees_the_outcome", || {
        for (name, succeeds, counts) in [
            ("sound", true, "2 passed; 0 failed; 1 ignored"),
            ("crashes", false, "1 passed; 1 failed"),
        ] {
            let output = command("test", name, "allocator::a").output().unwrap();
            let stdout = String::from_utf8(output.stdout).unwrap();
            assert!(output.status.success() == succeeds && stdout.contains(counts), "{stdout}");
        }
    }),
    ("bad_input_is_an_error", || {
        let error = target("sound").check(&["no such case"], |_| ()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
        let mut run = command("test", "sound", QUICK);
        let output = run.env("GANGWAY_CONFORMANCE_TIMEOUT", "soon").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && stderr.contains("\"soon\""), "{stderr}");
    }),
];

fn main() -> ExitCode {
    let Ok(name) = env::var("HARNESS_TARGET") else {
        let tests = [TESTS, causes::TESTS, kernels::TESTS, printing::TESTS].concat();
        let trials = tests.iter().map(|&(name, test)| {
            Trial::test(name, move || {
                test();
                Ok(())
            })
        });
        return libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code();
    };
    if env::var("HARNESS_MODE").is_ok_and(|mode| mode == "test") {
        return gangway_conformance::run_all([target(&name)]);
    }
    let filters = env::args().nth(1).unwrap_or_default();
    let report = target(&name).check(&Vec::from_iter(filters.split_whitespace()), |_| ());
    println!("{}", report.unwrap().to_json());
    ExitCode::SUCCESS
}
