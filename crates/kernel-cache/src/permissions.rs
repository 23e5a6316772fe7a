//! Entries are executable code, so nobody but their user and root may be able to write them.

use std::fs::{DirBuilder, Metadata, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Makes `folder` and its missing parents, for this user alone.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(folder)
}

/// Options that make a file which this user alone can write. Its folder decides who can read it.
pub(crate) fn file_options() -> OpenOptions {
    #[cfg_attr(not(unix), allow(unused_mut, reason = "only Unix sets a mode"))]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o644);
    options
}

/// Refuses a file or a folder that another user could have written.
#[cfg(unix)]
pub(crate) fn check(metadata: &Metadata) -> io::Result<()> {
    // SAFETY: the call has no preconditions.
    let user = unsafe { libc::geteuid() };
    let problem = if ![user, 0].contains(&metadata.uid()) {
        "it belongs to another user"
    } else if metadata.mode() & 0o022 != 0 {
        "other users can write to it"
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, problem))
}

/// Files inherit the access list of the user's profile.
#[cfg(not(unix))]
pub(crate) fn check(_: &Metadata) -> io::Result<()> {
    Ok(())
}
