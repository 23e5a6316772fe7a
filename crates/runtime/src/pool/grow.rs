//! Meeting a request that its thread's cache could not: from the free blocks, or from the driver.

use super::blocks::{BlockId, Class, Entry};
use super::request::{Ask, LARGE, SMALL, WEIGHTS};
use super::retention::Verdict;
use super::segment::Segment;
use super::{Allocated, Block, MemoryKind, Pool, State};
use gangway_core::{AllocationRequest, BlockEvent, ByteSize, Error, ErrorKind, Region, Result};
use std::sync::Arc;

/// The inner error says that memory ran out, with the driver's error if it was the driver that
/// refused.
pub(super) type Attempt<T> = Result<Result<T, Option<Error>>>;

/// Whether the first `size` bytes of a block can be used with no call to the driver.
fn is_backed(block: &Entry<Arc<Segment>>, size: usize) -> bool {
    block.segment.table.as_ref().is_none_or(|it| it.covers(block.offset..block.offset + size))
}

impl Pool {
    #[inline(never)]
    pub(super) fn allocate_shared(&self, ask: Ask) -> Result<Allocated> {
        if ask.size > self.largest_possible() {
            return Err(self.out_of_memory(ask.request.len, None));
        }
        let poll = |point| self.poll(point);
        let shared = self.shared.reclaim.read();
        let mut found = self.take_best_fit(ask);
        if found.is_none() {
            self.settle([self.caches.local()], poll)?;
            found = self.take_best_fit(ask);
        }
        // Other threads' caches are emptied only where the pool would otherwise have to grow.
        if found.is_none() && self.flush(self.caches.iter()) {
            self.settle([], poll)?;
            found = self.take_best_fit(ask);
        }
        if let Some(found) = found {
            return Ok(found);
        }
        let grown = match self.is_expandable {
            true => self.expand_within_limit(ask)?,
            false => self.grow_within_limit(ask)?,
        };
        drop(shared);
        grown.or_else(|_| self.reclaim(ask))
    }

    pub(super) fn largest_possible(&self) -> usize {
        self.sizes.largest.min(self.cap.bytes())
    }

    /// Grows as the pool's [retention](super::retention) allows.
    fn grow_within_limit(&self, ask: Ask) -> Attempt<Allocated> {
        let growth = self.sizes.segment(ask.request.kind, ask.size, self.cap.bytes());
        let verdict = self.shared.state.lock().judge_segment(ask, growth);
        match verdict {
            Verdict::Grow => self.grow(ask, growth),
            Verdict::Shed => {
                self.shed(ask, growth)?;
                self.grow(ask, growth)
            }
            Verdict::Keep => {
                if ask.class != WEIGHTS
                    && let Some(found) = self.take_any(ask, ask.class)
                {
                    return Ok(Ok(found));
                }
                self.grow(ask, growth).inspect(|_| self.shared.state.lock().keep_all())
            }
        }
    }

    /// Waits for all that was freed, takes any block that is large enough, and failing that gives
    /// what is idle back and asks the driver for no more than is needed.
    #[cold]
    fn reclaim(&self, ask: Ask) -> Result<Allocated> {
        let mut classes = ask.request.kind.classes().to_vec();
        // Weights share a segment with other tensors only as the last resort.
        let mut last_resort = vec![WEIGHTS];
        if ask.class == WEIGHTS {
            last_resort.append(&mut classes);
        }
        let take_from = |classes: &[Class]| classes.iter().find_map(|&it| self.take_any(ask, it));
        self.with_all_reclaimed(ask.request.len, || {
            if let Some(found) = self.take_best_fit(ask).or_else(|| take_from(&classes)) {
                return Ok(Ok(found));
            }
            let grown = match self.is_expandable.then(|| self.expand_when_short(ask)).transpose()? {
                Some(Ok(expanded)) => Ok(expanded),
                Some(Err(refusal @ Some(_))) if ask.size >= self.page_size().get() => Err(refusal),
                // What is left may be less than whole pages, and still enough.
                _ => {
                    self.release_idle();
                    self.grow(ask, ask.size)?
                }
            };
            Ok(grown.or_else(|refusal| take_from(&last_resort).ok_or(refusal)))
        })
    }

