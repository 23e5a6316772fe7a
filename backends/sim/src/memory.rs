//! The bytes behind an allocation, and which of them were written.

use crate::history::shared;
use crate::raw::Label;
use crate::shared_file::SharedFile;
use gangway_core::{Access, ByteSize, HostAddress, HostCaching, Origin, Result};
use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;
use rangemap::RangeMap;
use std::alloc::Layout;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

/// What the host finds in each byte that was never written. As a float of any width it is a NaN.
pub const POISON: u8 = 0xff;

/// The alignment of every allocation, and no more, so that code which counts on more fails.
const ALIGNMENT: usize = 256;

/// Zeroed heap memory whose pages cost nothing until they are written.
#[derive(Debug)]
pub(crate) struct Storage {
    base: HostAddress,
    layout: Layout,
}

impl Storage {
    pub(crate) fn new(len: usize) -> Option<Self> {
        // Asking the allocator for the alignment would make it write all the zeros itself.
        let layout = Layout::array::<u8>(len.checked_add(ALIGNMENT)?).ok()?;
        // SAFETY: the layout's size is not zero.
        let base = unsafe { std::alloc::alloc_zeroed(layout) };
        (!base.is_null()).then(|| Self { base: HostAddress::new(base), layout })
    }

    /// The first address that lies as far past an aligned one as `like` does.
    pub(crate) fn start(&self, like: usize) -> HostAddress {
        self.base.offset(like.wrapping_sub(self.base.get()) % ALIGNMENT)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { std::alloc::dealloc(self.base.as_ptr(), self.layout) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Device,
    Pinned(HostCaching),
    Registered(Access),
}

/// One owner's part of an allocation: a tensor, as a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(crate) bytes: Range<usize>,
    /// Tells this owner from earlier ones of the same bytes.
    pub(crate) generation: u64,
    pub(crate) origin: Option<Origin>,
}

/// The part of an allocation that running work shares.
#[derive(Debug)]
pub(crate) struct Memory {
    pub(crate) kind: MemoryKind,
    pub(crate) len: usize,
    /// The bytes that work uses.
    pub(crate) device_view: HostAddress,
    /// The bytes that the host uses. They are the same ones, unless the memory is not coherent.
    pub(crate) host_view: HostAddress,
    /// How often the host's view was brought up to date.
    pub(crate) refreshes: Mutex<u64>,
    /// The generation that last wrote each byte. Any other generation sees the byte as unwritten,
    /// so reissuing a block changes nothing that its last owner's queued work will read.
    written: Mutex<RangeMap<usize, u64>>,
    /// The call that made it, if it is raw memory.
    pub(crate) label: Option<Label>,
    _storage: Vec<Storage>,
    /// What a reservation or shared memory has in place of storage.
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix gives its pages back"))]
    mapping: Option<MmapRaw>,
    is_read_only: AtomicBool,
}

impl Memory {
    /// Memory with a view at `host_view`, which `storage` or the caller keeps alive, and a second
    /// view for work unless it is `coherent`.
    pub(crate) fn new(
        kind: MemoryKind,
        len: usize,
        host_view: HostAddress,
        storage: Option<Storage>,
        coherent: bool,
    ) -> Option<Self> {
        let second = if coherent { None } else { Some(Storage::new(len)?) };
        Some(Self {
            kind,
            len,
            device_view: second.as_ref().map_or(host_view, |second| second.start(host_view.get())),
            host_view,
            refreshes: Mutex::new(0),
            written: Mutex::default(),
            label: None,
            _storage: storage.into_iter().chain(second).collect(),
            mapping: None,
            is_read_only: AtomicBool::new(kind == MemoryKind::Registered(Access::Read)),
        })
    }

    pub(crate) fn allocate(kind: MemoryKind, len: usize, coherent: bool) -> Option<Self> {
        let storage = Storage::new(len)?;
        Self::new(kind, len, storage.start(0), Some(storage), coherent)
    }

    /// Device memory for a reservation, which the host does not count until it is written.
    pub(crate) fn reserve(len: usize) -> Option<Self> {
        let mapping = MmapRaw::from(MmapOptions::new().len(len).no_reserve_swap().map_anon().ok()?);
        Self::of_mapping(mapping)
    }

