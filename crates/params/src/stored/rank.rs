//! One process's place among those that share a model.

use gangway_core::{Error, ErrorKind, Result};
use std::fmt;

/// Rank `index` of `count`, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rank {
    index: usize,
    count: usize,
}

impl Rank {
    /// It fails unless `index` is less than `count`.
    pub fn new(index: usize, count: usize) -> Result<Self> {
        if index >= count {
            let message = format!("there is no rank {index} of {count}; ranks count from zero");
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        Ok(Self { index, count })
    }

    /// Which one it is.
    pub fn index(self) -> usize {
        self.index
    }

    /// How many there are.
    pub fn count(self) -> usize {
        self.count
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.index, self.count)
    }
}
