//! Source files that are loaded once and give many kernels.

mod compiling;
pub(super) mod sources;
mod variables;

use self::sources::{ONE_THREAD, basics, launch_put, put, to_float, twice};
use self::{compiling::*, variables::*};
use super::support::{delay, filled, holds, holds_no_memory, refused, replays_to, with_stream};
use super::{Case, Fixture, Outcome, Stop};
use gangway_core::Capability::Modules;
use gangway_core::DType;
use gangway_core::ErrorKind::*;
use gangway_core::fault::FaultInjector;
use gangway_core::kernel::{KernelSpec, Param};
use gangway_core::layer::Call;
use gangway_runtime::{Context, args};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("many_kernels", "One load gives each of a module's kernels, as often as it is asked.", many_kernels).needs(&[Modules]),
    Case::new("kernel_names", "A module lists its kernels, where the driver can tell.", kernel_names).needs(&[Modules]),
    Case::new("unknown_names", "An unknown kernel or variable is `NotFound` by name, and the module goes on working.", unknown_names).needs(&[Modules]),
    Case::new("misread_signature", "A signature with which the compiled kernel would misread its arguments is refused at load, with `KernelBuild`.", misread_signature).needs(&[Modules]),
    Case::new("kernels_outlive_the_module", "Kernels, queued launches and graphs keep their module loaded, and it is released after the last.", kernels_outlive_the_module).needs(&[Modules]),
    Case::new("defines", "Each load of one source has its own defines.", defines).needs(&[Modules]),
    Case::new("flags", "Each load of one source has its own options for the compiler.", flags).needs(&[Modules]),
    Case::new("headers", "`#include` finds headers that are given as text, before any file.", headers).needs(&[Modules]),
    Case::new("include_folders", "`#include` searches the given folders in order, and a load sees a header that has changed.", include_folders).needs(&[Modules]),
    Case::new("templates", "A template kernel is instantiated and found by its C++ name.", templates).needs(&[Modules]),
    Case::new("compile_error", "A compile error is `KernelBuild`, with the user's file and line.", compile_error).needs(&[Modules]),
    Case::new("variables", "A variable is a tensor that starts with its initial value, and each load has its own.", variables).needs(&[Modules]),
    Case::new("variables_order_streams", "Work on a variable is ordered with its module's launches on other streams.", variables_order_streams).needs(&[Modules]),
    Case::new("variables_in_graphs", "A graph orders work on a variable with its module's launches, and refuses by name to replace it.", variables_in_graphs).needs(&[Modules]),
    Case::new("variables_outlive_the_module", "A variable's tensor keeps its module loaded, and nothing is left after it.", variables_outlive_the_module).needs(&[Modules]),
];

fn many_kernels(fx: &Fixture) -> Outcome {
    let (backend, faults) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let module = ctx.load_module(&basics())?;
    let (first, doubling, again) =
        (module.kernel(&put())?, module.kernel(&twice())?, module.kernel(&put())?);
    let (all, float) = (filled(&s, 3, 0)?, s.empty([1], DType::F32)?);
    launch_put(&s, &first, &all.rows(..1)?, 4)?;
    drop(first);
    ctx.synchronize()?;
    ctx.trim()?;
    // SAFETY: each kernel touches the first element of each tensor.
    unsafe {
        s.launch(&doubling, ONE_THREAD, args![&all.rows(1..2)?, &all.rows(..1)?])?;
        s.launch(&module.kernel(&to_float())?, ONE_THREAD, args![-3, &float])?;
    }
    launch_put(&s, &again, &all.rows(2..)?, 5)?;
    holds(&all, &[4, 8, 5])?;
    assert_eq!(float.to_vec::<f32>()?, [-3.0]);
    assert_eq!(faults.calls(Call::LoadModule), 1);
    Ok(())
}

fn kernel_names(fx: &Fixture) -> Outcome {
    let mut names = match fx.open()?.0.load_module(&basics())?.kernel_names() {
        Err(error) if error.kind() == Unsupported => return Err(Stop::Limit(error.to_string())),
        names => names?,
    };
    names.sort();
    assert_eq!(names, ["gw_test_put", "gw_test_to_float", "gw_test_twice"]);
    Ok(())
}

fn unknown_names(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (module, out) = (ctx.load_module(&basics())?, filled(&s, 1, 0)?);
    let unknown = KernelSpec::new("gw_test_absent", put().params().to_vec());
    for found in [module.kernel(&unknown).map(drop), module.variable("gw_test_absent").map(drop)] {
        let error = refused(found, NotFound)?;
        assert!(error.to_string().contains("gw_test_absent"), "{error}");
    }
    launch_put(&s, &module.kernel(&put())?, &out, 1)?;
    holds(&out, &[1])
}

fn misread_signature(fx: &Fixture) -> Outcome {
    let module = fx.open()?.0.load_module(&basics())?;
    module.kernel(&to_float())?;
    let (n, o) = (Param::scalar("n", DType::I32), Param::write("o", DType::F32));
    for params in [vec![o.clone()], vec![n.clone()], vec![o, n]] {
        let spec = KernelSpec::new("gw_test_to_float", params);
        let error = refused(module.kernel(&spec), KernelBuild)?;
        assert!(error.to_string().contains("gw_test_to_float"), "{error}");
    }
    Ok(())
}

fn kernels_outlive_the_module(fx: &Fixture) -> Outcome {
    let (backend, faults) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let (out, load) = (filled(&s, 1, 0)?, || ctx.load_module(&basics())?.kernel(&put()));
    let kernel = load()?;
    holds_modules(&ctx, &faults, 1)?;
    delay(&s)?;
    launch_put(&s, &kernel, &out, 1)?;
    drop(kernel);
    holds(&out, &[1])?;
    holds_modules(&ctx, &faults, 0)?;

    let kernel = load()?;
    let (mut graph, ()) = s.graph().capture(|s| launch_put(s, &kernel, &out, 2))?;
    drop(kernel);
    holds_modules(&ctx, &faults, 1)?;
    replays_to(&mut graph, &out, &[2])?;
    s.zero(&out)?;
    delay(&s)?;
    graph.replay()?;
    drop(graph);
    holds(&out, &[2])?;
    drop(out);
    holds_modules(&ctx, &faults, 0)?;
    holds_no_memory(&ctx)
}

/// Checks how many modules are loaded once the context is idle and trimmed.
#[track_caller]
fn holds_modules(ctx: &Context, faults: &FaultInjector, expected: usize) -> Outcome {
    ctx.synchronize()?;
    ctx.trim()?;
    assert_eq!(faults.live().modules, expected, "the modules that are loaded");
    Ok(())
}
