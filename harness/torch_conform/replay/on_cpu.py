"""Runs a device's call again on the CPU."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from torch_conform.oracle.calls import Operator, flat
from torch_conform.oracle.rounding import wide_dtype, widened
from torch_conform.replay import kinds
from torch_conform.replay.calls import (
    Arguments,
    Call,
    UncheckableError,
    map_tensors,
    outputs_of,
    tensors_of,
    written_names,
)
from torch_conform.replay.stand_ins import STAND_INS

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def outputs_on_cpu(call: Call, arguments: Arguments) -> list[Any]:
    """What the call gives for these arguments, in the order of `call.outputs`.

    The arguments are left as they are. An output that is not defined is None.
    """
    operator = call.operator
    if stand_in := STAND_INS.get(call.name):
        arguments = _with_own_targets(operator, arguments)
        # An `out=` tensor is among the results; running statistics are not.
        statistics = [name for name in written_names(operator) if name.startswith("running_")]
        written = list(tensors_of(arguments, statistics).values())
        results = list(stand_in(arguments))
        results += [None] * (len(call.outputs) - len(written) - len(results))
        return _masked(results[: len(call.outputs) - len(written)], arguments) + written
    if functional := _functional_form(operator):
        names = [argument.name for argument in functional._schema.arguments]
        returned = _kernel(functional, call.name)(**{name: arguments[name] for name in names})
        return _masked(flat([returned]), arguments)
    arguments = _with_own_targets(operator, arguments)
    returned = public_part(call.name, _kernel(operator, call.name)(**arguments))
    return _masked(list(outputs_of(operator, arguments, returned).values()), arguments)


def public_part(name: str, returned: Any) -> Any:
    return returned[: kinds.PUBLIC_RESULTS[name]] if name in kinds.PUBLIC_RESULTS else returned


def in_float64(arguments: Arguments) -> Arguments:
    """The same arguments in float64. Tensors that are so already are not copied."""
    wide = {
        name: value if name in kinds.FLOAT32_ARGUMENTS else map_tensors(widened, value)
        for name, value in arguments.items()
    }
    wide |= {name: wide_dtype(v) for name, v in arguments.items() if isinstance(v, torch.dtype)}
    return wide | ({"half_to_float": False} if "half_to_float" in wide else {})


def _with_own_targets(operator: Operator, arguments: Arguments) -> Arguments:
    targets = written_names(operator)
    return arguments | {name: map_tensors(torch.clone, arguments[name]) for name in targets}


def _masked(outputs: list[Any], arguments: Arguments) -> list[Any]:
    """A gradient that was not asked for may hold anything. The mask's last flag is for the rest."""
    mask = arguments.get("output_mask") or arguments.get("grad_input_mask") or [True]
    return [x if mask[min(index, len(mask) - 1)] else None for index, x in enumerate(outputs)]


@cache
def _functional_form(operator: Operator) -> Operator | None:
    """For an in-place or `out=` operator. The oracle's rules are for operands that stay."""
    outs = [argument.name for argument in operator._schema.arguments if argument.is_out]
    name = operator.overloadpacket.__name__
    if not outs and (written_names(operator) != ["self"] or not name.endswith("_")):
        return None
    packet = getattr(torch.ops.aten, name.removesuffix("_"), None)
    wanted = [(a.name, str(a.type)) for a in operator._schema.arguments if a.name not in outs]
    for overload in packet.overloads() if packet else ():
        candidate: Operator = getattr(packet, overload)
        if [(a.name, str(a.type)) for a in candidate._schema.arguments] == wanted:
            return None if name in kinds.PUBLIC_RESULTS or written_names(candidate) else candidate
    return None


@cache
def _kernel(operator: Operator, name: str) -> Callable[..., Any]:
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU"):
        if operator not in decomposition_table:
            raise UncheckableError("it has no CPU kernel to be the reference")
        return partial(_by_position, decomposition_table[operator], operator)
    if name.startswith("_foreach_") or name in kinds.CALL_OTHERS:
        # Past the dispatcher, so that the oracle sees the operators inside.
        return partial(_by_position, partial(operator.redispatch, _CPU), operator)
    return operator


def _by_position(function: Callable[..., Any], operator: Operator, /, **arguments: Any) -> Any:
    declared = operator._schema.arguments
    args = [arguments[a.name] for a in declared if not a.kwarg_only]
    return function(*args, **{a.name: arguments[a.name] for a in declared if a.kwarg_only})
