"""Imports, the GIL, Ctrl-C, forks and exit."""

import contextlib
import os
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import gangway
import pytest
import torch
from conftest import needs_gpu

# One thread and the least of buffers, so that a load takes long enough to be caught in the act.
SLOWLY = {"threads": 1, "host_budget": 8192}
PLACES = [("cpu", "torch"), ("sim", "dlpack"), pytest.param("cuda:0", "torch", marks=needs_gpu)]


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """A gigabyte of zeros in one tensor, which takes no room on the disk."""
    size, path = 1 << 30, tmp_path_factory.mktemp("huge") / "model.safetensors"
    header = f'{{"x":{{"dtype":"U8","shape":[{size}],"data_offsets":[0,{size}]}}}}'.encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + size)
    return path


def loading_threads():
    names = []
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names.append((thread / "comm").read_text())
    return [name for name in names if name.startswith("gangway")]


def lasting_threads():
    """Linux lists a thread for a moment after its work has ended."""
    deadline = time.monotonic() + 2
    while (threads := loading_threads()) and time.monotonic() < deadline:
        time.sleep(0.001)
    return threads


def test_importing_and_loading_need_no_framework(python, checkpoint):
    program = """
        import sys, gangway
        gangway.save(gangway.load(sys.argv[1], "sim", framework="dlpack"), sys.argv[1])
        print(sorted({"numpy", "paddle", "torch", "transformers", "vllm"} & sys.modules.keys()))
    """
    assert python(program, checkpoint) == "[]\n"


def test_ctrl_c_stops_a_save_and_leaves_the_old_files(tmp_path):
    gangway.save({"old": torch.ones(2)}, tmp_path)
    reports = []

    def press_ctrl_c(done, total):
        reports.append((done, total))
        os.kill(os.getpid(), signal.SIGINT)

    new = dict.fromkeys(map(str, range(64)), torch.zeros(16 << 20, dtype=torch.uint8))
    with pytest.raises(KeyboardInterrupt):
        gangway.save(new, tmp_path, progress=press_ctrl_c)
    assert 0 < reports[0][0] < reports[0][1] == 1 << 30
    assert os.listdir(tmp_path) == ["model.safetensors"]
    assert list(gangway.load(tmp_path, "cpu")) == ["old"]
    assert not lasting_threads()


@pytest.mark.parametrize(("place", "framework"), PLACES)
@pytest.mark.parametrize("call", [gangway.load, lambda *a, **k: list(gangway.iterate(*a, **k))])
def test_ctrl_c_stops_a_load_and_leaves_nothing_held(monkeypatch, huge, call, place, framework):
    kind, blocks, reports = type(gangway._frameworks.find(framework, place)), [], []

    def allocate(self, size, original=kind.allocate):
        memory, block = original(self, size)
        blocks.append(weakref.ref(block))
        return memory, block

    def press_ctrl_c():
        # This thread runs only if the load has released the GIL.
        while not reports:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(kind, "allocate", allocate)
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)
    try:
        with pytest.raises(KeyboardInterrupt) as traceback_is_alive:
            call(
                huge, place, framework=framework, progress=lambda *it: reports.append(it), **SLOWLY
            )
    finally:
        sys.setswitchinterval(interval)
    done, total = reports[-1]
    assert done < total and traceback_is_alive
    are_freed = [block() is None for block in blocks]  # Printing a storage would take minutes.
    assert are_freed == [True]
    assert not lasting_threads()


@pytest.mark.parametrize(("place", "framework"), PLACES)
def test_what_the_progress_callback_raises_is_raised(checkpoint, place, framework):
    with pytest.raises(ZeroDivisionError):
        gangway.load(checkpoint, place, framework=framework, progress=lambda *_: 1 / 0)


def test_a_dropped_iterator_stops(large):
    tensors = gangway.iterate(large, "sim", framework="dlpack", device_budget=4 << 20)
    next(tensors)
    assert loading_threads()
    del tensors
    assert not lasting_threads()


def test_a_file_that_changes_under_an_iterator_is_an_error(tmp_path):
    gangway.save({name: torch.ones(1024) for name in "abcdefgh"}, tmp_path)
    tensors = gangway.iterate(tmp_path, "sim", framework="dlpack", device_budget=1)
    next(tensors)
    os.truncate(tmp_path / "model.safetensors", 5000)
    with pytest.raises(gangway.CheckpointError):
        list(tensors)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize(("place", "framework"), PLACES[1:])
def test_a_forked_data_loader_worker_does_no_harm(large, place, framework):
    inherited = [
        gangway.iterate(large, place, framework=framework, device_budget=4 << 20) for _ in range(2)
    ]

    def in_the_worker(indices):
        with pytest.raises(gangway.StateError, match="forked"):
            next(inherited[0])
        inherited.clear()
        tensor = gangway.load(
            large, "cpu", framework="dlpack", select=f"{indices[0]:02}"
        ).popitem()[1]
        return torch.from_dlpack(tensor)[0].item()

    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    assert list(torch.utils.data.DataLoader([5], collate_fn=in_the_worker, **options)) == [5]
    assert [len(list(tensors)) for tensors in inherited] == [32, 32]


@pytest.mark.parametrize(("place", "framework"), [("cpu", "numpy"), *PLACES[1:]])
def test_python_exits_in_the_midst_of_loads(python, huge, large, place, framework):
    program = f"""
        import contextlib, sys, threading, gangway
        huge, large, place, framework = sys.argv[1:]

        def load():
            with contextlib.suppress(gangway.CancelledError):
                report = lambda *_: has_begun.set()
                gangway.load(huge, place, framework=framework, progress=report, **{SLOWLY})

        unfinished = gangway.iterate(large, place, framework=framework, device_budget=4 << 20)
        has_begun = threading.Event()
        kept = next(unfinished)[1].__dlpack__()
        threading.Thread(target=load, daemon=True).start()
        print(has_begun.wait(60))
    """
    assert python(program, huge, large, place, framework) == "True\n"
