"""Paddle's tensors."""

import gangway
import pytest
import torch
from conftest import assert_same

paddle = pytest.importorskip("paddle")


def test_a_state_dict_loads_as_paddle_loads_it(tmp_path):
    trained, fresh = paddle.nn.Linear(4, 3), paddle.nn.Linear(4, 3)
    paddle.save(trained.state_dict(), str(tmp_path / "model.pdparams"))
    assert fresh.set_state_dict(gangway.load(tmp_path, "cpu", framework="paddle")) == ([], [])
    x = paddle.rand([2, 4])
    assert fresh(x).tolist() == trained(x).tolist()


def test_every_type_loads_and_saves_or_is_refused(samples, tmp_path):
    path, refused = samples / "pytorch/types.bin", set()
    for name, stored in torch.load(path).items():
        try:
            [(_, tensor)] = gangway.iterate(path, "cpu", framework="paddle", select=name)
        except gangway.DTypeError:
            refused.add(str(stored.dtype).removeprefix("torch."))
            continue
        assert str(tensor.dtype).replace("paddle", "torch") == str(stored.dtype)
        gangway.save({name: tensor}, tmp_path)
        assert_same(gangway.load(tmp_path, "cpu"), {name: stored})
    assert "uint16" in refused and not refused & {"bfloat16", "bool", "float8_e4m3fn"}


def test_scalars_empty_tensors_and_ties(checkpoint, tmp_path):
    loaded = gangway.load(checkpoint, "cpu", framework="paddle")
    assert (loaded["steps"].item(), list(loaded["nothing"].shape)) == (7, [0, 3])
    table = torch.ones(3)
    torch.save({"embed": table, "head": table}, tmp_path / "tied.pt")
    tied = gangway.load(tmp_path / "tied.pt", "cpu", framework="paddle")
    assert tied["embed"].data_ptr() == tied["head"].data_ptr()


def test_parameters_and_transposed_views_save(tmp_path):
    weight = paddle.nn.Linear(2, 3).weight
    gangway.save({"weight": weight, "transposed": weight.T}, tmp_path)
    saved = gangway.load(tmp_path, "cpu", framework="numpy")
    assert saved["weight"].tolist() == weight.tolist() == saved["transposed"].T.tolist()


@pytest.mark.skipif(paddle.is_compiled_with_cuda(), reason="this Paddle has GPUs")
def test_a_gpu_needs_a_paddle_that_has_them(checkpoint):
    with pytest.raises(ValueError, match="this build of Paddle"):
        gangway.load(checkpoint, framework="paddle")
