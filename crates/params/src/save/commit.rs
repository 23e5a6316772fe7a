//! Putting new files in the place of old ones, so that a whole checkpoint is there at every moment.
//!
//! One file takes a rename. New shards have the names of the old ones, so they are written under
//! hidden names, and an index of those names is renamed into place. That rename is the commit. The
//! shards then get their proper names as second links, and a second index switches to those.

use super::Durability;
use super::layout::{self, Layout};
use super::output::Output;
use crate::file::parent;
use crate::printable::quoted_bytes;
use gangway_core::{Error, ErrorKind, Result};
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// How the names of a folder's unfinished files start.
const STAGED: &str = ".gangway-model-";
/// A save of more shards opens one for each write, to leave the process its descriptors.
const MOST_OPEN: usize = 64;

/// A new file beside `path`, with the permissions of the one that is there.
pub(super) fn stage_file(path: &Path, size: u64, durability: Durability) -> Result<Output> {
    let old = fs::metadata(path).ok();
    let Some(name) = path.file_name().filter(|_| old.as_ref().is_none_or(|it| it.is_file())) else {
        let message = "it is not a regular file; `save_folder` saves into a folder";
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    };
    // The name itself may be too long to be part of another.
    let digest = |sum: u64, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let prefix = format!(".gangway-{:016x}-", name.as_encoded_bytes().iter().fold(0, digest));
    // A folder can allow writing and not listing.
    for name in names_in(parent(path), |name| name.starts_with(&prefix)).unwrap_or_default() {
        let leftover = parent(path).join(name);
        // The lock is held until it is gone, so that a save which has just made it finds out.
        if leftover.is_file()
            && let Ok(file) = File::open(&leftover)
            && file.try_lock().is_ok()
        {
            _ = fs::remove_file(leftover);
        }
    }
    let output = Output::create(parent(path), &prefix, size, durability)?;
    // Some file systems have no permissions to set.
    _ = old.map(|old| fs::set_permissions(output.path(), old.permissions()));
    Ok(output)
}

pub(super) fn replace_file(mut output: Output, path: &Path, durability: Durability) -> Result<()> {
    fs::rename(output.path(), path)?;
    output.keep();
    Ok(sync_folder(parent(path), durability)?)
}

fn names_in(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| is_wanted(name)));
    }
    Ok(names)
}

fn sync_folder(folder: &Path, durability: Durability) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    if durability == Durability::PageCache {
        return Ok(());
    }
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Windows and some network file systems cannot sync a folder.
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        result => result,
    }
}

/// What a folder's files are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Names {
    Single,
    Numbered,
}

/// Whether a save could have written a file of weights with this name.
fn is_weights(name: &str) -> bool {
    let numbers = name.strip_prefix("model-").and_then(|it| it.strip_suffix(".safetensors"));
    let is_number = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
    let numbers = numbers.and_then(|it| it.split_once("-of-"));
    name == SINGLE || numbers.is_some_and(|(number, count)| is_number(number) && is_number(count))
}

/// A model's folder, which no other save is writing.
pub(super) struct Folder<'a> {
    path: &'a Path,
    durability: Durability,
    /// The files that the new checkpoint replaces, its index aside.
    old: Vec<String>,
    /// Those of the old weights, which the new files get.
    permissions: Option<Permissions>,
    _lock: Option<Lock>,
}

/// Closing it would leave the folder locked for as long as a child that was forked meanwhile lives.
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Takes the lock of `file`, if that is free and its file system has locks.
fn is_held_by_another(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// A shard may be opened again for each write, so its owner must be able to write it.
fn writable(permissions: Permissions) -> Option<Permissions> {
    #[cfg(unix)]
    let permissions: Permissions = {
        use std::os::unix::fs::PermissionsExt;
        PermissionsExt::from_mode(permissions.mode() | 0o600)
    };
    Some(permissions).filter(|it| !it.readonly())
}

fn busy() -> Error {
    Error::new(ErrorKind::InUse, "another save is writing this folder")
}

enum Step {
    Rename(PathBuf, PathBuf),
    /// Gives a file a second name.
    Link(PathBuf, PathBuf),
    Remove(PathBuf),
    Sync,
}

/// The steps that are left once every file is written. The first is the commit.
pub(super) struct Commit<'f> {
    folder: &'f Folder<'f>,
    steps: Vec<Step>,
    shards: Vec<Output>,
    _indexes: Vec<Output>,
}

