//! Streams and memory that are shared with another library.
//!
//! That library is a second context on the same backend, or the backend itself. The first context
//! sees the work of neither.

use super::support::{
    copy_of, delay, filled, holds, holds_only, ints, refused, replays_to, with_stream,
};
use super::{Case, Fixture, Outcome};
use gangway_core::Capability::{AdoptedMemory, AdoptedStreams, HostRegistration, RawHandles};
use gangway_core::ErrorKind::*;
use gangway_core::{
    Access, Backend, Capability, Command, DType, DeviceAddress, EventStatus, Origin, Result,
};
use gangway_runtime::{Context, Loan, Place, Stream, Tensor};
use parking_lot::Mutex;
use std::sync::Arc;

const ADOPTION: &[Capability] = &[AdoptedStreams, AdoptedMemory];

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("adopted_stream_is_one_queue", "Waiting for an adopted stream waits for its owner's work, and the owner for ours.", adopted_stream_is_one_queue).needs(&[AdoptedStreams]),
    Case::new("adopted_stream_is_given_back", "An adopted stream's owner is kept until the work ends, and the stream goes on working.", adopted_stream_is_given_back).needs(&[AdoptedStreams]),
    Case::new("adopted_memory_is_ordered", "Adopted memory is read after its owner wrote it, and the owner later sees our writes, from any stream.", adopted_memory_is_ordered).needs(ADOPTION),
    Case::new("adopted_memory_in_a_graph", "A graph can use adopted memory at any offset, and keeps its owner.", adopted_memory_in_a_graph).needs(ADOPTION),
    Case::new("same_bytes_one_storage", "Bytes that are adopted twice, or lent and adopted back, are one storage.", same_bytes_one_storage).needs(ADOPTION),
    Case::new("adopted_again", "Bytes that are adopted again follow our earlier work on them, and each adopting stream gets them back in order.", adopted_again).needs(ADOPTION),
    Case::new("read_loan_adopted_back", "Adopting a lent tensor back forgets none of its readers.", read_loan_adopted_back).needs(ADOPTION),
    Case::new("given_back_in_foreign_work", "Adopted memory that is dropped inside foreign work is given back in order.", given_back_in_foreign_work).needs(ADOPTION),
    Case::new("registration_dropped_in_foreign_work", "Foreign work can drop the last handle on registered memory that was lent.", registration_dropped_in_foreign_work).needs(&[HostRegistration]),
    Case::new("same_stream_twice", "A raw stream that is adopted twice, or adopted back, is one stream.", same_stream_twice).needs(&[AdoptedStreams]),
    Case::new("refused_adoption", "A refused adoption names the cause and hands the owner back.", refused_adoption).needs(ADOPTION),
    Case::new("loan_is_ordered", "A borrower's work follows earlier work on the tensor, and later work follows it.", loan_is_ordered),
    Case::new("loan_keeps_the_memory", "Memory is not reused under a borrower's work, even once the loan and the tensor are dropped.", loan_keeps_the_memory),
    Case::new("loan_refuses_races", "A lent tensor can be used on the loan's stream, and elsewhere only without conflict.", loan_refuses_races),
    Case::new("raw_stream_is_waited_for", "Synchronizing waits for what another library queued on the raw stream.", raw_stream_is_waited_for).needs(&[RawHandles]),
];

/// Two contexts on one backend.
struct Pair {
    backend: Backend,
    ctx: Context,
    theirs: Stream,
}

impl Pair {
    fn open(fx: &Fixture) -> Result<Self> {
        let backend = fx.backend()?;
        let (_, theirs) = with_stream(Context::new(backend.clone())?)?;
        Ok(Self { ctx: Context::new(backend.clone())?, backend, theirs })
    }

    fn adopt_stream(&self) -> Result<Stream> {
        adopt_stream(&self.ctx, &self.theirs, ())
    }

    /// Copies between lent tensors behind the runtime's back, after a while.
    fn copy_unseen(&self, s: &Stream, to: &Loan, from: &Loan) -> Result<()> {
        delay(s)?;
        let copy = Command::Copy { to: to.buffer().region()?, from: from.buffer().region()? };
        // SAFETY: both are lent on this stream, which no other thread has, and are equally long.
        unsafe { self.backend.device().submit(s.handle(), &copy, Origin::caller()) }
    }
}

fn adopt_stream(ctx: &Context, theirs: &Stream, token: impl Send + 'static) -> Result<Stream> {
    // SAFETY: the owner holds the stream.
    Ok(unsafe { ctx.adopt_stream(theirs.raw_stream()?, (theirs.clone(), token)) }?)
}

