//! Finding the checkpoint in a model's folder. File names need not be UTF-8.

use super::shard_name::ShardName;
use super::signature::{self, PREFIX_BYTES};
use crate::Defect;
use crate::error::io_error;
use crate::printable::{escaped, quoted_bytes};
use gangway_core::{Error, Result, sort};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

/// The stems that libraries give to weights, in two ranks. A file of the second rank that lies
/// beside one of the first holds the same model in another layout.
const USUAL_STEMS: [&[&str]; 2] = [
    &["model", "diffusion_pytorch_model", "adapter_model"],
    &["consolidated", "open_clip_model", "pytorch_model", "pytorch_lora_weights", "model_state"],
];

/// What trainers save beside a model, in PyTorch's format. A rank's number can follow.
const TRAINING_STEMS: [&str; 5] =
    ["optimizer", "rng_state", "scaler", "scheduler", "training_args"];

/// The extensions of one format's files.
type Extensions<'a> = &'a [&'a str];

pub(super) const SAFETENSORS: Extensions<'_> = &["safetensors"];
pub(super) const OTHER_FORMATS: [Extensions<'_>; 5] =
    [&["bin", "pt", "pth", "ckpt"], &["gguf"], &["pdiparams"], &["pdparams"], &["pkl"]];

/// The files of one checkpoint.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Index {
        index: PathBuf,
        /// The single file of the same stem, which is loaded if the index's shards are all gone.
        unsharded: Option<PathBuf>,
    },
    /// One file, or a whole set of numbered shards.
    Files(Vec<PathBuf>),
}

/// Finds the checkpoint in the first of `formats` that the folder has files of. Also gives the
/// folder that it is in, which for a hub's cache is a snapshot.
pub(crate) fn find(folder: &Path, formats: &[Extensions<'_>]) -> Result<(PathBuf, Found)> {
    let mut listing = Listing::read(folder)?;
    if listing.is_hub_cache(formats) {
        listing = Listing::read(&snapshot(folder)?)?;
    }
    for extensions in formats {
        if let Some(found) = find_in_listing(&listing, extensions)? {
            return Ok((listing.folder, found));
        }
    }
    Err(listing.why_no_weights(formats))
}

fn find_in_listing(listing: &Listing, extensions: Extensions<'_>) -> Result<Option<Found>> {
    let folder = &listing.folder;
    let (indexes, weights) = (listing.indexes(extensions), listing.weights(extensions));
    let single_files = || weights.iter().filter(|candidate| candidate.shard.is_none());

    let beats_every_index = |file: &&Candidate<'_>| {
        file.rank().is_some() && indexes.iter().all(|index| index.is_secondary_to(file))
    };
    if !indexes.is_empty()
        && let Some(file) = choose(weights.iter().filter(beats_every_index), folder)?
    {
        return listing.files_of(file).map(Some);
    }
    if let Some(index) = choose(&indexes, folder)? {
        let unsharded = single_files().find(|file| file.stem == index.stem);
        let unsharded = unsharded.map(|file| folder.join(file.file));
        return Ok(Some(Found::Index { index: folder.join(index.file), unsharded }));
    }
    choose(&weights, folder)?.map(|chosen| listing.files_of(chosen)).transpose()
}

/// The only candidate, or else the only one of the best rank.
fn choose<'c, 'a>(
    candidates: impl IntoIterator<Item = &'c Candidate<'a>>,
    folder: &Path,
) -> Result<Option<&'c Candidate<'a>>> {
    let candidates: Vec<_> = candidates.into_iter().collect();
    let best = candidates.iter().filter_map(|candidate| candidate.rank()).min();
    let mut leaders = candidates.iter().filter(|candidate| candidate.rank() == best);
    match (leaders.next(), leaders.next()) {
        (only, None) => Ok(only.copied()),
        _ => Err(ambiguous(candidates.iter().map(|candidate| candidate.file), folder)),
    }
}

fn ambiguous(names: impl IntoIterator<Item: AsRef<OsStr>>, folder: &Path) -> Error {
    let candidates = names.into_iter().map(|name| escaped(name.as_ref().as_encoded_bytes()));
    Defect::Ambiguous { candidates: candidates.collect() }.at(folder)
}

