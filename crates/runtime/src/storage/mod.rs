//! The memory behind a tensor and its views.

mod addresses;
mod adopted;
mod handle;
mod host_access;
mod maker;
mod mapping;
mod residence;
mod shared;
mod user_memory;

pub(crate) use addresses::{AddressBook, Occupancy};
pub(crate) use adopted::Adopted;
pub(crate) use handle::Handle;
pub(crate) use host_access::HostAccess;
pub(crate) use maker::Maker;
pub(crate) use residence::{Holdings, Memory, Residence, Saved};
pub(crate) use shared::{SharedBlock, SharedId, SharedMappings, SharedMemory, Source};
pub(crate) use user_memory::{Lender, UserMemory};

use crate::context::Context;
use crate::driver::ForkSafe;
use crate::order::{Extent, Rare, SyncPoint, Urgency, Usage, UsageLock, Use, VectorClock};
use crate::pool::{Block, MemoryKind, PoolKind, Request, Reuse};
use crate::refuse;
use crate::sync::{Mutex, rank};
use addresses::Listing;
use gangway_core::{Access, HostAddress, Origin, Region, Result};
use mapping::Mapping;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// Where a tensor's bytes are. [`Tensor::context`](crate::Tensor::context) says for which device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// Ordinary host memory. Copies are staged, and kernels cannot reach it.
    Pageable,
    /// Page-locked host memory, for feeding the device.
    Pinned,
    /// Page-locked host memory that the device computes on where it lies.
    Mapped,
    /// The device's own memory.
    Device,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pageable => "pageable",
            Self::Pinned => "pinned",
            Self::Mapped => "mapped",
            Self::Device => "device",
        })
    }
}

/// Tells live storages apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StorageId(usize);

impl StorageId {
    /// A name for an alias. It is odd, so it is no storage's address, and it is never used again.
    pub(crate) fn fresh_name() -> Self {
        Self((crate::unique_id() as usize) << 1 | 1)
    }
}

pub(crate) type SharedStorage = Arc<ForkSafe<Storage>>;

pub(crate) struct Storage {
    pub(crate) len: usize,
    pub(crate) backing: Backing,
    pub(crate) usage: UsageLock,
    mapping: Mutex<rank::HostAccess, Rare<Mapping>>,
    listing: Listing,
    /// Set once it is growable or has joined a group. Its memory is then this one's.
    /// The storage's destructor takes it, which spares plain storages a call.
    residence: ManuallyDrop<OnceLock<Box<Residence>>>,
    /// The capture of the graphed function whose body made it.
    pub(crate) made_in: Option<u64>,
    /// `None` for pageable memory.
    pub(crate) context: Option<Context>,
}

pub(crate) enum Backing {
    /// It has no block if it has no bytes.
    Pooled { kind: PoolKind, block: Option<Block> },
    /// Device memory that a capture made.
    Deferred(Box<Deferred>),
    /// The user's own memory, which is registered if there is a context.
    User(Box<UserMemory>),
    /// Another library's device memory.
    Adopted(Box<Adopted>),
    /// Device memory that is shareable or imported.
    Shared(Box<SharedBlock>),
    /// Another name for a storage. It has no memory or usage of its own: tensors use the target's.
    Alias(SharedStorage, StorageId),
}

/// Memory that gets a block only when something asks for its region. If only the tape holds it when
/// its capture ends, it becomes scratch and never gets one.
pub(crate) struct Deferred {
    pub(crate) block: OnceLock<Block>,
    pub(crate) origin: Origin,
}

impl Storage {
    /// `behind` is work that still uses the memory. It counts as a write, so every use follows it.
    #[inline(always)]
    pub(crate) fn new(
        context: Option<&Context>,
        len: usize,
        backing: Backing,
        behind: Option<SyncPoint>,
    ) -> SharedStorage {
        Self::make(context.map(|it| it.for_this_thread().clone()), len, backing, behind, false)
    }

