//! A whole load as one handle for other processes.

use crate::{Encoding, Parameters};
use gangway_core::{Access, ByteSize, Result};
use gangway_runtime::internal::{NamedTensor, export_named, import_named};
use gangway_runtime::{Context, SharedHandle};
use std::sync::Arc;

impl Parameters {
    /// One handle with every name, type, shape and encoding, so its importer needs no checkpoint.
    /// Tied weights stay tied. It first waits for the work that writes the tensors.
    ///
    /// They must lie in one shareable allocation, as those of a [shareable](crate::Loader::shareable)
    /// load do. Otherwise the error is [`WrongPlace`](gangway_core::ErrorKind::WrongPlace).
    #[inline]
    pub fn export_shared(&self) -> Result<SharedHandle> {
        let parts = |it: &Encoding| (it.name().into(), it.block_len(), it.block_size().get());
        export_named(&Vec::from_iter(self.iter().map(|(name, tensor)| NamedTensor {
            name: name.clone(),
            tensor: tensor.clone(),
            encoding: self.encoding(name).map(parts),
        })))
    }

    /// The tensors of a handle, with no copy. They are read-only unless `access` writes. See
    /// [`Context::import_shared`].
    ///
    /// # Safety
    ///
    /// That of [`Context::import_shared`].
    #[track_caller]
    #[inline]
    pub unsafe fn import_shared(
        ctx: &Context,
        handle: &SharedHandle,
        access: Access,
    ) -> Result<Self> {
        let mut parameters = Self::default();
        // SAFETY: the contracts are the same.
        for NamedTensor { name, tensor, encoding } in unsafe { import_named(ctx, handle, access) }?
        {
            if let Some((encoding, block_len, block_size)) = encoding {
                let encoding = Encoding::new(encoding, block_len, ByteSize::new(block_size));
                parameters.encodings.insert(name.clone(), Arc::new(encoding));
            }
            parameters.tensors.insert(name, tensor);
        }
        Ok(parameters)
    }
}
