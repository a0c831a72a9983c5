"""The modules of `module_db` as operators, whose operands are their inputs and their state."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from torch_conform.calls import Call, call, map_tensors
from torch_conform.ops.op_db import module_infos
from torch_conform.ops.spec import OpSpec

_DTYPES = frozenset((torch.float32, torch.float64))


@dataclass(frozen=True)
class _Structure:
    """A module, whose own parameters and buffers are not used."""

    module: nn.Module

    def __repr__(self) -> str:
        return f"{type(self.module).__name__}({self.module.extra_repr()})"


def _forward(structure: _Structure, state: dict[str, Tensor], args: Any, kwargs: Any) -> Any:
    # A copy, as a recurrent module keeps the weights that it last ran with.
    return torch.func.functional_call(copy.deepcopy(structure.module), state, args, kwargs)


@cache
def modules() -> list[OpSpec]:
    """One for each mode where the modes differ, named as nn.BatchNorm1d.eval is."""
    return [
        _spec(info, mode)
        for info in module_infos()
        for mode in (("train", "eval") if info.train_and_eval_differ else ("",))
        if not info.is_lazy
    ]


def _spec(info: Any, mode: str) -> OpSpec:
    name = f"nn.{info.module_cls.__name__}"

    def samples(dtype: torch.dtype, backward: bool) -> Iterator[Call]:
        given = {"device": "cpu", "dtype": dtype, "requires_grad": backward}
        for sample in info.module_inputs_func(info, **given, training=mode != "eval"):
            made, inputs = sample.constructor_input, sample.forward_input
            if inputs and not _has_a_packed_sequence(inputs.args):
                module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(mode != "eval")
                state = {
                    key: x.detach().requires_grad_(backward) for key, x in module.named_parameters()
                }
                state |= map_tensors(Tensor.detach, dict(module.named_buffers()))
                yield call(_Structure(module), state, inputs.args, inputs.kwargs)

    # cuDNN keeps nothing for a backward pass in eval mode.
    has_backward = not (issubclass(info.module_cls, nn.RNNBase) and mode == "eval")
    backward = _DTYPES if has_backward else frozenset()
    return OpSpec(
        ".".join(filter(None, (name, mode))),
        _forward,
        name,
        samples=samples,
        dtypes=_DTYPES,
        usual_dtypes=_DTYPES,
        backward_dtypes=backward,
        usual_backward_dtypes=backward,
    )


def _has_a_packed_sequence(args: Any) -> bool:
    """Its batch sizes must stay on the host."""
    return any(isinstance(each, nn.utils.rnn.PackedSequence) for each in args)
