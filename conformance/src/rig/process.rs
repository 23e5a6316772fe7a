//! What this process holds, where the system tells, and a cap on that.

use std::fs;

/// The number after `key` in the kernel's account of the process.
fn status(key: &str) -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(key))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Bytes of host memory that are resident.
pub(crate) fn resident() -> Option<usize> {
    status("VmRSS:").map(|kib| kib << 10)
}

pub(crate) fn threads() -> Option<usize> {
    status("Threads:")
}

pub(crate) fn open_files() -> Option<usize> {
    fs::read_dir("/proc/self/fd").ok().map(Iterator::count)
}

/// Bytes that `malloc` has handed out, modulo 4 GiB. Unlike resident memory, this shows a leak into
/// the room that earlier cases left. It is unknown if a tool has replaced `malloc`.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) fn heap_in_use() -> Option<usize> {
    fn in_use() -> u32 {
        // SAFETY: `mallinfo` has no preconditions. Its successor would need glibc 2.33.
        let heap = unsafe { libc::mallinfo() };
        heap.uordblks.wrapping_add(heap.hblkhd).cast_unsigned()
    }
    static IS_COUNTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let before = in_use();
        // SAFETY: the block is freed once, and nothing else uses it.
        unsafe {
            let block = std::hint::black_box(libc::malloc(1 << 20));
            let moved = in_use() != before;
            libc::free(block);
            moved
        }
    });
    IS_COUNTED.then(|| in_use() as usize)
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn heap_in_use() -> Option<usize> {
    None
}

/// While this lives, the system refuses the process more address space, at no cost to the machine.
pub(crate) struct AddressSpaceCap(libc::rlimit);

impl AddressSpaceCap {
    /// Leaves `room` bytes beyond what the process has now.
    pub(crate) fn leaving(room: usize) -> Option<Self> {
        let most = ((status("VmSize:")? << 10) + room) as libc::rlim_t;
        let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls are given a valid `rlimit`.
        let is_set = unsafe {
            libc::getrlimit(libc::RLIMIT_AS, &mut old) == 0 && {
                let new = libc::rlimit { rlim_cur: old.rlim_cur.min(most), ..old };
                libc::setrlimit(libc::RLIMIT_AS, &new) == 0
            }
        };
        is_set.then(|| Self(old))
    }
}

impl Drop for AddressSpaceCap {
    fn drop(&mut self) {
        // SAFETY: the `rlimit` is valid. Raising a soft limit to where it was cannot fail.
        unsafe { libc::setrlimit(libc::RLIMIT_AS, &self.0) };
    }
}