impl<'a> Folder<'a> {
    /// Locks it, and removes what a crash left of an unfinished save.
    pub(super) fn open(path: &'a Path, durability: Durability) -> Result<Self> {
        if !path.is_dir() {
            fs::create_dir_all(path)?;
            sync_folder(parent(path), durability)?;
        }
        let lock = File::open(path).ok();
        if lock.as_ref().is_some_and(is_held_by_another) {
            return Err(busy());
        }
        let lock = lock.map(Lock);
        let mut old = names_in(path, |name| is_weights(name) || name.starts_with(STAGED))?;
        for name in old.iter().map(String::as_str).chain([INDEX]) {
            if fs::symlink_metadata(path.join(name)).is_ok_and(|it| it.is_dir()) {
                let message = format!("{} in it is a folder", quoted_bytes(name.as_bytes()));
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        }
        if old.iter().any(|name| name.starts_with(STAGED)) {
            let index = path.join(INDEX);
            let index = if index.is_file() { fs::read(index)? } else { Vec::new() };
            let is_unused = |name: &mut String| {
                name.starts_with(STAGED) && memchr::memmem::find(&index, name.as_bytes()).is_none()
            };
            let unused: Vec<_> = old.extract_if(.., is_unused).map(|it| path.join(it)).collect();
            // On Windows and across a network, only files have locks.
            let files = unused.iter().filter(|it| it.is_file());
            if files.flat_map(File::open).any(|file| is_held_by_another(&file)) {
                return Err(busy());
            }
            unused.iter().for_each(|leftover| _ = fs::remove_file(leftover));
        }
        let permissions = old.iter().find_map(|name| fs::metadata(path.join(name)).ok());
        let permissions = permissions.and_then(|old| writable(old.permissions()));
        Ok(Self { path, durability, old, permissions, _lock: lock })
    }

    fn create(&self, size: u64) -> Result<Output> {
        let output = Output::create(self.path, STAGED, size, self.durability)?;
        // Some file systems have no permissions to set.
        _ = self.permissions.clone().map(|it| fs::set_permissions(output.path(), it));
        Ok(output)
    }

    /// A hidden file for each of `layouts`.
    pub(super) fn stage(&self, layouts: &[Layout<'_>]) -> Result<Vec<Output>> {
        let create = |layout: &Layout<'_>| {
            let mut output = self.create(layout.size)?;
            if layouts.len() > MOST_OPEN {
                output.close();
            }
            Ok(output)
        };
        layouts.iter().map(create).collect()
    }

    /// Writes the indexes for `shards`, which are complete. Nothing after that needs more space.
    #[inline]
    pub(super) fn commit(
        &self,
        layouts: &[Layout<'_>],
        shards: Vec<Output>,
        names: Names,
    ) -> Result<Commit<'_>> {
        let (at, count) = (|name: &str| self.path.join(name), shards.len());
        let staged = || shards.iter().map(|shard| shard.path().to_owned());
        let has_index = fs::symlink_metadata(at(INDEX)).is_ok();
        if names == Names::Single && !has_index && self.old.iter().all(|name| name == SINGLE) {
            let steps =
                staged().flat_map(|it| [Step::Rename(it, at(SINGLE)), Step::Sync]).collect();
            return Ok(Commit { folder: self, steps, shards, _indexes: Vec::new() });
        }
        let proper = (1..=count).map(|number| match names {
            Names::Single => SINGLE.into(),
            Names::Numbered => format!("model-{number:05}-of-{count:05}.safetensors"),
        });
        let proper: Vec<String> = proper.collect();
        let hidden = staged().filter_map(|it| Some(it.file_name()?.to_str()?.to_owned()));
        let mut indexes = Vec::new();
        let mut switch_to = |files: &[String]| -> Result<_> {
            let text = layout::index(layouts, files)?;
            let index: &Output = indexes.push_mut(self.create(text.len() as u64)?);
            index.write_at(0, &text).and_then(|()| index.sync())?;
            Ok(Step::Rename(index.path().to_owned(), at(INDEX)))
        };

        let mut steps = vec![switch_to(&hidden.collect::<Vec<_>>())?, Step::Sync];
        steps.extend(self.old.iter().map(|name| Step::Remove(at(name))));
        steps.extend(staged().zip(&proper).map(|(staged, name)| Step::Link(staged, at(name))));
        let last = match names {
            Names::Single => Step::Remove(at(INDEX)),
            Names::Numbered => switch_to(&proper)?,
        };
        steps.extend([Step::Sync, last, Step::Sync].into_iter().chain(staged().map(Step::Remove)));
        sync_folder(self.path, self.durability)?;
        Ok(Commit { folder: self, steps, shards, _indexes: indexes })
    }

    fn take(&self, step: &Step) -> Result<()> {
        match step {
            Step::Rename(from, to) => Ok(fs::rename(from, to)?),
            Step::Link(from, to) => fs::hard_link(from, to).or_else(|_| self.copy(from, to)),
            Step::Remove(path) => match fs::remove_file(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => Ok(removed?),
            },
            Step::Sync => Ok(sync_folder(self.path, self.durability)?),
        }
    }

    /// For a file system with no hard links. The old shards are gone by now, which makes room.
    fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let mut copy = self.create(0)?;
        copy.close();
        fs::copy(from, copy.path())?;
        copy.sync()?;
        replace_file(copy, to, self.durability)
    }
}

