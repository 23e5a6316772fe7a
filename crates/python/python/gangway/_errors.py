"""The exceptions. Each is an `Error`, and also the built-in exception that fits its cause."""

import errno as codes
import sys


class Error(Exception):
    """The base of Gangway's exceptions."""

    kind: str | None = None
    """The name of the Rust library's `ErrorKind`, if the failure arose there."""

    rank: int | None = None
    """The rank that failed, in a load that a process group shares."""


class InvalidArgumentError(Error, ValueError):
    """An argument, a shape or a range does not suit the call."""


class DTypeError(Error, TypeError):
    """An element type does not suit the call, or the framework lacks it."""


class CheckpointError(Error, ValueError):
    """A file is not a usable checkpoint, or was changed while it was read."""


class MissingNameError(Error, KeyError):
    """A tensor that was named is not there."""

    # A `KeyError` would print its message in quotes.
    __str__ = Exception.__str__


class FileError(Error, OSError):
    """Reading or writing a file failed."""


class MissingPathError(FileError, FileNotFoundError):
    """Nothing is at a path."""


class PermissionDeniedError(FileError, PermissionError):
    """A file may not be read or written."""


class OutOfMemoryError(Error, MemoryError):
    """Gangway ran out of memory, or another rank did. PyTorch's allocator raises its own error."""


class DeviceError(Error, RuntimeError):
    """A device or its driver is missing, or failed."""


class UnsupportedError(Error, NotImplementedError):
    """The device, the framework or the file system cannot do this."""


class StateError(Error, RuntimeError):
    """The call is not possible now: in a forked child or during a capture, say."""


class CancelledError(Error, RuntimeError):
    """The load was stopped, on another rank or because Python is exiting."""


class TimedOutError(Error, TimeoutError):
    """The other ranks did not come in time."""


class RankError(Error, RuntimeError):
    """Another rank failed in a way that no other exception names, or the process group broke."""


_KINDS: dict[type[Error], str] = {
    InvalidArgumentError: "InvalidArgument WrongShape WrongPlace OutOfRange SizeOverflow "
    "Unrepresentable Misaligned Overlap ReadOnly LimitExceeded",
    DTypeError: "WrongType",
    CheckpointError: "BadCheckpoint",
    MissingNameError: "NotFound",
    FileError: "Io",
    OutOfMemoryError: "OutOfMemory",
    DeviceError: "DriverUnavailable NoSuchDevice Driver DeviceFault KernelBuild",
    UnsupportedError: "Unsupported",
    CancelledError: "Cancelled",
    TimedOutError: "TimedOut",
    RankError: "Aborted",
}
_TYPES = {kind: type_ for type_, kinds in _KINDS.items() for kind in kinds.split()}
_FILE_ERRORS: dict[int, type[Error]] = {
    codes.ENOENT: MissingPathError,
    codes.EACCES: PermissionDeniedError,
    codes.EPERM: PermissionDeniedError,
}


def from_native(
    kind: str, message: str, rank: int | None, errno: int | None, is_of_a_path: bool
) -> Error:
    """The exception for an error of the Rust library."""
    if kind == "NotFound" and is_of_a_path:
        errno = codes.ENOENT
    error = _FILE_ERRORS.get(errno or 0, _TYPES.get(kind, StateError))(message)
    error.kind, error.rank = kind, rank
    if isinstance(error, OSError):
        error.errno = errno
    return error


def kind_of(error: BaseException) -> str:
    """The `ErrorKind` by which the Rust library, and so every other rank, knows an exception."""
    torch_out_of_memory = getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
    kinds: list[tuple[type[BaseException] | tuple[type[BaseException], ...], str]] = [
        ((MemoryError, torch_out_of_memory), "OutOfMemory"),
        ((KeyboardInterrupt, SystemExit, GeneratorExit, CancelledError), "Cancelled"),
        (CheckpointError, "BadCheckpoint"),
        (TimeoutError, "TimedOut"),
        (OSError, "Io"),
    ]
    return next((kind for types, kind in kinds if isinstance(error, types)), "Callback")
