//! The memory behind a tensor and its views.

use super::host::Wrapped;
use super::lease::Mapping;
use super::pool::Block;
use super::{Flavour, Reuse};
use crate::order::{Point, Points, Usage};
use crate::{Context, Place, refuse};
use gangway_core::{Access, Capability, DeviceAddress, HostAddress, Origin, Region, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::sync::{Arc, OnceLock};

/// Tells live storages apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StorageId(usize);

pub(crate) struct Storage {
    pub(crate) len: usize,
    pub(super) body: Body,
    usage: Mutex<Usage>,
    pub(super) lease_ended: Condvar,
    pub(super) mapping: Mutex<Mapping>,
    /// Set once it is in the context's address book.
    pub(super) listed_at: OnceLock<DeviceAddress>,
    /// `None` for pageable memory.
    pub(crate) context: Option<Context>,
}

pub(super) enum Body {
    Pooled {
        flavour: Flavour,
        /// Unset if there are no bytes, or if a capture has yet to settle where they go.
        block: OnceLock<Block>,
        origin: Origin,
        /// The capture that made it.
        capture: Option<u64>,
    },
    /// The user's own memory, which is registered if there is a context.
    Wrapped(Box<Wrapped>),
}

impl Storage {
    pub(super) fn new(
        context: Option<&Context>,
        len: usize,
        body: Body,
        usage: Usage,
    ) -> Arc<Self> {
        Arc::new(Self {
            len,
            body,
            usage: Mutex::new(usage),
            lease_ended: Condvar::new(),
            mapping: Mutex::default(),
            listed_at: OnceLock::new(),
            context: context.cloned(),
        })
    }

    #[inline]
    pub(crate) fn allocate(
        context: &Context,
        flavour: Flavour,
        len: usize,
        reuse: Reuse,
        origin: Origin,
    ) -> Result<Arc<Self>> {
        if len == 0 {
            return Ok(Self::pooled(context, flavour, None, None, origin));
        }
        let pool = context.pool(flavour.kind());
        let (block, behind) = pool.allocate(&context.0.order, flavour, len, reuse, origin)?;
        Ok(Self::pooled(context, flavour, Some(block), behind, origin))
    }

    /// Wraps a block. The work that still uses it counts as a write, so every use will follow it.
    #[inline]
    pub(super) fn pooled(
        context: &Context,
        flavour: Flavour,
        block: Option<Block>,
        behind: Option<Point>,
        origin: Origin,
    ) -> Arc<Self> {
        let mut usage = Usage::default();
        if let Some(point) = behind {
            usage.add(Access::Write, point);
        }
        let len = block.as_ref().map_or(0, |block| block.region.len);
        let block = block.map_or_else(OnceLock::new, OnceLock::from);
        Self::new(Some(context), len, Body::Pooled { flavour, block, origin, capture: None }, usage)
    }

    /// Device storage that has no memory until something asks for its region. If only the
    /// recording is left holding it when `capture` ends, it becomes scratch and never gets any.
    pub(crate) fn deferred(
        context: &Context,
        len: usize,
        capture: u64,
        origin: Origin,
    ) -> Arc<Self> {
        let (flavour, block, capture) = (Flavour::Device, OnceLock::new(), Some(capture));
        let mut usage = Usage::default();
        usage.unwritten = len > 0;
        Self::new(Some(context), len, Body::Pooled { flavour, block, origin, capture }, usage)
    }

    #[inline]
    pub(crate) fn id(&self) -> StorageId {
        StorageId(std::ptr::from_ref(self).addr())
    }

    #[inline]
    pub(crate) fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock()
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        match (&self.body, &self.context) {
            (Body::Pooled { flavour: Flavour::Device, .. }, _) => Place::Device,
            (Body::Pooled { .. }, _) => Place::Pinned,
            (Body::Wrapped(_), Some(_)) => Place::Mapped,
            (Body::Wrapped(_), None) => Place::Pageable,
        }
    }

    #[inline]
    pub(crate) fn is_host(&self) -> bool {
        !matches!(self.body, Body::Pooled { flavour: Flavour::Device, .. })
    }

    pub(crate) fn flavour(&self) -> Option<Flavour> {
        match self.body {
            Body::Pooled { flavour, .. } => Some(flavour),
            Body::Wrapped(_) => None,
        }
    }

    pub(crate) fn is_deferred(&self) -> bool {
        self.len > 0 && matches!(&self.body, Body::Pooled { block, .. } if block.get().is_none())
    }

    pub(crate) fn was_made_in(&self, capture: u64) -> bool {
        matches!(self.body, Body::Pooled { capture: Some(maker), .. } if maker == capture)
    }

    #[inline]
    pub(crate) fn check_writable(&self, access: Access) -> Result<()> {
        match &self.body {
            Body::Wrapped(wrapped) if access.writes() && !wrapped.access.writes() => {
                refuse!(ReadOnly, "the tensor is read-only memory, and cannot be written")
            }
            _ => Ok(()),
        }
    }

    /// The greatest power of two that a kernel's pointer to `offset` is sure to be a multiple of.
    #[inline]
    pub(crate) fn alignment_at(&self, offset: usize) -> usize {
        let bits = match (&self.body, &self.context) {
            (Body::Wrapped(wrapped), _) => wrapped.address.offset(offset).get() | 4096,
            (Body::Pooled { .. }, Some(context)) => offset | context.info().limits.alignment.get(),
            (Body::Pooled { .. }, None) => offset | 8,
        };
        1 << bits.trailing_zeros()
    }

    /// Where the host finds it, unless it is device memory or has no bytes.
    pub(crate) fn host_address(&self) -> Option<HostAddress> {
        match &self.body {
            Body::Pooled { block, .. } => block.get()?.host,
            Body::Wrapped(wrapped) => Some(wrapped.address),
        }
    }

    /// All of it, as the backend knows it. Deferred storage gets its memory now.
    #[inline]
    pub(crate) fn region(&self) -> Result<Region> {
        match self.placed_region() {
            Some(region) => Ok(region),
            None => self.place_now(),
        }
    }

    #[inline]
    pub(super) fn placed_region(&self) -> Option<Region> {
        match &self.body {
            Body::Pooled { block, .. } => Some(block.get()?.region),
            Body::Wrapped(wrapped) => Some(Region::new(wrapped.registered()?, self.len)),
        }
    }

    #[cold]
    fn place_now(&self) -> Result<Region> {
        let (&Body::Pooled { flavour, ref block, origin, .. }, Some(context), 1..) =
            (&self.body, &self.context, self.len)
        else {
            refuse!(WrongPlace, "the device cannot reach a pageable or empty tensor");
        };
        let (pool, order) = (context.pool(flavour.kind()), &context.0.order);
        let (fresh, _) = pool.allocate(order, flavour, self.len, Reuse::Idle, origin)?;
        if let Err(beaten) = block.set(fresh) {
            pool.free(order, &beaten, Default::default());
        }
        self.region()
    }

    /// Where a kernel finds its first byte.
    pub(crate) fn kernel_address(&self) -> Result<DeviceAddress> {
        let Some(context) = &self.context else {
            refuse!(WrongPlace, "kernels cannot reach pageable memory: pin it or register it");
        };
        context.0.driver.check()?;
        context.require(Capability::DeviceAddresses, "device addresses")?;
        if self.len == 0 {
            return Ok(DeviceAddress::NULL);
        }
        context.kernel_address(self.region()?, self.place())
    }
}

