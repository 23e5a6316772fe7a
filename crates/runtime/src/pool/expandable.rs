//! Growing and shrinking by pages.
//!
//! The expandable pool's segments are long ranges of addresses, which are cut into blocks like any
//! others. A block's pages are committed when it is taken. A page that lies wholly in an idle block
//! can go back to the driver, wherever that is.

use super::blocks::BlockId;
use super::grow::Attempt;
use super::page_table::{Bytes, PageTable, total};
use super::request::{Ask, LARGE, WEIGHTS};
use super::retention::Verdict;
use super::segment::Segment;
use super::{Allocated, Pool};
use crate::order::SyncPoint;
use gangway_core::{BlockEvent, ByteSize, ErrorKind, Result};
use std::sync::Arc;

/// The addresses that small blocks share.
const SMALL_RANGE: usize = 1 << 30;
/// A driver charges by the page, so what is committed all at once has about this many pages.
const COARSE_PAGES: usize = 64;
const LARGEST_COARSE_PAGE: usize = 64 << 20;
/// A gap between two blocks can waste a page, which must be little beside them.
const PAGES_WORTH_A_GAP: usize = 32;

/// A block that is taken but not issued, as it may lack pages. Those that it has cannot go.
struct Claim {
    id: BlockId,
    segment: Arc<Segment>,
    bytes: Bytes,
    behind: Option<SyncPoint>,
}

impl Pool {
    /// The smallest page that the device has.
    pub(crate) fn page_size(&self) -> ByteSize {
        self.tracker.driver.info.limits.page_size
    }

    /// The page size for `len` bytes that mostly come and go together.
    pub(super) fn coarse_page_size(&self, len: usize) -> ByteSize {
        let share = (len / COARSE_PAGES).clamp(1, LARGEST_COARSE_PAGE);
        self.page_size().max(ByteSize::new(1 << share.ilog2()))
    }

    /// The page size for `count` blocks of `len` bytes in all, each of which comes and goes whole.
    pub(crate) fn page_size_for_blocks(&self, len: usize, count: usize) -> ByteSize {
        self.coarse_page_size(len.max((len / count).saturating_mul(COARSE_PAGES)))
    }

    /// Meets `ask` with new pages, as the pool's [retention](super::retention) allows.
    pub(super) fn expand_within_limit(&self, ask: Ask) -> Attempt<Allocated> {
        self.with_claim(ask, |claim, table| {
            let missing = table.missing(claim.bytes.clone());
            let (growth, is_repeat) = (total(&missing), table.was_shed(&missing));
            let verdict = self.shared.state.lock().judge(ask, growth, is_repeat);
            if verdict == Verdict::Shed {
                self.shed(ask, growth)?;
            }
            let issued = self.fill(claim, table, ask)?;
            if verdict == Verdict::Keep {
                self.shared.state.lock().keep_all();
            }
            Ok(issued)
        })
    }

    /// Meets `ask` with pages that idle blocks give up: as many as it lacks, or else all.
    pub(super) fn expand_when_short(&self, ask: Ask) -> Attempt<Allocated> {
        self.with_claim(ask, |claim, table| {
            self.release_pages(Some(total(&table.missing(claim.bytes.clone()))));
            if let Ok(issued) = self.fill(claim, table, ask)? {
                return Ok(Ok(issued));
            }
            self.release_idle();
            self.fill(claim, table, ask)
        })
    }

