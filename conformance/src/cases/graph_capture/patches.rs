//! Changing the nodes of an instantiated graph.

use super::LEN;
use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::{scalar, step, step_args, stepped, updates};
use crate::rig::{PATTERNS, Plan, ROUNDS, Rig, Sort, expect_bytes, expect_values, noise};
use gangway_core::kernel::{ArgExtras, KernelSpec, LaunchConfig, Param, StructLayout};
use gangway_core::{ByteSize, Command, DType, Launch, Pattern, Work};

pub(super) fn patch_copy(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let stream = rig.stream()?;
    for (from, to) in rig.pairs_of_sorts() {
        let (old_bytes, new_bytes) = (noise(1, LEN), noise(2, 2 * LEN));
        let (old_source, new_source) =
            (rig.holding(from, &old_bytes)?, rig.holding(from, &new_bytes)?);
        let (old_target, new_target) =
            (rig.holding(to, &[0; 3 * LEN])?, rig.holding(to, &[0; 2 * LEN])?);
        // The patched node lies between two that are just like it.
        let mut plan = Plan::default();
        let nodes = [0, LEN, 2 * LEN].map(|offset| {
            plan.add(Command::Copy { to: old_target.part(offset, LEN), from: old_source }, &[])
        });
        let mut graph = rig.instantiate(&plan)?;
        let copy = Command::Copy { to: new_target.part(7, LEN), from: new_source.part(21, LEN) };
        rig.patch(&mut graph, &mut plan, nodes[1], Work::Command(copy))?;
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        let expected = [&[0; 7], &new_bytes[21..][..LEN], &[0; LEN - 7]].concat();
        expect_bytes(
            format_args!("the new target, {from:?} to {to:?}"),
            &rig.read(new_target)?,
            &expected,
        )?;
        let expected = [&old_bytes[..], &[0; LEN], &old_bytes].concat();
        expect_bytes(
            format_args!("the old target, {from:?} to {to:?}"),
            &rig.read(old_target)?,
            &expected,
        )?;
    }
    rig.close()
}

pub(super) fn patch_fill(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let stream = rig.stream()?;
    let zeros = [Pattern::U8(0), Pattern::U16(0), Pattern::U32(0), Pattern::U64(0)];
    for &sort in rig.sorts() {
        for (zero, pattern) in zeros.into_iter().zip(PATTERNS) {
            let (old, new) = (rig.holding(sort, &[1; LEN])?, rig.holding(sort, &[1; LEN + 16])?);
            let mut plan = Plan::default();
            let node = plan.add(Command::Fill { to: old, pattern: zero }, &[]);
            let mut graph = rig.instantiate(&plan)?;
            let fill = Command::Fill { to: new.part(8, LEN), pattern };
            rig.patch(&mut graph, &mut plan, node, Work::Command(fill))?;
            rig.launch(graph, stream)?;
            rig.finish(stream)?;
            let filled = pattern.as_bytes().repeat(LEN / pattern.as_bytes().len());
            let what = rig.describe_fill(new.part(8, LEN), pattern);
            let expected = [&[1; 8], &*filled, &[1; 8]].concat();
            expect_bytes(format_args!("the new target of {what}"), &rig.read(new)?, &expected)?;
            expect_bytes(format_args!("the old target of {what}"), &rig.read(old)?, &[1; LEN])?;
        }
    }
    rig.close()
}

pub(super) fn patch_kernel(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream) = (rig.load(&step())?, rig.stream()?);
    let (inputs, mut expected) = ([noise(1, LEN), noise(2, 2 * LEN)], noise(3, 2 * LEN));
    let (a, b) = (rig.holding(Sort::Device, &inputs[0])?, rig.holding(Sort::Device, &inputs[1])?);
    let totals = rig.holding(Sort::Device, &expected)?;
    // Each version changes one thing: a scalar, an input's allocation, its offset, the output.
    let versions =
        [(0, a, 1), (0, a, 2), (0, b.part(0, LEN), 2), (0, b.part(12, LEN), 2), (LEN, a, 2)];
    let args = versions.map(|(offset, x, k)| step_args(totals.part(offset, LEN), x, k));
    let mut plan = Plan::default();
    let unchanged = plan.add(rig.looping(kernel, &args[0]), &[]);
    let node = plan.add(rig.looping(kernel, &args[0]), &[unchanged]);
    let mut graph = rig.instantiate(&plan)?;
    rig.delay(stream)?;
    for (version, args) in versions.into_iter().zip(&args) {
        rig.patch(&mut graph, &mut plan, node, Work::Command(rig.looping(kernel, args)))?;
        rig.launch(graph, stream)?;
        for (offset, x, k) in [versions[0], version] {
            let (total, input) = (&mut expected[offset..][..LEN], &inputs[usize::from(x != a)]);
            total.copy_from_slice(&stepped(total, &input[x.offset..], k));
        }
    }
    rig.finish(stream)?;
    expect_bytes("after a launch of each version of the node", &rig.read(totals)?, &expected)?;
    rig.close()
}

