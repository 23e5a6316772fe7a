//! DLPack, against structs that are built and read here as a C library would.

use crate::simulated;
use dlpark::DlpackFlags;
use dlpark::ffi::*;
use gangway_core::layer::Layer;
use gangway_core::{
    Access, AddressSpace, Backend, DType, DeviceInfo, Error, ErrorKind, RawHandle, Result,
    StreamHandle,
};
use gangway_runtime::{Context, Dlpack, DlpackAbi, Place, Rejected, Stream, Tensor};
use rstest::rstest;
use std::ptr::NonNull;
use std::sync::Arc;

/// A producer of six `i32` in host memory. The token counts those that are not deleted yet.
#[repr(C)]
struct Producer {
    managed: DLManagedTensorVersioned,
    shape: [i64; 3],
    strides: [i64; 3],
    values: [i32; 7],
    _token: Arc<()>,
}

unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: the struct is the first field of a boxed producer, which is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Producer>()) });
}

fn produce(token: &Arc<()>, change: fn(&mut Producer)) -> Result<Dlpack> {
    let dl_tensor = DLTensor {
        device: DLDevice { device_type: DLDeviceType::CPU, device_id: 0 },
        ndim: 3,
        dtype: DLDataType { code: DLDataTypeCode::INT, bits: 32, lanes: 1 },
        byte_offset: 4,
        ..DLTensor::default()
    };
    let managed = DLManagedTensorVersioned {
        version: DLPackVersion { major: 1, minor: 0 },
        manager_ctx: std::ptr::null_mut(),
        deleter: Some(delete),
        flags: DlpackFlags::empty(),
        dl_tensor,
    };
    let (shape, strides, values) = ([2, 1, 3], [3, 3, 1], [0, 1, 2, 3, 4, 5, 6]);
    let made =
        Box::leak(Box::new(Producer { managed, shape, strides, values, _token: token.clone() }));
    made.managed.dl_tensor.data = made.values.as_mut_ptr().cast();
    made.managed.dl_tensor.shape = made.shape.as_mut_ptr();
    made.managed.dl_tensor.strides = made.strides.as_mut_ptr();
    change(made);
    // SAFETY: the struct is ours, and its pointers are into its own box.
    unsafe { Dlpack::from_raw(NonNull::from(made).cast(), DlpackAbi::Versioned) }
}

fn import(stream: &Stream, dlpack: Dlpack) -> Result<Tensor, Rejected<Dlpack>> {
    // SAFETY: every tensor here is ready on the stream, and no one else uses it.
    unsafe { stream.import_dlpack(dlpack) }
}

#[rstest]
#[case::explicit_strides(|_: &mut Producer| ())]
#[case::no_strides(|it: &mut Producer| it.managed.dl_tensor.strides = std::ptr::null_mut())]
#[case::any_stride_for_one_element(|it: &mut Producer| it.strides[1] = 1)]
fn a_host_tensor_is_imported_in_place(#[case] change: fn(&mut Producer)) -> Result<()> {
    let ((_, _, stream), token) = (simulated()?, Arc::new(()));
    let x = import(&stream, produce(&token, change)?)?;
    assert_eq!((x.place(), x.shape().dims()), (Place::Pageable, &[2, 1, 3][..]));
    assert_eq!(stream.to_device(&x)?.to_vec::<i32>()?, [1, 2, 3, 4, 5, 6]);
    assert_eq!(Arc::strong_count(&token), 2);
    drop(x);
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}

#[rstest]
#[case(|it: &mut Producer| it.strides = [1, 1, 2], ErrorKind::WrongShape, "strides [1, 1, 2]")]
#[case(|it: &mut Producer| it.strides[0] = 0, ErrorKind::WrongShape, "not contiguous")]
#[case(|it: &mut Producer| it.strides[2] = -1, ErrorKind::WrongShape, "not contiguous")]
#[case(|it: &mut Producer| it.shape[0] = -2, ErrorKind::InvalidArgument, "negative")]
#[case(|it: &mut Producer| it.managed.dl_tensor.dtype.lanes = 2, ErrorKind::WrongType, "2 lanes")]
#[case(|it: &mut Producer| it.managed.dl_tensor.dtype.bits = 24, ErrorKind::WrongType, "24 bits")]
#[case(|it: &mut Producer| it.managed.dl_tensor.byte_offset = 1, ErrorKind::Misaligned, "aligned")]
#[case(|it: &mut Producer| it.managed.dl_tensor.data = std::ptr::null_mut(), ErrorKind::InvalidArgument, "null")]
#[case(|it: &mut Producer| it.managed.dl_tensor.device.device_type = DLDeviceType::CUDA, ErrorKind::WrongPlace, "CUDA device 0")]
#[case(pad_four_bit_floats, ErrorKind::WrongType, "padded")]
#[case(|it: &mut Producer| it.managed.dl_tensor.dtype = four_bit_floats(4), ErrorKind::WrongType, "4 lanes")]
#[case(|it: &mut Producer| { pair_up(it); it.strides = [6, 6, 1] }, ErrorKind::WrongShape, "strides [6, 6, 1]")]
#[case(|it: &mut Producer| { pair_up(it); it.shape[2] = i64::MAX }, ErrorKind::InvalidArgument, "overflows")]
fn what_a_tensor_cannot_hold_is_refused_by_name(
    #[case] change: fn(&mut Producer),
    #[case] kind: ErrorKind,
    #[case] cause: &str,
) -> Result<()> {
    let ((_, _, stream), token) = (simulated()?, Arc::new(()));
    let Rejected { error, value } = import(&stream, produce(&token, change)?).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    assert_eq!(Arc::strong_count(&token), 2);
    drop(value);
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}

