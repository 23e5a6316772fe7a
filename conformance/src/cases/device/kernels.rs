//! Loading kernels and passing them arguments.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{reads, scalar, step, step_args, stepped, writes};
use crate::rig::{
    ROUNDS, Resource, Rig, Sort, expect_bytes, expect_values, noise, on_threads, words,
};
use gangway_core::kernel::{KernelSpec, LaunchConfig, Param};
use gangway_core::{Arg, DType, ErrorKind, Scalar, bf16, f16};

const ONE_THREAD: LaunchConfig = LaunchConfig::linear(1, 1);

pub(super) fn kernel_buffers_at_offsets(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream, input) = (rig.load(&step())?, rig.stream()?, noise(1, 1024));
    for &sort in rig.sorts() {
        let mut expected = noise(2, 1024);
        let (total, x) = (rig.holding(sort, &expected)?, rig.holding(sort, &input)?);
        for (written, read, len) in [(0, 4, 4), (12, 0, 280), (516, 772, 252)] {
            let args = step_args(total.part(written, len), x.part(read, len), 7);
            rig.submit(stream, rig.looping(kernel, &args))?;
            let part = &mut expected[written..][..len];
            part.copy_from_slice(&stepped(part, &input[read..], 7));
        }
        rig.finish(stream)?;
        expect_bytes(format_args!("parts of {sort:?} memory"), &rig.read(total)?, &expected)?;
        expect_bytes(format_args!("the input, in {sort:?} memory"), &rig.read(x)?, &input)?;
    }
    rig.close()
}

pub(super) fn kernel_buffers_may_overlap(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream, bytes) = (rig.load(&step())?, rig.stream()?, noise(1, 400));
    let both = rig.holding(Sort::Device, &bytes)?;
    rig.submit(stream, rig.looping(kernel, &step_args(both, both, 1)))?;
    rig.finish(stream)?;
    expect_bytes("a kernel run in place", &rig.read(both)?, &stepped(&bytes, &bytes, 1))?;
    rig.close()
}

pub(super) fn kernel_scalars_of_every_width(fx: &Fixture) -> Outcome {
    use DType::{BF16, F16, F32, I8, I16, I32, I64, U8, U16, U32, U64};
    // Narrow and wide scalars alternate, so that a mistake in padding shows.
    let types = [U8, U64, I8, F32, I16, I64, U16, U32, F16, I32, BF16];
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"];
    let scalars = names.into_iter().zip(types).map(|(name, dtype)| Param::scalar(name, dtype));
    let spec = KernelSpec::new("gw_test_scalars", scalars.chain([Param::write("out", I64)]))
        .portable(
            "out[0] = a; out[1] = (gw_i64)b; out[2] = c; out[3] = gw_f32_bits(d); out[4] = e;
             out[5] = f; out[6] = g; out[7] = h; out[8] = i; out[9] = j; out[10] = k;",
        )
        .host(|call| {
            let values: [i64; _] = [
                call.scalar::<u8>("a")?.into(),
                call.scalar::<u64>("b")?.cast_signed(),
                call.scalar::<i8>("c")?.into(),
                call.scalar::<f32>("d")?.to_bits().into(),
                call.scalar::<i16>("e")?.into(),
                call.scalar::<i64>("f")?,
                call.scalar::<u16>("g")?.into(),
                call.scalar::<u32>("h")?.into(),
                call.scalar::<f16>("i")?.to_bits().into(),
                call.scalar::<i32>("j")?.into(),
                call.scalar::<bf16>("k")?.to_bits().into(),
            ];
            let out = call.buffer::<i64>("out")?;
            values.into_iter().enumerate().for_each(|(index, value)| out.set(index, value));
            Ok(())
        });
    let expected: [i64; _] = [
        0xf1,
        0x7102_0304_0506_0708,
        -3,
        0xc049_0fdb,
        -300,
        -0x0a0b_0c0d_0e0f,
        0xf00d,
        0xfeed_face,
        0xbc01,
        -70_000,
        0xbf81,
    ];
    let rig = Rig::open(fx)?;
    let (kernel, out) = (rig.load(&spec)?, rig.device(size_of_val(&expected))?);
    let values = types.into_iter().zip(expected);
    let args = values.map(|(dtype, value)| Scalar::from_bits(dtype, value as u64));
    let args: Vec<_> = args.map(Arg::Scalar).chain([writes(out)]).collect();
    rig.run(kernel, ONE_THREAD, &args)?;
    expect_values(format_args!("scalars of {types:?}"), &rig.read(out)?, &expected)?;
    rig.close()
}

