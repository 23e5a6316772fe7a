//! Programs that have a blocking communicator of their own.

use crate::launcher::{PATIENCE, Process, wait_until};
use gangway::params::Reduction;
use gangway::{Communicator, ErrorKind, RawHandle, Result};
use gangway_nccl::{NcclGroup, UniqueId};
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[repr(C)]
struct Id([u8; 128]);

/// Another library's communicator.
struct Theirs {
    nccl: libloading::Library,
    raw: RawHandle,
    /// The function that will end it, and then the one that did.
    ending: &'static str,
    ended_by: Arc<Mutex<Option<&'static str>>>,
}

impl Theirs {
    fn new(process: &Process) -> Result<Self> {
        type Init = unsafe extern "C" fn(*mut *mut c_void, c_int, Id, c_int, *const ()) -> c_int;
        let name = std::env::var_os("GANGWAY_NCCL").unwrap_or("libnccl.so.2".into());
        let (id, mut raw) =
            (Id(process.id()?.as_bytes().try_into().unwrap()), std::ptr::null_mut());
        let (index, count) = (process.rank.index() as c_int, process.rank.count() as c_int);
        process.ctx.stream()?.raw_stream()?;
        // SAFETY: the library is NCCL, the type is the function's, and the device is current.
        let nccl = unsafe {
            let nccl = libloading::Library::new(name).unwrap();
            let init = nccl.get::<Init>("ncclCommInitRankConfig").unwrap();
            assert_eq!(init(&raw mut raw, count, id, index, std::ptr::null()), 0);
            nccl
        };
        Ok(Self {
            nccl,
            raw: RawHandle::new(raw),
            ending: "ncclCommDestroy",
            ended_by: Arc::default(),
        })
    }

    fn abort(mut self) {
        self.ending = "ncclCommAbort";
    }
}

impl Drop for Theirs {
    fn drop(&mut self) {
        type End = unsafe extern "C" fn(*mut c_void) -> c_int;
        // SAFETY: both functions have this type, and the communicator is live.
        unsafe { self.nccl.get::<End>(self.ending).unwrap()(self.raw.as_ptr()) };
        *self.ended_by.lock().unwrap() = Some(self.ending);
    }
}

fn use_and_end(process: &Process, end: fn(Communicator), right: &str) -> Result<()> {
    let (theirs, ctx) = (Theirs::new(process)?, &process.ctx);
    let ended_by = theirs.ended_by.clone();
    // SAFETY: the closure owns the communicator, and nothing else uses it.
    let group = unsafe { NcclGroup::wrap(ctx, theirs.raw, || theirs.abort()) }?;
    let (ranks, stream) = (Communicator::new(ctx, group)?, ctx.stream()?);
    assert_eq!(ranks.rank(), process.rank);
    let x = stream.upload([1], &[process.rank.index() as i32 + 5])?;
    ranks.all_reduce(&stream, &x, &x, Reduction::Sum)?;
    assert_eq!(x.to_vec::<i32>()?, [11]);
    // An abort would cut off a rank that is still receiving.
    std::fs::write(process.folder.join(format!("done{}", process.rank.index())), "")?;
    wait_until(|| ["done0", "done1"].iter().all(|name| process.folder.join(name).exists()));

    assert_eq!(*ended_by.lock().unwrap(), None);
    end(ranks);
    wait_until(|| ended_by.lock().unwrap().is_some());
    assert_eq!(*ended_by.lock().unwrap(), Some(right));
    Ok(())
}

pub(crate) fn is_left_to_its_owner(process: Process) -> Result<()> {
    // SAFETY: a null communicator is refused before it is used.
    let null =
        unsafe { NcclGroup::wrap(&process.ctx, RawHandle::new::<()>(std::ptr::null_mut()), || ()) };
    assert_eq!(null.unwrap_err().kind(), ErrorKind::InvalidArgument);
    use_and_end(&process, drop, "ncclCommDestroy")
}

pub(crate) fn is_aborted_by_its_owner(process: Process) -> Result<()> {
    use_and_end(&process, |ranks| ranks.abort(), "ncclCommAbort")
}

/// The launcher requires the abort to have finished.
pub(crate) fn exits_during_a_slow_abort(process: Process) -> Result<()> {
    let theirs = Theirs::new(&process)?;
    let raw = theirs.raw;
    let abort = move || {
        std::thread::sleep(Duration::from_millis(300));
        theirs.abort();
    };
    // SAFETY: the closure owns the communicator, and nothing else uses it.
    let group = unsafe { NcclGroup::wrap(&process.ctx, raw, abort) }?;
    let ranks = Communicator::new(&process.ctx, group)?;
    ranks.abort();
    std::process::exit(0)
}

/// Exit runs the latest handler first, and a library may register one after a first group has ended.
pub(crate) fn exits_after_a_late_destructor(process: Process) -> Result<()> {
    extern "C" fn destructor() {
        // SAFETY: it has no requirement.
        unsafe { libc::_exit(0) }
    }
    drop(NcclGroup::join(&process.ctx, &UniqueId::generate()?, process.rank, PATIENCE)?);
    // SAFETY: the handler does not unwind.
    unsafe { libc::atexit(destructor) };
    exits_during_a_slow_abort(process)
}
