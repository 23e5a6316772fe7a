//! The contract of `Allocator`'s reservations.

use super::{Case, Fixture, Outcome, Stop};
use crate::rig::kernels::{scalar, step, step_args, stepped};
use crate::rig::{Plan, Rig, Sort, expect_bytes, noise, on_threads};
use gangway_core::Capability::{BlockCopies, Kernels, NativeGraphs, PitchedCopies, VirtualMemory};
use gangway_core::{
    AllocationRequest, BlockCopy, BlockMove, ByteSize, Command, ErrorKind, Origin, PitchedCopy,
    PitchedRegion, Region, Result, StreamHandle, Work,
};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("work_spans_commits", "A copy can span pages that separate calls committed.", work_spans_commits).needs(&[VirtualMemory]),
    Case::new("any_page_is_decommitted", "Any page of a commit can be decommitted and committed again, and its neighbours keep their contents.", any_page_is_decommitted).needs(&[VirtualMemory]),
    Case::new("last_page_can_be_short", "Pages can be a multiple of the smallest, and the last can be shorter.", last_page_can_be_short).needs(&[VirtualMemory]),
    Case::new("reserving_takes_no_memory", "A reservation can be larger than the device, and its last page works.", reserving_takes_no_memory).needs(&[VirtualMemory]),
    Case::new("decommit_gives_memory_back", "Committing and decommitting fresh pages over and over does not use the device up.", |fx| gives_memory_back(fx, true)).needs(&[VirtualMemory]),
    Case::new("unreserve_gives_memory_back", "Releasing a reservation gives back the pages that are still committed.", |fx| gives_memory_back(fx, false)).needs(&[VirtualMemory]),
    Case::new("out_of_memory_is_recoverable", "Committing more than there is gives `OutOfMemory`, and the reservation still works.", out_of_memory_is_recoverable).needs(&[VirtualMemory]),
    Case::new("threads_commit_at_once", "Threads commit, use and decommit their own pages of one reservation at once.", threads_commit_at_once).needs(&[VirtualMemory]),
    Case::new("address_stays", "A reservation's address is aligned, and stays while its pages come and go.", address_stays).needs(&[VirtualMemory]),
    Case::new("buffer_can_be_partly_committed", "A kernel's buffer can include uncommitted pages, and those can be committed while it is queued.", buffer_can_be_partly_committed).needs(&[VirtualMemory, Kernels]),
    Case::new("copies_skip_uncommitted_pages", "A block copy's regions, and the gaps between a pitched copy's rows, can include uncommitted pages.", copies_skip_uncommitted_pages).needs(&[VirtualMemory, BlockCopies, PitchedCopies]),
    Case::new("patch_to_and_from_pages", "A patch can move a copy between an allocation and a reservation, even once its pages are gone.", patch_to_and_from_pages).needs(&[VirtualMemory, NativeGraphs]),
    Case::new("graph_outlives_its_pages", "A graph runs right after its pages were decommitted and committed again.", graph_outlives_its_pages).needs(&[VirtualMemory, NativeGraphs]),
];

/// The cases look at so many bytes at a time, since a page can be megabytes.
const WINDOW: usize = 512;

struct Reservation<'a> {
    rig: &'a Rig,
    /// The only stream that may have work left when the reservation is released.
    stream: StreamHandle,
    whole: Region,
    /// The device's smallest page.
    page: usize,
}

