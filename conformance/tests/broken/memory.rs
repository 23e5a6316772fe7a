//! Faults in allocation, addresses, host access and registration.

use crate::Broken;
use crate::bases::Base;
use crate::commands::Describe;
use gangway_core::layer::Layer;
use gangway_core::{
    Access, AllocationRequest, Backend, ByteSize, DeviceAddress, HostAddress, HostAllocation,
    HostCaching, MemoryHandle, MemoryInfo, Origin, Region, Result,
};
use parking_lot::Mutex;
use std::collections::HashMap;

pub(crate) fn all() -> Vec<Broken> {
    let registered = "host_pinned::registered_address_is_what_kernels_see";
    vec![
        Broken::new("free_leaks", "allocator::free_gives_memory_back", Base::Discrete, || {
            FreeLeaks
        }),
        Broken::new(
            "pinned_free_leaks",
            "host_pinned::free_gives_memory_back",
            Base::Discrete,
            || PinnedFreeLeaks,
        ),
        Broken::new(
            "cache_hands_out_a_block_twice",
            "allocator::allocations_are_whole_and_apart",
            Base::Discrete,
            StickyCache::default,
        ),
        Broken::new(
            "free_and_total_are_swapped",
            "allocator::memory_info_is_plausible",
            Base::Discrete,
            || SwappedInfo,
        ),
        Broken::new(
            "alignment_is_overstated",
            "allocator::addresses_are_aligned_and_apart",
            Base::Discrete,
            || Describe(|info| info.limits.alignment = ByteSize::kib(64)),
        ),
        Broken::new(
            "device_address_is_cut_to_32_bits",
            "allocator::address_is_what_kernels_see",
            Base::Discrete,
            || NarrowAddress,
        ),
        Broken::new("kernel_address_is_the_host_address", registered, Base::Discrete, || {
            KernelAddress::new(|_, host| host.get() as u64)
        }),
        Broken::new(
            "kernel_address_ignores_the_offset_in_its_page",
            registered,
            Base::Discrete,
            || KernelAddress::new(|right, _| right.get() & !4095),
        ),
        Broken::new(
            "host_writes_are_not_sent",
            "host_pinned::host_and_device_take_turns",
            Base::Discrete,
            || Shadow::new(|_| true, |_| false),
        ),
        Broken::new(
            "device_writes_are_not_fetched",
            "host_pinned::host_and_device_take_turns",
            Base::Discrete,
            || Shadow::new(|_| false, Access::writes),
        ),
        Broken::new(
            "access_for_writing_discards_the_contents",
            "host_pinned::access_keeps_unwritten_bytes",
            Base::Discrete,
            || Shadow::new(Access::reads, Access::writes),
        ),
        Broken::new(
            "flushes_are_rounded_outwards",
            "host_pinned::parts_are_independent",
            Base::Discrete,
            || Shadow { line: 64, ..Shadow::new(|_| true, Access::writes) },
        ),
        Broken::new(
            "untouched_pages_are_not_kept",
            "host_pinned::fresh_memory_is_initialised",
            Base::Discrete,
            Unbacked::default,
        ),
        Broken::new(
            "sizes_are_cut_to_32_bits",
            "allocator::out_of_memory_is_recoverable",
            Base::Discrete,
            || NarrowSize,
        ),
        Broken::new(
            "registration_starts_at_its_page",
            "host_pinned::registration_at_any_alignment",
            Base::Discrete,
            || {
                Register(|address, size, access| {
                    (HostAddress::new((address.get() & !4095) as *const u8), size, access)
                })
            },
        ),
        Broken::new(
            "read_only_memory_is_written_back",
            "host_pinned::read_only_registration",
            Base::NonCoherent,
            || Register(|address, size, _| (address, size, Access::ReadWrite)),
        ),
        Broken::new(
            "unregister_forgets_the_results",
            "host_pinned::unregister_leaves_the_results",
            Base::NonCoherent,
            || UnregisterLeaks,
        ),
    ]
}

struct FreeLeaks;

unsafe impl Layer for FreeLeaks {
    unsafe fn free(&self, _: &Backend, _: MemoryHandle) -> Result<()> {
        Ok(())
    }
}

struct PinnedFreeLeaks;

unsafe impl Layer for PinnedFreeLeaks {
    unsafe fn free_host(&self, _: &Backend, _: MemoryHandle) -> Result<()> {
        Ok(())
    }
}

struct UnregisterLeaks;

unsafe impl Layer for UnregisterLeaks {
    unsafe fn unregister(&self, _: &Backend, _: MemoryHandle) -> Result<()> {
        Ok(())
    }
}

/// Keeps a block of each size, and does not take it off the list when it hands it out.
#[derive(Default)]
struct StickyCache(Mutex<HashMap<ByteSize, MemoryHandle>>);

unsafe impl Layer for StickyCache {
    fn allocate(&self, inner: &Backend, request: &AllocationRequest) -> Result<MemoryHandle> {
        Ok(*self.0.lock().entry(request.size).or_insert(inner.allocator().allocate(request)?))
    }

    unsafe fn free(&self, _: &Backend, _: MemoryHandle) -> Result<()> {
        Ok(())
    }
}

struct SwappedInfo;

unsafe impl Layer for SwappedInfo {
    fn memory_info(&self, inner: &Backend) -> Result<MemoryInfo> {
        let MemoryInfo { total, free, .. } = inner.allocator().memory_info()?;
        Ok(MemoryInfo::new(free.unwrap_or(total), Some(total)))
    }
}