pub(super) fn kernel_with_most_parameters(fx: &Fixture) -> Outcome {
    const COUNT: usize = KernelSpec::MAX_PARAMS - 1;
    let scalars = (0..COUNT).map(|index| Param::scalar(format!("s{index}"), DType::U64));
    let spec = KernelSpec::new("gw_test_many", scalars.chain([Param::write("out", DType::U64)]))
        .portable((0..COUNT).map(|index| format!("out[{index}] = s{index};\n")).collect::<String>())
        .host(|call| {
            let out = call.buffer::<u64>("out")?;
            (0..COUNT)
                .try_for_each(|i| call.scalar(&format!("s{i}")).map(|value| out.set(i, value)))
        });
    let rig = Rig::open(fx)?;
    let (kernel, out) = (rig.load(&spec)?, rig.device(COUNT * 8)?);
    let expected: Vec<u64> = words(&noise(1, out.len));
    let args: Vec<_> = expected.iter().copied().map(scalar).chain([writes(out)]).collect();
    rig.run(kernel, ONE_THREAD, &args)?;
    expect_values("the scalars, as the kernel saw them", &rig.read(out)?, &expected)?;
    rig.close()
}

pub(super) fn kernel_with_an_empty_buffer(fx: &Fixture) -> Outcome {
    let params = [Param::read("x", DType::U32), Param::write("out", DType::U32)];
    let spec =
        KernelSpec::new("gw_test_is_null", params).portable("out[0] = x == 0;").host(|call| {
            call.buffer::<u32>("out")?.set(0, call.buffer::<u32>("x")?.is_empty().into());
            Ok(())
        });
    let rig = Rig::open(fx)?;
    let (kernel, x) = (rig.load(&spec)?, rig.holding(Sort::Device, &[0; 8])?);
    let out = rig.holding(Sort::Device, &[0xff; 8])?;
    // The real buffer goes first, so that an argument left over from it shows.
    rig.run(kernel, ONE_THREAD, &[reads(x.part(4, 4)), writes(out.part(0, 4))])?;
    rig.run(kernel, ONE_THREAD, &[Arg::EmptyBuffer, writes(out.part(4, 4))])?;
    expect_values("whether a real and an empty buffer are null", &rig.read(out)?, &[0_u32, 1])?;
    rig.close()
}

pub(super) fn launches_keep_their_arguments(fx: &Fixture) -> Outcome {
    const LEN: usize = 160;
    let rig = Rig::open(fx)?;
    let (kernel, stream, inputs) = (rig.load(&step())?, rig.stream()?, noise(1, ROUNDS * LEN));
    let mut expected = noise(2, LEN);
    let (source, total) =
        (rig.holding(Sort::Pinned, &inputs)?, rig.holding(Sort::Device, &expected)?);
    let cells = [rig.holding(Sort::Device, &[0; LEN])?, rig.holding(Sort::Device, &[0; LEN])?];
    rig.delay(stream)?;
    for (round, input) in inputs.chunks(LEN).enumerate() {
        let (x, k) = (cells[round % 2], round as u32);
        rig.copy(stream, x, source.part(round * LEN, LEN))?;
        rig.submit(stream, rig.looping(kernel, &step_args(total, x, k)))?;
        expected = stepped(&expected, input, k);
    }
    rig.finish(stream)?;
    expect_bytes("after launches with different arguments", &rig.read(total)?, &expected)?;
    rig.close()
}

