//! What a rank asks of a shared load, and its form between ranks: little-endian 64-bit words.

use super::buffers::SMALLEST_SLOT;
use super::files::{File, Files};
use super::patch::Patch;
use crate::overwrite::Filling;
use crate::ranks::blame;
use crate::source::Shard;
use crate::stored::row_major;
use crate::transfer::Shards;
use crate::transfer::block::Axis;
use crate::transfer::convert::{self, Conversion};
use crate::{Rank, StoredTensor};
use gangway_core::{DType, Error, ErrorKind, Result};
use gangway_runtime::Tensor;

pub(super) struct Request {
    /// The largest slot that its budget allows.
    pub(super) slot: usize,
    pub(super) files: Files,
    pub(super) patches: Vec<Patch>,
}

impl Request {
    /// Also returns the targets that the patches refer to. `files` describes `shards`, and no
    /// filling is empty.
    pub(super) fn new(
        files: Files,
        slot: usize,
        fillings: Vec<Filling>,
        shards: &Shards,
    ) -> Result<(Self, Vec<Tensor>)> {
        let ids = Vec::from_iter(shards.iter().map(|shard| shard.id));
        let (mut patches, mut all_targets) = (Vec::new(), Vec::new());
        for (stored, targets) in fillings {
            let stored = stored.in_whole_bytes()?;
            for target in targets {
                add_patches(&mut patches, &stored, all_targets.len(), &ids);
                all_targets.push(target);
            }
        }
        Ok((Self { slot, files, patches }, all_targets))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut words = vec![self.slot as u64, self.files.0.len() as u64];
        let text = |words: &mut Vec<u64>, text: &str| {
            words.push(text.len() as u64);
            let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &it| word << 8 | u64::from(it));
            words.extend(text.as_bytes().chunks(8).map(word));
        };
        for File { name, size, checkpoint, header, samples } in &self.files.0 {
            text(&mut words, name);
            words.extend([size, checkpoint, header, samples]);
        }
        for Patch { file, start, conversion, axes, .. } in &self.patches {
            let code = |dtype| DType::ALL.iter().take_while(|&&it| it != dtype).count() as u64;
            words.extend([*file as u64, *start, code(conversion.from), code(conversion.to)]);
            words.push(axes.len() as u64);
            words.extend(axes.iter().flat_map(|axis| [axis.len as u64, axis.from as u64]));
        }
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut words = Words(bytes);
        let slot = words.size().filter(|&slot| slot >= SMALLEST_SLOT)?;
        let files = (0..words.size()?).map(|_| words.file()).collect::<Option<Vec<_>>>()?;
        let mut patches = Vec::new();
        while !words.0.is_empty() {
            patches.push(words.patch(&files)?);
        }
        Some(Self { slot, files: Files(files), patches })
    }
}

/// Every rank's request, from what each has `told`. This rank's `own` also says where things go.
pub(super) fn collect(told: Vec<Vec<u8>>, rank: Rank, own: Request) -> Result<Vec<Request>> {
    let mut own = Some(own);
    let read = |(index, bytes): (usize, Vec<u8>)| {
        let request = own.take_if(|_| index == rank.index()).or_else(|| Request::decode(&bytes));
        let mut request = request.ok_or_else(|| not_loading(index, rank.count()))?;
        request.patches.iter_mut().for_each(|patch| patch.rank = index);
        Ok(request)
    };
    told.into_iter().enumerate().map(read).collect()
}

/// The error for a rank whose message is not the one that a load has at this step.
pub(super) fn not_loading(index: usize, count: usize) -> Error {
    let cause = Error::new(ErrorKind::Aborted, "it is making another call than this load");
    Rank::new(index, count).map_or_else(|error| error, |rank| blame(rank, cause))
}

/// Adds the patches that tile `stored`, whose elements are whole bytes. `ids` are the shards' own.
fn add_patches(patches: &mut Vec<Patch>, stored: &StoredTensor, target: usize, ids: &[u64]) {
    let mut add = |shard: &Shard, start, from, mut axes: Vec<Axis>, offset| {
        axes.retain(|axis| axis.len > 1);
        let file = ids.partition_point(|&id| id < shard.id);
        let conversion = Conversion { from, to: stored.dtype() };
        patches.push(Patch { rank: 0, file, start, conversion, axes, target, offset });
    };
    if let Some((shard, bytes)) = stored.run() {
        let size = stored.dtype().bits() / 8;
        let axis = Axis { len: stored.size().get() / size, from: size, to: size };
        return add(shard, bytes.start, stored.dtype(), vec![axis], 0);
    }
    let steps = row_major(stored.shape().dims());
    let step = |dim: usize| steps[dim] * (stored.dtype().bits() / 8);
    for piece in stored.recipe().iter().flat_map(|pieces| pieces.all()) {
        let (ranges, size) = (piece.ranges.iter().enumerate(), piece.dtype.bits() / 8);
        let offset = ranges.clone().map(|(dim, range)| range.start * step(dim)).sum();
        // The stride of a dimension with one element can be any number.
        let axes = ranges.filter(|(_, range)| range.len() > 1).map(|(dim, range)| Axis {
            len: range.len(),
            from: piece.strides[dim] * size,
            to: step(dim),
        });
        add(&piece.shard, piece.start, piece.dtype, axes.collect(), offset);
    }
}

/// What is left of a message.
struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn size(&mut self) -> Option<usize> {
        self.word()?.try_into().ok()
    }

    fn dtype(&mut self) -> Option<DType> {
        DType::ALL.get(self.size()?).copied().filter(|it| it.bits().is_multiple_of(8))
    }

    fn file(&mut self) -> Option<File> {
        let len = self.size()?;
        let name = &self.0.split_off(..len.checked_next_multiple_of(8)?)?[..len];
        let name = String::from_utf8_lossy(name).into_owned();
        let [size, checkpoint, header, samples] = [(); 4].map(|()| self.word());
        let size = size.filter(|&size| i64::try_from(size).is_ok())?;
        Some(File { name, size, checkpoint: checkpoint?, header: header?, samples: samples? })
    }

    /// A patch that lies within one of `files`, and can be made.
    fn patch(&mut self, files: &[File]) -> Option<Patch> {
        let (file, start) = (self.size()?, self.word()?);
        let conversion @ Conversion { from, to } =
            Conversion { from: self.dtype()?, to: self.dtype()? };
        let converts = convert::is_source(from) && convert::check_target(to).is_ok();
        let (mut end, mut bytes) = (start.checked_add(from.bits() as u64 / 8)?, to.bits() / 8);
        let mut axes = Vec::new();
        for _ in 0..self.size()? {
            let (len, from) = (self.size().filter(|&len| len > 1)?, self.size()?);
            end = end.checked_add((len as u64 - 1).checked_mul(from as u64)?)?;
            bytes = bytes.checked_mul(len)?;
            axes.push(Axis { len, from, to: 0 });
        }
        let patch = Patch { rank: 0, file, start, conversion, axes, target: 0, offset: 0 };
        (end <= files.get(file)?.size && (conversion.is_copy() || converts)).then_some(patch)
    }
}
