//! The steps that queue work on a stream, or record it.

use super::model::{Effect, Formula, View};
use super::program::{Number, Queued, Work};
use super::run::{Handle, Run, agree, trace};
use crate::cases::support::foreign_copy;
use gangway_core::{DType, ErrorKind, Result};
use gangway_runtime::{Place, Tensor, Value};

/// A length in elements that is above the pool's limit for small blocks.
const PADDING: usize = 300_000;

/// A longer result is not made, as concat could double lengths at every step.
const MAX_LEN: usize = 400;

impl Run<'_> {
    pub(super) fn queue(&mut self, queued: &Queued) -> Result<()> {
        let (s, stream) = (queued.stream, self.streams[queued.stream].clone());
        match queued.work {
            Work::Upload { len } => {
                let (view, values) = (self.memory.allocate(len), self.fresh_values(len));
                trace!(self, "{view} = s{s}.upload({}..)", values[0]);
                self.handles.push(Handle { tensor: stream.upload([len], &values)?, view });
                self.effect(Formula::Values(values), &[view]);
            }
            Work::Padded { len } => {
                let view = self.memory.allocate(len);
                trace!(self, "{view} = s{s}.empty({PADDING}).rows(..{len}), zeroed");
                let tensor = stream.empty([PADDING], DType::I32)?.rows(..len)?;
                stream.zero(&tensor)?;
                self.handles.push(Handle { tensor, view });
                self.effect(Formula::Fill(Number::Constant(0)), &[view]);
            }
            Work::Drop => {
                if let Some(index) = queued.operands.tensors[0].index(self.handles.len()) {
                    trace!(self, "drop({})", self.handles[index]);
                    self.handles.remove(index);
                }
            }
            Work::Nest(graph) => self.nest(s, graph)?,
            work => {
                let launches = matches!(
                    work,
                    Work::ForeignCopy | Work::Sub { .. } | Work::Add { .. } | Work::Launch(_)
                );
                let must_reach = launches || self.recorded.is_some();
                let suits = |place| place != Place::Pageable || !must_reach;
                if let Some([a, b]) = self.operands(&queued.operands, suits)? {
                    self.queue_on(s, work, &a, &b)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn queue_on(&mut self, s: usize, work: Work, a: &Handle, b: &Handle) -> Result<()> {
        let (stream, len) = (self.streams[s].clone(), a.view.len);
        match work {
            Work::Fill(number) => {
                trace!(self, "s{s}.fill({a}, {number:?})");
                stream.fill(&a.tensor, self.value(number))?;
                self.effect(Formula::Fill(number), &[a.view]);
            }
            Work::UploadInto => {
                let values = self.fresh_values(len);
                trace!(self, "s{s}.upload_into({a}, {}..)", values[0]);
                stream.upload_into(&a.tensor, &values)?;
                self.effect(Formula::Values(values), &[a.view]);
            }
            Work::Copy if a.view != b.view => {
                trace!(self, "s{s}.copy({a}, {b})");
                self.unless_refused(
                    stream.copy(&a.tensor, &b.tensor),
                    Formula::Copy,
                    &[a.view, b.view],
                )?;
            }
            Work::ForeignCopy if !a.view.overlaps(b.view) => {
                trace!(self, "s{s}.foreign(copy({a}, {b}))");
                foreign_copy(self.backend, &stream, &a.tensor, &b.tensor)?;
                self.effect(Formula::Copy, &[a.view, b.view]);
            }
            Work::Concat if 2 * len <= MAX_LEN => {
                let view = self.memory.allocate(2 * len);
                trace!(self, "{view} = s{s}.concat({a}, {b})");
                let tensor = stream.concat(&[a.tensor.clone(), b.tensor.clone()])?;
                self.handles.push(Handle { tensor, view });
                self.effect(Formula::Copy, &[View { len, ..view }, a.view]);
                self.effect(Formula::Copy, &[View { start: len, len, ..view }, b.view]);
            }
            Work::Split if len > 1 => {
                let rows = [len / 2, len - len / 2];
                let views = rows.map(|rows| self.memory.allocate(rows));
                trace!(self, "{}, {} = s{s}.split({a})", views[0], views[1]);
                let mut start = a.view.start;
                for (tensor, view) in stream.split(&a.tensor, &rows)?.into_iter().zip(views) {
                    self.handles.push(Handle { tensor, view });
                    self.effect(Formula::Copy, &[view, View { start, len: view.len, ..a.view }]);
                    start += view.len;
                }
            }
            Work::View => {
                trace!(self, "keep a view of {a}");
                self.handles.push(a.clone());
            }
            Work::Sub { in_place: true } => {
                trace!(self, "s{s}.sub_assign({a}, {b})");
                let outcome = stream.sub_assign(&operand(&a.tensor)?, &operand(&b.tensor)?);
                self.unless_refused(outcome, Formula::Sub, &[a.view, a.view, b.view])?;
            }
            Work::Sub { in_place: false } => {
                let view = self.memory.allocate(len);
                trace!(self, "{view} = s{s}.sub({a}, {b})");
                self.handles.push(Handle {
                    tensor: stream.sub(&operand(&a.tensor)?, &operand(&b.tensor)?)?,
                    view,
                });
                self.effect(Formula::Sub, &[view, a.view, b.view]);
            }
            Work::Add { in_place: true, number } => {
                trace!(self, "s{s}.add_assign({a}, {number:?})");
                stream.add_assign(&operand(&a.tensor)?, self.value(number))?;
                self.effect(Formula::Add(number), &[a.view, a.view]);
            }
            Work::Add { in_place: false, number } => {
                let view = self.memory.allocate(len);
                trace!(self, "{view} = s{s}.add({a}, {number:?})");
                let tensor = stream.add(&operand(&a.tensor)?, self.value(number))?;
                self.handles.push(Handle { tensor, view });
                self.effect(Formula::Add(number), &[view, a.view]);
            }
            Work::Scatter(scatter) => self.scatter(s, scatter, a, b)?,
            Work::Launch(launch) => self.launch(s, launch, a, b)?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn value(&self, number: Number) -> Value {
        match number {
            Number::Constant(value) => value.into(),
            Number::Slot(slot) => (&self.scalars[slot]).into(),
        }
    }

    pub(super) fn unless_refused(
        &mut self,
        seen: Result<()>,
        formula: Formula,
        views: &[View],
    ) -> Result<()> {
        let effect = Effect::new(formula, views.to_vec());
        if effect.races_with_itself() {
            return agree(seen, Err(ErrorKind::Overlap));
        }
        self.effect(effect.formula, views);
        seen
    }
}

/// The tensor as arithmetic takes it.
pub(super) fn operand(tensor: &Tensor) -> Result<Tensor> {
    match tensor.place() {
        Place::Pinned => tensor.mapped(),
        _ => Ok(tensor.clone()),
    }
}
