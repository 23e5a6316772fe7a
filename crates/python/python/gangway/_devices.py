"""Listing devices, and keeping the open ones."""

import functools
import os
from dataclasses import dataclass

from . import _native


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A device that Gangway can open."""

    device: str
    """What to pass as `device=`, such as `cuda:0`."""
    name: str
    """What its maker calls it."""
    kind: str
    """`gpu`, `accelerator`, `cpu` or `simulator`."""
    memory: int
    """Its memory, in bytes."""
    uuid: str | None
    """What identifies it in every process, if its driver says."""
    pci_address: str | None
    """Its name in `/sys/bus/pci/devices`, if its driver says."""


def devices() -> list[DeviceInfo]:
    """The devices of every backend whose driver is there. The host, `cpu`, is not listed."""
    return [DeviceInfo(**fields) for fields in _native.devices()]


@functools.cache
def shared_device(name: str) -> _native.Device:
    """The process's one context on a device, for work on memory that a framework owns."""
    return _native.Device(name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_device.cache_clear)
