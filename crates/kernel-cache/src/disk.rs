//! The entries on disk: one file each, written under a temporary name and then renamed.

use crate::key::Digest;
use crate::{eviction, permissions};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

/// The format's version is in the folder's name too, so that two versions leave each other alone.
const FOLDER: &str = "kernels-v1";
/// An entry is this, a checksum of its key and its bytes, and then its bytes.
const MAGIC: &[u8; 8] = b"GWKC\0\0\0\x01";
const HEADER_LEN: usize = MAGIC.len() + size_of::<u128>();
const ENTRY: &str = "entry";
const PARTIAL: &str = "partial";
/// A temporary file of this age was left by a process that died.
const STALE_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(crate) struct Disk {
    folder: PathBuf,
    max_bytes: u64,
    cleaned: Once,
    warned: Once,
}

impl Disk {
    pub(crate) fn new(parent: &Path, max_bytes: u64) -> Self {
        let folder = parent.join(FOLDER);
        // The process may change its working directory later.
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Self { folder, max_bytes, cleaned: Once::new(), warned: Once::new() }
    }

    pub(crate) fn read(&self, key: Digest) -> Option<Vec<u8>> {
        match self.try_read(key) {
            Ok(bytes) => return Some(bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => self.report("read", &error),
        }
        None
    }

    pub(crate) fn write(&self, key: Digest, bytes: &[u8]) {
        if let Err(error) = self.try_write(key, bytes) {
            self.report("write", &error);
        }
    }

    pub(crate) fn remove(&self, key: Digest) {
        if self.check_folder().is_ok() {
            _ = fs::remove_file(self.path(key));
        }
    }

    fn path(&self, key: Digest) -> PathBuf {
        self.folder.join(file_name(key, ENTRY))
    }

    fn check_folder(&self) -> io::Result<()> {
        permissions::check(&fs::metadata(&self.folder)?)
    }

    fn try_read(&self, key: Digest) -> io::Result<Vec<u8>> {
        self.check_folder()?;
        let mut file = File::open(self.path(key))?;
        // The folder could have been swapped since its check, but the open file cannot be.
        permissions::check(&file.metadata()?)?;
        let mut bytes = Vec::new();
        (&mut file).take(self.max_bytes).read_to_end(&mut bytes)?;
        match bytes.split_at_checked(HEADER_LEN) {
            Some((stored, rest)) if stored == header(key, rest) => {}
            _ => return Err(io::Error::new(ErrorKind::InvalidData, "an entry is damaged")),
        }
        // Eviction goes by this time. A read-only cache cannot set it, and evicts nothing.
        _ = file.set_modified(SystemTime::now()).or_else(|_| {
            File::options().write(true).open(self.path(key))?.set_modified(SystemTime::now())
        });
        bytes.drain(..HEADER_LEN);
        Ok(bytes)
    }

    fn try_write(&self, key: Digest, bytes: &[u8]) -> io::Result<()> {
        let len = (HEADER_LEN + bytes.len()) as u64;
        if !eviction::fits(len, self.max_bytes) {
            return Err(io::Error::other("an entry is too large for GANGWAY_CACHE_MAX_BYTES"));
        }
        permissions::create_folder(&self.folder)?;
        self.check_folder()?;
        // Temporary files have a folder of their own, so that finding them lists no entries.
        let temporaries = self.folder.join("tmp");
        permissions::create_folder(&temporaries)?;
        self.cleaned.call_once(|| remove_stale(&temporaries));

        // Processes in different containers can have the same id, so the name is random too.
        let random = RandomState::new().hash_one(std::process::id());
        let temporary = temporaries.join(file_name(key.with(random.to_le_bytes()), PARTIAL));
        let mut file = permissions::file_options().write(true).create_new(true).open(&temporary)?;
        // There is no `fsync`: the checksum catches what a power cut leaves.
        let written = file.write_all(&header(key, bytes)).and_then(|()| file.write_all(bytes));
        _ = file.set_modified(SystemTime::now());
        drop(file);
        written
            .and_then(|()| fs::rename(&temporary, self.path(key)))
            .inspect_err(|_| _ = fs::remove_file(&temporary))?;
        eviction::record(&self.folder, len, self.max_bytes, || own_files(&self.folder, ENTRY))
            // An entry that was not counted would let the cache grow without bound.
            .inspect_err(|_| _ = fs::remove_file(self.path(key)))
    }

    /// The first failure is a warning. Later ones mostly have the same cause.
    fn report(&self, verb: &str, error: &io::Error) {
        let folder = self.folder.display();
        tracing::debug!(%folder, %error, "cannot {verb} the kernel cache");
        self.warned.call_once(|| {
            tracing::warn!(%folder, %error, "cannot {verb} the kernel cache, which costs a compile");
        });
    }
}

fn header(key: Digest, bytes: &[u8]) -> Vec<u8> {
    [&MAGIC[..], &key.with(bytes).0.to_le_bytes()].concat()
}

fn file_name(digest: Digest, extension: &str) -> String {
    format!("{:032x}.{extension}", digest.0)
}

/// The plain files in `folder` that are named as [`file_name`] names them.
fn own_files(folder: &Path, extension: &str) -> Vec<(PathBuf, fs::Metadata)> {
    let is_own = |name: &str| {
        let digest = name.get(..32).and_then(|digits| u128::from_str_radix(digits, 16).ok());
        digest.is_some_and(|digest| file_name(Digest(digest), extension) == name)
    };
    (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(|file| file.file_name().to_str().is_some_and(is_own))
        .filter_map(|file| Some((file.path(), file.metadata().ok().filter(|it| it.is_file())?)))
        .collect()
}

fn remove_stale(temporaries: &Path) {
    for (path, metadata) in own_files(temporaries, PARTIAL) {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > STALE_AFTER) {
            _ = fs::remove_file(path);
        }
    }
}
