//! The host's access to a storage's bytes.

use super::mapping::Sharing;
use super::{Backing, Storage};
use crate::context::Effect;
use crate::driver::ForkSafe;
use crate::order::{Extent, Holder};
use crate::refuse;
use gangway_core::{Access, HostAddress, Origin, Result};
use std::ops::Range;

/// While it lives the host may touch some bytes, and no conflicting work is queued or unfinished.
pub(crate) struct HostAccess<'a> {
    storage: &'a Storage,
    access: Access,
    /// The bytes that it keeps others from.
    held: Range<usize>,
    is_mapped: bool,
    /// Of the first byte that was asked for.
    pub(crate) address: HostAddress,
}

impl<'a> HostAccess<'a> {
    /// `bytes` lies within `storage`.
    pub(crate) fn new(
        storage: &'a Storage,
        bytes: Range<usize>,
        access: Access,
        origin: Origin,
    ) -> Result<ForkSafe<Self>> {
        Self::holding(storage, bytes.clone(), bytes, access, origin)
    }

    /// Like [`new`](Self::new), keeping others from all of `held`, which has `bytes` in it. Where
    /// host memory is not coherent, that is the whole storage.
    pub(crate) fn holding(
        storage: &'a Storage,
        bytes: Range<usize>,
        held: Range<usize>,
        access: Access,
        origin: Origin,
    ) -> Result<ForkSafe<Self>> {
        let Some(address) = storage.host_address().map(|start| start.offset(bytes.start)) else {
            refuse!(WrongPlace, "the host cannot borrow device memory: copy it with `to_vec`");
        };
        let context = storage.context.as_ref();
        context.map_or(Ok(()), |context| context.check("host access", Effect::Other))?;
        storage.check_writable(access)?;
        let is_whole =
            held.is_empty() || context.is_some_and(|it| Sharing::of(it) == Sharing::None);
        let held = if is_whole { 0..storage.len } else { held };
        let used = storage.used_in(held.clone(), access);
        let conflicts = match context {
            Some(context) => context.tracker().hold(Holder::Guard, &[used], drop)?,
            None => {
                let mut usage = storage.usage.lock();
                usage.check(access, used.extent, None, None)?;
                usage.hold_bytes(Holder::Guard, access, used.extent);
                Default::default()
            }
        };
        let mut this = Self { storage, access, held, is_mapped: false, address };
        if let (Backing::User(memory), false) = (&storage.backing, bytes.is_empty()) {
            memory.check_not_lent(&bytes)?;
        }
        if let (Some(context), Some(region)) = (context, storage.placed_region()) {
            context.tracker().wait_all(&conflicts)?;
            // SAFETY: conflicting work has finished, and the hold keeps more away.
            unsafe { storage.map(context, region, &this.held, access, origin) }?;
            this.is_mapped = true;
        }
        Ok(ForkSafe::new(context.map(|context| &**context.driver()), this))
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        let storage = self.storage;
        if let Some(context) = storage.context.as_ref().filter(|_| self.is_mapped) {
            storage.unmap(context, &self.held);
        }
        let extent = Extent::of(self.held.clone(), storage.len);
        storage.usage.lock().unhold_bytes(Holder::Guard, self.access, extent);
    }
}