    /// Device memory that is a new mapping of `file`.
    pub(crate) fn of_file(file: &SharedFile, access: Access) -> Result<Self> {
        let memory = Self::of_mapping(file.map(access)?);
        let memory = memory.expect("coherent memory needs no storage, so making it cannot fail");
        memory.set_access(access);
        Ok(memory)
    }

    fn of_mapping(mapping: MmapRaw) -> Option<Self> {
        let (start, len) = (HostAddress::new(mapping.as_mut_ptr()), mapping.len());
        Some(Self {
            mapping: Some(mapping),
            ..Self::new(MemoryKind::Device, len, start, None, true)?
        })
    }

    /// Says whether work may write it. Its pages allow `access`.
    pub(crate) fn set_access(&self, access: Access) {
        self.is_read_only.store(!access.writes(), Ordering::Relaxed);
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.is_read_only.load(Ordering::Relaxed)
    }

    /// Makes pages of a reservation unwritten, and gives the host its memory back where it can.
    ///
    /// # Safety
    ///
    /// They lie in the memory, and no one uses them.
    pub(crate) unsafe fn discard(&self, bytes: Range<usize>) {
        #[cfg(unix)]
        if let Some(mapping) = &self.mapping {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: no one uses the bytes, and their values no longer matter. If the call fails,
            // the host only keeps the memory for longer.
            _ = unsafe { mapping.unchecked_advise_range(advice, bytes.start, bytes.len()) };
        }
        self.mark_unwritten(bytes);
    }

    pub(crate) fn is_host(&self) -> bool {
        self.kind != MemoryKind::Device
    }

    pub(crate) fn is_coherent(&self) -> bool {
        self.device_view == self.host_view
    }

    /// The parts of `bytes` that `block`'s owner has not written, in order.
    pub(crate) fn unwritten(&self, bytes: &Range<usize>, block: &Block) -> Vec<Range<usize>> {
        let mut parts = Vec::new();
        let mut next = bytes.start;
        for (range, &generation) in self.written.lock().overlapping(bytes) {
            if generation == block.generation {
                let range = shared(range, bytes);
                parts.extend((next < range.start).then_some(next..range.start));
                next = range.end;
            }
        }
        parts.extend((next < bytes.end).then_some(next..bytes.end));
        parts
    }

    pub(crate) fn mark_written(&self, bytes: Range<usize>, block: &Block) {
        self.written.lock().insert(bytes, block.generation);
    }

    pub(crate) fn mark_unwritten(&self, bytes: Range<usize>) {
        self.written.lock().remove(bytes);
    }

    /// Names `block` for a report.
    pub(crate) fn name(&self, block: &Block) -> String {
        let size = ByteSize::new(block.bytes.len());
        let place = if self.is_host() { "pinned" } else { "device" };
        if let Some(label) = &self.label {
            return format!("the {size} {place} buffer from {label}");
        }
        match block.origin {
            Some(origin) => format!("the {size} {place} buffer allocated at {origin}"),
            None => format!("the {size} of memory registered at {:#x}", self.host_view.get()),
        }
    }

    /// Names `bytes` of the allocation for a report, counting from the start of their `block`.
    pub(crate) fn name_bytes(&self, bytes: &Range<usize>, block: &Block) -> String {
        let within = |offset: usize| offset.saturating_sub(block.bytes.start);
        format!("bytes {}..{} of {}", within(bytes.start), within(bytes.end), self.name(block))
    }
}

/// Fills `bytes` of a view with [`POISON`].
///
/// # Safety
///
/// They lie in the view, can be written, and are in no one else's use.
pub(crate) unsafe fn poison(view: HostAddress, bytes: &Range<usize>) {
    // SAFETY: the caller vouches for the bytes.
    unsafe { view.offset(bytes.start).as_ptr::<u8>().write_bytes(POISON, bytes.len()) }
}

/// Copies `bytes` of one view to the same bytes of another.
///
/// # Safety
///
/// They lie in both views, which do not overlap, and no one else uses them in conflict with this.
pub(crate) unsafe fn transfer(to: HostAddress, from: HostAddress, bytes: &Range<usize>) {
    let (to, from) = (to.offset(bytes.start), from.offset(bytes.start));
    // SAFETY: the caller vouches for the bytes.
    unsafe { to.as_ptr::<u8>().copy_from_nonoverlapping(from.as_ptr(), bytes.len()) }
}
