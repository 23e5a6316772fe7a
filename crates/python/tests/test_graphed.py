"""`graphed`. The tests that take `device` run on the host's engine, and on a GPU if there is one."""

import copy
import dataclasses
import itertools
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock, patch

import gangway
import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT
from gangway.torch import GraphedWarning, _graphed, graphed
from gangway.torch._graphed_arguments import Arguments, alignment
from gangway.torch._graphed_inputs import inputs_of, spoil, stand_ins
from gangway.torch._graphed_shortcut import Shortcut
from host_engine import HostEngine
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::gangway.torch.GraphedWarning")

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Batch:
    values: torch.Tensor
    scale: float


@pytest.fixture
def host(monkeypatch):
    engine = HostEngine()
    monkeypatch.setattr(_graphed, "_open_engine", lambda call: engine)
    return engine


@pytest.fixture
def randn(request, device):
    if device.type == "cpu":
        request.getfixturevalue("host")
    torch.manual_seed(0)
    return lambda *shape: aligned(torch.randn(shape, device=device))


def same(seen, expected):
    torch.testing.assert_close(seen, expected, rtol=0, atol=0)


def aligned(tensor):
    """A copy whose key is the same each time, which the CPU's allocator does not see to."""
    room = tensor.new_empty(tensor.numel() + 256)
    start = -room.data_ptr() % 256 // room.itemsize
    return room[start:][: tensor.numel()].view(tensor.shape).copy_(tensor)


def key(*args, **kwargs):
    return Arguments(args, kwargs).key


def test_nested_and_keyword_arguments(randn):
    def function(pair, *, named, batch, nothing=None):
        total = pair.left * named["x"][0] + pair.right + batch.values * batch.scale
        return {"total": total, "pair": Pair(total * 2, [nothing, 3])}

    fast = graphed(function)
    for _ in range(3):
        pair, named, batch = Pair(randn(4), randn(4)), {"x": [randn(4)]}, Batch(randn(4), 0.5)
        seen = fast(pair, named=named, batch=batch)
        same(seen, function(pair, named=named, batch=batch))
        assert type(seen["pair"]) is Pair
        seen["pair"].right.clear()


def unlike_calls():
    x, y, z = (aligned(torch.zeros(shape)) for shape in [(4, 4), (4, 4), 512])
    return [
        *[(it,) for it in (1, 1.0, True, 0.0, -0.0, "1", None, [1], (1,), {0: 1}, torch.float32)],
        *[
            (it,)
            for it in (x.t(), x.view(torch.int32), x[:2], x.to("meta"), x.detach().requires_grad_())
        ],
        *[(z[start : start + 4],) for start in (0, 1, 2, 4)],
        (x,),
        (x, x),
        (x, x.detach()),
        (x, y),
        (z[:256], z[64:320]),
        (z[:256], z[128:384]),
        (z[:256], z[256:512]),
    ]


def test_calls_that_need_other_graphs_have_other_keys():
    calls, z = unlike_calls(), aligned(torch.zeros(128))
    assert len({key(*call) for call in calls}) == len(calls)
    assert key(a=1) != key(b=1) != key(1)
    assert key(z[:4], float("nan")) == key(z[64:68], float("nan"))


def test_the_shortcut_is_taken_just_by_calls_with_its_key():
    writer, taken = Mock(written=[0], has_copies=False, bounds=[]), 0
    complex_ = aligned(torch.zeros(4, dtype=torch.cfloat))
    others = [(complex_.conj(),), (complex_._neg_view(),), (torch.zeros(4, 4).to_sparse(),)]
    for number, known in enumerate([*unlike_calls(), (complex_,)]):
        if shortcut := Shortcut.to(writer, Arguments(known, {}), "modes"):
            calls = [*unlike_calls(), (complex_.detach(),), *others]
            matches = [call for call in calls if shortcut.addresses(call, "modes") is not None]
            assert len(matches) == 1 and matches[0] is calls[number]
            assert shortcut.addresses(known, "other modes") is None
            taken += 1
    assert taken == 16


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x.t(), x[::2, 1::3]),
        lambda x: (x[1:, 1:], x[:-1, :-1]),
        lambda x: x.unbind(1)[:2],
        lambda x: (x.flatten()[1:9], x.flatten()[18:26]),
        lambda x: (x[0].expand(8, 8), x[3:4, 2:3]),
        lambda x: (x, x),
        lambda x: (x[:0], x[0, 0]),
        lambda x: (x.view(torch.uint8)[0, 1:9], x[0, 1:]),
    ],
)
def test_views_of_every_sort(randn, views):
    def function(a, b):
        return a * 2, b + 1, a is b

    fast = graphed(function)
    for _ in range(3):
        arguments = views(randn(8, 8))
        same(fast(*arguments), function(*arguments))


