//! Moving a scope's parameters to the device that its program will run on.

mod options;
mod program;
mod report;
mod scope;

pub use options::{DynamicShapes, Selection, SyncTarget};
pub use program::{Block, Operation, Program};
pub use report::{ReportEntry, SkipReason, SyncReport};
pub use scope::{Scope, Variable};

use crate::Loader;
use crate::plan::{self, Parameter};
use crate::printable::quoted;
use crate::transfer::{distinct, with_trim};
use gangway_core::{ByteSize, Capability, Error, ErrorKind, Result};
use gangway_runtime::{Context, Tensor};
use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

/// Moves every tensor of a map to the device of `ctx`, or on an error none of them.
///
/// It is a [`ParameterSync`] of [`Selection::WholeScope`], for a `&mut` to any map from names to
/// tensors.
pub fn sync_parameters<'t>(
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t mut Tensor)>,
    ctx: &Context,
) -> Result<SyncReport> {
    let start = Instant::now();
    let tensors: Vec<_> = tensors.into_iter().collect();
    let contexts = distinct(tensors.iter().filter_map(|(_, tensor)| tensor.context()));
    let report = with_trim(contexts.iter().chain([ctx]), || {
        let named = tensors.iter().map(|(name, tensor)| (name.as_ref(), Parameter::Tensor(tensor)));
        let candidates = Candidates { parameters: named.collect(), report: SyncReport::default() };
        let Outcome { moved, report } =
            candidates.place(&mut Loader::new(), &[ctx])?.swap_remove(0);
        for ((_, tensor), moved) in tensors.into_iter().zip(moved) {
            if let Some(moved) = moved {
                *tensor = moved;
            }
        }
        Ok(report)
    })?;
    Ok(SyncReport { elapsed: start.elapsed(), ..report })
}

/// Moves the parameters of a [`Scope`] to a device: all of them, or on an error none.
///
/// ```
/// use gangway_params::{Block, Operation, ParameterSync, Program, Scope, Selection};
/// # use gangway_runtime::{Context, Tensor};
/// # let ctx = Context::new(gangway_sim::open(Default::default())?)?;
///
/// let weight = || Tensor::from_vec([2, 3], vec![0.5_f32; 6]);
/// let mut scope = Scope::from_iter([("used", weight()?), ("unused", weight()?)]);
/// let matmul = Operation::new("matmul").inputs(["x", "used"]).outputs(["y"]);
/// let program = Program::new(Block::new().persistable(["used", "unused"]).operation(matmul));
///
/// let report = ParameterSync::new(Selection::MainBlock(&program)).run(&mut scope, &ctx)?;
/// assert_eq!(report.moved.len(), 1);
/// assert_eq!(report.bytes.get(), 24);
/// # gangway_core::Result::<()>::Ok(())
/// ```
#[derive(Debug)]
pub struct ParameterSync<'a> {
    selection: Selection<'a>,
    repetitive: BTreeSet<String>,
    keep_repetitive: bool,
    dynamic_shapes: DynamicShapes,
    keep_on_host: bool,
    loader: Loader<'a>,
}

impl<'a> ParameterSync<'a> {
    /// A sync of the variables that `selection` takes.
    pub fn new(selection: Selection<'a>) -> Self {
        Self {
            selection,
            repetitive: BTreeSet::new(),
            keep_repetitive: false,
            dynamic_shapes: DynamicShapes::default(),
            keep_on_host: false,
            loader: Loader::new(),
        }
    }

    /// Names parameters that are held elsewhere, by a fused engine say. They are never uploaded,
    /// need not be in the scope, and leave it unless they are [kept](Self::keep_repetitive).
    #[must_use]
    pub fn repetitive(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.repetitive.extend(names.into_iter().map(Into::into));
        self
    }

    /// Leaves repetitive parameters in the scope.
    #[must_use]
    pub fn keep_repetitive(self) -> Self {
        Self { keep_repetitive: true, ..self }
    }

    /// Leaves repetitive parameters in the scope if the shapes are tuned, or if the smallest,
    /// largest and optimal ones are all given.
    #[must_use]
    pub fn dynamic_shapes(self, dynamic_shapes: DynamicShapes) -> Self {
        Self { dynamic_shapes, ..self }
    }

    /// Checks that the parameters are there, and leaves the scope as it is. That is an
    /// [`ErrorKind::Unsupported`] on a device without [`Capability::HostParameters`].
    #[must_use]
    pub fn keep_on_host(self) -> Self {
        Self { keep_on_host: true, ..self }
    }

    /// Sets the staging budget and the progress callback.
    #[must_use]
    pub fn loader(self, loader: Loader<'a>) -> Self {
        Self { loader, ..self }
    }

