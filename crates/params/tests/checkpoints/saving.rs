//! What a save writes, and what it refuses.

use crate::{Folder, names_at};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_params::{Checkpoint, Durability, Loader, Saver};
use gangway_params::{CheckpointFile, Format, FormatName, Formats, Header, async_trait};
use gangway_runtime::Tensor;
use rstest::rstest;
use serde_json::{Value, json};
use std::fs;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Once, mpsc};
use std::thread;
use std::time::Duration;

fn files(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(folder.path()).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_formats_own_reader_takes_a_saved_file_and_finds_it_aligned() -> Result<()> {
    let (folder, odd) = (Folder::new(), Tensor::from_vec([3], vec![1_u8, 2, 3])?);
    let (path, wide) = (folder.path().join("w"), Tensor::from_vec([1, 1], vec![0.5_f64])?);
    Saver::new().metadata("step", "\"7\"").save([("odd", &odd), ("wide", &wide)], &path)?;
    let bytes = fs::read(&path)?;
    let read = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let wide = read.tensor("wide").unwrap();
    assert_eq!((wide.shape(), wide.data()), (&[1, 1][..], &0.5_f64.to_le_bytes()[..]));
    assert_eq!((wide.data().as_ptr().addr() - bytes.as_ptr().addr()) % 8, 0);
    assert_eq!(read.tensor("odd").unwrap().data(), [1, 2, 3]);
    assert_eq!(json!(Checkpoint::open(path)?.metadata()), json!({"format": "pt", "step": "\"7\""}));
    Ok(())
}

#[test]
fn shards_follow_the_order_given_and_replace_only_weights() -> Result<()> {
    let folder = Folder::new();
    for name in ["config.json", "optimizer.safetensors", "model-00003-of-00009.safetensors"] {
        folder.write(name, "older");
    }
    let tensors = [("z", 9), ("y", 2), ("x", 2), ("w", 1)]
        .map(|(name, len)| (name, Tensor::zeros([len], DType::U8).unwrap()));
    let tensors = tensors.iter().map(|(name, tensor)| (name, tensor));
    Saver::new().save_sharded(tensors, folder.path(), ByteSize::new(4))?;
    let [first, second, third] = [1, 2, 3].map(|it| format!("model-0000{it}-of-00003.safetensors"));
    let index = "model.safetensors.index.json";
    assert_eq!(
        files(&folder),
        ["config.json", &first, &second, &third, index, "optimizer.safetensors"]
    );
    let homes = json!({"z": first, "y": second, "x": second, "w": third});
    let index: Value = serde_json::from_slice(&fs::read(folder.path().join(index))?).unwrap();
    assert_eq!(index, json!({"metadata": {"total_size": 14}, "weight_map": homes}));
    Ok(())
}

#[rstest]
#[case::twice(&["w", "w"], "old", ErrorKind::InvalidArgument, "`w`: two tensors")]
#[case::reserved(&["__metadata__"], "old", ErrorKind::InvalidArgument, "keeps this name")]
#[case::folder(&["w"], ".", ErrorKind::InvalidArgument, "not a regular file")]
#[case::no_folder(&["w"], "absent/new", ErrorKind::Io, "absent")]
fn a_refused_save_changes_nothing(
    #[case] names: &[&str],
    #[case] file: &str,
    #[case] kind: ErrorKind,
    #[case] text: &str,
) {
    let (folder, tensor) = (Folder::new(), Tensor::zeros([1], DType::U8).unwrap());
    let old = folder.write("old", "whole");
    let tensors = names.iter().map(|name| (name, &tensor));
    let error = Saver::new().save(tensors, folder.path().join(file)).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
    assert_eq!((files(&folder), fs::read(old).unwrap()), (vec!["old".into()], b"whole".into()));
}

#[cfg(unix)]
#[test]
fn a_save_keeps_permissions_and_leaves_a_links_target() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::new();
    let (blob, link) = (folder.write("blob", "shared"), folder.path().join("link"));
    fs::set_permissions(&blob, fs::Permissions::from_mode(0o600))?;
    symlink(&blob, &link)?;
    Saver::new().save([("w", &Tensor::zeros([1], DType::U8)?)], &link)?;
    assert_eq!((names_at(&link), fs::read(blob)?), (vec!["w".into()], b"shared".into()));
    assert_eq!(fs::metadata(link)?.permissions().mode() & 0o777, 0o600);
    Ok(())
}

