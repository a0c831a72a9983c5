"""Checks that a device raises for the calls that `op_db` lists as errors."""

import warnings
from collections import Counter
from dataclasses import replace

import pytest
import torch

from torch_conform.calls import CPU, Call, Placement, UncheckableError
from torch_conform.device.target import current_adapter, current_target
from torch_conform.execute.memory import place
from torch_conform.ops.spec import OpSpec
from torch_conform.results import facts
from torch_conform.results.text import describe, first_line
from torch_conform.testing.outcomes import refuses_a_dtype


def assert_refused(op: OpSpec, device: torch.device) -> None:
    """Any exception will do, as its wording and its type are no part of an operator's contract."""
    __tracebackhide__ = True
    assert op.invalid_calls
    accepted, refused, unchecked = [], 0, Counter[str]()
    for call in op.invalid_calls():
        try:
            wanted = _error_of_every_device(op, call)
        except UncheckableError as error:
            unchecked[str(error)] += 1
            continue
        if _error(op, call, device):
            refused += 1
        else:
            accepted.append(f"it accepts {replace(call, op=op.name)}, and the CPU raises {wanted}")
    facts.record_cases(refused, unchecked)
    if accepted:
        facts.record(other_failures=[first_line(line) for line in accepted[1:]])
        raise AssertionError("\n".join(accepted))
    if not refused:
        pytest.skip(next(iter(unchecked), "torch lists no invalid call of it for the CPU"))


def _error_of_every_device(op: OpSpec, call: Call) -> str:
    if any(x.layout is not torch.strided or not x.is_cpu for x in call.tensors):
        raise UncheckableError("an operand is sparse, or on a second device")
    if not (error := _error(op, call, CPU)):
        raise UncheckableError("it is invalid only where its operands share memory")
    if refuses_a_dtype(error, current_adapter()):
        raise UncheckableError("a port may take a dtype that the CPU refuses")
    # An accelerator finds a bad index or value only as its kernel runs, and may then be unusable.
    for fill in (torch.zeros_like, torch.ones_like):
        filled = call.with_tensors(x if 0 in x.stride() else fill(x) for x in call.tensors)
        if str(_error(op, filled, CPU)) != str(error):
            raise UncheckableError("its values make it invalid, which a kernel finds only late")
    return first_line(describe(error))


def _error(op: OpSpec, call: Call, device: torch.device) -> Exception | None:
    operands = [place(x.resolve_conj(), Placement.AS_GIVEN, device).tensor for x in call.tensors]
    args, kwargs = call.bound(operands, device)
    if not call.tensors and "device" not in kwargs and op.takes_device:
        kwargs["device"] = device
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            op.function(*args, **kwargs)
        current_target().synchronize()
    except Exception as error:
        return error
    return None
