//! Finding out whether the ranks have the same files.

use super::buffers::Budget;
use crate::printable::quoted_name;
use crate::ranks::blame;
use crate::source::{Digests, Shard};
use crate::transfer::{Reader, Reading, Shards, in_parallel};
use crate::{DiskReads, Printable, Rank};
use gangway_core::{Error, ErrorKind, Result, sort};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use xxhash_rust::xxh3::xxh3_64;

/// Two trainings of one model have the same headers, so the data is compared at this many places.
const SAMPLES: u64 = 16;
const LONGEST_SAMPLE: u64 = 256;
/// All the ranks' samples together are no more than a file divided by this.
const SAMPLED_ONE_IN: u64 = 64;

/// What a rank tells the others of one file that it uses.
#[derive(Clone)]
pub(super) struct File {
    /// Only for messages.
    pub(super) name: String,
    pub(super) size: u64,
    /// The [name](checkpoint_names) of the checkpoint that it was opened with.
    pub(super) checkpoint: u64,
    pub(super) header: u64,
    pub(super) samples: u64,
}

/// What names a file among the ranks: its checkpoint and its header. No two files of a checkpoint
/// have a tensor of the same name, so their headers differ.
pub(super) type Key = (u64, u64);

/// The files that one rank uses, in the order of opening.
pub(super) struct Files(pub(super) Vec<File>);

impl Files {
    pub(super) fn describe(
        shards: &Shards,
        reading: Reading<'_>,
        budget: &Budget,
        rank: Rank,
    ) -> Result<Self> {
        let room = |shard: &Shard| {
            let all = shard.size / SAMPLED_ONE_IN / rank.count() as u64;
            let count = all.clamp(1, SAMPLES);
            (vec![0; (count * (all / count).min(LONGEST_SAMPLE)) as usize], count as usize)
        };
        let (mut samples, mut reads) = (Vec::from_iter(shards.iter().map(|it| room(it))), vec![]);
        for (shard, (bytes, count)) in shards.iter().zip(&mut samples) {
            let (len, step) = ((bytes.len() / *count).max(1), shard.size / *count as u64);
            // Each ends one of equal parts of the file, which keeps the first clear of the header.
            let starts = (1..).map(|part| part * step - len as u64);
            reads.extend(bytes.chunks_mut(len).zip(starts).map(|(into, at)| (shard, at, into)));
        }
        // A direct read would take a whole block for each.
        let reader = || Reader::new(Reading { disk: DiskReads::Cached, ..reading }, 0);
        in_parallel(reads, budget.threads(LONGEST_SAMPLE as usize), reader, |reader, read| {
            reader.read(read.0, read.1, read.2)
        })?;
        let all = shards.iter().zip(checkpoint_names(shards)).zip(samples);
        let files = all.map(|((shard, checkpoint), (bytes, _))| File {
            name: quoted_name(&shard.path),
            size: shard.size,
            checkpoint,
            header: shard.digests.get().map_or(0, |it| it.header),
            samples: xxh3_64(&bytes),
        });
        Ok(Self(files.collect()))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.iter().map(|file| (file.checkpoint, file.header))
    }
}

/// What names each shard's checkpoint among the ranks: its digest, plus the number of checkpoints
/// with that digest which were opened before it. A model and its fine-tune differ only in that.
fn checkpoint_names(shards: &Shards) -> impl Iterator<Item = u64> {
    let (mut names, mut next) = (HashMap::<u64, u64>::new(), HashMap::<u64, u64>::new());
    shards.iter().map(move |shard| {
        let Some(Digests { checkpoint, .. }) = shard.digests.get() else { return 0 };
        *names.entry(Arc::as_ptr(checkpoint).addr() as u64).or_insert_with(|| {
            let digest = checkpoint.load(Ordering::Relaxed);
            let earlier = next.entry(digest).and_modify(|count| *count += 1).or_insert(0);
            digest.wrapping_add(*earlier)
        })
    })
}

/// Fails unless all the ranks that want anything use the same checkpoints, and agree on the data of
/// each file that several use.
pub(super) fn compare(ranks: &[&Files]) -> Result<()> {
    let refuse = |odd: usize, problem: String| {
        let message = format!("{}; give every rank the same checkpoint", Printable(problem));
        Err(blame(Rank::new(odd, ranks.len())?, Error::new(ErrorKind::BadCheckpoint, message)))
    };
    let checkpoints = |rank: usize| {
        let mut names = Vec::from_iter(ranks[rank].0.iter().map(|it| it.checkpoint));
        sort::by_key(&mut names, |&name| name);
        names.dedup();
        names
    };
    let wanting = (0..ranks.len()).filter(|&rank| !ranks[rank].0.is_empty());
    if let Some((odd, usual)) = odd_one_out(wanting.map(|rank| (rank, checkpoints(rank))).collect())
    {
        let stranger = |of: usize, to: usize| {
            let known = checkpoints(to);
            ranks[of]
                .0
                .iter()
                .find(|file| known.binary_search(&file.checkpoint).is_err())
                .map(|it| &it.name)
        };
        let problem = match (stranger(odd, usual), stranger(usual, odd)) {
            (Some(name), _) => format!("its {name} is of another checkpoint than rank {usual} has"),
            (None, name) => {
                let name = name.map_or("", String::as_str);
                format!("it uses nothing of the checkpoint that rank {usual} has {name} of")
            }
        };
        return refuse(odd, problem);
    }

    let mut holders = Vec::new();
    for (rank, files) in ranks.iter().enumerate() {
        holders.extend(files.0.iter().map(|file| (rank, file)));
    }
    let key = |(_, file): &(usize, &File)| (file.checkpoint, file.header);
    sort::by_key(&mut holders, key);
    for copies in holders.chunk_by(|a, b| key(a) == key(b)) {
        let contents = copies.iter().map(|(_, file)| vec![file.size, file.samples]);
        if let Some((odd, usual)) = odd_one_out(contents.enumerate().collect()) {
            let ((odd, File { name, .. }), (usual, _)) = (copies[odd], copies[usual]);
            return refuse(odd, format!("its {name} has other data than that of rank {usual}"));
        }
    }
    Ok(())
}

/// Of numbered `values`, in order: the first that is not the commonest, and the first that is. Of
/// values that are equally common, the earliest counts.
fn odd_one_out(mut values: Vec<(usize, Vec<u64>)>) -> Option<(usize, usize)> {
    sort::by(&mut values, |a, b| a.1.cmp(&b.1));
    let camps = || values.chunk_by(|a, b| a.1 == b.1);
    let usual = camps().min_by_key(|camp| (std::cmp::Reverse(camp.len()), camp[0].0))?[0].0;
    Some((camps().map(|camp| camp[0].0).filter(|&first| first != usual).min()?, usual))
}
