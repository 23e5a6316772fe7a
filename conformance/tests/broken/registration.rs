//! Faults in registered memory that show in the bytes around it, or after it is unregistered.

use crate::Broken;
use crate::bases::Base;
use crate::commands::on_fill;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Access, Backend, ByteSize, Error, ErrorKind, HostAddress, MemoryHandle, Pattern, Result,
    ZeroCopy,
};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::slice::from_raw_parts;

pub(crate) fn all() -> Vec<Broken> {
    let sim = Base::Discrete;
    vec![
        Broken::new(
            "whole_pages_are_written_back",
            "host_pinned::registrations_share_a_page",
            sim,
            WholePages::default,
        ),
        Broken::new(
            "a_page_is_locked_by_one_backend",
            "host_pinned::backends_register_one_page",
            sim,
            OwnPages::default,
        ),
        Broken::new(
            "write_back_is_put_off",
            "host_pinned::unregistered_memory_is_left_alone",
            sim,
            LateWriteBack::default,
        ),
        Broken::new(
            "pattern_starts_at_the_allocation",
            "host_pinned::fill_in_an_unaligned_registration",
            sim,
            || {
                on_fill(|to, pattern| {
                    if let Pattern::U32(value) = pattern {
                        *value = value.rotate_right(to.offset as u32 % 4 * 8);
                    }
                })
            },
        ),
        Broken::new(
            "a_second_copy_is_called_zero_copy",
            "host_pinned::zero_copy_is_true",
            Base::NonCoherent,
            || AlwaysZeroCopy,
        ),
    ]
}

/// Some host bytes, and where they were.
struct Snapshot(HostAddress, Vec<u8>);

impl Snapshot {
    unsafe fn of(address: HostAddress, len: usize) -> Self {
        Self(address, from_raw_parts(address.as_ptr(), len).to_vec())
    }

    unsafe fn write_back(&self) {
        self.0.as_ptr::<u8>().copy_from(self.1.as_ptr(), self.1.len());
    }
}

/// Mirrors a range from the start of its page, and writes all of that back at the end.
#[derive(Default)]
struct WholePages(Mutex<HashMap<MemoryHandle, Snapshot>>);

unsafe impl Layer for WholePages {
    unsafe fn register(
        &self,
        inner: &Backend,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        let (memory, before) =
            (inner.host().register(address, size, access)?, address.get() % 4096);
        self.0.lock().insert(memory, Snapshot::of(address.offset(before.wrapping_neg()), before));
        Ok(memory)
    }

    unsafe fn unregister(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        inner.host().unregister(memory).map(|()| self.0.lock()[&memory].write_back())
    }
}

/// The driver locks a page once in a process, and each backend knows only of its own locks.
#[derive(Default)]
struct OwnPages(Mutex<BTreeSet<usize>>);

unsafe impl Layer for OwnPages {
    unsafe fn register(
        &self,
        inner: &Backend,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        static LOCKED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
        let page = address.get() / 4096;
        if self.0.lock().insert(page) && !LOCKED.lock().insert(page) {
            return Err(Error::new(ErrorKind::Driver, "the page is locked already"));
        }
        inner.host().register(address, size, access)
    }
}

/// Queues the last write-back of a range, which then lands at the next wait.
#[derive(Default)]
struct LateWriteBack {
    ranges: Mutex<HashMap<MemoryHandle, (HostAddress, ByteSize)>>,
    queued: Mutex<Vec<Snapshot>>,
}

unsafe impl Layer for LateWriteBack {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        if call == Call::SynchronizeEvent {
            self.queued.lock().drain(..).for_each(|bytes| unsafe { bytes.write_back() });
        }
        proceed()
    }

    unsafe fn register(
        &self,
        inner: &Backend,
        address: HostAddress,
        size: ByteSize,
        access: Access,
    ) -> Result<MemoryHandle> {
        let memory = inner.host().register(address, size, access)?;
        self.ranges.lock().insert(memory, (address, size));
        Ok(memory)
    }

    unsafe fn unregister(&self, inner: &Backend, memory: MemoryHandle) -> Result<()> {
        inner.host().unregister(memory)?;
        let (address, size) = self.ranges.lock()[&memory];
        self.queued.lock().push(Snapshot::of(address, size.get()));
        Ok(())
    }
}

struct AlwaysZeroCopy;

unsafe impl Layer for AlwaysZeroCopy {
    unsafe fn zero_copy(&self, _: &Backend, _: MemoryHandle) -> ZeroCopy {
        ZeroCopy::Yes
    }
}
