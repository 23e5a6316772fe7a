//! The state of a source's headers at one moment, and whether it still holds.

use super::scan::scan;
use super::{Includes, Unknown};
use crate::key::Digest;
use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// File systems round times, some to two seconds. A file that is younger than this could change
/// again and keep its stamp.
const SETTLES_AFTER: Duration = Duration::from_secs(3);

/// Folders with their links and `..` resolved, each looked up once.
#[derive(Default)]
pub(super) struct RealFolders(HashMap<PathBuf, Rc<Path>>);

impl RealFolders {
    /// The folder that holds `file`.
    pub(super) fn of(&mut self, file: &Path) -> io::Result<Rc<Path>> {
        let folder = file.parent().unwrap_or(file);
        if let Some(real) = self.0.get(folder) {
            return Ok(real.clone());
        }
        let real: Rc<Path> = Path::new(".").join(folder).canonicalize()?.into();
        self.0.insert(folder.into(), real.clone());
        Ok(real)
    }
}

/// What the file system says about a file, all of which an edit changes or keeps by chance alone.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) len: u64,
    /// The time of its last change, since the epoch.
    changed: Duration,
    digest: Digest,
}

impl Stamp {
    /// The stamp of the file at `path`, or `None` where a compiler would find no file.
    pub(super) fn of(path: &Path, folders: &mut RealFolders) -> io::Result<Option<Self>> {
        let Some(metadata) = path.metadata().ok().filter(|it| !it.is_dir()) else {
            return Ok(None);
        };
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let (changed, inode) = change_time_and_inode(&metadata).unwrap_or((modified, 0));
        let fields = [modified.as_nanos(), changed.as_nanos(), metadata.len().into(), inode.into()];
        let digest = Digest::default().with(fields.map(u128::to_le_bytes).as_flattened());
        // The same file in another folder has other headers beside it.
        let digest = digest.with(folders.of(path)?.as_os_str().as_encoded_bytes());
        Ok(Some(Self { len: metadata.len(), changed, digest }))
    }
}

/// Tools such as `cp -p` set the time of modification back, but none can set this time.
#[cfg(unix)]
fn change_time_and_inode(metadata: &Metadata) -> Option<(Duration, u64)> {
    use std::os::unix::fs::MetadataExt;
    let (seconds, nanos) = (metadata.ctime().try_into(), metadata.ctime_nsec().try_into());
    Some((Duration::new(seconds.ok()?, nanos.ok()?), metadata.ino()))
}

#[cfg(not(unix))]
fn change_time_and_inode(_: &Metadata) -> Option<(Duration, u64)> {
    None
}

/// How far the stamps can be trusted to show an edit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    Settled,
    /// A file is so new that only its contents tell.
    Recent,
    /// A file is new and its times are whole seconds, so an edit that was undone leaves no trace.
    RecentAndCoarse,
}

pub(crate) struct Snapshot {
    /// Every path that a compiler might try.
    paths: Vec<PathBuf>,
    /// The stamps of those that are files.
    stamps: Digest,
    /// The names and contents of those that are files.
    contents: Digest,
    age: Age,
}

impl Snapshot {
    pub(crate) fn take(includes: &Includes<'_>) -> Result<Self, Unknown> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let paths = scan(includes)?;
        let (mut contents, mut age) = (Digest::default(), Age::Settled);
        for (path, file) in &paths {
            let Some((stamp, text)) = file else { continue };
            contents = contents.with(path.as_os_str().as_encoded_bytes()).with_digest(*text);
            if now.saturating_sub(stamp.changed) < SETTLES_AFTER {
                let is_coarse = stamp.changed.subsec_nanos() == 0;
                age = age.max(if is_coarse { Age::RecentAndCoarse } else { Age::Recent });
            }
        }
        let stamps = paths.values().map(|file| file.map(|(stamp, _)| stamp)).fold(Digest(0), add);
        Ok(Self { paths: paths.into_keys().collect(), stamps, contents, age })
    }

    pub(crate) fn digest(&self) -> Digest {
        self.contents
    }

    /// Whether no file has changed, come or gone since the snapshot of `includes` was taken.
    pub(crate) fn is_unchanged(&self, includes: &Includes<'_>) -> bool {
        let folders = &mut RealFolders::default();
        let stamps = (self.paths.iter()).try_fold(Digest(0), |stamps, path| {
            Stamp::of(path, folders).map(|stamp| add(stamps, stamp))
        });
        stamps.is_ok_and(|stamps| stamps == self.stamps)
            && match self.age {
                Age::Settled => true,
                Age::Recent => Self::take(includes).is_ok_and(|now| now.contents == self.contents),
                Age::RecentAndCoarse => false,
            }
    }

    /// Its bytes, if it is worth storing: checking the stamps must be enough, and save a scan.
    pub(crate) fn encode(&self) -> Option<Vec<u8>> {
        if self.age != Age::Settled || self.paths.is_empty() {
            return None;
        }
        let paths = self.paths.iter().map(|path| path.to_str().filter(|it| !it.contains('\0')));
        let paths = paths.collect::<Option<Vec<_>>>()?.join("\0");
        Some(
            [&self.stamps.0.to_le_bytes(), &self.contents.0.to_le_bytes(), paths.as_bytes()]
                .concat(),
        )
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (stamps, bytes) = bytes.split_first_chunk()?;
        let (contents, paths) = bytes.split_first_chunk()?;
        let [stamps, contents] = [stamps, contents].map(|it| Digest(u128::from_le_bytes(*it)));
        let paths = str::from_utf8(paths).ok()?.split('\0').map(PathBuf::from).collect();
        Some(Self { paths, stamps, contents, age: Age::Settled })
    }
}

fn add(stamps: Digest, stamp: Option<Stamp>) -> Digest {
    stamps.with_digest(stamp.map(|stamp| stamp.digest).unwrap_or_default())
}
