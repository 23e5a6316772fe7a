//! Finds every file that a source can include, without a compiler.
//!
//! The scan takes both sides of every `#if`, every definition of every macro, and a header's
//! namesakes in every folder. So it finds more than the compiler reads, and lists no folder.

mod directives;
mod macros;
mod scan;
mod snapshot;

pub(crate) use snapshot::Snapshot;

use crate::key::Digest;
use std::path::{Path, PathBuf};

/// Why the files that a source reads cannot be known. Such a source is compiled every time.
type Unknown = String;

/// A source, and all that decides which headers it finds.
#[derive(Clone, Debug)]
pub struct Includes<'a> {
    /// The source and the in-memory headers, each after its name.
    texts: Vec<(&'a str, &'a str)>,
    folders: Vec<PathBuf>,
    options: Vec<String>,
}

impl<'a> Includes<'a> {
    /// `name` is the file name that the compiler is given for `source`. Headers are looked for
    /// beside it and in the working directory too, as some compilers do.
    pub fn new(name: &'a str, source: &'a str) -> Self {
        Self { texts: vec![(name, source)], folders: Vec::new(), options: Vec::new() }
    }

    /// Adds in-memory headers, each as its name and its text.
    #[must_use]
    pub fn headers(mut self, headers: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.texts.extend(headers);
        self
    }

    /// Adds include folders, in order. Those that the [options](Self::options) name need no adding.
    #[must_use]
    pub fn folders(mut self, folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.folders.extend(folders.into_iter().map(|folder| folder.as_ref().to_owned()));
        self
    }

    /// Adds the compiler's options, one argument each. Those that define a macro, name an include
    /// folder or force an include are understood, in clang's spellings and in NVRTC's. Every macro
    /// that the compiler is given must be here, since an `#include` may go through it.
    #[must_use]
    pub fn options(mut self, options: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.options.extend(options.into_iter().map(|option| option.as_ref().to_owned()));
        self
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::default()
            .with_list(self.texts.iter().flat_map(|&(name, text)| [name, text]))
            .with_list(self.folders.iter().map(|folder| folder.as_os_str().as_encoded_bytes()))
            .with_list(&self.options)
    }

    /// The key of its stored [`Snapshot`]. A new release may scan differently, and so scans again.
    pub(crate) fn snapshot_key(&self) -> Digest {
        let working_directory = std::env::current_dir().unwrap_or_default();
        (self.digest().with(concat!("snapshot 1 ", env!("CARGO_PKG_VERSION"))))
            .with(working_directory.as_os_str().as_encoded_bytes())
    }
}
