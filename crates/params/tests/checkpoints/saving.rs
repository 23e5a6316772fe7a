//! What a save writes, and what it refuses.

use crate::{Folder, names_at};
use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Saver};
use gangway_runtime::Tensor;
use rstest::rstest;
use serde_json::{Value, json};
use std::fs;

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
