//! An inference model's `.pdiparams`: one record for each parameter, in the order of their names.
//! The names are only in the program.

use super::{Outline, TensorDesc, find_program};
use crate::format::cursor::Cursor;
use crate::format::{signature, unsupported};
use crate::printable::{quoted, quoted_name};
use crate::{CheckpointFile, Defect, Entry, Format, FormatName, Header, Limit};
use async_trait::async_trait;
use gangway_core::{DType, Result};
use prost::Message;
use std::path::Path;

pub(in crate::format) struct PdiParams;

#[async_trait]
impl Format for PdiParams {
    fn name(&self) -> FormatName {
        FormatName::PDIPARAMS
    }

    fn recognizes(&self, prefix: &[u8]) -> bool {
        signature::is_pdiparams(prefix)
    }

    async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header> {
        let program = find_program(file.shard)?;
        read(file, &Outline::read(&program).await?, &program.path).await
    }
}

/// Names the records of `file` after the parameters of the program at `program`.
pub(super) async fn read(
    file: &CheckpointFile<'_>,
    outline: &Outline,
    program: &Path,
) -> Result<Header> {
    let mismatch = |problem: String| {
        let note = format!("the program is {}", quoted_name(program));
        file.error(Defect::WrongProgram(problem).noting(note))
    };
    let (mut cursor, mut entries) = (Cursor::new(file, 0..file.size()), Vec::new());
    let expected = outline.parameters.len();
    for (name, declared) in &outline.parameters {
        if cursor.position() == file.size() {
            let found = entries.len();
            let problem = format!("it ends after {found} of the program's {expected} parameters");
            return Err(mismatch(problem));
        }
        let entry = read_record(&mut cursor, name).await?;
        if !has_declared_shape(entry.shape.dims(), declared) {
            let (name, shape) = (quoted(name), &entry.shape);
            return Err(mismatch(format!("{name} is {shape} here and {declared:?} there")));
        }
        entries.push(entry);
    }
    match file.size() - cursor.position() {
        0 => Ok(Header::new(entries)),
        rest => Err(mismatch(format!("{rest} bytes follow the program's {expected} parameters"))),
    }
}

async fn read_record(cursor: &mut Cursor<'_>, name: &str) -> Result<Entry> {
    check_version(cursor, name).await?;
    // Levels of detail split a batch into sequences. They mean nothing for a weight.
    let levels = cursor.unsigned::<8>().await?;
    cursor.check(Limit::Nesting, levels)?;
    for _ in 0..levels {
        let len = cursor.unsigned::<8>().await?;
        cursor.skip(len)?;
    }
    check_version(cursor, name).await?;

    let bad = |cursor: &Cursor<'_>| {
        cursor.damaged(format!("tensor {} has no readable type and shape", quoted(name)))
    };
    let len = cursor.unsigned::<4>().await?;
    if len > TensorDesc::MOST_BYTES {
        return Err(bad(cursor));
    }
    let desc = TensorDesc::decode(cursor.take(len).await?).map_err(|_| bad(cursor))?;
    let dims = desc.dims.iter().map(|&dim| usize::try_from(dim).ok()).collect::<Option<Vec<_>>>();
    let (Some(number), Some(dims)) = (desc.dtype, dims) else { return Err(bad(cursor)) };
    let dtype = element_type(number).ok_or_else(|| {
        let what = format!("tensor {} has Paddle's type {number}", quoted(name));
        cursor.file.refuse(unsupported(what, "export it as a type that Gangway has"))
    })?;
    let entry = Entry::new(name, dtype, dims, cursor.position());
    cursor.skip(entry.span().map_err(|refusal| cursor.file.error(refusal))?)?;
    Ok(entry)
}

async fn check_version(cursor: &mut Cursor<'_>, name: &str) -> Result<()> {
    match cursor.unsigned::<4>().await? {
        0 => Ok(()),
        version => Err(cursor.damaged(format!("tensor {} has version {version}", quoted(name)))),
    }
}

/// Records are named by position alone, so their shapes are all that shows a wrong program. A
/// program can leave a shape or a dimension open, and older ones give a scalar the shape `[1]`.
fn has_declared_shape(dims: &[usize], declared: &[i64]) -> bool {
    let is_open = declared.is_empty() || declared.iter().any(|&dim| dim < 0);
    let dims = dims.iter().map(|&dim| dim as i64);
    is_open || dims.filter(|&dim| dim != 1).eq(declared.iter().copied().filter(|&dim| dim != 1))
}

fn element_type(number: i32) -> Option<DType> {
    Some(match number {
        0 => DType::Bool,
        1 => DType::I16,
        2 => DType::I32,
        3 => DType::I64,
        4 => DType::F16,
        5 => DType::F32,
        6 => DType::F64,
        20 => DType::U8,
        21 => DType::I8,
        22 => DType::BF16,
        23 => DType::C64,
        32 => DType::F8E4M3,
        33 => DType::F8E5M2,
        _ => return None,
    })
}
