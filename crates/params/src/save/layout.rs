//! Which file each tensor goes in and where, and the headers and index that say so.

use crate::Limit;
use crate::printable::quoted;
use gangway_core::{ByteSize, Error, ErrorKind, Result, sort};
use gangway_runtime::Tensor;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::io;

const METADATA: &str = "__metadata__";
/// The bytes that give a header's length. The header is padded to a multiple of them.
const PREFIX: usize = size_of::<u64>();

pub(super) type Named<'a> = (&'a str, &'a Tensor);

/// One safetensors file.
pub(super) struct Layout<'a> {
    /// All that comes before the data.
    pub(super) header: Vec<u8>,
    /// Each with its offset in the file, in that order.
    pub(super) tensors: Vec<(Named<'a>, u64)>,
    pub(super) size: u64,
}

#[derive(Serialize)]
struct Header<'a> {
    #[serde(rename = "__metadata__")]
    metadata: &'a BTreeMap<String, String>,
    #[serde(flatten)]
    entries: BTreeMap<&'a str, Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    dtype: &'static str,
    shape: &'a [usize],
    data_offsets: [u64; 2],
}

/// At least one file. It refuses what a load would refuse.
#[inline]
pub(super) fn of<'a>(
    tensors: &[Named<'a>],
    shard_size: ByteSize,
    metadata: &BTreeMap<String, String>,
) -> Result<Vec<Layout<'a>>> {
    check(Limit::Tensors, tensors.len())?;
    check(Limit::MetadataEntries, metadata.len())?;
    let (mut seen, mut shards) = (HashSet::with_capacity(tensors.len()), Vec::new());
    let (mut start, mut filled) = (0, ByteSize::ZERO);
    for (index, &(name, tensor)) in tensors.iter().enumerate() {
        let checked = check_name(name, seen.insert(name))
            .and_then(|()| check(Limit::Dimensions, tensor.shape().dims().len()));
        checked.map_err(|error| error.context(quoted(name)))?;
        if filled > ByteSize::ZERO && !tensor.is_empty() && filled + tensor.size() > shard_size {
            shards.push(&tensors[start..index]);
            (start, filled) = (index, ByteSize::ZERO);
        }
        filled = filled + tensor.size();
    }
    shards.push(&tensors[start..]);
    shards.into_iter().map(|shard| Layout::new(shard.to_vec(), metadata)).collect()
}

fn check_name(name: &str, is_new: bool) -> Result<()> {
    let problem = match name {
        METADATA => "the format keeps this name for its metadata",
        _ if !is_new => "two tensors have this name",
        // The limit is on a name as its file spells it, and no byte takes more than six.
        _ if 6 * name.len() as u64 <= Limit::NameBytes.most() => return Ok(()),
        _ => return check(Limit::NameBytes, json(name)?.len() - 2),
    };
    Err(Error::new(ErrorKind::InvalidArgument, problem))
}

fn check(limit: Limit, count: usize) -> Result<()> {
    limit.check(count as u64).map_err(|it| Error::new(ErrorKind::LimitExceeded, it.to_string()))
}

fn json(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(value).map_err(io::Error::from)?)
}

impl<'a> Layout<'a> {
    #[inline]
    fn new(mut tensors: Vec<Named<'a>>, metadata: &BTreeMap<String, String>) -> Result<Self> {
        // With the widest elements first, a reader that maps the file finds every tensor aligned.
        sort::by_key(&mut tensors, |(_, it)| Reverse(it.dtype().alignment()));
        let (mut entries, mut starts, mut end) = (BTreeMap::new(), Vec::new(), 0);
        for &(name, tensor) in &tensors {
            let (dtype, shape) = (tensor.dtype().name(), tensor.shape().dims());
            let data_offsets = [end, end + tensor.size().get() as u64];
            entries.insert(name, Entry { dtype, shape, data_offsets });
            starts.push(std::mem::replace(&mut end, data_offsets[1]));
        }
        let mut text = json(&Header { metadata, entries })?;
        text.resize(text.len().next_multiple_of(PREFIX), b' ');
        check(Limit::HeaderBytes, text.len())?;
        let header = [&(text.len() as u64).to_le_bytes(), &text[..]].concat();
        let data_start = header.len() as u64;
        let tensors =
            tensors.into_iter().zip(starts.into_iter().map(|it| data_start + it)).collect();
        Ok(Self { header, tensors, size: data_start + end })
    }
}

/// The index of `layouts`, which are in files of these names.
#[inline]
pub(super) fn index(layouts: &[Layout<'_>], files: &[String]) -> Result<Vec<u8>> {
    let total: u64 = layouts.iter().map(|it| it.size - it.header.len() as u64).sum();
    let homes = layouts
        .iter()
        .zip(files)
        .flat_map(|(layout, file)| layout.tensors.iter().map(move |&((name, _), _)| (name, file)));
    let homes: BTreeMap<_, _> = homes.collect();
    let index = serde_json::json!({"metadata": {"total_size": total}, "weight_map": homes});
    let text = format!("{index:#}\n").into_bytes();
    check(Limit::IndexBytes, text.len()).map(|()| text)
}
