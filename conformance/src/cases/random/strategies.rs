//! How random programs are drawn.

use super::program::*;
use gangway_runtime::Place;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;

pub(super) fn programs(arithmetic: Arithmetic) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        16 => queued(arithmetic).prop_map(Step::Queue),
        10 => host(eager()),
        1 => function(arithmetic).prop_map(Step::Define),
        6 => call(arithmetic),
        1 => (0..STREAMS, visit(arithmetic), vec(queued(arithmetic), 1..8))
            .prop_map(|(stream, visit, work)| Step::Together { stream, visit, work }),
        3 => (0..STREAMS, interop(), operands())
            .prop_map(|(stream, action, operands)| Step::Interop { stream, action, operands }),
        2 => capture(arithmetic).prop_map(Step::Capture),
        12 => (choice(), on_graph()).prop_map(|(graph, action)| Step::Graph(graph, action)),
    ];
    (vec(host(new()), 0..6), vec(step, 0..100)).prop_map(|(start, rest)| [start, rest].concat())
}

fn choice() -> impl Strategy<Value = Choice> {
    prop_oneof![0..3_usize, 0..24_usize].prop_map(Choice)
}

/// Few lengths, so that tensors can replace each other and take each other's blocks.
fn len() -> impl Strategy<Value = usize> {
    select(&[8, 8, 8, 16, 16, 1, 3, 100][..])
}

fn start() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), 0..16_usize]
}

fn operands() -> impl Strategy<Value = Operands> {
    ([choice(), choice()], [start(), start()], proptest::option::weighted(0.5, 1..9_usize))
        .prop_map(|(tensors, starts, len)| Operands { tensors, starts, len })
}

fn number() -> impl Strategy<Value = Number> {
    prop_oneof![(1..100).prop_map(Number::Constant), (0..SCALAR_SLOTS).prop_map(Number::Slot)]
}

fn launch() -> impl Strategy<Value = Launch> {
    prop_oneof![
        3 => number().prop_map(Launch::Struct),
        4 => Just(Launch::Table),
        1 => Just(Launch::AlsoUses),
        4 => GRID_SLOTS.prop_map(|slot| Launch::Resizable { slot }),
        3 => GRID_SLOTS.prop_map(|slot| Launch::WithUntouched { slot }),
    ]
}

/// Rows below `rows`. Few targets repeat.
fn lists(rows: usize) -> impl Strategy<Value = Lists> {
    (proptest::array::uniform8(0..rows), 0..rows, 0..=8_usize).prop_map(
        move |(sources, first, count)| Lists {
            pairs: std::array::from_fn(|it| ((first + 5 * it) % rows, sources[it])),
            count,
        },
    )
}

fn scatter() -> impl Strategy<Value = Scatter> {
    prop_oneof![
        2 => Just(Scatter::Many),
        3 => lists(16).prop_map(Scatter::Blocks),
        3 => Just(Scatter::Slot),
        2 => (0..2_usize, 0..2_usize).prop_map(|(to, from)| Scatter::Columns { to, from }),
    ]
}

fn queued(arithmetic: Arithmetic) -> impl Strategy<Value = Queued> {
    let mut work = vec![
        (12, Just(Work::Copy).boxed()),
        (10, scatter().prop_map(Work::Scatter).boxed()),
        (5, number().prop_map(Work::Fill).boxed()),
        (3, Just(Work::UploadInto).boxed()),
        (2, Just(Work::ForeignCopy).boxed()),
        (3, len().prop_map(|len| Work::Upload { len }).boxed()),
        (1, len().prop_map(|len| Work::Padded { len }).boxed()),
        (5, select(&[Work::Concat, Work::Split, Work::View][..]).boxed()),
        (8, Just(Work::Drop).boxed()),
        (3, choice().prop_map(Work::Nest).boxed()),
    ];
    if arithmetic == Arithmetic::With {
        let add = |(in_place, number)| Work::Add { in_place, number };
        work.push((12, any::<bool>().prop_map(|in_place| Work::Sub { in_place }).boxed()));
        work.push((8, (any::<bool>(), number()).prop_map(add).boxed()));
        work.push((16, launch().prop_map(Work::Launch).boxed()));
    }
    (0..STREAMS, Union::new_weighted(work), operands())
        .prop_map(|(stream, work, operands)| Queued { stream, work, operands })
}

fn new() -> impl Strategy<Value = Eager> {
    use Place::{Device, Mapped, Pageable, Pinned};
    (select(&[Device, Device, Device, Pinned, Pinned, Mapped, Pageable][..]), len())
        .prop_map(|(place, len)| Eager::New { place, len })
}

fn eager() -> impl Strategy<Value = Eager> {
    prop_oneof![
        5 => new(),
        3 => (len(), 0..STREAMS).prop_map(|(len, to)| Eager::Handed { len, to }),
        6 => select(&[Eager::Read, Eager::Write, Eager::ReadBack, Eager::MovePinned][..]),
        3 => any::<bool>().prop_map(|writes| Eager::BesideGuard { writes }),
        2 => Just(Eager::Refresh),
        2 => Just(Eager::Record),
        2 => choice().prop_map(Eager::Wait),
        1 => choice().prop_map(Eager::Query),
        1 => choice().prop_map(Eager::Await),
        3 => select(&[Eager::Synchronize, Eager::RenewStream, Eager::Trim][..]),
        3 => Just(Eager::Stall),
        2 => len().prop_map(|len| Eager::Growable { len }),
        2 => choice().prop_map(Eager::Recommit),
        2 => Just(Eager::Sleep),
        3 => any::<bool>().prop_map(|sends| Eager::ThroughPeer { sends }),
        2 => any::<bool>().prop_map(|keeps| Eager::Share { keeps }),
    ]
}

