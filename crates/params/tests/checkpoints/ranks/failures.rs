//! One rank fails, and every rank says which.

use super::{
    Counted, Member, culprit, expect_loaded, members, model, model_for, on_each, small_model,
    small_plan,
};
use crate::Folder;
use gangway_core::fault::{Calls, Fault};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_params::{Checkpoint, CheckpointError, Loader, Parameters};
use gangway_runtime::Contents;
use rstest::rstest;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Has every rank `load`, and checks that a rank which fails holds no more memory than before.
fn attempt<T: Send>(
    members: &[Member],
    load: impl Fn(&Member) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let before = Vec::from_iter(members.iter().map(Member::memory));
    let outcomes = on_each(members, load);
    for ((member, before), outcome) in members.iter().zip(before).zip(&outcomes) {
        if let Err(error) = outcome {
            assert_eq!(member.memory(), before, "rank {} after {error:?}", member.index());
        }
    }
    outcomes
}

#[track_caller]
fn expect_all_name<T>(outcomes: &[Result<T>], rank: usize, kind: ErrorKind, text: &str) {
    for outcome in outcomes {
        let error = outcome.as_ref().map(drop).expect_err("every rank fails");
        assert_eq!((culprit(error), error.kind()), (rank, kind), "{error:?}");
        assert!(error.to_string().contains(text), "{error:?}");
    }
}

fn load_small(member: &Member, checkpoint: Checkpoint) -> Result<Parameters> {
    Loader::new().load_together(&small_plan(checkpoint, member.rank()), &member.ranks)
}

/// Two ranks try every call. The others, which run the same code, try one in every `step`.
#[rstest]
#[case(1, Fault::OutOfMemory, 11)]
#[case(2, Fault::Driver, 1)]
#[case(3, Fault::DeviceLost, 17)]
#[case(8, Fault::Driver, 41)]
fn at_any_call_of_its_backend(#[case] count: usize, #[case] fault: Fault, #[case] step: usize) {
    let (checkpoint, victim) = (Counted::open(&model_for(count, 1)).0, count / 2);
    let (mut failed, mut failed_alone) = (0, 0);
    for call in (0..).step_by(step) {
        let members = members(count);
        members[victim].faults.fail_nth(Calls::ExceptReleases, call, fault);
        let outcomes = attempt(&members, |member| load_small(member, checkpoint.clone()));
        let injected = members[victim].faults.injected();
        members[victim].faults.disarm();
        for (member, outcome) in members.iter().zip(&outcomes) {
            match outcome {
                Ok(_) if member.index() == victim && fault == Fault::DeviceLost && injected > 0 => {
                }
                Ok(loaded) => expect_loaded(&small_plan(checkpoint.clone(), member.rank()), loaded),
                Err(error) => assert_eq!(culprit(error), victim, "call {call}: {error:?}"),
            }
            assert!(member.sim.fault().is_none(), "call {call}: {:?}", member.sim.fault());
        }
        let errors = outcomes.iter().filter(|outcome| outcome.is_err()).count();
        assert!(errors == 0 || outcomes[victim].is_err(), "call {call}");
        failed += usize::from(errors == count);
        // Once the last collective is over, nothing is left to tell the others by.
        failed_alone += usize::from((1..count).contains(&errors));
        if injected == 0 {
            break;
        }
    }
    assert!(failed * step > 80 && failed_alone < 20, "{failed} and {failed_alone}");
}

#[rstest]
fn at_any_read(#[values(1, 2, 3, 8)] count: usize) {
    let (file, members, victim) = (model_for(count, 1), members(count), count - 1);
    // The first sixteen are samples.
    for read in 15.. {
        let reads = Arc::new(AtomicUsize::new(0));
        let outcomes = attempt(&members, |member| {
            let ((checkpoint, source), reads) = (Counted::open(&file), reads.clone());
            if member.index() == victim {
                source.before_reads(move || match reads.fetch_add(1, Relaxed) == read {
                    true => Err(Error::new(ErrorKind::Io, "the disk is gone")),
                    false => Ok(()),
                });
            }
            load_small(member, checkpoint)
        });
        if reads.load(Relaxed) <= read {
            // The same group has been through all the failures.
            assert!(read > 16 && outcomes.iter().all(Result::is_ok), "{read}: {outcomes:?}");
            return;
        }
        expect_all_name(&outcomes, victim, ErrorKind::Io, "the disk is gone");
    }
}

#[rstest]
fn by_cancelling_after_any_round(#[values(1, 2, 3, 8)] count: usize) {
    let (checkpoint, members) = (Counted::open(&model_for(count, 1)).0, members(count));
    for round in 0.. {
        let rounds = AtomicUsize::new(0);
        let outcomes = attempt(&members, |member| {
            let stops = || member.index() == 0 && rounds.fetch_add(1, Relaxed) == round;
            let report =
                |_| if stops() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
            let plan = small_plan(checkpoint.clone(), member.rank());
            Loader::new().progress(report).load_together(&plan, &member.ranks)
        });
        if rounds.into_inner() <= round {
            assert!(round > 1 && outcomes.iter().all(Result::is_ok), "{round}: {outcomes:?}");
            return;
        }
        expect_all_name(&outcomes, 0, ErrorKind::Cancelled, "cancelled after");
    }
}

