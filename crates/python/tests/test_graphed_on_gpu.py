"""`graphed` on real kernels, which only a GPU has."""

import gc
import warnings

import pytest
import torch
import torch.nn.functional as F
from conftest import needs_gpu
from gangway.torch import GraphedWarning, graphed

pytestmark = [needs_gpu, pytest.mark.filterwarnings("error::gangway.torch.GraphedWarning")]


def normal(count, *shape, dtype=torch.bfloat16):
    return lambda: [torch.randn(shape, dtype=dtype, device="cuda") for _ in range(count)]


def resnet():
    model = pytest.importorskip("timm").create_model("resnet50")
    # It starts with some scales at zero, which would hide their branches.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.constant_(module.weight, 0.9)
    return model.to("cuda", torch.bfloat16).eval(), normal(1, 32, 3, 224, 224)


def llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 4096}
    counts = {"num_hidden_layers": 8, "num_attention_heads": 9, "num_key_value_heads": 3}
    model = transformers.LlamaModel(transformers.LlamaConfig(**sizes, **counts))
    model.to("cuda", torch.bfloat16).eval()
    causal = torch.ones(1, 1, 64, 64, dtype=torch.bool, device="cuda").tril()

    def forward(tokens):
        return model(tokens, attention_mask=causal, use_cache=False).last_hidden_state

    return forward, lambda: [torch.randint(4096, (1, 64), device="cuda")]


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


# Each gives a function, and a way to make its arguments.
WORKLOADS = {
    "views": lambda: (lambda x: x[7:9].clone() + x[100:102] * 2, normal(1, 256, 256)),
    "matmul_bf16": lambda: (torch.mm, normal(2, 4096, 4096)),
    "matmul_f32": lambda: (torch.mm, normal(2, 1024, 1024, dtype=torch.float32)),
    "batched_matmul": lambda: (torch.bmm, normal(2, 32, 256, 256)),
    "attention": lambda: (attention, normal(3, 8, 32, 512, 128)),
    "cat": lambda: (lambda *xs: torch.cat(xs), normal(100, 1000)),
    "foreach": lambda: (lambda *xs: torch.stack(torch._foreach_mul(xs, 2)), normal(50, 1000)),
    "layer_norm": lambda: (lambda x: F.layer_norm(x, [4096]), normal(1, 32768, 4096)),
    "resnet50": resnet,
    "llama": llama,
}


def destroy(tensors):
    for tensor in tensors:
        tensor.fill_(float("nan") if tensor.is_floating_point() else 0)


@pytest.mark.parametrize("name", WORKLOADS)
@torch.no_grad()
def test_it_equals_eager_to_the_bit_with_no_copy(name):
    torch.manual_seed(0)
    function, make = WORKLOADS[name]()
    fast, destroyed = graphed(function), []
    for turn in range(5):
        inputs = make()
        expected = function(*inputs)
        assert expected.isfinite().all() and expected.any()
        assert torch.equal(fast(*inputs).view(torch.uint8), expected.view(torch.uint8)), turn
        destroy(inputs)
        # Some are kept, so that the next have other addresses. Then all go back to the driver.
        destroyed.append(inputs)
        if turn == 2:
            del inputs, destroyed[:]
            torch.cuda.empty_cache()


@pytest.mark.parametrize("also_directly", [False, True])
def test_a_pointer_in_device_memory_gets_its_input_copied(also_directly, monkeypatch):
    triton = pytest.importorskip("triton")
    # Triton looks a kernel's names up among the globals.
    monkeypatch.setitem(globals(), "tl", tl := triton.language)

    @triton.jit
    def double_through(table, out):
        source = tl.load(table).to(tl.pointer_type(tl.float32))
        tl.store(out + tl.arange(0, 64), 2 * tl.load(source + tl.arange(0, 64)))

    tables = {}

    def function(y, x):
        if (address := x.data_ptr()) not in tables:
            tables[address] = torch.tensor([address], device="cuda")
        out = torch.empty_like(x)
        double_through[(1,)](tables[address], out)
        return out + y + x if also_directly else out + y

    fast, make = graphed(function), normal(2, 64, dtype=torch.float32)
    reason = "kept in memory" if also_directly else "no kernel takes its address"
    with pytest.warns(GraphedWarning, match=rf"copies args\[1\] in and out.*{reason}"):
        fast(*(torch.zeros(64, device="cuda") for _ in range(2)))
    for inputs in [make() for _ in range(3)]:
        assert torch.equal(fast(*inputs), function(*inputs))
        destroy(inputs)


