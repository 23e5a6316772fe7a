"""Gangway on PyTorch's modules. Importing this imports PyTorch."""

from ._graphed import Graphed, GraphedWarning, graphed
from ._load_into import NameReport, load_into
from ._sync import sync_parameters
from ._transformers import from_pretrained

__all__ = [
    "Graphed",
    "GraphedWarning",
    "NameReport",
    "from_pretrained",
    "graphed",
    "load_into",
    "sync_parameters",
]