@pytest.mark.parametrize("start", [0, 1, 4, 32, 64])
def test_stand_ins_have_the_calls_key_and_differ_in_the_lowest_free_bit(start):
    x = aligned(torch.randn(512))
    call = Arguments((x[start : start + 8], x[start + 4 : start + 12], x[200:].bool()), {})
    inputs = inputs_of(call)
    assert [it.offsets for it in inputs] == [{0: 0, 1: 16}, {2: 0}]
    first, second = (call.with_tensors(stand_ins(call, inputs, turn)) for turn in range(2))
    assert first.key == second.key == call.key
    same(first.tensors, call.tensors)
    distance = second.addresses[0] - first.addresses[0]
    assert distance & -distance == min(256, 2 * max(map(alignment, call.addresses[:2])))


@pytest.mark.parametrize("with_nan", [False, True])
@pytest.mark.parametrize("dtype", ["bool", "int64", "bfloat16", "complex64", "float8_e4m3fn"])
def test_spoiling_changes_every_element(dtype, with_nan):
    original = torch.tensor([0.0, 1.0, -1.0, 0.5, 100.0]).to(getattr(torch, dtype))
    spoil(spoilt := original.clone(), original, with_nan)
    assert all(a != b for a, b in zip(spoilt.tolist(), original.tolist(), strict=True))


def test_arguments_change_once(randn):
    @graphed
    def step(total, x):
        total += x
        x.mul_(2)

    total = randn(4)
    for _ in range(3):
        x = randn(4)
        expected, version = (total + x, x * 2), total._version
        step(total, x)
        same((total, x), expected)
        assert total._version > version


def test_overlapping_arguments_see_each_others_changes(randn):
    def function(a, b):
        a += 1
        return b * 2

    fast = graphed(function)
    for start in (2, 2, 3, 4):
        x = randn(8)
        y = x.clone()
        same((fast(x[:4], x[start:][:4]), x), (function(y[:4], y[start:][:4]), y))


def test_results_that_are_arguments_or_views_of_them(randn):
    fast = graphed(lambda x: (x.add_(1), x[1:].t(), x.view(torch.int32)), clone=True)
    for _ in range(2):
        x = randn(6, 4)[2:]
        itself, view, as_ints = fast(x)
        assert itself is x and view.data_ptr() == x[1:].data_ptr()
        same((view, as_ints), (x[1:].t(), x.view(torch.int32)))


@pytest.mark.parametrize("clone", [False, True])
def test_results_last_until_the_next_call_unless_cloned(randn, clone):
    fast, x, y = graphed(torch.neg, clone=clone), randn(64), randn(64)
    first = fast(x)
    same(fast(y), -y)
    same(first, -x if clone else -y)


def test_a_result_can_be_the_next_argument(randn):
    def function(x):
        out = torch.empty_like(x)
        out[:32] = x[32:] + 1
        out[32:] = x[:32] * 2
        return out

    fast, x = graphed(function), randn(64)
    expected = x.clone()
    for _ in range(8):
        x, expected = fast(x), function(expected)
        same(x, expected)


def test_named_state_changes_once(randn, device):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).to(device)
    twin, calls = copy.deepcopy(model), torch.zeros((), device=device)

    @graphed(mutates=[model, calls])
    def step(x):
        calls.add_(1)
        return model(x)

    with torch.no_grad():
        for count, is_training in enumerate([True, True, False, True], 1):
            x = randn(8, 4)
            for it in model, twin:
                it.train(is_training)
            same(step(x), twin(x))
            same(model.state_dict(), twin.state_dict())
            assert calls == count


def test_a_whole_training_step(randn, device):
    def train(model, x):
        loss = model(x).square().mean()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        model.zero_grad()
        return loss.detach()

    model = nn.Linear(4, 4).to(device)
    twin, fast = copy.deepcopy(model), graphed(train, mutates=model)
    for _ in range(3):
        x = randn(8, 4)
        same(fast(model, x), train(twin, x))
        same(model.state_dict(), twin.state_dict())


