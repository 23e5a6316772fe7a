//! Graphs as another library's: each command is a node whose parameters are raw words.

use crate::command::{Action, OwnedCommand};
use crate::error::{Checked, require};
use crate::graph::Graph;
use crate::machine::State;
use gangway_core::kernel::ParamKind;
use gangway_core::{
    Arg, Command, DType, DeviceAddress, Error, ImportedNode, Launch, NodeEdit, NodeIndex, Region,
    Result, Scalar, sort,
};

const WORD: usize = size_of::<u64>();

impl OwnedCommand {
    /// Its operands, and the positions of those that a driver would keep in its node. A kernel
    /// finds the others through memory, so no edit reaches them.
    fn operands(&self) -> (Vec<Arg>, Vec<usize>) {
        let Action::Launch { kernel, args, extras, .. } = &self.action else {
            let buffers =
                self.regions.iter().map(|&(region, access)| Arg::Buffer { region, access });
            return (buffers.collect(), (0..self.regions.len()).collect());
        };
        let groups = kernel.signature().split(extras.as_deref());
        let passed = groups.filter(|group| !matches!(group.param.kind(), ParamKind::AlsoUsed(_)));
        (args.to_vec(), passed.filter_map(|mut group| group.args.next()).collect())
    }
}

impl State {
    pub(crate) fn read_graph(&self, graph: &Graph) -> Result<Vec<ImportedNode>> {
        let mut read = Vec::new();
        // For each node, what follows it waits for: its last command, or what it follows itself.
        let mut ends = Vec::<Vec<NodeIndex>>::new();
        for node in &graph.nodes {
            if node.event.is_some() {
                return Err(Error::unsupported("importing a graph's event node"));
            }
            let mut after =
                Vec::from_iter(node.after.iter().flat_map(|it| &ends[it.get()]).copied());
            sort::by(&mut after, Ord::cmp);
            after.dedup();
            for command in &node.commands {
                let own = vec![NodeIndex(read.len() as u32)];
                read.push_mut(self.describe(command)?).after = std::mem::replace(&mut after, own);
            }
            ends.push(after);
        }
        Ok(read)
    }

    fn describe(&self, command: &OwnedCommand) -> Result<ImportedNode> {
        let len = || command.regions[0].0.len;
        let (name, settings) = match &command.action {
            Action::Copy => ("copy".into(), format!("{} bytes", len())),
            Action::Fill(pattern) => ("fill".into(), format!("{} bytes of {pattern:?}", len())),
            Action::Launch { handle, kernel, config, .. } => {
                (format!("kernel `{}`", kernel.name), format!("{handle:?}, {config:?}"))
            }
            Action::Copies(_) => return Err(Error::unsupported("importing a copy of rows")),
        };
        let ((operands, passed), mut params) = (command.operands(), Vec::new());
        for position in passed {
            params.extend(self.word(operands[position])?.to_ne_bytes());
        }
        Ok(ImportedNode::new(name, settings, params))
    }

    fn word(&self, operand: Arg) -> Checked<u64> {
        Ok(match operand {
            Arg::Scalar(scalar) => scalar.bits(),
            Arg::Buffer { region: Region { memory, offset, .. }, .. } => {
                self.allocations.get(memory.word())?.address.offset(offset).get()
            }
            Arg::EmptyBuffer => 0,
        })
    }

    pub(crate) fn edit(
        &self,
        mut commands: Vec<OwnedCommand>,
        edits: &[NodeEdit<'_>],
    ) -> Result<Vec<OwnedCommand>> {
        let is_in_order = edits.is_sorted_by(|a, b| a.node < b.node);
        require!(is_in_order, "the edits of imported work are out of order, or name a node twice");
        for NodeEdit { node, params, .. } in edits {
            let (index, count) = (node.get(), commands.len());
            require!(index < count, "node {index} of an imported graph of {count} is edited");
            commands[index] = self.with_params(&commands[index], params)?;
        }
        Ok(commands)
    }

    fn with_params(&self, old: &OwnedCommand, params: &[u8]) -> Result<OwnedCommand> {
        let (mut operands, passed) = old.operands();
        let (given, len) = (params.len(), passed.len() * WORD);
        require!(given == len, "an edit has {given} bytes of parameters, and its node has {len}");
        let mut regions = Vec::new();
        for (position, &word) in passed.into_iter().zip(params.as_chunks().0) {
            let (operand, word) = (&mut operands[position], u64::from_ne_bytes(word));
            match operand {
                Arg::Buffer { region, .. } => {
                    *region = self.region_at(DeviceAddress::new(word), region.len)?;
                    regions.push(*region);
                }
                Arg::Scalar(scalar) if matches!(scalar.dtype(), DType::U64 | DType::I64) => {
                    *scalar = Scalar::from_bits(scalar.dtype(), word);
                }
                _ => require!(self.word(*operand)? == word, "an edit changes what is no address"),
            }
        }
        let command = match old.action {
            Action::Copy => Command::Copy { to: regions[0], from: regions[1] },
            Action::Fill(pattern) => Command::Fill { to: regions[0], pattern },
            Action::Launch { handle, config, ref extras, .. } => Command::Launch(
                Launch::new(handle, config, &operands).with_extras(extras.as_deref()),
            ),
            Action::Copies(_) => return Err(Error::unsupported("importing a copy of rows")),
        };
        self.own_resizable(&command, old.origin)
    }
}