    /// Makes `attempt` with every freed block idle and other threads kept away, again for as long
    /// as they free more. Then the pool is out of memory for `len` bytes.
    pub(super) fn with_all_reclaimed<T>(
        &self,
        len: usize,
        mut attempt: impl FnMut() -> Attempt<T>,
    ) -> Result<T> {
        let wait = |point| self.tracker.wait(point);
        // This is the long wait, so other threads may still allocate during it.
        self.settle(self.caches.iter(), wait)?;
        let _alone = self.shared.reclaim.write();
        loop {
            let taken = self.shared.state.lock().taken;
            self.settle(self.caches.iter(), wait)?;
            let refusal = match attempt()? {
                Ok(done) => return Ok(done),
                Err(refusal) => refusal,
            };
            // No other thread can take a block now, so `taken` only falls and the loop ends.
            self.flush(self.caches.iter());
            if self.shared.state.lock().taken == taken {
                return Err(self.out_of_memory(len, refusal));
            }
        }
    }

    /// Takes a free block that suits `ask` well.
    fn take_best_fit(&self, ask: Ask) -> Option<Allocated> {
        let (Ask { request, size, class }, mut state) = (ask, self.shared.state.lock());
        if size > SMALL {
            // A large block that is split while a better fit sits in the cache costs much memory.
            state.flush(&mut self.caches.local().lock(), &mut |block| block.size > SMALL);
        }
        let blocks = &mut state.blocks;
        let fit =
            |most| blocks.best_fit(class, (size, most), request.reuse, |it| is_backed(it, size));
        // An idle segment can pass between weights and other tensors, if they fill half of it.
        let whole = |class| blocks.whole_segment(class, (size, 2 * size));
        let id = match class {
            WEIGHTS if self.is_expandable => {
                whole(WEIGHTS).filter(|&id| is_backed(&blocks.entries[id], size))
            }
            LARGE if self.is_expandable => {
                blocks.best_run(class, size, request.reuse, |it| is_backed(it, size))
            }
            _ if self.is_expandable => fit(usize::MAX),
            WEIGHTS => whole(WEIGHTS).or_else(|| whole(LARGE)),
            LARGE if self.kind == MemoryKind::Device => {
                fit(self.sizes.largest_fit(size)).or_else(|| whole(WEIGHTS))
            }
            _ => fit(self.sizes.largest_fit(size)),
        }?;
        if blocks.entries[id].class != class {
            blocks.reclassify(id, class);
        }
        Some(self.assign(&mut state, id, ask))
    }

    /// Takes a free block of `class`, however much too large it is.
    fn take_any(&self, ask: Ask, class: Class) -> Option<Allocated> {
        let most = if self.sizes.divisible { usize::MAX } else { self.sizes.largest_fit(ask.size) };
        let mut state = self.shared.state.lock();
        let suits = |entry: &_| is_backed(entry, ask.size);
        let id = state.blocks.best_fit(class, (ask.size, most), ask.request.reuse, suits)?;
        Some(self.assign(&mut state, id, ask))
    }

    fn assign(&self, state: &mut State, id: BlockId, ask: Ask) -> Allocated {
        let size = if self.sizes.divisible { ask.size } else { usize::MAX };
        let behind = state.blocks.take(id, size);
        (self.issue(state, id, ask), behind)
    }

    /// Makes a block that was just taken live.
    pub(super) fn issue(&self, state: &mut State, id: BlockId, ask: Ask) -> Block {
        let block = state.issue(id, &mut self.caches.local().lock(), ask.request);
        state.taken += state.blocks.entries[id].size;
        if state.taken > state.stats.peak_live.get() {
            self.update_peak(state);
        }
        block
    }

    /// Meets `ask` from a new segment of `size` bytes.
    fn grow(&self, ask: Ask, size: usize) -> Attempt<Allocated> {
        if !self.shared.state.lock().promise(size, &self.cap) {
            return Ok(Err(None));
        }
        let request = AllocationRequest::new(ByteSize::new(size), ask.request.origin);
        let segment = Segment::new(&self.tracker.driver, ask.request.kind, &request)
            .inspect(|it| self.observe(Region::new(it.memory.get(), size), BlockEvent::Released));

        let mut state = self.shared.state.lock();
        state.promised -= size;
        let segment = match segment {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(Err(Some(error))),
            segment => segment?,
        };
        state.count_reserved(size, 1);
        let id = state.blocks.add_segment(Arc::new(segment), ask.class, size);
        Ok(Ok(self.assign(&mut state, id, ask)))
    }
}
