//! Telling whether something that is done over and over leaves anything behind.

use super::{Rig, cannot_tell, memory_is_the_hosts, process};
use crate::case::{Outcome, Stop};
use gangway_core::{ByteSize, DeviceClass, Result};

/// The length of each attempt, as a multiple of the first. A driver's caches and pools grow for a
/// while, so a leak is only what grows in every one.
const ATTEMPTS: [usize; 9] = [1, 1, 1, 1, 2, 2, 4, 8, 16];

/// One thing that a leak can use up.
#[derive(Clone, Copy)]
struct Gauge {
    name: &'static str,
    /// The least growth in a hundred turns that counts as a leak.
    leak: usize,
    read: fn(&Rig) -> Result<Option<usize>>,
}

/// The smallest block that `malloc` gives has 32 bytes.
const HEAP: Gauge =
    Gauge { name: "bytes of heap", leak: 2400, read: |_| Ok(process::heap_in_use()) };

const OTHERS: [Gauge; 4] = [
    // A ring buffer becomes resident a little at a time, so this counts only most of a page.
    Gauge { name: "bytes of host memory", leak: 300_000, read: |_| Ok(process::resident()) },
    Gauge { name: "bytes of device memory", leak: 2400, read: Rig::device_memory_for_leaks },
    Gauge { name: "open files", leak: 50, read: |_| Ok(process::open_files()) },
    Gauge { name: "threads", leak: 50, read: |_| Ok(process::threads()) },
];

impl Rig {
    /// What is allocated on the device, if the driver tells.
    pub(crate) fn device_memory_in_use(&self) -> Result<Option<usize>> {
        let memory = self.backend.allocator().memory_info()?;
        Ok(memory.free.map(|free| (memory.total - free).get()))
    }

    /// The same, except on a CPU. There the figure can be the whole machine's, which any busy process
    /// moves, and this process's own memory shows a leak.
    pub(crate) fn device_memory_for_leaks(&self) -> Result<Option<usize>> {
        Ok(self.device_memory_in_use()?.filter(|_| self.backend.info().class != DeviceClass::Cpu))
    }

    /// Skips the case if a leak of device memory would show nowhere.
    pub(crate) fn require_a_view_of_device_memory(&self) -> Outcome {
        if memory_is_the_hosts(self.backend.info()) || self.device_memory_in_use()?.is_some() {
            return Ok(());
        }
        Err(cannot_tell("the driver does not tell how much of its memory is free"))
    }

    /// Fails if each call of `turn` uses up more of something. Each attempt makes at least `turns`
    /// calls, and `turn` leaves no work unfinished.
    #[track_caller]
    pub(crate) fn expect_no_leak(
        &self,
        what: &str,
        turns: usize,
        turn: impl FnMut() -> Result<()>,
    ) -> Outcome {
        self.expect_no_leak_beyond(ByteSize::ZERO, what, turns, turn)
    }

    /// Like [`expect_no_leak`](Self::expect_no_leak), but each turn may keep `heap`.
    #[track_caller]
    pub(crate) fn expect_no_leak_beyond(
        &self,
        heap: ByteSize,
        what: &str,
        turns: usize,
        mut turn: impl FnMut() -> Result<()>,
    ) -> Outcome {
        if process::heap_in_use().is_none() {
            return Err(cannot_tell("the C library does not tell how much of the heap is in use"));
        }
        let heap = Gauge { leak: HEAP.leak + 100 * heap.get(), ..HEAP };
        // Each gauge that has grown in every attempt, with its latest growth for a turn.
        let mut suspects = Vec::from_iter([heap].into_iter().chain(OTHERS).map(|it| (it, 0.0)));
        // The first turn makes most of what a driver makes once.
        turn()?;
        for turns in ATTEMPTS.map(|multiple| multiple * turns) {
            let read = || suspects.iter().map(|it| (it.0.read)(self)).collect::<Result<Vec<_>>>();
            let before = read()?;
            (0..turns).try_for_each(|_| turn())?;
            let readings = before.into_iter().zip(read()?);
            let grown =
                suspects.iter().zip(readings).filter_map(|(&(gauge, _), (before, after))| {
                    let growth = after?.checked_sub(before?)?;
                    (growth * 100 >= gauge.leak * turns)
                        .then_some((gauge, growth as f64 / turns as f64))
                });
            suspects = grown.collect();
            if suspects.is_empty() {
                return Ok(());
            }
        }
        let growth = suspects.iter().map(|(gauge, each)| format!("{each:.0} more {}", gauge.name));
        Err(Stop::failed(format_args!(
            "{what}: expected nothing to be left behind, saw {} in use each time, still after {} times",
            Vec::from_iter(growth).join(" and "),
            turns * ATTEMPTS.iter().sum::<usize>(),
        )))
    }
}
