//! A rank that dies, under a group that blocks the host and under one that blocks streams.

use super::{Counted, Member, PATIENCE, culprit, on_each, small_model, small_plan};
use gangway_core::{DType, Error, ErrorKind, Result};
use gangway_params::{Collective, Loader, LocalGroup, Rank, RankGroup};
use gangway_runtime::{MemoryKind, Stream};
use gangway_sim::{Hold, Simulator};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

/// As with NCCL, a collective that a dead rank is missing from is queued like any other, and blocks
/// its stream until this rank aborts. No cause passes between ranks.
struct LikeNccl {
    inner: LocalGroup,
    sim: Simulator,
    /// The last rank dies after so many collectives.
    lifetime: usize,
    calls: AtomicUsize,
    hold: Mutex<Option<Hold>>,
    on_block: mpsc::Sender<()>,
}

impl RankGroup for LikeNccl {
    fn rank(&self) -> Rank {
        self.inner.rank()
    }

    fn enqueue(&self, stream: &Stream, collective: &Collective<'_>) -> Result<()> {
        if self.calls.fetch_add(1, Relaxed) < self.lifetime {
            return self.inner.enqueue(stream, collective);
        } else if self.rank().index() + 1 == self.rank().count() {
            return Err(Error::new(ErrorKind::Driver, "killed"));
        }
        *self.hold.lock().unwrap() = Some(self.sim.hold(stream.handle())?);
        stream.zero(collective.output())?;
        _ = self.on_block.send(());
        Ok(())
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, _: &Error) {
        self.hold.lock().unwrap().take();
    }
}

/// Two ranks, and a channel that tells when the first is blocked.
fn doomed(lifetime: usize, timeout: Duration) -> (Vec<Member>, mpsc::Receiver<()>) {
    let (on_block, blocked) = mpsc::channel();
    let member = |inner| {
        Member::new(timeout, |sim| LikeNccl {
            inner,
            sim: sim.clone(),
            lifetime,
            calls: 0.into(),
            hold: Mutex::default(),
            on_block: on_block.clone(),
        })
    };
    (LocalGroup::of(2).unwrap().into_iter().map(member).collect(), blocked)
}

fn load(member: &Member) -> Result<()> {
    let plan = small_plan(Counted::open(&small_model(1)).0, member.rank());
    Loader::new().load_together(&plan, &member.ranks).map(drop)
}

/// How many collectives a load of the small model has.
const COLLECTIVES: usize = 8;

#[test]
fn the_others_time_out_at_any_collective() {
    on_each(&doomed(COLLECTIVES, PATIENCE).0, |member| load(member).unwrap());
    on_each(&Vec::from_iter(0..COLLECTIVES), |&lifetime| {
        let (members, _) = doomed(lifetime, Duration::from_millis(300));
        let before = members[0].memory();
        let error = on_each(&members, load).swap_remove(0).unwrap_err();
        assert_eq!(
            (error.kind(), members[0].memory()),
            (ErrorKind::TimedOut, before),
            "{lifetime}"
        );
        assert_eq!(members[0].ranks.agree(Ok(())).unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

#[test]
fn a_pool_that_runs_short_waits_for_no_collective() {
    for lifetime in 0..COLLECTIVES {
        let (members, blocked) = doomed(lifetime, PATIENCE);
        let Member { ctx, ranks, .. } = &members[0];
        thread::scope(|scope| {
            let loading = scope.spawn(|| on_each(&members, load).swap_remove(0));
            blocked.recv_timeout(PATIENCE).unwrap();
            // Each pool waits for the work on all its freed blocks before it gives up.
            ctx.set_cap(MemoryKind::Device, ctx.stats().device.reserved).unwrap();
            ctx.set_cap(MemoryKind::Pinned, ctx.stats().pinned.reserved).unwrap();
            let (device, pinned) =
                (ctx.empty([2 << 20], DType::U8), ctx.pinned([2 << 20], DType::U8));
            assert!(device.is_err() && pinned.is_err());
            assert_eq!(ranks.agree(Ok(())).unwrap_err().kind(), ErrorKind::InUse);
            ranks.abort();
            assert_eq!(loading.join().unwrap().unwrap_err().kind(), ErrorKind::Aborted);
        });
    }
}

#[test]
fn a_local_group_names_the_rank_that_is_absent() {
    let mut groups = LocalGroup::of(2).unwrap();
    // The second rank comes when the first has given up.
    let outcomes = [Duration::from_millis(10), PATIENCE]
        .map(|timeout| load(&Member::new(timeout, |_| groups.remove(0))));
    for error in outcomes.into_iter().map(Result::unwrap_err) {
        assert_eq!((error.kind(), culprit(&error)), (ErrorKind::TimedOut, 1), "{error:?}");
    }
}