impl Reservation<'_> {
    fn pages(&self, first: usize, count: usize) -> Region {
        self.whole.part(first * self.page, count * self.page)
    }

    /// The bytes on both sides of the start of page `number`.
    fn seam(&self, number: usize) -> Region {
        self.whole.part(number * self.page - WINDOW / 2, WINDOW)
    }

    #[track_caller]
    fn commit(&self, first: usize, count: usize) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.rig.backend.allocator().commit(self.pages(first, count), Origin::caller()) }
    }

    fn decommit(&self, first: usize, count: usize) -> Result<()> {
        // SAFETY: the case keeps the caller's contract.
        unsafe { self.rig.backend.allocator().decommit(self.pages(first, count)) }
    }

    fn ends(&self, number: usize) -> [Region; 2] {
        [0, self.page - WINDOW].map(|offset| self.pages(number, 1).part(offset, WINDOW))
    }

    /// Writes both ends of a page with bytes that depend on `seed`.
    fn mark(&self, number: usize, seed: usize) -> Result<()> {
        self.ends(number).into_iter().try_for_each(|end| self.rig.write(end, &noise(seed, WINDOW)))
    }

    #[track_caller]
    fn expect_mark(&self, number: usize, seed: usize) -> Outcome {
        for end in self.ends(number) {
            expect_bytes(
                format_args!("page {number}"),
                &self.rig.read(end)?,
                &noise(seed, WINDOW),
            )?;
        }
        Ok(())
    }
}

