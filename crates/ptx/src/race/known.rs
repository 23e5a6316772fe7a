//! Sparse vector clocks.
//!
//! A clock is a persistent Patricia trie. When thousands of threads pass one on through a lock or a
//! counter, each adds a few entries and shares the rest, and joining two clocks skips what they share.

use super::Record;
use std::cell::Cell;
use std::rc::Rc;

thread_local! {
    static NODES: Cell<usize> = const { Cell::new(0) };
}

/// The memory that this thread's clocks take.
pub(crate) fn bytes_in_use() -> usize {
    NODES.get() * 64
}

/// Whose accesses an entry covers, within a block.
#[derive(Clone, Copy)]
pub(super) enum Group {
    Thread(u32),
    Warp(u32),
    Block,
}

impl Group {
    fn key(self, block: u32) -> u64 {
        let slot = match self {
            Self::Thread(thread) => thread,
            Self::Warp(warp) => 1024 + warp,
            Self::Block => 2047,
        };
        u64::from(block) << 11 | u64::from(slot)
    }
}

struct Node {
    /// A leaf's key, or the bits above `bit` that all keys under a branch share.
    prefix: u64,
    /// The bit that tells a branch's children apart, or 0 in a leaf.
    bit: u64,
    clock: u32,
    children: Option<[Rc<Node>; 2]>,
}

impl Drop for Node {
    fn drop(&mut self) {
        NODES.set(NODES.get() - 1);
    }
}

impl Node {
    fn new(prefix: u64, bit: u64, clock: u32, children: Option<[Rc<Self>; 2]>) -> Rc<Self> {
        NODES.set(NODES.get() + 1);
        Rc::new(Self { prefix, bit, clock, children })
    }

    fn side(&self, key: u64) -> usize {
        usize::from(key & self.bit != 0)
    }

    fn has_children(&self, wanted: &[Rc<Self>; 2]) -> bool {
        let same = |own: &[Rc<Self>; 2]| (0..2).all(|side| Rc::ptr_eq(&own[side], &wanted[side]));
        self.children.as_ref().is_some_and(same)
    }
}

/// The bits of `key` above `bit`.
fn above(key: u64, bit: u64) -> u64 {
    key & !(bit | (bit - 1))
}

/// The greater of each entry. It is `a` or `b` itself wherever that is possible.
fn join(a: &Rc<Node>, b: &Rc<Node>) -> Rc<Node> {
    if Rc::ptr_eq(a, b) {
        return a.clone();
    }
    let (a, b) = if a.bit >= b.bit { (a, b) } else { (b, a) };
    let children = match (&a.children, &b.children) {
        (None, None) if a.prefix == b.prefix => {
            return if a.clock >= b.clock { a } else { b }.clone();
        }
        (Some(left), Some(right)) if (a.bit, a.prefix) == (b.bit, b.prefix) => {
            [join(&left[0], &right[0]), join(&left[1], &right[1])]
        }
        (Some(children), _) if a.bit > b.bit && above(b.prefix, a.bit) == a.prefix => {
            let (mut children, side) = (children.clone(), a.side(b.prefix));
            children[side] = join(&children[side], b);
            children
        }
        _ => {
            let bit = 1 << (a.prefix ^ b.prefix).ilog2();
            let pair = if a.prefix & bit == 0 { [a, b] } else { [b, a] };
            return Node::new(above(a.prefix, bit), bit, 0, Some(pair.map(Rc::clone)));
        }
    };
    let unchanged = [a, b].into_iter().find(|node| node.has_children(&children));
    unchanged.cloned().unwrap_or_else(|| Node::new(a.prefix, a.bit, 0, Some(children)))
}

/// The accesses that are known to have happened: for some groups, all before a clock's value.
#[derive(Clone, Default)]
pub(crate) struct Known(Option<Rc<Node>>);

impl Known {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn join(&mut self, other: &Self) {
        if let Some(other) = &other.0 {
            self.0 = Some(self.0.as_ref().map_or_else(|| other.clone(), |own| join(own, other)));
        }
    }

    pub(super) fn raise(&mut self, block: u32, group: Group, clock: u32) {
        if clock > self.get(group.key(block)) {
            self.join(&Self(Some(Node::new(group.key(block), 0, clock, None))));
        }
    }

    fn get(&self, key: u64) -> u32 {
        let Some(mut node) = self.0.as_ref() else { return 0 };
        while let Some(children) = &node.children {
            node = &children[node.side(key)];
        }
        if node.prefix == key { node.clock } else { 0 }
    }

    pub(super) fn covers(&self, record: Record) -> bool {
        let groups =
            [Group::Block, Group::Warp(record.thread() / 32), Group::Thread(record.thread())];
        !self.is_empty()
            && groups.iter().any(|group| self.get(group.key(record.block)) > record.clock)
    }
}

#[cfg(test)]
mod tests {
    use super::{Group, Known, bytes_in_use};
    use std::collections::HashMap;

    #[test]
    fn joining_takes_the_greater_of_each_entry() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut clocks = vec![(Known::default(), HashMap::new()); 6];
        for _ in 0..2000 {
            let (other, other_model) = clocks[rng.usize(..6)].clone();
            let (known, model) = &mut clocks[rng.usize(..6)];
            let (block, group, clock) = (rng.u32(1..9), Group::Thread(rng.u32(..9)), rng.u32(..99));
            known.raise(block, group, clock);
            known.join(&other);
            for (key, clock) in other_model.into_iter().chain([(group.key(block), clock)]) {
                model.insert(key, clock.max(model.get(&key).copied().unwrap_or(0)));
            }
            assert!(model.iter().all(|(&key, &clock)| known.get(key) == clock));
        }
        drop(clocks);
        assert_eq!(bytes_in_use(), 0);
    }
}
