//! A context's ways to make tensors.

use super::{Shape, Tensor};
use crate::context::{Context, Effect};
use crate::pool::{PoolKind, Request, Reuse, Run};
use crate::refuse;
use crate::storage::{Backing, Place, SharedStorage, Storage};
use gangway_core::{Capability, DType, Element, HostCaching, Origin, Result};

impl Context {
    /// A device tensor with unspecified contents.
    ///
    /// [`Stream::empty`](crate::Stream::empty) is better for a tensor that is made over and over,
    /// and is the one that a capture can turn into scratch.
    #[track_caller]
    pub fn empty(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        self.allocate(PoolKind::Device, shape.into(), dtype, Reuse::BehindAny, Origin::caller())
    }

    /// A pinned tensor with unspecified contents.
    #[track_caller]
    pub fn pinned(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        self.pinned_with(shape, dtype, HostCaching::Cached)
    }

    /// Like [`pinned`](Self::pinned), with a choice of write-combined memory.
    #[track_caller]
    pub fn pinned_with(
        &self,
        shape: impl Into<Shape>,
        dtype: DType,
        caching: HostCaching,
    ) -> Result<Tensor> {
        if caching != HostCaching::Cached {
            self.require(Capability::WriteCombined, "write-combined memory")?;
        }
        self.allocate(PoolKind::Pinned(caching), shape.into(), dtype, Reuse::Idle, Origin::caller())
    }

    /// A pinned copy of `values`.
    #[track_caller]
    pub fn pinned_from<T: Element>(&self, shape: impl Into<Shape>, values: &[T]) -> Result<Tensor> {
        let shape = shape.into();
        shape.check_count(values.len())?;
        let tensor = self.pinned(shape, T::DTYPE)?;
        tensor.overwrite(bytemuck::cast_slice(values), Origin::caller())?;
        Ok(tensor)
    }

    /// A tensor with unspecified contents in any place but [`Place::Mapped`].
    #[track_caller]
    pub fn empty_in(&self, place: Place, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        match place {
            Place::Device => self.empty(shape, dtype),
            Place::Pinned => self.pinned(shape, dtype),
            Place::Pageable => Tensor::zeros(shape, dtype),
            Place::Mapped => refuse!(WrongPlace, "mapped memory is not allocated: register some"),
        }
    }

    /// Like [`empty_in`](Self::empty_in), with the shape and type of `other`.
    #[track_caller]
    pub fn empty_like(&self, place: Place, other: &Tensor) -> Result<Tensor> {
        self.empty_in(place, other.shape(), other.dtype())
    }

    /// A host tensor's values in pinned memory. One that is pinned here already is returned as it is.
    #[track_caller]
    pub fn pin(&self, tensor: &Tensor) -> Result<Tensor> {
        match tensor.place() {
            Place::Pinned if tensor.context() == Some(self) => Ok(tensor.clone()),
            Place::Device => {
                refuse!(WrongPlace, "cannot pin a device tensor: copy it into a pinned one")
            }
            _ => {
                let pinned = self.empty_like(Place::Pinned, tensor)?;
                pinned.overwrite(&tensor.read_bytes()?, Origin::caller())?;
                Ok(pinned.with_marks_of(tensor))
            }
        }
    }

    /// Many device tensors for the price of one driver allocation, as a model's weights want.
    ///
    /// Each is freed to the pool by itself, but the driver gets the memory back only when all are,
    /// unless the pool is [expandable](crate::DevicePool). So that this can happen, other tensors
    /// stay out of their space until memory runs short.
    #[track_caller]
    pub fn empty_many(&self, layouts: &[(Shape, DType)]) -> Result<Vec<Tensor>> {
        let lens = layouts.iter().map(|(shape, dtype)| shape.byte_len(*dtype));
        let lens = lens.collect::<Result<Vec<_>>>()?;
        let (kind, origin) = (PoolKind::Device, Origin::caller());
        let request = Request { kind, len: 0, reuse: Reuse::Idle, origin };
        let storages = self.allocate_run(request, &lens, Run::Weights)?;
        let shaped = storages.into_iter().zip(layouts);
        Ok(shaped.map(|(it, (shape, dtype))| Tensor::whole(it, shape.clone(), *dtype)).collect())
    }

    #[inline]
    pub(crate) fn allocate(
        &self,
        kind: PoolKind,
        shape: Shape,
        dtype: DType,
        reuse: Reuse,
        origin: Origin,
    ) -> Result<Tensor> {
        self.check("allocate", Effect::Other)?;
        let request = Request { kind, len: shape.byte_len(dtype)?, reuse, origin };
        Ok(Tensor::whole(Storage::allocate(self, request)?, shape, dtype))
    }

    /// A storage of each length, all cut from one block if they can be.
    pub(crate) fn allocate_many(
        &self,
        kind: PoolKind,
        lens: &[usize],
        reuse: Reuse,
        origin: Origin,
    ) -> Result<Vec<SharedStorage>> {
        self.allocate_run(Request { kind, len: 0, reuse, origin }, lens, Run::Batch)
    }

    fn allocate_run(
        &self,
        request: Request,
        lens: &[usize],
        run: Run,
    ) -> Result<Vec<SharedStorage>> {
        self.check("allocate", Effect::Other)?;
        let filled: Vec<_> = lens.iter().copied().filter(|&len| len > 0).collect();
        let kind = request.kind;
        let (run, behind) = self.pool(kind.memory()).allocate_run(request, &filled, run)?;
        let (mut run, mut storages) = (run.into_iter(), Vec::with_capacity(lens.len()));
        for &len in lens {
            storages.push(match (len > 0).then(|| run.next()).flatten() {
                None => Storage::allocate(self, Request { len, ..request })?,
                block => Storage::new(Some(self), len, Backing::Pooled { kind, block }, behind),
            });
        }
        Ok(storages)
    }
}
