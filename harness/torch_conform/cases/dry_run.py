"""Finds whether a call is too large to judge, by making it on tensors that have no memory."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import Call, leaves
from torch_conform.ops.spec import OpSpec


class _TooLargeError(Exception):
    pass


class _SizeLimit(TorchDispatchMode):
    def __init__(self, elements: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._elements = elements

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(torch.is_tensor(x) and x.numel() > self._elements for x in leaves(result)):
            raise _TooLargeError
        return result


def fits(op: OpSpec, make: Callable[[], Call], elements: int) -> bool:
    """Whether the call is valid, and no operand, step or result has more than so many elements."""
    try:
        with torch.device("meta"), _SizeLimit(elements):
            call = make()
            args, kwargs = call.bound((x.to("meta") for x in call.tensors), "meta")
            # If it depends on the values, the result is no larger than the operands.
            with suppress(NotImplementedError):
                (op.reference or op.function)(*args, **kwargs)
    except Exception:
        return False
    return True