/// Pinned memory is backed at its first write. Until then a read finds whatever was last in the
/// driver's window.
#[derive(Default)]
struct Unbacked {
    unwritten: Mutex<HashMap<MemoryHandle, HostAddress>>,
    window: Mutex<u8>,
}

unsafe impl Layer for Unbacked {
    fn allocate_host(
        &self,
        inner: &Backend,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation> {
        let pinned = inner.host().allocate_host(request, caching)?;
        self.unwritten.lock().insert(pinned.memory, pinned.address);
        Ok(pinned)
    }

    unsafe fn begin_host_access(
        &self,
        inner: &Backend,
        region: Region,
        access: Access,
        origin: Origin,
    ) -> Result<()> {
        inner.host().begin_host_access(region, access, origin)?;
        let (mut unwritten, mut window) = (self.unwritten.lock(), self.window.lock());
        if access.writes() {
            unwritten.remove(&region.memory);
            *window = window.wrapping_add(1);
        } else if let Some(address) = unwritten.get(&region.memory) {
            address.offset(region.offset).as_ptr::<u8>().write_bytes(*window, region.len);
        }
        Ok(())
    }
}

struct NarrowSize;

unsafe impl Layer for NarrowSize {
    fn allocate(&self, inner: &Backend, request: &AllocationRequest) -> Result<MemoryHandle> {
        let size = ByteSize::new((request.size.get() as u32).max(256) as usize);
        inner.allocator().allocate(&AllocationRequest::new(size, request.origin))
    }
}

struct NarrowAddress;

unsafe impl Layer for NarrowAddress {
    unsafe fn device_address(
        &self,
        inner: &Backend,
        memory: MemoryHandle,
    ) -> Result<DeviceAddress> {
        Ok(DeviceAddress::new(
            inner.allocator().device_address(memory)?.get() & u64::from(u32::MAX),
        ))
    }
}

/// Makes up the kernel address of registered memory from the right one and the host's.
struct KernelAddress {
    answer: fn(DeviceAddress, HostAddress) -> u64,
    hosts: Mutex<HashMap<MemoryHandle, HostAddress>>,
}

impl KernelAddress {
    fn new(answer: fn(DeviceAddress, HostAddress) -> u64) -> Self {
        Self { answer, hosts: Mutex::default() }
    }
}

unsafe impl Layer for KernelAddress {
    unsafe fn register(
        &self,
        inner: &Backend,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        let memory = inner.host().register(address, size, access)?;
        self.hosts.lock().insert(memory, address);
        Ok(memory)
    }

    unsafe fn kernel_address(
        &self,
        inner: &Backend,
        memory: MemoryHandle,
    ) -> Result<DeviceAddress> {
        let right = inner.host().kernel_address(memory)?;
        Ok(DeviceAddress::new((self.answer)(right, self.hosts.lock()[&memory])))
    }
}

type Registration = (HostAddress, ByteSize, Access);

struct Register(fn(HostAddress, ByteSize, Access) -> Registration);

unsafe impl Layer for Register {
    unsafe fn register(
        &self,
        inner: &Backend,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        let (address, size, access) = self.0(address, size, access);
        inner.host().register(address, size, access)
    }
}

/// Shows the host a second copy of pinned memory, and chooses when to bring either up to date.
struct Shadow {
    fetches: fn(Access) -> bool,
    sends: fn(Access) -> bool,
    /// What is sent is rounded out to a multiple of so many bytes.
    line: usize,
    /// The real address and the host's copy.
    views: Mutex<HashMap<MemoryHandle, [HostAddress; 2]>>,
}

impl Shadow {
    fn new(fetches: fn(Access) -> bool, sends: fn(Access) -> bool) -> Self {
        Self { fetches, sends, line: 1, views: Mutex::default() }
    }

    fn views(&self, region: Region) -> Option<[*mut u8; 2]> {
        Some(self.views.lock().get(&region.memory)?.map(|view| view.offset(region.offset).as_ptr()))
    }
}

unsafe impl Layer for Shadow {
    fn allocate_host(
        &self,
        inner: &Backend,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation> {
        let real = inner.host().allocate_host(request, caching)?;
        let address = HostAddress::new(vec![0_u8; request.size.get()].leak().as_mut_ptr());
        self.views.lock().insert(real.memory, [real.address, address]);
        Ok(HostAllocation::new(real.memory, address))
    }

    unsafe fn begin_host_access(
        &self,
        inner: &Backend,
        region: Region,
        access: Access,
        origin: Origin,
    ) -> Result<()> {
        inner.host().begin_host_access(region, access, origin)?;
        if let Some([real, copy]) = self.views(region).filter(|_| (self.fetches)(access)) {
            copy.copy_from(real, region.len);
        }
        Ok(())
    }

    unsafe fn end_host_access(
        &self,
        inner: &Backend,
        region: Region,
        access: Access,
    ) -> Result<()> {
        let offset = region.offset / self.line * self.line;
        let sent =
            Region { offset, len: region.end().next_multiple_of(self.line) - offset, ..region };
        if let Some([real, copy]) = self.views(sent).filter(|_| (self.sends)(access)) {
            real.copy_from(copy, sent.len);
        }
        inner.host().end_host_access(region, access)
    }
}