#[rstest]
#[case::other_data(3, 0, small_model(2), "`model.safetensors` has other data than that of rank 1")]
#[case::one_against_one(2, 1, small_model(2), "other data than that of rank 0")]
#[case::another_header(8, 5, model(1, &[("b", vec![8, 48]), ("a", vec![48, 48])]), "another checkpoint")]
fn by_having_another_file(
    #[case] count: usize,
    #[case] odd: usize,
    #[case] other: Arc<[u8]>,
    #[case] text: &str,
) {
    let usual = small_model(1);
    let outcomes = attempt(&members(count), |member| {
        load_small(member, Counted::open(if member.index() == odd { &other } else { &usual }).0)
    });
    expect_all_name(&outcomes, odd, ErrorKind::BadCheckpoint, text);
}

#[test]
fn by_having_no_file() {
    let folder = Folder::new();
    folder.write("0.safetensors", small_model(1));
    let outcomes = attempt(&members(2), |member| {
        let path = folder.path().join(format!("{}.safetensors", member.index()));
        member.ranks.agree(Checkpoint::open(path))
    });
    let [heard, own] = [0, 1].map(|rank| outcomes[rank].clone().unwrap_err());
    assert_eq!((culprit(&heard), heard.kind()), (1, ErrorKind::Aborted));
    assert_eq!((culprit(&own), own.kind()), (1, ErrorKind::NotFound));
    assert!(own.detail::<CheckpointError>().is_some() && heard.to_string() == own.to_string());
}

#[test]
fn by_a_file_that_is_written_meanwhile() {
    let folder = Folder::new();
    let paths = ["0", "1"].map(|name| folder.write(name, small_model(1)));
    let outcomes = attempt(&members(2), |member| {
        let grow = |_| {
            if member.index() == 1 {
                std::fs::File::options()
                    .write(true)
                    .open(&paths[1])
                    .unwrap()
                    .set_len(1 << 20)
                    .unwrap();
            }
            ControlFlow::Continue(())
        };
        Loader::new()
            .progress(grow)
            .load_together(&Checkpoint::open(&paths[member.index()])?, &member.ranks)
    });
    expect_all_name(&outcomes, 1, ErrorKind::BadCheckpoint, "written after it was opened");
}

#[rstest]
#[case::a_small_budget(ErrorKind::InvalidArgument, "2 ranks need a budget of 16")]
#[case::a_wrong_shape(ErrorKind::WrongShape, "`a`")]
#[case::a_sleeping_target(ErrorKind::Asleep, "asleep")]
fn before_anything_is_written(#[case] kind: ErrorKind, #[case] text: &str) {
    let checkpoint = Counted::open(&small_model(1)).0;
    on_each(&members(2), |member @ Member { ctx, ranks, .. }| {
        let is = |wrong| member.index() == 1 && kind == wrong;
        let group = ctx.memory_group("weights").unwrap();
        let a =
            group.empty([48, if is(ErrorKind::WrongShape) { 47 } else { 48 }], DType::F32).unwrap();
        let b = ctx.stream().unwrap().zeros([8, 48], DType::F32).unwrap();
        if is(ErrorKind::Asleep) {
            group.sleep(Contents::Keep).unwrap();
        }
        let budget = ByteSize::kib(if is(ErrorKind::InvalidArgument) { 15 } else { 16 });
        let targets = [("a", &a), ("b", &b)];
        let error = Loader::new()
            .budget(budget)
            .load_into_together(&checkpoint, targets, ranks)
            .unwrap_err();
        let kind = [ErrorKind::Aborted, kind][member.index()];
        expect_all_name(&[Err::<(), _>(error)], 1, kind, text);
        assert!(b.to_bytes().unwrap().iter().all(|&byte| byte == 0));
        assert_eq!(ctx.stats().copied.device_to_device, ByteSize::ZERO);
    });
}

#[test]
fn by_a_callback_that_panics() {
    let checkpoint = Counted::open(&small_model(1)).0;
    let outcomes = attempt(&members(2), |member| {
        let report = |_| {
            assert!(member.index() == 0, "a bug");
            ControlFlow::Continue(())
        };
        Loader::new().progress(report).load_together(&checkpoint, &member.ranks)
    });
    expect_all_name(&outcomes[..1], 1, ErrorKind::Aborted, "panicked: a bug");
    expect_all_name(&outcomes[1..], 1, ErrorKind::Callback, "panicked: a bug");
}

#[test]
fn by_making_another_call() {
    let checkpoint = Counted::open(&small_model(1)).0;
    let outcomes = attempt(&members(2), |member| match member.index() {
        0 => load_small(member, checkpoint.clone()).map(drop),
        _ => member.ranks.agree(Ok(())),
    });
    expect_all_name(&outcomes[..1], 1, ErrorKind::Aborted, "another call");
}