fn adopt(s: &Stream, theirs: &Tensor, access: Access, token: &Arc<()>) -> Result<Tensor> {
    let (address, owner) = (theirs.kernel_address()?, (theirs.clone(), token.clone()));
    // SAFETY: the owner holds the memory, and each case queues its work on `s` and then leaves it.
    Ok(unsafe { s.adopt_memory(address, theirs.shape(), theirs.dtype(), access, owner) }?)
}

fn adopted_stream_is_one_queue(fx: &Fixture) -> Outcome {
    let pair = Pair::open(fx)?;
    let s = pair.adopt_stream()?;
    let ways: [&dyn Fn() -> Result<()>; 3] =
        [&|| s.synchronize(), &|| pair.ctx.synchronize(), &|| s.record_event()?.synchronize()];
    for way in ways {
        delay(&pair.theirs)?;
        let their_work = pair.theirs.record_event()?;
        way()?;
        assert_eq!(their_work.query()?, EventStatus::Complete);
    }
    delay(&s)?;
    let our_work = s.record_event()?;
    pair.theirs.synchronize()?;
    assert_eq!(our_work.query()?, EventStatus::Complete);
    Ok(())
}

fn adopted_stream_is_given_back(fx: &Fixture) -> Outcome {
    let (pair, token) = (Pair::open(fx)?, Arc::new(()));
    for value in 0..3 {
        let s = adopt_stream(&pair.ctx, &pair.theirs, token.clone())?;
        delay(&s)?;
        let (x, done) = (filled(&s, 9, value)?, s.record_event()?);
        drop(s);
        assert!(Arc::strong_count(&token) == 2 || done.query()? == EventStatus::Complete);
        holds_only(&x, value)?;
        pair.ctx.synchronize()?;
        assert_eq!(Arc::strong_count(&token), 1);
    }
    holds_only(&filled(&pair.theirs, 9, 7)?, 7)
}

fn adopted_memory_is_ordered(fx: &Fixture) -> Outcome {
    let (pair, token) = (Pair::open(fx)?, Arc::new(()));
    let (s, side) = (pair.adopt_stream()?, pair.ctx.stream()?);
    let theirs = filled(&pair.theirs, 100, 0)?;
    delay(&pair.theirs)?;
    pair.theirs.fill(&theirs, 1)?;
    let x = adopt(&s, &theirs, Access::ReadWrite, &token)?;
    assert_eq!((x.place(), x.kernel_address()?), (Place::Device, theirs.kernel_address()?));
    assert_eq!(pair.ctx.stats().device.allocations, 0);
    holds_only(&copy_of(&side, &x)?, 1)?;

    delay(&side)?;
    side.fill(&x, 2)?;
    let written = side.record_event()?;
    drop(x);
    assert!(Arc::strong_count(&token) == 2 || written.query()? == EventStatus::Complete);
    holds_only(&copy_of(&pair.theirs, &theirs)?, 2)?;
    pair.ctx.synchronize()?;
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}

fn adopted_memory_in_a_graph(fx: &Fixture) -> Outcome {
    let (pair, token) = (Pair::open(fx)?, Arc::new(()));
    let s = pair.adopt_stream()?;
    let x = filled(&s, 2, 0)?;
    let (mut graph, y) = s.graph().replaceable().capture(|s| copy_of(s, &x))?;
    let theirs = copy_of(&pair.theirs, &ints(&pair.theirs, &[1, 2, 3, 4])?)?;
    graph.replace_strict(&[(&x, &adopt(&s, &theirs.rows(1..3)?, Access::Read, &token)?)])?;
    drop(theirs);
    let _canary = filled(&pair.theirs, 4, -1)?;
    replays_to(&mut graph, &y, &[2, 3])?;
    assert_eq!(Arc::strong_count(&token), 2);
    drop(graph);
    pair.ctx.synchronize()?;
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}

fn same_bytes_one_storage(fx: &Fixture) -> Outcome {
    let (pair, token) = (Pair::open(fx)?, Arc::new(()));
    let (s, theirs) = (pair.adopt_stream()?, filled(&pair.theirs, 8, 1)?);
    let rows = |rows| adopt(&s, &theirs.rows(rows)?, Access::ReadWrite, &token);
    let (middle, inner) = (rows(2..6)?, rows(3..4)?);
    assert!(inner.shares_storage(&middle));
    s.fill(&inner, 5)?;
    holds(&middle, &[1, 5, 1, 1])?;
    for straddling in [1..3, 5..7, 0..8] {
        refused(rows(straddling), Overlap)?;
    }
    assert!(!rows(6..8)?.shares_storage(&middle) && !rows(0..2)?.shares_storage(&middle));

    let ours = filled(&s, 4, 3)?;
    let loan = s.lend(&ours, Access::ReadWrite)?;
    let address = loan.buffer().kernel_address()?;
    // SAFETY: the loan holds the memory, and no one else uses it.
    let back = unsafe { s.adopt_memory(address, [4], DType::I32, Access::ReadWrite, loan) };
    let back = back.map_err(gangway_core::Error::from)?;
    assert!(back.shares_storage(&ours));
    holds_only(&back, 3)
}