/// `*p.total = *p.total * 3 + given + p.k`, where `given` is the struct's first word and no field.
fn struct_step() -> KernelSpec {
    let layout = StructLayout::opaque(ByteSize::new(16), ByteSize::new(8))
        .field(ByteSize::new(4), Param::scalar("k", DType::U32))
        .field(ByteSize::new(8), Param::read_write("total", DType::U32));
    let body = "const gw_u8* given = (const gw_u8*)&p;\n\
                p.total[0] = p.total[0] * 3u + p.k + given[0] +\n\
                (given[1] << 8) + (given[2] << 16) + ((gw_u32)given[3] << 24);";
    KernelSpec::new("gw_test_struct_step", [Param::structure("p", layout)]).portable(body).host(
        |call| {
            let (total, k) = (call.buffer::<u32>("p.total")?, call.scalar::<u32>("p.k")?);
            let given: u32 = bytemuck::pod_read_unaligned(&call.struct_bytes("p")?[..4]);
            total.set(0, total.get(0) * 3 + given + k);
            Ok(())
        },
    )
}

pub(super) fn patch_struct(fx: &Fixture) -> Outcome {
    const GIVEN: u32 = 0x1234;
    let rig = Rig::open(fx)?;
    let (kernel, stream) = (rig.load(&struct_step())?, rig.stream()?);
    let (totals, mut extras) = (rig.holding(Sort::Device, &[0; 8])?, ArgExtras::default());
    // The fields' own bytes are not zero, so a field that is not put in its place shows.
    extras.struct_bytes = [&GIVEN.to_le_bytes()[..], &[0xee; 12]].concat();
    let versions = [(0, 1_u32), (0, 2), (1, 2), (0, 3)];
    let args = versions.map(|(index, k)| [scalar(k), updates(totals.part(4 * index, 4))]);
    let launches = args.each_ref().map(|args| {
        let launch = Launch::new(kernel, LaunchConfig::linear(1, 1), args);
        Command::Launch(launch.with_extras(Some(&extras)))
    });
    let (mut plan, mut expected) = (Plan::default(), [0; 2]);
    let node = plan.add(launches[0], &[]);
    let mut graph = rig.instantiate(&plan)?;
    rig.delay(stream)?;
    for (version, (index, k)) in versions.into_iter().enumerate() {
        if version > 0 {
            rig.patch(&mut graph, &mut plan, node, Work::Command(launches[version]))?;
        }
        rig.launch(graph, stream)?;
        expected[index] = expected[index] * 3 + GIVEN + k;
    }
    rig.finish(stream)?;
    expect_values("after a launch of each version of the node", &rig.read(totals)?, &expected)?;
    rig.close()
}

pub(super) fn patch_spares_queued_launches(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, cell) = (rig.stream()?, rig.device(LEN)?);
    let log = rig.holding(Sort::Device, &[0; ROUNDS * LEN])?;
    let fill = |round: usize| Command::Fill { to: cell, pattern: Pattern::U8(round as u8 + 1) };
    let copy = |round: usize| Command::Copy { to: log.part(round * LEN, LEN), from: cell };
    let mut plan = Plan::default();
    let fill_node = plan.add(fill(0), &[]);
    let copy_node = plan.add(copy(0), &[fill_node]);
    let mut graph = rig.instantiate(&plan)?;
    for round in 0..ROUNDS {
        rig.patch(&mut graph, &mut plan, fill_node, Work::Command(fill(round)))?;
        rig.patch(&mut graph, &mut plan, copy_node, Work::Command(copy(round)))?;
        rig.delay(stream)?;
        rig.launch(graph, stream)?;
    }
    rig.finish(stream)?;
    let expected: Vec<_> = (1..=ROUNDS as u8).flat_map(|value| [value; LEN]).collect();
    expect_bytes("what each launch wrote", &rig.read(log)?, &expected)?;
    rig.close()
}

pub(super) fn patch_frees_the_old_memory(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, to) = (rig.stream()?, rig.device(LEN)?);
    let mut from = rig.holding(Sort::Device, &[0; LEN])?;
    let mut plan = Plan::default();
    let node = plan.add(Command::Copy { to, from }, &[]);
    let mut graph = rig.instantiate(&plan)?;
    for round in 0..4 {
        let bytes = noise(round, LEN);
        let old = std::mem::replace(&mut from, rig.holding(Sort::Device, &bytes)?);
        rig.patch(&mut graph, &mut plan, node, Work::Command(Command::Copy { to, from }))?;
        rig.free(old)?;
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        expect_bytes(format_args!("after patch {round}"), &rig.read(to)?, &bytes)?;
    }
    rig.close()
}