def test_random_numbers_are_those_of_eager_calls(randn, device):
    own = torch.Generator(device)

    def function(x, generator):
        noise = torch.rand(x.shape, device=device, generator=generator)
        return F.dropout(x) + torch.randn_like(x) + noise

    def draw(function, inputs):
        torch.manual_seed(1)
        own.manual_seed(2)
        return [(function(x, own), torch.rand(3, device=device)) for x in inputs]

    inputs, fast = [randn(size) for size in (64, 64, 32, 64)], graphed(function, clone=True)
    for _ in range(2):
        same(draw(fast, inputs), draw(function, inputs))


def test_autocast_and_inference_mode_have_graphs_of_their_own(randn, device):
    model = nn.Linear(16, 16).to(device)
    fast = graphed(model)
    for _ in range(2):
        for mode in torch.inference_mode, torch.no_grad:
            for dtype in None, torch.bfloat16, torch.float16:
                with mode(), torch.autocast(device.type, dtype, enabled=dtype is not None):
                    x = randn(4, 16)
                    same(fast(x), model(x))
                    assert torch.is_autocast_cache_enabled()
        with torch.no_grad():
            model.weight += 1


def test_gradients_are_refused(randn, device):
    model = nn.Linear(4, 4).to(device)
    with pytest.raises(gangway.StateError, match=r"result\[0\] needs a gradient"):
        graphed(lambda x: [model(x)])(randn(4))
    with pytest.raises(gangway.StateError, match="an argument needs a gradient"):
        graphed(torch.neg)(randn(4).requires_grad_())


@pytest.mark.parametrize("failing_run", [1, 2, 3, 4])
def test_an_exception_changes_nothing(randn, failing_run):
    state, x, runs = randn(4), randn(4), []

    @graphed(mutates=state)
    def function(x):
        runs.append(state.add_(torch.rand_like(x)))
        x += 1
        if len(runs) == failing_run:
            raise ZeroDivisionError
        return x + state

    before = state.clone(), x.clone()
    torch.manual_seed(3)
    with pytest.raises(ZeroDivisionError):
        function(x)
    same((state, x), before)
    seen = function(x)
    torch.manual_seed(3)
    same(seen, (before[1] + 1) + (before[0] + torch.rand_like(x)))


def test_what_a_graph_cannot_repeat_is_refused(randn, device):
    module = nn.BatchNorm1d(4).to(device)
    mean = module.running_mean
    for function, error, text in [
        (lambda xs: xs[0].unsqueeze_(0), ValueError, "an argument's shape"),
        (lambda xs: xs.append(1), ValueError, "a container"),
        (lambda xs: setattr(module, "running_mean", mean + 1), ValueError, "`running_mean`"),
        (lambda xs: setattr(mean, "data", mean + 1), ValueError, "other memory"),
        (lambda xs: object(), NotImplementedError, "result is a object"),
    ]:
        with pytest.raises(error, match=text):
            graphed(function, mutates=module)([randn(4)])
        assert module.running_mean is mean and not mean.any()


def test_bad_arguments_are_refused(randn):
    fast, x = graphed(lambda *args, **kwargs: None), randn(2, 2)
    for argument, error, text in [
        ({1}, TypeError, "cannot take a set"),
        (x.to_sparse(), NotImplementedError, "dense"),
        (x.cfloat().conj(), NotImplementedError, "resolve_conj"),
        (x.to("meta"), ValueError, r"kwargs\['y'\] is on meta"),
    ]:
        with pytest.raises(error, match=text):
            fast(x, y=argument)
    with pytest.raises(TypeError, match="not a str"):
        graphed(torch.neg, mutates=["weight"])
    with pytest.raises(ValueError, match="capacity"):
        graphed(torch.neg, capacity=0)


def test_state_that_was_not_named_makes_it_eager(randn):
    count, x = randn(4).zero_(), randn(4)
    fast = graphed(lambda x: count.add_(1) + x)
    with pytest.warns(GraphedWarning, match="name them in `mutates=`"):
        fast(x)
    same(fast(x), count + x)


def test_graphed_functions_and_methods_nest(randn):
    class Model:
        def __init__(self, factor):
            self.factor = factor

        @graphed
        def scale(self, x):
            return x * self.factor

    two, three = Model(2), Model(3)
    outer = graphed(lambda x: two.scale(x) + two.scale(x + 1) + three.scale(x))
    for _ in range(2):
        x = randn(4)
        same(outer(x), x * 2 + (x + 1) * 2 + x * 3)
        same((two.scale(x).clone(), three.scale(x)), (x * 2, x * 3))


