//! How a checkpoint's names compare with a model's.

use crate::printable::listed;
use gangway_core::{Error, ErrorKind, Result};
use std::fmt;

/// The names that only one of a checkpoint and a model has. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "a missing tensor was not written; `require_match` makes that an error"]
#[non_exhaustive]
pub struct NameReport {
    /// The model has these, and the checkpoint does not.
    pub missing: Vec<String>,
    /// The checkpoint has these, and the model does not.
    pub unexpected: Vec<String>,
}

impl NameReport {
    fn is_match(&self) -> bool {
        self.missing.is_empty() && self.unexpected.is_empty()
    }

    /// Fails with [`NotFound`](ErrorKind::NotFound) unless both lists are empty.
    pub fn require_match(&self) -> Result<()> {
        if self.is_match() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::NotFound, self.to_string()))
        }
    }
}

impl fmt::Display for NameReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("the checkpoint lacks the model's", &self.missing),
            ("the model lacks the checkpoint's", &self.unexpected),
        ];
        let problems = lists.iter().filter(|(_, names)| !names.is_empty());
        let problems: Vec<_> =
            problems.map(|(it, names)| format!("{it} {}", listed(names))).collect();
        if self.is_match() {
            f.write_str("the names match")
        } else {
            f.write_str(&problems.join("; "))
        }
    }
}
