"""A kernel call that a model made, and the same kernel as a function for the oracle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from torch_conform.calls import Call, UncheckableError, fetch, leaves, map_tensors
from torch_conform.calls.schema import CPU_KERNEL, Arguments, Overload, tensors_of, written_names
from torch_conform.ops.spec import OpSpec, kernel_spec
from torch_conform.oracle.outputs import result_labels

#: The CPU's kernels insist on float32 for these, whatever the other operands are.
FLOAT32_ARGUMENTS = ("found_inf", "grad_scale", "state_steps")


@dataclass(frozen=True)
class Observed:
    """A call with its arguments by name, as they were before it, and by label what it gave."""

    overload: Overload
    call: Call
    outputs: dict[str, Tensor | None]

    @property
    def op(self) -> OpSpec:
        return kernel_spec(self.overload)

    @property
    def tensors(self) -> list[Tensor]:
        """The outputs that are defined."""
        return [output for output in self.outputs.values() if output is not None]

    def spec(self, **changes: Any) -> OpSpec:
        """The operator's spec, with a function that gives such outputs and changes no operand."""
        function = partial(_on_the_cpu, self.overload, list(self.outputs))
        return replace(self.op, function=function, reference=None, **changes)


def snapshot(tensor: Tensor) -> Tensor:
    """A dense copy on the CPU."""
    require_strides(tensor)
    if tensor.device.type == "meta":  # not is_meta, which a wrapper such as torchax's also is
        raise UncheckableError("a meta tensor has no values")
    if not (moved := tensor.to("cpu", copy=True)).is_cpu:
        raise UncheckableError("its tensors can be copied to the CPU only above the dispatcher")
    return fetch(moved).contiguous()


def require_strides(tensor: Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UncheckableError("sparse, nested and quantized tensors are not replayed")


def outputs_of(overload: Overload, arguments: Arguments, returned: Any) -> dict[str, Any]:
    """By label: the public results, then whatever else was written to. None appears twice."""
    op, results = kernel_spec(overload), [] if returned is None else leaves(returned)
    if any(result.alias_info and result.alias_info.is_write for result in overload._schema.returns):
        results = []
    results = results if op.saves_statistics else results[: op.public_results]
    written = tensors_of(arguments, written_names(overload))
    after = {f"`{name}` after the call": tensor for name, tensor in written.items()}
    return dict(zip(result_labels(len(results)), results, strict=True)) | after


def _on_the_cpu(overload: Overload, labels: list[str], /, **arguments: Any) -> dict[str, Any]:
    """An output that is not defined is None."""
    arguments |= {
        n: map_tensors(Tensor.float, arguments[n]) for n in FLOAT32_ARGUMENTS if n in arguments
    }
    if arguments.get("half_to_float"):
        arguments["half_to_float"] = next(iter(arguments.values())).dtype is not torch.float64
    reference, names = kernel_spec(overload).reference, written_names(overload)
    if not reference and (functional := _functional_form(overload)):
        wanted = {a.name: arguments[a.name] for a in functional._schema.arguments}
        pairs = zip(
            leaves(_kernel(functional)(**wanted)),
            tensors_of(arguments, names).values(),
            strict=True,
        )
        outputs = [result.to(target.dtype) for result, target in pairs]
    else:
        arguments |= {name: map_tensors(torch.clone, arguments[name]) for name in names}
        returned = (reference or _kernel(overload))(**arguments)
        if reference:
            # An `out=` tensor is among its results; running statistics are not.
            statistics = tensors_of(arguments, [n for n in names if n.startswith("running_")])
            results = [*returned, *[None] * len(labels)][: len(labels) - len(statistics)]
            outputs = [*results, *statistics.values()]
        else:
            outputs = list(outputs_of(overload, arguments, returned).values())
    # A gradient that was not asked for may hold anything. The mask's last flag is for the rest.
    mask = arguments.get("output_mask") or arguments.get("grad_input_mask") or [True]
    outputs = [x if mask[min(index, len(mask) - 1)] else None for index, x in enumerate(outputs)]
    labels = labels if len(labels) == len(outputs) else result_labels(len(outputs))
    return dict(zip(labels, outputs, strict=True))


@cache
def _functional_form(overload: Overload) -> Overload | None:
    """The twin of an in-place or `out=` overload. The oracle's rules are for operands that stay."""
    outs = [argument.name for argument in overload._schema.arguments if argument.is_out]
    name = overload.overloadpacket.__name__
    if not outs and (written_names(overload) != ["self"] or not name.endswith("_")):
        return None
    packet = getattr(torch.ops.aten, name.removesuffix("_"), None)
    wanted = [(a.name, str(a.type)) for a in overload._schema.arguments if a.name not in outs]
    for twin in (getattr(packet, each) for each in packet.overloads()) if packet else ():
        if [(a.name, str(a.type)) for a in twin._schema.arguments] == wanted:
            return None if kernel_spec(overload).public_results or written_names(twin) else twin
    return None


@cache
def _kernel(overload: Overload) -> Callable[..., Any]:
    if overload is torch.ops.aten.histc.default:
        return _histc
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), "CPU"):
        if overload not in decomposition_table:
            raise UncheckableError("it has no CPU kernel to be the reference")
        return partial(_by_position, decomposition_table[overload], overload)
    if kernel_spec(overload).calls_others:
        # Past the dispatcher, so that the oracle sees the operators inside.
        return partial(_by_position, partial(overload.redispatch, CPU_KERNEL), overload)
    return overload


def _histc(self: Tensor, **options: Any) -> Tensor:
    """Accelerators count integers, as routers of experts ask them to, and the CPU does not."""
    return torch.histc(self if self.is_floating_point() else self.double(), **options).to(
        self.dtype
    )


def _by_position(function: Callable[..., Any], overload: Overload, /, **arguments: Any) -> Any:
    declared = overload._schema.arguments
    args = [arguments[a.name] for a in declared if not a.kwarg_only]
    return function(*args, **{a.name: arguments[a.name] for a in declared if a.kwarg_only})