fn adopted_again(fx: &Fixture) -> Outcome {
    let (pair, token) = (Pair::open(fx)?, Arc::new(()));
    let (first, side) = (pair.adopt_stream()?, pair.ctx.stream()?);
    let their_second = pair.theirs.context().stream()?;
    let second = adopt_stream(&pair.ctx, &their_second, ())?;
    let theirs = filled(&pair.theirs, 100, 0)?;
    pair.theirs.synchronize()?;
    delay(&side)?;
    side.fill(&adopt(&first, &theirs, Access::Write, &token)?, 1)?;
    let x = adopt(&second, &theirs, Access::ReadWrite, &token)?;
    holds_only(&copy_of(&second, &x)?, 1)?;

    let same = adopt(&first, &theirs, Access::ReadWrite, &token)?;
    delay(&side)?;
    side.fill(&x, 2)?;
    drop((x, same));
    holds_only(&copy_of(&pair.theirs, &theirs)?, 2)
}

fn read_loan_adopted_back(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (side, x) = (ctx.stream()?, filled(&s, 100, 1)?);
    delay(&side)?;
    let (earlier, loan) = (copy_of(&side, &x)?, s.lend(&x, Access::Read)?);
    // SAFETY: the loan holds the memory, and no one else uses it.
    let back =
        unsafe { s.adopt_memory(x.kernel_address()?, [100], DType::I32, Access::Read, loan) };
    drop(back.map_err(gangway_core::Error::from)?);
    s.fill(&x, 2)?;
    holds_only(&earlier, 1)
}

/// Drops `value` inside foreign work on `s`.
fn drop_inside(s: &Stream, value: impl Send + 'static) -> Result<()> {
    let value = Mutex::new(Some(value));
    // SAFETY: the closure queues nothing.
    unsafe {
        s.foreign("drops", &[], move |_| {
            drop(value.lock().take());
            Ok(())
        })
    }
}

fn given_back_in_foreign_work(fx: &Fixture) -> Outcome {
    let (pair, token) = (Pair::open(fx)?, Arc::new(()));
    let (s, side) = (pair.adopt_stream()?, pair.ctx.stream()?);
    let theirs = filled(&pair.theirs, 100, 0)?;
    let x = adopt(&s, &theirs, Access::Write, &token)?;
    delay(&side)?;
    side.fill(&x, 1)?;
    drop_inside(&s, x)?;
    holds_only(&copy_of(&pair.theirs, &theirs)?, 1)
}

fn registration_dropped_in_foreign_work(fx: &Fixture) -> Outcome {
    let (backend, faults) = gangway_core::fault::FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let registration = ctx.register(vec![1]).map_err(gangway_core::Error::from)?;
    let loan = s.lend(registration.tensor(), Access::ReadWrite)?;
    drop(registration);
    drop_inside(&s, loan)?;
    assert_eq!(faults.live().registrations, 0);
    Ok(())
}

fn same_stream_twice(fx: &Fixture) -> Outcome {
    let pair = Pair::open(fx)?;
    let own = pair.ctx.stream()?;
    for (one, other) in [
        (pair.adopt_stream()?, pair.adopt_stream()?),
        (own.clone(), adopt_stream(&pair.ctx, &own, ())?),
    ] {
        let x = filled(&one, 4, 1)?;
        let _loan = one.lend(&x, Access::ReadWrite)?;
        holds_only(&copy_of(&other, &x)?, 1)?;
    }
    Ok(())
}

