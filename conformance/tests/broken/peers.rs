//! Faults that show only with two open devices.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::Layer;
use gangway_core::{Backend, Command, DeviceInfo, DeviceUuid, Origin, Result, StreamHandle};
use std::sync::atomic::{AtomicU8, Ordering};

pub(crate) fn all() -> Vec<Broken> {
    let sim = Base::Discrete;
    vec![
        Broken::new("uuid_is_made_at_each_opening", "device::identity_is_stable", sim, || {
            FreshUuid
        }),
        Broken::new("download_drops_its_odd_tail", "contexts::relayed_copy", sim, || OddTail),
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
