//! Cluster and cooperative launches.

use crate::device::Cuda;
use crate::sys::{self, AttributeValue, CUstream, LaunchAttribute};
use gangway_core::kernel::LaunchConfig;
use gangway_core::{Error, ErrorKind, Result};
use gangway_gpu::{Driver, KernelCall, KernelLimits, Object, Status, checked};
use std::ffi::c_int;
use std::ptr::null_mut;

const INVALID_CLUSTER_SIZE: Status = Status(912);

/// What a launch or a kernel node needs besides its plain parameters.
pub(crate) fn attributes(call: &KernelCall<'_>) -> impl Iterator<Item = LaunchAttribute> + use<> {
    let attribute = |id, words: &[u32]| {
        let mut value = AttributeValue::default();
        value.0[..words.len()].copy_from_slice(words);
        LaunchAttribute { id, value }
    };
    let cluster = call.cluster.map(|it| attribute(sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &it));
    let cooperative =
        call.is_cooperative.then(|| attribute(sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &[1]));
    cluster.into_iter().chain(cooperative)
}

/// Lends `call` in the form that the driver's newer functions take.
fn with_config<T>(
    call: &KernelCall<'_>,
    stream: CUstream,
    lend: impl FnOnce(&sys::LaunchConfig) -> T,
) -> T {
    let (mut list, mut attribute_count) = ([LaunchAttribute::default(); 2], 0);
    for (slot, attribute) in list.iter_mut().zip(attributes(call)) {
        *slot = attribute;
        attribute_count += 1;
    }
    let (KernelCall { grid, block, shared, .. }, attributes) = (*call, list.as_ptr());
    lend(&sys::LaunchConfig { grid, block, shared, stream, attributes, attribute_count })
}

/// # Safety
///
/// That of [`Driver::launch_with_attributes`].
pub(crate) unsafe fn with_attributes(
    cuda: &Cuda,
    stream: CUstream,
    call: &KernelCall<'_>,
) -> Result<()> {
    let (function, arguments) = (call.function.cast(), call.arguments.as_ptr().cast_mut());
    // SAFETY: the caller vouches for the stream, the function and the arguments.
    with_config(call, stream, |config| unsafe {
        checked!(cuda, sys::cuLaunchKernelEx(config, function, arguments, null_mut()))
    })
}

/// # Safety
///
/// That of [`Driver::check_fit`].
pub(crate) unsafe fn check_fit(
    cuda: &Cuda,
    function: Object,
    limits: KernelLimits,
    config: LaunchConfig,
) -> Result<()> {
    if config.cluster.is_none() && !config.is_cooperative {
        return Ok(());
    }
    let product = |sizes: [u32; 3]| sizes.into_iter().map(u128::from).product::<u128>();
    let (threads, shared, mut count) = (product(config.block), config.shared.get(), 0);
    let cluster = config.cluster.or(limits.cluster);
    let blocks_of = || format!("blocks of {threads} threads and {shared} dynamic shared bytes");
    let at_once = if let Some(blocks) = cluster.map(product) {
        let call = KernelCall::new(function, config, &[]);
        let call = KernelCall { cluster, is_cooperative: false, ..call };
        // SAFETY: the caller vouches for the function, and the call writes one integer.
        let status = with_config(&call, null_mut(), |config| unsafe {
            Status(sys::cuOccupancyMaxActiveClusters(&raw mut count, function.cast(), config))
        });
        if status != INVALID_CLUSTER_SIZE {
            cuda.check("cuOccupancyMaxActiveClusters", status)?;
        }
        if count == 0 {
            let message =
                format!("the device has no room for a cluster of {blocks} {}", blocks_of());
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        count as u128 * blocks
    } else {
        let (count_at, function, threads) = (&raw mut count, function.cast(), threads as c_int);
        // SAFETY: the caller vouches for the function, and the call writes one integer.
        unsafe {
            checked!(
                cuda,
                sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    count_at, function, threads, shared
                )
            )
        }?;
        count as u128 * u128::from(cuda.multiprocessors)
    };
    let asked = product(config.grid);
    if config.is_cooperative && asked > at_once {
        let message = format!(
            "a cooperative launch runs all its {asked} blocks at once, and the device has room for \
             {at_once} {}",
            blocks_of()
        );
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    Ok(())
}
