//! Laying a graph's temporaries out in scratch memory.
//!
//! A temporary takes over another's bytes only when the edges already put all of the other's uses
//! before all of its own. So reuse adds no edge, and never chains independent work together.

use super::schedule::{Frontier, Step};
use crate::refuse;
use crate::storage::Storage;
use crate::work::{Bindings, Bound, Home, Position, ViewId};
use gangway_core::{Result, sort};
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

/// How many free cells are considered on each side of a temporary's size.
const SEARCH: usize = 32;

struct Temporary {
    views: Vec<ViewId>,
    len: usize,
    first_node: u32,
    last_node: u32,
    /// What finishes before any of its uses starts.
    before: Frontier,
    uses: Frontier,
}

/// A range that temporaries take turns in. It is as large as the largest of them.
struct Cell {
    len: usize,
    /// The uses of the latest temporary in it.
    uses: Frontier,
}

/// Moves into scratch every storage that has no memory yet and that only the recording holds.
/// Returns how many bytes of scratch that takes.
pub(super) fn lay_out(bindings: &mut Bindings, steps: &[Step], alignment: usize) -> Result<usize> {
    let mut temporaries = temporaries(bindings, steps);
    sort::by_key(&mut temporaries, |temporary| (temporary.first_node, temporary.views[0]));

    let mut cells: Vec<Cell> = Vec::new();
    let mut occupied = BinaryHeap::<Reverse<(u32, usize)>>::new();
    // By size, then the most recently vacated first: the edges most likely order that one.
    let mut free = BTreeSet::<(usize, Reverse<u32>, usize)>::new();
    let mut cell_of_each = Vec::with_capacity(temporaries.len());
    for temporary in &temporaries {
        while let Some(&Reverse((last, cell))) = occupied.peek()
            && last < temporary.first_node
        {
            occupied.pop();
            free.insert((cells[cell].len, Reverse(last), cell));
        }
        let size = (temporary.len, Reverse(u32::MAX), 0);
        let (fitting, smaller) =
            (free.range(size..).take(SEARCH), free.range(..size).rev().take(SEARCH));
        let found = fitting.chain(smaller).find(|key| temporary.before.covers(cells[key.2].uses));
        let cell = found.copied().and_then(|key| free.take(&key)).map_or(cells.len(), |key| key.2);
        if cell == cells.len() {
            cells.push(Cell { len: 0, uses: temporary.uses });
        }
        cells[cell] = Cell { len: cells[cell].len.max(temporary.len), uses: temporary.uses };
        occupied.push(Reverse((temporary.last_node, cell)));
        cell_of_each.push(cell);
    }

    let (mut offsets, mut total) = (Vec::with_capacity(cells.len()), 0_usize);
    for cell in &cells {
        offsets.push(total);
        let end =
            total.checked_add(cell.len).and_then(|end| end.checked_next_multiple_of(alignment));
        let Some(end) = end else { refuse!(SizeOverflow, "the graph's scratch overflows") };
        total = end;
    }
    for (temporary, cell) in temporaries.iter().zip(cell_of_each) {
        for &id in &temporary.views {
            bindings.detach(id);
            let offset = offsets[cell] + bindings[id].at.offset;
            bindings[id].at = Position { home: Home::Scratch, offset };
        }
    }
    Ok(total)
}

fn temporaries(bindings: &Bindings, steps: &[Step]) -> Vec<Temporary> {
    let is_unplaced =
        |storage: &Storage| storage.deferred().is_some_and(|it| it.block.get().is_none());
    let unheld = bindings
        .all_bound()
        .filter(|bound| Arc::strong_count(&bound.storage) == 1 && is_unplaced(&bound.storage));
    let describe = |bound: &Bound| {
        let views: Vec<_> = bound.views().collect();
        let nodes = || views.iter().flat_map(|&id| bindings[id].nodes.iter().copied());
        let used = || nodes().map(|node| &steps[node as usize]);
        Temporary {
            len: bound.storage.len,
            first_node: nodes().min().unwrap_or(0),
            last_node: nodes().max().unwrap_or(0),
            before: used().fold(Frontier::ALL, |all, step| all.meet(step.before)),
            uses: used().fold(Frontier::default(), |all, step| all.join(step.own)),
            views,
        }
    };
    unheld.map(describe).collect()
}
