//! The process that runs cases.

use crate::Target;
use crate::case::{self, Case, Stop};
use crate::fixture::Fixture;
use crate::protocol::{Ending, Reply, Request, WORKER_VARIABLE, send};
use crate::rig::Rig;
use gangway_core::{Backend, Capability, DeviceInfo, Error, ErrorKind};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::{process, thread};

/// As much as a main thread usually has.
const STACK_SIZE: usize = 8 << 20;

/// If the suite started this process as a worker for one of `targets`, runs the cases that it is
/// sent and exits. Otherwise does nothing. See [`Target::check`].
pub fn serve_if_worker(targets: &[Target]) {
    let Some(name) = std::env::var_os(WORKER_VARIABLE) else { return };
    let served = match targets.iter().find(|target| name == *target.name) {
        Some(target) => serve(target),
        None => Err(io::Error::other("no such target; pass them all to `serve_if_worker` first")),
    };
    if let Err(error) = &served {
        eprintln!("conformance worker for {name:?}: {error}");
    }
    process::exit(served.is_err().into())
}

fn serve(target: &Target) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    report_panics(socket.try_clone()?);
    let pid = process::id();
    // An open backend keeps the driver's context alive from one case to the next.
    let mut resident = None;
    for line in BufReader::new(&socket).lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let reply = match (resident.take().map_or_else(|| (target.open)(), Ok), request) {
            (Ok(backend), Request::Open) => {
                let info = resident.insert(backend).info();
                let claim = |&it: &Capability| (it.name().into(), info.supports(it));
                Reply::Opened(Capability::ALL.iter().map(claim).collect())
            }
            (Ok(backend), Request::Run(id)) => {
                let case = case::find(&id).ok_or(io::ErrorKind::NotFound)?;
                let info = backend.info().clone();
                resident = (!case.own_process).then_some(backend);
                let (ending, faulted) = match case.own_process {
                    true => run(target, case, info),
                    false => on_a_new_thread(|| run(target, case, info))?,
                };
                if process::id() != pid {
                    return Err(io::Error::other("a forked child ran on past its case"));
                }
                let spent = faulted || resident.as_ref().is_some_and(|backend| !works(backend));
                // A case with its own process may leave handles for the exit to deal with.
                let ending = if case.own_process { ending } else { audit(target, ending) };
                Reply::Ended { ending, spent }
            }
            (Err(error), _) => Reply::NotOpened {
                driver_missing: error.kind() == ErrorKind::DriverUnavailable,
                reason: error.to_string(),
            },
        };
        flush_output();
        send(&socket, &reply)?;
    }
    Ok(())
}

/// A case can leave a driver's context current, which would hide a later one's need of it.
fn on_a_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("case".into()).stack_size(STACK_SIZE);
        let ended = thread.spawn_scoped(scope, work)?.join();
        Ok(ended.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}

/// C buffers what it prints to a pipe, and that text would count against a later case.
fn flush_output() {
    _ = io::stdout().flush();
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

fn report_panics(socket: UnixStream) {
    let print = panic::take_hook();
    let wants_backtrace = std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0");
    panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or("a panic with no message");
        let place = panic.location().map(|at| format!(" (at {}:{})", at.file(), at.line()));
        let reply = Reply::Panic(format!("{message}{}", place.unwrap_or_default()));
        if send(&socket, &reply).is_err() || wants_backtrace {
            print(panic);
        }
    }));
}

/// Runs a case, and says whether it met a device fault.
fn run(target: &Target, case: &Case, info: DeviceInfo) -> (Ending, bool) {
    let check = |fx: &Fixture| panic::catch_unwind(AssertUnwindSafe(|| (case.check)(fx)));
    let fx = Fixture::new(target.open.clone(), info, target.shelf.clone());
    let stop = match fx.require(case.needs).err().map_or_else(|| check(&fx), |stop| Ok(Err(stop))) {
        Ok(Ok(())) => return (Ending::Passed, false),
        Ok(Err(stop)) => stop,
        Err(_) => return (Ending::Panicked, false),
    };
    let faulted = matches!(&stop, Stop::Error(error, _) if error.kind() == ErrorKind::DeviceFault);
    let ending = match stop {
        Stop::Failed(reason) => Ending::Failed(reason),
        Stop::Limit(reason) => Ending::Skipped(reason),
        Stop::Error(error, origin) => match fx.kernels_to_supply(&error) {
            Some(kernels) => Ending::Skipped(format!("supply {kernels}: {error}")),
            None => Ending::Failed(format!("expected success, saw {error:?} (at {origin})")),
        },
        Stop::Lacks(lacking) => {
            let names: Vec<_> = lacking.iter().map(|lacking| format!("`{lacking}`")).collect();
            let mut reason = format!("the backend does not claim {}", names.join(" or "));
            if lacking == [Capability::Kernels] {
                let fx = fx.pretending_kernels();
                if let Ok(Err(Stop::Error(error, _))) = check(&fx)
                    && let Some(kernels) = fx.kernels_to_supply(&error)
                {
                    reason += &format!("; supply {kernels}");
                }
            }
            Ending::Skipped(reason)
        }
    };
    (ending, faulted)
}

/// Adds what the target's audit found. A case's own failure comes first.
fn audit(target: &Target, ending: Ending) -> Ending {
    let found =
        target.audit.as_ref().and_then(|audit| Error::catch_panic("the audit", &**audit).err());
    match (found, ending) {
        (None, ending) | (_, ending @ Ending::Panicked) => ending,
        (Some(found), Ending::Failed(reason)) => Ending::Failed(format!("{reason}\n{found}")),
        (Some(found), _) => Ending::Failed(found.to_string()),
    }
}

/// Some drivers spread a fault to every backend in the process, permanently.
fn works(backend: &Backend) -> bool {
    let probe = || {
        let rig = Rig::over(backend.clone());
        rig.finish(rig.stream()?)
    };
    Error::catch_panic("the backend", probe).is_ok()
}
