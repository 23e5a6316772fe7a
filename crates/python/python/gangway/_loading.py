"""Loading a checkpoint as new tensors."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from . import _frameworks
from ._frameworks import FrameworkName
from ._load import Load
from ._options import Options, Paths, positive

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_BUDGET = 1 << 30


def load(
    path: Paths,
    device: object = "cuda:0",
    *,
    framework: FrameworkName = "torch",
    **options: "Unpack[Options]",
) -> dict[str, Any]:
    """Loads a checkpoint, and returns its tensors by name, in file order.

    PyTorch's tensors come from its own allocator, and are ready on its current stream. Tensors that
    are tied in the checkpoint share their memory. After an exception or Ctrl-C, nothing is held.

    Args:
        path: A safetensors, PyTorch, GGUF or Paddle file, an index of shards, a model's folder, or
            a list of those.
        device: `"cpu"`, or a device as the framework names it. For `"dlpack"`, any of `devices()`.
        framework: `"torch"`, `"paddle"`, `"numpy"`, or `"dlpack"` for `gangway.Tensor`s.
        options: `select`, `rename`, `dtype`, `shard`, `rank`, `world_size`, `progress`,
            `process_group`, `timeout`, `host_budget`, `threads` and `direct`. See `Options`.
    """
    tensors: dict[str, Any] = {}
    try:
        with Load(options) as loading:
            target = _frameworks.find(framework, device)
            tensors.update(loading.stream(loading.open(path), target, None))
    except BaseException:
        tensors.clear()  # The traceback would keep them.
        raise
    return tensors


def iterate(
    path: Paths,
    device: object = "cuda:0",
    *,
    framework: FrameworkName = "torch",
    device_budget: int = DEFAULT_BUDGET,
    **options: "Unpack[Options]",
) -> Generator[tuple[str, Any], None, None]:
    """Yields a checkpoint's `(name, tensor)` pairs in file order, and loads ahead meanwhile.

    Each tensor is complete and owns its memory. Closing or dropping the generator stops the load.
    The arguments are those of `load`, and:

    Args:
        device_budget: The most bytes of the device's memory that the next tensor and those after it
            take. One that is larger comes alone. Tensors that you still hold come on top.
    """

    def run() -> Generator[Any, None, None]:
        with Load(options) as loading:
            target = _frameworks.find(framework, device)
            size = positive("device_budget", device_budget, DEFAULT_BUDGET)
            tensors = loading.stream(loading.open(path), target, size)
            yield None
            yield from tensors

    # Running it up to the first `yield` raises a bad argument here, and not in the caller's loop.
    generator = run()
    next(generator)
    return generator
