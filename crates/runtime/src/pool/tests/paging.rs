//! The expandable pool, and reservations beside either pool.

use super::*;

fn expandable(cap: usize) -> Arc<Rig> {
    Rig::with_pool(cap, DevicePool::Expandable)
}

impl Rig {
    fn reserve(&self, len: usize) -> Reservation {
        // SAFETY: no work uses it.
        unsafe { self.pool.reserve(len, self.pool.page_size(), Origin::caller()) }.unwrap()
    }

    fn commit(&self, reservation: &Reservation, bytes: std::ops::Range<usize>) -> Result<()> {
        reservation.commit(&self.pool, bytes, Origin::caller())
    }

    /// What is live and what is reserved, in MiB.
    fn held(&self) -> [usize; 2] {
        let stats = self.pool.stats();
        [stats.live.get() / MIB, stats.reserved.get() / MIB]
    }
}

#[test]
fn random_use_touches_only_committed_pages_and_counts_them() {
    model(|| {
        let (rig, mut random) = (expandable(96 * MIB), fastrand::Rng::with_seed(5));
        let mut blocks = Vec::new();
        for _ in 0..300 {
            let (stream, len) =
                (random.usize(..2), 1 + random.usize(..9 * MIB) / random.usize(1..9));
            match random.u8(..8) {
                0 => _ = rig.pool.trim().unwrap(),
                1 | 2 => _ = rig.cycle(stream, len),
                _ if blocks.len() > random.usize(..7) => {
                    rig.retire(blocks.swap_remove(random.usize(..blocks.len())));
                }
                _ => blocks.push((stream, rig.allocate(stream, len))),
            }
            assert_eq!(rig.pool.stats().reserved.get(), rig.fake.state().committed_bytes());
        }
        blocks.into_iter().for_each(|block| rig.retire(block));
        rig.assert_ends_empty();
        let stats = rig.pool.stats();
        assert_eq!(stats.driver_allocations, stats.driver_frees);
    });
}

#[test]
fn a_commit_that_fails_half_way_changes_nothing() {
    model(|| {
        let rig = expandable(64 * MIB);
        let [first, second, third, _last] = [4, 4, 4, 2].map(|mib| rig.allocate(0, mib * MIB));
        rig.free(first);
        rig.free(third);
        rig.pool.trim().unwrap();
        rig.free(second);
        rig.fake.state().commits_before_failure = Some(1);
        let before = rig.pool.stats();
        let error = rig.pool.allocate(rig.request(0, 12 * MIB)).unwrap_err();
        assert_eq!((error.kind(), rig.pool.stats()), (ErrorKind::Driver, before));
        assert_eq!(rig.fake.state().committed_bytes(), 6 * MIB);
        assert_eq!(rig.cycle(0, 12 * MIB).offset, 0);
    });
}

#[test]
fn a_cap_below_a_page_still_holds_what_fits() {
    model(|| {
        let rig = expandable(MIB);
        rig.cycle(0, MIB / 2);
        rig.assert_ends_empty();
    });
}

#[test]
fn two_threads_commit_a_page_that_they_share_once() {
    model(|| {
        let rig = expandable(64 * MIB);
        let _first = rig.allocate(0, 2 * MIB);
        rig.race(|rig| _ = rig.allocate(0, 3 * MIB), |rig| _ = rig.allocate(1, 3 * MIB));
        assert_eq!((rig.held(), rig.fake.state().committed_bytes()), ([8, 8], 8 * MIB));
    });
}

#[test]
fn a_page_that_a_trim_is_taking_is_committed_again() {
    model(|| {
        let rig = expandable(64 * MIB);
        let first = rig.allocate(0, 2 * MIB);
        rig.free(rig.allocate(0, 6 * MIB));
        rig.race(|rig| _ = rig.cycle(0, 4 * MIB), |rig| _ = rig.pool.trim().unwrap());
        rig.free(first);
        rig.assert_ends_empty();
    });
}

#[test]
fn a_reservation_counts_its_pages_in_either_pool() {
    model(|| check(DevicePool::Fixed));
    model(|| check(DevicePool::Expandable));

    fn check(pool: DevicePool) {
        let rig = Rig::with_pool(16 * MIB, pool);
        let reservation = rig.reserve(101 * MIB);
        assert_eq!((rig.held(), reservation.region().len), ([0, 0], 101 * MIB));
        rig.cycle(0, 14 * MIB);
        rig.commit(&reservation, 3 * MIB..9 * MIB).unwrap();
        rig.commit(&reservation, 100 * MIB..101 * MIB).unwrap();
        assert_eq!(rig.held(), [10, 10]);
        let blocks = &rig.pool.snapshot().segments[0].blocks;
        assert_eq!(Vec::from_iter(blocks.iter().map(|it| it.size.get() / MIB)), [2, 8, 90, 2]);

        let refusal = |bytes| rig.commit(&reservation, bytes).unwrap_err().kind();
        assert_eq!(refusal(0..16 * MIB), ErrorKind::OutOfMemory);
        assert!(rig.pool.allocate(rig.request(0, 7 * MIB)).is_err());
        assert_eq!(rig.held(), [10, 10]);

        // SAFETY: no work uses it.
        let released = unsafe { reservation.decommit(5 * MIB..101 * MIB) };
        assert_eq!((released, rig.held()), (ByteSize::mib(6), [4, 4]));
        drop(reservation);
        rig.assert_ends_empty();
    }
}

#[test]
fn a_commit_and_an_allocation_that_fit_together_both_succeed() {
    model(|| {
        let rig = expandable(8 * MIB);
        rig.free(rig.allocate(0, 8 * MIB));
        let (reservation, other) = (rig.reserve(4 * MIB), rig.clone());
        let allocating = spawn(move || _ = other.allocate(1, 4 * MIB));
        rig.commit(&reservation, 0..4 * MIB).unwrap();
        allocating.join().unwrap();
        assert_eq!(rig.held(), [8, 8]);
    });
}
