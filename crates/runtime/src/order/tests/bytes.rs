//! Uses of parts of one piece of memory.

use super::*;
use std::ops::Range;

/// The length of [`X`].
const LEN: usize = 16;

fn part(bytes: &Range<usize>) -> Region {
    region(X).part(bytes.start, bytes.len())
}

impl Rig {
    fn use_of(&self, bytes: &Range<usize>, access: Access) -> Use<'_> {
        Use { usage: &self.usages[X], access, extent: Extent::of(bytes.clone(), LEN), lead: 0 }
    }

    /// Runs work that is declared as `uses`, and that touches `touched`.
    fn run_as(
        &self,
        stream: usize,
        uses: &[Use<'_>],
        touched: &[(Range<usize>, Access)],
    ) -> Result<()> {
        let submission = self.tracker.admit(self.streams[stream].index, uses, None, 0)?;
        let regions: Vec<_> = touched.iter().map(|(bytes, how)| (part(bytes), *how)).collect();
        self.fake.run(submission.stream.handle(), &regions);
        submission.finish(false);
        Ok(())
    }

    fn run_bytes(&self, stream: usize, touched: &[(Range<usize>, Access)]) -> Result<()> {
        let uses: Vec<_> = touched.iter().map(|(it, how)| self.use_of(it, *how)).collect();
        self.run_as(stream, &uses, touched)
    }

    fn run_scattered(&self, stream: usize, touched: &[(Range<usize>, Access)]) -> Result<()> {
        let bytes = |writes| {
            touched.iter().filter(|it| it.1.writes() == writes).map(|it| it.0.clone()).collect()
        };
        let footprint = Footprint { read: bytes(false), written: bytes(true) };
        let access = if footprint.written.is_empty() { Read } else { ReadWrite };
        let used = Use { extent: Extent::Scattered(&footprint), ..self.use_of(&(0..LEN), access) };
        self.run_as(stream, &[used], touched)
    }

    /// Takes a guard, and checks while it lasts that no work conflicts.
    fn guard(&self, bytes: Range<usize>, access: Access) {
        let used = self.use_of(&bytes, access);
        let conflicts = self.tracker.hold(Holder::Guard, &[used], drop).unwrap();
        self.tracker.wait_all(&conflicts).unwrap();
        self.fake.state().check_idle(part(&bytes), access);
        self.usages[X].lock().unhold_bytes(Holder::Guard, access, used.extent);
    }

    fn transfer_bytes(&self, bytes: Range<usize>, access: Access) {
        let _lease = self.tracker.lease(&[self.use_of(&bytes, access)]).unwrap();
        loom::thread::yield_now();
        self.fake.state().check_idle(part(&bytes), access);
    }
}

#[test]
fn a_stream_waits_exactly_when_unfinished_work_conflicts() {
    model(|| {
        for seed in 0..60 {
            let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
            // What each stream has done since the other last waited for it.
            let mut unseen: [Vec<(Range<usize>, Access)>; 2] = Default::default();
            for _ in 0..30 {
                let (stream, count) = (random.usize(..2), random.usize(1..4));
                let touch = |_| {
                    let start = random.usize(..LEN - 1);
                    let bytes = start..start + random.usize(1..3);
                    let access = if random.u8(..3) == 0 { Write } else { Read };
                    (if random.u8(..16) == 0 { 0..LEN } else { bytes }, access)
                };
                let (touched, waits): (Vec<_>, _) =
                    ((0..count).map(touch).collect(), rig.fake.state().waits);
                match random.bool() {
                    true => rig.run_bytes(stream, &touched).unwrap(),
                    false => rig.run_scattered(stream, &touched).unwrap(),
                }
                let conflicts = unseen[1 - stream].iter().any(|(a, theirs)| {
                    let overlap = |b: &Range<usize>| a.start < b.end && b.start < a.end;
                    touched.iter().any(|(b, ours)| overlap(b) && (theirs.writes() || ours.writes()))
                });
                assert_eq!(rig.fake.state().waits - waits, usize::from(conflicts), "seed {seed}");
                if conflicts {
                    unseen[1 - stream].clear();
                }
                unseen[stream].extend(touched);
            }
            let unfinished = rig.usages[X].lock().take_unfinished();
            rig.tracker.wait_all(&unfinished).unwrap();
            rig.fake.state().check_idle(part(&(0..LEN)), Write);
        }
    });
}

#[test]
fn two_threads_on_bytes_apart_never_wait() {
    model(|| {
        let rig = Rig::new();
        rig.race(
            |rig| rig.run_bytes(0, &[(0..4, Write), (8..12, Read)]).unwrap(),
            |rig| rig.run_scattered(1, &[(4..8, Write), (8..16, Read)]).unwrap(),
        );
        assert_eq!(rig.fake.state().waits, 0);
    });
}

#[test]
fn two_threads_on_bytes_that_overlap_agree_on_one_order() {
    model(|| {
        let rig = Rig::new();
        rig.run_bytes(0, &[(0..2, Write)]).unwrap();
        rig.race(
            |rig| rig.run_bytes(0, &[(0..5, Write), (8..12, Read)]).unwrap(),
            |rig| rig.run_scattered(1, &[(1..2, Read), (11..16, Write)]).unwrap(),
        );
    });
}

#[test]
fn work_comes_before_or_after_a_guard_on_its_bytes_or_is_refused() {
    model(|| {
        Rig::new().race(
            |rig| rig.guard(2..6, Write),
            |rig| {
                rig.run_bytes(0, &[(6..8, Write)]).unwrap();
                let kind = rig.run_bytes(1, &[(5..6, Read)]).map_err(|error| error.kind());
                assert!(matches!(kind, Ok(()) | Err(ErrorKind::InUse)));
            },
        );
    });
}

#[test]
fn a_lease_keeps_out_just_the_work_on_its_bytes() {
    model(|| {
        let rig = Rig::new();
        let lease = rig.tracker.lease(&[rig.use_of(&(0..4), Write)]).unwrap();
        rig.run_bytes(0, &[(4..8, Write)]).unwrap();
        drop(lease);
        rig.race(
            |rig| rig.transfer_bytes(2..6, Read),
            |rig| rig.run_scattered(1, &[(0..3, Write), (9..10, Write)]).unwrap(),
        );
    });
}
