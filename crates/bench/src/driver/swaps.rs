//! Block swaps, done with the driver.

use super::memory::{IN_STREAM_ORDER, batch_copy_function};
use super::{Checked, Driver};
use crate::swaps::Plan;
use cudarc::driver::sys;
use gangway::Result;
use gangway_workloads::{Direction, Workload, expect_same};

/// The addresses of a swap's two ends.
#[derive(Clone, Copy)]
struct Ends {
    to: sys::CUdeviceptr,
    from: sys::CUdeviceptr,
}

impl Driver {
    /// As many bytes as a swap moves, in one piece.
    pub(crate) fn unscattered_swap<'a>(&self, plan: &'a Plan<'a>) -> Result<Workload<'a>> {
        let len = plan.blocks() * plan.block_len;
        let prepare = |Ends { to, from }| {
            // SAFETY: both ends have twice `len` bytes, and are left alone until the wait.
            move |stream, _| unsafe {
                match plan.direction {
                    Direction::Up => sys::cuMemcpyHtoDAsync_v2(to, from as _, len, stream),
                    Direction::Down => sys::cuMemcpyDtoHAsync_v2(to as _, from, len, stream),
                }
            }
        };
        self.swaps(plan, prepare, move |target| expect_same(&target[..len], &plan.data[..len]))
    }

    /// Its lists of addresses are made beforehand, and are not timed.
    pub(crate) fn batch_swap<'a>(&self, plan: &'a Plan<'a>) -> Result<Workload<'a>> {
        let (batch, sizes) = (batch_copy_function()?, vec![plan.block_len; plan.blocks()]);
        let prepare = |ends: Ends| {
            let addresses = |start, rows: &[usize]| {
                Vec::from_iter(rows.iter().map(|row| start + (row * plan.block_len) as u64))
            };
            let all = plan
                .lists
                .iter()
                .map(|(to, from)| (addresses(ends.to, to), addresses(ends.from, from)));
            let all: Vec<_> = all.collect();
            move |stream, lists: usize| {
                let (to, from) = (all[lists].0.as_ptr(), all[lists].1.as_ptr());
                // SAFETY: each list is as long as stated, and names parts of live memory.
                unsafe {
                    batch(to, from, sizes.as_ptr(), sizes.len(), &IN_STREAM_ORDER, &0, 1, stream)
                }
            }
        };
        self.swaps(plan, prepare, |target| plan.check(target))
    }

    fn swaps<'a, S: Fn(sys::CUstream, usize) -> sys::CUresult + 'a>(
        &self,
        plan: &'a Plan<'a>,
        prepare: impl FnOnce(Ends) -> S,
        check: impl Fn(&[u8]) -> Result<()> + 'a,
    ) -> Result<Workload<'a>> {
        let (is_up, data) = (plan.direction == Direction::Up, plan.data);
        let mut host = self.pinned(data.len(), is_up.then_some(data))?;
        let device = if is_up { self.upload(&vec![0_u8; data.len()]) } else { self.upload(data) }?;
        let (on_host, on_device) = (host.as_mut_ptr().checked()? as u64, device.address);
        let (to, from) = if is_up { (on_device, on_host) } else { (on_host, on_device) };
        let swap = prepare(Ends { to, from });
        Ok(Workload::new(
            (self.clone(), host, device),
            move |(driver, ..), repeats| {
                plan.time(repeats, |lists| swap(driver.stream(), lists).checked(), || driver.wait())
            },
            move |(driver, host, device)| match is_up {
                true => check(&driver.download(device)?),
                false => check(host.as_slice().checked()?),
            },
        ))
    }
}
