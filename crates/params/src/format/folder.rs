//! Finding the checkpoint in a model's folder.

use crate::error::io_error;
use crate::{Defect, OtherFormat};
use gangway_core::Result;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The stems that libraries give to weights, in two ranks. A file of the second rank that lies
/// beside one of the first holds the same model in another layout.
const USUAL_STEMS: [&[&str]; 2] = [
    &["model", "diffusion_pytorch_model", "adapter_model"],
    &["consolidated", "open_clip_model", "pytorch_model", "pytorch_lora_weights"],
];

/// The files of one checkpoint.
#[derive(Debug)]
pub(crate) enum Found {
    Index(PathBuf),
    /// One file, or a whole set of numbered shards.
    Files(Vec<PathBuf>),
}

pub(crate) fn find(folder: &Path) -> Result<Found> {
    let listing = Listing::read(folder)?;
    if listing.is_hub_cache() {
        return find_in_listing(&Listing::read(&snapshot(folder)?)?);
    }
    find_in_listing(&listing)
}

fn find_in_listing(listing: &Listing) -> Result<Found> {
    let folder = &listing.folder;
    let indexes = listing.files.iter().filter_map(|file| Candidate::index(file)).collect();
    if let Some(index) = choose(indexes, folder)? {
        return Ok(Found::Index(folder.join(index.file)));
    }
    // The shards of one set are one candidate.
    let weights = listing.files.iter().filter_map(|file| Candidate::weights(file));
    let mut sets = BTreeMap::new();
    for candidate in weights {
        sets.entry((candidate.stem.clone(), candidate.shards.clone())).or_insert(candidate);
    }
    match choose(sets.into_values().collect(), folder)? {
        Some(Candidate { shards: Some(set), .. }) => set.paths(listing).map(Found::Files),
        Some(Candidate { file, .. }) => Ok(Found::Files(vec![folder.join(file)])),
        None => Err(listing.why_no_weights()),
    }
}

/// The only candidate, or else the only one with a usual name.
fn choose<'a>(mut candidates: Vec<Candidate<'a>>, folder: &Path) -> Result<Option<Candidate<'a>>> {
    if candidates.len() <= 1 {
        return Ok(candidates.pop());
    }
    for stems in USUAL_STEMS {
        let mut usual = candidates.iter().filter(|candidate| stems.contains(&&*candidate.stem));
        match (usual.next(), usual.next()) {
            (Some(only), None) => return Ok(Some(only.clone())),
            (Some(_), Some(_)) => break,
            (None, _) => {}
        }
    }
    let candidates = candidates.iter().map(|candidate| candidate.file.to_owned()).collect();
    Err(Defect::Ambiguous { candidates }.at(folder))
}

#[derive(Clone)]
struct Candidate<'a> {
    file: &'a str,
    /// The name less its extensions and shard numbers. A variant stays: `model.fp16`.
    stem: String,
    shards: Option<ShardSet<'a>>,
}

impl<'a> Candidate<'a> {
    /// `model.safetensors.index.json`, with a variant such as `fp16` before or after `index`.
    fn index(file: &'a str) -> Option<Self> {
        let parts: Vec<_> = strip_extension(file, ".json")?.split('.').collect();
        let is_marker = |part: &str| matches!(part, "safetensors" | "index");
        let stem: Vec<_> = parts.iter().copied().filter(|part| !is_marker(part)).collect();
        let is_index = parts.contains(&"safetensors") && parts.contains(&"index");
        is_index.then(|| Self { file, stem: stem.join("."), shards: None })
    }

    fn weights(file: &'a str) -> Option<Self> {
        let shards = ShardSet::of(file).map(|(set, _)| set);
        let unnumbered = shards.as_ref().map(|set| format!("{}{}", set.before, set.after));
        let stem = strip_extension(unnumbered.as_deref().unwrap_or(file), ".safetensors")?;
        Some(Self { file, stem: stem.to_owned(), shards })
    }
}

fn strip_extension<'a>(file: &'a str, extension: &str) -> Option<&'a str> {
    let (stem, end) = file.split_at_checked(file.len().checked_sub(extension.len())?)?;
    end.eq_ignore_ascii_case(extension).then_some(stem)
}

/// Files named `{before}-00001-of-{count}{after}`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ShardSet<'a> {
    before: &'a str,
    count: &'a str,
    after: &'a str,
}

