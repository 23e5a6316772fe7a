//! Keeps the folder within its bound, with no lock and without listing it at each insert.
//!
//! The length of the file `usage` is the number of blocks in use, or more. Each insert appends a
//! byte for each of its blocks, which the system does atomically. The folder is listed only when
//! that length passes the bound, and then a fifth of the room is freed, so the cost of a listing is
//! spread over a number of inserts that is in proportion to it.

use crate::permissions;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

const BLOCK: u64 = 4096;

/// Whether the cache can hold a file of `len` bytes at all.
pub(crate) fn fits(len: u64, max_bytes: u64) -> bool {
    len.div_ceil(BLOCK) <= max_bytes / BLOCK
}

/// Counts a new entry of `len` bytes, and evicts the least recently used of `entries` if need be.
pub(crate) fn record(
    folder: &Path,
    len: u64,
    max_bytes: u64,
    entries: impl FnOnce() -> Vec<(PathBuf, Metadata)>,
) -> io::Result<()> {
    let (path, max_blocks) = (folder.join("usage"), max_bytes / BLOCK);
    let mut usage = permissions::file_options().append(true).create(true).open(&path)?;
    let mut add = |blocks: u64| {
        usage.write_all(&vec![0; blocks as usize])?;
        usage.metadata().map(|metadata| metadata.len())
    };
    let blocks = len.div_ceil(BLOCK);
    let counted = add(blocks)?;
    // A count that was zero is new, or was lost, and says nothing about what is there.
    if counted > blocks && counted <= max_blocks {
        return Ok(());
    }
    // The count is cleared before the listing, so an entry that another process adds meanwhile may
    // be counted twice but is never missed.
    File::options().write(true).open(&path)?.set_len(0)?;
    let mut entries = entries();
    let size = |metadata: &Metadata| metadata.len().div_ceil(BLOCK);
    let mut used: u64 = entries.iter().map(|(_, metadata)| size(metadata)).sum();
    if used.max(counted) > max_blocks {
        let target = (max_blocks - max_blocks / 5).max(blocks);
        entries.sort_by_key(|(_, metadata)| metadata.modified().ok());
        for (path, metadata) in &entries {
            if used <= target {
                break;
            }
            if fs::remove_file(path).err().is_none_or(|error| error.kind() == ErrorKind::NotFound) {
                used -= size(metadata);
            }
        }
    }
    add(used).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_is_listed_once_for_many_inserts() {
        let (folder, mut listings) = (tempfile::tempdir().unwrap(), 0);
        let mut paths = Vec::new();
        for index in 0..300 {
            paths.push(folder.path().join(index.to_string()));
            fs::write(&paths[index], "x").unwrap();
            let list = || {
                listings += 1;
                paths
                    .iter()
                    .filter_map(|path| Some((path.clone(), path.metadata().ok()?)))
                    .collect()
            };
            record(folder.path(), 1, 100 * BLOCK, list).unwrap();
        }
        assert!((80..=100).contains(&paths.iter().filter(|path| path.exists()).count()));
        assert_eq!(listings, 11);
    }
}
