"""What a call gave, in the form in which it is compared. Devices and the reference share this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_conform.calls import Call, UncheckableError, leaves, wide_dtype, widened
from torch_conform.ops.spec import OpSpec


class RefusedError(UncheckableError):
    """The operator itself raised the cause of this, and not our code round it."""


def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    try:
        if (returned := function(*args, **kwargs)) is NotImplemented:
            raise TypeError("it returned NotImplemented")
        return returned
    except Exception as error:
        raise RefusedError("the CPU refuses it too") from error


@dataclass
class Outputs:
    """The results as the operator returned them, and by label the values that are compared."""

    results: list[Any]
    values: dict[str, Tensor]
    are_properties: bool = False  # the values are not the results, which are not unique

    @staticmethod
    def of(op: OpSpec, call: Call, returned: Any) -> "Outputs":
        """A kernel of a model returns its results in a dict, under labels of their own."""
        results, is_labelled = leaves(returned), isinstance(returned, dict)
        public = results if is_labelled else results[: op.public_results]
        tensors = [as_tensor(result) for result in public if result is not None]
        if op.properties:
            convert = Tensor.cpu if op.in_own_dtype else widened
            given = call.with_tensors(convert(tensor.detach()) for tensor in call.tensors)
            if named := op.properties(given, list(map(convert, tensors))):
                labels = [f"defining property {i} ({name})" for i, name in enumerate(named)]
                labels = labels if labels[1:] else ["the defining property"]
                values = dict(zip(labels, named.values(), strict=True))
                return Outputs(results, named if is_labelled else values, are_properties=True)
        labels = result_labels(len(tensors))
        if is_labelled:
            labels = [label for label, result in returned.items() if result is not None]
        return Outputs(results, dict(zip(labels, tensors, strict=True)))

    @property
    def roots(self) -> list[Tensor]:
        """The values that the backward pass starts from."""
        return [value for value in self.values.values() if value.requires_grad]

    def add_gradients(self, operands: Sequence[Tensor], sent: Sequence[Tensor]) -> None:
        __tracebackhide__ = True
        add_gradients([BackwardPass(self, operands, sent)])

    def add_written(self, operands: dict[int, Tensor]) -> None:
        self.values |= {f"operand {index} after the call": x for index, x in operands.items()}


class BackwardPass(NamedTuple):
    """What a call gave, its operands, and the gradients that its results are sent."""

    outputs: Outputs
    operands: Sequence[Tensor]
    sent: Sequence[Tensor]


def add_gradients(passes: Sequence[BackwardPass]) -> None:
    """Runs the passes as one, which calls that were compiled together need."""
    __tracebackhide__ = True
    pairs = [pair for each in passes for pair in zip(each.outputs.roots, each.sent, strict=True)]
    roots, sent = [root for root, _ in pairs], [given.to(root.device) for root, given in pairs]
    wanted = [(p, i) for p in passes for i, x in enumerate(p.operands) if x.requires_grad]
    operands = [each.operands[index] for each, index in wanted]
    found = invoke(torch.autograd.grad, roots, operands, sent, materialize_grads=True)
    for (each, index), gradient in zip(wanted, found, strict=True):
        dense = gradient.cpu().to_dense() if gradient.is_sparse else gradient
        each.outputs.values[gradient_label(index)] = dense


def gradient_label(index: int) -> str:
    return f"the gradient of operand {index}"


def result_labels(count: int) -> list[str]:
    return ["the result"] if count == 1 else [f"result {index}" for index in range(count)]


def as_tensor(result: Any) -> Tensor:
    """A tensor for a Python number too, with all of its digits."""
    if isinstance(result, Tensor):
        return result
    return torch.tensor(result, dtype=wide_dtype(torch.tensor(result).dtype))
