//! Cutting a list of runs of bytes into the pieces that fill slots.

use super::SourceIndex;
use super::strips::Strips;
use std::collections::VecDeque;
use std::ops::Range;

/// A disk is quicker at several runs at once, each with its own read-ahead.
const STRIPES: usize = 4;
const SHORTEST_STRIPE: usize = 64 << 20;

/// Where one tensor's bytes are in a source.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) source: SourceIndex,
    pub(super) offset: u64,
    pub(super) len: usize,
    pub(super) strips: Option<Strips>,
}

/// The most that a chunk holds, and the most of that which one thread copies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cut {
    pub(super) slot_len: usize,
    pub(super) part_len: usize,
}

/// What one slot holds: neighbouring bytes of a source.
pub(super) struct Chunk {
    pub(super) source: SourceIndex,
    pub(super) offset: u64,
    pub(super) len: usize,
    /// The positions of the runs that it serves, in order, with the bytes of each. A run that has
    /// strips is alone, and fills one part at most.
    runs: Vec<(usize, Range<usize>)>,
}

impl Chunk {
    /// For each run: its position in the list, its bytes, and where those are in the slot.
    pub(super) fn runs(&self) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
        self.runs.iter().scan(0, |end, (run, bytes)| {
            *end += bytes.len();
            Some((*run, bytes.clone(), *end - bytes.len()..*end))
        })
    }
}

/// Yields every byte of some runs once, taking from a few places in the list in turn.
pub(super) struct Chunks {
    runs: Vec<Run>,
    stripes: VecDeque<Stripe>,
    cut: Cut,
}

impl Chunks {
    pub(super) fn new(runs: impl Iterator<Item = Run>, cut: Cut) -> Self {
        let runs: Vec<_> = runs.collect();
        let total: usize = runs.iter().map(|run| run.len).sum();
        let (share, mut filled) = (total.div_ceil(STRIPES).max(SHORTEST_STRIPE), 0);
        let shares = runs.split_inclusive(|run| {
            filled += run.len;
            let is_full = filled >= share;
            filled %= share;
            is_full
        });
        let stripes = shares.scan(0, |end, runs| {
            *end += runs.len();
            Some(Stripe { rest: *end - runs.len()..*end, consumed: 0 })
        });
        Self { stripes: stripes.collect(), runs, cut }
    }
}

impl Iterator for Chunks {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        loop {
            let mut stripe = self.stripes.pop_front()?;
            if let Some(chunk) = stripe.next(&self.runs, self.cut) {
                self.stripes.push_back(stripe);
                return Some(chunk);
            }
        }
    }
}

struct Stripe {
    rest: Range<usize>,
    /// How many bytes of the first run in `rest` have been yielded.
    consumed: usize,
}

impl Stripe {
    fn next(&mut self, runs: &[Run], cut: Cut) -> Option<Chunk> {
        let mut chunk: Option<Chunk> = None;
        while let Some(run) = runs[self.rest.clone()].first() {
            if self.consumed == run.len {
                (self.rest.start, self.consumed) = (self.rest.start + 1, 0);
                continue;
            }
            let (source, offset) = (run.source, run.offset + self.consumed as u64);
            let chunk = chunk.get_or_insert(Chunk { source, offset, len: 0, runs: Vec::new() });
            let follows = (chunk.source, chunk.offset + chunk.len as u64) == (source, offset);
            let len = match run.strips {
                None => (run.len - self.consumed).min(cut.slot_len - chunk.len),
                Some(_) if chunk.len > 0 => 0,
                Some(strips) => strips.locate(run.len, self.consumed).fitting(cut.part_len),
            };
            if !follows || len == 0 {
                break;
            }
            chunk.runs.push((self.rest.start, self.consumed..self.consumed + len));
            chunk.len += len;
            self.consumed += len;
            if run.strips.is_some() {
                break;
            }
        }
        chunk
    }
}
