//! A graph's edges, derived from the bytes that each node touches.
//!
//! Nodes are dealt into a few chains, so that no more than that many run at once. What comes before
//! a node is then just the latest such node of each chain, which makes every question of order a few
//! comparisons.

use crate::work::{Bindings, Home, Tape, ViewId};
use gangway_core::{Access, NodeIndex};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Range;

/// The widest graph that any backend can ask for.
const MAX_CHAINS: usize = 16;

/// A read that spans more pieces than this merges them, which keeps capture linear in time.
const MAX_PIECES_READ: usize = 64;

/// For each chain, one more than the index of some node in it, or zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Frontier([u32; MAX_CHAINS]);

impl Frontier {
    pub(super) const ALL: Self = Self([u32::MAX; MAX_CHAINS]);

    fn of(chain: usize, node: usize) -> Self {
        Self(std::array::from_fn(|index| if index == chain { node as u32 + 1 } else { 0 }))
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self(std::array::from_fn(|chain| self.0[chain].max(other.0[chain])))
    }

    pub(super) fn meet(self, other: Self) -> Self {
        Self(std::array::from_fn(|chain| self.0[chain].min(other.0[chain])))
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.join(other) == self
    }

    pub(super) fn nodes(self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..MAX_CHAINS)
            .filter_map(move |chain| Some((chain, self.0[chain].checked_sub(1)? as usize)))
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

/// Orders the tape's nodes so that at most `width` run at once.
pub(super) fn schedule(Tape { nodes, bindings, .. }: &Tape, width: u32) -> Vec<Step> {
    let width = (width as usize).clamp(1, MAX_CHAINS);
    let mut steps: Vec<Step> = Vec::with_capacity(nodes.len());
    let mut memory = Memory::new(bindings);
    let (mut tails, mut last_serial) = (Frontier::default(), Frontier::default());
    for (index, node) in nodes.iter().enumerate() {
        let buffers = node.op.buffers();
        let mut needs = if node.is_serial { last_serial } else { Frontier::default() };
        for &(id, access) in &buffers {
            let Piece { writes, reads } = memory.last_uses(id);
            needs = needs.join(if access.writes() { writes.join(reads) } else { writes });
        }
        let closure =
            |of: Frontier| of.nodes().fold(of, |all, (_, node)| all.join(steps[node].before));
        let chain = choose_chain(tails, closure(needs), width);
        needs.0[chain] = tails.0[chain];

        let implied =
            needs.nodes().fold(Frontier::default(), |all, (_, n)| all.join(steps[n].before));
        let direct = needs.nodes().filter(|&(chain, _)| needs.0[chain] > implied.0[chain]);
        let after = direct.map(|(_, node)| NodeIndex(node as u32)).collect();
        let own = Frontier::of(chain, index);
        steps.push(Step { own, before: needs.join(implied), after });

        tails = tails.join(own);
        if node.is_serial {
            last_serial = own;
        }
        buffers.iter().for_each(|&(id, access)| memory.note(id, access, own));
    }
    steps
}

/// A chain that ends in something that the node waits for anyway, else an empty one, else the one
/// that has been left alone longest.
fn choose_chain(tails: Frontier, before: Frontier, width: usize) -> usize {
    let awaited = tails.nodes().filter(|&(chain, _)| before.0[chain] == tails.0[chain]);
    let latest = awaited.max_by_key(|&(_, node)| node).map(|(chain, _)| chain);
    latest.or_else(|| (0..width).min_by_key(|&chain| tails.0[chain])).unwrap_or(0)
}

/// The last writes and reads of some bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Piece {
    writes: Frontier,
    reads: Frontier,
}

impl Piece {
    fn after(self, access: Access, node: Frontier) -> Self {
        match access.writes() {
            true => Self { writes: node, reads: Frontier::default() },
            false => Self { reads: self.reads.join(node), ..self },
        }
    }
}

/// The last uses of all the memory of a graph.
struct Memory<'a> {
    bindings: &'a Bindings,
    /// For each view that overlaps no other, as most do not. These need no search.
    apart: Vec<Option<Piece>>,
    shared: FxHashMap<Home, RangeMap<usize, Piece>>,
}

impl<'a> Memory<'a> {
    fn new(bindings: &'a Bindings) -> Self {
        let mut apart = vec![None; bindings.views.len()];
        for bound in bindings.all_bound() {
            let (mut views, mut end) = (bound.views_by_offset().peekable(), 0);
            while let Some(id) = views.next() {
                let bytes = bindings[id].bytes();
                let next = views.peek().map_or(usize::MAX, |&next| bindings[next].at.offset);
                apart[id.0 as usize] =
                    (end <= bytes.start && bytes.end <= next).then(Piece::default);
                end = end.max(bytes.end);
            }
        }
        Self { bindings, apart, shared: FxHashMap::default() }
    }

    fn last_uses(&mut self, id: ViewId) -> Piece {
        let view = &self.bindings[id];
        self.apart[id.0 as usize].unwrap_or_else(|| {
            let pieces = self.shared.entry(view.at.home).or_default().overlapping(view.bytes());
            pieces.fold(Piece::default(), |all, (_, piece)| Piece {
                writes: all.writes.join(piece.writes),
                reads: all.reads.join(piece.reads),
            })
        })
    }

    fn note(&mut self, id: ViewId, access: Access, node: Frontier) {
        if let Some(piece) = &mut self.apart[id.0 as usize] {
            return *piece = piece.after(access, node);
        }
        let (home, bytes) = (self.bindings[id].at.home, self.bindings[id].bytes());
        let map = self.shared.entry(home).or_default();
        let gaps = map.gaps(&bytes).map(|gap| (gap, Piece::default()));
        let cut = |range: &Range<usize>| range.start.max(bytes.start)..range.end.min(bytes.end);
        let known = map.overlapping(&bytes).map(|(range, &piece)| (cut(range), piece));
        let mut pieces: SmallVec<[_; 3]> = known.chain(gaps).collect();
        if access.writes() || pieces.len() > MAX_PIECES_READ {
            pieces = smallvec::smallvec![(bytes, self.last_uses(id))];
        }
        let pieces = pieces.into_iter().map(|(range, piece)| (range, piece.after(access, node)));
        self.shared.entry(home).or_default().extend(pieces);
    }
}