/// Saves two tensors that hold `value`, as two shards or as one file.
fn save_pair(folder: &Path, value: u8, is_sharded: bool) -> Result<()> {
    let (mut saver, tensor) =
        (Saver::new().durability(Durability::PageCache), Tensor::from_vec([1], vec![value])?);
    match [("a", &tensor), ("b", &tensor)] {
        pair if is_sharded => saver.save_sharded(pair, folder, ByteSize::new(1)),
        pair => saver.save_folder(pair, folder),
    }
}

/// It takes no file, and runs its closure as each is opened.
struct Interrupting<F>(F);

#[async_trait]
impl<F: Fn() + Send + Sync + 'static> Format for Interrupting<F> {
    fn name(&self) -> FormatName {
        FormatName::new("interrupting")
    }

    fn recognizes(&self, _: &[u8]) -> bool {
        self.0();
        false
    }

    async fn read(&self, _: &CheckpointFile<'_>) -> Result<Header> {
        unreachable!()
    }
}

#[rstest]
#[case::same_names(true, true)]
#[case::shards_gone(true, false)]
#[case::no_old_index(false, true)]
fn a_save_between_the_opening_of_two_shards_does_not_mix_them(
    #[case] has_index: bool,
    #[case] is_sharded: bool,
) -> Result<()> {
    let (folder, once) = (Folder::new(), Once::new());
    let path = folder.path().to_owned();
    save_pair(&path, 1, true)?;
    if !has_index {
        fs::remove_file(path.join("model.safetensors.index.json"))?;
    }
    let save = move || once.call_once(|| save_pair(&path, 2, is_sharded).unwrap());
    let loaded = Loader::new()
        .load_pageable(&Formats::new().with(Interrupting(save)).open(folder.path())?)?;
    assert_eq!([loaded.get("a")?.to_bytes()?, loaded.get("b")?.to_bytes()?], [[2], [2]]);
    Ok(())
}

#[test]
fn a_checkpoint_that_is_saved_during_every_open_is_refused() -> Result<()> {
    let folder = Folder::new();
    let path = folder.path().to_owned();
    let save = move || save_pair(&path, 1, true).unwrap();
    save();
    let error = Formats::new().with(Interrupting(save)).open(folder.path()).unwrap_err();
    assert!(error.kind() == ErrorKind::BadCheckpoint && error.to_string().contains("saved again"));
    Ok(())
}

#[cfg(unix)]
#[rstest]
fn a_private_folder_of_weights_stays_private(
    #[values(false, true)] was_sharded: bool,
    #[values(false, true)] is_sharded: bool,
) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    let paths = || files(&folder).into_iter().map(|name| folder.path().join(name));
    save_pair(folder.path(), 1, was_sharded)?;
    paths().try_for_each(|path| fs::set_permissions(path, fs::Permissions::from_mode(0o600)))?;
    save_pair(folder.path(), 2, is_sharded)?;
    for path in paths() {
        assert_eq!(fs::metadata(path)?.permissions().mode() & 0o777, 0o600);
    }
    Ok(())
}

#[test]
fn saves_to_one_file_at_once_all_succeed() {
    let (folder, tensor) = (Folder::new(), Tensor::zeros([1], DType::U8).unwrap());
    let (saver, path) =
        (|| Saver::new().durability(Durability::PageCache), folder.path().join("w"));
    let save = || (0..150).for_each(|_| saver().save([("w", &tensor)], &path).unwrap());
    thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(save)));
    assert_eq!(files(&folder), ["w"]);
}

