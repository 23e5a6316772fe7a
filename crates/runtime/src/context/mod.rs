//! One open device: the parts that its streams, tensors and graphs share.

mod epoch;
mod memory;
mod options;
mod restrictions;
mod stats;

pub use options::ContextOptions;
pub use restrictions::CaptureMode;
pub use stats::{CopyStats, GraphStats, Stats};

pub(crate) use epoch::Epoch;
pub(crate) use restrictions::{Effect, Reason, Restriction};

use crate::driver::{ByteTable, Driver, ForkSafe};
use crate::order::Tracker;
use crate::pool::{DevicePool, MemoryKind, Pool};
use crate::sync::{PerThread, SpinGuard, SpinLock, ThreadSlot, rank};
use gangway_core::{
    Backend, ByteSize, Capabilities, Capability, DeviceInfo, Error, MemoryInfo, Result,
};
use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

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
pub struct Context(Arc<Handle>);

/// Every tensor counts a reference to its context. So that threads do not contend for that count,
/// each gets a handle of its own, and the counts lie on other cache lines than the fields.
#[repr(align(128))]
struct Handle {
    parts: Arc<ForkSafe<Parts>>,
    /// `None` in a handle that is itself one thread's.
    per_thread: Option<Box<PerThread<Context>>>,
}

/// The fields are dropped after the device has gone idle.
struct Parts {
    driver: Arc<Driver>,
    tracker: Arc<Tracker>,
    device_pool: Pool,
    pinned_pool: Pool,
    /// Present when the backend cannot fill.
    byte_table: Option<ByteTable>,
    global_captures: AtomicUsize,
    epochs: epoch::Epochs,
    /// Each thread's counts of copies and of graph work.
    counts: PerThread<SpinLock<rank::Leaf, Stats>>,
    on_trim: std::sync::OnceLock<fn(&Context) -> ByteSize>,
    /// The state of the floors above, one value of each type.
    extensions: boxcar::Vec<Box<dyn Any + Send + Sync>>,
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.tracker.close();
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
        let pool = options.pool_for(&driver.info)?;
        let (tracker, can_fill) =
            (Tracker::new(driver.clone()), driver.info.supports(Capability::Fill));
        // SAFETY: the parts close the tracker, which waits for all work, before they drop these.
        // The options choose the expandable pool only where there is virtual memory.
        let parts = unsafe {
            Parts {
                byte_table: (!can_fill).then(|| ByteTable::new(&driver)).transpose()?,
                device_pool: Pool::new(
                    tracker.clone(),
                    MemoryKind::Device,
                    options.device_cap,
                    pool,
                ),
                pinned_pool: Pool::new(
                    tracker.clone(),
                    MemoryKind::Pinned,
                    options.pinned_cap,
                    DevicePool::Fixed,
                ),
                global_captures: AtomicUsize::new(0),
                epochs: epoch::Epochs::new(),
                counts: PerThread::default(),
                on_trim: Default::default(),
                extensions: boxcar::Vec::new(),
                driver: driver.clone(),
                tracker,
            }
        };
        let parts = Arc::new(ForkSafe::new(&*driver, parts));
        Ok(Self(Arc::new(Handle { parts, per_thread: Some(Box::default()) })))
    }

    /// What the device is and can do.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        &self.driver().info
    }

    /// Whether the device has `capability`.
    pub fn supports(&self, capability: Capability) -> bool {
        self.info().supports(capability)
    }

    /// The driver's figures for device memory. What this context has cached does not count as free.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.driver().call(|backend| backend.allocator().memory_info())
    }

    /// Waits for all the work on all of this context's streams.
    pub fn synchronize(&self) -> Result<()> {
        self.check("synchronize", Effect::Blocks)?;
        self.tracker().wait_all(&self.tracker().unfinished())?;
        self.tracker().collect();
        Ok(())
    }

    /// Counts of memory, copies and graph work.
    pub fn stats(&self) -> Stats {
        let (parts, mut stats) = (self.parts(), Stats::default());
        if self.driver().check_process().is_ok() {
            (stats.device, stats.pinned) = (parts.device_pool.stats(), parts.pinned_pool.stats());
            parts.counts.iter().for_each(|counts| stats.add_thread(&counts.lock()));
        }
        stats
    }

    #[inline]
    fn parts(&self) -> &Parts {
        &self.0.parts
    }

    /// Tells live contexts apart.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0.parts).addr()
    }

    /// The same context, as a handle that this thread can clone with no contention.
    #[inline]
    pub(crate) fn for_this_thread(&self) -> &Self {
        let Some(per_thread) = &self.0.per_thread else { return self };
        let make = || Self(Arc::new(Handle { parts: self.0.parts.clone(), per_thread: None }));
        per_thread.get_or(ThreadSlot::current(), make)
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.parts().driver
    }

    #[inline]
    pub(crate) fn tracker(&self) -> &Arc<Tracker> {
        &self.parts().tracker
    }

    #[inline]
    pub(crate) fn pool(&self, kind: MemoryKind) -> &Pool {
        match kind {
            MemoryKind::Device => &self.parts().device_pool,
            MemoryKind::Pinned => &self.parts().pinned_pool,
        }
    }

    #[inline]
    pub(crate) fn byte_table(&self) -> Option<&ByteTable> {
        self.parts().byte_table.as_ref()
    }

    /// This thread's counts.
    pub(crate) fn counts(&self) -> SpinGuard<'_, rank::Leaf, Stats> {
        self.parts().counts.local().lock()
    }

    /// This context's one value of type `T`, which must not hold the context.
    pub(crate) fn extension<T: Any + Default + Send + Sync>(&self) -> &T {
        let extensions = &self.parts().extensions;
        loop {
            // Two threads may each add one. Both then take the first, once it can be seen.
            let mut in_order = (0..).map_while(|index| extensions.get(index));
            if let Some(found) = in_order.find_map(|extension| extension.downcast_ref()) {
                return found;
            }
            match extensions.iter().any(|(_, extension)| extension.is::<T>()) {
                true => std::thread::yield_now(),
                false => _ = extensions.push(Box::new(T::default())),
            }
        }
    }

    pub(crate) fn require(&self, capability: Capability, what: &str) -> Result<()> {
        if self.supports(capability) { Ok(()) } else { Err(Error::unsupported(what)) }
    }

    pub(crate) fn require_all(&self, capabilities: Capabilities) -> Result<()> {
        let missing = capabilities.iter().find(|&capability| !self.supports(capability));
        missing.map_or(Ok(()), |missing| Err(Error::unsupported(format_args!("`{missing}`"))))
    }
}

/// Two contexts are equal if one is a clone of the other. Opening a device twice gives two.
impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.info())
    }
}