pub(super) fn threads_share_a_kernel(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let kernel = rig.load(&step())?;
    on_threads(4, |worker| {
        let (stream, input, mut expected) = (rig.stream()?, noise(worker, 16), vec![0; 16]);
        let (total, x) =
            (rig.holding(Sort::Device, &expected)?, rig.holding(Sort::Device, &input)?);
        for k in 0..50 {
            rig.submit(stream, rig.looping(kernel, &step_args(total, x, k)))?;
            expected = stepped(&expected, &input, k);
        }
        rig.finish(stream)?;
        expect_bytes(format_args!("thread {worker}'s total"), &rig.read(total)?, &expected)
    })?;
    rig.close()
}

pub(super) fn threads_load_kernels_at_once(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    on_threads(3, |worker| {
        let (kernel, stream, bytes) = (rig.load(&step())?, rig.stream()?, noise(worker, 16));
        let both = rig.holding(Sort::Device, &bytes)?;
        rig.submit(stream, rig.looping(kernel, &step_args(both, both, 1)))?;
        rig.finish(stream)?;
        rig.release(Resource::Kernel(kernel))?;
        let what = format!("the result of thread {worker}'s kernel");
        expect_bytes(what, &rig.read(both)?, &stepped(&bytes, &bytes, 1))
    })?;
    rig.close()
}

pub(super) fn kernels_of_one_name(fx: &Fixture) -> Outcome {
    let constant = |value: u32| {
        let spec = KernelSpec::new("gw_test_namesake", [Param::write("out", DType::U32)])
            .portable(format!("out[0] = {value}u;"))
            .host(move |call| call.buffer("out").map(|out| out.set(0, value)));
        let supplied = fx.shelf().kernel(&format!("gw_test_namesake-{value}"), &spec);
        supplied.map(|supplied| (supplied.is_some(), supplied.unwrap_or(spec)))
    };
    let ((has_first, first), (has_second, second)) = (constant(1)?, constant(2)?);
    // A device that finds kernels by name has one body for each name, and breaks no rule by that.
    let is_by_name = !(has_first && has_second) && fx.knows_by_name(&first)?;
    let needs_bodies = || {
        let reason = "it needs a device that takes a kernel's body, and not just its name: the \
                      images are `gw_test_namesake-1` and `gw_test_namesake-2`";
        Stop::Limit(reason.into())
    };
    let rig = Rig::open(fx)?;
    let (one, two) = match rig.load(&first).and_then(|one| Ok((one, rig.load(&second)?))) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(needs_bodies()),
        loaded => loaded?,
    };
    let (one_again, out) = (rig.load(&first)?, rig.device(8)?);
    rig.release(Resource::Kernel(one))?;
    rig.run(one_again, ONE_THREAD, &[writes(out.part(0, 4))])?;
    rig.run(two, ONE_THREAD, &[writes(out.part(4, 4))])?;
    match expect_values("what each kernel wrote", &rig.read(out)?, &[1_u32, 2]) {
        Err(_) if is_by_name => Err(needs_bodies()),
        compared => compared.and_then(|()| rig.close()),
    }
}

pub(super) fn unusable_kernels_are_refused(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let bodiless = KernelSpec::new("gw_test_unusable", [Param::write("out", DType::U32)]);
    let garbled = bodiless.clone().portable("out[0] = gw_test_undeclared;");
    // A backend with no compiler has no body for the second kernel either.
    for (what, spec, kinds) in [
        ("with no body", bodiless, &[ErrorKind::Unsupported][..]),
        ("that does not compile", garbled, &[ErrorKind::KernelBuild, ErrorKind::Unsupported]),
    ] {
        let loaded = rig.load(&spec);
        if !loaded.as_ref().is_err_and(|error| kinds.contains(&error.kind())) {
            let expected = kinds[0];
            return Err(Stop::failed(format!(
                "a kernel {what}: expected {expected:?}, saw {loaded:?}"
            )));
        }
    }
    rig.expect_working("after a refused kernel")?;
    rig.close()
}