def test_pinned_arguments_move_and_get_their_changes_back():
    fast = graphed(lambda x, counts: x * counts.add_(1))
    counts = torch.zeros(4).pin_memory()
    for turn in range(1, 4):
        x = torch.randn(4).pin_memory()
        seen = fast(x, counts)
        assert seen.is_cuda and torch.equal(seen.cpu(), x * turn) and (counts == turn).all()
    with pytest.raises(ValueError, match=r"args\[0\] is on cpu"):
        fast(torch.ones(4), counts)


def test_it_runs_in_order_on_the_current_stream():
    fast, seen = graphed(lambda x: (x + 1) * 2), []
    fast(torch.zeros(1 << 20, device="cuda"))
    streams = [torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()]
    for turn in range(9):
        with torch.cuda.stream(streams[turn % 3]):
            torch.cuda._sleep((9 - turn) * 1_000_000)
            result = fast(torch.full([1 << 20], float(turn), device="cuda"))
            # This takes the memory of the argument, which has been freed.
            torch.full([1 << 20], -1.0, device="cuda")
            torch.cuda._sleep(5_000_000)
            seen.append(result.clone())
    torch.cuda.synchronize()
    assert [it.unique().tolist() for it in seen] == [[2 * (turn + 1)] for turn in range(9)]


def test_a_ruined_capture_leaves_pytorch_working():
    x = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError, match="captur"):
        graphed(lambda x: torch.rand_like(x) * x.sum().item())(x)
    assert torch.rand_like(x).isfinite().all() and not torch.cuda.is_current_stream_capturing()
    assert torch.equal(graphed(torch.neg)(x), -x)


def test_work_on_the_host_makes_it_eager():
    fast, x = graphed(lambda x: x * torch.rand(()).item()), torch.ones(4, device="cuda")
    with pytest.warns(GraphedWarning, match="runs eagerly"):
        first = fast(x).clone()
    assert not torch.equal(fast(x), first)


def test_within_pytorchs_own_capture_it_is_just_the_function():
    fast, x, graph = graphed(torch.neg), torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    x += 1
    graph.replay()
    assert torch.equal(y, -x)


def test_dropped_graphs_give_their_memory_back():
    def reserved():
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    x = torch.ones(16 << 20, device="cuda")
    before, fast = reserved(), graphed(lambda x, n: x * n, capacity=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*keeps capturing")
        assert [fast(x, n)[0].item() for n in range(8)] == list(range(8))
    assert reserved() - before < 3 * x.nbytes
    del fast
    assert reserved() - before < x.nbytes


def test_with_an_allocator_of_expandable_segments(python):
    program = """
        import torch
        from gangway.torch import graphed

        function = lambda x: x[7:9].clone() + x[100:102] * 2
        fast = graphed(function)
        for _ in range(4):
            x = torch.randn(4096, 4096, device="cuda")
            assert torch.equal(fast(x), function(x))
            del x
            torch.cuda.empty_cache()
    """
    python(program, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")


def test_the_drivers_allocator_is_refused(python):
    program = """
        import gangway.torch, pytest, torch

        with pytest.raises(gangway.UnsupportedError, match="cudaMallocAsync"):
            gangway.torch.graphed(torch.neg)(torch.ones(4, device="cuda"))
    """
    python(program, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
