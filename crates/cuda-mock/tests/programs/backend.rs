//! Gangway's CUDA backend on several GPUs, and on old drivers.

use crate::support::{self, PTX, WORDS, new, ok};
use crate::{Case, cases};
use gangway::kernel::ImageFormat;
use gangway::{
    Access, ByteSize, Contents, Context, DType, DeviceAddress, DeviceClass, ErrorKind, KernelSpec,
    LaunchConfig, Param, RawHandle, Result, Stream, Tensor, args,
};

pub(crate) const CASES: &[Case] = cases! {
    one_gpu, "--leaks" => 0;
    one_gpu, "--leaks", "--driver", "12.0" => 0;
    a_long_swap_reads_its_table_in_batches => 0;
    copies_cross_pages_with_no_context => 0;
    the_devices_say_that_they_are_mocks, "--gpus", "2" => 0;
    the_wrong_gpus_things_are_refused, "--gpus", "2" => 0;
    each_threads_context_is_put_back, "--gpus", "2", "--leaks" => 0;
    each_threads_context_is_put_back, "--gpus", "2", "--driver", "12.0" => 0;
    an_older_driver_is_refused, "--driver", "11.8" => 0;
};

fn add_kernel() -> KernelSpec {
    let params = [
        Param::write("out", DType::U32),
        Param::read("x", DType::U32),
        Param::scalar("k", DType::U32),
    ];
    // SAFETY: the image is whole PTX.
    unsafe { KernelSpec::new("add", params).image(ImageFormat::Ptx, PTX.as_bytes()) }
}

/// Uses every part of the backend once, and checks what comes out.
pub(crate) fn job(device: &str) -> Result<()> {
    let ctx = gangway::open(device)?;
    let (stream, side, kernel) = (ctx.stream()?, ctx.stream()?, ctx.load_kernel(&add_kernel())?);
    let add = |on: &Stream, x: &Tensor, k: u32| {
        let out = on.empty([WORDS], DType::U32)?;
        // SAFETY: each thread uses one element of each tensor.
        unsafe { on.launch(&kernel, LaunchConfig::linear(1, WORDS as u32), args![&out, x, k]) }?;
        Ok::<_, gangway::Error>(out)
    };
    let x = stream.to_device(&ctx.pinned_from([WORDS], &[1_u32, 2, 3, 4])?)?;
    let next = add(&side, &x, 10)?;

    let (mut graph, y) = stream.graph().replaceable().capture(|s| {
        let (sum, y) = (add(s, &x, 100)?, s.zeros([2 * WORDS], DType::U32)?);
        s.copy(&y.rows(..WORDS)?, &sum).map(|()| y)
    })?;
    graph.replay()?;
    graph.replace(&[(&x, &next)])?;
    graph.replay()?;
    assert_eq!(y.to_vec::<u32>()?, [111, 112, 113, 114, 0, 0, 0, 0]);

    let registered = ctx.register(vec![5_u32; WORDS])?;
    let (cache, group) = (ctx.growable([2, WORDS], DType::U32)?, ctx.memory_group("cache")?);
    cache.commit(..1)?;
    let row = cache.tensor().rows(..1)?.reshape([WORDS])?;
    side.copy(&row, registered.tensor())?;
    group.add([cache.tensor()])?;
    group.sleep(Contents::Keep)?;
    group.wake()?;
    assert_eq!(add(&stream, &row, 1)?.to_vec::<u32>()?, [6; WORDS]);
    Ok(())
}

fn one_gpu() {
    job("cuda").unwrap();
}

/// Each warp of a paced download reads 32 entries at a time, and there are 160 warps.
fn a_long_swap_reads_its_table_in_batches() {
    let (ctx, count) = (gangway::open("cuda").unwrap(), 32 * 160 + 70);
    let stream = ctx.stream().unwrap();
    let cache = stream.upload([3, 512], &Vec::from_iter(0..3 * 512_u64)).unwrap();
    let host = ctx.pinned([count, 512], DType::U64).unwrap();
    let (to, from): (Vec<_>, Vec<_>) = (0..count).map(|it| (count - 1 - it, it % 3)).unzip();
    stream.copy_blocks(&host, &to, &cache, &from).unwrap();
    let swapped = host.to_vec::<u64>().unwrap();
    for (to, from) in to.into_iter().zip(from) {
        let ends = [0, 511].map(|at| swapped[to * 512 + at] as usize);
        assert_eq!(ends, [from * 512, from * 512 + 511], "row {to}");
    }
}

