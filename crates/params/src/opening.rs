//! Getting from the paths that a user names to the files of one checkpoint, and reading each.

use crate::catalog::Catalog;
use crate::error::Refusal;
use crate::file::parent;
use crate::format::folder::{self, Found};
use crate::format::index::{self, Index, ListedShard};
#[cfg(feature = "gguf")]
use crate::format::split::{Splits, Wanted};
use crate::printable::quoted_name;
use crate::source::Shard;
use crate::{CheckpointError, Defect, Entry, Formats, OtherFormat};
use gangway_core::{Error, ErrorKind, Result};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// A save changes its folder up to three times, and each can spoil an attempt to open it.
const ATTEMPTS: usize = 8;

/// A checkpoint whose files are being read. It is async only to share its code with sources.
pub(crate) struct Opening<'a> {
    formats: &'a Formats,
    catalog: Catalog,
    #[cfg(feature = "gguf")]
    splits: Splits,
}

impl<'a> Opening<'a> {
    pub(crate) fn new(formats: &'a Formats) -> Self {
        Self {
            formats,
            catalog: Catalog::default(),
            #[cfg(feature = "gguf")]
            splits: Splits::default(),
        }
    }

    /// Reads files, indexes and folders, and starts again if a save replaces one meanwhile.
    pub(crate) async fn of_paths(formats: &'a Formats, paths: &[&Path]) -> Result<Catalog> {
        for _ in 1..ATTEMPTS {
            match Self::new(formats).paths(paths).await {
                Err(error) if defect_of(&error) == Some(&Defect::KeptChanging) => {}
                result => return result,
            }
        }
        Self::new(formats).paths(paths).await
    }

    async fn paths(mut self, paths: &[&Path]) -> Result<Catalog> {
        if let [only] = paths {
            self.catalog.path = Some(only.into());
        }
        let mut seen = HashSet::new();
        for path in paths.iter().map(|path| file_meant_by(path)) {
            if !seen.insert(path.clone()) {
                continue;
            }
            match path.is_dir() {
                true => self.add_folder(&path).await?,
                false => self.add_file_or_index(&path, paths.len()).await?,
            }
        }
        self.finish().await
    }

    async fn add_folder(&mut self, path: &Path) -> Result<()> {
        let extensions = self.formats.extensions();
        let (folder, found) = folder::find(path, &extensions)?;
        self.catalog.folder.get_or_insert(folder);
        let added = match &found {
            Found::Index { index, unsharded } => self.add_index(index, unsharded.clone()).await,
            Found::Files(files) => self.add_files(files).await,
        };
        // A save adds or removes the index when it changes the folder's layout.
        match folder::find(path, &extensions) {
            Ok((_, now)) if now == found => added,
            _ => Err(Defect::KeptChanging.at(path)),
        }
    }

    #[cfg(not(feature = "gguf"))]
    pub(crate) async fn finish(self) -> Result<Catalog> {
        Ok(self.catalog)
    }

    /// Reads the rest of each split set that a file has turned out to be a part of.
    #[cfg(feature = "gguf")]
    pub(crate) async fn finish(mut self) -> Result<Catalog> {
        // Each is opened before the next is named, since the count comes from a file.
        let open = |Wanted { path, count, note }| {
            open_required(&path, count, || Defect::MissingShard.noting(note))
        };
        let shards = self.splits.wanted().map(open).collect::<Result<Vec<_>>>()?;
        for shard in shards {
            self.add_shard(shard, None).await?;
        }
        self.splits.check_whole()?;
        Ok(self.catalog)
    }

    async fn add_file_or_index(&mut self, path: &Path, file_count: usize) -> Result<()> {
        self.catalog.folder.get_or_insert_with(|| parent(path).to_owned());
        let has_extension =
            |wanted| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        // An index has no signature but being JSON, and a damaged one has only its name.
        let may_be_index = |error: &Error| match defect_of(error) {
            Some(Defect::OtherFormat(OtherFormat::Json)) => !has_extension("safetensors"),
            Some(Defect::OtherFormat(_) | Defect::Truncated { .. } | Defect::OverLimit(_)) => {
                has_extension("json")
            }
            _ => false,
        };
        match self.add_shard(Shard::open(path, file_count)?, None).await {
            Err(error) if may_be_index(&error) => self.add_index(path, None).await,
            result => result,
        }
    }

