"""Makes the spec of a program: a function of plain torch that is tested as one operator."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from torch_conform.calls.tensors import FLOATS
from torch_conform.ops.spec import Choices, Family, OpSpec

PROGRAMS: dict[str, OpSpec] = {}
#: Any refusal that is not a broken invariant. Which calls such kernels take depends on the chip.
ANY_REFUSAL = r"(?s)\A(?!.*INTERNAL ASSERT)"

_FAMILY = Family(multiplies_matrices=True)


def program(
    name: str,
    function: Callable[..., Any],
    choices: Choices,
    dtypes: Collection[torch.dtype] = FLOATS,
    backward: Collection[torch.dtype] = (),
    **facts: Any,
) -> OpSpec:
    """A reproducer copies the function's source, so that may use only `torch` and its like.

    It is its own reference, unless it is given another.
    """
    facts = {"reference": function, "fused": True, **facts}
    PROGRAMS[f"llm.{name}"] = op = OpSpec(
        f"llm.{name}",
        function,
        f"llm.{name}",
        spelling=function.__name__,
        is_program=True,
        choices=choices,
        dtypes=frozenset(dtypes),
        usual_dtypes=frozenset(dtypes),
        backward_dtypes=frozenset(backward),
        usual_backward_dtypes=frozenset(backward),
        family=_FAMILY,
        **facts,
    )
    return op