/// An index, a file of weights, or one shard that stands for its set.
struct Candidate<'a> {
    file: &'a OsStr,
    /// The name less its extensions and shard numbers. A variant stays: `model.fp16`.
    stem: Vec<u8>,
    shard: Option<ShardName<'a>>,
}

impl<'a> Candidate<'a> {
    /// `model.safetensors.index.json`, with a variant such as `fp16` before or after `index`.
    fn index(file: &'a OsStr, extension: &str) -> Option<Self> {
        let expected = [extension.as_bytes(), b"index"];
        let parts = strip_extension(file.as_encoded_bytes(), "json")?.split(|&byte| byte == b'.');
        let (markers, stem): (Vec<_>, Vec<_>) = parts.partition(|part| expected.contains(part));
        let is_index = expected.iter().all(|marker| markers.contains(marker));
        is_index.then(|| Self { file, stem: stem.join(&b'.'), shard: None })
    }

    fn weights(file: &'a OsStr, extension: &str) -> Option<Self> {
        let shard = ShardName::parse(file);
        let unnumbered = shard.as_ref().map(ShardName::unnumbered);
        let name = unnumbered.as_deref().unwrap_or(file.as_encoded_bytes());
        Some(Self { file, stem: strip_extension(name, extension)?.to_owned(), shard })
    }

    /// PyTorch's extensions are also given to a trainer's state, and `.bin` to anything at all.
    fn may_be_model(&self, folder: &Path, extension: &str) -> bool {
        let is_training_state = TRAINING_STEMS.iter().any(|stem| {
            let rest = self.stem.strip_prefix(stem.as_bytes());
            rest.is_some_and(|rest| rest.iter().all(|byte| matches!(byte, b'_' | b'0'..=b'9')))
        });
        match extension {
            "bin" | "pt" | "pth" if is_training_state => false,
            "bin" if self.rank().is_none() => read_start(&folder.join(self.file), PREFIX_BYTES)
                .is_none_or(|prefix| signature::recognise(&prefix).is_some()),
            _ => true,
        }
    }

    /// Lower is better, and a name that no library gives has none. Shards that are numbered in an
    /// unusual way rank below every other usual name.
    fn rank(&self) -> Option<(bool, usize)> {
        let has_stem = |stems: &&[&str]| stems.iter().any(|stem| stem.as_bytes() == self.stem);
        let is_unusual = self.shard.is_some_and(|shard| !shard.is_hyphenated());
        Some((is_unusual, USUAL_STEMS.iter().position(has_stem)?))
    }

    /// Whether this is a variant of `main`, as `model.fp16` is of `model`, or an optimizer's state.
    fn is_secondary_to(&self, main: &Self) -> bool {
        matches!(self.stem.strip_prefix(&*main.stem), Some([b'.', ..])) || self.stem == b"optimizer"
    }
}

fn strip_extension<'a>(file: &'a [u8], extension: &str) -> Option<&'a [u8]> {
    let (stem, end) = file.split_at(file.len().checked_sub(extension.len())?);
    stem.strip_suffix(b".").filter(|_| end.eq_ignore_ascii_case(extension.as_bytes()))
}

/// The visible names in a folder, sorted. A symbolic link that leads nowhere counts as a file.
struct Listing {
    folder: PathBuf,
    files: Vec<OsString>,
    folders: Vec<OsString>,
}

impl Listing {
    fn read(folder: &Path) -> Result<Self> {
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(folder).map_err(|error| io_error(folder, error))? {
            let entry = entry.map_err(|error| io_error(folder, error))?;
            let name = entry.file_name();
            // macOS leaves a `._model.safetensors` beside each file that it copies.
            if !name.as_encoded_bytes().starts_with(b".") {
                if entry.path().is_dir() { &mut folders } else { &mut files }.push(name);
            }
        }
        sort::by(&mut files, OsString::cmp);
        sort::by(&mut folders, OsString::cmp);
        Ok(Self { folder: folder.to_owned(), files, folders })
    }

