"""Element types, which the Rust library spells as safetensors does."""

from ._errors import DTypeError

# What PyTorch calls each type. NumPy and Paddle call those that they have the same.
COMMON_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
WIDE_FLOATS = ("F64", "F32", "F16", "BF16")

_BY_NAME = {name.lower(): own for own, common in COMMON_NAMES.items() for name in (own, common)}


def parse(dtype: object) -> str:
    """Gangway's name for any framework's type, or for a type's name."""
    name = getattr(dtype, "__name__", None) or str(dtype)
    try:
        return _BY_NAME[name.rpartition(".")[2].lower()]
    except KeyError:
        raise DTypeError(f"safetensors has no element type {dtype}") from None


def lacking(framework: str, name: str, dtype: str) -> DTypeError:
    """The error for a tensor whose type a framework does not have."""
    remedy = "convert it with dtype='float32', " if dtype in WIDE_FLOATS else ""
    return DTypeError(
        f"{name!r} is {dtype}, which {framework} lacks: "
        f"{remedy}leave it out with select=, or use framework='dlpack'"
    )
