//! A tensor in memory, in the role of a stored one.

use super::StoredTensor;
use crate::Source;
use crate::source::Shard;
use async_trait::async_trait;
use gangway_core::{ByteSize, DType, Result};
use gangway_runtime::Tensor;

impl StoredTensor {
    /// A tensor that is in memory already, in any place, so that it can be cut, converted and
    /// loaded as a file's can. Nothing is copied: a load reads what `tensor` holds by then.
    pub fn from_tensor(tensor: &Tensor) -> Self {
        let size = tensor.size().get() as u64;
        let shard = Shard::of_source(InMemory(tensor.clone()), size);
        Self::new(shard.into(), 0..size, tensor.shape().clone(), tensor.dtype())
    }
}

struct InMemory(Tensor);

#[async_trait]
impl Source for InMemory {
    fn name(&self) -> &str {
        "a tensor in memory"
    }

    async fn size(&self) -> Result<u64> {
        Ok(self.0.size().get() as u64)
    }

    async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let part = self.0.view_bytes(ByteSize::new(offset as usize), [into.len()], DType::U8)?;
        part.copy_to_slice(into)
    }
}
