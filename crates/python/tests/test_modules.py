"""`gangway.torch.load_into` and `sync_parameters`."""

import copy

import gangway.torch
import pytest
import torch
from conftest import assert_same
from gangway.torch import load_into, sync_parameters
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 10, bias=False)
        self.head.weight = self.embed.weight
        self.conv.bias.requires_grad_(False)
        self.conv.bias.note = "frozen"


@pytest.fixture
def trained(tmp_path):
    """A model that is saved in `tmp_path`, with one name for its tied weight."""
    model = Model()
    model.norm(torch.randn(5, 4))
    state = model.state_dict()
    del state["head.weight"]
    gangway.save(state, tmp_path)
    return model


def test_a_module_is_filled_in_place(tmp_path, trained, device):
    model = Model().to(device)
    before = [(id(it), it.data_ptr(), it.stride()) for it in model.parameters()]
    assert load_into(model, tmp_path, strict=True) == ([], [])
    assert_same(model.state_dict(), trained.state_dict())
    assert [(id(it), it.data_ptr(), it.stride()) for it in model.parameters()] == before


def test_a_module_on_the_meta_device_gets_memory(tmp_path, trained, device):
    with torch.device("meta"):
        model = Model()
    assert load_into(model, tmp_path, device) == ([], [])
    assert_same(model.state_dict(), trained.state_dict())
    assert {it.device for it in model.state_dict().values()} == {device}
    assert model.head.weight is model.embed.weight
    assert model.conv.weight.stride() == trained.conv.weight.stride()
    bias = model.conv.bias
    assert (type(bias), bias.requires_grad, bias.note) == (nn.Parameter, False, "frozen")
    model.head(model.embed(torch.tensor([1], device=device))).sum().backward()
    assert model.embed.weight.grad is not None


@pytest.mark.parametrize("place", ["cpu", "meta"])
@pytest.mark.parametrize("stored", [["whole"], ["top", "bottom"], ["whole", "top", "bottom"]])
def test_views_of_a_fused_weight_stay_views(tmp_path, place, stored):
    def fused(whole):
        parts = {"whole": whole, "top": whole[:1], "bottom": whole[1:]}
        return nn.ParameterDict({name: nn.Parameter(it) for name, it in parts.items()})

    values, model = fused(torch.randn(3, 2)).state_dict(), fused(torch.zeros(3, 2, device=place))
    gangway.save({name: values[name] for name in stored}, tmp_path)
    assert load_into(model, tmp_path) == ([], [])
    assert_same(model.state_dict(), values)
    assert model["bottom"].data_ptr() == model["whole"][1].data_ptr()


def test_a_tied_weight_that_is_stored_twice_loads_as_load_state_dict_loads_it(tmp_path):
    state, model, peer = Model().state_dict() | {"head.weight": torch.ones(10, 4)}, Model(), Model()
    gangway.save(state, tmp_path)
    assert load_into(model, tmp_path) == peer.load_state_dict(state)
    assert_same(model.state_dict(), peer.state_dict())


def test_floats_take_the_modules_type(tmp_path, trained, device):
    model = Model().to(device, torch.bfloat16)
    with torch.device("meta"):
        on_meta = Model()
    load_into(model, tmp_path)
    load_into(on_meta, tmp_path, device, dtype=torch.bfloat16)
    assert_same(model.state_dict(), trained.bfloat16().state_dict())
    assert_same(on_meta.state_dict(), model.state_dict())


def test_dtype_does_not_round_a_tensor_that_has_memory(tmp_path, trained):
    model = Model()
    load_into(model, tmp_path, dtype=torch.bfloat16)
    assert_same(model.state_dict(), trained.state_dict())


def test_names_that_do_not_match_are_reported(tmp_path, trained):
    with torch.device("meta"):
        model = Model()
        model.register_buffer("table", torch.ones(2), persistent=False)
    renamed = {"norm.bias": "extra"}
    with pytest.raises(KeyError, match="module's 'norm.bias', 'table'; .* checkpoint's 'extra'"):
        load_into(model, tmp_path, strict=True, rename=renamed)
    assert all(it.is_meta for it in model.parameters())
    assert load_into(model, tmp_path, rename=renamed) == (["norm.bias", "table"], ["extra"])
    assert [name for name, it in model.named_parameters() if it.is_meta] == ["norm.bias"]


