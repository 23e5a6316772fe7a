//! A graph's edges, derived from the bytes that each node touches.
//!
//! Nodes are dealt into a few *lanes*, each a chain, so that no more than that many run at once.
//! What comes before a node is then just the latest such node of each lane, which makes every
//! question of order a few comparisons.

use super::bindings::{Bindings, Home};
use super::recorder::Node;
use crate::stream::Action;
use gangway_core::{Access, NodeIndex};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

/// Drivers gain up to about this many parallel branches, and lose beyond a few times as many.
const LANES: usize = 8;

/// A read that spans more pieces than this merges them, which keeps capture linear in time.
const MAX_PIECES_READ: usize = 64;

/// For each lane, one more than the index of some node in it, or zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Frontier([u32; LANES]);

impl Frontier {
    pub(super) const ALL: Self = Self([u32::MAX; LANES]);

    fn of(lane: usize, node: usize) -> Self {
        Self(std::array::from_fn(|index| if index == lane { node as u32 + 1 } else { 0 }))
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].max(other.0[lane])))
    }

    pub(super) fn meet(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].min(other.0[lane])))
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.join(other) == self
    }

    fn nodes(self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..LANES).filter_map(move |lane| Some((lane, self.0[lane].checked_sub(1)? as usize)))
    }
}

pub(super) struct Step {
    /// The node itself.
    pub(super) own: Frontier,
    /// All that finishes before it starts.
    pub(super) before: Frontier,
    /// The fewest edges that make it so.
    pub(super) after: SmallVec<[NodeIndex; 2]>,
}

pub(super) fn schedule(nodes: &[Node], bindings: &Bindings, serial: bool) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::with_capacity(nodes.len());
    let mut memory = FxHashMap::<Home, Accesses>::default();
    let (mut tails, mut last_foreign) = (Frontier::default(), Frontier::default());
    for (index, node) in nodes.iter().enumerate() {
        let is_foreign = matches!(node.action, Action::Foreign(_));
        let mut needs = if is_foreign { last_foreign } else { Frontier::default() };
        for (id, access) in node.views() {
            let view = &bindings[id];
            needs =
                needs.join(memory.entry(view.at.home).or_default().conflicts(view.bytes(), access));
        }
        let closure =
            |of: Frontier| of.nodes().fold(of, |all, (_, node)| all.join(steps[node].before));
        let lane = if serial { 0 } else { choose_lane(tails, closure(needs)) };
        needs.0[lane] = tails.0[lane];

        let implied =
            needs.nodes().fold(Frontier::default(), |all, (_, n)| all.join(steps[n].before));
        let direct = needs.nodes().filter(|&(lane, _)| needs.0[lane] > implied.0[lane]);
        let after = direct.map(|(_, node)| NodeIndex(node as u32)).collect();
        let own = Frontier::of(lane, index);
        steps.push(Step { own, before: needs.join(implied), after });

        tails = tails.join(own);
        if is_foreign {
            last_foreign = own;
        }
        for (id, access) in node.views() {
            let view = &bindings[id];
            memory.entry(view.at.home).or_default().note(view.bytes(), access, own);
        }
    }
    steps
}

/// A lane that ends in something that the node waits for anyway, else an empty one, else the one
/// that has been left alone longest.
fn choose_lane(tails: Frontier, before: Frontier) -> usize {
    let awaited = tails.nodes().filter(|&(lane, _)| before.0[lane] == tails.0[lane]);
    let latest = awaited.max_by_key(|&(_, node)| node).map(|(lane, _)| lane);
    latest.or_else(|| (0..LANES).min_by_key(|&lane| tails.0[lane])).unwrap_or(0)
}

/// The last writes and reads of one storage, as disjoint pieces by their starts.
#[derive(Default)]
struct Accesses(BTreeMap<usize, Piece>);

#[derive(Clone, Copy, Default)]
struct Piece {
    end: usize,
    writes: Frontier,
    reads: Frontier,
}

impl Accesses {
    fn conflicts(&mut self, bytes: Range<usize>, access: Access) -> Frontier {
        self.cut(&bytes);
        self.0.range(bytes).fold(Frontier::default(), |all, (_, piece)| {
            all.join(piece.writes).join(if access.writes() { piece.reads } else { all })
        })
    }

    fn note(&mut self, bytes: Range<usize>, access: Access, node: Frontier) {
        self.cut(&bytes);
        let end = bytes.end;
        if access.writes() || self.0.range(bytes.clone()).nth(MAX_PIECES_READ).is_some() {
            let mut merged = Piece { end, ..Piece::default() };
            for (_, piece) in self.0.extract_if(bytes.clone(), |_, _| true) {
                merged.writes = merged.writes.join(piece.writes);
                merged.reads = merged.reads.join(piece.reads);
            }
            let written = Piece { end, writes: node, reads: Frontier::default() };
            self.0.insert(bytes.start, if access.writes() { written } else { merged });
        }
        if !access.writes() {
            let mut at = bytes.start;
            while at < end {
                let next = self.0.range(at..end).next().map_or(end, |(&start, _)| start);
                let piece = self.0.entry(at).or_insert(Piece { end: next, ..Piece::default() });
                piece.reads = piece.reads.join(node);
                at = piece.end;
            }
        }
    }

    /// Splits the pieces that straddle either end of `bytes`.
    fn cut(&mut self, bytes: &Range<usize>) {
        for at in [bytes.start, bytes.end] {
            if let Some((_, piece)) =
                self.0.range_mut(..at).next_back().filter(|held| held.1.end > at)
            {
                let rest = *piece;
                piece.end = at;
                self.0.insert(at, rest);
            }
        }
    }
}
