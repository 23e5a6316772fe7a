//! Device tensors that other processes import.
//!
//! A shareable allocation ends with a stamp: a random id, which its descriptions repeat. A driver
//! cannot say which allocation a descriptor is of, so an import reads the stamp to find out.

mod allocate;
mod description;
mod export;
mod import;

pub use export::export_named;
pub use import::import_named;

use crate::context::Context;
use crate::storage::{SharedId, SharedMemory};
use crate::tensor::Tensor;
use description::Description;
use gangway_core::{ByteSize, DeviceUuid, MemoryDescriptor, Result};
use std::fmt;
#[cfg(unix)]
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

const STAMP_LEN: usize = size_of::<SharedId>();

/// Exported tensors: a file descriptor, which keeps their memory alive, and a description of them.
///
/// Send the two to another process as you like, and make a handle of them again there.
///
/// ```
/// # #[cfg(target_os = "linux")] {
/// use gangway::{Access, DType, SharedHandle};
///
/// let maker = gangway::open("sim")?;
/// let x = maker.empty_shareable([3], DType::I32)?;
/// maker.stream()?.upload_into(&x, &[1, 2, 3])?;
/// let (descriptor, description) = x.export_shared()?.into_parts();
///
/// // In the other process:
/// let handle = SharedHandle::new(descriptor, description)?;
/// // SAFETY: nothing writes the tensor any more.
/// let y = unsafe { gangway::open("sim")?.import_shared(&handle, Access::Read) }?;
/// assert_eq!(y.to_vec::<i32>()?, [1, 2, 3]);
/// # }
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct SharedHandle {
    descriptor: MemoryDescriptor,
    text: String,
    description: Description,
}

impl SharedHandle {
    /// The version of the descriptions that this release writes and reads.
    const VERSION: u32 = 1;

    /// The most bytes that a description can have.
    pub const MAX_DESCRIPTION: ByteSize = ByteSize::mib(64);

    /// A handle from the parts that another process sent. The description can end with a line
    /// break. After an error the descriptor is closed.
    ///
    /// A damaged description is [`InvalidArgument`], one of another version is [`Unsupported`], and
    /// one that is too long is [`LimitExceeded`]. The descriptor is checked by the import.
    ///
    /// [`InvalidArgument`]: gangway_core::ErrorKind::InvalidArgument
    /// [`Unsupported`]: gangway_core::ErrorKind::Unsupported
    /// [`LimitExceeded`]: gangway_core::ErrorKind::LimitExceeded
    #[cfg(unix)]
    pub fn new(descriptor: OwnedFd, description: impl AsRef<[u8]>) -> Result<Self> {
        Self::parse(descriptor.into(), description.as_ref())
    }

    fn parse(descriptor: MemoryDescriptor, text: &[u8]) -> Result<Self> {
        let (description, text) = Description::parse(text)?;
        Ok(Self { descriptor, text: text.into(), description })
    }

    /// The descriptor and the description.
    #[cfg(unix)]
    pub fn into_parts(self) -> (OwnedFd, String) {
        (self.descriptor.into(), self.text)
    }

    /// One line of text, with no line break at its end.
    pub fn description(&self) -> &str {
        &self.text
    }

    /// The device that holds the memory. Compare it with each device's
    /// [`uuid`](gangway_core::DeviceInfo::uuid) to find the one to open.
    pub fn device_uuid(&self) -> Option<DeviceUuid> {
        self.description.uuid.and_then(DeviceUuid::new)
    }

    /// The size of the whole allocation, which the descriptor keeps alive.
    pub fn size(&self) -> ByteSize {
        ByteSize::new(self.description.size)
    }
}

#[cfg(unix)]
impl AsFd for SharedHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl fmt::Debug for SharedHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description { backend, tensors, .. } = &self.description;
        write!(f, "SharedHandle({} tensors in {} on {backend:?})", tensors.len(), self.size())
    }
}

/// One of several tensors that are shared together.
#[derive(Debug)]
pub struct NamedTensor {
    /// No other of them has it.
    pub name: String,
    /// The tensor.
    pub tensor: Tensor,
    /// How it is quantised, if it is: the encoding's name, and a block's elements and bytes.
    pub encoding: Option<(String, std::num::NonZeroUsize, usize)>,
}

/// The stamp of `memory`, which `context` has mapped.
fn stamp_of(memory: &Arc<SharedMemory>, context: &Context) -> Result<Tensor> {
    let end = memory.region().len;
    memory.storage(context, end - STAMP_LEN..end).map(Tensor::flat)
}