fn refused_adoption(fx: &Fixture) -> Outcome {
    let pair = Pair::open(fx)?;
    let (s, theirs) = (pair.adopt_stream()?, filled(&pair.theirs, 8, 1)?);
    let address = theirs.kernel_address()?;
    let attempt = |address, len| {
        // SAFETY: the memory outlives the case's use of it, and a bad address is refused unused.
        let adopted = unsafe { s.adopt_memory(address, [len], DType::I32, Access::Read, "owner") };
        adopted.inspect_err(|rejected| assert_eq!(rejected.value, "owner")).map_err(Into::into)
    };
    refused(attempt(address.offset(1), 1), Misaligned)?;
    refused(attempt(DeviceAddress::NULL, 1), InvalidArgument)?;
    refused(attempt(address, usize::MAX), SizeOverflow)?;
    refused(s.graph().capture(|_| attempt(address, 1)), Capturing)?;
    holds(&attempt(DeviceAddress::NULL, 0)?, &[])?;

    let read_only = attempt(address, 8)?;
    refused(s.fill(&read_only, 2), ReadOnly)?;
    refused(s.upload_into(&read_only, &[2; 8]), ReadOnly)?;
    refused(s.lend(&read_only, Access::Write), ReadOnly)?;
    holds_only(&read_only, 1)
}

fn loan_is_ordered(fx: &Fixture) -> Outcome {
    let pair = Pair::open(fx)?;
    let (s, side) = (pair.ctx.stream()?, pair.ctx.stream()?);
    for place in [Place::Device, Place::Pinned] {
        let (x, y) = (filled(&side, 100, 0)?, pair.ctx.empty_in(place, [100], DType::I32)?);
        (0..2).try_for_each(|_| delay(&side))?;
        side.fill(&x, 1)?;
        pair.copy_unseen(&s, &s.lend(&y, Access::Write)?, &s.lend(&x, Access::Read)?)?;
        side.fill(&x, 2)?;
        holds_only(&y, 1)?;
    }
    Ok(())
}

fn loan_keeps_the_memory(fx: &Fixture) -> Outcome {
    let pair = Pair::open(fx)?;
    let (s, side) = (pair.ctx.stream()?, pair.ctx.stream()?);
    let y = filled(&s, 100, 0)?;
    let (to, from) = (s.lend(&y, Access::Write)?, s.lend(&filled(&side, 100, 1)?, Access::Read)?);
    pair.ctx.synchronize()?;
    pair.copy_unseen(&s, &to, &from)?;
    drop((to, from));
    let _scribbled = [filled(&side, 100, -1)?, filled(&side, 100, -1)?];
    holds_only(&y, 1)
}

fn loan_refuses_races(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (side, x) = (ctx.stream()?, filled(&s, 4, 1)?);
    let reading = s.lend(&x, Access::Read)?;
    holds_only(&copy_of(&side, &x)?, 1)?;
    drop(side.lend(&x, Access::Read)?);
    refused(side.fill(&x, 2), InUse)?;
    refused(side.lend(&x, Access::Write), InUse)?;
    drop(reading);

    let writing = s.lend(&x.rows(1..)?, Access::ReadWrite)?;
    refused(x.to_vec::<i32>(), InUse)?;
    refused(copy_of(&side, &x), InUse)?;
    s.fill(&x, 3)?;
    holds_only(&copy_of(&s, &x)?, 3)?;
    drop(writing);
    side.fill(&x, 4)?;

    refused(s.graph().capture(|s| s.lend(&x, Access::Read)), Capturing)?;
    refused(s.lend(&Tensor::from_vec([1], vec![1])?, Access::Read), WrongPlace)?;
    let pinned = ctx.pinned_from([1], &[1])?;
    let guard = pinned.write::<i32>()?;
    refused(s.lend(&pinned, Access::Read), InUse)?;
    drop(guard);
    side.fill(&pinned, 2)?;
    holds_only(&x, 4)
}

fn raw_stream_is_waited_for(fx: &Fixture) -> Outcome {
    let pair = Pair::open(fx)?;
    let (s, device) = (pair.ctx.stream()?, pair.backend.device());
    let (x, y) = (filled(&s, 1 << 18, 1)?, filled(&s, 1 << 18, 0)?);
    let (to, from) = (s.lend(&y, Access::Write)?, s.lend(&x, Access::Read)?);
    s.raw_stream()?;
    s.synchronize()?;
    let copy = Command::Copy { to: to.buffer().region()?, from: from.buffer().region()? };
    let event = device.create_event(gangway_core::EventWait::Fast)?;
    // SAFETY: the tensors are lent on this stream, which no other thread has. The event is new, and
    // is waited for before it is destroyed.
    let status = unsafe {
        (0..24).try_for_each(|_| device.submit(s.handle(), &copy, Origin::caller()))?;
        device.record_event(s.handle(), event)?;
        s.synchronize()?;
        let status = device.query_event(event)?;
        device.synchronize_event(event)?;
        device.destroy_event(event)?;
        status
    };
    assert_eq!(status, EventStatus::Complete);
    Ok(())
}
