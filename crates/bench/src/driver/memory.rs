//! Allocations and copies, done with the driver.

use super::{Buffer, Checked, Driver};
use crate::workers::Job;
use cudarc::driver::{PinnedHostSlice, sys};
use gangway::{ByteSize, Error, ErrorKind, Result};
use gangway_workloads::{
    BLOCK, Direction, SMALL_TENSORS, Workload, expect_same, random_words, timed,
};
use std::ffi::c_void;

/// `cuMemcpyBatchAsync` of CUDA 13: targets, sources, sizes and their count, then attributes, the
/// first copy that each applies to and their count, then the stream.
pub(super) type BatchCopy = unsafe extern "C" fn(
    *const sys::CUdeviceptr,
    *const sys::CUdeviceptr,
    *const usize,
    usize,
    *const [u32; 6],
    *const usize,
    usize,
    sys::CUstream,
) -> sys::CUresult;

/// A `CUmemcpyAttributes` that reads its source in stream order, and has no hints or flags.
pub(super) const IN_STREAM_ORDER: [u32; 6] = [1, 0, 0, 0, 0, 0];

/// A [`Driver`] is open.
pub(super) fn batch_copy_function() -> Result<BatchCopy> {
    // SAFETY: the driver is loaded, and this is the function's type.
    let batch = unsafe { sys::culib().get::<BatchCopy>(b"cuMemcpyBatchAsync_v2\0") };
    Ok(*batch.map_err(|_| Error::new(ErrorKind::Unsupported, "it needs CUDA 13"))?)
}

impl Driver {
    /// Cached memory, as Gangway's is: cudarc's default is write-combined.
    pub(super) fn pinned(
        &self,
        len: usize,
        contents: Option<&[u8]>,
    ) -> Result<PinnedHostSlice<u8>> {
        // SAFETY: all of it is written before it is read.
        unsafe {
            let mut host = self.0.context().alloc_pinned_with_flags::<u8>(len, 0).checked()?;
            host.as_mut_ptr().checked()?.write_bytes(0, len);
            if let Some(contents) = contents {
                host.as_mut_slice().checked()?.copy_from_slice(contents);
            }
            Ok(host)
        }
    }

    pub(crate) fn pinned_copy<'a>(&self, data: &'a [u8], way: Direction) -> Result<Workload<'a>> {
        let is_up = way == Direction::Up;
        let mut host = self.pinned(data.len(), is_up.then_some(data))?;
        let address = host.as_mut_ptr().checked()?.cast();
        self.copies(host, address, data, way, |host| expect_same(host.as_slice().checked()?, data))
    }

    /// The driver's own staging of ordinary memory.
    pub(crate) fn pageable_copy<'a>(&self, data: &'a [u8], way: Direction) -> Result<Workload<'a>> {
        let mut host = if way == Direction::Up { data.to_vec() } else { vec![0; data.len()] };
        let address = host.as_mut_ptr().cast();
        self.copies(host, address, data, way, |host| expect_same(host, data))
    }

    /// `host` owns `data.len()` bytes at `address`, which for an upload hold `data`.
    fn copies<'a, H: 'a>(
        &self,
        host: H,
        address: *mut c_void,
        data: &'a [u8],
        way: Direction,
        check_host: impl Fn(&H) -> Result<()> + 'a,
    ) -> Result<Workload<'a>> {
        let mut device = self.upload(data)?;
        if way == Direction::Up {
            self.0.memset_zeros(&mut device.slice).checked()?;
        }
        Ok(Workload::new(
            (self.clone(), host, device),
            move |(driver, _, device), repeats| {
                let (len, stream) = (data.len(), driver.stream());
                // SAFETY: both sides have `len` bytes, and are left alone until the wait.
                let copy = |_| unsafe {
                    match way {
                        Direction::Up => {
                            sys::cuMemcpyHtoDAsync_v2(device.address, address, len, stream)
                        }
                        Direction::Down => {
                            sys::cuMemcpyDtoHAsync_v2(address, device.address, len, stream)
                        }
                    }
                    .checked()
                };
                timed(repeats, copy, || driver.wait())
            },
            move |(driver, host, device)| match way {
                Direction::Up => expect_same(&driver.download(device)?, data),
                Direction::Down => check_host(host),
            },
        ))
    }

    pub(crate) fn batch_copy(&self, each: ByteSize) -> Result<Workload<'static>> {
        let batch = batch_copy_function()?;
        let (each, len) = (each.get(), SMALL_TENSORS * each.get());
        let data: Vec<u8> = bytemuck::cast_slice(&random_words(len / 4, 2)).to_vec();
        let (host, device) = (self.pinned(len, Some(&data))?, self.upload(&vec![0_u8; len])?);
        let parts = |start: u64| Vec::from_iter((start..).step_by(each).take(SMALL_TENSORS));
        let (to, from) = (parts(device.address), parts(host.as_ptr().checked()? as u64));
        let sizes = vec![each; SMALL_TENSORS];
        Ok(Workload::new(
            (self.clone(), host, device),
            move |(driver, ..), repeats| {
                let (to, from, sizes) = (to.as_ptr(), from.as_ptr(), sizes.as_ptr());
                let copy = |_| {
                    let stream = driver.stream();
                    // SAFETY: each list is as long as stated, and names parts of live memory.
                    unsafe {
                        batch(to, from, sizes, SMALL_TENSORS, &IN_STREAM_ORDER, &0, 1, stream)
                    }
                    .checked()?;
                    driver.wait()
                };
                timed(repeats, copy, || Ok(()))
            },
            move |(driver, _, device)| expect_same(&driver.download(device)?, &data),
        ))
    }

    pub(crate) fn allocate(&self) -> Result<Workload<'static>> {
        Ok(Workload::new(
            Allocations::new(self.clone())?,
            |job, repeats| timed(1, |_| job.run(repeats), || Ok(())),
            Allocations::check,
        ))
    }

    /// One thread's allocations, on a new stream.
    pub(crate) fn allocation_job(&self) -> Result<impl Job + use<>> {
        Allocations::new(self.with_new_stream()?)
    }
}

struct Allocations {
    driver: Driver,
    /// A live block keeps the pool from giving its memory back at each wait.
    _live_block: Buffer<u8>,
}

impl Allocations {
    fn new(driver: Driver) -> Result<Self> {
        Ok(Self { _live_block: driver.upload(&[0_u8; BLOCK])?, driver })
    }
}

impl Job for Allocations {
    fn run(&mut self, repeats: usize) -> Result<()> {
        let stream = self.driver.stream();
        // SAFETY: the block is freed once, and never used.
        (0..repeats).try_for_each(|_| unsafe {
            let mut block = 0;
            sys::cuMemAllocAsync(&raw mut block, BLOCK, stream).checked()?;
            sys::cuMemFreeAsync(block, stream).checked()
        })?;
        self.driver.wait()
    }

    fn check(&mut self) -> Result<()> {
        let words = random_words(BLOCK / 4, 1);
        expect_same(&self.driver.download(&self.driver.upload(&words)?)?, &words)
    }
}
