"""Times a call on new inputs: `gangway.torch.graphed`, beside `torch.cuda.graph` with its copies.

Each call is timed from an idle GPU to the end of a synchronize. The ways take turns, on two sets of
inputs that alternate, so every call of `graphed` has to patch its graph.
"""

import statistics
import time
from collections.abc import Callable, Sequence

import torch
from gangway.torch import graphed
from torch import Tensor
from torch.nn import functional

ROUNDS, CALLS = 10, 50

Way = Callable[..., Tensor]


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def layer_norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


def pytorchs_ways(function: Way, example: Sequence[Tensor]) -> dict[str, Way]:
    static, graph = [it.clone() for it in example], torch.cuda.CUDAGraph()
    function(*static)
    with torch.cuda.graph(graph):
        result = function(*static)

    def replay(*_: Tensor) -> Tensor:
        graph.replay()
        return result

    def copy_each(*inputs: Tensor) -> Tensor:
        for to, source in zip(static, inputs, strict=True):
            to.copy_(source)
        return replay()

    def copy_all(*inputs: Tensor) -> Tensor:
        torch._foreach_copy_(static, inputs)
        return replay()

    return {"copy_": copy_each, "_foreach_copy_": copy_all, "the replay alone": replay}


def microseconds(way: Way, inputs: Sequence[Tensor]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    way(*inputs)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def compare(function: Way, count: int, shape: Sequence[int]) -> None:
    sets = [
        [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for _ in range(count)]
        for _ in range(2)
    ]
    ways = {"graphed": graphed(function), **pytorchs_ways(function, sets[0]), "eager": function}
    for name, way in ways.items():
        if not torch.equal(way(*sets[1]), function(*sets[1])):
            raise SystemExit(f"{name} gives another result than {function.__name__}")
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            times[name] += [microseconds(way, sets[call % 2]) for call in range(CALLS)]
    medians = {name: statistics.median(seen) for name, seen in times.items()}
    ratio = min(medians["copy_"], medians["_foreach_copy_"]) / medians["graphed"]
    print(f"{function.__name__}, {count} x bf16{list(shape)}: {ratio:.2f}x the best copying way")
    for name, median in medians.items():
        print(f"  {name:20}{median:8.1f} us")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with torch.no_grad():
        compare(attention, 3, (8, 32, 512, 128))
        compare(layer_norm, 1, (32768, 4096))
