//! A fault in one part fails many cases, and the report blames that part.

use crate::{check, command, sim};
use gangway_conformance::{Target, Verdict};
use gangway_core::layer::Layer;
use gangway_core::{
    AllocationRequest, Backend, ByteSize, Capability, Command, EventHandle, EventWait,
    MemoryHandle, Origin, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::collections::HashMap;

/// Quick cases of each part that a fault here could be laid on.
const FILTERS: &str = "basics:: device::copy_round_trip device::copy_between_sorts \
    device::copy_at_any_alignment device::fill_of_every_width device::synchronize_waits \
    device::waits_add_up allocations_are_whole_and_apart graph_capture::fill_nodes \
    pinned_fill::views tensors::copies";

pub(crate) fn target(name: &str) -> Option<Target> {
    fn faulty<L: Layer>(name: &str, fault: fn() -> L) -> Target {
        // Without native graphs, the fills of a replay pass through `submit` too.
        let hidden = [Capability::BatchedCopies, Capability::NativeGraphs];
        Target::new(name, move || {
            Ok(hidden.into_iter().fold(sim()?, Backend::without).layered(fault()))
        })
    }
    Some(match name {
        "early_event" => faulty(name, EarlyEvents::default),
        "short_copy" => faulty(name, || {
            Edit(|command| match command {
                Command::Copy { to, from } if to.len > 1 => {
                    (to.len, from.len) = (to.len - 1, from.len - 1);
                }
                _ => {}
            })
        }),
        "misplaced_fill" => faulty(name, || {
            Edit(|command| {
                if let Command::Fill { to, .. } = command {
                    to.offset = 0;
                }
            })
        }),
        "shared_blocks" => faulty(name, SharedBlocks::default),
        _ => return None,
    })
}

/// Checks that `id` fails first and is named with `part`, and that `victim` fails after it.
#[track_caller]
fn assert_blamed(name: &str, part: &str, id: &str, victim: &str) {
    let report = check(name, FILTERS).0;
    let failed = report.cases.iter().filter(|case| case.outcome == Verdict::Failed);
    let failed: Vec<_> = failed.map(|case| case.id.as_str()).collect();
    assert!(failed.first() == Some(&id) && failed[1..].contains(&victim), "{report}");
    assert!(
        report.summary().ends_with(&format!("; likely first cause: {part} (`{id}`)")),
        "{report}"
    );
}

pub(crate) const TESTS: &[(&str, fn())] = &[
    ("an_early_event_is_blamed_on_events", || {
        let id = "basics::events_are_not_early";
        assert_blamed("early_event", "events", id, "device::copy_round_trip");
    }),
    ("a_broken_copy_is_blamed_on_copies", || {
        assert_blamed("short_copy", "copies", "basics::copies_arrive", "device::synchronize_waits");
    }),
    ("a_broken_fill_is_blamed_on_fills", || {
        assert_blamed(
            "misplaced_fill",
            "fills",
            "device::fill_of_every_width",
            "pinned_fill::views",
        );
    }),
    ("a_broken_allocator_is_blamed_on_device_memory", || {
        let id = "allocator::allocations_are_whole_and_apart";
        assert_blamed("shared_blocks", "device memory", id, "device::copy_at_any_alignment");
    }),
    ("a_backend_that_does_not_open_is_blamed_on_that", || {
        let summary = check("unopenable", "device::copy_round_trip").0.summary();
        assert!(summary.contains("likely first cause: opening the device"), "{summary}");
    }),
    ("what_is_expected_is_no_cause", || {
        assert_eq!(check("known_bad", crate::FILTER).0.first_cause, None);
        assert_eq!(check("wrongly_doubted", crate::QUICK).0.first_cause, None);
    }),
    ("cargo_test_names_the_cause", || {
        let output = command("test", "short_copy", "device::copy_round_trip").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(stderr.contains("[short_copy] likely first cause: copies"), "{stderr}");
    }),
];

/// Batches each stream's copies, and signals an event ahead of its own batch instead of behind it.
/// A batch runs whole at the next event, so the simulator has no race to report.
#[derive(Default)]
struct EarlyEvents(Mutex<HashMap<StreamHandle, [Vec<Command<'static>>; 2]>>);

unsafe impl Layer for EarlyEvents {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let Command::Copy { to, from } = *command else {
            return inner.device().submit(stream, command, origin);
        };
        self.0.lock().entry(stream).or_default()[1].push(Command::Copy { to, from });
        Ok(())
    }

    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        let (device, mut batches) = (inner.device(), self.0.lock());
        let [earlier, own] = batches.entry(stream).or_default();
        for command in std::mem::replace(earlier, std::mem::take(own)) {
            device.submit(stream, &command, Origin::caller())?;
        }
        let idle = device.create_event(EventWait::Fast)?;
        device.record_event(stream, idle)?;
        device.synchronize_event(idle).and(device.destroy_event(idle))?;
        device.record_event(stream, event)
    }
}

/// Changes each command on its way to the device.
struct Edit(fn(&mut Command<'_>));

unsafe impl Layer for Edit {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut command = *command;
        self.0(&mut command);
        inner.device().submit(stream, &command, origin)
    }
}

/// Caches one block of each size, and never notes that it is taken.
#[derive(Default)]
struct SharedBlocks(Mutex<HashMap<ByteSize, MemoryHandle>>);

unsafe impl Layer for SharedBlocks {
    fn allocate(&self, inner: &Backend, request: &AllocationRequest) -> Result<MemoryHandle> {
        let fresh = inner.allocator().allocate(request)?;
        Ok(*self.0.lock().entry(request.size).or_insert(fresh))
    }

    unsafe fn free(&self, _: &Backend, _: MemoryHandle) -> Result<()> {
        Ok(())
    }
}
