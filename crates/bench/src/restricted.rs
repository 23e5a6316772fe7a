//! Staged transfers against a plain copy, in a child process that has less to work with.

use crate::driver::Driver;
use crate::goal::{Outcome, Target};
use crate::{Options, child};
use gangway::{ByteSize, DType, Result};
use gangway_workloads::{Direction, Row, Schedule, Setup, Workload, expect_same, timed};
use std::os::unix::process::CommandExt;
use std::{io, mem};

const LARGEST_MIB: usize = 256;
const MEMLOCK: ByteSize = ByteSize::kib(64);
const CAP_IPC_LOCK: libc::c_ulong = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    TwoCores,
    NoHugePages,
    LowMemlock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Restriction(pub(crate) Limit, pub(crate) Direction);

impl Restriction {
    fn name(self) -> String {
        format!("{:?}{:?}", self.0, self.1)
    }

    /// Runs in the parent: starts the restricted child, and reads its outcome.
    pub(crate) fn run(self, setup: &Setup, options: &Options) -> Result<Outcome> {
        let mib = (setup.transfer.get() >> 20).min(LARGEST_MIB).to_string();
        let mut command = child::command(options)?;
        command.args(["--restricted", &self.name(), "--max-mib", &mib]);
        // SAFETY: `impose` makes system calls alone, which a forked child may.
        child::ask(unsafe { command.pre_exec(move || self.0.impose()) })
    }

    /// Runs in the child: measures the row, and prints its outcome.
    pub(crate) fn serve(self, setup: &Setup) -> Result<()> {
        let (row, direction) = (Row::Staged(self.1), self.1);
        let mut sides =
            vec![("Gangway", row.workload(setup)), ("plain copy", plain(setup, direction))];
        if let Ok(driver) = Driver::open(setup.ctx.info()) {
            sides.push(("plain copy, driver's", driver.pageable_copy(setup.data(), direction)));
        }
        let limit = match self.0 {
            Limit::TwoCores => "2 cores".into(),
            Limit::NoHugePages => "no huge pages".into(),
            Limit::LowMemlock => format!("{MEMLOCK} lockable"),
        };
        let (work, goal) =
            (format!("{}, {limit}", row.title(setup)), (&["plain"][..], Target::Speed(1.0)));
        let outcome = Outcome::measure(work, row.bytes(setup), sides, Schedule::BRIEF, &[goal]);
        child::answer(&outcome)
    }
}

impl std::str::FromStr for Restriction {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let limits = [Limit::TwoCores, Limit::NoHugePages, Limit::LowMemlock].into_iter();
        let mut all = limits.flat_map(|it| [Self(it, Direction::Up), Self(it, Direction::Down)]);
        all.find(|it| it.name() == name).ok_or("no such restriction")
    }
}

impl Limit {
    /// Restricts the calling process, and the program that it goes on to execute.
    fn impose(self) -> io::Result<()> {
        let checked = |code| if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
        // SAFETY: the calls touch only the values that they are given, and zeros are an empty set.
        unsafe {
            match self {
                // As `taskset` does, with the first two of the cores that are allowed now.
                Self::TwoCores => {
                    let [mut allowed, mut two]: [libc::cpu_set_t; 2] = mem::zeroed();
                    checked(libc::sched_getaffinity(0, size_of_val(&allowed), &raw mut allowed))?;
                    let cores = 0..libc::CPU_SETSIZE as usize;
                    for core in cores.filter(|&core| libc::CPU_ISSET(core, &allowed)).take(2) {
                        libc::CPU_SET(core, &mut two);
                    }
                    checked(libc::sched_setaffinity(0, size_of_val(&two), &two))
                }
                Self::NoHugePages => {
                    checked(libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused))
                }
                Self::LowMemlock => {
                    // With this capability root is exempt from the limit.
                    let has =
                        libc::prctl(libc::PR_CAPBSET_READ, CAP_IPC_LOCK, unused, unused, unused);
                    if libc::geteuid() == 0 && has == 1 {
                        let drop = libc::PR_CAPBSET_DROP;
                        checked(libc::prctl(drop, CAP_IPC_LOCK, unused, unused, unused))?;
                    }
                    let most = MEMLOCK.get() as libc::rlim_t;
                    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
                    checked(libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit))
                }
            }
        }
    }
}

/// One thread, through one pinned buffer, with nothing overlapped.
fn plain(setup: &Setup, direction: Direction) -> Result<Workload<'_>> {
    let (stream, data) = (setup.ctx.stream()?, setup.data());
    let piece = data.len().min(ByteSize::mib(4).get());
    let buffer = setup.ctx.pinned([piece], DType::U8)?;
    let (device, host) = match direction {
        Direction::Up => (stream.zeros([data.len()], DType::U8)?, data.to_vec()),
        Direction::Down => (stream.upload([data.len()], data)?, vec![0; data.len()]),
    };
    Ok(Workload::new(
        (device, host),
        move |(device, host), repeats| {
            let copy = |_| {
                (0..).step_by(piece).zip(host.chunks_mut(piece)).try_for_each(|(start, part)| {
                    let on_device = device.rows(start..start + piece)?;
                    if direction == Direction::Up {
                        buffer.write_bytes()?.copy_from_slice(part);
                        return stream.copy(&on_device, &buffer);
                    }
                    stream.copy(&buffer, &on_device)?;
                    part.copy_from_slice(&buffer.read_bytes()?);
                    Ok(())
                })
            };
            timed(repeats, copy, || stream.synchronize())
        },
        |(device, host)| expect_same(&device.to_bytes()?, data).and(expect_same(host, data)),
    ))
}