/// Lends `body` a reservation. Its size and its pages' are counted in the device's smallest pages.
fn reserved(
    rig: &Rig,
    (size, page_size): (usize, usize),
    body: impl FnOnce(&Reservation<'_>) -> Outcome,
) -> Outcome {
    let (allocator, stream, page) = (rig.backend.allocator(), rig.stream()?, page_len(rig));
    assert!(
        page.is_power_of_two() && page >= rig.limits().alignment.get(),
        "a page is {page} bytes"
    );
    if page < 2 * WINDOW || rig.fit(8 * page) < page {
        return Err(Stop::Limit(format!("pages of {page} bytes are too small or too few")));
    }
    let request = AllocationRequest::new(ByteSize::new(size * page), Origin::caller());
    // SAFETY: both sizes are whole pages.
    let memory = unsafe { allocator.reserve(&request, ByteSize::new(page_size * page)) }?;
    let outcome = body(&Reservation { rig, stream, whole: Region::new(memory, size * page), page });
    // SAFETY: the work that used it has finished.
    let released = rig.finish(stream).and_then(|()| unsafe { allocator.unreserve(memory) });
    outcome.and_then(|()| Ok(released?))
}

fn page_len(rig: &Rig) -> usize {
    rig.limits().page_size.get()
}

/// A whole case on one reservation.
fn on_reservation(
    fx: &Fixture,
    sizes: (usize, usize),
    body: impl FnOnce(&Reservation<'_>) -> Outcome,
) -> Outcome {
    let rig = Rig::open(fx)?;
    reserved(&rig, sizes, body)?;
    rig.close()
}

/// More of the smallest pages than the device has room for.
fn too_many_pages(fx: &Fixture) -> usize {
    2 * fx.info().total_memory.get().div_ceil(fx.info().limits.page_size.get())
}

fn work_spans_commits(fx: &Fixture) -> Outcome {
    on_reservation(fx, (4, 1), |it| {
        it.commit(2, 2)?;
        it.commit(1, 1)?;
        [2, 3].into_iter().try_for_each(|at| it.rig.write(it.seam(at), &noise(at, WINDOW)))?;
        for at in [2, 3] {
            let what = format!("the bytes around the start of page {at}");
            expect_bytes(what, &it.rig.read(it.seam(at))?, &noise(at, WINDOW))?;
        }
        Ok(())
    })
}

fn any_page_is_decommitted(fx: &Fixture) -> Outcome {
    on_reservation(fx, (5, 1), |it| {
        it.commit(0, 3)?;
        it.commit(3, 2)?;
        (0..5).try_for_each(|page| it.mark(page, page))?;
        it.decommit(1, 1)?;
        [0, 2].into_iter().try_for_each(|page| it.expect_mark(page, page))?;
        // These are the end of one commit and the start of the other.
        it.decommit(2, 2)?;
        it.commit(1, 3)?;
        (1..4).try_for_each(|page| it.mark(page, 10 + page))?;
        (0..).zip([0, 11, 12, 13, 4]).try_for_each(|(page, seed)| it.expect_mark(page, seed))
    })
}

fn last_page_can_be_short(fx: &Fixture) -> Outcome {
    on_reservation(fx, (7, 3), |it| {
        it.commit(3, 4)?;
        (3..7).try_for_each(|page| it.mark(page, page))?;
        it.decommit(6, 1)?;
        (3..6).try_for_each(|page| it.expect_mark(page, page))?;
        it.commit(6, 1)?;
        it.mark(6, 0)?;
        it.decommit(3, 3)?;
        it.expect_mark(6, 0)
    })
}

fn reserving_takes_no_memory(fx: &Fixture) -> Outcome {
    let count = too_many_pages(fx);
    on_reservation(fx, (count, 1), |it| {
        it.rig.expect_working("beside a large reservation")?;
        for page in [0, count - 1] {
            it.commit(page, 1)?;
            it.mark(page, page)?;
        }
        [0, count - 1].into_iter().try_for_each(|page| it.expect_mark(page, page))
    })
}

fn gives_memory_back(fx: &Fixture, decommits: bool) -> Outcome {
    const TURNS: usize = 20;
    let rig = Rig::open(fx)?;
    let free = || -> Result<ByteSize, Stop> {
        let unknown = || Stop::Limit("the driver does not tell how much memory is free".into());
        rig.backend.allocator().memory_info()?.free.ok_or_else(unknown)
    };
    let mut lost = ByteSize::ZERO;
    // Another process can take memory during one attempt, but hardly during all of them.
    for _ in 0..8 {
        let before = free()?;
        if decommits {
            reserved(&rig, (TURNS, 1), |it| {
                (0..TURNS)
                    .try_for_each(|page| it.commit(page, 1).and_then(|()| it.decommit(page, 1)))?;
                free().map(|after| lost = before - after)
            })?;
        } else {
            (0..TURNS).try_for_each(|_| reserved(&rig, (2, 1), |it| Ok(it.commit(1, 1)?)))?;
            lost = before - free()?;
        }
        if lost.get() < page_len(&rig) * TURNS / 2 {
            return rig.close();
        }
    }
    Err(Stop::failed(format_args!(
        "committed a page and gave it back {TURNS} times: expected as much free, saw {lost} less"
    )))
}

fn out_of_memory_is_recoverable(fx: &Fixture) -> Outcome {
    // One page that can never fit fails at once, and takes nothing from other processes meanwhile.
    let count = too_many_pages(fx);
    on_reservation(fx, (count + 1, count), |it| {
        let Err(refusal) = it.commit(0, count + 1) else {
            return Err(Stop::Limit("the driver promises more memory than it has".into()));
        };
        assert_eq!(refusal.kind(), ErrorKind::OutOfMemory, "committing too much: {refusal}");
        it.commit(count, 1)?;
        it.mark(count, 0)?;
        it.expect_mark(count, 0)
    })
}

fn threads_commit_at_once(fx: &Fixture) -> Outcome {
    on_reservation(fx, (4, 1), |it| {
        on_threads(4, |page| {
            (0..4).try_for_each(|round| {
                it.commit(page, 1)?;
                it.mark(page, round * 4 + page)?;
                it.expect_mark(page, round * 4 + page)?;
                Ok(it.decommit(page, 1)?)
            })
        })
    })
}

fn address_stays(fx: &Fixture) -> Outcome {
    on_reservation(fx, (2, 1), |it| {
        let (first, alignment) = (it.rig.kernel_address(it.whole)?, it.rig.limits().alignment);
        let is_aligned = first.get() > 0 && first.get().is_multiple_of(alignment.get() as u64);
        assert!(is_aligned, "expected a multiple of {alignment}, saw {first}");
        for _ in 0..2 {
            it.commit(0, 2)?;
            assert_eq!(it.rig.kernel_address(it.whole)?, first, "a commit changed the address");
            it.decommit(0, 2)?;
            assert_eq!(it.rig.kernel_address(it.whole)?, first, "a decommit changed the address");
        }
        Ok(())
    })
}

fn buffer_can_be_partly_committed(fx: &Fixture) -> Outcome {
    on_reservation(fx, (3, 1), |it| {
        let (rig, x) = (it.rig, noise(9, WINDOW));
        let mut args = step_args(it.whole, rig.holding(Sort::Device, &x)?, 5);
        args[3] = scalar(WINDOW as u64 / 4);
        let launch = rig.looping(rig.load(&step())?, &args);
        it.commit(0, 1)?;
        it.mark(0, 0)?;
        rig.delay(it.stream)?;
        rig.submit(it.stream, launch)?;
        it.commit(1, 1)?;
        it.mark(1, 1)?;
        rig.finish(it.stream)?;
        let expected = stepped(&noise(0, WINDOW), &x, 5);
        expect_bytes("the kernel's result", &rig.read(it.ends(0)[0])?, &expected)?;
        it.expect_mark(1, 1)
    })
}

fn copies_skip_uncommitted_pages(fx: &Fixture) -> Outcome {
    on_reservation(fx, (3, 1), |it| {
        let (rig, bytes) = (it.rig, noise(0, 2 * WINDOW));
        [0, 2].into_iter().try_for_each(|page| it.commit(page, 1))?;
        let (input, output) = (rig.holding(Sort::Pinned, &bytes)?, rig.pinned(2 * WINDOW)?);
        let far = (2 * it.page / WINDOW) as u32;
        let moves = [BlockMove { to: 0, from: 0 }, BlockMove { to: far, from: 1 }];
        let table = rig.holding(Sort::Pinned, bytemuck::cast_slice(&moves))?;
        let rows = |of: Region, pitch| PitchedRegion { first_row: of.part(0, WINDOW), pitch };
        let up = BlockCopy::new(it.whole, input, WINDOW, &moves, table);
        let down = PitchedCopy::new(rows(output, WINDOW), rows(it.whole, 2 * it.page), 2);
        rig.submit(it.stream, Command::CopyBlocks(up))?;
        rig.submit(it.stream, Command::CopyPitched(down))?;
        rig.finish(it.stream)?;
        expect_bytes("what went through the first and last page", &rig.read(output)?, &bytes)
    })
}

fn patch_to_and_from_pages(fx: &Fixture) -> Outcome {
    on_reservation(fx, (2, 1), |it| {
        let (rig, mut plan) = (it.rig, Plan::default());
        let (to, plain) = (rig.pinned(WINDOW)?, rig.device(WINDOW)?);
        let node = plan.add(Command::Copy { to, from: plain }, &[]);
        let mut graph = rig.instantiate(&plan)?;
        let mut read_through = |from, seed| {
            rig.write(from, &noise(seed, WINDOW))?;
            rig.patch(&mut graph, &mut plan, node, Work::Command(Command::Copy { to, from }))?;
            rig.launch(graph, it.stream)?;
            rig.finish(it.stream)?;
            expect_bytes(format_args!("after patch {seed}"), &rig.read(to)?, &noise(seed, WINDOW))
        };
        it.commit(0, 2)?;
        read_through(it.seam(1), 1)?;
        it.decommit(0, 2)?;
        read_through(plain, 2)
    })
}

fn graph_outlives_its_pages(fx: &Fixture) -> Outcome {
    on_reservation(fx, (3, 1), |it| {
        let (rig, mut plan) = (it.rig, Plan::default());
        let (input, output) = (rig.pinned(WINDOW)?, rig.pinned(WINDOW)?);
        let mut last = Vec::new();
        for (to, from) in [(it.seam(1), input), (it.seam(2), it.seam(1)), (output, it.seam(2))] {
            last = vec![plan.add(Command::Copy { to, from }, &last)];
        }
        it.commit(0, 3)?;
        let graph = rig.instantiate(&plan)?;
        for round in 0..3 {
            let bytes = noise(round, WINDOW);
            rig.write(input, &bytes)?;
            rig.launch(graph, it.stream)?;
            rig.finish(it.stream)?;
            expect_bytes(format_args!("the output of launch {round}"), &rig.read(output)?, &bytes)?;
            // A graph that kept the old memory would still give the right output.
            expect_bytes(
                format_args!("the pages after launch {round}"),
                &rig.read(it.seam(2))?,
                &bytes,
            )?;
            it.decommit(0, 3)?;
            it.commit(0, 3)?;
        }
        Ok(())
    })
}