    /// Device memory that `work` fills. `context` is [this thread's handle](Context::for_this_thread).
    #[inline(always)]
    pub(crate) fn filled_by(
        context: Context,
        block: Block,
        work: Option<SyncPoint>,
    ) -> SharedStorage {
        let backing = Backing::Pooled { kind: PoolKind::Device, block: Some(block) };
        Self::make(Some(context), block.region.len, backing, work, true)
    }

    #[inline(always)]
    fn make(
        context: Option<Context>,
        len: usize,
        backing: Backing,
        behind: Option<SyncPoint>,
        was_written: bool,
    ) -> SharedStorage {
        let (born, made_in) =
            (context.as_ref().map(|it| it.driver().generation()), Maker::current());
        // `Arc::new` would build it on the stack and then copy it.
        let room = Arc::into_raw(Arc::<ForkSafe<Self>>::new_uninit()).cast_mut();
        let mut usage = Usage::behind(behind);
        usage.was_written = was_written;
        usage.unwritten = len > 0 && matches!(backing, Backing::Deferred(_));
        let (usage, (mapping, listing, residence)) = (UsageLock::new(usage), Default::default());
        let storage = Self { len, backing, usage, mapping, listing, residence, made_in, context };
        // SAFETY: nothing else refers to the fresh allocation, which the write initialises.
        unsafe {
            (*room).write(ForkSafe::born_in(born, storage));
            Arc::from_raw(room).assume_init()
        }
    }

    /// Storage from one of the context's pools. The request can be for no bytes.
    #[inline(always)]
    pub(crate) fn allocate(context: &Context, request: Request) -> Result<SharedStorage> {
        let Request { kind, len, .. } = request;
        if len == 0 {
            return Ok(Self::new(Some(context), len, Backing::Pooled { kind, block: None }, None));
        }
        let (block, behind) = context.pool(kind.memory()).allocate(request)?;
        Ok(Self::new(Some(context), len, Backing::Pooled { kind, block: Some(block) }, behind))
    }

    #[inline]
    pub(crate) fn id(&self) -> StorageId {
        StorageId(std::ptr::from_ref(self).addr())
    }