fn host(action: impl Strategy<Value = Eager>) -> impl Strategy<Value = Step> {
    (0..STREAMS, action, operands()).prop_map(|(stream, action, operands)| Step::Host {
        stream,
        action,
        operands,
    })
}

fn capture(arithmetic: Arithmetic) -> impl Strategy<Value = Capture> {
    let chance = proptest::bool::weighted;
    let kept = (any::<u8>(), any::<u8>()).prop_map(|(a, b)| a & b);
    let (body, staged) = (vec(queued(arithmetic), 0..20), proptest::option::weighted(0.4, len()));
    (0..STREAMS, body, chance(0.6), chance(0.2), kept, chance(0.05), staged).prop_map(
        |(stream, body, shares_pool, replayed_by_runtime, kept, abandoned, staged)| Capture {
            stream,
            body,
            shares_pool,
            replayed_by_runtime,
            kept,
            abandoned,
            staged,
        },
    )
}

fn pair() -> impl Strategy<Value = Pair> {
    let (chance, new) = (proptest::bool::weighted, proptest::option::weighted(0.7, choice()));
    (choice(), chance(0.8), new, start(), chance(0.3))
        .prop_map(|(old, whole, new, start, slides)| Pair { old, whole, new, start, slides })
}

fn on_graph() -> impl Strategy<Value = OnGraph> {
    prop_oneof![
        9 => (0..STREAMS).prop_map(|stream| OnGraph::Replay { stream }),
        4 => (0..STREAMS, 1..4_usize).prop_map(|(stream, replays)| OnGraph::Feed { stream, replays }),
        3 => (0..STREAMS).prop_map(|stream| OnGraph::ReplayWithUntouched { stream }),
        5 => (prop_oneof![lists(2), lists(3), lists(8)], 0..STREAMS).prop_map(|(lists, stream)| OnGraph::SetBlocks { lists, stream }),
        6 => vec(pair(), 1..3).prop_map(OnGraph::Replace),
        2 => (pair(), choice()).prop_map(|(pair, slot)| OnGraph::Bind(pair, slot)),
        2 => (0..GRID_SLOTS.start, 1..100).prop_map(|(slot, value)| OnGraph::Set { slot, value }),
        3 => (GRID_SLOTS, select(&[0, 0, 1, 2, 9][..]))
            .prop_map(|(slot, value)| OnGraph::Set { slot, value }),
        1 => Just(OnGraph::Drop),
    ]
}

fn function(arithmetic: Arithmetic) -> impl Strategy<Value = Function> {
    const MAKERS: &[Maker] =
        &[Maker::Stream, Maker::Context(Place::Device), Maker::Context(Place::Pinned)];
    let mut statements = vec![
        (6, (select(MAKERS), choice()).prop_map(|(by, from)| Statement::Make(by, from)).boxed()),
        (2, (choice(), choice()).prop_map(|(to, from)| Statement::Copy(to, from)).boxed()),
        (
            2,
            (any::<bool>(), 1..100)
                .prop_map(|(pinned, value)| Statement::Constant { pinned, value })
                .boxed(),
        ),
        (2, choice().prop_map(Statement::ReadWeight).boxed()),
    ];
    if arithmetic == Arithmetic::With {
        statements.push((4, (choice(), 1..100).prop_map(|(to, n)| Statement::Add(to, n)).boxed()));
        statements.push((2, Just(Statement::Count).boxed()));
    }
    (0..STREAMS, vec(Union::new_weighted(statements), 0..7), any::<u8>())
        .prop_map(|(stream, body, returned)| Function { stream, body, returned })
}

fn call(arithmetic: Arithmetic) -> impl Strategy<Value = Step> {
    // Mostly one length, so that calls replay as well as capture.
    let len = select(&[Some(3), Some(3), Some(3), Some(1), None][..]);
    let operands = (operands(), len).prop_map(|(operands, len)| Operands { len, ..operands });
    (choice(), operands, proptest::option::weighted(0.3, visit(arithmetic)))
        .prop_map(|(function, operands, visit)| Step::Call { function, operands, visit })
}

fn visit(arithmetic: Arithmetic) -> impl Strategy<Value = Visit> {
    use Errand::{Add, CopyOut, Count, Read, Refresh, RefreshWeight, Synchronize, Trim, Upload};
    let mut errands =
        vec![Read, Upload, Upload, CopyOut, Refresh, RefreshWeight, Synchronize, Trim];
    if arithmetic == Arithmetic::With {
        errands.extend([Add(7), Add(50), Count, Count, Count]);
    }
    (proptest::bool::weighted(0.6), choice(), vec(select(errands), 1..5))
        .prop_map(|(shares_stream, tensor, errands)| Visit { shares_stream, tensor, errands })
}

fn interop() -> impl Strategy<Value = Interop> {
    prop_oneof![
        3 => Just(Interop::Lend),
        1 => Just(Interop::AdoptBack),
        2 => Just(Interop::Import),
        2 => (len(), any::<bool>()).prop_map(|(len, owner_keeps)| Interop::Adopt { len, owner_keeps }),
    ]
}