impl<'a> ShardSet<'a> {
    /// The set that `file` belongs to, and its number as it is written.
    fn of(file: &'a str) -> Option<(Self, &'a str)> {
        let (head, tail) = file.rsplit_once("-of-")?;
        let (before, number) = head.rsplit_once('-')?;
        let (count, after) = tail.split_at(tail.find(|next: char| !next.is_ascii_digit())?);
        let numbered = number.parse::<u32>().is_ok() && count.parse::<u32>().is_ok();
        numbered.then_some((Self { before, count, after }, number))
    }

    /// Every shard of the set. The first that is missing is an error.
    fn paths(&self, listing: &Listing) -> Result<Vec<PathBuf>> {
        let Self { before, count, after } = *self;
        let path =
            |number: &str| listing.folder.join(format!("{before}-{number}-of-{count}{after}"));
        let members = listing.files.iter().filter_map(|file| ShardSet::of(file));
        let present: BTreeMap<u32, &str> = members
            .filter_map(|(set, number)| {
                Some((number.parse().ok()?, number)).filter(|_| set == *self)
            })
            .collect();
        // Some sets count from 0.
        let first = u32::from(!present.contains_key(&0));
        let mut expected = (first..=u32::MAX).take(count.parse().unwrap_or_default());
        if let Some(missing) = expected.find(|number| !present.contains_key(number)) {
            let digits = present.values().map(|number| number.len()).min().unwrap_or_default();
            return Err(Defect::MissingShard.at(&path(&format!("{missing:0digits$}"))));
        }
        Ok(present.into_values().map(path).collect())
    }
}

/// The visible names in a folder, sorted. A symbolic link that leads nowhere counts as a file.
struct Listing {
    folder: PathBuf,
    files: Vec<String>,
    folders: Vec<String>,
}

impl Listing {
    fn read(folder: &Path) -> Result<Self> {
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(folder).map_err(|error| io_error(folder, error))? {
            let entry = entry.map_err(|error| io_error(folder, error))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // macOS leaves a `._model.safetensors` beside each file that it copies.
            if !name.starts_with('.') {
                if entry.path().is_dir() { &mut folders } else { &mut files }.push(name);
            }
        }
        files.sort();
        folders.sort();
        Ok(Self { folder: folder.to_owned(), files, folders })
    }

    fn has_weights(&self) -> bool {
        let mut files = self.files.iter();
        files.any(|file| Candidate::index(file).or_else(|| Candidate::weights(file)).is_some())
    }

    /// Whether this is a `models--owner--name` folder of the Hugging Face cache.
    fn is_hub_cache(&self) -> bool {
        let has = |name: &str| self.folders.iter().any(|folder| folder == name);
        has("snapshots") && (has("refs") || has("blobs")) && !self.has_weights()
    }

    fn why_no_weights(&self) -> gangway_core::Error {
        let holds_weights = |name: &&String| {
            Self::read(&self.folder.join(name)).is_ok_and(|listing| listing.has_weights())
        };
        let candidates: Vec<_> = self.folders.iter().filter(holds_weights).cloned().collect();
        if !candidates.is_empty() {
            return Defect::Ambiguous { candidates }.at(&self.folder);
        }
        let other = self.files.iter().find_map(|file| match file.rsplit_once('.')? {
            (_, "gguf") => Some((file, OtherFormat::Gguf)),
            (_, "pt" | "pth" | "ckpt" | "pkl" | "pdparams") => Some((file, OtherFormat::Pickle)),
            (stem, "bin") if stem.contains("pytorch") || stem.starts_with("adapter_model") => {
                Some((file, OtherFormat::Pickle))
            }
            _ => None,
        });
        match other {
            Some((file, format)) => Defect::OtherFormat(format).at(&self.folder.join(file)),
            None => Defect::NoWeights.at(&self.folder),
        }
    }
}

/// The snapshot that `refs/main` names in a cached repository, or else its only one.
fn snapshot(repository: &Path) -> Result<PathBuf> {
    let snapshots = Listing::read(&repository.join("snapshots"))?;
    let main = Some(repository.join("refs/main")).filter(|path| path.is_file());
    let main = main.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    let named = snapshots.folders.iter().find(|name| *name == main.trim());
    match (named, &snapshots.folders[..]) {
        (Some(name), _) | (None, [name]) => Ok(snapshots.folder.join(name)),
        (None, []) => Err(Defect::NoWeights.at(repository)),
        (None, names) => {
            let candidates = names.iter().map(|name| format!("snapshots/{name}")).collect();
            Err(Defect::Ambiguous { candidates }.at(repository))
        }
    }
}
