//! Finding a graph's pointers to its inputs, by comparing two captures of it.
//!
//! A word is a pointer if it has the same offset into the same input in both captures. A number
//! that looks like an address is the same in both, so it does not pass.

use super::EndPointers;
use crate::graph::CaptureWarning;
use crate::refuse;
use crate::work::{Pointer, PointerNode, Pointers, Tie};
use gangway_core::{ImportedNode, NodeIndex, Result, sort};
use smallvec::SmallVec;
use std::collections::BTreeMap;

const WORD: usize = size_of::<u64>();

/// Where an input lay in each capture. Its end does not overflow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) starts: [u64; 2],
    pub(super) len: u64,
    pub(super) end_pointers: EndPointers,
}

impl Span {
    fn can_move(&self) -> bool {
        self.len > 0 && self.starts[0] != self.starts[1]
    }

    /// The first address after those that can point to it in the first capture.
    fn limit(&self) -> u64 {
        (self.starts[0] + self.len)
            .saturating_add((self.end_pointers != EndPointers::Absent).into())
    }
}

/// The inputs that can move, by the addresses that they had in the first capture.
struct SpanIndex {
    /// The addresses at which a span starts or ends, in order.
    bounds: Vec<u64>,
    /// The inputs that cover the stretch from each of those to the next.
    covering: Vec<SmallVec<[usize; 2]>>,
}

impl SpanIndex {
    fn new(spans: &[Span]) -> Self {
        let moving = || spans.iter().enumerate().filter(|(_, span)| span.can_move());
        let mut bounds = Vec::from_iter(moving().flat_map(|(_, it)| [it.starts[0], it.limit()]));
        sort::by(&mut bounds, Ord::cmp);
        bounds.dedup();
        let mut covering = vec![SmallVec::new(); bounds.len()];
        for (input, span) in moving() {
            let [start, end] =
                [span.starts[0], span.limit()].map(|at| bounds.partition_point(|&it| it < at));
            covering[start..end].iter_mut().for_each(|inputs| inputs.push(input));
        }
        Self { bounds, covering }
    }

    fn at(&self, address: u64) -> &[usize] {
        let stretch = self.bounds.partition_point(|&bound| bound <= address).checked_sub(1);
        stretch.map_or(&[], |stretch| &self.covering[stretch])
    }
}

fn label(index: usize, node: &ImportedNode) -> String {
    format!("node {index} ({})", node.name)
}

/// Fails unless the captures differ in nothing but the values of their parameters.
fn check_structure([first, second]: [&[ImportedNode]; 2]) -> Result<()> {
    let edges = |node: &ImportedNode| {
        let mut after = Vec::from_iter(node.after.iter().map(|it| it.0));
        after.sort_unstable();
        after
    };
    for (index, (a, b)) in first.iter().zip(second).enumerate() {
        let difference = if a.name != b.name {
            format!("the second has {} there", b.name)
        } else if a.settings != b.settings {
            format!("the first has {}, and the second has {}", a.settings, b.settings)
        } else if a.params.len() != b.params.len() {
            format!("it has {} bytes of parameters, and then {}", a.params.len(), b.params.len())
        } else if edges(a) != edges(b) {
            format!(
                "it follows nodes {:?} in the first, and {:?} in the second",
                edges(a),
                edges(b)
            )
        } else {
            continue;
        };
        refuse!(InvalidArgument, "the two captures differ at {}: {difference}", label(index, a));
    }
    let shared = first.len().min(second.len());
    for (nodes, which) in [(first, "first"), (second, "second")] {
        if let Some(extra) = nodes.get(shared) {
            let node = label(shared, extra);
            refuse!(InvalidArgument, "the two captures differ: only the {which} has {node}");
        }
    }
    Ok(())
}

struct Search<'a> {
    spans: &'a [Span],
    index: SpanIndex,
    ties: BTreeMap<[usize; 2], String>,
    /// For each input, the first node with a word that points into it and is no pointer.
    look_alikes: BTreeMap<usize, usize>,
}

