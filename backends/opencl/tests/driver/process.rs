//! What needs a process of its own: a missing driver, a fault, a fork and exit.

use crate::on_device;
use crate::rig::{Rig, buffer};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{Access, Command, DType, DeviceClass, ErrorKind, Ordinal, Pattern, Result};
use libtest_mimic::{Completion, Trial};
use ocl::{core as cl, ffi};
use std::path::Path;
use std::process::{self, ExitCode, Output};
use std::time::{Duration, Instant};
use std::{env, thread};

const ROLE: &str = "GANGWAY_OPENCL_TEST_ROLE";
pub(crate) const LIBRARY: &str = "GANGWAY_OPENCL_LIBRARY";
const INTO_THE_COMPILE: Duration = Duration::from_millis(20);

pub(crate) fn trials() -> Vec<Trial> {
    let library = |name, path: &'static str, reason: &'static str| {
        Trial::test(name, move || {
            assert_unavailable(&[(LIBRARY, Path::new(path))], reason);
            Ok(())
        })
    };
    let succeeds = |role: &'static str| {
        on_device(role, move || {
            let output = child(role, &[]);
            assert!(output.status.success(), "{output:?}");
            let reason = String::from_utf8_lossy(&output.stdout);
            Ok(if reason.is_empty() {
                Completion::Completed
            } else {
                Completion::ignored_with(reason.trim())
            })
        })
    };
    vec![
        library("a_missing_library_is_named", "/no/such/libOpenCL.so", "/no/such/libOpenCL.so"),
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        library("another_library_is_refused", "libm.so.6", "it has no clGetPlatformIDs"),
        on_device("no_platform_is_reported_at_once", no_platform_is_reported_at_once),
        succeeds("exit_with_work_in_flight"),
        succeeds("exit_while_threads_call"),
        succeeds("a_forked_child_is_refused"),
        succeeds("a_failed_command_is_a_fault"),
    ]
}

/// Plays the role that this process was started for, if any. What it prints is why it could not.
pub(crate) fn act_if_child() -> Option<ExitCode> {
    let outcome = match env::var(ROLE).ok()?.as_str() {
        "report_unavailable" => report_unavailable(),
        "exit_with_work_in_flight" => exit_with_work_in_flight(),
        "exit_while_threads_call" => exit_while_threads_call(),
        "a_forked_child_is_refused" => a_forked_child_is_refused(),
        "a_failed_command_is_a_fault" => a_failed_command_is_a_fault(),
        "write_while_mapped" => write_while_mapped(),
        "use_the_cache" => crate::cache::use_the_cache(),
        other => crate::limited::run(other).unwrap_or_else(|| panic!("no role is named {other}")),
    };
    Some(outcome.map(|()| ExitCode::SUCCESS).expect("the role failed"))
}

pub(crate) fn child(role: &str, variables: &[(&str, &Path)]) -> Output {
    // An empty cache makes PoCL compile, which is when an exit does harm.
    let cache = tempfile::tempdir().unwrap();
    let mut command = process::Command::new(env::current_exe().unwrap());
    command.env(ROLE, role).env("POCL_CACHE_DIR", cache.path());
    command.env("GANGWAY_CACHE_DIR", cache.path());
    command.envs(variables.iter().copied()).output().unwrap()
}

fn assert_unavailable(variables: &[(&str, &Path)], reason: &str) {
    let output = child("report_unavailable", variables);
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains(reason), "{output:?}");
}

fn no_platform_is_reported_at_once() -> Result<Completion> {
    if ["OCL_ICD_FILENAMES", "LD_PRELOAD", LIBRARY].iter().any(|name| env::var_os(name).is_some()) {
        return Ok(Completion::ignored_with("the environment names a driver"));
    }
    let no_vendors = tempfile::tempdir()?;
    assert_unavailable(&[("OCL_ICD_VENDORS", no_vendors.path())], "found no platform");
    Ok(Completion::Completed)
}

fn report_unavailable() -> Result<()> {
    let start = Instant::now();
    let (listing, opening) = (gangway_opencl::devices(), gangway_opencl::open(Ordinal(0)));
    let took = start.elapsed();
    assert!(took < Duration::from_secs(2), "it took as long as one of `ocl`'s sleeps");
    for error in [listing.unwrap_err(), opening.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::DriverUnavailable);
        println!("after {took:?}: {error}");
    }
    Ok(())
}