    /// Finds addresses for `ask`, which are free again unless `issue` succeeds.
    fn with_claim(
        &self,
        ask: Ask,
        issue: impl FnOnce(&Claim, &PageTable) -> Attempt<Allocated>,
    ) -> Attempt<Allocated> {
        let claim = match self.claim(ask) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(Err(Some(error))),
            claim => claim?,
        };
        let issued = match &claim.segment.table {
            Some(table) => issue(&claim, table),
            None => {
                Ok(Ok((self.issue(&mut self.shared.state.lock(), claim.id, ask), claim.behind)))
            }
        };
        if !matches!(issued, Ok(Ok(_))) {
            self.shared.state.lock().blocks.release(claim.id, claim.behind.into_iter().collect());
        }
        issued
    }

    fn claim(&self, ask: Ask) -> Result<Claim> {
        let (Ask { request, size, class }, mut state) = (ask, self.shared.state.lock());
        let found = match class {
            WEIGHTS => state.blocks.whole_segment(class, (size, 2 * size)),
            _ => state.blocks.best_run(class, size, request.reuse, |_| true),
        };
        let id = match found {
            Some(id) => id,
            None => {
                drop(state);
                let segment = self.new_range(ask)?;
                let size = segment.size;
                state = self.shared.state.lock();
                state.blocks.add_segment(Arc::new(segment), class, size)
            }
        };
        let is_large = size >= PAGES_WORTH_A_GAP * self.page_size().get();
        let (id, behind) = match state.blocks.size_before(id) {
            Some(old) if is_large && old < size && size - old <= old / 8 => {
                state.blocks.take_after_gap(id, size, self.gap_after(old), request.reuse)
            }
            _ => (id, state.blocks.take(id, size)),
        };
        let entry = &state.blocks.entries[id];
        Ok(Claim { id, segment: entry.segment.clone(), bytes: entry.bytes(), behind })
    }

    /// A tensor that is regrown in small steps takes turns between two places. Room after the first
    /// lets each keep its pages, where the tensor would otherwise move to new ones at every step.
    fn gap_after(&self, size: usize) -> usize {
        (size / 2).next_multiple_of(self.page_size().get())
    }

    fn new_range(&self, ask: Ask) -> Result<Segment> {
        let driver = &self.tracker.driver;
        let (preferred, page_size) = match ask.class {
            WEIGHTS => (ask.size, self.coarse_page_size(ask.size)),
            LARGE => (driver.info.total_memory.get(), self.page_size()),
            _ => (driver.info.total_memory.get().min(SMALL_RANGE), self.page_size()),
        };
        let reserve = |len| Segment::reserve(driver, len, page_size, ask.request.origin);
        let segment = reserve(preferred.max(ask.size)).or_else(|error| match error.kind() {
            // A limit on the process's address space can be far below the device's memory.
            ErrorKind::OutOfMemory if preferred > ask.size => reserve(ask.size),
            _ => Err(error),
        })?;
        self.observe(segment.region(&(0..segment.size)), BlockEvent::Released);
        Ok(segment)
    }

    /// Commits what a claim lacks, and issues it.
    fn fill(&self, claim: &Claim, table: &PageTable, ask: Ask) -> Attempt<Allocated> {
        self.commit((&claim.segment, table), claim.bytes.clone(), ask.request.origin, |state, _| {
            (self.issue(state, claim.id, ask), claim.behind)
        })
    }

    /// Gives back the pages of idle blocks until they make `goal` bytes, or all of them. Returns
    /// how many bytes that was.
    pub(super) fn release_pages(&self, goal: Option<usize>) -> usize {
        let _paging = self.shared.paging.lock();
        let (mut state, mut wanted) = (self.shared.state.lock(), goal.unwrap_or(usize::MAX));
        let mut chosen = Vec::new();
        // Weights go first, then the longest blocks, each from its end: those are reused last.
        let idle = [WEIGHTS, LARGE, 0].into_iter();
        'all: for id in idle.flat_map(|it| state.blocks.idle_from(it, self.page_size().get()).rev())
        {
            let entry = &state.blocks.entries[id];
            let Some(table) = &entry.segment.table else { continue };
            for run in table.committed(table.within(entry.bytes())).into_iter().rev() {
                if wanted == 0 {
                    break 'all;
                }
                let run = table.around(run.end - wanted.min(run.len())..run.end);
                wanted = wanted.saturating_sub(run.len());
                chosen.push((entry.segment.clone(), run));
            }
        }
        let unlist = |(segment, run)| state.unlist(&segment, run, goal.is_some());
        let pages = chosen.into_iter().map(unlist).collect();
        drop(state);
        // SAFETY: they lay in idle blocks, and whoever takes those now finds them missing.
        unsafe { super::paging::decommit(pages) }
    }
}