/// A save is cancelled at each of its calls in turn, until one has no more calls.
#[rstest]
fn a_cancelled_save_leaves_the_old_files(#[values(0, 1, 2)] call: usize) -> Result<()> {
    let (ctx, folder) = (gangway::open("sim")?, Folder::new());
    let on_device = ctx.stream()?.zeros([20_000], DType::U8)?;
    let on_host = Tensor::zeros([9 << 20], DType::U8)?;
    let save = |saver: Saver<'_>, names: [&str; 2]| {
        let mut saver = saver.durability(Durability::PageCache).budget(ByteSize::kib(16));
        let tensors = names.into_iter().zip([&on_device, &on_host]);
        match call {
            0 => saver.save(tensors, folder.path().join("model.safetensors")),
            1 => saver.save_folder(tensors, folder.path()),
            _ => saver.save_sharded(tensors, folder.path(), ByteSize::ZERO),
        }
    };
    save(Saver::new(), ["old.0", "old.1"])?;
    let (old_files, total) = (files(&folder), on_device.size() + on_host.size());
    for allowed in 0.. {
        let mut seen = Vec::new();
        let saver = Saver::new().progress(|so_far| {
            assert_eq!(so_far.total, total);
            seen.push(so_far.done);
            if seen.len() > allowed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let Err(error) = save(saver, ["new.0", "new.1"]) else {
            assert!(seen.is_sorted() && seen.ends_with(&[total - ByteSize::mib(1), total, total]));
            break;
        };
        assert_eq!((error.kind(), files(&folder)), (ErrorKind::Cancelled, old_files.clone()));
        assert_eq!(names_at(folder.path()), ["old.0", "old.1"]);
        assert_eq!(ctx.stats().pinned.reserved, ByteSize::ZERO);
    }
    assert_eq!(names_at(folder.path()), ["new.0", "new.1"]);
    Ok(())
}

/// Saves `tensor` on a thread of its own, so that a deadlock is a failure and not a hang.
fn save_calling(tensor: &Tensor, mut callback: impl FnMut() + Send + 'static) -> Result<()> {
    let (tensor, (sender, outcome)) = (tensor.clone(), mpsc::channel());
    thread::spawn(move || {
        let (folder, saver) = (Folder::new(), Saver::new().durability(Durability::PageCache));
        let mut saver = saver.threads(NonZeroUsize::new(3).unwrap()).progress(|so_far| {
            // The last calls come when the download has ended.
            if so_far.done < so_far.total {
                callback();
            }
            ControlFlow::Continue(())
        });
        _ = sender.send(saver.save_folder([("w", &tensor)], folder.path()).and_then(|()| {
            let saved = Loader::new().load_pageable(&Checkpoint::open(folder.path())?)?;
            assert!(saved.get("w")?.to_bytes()? == vec![0; tensor.len()]);
            Ok(())
        }));
    });
    outcome.recv_timeout(Duration::from_secs(30)).expect("the save ends")
}

#[test]
fn a_saves_callback_is_refused_a_write_of_what_is_being_saved() -> Result<()> {
    let stream = gangway::open("sim")?.stream()?;
    let (tensor, (sender, writes)) = (stream.zeros([6 << 20], DType::U8)?, mpsc::channel());
    let target = tensor.clone();
    save_calling(&tensor, move || sender.send(stream.fill(&target, 1)).unwrap())?;
    let errors = Vec::from_iter(writes.try_iter().map(Result::unwrap_err));
    assert_eq!(Vec::from_iter(errors.iter().map(Error::kind)), [ErrorKind::InUse; 5]);
    assert!(errors[0].to_string().contains("a save is reading this tensor"), "{}", errors[0]);
    Ok(())
}

#[test]
fn a_saves_callback_reads_a_tensor_that_another_thread_waits_to_write() -> Result<()> {
    let stream = gangway::open("sim")?.stream()?;
    let tensor = stream.zeros([2 << 20], DType::U8)?;
    let (first, target, (go, started)) = (tensor.rows(..1)?, tensor.clone(), mpsc::channel());
    let trainer = thread::spawn(move || started.recv().map(|()| stream.fill(&target, 1)));
    save_calling(&tensor, move || {
        go.send(()).unwrap();
        thread::sleep(Duration::from_millis(200));
        assert_eq!(first.to_bytes().unwrap(), [0]);
    })?;
    trainer.join().unwrap().unwrap()?;
    assert_eq!(tensor.rows(..1)?.to_bytes()?, [1]);
    Ok(())
}
