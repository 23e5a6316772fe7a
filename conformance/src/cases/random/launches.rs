//! The steps that launch kernels with structs, tables, hidden tensors, grid slots and promises.

use super::model::{Effect, Formula, INITIAL_SCALARS};
use super::program::{Arithmetic, Launch};
use super::run::{Handle, Run, trace};
use crate::cases::sample_launches::{CountBlocks, HiddenCopy, StructAdd, TableSub};
use gangway_core::{ErrorKind, Result};
use gangway_runtime::{Context, Untouched};

/// The kernels that the backend has. A step that needs another does nothing.
#[derive(Default)]
pub(super) struct Kernels {
    add: Option<StructAdd>,
    sub: Option<TableSub>,
    copy: Option<HiddenCopy>,
    count: Option<CountBlocks>,
}

impl Kernels {
    pub(super) fn load(context: &Context, arithmetic: Arithmetic) -> Result<Self> {
        fn if_supported<T>(loaded: Result<T>) -> Result<Option<T>> {
            match loaded {
                Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
                loaded => loaded.map(Some),
            }
        }
        if arithmetic == Arithmetic::Without {
            return Ok(Self::default());
        }
        Ok(Self {
            add: if_supported(StructAdd::load(context))?,
            sub: if_supported(TableSub::load(context))?,
            copy: if_supported(HiddenCopy::load(context))?,
            count: if_supported(CountBlocks::load(context))?,
        })
    }
}

impl Run<'_> {
    /// Writes `a`. A launch that would race with itself is left out, since nothing refuses one.
    pub(super) fn launch(
        &mut self,
        s: usize,
        launch: Launch,
        a: &Handle,
        b: &Handle,
    ) -> Result<()> {
        let (formula, views) = match launch {
            Launch::Struct(number) => (Formula::Add(number), vec![a.view, b.view]),
            Launch::Table => (Formula::Sub, vec![a.view, a.view, b.view]),
            Launch::AlsoUses => (Formula::HiddenCopy, vec![a.view, b.view]),
            Launch::Resizable { slot } | Launch::WithUntouched { slot } => {
                (Formula::CountBlocks { slot }, vec![a.view, a.view])
            }
        };
        // A temporary of the capture has no address until the graph is built.
        let has_address = self.recorded.is_none() || b.view.storage < self.first_recorded;
        if Effect::new(formula.clone(), views.clone()).races_with_itself() {
            return Ok(());
        }
        let (stream, to, from) = (self.streams[s].clone(), &a.tensor, &b.tensor);
        match (launch, self.kernels) {
            (Launch::Struct(number), Kernels { add: Some(add), .. }) => {
                trace!(self, "s{s}.launch({a} = {b} + {number:?}, in a struct)");
                add.launch(&stream, to, from, self.value(number))
            }
            (Launch::Table, Kernels { sub: Some(sub), .. }) => {
                trace!(self, "s{s}.launch({a} -= {b}, through a table)");
                sub.launch(&stream, to, to, from)
            }
            (Launch::AlsoUses, Kernels { copy: Some(copy), .. }) if has_address => {
                trace!(self, "s{s}.launch({a} = {b}, by its address)");
                copy.launch(&stream, to, from)
            }
            (Launch::Resizable { slot }, Kernels { count: Some(count), .. }) => {
                trace!(self, "s{s}.launch({a} += 1, in Slot({slot}) blocks)");
                count.launch(&stream, to, &self.scalars[slot])
            }
            (Launch::WithUntouched { slot }, Kernels { count: Some(count), .. })
                if self.recorded.is_none() =>
            {
                let blocks = INITIAL_SCALARS[slot] as usize;
                trace!(self, "s{s}.launch_with_untouched({a} += 1, in {blocks} blocks)");
                let rest = Untouched::new().tensor(&to.rows(blocks.min(a.view.len)..)?);
                // SAFETY: the promise starts after the elements that are counted in.
                unsafe { count.launch_with_untouched(&stream, to, blocks as u32, &rest) }
            }
            _ => return Ok(()),
        }?;
        self.effect(formula, &views);
        Ok(())
    }
}
