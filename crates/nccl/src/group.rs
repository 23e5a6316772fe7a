//! One rank's NCCL communicator, as a group.

use crate::UniqueId;
use crate::collective::Call;
use crate::comm::{Comm, Owner};
use crate::library::{Api, Config, RawComm, Status};
use gangway::params::{Collective, RankGroup};
use gangway::{AddressSpace, Context, Error, ErrorKind, Ordinal, Rank, RawHandle, Result, Stream};
use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// One rank's NCCL communicator. Use it through a [`Communicator`](gangway::Communicator).
///
/// A graph that has one of its collectives keeps the communicator alive. Dropping the last of them
/// waits up to three seconds for NCCL to finish, and leaves the rest to a background thread. A
/// process that exits waits up to 30 seconds for that thread.
pub struct NcclGroup {
    comm: Arc<Comm>,
    rank: Rank,
    device: Ordinal,
}

impl NcclGroup {
    /// Makes a communicator on the device of `ctx`, and waits until every rank has joined with the
    /// same `id`. After `timeout` it fails with [`TimedOut`](ErrorKind::TimedOut).
    ///
    /// It leaves the device current on this thread.
    pub fn join(ctx: &Context, id: &UniqueId, rank: Rank, timeout: Duration) -> Result<Self> {
        let device = cuda_device(ctx)?;
        let Ok(count) = c_int::try_from(rank.count()) else {
            return Err(Error::new(ErrorKind::LimitExceeded, format!("NCCL cannot have a {rank}")));
        };
        let api = Api::get()?;
        let comm = Comm::new(api, Owner::Gangway { timeout })?;
        // NCCL takes the thread's current device, and asking for a raw stream makes it this one.
        ctx.stream()?.raw_stream()?;
        let (mut raw, index) = (RawComm(std::ptr::null_mut()), rank.index() as c_int);
        // SAFETY: the call reads one configuration, and writes one communicator.
        let status = unsafe {
            (api.ncclCommInitRankConfig)(&raw mut raw, count, id.0, index, &Config::NON_BLOCKING)
        };
        let name = "ncclCommInitRankConfig";
        let joined = if raw.0.is_null() {
            api.check(name, status)
        } else {
            // SAFETY: NCCL has just made it. Even if the call failed, it must be ended.
            unsafe { comm.set(raw) };
            comm.run(name, timeout, |_| status)
        };
        joined.map_err(|error| error.context(format_args!("joining as {rank}")))?;
        Ok(Self { comm: Arc::new(comm), rank, device })
    }

    /// Uses another library's `ncclComm_t`, which is on the device of `ctx`.
    ///
    /// `abort` owns whatever keeps the communicator alive. If the group is aborted, it is called,
    /// and has that library call `ncclCommAbort`. Otherwise it is dropped, after Gangway's last
    /// call on the communicator or when this call fails. Either can be on another thread, and
    /// a process that exits waits up to 30 seconds for it.
    ///
    /// A blocking communicator's calls wait on the host when they first connect to a rank. Neither a
    /// timeout nor an abort ends that wait.
    ///
    /// # Safety
    ///
    /// `raw` is a live communicator of the NCCL that [`version`](crate::version) loads. It is not
    /// destroyed or aborted until `abort` is called or dropped. No other thread calls NCCL on it
    /// during a call of Gangway's that uses it, and that call is not between `ncclGroupStart` and
    /// `ncclGroupEnd`, where NCCL would queue the collective later than Gangway knows.
    ///
    /// `abort` aborts at once, and needs no lock that the caller of a collective holds, such as
    /// Python's. A call that has timed out waits only three seconds for it before it gives up its
    /// tensors, and until the abort NCCL can still start that call.
    pub unsafe fn wrap(
        ctx: &Context,
        raw: RawHandle,
        abort: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let (device, api, raw) = (cuda_device(ctx)?, Api::get()?, RawComm(raw.as_ptr()));
        if raw.0.is_null() {
            return Err(Error::new(ErrorKind::InvalidArgument, "the NCCL communicator is null"));
        }
        let ask = |name, function: unsafe extern "C" fn(RawComm, *mut c_int) -> Status| {
            let mut answer = -1;
            // SAFETY: the caller vouches for the communicator, and the call writes one integer.
            api.check(name, unsafe { function(raw, &raw mut answer) })?;
            u32::try_from(answer).map_err(|_| {
                Error::new(ErrorKind::WrongState, "the NCCL communicator is still being made")
            })
        };
        let own = Ordinal(ask("ncclCommCuDevice", api.ncclCommCuDevice)?);
        check_device(own, device)?;
        let index = ask("ncclCommUserRank", api.ncclCommUserRank)?;
        let rank = Rank::new(index as usize, ask("ncclCommCount", api.ncclCommCount)? as usize)?;
        let comm = Comm::new(api, Owner::Other(Box::new(abort)))?;
        // SAFETY: the caller vouches for it.
        unsafe { comm.set(raw) };
        Ok(Self { comm: Arc::new(comm), rank, device })
    }
}

impl RankGroup for NcclGroup {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn enqueue(&self, stream: &Stream, collective: &Collective<'_>) -> Result<()> {
        check_device(self.device, cuda_device(stream.context())?)?;
        let (call, comm) = (Call::new(collective, self.rank)?, self.comm.clone());
        let uses = Call::uses(collective, self.rank);
        // SAFETY: NCCL queues on the given stream, and touches those tensors and its own memory. It
        // frees that only after its queued work, and the graphs that captured it, have ended.
        let queued = unsafe {
            stream.foreign_fully_committed(call.name(), &uses, move |it| Ok(call.queue(&comm, it)?))
        };
        // The runtime reports every failure of foreign work as a callback's.
        queued.map_err(|error| self.comm.check_failure().err().unwrap_or(error))
    }

    fn check(&self) -> Result<()> {
        self.comm.check()
    }

    fn abort(&self, cause: &Error) {
        self.comm.abort(cause.clone());
    }
}

impl fmt::Debug for NcclGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NcclGroup({} on GPU {})", self.rank, self.device)
    }
}

/// NCCL takes CUDA's streams and addresses, and any others would crash it.
fn cuda_device(ctx: &Context) -> Result<Ordinal> {
    let info = ctx.info();
    if info.address_space != AddressSpace::Cuda {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("NCCL cannot use {info}: it needs CUDA"),
        ));
    }
    Ok(info.ordinal)
}

fn check_device(own: Ordinal, given: Ordinal) -> Result<()> {
    if own != given {
        let message =
            format!("the NCCL communicator is on GPU {own}, and the context on GPU {given}");
        return Err(Error::new(ErrorKind::WrongPlace, message));
    }
    Ok(())
}