    fn indexes(&self, extensions: Extensions<'_>) -> Vec<Candidate<'_>> {
        let index = |file| extensions.iter().find_map(|it| Candidate::index(file, it));
        self.files.iter().map(OsString::as_os_str).filter_map(index).collect()
    }

    /// The files of weights, by stem. The shards of one set are one candidate.
    fn weights(&self, extensions: Extensions<'_>) -> Vec<Candidate<'_>> {
        let mut sets = Vec::new();
        for extension in extensions {
            let named = self.files.iter().filter_map(|file| Candidate::weights(file, extension));
            for candidate in named.filter(|it| it.may_be_model(&self.folder, extension)) {
                let set = candidate.shard.map(|shard| shard.set());
                sets.push(((candidate.stem.clone(), set, extension), candidate));
            }
        }
        sort::by(&mut sets, |a, b| a.0.cmp(&b.0));
        sets.dedup_by(|a, b| a.0 == b.0);
        sets.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn files_of(&self, weights: &Candidate<'_>) -> Result<Found> {
        let single = || Ok(vec![self.folder.join(weights.file)]);
        weights.shard.map_or_else(single, |shard| self.whole_set(&shard)).map(Found::Files)
    }

    /// Every shard of the set that `member` is in. A missing or doubled number is an error.
    fn whole_set(&self, member: &ShardName<'_>) -> Result<Vec<PathBuf>> {
        let mut present = Vec::new();
        for file in &self.files {
            if let Some(shard) = ShardName::parse(file).filter(|it| it.set() == member.set()) {
                present.push((shard.number, file));
            }
        }
        sort::by_key(&mut present, |&(number, _)| number);
        if let Some([(_, other), (_, file)]) = present.array_windows().find(|[a, b]| a.0 == b.0) {
            let other = escaped(other.as_encoded_bytes());
            return Err(Defect::RepeatedShard { other }.at(&self.folder.join(file)));
        }
        let has = |number: u64| present.binary_search_by_key(&number, |it| it.0).is_ok();
        // Some sets count from 0.
        let first = u64::from(!has(0));
        let mut expected = (0..member.count).map(|position| first + position);
        if let Some(missing) = expected.find(|number| !has(*number)) {
            let found = quoted_bytes(member.with_number(member.number).as_encoded_bytes());
            let note = format!(
                "{found} is one of {} shards, going by its name; if it is whole, open it by its own path",
                member.count
            );
            let path = self.folder.join(member.with_number(missing));
            return Err(Defect::MissingShard.noting(note).at(&path));
        }
        Ok(present.iter().map(|(_, file)| self.folder.join(file)).collect())
    }

    fn has_weights(&self, formats: &[Extensions<'_>]) -> bool {
        formats.iter().any(|it| !self.indexes(it).is_empty() || !self.weights(it).is_empty())
    }

    /// Whether this is a `models--owner--name` folder of the Hugging Face cache.
    fn is_hub_cache(&self, formats: &[Extensions<'_>]) -> bool {
        let has = |name: &str| self.folders.iter().any(|folder| folder == name);
        has("snapshots") && (has("refs") || has("blobs")) && !self.has_weights(formats)
    }

    fn why_no_weights(&self, formats: &[Extensions<'_>]) -> Error {
        let holds_weights = |name: &&OsString| {
            Self::read(&self.folder.join(name)).is_ok_and(|listing| listing.has_weights(formats))
        };
        let candidates: Vec<_> = self.folders.iter().filter(holds_weights).collect();
        if !candidates.is_empty() {
            return ambiguous(candidates, &self.folder);
        }
        Defect::NoWeights.at(&self.folder)
    }
}

/// The snapshot that `refs/main` names in a cached repository, or else its only one.
fn snapshot(repository: &Path) -> Result<PathBuf> {
    let snapshots = Listing::read(&repository.join("snapshots"))?;
    let main = main_ref(repository).unwrap_or_default();
    let named = snapshots.folders.iter().find(|name| *name == main.trim());
    match (named, &snapshots.folders[..]) {
        (Some(name), _) | (None, [name]) => Ok(snapshots.folder.join(name)),
        (None, []) => Err(Defect::NoWeights.at(repository)),
        (None, names) => {
            Err(ambiguous(names.iter().map(|name| Path::new("snapshots").join(name)), repository))
        }
    }
}

fn main_ref(repository: &Path) -> Option<String> {
    /// More than any folder's name takes.
    const MOST_BYTES: u64 = 4096;
    String::from_utf8(read_start(&repository.join("refs/main"), MOST_BYTES)?).ok()
}

/// The first bytes of a regular file. Opening anything else could wait.
fn read_start(path: &Path, most: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    file.take(most).read_to_end(&mut bytes).ok().map(|_| bytes)
}
