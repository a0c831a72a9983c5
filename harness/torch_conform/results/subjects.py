"""Reads the operator under test from a test's id, and a missing kernel from its failure."""

import re
from typing import NamedTuple

DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "complex64", "complex128"),
    *("int64", "int32", "int16", "int8", "uint8", "bool", "float8_e4m3fn", "float8_e5m2"),
    *("float8_e4m3fnuz", "float8_e5m2fnuz", "uint16", "uint32", "uint64"),
)
OPERATOR_FILE = "suites/operators/test_operators.py"
#: The name under which generated programs are selected and counted, as if they were an operator.
GRAPHS = "graphs"
#: The same for generated Triton kernels.
GENERATED_KERNELS = "triton.kernels"
#: The trigger of a failure that eager mode does not have.
COMPILED = "it is compiled"
# Their tests take the operator as the first parameter, if they have one.
_OPERATOR_TEST = re.compile(
    r"(?:suites/(?:operators|compile)/test_(?:\w*operators|modules|sparse|generated_graphs)\.py|.*\.jsonl)"
    r"::test_(\w+)\[([^\]]+)\]"
)
# That of a custom operator is in a user's file, so only its form tells it.
_CUSTOM_TEST = re.compile(
    rf".*\.py::\w+::test_(\w+)\[(\w+\.\w+-(?:{'|'.join(DTYPES)})(?:-backward)?)\]"
)
_PROGRAM_TEST = re.compile(r"suites/llm/\w+\.py::test_(\w+)\[(llm\.[^\]]+)\]")
_TRITON_TEST = re.compile(r"suites/triton/\w+\.py::test_(\w+)\[([^\]]+)\]")
_DTYPE = re.compile(rf"(?<=[-_[])({'|'.join(DTYPES)})(?=[-_\]]|$)")
_KERNEL = re.compile(r"\b(?:aten|prims|c10d|quantized)::\w+")
_KERNEL_AND_DTYPE = re.compile(r"""["']?(\w+)["']? (?:is )?not implemented for '(\w+)'""")
_NOT_OF_THE_NAME = re.compile(
    r"^\w+::_*(native_)?|(_dense)?_(backward|forward|overrideable|with_indices).*|_$"
)
# The operators that need a kernel of another name.
_CALLERS = {
    "convolution": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "addmm": "linear",
    "mm": "linear matmul",
    "bmm": "matmul",
    "log_softmax": "cross_entropy",
    "nll_loss": "cross_entropy",
    "threshold": "relu",
}


class Subject(NamedTuple):
    kind: str  # of input, such as 'layouts'
    op: str
    dtype: str
    backward: bool


def subject_of(test_id: str) -> Subject | None:
    """Returns what the test is about, or None unless it is a test of one operator."""
    forms = _OPERATOR_TEST, _CUSTOM_TEST, _PROGRAM_TEST, _TRITON_TEST
    matches = (form.fullmatch(test_id) for form in forms)
    if not (match := next(filter(None, matches), None)):
        return None
    parts = re.split(r"-(?!exact)", match[2])  # interpolate.nearest-exact is one name
    names_an_operator = has_cases(test_id)  # even `bool` or `bfloat16`
    dtype = next((part for part in parts[names_an_operator:] if part in DTYPES), "")
    if (parts[0] == dtype and not names_an_operator) or "=" in parts[0]:
        return None
    return Subject(match[1], parts[0], dtype, "backward" in parts[1:])


def dtype_of(name: str) -> str:
    """The first dtype in a test's name, as in `test_a[float16-3]` or `test_a_npu_float16`."""
    found = _DTYPE.search(name)
    return found[0] if found else ""


def has_cases(test_id: str) -> bool:
    """Whether an operator's test makes its calls as data, which `repro` can read back."""
    if test_id.startswith("suites/"):
        is_program = bool(_PROGRAM_TEST.fullmatch(test_id)) or is_triton(test_id)
        return test_id.startswith(OPERATOR_FILE) or is_program or is_compiled(test_id)
    return not is_recorded(test_id)


def is_recorded(test_id: str) -> bool:
    """Whether the test replays a call of a recording."""
    return ".jsonl::test_recorded[" in test_id


def is_compiled(test_id: str) -> bool:
    """Whether the test's calls go through `torch.compile`."""
    return test_id.startswith("suites/compile/")


def is_triton(test_id: str) -> bool:
    """Whether the test's calls are Triton kernels, as text."""
    return bool(_TRITON_TEST.fullmatch(test_id))


def missing_kernel(reason: str) -> str | None:
    """Returns the kernel that the failure says is missing, such as 'addmm_cuda for Long'."""
    if match := _KERNEL.search(reason):
        return match[0]
    match = _KERNEL_AND_DTYPE.search(reason)
    return f"{match[1]} for {match[2]}" if match else None


def operators_for(kernel: str) -> list[str]:
    """The names that the operators which need a kernel, such as aten::addmm, may have."""
    name = _NOT_OF_THE_NAME.sub("", kernel)
    names = [re.sub(r"^(linalg|fft|special)_", r"\1.", name), *_CALLERS.get(name, "").split()]
    return [f"{at}{name}" for name in names for at in ("", "nn.functional.")]