impl Commit<'_> {
    pub(super) fn run(self) -> Result<()> {
        self.run_watched(|| {})
    }

    fn run_watched(mut self, mut after_each: impl FnMut()) -> Result<()> {
        // Where nothing kept a second save out, it has taken closed shards for leftovers.
        if !self.shards.iter().all(|shard| shard.path().exists()) {
            return Err(busy());
        }
        // A file that is open and locked cannot be read on Windows.
        self.shards.iter_mut().for_each(Output::close);
        for (index, step) in self.steps.iter().enumerate() {
            self.folder.take(step).map_err(|error| match index {
                0 => error,
                _ => error.context("the new checkpoint is whole, but putting it in order failed"),
            })?;
            if index == 0 {
                self.shards.iter_mut().for_each(Output::keep);
            }
            after_each();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Checkpoint, Loader, Saver};
    use gangway_core::ByteSize;
    use gangway_runtime::Tensor;
    use rstest::rstest;

    /// Saves four tensors that hold `value`, `together` in each shard or else unsharded.
    fn save(path: &Path, value: u8, together: Option<usize>, watch: impl Fn(bool)) {
        let (mut saver, tensor) = (Saver::new(), Tensor::from_vec([1], vec![value]).unwrap());
        let size = together.map_or(ByteSize::MAX, ByteSize::new);
        let tensors = ["a", "b", "c", "d"].map(|name| (name, &tensor));
        let layouts = layout::of(&tensors, size, &saver.metadata).unwrap();
        let folder = Folder::open(path, Durability::PageCache).unwrap();
        let shards = folder.stage(&layouts).unwrap();
        saver.write(&layouts, &shards).unwrap();
        let names = if together.is_some() { Names::Numbered } else { Names::Single };
        let commit = folder.commit(&layouts, shards, names).unwrap();
        watch(false);
        commit.run_watched(|| watch(true)).unwrap();
    }

    fn values(path: &Path) -> Vec<u8> {
        let loaded = Loader::new().load_pageable(&Checkpoint::open(path).unwrap()).unwrap();
        loaded.iter().flat_map(|(_, tensor)| tensor.to_bytes().unwrap()).collect()
    }

    #[rstest]
    fn a_crash_at_any_step_leaves_a_whole_checkpoint_that_the_next_save_tidies(
        #[values(None, Some(2))] before: Option<usize>,
        #[values(None, Some(1), Some(2))] after: Option<usize>,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let files = |path: &Path| names_in(path, |_| true).unwrap();
        save(folder.path(), 1, before, |_| {});
        save(folder.path(), 2, after, |is_committed| {
            let crashed = tempfile::tempdir().unwrap();
            for name in files(folder.path()) {
                fs::copy(folder.path().join(&name), crashed.path().join(name)).unwrap();
            }
            let survivor = [1 + u8::from(is_committed); 4];
            assert_eq!(values(crashed.path()), survivor);
            save(crashed.path(), 3, None, |is_committed| {
                assert_eq!(values(crashed.path()), if is_committed { [3; 4] } else { survivor });
            });
            assert_eq!(files(crashed.path()), [SINGLE]);
        });
        let left = files(folder.path());
        assert_eq!(left.len(), after.map_or(1, |together| 4 / together + 1), "{left:?}");
        assert!(left.iter().all(|name| name == INDEX || is_weights(name)), "{left:?}");
    }

    #[test]
    fn a_shard_is_copied_where_it_cannot_be_linked() {
        let path = tempfile::tempdir().unwrap();
        let [from, to] = ["from", "to"].map(|name| path.path().join(name));
        fs::write(&from, "new").and(fs::write(&to, "in the way of a link")).unwrap();
        let folder = Folder::open(path.path(), Durability::Disk).unwrap();
        folder.take(&Step::Link(from, to.clone())).unwrap();
        assert_eq!(fs::read(to).unwrap(), b"new");
        assert_eq!(names_in(path.path(), |_| true).unwrap().len(), 2);
    }

    #[test]
    fn a_second_save_to_a_folder_is_refused_meanwhile() {
        let path = tempfile::tempdir().unwrap();
        let open = || Folder::open(path.path(), Durability::PageCache);
        let _first = open().unwrap();
        assert_eq!(open().err().map(|error| error.kind()), cfg!(unix).then_some(ErrorKind::InUse));
    }

    #[cfg(unix)]
    #[test]
    fn a_child_that_was_forked_during_a_save_does_not_keep_the_folder_locked() {
        let path = tempfile::tempdir().unwrap();
        let open = || Folder::open(path.path(), Durability::PageCache).unwrap();
        // A fork copies descriptors just so.
        let _inherited = open()._lock.as_ref().unwrap().0.try_clone().unwrap();
        open();
    }

    #[test]
    fn where_a_folder_has_no_lock_two_saves_leave_a_whole_checkpoint() {
        let (path, tensor) = (tempfile::tempdir().unwrap(), Tensor::from_vec([1], vec![2_u8]));
        save(path.path(), 1, Some(2), |_| {});
        let tensor = tensor.unwrap();
        let layouts = layout::of(&[("a", &tensor)], ByteSize::MAX, &Default::default()).unwrap();
        let open = || Folder::open(path.path(), Durability::PageCache);
        let mut first = open().unwrap();
        first._lock = None;
        let mut shards = first.stage(&layouts).unwrap();
        assert_eq!(open().err().map(|error| error.kind()), Some(ErrorKind::InUse));

        // Nothing tells a shard that is closed from what a crash left.
        shards[0].close();
        open().unwrap();
        let committed = first.commit(&layouts, shards, Names::Numbered).and_then(Commit::run);
        assert_eq!(values(path.path()), [1; 4]);
        assert_eq!(committed.unwrap_err().kind(), ErrorKind::InUse);
    }
}
