"""Launches a Triton kernel on a device, and says what a failure's cause is."""

import re
from dataclasses import dataclass, replace

from torch import Tensor

from torch_conform.calls import Call, Placement, widened
from torch_conform.execute.eager import Eager, Execution
from torch_conform.ops.triton_kernels import RESULT, TritonKernel
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.verdict import Mismatch, Unchecked
from torch_conform.results.text import first_line, innermost

#: Triton's own words for what it leaves to each back end or version.
_OPTIONAL = (
    r"type fp8\w+ not supported in this architecture",
    r"input_precision must be one of",
    r"out of resource: [\w ]+",
    r"only support flipping the last dimension",
    r"atomic_\w+ does not support bf16",
    r"Unsupported lhs dtype fp64",
    r"NYI: [lr]hs_\w+|Invalid float format",
    r"Block pointers have been removed",
    # The interpreter's. The last is an old one's loop to a run-time bound, from NumPy 2.4 on.
    r"fail to convert fp8\w+ to ir type|ValueError: Unsupported data type",
    r"only 0-dimensional arrays can be converted to Python scalars",
)


@dataclass(frozen=True)
class Launched(Eager):
    """The executor of a `TritonKernel`."""

    def prepare(self, expected: Expected, call: Call) -> Execution:
        """A kernel can write anywhere, so every tensor gets guard bands."""
        guarded = dict.fromkeys(range(len(call.tensors)), Placement.GUARDED)
        return super().prepare(expected, replace(call, placements={**guarded, **call.placements}))

    def diagnosed(self, expected: Expected, call: Call, mismatch: Mismatch) -> Mismatch | Unchecked:
        if not mismatch.error:
            problem = mismatch.problem + _operands_at(call, mismatch.wrong)
            has_unsigned = "pointer_type(tl.uint" in TritonKernel(*call.args).body
            return replace(mismatch, problem=problem + " (shown as signed)" * has_unsigned)
        cause = innermost(mismatch.error)
        if optional := re.search("|".join(_OPTIONAL), cause):
            return Unchecked(f"this Triton declines it: {optional[0]}")
        if _is_a_refusal(mismatch.error):
            refusal = NotImplementedError(f"Triton refuses it: {first_line(cause)}")
            refusal.__cause__ = mismatch.error
            return replace(mismatch, error=refusal)
        return mismatch


def _is_a_refusal(error: BaseException) -> bool:
    """Whether the compiler did not accept the kernel. A false assertion is a wrong result."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return "CompilationError" in names and "CompileTimeAssertionFailure" not in names


def _operands_at(call: Call, wrong: Tensor | None) -> str:
    """For an elementwise kernel, the inputs of the first element that is wrong."""
    if wrong is None or not call.free or not wrong.any():
        return ""
    place = tuple(wrong.nonzero()[0].tolist())
    values = [
        f"{name.lower()} = {widened(x)[place].item()!r}"
        for name, x in call.kwargs.items()
        if isinstance(x, Tensor) and x.shape == wrong.shape and not name.startswith(RESULT)
    ]
    return f"; first at {list(place)}, where {', '.join(values)}" if values else ""
