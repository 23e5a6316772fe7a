//! Taking a storage out of the streams' hands for a while.
//!
//! A lease on host memory is a guard, which the user can hold for any time, so whatever conflicts
//! with it is refused. A lease on device memory is a staged transfer, which ends by itself, so
//! whatever conflicts with it waits.

use super::Storage;
use super::storage::Body;
use crate::context::Effect;
use crate::order::Points;
use crate::{Context, refuse};
use gangway_core::{Access, HostAddress, Origin, Result};
use std::ops::Range;

/// Whether the backend has given the host this storage.
#[derive(Clone, Copy, Default)]
pub(super) struct Mapping {
    holders: usize,
    open: Option<Access>,
}

impl Mapping {
    #[inline]
    pub(super) fn is_open(self) -> bool {
        self.open.is_some()
    }
}

/// While it lives, no conflicting work is queued or unfinished.
pub(crate) struct Lease<'a> {
    storage: &'a Storage,
    access: Access,
}

impl<'a> Lease<'a> {
    pub(crate) fn new(storage: &'a Storage, access: Access) -> Result<Self> {
        let order = storage.context.as_ref().map(|context| &context.0.order);
        if let Some(context) = &storage.context {
            context.check("host access", Effect::Other)?;
        }
        storage.check_writable(access)?;
        let conflicts = loop {
            let gate = order.map(|order| order.gate());
            let mut usage = storage.usage();
            usage.check_contents(access)?;
            usage.check_loans(access, None)?;
            if access.writes() && usage.capturing_uses > 0 {
                refuse!(Capturing, "a capture in progress uses this tensor, and has run nothing");
            }
            if !usage.is_leased_against(access) {
                usage.lease(access);
                break usage.conflicts(access).clone();
            }
            drop((usage, gate));
            storage.wait_for_lease(access)?;
        };
        let lease = Self { storage, access };
        order.map_or(Ok(()), |order| order.wait_all(&conflicts))?;
        Ok(lease)
    }

    /// Notes work that was queued under this lease and may outlast it.
    pub(crate) fn leave_behind(&self, points: &Points) {
        let mut usage = self.storage.usage();
        points.iter().for_each(|point| usage.add_unordered(self.access, point));
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if !self.storage.is_forked() {
            self.storage.usage().end_lease(self.access);
            if let Some(context) = self.storage.device_context() {
                context.0.order.announce_lease_end();
            }
        }
    }
}

/// A lease under which the host may touch some bytes.
pub(crate) struct HostLease<'a> {
    lease: Lease<'a>,
    /// Of the first byte that was asked for.
    pub(crate) address: HostAddress,
}

impl<'a> HostLease<'a> {
    /// `bytes` is not empty, and lies within `storage`.
    pub(crate) fn new(
        storage: &'a Storage,
        bytes: Range<usize>,
        access: Access,
        origin: Origin,
    ) -> Result<Self> {
        let Some(address) = storage.host_address() else {
            refuse!(WrongPlace, "the host cannot borrow device memory: copy it with `to_vec`");
        };
        let lease = Lease::new(storage, access)?;
        if let Body::Wrapped(wrapped) = &storage.body {
            wrapped.check_not_lent(&bytes)?;
        }
        let mut mapping = storage.mapping.lock();
        if let (0, Some(context), Some(region)) =
            (mapping.holders, &storage.context, storage.placed_region())
        {
            // SAFETY: the lease has waited for conflicting work and keeps more away, no access is
            // open, and storage shares an allocation only where the memory is coherent.
            context.0.driver.call(|backend| unsafe {
                backend.host().begin_host_access(region, access, origin)
            })?;
            mapping.open = Some(access);
        }
        mapping.holders += 1;
        Ok(Self { lease, address: address.offset(bytes.start) })
    }
}

impl Drop for HostLease<'_> {
    fn drop(&mut self) {
        let storage = self.lease.storage;
        if storage.is_forked() {
            return;
        }
        let mut mapping = storage.mapping.lock();
        mapping.holders -= 1;
        if mapping.holders == 0 {
            if storage.close_mapping(*mapping) {
                mapping.open = None;
            } else {
                storage.usage().stuck = true;
            }
        }
    }
}

impl Storage {
    fn device_context(&self) -> Option<&Context> {
        self.context.as_ref().filter(|_| !self.is_host())
    }

    fn is_forked(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.0.driver.is_forked())
    }

    /// Gives the memory back to the device if the host has it. Returns whether the device has it.
    pub(super) fn close_mapping(&self, mapping: Mapping) -> bool {
        let (Some(access), Some(context), Some(region)) =
            (mapping.open, &self.context, self.placed_region())
        else {
            return true;
        };
        // SAFETY: this access is open, and no one is touching the memory any more.
        let close =
            || context.0.driver.release(|b| unsafe { b.host().end_host_access(region, access) });
        close() || close()
    }

    /// Waits until no lease conflicts with `access`, or refuses if that is up to the user.
    pub(crate) fn wait_for_lease(&self, access: Access) -> Result<()> {
        let Some(context) = self.device_context() else {
            refuse!(InUse, "a live guard on this tensor's storage is in the way: drop it first");
        };
        context.0.order.wait_while_leased(|| self.usage().is_leased_against(access));
        Ok(())
    }
}
