//! Sharing between real processes, on every backend of this machine that has it.

use crate::channel::{self, Process};
use crate::{Options, compare, exit_code, run, write_small_model};
use clap::Parser;
use gangway::{Access, Capability, Checkpoint, DType, ErrorKind, Parameters, Result};
use gangway_test_support::trial_with_driver;
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::{Command, ExitCode};

const LEN: usize = 1000;

type Test = fn(&str) -> Result<()>;

pub(crate) fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--is-worker", ..] => exit_code(run(&Options::parse())),
        ["--is-maker", device] => exit_code(make(device)),
        _ => libtest_mimic::run(&Arguments::from_args(), all()).exit_code(),
    }
}

fn all() -> Vec<Trial> {
    let tests: [(_, Test); 3] = [
        ("workers_restart_against_one_load", workers_restart_against_one_load),
        ("the_memory_outlives_a_killed_maker", the_memory_outlives_a_killed_maker),
        ("two_processes_take_turns_to_write", two_processes_take_turns_to_write),
    ];
    let trial = |device: &'static str, (name, test): (_, Test)| {
        let run = move |ctx: gangway::Context| match ctx.supports(Capability::ShareableMemory) {
            true => test(device).map(|()| Completion::Completed),
            false => Ok(Completion::ignored_with("the device has no shareable memory")),
        };
        trial_with_driver(name, device, move || gangway::open(device), run).with_kind(device)
    };
    let on_devices = ["sim", "cuda"].into_iter().flat_map(|it| tests.map(|test| trial(it, test)));
    on_devices
        .chain([Trial::test("a_wrong_weight_is_noticed", || Ok(a_wrong_weight_is_noticed()?))])
        .collect()
}

fn workers_restart_against_one_load(device: &str) -> Result<()> {
    run(&Options::parse_from(["shared_weights", "--workers", "2", "--device", device]))
}

fn a_wrong_weight_is_noticed() -> Result<()> {
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    folders.iter().try_for_each(|folder| write_small_model(folder.path()))?;
    let weights: Parameters = Checkpoint::open(&folders[0])?.load(&gangway::open("sim")?)?;
    assert_eq!(
        compare(&weights, &Checkpoint::open(&folders[1])?).unwrap_err().kind(),
        ErrorKind::WrongState
    );
    Ok(())
}

/// The child: it exports a tensor of ones, and doubles that at each of its turns.
fn make(device: &str) -> Result<()> {
    let (ctx, parent) = (gangway::open(device)?, channel::to_parent()?);
    let (stream, x) = (ctx.stream()?, ctx.empty_shareable([LEN], DType::I32)?);
    stream.fill(&x, 1)?;
    channel::send(&parent, &x.export_shared()?)?;
    loop {
        channel::wait(&parent)?;
        stream.upload_into(&x, &Vec::from_iter(x.to_vec::<i32>()?.iter().map(|it| 2 * it)))?;
        stream.synchronize()?;
        channel::signal(&parent)?;
    }
}

fn start_maker(device: &str) -> Result<Process> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--is-maker", device]);
    Process::start(command)
}

fn the_memory_outlives_a_killed_maker(device: &str) -> Result<()> {
    let (maker, early, late) =
        (start_maker(device)?, gangway::open(device)?, gangway::open(device)?);
    let handle = channel::receive(&maker.socket)?;
    // SAFETY: the maker gets no turn to write.
    let import = |ctx: &gangway::Context| unsafe { ctx.import_shared(&handle, Access::Read) };
    let before = import(&early)?;
    drop(maker);
    assert_eq!(before.to_vec::<i32>()?, [1; LEN]);
    drop(before);
    let after = import(&late)?;
    drop(handle);
    // Memory that had been freed would be given out again here.
    late.stream()?.zero(&late.empty_shareable([LEN], DType::I32)?)?;
    assert_eq!(after.to_vec::<i32>()?, [1; LEN]);
    Ok(())
}

fn two_processes_take_turns_to_write(device: &str) -> Result<()> {
    let (maker, ctx) = (start_maker(device)?, gangway::open(device)?);
    let (stream, handle) = (ctx.stream()?, channel::receive(&maker.socket)?);
    // SAFETY: each process waits for its work before it signals, and has none until it is signalled.
    let x = unsafe { ctx.import_shared(&handle, Access::ReadWrite) }?;
    for value in [3, 50] {
        stream.fill(&x, value)?;
        stream.synchronize()?;
        channel::signal(&maker.socket).and_then(|()| channel::wait(&maker.socket))?;
        assert_eq!(x.to_vec::<i32>()?, [2 * value; LEN]);
    }
    Ok(())
}
