"""The keywords that every loading call takes, and the plan that they make of a checkpoint."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsIndex, TypeAlias, TypedDict

from . import _dtypes
from ._errors import InvalidArgumentError
from ._native import Plan

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]


class Options(TypedDict, total=False):
    """The keywords of every call that loads. `None` is the same as leaving one out.

    Tensors are renamed first, so the other keywords see the new names. In a pattern `*` stands for
    any text and `?` for one character, and a pattern that matches no whole name is an error.
    """

    rename: Mapping[str, str] | Callable[[str], str] | None
    """New names, by the stored ones."""
    select: str | Iterable[str] | Callable[[str], bool] | None
    """The patterns of the tensors to load, or a test of each name. No others are read."""
    dtype: object
    """The type that 16-, 32- and 64-bit floats are converted to: `torch.bfloat16` or `"float16"`."""
    shard: Mapping[str, int] | Callable[[str], int | None] | None
    """The dimension to cut tensors along, by pattern or by name. The first pattern to match counts."""
    rank: int | None
    """Which of the equal shards to take. The default is the rank in `process_group`."""
    world_size: int | None
    """How many shards there are. The default is the size of `process_group`."""
    progress: bool | Callable[[int, int], object] | None
    """`True` for a bar on standard error, or a function of the bytes done and their total."""
    process_group: Any
    """A `torch.distributed` group, whose ranks all make this call and share the reading."""
    timeout: float | None
    """The seconds that a rank waits for the others at any one step. The default is 300."""
    host_budget: int | None
    """The most bytes of host memory that data passes through. The default is 128 MiB."""
    threads: int | None
    """The most reads under way at once. The default is up to 16, by the number of cores."""
    direct: bool | None
    """Whether to read past the page cache, on Linux."""


def check_keywords(options: Options) -> None:
    for keyword in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {keyword!r}")


def positive(keyword: str, value: int | None, default: int) -> int:
    """The value of a keyword that counts something."""
    if value is None:
        return default
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{keyword}= must be an integer, and is {value!r}")
    if value <= 0:
        raise InvalidArgumentError(f"{keyword}= must be positive, and is {value}")
    return operator.index(value)


def open_plan(paths: Paths, options: Options, place_in_group: tuple[int, int] | None) -> Plan:
    """Opens a checkpoint, and renames, selects, cuts and converts it as the `options` say."""
    listed = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    plan = Plan([os.fsdecode(path) for path in listed])

    rename = options.get("rename")
    if callable(rename):
        plan = plan.rename({name: rename(name) for name in plan.tensors()})
    elif rename is not None:
        plan.only(list(rename))  # Refuses a name that is not there.
        plan = plan.rename(dict(rename))

    whole, select = plan, options.get("select")
    if callable(select):
        plan = plan.only([name for name in plan.tensors() if select(name)])
    elif select is not None:
        plan = plan.select([select] if isinstance(select, str) else list(select))

    plan = _sharded(plan, whole, options, place_in_group)
    dtype = options.get("dtype")
    return plan if dtype is None else plan.convert_floats(_dtypes.parse(dtype))


def _sharded(
    plan: Plan, whole: Plan, options: Options, place_in_group: tuple[int, int] | None
) -> Plan:
    """Patterns are matched in the `whole` checkpoint, so that one table serves every selection."""
    shard, rank, count = options.get("shard"), options.get("rank"), options.get("world_size")
    if shard is None:
        if (rank, count) != (None, None):
            raise InvalidArgumentError("rank= and world_size= need shard=, to say what is cut")
        return plan
    if (rank, count) == (None, None) and place_in_group is not None:
        rank, count = place_in_group
    if rank is None or count is None:
        raise InvalidArgumentError("shard= needs both rank= and world_size=, or process_group=")
    if not 0 <= rank < count:
        raise InvalidArgumentError(f"there is no rank {rank} of {count}")

    dims: dict[str, int] = {}
    if callable(shard):
        dims = {name: dim for name in plan.tensors() if (dim := shard(name)) is not None}
    elif isinstance(shard, Mapping):
        for pattern, dim in reversed(list(shard.items())):
            dims.update(dict.fromkeys(whole.select([pattern]).tensors(), dim))
    else:
        raise TypeError(f"shard= must be a dict of patterns or a function, and is {shard!r}")
    return plan.shard(dims, rank, count)
