//! The tracker over a backend that panics on a race. Tests with threads try every interleaving.

mod bytes;

use super::*;
use crate::driver::fake::Fake;
use crate::sync::{model, model_with_preemptions, spawn};
use gangway_core::Access::{self, Read, ReadWrite, Write};
use gangway_core::{ErrorKind, MemoryHandle, Region};

/// A tracker, two streams and two pieces of memory.
struct Rig {
    fake: Arc<Fake>,
    tracker: Arc<Tracker>,
    streams: Vec<OpenStream>,
    usages: [UsageLock; 2],
}

const X: usize = 0;
const Y: usize = 1;

fn region(memory: usize) -> Region {
    Region::new(MemoryHandle::from_word(memory), 1)
}

impl Rig {
    fn new() -> Arc<Self> {
        let (fake, driver) = Fake::open();
        let tracker = Tracker::new(driver);
        let streams = (0..2).map(|_| tracker.open_stream().unwrap()).collect();
        Arc::new(Self { fake, tracker, streams, usages: Default::default() })
    }

    fn uses(&self, uses: &[(usize, Access)]) -> Vec<Use<'_>> {
        uses.iter()
            .map(|&(memory, access)| Use {
                usage: &self.usages[memory],
                access,
                extent: Extent::Whole,
                lead: 0,
            })
            .collect()
    }

    fn run_on(&self, stream: StreamIndex, uses: &[(usize, Access)]) -> Result<SyncPoint> {
        let used = self.uses(uses);
        let submission = self.tracker.admit(stream, &used, None, 0)?;
        let regions: Vec<_> =
            uses.iter().map(|&(memory, access)| (region(memory), access)).collect();
        self.fake.run(submission.stream.handle(), &regions);
        let point = submission.point;
        submission.finish(false);
        Ok(point)
    }

    fn run(&self, stream: usize, uses: &[(usize, Access)]) -> SyncPoint {
        self.run_on(self.streams[stream].index, uses).unwrap()
    }

    /// Takes a lease, and checks while it lasts that no work conflicts.
    fn transfer(&self, memory: usize, access: Access) {
        let _lease = self.tracker.lease(&self.uses(&[(memory, access)])).unwrap();
        loom::thread::yield_now();
        self.fake.state().check_idle(region(memory), access);
    }

    /// Runs `theirs` on another thread while this one runs `ours`.
    fn race(self: &Arc<Self>, ours: impl FnOnce(&Self), theirs: fn(&Self)) {
        let rig = self.clone();
        let thread = spawn(move || theirs(&rig));
        ours(self);
        thread.join().unwrap();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.tracker.close();
        }
    }
}

#[test]
fn a_stream_waits_only_for_what_conflicts_and_only_once() {
    model(|| {
        let rig = Rig::new();
        let counts = || {
            let state = rig.fake.state();
            (state.records, state.waits)
        };
        rig.run(0, &[(X, Read), (Y, Write)]);
        rig.run(0, &[(Y, ReadWrite), (Y, Read)]);
        rig.run(1, &[(X, Read)]);
        assert_eq!(counts(), (0, 0));
        rig.run(1, &[(Y, Read)]);
        rig.run(1, &[(X, Write), (Y, Write)]);
        assert_eq!(counts(), (1, 1));
    });
}

#[test]
fn finished_work_finishes_what_it_waited_for() {
    model(|| {
        let rig = Rig::new();
        let (first, second) = (rig.run(0, &[(X, Write)]), rig.run(1, &[(X, Read)]));
        assert_eq!(rig.tracker.poll(first).unwrap(), EventStatus::Pending);
        rig.tracker.wait(second).unwrap();
        assert!(rig.tracker.is_complete(first) && rig.tracker.unfinished().is_empty());
    });
}

