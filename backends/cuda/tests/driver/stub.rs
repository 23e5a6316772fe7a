//! Cases on `stub.c`, which need no GPU. Each runs in a child process that has it as its driver.

use crate::kernels::with_image;
use crate::other_libraries::current_context;
use gangway_core::kernel::ImageFormat;
use gangway_core::{
    Access, ByteSize, Command, DType, DriverError, Error, ErrorKind, HostAddress, Launch,
    MemoryHandle, Origin, Pattern, RawHandle, Result,
};
use gangway_gpu::Library;
use gangway_runtime::Context;
use gangway_test_support::c_library;
use gangway_test_support::gpu::{Bench, add_one, assert_fails, buffers, in_child, open_with_stub};
use libtest_mimic::Trial;
use std::ptr::without_provenance_mut;
use std::sync::Mutex;
use tracing::{Event, Level, Metadata, Subscriber, span};

pub(crate) const SOURCE: &str = include_str!("stub.c");

/// A trial for each of `children` that is in this module, and those that only open a stub.
pub(crate) fn trials(children: impl Iterator<Item = &'static str>) -> Vec<Trial> {
    let on_stub = children.filter(|name| name.starts_with("stub::")).map(|name| {
        Trial::test(name, move || {
            let version = if name.contains("cuda_13") { "13000" } else { "12000" };
            let folder = c_library("libcuda.so", &SOURCE.replace("12000", version), &[]);
            let variables = [
                ("LD_LIBRARY_PATH", folder.path().as_os_str()),
                ("GANGWAY_NVRTC", "no-such-file".as_ref()),
            ];
            let output = in_child(name, &variables);
            assert!(output.status.success(), "{output:?}");
            Ok(())
        })
    });
    let refused = |name, source: String, cause: &'static str| {
        Trial::test(name, move || {
            let outcome = open_with_stub("libcuda.so", &source);
            assert!(outcome.contains("DriverUnavailable") && outcome.contains(cause), "{outcome}");
            Ok(())
        })
    };
    let trials = on_stub.chain([
        refused("stub::an_old_driver_is_refused", SOURCE.replace("12000", "11080"), "CUDA 11.8"),
        refused(
            "stub::a_missing_function_is_named",
            SOURCE.replace("SUCCEED(cuGraphLaunch)", ""),
            "no function `cuGraphLaunch`",
        ),
    ]);
    trials.map(|trial| trial.with_ignored_flag(!cfg!(target_os = "linux"))).collect()
}

fn code(error: &Error) -> Option<i64> {
    error.detail::<DriverError>().map(|failure| failure.code)
}

/// Registers a byte, with the driver set to answer this and later registrations with `status`.
fn register(bench: &Bench, status: i32) -> Result<MemoryHandle> {
    let byte = HostAddress::new(Box::into_raw(Box::new(0_u8)));
    // SAFETY: the library is the stub, whose function has this type. The byte is never freed.
    unsafe {
        let stub = Library::find("the stub", &["libcuda.so"], &[])?;
        stub.function::<unsafe extern "C" fn(i32)>("stub_fail_registration")?(status);
        bench.backend.host().register(byte, ByteSize::new(1), Access::ReadWrite)
    }
}

pub(crate) fn pinning_falls_back_when_registration_is_refused(bench: &Bench) -> Result<()> {
    use ErrorKind::{OutOfMemory, Unsupported};
    for (status, kind) in [
        (1, Unsupported),
        (2, OutOfMemory),
        (304, Unsupported),
        (800, Unsupported),
        (801, Unsupported),
    ] {
        let error = register(bench, status).unwrap_err();
        assert_eq!((error.kind(), code(&error)), (kind, Some(status.into())), "{error}");
        Context::new(bench.backend.clone())?.pinned([4 << 20], DType::U8)?;
    }
    Ok(())
}

pub(crate) fn cuda_12_0_takes_4_kib_of_parameters(bench: &Bench) -> Result<()> {
    assert_eq!(bench.backend.info().limits.max_param_bytes, ByteSize::kib(4));
    Ok(())
}

pub(crate) fn an_unknown_status_keeps_its_code(bench: &Bench) -> Result<()> {
    assert_fails(register(bench, 123_456), ErrorKind::Driver, "unknown error (code 123456)");
    Ok(())
}

