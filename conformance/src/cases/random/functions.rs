//! The steps that define and call graphed functions.

use super::model::{Effect, Formula, View};
use super::program::{Choice, Function, Maker, Number, Operands, Statement, Visit};
use super::run::{Handle, Run, difference, trace};
use super::threads::{Cue, alongside};
use super::work::operand;
use gangway_core::Result;
use gangway_runtime::{Graphed, Place, Stream, Tensor};
use parking_lot::Mutex;
use std::num::NonZeroUsize;
use std::sync::Arc;

const WEIGHT_LEN: usize = 8;

/// Few enough for programs to evict graphs.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(2).unwrap();

pub(super) struct Defined {
    name: usize,
    function: Function,
    graphed: Graphed<'static, Vec<Tensor>, Vec<Tensor>>,
    /// What the body reads besides its arguments.
    weight: Handle,
    /// Starts the second thread, if the call in progress has one.
    cue: Arc<Mutex<Option<Cue>>>,
}

impl Run<'_> {
    pub(super) fn define(&mut self, function: &Function) -> Result<()> {
        let (name, s) = (self.definitions, function.stream);
        self.definitions += 1;
        let weight = self.new_tensor(s, Place::Device, WEIGHT_LEN)?;
        trace!(self, "f{name} = s{s}.graphed({:?}), with weight {weight}", function.body);
        let cue = Arc::<Mutex<Option<Cue>>>::default();
        let body = {
            let (function, cue) = (function.clone(), cue.clone());
            let (weight, counter) = (weight.tensor.clone(), self.counter.tensor.clone());
            move |stream: &Stream, arguments: &Vec<Tensor>| {
                let mut locals = arguments.clone();
                for &statement in &function.body {
                    execute(stream, statement, &mut locals, &weight, &counter)?;
                }
                if let Some(cue) = cue.lock().take() {
                    cue.give();
                }
                Ok(returned(&function, locals))
            }
        };
        let graphed = self.streams[s].graphed(body).with_capacity(CAPACITY);
        self.functions.push(Defined { name, function: function.clone(), graphed, weight, cue });
        Ok(())
    }

    pub(super) fn call(
        &mut self,
        function: Choice,
        operands: &Operands,
        visit: Option<&Visit>,
    ) -> Result<()> {
        let Some(index) = function.index(self.functions.len()) else { return Ok(()) };
        let Some(given) = self.operands(operands, |place| place != Place::Pageable)? else {
            return Ok(());
        };
        let mut defined = self.functions.remove(index);
        let outcome = self.call_with(&mut defined, &given, visit);
        self.functions.insert(index, defined);
        outcome
    }

    fn call_with(
        &mut self,
        defined: &mut Defined,
        given: &[Handle; 2],
        visit: Option<&Visit>,
    ) -> Result<()> {
        let Defined { name, function, graphed, weight, cue } = defined;
        let mut effects = Vec::new();
        let mut locals = self.moved(given, &mut effects);
        for &statement in &function.body {
            effects.extend(self.meaning(statement, &mut locals, weight.view));
        }
        if effects.iter().any(Effect::races_with_itself) {
            return Ok(());
        }
        let expected = returned(function, locals);
        let names: Vec<_> = expected.iter().map(|(view, _)| view.to_string()).collect();
        trace!(self, "[{}] = f{name}({}, {})", names.join(", "), given[0], given[1]);

        let mut arguments = given.iter().map(|handle| handle.tensor.clone()).collect();
        let results = match visit {
            None => graphed.call(&mut arguments)?,
            Some(visit) => {
                let in_use = [given[0].view.storage, given[1].view.storage, weight.view.storage];
                let only_read = (!in_use[..2].contains(&in_use[2])).then_some(&*weight);
                let visitor = self.visitor(visit, function.stream, &in_use, only_read)?;
                alongside(visitor, |start| {
                    *cue.lock() = Some(start);
                    // A call that replays does not run the body, so nothing has taken the cue.
                    let _unused = Disarm(cue);
                    graphed.call(&mut arguments)
                })?
            }
        };
        effects.into_iter().for_each(|effect| self.effect(effect.formula, &effect.views));

        let seen: Vec<_> = results.iter().map(|tensor| (tensor.len(), tensor.place())).collect();
        let wanted: Vec<_> = expected.iter().map(|&(view, place)| (view.len, place)).collect();
        if seen != wanted {
            return Err(difference(format!("expected results like {wanted:?}, saw {seen:?}")));
        }
        let results = results.into_iter().zip(expected);
        self.handles.extend(results.map(|(tensor, (view, _))| Handle { tensor, view }));
        Ok(())
    }

    /// The arguments as the body sees them: pinned ones are copied to the device, and those that
    /// overlapped still do.
    fn moved(&mut self, given: &[Handle; 2], effects: &mut Vec<Effect>) -> Vec<(View, Place)> {
        let mut locals = given.each_ref().map(|handle| (handle.view, handle.tensor.place()));
        let [(a, _), (b, _)] = locals;
        let are_joined = a.overlaps(b) && locals.iter().all(|&(_, place)| place == Place::Pinned);
        for group in locals.chunks_mut(if are_joined { 2 } else { 1 }) {
            let [(first, place), (last, _)] = [group[0], group[group.len() - 1]];
            if place == Place::Pinned {
                let start = first.start.min(last.start);
                let span = View { start, len: first.end().max(last.end()) - start, ..first };
                let copy = self.memory.allocate(span.len);
                effects.push(Effect::new(Formula::Copy, vec![copy, span]));
                for (view, place) in group {
                    *view = View { start: view.start - start, len: view.len, ..copy };
                    *place = Place::Device;
                }
            }
        }
        locals.to_vec()
    }

    /// What [`execute`] does, in the model.
    fn meaning(
        &mut self,
        statement: Statement,
        locals: &mut Vec<(View, Place)>,
        weight: View,
    ) -> Option<Effect> {
        let local = |choice| pick(locals, choice).0;
        let (formula, views) = match statement {
            Statement::Make(maker, from) => {
                let views = vec![self.memory.allocate(local(from).len), local(from)];
                let place = if let Maker::Context(place) = maker { place } else { Place::Device };
                locals.push((views[0], place));
                (Formula::Copy, views)
            }
            Statement::Constant { pinned, value } => {
                let view = self.memory.allocate(locals[0].0.len);
                locals.push((view, if pinned { Place::Pinned } else { Place::Device }));
                (Formula::Fill(Number::Constant(value)), vec![view])
            }
            Statement::Copy(to, from) if to.index(locals.len()) == from.index(locals.len()) => {
                return None;
            }
            Statement::Copy(to, from) => (Formula::Copy, vec![local(to), local(from)]),
            Statement::ReadWeight(to) => {
                let len = local(to).len.min(WEIGHT_LEN);
                (Formula::Copy, vec![View { len, ..local(to) }, View { len, ..weight }])
            }
            Statement::Add(to, number) => {
                (Formula::Add(Number::Constant(number)), vec![local(to); 2])
            }
            Statement::Count => (Formula::Add(Number::Constant(1)), vec![self.counter.view; 2]),
        };
        Some(Effect::new(formula, views))
    }
}

