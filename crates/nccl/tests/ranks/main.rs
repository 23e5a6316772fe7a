//! Runs ranks as processes: over NCCL on a machine with a GPU, and over a stand-in for it under
//! `gangway-cuda-mock`. Elsewhere those tests are skipped, unless `GANGWAY_REQUIRE` names `nccl`.

mod collectives;
mod failures;
mod launcher;
mod wrapping;

use gangway::{ErrorKind, Rank, Result, Saver, Tensor};
use gangway_nccl::{NcclGroup, UniqueId};
use gangway_test_support::trial_with_driver;
use launcher::{Launcher, PATIENCE, Process, Program};
use libtest_mimic::{Arguments, Completion, Trial};
use std::env;
use std::path::Path;
use std::process::Command;

const ASK_VERSION: &str = "--nccl-version";
const DESTROYED: &str = "stand-in: destroyed\n";
const ABORTED: &str = "stand-in: aborted\n";

/// Each with the counts of ranks that it runs on, and how rank 0's communicator must end.
macro_rules! programs {
    ($($program:path: $counts:expr, $end:expr;)*) => {
        &[$((stringify!($program), $program, &$counts, $end)),*]
    };
}

const PROGRAMS: &[(&str, Program, &[usize], &str)] = programs! {
    collectives::reductions: [1, 3], DESTROYED;
    collectives::moves: [1, 2], DESTROYED;
    collectives::graphs: [1, 2], DESTROYED;
    collectives::overlapping_replacement: [2], DESTROYED;
    collectives::uncommitted_rows: [1, 2], DESTROYED;
    collectives::shared_load: [2, 3], DESTROYED;
    failures::never_joins: [2], ABORTED;
    failures::dies_before_the_first_collective: [2], ABORTED;
    failures::dies_before_a_replay: [2], ABORTED;
    failures::dies_during_a_load: [2], ABORTED;
    failures::dies_before_an_exit: [2], ABORTED;
    failures::is_aborted_by_another_thread: [2], ABORTED;
    failures::exits_during_an_abort: [1], ABORTED;
    wrapping::is_left_to_its_owner: [2], DESTROYED;
    wrapping::is_aborted_by_its_owner: [2], ABORTED;
    wrapping::exits_during_a_slow_abort: [1], ABORTED;
    wrapping::exits_after_a_late_destructor: [1], "stand-in: destroyed\nstand-in: aborted\n";
};

/// `variables` are those in which the launcher gives the rank and the count.
fn example(launcher: &Launcher, count: usize, variables: Option<[&str; 2]>) -> Result<Completion> {
    let program = env::current_exe()?.with_file_name("../examples/tensor_parallel");
    if !program.exists() {
        return Ok(Completion::ignored_with("the example is not built"));
    }
    let (folder, mut random) = (launcher.folder.path(), fastrand::Rng::with_seed(1));
    let mut weight = |name, shape: [usize; 2]| {
        let values = Vec::from_iter((0..shape[0] * shape[1]).map(|_| random.f32() - 0.5));
        Tensor::from_vec(shape, values)
            .map(|it| (format!("model.layers.0.mlp.{name}_proj.weight"), it))
    };
    let weights = [weight("gate", [48, 16])?, weight("up", [48, 16])?, weight("down", [16, 48])?];
    Saver::new().save_folder(weights.iter().map(|(name, it)| (name, it)), folder.join("model"))?;
    let printed = launcher.run(count, |index| {
        let (mut command, numbers) =
            (Command::new(&program), [index, count].map(|it| it.to_string()));
        command.current_dir(folder).args(["model", "--id-file", "id", "--share-gpus"]);
        command.args((launcher.has_stand_in() && count > 1).then_some("--emulate"));
        match variables {
            Some(names) => command.envs(names.into_iter().zip(numbers)),
            None => command.args(["--rank", &numbers[0], "--ranks", &numbers[1]]),
        };
        command
    })?;
    assert!(printed.iter().all(|it| it.contains("step 2: the")), "{printed:?}");
    assert!(!folder.join("id").exists());
    Ok(Completion::Completed)
}

fn refusals() -> Result<()> {
    for len in [0, 127, 129] {
        assert_eq!(
            UniqueId::from_bytes(&vec![1; len]).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
    let (id, sim) = (UniqueId::from_bytes(&[7; 128])?, gangway::open("sim")?);
    assert_eq!(id.as_bytes(), [7; 128]);
    let refusal = NcclGroup::join(&sim, &id, Rank::new(0, 1)?, PATIENCE).unwrap_err();
    assert_eq!(format!("{refusal:?}"), "Unsupported: NCCL cannot use sim:0: it needs CUDA");
    Ok(())
}

fn loading() -> Result<()> {
    let version_of = |library: &Path| -> Result<String> {
        let mut this = Command::new(env::current_exe()?);
        let printed = this.arg(ASK_VERSION).env("GANGWAY_NCCL", library).output()?.stdout;
        Ok(String::from_utf8_lossy(&printed).into())
    };
    for (flag, right) in [
        ("-DVERSION=21803", "Ok(\"2.18.3\")"),
        ("-DVERSION=21701", "is NCCL 2.17.1; Gangway needs 2.x from 2.18.0"),
        ("-DVERSION=2708", "is NCCL 2.7.8;"),
        ("-DncclCommAbort=another", "undefined symbol: ncclCommAbort"),
    ] {
        let printed = version_of(&launcher::stand_in(&[flag]).1)?;
        assert!(printed.contains(right), "{flag}: {printed}");
    }
    let printed = version_of(&tempfile::tempdir()?.path().join("absent.so"))?;
    assert!(
        printed.contains("DriverUnavailable: cannot load NCCL") && printed.contains("absent.so")
    );
    Ok(())
}

fn main() -> Result<()> {
    if env::args().any(|it| it == ASK_VERSION) {
        println!("{:?}", gangway_nccl::version().map(|it| it.to_string()));
        return Ok(());
    }
    if let Some((name, process)) = Process::started() {
        return PROGRAMS.iter().find(|it| it.0 == name).unwrap().1(process?);
    }

    let mut trials = vec![Trial::test("refusals", || Ok(refusals()?))];
    let compiler = || Command::new("cc").arg("--version").output().is_ok();
    trials.push(Trial::ignorable_test("loading", move || match compiler() {
        true => Ok(loading().map(|()| Completion::Completed)?),
        false => Ok(Completion::ignored_with("there is no C compiler")),
    }));
    for &(name, _, counts, end) in PROGRAMS {
        trials.extend(counts.iter().map(|&count| {
            trial_with_driver(
                &format!("{name} on {count}"),
                "nccl",
                Launcher::new,
                move |launcher| {
                    let printed = launcher.run_program(name, count)?;
                    if launcher.has_stand_in() {
                        assert_eq!(printed[0], end);
                    }
                    Ok(Completion::Completed)
                },
            )
        }));
    }
    for (how, count, variables) in [
        ("by hand", 1, None),
        ("by hand", 2, None),
        ("as under torchrun", 2, Some(["RANK", "WORLD_SIZE"])),
        ("as under Open MPI", 3, Some(["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"])),
    ] {
        let run = move |launcher| example(&launcher, count, variables);
        trials.push(trial_with_driver(
            &format!("example {how} on {count}"),
            "nccl",
            Launcher::new,
            run,
        ));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
