//! The collectives' results and checks, and a group that is written outside the crate.

use super::{Member, PATIENCE, culprit, members, on_each};
use gangway_core::{Access, Backend, Command, DType, Error, ErrorKind, Origin, Result};
use gangway_params::{Collective, LocalGroup, Rank, RankGroup, Reduction};
use gangway_runtime::{Stream, Tensor};
use rstest::rstest;

#[test]
fn every_type_reduces_in_every_way() {
    use DType::{BF16, F16, F32, F64, I8, I32, I64, U8, U32, U64};
    use Reduction::{Max, Min, Product, Sum};
    on_each(&members(3), |member @ Member { ctx, ranks, .. }| {
        let stream = ctx.stream().unwrap();
        let holding = |dtype, value: i32| {
            let tensor = ctx.empty([3], dtype).unwrap();
            stream.fill(&tensor, value).map(|()| tensor).unwrap()
        };
        for dtype in [I8, U8, I32, U32, I64, U64, F16, BF16, F32, F64] {
            for (reduction, expected) in [(Sum, 10), (Product, 30), (Min, 2), (Max, 5)] {
                let x = holding(dtype, [3, 2, 5][member.index()]);
                ranks.all_reduce(&stream, &x, &x, reduction).unwrap();
                let expected = holding(dtype, expected).to_bytes().unwrap();
                assert_eq!(x.to_bytes().unwrap(), expected, "{reduction:?} of {dtype}");
            }
        }
        let x = holding(I8, 100);
        let own = x.rows(member.index()..=member.index()).unwrap();
        ranks.reduce_scatter(&stream, &own, &x, Sum).unwrap();
        assert_eq!(own.to_vec::<i8>().unwrap(), [44]);
    });
}

type Call = fn(&Member, &Stream, &Tensor) -> Result<()>;

/// The other rank never comes, so each of these is refused before the group sees it.
#[rstest]
#[case::lengths(ErrorKind::WrongShape, |it: &Member, s: &Stream, x: &Tensor| it.ranks.all_gather(s, &x.rows(..3)?, &x.rows(3..)?))]
#[case::parts(ErrorKind::WrongShape, |it: &Member, s: &Stream, x: &Tensor| it.ranks.reduce_scatter(s, x, x, Reduction::Sum))]
#[case::types(ErrorKind::WrongType, |it: &Member, s: &Stream, x: &Tensor| it.ranks.all_reduce(s, x, &s.empty([4], DType::F32)?, Reduction::Sum))]
#[case::no_arithmetic(ErrorKind::WrongType, |it: &Member, s: &Stream, _: &Tensor| { let x = s.empty([4], DType::Bool)?; it.ranks.all_reduce(s, &x, &x, Reduction::Max) })]
#[case::another_ranks_part(ErrorKind::Overlap, |it: &Member, s: &Stream, x: &Tensor| it.ranks.all_gather(s, x, &x.rows(2..)?))]
#[case::shifted(ErrorKind::Overlap, |it: &Member, s: &Stream, x: &Tensor| it.ranks.all_reduce(s, &x.rows(1..)?, &x.rows(..3)?, Reduction::Sum))]
#[case::root(ErrorKind::OutOfRange, |it: &Member, s: &Stream, x: &Tensor| it.ranks.broadcast(s, x, Rank::new(2, 3)?))]
#[case::host_memory(ErrorKind::WrongPlace, |it: &Member, s: &Stream, x: &Tensor| it.ranks.broadcast(s, &it.ctx.pin(x)?, it.rank()))]
#[case::another_stream(ErrorKind::WrongPlace, |it: &Member, _: &Stream, x: &Tensor| it.ranks.broadcast(&gangway::open("sim")?.stream()?, x, it.rank()))]
#[case::captured(ErrorKind::Capturing, |it: &Member, s: &Stream, x: &Tensor| s.graph().capture(|s| it.ranks.broadcast(s, x, it.rank())).map(drop))]
#[case::agreeing_in_a_capture(ErrorKind::Capturing, |it: &Member, s: &Stream, _: &Tensor| s.graph().capture(|_| it.ranks.agree(Ok(()))).map(drop))]
fn a_bad_call_is_refused_and_leaves_the_group_whole(#[case] kind: ErrorKind, #[case] call: Call) {
    let members = members(2);
    let stream = members[0].ctx.stream().unwrap();
    let error = call(&members[0], &stream, &stream.zeros([4], DType::I32).unwrap()).unwrap_err();
    assert_eq!(error.kind(), kind, "{error:?}");
    on_each(&members, |member| member.ranks.agree(Ok(())).unwrap());
}

#[test]
fn an_empty_collective_waits_for_no_one() -> Result<()> {
    let Member { ctx, ranks, .. } = &members(2)[0];
    let (stream, nothing) = (ctx.stream()?, ctx.empty([0], DType::F32)?);
    ranks.all_gather(&stream, &nothing, &nothing)
}

#[test]
fn a_group_has_a_rank() {
    assert_eq!(LocalGroup::of(0).unwrap_err().kind(), ErrorKind::OutOfRange);
}

#[test]
fn ranks_that_disagree_are_told() {
    on_each(&members(2), |member @ Member { ctx, ranks, .. }| {
        let stream = ctx.stream().unwrap();
        let x = stream.zeros([2 + member.index()], DType::F32).unwrap();
        let error = ranks.all_reduce(&stream, &x, &x, Reduction::Sum).unwrap_err();
        assert_eq!((error.kind(), culprit(&error)), (ErrorKind::Aborted, 1));
        assert!(
            error.to_string().contains("of 3 F32, and rank 0 all-reduce (Sum) of 2"),
            "{error}"
        );
    });
}

/// A group of one that queues its work as a library with a raw stream does.
struct Foreign(Backend);

impl RankGroup for Foreign {
    fn rank(&self) -> Rank {
        Rank::new(0, 1).unwrap()
    }

    fn enqueue(&self, stream: &Stream, collective: &Collective<'_>) -> Result<()> {
        if collective.is_in_place() {
            return Ok(());
        }
        let uses = [(collective.output(), Access::Write), (collective.input(), Access::Read)];
        let backend = self.0.clone();
        // SAFETY: the one command goes to the given stream and keeps to the declared tensors, which
        // are apart, and with one rank equally long.
        unsafe {
            stream.foreign("collective", &uses, move |call| {
                let (to, from) = (call.buffer(0)?.region()?, call.buffer(1)?.region()?);
                let copy = Command::Copy { to, from };
                Ok(backend.device().submit(call.stream_handle(), &copy, Origin::caller())?)
            })
        }
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, _: &Error) {}
}

#[test]
fn foreign_work_makes_a_group_that_a_graph_can_replay() -> Result<()> {
    let Member { ctx, ranks, .. } = &Member::new(PATIENCE, |sim| Foreign(sim.backend()));
    let stream = ctx.stream()?;
    let x = stream.upload([2], &[1, 2])?;
    let (mut graph, y) = stream.graph().replaceable().capture(|s| {
        let sum = s.empty([2], DType::I32)?;
        ranks.all_reduce(s, &sum, &x, Reduction::Sum)?;
        s.mul(&sum, 10)
    })?;
    graph.replace(&[(&x, &stream.upload([2], &[3, 4])?)])?;
    graph.replay()?;
    ranks.wait(&stream)?;
    assert_eq!(y.to_vec::<i32>()?, [30, 40]);
    ranks.agree(Ok(()))
}