    #[inline]
    pub(crate) fn used(&self, access: Access) -> Use<'_> {
        Use { usage: &self.usage, access, extent: Extent::Whole, lead: 0 }
    }

    /// A use of `bytes` alone.
    #[inline]
    pub(crate) fn used_in(&self, bytes: Range<usize>, access: Access) -> Use<'_> {
        Use { extent: Extent::of(bytes, self.len), ..self.used(access) }
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        match (&self.backing, &self.context) {
            (Backing::Pooled { kind: PoolKind::Pinned(_), .. }, _) => Place::Pinned,
            (Backing::User(_), Some(_)) => Place::Mapped,
            (Backing::User(_), None) => Place::Pageable,
            _ => Place::Device,
        }
    }

    #[inline]
    pub(crate) fn is_host(&self) -> bool {
        self.place() != Place::Device
    }

    pub(crate) fn deferred(&self) -> Option<&Deferred> {
        if let Backing::Deferred(deferred) = &self.backing { Some(deferred) } else { None }
    }

    #[inline(always)]
    fn block(&self) -> Option<&Block> {
        match &self.backing {
            Backing::Pooled { block, .. } => block.as_ref(),
            _ => self.deferred()?.block.get(),
        }
    }

    #[inline(always)]
    pub(crate) fn check_writable(&self, access: Access) -> Result<()> {
        let allowed = match &self.backing {
            Backing::User(memory) => memory.access,
            Backing::Adopted(memory) => memory.access,
            Backing::Shared(block) => block.memory.access(),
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
        let bits = match (&self.backing, &self.context) {
            (Backing::User(memory), _) => memory.address.offset(offset).get() | 4096,
            (Backing::Adopted(memory), _) => memory.address.offset(offset).get() as usize | 4096,
            (_, Some(context)) => offset | context.info().limits.alignment.get(),
            (_, None) => offset | 8,
        };
        1 << bits.trailing_zeros()
    }

    /// Where the host finds it, unless it is device memory or has no bytes.
    pub(crate) fn host_address(&self) -> Option<HostAddress> {
        match &self.backing {
            Backing::User(memory) => Some(memory.address),
            _ => self.block()?.host,
        }
    }

    /// All of it, as the backend knows it. Deferred storage gets its memory now. Some rows may be
    /// [uncommitted](Self::check_committed), and it holds only for the present [`Epoch`].
    ///
    /// [`Epoch`]: crate::context::Epoch
    #[inline]
    pub(crate) fn region(&self) -> Result<Region> {
        match (self.fixed_region(), self.residence()) {
            (_, Some(residence)) => residence.region(),
            (region, None) => region.map_or_else(|| self.place_now(), Ok),
        }
    }

    /// Like [`region`](Self::region), unless it has no memory yet, or is growable or grouped.
    #[inline(always)]
    pub(crate) fn fixed_region(&self) -> Option<Region> {
        match &self.backing {
            _ if self.residence().is_some() => None,
            Backing::Pooled { block: Some(block), .. } => Some(block.region),
            _ => self.placed_region(),
        }
    }

    fn placed_region(&self) -> Option<Region> {
        match &self.backing {
            Backing::User(memory) => Some(Region::new(memory.registered()?, self.len)),
            Backing::Adopted(adopted) => Some(adopted.memory.get()),
            Backing::Shared(block) => block.region(),
            _ => Some(self.block()?.region),
        }
    }

    #[cold]
    fn place_now(&self) -> Result<Region> {
        let (Some(deferred), Some(context), len @ 1..) = (self.deferred(), &self.context, self.len)
        else {
            refuse!(WrongPlace, "the device cannot reach a pageable or empty tensor");
        };
        let (pool, origin) = (context.pool(MemoryKind::Device), deferred.origin);
        let (fresh, _) =
            pool.allocate(Request { kind: PoolKind::Device, len, reuse: Reuse::Idle, origin })?;
        if let Err(beaten) = deferred.block.set(fresh) {
            pool.free(&beaten, VectorClock::default());
        }
        self.region()
    }

    /// Takes it out of the address book and ends any host access, but frees nothing. Returns the
    /// work that still uses it, or `None` if the memory must never be reused.
    #[inline(always)]
    fn withdraw(&mut self) -> Option<VectorClock> {
        let pending = self.usage.get_mut().take_unfinished();
        if self.listing.is_listed() {
            let is_adopted = matches!(self.backing, Backing::Adopted(_));
            AddressBook::unlist(self, is_adopted.then_some(&pending));
        }
        // A guard that was forgotten has left the memory with the host.
        (self.mapping.get_mut().is_none() || self.close_mapping()).then_some(pending)
    }

    /// Releases user, adopted or shared memory once `pending` has finished, or leaks it if that is `None`.
    #[inline(never)]
    fn give_back(&mut self, pending: Option<VectorClock>) {
        if let Some(block) = self.shared() {
            block.unlist(pending.as_ref());
        }
        let Some(tracker) = self.context.as_ref().map(Context::tracker) else { return };
        let nothing = Backing::Pooled { kind: PoolKind::Device, block: None };
        match (std::mem::replace(&mut self.backing, nothing), pending) {
            (Backing::Adopted(memory), Some(pending)) => memory.give_back(tracker, pending),
            (backing, Some(pending)) => tracker.release(pending, backing, Urgency::Now),
            (backing, None) => std::mem::forget(backing),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let pending = self.withdraw();
        let kind = match self.backing {
            _ if self.residence().is_some() => return self.vacate(pending),
            Backing::Pooled { kind, .. } => kind,
            Backing::Deferred(_) => PoolKind::Device,
            _ => return self.give_back(pending),
        };
        if let (Some(pending), Some(block), Some(context)) = (pending, self.block(), &self.context)
        {
            context.pool(kind.memory()).free(block, pending);
        }
    }
}