pub(crate) fn a_thread_with_no_context_is_left_with_none(bench: &Bench) -> Result<()> {
    bench.device(&[0])?;
    bench.finish()?;
    assert!(current_context().is_null());
    // SAFETY: the stream is alive.
    unsafe { bench.backend.device().raw_stream(bench.stream) }?;
    bench.finish()?;
    assert!(!current_context().is_null());
    Ok(())
}

/// Whether a context is current during a fill on the bench's stream, and on the two names of the
/// default stream.
fn has_context_in_fills(bench: &Bench) -> Result<[bool; 3]> {
    let fill = Command::Fill { to: bench.pinned(&[0])?, pattern: Pattern::U8(0) };
    // SAFETY: the stub does no work, and takes any handle.
    Ok([bench.stream.as_ptr(), without_provenance_mut(0), without_provenance_mut::<()>(1)].map(
        |raw| unsafe {
            let device = bench.backend.device();
            let stream = device.adopt_stream(RawHandle::new(raw)).unwrap();
            code(&device.submit(stream, &fill, Origin::caller()).unwrap_err()) == Some(1001)
        },
    ))
}

pub(crate) fn cuda_12_always_gets_a_context(bench: &Bench) -> Result<()> {
    assert_eq!(has_context_in_fills(bench)?, [true; 3]);
    Ok(())
}

pub(crate) fn cuda_13_gets_a_context_for_the_default_stream_alone(bench: &Bench) -> Result<()> {
    assert_eq!(has_context_in_fills(bench)?, [false, true, true]);
    Ok(())
}

pub(crate) fn cuda_13_is_asked_for_the_context_only_if_it_refuses_a_launch(
    bench: &Bench,
) -> Result<()> {
    let image = with_image(add_one(), ImageFormat::Ptx, b"status 0".to_vec());
    let (kernel, args) = (bench.load(&image)?, buffers(bench.pinned(&[0])?, bench.pinned(&[0])?));
    let launch = || bench.submit(Command::Launch(Launch::new(kernel, Bench::BLOCK, &args)));
    let theirs = without_provenance_mut(8);
    // SAFETY: the library is the stub, whose function has this type, and which takes any context.
    unsafe {
        let stub = Library::find("the stub", &["libcuda.so"], &[])?;
        let questions = stub.function::<unsafe extern "C" fn() -> i32>("stub_context_questions")?;
        let before = questions();
        launch()?;
        assert_eq!(questions(), before);
        cudarc::driver::sys::cuCtxSetCurrent(theirs).result().unwrap();
    }
    launch()?;
    assert_eq!(current_context(), theirs);
    Ok(())
}

pub(crate) fn an_unsuitable_image_gives_way_with_a_warning(bench: &Bench) -> Result<()> {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    tracing::subscriber::set_global_default(&WARNINGS).unwrap();
    let spec = |cubin: u32, ptx: u32| {
        let image = |status| format!("status {status}").into_bytes();
        let spec = with_image(add_one(), ImageFormat::Cubin, image(cubin));
        with_image(spec, ImageFormat::Ptx, image(ptx))
    };
    for status in [200, 209, 218, 221, 222, 223] {
        bench.load(&spec(status, 0))?;
        let warnings = std::mem::take(&mut *WARNINGS.0.lock().unwrap());
        let cause = format!("(code {status})");
        assert!(matches!(&warnings[..], [only] if only.contains(&cause)), "{warnings:?}");
    }

    let error = bench.load(&spec(209, 218).portable(Bench::ADD_ONE)).unwrap_err();
    assert_eq!((error.kind(), code(&error)), (ErrorKind::KernelBuild, Some(209)));
    let places = ["code 209", "code 218", "NVRTC"].map(|cause| error.to_string().find(cause));
    assert!(places[0].is_some() && places.is_sorted(), "{error}");

    assert_fails(bench.load(&spec(999, 0)), ErrorKind::KernelBuild, "code 999");
    assert_fails(bench.load(&spec(209, 2)), ErrorKind::OutOfMemory, "code 2)");
    assert_fails(bench.load(&spec(209, 700)), ErrorKind::DeviceFault, "code 700");
    Ok(())
}

/// Keeps the text of each warning.
struct Warnings(Mutex<Vec<String>>);

impl Subscriber for &'static Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        self.0.lock().unwrap().push(format!("{event:?}"));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
