//! The example gives the right values on every backend that this machine has.

use crate::engine::{Engine, Workload, serve};
use crate::{Options, run};
use clap::Parser;
use gangway::sim::{self, Bodies, Profile, Simulator, for_each_seed};
use gangway::{ByteSize, Context, ErrorKind, Result};
use gangway_test_support::{trial_with_clang, trial_with_driver};
use libtest_mimic::{Completion, Trial};

pub(crate) fn all() -> Vec<Trial> {
    let on_sim = |name, test: fn() -> Result<()>| Trial::test(name, move || Ok(test()?));
    let mut trials = vec![
        on_sim("a_damaged_block_is_noticed", a_damaged_block_is_noticed),
        on_sim("a_sleeping_engine_holds_nothing", a_sleeping_engine_holds_nothing),
        on_sim("one_slot_and_one_token_are_enough", one_slot_and_one_token_are_enough),
        trial_with_clang("the_kernels_two_bodies_agree", || {
            let simulator = Simulator::new(sim::Options::new().bodies(Bodies::Compare))?;
            every_value_is_right(&Context::new(simulator.backend())?)
        }),
    ];
    for device in ["cuda", "hip", "opencl"] {
        let test = |ctx| every_value_is_right(&ctx).map(|()| Completion::Completed);
        let open = move || gangway::open(device);
        trials
            .push(trial_with_driver("every_value_is_right", device, open, test).with_kind(device));
    }
    for &profile in Profile::ALL {
        let trial = Trial::test("every_value_is_right", move || {
            let test = |sim: &Simulator| every_value_is_right(&Context::new(sim.backend())?);
            Ok(for_each_seed(sim::Options::new().profile(profile), 3, test)?)
        });
        trials.push(trial.with_kind(format!("sim:{}", profile.name())));
    }
    trials
}

fn every_value_is_right(ctx: &Context) -> Result<()> {
    let tally = serve(ctx, Workload::SMALL)?;
    assert_eq!(tally.tokens, 11 + 10 + 9 + 8 + 7);
    assert!(tally.blocks_out > 0);
    assert_eq!(tally.blocks_in, tally.blocks_out);
    assert!(tally.held_asleep < tally.held_awake);
    Ok(())
}

fn a_damaged_block_is_noticed() -> Result<()> {
    let mut engine = Engine::new(&gangway::open("sim")?, Workload::SMALL)?;
    while !engine.damage_a_swapped_block()? {
        engine.step()?;
    }
    let error = (0..100).try_for_each(|_| engine.step()).unwrap_err();
    assert!(error.to_string().contains("sequence 1 has a wrong value"), "{error}");
    Ok(())
}

fn a_sleeping_engine_holds_nothing() -> Result<()> {
    let mut engine = Engine::new(&gangway::open("sim")?, Workload::SMALL)?;
    (0..4).try_for_each(|_| engine.step())?;
    assert_eq!(engine.sleep()?, ByteSize::ZERO);
    assert_eq!(engine.step().unwrap_err().kind(), ErrorKind::Asleep);
    Ok(())
}

fn one_slot_and_one_token_are_enough() -> Result<()> {
    ["--slots=1", "--tokens=1"].into_iter().try_for_each(|least| {
        run(&Options::parse_from([
            "paged_cache",
            "--device=sim",
            "--sequences=3",
            "--width=1",
            least,
        ]))
    })
}
