//! Paddle's inference models, which are a program and a `.pdiparams`, and its `.pdparams`.

mod model;
mod pdiparams;
mod pdmodel;
mod pdparams;
mod pir;

pub use model::PaddleModel;
pub(super) use pdiparams::PdiParams;
pub(super) use pdparams::PdParams;

use super::{check_tensor_count, signature};
use crate::error::Refusal;
use crate::printable::quoted_name;
use crate::source::Shard;
use crate::{Block, Defect, Limit, Operation, OtherFormat, Program};
use gangway_core::Result;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

/// In the order that Paddle tries them.
const PROGRAM_EXTENSIONS: [&str; 2] = ["json", "pdmodel"];

/// The `.pdiparams` that `path` stands for, if it is the model's program, or is the prefix that
/// Paddle's own functions take.
pub(crate) fn parameters_of(path: &Path) -> Option<PathBuf> {
    let parameters = match is_program(path) {
        true => path.with_extension("pdiparams"),
        false if path.exists() => return None,
        false => path.with_added_extension("pdiparams"),
    };
    // A `.json` with nothing beside it may be an index, but a `.pdmodel` can be nothing else.
    let is_pdmodel = path.extension().is_some_and(|it| it == "pdmodel") && path.exists();
    (is_pdmodel || parameters.symlink_metadata().is_ok()).then_some(parameters)
}

fn is_program(path: &Path) -> bool {
    path.extension().is_some_and(|it| PROGRAM_EXTENSIONS.iter().any(|known| it == *known))
}

/// The program that lies beside `parameters`.
fn find_program(parameters: &Shard) -> Result<Shard> {
    let path = &parameters.path;
    if !parameters.is_file() {
        let note = "give both sources to `PaddleModel::from_sources`";
        return Err(Defect::MissingProgram.noting(note).at(path));
    }
    let candidates = PROGRAM_EXTENSIONS.map(|extension| path.with_extension(extension));
    match candidates.iter().find(|it| *it != path && it.symlink_metadata().is_ok()) {
        Some(program) => Shard::open(program, 1),
        None => {
            let [json, pdmodel] = candidates.map(|it| quoted_name(&it));
            Err(Defect::MissingProgram.noting(format!("there is no {json} or {pdmodel}")).at(path))
        }
    }
}

/// The protobuf message of a tensor's type and shape.
#[derive(prost::Message)]
struct TensorDesc {
    #[prost(int32, optional, tag = 1)]
    dtype: Option<i32>,
    #[prost(int64, repeated, packed = "false", tag = 2)]
    dims: Vec<i64>,
}

impl TensorDesc {
    /// More than one with the most dimensions takes.
    const MOST_BYTES: u64 = 1024;
}

/// What either kind of program says about parameters and their use.
#[derive(Default)]
struct Outline {
    /// Each with its declared shape. The map's order is that of the records in the `.pdiparams`.
    parameters: BTreeMap<String, Vec<i64>>,
    /// The first is the main block.
    blocks: Vec<OutlineBlock>,
}

#[derive(Default)]
struct OutlineBlock {
    parameters: Vec<String>,
    steps: Vec<Step>,
}

struct Step {
    kind: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    /// The blocks that it runs, if it is a branch or a loop. Each is an index into the outline's.
    bodies: Vec<usize>,
}

impl Outline {
    async fn read(program: &Shard) -> Result<Self> {
        let at = |refusal: Refusal| refusal.at(&program.path);
        Limit::ProgramBytes.check(program.size).map_err(|defect| at(defect.into()))?;
        let contents = program.read_range(0..program.size).await?;
        let outline = match signature::recognise(&contents) {
            _ if pdmodel::recognizes(&contents) => pdmodel::parse(&contents),
            None | Some(Defect::OtherFormat(OtherFormat::Json)) => pir::parse(contents),
            Some(defect @ (Defect::LfsPointer | Defect::OtherFormat(OtherFormat::WebPage))) => {
                Err(defect.into())
            }
            Some(_) => Err(Defect::BadProgram("it is neither JSON nor protobuf".into()).into()),
        };
        outline.map_err(at)
    }

    fn declare(&mut self, block: usize, name: String, shape: Vec<i64>) -> Result<(), Defect> {
        Limit::NameBytes.check(name.len() as u64)?;
        Limit::Dimensions.check(shape.len() as u64)?;
        self.blocks[block].parameters.push(name.clone());
        self.parameters.entry(name).or_insert(shape);
        check_tensor_count(self.parameters.len())
    }

    /// A branch or a loop uses weights without listing them as its inputs. They are added to its
    /// inputs here, so that the main block's selection takes them.
    fn into_program(mut self) -> Program {
        let mut is_visited = vec![false; self.blocks.len()];
        let Some((main, others)) = self.blocks.split_first_mut() else { return Program::default() };
        let mut declared: HashSet<_> = main.parameters.iter().cloned().collect();
        for step in &mut main.steps {
            let mut pending = std::mem::take(&mut step.bodies);
            while let Some(body) = pending.pop() {
                let Some(block) = body.checked_sub(1).and_then(|it| others.get(it)) else {
                    continue;
                };
                if std::mem::replace(&mut is_visited[body], true) {
                    continue;
                }
                pending.extend(block.steps.iter().flat_map(|inner| &inner.bodies));
                let inputs = block.steps.iter().flat_map(|inner| &inner.inputs);
                for weight in inputs.filter(|name| self.parameters.contains_key(*name)) {
                    step.inputs.push(weight.clone());
                    main.parameters.extend(declared.insert(weight.clone()).then(|| weight.clone()));
                }
            }
        }
        let mut blocks = self.blocks.into_iter().map(OutlineBlock::into_block);
        let main = blocks.next().unwrap_or_default();
        blocks.fold(Program::new(main), Program::block)
    }
}

impl OutlineBlock {
    fn into_block(self) -> Block {
        let operations = self.steps.into_iter().map(|Step { kind, inputs, outputs, .. }| {
            Operation::new(kind).inputs(inputs).outputs(outputs)
        });
        operations.fold(Block::new().persistable(self.parameters), Block::operation)
    }
}
