//! Giving parameters new storage on devices, so that those which shared storage still do.

use crate::source::Shard;
use crate::transfer::Transfer;
use crate::{Loader, StoredTensor, TooLarge};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::internal::Spans;
use gangway_runtime::{Context, MemoryKind, Place, Shape, Tensor};
use std::ops::Range;
use std::sync::Arc;

/// Something that can be put on a device.
#[derive(Clone, Copy)]
pub(crate) enum Parameter<'a> {
    Tensor(&'a Tensor),
    Stored(&'a StoredTensor),
}

impl<'a> Parameter<'a> {
    pub(crate) fn size(self) -> ByteSize {
        match self {
            Self::Tensor(tensor) => tensor.size(),
            Self::Stored(stored) => stored.size(),
        }
    }

    pub(crate) fn tensor(self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    fn stored(self) -> Option<&'a StoredTensor> {
        if let Self::Stored(stored) = self { Some(stored) } else { None }
    }
}

/// The parameters on one device.
pub(crate) struct Placed {
    /// For each parameter its new tensor, unless it was on the device already.
    pub(crate) tensors: Vec<Option<Tensor>>,
    pub(crate) bytes: ByteSize,
}

/// Copies `parameters` to each of `devices`, reading them once.
pub(crate) fn place(
    loader: &mut Loader<'_>,
    parameters: &[Parameter<'_>],
    devices: &[&Context],
) -> Result<Vec<Placed>> {
    let plan = Plan {
        parameters,
        extents: Extents::of(parameters.iter().filter_map(|parameter| parameter.stored())),
        spans: Spans::of(parameters.iter().filter_map(|parameter| parameter.tensor().cloned())),
    };
    for ctx in devices {
        check_room(ctx, plan.sizes(ctx).sum())?;
    }
    let allocated = devices.iter().map(|ctx| plan.allocate(ctx)).collect::<Result<Vec<_>>>()?;

    let mut transfer = Transfer::default();
    for (index, extent) in plan.extents.extents.iter().enumerate() {
        let targets = allocated.iter().map(|storage| storage.extents[index].clone());
        transfer.add_stored(extent.shard, extent.bytes.start, targets);
    }
    for (index, span) in plan.spans.spans().iter().enumerate() {
        let targets = allocated.iter().map(|storage| &storage.spans[index]);
        transfer.add_span(span, targets.filter(|target| !target.shares_storage(span)).cloned());
    }
    transfer.run(loader)?;
    devices.iter().zip(&allocated).map(|(ctx, storage)| plan.views(ctx, storage)).collect()
}

/// The parameters, grouped into runs of bytes that each get one storage.
struct Plan<'a> {
    parameters: &'a [Parameter<'a>],
    extents: Extents<'a>,
    spans: Spans,
}

/// One device's storage for each extent and span. A span that is there already stands for itself.
struct Allocated {
    extents: Vec<Tensor>,
    spans: Vec<Tensor>,
}

impl Plan<'_> {
    /// The storages that `ctx` needs: the extents, then the spans that it lacks.
    fn sizes(&self, ctx: &Context) -> impl Iterator<Item = ByteSize> {
        let lacking = self.spans.spans().iter().filter(|span| !is_on(span, ctx));
        self.extents.sizes().chain(lacking.map(Tensor::size))
    }

    fn allocate(&self, ctx: &Context) -> Result<Allocated> {
        let layouts = self.sizes(ctx).map(|size| (Shape::from([size.get()]), DType::U8));
        let mut fresh = ctx.empty_many(&layouts.collect::<Vec<_>>())?.into_iter();
        let extents = fresh.by_ref().take(self.extents.extents.len()).collect();
        let storage_for =
            |span: &Tensor| if is_on(span, ctx) { Some(span.clone()) } else { fresh.next() };
        Ok(Allocated {
            extents,
            spans: self.spans.spans().iter().filter_map(storage_for).collect(),
        })
    }

    fn views(&self, ctx: &Context, storage: &Allocated) -> Result<Placed> {
        let mut of_spans = self.spans.rebuild(&storage.spans)?.into_iter();
        let mut of_extents = self.extents.rebuild(&storage.extents)?.into_iter();
        let tensors = self.parameters.iter().map(|parameter| match parameter {
            Parameter::Tensor(original) => of_spans.next().filter(|_| !is_on(original, ctx)),
            Parameter::Stored(_) => of_extents.next(),
        });
        Ok(Placed { tensors: tensors.collect(), bytes: self.sizes(ctx).sum() })
    }
}

fn is_on(tensor: &Tensor, ctx: &Context) -> bool {
    tensor.place() == Place::Device && tensor.context() == Some(ctx)
}

fn check_room(ctx: &Context, needed: ByteSize) -> Result<()> {
    let (memory, pool) = (ctx.memory_info()?, ctx.stats().device);
    let allowed = ctx.cap(MemoryKind::Device).map_or(memory.total, |cap| cap.min(memory.total));
    let free = memory.free.map_or(ByteSize::MAX, |free| free + pool.cached());
    let available = free.min(allowed - pool.live);
    if needed > available {
        let detail =
            TooLarge { device: ctx.info().to_string(), needed, available, total: memory.total };
        return Err(Error::with_detail(ErrorKind::OutOfMemory, detail));
    }
    Ok(())
}

/// What [`Spans`] is for tensors in memory: stored tensors, as the runs of bytes that they cover.
/// Those that overlap, being tied or rows of one tensor, are in one run.
pub(crate) struct Extents<'a> {
    /// In the order of the shards and of the bytes in them, which makes for long reads.
    extents: Vec<Extent<'a>>,
    /// Each tensor, with its extent's index.
    members: Vec<(&'a StoredTensor, usize)>,
}

struct Extent<'a> {
    shard: &'a Arc<Shard>,
    bytes: Range<u64>,
}

impl<'a> Extents<'a> {
    pub(crate) fn of(tensors: impl Iterator<Item = &'a StoredTensor>) -> Self {
        let mut members: Vec<_> = tensors.map(|tensor| (tensor, 0)).collect();
        let mut in_file_order: Vec<_> = members.iter_mut().collect();
        in_file_order.sort_by_cached_key(|(tensor, _)| {
            (tensor.shard.id, tensor.bytes.start, tensor.bytes.end)
        });
        let mut extents = Vec::<Extent<'a>>::new();
        for (StoredTensor { shard, bytes, .. }, index) in in_file_order {
            match extents.last_mut().filter(|last| last.shard.id == shard.id) {
                Some(last) if bytes.start < last.bytes.end => {
                    last.bytes.end = last.bytes.end.max(bytes.end);
                }
                _ => extents.push(Extent { shard, bytes: bytes.clone() }),
            }
            *index = extents.len() - 1;
        }
        Self { extents, members }
    }

    pub(crate) fn sizes(&self) -> impl Iterator<Item = ByteSize> {
        self.extents
            .iter()
            .map(|extent| ByteSize::new((extent.bytes.end - extent.bytes.start) as usize))
    }

    /// The tensors, in the order given, as views of `loaded`, which has a copy of each extent.
    fn rebuild(&self, loaded: &[Tensor]) -> Result<Vec<Tensor>> {
        let view = |&(tensor, index): &(&StoredTensor, usize)| {
            let offset = tensor.bytes.start - self.extents[index].bytes.start;
            loaded[index].view_bytes(ByteSize::new(offset as usize), tensor.shape(), tensor.dtype())
        };
        self.members.iter().map(view).collect()
    }
}
