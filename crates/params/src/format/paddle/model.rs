//! A whole inference model, as parameter sync takes it.

use super::{Outline, PROGRAM_EXTENSIONS, find_program, is_program, parameters_of, pdiparams};
use crate::catalog::Catalog;
use crate::format::folder::{self, Found};
use crate::format::signature::{self, PREFIX_BYTES};
use crate::source::Shard;
use crate::{CheckpointFile, Defect, FormatName, OtherFormat, Program, Scope, Source};
use gangway_core::Result;
use std::path::Path;

/// A model that Paddle exported for inference. Its weights have not been read.
///
/// ```
/// use gangway_params::{PaddleModel, ParameterSync, Selection};
/// # let ctx = gangway::open("sim")?;
/// # let path = "tests/samples/paddle/model.pdiparams";
///
/// let PaddleModel { program, mut scope, .. } = PaddleModel::open(path)?;
/// let report = ParameterSync::new(Selection::MainBlock(&program)).run(&mut scope, &ctx)?;
/// assert_eq!(report.moved.len(), 4);
///
/// let same = PaddleModel::open_pair("tests/samples/paddle/model.json", path)?;
/// assert_eq!(same.program, program);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PaddleModel {
    /// Its blocks. An `if` or a `while` of the main block has the weights that are used anywhere
    /// inside it among its inputs.
    pub program: Program,
    /// Each parameter, as a [`Variable::Stored`](crate::Variable::Stored).
    pub scope: Scope,
}

impl PaddleModel {
    /// Opens a model by its `.pdiparams`, its `.json` or `.pdmodel`, their common prefix, or a
    /// folder that holds one model.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if let Some(model) = Self::without_parameters(path)? {
            return Ok(model);
        }
        if is_program(path) && path.is_file() {
            return Self::open_pair(path, path.with_extension("pdiparams"));
        }
        let parameters = if path.is_dir() {
            match folder::find(path, &[&["pdiparams"]])?.1 {
                Found::Files(mut files) if files.len() == 1 => files.swap_remove(0),
                _ => return Err(Defect::NoWeights.at(path)),
            }
        } else {
            parameters_of(path).unwrap_or_else(|| path.to_owned())
        };
        let parameters = Shard::open(&parameters, 1)?;
        pollster::block_on(Self::read(find_program(&parameters)?, parameters))
    }

    /// Paddle writes no `.pdiparams` for a program that has no parameters.
    fn without_parameters(path: &Path) -> Result<Option<Self>> {
        let is_file_name = is_program(path) || path.extension().is_some_and(|it| it == "pdiparams");
        let beside = |extension| match is_file_name {
            true => path.with_extension(extension),
            false => path.with_added_extension(extension),
        };
        if (path.exists() && !is_file_name) || beside("pdiparams").symlink_metadata().is_ok() {
            return Ok(None);
        }
        let named = is_program(path).then(|| path.to_owned());
        let found = || PROGRAM_EXTENSIONS.map(beside).into_iter().find(|it| it.is_file());
        let Some(program) = named.or_else(found) else { return Ok(None) };
        let outline = pollster::block_on(Outline::read(&Shard::open(&program, 1)?))?;
        let is_whole = outline.parameters.is_empty();
        Ok(is_whole.then(|| Self { program: outline.into_program(), scope: Scope::default() }))
    }

    /// Opens a model whose two files have unrelated names, such as `__model__` and `__params__`.
    pub fn open_pair(program: impl AsRef<Path>, parameters: impl AsRef<Path>) -> Result<Self> {
        let program = Shard::open(program.as_ref(), 1)?;
        pollster::block_on(Self::read(program, Shard::open(parameters.as_ref(), 1)?))
    }

    /// Opens a model that is kept in a store of the caller's.
    pub async fn from_sources(program: impl Source, parameters: impl Source) -> Result<Self> {
        Self::read(Shard::from_source(program).await?, Shard::from_source(parameters).await?).await
    }

    async fn read(program: Shard, parameters: Shard) -> Result<Self> {
        let outline = Outline::read(&program).await?;
        let file = CheckpointFile { shard: &parameters };
        match signature::recognise(&file.read(0..file.size().min(PREFIX_BYTES)).await?) {
            None | Some(Defect::OtherFormat(OtherFormat::Paddle)) => {}
            Some(defect @ (Defect::LfsPointer | Defect::OtherFormat(OtherFormat::WebPage))) => {
                return Err(file.refuse(defect));
            }
            Some(_) => {
                return Err(file.refuse(Defect::WrongProgram("it is no `.pdiparams`".into())));
            }
        }
        let header = pdiparams::read(&file, &outline, &program.path).await?;
        let mut catalog = Catalog::default();
        catalog.add(parameters, FormatName::PDIPARAMS, header)?;
        Ok(Self { program: outline.into_program(), scope: catalog.tensors.into_iter().collect() })
    }
}
