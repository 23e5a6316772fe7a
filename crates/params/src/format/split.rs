//! Sets of files that each say which part of one checkpoint they are, as split GGUF files do.

use super::reader::Part;
use super::shard_name::ShardName;
use crate::Defect;
use crate::printable::{escaped, quoted_name};
use crate::source::Shard;
use gangway_core::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The parts that have been read.
#[derive(Default)]
pub(crate) struct Splits {
    /// By the path of their first part. Parts with no number in their name are all in one set.
    sets: BTreeMap<Option<PathBuf>, Set>,
}

struct Set {
    /// The part that was read first, and what it says of the set.
    known: (PathBuf, Part),
    is_on_disk: bool,
    parts: BTreeMap<u64, PathBuf>,
    tensors: u64,
}

/// A file that should hold a part that has not been read.
pub(crate) struct Wanted {
    pub(crate) path: PathBuf,
    pub(crate) count: usize,
    /// Why it is expected.
    pub(crate) note: String,
}

impl Splits {
    pub(crate) fn add(&mut self, shard: &Shard, part: Part, tensors: usize) -> Result<()> {
        let path = &shard.path;
        let set = self.sets.entry(path_of_part(path, 0)).or_insert_with(|| Set {
            known: (path.clone(), part),
            is_on_disk: shard.is_file(),
            parts: BTreeMap::new(),
            tensors: 0,
        });
        let (other, known) = &set.known;
        if (known.count, known.tensors) != (part.count, part.tensors) {
            let problem = format!("it and {} give different counts", quoted_name(other));
            return Err(Defect::WrongSplit(problem).at(path));
        }
        set.tensors += tensors as u64;
        match set.parts.insert(part.number, path.clone()) {
            Some(other) => {
                let other = escaped(other.file_name().unwrap_or_default().as_encoded_bytes());
                Err(Defect::RepeatedShard { other }.at(path))
            }
            None => Ok(()),
        }
    }

    /// The files of the parts that are still to be read, going by their neighbours' names.
    pub(crate) fn wanted(&self) -> impl Iterator<Item = Wanted> {
        self.sets.values().filter(|set| set.is_on_disk).flat_map(|set| {
            let (known, Part { count, .. }) = &set.known;
            set.missing().map_while(|number| {
                let (path, note) = (path_of_part(known, number)?, set.note(number));
                Some(Wanted { path, count: *count as usize, note })
            })
        })
    }

    /// Refuses a set that lacks a part or a tensor.
    pub(crate) fn check_whole(&self) -> Result<()> {
        for set in self.sets.values() {
            let (known, part) = &set.known;
            if let Some(number) = set.missing().next() {
                let problem = format!(
                    "part {} of its {} is not among the files that were given",
                    number + 1,
                    part.count
                );
                return Err(Defect::WrongSplit(problem).at(known));
            }
            if let Some(expected) = part.tensors.filter(|&expected| expected != set.tensors) {
                let problem = format!("its parts hold {} tensors of {expected}", set.tensors);
                return Err(Defect::WrongSplit(problem).at(known));
            }
        }
        Ok(())
    }
}

impl Set {
    fn missing(&self) -> impl Iterator<Item = u64> {
        (0..self.known.1.count).filter(|number| !self.parts.contains_key(number))
    }

    fn note(&self, number: u64) -> String {
        let (known, Part { count, .. }) = &self.known;
        format!("it is part {} of the {count} that {} belongs to", number + 1, quoted_name(known))
    }
}

/// The path of another part of the set that `member` is in. Names count from 1.
fn path_of_part(member: &Path, number: u64) -> Option<PathBuf> {
    Some(member.with_file_name(ShardName::parse(member.file_name()?)?.with_number(number + 1)))
}
