"""`process_group=`, with a real process for each rank. They meet on the loopback interface."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import gangway.torch
import pytest
import torch
import torch.distributed as dist
from conftest import assert_same, needs_gpu

MIB = 1 << 20


def join(rank, count, backend, store):
    # NCCL lets ranks share a GPU if each claims a host of its own.
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_NET="Socket")
    dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=count)


@contextmanager
def processes(count, backend, folder):
    """A function that runs a scenario on every rank, and gives each one's result or exception."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "pytest"])
    pools = [ProcessPoolExecutor(1, context) for _ in range(count)]

    def run(scenario, *arguments):
        futures = [it.submit(scenario, rank, *arguments) for rank, it in enumerate(pools)]
        return [it.exception(300) or it.result() for it in futures]

    ids = [pool.submit(os.getpid) for pool in pools]
    try:
        assert run(join, count, backend, folder / "store") == [None] * count
        yield run
    finally:
        for pool, process in zip(pools, ids, strict=True):
            if not pool._broken:
                os.kill(process.result(), signal.SIGKILL)
            pool.shutdown()


@pytest.fixture(
    scope="module",
    params=[
        ("gloo", "cpu"),
        pytest.param(("gloo", "cuda:0"), marks=needs_gpu),
        pytest.param(("nccl", "cuda:0"), marks=needs_gpu),
    ],
    ids="-".join,
)
def ranks(request, tmp_path_factory):
    """Two ranks. All tests use the same ones, so every failure must leave their group usable."""
    backend, device = request.param
    with processes(2, backend, tmp_path_factory.mktemp("ranks")) as run:
        yield lambda scenario, *arguments: run(scenario, device, *arguments)


def together(**options):
    return {"process_group": dist.group.WORLD, "timeout": 60} | options


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def load_all(rank, device, path):
    gangway.load(path, device, select="00", **together())  # Imports read too.
    before = bytes_read()
    loaded = gangway.load(path, device, **together())
    return bytes_read() - before, [it.unique().item() for it in loaded.values()]


def test_each_rank_gets_all_and_reads_a_half(ranks, large):
    for read, numbers in ranks(load_all, large):
        assert numbers == list(range(32))
        assert 24 * MIB < read < 40 * MIB


def load_shards(rank, device, path):
    options = together(shard={"embed.*": 1, "*.up.*": 0}, dtype="float64")
    expected = gangway.load(path, "cpu", dtype="float64")
    expected["embed.weight"] = expected["embed.weight"].chunk(2, 1)[rank]
    expected["layers.0.up.weight"] = expected["layers.0.up.weight"].chunk(2)[rank]
    assert_same(gangway.load(path, device, **options), expected)
    assert_same(
        dict(gangway.iterate(path, device, device_budget=[64, MIB][rank], **options)), expected
    )


def test_shards_follow_the_group_and_budgets_can_differ(ranks, checkpoint):
    assert ranks(load_shards, checkpoint) == [None, None]


def mix_calls(rank, device, path):
    if rank == 0:
        loaded = gangway.iterate(
            path, "sim", framework="dlpack", device_budget=1, select="0?", **together()
        )
        return [it.tobytes()[-4] for _, it in loaded]
    model = torch.nn.Module()
    model.register_buffer("05", torch.empty(1 << 19, dtype=torch.int32, device="meta"))
    gangway.torch.load_into(model, path, device, **together())
    return model.get_buffer("05").unique().tolist()


def test_calls_devices_and_selections_can_differ(ranks, large):
    assert ranks(mix_calls, large) == [list(range(10)), [5]]


def load_pretrained(rank, device, folder):
    from transformers import LlamaForCausalLM

    options = together(device=device)
    with pytest.raises((TypeError, gangway.RankError), match="colour"):
        wrong = {"colour": 1} if rank == 1 else {}
        gangway.torch.from_pretrained(LlamaForCausalLM, folder, **wrong, **options)
    model = gangway.torch.from_pretrained(LlamaForCausalLM, folder, **options)
    assert_same(model.state_dict(), gangway.load(folder, "cpu"))


def test_from_pretrained_fails_and_succeeds_on_all(ranks, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(vocab_size=8, hidden_size=64, intermediate_size=8, num_hidden_layers=1)
    LlamaForCausalLM(config).save_pretrained(tmp_path)
    assert ranks(load_pretrained, tmp_path) == [None, None]


def run_out(*_):
    raise MemoryError("no room")


def press_ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)


def fail_on_rank_1(rank, device, path, keywords):
    keywords = {"path": path, "device": device} | (keywords if rank == 1 else {})
    gangway.load(**together(**keywords))


@pytest.mark.parametrize(
    ("keywords", "own", "others", "cause"),
    [
        ({"path": "/no/such/model"}, FileNotFoundError, OSError, "/no/such/model"),
        ({"path": __file__}, gangway.CheckpointError, gangway.CheckpointError, "test_ranks.py"),
        ({"device": "cuda:99"}, gangway.DeviceError, gangway.RankError, "cuda:99"),
        ({"select": "none"}, KeyError, gangway.RankError, "none"),
        ({"colour": 1}, TypeError, gangway.RankError, "colour"),
        ({"timeout": -1}, ValueError, gangway.RankError, "timeout"),
        ({"timeout": timedelta(seconds=9)}, ValueError, gangway.RankError, "timeout"),
        ({"host_budget": 1}, ValueError, gangway.RankError, "budget"),
        ({"select": run_out}, MemoryError, gangway.OutOfMemoryError, "no room"),
        ({"progress": press_ctrl_c}, KeyboardInterrupt, gangway.CancelledError, ""),
    ],
)
def test_one_ranks_failure_is_raised_on_all(ranks, large, keywords, own, others, cause):
    first, second = ranks(fail_on_rank_1, large, keywords)
    assert isinstance(second, own) and cause in str(second)
    assert isinstance(first, others) and first.rank == 1
    assert str(first).startswith("rank 1 of 2: ") and cause in str(first)


def load_own(rank, device, paths):
    gangway.load(paths[rank], device, **together())


def test_another_checkpoint_on_one_rank_is_refused(ranks, large, checkpoint):
    for error in ranks(load_own, [large, checkpoint]):
        assert isinstance(error, gangway.CheckpointError) and error.rank == 1


def leave_early(rank, device, path):
    for _ in gangway.iterate(path, device, device_budget=2 * MIB, **together()):
        if rank == 0:
            return "left"


def test_a_rank_that_leaves_its_loop_cancels_the_others(ranks, large):
    first, second = ranks(leave_early, large)
    assert first == "left" and isinstance(second, gangway.CancelledError) and second.rank == 0


def lose_rank_1(rank, device, path, how):
    gangway.load(path, device, select="00", **together())
    if rank == 0:
        start = time.monotonic()
        if how == "is absent at Ctrl-C":
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises((gangway.Error, KeyboardInterrupt)) as raised:
            gangway.load(path, device, **together(timeout=60 if "Ctrl-C" in how else 1))
        return raised.type, time.monotonic() - start < 30
    if how == "dies":
        os._exit(1)


@pytest.mark.parametrize(
    ("how", "errors"),
    [
        ("dies", [gangway.RankError, gangway.TimedOutError]),
        ("is absent", [gangway.TimedOutError]),
        ("is absent at Ctrl-C", [KeyboardInterrupt]),
    ],
)
def test_nothing_hangs_when_a_rank(tmp_path, large, device, how, errors):
    with processes(2, "nccl" if device.type == "cuda" else "gloo", tmp_path) as run:
        assert run(lose_rank_1, device, large, how)[0] in [(error, True) for error in errors]
