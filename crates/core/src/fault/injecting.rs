//! The layer that a [`FaultInjector`] controls.

use super::ledger::{Budget, Ledger};
use super::{Fault, FaultInjector};
use crate::layer::{Call, Layer};
use crate::{
    Access, AllocationRequest, Backend, ByteSize, Capability, EventWait, ForeignHandle,
    HostAddress, HostAllocation, HostCaching, MemoryHandle, MemoryInfo, Origin, RawHandle, Region,
    Result, StreamHandle, StreamPriority,
};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

pub(super) struct Injecting {
    injector: FaultInjector,
    /// Each call holds this for reading. `drain` holds it for writing, because it uses other
    /// threads' streams.
    call_lock: RwLock<()>,
}

impl Injecting {
    pub(super) fn new(injector: FaultInjector) -> Self {
        Self { injector, call_lock: RwLock::default() }
    }

    /// Makes a call or fails it. Some calls run and are then reported as failed, and `discard`
    /// releases what such a call returned.
    fn intercept<T>(
        &self,
        inner: &Backend,
        call: Call,
        proceed: impl FnOnce() -> Result<T>,
        discard: impl FnOnce(T),
    ) -> Result<T> {
        let (shared, fault) = self.admit(call);
        let Some(fault) = fault else {
            let outcome = proceed();
            self.settle(call, outcome.is_ok());
            return outcome;
        };
        // A host access that fails to end is still open, and its holder tries again.
        let stays_open = call == Call::EndHostAccess && fault != Fault::DeviceLost;
        if (call.is_release() && !stays_open) || call == Call::EndForeign {
            let _ = proceed().map(discard);
            self.settle(call, false);
        }
        drop(shared);
        if fault == Fault::DeviceLost {
            self.drain(inner)?;
        }
        Err(fault.error(call))
    }

    // These two stay out of `intercept`, which is compiled for every call.
    #[inline(never)]
    fn admit(&self, call: Call) -> (Option<RwLockReadGuard<'_, ()>>, Option<Fault>) {
        // `synchronize_event` names no stream and can block for long, so it must not hold up
        // `drain`.
        let shared = (call != Call::SynchronizeEvent)
            .then(|| self.call_lock.read().unwrap_or_else(PoisonError::into_inner));
        (shared, self.injector.ledger().admit(call))
    }

    #[inline(never)]
    fn settle(&self, call: Call, succeeded: bool) {
        self.injector.ledger().settle(call, succeeded);
    }

    /// Waits for all queued work. Every call on a lost device does this again, because raw handles
    /// can queue work that the injector does not see.
    fn drain(&self, inner: &Backend) -> Result<()> {
        let _alone = self.call_lock.write().unwrap_or_else(PoisonError::into_inner);
        let ledger = self.injector.ledger();
        let streams: Vec<_> =
            ledger.running_streams.iter().chain(&ledger.adopted_streams).copied().collect();
        drop(ledger);
        let device = inner.device();
        streams.into_iter().try_for_each(|stream| {
            let event = device.create_event(EventWait::Sleep)?;
            // SAFETY: `call_lock` keeps the stream alive and unused, and the event is new. It is
            // destroyed only if it was never recorded or is complete.
            unsafe {
                let recorded = device.record_event(stream, event);
                if recorded.is_ok() {
                    device.synchronize_event(event)?;
                }
                recorded.and(device.destroy_event(event))
            }
        })
    }

    fn within_budget<T>(
        &self,
        budget: fn(&mut Ledger) -> &mut Budget,
        (call, size): (Call, ByteSize),
        allocate: impl FnOnce() -> Result<T>,
        handle: impl FnOnce(&T) -> MemoryHandle,
    ) -> Result<T> {
        let reserved = budget(&mut self.injector.ledger()).reserve(call, size);
        reserved.inspect_err(|_| self.injector.ledger().injected += 1)?;
        let allocated = allocate();
        budget(&mut self.injector.ledger()).assign(allocated.as_ref().ok().map(handle), size);
        allocated
    }
}

fn device_memory(ledger: &mut Ledger) -> &mut Budget {
    &mut ledger.device_memory
}

fn host_memory(ledger: &mut Ledger) -> &mut Budget {
    &mut ledger.host_memory
}

// The ledger forgets a handle before it is released, since the backend may reuse it at once.
//
// SAFETY: a call is forwarded unchanged or fails having queued nothing. Handles are always released,
// and a device fault is returned only after every stream has drained and with new work shut out.
unsafe impl Layer for Injecting {
    // A graph's events are made and destroyed like any other, and `drain` waits for whole launches.
    // Commands and nodes pass through unread.
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn around<T>(
        &self,
        inner: &Backend,
        call: Call,
        proceed: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // `end_foreign` calls `intercept` itself, because it has a result to release.
        if call == Call::EndForeign {
            proceed()
        } else {
            self.intercept(inner, call, proceed, drop)
        }
    }

    fn create_stream(&self, inner: &Backend) -> Result<StreamHandle> {
        let stream = inner.device().create_stream()?;
        self.injector.ledger().running_streams.insert(stream);
        Ok(stream)
    }

