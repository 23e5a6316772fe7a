//! The memory behind a tensor and its views.

use super::host::Wrapped;
use super::lease::Mapping;
use super::pool::Block;
use super::{Flavour, Reuse};
use crate::brief_lock::{BriefGuard, BriefLock};
use crate::context::when_no_stream_is_held;
use crate::interop::AdoptedMemory;
use crate::order::{Point, Points, Usage};
use crate::{Context, MemoryKind, Place, refuse};
use gangway_core::{Access, Capability, DeviceAddress, HostAddress, Origin, Region, Result};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};

/// Tells live storages apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StorageId(usize);

pub(crate) struct Storage {
    pub(crate) len: usize,
    pub(super) body: Body,
    usage: BriefLock<Usage>,
    pub(super) mapping: Mutex<Mapping>,
    /// Set once it is in the context's address book.
    pub(super) listed_at: OnceLock<DeviceAddress>,
    /// `None` for pageable memory.
    pub(crate) context: Option<Context>,
}

pub(super) enum Body {
    /// It has no block if it has no bytes.
    Pooled { flavour: Flavour, block: Option<Block> },
    /// Device memory that a capture made.
    Deferred(Box<Deferred>),
    /// The user's own memory, which is registered if there is a context.
    Wrapped(Box<Wrapped>),
    /// Another library's device memory.
    Adopted(Box<AdoptedMemory>),
}

pub(super) struct Deferred {
    /// Unset until it is settled where the bytes go.
    block: OnceLock<Block>,
    origin: Origin,
    capture: u64,
}

impl Storage {
    #[inline]
    pub(super) fn new(
        context: Option<&Context>,
        len: usize,
        body: Body,
        usage: Usage,
    ) -> Arc<Self> {
        Arc::new(Self {
            len,
            body,
            usage: BriefLock::new(usage),
            mapping: Mutex::default(),
            listed_at: OnceLock::new(),
            context: context.cloned(),
        })
    }

    #[inline(always)]
    pub(crate) fn allocate(
        context: &Context,
        flavour: Flavour,
        len: usize,
        reuse: Reuse,
        origin: Origin,
    ) -> Result<Arc<Self>> {
        if len == 0 {
            return Ok(Self::pooled(context, flavour, None, None));
        }
        let pool = context.pool(flavour.kind());
        let (block, behind) = pool.allocate(&context.0.order, flavour, len, reuse, origin)?;
        Ok(Self::pooled(context, flavour, Some(block), behind))
    }

    /// Wraps a block. The work that still uses it counts as a write, so every use will follow it.
    #[inline(always)]
    pub(super) fn pooled(
        context: &Context,
        flavour: Flavour,
        block: Option<Block>,
        behind: Option<Point>,
    ) -> Arc<Self> {
        let mut usage = Usage::default();
        if let Some(point) = behind {
            usage.add(Access::Write, point);
        }
        let len = block.as_ref().map_or(0, |block| block.region.len);

        Self::new(Some(context), len, Body::Pooled { flavour, block }, usage)
    }

    /// Device storage that has no memory until something asks for its region. If only the
    /// recording is left holding it when `capture` ends, it becomes scratch and never gets any.
    pub(crate) fn deferred(
        context: &Context,
        len: usize,
        capture: u64,
        origin: Origin,
    ) -> Arc<Self> {
        let deferred = Box::new(Deferred { block: OnceLock::new(), origin, capture });
        let mut usage = Usage::default();
        usage.unwritten = len > 0;
        Self::new(Some(context), len, Body::Deferred(deferred), usage)
    }

    pub(crate) fn adopted(context: &Context, memory: AdoptedMemory) -> Arc<Self> {
        let len = memory.region().len;
        Self::new(Some(context), len, Body::Adopted(Box::new(memory)), Usage::default())
    }

    #[inline]
    pub(crate) fn id(&self) -> StorageId {
        StorageId(std::ptr::from_ref(self).addr())
    }