/// PyTorch's expandable segments are such memory, and a loader's threads have no context.
fn copies_cross_pages_with_no_context() {
    const PAGE: u64 = 2 << 20;
    support::start();
    let first = new!(cuMemAddressReserve(2 * PAGE, 0, 0, 0));
    for page in [first, first + PAGE] {
        ok!(cuMemMap(page, PAGE, 0, new!(cuMemCreate(PAGE, &[1_u32, 0, 1, 0, 0, 0, 0, 0], 0)), 0));
    }
    ok!(cuMemSetAccess(first, 2 * PAGE, &[1_u32, 0, 3], 1));
    ok!(cuCtxSetCurrent(0));
    let ctx = gangway::open("cuda").unwrap();
    let (stream, across) = (ctx.stream().unwrap(), DeviceAddress::new(first + PAGE - 96));
    // SAFETY: the memory is never freed, and nothing else uses it.
    let adopted = unsafe { stream.adopt_memory(across, [2, 64], DType::U8, Access::ReadWrite, ()) };
    let (adopted, values) = (adopted.unwrap(), Vec::from_iter(0..128_u8));
    stream.copy_columns(&adopted, .., &ctx.pinned_from([2, 64], &values).unwrap(), ..).unwrap();
    assert_eq!(adopted.to_vec::<u8>().unwrap(), values);
    assert_eq!(new!(cuCtxGetCurrent()), 0);
}

fn the_devices_say_that_they_are_mocks() {
    for (name, ordinal, pci) in [("cuda:0", 0, "0000:01:00.0"), ("cuda:1", 1, "0000:02:00.0")] {
        let info = gangway::open(name).unwrap().info().clone();
        assert_eq!(info.uuid.unwrap().bytes()[..], [&b"Gangway mock GP"[..], &[ordinal]].concat());
        assert_eq!(info.pci_address.unwrap().to_string(), pci);
        assert!(info.name.contains("mock") && info.class == DeviceClass::Simulator, "{info:?}");
        assert_eq!(info.total_memory, ByteSize::gib(4));
    }
    assert_eq!(gangway::open("cuda:2").unwrap_err().kind(), ErrorKind::NoSuchDevice);
}

fn the_wrong_gpus_things_are_refused() {
    let [first, second] = ["cuda:0", "cuda:1"].map(|name| gangway::open(name).unwrap());
    let [on_first, on_second] = [&first, &second].map(|ctx| ctx.stream().unwrap());
    support::start();
    let (address, raw) = (DeviceAddress::new(support::device(7)), support::stream());

    // SAFETY: the memory has so many words, is idle, and is never freed.
    let adopt =
        |on: &Stream| unsafe { on.adopt_memory(address, [WORDS], DType::U32, Access::Read, ()) };
    let refused = gangway::Error::from(adopt(&on_second).unwrap_err());
    assert!(
        refused.kind() == ErrorKind::WrongPlace && refused.to_string().contains("is on cuda:0")
    );
    let x = adopt(&on_first).unwrap();

    let raw = RawHandle::new(std::ptr::without_provenance_mut::<()>(raw as usize));
    // SAFETY: the stream is never destroyed or captured.
    let adopt = |ctx: &Context| unsafe { ctx.adopt_stream(raw, ()) }.map_err(gangway::Error::from);
    assert_eq!(adopt(&second).unwrap_err().kind(), ErrorKind::WrongPlace);
    adopt(&first).unwrap();

    let (kernel, out) =
        (second.load_kernel(&add_kernel()).unwrap(), second.empty([WORDS], DType::U32).unwrap());
    // SAFETY: each thread uses one element of each tensor.
    let launch = |x: &Tensor| unsafe {
        on_second.launch(&kernel, LaunchConfig::linear(1, WORDS as u32), args![&out, x, 1_u32])
    };
    assert_eq!(launch(&x).unwrap_err().kind(), ErrorKind::WrongPlace);
    launch(&on_second.to_device(&x).unwrap()).unwrap();
    assert_eq!(out.to_vec::<u32>().unwrap(), [8; WORDS]);
}

/// Threads with no context, either GPU's or one of their own all use both GPUs at once.
fn each_threads_context_is_put_back() {
    ok!(cuInit(0));
    let own = new!(cuCtxCreate_v2(0, 1));
    let contexts = [0, new!(cuDevicePrimaryCtxRetain(0)), new!(cuDevicePrimaryCtxRetain(1)), own];
    let use_both = |context: u64| {
        ok!(cuCtxSetCurrent(context));
        for device in ["cuda:0", "cuda:1"] {
            job(device).unwrap();
            assert_eq!(new!(cuCtxGetCurrent()), context);
        }
    };
    std::thread::scope(|scope| {
        contexts.iter().for_each(|&it| _ = scope.spawn(move || use_both(it)))
    });
}

fn an_older_driver_is_refused() {
    let error = gangway::open("cuda").unwrap_err();
    assert!(
        error.kind() == ErrorKind::DriverUnavailable && error.to_string().contains("CUDA 11.8")
    );
}
