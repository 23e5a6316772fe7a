//! The steps that take a tensor's memory away, and give it back.

use super::model::Formula;
use super::program::{Choice, Operands};
use super::run::{Handle, Run, agree, trace};
use gangway_core::{DType, ErrorKind, Result};
use gangway_runtime::{Contents, Place};

/// The uncommitted rows on each side of a growable tensor's values.
const MARGIN: usize = 64;

impl Run<'_> {
    pub(super) fn growable(&mut self, s: usize, len: usize) -> Result<()> {
        let growable = self.context.growable([len + 2 * MARGIN], DType::I32)?;
        let tensor = growable.tensor().rows(MARGIN..MARGIN + len)?;
        let handle = Handle { tensor, view: self.memory.allocate(len) };
        trace!(self, "{handle} = the middle of a growable tensor");
        self.handles.push(handle.clone());
        self.growables.push((growable, handle));
        self.recommit(s, Choice(0))
    }

    pub(super) fn recommit(&mut self, s: usize, choice: Choice) -> Result<()> {
        let Some((growable, handle)) = choice.among(&self.growables).cloned() else {
            return Ok(());
        };
        let values = self.fresh_values(handle.view.len);
        trace!(self, "decommit {handle}, commit it, and upload {}.. through s{s}", values[0]);
        growable.decommit(..)?;
        agree(self.streams[s].zero(&handle.tensor), Err(ErrorKind::Uncommitted))?;
        growable.commit(MARGIN..MARGIN + values.len())?;
        self.streams[s].upload_into(&handle.tensor, &values)?;
        self.effect(Formula::Values(values), &[handle.view]);
        Ok(())
    }

    /// The model does not know which memory is adopted, nor whose address was taken. So it accepts
    /// those two refusals where they are possible, and all values must then be as they were.
    pub(super) fn sleep(&mut self, s: usize, operands: &Operands) -> Result<()> {
        let Some([a, b]) = self.operands(operands, |place| place == Place::Device)? else {
            return Ok(());
        };
        trace!(self, "add {a} and {b} to the group, which sleeps and wakes");
        let (group, tensors) = (self.context.memory_group("program")?, [&a.tensor, &b.tensor]);
        let may_be_refused = self.owner.is_some() || tensors.iter().any(|it| it.is_shareable());
        match group.add(tensors) {
            Err(error) if error.kind() == ErrorKind::InUse && may_be_refused => return Ok(()),
            added => added?,
        }
        match group.sleep(Contents::Keep) {
            Err(error) if error.kind() == ErrorKind::InUse && !group.keeps_addresses()? => {
                return group.remove(tensors);
            }
            slept => slept?,
        }
        let refusal = agree(self.streams[s].zero(&a.tensor), Err(ErrorKind::Asleep));
        group.wake().and(refusal)
    }
}
