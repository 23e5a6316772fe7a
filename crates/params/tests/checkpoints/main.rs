//! Opening checkpoints as people have them. What needs a device is in the conformance suite.

mod damage;
mod disks;
mod files;
mod folders;
mod fuzz;
mod gguf;
mod indexes;
mod memory;
mod messages;
mod own_format;
mod own_memory;
mod paddle;
mod plans;
mod pytorch;
mod ranks;
mod reshaping;
mod samples;
mod saving;
mod selecting;
mod staging;

use gangway_core::Error;
use gangway_params::{Checkpoint, CheckpointError};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A file with this header and `data` bytes after it.
fn file(header: &str, data: usize) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![7; data]].concat()
}

/// A file that holds two bytes under each name.
fn holding(names: &[&str]) -> Vec<u8> {
    let entries = names.iter().enumerate().map(|(position, name)| {
        let offsets = [2 * position, 2 * position + 2];
        let entry = serde_json::json!({"dtype": "U8", "shape": [2], "data_offsets": offsets});
        (name.to_string(), entry)
    });
    file(&serde_json::Value::from_iter(entries).to_string(), 2 * names.len())
}

/// An index that puts each tensor in its shard.
fn index(homes: &[(&str, &str)]) -> String {
    let map = serde_json::Value::from_iter(homes.iter().copied());
    format!("{:#}", serde_json::json!({"metadata": {"total_size": 1}, "weight_map": map}))
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }
}

fn names(checkpoint: &Checkpoint) -> Vec<String> {
    checkpoint.iter().map(|(name, _)| name.clone()).collect()
}

#[track_caller]
fn names_at(path: impl AsRef<Path>) -> Vec<String> {
    names(&Checkpoint::open(path).unwrap())
}

/// The refusal of `path`, whose message must name the file at fault and be safe to print.
#[track_caller]
fn refusal(path: impl AsRef<Path>) -> (Error, CheckpointError) {
    let error = Checkpoint::open(path).unwrap_err();
    let detail = error.detail::<CheckpointError>().unwrap_or_else(|| panic!("{error:?}")).clone();
    let (message, file) = (error.to_string(), gangway_params::Printable(detail.path.display()));
    assert!(message.contains(&file.to_string()), "{message}");
    assert!(!message.contains(char::is_control), "{message:?}");
    (error, detail)
}

/// A multi-threaded executor moves its tasks. This has only to compile.
#[expect(dead_code)]
fn futures_can_be_spawned(
    ctx: &gangway_runtime::Context,
    source: impl gangway_params::Source,
) -> impl Send {
    async move { Checkpoint::from_source(source).await?.load_async(ctx).await }
}
