//! Graphs whose tensors sleep.

use super::{MIB, cycle, group_of};
use crate::cases::kernel_arguments::kernels::{gather, gathered, launch_scale, scale};
use crate::cases::support::{copy_of, filled, holds, in_each_pool, ints, refused, replays_to};
use crate::cases::{Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::{ByteSize, Capability, DType};
use gangway_runtime::Contents::{Discard, Keep};
use gangway_runtime::{Execution, ScalarSlot, Stream, Tensor};

pub(super) fn survive(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (x, group) = (ints(s, &[1, 2])?, ctx.memory_group("all")?);
        let mut graphs = Vec::new();
        for emulated in [None, Some(Execution::Emulated)] {
            let builder = emulated.into_iter().fold(s.graph(), |it, how| it.execution(how));
            let (graph, out) = builder.capture(|s| {
                let temporary = s.empty([MIB], DType::I32)?.rows(..2)?;
                s.copy(&temporary, &x).and_then(|()| copy_of(s, &temporary))
            })?;
            group.add([&x, &out])?;
            refused(out.to_vec::<i32>(), NotYetWritten)?;
            graphs.push((graph, out));
        }
        let (mut direct, out) = s.graph().capture(|s| copy_of(s, &x))?;
        group.add([&out]).and(direct.replay())?;
        let before = ctx.stats();
        for (contents, values) in [(Keep, [1, 2]), (Discard, [3, 4])] {
            group.sleep(contents)?;
            for (graph, _) in &mut graphs {
                refused(graph.replay(), Asleep)?;
                refused(graph.instantiate(), Asleep)?;
            }
            assert_eq!(ctx.stats().device.reserved, ByteSize::ZERO);
            // Where addresses do not last, this takes the one that `x` had.
            let stranger = filled(s, 2, -1)?;
            group.wake()?;
            assert!(ctx.stats().device.live >= ByteSize::mib(8), "the scratch did not wake");
            if contents == Discard {
                s.upload_into(&x, &values)?;
            }
            let built = ctx.stats().graphs.instantiations;
            replays_to(&mut direct, &out, &values)?;
            assert!(!group.keeps_addresses()? || ctx.stats().graphs.instantiations == built);
            graphs.iter_mut().try_for_each(|(graph, out)| replays_to(graph, out, &values))?;
            holds(&stranger, &[-1, -1])?;
        }
        assert_eq!(ctx.stats().graphs.captures, before.graphs.captures);
        Ok(())
    })
}

pub(super) fn replacement(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (old, new, slot) = (ints(s, &[1])?, ints(s, &[2])?, ScalarSlot::new(0));
        let (mut graph, out) = s.graph().replaceable().capture(|s| {
            let out = s.concat(&[copy_of(s, &old)?, old.clone()])?;
            s.fill(&out.rows(1..)?, &slot).map(|()| out)
        })?;
        let group = group_of(ctx, "old", [&old])?;
        replays_to(&mut graph, &out, &[1, 0])?;
        group.sleep(Keep)?;
        graph.set(&slot, 5)?;
        graph.replace_strict(&[(&old, &new)])?;
        replays_to(&mut graph, &out, &[2, 5])?;
        refused(graph.replace(&[(&new, &old)]), Asleep)?;
        group.wake()?;
        graph.replace_strict(&[(&new, &old)])?;
        cycle(&group)?;
        graph.set(&slot, 6)?;
        replays_to(&mut graph, &out, &[1, 6])
    })
}

pub(super) fn graphed_functions(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let weight = ints(s, &[9])?;
        let group = group_of(ctx, "weights", [&weight])?;
        let mut join =
            s.graphed(|s: &Stream, x: &Tensor| s.concat(&[copy_of(s, &weight)?, x.clone()]));
        for value in 0..3 {
            holds(&join.call(&mut ints(s, &[value])?)?, &[9, value])?;
            group.sleep(Keep)?;
            refused(join.call(&mut ints(s, &[-1])?), Asleep)?;
            group.wake()?;
        }
        assert_eq!(ctx.stats().graphs.captures, 1);
        Ok(())
    })
}

pub(super) fn tables_and_structs(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (gather, scale) = (ctx.load_kernel(&gather())?, ctx.load_kernel(&scale())?);
        // The graph has no scratch, whose move would have the table filled again anyway.
        let (x, scaled) = (ints(s, &[3])?, ints(s, &[0])?);
        let (mut graph, out) = s.graph().capture(|s| {
            launch_scale(s, &scale, (&scaled, &x), 2)?;
            gathered(s, &gather, &[x.clone(), scaled.clone()])
        })?;
        replays_to(&mut graph, &out, &[3, 7])?;
        let group = group_of(ctx, "x", [&x])?;
        for value in [4, 5] {
            group.sleep(Keep)?;
            refused(gathered(s, &gather, std::slice::from_ref(&x)), Asleep)?;
            let _stranger = filled(s, 1, -1)?;
            group.wake().and(s.fill(&x, value))?;
            replays_to(&mut graph, &out, &[value, 2 * value + 1])?;
        }
        Ok(())
    })
}

pub(super) fn raw_graphs(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let x = ints(s, &[1])?;
        let group = group_of(ctx, "x", [&x])?;
        let (mut graph, out) = s.graph().capture(|s| copy_of(s, &copy_of(s, &x)?))?;
        if graph.execution()? != Execution::Native {
            return Ok(());
        }
        let (raw, built) = (graph.raw_executable()?, ctx.stats().graphs.instantiations);
        match ctx.supports(Capability::VirtualMemory) {
            true => cycle(&group)?,
            false => _ = refused(group.sleep(Keep), InUse)?,
        }
        assert_eq!((graph.raw_executable()?, ctx.stats().graphs.instantiations), (raw, built));
        replays_to(&mut graph, &out, &[1])
    })
}