    /// Replaces each selected parameter with its copy on `target`, and returns once they are there.
    pub fn run<'c>(
        &mut self,
        scope: &mut Scope,
        target: impl Into<SyncTarget<'c>>,
    ) -> Result<SyncReport> {
        let start = Instant::now();
        let report = match target.into() {
            SyncTarget::Host => self.report_for_host(scope),
            SyncTarget::Device(ctx) => with_trim(scope.contexts().iter().chain([ctx]), || {
                Ok(self.prepare(scope, &[ctx])?.swap_remove(0).commit(scope))
            })?,
        };
        Ok(SyncReport { elapsed: start.elapsed(), ..report })
    }

    /// Gives, for each device, the scope that [`run`](Self::run) would leave. Every parameter is
    /// read once, however many devices there are.
    pub fn run_on_each(
        &mut self,
        scope: &Scope,
        devices: &[&Context],
    ) -> Result<Vec<(Scope, SyncReport)>> {
        let start = Instant::now();
        let contexts = scope.contexts();
        let outcomes = with_trim(contexts.iter().chain(devices.iter().copied()), || {
            self.prepare(scope, devices)
        })?;
        let replicas = outcomes.into_iter().map(|outcome| {
            let mut replica = scope.clone();
            let report = outcome.commit(&mut replica);
            (replica, SyncReport { elapsed: start.elapsed(), ..report })
        });
        Ok(replicas.collect())
    }

    /// Does all that can fail, and leaves the scope alone.
    fn prepare(&mut self, scope: &Scope, devices: &[&Context]) -> Result<Vec<Outcome>> {
        if self.keep_on_host
            && let Some(ctx) = devices.iter().find(|ctx| !ctx.supports(Capability::HostParameters))
        {
            let message = format!(
                "{} cannot run a model whose parameters stay on the host; leave out `keep_on_host`",
                ctx.info()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.candidates(scope)?.place(&mut self.loader, devices)
    }

    fn candidates<'s>(&self, scope: &'s Scope) -> Result<Candidates<'s>>
    where
        'a: 's,
    {
        let (mut parameters, mut report) = (Vec::new(), SyncReport::default());
        let variables = self.reachable(scope);
        for name in self.selected(scope).filter(|name| !self.repetitive.contains(*name)) {
            let variable = variables.get(name).ok_or_else(|| missing(scope, name))?;
            match variable.as_parameter() {
                Some(parameter) if !self.keep_on_host => parameters.push((name, parameter)),
                parameter => report.skipped.push(left_on_host(name, parameter)),
            }
        }
        let keep = self.keep_repetitive || self.keep_on_host || self.dynamic_shapes.are_on();
        for name in &self.repetitive {
            let Some(variable) = variables.get(name.as_str()) else { continue };
            let entry = ReportEntry::new(name, variable.as_parameter());
            if keep {
                report.skipped.push((entry, SkipReason::Repetitive));
            } else {
                report.erased.push(entry);
            }
        }
        Ok(Candidates { parameters, report })
    }

    fn report_for_host(&self, scope: &Scope) -> SyncReport {
        let variables = self.reachable(scope);
        let skipped = self
            .selected(scope)
            .filter_map(|name| Some(left_on_host(name, variables.get(name)?.as_parameter())));
        SyncReport { skipped: skipped.collect(), ..SyncReport::default() }
    }

    fn selected<'s>(&self, scope: &'s Scope) -> std::vec::IntoIter<&'s str>
    where
        'a: 's,
    {
        let names = match self.selection {
            Selection::MainBlock(program) => program.used_by_main_block(),
            Selection::WholeScope => scope.iter().map(|(name, _)| name.as_str()).collect(),
            Selection::AllBlocks(program) => program.persistable(),
        };
        names.into_iter()
    }

    /// The variables that the selection can find in `scope`.
    fn reachable<'s>(&self, scope: &'s Scope) -> HashMap<&'s str, &'s Variable> {
        match self.selection {
            Selection::AllBlocks(_) => scope.visible(),
            Selection::MainBlock(_) | Selection::WholeScope => {
                scope.iter().map(|(name, variable)| (name.as_str(), variable)).collect()
            }
        }
    }
}

fn missing(scope: &Scope, name: &str) -> Error {
    let place = match scope.find(name) {
        Some(_) => "is only in a parent scope, where `Selection::AllBlocks` would find it",
        None => "is not in the scope; insert it, or name it as `repetitive`",
    };
    let message = format!("the program needs the parameter {}, which {place}", quoted(name));
    Error::new(ErrorKind::NotFound, message)
}

fn left_on_host(name: &str, parameter: Option<Parameter<'_>>) -> (ReportEntry, SkipReason) {
    let reason = parameter.map_or(SkipReason::NotATensor, |_| SkipReason::KeptOnHost);
    (ReportEntry::new(name, parameter), reason)
}

impl ReportEntry {
    fn new(name: &str, parameter: Option<Parameter<'_>>) -> Self {
        Self { name: name.to_owned(), size: parameter.map_or(ByteSize::ZERO, Parameter::size) }
    }
}

/// The parameters that belong on the device, and the report on all the others.
struct Candidates<'s> {
    parameters: Vec<(&'s str, Parameter<'s>)>,
    report: SyncReport,
}

/// For one device: each candidate's new tensor, unless it was there already.
struct Outcome {
    moved: Vec<Option<Tensor>>,
    report: SyncReport,
}

impl Candidates<'_> {
    fn place(self, loader: &mut Loader<'_>, devices: &[&Context]) -> Result<Vec<Outcome>> {
        let parameters: Vec<_> = self.parameters.iter().map(|&(_, parameter)| parameter).collect();
        let outcomes = plan::place(loader, &parameters, devices)?.into_iter().map(|placed| {
            let mut report = SyncReport { bytes: placed.bytes, ..self.report.clone() };
            for (&(name, parameter), moved) in self.parameters.iter().zip(&placed.tensors) {
                let entry = ReportEntry::new(name, Some(parameter));
                match moved {
                    Some(_) => report.moved.push(entry),
                    None => report.skipped.push((entry, SkipReason::AlreadyThere)),
                }
            }
            Outcome { moved: placed.tensors, report }
        });
        Ok(outcomes.collect())
    }
}

impl Outcome {
    fn commit(self, scope: &mut Scope) -> SyncReport {
        let moved = self.report.moved.iter().zip(self.moved.into_iter().flatten().map(Some));
        let erased = self.report.erased.iter().map(|entry| (entry, None));
        scope.update(moved.chain(erased).map(|(entry, tensor)| (&*entry.name, tensor)).collect());
        self.report
    }
}