impl Context {
    /// Where a kernel finds `region`, which is this context's live memory at `place`.
    pub(crate) fn kernel_address(&self, region: Region, place: Place) -> Result<DeviceAddress> {
        // SAFETY: the memory is live, and each arm is given its own sort.
        let base = self.0.driver.call(|backend| unsafe {
            match place {
                Place::Device => backend.allocator().device_address(region.memory),
                _ => backend.host().kernel_address(region.memory),
            }
        })?;
        Ok(base.offset(region.offset))
    }
}

impl Storage {
    /// Ends all that the context knows of it, short of freeing. Returns the work that still uses
    /// it, or `None` if the memory must never be reused.
    #[inline]
    fn withdraw(&mut self) -> Option<Points> {
        let context = self.context.as_ref().filter(|context| !context.0.driver.is_forked())?;
        if let Some(address) = self.listed_at.take() {
            context.0.addresses.remove(address);
        }
        // A guard that was forgotten has left the memory with the host.
        let mapping = *self.mapping.get_mut();
        if !self.close_mapping(mapping) {
            return None;
        }
        *self.mapping.get_mut() = Mapping::default();
        Some(self.usage.get_mut().conflicts(Access::Write).clone())
    }

    /// Waits for the work in flight and ends any registration. Returns whether the device has let
    /// go of the user's memory.
    pub(super) fn unregister(&mut self) -> bool {
        let pending = self.withdraw();
        match (&mut self.body, &self.context, pending) {
            (Body::Wrapped(wrapped), Some(context), Some(pending)) => {
                context.0.order.drain(&pending) && wrapped.unregister(context)
            }
            (_, context, _) => context.is_none(),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Body::Pooled { flavour, .. } = self.body {
            if let (Some(pending), Body::Pooled { block, .. }, Some(context)) =
                (self.withdraw(), &self.body, &self.context)
                && let Some(block) = block.get()
            {
                context.pool(flavour.kind()).free(&context.0.order, block, pending);
            }
        } else if let (false, Body::Wrapped(wrapped)) = (self.unregister(), &mut self.body) {
            wrapped.leak();
        }
    }
}