    fn create_stream_with_priority(
        &self,
        inner: &Backend,
        priority: StreamPriority,
    ) -> Result<StreamHandle> {
        let stream = inner.device().create_stream_with_priority(priority)?;
        self.injector.ledger().running_streams.insert(stream);
        Ok(stream)
    }

    unsafe fn destroy_stream(&self, inner: &Backend, stream: StreamHandle) -> Result<()> {
        self.injector.ledger().running_streams.remove(&stream);
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().destroy_stream(stream) }
    }

    unsafe fn adopt_stream(&self, inner: &Backend, raw: RawHandle) -> Result<StreamHandle> {
        // SAFETY: the two methods have one contract.
        let stream = unsafe { inner.device().adopt_stream(raw) }?;
        self.injector.ledger().adopted_streams.push(stream);
        Ok(stream)
    }

    unsafe fn disown_stream(&self, inner: &Backend, stream: StreamHandle) -> Result<()> {
        self.injector.ledger().adopted_streams.extract_if(.., |held| *held == stream).next();
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().disown_stream(stream) }
    }

    fn allocate(&self, inner: &Backend, request: &AllocationRequest) -> Result<MemoryHandle> {
        let allocate = || inner.allocator().allocate(request);
        self.within_budget(device_memory, (Call::Allocate, request.size), allocate, |new| *new)
    }

    unsafe fn free(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        self.injector.ledger().device_memory.release(memory);
        // SAFETY: the two methods have one contract.
        unsafe { inner.allocator().free(memory) }
    }

    unsafe fn commit(&self, inner: &Backend, pages: Region, origin: Origin) -> Result<()> {
        // SAFETY: the two methods have one contract.
        let commit = || unsafe { inner.allocator().commit(pages, origin) };
        let call = (Call::Commit, ByteSize::new(pages.len));
        self.within_budget(device_memory, call, commit, |()| pages.memory)
    }

    unsafe fn decommit(&self, inner: &Backend, pages: Region) -> Result<()> {
        self.injector.ledger().device_memory.release_part(pages);
        // SAFETY: the two methods have one contract.
        unsafe { inner.allocator().decommit(pages) }
    }

    unsafe fn unreserve(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        self.injector.ledger().device_memory.release(memory);
        // SAFETY: the two methods have one contract.
        unsafe { inner.allocator().unreserve(memory) }
    }

    unsafe fn allocate_shareable(
        &self,
        inner: &Backend,
        request: &AllocationRequest,
    ) -> Result<MemoryHandle> {
        // SAFETY: the two methods have one contract.
        let allocate = || unsafe { inner.allocator().allocate_shareable(request) };
        let call = (Call::AllocateShareable, request.size);
        self.within_budget(device_memory, call, allocate, |new| *new)
    }

    unsafe fn release_shared(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        self.injector.ledger().device_memory.release(memory);
        // SAFETY: the two methods have one contract.
        unsafe { inner.allocator().release_shared(memory) }
    }

    fn memory_info(&self, inner: &Backend) -> Result<MemoryInfo> {
        let MemoryInfo { total, free } = inner.allocator().memory_info()?;
        let left = self.injector.ledger().device_memory.left().unwrap_or(ByteSize::MAX);
        Ok(MemoryInfo::new(total, free.map(|free| free.min(left))))
    }

    fn allocate_host(
        &self,
        inner: &Backend,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation> {
        let allocate = || inner.host().allocate_host(request, caching);
        self.within_budget(host_memory, (Call::AllocateHost, request.size), allocate, |new| {
            new.memory
        })
    }

    unsafe fn free_host(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        self.injector.ledger().host_memory.release(memory);
        // SAFETY: the two methods have one contract.
        unsafe { inner.host().free_host(memory) }
    }

    unsafe fn register(
        &self,
        inner: &Backend,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        // SAFETY: the two methods have one contract.
        let register = || unsafe { inner.host().register(address, size, access) };
        self.within_budget(host_memory, (Call::Register, size), register, |new| *new)
    }

    unsafe fn unregister(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        self.injector.ledger().host_memory.release(memory);
        // SAFETY: the two methods have one contract.
        unsafe { inner.host().unregister(memory) }
    }

    unsafe fn begin_foreign(&self, inner: &Backend, stream: StreamHandle) -> Result<()> {
        // SAFETY: the two methods have one contract.
        unsafe { crate::layer::graphs(inner)?.begin_foreign(stream) }?;
        self.injector.ledger().running_streams.remove(&stream);
        Ok(())
    }

    unsafe fn end_foreign(&self, inner: &Backend, stream: StreamHandle) -> Result<ForeignHandle> {
        let graphs = crate::layer::graphs(inner)?;
        let end = || {
            // SAFETY: the two methods have one contract.
            let foreign = unsafe { graphs.end_foreign(stream) }?;
            self.injector.ledger().running_streams.insert(stream);
            Ok(foreign)
        };
        // SAFETY: the capture was just made, and no one else has seen it.
        let release = |foreign| drop(unsafe { graphs.release_foreign(foreign) });
        self.intercept(inner, Call::EndForeign, end, release)
    }
}