@pytest.mark.parametrize(
    ("wrong", "error"), [(torch.ones(5), ValueError), (torch.ones(4, dtype=torch.int8), TypeError)]
)
def test_a_tensor_that_does_not_fit_changes_nothing(tmp_path, wrong, error):
    gangway.save(Model().state_dict() | {"norm.weight": wrong}, tmp_path)
    model = Model()
    before = copy.deepcopy(model.state_dict())
    model.extra = nn.Linear(1, 1, device="meta")
    with pytest.raises(error, match="norm.weight"):
        load_into(model, tmp_path)
    del model.extra
    assert_same(model.state_dict(), before)


def test_autograd_notices_that_a_saved_weight_changed(tmp_path, trained):
    loss = trained.embed.weight.square().sum()
    load_into(trained, tmp_path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_module_that_was_made_in_inference_mode(tmp_path, trained):
    with torch.inference_mode():
        model = Model()
    load_into(model, tmp_path)
    assert_same(model.state_dict(), trained.state_dict())


def test_a_module_that_is_there_already_stays(trained):
    before = [it.data_ptr() for it in trained.parameters()]
    assert sync_parameters(trained, "cpu") is trained
    assert [it.data_ptr() for it in trained.parameters()] == before
    with pytest.raises(gangway.DeviceError):
        sync_parameters(trained, "cuda:99")


def varied():
    torch.manual_seed(0)
    model = Model()
    model.rnn = nn.LSTM(2, 3)
    model.sliced = nn.Parameter(torch.randn(4, 6)[:, ::2])
    model.large = nn.Parameter(torch.randn(5000, 4096).T)
    model.register_buffer("complex", torch.randn(2, dtype=torch.complex128), persistent=False)
    model.register_buffer("tracked", torch.ones(2, requires_grad=True))
    model.register_buffer("nothing", torch.ones(0, 2))
    model.register_buffer("sparse", torch.eye(3).to_sparse())
    model.embed(torch.tensor([1, 2])).sum().backward()
    return model


def described(model):
    grads = {f"{name}.grad": it.grad for name, it in model.named_parameters()}
    tensors = dict(model.named_parameters()) | dict(model.named_buffers()) | grads
    dense = {name: it.to_dense() for name, it in tensors.items() if it is not None}
    traits = {
        name: (type(it), it.device, it.stride(), it.requires_grad) for name, it in dense.items()
    }
    return traits, {name: it.clone() for name, it in dense.items()}


def test_a_sync_gives_what_to_gives(gpu):
    model, peer = varied(), varied()
    parameters = list(model.parameters())
    for place in [gpu, "cpu"]:
        (traits, values), expected = (
            described(sync_parameters(model, place)),
            described(peer.to(place)),
        )
        assert traits == expected[0]
        assert_same(values, expected[1])
        assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
        assert model.head.weight is model.embed.weight
        model.rnn(torch.ones(1, 2, device=place))


class Refusing(nn.Module):
    def _apply(self, fn):
        raise KeyboardInterrupt


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("cause", ["copying", "memory", "swapping"])
def test_a_sync_that_fails_changes_nothing(gpu, cause):
    model = varied()
    if cause == "memory":
        model.huge = nn.Parameter(torch.empty(1 << 28))
    elif cause == "swapping":
        model.last = Refusing()
    before, allocated = described(model), torch.cuda.memory_allocated()
    torch.cuda.set_per_process_memory_fraction((1 << 29) / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises((KeyboardInterrupt, torch.OutOfMemoryError)):
            sync_parameters(model, gpu, progress=cause == "copying" and interrupt)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert described(model)[0] == before[0]
    assert_same(described(model)[1], before[1])
    assert model.rnn(torch.ones(1, 2))[0].is_cpu
    assert torch.cuda.memory_allocated() == allocated


def test_a_refused_checkpoint_leaves_autograd_alone(tmp_path, trained):
    gangway.save({"norm.weight": torch.ones(5)}, tmp_path)
    loss = trained.norm.weight.square().sum()
    with pytest.raises(ValueError, match=r"norm.weight.*\[5\] in the checkpoint.*\[4\]"):
        load_into(trained, tmp_path)
    loss.backward()
    assert torch.equal(trained.norm.weight.grad, torch.full([4], 2.0))