    #[inline]
    pub(crate) fn usage(&self) -> BriefGuard<'_, Usage> {
        self.usage.lock()
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        match (&self.body, &self.context) {
            (Body::Pooled { flavour: Flavour::Device, .. }, _)
            | (Body::Deferred(_) | Body::Adopted(_), _) => Place::Device,
            (Body::Pooled { .. }, _) => Place::Pinned,
            (Body::Wrapped(_), Some(_)) => Place::Mapped,
            (Body::Wrapped(_), None) => Place::Pageable,
        }
    }

    #[inline]
    pub(crate) fn is_host(&self) -> bool {
        self.place() != Place::Device
    }

    #[inline]
    pub(crate) fn flavour(&self) -> Option<Flavour> {
        match self.body {
            Body::Pooled { flavour, .. } => Some(flavour),
            Body::Deferred(_) => Some(Flavour::Device),
            Body::Wrapped(_) | Body::Adopted(_) => None,
        }
    }

    pub(crate) fn as_adopted(&self) -> Option<&AdoptedMemory> {
        if let Body::Adopted(memory) = &self.body { Some(memory) } else { None }
    }

    pub(crate) fn is_deferred(&self) -> bool {
        self.len > 0 && matches!(&self.body, Body::Deferred(_)) && self.block().is_none()
    }

    pub(crate) fn was_made_in(&self, capture: u64) -> bool {
        matches!(&self.body, Body::Deferred(deferred) if deferred.capture == capture)
    }

    #[inline]
    fn block(&self) -> Option<&Block> {
        match &self.body {
            Body::Pooled { block, .. } => block.as_ref(),
            Body::Deferred(deferred) => deferred.block.get(),
            Body::Wrapped(_) | Body::Adopted(_) => None,
        }
    }

    #[inline]
    pub(crate) fn check_writable(&self, access: Access) -> Result<()> {
        let allowed = match &self.body {
            Body::Wrapped(wrapped) => wrapped.access,
            Body::Adopted(memory) => memory.access,
            _ => return Ok(()),
        };
        if access.writes() && !allowed.writes() {
            refuse!(ReadOnly, "the tensor is read-only memory, and cannot be written");
        }
        Ok(())
    }

    /// The greatest power of two that a kernel's pointer to `offset` is sure to be a multiple of.
    #[inline]
    pub(crate) fn alignment_at(&self, offset: usize) -> usize {
        let bits = match (&self.body, &self.context) {
            (Body::Wrapped(wrapped), _) => wrapped.address.offset(offset).get() | 4096,
            (Body::Adopted(memory), _) => memory.address.offset(offset).get() as usize | 4096,
            (_, Some(context)) => offset | context.info().limits.alignment.get(),
            (_, None) => offset | 8,
        };
        1 << bits.trailing_zeros()
    }

    /// Where the host finds it, unless it is device memory or has no bytes.
    pub(crate) fn host_address(&self) -> Option<HostAddress> {
        match &self.body {
            Body::Wrapped(wrapped) => Some(wrapped.address),
            _ => self.block()?.host,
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
            Body::Wrapped(wrapped) => Some(Region::new(wrapped.registered()?, self.len)),
            Body::Adopted(memory) => Some(memory.region()),
            _ => Some(self.block()?.region),
        }
    }

    #[cold]
    fn place_now(&self) -> Result<Region> {
        let (Body::Deferred(deferred), Some(context), 1..) = (&self.body, &self.context, self.len)
        else {
            refuse!(WrongPlace, "the device cannot reach a pageable or empty tensor");
        };
        let (pool, order) = (context.pool(MemoryKind::Device), &context.0.order);
        let (fresh, _) =
            pool.allocate(order, Flavour::Device, self.len, Reuse::Idle, deferred.origin)?;
        if let Err(beaten) = deferred.block.set(fresh) {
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
    #[inline(always)]
    fn withdraw(&mut self) -> Option<Points> {
        let context = self.context.as_ref().filter(|context| !context.0.driver.is_forked())?;
        if let Some(address) = self.listed_at.take() {
            context.0.addresses.remove(address);
        }
        // A guard that was forgotten has left the memory with the host.
        let mapping = *self.mapping.get_mut();
        if mapping.is_open() && !self.close_mapping(mapping) {
            return None;
        }
        *self.mapping.get_mut() = Mapping::default();
        Some(self.usage.get_mut().take_unfinished())
    }

    /// Waits for the work in flight and ends any registration. Returns whether the device has let
    /// go of the user's memory. If not, the storage cannot be used again.
    pub(super) fn unregister(&mut self) -> bool {
        let pending = self.withdraw();
        let Body::Wrapped(wrapped) = &mut self.body else { return false };
        let is_over =
            self.context.as_ref().is_none_or(|context| wrapped.unregister(context, pending));
        self.usage.get_mut().stuck = !is_over;
        is_over
    }

    /// The part of dropping that is for memory from no pool.
    #[inline(never)]
    fn give_back(&mut self) {
        let Some(context) = self.context.clone() else { return };
        if let (Body::Adopted(memory), false) = (&self.body, context.0.driver.is_forked()) {
            let (bytes, usage) =
                (memory.address..memory.address.offset(self.len), self.usage.get_mut());
            context.0.addresses.note_given_back(
                &context.0.order,
                bytes,
                usage.conflicts(Access::Write),
            );
        }
        let pending = self.withdraw();
        let body = std::mem::replace(
            &mut self.body,
            Body::Pooled { flavour: Flavour::Device, block: None },
        );
        when_no_stream_is_held(move || match (body, pending) {
            (Body::Adopted(memory), Some(pending)) => memory.give_back(&context, pending),
            (Body::Wrapped(mut wrapped), pending) => {
                let is_over = wrapped.unregister(&context, pending);
                if !is_over {
                    wrapped.leak();
                }
            }
            _ => {}
        });
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Some(flavour) = self.flavour() else { return self.give_back() };
        if let (Some(pending), Some(block), Some(context)) =
            (self.withdraw(), self.block(), &self.context)
        {
            context.pool(flavour.kind()).free(&context.0.order, block, pending);
        }
    }
}
