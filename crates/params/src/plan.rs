//! Giving parameters new storage on devices, so that those which shared storage still do.

use crate::extents::Extents;
use crate::transfer::Transfer;
use crate::{Loader, StoredTensor, TooLarge};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_runtime::internal::Spans;
use gangway_runtime::{Context, MemoryKind, Place, Shape, Tensor};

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
        is_shareable: loader.is_shareable,
        parameters,
        extents: Extents::of(parameters.iter().filter_map(|parameter| parameter.stored())),
        spans: Spans::of(parameters.iter().filter_map(|parameter| parameter.tensor().cloned())),
    };
    for ctx in devices {
        check_room(ctx, plan.sizes(ctx).sum())?;
    }
    let allocated = devices.iter().map(|ctx| plan.allocate(ctx)).collect::<Result<Vec<_>>>()?;

    let mut transfer = Transfer::default();
    for (index, contents) in plan.extents.contents().enumerate() {
        let targets = allocated.iter().map(|storage| storage.extents[index].clone());
        transfer.add_stored(&contents, targets)?;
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
    is_shareable: bool,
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
        let mut fresh = storages(ctx, self.sizes(ctx), self.is_shareable)?.into_iter();
        let extents = fresh.by_ref().take(self.extents.sizes().len()).collect();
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

/// A device tensor of bytes for each of `sizes`.
pub(crate) fn storages(
    ctx: &Context,
    sizes: impl Iterator<Item = ByteSize>,
    is_shareable: bool,
) -> Result<Vec<Tensor>> {
    let layouts = Vec::from_iter(sizes.map(|size| (Shape::from([size.get()]), DType::U8)));
    if is_shareable { ctx.empty_shareable_many(&layouts) } else { ctx.empty_many(&layouts) }
}

pub(crate) fn is_on(tensor: &Tensor, ctx: &Context) -> bool {
    tensor.place() == Place::Device && tensor.context() == Some(ctx)
}

pub(crate) fn check_room(ctx: &Context, needed: ByteSize) -> Result<()> {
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

/// Loads stored tensors into host memory, which `allocate` gives as tensors of so many bytes.
pub(crate) fn place_on_host<'a>(
    loader: &mut Loader<'_>,
    tensors: impl Iterator<Item = &'a StoredTensor>,
    allocate: impl Fn(usize) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let (extents, mut transfer) = (Extents::of(tensors), Transfer::default());
    let storages = extents.sizes().map(|size| allocate(size.get())).collect::<Result<Vec<_>>>()?;
    for (contents, storage) in extents.contents().zip(&storages) {
        transfer.add_stored(&contents, [storage.clone()])?;
    }
    transfer.run(loader)?;
    extents.rebuild(&storages)
}
