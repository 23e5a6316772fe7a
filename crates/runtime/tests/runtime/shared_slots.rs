//! Threads that fill or empty one slot together.

use gangway_core::layer::Layer;
use gangway_core::{Backend, Command, DType, Error, ErrorKind, Origin, Result, StreamHandle};
use gangway_runtime::Context;
use gangway_runtime::internal::{Extract, SourceIndex, Staging, Upload};
use gangway_sim::{Options, Profile, Simulator};
use rstest::rstest;
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

const MIB: usize = 1 << 20;
/// Its ring has six slots of 4 MiB.
const EIGHT_THREADS: Staging = Staging { threads: NonZeroUsize::new(8), ..Staging::DEFAULT };

/// The stream and the length of each copy.
type Copies = Arc<Mutex<Vec<(StreamHandle, usize)>>>;

struct ListCopies(Copies);

// SAFETY: every call reaches the inner backend unchanged.
unsafe impl Layer for ListCopies {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut copies = self.0.lock().unwrap();
        match command {
            Command::Copy { to, .. } => copies.push((stream, to.len)),
            Command::CopyMany(pairs) => copies.extend(pairs.iter().map(|it| (stream, it.0.len))),
            _ => {}
        }
        drop(copies);
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().submit(stream, command, origin) }
    }
}

fn watched(profile: Profile) -> Result<(Context, Copies)> {
    let (sim, copies) = (Simulator::new(Options::from(profile))?, Copies::default());
    Ok((Context::new(sim.backend().layered(ListCopies(copies.clone())))?, copies))
}

/// Bytes whose period is no divisor of a part, so that a misplaced part shows.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

fn uploads(ctx: &Context, count: usize, len: usize) -> Result<(Vec<Upload>, gangway::Tensor)> {
    let all = ctx.empty([count, len], DType::U8)?;
    let upload = |n: usize| Ok(Upload::new(SourceIndex(0), (n * len) as u64, [all.rows(n..=n)?]));
    Ok(((0..count).map(upload).collect::<Result<_>>()?, all))
}

#[rstest]
#[case::long_runs(Profile::Discrete, 2, true, 4 * MIB)]
#[case::short_runs(Profile::Discrete, 10, true, MIB)]
#[case::reads_that_may_stall(Profile::Discrete, 2, false, MIB)]
#[case::slots_that_are_mapped_whole(Profile::NonCoherent, 2, true, MIB)]
fn only_long_runs_are_uploaded_in_long_copies(
    #[case] profile: Profile,
    #[case] count: usize,
    #[case] may_share_slots: bool,
    #[case] longest: usize,
) -> Result<()> {
    let ((ctx, copies), bytes) = (watched(profile)?, pattern(30 * MIB + 70));
    let (uploads, all) = uploads(&ctx, count, bytes.len() / count)?;
    crate::upload(Staging { may_share_slots, ..EIGHT_THREADS }, &uploads, |offset, part| {
        assert!(part.len() <= MIB);
        part.copy_from_slice(&bytes[offset as usize..][..part.len()]);
    })?;
    let (streams, lens): (HashSet<_>, Vec<_>) = copies.lock().unwrap().drain(..).unzip();
    assert_eq!(lens.iter().max(), Some(&longest));
    assert!(longest == MIB || streams.len() == 1, "long copies went to {streams:?}");
    assert!(all.to_bytes()? == bytes);
    Ok(())
}

#[test]
fn a_stalled_thread_holds_up_only_its_own_slot() -> Result<()> {
    let ((ctx, _), bytes) = (watched(Profile::Discrete)?, pattern(40 * MIB));
    let ((uploads, all), reads) = (uploads(&ctx, 1, bytes.len())?, AtomicUsize::new(0));
    crate::upload(EIGHT_THREADS, &uploads, |offset, part| {
        // The others go round the ring meanwhile, and must leave this slot alone.
        while offset == MIB as u64 && reads.load(SeqCst) < 39 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        part.copy_from_slice(&bytes[offset as usize..][..part.len()]);
        reads.fetch_add(1, SeqCst);
    })?;
    assert!(all.to_bytes()? == bytes);
    Ok(())
}

#[test]
fn a_failure_stops_the_threads_that_wait_for_a_slot() -> Result<()> {
    let (ctx, _) = watched(Profile::Discrete)?;
    let ((uploads, _all), stalled) = (uploads(&ctx, 1, 64 * MIB)?, AtomicUsize::new(0));
    let failed = EIGHT_THREADS.start(&uploads, Origin::caller())?.run(|uploader| {
        while let Some(slot) = uploader.next_slot()? {
            // Six threads keep a slot each for good, and the other two find none.
            if slot.wants.1.is_multiple_of(4 << 20) {
                std::mem::forget(slot);
                stalled.fetch_add(1, SeqCst);
                while stalled.load(SeqCst) < 6 {
                    std::thread::yield_now();
                }
                crate::pause();
                return Err(Error::new(ErrorKind::Io, "the disk has gone"));
            }
            slot.send()?;
        }
        Ok(())
    });
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(stalled.load(SeqCst), 6);
    Ok(())
}

#[rstest]
#[case::shared(Profile::Discrete, 4 * MIB)]
#[case::mapped_whole(Profile::NonCoherent, MIB)]
fn a_download_gives_every_byte_once(
    #[case] profile: Profile,
    #[case] longest: usize,
) -> Result<()> {
    let ((ctx, copies), bytes) = (watched(profile)?, pattern(30 * MIB + 70));
    let all = ctx.stream()?.upload([bytes.len()], &bytes)?;
    let halves = [all.rows(..9 * MIB + 1)?, all.rows(9 * MIB + 1..)?];
    let extract = |tensor, offset| Extract { tensor, to: (SourceIndex(0), offset) };
    let extracts = [extract(&halves[0], 0), extract(&halves[1], halves[0].len() as u64)];
    let given = Mutex::new(Vec::new());
    let write = |_, offset: u64, part: &[u8]| {
        assert!(*part == bytes[offset as usize..][..part.len()], "wrong bytes at {offset}");
        given.lock().unwrap().push((offset as usize, part.len()));
        Ok(())
    };
    copies.lock().unwrap().clear();
    EIGHT_THREADS.download(&ctx, &extracts, write, None, Origin::caller())?;
    let mut given = given.into_inner().unwrap();
    given.sort_unstable();
    let end = given.iter().try_fold(0, |end, &(start, len)| (start == end).then_some(end + len));
    assert_eq!(end, Some(bytes.len()));
    assert_eq!(copies.lock().unwrap().iter().map(|it| it.1).max(), Some(longest));
    Ok(())
}
