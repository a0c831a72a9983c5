"""What a test's id says that it is about, and which operator a failure says is missing."""

import re
from typing import NamedTuple

DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "complex64", "complex128"),
    *("int64", "int32", "int16", "int8", "uint8", "bool", "float8_e4m3fn", "float8_e5m2"),
)
OPERATOR_FILE = "suites/operators/test_operators.py"
# Their tests take the operator as the first parameter, if they have one.
_OPERATOR_TEST = re.compile(r"suites/operators/test_\w*operators\.py::test_(\w+)\[([^\]]+)\]")
_KERNEL = re.compile(r"\b(?:aten|prims|c10d|quantized)::\w+")
_KERNEL_AND_DTYPE = re.compile(r"""["']?(\w+)["']? (?:is )?not implemented for '(\w+)'""")


class Subject(NamedTuple):
    kind: str  # of input, such as 'layouts'
    op: str
    dtype: str
    backward: bool


def subject_of(test_id: str) -> Subject | None:
    """None unless this is a test of one operator."""
    if not (match := _OPERATOR_TEST.fullmatch(test_id)):
        return None
    parts = re.split(r"-(?!exact)", match[2])  # interpolate.nearest-exact is one name
    names_an_operator = test_id.startswith(OPERATOR_FILE)  # even `bool` or `bfloat16`
    dtype = next((part for part in parts[names_an_operator:] if part in DTYPES), "")
    if (parts[0] == dtype and not names_an_operator) or "=" in parts[0]:
        return None
    return Subject(match[1], parts[0], dtype, parts[-1] == "backward")


def missing_kernel(reason: str) -> str | None:
    """Such as 'aten::lgamma' or 'addmm_cuda for Long'."""
    if match := _KERNEL.search(reason):
        return match[0]
    match = _KERNEL_AND_DTYPE.search(reason)
    return f"{match[1]} for {match[2]}" if match else None
