//! `gangway inspect`.

use crate::output::{print, print_json};
use gangway::params::{FormatName, MetadataValue, Printable};
use gangway::{ByteSize, Checkpoint, Result, StoredTensor};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// How much of a long value the text shows. The JSON has all of it.
const ELEMENTS_SHOWN: usize = 6;
const CHARACTERS_SHOWN: usize = 80;

#[derive(Debug, clap::Args)]
pub(crate) struct Inspect {
    /// A checkpoint's file, index or folder. Several are opened as one checkpoint
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON alone on standard output, with no value shortened
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspected<'a> {
    formats: Vec<&'a str>,
    bytes: usize,
    metadata: BTreeMap<&'a str, TypedValue<'a>>,
    tensors: Vec<InspectedTensor<'a>>,
}

#[derive(Serialize)]
struct TypedValue<'a> {
    #[serde(rename = "type")]
    type_name: String,
    value: &'a MetadataValue,
}

#[derive(Serialize)]
struct InspectedTensor<'a> {
    name: &'a str,
    dtype: &'static str,
    shape: &'a [usize],
    bytes: usize,
    encoding: Option<&'a str>,
    logical_shape: Vec<usize>,
    strides: Option<Vec<usize>>,
    file: String,
}

impl Inspect {
    pub(crate) fn run(self) -> Result<()> {
        let checkpoint = Checkpoint::open_files(&self.paths)?;
        let metadata = checkpoint.typed_metadata().iter();
        let inspected = Inspected {
            formats: checkpoint.formats().map(FormatName::as_str).collect(),
            bytes: checkpoint.size().get(),
            metadata: metadata.map(|(key, value)| (&**key, TypedValue::new(value))).collect(),
            tensors: checkpoint.iter().map(|(name, it)| InspectedTensor::new(name, it)).collect(),
        };
        if self.json { print_json(&inspected) } else { print(inspected) }
    }
}

impl<'a> TypedValue<'a> {
    fn new(value: &'a MetadataValue) -> Self {
        let type_name = match value {
            MetadataValue::Array(array) => format!("[{}]", array.type_name()),
            _ => value.type_name().to_owned(),
        };
        Self { type_name, value }
    }
}

impl<'a> InspectedTensor<'a> {
    fn new(name: &'a str, tensor: &'a StoredTensor) -> Self {
        Self {
            name,
            dtype: tensor.dtype().name(),
            shape: tensor.shape().dims(),
            bytes: tensor.size().get(),
            encoding: tensor.encoding().map(|encoding| encoding.name()),
            logical_shape: tensor.logical_shape().dims().to_vec(),
            strides: tensor.strides().map(|strides| strides.to_vec()),
            file: tensor.path().display().to_string(),
        }
    }
}

impl fmt::Display for Inspected<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, TypedValue { type_name, value }) in &self.metadata {
            writeln!(f, "{}: {type_name} = {}", Printable(key), Printable(shortened(value)))?;
        }
        if !self.metadata.is_empty() {
            writeln!(f)?;
        }
        for tensor in &self.tensors {
            let kind = tensor.encoding.unwrap_or(tensor.dtype);
            let shape = format!("{:?}", tensor.logical_shape);
            let size = ByteSize::new(tensor.bytes).to_string();
            write!(f, "{kind:<7} {shape:<18} {size:>10}  {}", Printable(tensor.name))?;
            if let Some(strides) = &tensor.strides {
                write!(f, "  (strides {strides:?})")?;
            }
            writeln!(f)?;
        }
        let (count, size) = (self.tensors.len(), ByteSize::new(self.bytes));
        let noun = if count == 1 { "tensor" } else { "tensors" };
        write!(f, "{count} {noun}, {size}, in {}", self.formats.join(" and "))
    }
}

fn shortened(value: &MetadataValue) -> String {
    let text = match value {
        MetadataValue::Array(array) => {
            let shown = (0..ELEMENTS_SHOWN).map_while(|index| array.get(index));
            let mut parts: Vec<_> = shown.map(|element| shortened(&element)).collect();
            if array.len() > parts.len() {
                parts.push(format!("and {} more", array.len() - parts.len()));
            }
            return format!("[{}]", parts.join(", "));
        }
        // JSON has no infinity and no NaN.
        MetadataValue::F32(number) => format!("{number:?}"),
        MetadataValue::F64(number) => format!("{number:?}"),
        MetadataValue::Bytes(bytes) => format!("b\"{}\"", bytes.escape_ascii()),
        _ => serde_json::json!(value).to_string(),
    };
    match text.char_indices().nth(CHARACTERS_SHOWN) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
