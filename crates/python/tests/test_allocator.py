"""PyTorch's allocator and streams, on a GPU."""

import gangway.torch
import pytest
import torch

MIB = 1 << 20
# About a tenth of a second.
LONG_KERNEL = 200_000_000


def numbers(tensors):
    return [it.unique().item() for it in tensors.values()]


def test_statistics_and_empty_cache_see_the_tensors(gpu, large):
    torch.cuda.empty_cache()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    loaded = gangway.load(large)
    assert torch.cuda.memory_allocated() == allocated + 64 * MIB
    del loaded["07"]
    assert torch.cuda.memory_allocated() == allocated + 62 * MIB
    del loaded
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == reserved
    assert gangway._devices.shared_device("cuda:0").reserved == 0


def test_the_tensors_come_from_the_pool_in_use(gpu, large):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        loaded = gangway.load(large)
    assert sum(segment["allocated_size"] for segment in pool.snapshot()) == 64 * MIB
    del loaded


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorchs_other_allocators(gpu, large, python, setting):
    program = """
        import sys, gangway, torch
        loaded = gangway.load(sys.argv[1], dtype="float64")
        joined = torch.cat(list(loaded.values()))
        gangway.save({"all": joined}, sys.argv[2])
        assert torch.equal(gangway.load(sys.argv[2])["all"], joined)
        print(joined.unique().tolist())
    """
    printed = python(program, large, large.with_name("joined"), PYTORCH_CUDA_ALLOC_CONF=setting)
    assert printed.strip() == str(list(range(32)))


def test_a_load_follows_the_work_on_memory_that_it_reuses(gpu, large):
    gangway.load(large)  # Opening the context would wait for the whole device.
    with torch.cuda.stream(torch.cuda.Stream()):
        freed = [torch.empty(2 * MIB, dtype=torch.uint8, device=gpu) for _ in range(32)]
        freed[0].fill_(1)
        torch.cuda._sleep(LONG_KERNEL)
        while freed:
            freed.pop().fill_(255)
        assert numbers(gangway.load(large)) == list(range(32))


@pytest.mark.parametrize("framework", ["torch", "dlpack"])
def test_a_yielded_tensor_can_be_dropped_while_its_copy_is_queued(gpu, large, framework):
    targets = {f"{n:02}": torch.empty(1 << 19, dtype=torch.int32, device=gpu) for n in range(32)}
    with torch.cuda.stream(torch.cuda.Stream()):
        for name, tensor in gangway.iterate(
            large, "cuda:0", framework=framework, device_budget=4 * MIB
        ):
            torch.cuda._sleep(LONG_KERNEL // 20)
            targets[name].copy_(torch.from_dlpack(tensor))
        assert numbers(targets) == list(range(32))


def test_a_save_and_a_load_into_follow_the_current_stream(gpu, tmp_path):
    layer = torch.nn.Linear(4, 4, device=gpu).requires_grad_(False)
    layer.bias.fill_(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG_KERNEL)
        layer.bias.fill_(2)
        gangway.save(layer.state_dict(), tmp_path)
        torch.cuda._sleep(LONG_KERNEL)
        layer.bias.fill_(3)
        gangway.torch.load_into(layer, tmp_path)
        assert layer.bias.tolist() == [2] * 4


def test_iterating_keeps_to_its_budget(gpu, large):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for _, tensor in gangway.iterate(large, device_budget=8 * MIB):
        del tensor
    assert torch.cuda.max_memory_allocated() - before <= 10 * MIB


def test_running_out_is_pytorchs_error_and_iterating_makes_do(gpu, large):
    torch.cuda.empty_cache()
    allocated, room = torch.cuda.memory_allocated(), torch.cuda.memory_reserved() + 24 * MIB
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            gangway.load(large)
        assert torch.cuda.memory_allocated() == allocated
        assert sum(1 for _ in gangway.iterate(large)) == 32
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_capture_refuses_a_load_and_goes_on(gpu, large):
    graph, x = torch.cuda.CUDAGraph(), torch.zeros(1, device=gpu)
    with torch.cuda.graph(graph):
        with pytest.raises(gangway.StateError, match="captured"):
            gangway.load(large)
        x += 1
    graph.replay()
    assert x.item() == 1


def arriving_late(gpu, value):
    """A pinned tensor of zeros, which gets `value` when the current stream has caught up."""
    pinned, source = torch.zeros(MIB).pin_memory(), torch.full([MIB], value, device=gpu)
    torch.cuda._sleep(5 * LONG_KERNEL)
    return pinned.copy_(source, non_blocking=True)


def test_a_save_waits_for_a_pinned_tensor(gpu, tmp_path):
    gangway.save({"x": arriving_late(gpu, 7.0)}, tmp_path)
    assert numbers(gangway.load(tmp_path, "cpu")) == [7]


def test_a_sync_waits_for_a_pinned_tensor(gpu):
    gangway.torch.sync_parameters(torch.nn.Linear(2, 2), gpu)  # Opening the device may wait too.
    module = torch.nn.Module()
    module.register_buffer("x", arriving_late(gpu, 7.0))
    assert numbers(gangway.torch.sync_parameters(module, gpu).state_dict()) == [7]


def test_a_load_waits_before_it_overwrites_a_pinned_tensor(gpu, tmp_path):
    gangway.save({"x": torch.full([MIB], 3.0)}, tmp_path)
    module = torch.nn.Module()
    module.register_buffer("x", arriving_late(gpu, 7.0))
    gangway.torch.load_into(module, tmp_path)
    torch.cuda.synchronize()
    assert numbers(module.state_dict()) == [3]