#[test]
fn work_that_is_refused_or_fails_leaves_memory_unwritten() {
    model(|| {
        let (rig, kind) = (Rig::new(), |error: gangway_core::Error| error.kind());
        let stream = rig.streams[0].index;
        rig.usages[X].lock().unwritten = true;
        rig.usages[Y].lock().hold(Holder::Guard, Read);
        assert_eq!(
            rig.run_on(stream, &[(X, Write), (Y, Write)]).map_err(kind),
            Err(ErrorKind::InUse)
        );
        drop(rig.tracker.admit(stream, &rig.uses(&[(X, Write)]), None, 0).unwrap());
        assert_eq!(rig.run_on(stream, &[(X, Read)]).map_err(kind), Err(ErrorKind::NotYetWritten));
        rig.run(0, &[(X, Write), (Y, Read)]);
        rig.run(0, &[(X, Read)]);
    });
}

#[test]
fn a_resource_waits_for_its_own_uses_and_for_no_other_stream() {
    model(|| {
        let (rig, tokens) = (Rig::new(), [Arc::new(()), Arc::new(())]);
        let points = [rig.run(0, &[(X, Write)]), rig.run(1, &[(Y, Write)])];
        for (point, token) in points.into_iter().zip(&tokens) {
            rig.tracker.release(VectorClock::from_iter([point]), token.clone(), Urgency::WhenFound);
        }
        let counts = || tokens.each_ref().map(Arc::strong_count);
        assert_eq!(counts(), [2, 2]);
        rig.tracker.wait(points[1]).unwrap();
        rig.tracker.collect();
        assert_eq!(counts(), [2, 1]);
        drop(rig);
        assert_eq!(counts(), [1, 1]);
    });
}

#[test]
fn a_release_inside_foreign_work_happens_when_the_stream_is_free() {
    model(|| {
        let (rig, token) = (Rig::new(), Arc::new(()));
        let deferred = DeferReleases::new();
        let submission = rig.tracker.admit(rig.streams[0].index, &[], None, 0).unwrap();
        let point = submission.point;
        rig.tracker.release(VectorClock::from_iter([point]), token.clone(), Urgency::Now);
        drop((DeferReleases::new(), submission));
        assert_eq!(Arc::strong_count(&token), 2);
        drop(deferred);
        assert!(Arc::strong_count(&token) == 1 && rig.tracker.is_complete(point));
    });
}

#[test]
fn surplus_streams_are_destroyed_and_their_timelines_used_again() {
    model(|| {
        let rig = Rig::new();
        for _ in 0..2 {
            let streams: Vec<_> = (0..100).map(|_| rig.tracker.open_stream().unwrap()).collect();
            for stream in streams {
                rig.run_on(stream.index, &[(X, Read)]).unwrap();
                rig.tracker.close_stream(stream);
            }
            rig.tracker.wait_all(&rig.tracker.unfinished()).unwrap();
            rig.tracker.collect();
            assert_eq!((rig.fake.state().streams, rig.tracker.timelines.count()), (66, 102));
        }
    });
}

#[test]
fn two_threads_that_name_memory_in_opposite_orders_agree_on_one() {
    model(|| {
        Rig::new().race(
            |rig| _ = rig.run(0, &[(X, Write), (Y, Write)]),
            |rig| _ = rig.run(1, &[(Y, Write), (X, Read)]),
        );
    });
}

#[test]
fn two_streams_can_wait_for_each_other_at_once() {
    model(|| {
        let rig = Rig::new();
        rig.run(0, &[(X, Write)]);
        rig.run(1, &[(Y, Write)]);
        rig.race(
            |rig| _ = rig.run(0, &[(Y, Read), (X, Write)]),
            |rig| _ = rig.run(1, &[(X, Read), (Y, Write)]),
        );
    });
}

#[test]
fn a_wait_covers_work_that_another_thread_is_still_queueing() {
    model(|| {
        Rig::new().race(
            |rig| {
                let writes = rig.usages[X].lock().conflicts(Read);
                rig.tracker.wait_all(&writes).unwrap();
                if !writes.is_empty() {
                    rig.fake.state().check_idle(region(X), Read);
                }
            },
            |rig| _ = rig.run(0, &[(X, Write)]),
        );
    });
}

