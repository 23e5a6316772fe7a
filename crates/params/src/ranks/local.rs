//! A group whose ranks are threads of one process.

use super::failure::{self, blame, blame_if_local};
use super::{Collective, CollectiveKind, RankError, RankGroup, reduce};
use crate::Rank;
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::Stream;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Far more threads than a test can use.
const MOST_RANKS: usize = 1 << 16;

/// One rank of a group within this process, for tests. Each rank needs a thread of its own, and can
/// be on any device of any backend.
///
/// A collective passes through host memory, and blocks until every rank has called it, so it cannot
/// be captured. Ranks whose calls differ in kind, type or length get an error that says so.
pub struct LocalGroup {
    rank: Rank,
    meeting: Arc<Meeting>,
}

struct Meeting {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// What each rank has brought to the collective that is filling up.
    posted: Vec<Option<Post>>,
    /// For each rank, all the posts of a full collective, until it takes them.
    delivered: Vec<Option<Arc<[Post]>>>,
    /// The rank that broke the group, and why.
    broken: Option<(Rank, Error)>,
}

struct Post {
    call: Call,
    bytes: Vec<u8>,
}

/// What must be the same on every rank.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Call {
    kind: CollectiveKind,
    dtype: DType,
    len: usize,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} {}", self.kind, self.len, self.dtype)
    }
}

impl LocalGroup {
    /// The ranks of a new group of `count`, in order.
    pub fn of(count: usize) -> Result<Vec<Self>> {
        if !(1..=MOST_RANKS).contains(&count) {
            let message = format!("a local group has 1 to {MOST_RANKS} ranks, and not {count}");
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let posted = (0..count).map(|_| None).collect();
        let state = Mutex::new(State { posted, delivered: vec![None; count], broken: None });
        let meeting = Arc::new(Meeting { state, changed: Condvar::new() });
        let member = |index| Ok(Self { rank: Rank::new(index, count)?, meeting: meeting.clone() });
        (0..count).map(member).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.meeting.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, stream: &Stream, collective: &Collective<'_>) -> Result<()> {
        let (kind, input, output) = (collective.kind(), collective.input(), collective.output());
        let is_sent = !matches!(kind, CollectiveKind::Broadcast(root) if root != self.rank);
        // A real collective follows all the work on its stream.
        stream.synchronize()?;
        let bytes = if is_sent { input.to_bytes()? } else { Vec::new() };
        let call = Call { kind, dtype: input.dtype(), len: input.len() };
        let posts = self.meet(Post { call, bytes }, collective.timeout())?;
        if let Some(odd) = posts.iter().position(|post| post.call != posts[0].call) {
            let message = format!("it called {}, and rank 0 {}", posts[odd].call, posts[0].call);
            let rank = Rank::new(odd, posts.len())?;
            return Err(blame(rank, Error::new(ErrorKind::Aborted, message)));
        }

        let size = output.size().get();
        let reduced = |reduction, start: usize| {
            let parts = Vec::from_iter(posts.iter().map(|post| &post.bytes[start..][..size]));
            reduce::for_type(call.dtype).map_or_else(Vec::new, |reduce| reduce(reduction, &parts))
        };
        let bytes = match kind {
            CollectiveKind::Broadcast(_) if is_sent => return Ok(()),
            CollectiveKind::AllGather | CollectiveKind::Broadcast(_) => {
                Vec::from_iter(posts.iter().map(|post| &post.bytes[..])).concat()
            }
            CollectiveKind::AllReduce(reduction) => reduced(reduction, 0),
            CollectiveKind::ReduceScatter(reduction) => {
                reduced(reduction, self.rank.index() * size)
            }
        };
        stream.upload_into(&output.view_bytes(ByteSize::ZERO, [size], DType::U8)?, &bytes)
    }

    /// Waits until every rank has posted, and returns all the posts.
    fn meet(&self, post: Post, timeout: Duration) -> Result<Arc<[Post]>> {
        let (index, mut state) = (self.rank.index(), self.state());
        self.check_whole(&state)?;
        state.posted[index] = Some(post);
        if state.posted.iter().all(Option::is_some) {
            let posts = state.posted.iter_mut().filter_map(Option::take).collect();
            state.delivered.fill(Some(posts));
            self.meeting.changed.notify_all();
        }
        let is_waiting = |it: &mut State| it.delivered[index].is_none() && it.broken.is_none();
        let waited = self.meeting.changed.wait_timeout_while(state, timeout, is_waiting);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(posts) = state.delivered[index].take() {
            return Ok(posts);
        }
        self.check_whole(&state)?;
        let absent = state.posted.iter().position(Option::is_none).unwrap_or(index);
        let message = format!("it did not come to a collective within {timeout:?}");
        let absent = Rank::new(absent, self.rank.count())?;
        let cause = blame(absent, Error::new(ErrorKind::TimedOut, message));
        // The lock is still held, so the absent rank cannot complete what this one has given up.
        self.break_up(&mut state, &cause);
        Err(cause)
    }

    fn break_up(&self, state: &mut State, cause: &Error) {
        state.broken.get_or_insert_with(|| (self.rank, cause.clone()));
        state.posted.fill_with(|| None);
        self.meeting.changed.notify_all();
    }

    fn check_whole(&self, state: &State) -> Result<()> {
        let Some((breaker, error)) = &state.broken else { return Ok(()) };
        if *breaker == self.rank {
            return Err(error.clone());
        }
        let blamed = error.detail::<RankError>();
        let (rank, cause) = blamed.map_or((*breaker, error), |it| (it.rank, &it.cause));
        Err(failure::decode(rank, &failure::encode(cause)))
    }
}

impl RankGroup for LocalGroup {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn enqueue(&self, stream: &Stream, collective: &Collective<'_>) -> Result<()> {
        if stream.is_capturing() {
            let message = "a local group's collectives run on the host, and cannot be captured";
            return Err(Error::new(ErrorKind::Capturing, message));
        }
        self.run(stream, collective).map_err(|error| {
            let cause = blame_if_local(self.rank, error);
            self.abort(&cause);
            cause
        })
    }

    fn check(&self) -> Result<()> {
        self.check_whole(&self.state())
    }

    fn abort(&self, cause: &Error) {
        self.break_up(&mut self.state(), cause);
    }
}

impl fmt::Debug for LocalGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LocalGroup({})", self.rank)
    }
}
