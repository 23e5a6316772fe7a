//! Faults that show only with two open devices.

use crate::Broken;
use crate::bases::Base;
use crate::blocking::finish;
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, Command, DeviceHandle, DeviceInfo, DeviceUuid, EventHandle, Origin,
    Region, Result, StreamHandle,
};
use std::sync::atomic::{AtomicU8, Ordering};

pub(crate) fn all() -> Vec<Broken> {
    let sim = Base::Discrete;
    let faulty = |name, case, fault: Peering| Broken::new(name, case, sim, move || fault);
    let rounding = |name, case| faulty(name, case, Peering::RoundsSourceDown);
    vec![
        Broken::new("uuid_is_made_at_each_opening", "device::identity_is_stable", sim, || {
            FreshUuid
        }),
        Broken::new("download_drops_its_odd_tail", "contexts::relayed_copy", sim, || OddTail),
        faulty("peer_wait_does_nothing", "peers::wait_follows_the_event", Peering::SkipsWaits),
        faulty("peer_wait_does_nothing_for_a_user", "contexts::peer_events", Peering::SkipsWaits),
        faulty("peer_copy_blocks_the_host", "peers::peer_work_does_not_block", Peering::Blocks),
        rounding("peer_copy_misplaces_its_source", "peers::copies_arrive_in_order"),
        rounding("peer_copy_misplaces_a_view", "contexts::copy_on_any_stream"),
        rounding("peer_copy_misplaces_rows", "contexts::rows"),
        rounding("peer_copy_misplaces_a_dropped_view", "contexts::source_outlasts_the_copy"),
        rounding("peer_copy_misplaces_a_closing_peers_view", "contexts::either_closes_first"),
        rounding("peer_copy_misplaces_both_ways", "contexts::opposite_threads"),
    ]
}

struct FreshUuid;

unsafe impl Layer for FreshUuid {
    fn describe(&self, info: &mut DeviceInfo) {
        static OPENINGS: AtomicU8 = AtomicU8::new(1);
        info.uuid = DeviceUuid::new([OPENINGS.fetch_add(1, Ordering::Relaxed); 16]);
    }
}

/// Copies only whole words from the later parts of an allocation.
struct OddTail;

unsafe impl Layer for OddTail {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let command = match *command {
            Command::Copy { to, from } if from.offset > 0 && from.len > 4 => {
                Command::Copy { to: to.part(0, to.len & !3), from: from.part(0, from.len & !3) }
            }
            other => other,
        };
        inner.device().submit(stream, &command, origin)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Peering {
    /// It takes another device's event for one that was never recorded.
    SkipsWaits,
    /// It has no queued copy between devices, and uses the driver's blocking one.
    Blocks,
    /// Its link reads only from multiples of 16 bytes.
    RoundsSourceDown,
}

unsafe impl Layer for Peering {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn wait_peer_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        peer: DeviceHandle,
        event: EventHandle,
    ) -> Result<()> {
        if *self == Self::SkipsWaits {
            Ok(())
        } else {
            inner.device().wait_peer_event(stream, peer, event)
        }
    }

    unsafe fn copy_from_peer(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        to: Region,
        peer: DeviceHandle,
        mut from: Region,
        origin: Origin,
    ) -> Result<()> {
        if *self == Self::RoundsSourceDown {
            from.offset &= !15;
        }
        inner.device().copy_from_peer(stream, to, peer, from, origin)?;
        if *self == Self::Blocks { finish(inner, stream) } else { Ok(()) }
    }
}