#[test]
fn work_comes_wholly_before_or_after_a_lease() {
    model(|| Rig::new().race(|rig| rig.transfer(X, Write), |rig| _ = rig.run(0, &[(X, Read)])));
}

#[test]
fn leases_wake_each_other() {
    model(|| Rig::new().race(|rig| rig.transfer(X, Write), |rig| rig.transfer(X, Read)));
}

#[test]
fn a_reader_does_not_overtake_a_writer_that_waits() {
    // A lost wake-up takes three.
    model_with_preemptions(3, || {
        let rig = Rig::new();
        let (reading, other) = (rig.tracker.lease(&rig.uses(&[(X, Read)])).unwrap(), rig.clone());
        let writer = spawn(move || other.run(0, &[(X, Write)]));
        while rig.usages[X].lock().holders().count() == 1 {
            loom::thread::yield_now();
        }
        drop(reading);
        let _reading = rig.tracker.lease(&rig.uses(&[(X, Read)])).unwrap();
        assert!(rig.tracker.is_complete(writer.join().unwrap()));
    });
}

#[test]
fn a_stream_is_not_called_once_it_has_been_given_back() {
    model(|| {
        let rig = Rig::new();
        // SAFETY: the tracker keeps the stream until its work has finished.
        let stream = unsafe { crate::driver::Owned::stream(&rig.tracker.driver) }.unwrap();
        let adopted = rig.tracker.adopt_stream(stream);
        rig.run_on(adopted.index, &[(X, Write)]).unwrap();
        let synchronize = |rig: &Rig| {
            rig.tracker.wait_all(&rig.tracker.unfinished()).unwrap();
            rig.tracker.collect();
        };
        rig.race(|rig| rig.tracker.close_stream(adopted), synchronize);
        synchronize(&rig);
        assert_eq!(rig.fake.state().streams, 2);
    });
}

#[test]
fn a_wait_does_not_call_a_stream_that_another_thread_destroys() {
    model(|| {
        let rig = Rig::new();
        // SAFETY: the tracker keeps the stream until its work has finished.
        let stream = unsafe { crate::driver::Owned::stream(&rig.tracker.driver) }.unwrap();
        let adopted = rig.tracker.adopt_stream(stream);
        let write = rig.run_on(adopted.index, &[(X, Write)]).unwrap();
        let destroy = |rig: &Rig| {
            rig.tracker.close_stream(adopted);
            rig.tracker.wait(write).unwrap();
            rig.tracker.collect();
        };
        rig.race(destroy, |rig| rig.tracker.wait_all(&rig.tracker.unfinished()).unwrap());
    });
}

#[test]
fn an_event_does_not_stand_for_another_librarys_later_work() {
    model(|| {
        Rig::new().race(
            |rig| _ = rig.tracker.record(rig.streams[0].index).unwrap(),
            |rig| {
                let stream = rig.streams[0].index;
                rig.fake.run(rig.tracker.handle(stream), &[(region(X), Write)]);
                rig.tracker.wait(rig.tracker.unseen_work(stream)).unwrap();
                rig.fake.state().check_idle(region(X), Read);
            },
        );
    });
}

#[test]
fn two_waits_for_one_event_do_not_wait_for_the_next() {
    model(|| {
        let rig = Rig::new();
        let [_, later] = [X, Y].map(|memory| {
            rig.run(0, &[(memory, Write)]);
            rig.tracker.record(rig.streams[0].index).unwrap()
        });
        let wait = |rig: &Rig| {
            let writes = rig.usages[X].lock().conflicts(Read);
            rig.tracker.wait_all(&writes).unwrap();
        };
        rig.race(wait, wait);
        assert!(!rig.tracker.is_complete(later));
    });
}
