use super::*;

const A: StreamIndex = StreamIndex(0);
const B: StreamIndex = StreamIndex(1);

fn take(
    blocks: &mut Blocks<u8>,
    size: usize,
    reuse: Reuse,
) -> Option<(BlockId, Option<SyncPoint>)> {
    let id = blocks.best_fit(0, (size, usize::MAX), reuse, |_| true)?;
    Some((id, blocks.take(id, size)))
}

fn with_segments(sizes: &[usize]) -> Blocks<u8> {
    let mut blocks = Blocks::new(true);
    for (segment, &size) in sizes.iter().enumerate() {
        blocks.add_segment(segment as u8, 0, size);
    }
    blocks
}

fn locate(blocks: &Blocks<u8>, id: BlockId) -> (u8, usize, usize) {
    let entry = &blocks.entries[id];
    (entry.segment, entry.offset, entry.size)
}

#[test]
fn the_smallest_block_that_fits_is_split() {
    let mut blocks = with_segments(&[100, 40, 20]);
    let (id, _) = take(&mut blocks, 30, Reuse::Idle).unwrap();
    assert_eq!(locate(&blocks, id), (1, 0, 30));
    let (id, _) = take(&mut blocks, 10, Reuse::Idle).unwrap();
    assert_eq!(locate(&blocks, id), (1, 30, 10));
}

#[test]
fn a_busy_block_goes_to_its_own_stream_with_the_work_to_follow() {
    let mut blocks = with_segments(&[10]);
    let (id, _) = take(&mut blocks, 10, Reuse::Idle).unwrap();
    blocks.release(id, [A.at(7)].into_iter().collect());
    assert_eq!(take(&mut blocks, 10, Reuse::Idle), None);
    assert_eq!(take(&mut blocks, 10, Reuse::Behind(B)), None);
    assert_eq!(take(&mut blocks, 10, Reuse::Behind(A)), Some((id, Some(A.at(7)))));
}

#[test]
fn a_run_joins_idle_blocks_with_its_own_streams_and_leaves_the_rest_idle() {
    let mut blocks = with_segments(&[40]);
    let ids = [(); 2].map(|()| take(&mut blocks, 10, Reuse::Idle).unwrap().0);
    blocks.release(ids[0], VectorClock::default());
    blocks.release(ids[1], [A.at(7)].into_iter().collect());
    assert_eq!(blocks.best_run(0, 25, Reuse::Behind(B), |_| true), None);
    let id = blocks.best_run(0, 25, Reuse::Behind(A), |_| true).unwrap();
    assert_eq!((blocks.take(id, 25), locate(&blocks, id)), (Some(A.at(7)), (0, 0, 25)));
    let (rest, behind) = take(&mut blocks, 15, Reuse::Idle).unwrap();
    assert_eq!((locate(&blocks, rest), behind), ((0, 25, 15), None));
}

#[test]
fn merged_blocks_wait_for_the_later_work() {
    let mut blocks = with_segments(&[20]);
    let ids = [9, 3].map(|sequence| (take(&mut blocks, 10, Reuse::Idle).unwrap().0, sequence));
    for (id, sequence) in ids {
        blocks.release(id, [A.at(sequence)].into_iter().collect());
    }
    assert_eq!(take(&mut blocks, 20, Reuse::BehindAny).unwrap().1, Some(A.at(9)));
}

#[test]
fn a_block_used_by_two_streams_is_held_until_one_is_left() {
    let mut blocks = with_segments(&[10]);
    let (id, _) = take(&mut blocks, 10, Reuse::Idle).unwrap();
    blocks.release(id, [A.at(1), B.at(5)].into_iter().collect());
    assert_eq!(take(&mut blocks, 10, Reuse::BehindAny), None);
    blocks.settle(|_| 1);
    assert!(blocks.remove_idle_segments().is_empty());
    assert_eq!(take(&mut blocks, 10, Reuse::BehindAny), Some((id, Some(B.at(5)))));
}

#[test]
fn random_use_never_overlaps_and_ends_as_whole_segments() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut blocks = with_segments(&[1000, 500, 2000]);
    let mut live = Vec::new();
    for step in 1..20_000 {
        let stream = StreamIndex(rng.u32(0..3));
        if rng.bool() && !live.is_empty() {
            let id = live.swap_remove(rng.usize(..live.len()));
            let pending = (0..rng.u32(0..3)).map(|_| StreamIndex(rng.u32(0..3)).at(step));
            blocks.release(id, pending.collect());
        } else if let Some((id, _)) = take(&mut blocks, rng.usize(1..99), Reuse::Behind(stream)) {
            let (segment, start, size) = locate(&blocks, id);
            for &other in &live {
                let (other_segment, other_start, other_size) = locate(&blocks, other);
                let apart = start + size <= other_start || other_start + other_size <= start;
                assert!(segment != other_segment || apart);
            }
            live.push(id);
        }
        blocks.settle(|_| step.saturating_sub(20));
    }
    live.into_iter().for_each(|id| blocks.release(id, VectorClock::default()));
    blocks.settle(|_| u64::MAX);
    let mut segments = blocks.remove_idle_segments();
    segments.sort_unstable();
    assert_eq!(segments, [(0, 1000), (1, 500), (2, 2000)]);
}