fn launch_a_new_kernel(rig: &Rig, value: u32) -> Result<()> {
    let spec = KernelSpec::new("store", [Param::write("out", DType::U32)]);
    let args = [buffer(rig.pinned(4)?.region, Access::Write)];
    // SAFETY: One thread writes one word.
    unsafe {
        rig.launch(&spec.portable(format!("*out = {value};")), LaunchConfig::linear(1, 1), &args)
    }
}

fn exit_with_work_in_flight() -> Result<()> {
    launch_a_new_kernel(&Rig::new()?, 1)?;
    thread::sleep(INTO_THE_COMPILE);
    Ok(())
}

fn exit_while_threads_call() -> Result<()> {
    let (started, all_started) = std::sync::mpsc::channel();
    for first in [0, 1 << 20] {
        let (rig, started) = (Rig::new()?, started.clone());
        thread::spawn(move || {
            (first..).try_for_each(|value| {
                launch_a_new_kernel(&rig, value)?;
                let _ = started.send(());
                rig.finish()
            })
        });
    }
    all_started.recv().expect("no thread launched a kernel");
    thread::sleep(INTO_THE_COMPILE);
    Ok(())
}

fn a_forked_child_is_refused() -> Result<()> {
    let rig = Rig::new()?;
    let mut status = -1;
    // SAFETY: The driver's threads are idle, and the child only asks for a device and exits.
    unsafe {
        match libc::fork() {
            0 => {
                let kind = gangway_opencl::open(Ordinal(0)).map_err(|error| error.kind());
                libc::_exit(i32::from(kind.err() != Some(ErrorKind::Forked)));
            }
            forked => libc::waitpid(forked, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
    rig.finish()
}

fn a_failed_command_is_a_fault() -> Result<()> {
    let rig = Rig::new()?;
    if rig.backend.info().class == DeviceClass::Simulator {
        println!("Oclgrind hangs on a user event");
        return Ok(());
    }
    let context_of = |rig: &Rig| {
        // SAFETY: The stream is live.
        let queue = unsafe {
            cl::CommandQueue::from_raw_copied_ptr(
                rig.backend.device().raw_stream(rig.stream).unwrap().as_ptr(),
            )
        };
        (queue.context().unwrap(), queue)
    };
    let (context, queue) = context_of(&rig);
    assert_eq!(context_of(&Rig::new()?).0, context, "backends share a context");

    let (device, doomed) = (rig.backend.device(), cl::Event::user(&context).unwrap());
    // PoCL frees a failed command's event while it still uses it, unless someone holds it.
    let mut held = cl::Event::null();
    cl::enqueue_marker_with_wait_list(&queue, Some(&doomed), Some(&mut held), None).unwrap();
    let event = device.create_event(gangway_core::EventWait::Fast)?;
    // SAFETY: The handles are live, and the event is recorded before it is used.
    let errors = unsafe {
        device.record_event(rig.stream, event)?;
        assert_eq!(ffi::clSetUserEventStatus(*doomed.as_ptr_ref(), -1234), ffi::CL_SUCCESS);
        [device.synchronize_event(event).unwrap_err(), device.query_event(event).unwrap_err()]
    };
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::DeviceFault; 2]);

    let fresh = Rig::new()?;
    assert_ne!(context_of(&fresh).0, context, "a faulted context is not used again");
    fresh.finish()
}

/// Breaks a map rule on purpose, so that CI can see that Oclgrind's findings reach it.
fn write_while_mapped() -> Result<()> {
    let rig = Rig::new()?;
    assert_eq!(rig.backend.info().class, DeviceClass::Simulator, "this is for Oclgrind alone");
    let to = rig.pinned(4)?.region;
    let spec = KernelSpec::new("store", [Param::write("out", DType::U32)]).portable("*out = 1;");
    // SAFETY: This breaks the contract, harmlessly on a simulator: the host touches nothing.
    unsafe {
        rig.submit(Command::Fill { to, pattern: Pattern::U8(0) })?;
        rig.finish()?;
        rig.backend.host().begin_host_access(to, Access::Read, gangway_core::Origin::caller())?;
        rig.launch(&spec, LaunchConfig::linear(1, 1), &[buffer(to, Access::Write)])?;
    }
    rig.finish()
}
