//! One open device, and the state that its streams, tensors and graphs share.

mod postponed;
mod restrictions;
mod retired;

pub(crate) use postponed::{postponing, when_no_stream_is_held};
pub(crate) use restrictions::{Effect, Reason, Restriction};

use crate::driver::{Driver, Owned};
use crate::graph::ScratchPools;
use crate::interop::SharedStreams;
use crate::memory::{AddressBook, Counters, Pool};
use crate::order::{Order, Points};
use crate::stream::Builtins;
use crate::{LiveBlock, MemoryKind, Stats};
use gangway_core::{
    Backend, ByteSize, Capability, DeviceInfo, Error, MemoryInfo, Result, StreamHandle,
};
use parking_lot::Mutex;
use restrictions::Restrictions;
use retired::Retired;
use std::fmt;
use std::sync::Arc;

/// One open device, with its memory pools. Clones are the same context.
///
/// Everything made from a context keeps it alive, so handles can be dropped in any order and on
/// any thread. Dropping the last one waits for the device.
///
/// ```
/// use gangway::{ByteSize, DType};
///
/// let ctx = gangway::open("sim")?;
/// let x = ctx.empty([256], DType::F32)?;
/// assert_eq!(ctx.stats().device.live, ByteSize::kib(1));
/// drop(x); // back to the pool
/// ctx.trim()?; // back to the driver
/// assert_eq!(ctx.stats().device.reserved, ByteSize::ZERO);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Shared>);

/// The fields are dropped in this order, after the device has gone idle.
pub(crate) struct Shared {
    retired: Retired,
    /// Other libraries' things, which need no order among themselves.
    adoptions: Retired,
    pub(crate) builtins: Builtins,
    device_pool: Pool,
    pinned_pool: Pool,
    pub(crate) order: Order,
    /// Streams that serve only to capture foreign work.
    pub(crate) capture_streams: Mutex<Vec<Owned<StreamHandle>>>,
    pub(crate) shared_streams: SharedStreams,
    pub(crate) restrictions: Restrictions,
    pub(crate) scratch_pools: ScratchPools,
    pub(crate) addresses: AddressBook,
    pub(crate) counters: Counters,
    pub(crate) driver: Arc<Driver>,
}

/// Settings for a [`Context`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContextOptions {
    device_cap: Option<ByteSize>,
    pinned_cap: Option<ByteSize>,
}

impl ContextOptions {
    /// No caps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits how much memory of `kind` the context holds, cached memory included.
    #[must_use]
    pub fn cap(self, kind: MemoryKind, cap: ByteSize) -> Self {
        match kind {
            MemoryKind::Device => Self { device_cap: Some(cap), ..self },
            MemoryKind::Pinned => Self { pinned_cap: Some(cap), ..self },
        }
    }
}

impl Context {
    /// A context on any backend, such as one from another crate.
    pub fn new(backend: Backend) -> Result<Self> {
        Self::with_options(backend, &ContextOptions::new())
    }

    /// Like [`new`](Self::new), with settings.
    pub fn with_options(backend: Backend, options: &ContextOptions) -> Result<Self> {
        let driver = Driver::new(backend)?;
        Ok(Self(Arc::new(Shared {
            retired: Retired::default(),
            adoptions: Retired::default(),
            builtins: Builtins::default(),
            device_pool: Pool::new(driver.clone(), MemoryKind::Device, options.device_cap),
            pinned_pool: Pool::new(driver.clone(), MemoryKind::Pinned, options.pinned_cap),
            order: Order::new(driver.clone()),
            capture_streams: Mutex::default(),
            shared_streams: SharedStreams::default(),
            restrictions: Restrictions::default(),
            scratch_pools: ScratchPools::default(),
            addresses: AddressBook::default(),
            counters: Counters::default(),
            driver,
        })))
    }

    /// What the device is and can do.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.driver.info
    }

    /// Whether the device has `capability`.
    pub fn supports(&self, capability: Capability) -> bool {
        self.info().supports(capability)
    }

    /// The driver's figures for device memory. What this context has cached does not count as free.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.0.driver.call(|backend| backend.allocator().memory_info())
    }

    /// The cap on memory of `kind`, if one was set.
    pub fn cap(&self, kind: MemoryKind) -> Option<ByteSize> {
        self.pool(kind).cap()
    }

    /// Waits for all the work on all of this context's streams.
    pub fn synchronize(&self) -> Result<()> {
        self.check("synchronize", Effect::Blocks)?;
        self.0.order.include_all_unseen();
        self.0.order.wait_all(&self.0.order.unfinished())?;
        self.collect_retired();
        Ok(())
    }

    /// Gives cached device and pinned memory back to the driver, and returns how much. Memory that
    /// unfinished work uses stays.
    pub fn trim(&self) -> Result<ByteSize> {
        Ok(self.trim_pinned()? + self.0.device_pool.trim(&self.0.order)?)
    }

    /// Like [`trim`](Self::trim), for pinned memory alone.
    pub fn trim_pinned(&self) -> Result<ByteSize> {
        self.check("trim", Effect::Blocks)?;
        self.collect_retired();
        self.0.pinned_pool.trim(&self.0.order)
    }

    /// Exact counts of memory, copies and graph work.
    pub fn stats(&self) -> Stats {
        self.0.counters.read(self.0.device_pool.stats(), self.0.pinned_pool.stats())
    }

    /// Every live block of device and pinned memory, largest first, for hunting a leak.
    pub fn live_blocks(&self) -> Vec<LiveBlock> {
        let mut blocks = self.0.device_pool.live_blocks();
        blocks.extend(self.0.pinned_pool.live_blocks());
        blocks.sort_by_key(|block| std::cmp::Reverse(block.size));
        blocks
    }

    #[inline]
    pub(crate) fn pool(&self, kind: MemoryKind) -> &Pool {
        match kind {
            MemoryKind::Device => &self.0.device_pool,
            MemoryKind::Pinned => &self.0.pinned_pool,
        }
    }

    /// Fails if the device is unusable, or if this thread may not make such a call now.
    #[inline]
    pub(crate) fn check(&self, call: &str, effect: Effect) -> Result<()> {
        self.0.driver.check()?;
        if self.0.restrictions.any() { self.0.restrictions.check(call, effect) } else { Ok(()) }
    }

    pub(crate) fn require(&self, capability: Capability, what: &str) -> Result<()> {
        if self.supports(capability) { Ok(()) } else { Err(Error::unsupported(what)) }
    }

    /// Drops `resource` once no work can be using it.
    pub(crate) fn retire(&self, resource: impl Send + 'static) {
        if !self.0.driver.is_forked() {
            self.0.retired.add(&self.0.order, self.0.order.unfinished(), Box::new(resource));
        }
    }

    /// Like [`retire`](Self::retire), for an adoption that only `users` use.
    pub(crate) fn retire_adoption(&self, mut users: Points, resource: impl Send + 'static) {
        users.retain(|point| !self.0.order.is_complete(point));
        if !users.is_empty() && !self.0.driver.is_forked() {
            self.0.adoptions.add(&self.0.order, users, Box::new(resource));
        }
    }

    pub(crate) fn collect_retired(&self) {
        self.0.retired.collect(&self.0.order);
        self.0.adoptions.collect_in_any_order(&self.0.order);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.driver.is_forked() {
            return;
        }
        if self.order.drain(&self.order.unfinished()) {
            self.order.dismiss_sleepers();
        } else {
            self.driver.abandon();
        }
    }
}

/// Two contexts are equal if one is a clone of the other. Opening a device twice gives two.
impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.info())
    }
}
