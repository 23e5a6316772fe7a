"""Loads checkpoints into PyTorch, Paddle or NumPy at the speed of the link, and saves them.

    weights = gangway.load("SmolLM2-135M-Instruct", device="cuda:0")

Importing this package imports no framework. `gangway.torch` has the calls on PyTorch's modules.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _native
from ._devices import DeviceInfo, devices
from ._errors import (
    CancelledError,
    CheckpointError,
    DeviceError,
    DTypeError,
    Error,
    FileError,
    InvalidArgumentError,
    MissingNameError,
    MissingPathError,
    OutOfMemoryError,
    PermissionDeniedError,
    RankError,
    StateError,
    TimedOutError,
    UnsupportedError,
)
from ._loading import iterate, load
from ._native import Tensor
from ._options import Options
from ._saving import save

__version__ = _native.VERSION

__all__ = [
    "CancelledError",
    "CheckpointError",
    "DTypeError",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "FileError",
    "InvalidArgumentError",
    "MissingNameError",
    "MissingPathError",
    "Options",
    "OutOfMemoryError",
    "PermissionDeniedError",
    "RankError",
    "StateError",
    "Tensor",
    "TimedOutError",
    "UnsupportedError",
    "devices",
    "iterate",
    "load",
    "save",
]

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
