//! The outline of a model's program: its parameters, and the operations that read them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

/// Blocks of operations. The first is the main block; the rest are branches and loop bodies.
///
/// ```
/// # use gangway_params::{Block, Operation, Program};
/// let main = Block::new()
///     .persistable(["fc.weight", "fc.bias"])
///     .operation(Operation::new("feed").outputs(["x"]))
///     .operation(Operation::new("linear").inputs(["x", "fc.weight", "fc.bias"]).outputs(["y"]))
///     .operation(Operation::new("fetch").inputs(["y"]));
/// let program = Program::new(main);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    main: Block,
    others: Vec<Block>,
}

/// Operations, and the variables that outlive a run of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    persistable: Vec<String>,
    operations: Vec<Operation>,
}

/// One step of a block, with the names of the variables that it reads and writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    kind: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Program {
    /// A program of one block.
    pub fn new(main: Block) -> Self {
        Self { main, others: Vec::new() }
    }

    /// Adds a further block.
    #[must_use]
    pub fn block(mut self, block: Block) -> Self {
        self.others.push(block);
        self
    }

    /// The persistable inputs of the main block's operations, each once, in the order of first use.
    pub(crate) fn used_by_main_block(&self) -> Vec<&str> {
        let persistable: HashSet<_> = self.main.persistable.iter().map(String::as_str).collect();
        let operations = self.main.in_topological_order(&persistable).into_iter();
        let computing =
            operations.filter(|operation| !matches!(&*operation.kind, "feed" | "fetch"));
        let inputs = computing.flat_map(|operation| &operation.inputs).map(String::as_str);
        distinct(inputs.filter(|name| persistable.contains(name)))
    }

    /// The persistable variables of every block, each once.
    pub(crate) fn persistable(&self) -> Vec<&str> {
        let blocks = std::iter::once(&self.main).chain(&self.others);
        distinct(blocks.flat_map(|block| &block.persistable).map(String::as_str))
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let (mut seen, mut distinct) = (HashSet::new(), Vec::new());
    for name in names {
        if seen.insert(name) {
            distinct.push(name);
        }
    }
    distinct
}

impl Block {
    /// A block with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares variables that outlive a run: the parameters.
    #[must_use]
    pub fn persistable(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.persistable.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds an operation. It may come before the one that produces its input.
    #[must_use]
    pub fn operation(mut self, operation: Operation) -> Self {
        self.operations.push(operation);
        self
    }

    /// Producers before consumers, and otherwise as listed. A cycle is state that is carried from
    /// one run to the next, so it is entered at its first listed operation.
    fn in_topological_order(&self, persistable: &HashSet<&str>) -> Vec<&Operation> {
        let consumers = self.consumers(persistable);
        let mut awaited = vec![0_usize; consumers.len()];
        for &consumer in consumers.iter().flatten() {
            awaited[consumer] += 1;
        }
        let (mut ready, mut order) = (BinaryHeap::new(), Vec::with_capacity(awaited.len()));
        for position in (0..awaited.len()).filter(|&position| awaited[position] == 0) {
            ready.push(Reverse(position));
        }
        // Nothing before the start of this is still blocked.
        let mut unseen = 0..awaited.len();
        while let Some(position) = ready
            .pop()
            .map(|Reverse(position)| position)
            .or_else(|| unseen.find(|&position| awaited[position] > 0))
        {
            awaited[position] = 0;
            order.push(&self.operations[position]);
            for &consumer in &consumers[position] {
                if awaited[consumer] == 1 {
                    ready.push(Reverse(consumer));
                }
                awaited[consumer] = awaited[consumer].saturating_sub(1);
            }
        }
        order
    }

    /// For each operation, the operations that read its outputs. An input comes from the last writer
    /// listed before its reader. If there is no such writer, a parameter has its stored value, and
    /// any other variable comes from the first writer listed after the reader.
    fn consumers(&self, persistable: &HashSet<&str>) -> Vec<Vec<usize>> {
        let mut consumers = vec![Vec::new(); self.operations.len()];
        let mut writers = HashMap::<&str, usize>::new();
        let mut early_readers = HashMap::<&str, Vec<usize>>::new();
        for (position, operation) in self.operations.iter().enumerate() {
            for input in operation.inputs.iter().map(String::as_str) {
                if let Some(&writer) = writers.get(input) {
                    consumers[writer].push(position);
                } else if !persistable.contains(input) {
                    early_readers.entry(input).or_default().push(position);
                }
            }
            for output in operation.outputs.iter().map(String::as_str) {
                writers.insert(output, position);
                let readers = early_readers.remove(output).into_iter().flatten();
                consumers[position].extend(readers.filter(|&reader| reader != position));
            }
        }
        consumers
    }
}

impl Operation {
    /// An operation such as `matmul`. Only `feed` and `fetch` mean anything here: their inputs are
    /// not parameters.
    pub fn new(kind: impl Into<String>) -> Self {
        Self { kind: kind.into(), inputs: Vec::new(), outputs: Vec::new() }
    }

    /// Adds variables that it reads.
    #[must_use]
    pub fn inputs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.inputs.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds variables that it writes.
    #[must_use]
    pub fn outputs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.outputs.extend(names.into_iter().map(Into::into));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    /// Operations are written `kind inputs > outputs`. Capital letters are persistable.
    fn block(operations: &[&str]) -> Block {
        operations.iter().fold(Block::new().persistable(["A", "B", "C"]), |block, text| {
            let (reads, writes) = text.split_once('>').unwrap();
            let mut reads = reads.split_whitespace();
            let operation = Operation::new(reads.next().unwrap());
            block.operation(operation.inputs(reads).outputs(writes.split_whitespace()))
        })
    }

    #[rstest]
    #[case::as_listed(&["op x B > y", "op y A > z"], &["B", "A"])]
    #[case::listed_backwards(&["op z C > w", "op y B > z", "op x A > y"], &["A", "B", "C"])]
    #[case::read_twice(&["op A A > y", "op y A B > z"], &["A", "B"])]
    #[case::feed_and_fetch(&["feed A > x", "op x B > y", "fetch y C >"], &["B"])]
    #[case::only_written(&["op A > B"], &["A"])]
    #[case::updated_later(&["op A B > y", "sgd C A > A"], &["A", "B", "C"])]
    #[case::in_place(&["op y B > z", "op x A > x y"], &["A", "B"])]
    #[case::carried_state(&["op h B > y", "op y A > h", "op h C > z"], &["B", "A", "C"])]
    #[case::no_operations(&[], &[])]
    fn main_block_order(#[case] operations: &[&str], #[case] expected: &[&str]) {
        assert_eq!(Program::new(block(operations)).used_by_main_block(), expected);
    }

    #[test]
    fn other_blocks_count_only_for_all_blocks() {
        let body = block(&["op C > y"]).persistable(["D"]);
        let program = Program::new(block(&["op A > y"])).block(body);
        assert_eq!(program.used_by_main_block(), ["A"]);
        assert_eq!(program.persistable(), ["A", "B", "C", "D"]);
    }
}