impl Search<'_> {
    /// A struct can be packed, so a word can start at any byte.
    fn pointers(&mut self, index: usize, [a, b]: [&ImportedNode; 2]) -> Result<Vec<Pointer>> {
        let word = |params: &[u8], at: usize| {
            params.get(at..)?.first_chunk().copied().map(u64::from_ne_bytes)
        };
        let (mut pointers, mut at) = (Vec::new(), 0);
        while let Some((first, second)) = word(&a.params, at).zip(word(&b.params, at)) {
            match self.owner(index, a, [first, second])? {
                Some(input) => {
                    let offset = (first - self.spans[input].starts[0]) as usize;
                    pointers.push(Pointer { at, input, offset });
                    at += WORD;
                }
                None => at += 1,
            }
        }
        Ok(pointers)
    }

    /// The input that a word with these two values points to, if any.
    fn owner(
        &mut self,
        index: usize,
        node: &ImportedNode,
        [a, b]: [u64; 2],
    ) -> Result<Option<usize>> {
        let (near, spans) = (self.index.at(a).iter().copied(), self.spans);
        let offset = |input: usize| a - spans[input].starts[0];
        let is_within = |&input: &usize| offset(input) < spans[input].len;
        let owners = near.clone().filter(|&input| b == spans[input].starts[1] + offset(input));
        let is_certain =
            |input: &usize| is_within(input) || spans[*input].end_pointers == EndPointers::Present;
        let Some(owner) = owners.clone().find(is_certain) else {
            if let Some(input) = owners.clone().next() {
                refuse!(
                    InvalidArgument,
                    "{} has a pointer to the end of input {input}, or to other memory that starts \
                     there in both captures: say which with `ImportedInput::end_pointers`",
                    label(index, node)
                );
            }
            near.filter(is_within)
                .for_each(|input| _ = self.look_alikes.entry(input).or_insert(index));
            return Ok(None);
        };
        for other in owners.filter(|&other| other != owner) {
            let pair = [owner.min(other), owner.max(other)];
            self.ties.entry(pair).or_insert_with(|| label(index, node));
        }
        Ok(Some(owner))
    }
}

/// The pointers of the first capture, and what its user should know of them.
pub(super) fn compare(
    captures: [&[ImportedNode]; 2],
    spans: &[Span],
) -> Result<(Pointers, Vec<CaptureWarning>)> {
    check_structure(captures)?;
    let (ties, look_alikes) = Default::default();
    let mut search = Search { spans, index: SpanIndex::new(spans), ties, look_alikes };
    let mut found = Pointers { users: vec![Vec::new(); spans.len()], ..Pointers::default() };
    for (index, (a, b)) in captures[0].iter().zip(captures[1]).enumerate() {
        let (pointers, position) = (search.pointers(index, [a, b])?, found.nodes.len());
        for Pointer { input, .. } in &pointers {
            let users = &mut found.users[*input];
            users.extend((users.last() != Some(&position)).then_some(position));
        }
        if !pointers.is_empty() {
            let (index, params) = (NodeIndex(index as u32), a.params.clone());
            found.nodes.push(PointerNode { index, params, pointers });
        }
    }
    let mut is_used = Vec::from_iter(found.users.iter().map(|users| !users.is_empty()));
    search.ties.keys().flatten().for_each(|&input| is_used[input] = true);
    let unused = (0..spans.len()).filter(|&input| spans[input].can_move() && !is_used[input]);
    let warnings = (captures[0].is_empty().then_some(CaptureWarning::Empty).into_iter())
        .chain(unused.map(|input| CaptureWarning::UnusedInput { input }))
        .chain(search.ties.keys().map(|&inputs| CaptureWarning::TiedInputs { inputs }))
        .chain(
            search
                .look_alikes
                .iter()
                .map(|(&input, &node)| CaptureWarning::LookAlike { input, node }),
        )
        .collect();
    found.ties.extend(search.ties.into_iter().map(|(inputs, node)| Tie { inputs, node }));
    Ok((found, warnings))
}

#[cfg(test)]
mod tests;