    async fn add_files(&mut self, files: &[PathBuf]) -> Result<()> {
        for file in files {
            let shard = open_required(file, files.len(), || Defect::MissingShard.into())?;
            self.add_shard(shard, None).await?;
        }
        Ok(())
    }

    /// A save replaces the index before any shard. So if the index is still there once the shards
    /// are open, they are all of one checkpoint.
    async fn add_index(&mut self, path: &Path, unsharded: Option<PathBuf>) -> Result<()> {
        let index = Shard::open(path, 1)?;
        let added = self.add_listed(&index, unsharded).await;
        match index.file().is_some_and(|file| file.is_at(path)) {
            true => added,
            false => Err(Defect::KeptChanging.at(path)),
        }
    }

    /// Adds the shards of the index in `file`, or the file `unsharded` if they are all gone:
    /// `save_pretrained` deletes the shards of an earlier save, and leaves their index.
    async fn add_listed(&mut self, file: &Shard, unsharded: Option<PathBuf>) -> Result<()> {
        let path = &*file.path;
        index::check_size(file.size).map_err(|defect| defect.at(path))?;
        let mut contents = file.read_range(0..file.size).await?;
        let index = Index::parse(&mut contents).map_err(|refusal| refusal.at(path))?;
        let shard_count = index.shards().count();
        // The path is not resolved: in a hub's cache the index is a link into another folder.
        let folder = path.parent().unwrap_or(Path::new(""));
        let is_gone =
            |it: ListedShard<'_>| matches!(folder.join(it.path()).try_exists(), Ok(false));
        if let Some(file) = unsharded.filter(|_| shard_count > 0 && index.shards().all(is_gone)) {
            return self.add_files(&[file]).await;
        }
        for listed in index.shards() {
            let shard = open_required(&folder.join(listed.path()), shard_count, || {
                let (index, tensor) = (quoted_name(path), listed.first_tensor().quoted());
                Defect::MissingShard.noting(format!("{index} puts tensor {tensor} in it"))
            })?;
            self.add_shard(shard, Some((path, listed))).await?;
        }
        Ok(())
    }

    /// Adds the tensors of `shard` that the index at some path lists, or with no index all of them.
    pub(crate) async fn add_shard(
        &mut self,
        shard: Shard,
        listed: Option<(&Path, ListedShard<'_>)>,
    ) -> Result<()> {
        let (format, mut header) = self.formats.read(&shard).await?;
        if let Some((index, listed)) = listed {
            keep_listed(&mut header.entries, listed).map_err(|defect| {
                defect.noting(format!("the index is {}", quoted_name(index))).at(&shard.path)
            })?;
        }
        #[cfg(feature = "gguf")]
        if let (None, Some(part)) = (listed, header.part) {
            self.splits.add(&shard, part, header.entries.len())?;
        }
        self.catalog.add(shard, format, header)
    }
}

/// A Paddle model can be named by its program or its prefix, which stand for its parameters.
fn file_meant_by(path: &Path) -> PathBuf {
    #[cfg(feature = "paddle")]
    if let Some(parameters) = crate::format::paddle::parameters_of(path) {
        return parameters;
    }
    path.to_owned()
}

/// Opens one of a checkpoint's `shard_count` files. If it is not there, the error is `missing`.
fn open_required(
    path: &Path,
    shard_count: usize,
    missing: impl FnOnce() -> Refusal,
) -> Result<Shard> {
    Shard::open(path, shard_count).map_err(|error| match error.kind() {
        ErrorKind::NotFound => missing().at(path),
        _ => error,
    })
}

/// Drops the entries that the index does not list. A listed tensor that has no entry is an error.
fn keep_listed(entries: &mut Vec<Entry>, listed: ListedShard<'_>) -> Result<(), Defect> {
    let positions: HashMap<_, _> = entries.iter().map(|entry| &*entry.name).zip(0..).collect();
    let mut is_listed = vec![false; entries.len()];
    for name in listed.tensors().map(|name| name.decode()) {
        let position = positions.get(&*name);
        is_listed[*position.ok_or_else(|| Defect::MissingTensor { name: name.into() })?] = true;
    }
    let mut is_listed = is_listed.into_iter();
    entries.retain(|_| is_listed.next() == Some(true));
    Ok(())
}

fn defect_of(error: &Error) -> Option<&Defect> {
    error.detail::<CheckpointError>().map(|detail| &detail.defect)
}
