//! The files of one compile, which clang sees through a virtual file system.
//!
//! So no temporary path reaches an error or the line information, a header's name never chooses
//! where a file is written, and `#include "../x.h"` cannot find a stranger's temporary file.

use super::headers;
use super::source::{self, Leniency};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};
use tempfile::TempDir;

pub(super) const ROOT: &str = "/gangway-headers";
pub(super) const UNIT: &str = "/gangway-headers/source/gangway-unit";
pub(super) const IN_MEMORY: &str = "/gangway-headers/user/memory";

/// A private folder, which is removed when this is dropped.
pub(super) struct Overlay(TempDir);

impl Overlay {
    pub(super) fn write(
        unit: &str,
        in_memory: &[(String, Arc<str>)],
        leniency: Leniency,
    ) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let overlay = Self(builder.prefix("gangway-clang-").tempdir()?);
        let mut roots = Vec::new();
        let mut add = |paths: &[String], text: &str| {
            let file = roots.len().to_string();
            let entry = |path| json!({ "type": "file", "name": path, "external-contents": file });
            roots.extend(paths.iter().map(entry));
            fs::write(overlay.0.path().join(file), text)
        };
        add(&[UNIT.into()], unit)?;
        // clang does not search a folder that has no file, even for `../x.h`.
        add(&[format!("{IN_MEMORY}/gangway-empty")], "")?;
        for (name, text) in in_memory {
            let path = Path::new(IN_MEMORY).join(name).display().to_string();
            add(&[path], &source::named(name, text, leniency))?;
        }
        for header in headers::ALL.iter() {
            add(&header.paths, &header.text)?;
        }
        // clang reads the keys in order, and needs the options before the roots.
        let description = format!(
            r#"{{"version": 0, "use-external-names": false, "overlay-relative": true, "roots": {}}}"#,
            json!(roots)
        );
        fs::write(overlay.description(), description)?;
        Ok(overlay)
    }

    /// The file to give `-ivfsoverlay`.
    pub(super) fn description(&self) -> PathBuf {
        self.0.path().join("overlay.json")
    }
}
