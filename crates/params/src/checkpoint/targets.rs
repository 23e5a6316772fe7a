//! Loading to targets other than new device tensors, with the default options.

use super::Checkpoint;
use crate::{Loader, NameReport, Parameters, TensorStream};
use gangway_core::{ByteSize, Result};
use gangway_runtime::{Context, Tensor};

impl Checkpoint {
    /// Loads every tensor into pinned host memory of `ctx`.
    pub fn load_pinned(&self, ctx: &Context) -> Result<Parameters> {
        Loader::new().load_pinned(self, ctx)
    }

    /// Loads every tensor into pageable host memory. It needs no device.
    pub fn load_pageable(&self) -> Result<Parameters> {
        Loader::new().load_pageable(self)
    }

    /// Loads into tensors that the caller has made. See [`Loader::load_into`].
    pub fn load_into<'w>(
        &self,
        targets: impl IntoIterator<Item = (impl AsRef<str>, &'w Tensor)>,
    ) -> Result<NameReport> {
        Loader::new().load_into(self, targets)
    }

    /// Loads a tensor at a time, reading ahead within `device_budget`. See [`TensorStream`].
    #[track_caller]
    pub fn stream(&self, ctx: &Context, device_budget: ByteSize) -> Result<TensorStream> {
        Loader::new().stream(self, ctx, device_budget)
    }
}
