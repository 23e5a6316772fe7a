//! The order in which locks are taken.
//!
//! A thread takes a lock only while all that it holds are higher in the table below. Debug builds
//! check that, and that a backend is called only under locks that are marked `spans_calls`.

use super::local;
use std::cell::Cell;
use std::marker::PhantomData;

pub(crate) trait Rank {
    const LEVEL: u32;
}

struct Rule {
    name: &'static str,
    /// The lock may be held across a backend call.
    spans_calls: bool,
    /// A thread may hold several locks of this rank.
    repeats: bool,
}

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident $(: $flag:ident)?,)*) => {
        enum Level { $($name,)* }

        const PLAIN: Rule = Rule { name: "", spans_calls: false, repeats: false };
        const RULES: &[Rule] = &[$(Rule { name: stringify!($name), $($flag: true,)? ..PLAIN },)*];

        $(
            $(#[$doc])*
            pub(crate) enum $name {}

            impl Rank for $name {
                const LEVEL: u32 = Level::$name as u32;
            }
        )*
    };
}

ranks! {
    /// A prefetcher's source of items, whose code runs [unranked].
    PrefetchSource,
    /// A prefetcher's permits and finished batches.
    PrefetchState,
    /// The work that a capture has recorded.
    Recorder,
    /// A memory group's members. It is held while they sleep or wake, which others then wait for.
    Group: spans_calls,
    /// The parts of a transfer that wait for a thread. It is held while the next slot is queued.
    Staging: spans_calls,
    /// The memory of one growable or grouped storage. It is held while its pages come or go.
    Residence: spans_calls,
    /// The right to name memory to the backend with no work admitted, as building a graph does. It
    /// is shared, except by a thread that writes down that memory has moved or gone.
    Placement: spans_calls,
    /// Marking a storage's address as given out, which must not cross with a move.
    Exposure,
    /// A graph pool's arena. It is held while the arena is allocated, so that two graphs which
    /// outgrow it at once do not both allocate.
    Arena: spans_calls,
    /// The right to adopt memory. It is held while the backend adopts, so that the same bytes
    /// cannot become two storages.
    Adoption: spans_calls,
    /// The host's access to one storage. It is held while the backend begins or ends the access, so
    /// that a second reader cannot touch memory that is not mapped yet.
    HostAccess: spans_calls,
    /// Which bytes of a reservation its blocks need. It is held while the pages that they share
    /// are committed or given back.
    Reservation: spans_calls,
    /// The right to take blocks from a pool. It is shared, except by a thread that is about to run
    /// out of memory, which keeps the others away while it waits for freed blocks and asks the driver.
    Reclaim: spans_calls,
    /// The right to commit and decommit a pool's pages. Two blocks can share a page, and a page that
    /// is going back to the driver must have gone before it is committed again.
    Paging: spans_calls,
    /// A stream's `submit_lock`. The backend's contract allows one call on a stream at a time.
    Stream: spans_calls,
    /// What threads sleep on while a transfer has their tensor.
    Waiters,
    /// One storage's usage. Several are taken in the order of their addresses, or by `try_lock`.
    Usage: repeats,
    /// A pool's segments and free blocks.
    Pool,
    /// One thread's part of a pool. Several are taken only under the pool's own lock.
    ThreadCache: repeats,
    /// The streams that were dropped and can be opened again.
    SpareStreams,
    /// A stream's unfinished events.
    Events,
    /// Any table that is read or changed in a few steps, with no other lock taken meanwhile.
    Leaf,
}

local! {
    /// A bit for each rank that this thread holds.
    static HELD: Cell<u32> = Cell::new(0);
}

/// The rules of the ranks in a set of bits.
fn rules(bits: u32) -> impl Iterator<Item = &'static Rule> {
    RULES.iter().enumerate().filter(move |(level, _)| bits >> level & 1 == 1).map(|(_, rule)| rule)
}