fn four_bit_floats(lanes: u16) -> DLDataType {
    DLDataType { code: DLDataTypeCode::FLOAT4_E2M1FN, bits: 4, lanes }
}

/// Gives it the type of PyTorch's `float4_e2m1fn_x2`.
fn pair_up(producer: &mut Producer) {
    producer.managed.dl_tensor.dtype = four_bit_floats(2);
}

fn pad_four_bit_floats(producer: &mut Producer) {
    producer.managed.dl_tensor.dtype = four_bit_floats(1);
    producer.managed.flags = DlpackFlags::IS_SUBBYTE_TYPE_PADDED;
}

#[test]
fn the_version_and_the_read_only_flag_are_obeyed() -> Result<()> {
    let ((_, _, stream), token) = (simulated()?, Arc::new(()));
    assert!(produce(&token, |it| it.managed.version.major = 2).is_err());
    assert_eq!(Arc::strong_count(&token), 1);
    let x = import(&stream, produce(&token, |it| it.managed.flags = DlpackFlags::READ_ONLY)?)?;
    assert_eq!(stream.zero(&x).map_err(|error| error.kind()), Err(ErrorKind::ReadOnly));
    let legacy = stream.export_dlpack(&x, Access::Read, DlpackAbi::Legacy);
    assert_eq!(legacy.unwrap_err().kind(), ErrorKind::ReadOnly);
    Ok(())
}

#[rstest]
#[case(Place::Device, DLDeviceType::EXTDEV)]
#[case(Place::Pinned, DLDeviceType::CPU)]
#[case(Place::Pageable, DLDeviceType::CPU)]
fn an_export_describes_the_view_and_holds_it(
    #[case] place: Place,
    #[case] device: DLDeviceType,
) -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let x = ctx.empty_in(place, [3, 5], DType::BF16)?.rows(1..)?;
    stream.zero(&x)?;
    let address = match place {
        Place::Device => x.kernel_address()?.get() as usize,
        _ => x.host_address()?.get(),
    };
    let raw = stream.export_dlpack(&x, Access::Read, DlpackAbi::Versioned)?.into_raw();
    let write = || ctx.stream()?.zero(&x);
    // SAFETY: the struct is ours until it is deleted, and has two dimensions.
    unsafe {
        let DLManagedTensorVersioned { dl_tensor, flags, deleter, .. } = raw.cast().read();
        assert_eq!(dl_tensor.data.addr() + dl_tensor.byte_offset as usize, address);
        assert_eq!(
            (dl_tensor.device.device_type, dl_tensor.ndim, flags),
            (device, 2, DlpackFlags::READ_ONLY)
        );
        assert_eq!(dl_tensor.dtype, DLDataType { code: DLDataTypeCode(4), bits: 16, lanes: 1 });
        let [shape, strides] =
            [dl_tensor.shape, dl_tensor.strides].map(|it| it.cast::<[i64; 2]>().read());
        assert_eq!((shape, strides), ([2, 5], [5, 1]));
        assert_eq!(write().unwrap_err().kind(), ErrorKind::InUse);
        deleter.unwrap()(raw.as_ptr().cast());
    }
    write()
}

#[rstest]
fn every_type_and_rank_crosses_to_another_context(
    #[values(DlpackAbi::Versioned, DlpackAbi::Legacy)] abi: DlpackAbi,
    #[values(&[][..], &[0], &[2, 0], &[2, 1, 2, 1, 2])] dims: &[usize],
) -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let other = Context::new(sim.backend())?;
    // SAFETY: the owner holds the stream.
    let shared = unsafe { other.adopt_stream(stream.raw_stream()?, stream.clone()) }?;
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.bits() >= 8 || !dims.is_empty()) {
        let x = stream.empty(dims, dtype)?;
        stream.fill(&x, 1)?;
        let expected = Tensor::from_bytes(dims, dtype, &x.to_bytes()?)?;
        let y = import(&shared, stream.export_dlpack(&x, Access::ReadWrite, abi)?)
            .map_err(Error::from)?;
        drop(x);
        assert_eq!(
            (y.dtype(), y.shape(), y.to_bytes()?),
            (dtype, expected.shape(), expected.to_bytes()?)
        );
    }
    other.synchronize()?;
    assert!(ctx.live_blocks().is_empty());
    Ok(())
}

