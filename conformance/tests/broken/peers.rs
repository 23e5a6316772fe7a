//! Faults that show only with two open devices.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::Layer;
use gangway_core::{DeviceInfo, DeviceUuid};
use std::sync::atomic::{AtomicU8, Ordering};

pub(crate) fn all() -> Vec<Broken> {
    let sim = Base::Discrete;
    vec![Broken::new("uuid_is_made_at_each_opening", "device::identity_is_stable", sim, || {
        FreshUuid
    })]
}

struct FreshUuid;

unsafe impl Layer for FreshUuid {
    fn describe(&self, info: &mut DeviceInfo) {
        static OPENINGS: AtomicU8 = AtomicU8::new(1);
        info.uuid = DeviceUuid::new([OPENINGS.fetch_add(1, Ordering::Relaxed); 16]);
    }
}