/// Counts a lock of rank `R` as held by this thread, until it is dropped.
pub(super) struct Held<R: Rank> {
    #[cfg(debug_assertions)]
    was_held: bool,
    rank: PhantomData<R>,
}

impl<R: Rank> Held<R> {
    /// For a lock that the thread is about to wait for.
    #[inline]
    #[track_caller]
    pub(super) fn in_order() -> Self {
        if cfg!(debug_assertions) {
            let rule = &RULES[R::LEVEL as usize];
            let first_forbidden = R::LEVEL + u32::from(rule.repeats);
            let forbidden = HELD.with(Cell::get) >> first_forbidden << first_forbidden;
            if let Some(held) = (forbidden != 0).then(|| rules(forbidden).next()).flatten() {
                panic!("a `{}` lock was taken under a `{}` lock", rule.name, held.name);
            }
        }
        Self::in_any_order()
    }

    /// For a lock that was taken without waiting, which cannot deadlock.
    #[inline]
    pub(super) fn in_any_order() -> Self {
        Self {
            #[cfg(debug_assertions)]
            was_held: HELD.with(|held| held.replace(held.get() | 1 << R::LEVEL)) >> R::LEVEL & 1
                == 1,
            rank: PhantomData,
        }
    }
}

#[cfg(debug_assertions)]
impl<R: Rank> Drop for Held<R> {
    fn drop(&mut self) {
        if !self.was_held {
            HELD.with(|held| held.set(held.get() & !(1 << R::LEVEL)));
        }
    }
}

/// Runs a backend call, once it is known that no lock which forbids that is held.
#[inline]
pub(crate) fn in_backend<T>(call: impl FnOnce() -> T) -> T {
    if cfg!(debug_assertions)
        && let bits @ 1.. = HELD.with(Cell::get)
        && let Some(held) = rules(bits).find(|rule| !rule.spans_calls)
    {
        panic!("the backend was called under a `{}` lock", held.name);
    }
    unranked(call)
}

/// Runs code that is not the runtime's. That code may use another context, whose locks have no
/// order with the ones that are held here.
#[inline]
pub(crate) fn unranked<T>(code: impl FnOnce() -> T) -> T {
    #[cfg(debug_assertions)]
    let _restore =
        scopeguard::guard(HELD.with(Cell::take), |bits| HELD.with(|held| held.set(bits)));
    code()
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::sync::{Mutex, SpinLock, model};

    #[test]
    fn locks_can_be_taken_down_the_table_and_a_usage_repeatedly() {
        model(|| {
            let (stream, leaf) = (Mutex::<Stream, _>::new(1), SpinLock::<Leaf, _>::new(2));
            let usages = [3, 4].map(SpinLock::<Usage, _>::new);
            let held = stream.lock();
            assert_eq!(*usages[0].lock() + *usages[1].lock() + *leaf.lock(), 9);
            assert_eq!(in_backend(|| *Mutex::<Stream, _>::new(5).lock()), 5);
            drop(held);
            assert_eq!(HELD.with(Cell::get), 0);
        });
    }

    #[test]
    #[should_panic = "a `Stream` lock was taken under a `Usage` lock"]
    fn a_lock_out_of_order_is_caught() {
        model(|| {
            let _usage = std::mem::ManuallyDrop::new(Held::<Usage>::in_order());
            Held::<Stream>::in_order();
        });
    }

    #[test]
    #[should_panic = "a `Stream` lock was taken under a `Stream` lock"]
    fn two_streams_at_once_are_caught() {
        model(|| {
            let _first = std::mem::ManuallyDrop::new(Held::<Stream>::in_order());
            Held::<Stream>::in_order();
        });
    }

    #[test]
    #[should_panic = "the backend was called under a `Pool` lock"]
    fn a_backend_call_under_an_unmarked_lock_is_caught() {
        model(|| {
            let _pool = std::mem::ManuallyDrop::new(Held::<Pool>::in_order());
            in_backend(|| ());
        });
    }
}
