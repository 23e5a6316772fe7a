//! What the suite does not ask of the example plugin.

use crate::{Bench, open};
use gangway_core::kernel::builtin::Builtin;
use gangway_core::kernel::{HostArg, KernelSpec, LaunchConfig, Param, ParamKind};
use gangway_core::*;

const COUNT: usize = 1 << 16;

/// Every 16-bit value, or else wider ones whose low bits often make a tie in rounding.
fn elements(dtype: DType, random: &mut fastrand::Rng) -> Vec<u8> {
    let width = dtype.alignment().get();
    let mut tops: Vec<u64> = (0..COUNT as u64).collect();
    random.shuffle(&mut tops);
    let element = |top: u64| {
        let low = random.u64(..) >> 16 & [0, !0 << 44, !0][random.usize(..3)];
        ((top << 48 | low) >> (64 - 8 * width)).to_le_bytes().into_iter().take(width)
    };
    tops.into_iter().flat_map(element).collect()
}

pub(crate) fn builtins_agree_with_their_rust_bodies(bench: &Bench) {
    let backend = open(bench.library("example", &["-DEXAMPLE_FULL", "-O1"])).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for builtin in Builtin::all() {
        let spec = builtin.spec().unwrap();
        // Arithmetic rounds as casts do, so a part of the values is enough for it.
        let count = if matches!(builtin, Builtin::Cast(..)) { COUNT } else { COUNT / 16 };
        let values = spec.params().iter().map(|param| match param.name() {
            "n" => (count as u64).to_le_bytes().to_vec(),
            _ => elements(param.dtype(), &mut random),
        });
        let mut in_c: Vec<_> = values.collect();
        let mut in_rust = in_c.clone();
        run_in_c(&backend, &spec, &mut in_c).unwrap();
        let args =
            spec.params().iter().zip(&mut in_rust).map(|(param, bytes)| match param.kind() {
                ParamKind::Scalar => HostArg::Scalar(scalar(param, bytes)),
                _ => HostArg::Buffer {
                    address: HostAddress::new(bytes.as_mut_ptr()),
                    len: bytes.len(),
                },
            });
        // SAFETY: the buffers are this function's own vectors.
        unsafe { spec.run_on_host(LaunchConfig::linear(1, 1), &args.collect::<Vec<_>>()) }.unwrap();
        let difference = in_c[0].iter().zip(&in_rust[0]).position(|(c, rust)| c != rust);
        assert_eq!(difference, None, "the first byte at which `{}` differs", spec.name());
    }
}

fn scalar(param: &Param, bytes: &[u8]) -> Scalar {
    Scalar::from_bits(param.dtype(), u64::from_le_bytes(bytes[..8].try_into().unwrap()))
}

fn run_in_c(backend: &Backend, spec: &KernelSpec, values: &mut [Vec<u8>]) -> Result<()> {
    let (device, host) = (backend.device(), backend.host());
    let (stream, done) = (device.create_stream()?, device.create_event(EventWait::Sleep)?);
    // SAFETY: the vectors stay registered and untouched until the launch has finished, and the
    // example's kernels ask for no alignment.
    unsafe {
        let mut args = Vec::new();
        for (param, bytes) in spec.params().iter().zip(values) {
            args.push(match param.kind() {
                ParamKind::Buffer(access) => {
                    let (address, len) = (HostAddress::new(bytes.as_mut_ptr()), bytes.len());
                    let memory = host.register(address, ByteSize::new(len), Access::ReadWrite)?;
                    Arg::Buffer { region: Region::new(memory, len), access }
                }
                _ => Arg::Scalar(scalar(param, bytes)),
            });
        }
        let kernel = device.load_kernel(spec)?;
        let launch = Command::Launch(Launch::new(kernel, LaunchConfig::linear(1, 1), &args));
        device.submit(stream, &launch, Origin::caller())?;
        device.record_event(stream, done)?;
        let outcome = device.synchronize_event(done);
        launch.for_each_region(|region, _| host.unregister(region.memory).unwrap());
        device.unload_kernel(kernel)?;
        device.destroy_event(done)?;
        device.destroy_stream(stream).and(outcome)
    }
}

pub(crate) fn a_known_name_with_another_signature_is_unsupported(bench: &Bench) {
    let backend = open(bench.library("example", &["-DEXAMPLE_FULL"])).unwrap();
    let real = Builtin::Cast(DType::F32, DType::I64).spec().unwrap();
    let params = real.params();
    let longer = [params, &[Param::scalar("more", DType::U64)]].concat();
    let read_only = [&[Param::read("out", DType::I64)], &params[1..]].concat();
    for params in [longer, read_only, params[..2].to_vec()] {
        // SAFETY: the spec is valid.
        let loaded = unsafe { backend.device().load_kernel(&KernelSpec::new(real.name(), params)) };
        assert_eq!(loaded.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

pub(crate) fn going_out_of_bounds_is_a_device_fault(bench: &Bench) {
    let backend = open(bench.library("example", &["-DEXAMPLE_FULL"])).unwrap();
    let spec = Builtin::Cast(DType::I32, DType::I64).spec().unwrap();
    // The second launch is in bounds, but the device stays faulted.
    for count in [2_u64, 1] {
        let mut values = [vec![0; 8], vec![1; 8], count.to_le_bytes().into()];
        let error = run_in_c(&backend, &spec, &mut values).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceFault);
        assert!(error.to_string().contains(concat!("out of bounds, at ", file!())), "{error}");
        assert_eq!(values[0], [0; 8]);
    }
}

pub(crate) fn only_the_coherent_device_is_zero_copy(bench: &Bench) {
    let path = bench.library("example", &["-DEXAMPLE_FULL"]);
    let request = AllocationRequest::new(ByteSize::new(8), Origin::caller());
    // SAFETY: the example keeps the header's promises, and the memory is used until it is freed.
    let ask = |ordinal| unsafe {
        let backend = gangway_plugin::open(&path, Ordinal(ordinal)).unwrap();
        let host = backend.host();
        let HostAllocation { memory, address, .. } =
            host.allocate_host(&request, HostCaching::Cached).unwrap();
        let is_in_place = host.kernel_address(memory).unwrap().get() == address.get() as u64;
        let answer = host.zero_copy(memory);
        host.free_host(memory).unwrap();
        (answer, is_in_place)
    };
    assert_eq!([0, 1].map(ask), [(ZeroCopy::Yes, true), (ZeroCopy::No, false)]);
}