def switched():
    """Of a new class each time, because a graphed method stays with its first device."""

    class Switched(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("factor", torch.tensor([2.0]))

        def plain(self, x):
            return x * self.factor if self.training else x + 1

        forward = graphed(plain)

    return Switched()


def test_a_module_among_the_arguments_has_a_graph_for_each_mode(randn, device):
    model, x = switched().to(device), randn(4)
    for is_training in [True, False, True]:
        model.train(is_training)
        same(model(x), model.plain(x))
    # The host's engine runs the function again at each replay, so only the key can show this there.
    assert key(model.train(), x) != key(model.eval(), x)


def test_a_graph_keeps_the_memory_of_a_module_among_the_arguments(host):
    model = switched()
    with patch.object(_graphed.Builder, "build", return_value=None) as build:
        model(torch.ones(4))
    assert [it.data_ptr() for it in build.call_args.kwargs["owner"]] == [model.factor.data_ptr()]


def test_threads_get_their_own_results(randn):
    fast = graphed(lambda x: x * 2, clone=True)
    inputs = [randn(1 + n % 3) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(fast, inputs)), [x * 2 for x in inputs])


def test_the_least_recently_used_graph_goes(host):
    fast, x = graphed(lambda x, n: x * n, capacity=2), torch.ones(4)
    for n, captured in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3)]:
        same(fast(x, n), x * n)
        assert host.captures == 2 * captured
    with pytest.warns(GraphedWarning, match="keeps capturing"):
        fast(x, 2)
    fast.reset()
    fast(x, 2)
    assert host.captures == 10


def test_a_replay_gets_the_callers_own_memory(host):
    fast, x, y = graphed(torch.add), torch.ones(4), torch.ones(4)
    fast(x, y)
    assert host.launches[-1] == [x.data_ptr(), y.data_ptr()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
@pytest.mark.parametrize(
    "use",
    [lambda x: x.clone(), lambda x: x > 0, lambda x: x.fill_(1).sum()],
    ids=["read", "compared", "written"],
)
def test_an_input_that_is_found_through_memory_is_copied(host, dtype, use):
    def function(*xs):
        return [use(x) for x in xs]

    # Zeros are what a first call often has, and the hardest values to check with.
    host.stuck, fast = [1, 4], graphed(function)
    with pytest.warns(
        GraphedWarning, match=r"copies args\[1\], args\[4\] in and out.*kept in memory"
    ):
        fast(*(aligned(torch.zeros(4, dtype=dtype)) for _ in range(6)))
    xs = [aligned(torch.randn(4).to(dtype)) for _ in range(6)]
    twins = [x.clone() for x in xs]
    same((fast(*xs), xs), (function(*twins), twins))
    moved = [x.data_ptr() in host.launches[-1] for x in xs]
    assert moved == [True, False, True, True, False, True]


def test_an_input_that_no_node_names_is_copied(host):
    # With a factor of zero, no check could tell that the graph reads it.
    host.unused, fast = [0], graphed(lambda x, factor: x * factor)
    with pytest.warns(GraphedWarning, match="no kernel takes its address"):
        fast(aligned(torch.ones(4).int()), aligned(torch.zeros(4).int()))
    x = aligned(torch.arange(4).int())
    same(fast(x, aligned(torch.full_like(x, 2))), x * 2)


def test_captures_that_do_not_compare_get_copies(host):
    host.refusal, fast = gangway.UnsupportedError("an allocation node"), graphed(torch.neg)
    with pytest.warns(GraphedWarning, match="because an allocation node"):
        fast(aligned(torch.ones(4)))
    same(fast(x := aligned(torch.randn(4))), -x)


def test_sums_in_another_order_are_no_fault(host):
    # The first runs happen to agree to the bit.
    noise = itertools.chain([0] * 5, itertools.cycle([1e-6, 0, 0]))
    graphed(lambda x: x + next(noise))(torch.ones(4))
    assert host.launches


def test_a_small_but_steady_difference_is_a_fault(host):
    host.stuck = [0]
    with pytest.warns(GraphedWarning, match="kept in memory"):
        graphed(lambda count: 1 + count * 1e-6)(torch.zeros(4).long())


def test_the_manuals_example_runs(randn, device):
    page = (ROOT / "docs/pytorch-graphs.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    exec(example.replace('"cuda"', f'"{device}"'), {})  # noqa: S102
