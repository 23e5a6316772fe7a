//! Setting a scalar slot: the numbers, grids and shared sizes that it stands for.

use super::program::Program;
use crate::refuse;
use crate::tensor::{Number, SlotId};
use crate::work::Op;
use gangway_core::kernel::LaunchConfig;
use gangway_core::{Capability, Result, Scalar};

impl Program {
    /// Sets every use of a scalar slot, or else none.
    pub(super) fn set_scalar(&mut self, slot: SlotId, number: Number) -> Result<()> {
        let Some(nodes) = self.tape.scalar_slots.get(&slot).cloned() else {
            refuse!(NotFound, "the graph does not use this scalar slot");
        };
        self.catch_up();
        let mut configs = self.resized(slot, number, &nodes)?;
        let mut scalars = Vec::with_capacity(nodes.len());
        self.for_each_scalar(slot, &nodes, |scalar| scalars.push(number.encode(scalar.dtype())));
        let mut scalars = scalars.into_iter().collect::<Result<Vec<_>>>()?;
        if !configs.is_empty() && !self.context.supports(Capability::ResizableLaunches) {
            self.executable.discard();
        }
        let mut swap = |program: &mut Self| {
            let mut others = scalars.iter_mut();
            program.for_each_scalar(slot, &nodes, |own| {
                _ = others.next().map(|it| std::mem::swap(own, it))
            });
            for (node, other) in &mut configs {
                if let Op::Launch { config, .. } = &mut program.tape.nodes[*node as usize].op {
                    std::mem::swap(config, other);
                }
            }
        };
        swap(self);
        self.patch(&nodes).inspect_err(|_| swap(self))
    }

    /// The launches among `nodes` whose configuration changes, each with its new one.
    fn resized(
        &self,
        slot: SlotId,
        number: Number,
        nodes: &[u32],
    ) -> Result<Vec<(u32, LaunchConfig)>> {
        let mut resized = Vec::new();
        for &index in nodes {
            let op = &self.tape.nodes[index as usize].op;
            let Op::Launch { kernel, config: old, .. } = op else { continue };
            let config = op.config_slots().set(*old, slot, number)?;
            if config != *old {
                kernel.check_config(&self.context, &config, true)?;
                resized.push((index, config));
            }
        }
        Ok(resized)
    }

    fn for_each_scalar(&mut self, slot: SlotId, nodes: &[u32], mut visit: impl FnMut(&mut Scalar)) {
        for &node in nodes {
            let constants = self.tape.nodes[node as usize].op.constants_mut();
            constants.filter(|it| it.slot == Some(slot)).for_each(|it| visit(&mut it.scalar));
        }
    }
}
