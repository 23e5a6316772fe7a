//! Programs in which a rank dies, aborts or never comes, and rank 0 must neither hang nor crash.

use crate::collectives::checkpoint;
use crate::launcher::{Process, wait_until};
use gangway::params::Reduction;
use gangway::{ByteSize, Communicator, DType, Error, ErrorKind, Loader, Result, Stream};
use gangway_nccl::NcclGroup;
use std::ops::ControlFlow;
use std::time::Duration;
use std::{fs, thread};

const TIMEOUT: Duration = Duration::from_secs(1);

/// Ends the process as a kill does, with nothing dropped.
fn die() -> ! {
    // SAFETY: it has no requirement.
    unsafe { libc::_exit(0) }
}

/// NCCL sometimes sees the connection close before the time is up.
fn assert_peer_is_gone(error: &Error) {
    assert!(matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Aborted), "{error:?}");
}

fn sum(ranks: &Communicator, stream: &Stream) -> Result<()> {
    let x = stream.zeros([1 << 16], DType::F32)?;
    ranks.all_reduce(stream, &x, &x, Reduction::Sum)?;
    ranks.wait(stream)
}

/// The group refuses more, and the device still works.
fn check_aftermath(process: &Process, ranks: &Communicator, cause: &Error) -> Result<()> {
    let stream = process.ctx.stream()?;
    assert_eq!(sum(ranks, &stream).unwrap_err().kind(), cause.kind());
    process.ctx.synchronize()?;
    assert_eq!(stream.add(&stream.upload([1], &[1])?, 2)?.to_vec::<i32>()?, [3]);
    Ok(())
}

pub(crate) fn never_joins(process: Process) -> Result<()> {
    if process.rank.index() == 0 {
        let error =
            NcclGroup::join(&process.ctx, &process.id()?, process.rank, TIMEOUT).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
        assert!(error.to_string().starts_with("joining as rank 0 of 2"), "{error}");
    }
    Ok(())
}

/// Returns on rank 0 once rank 1 is dying.
fn lose_a_rank(process: &Process) -> Result<()> {
    let (ready, dying) = (process.folder.join("ready"), process.folder.join("dying"));
    if process.rank.index() == 1 {
        wait_until(|| ready.exists());
        fs::write(&dying, "")?;
        die();
    }
    fs::write(&ready, "")?;
    wait_until(|| dying.exists());
    Ok(())
}

/// NCCL connects at the first collective, so here the host is what waits.
pub(crate) fn dies_before_the_first_collective(process: Process) -> Result<()> {
    let ranks = process.join()?.timeout(TIMEOUT);
    lose_a_rank(&process)?;
    let error = sum(&ranks, &process.ctx.stream()?).unwrap_err();
    assert_peer_is_gone(&error);
    check_aftermath(&process, &ranks, &error)
}

/// NCCL's abort does not return while the graph is alive.
pub(crate) fn dies_before_a_replay(process: Process) -> Result<()> {
    let (ranks, stream) = (process.join()?, process.ctx.stream()?);
    sum(&ranks, &stream)?;
    let (ranks, x) = (ranks.timeout(TIMEOUT), stream.zeros([1 << 16], DType::F32)?);
    let step = |s: &Stream| ranks.all_reduce(s, &x, &x, Reduction::Sum);
    let (mut graph, ()) = stream.graph().execution(process.execution()).capture(step)?;
    lose_a_rank(&process)?;
    _ = graph.replay();
    let error = ranks.wait(&stream).unwrap_err();
    assert_peer_is_gone(&error);
    _ = graph.replay();
    assert_eq!(ranks.wait(&stream).unwrap_err().kind(), error.kind());
    check_aftermath(&process, &ranks, &error)
}

pub(crate) fn dies_during_a_load(process: Process) -> Result<()> {
    let (plan, ranks) = (checkpoint(&process, 0)?, process.join()?);
    ranks.agree(Ok(()))?;
    let (ranks, before) = (ranks.timeout(4 * TIMEOUT), process.ctx.stats());
    let is_doomed = process.rank.index() == 1;
    let mut loader = Loader::new()
        .budget(ByteSize::kib(256))
        .progress(|_| if is_doomed { die() } else { ControlFlow::Continue(()) });
    let error = loader.load_together(&plan, &ranks).unwrap_err();
    assert_peer_is_gone(&error);
    let after = process.ctx.stats();
    assert_eq!((after.device.live, after.pinned.live), (before.device.live, before.pinned.live));
    check_aftermath(&process, &ranks, &error)
}

/// Rank 1 stays alive and idle, so only the abort can end the wait.
pub(crate) fn is_aborted_by_another_thread(process: Process) -> Result<()> {
    let (ranks, done) = (process.join()?, process.folder.join("done"));
    if process.rank.index() == 1 {
        wait_until(|| done.exists());
        die();
    }
    let error = thread::scope(|scope| {
        scope.spawn(|| (thread::sleep(TIMEOUT / 4), ranks.abort()));
        process.ctx.stream().and_then(|stream| sum(&ranks, &stream)).unwrap_err()
    });
    assert_eq!(error.to_string(), "rank 0 of 2 aborted the group");
    check_aftermath(&process, &ranks, &error)?;
    Ok(fs::write(done, "")?)
}

/// NCCL's destructors must not run while another thread is aborting.
pub(crate) fn exits_during_an_abort(process: Process) -> Result<()> {
    let ranks = process.join()?;
    sum(&ranks, &process.ctx.stream()?)?;
    ranks.abort();
    std::process::exit(0)
}

/// The stand-in's end waits for the dead rank, for longer than an exit does.
pub(crate) fn dies_before_an_exit(process: Process) -> Result<()> {
    let ranks = process.join()?;
    sum(&ranks, &process.ctx.stream()?)?;
    lose_a_rank(&process)
}