/// Drops a cue that was not given, which lets the second thread start.
struct Disarm<'a>(&'a Mutex<Option<Cue>>);

impl Drop for Disarm<'_> {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

fn execute(
    stream: &Stream,
    statement: Statement,
    locals: &mut Vec<Tensor>,
    weight: &Tensor,
    counter: &Tensor,
) -> Result<()> {
    match statement {
        Statement::Make(maker, from) => {
            let from = pick(locals, from);
            let made = match maker {
                Maker::Stream => stream.empty(from.shape(), from.dtype())?,
                Maker::Context(place) => stream.context().empty_like(place, from)?,
            };
            stream.copy(&made, from)?;
            locals.push(made);
            Ok(())
        }
        Statement::Constant { pinned, value } => {
            let values = vec![value; locals[0].len()];
            locals.push(match pinned {
                true => stream.context().pinned_from([values.len()], &values)?,
                false => stream.upload([values.len()], &values)?,
            });
            Ok(())
        }
        Statement::Copy(to, from) => stream.copy(pick(locals, to), pick(locals, from)),
        Statement::ReadWeight(to) => {
            let len = pick(locals, to).len().min(WEIGHT_LEN);
            stream.copy(&pick(locals, to).rows(..len)?, &weight.rows(..len)?)
        }
        Statement::Add(to, number) => stream.add_assign(&operand(pick(locals, to))?, number),
        Statement::Count => stream.add_assign(counter, 1),
    }
}

fn pick<T>(locals: &[T], choice: Choice) -> &T {
    &locals[choice.index(locals.len()).expect("the arguments are always there")]
}

fn returned<T>(function: &Function, locals: Vec<T>) -> Vec<T> {
    let newest_first = locals.into_iter().rev().zip(0..u8::BITS);
    newest_first.filter(|(_, bit)| function.returned >> bit & 1 == 1).map(|(it, _)| it).collect()
}