#[rstest]
#[case::pairs(pair_up, &[2, 1, 6], &[1, 0, 0, 0, 2, 0])]
#[case::one_pair(|it: &mut Producer| { pair_up(it); it.managed.dl_tensor.ndim = 0 }, &[2], &[1])]
#[case::singles(|it: &mut Producer| it.managed.dl_tensor.dtype = four_bit_floats(1), &[2, 1, 3], &[1, 0, 0])]
fn four_bit_floats_are_imported_in_pairs_or_singly(
    #[case] change: fn(&mut Producer),
    #[case] dims: &[usize],
    #[case] bytes: &[u8],
) -> Result<()> {
    let x = import(&simulated()?.2, produce(&Arc::new(()), change)?)?;
    assert_eq!((x.dtype(), x.shape().dims(), &*x.to_bytes()?), (DType::F4, dims, bytes));
    Ok(())
}

#[rstest]
#[case::even_rows([3, 8], 2, [3, 4])]
#[case::odd_rows([2, 3], 1, [2, 3])]
fn four_bit_floats_are_exported_in_pairs_where_rows_allow(
    #[case] dims: [usize; 2],
    #[case] lanes: u16,
    #[case] exported: [i64; 2],
) -> Result<()> {
    let (_, _, stream) = simulated()?;
    let x = stream.zeros(dims, DType::F4)?;
    let raw = stream.export_dlpack(&x, Access::Read, DlpackAbi::Versioned)?.into_raw();
    // SAFETY: the struct is ours until it is deleted, and has two dimensions.
    unsafe {
        let DLManagedTensorVersioned { dl_tensor, deleter, .. } = raw.cast().read();
        let layout = [dl_tensor.shape, dl_tensor.strides].map(|it| it.cast::<[i64; 2]>().read());
        deleter.unwrap()(raw.as_ptr().cast());
        assert_eq!(
            (dl_tensor.dtype, layout),
            (four_bit_floats(lanes), [exported, [exported[1], 1]])
        );
    }
    Ok(())
}

/// Makes the simulator a GPU whose default stream, by the handle 0 or 1, is `real`.
struct DefaultStream {
    space: AddressSpace,
    real: RawHandle,
    adopted_as: RawHandle,
}

// SAFETY: it only renames one stream, which the test keeps alive.
unsafe impl Layer for DefaultStream {
    fn describe(&self, info: &mut DeviceInfo) {
        info.address_space = self.space;
    }

    unsafe fn adopt_stream(&self, inner: &Backend, _: RawHandle) -> Result<StreamHandle> {
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().adopt_stream(self.real) }
    }

    unsafe fn raw_stream(&self, inner: &Backend, stream: StreamHandle) -> Result<RawHandle> {
        // SAFETY: the two methods have one contract.
        let raw = unsafe { inner.device().raw_stream(stream) }?;
        Ok(if raw == self.real { self.adopted_as } else { raw })
    }
}

#[rstest]
#[case(AddressSpace::Cuda, 1)]
#[case(AddressSpace::Rocm, 0)]
fn the_default_stream_is_one_stream_with_the_number_that_python_wants(
    #[case] space: AddressSpace,
    #[case] number: usize,
    #[values([0, 1], [1, 0])] handles: [usize; 2],
) -> Result<()> {
    let (sim, _, theirs) = simulated()?;
    let handles = handles.map(|it| RawHandle::new(std::ptr::without_provenance_mut::<()>(it)));
    let layer = DefaultStream { space, real: theirs.raw_stream()?, adopted_as: handles[0] };
    let ctx = Context::new(sim.backend().layered(layer))?;
    // SAFETY: the owner holds the stream.
    let adopt = |raw| unsafe { ctx.adopt_stream(raw, theirs.clone()) };
    let (first, second, own) = (adopt(handles[0])?, adopt(handles[1])?, ctx.stream()?);
    assert_eq!(first.dlpack_stream()?.as_ptr().addr(), number);
    assert_eq!(own.dlpack_stream()?, own.raw_stream()?);

    let x = first.zeros([1], DType::U8)?;
    let _loan = first.lend(&x, Access::ReadWrite)?;
    second.zero(&x)
}
